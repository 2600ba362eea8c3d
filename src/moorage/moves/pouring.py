"""Empties many nodes at once, hardest pod first. It is the first guess where there are too many pods to search.

A pod *strands* room if it takes more from what its node could still be used for than it needs itself, as when it takes
the last core of a node with much memory. Each pod goes where it strands the least of what is short.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from moorage.moves.model import Move
from moorage.moves.scene import Scene
from moorage.moves.shrink_bound import Stock
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.pods import PodRecord

_YARDSTICKS_USED = 8
_LEAST_SLACK = 0.002
_MARGIN = 0.01
"""Pods step aside until this much more is free than is needed, since no packing is perfect."""
_ROOMINESS = 0.01
"""Where nodes strand alike, the roomiest wins. That leaves many nodes for the replicas that must keep apart."""
_CROWDING = 100


class Pouring:
    """Within a trial. None of the pods is in a gang."""

    def __init__(self, scene: Scene, stock: Stock, pods: Sequence[PodRecord], closed: Mask, merit: Numbers) -> None:
        """Where a pod finds no room, the closed node of most merit that has some is opened: `closed` is changed."""
        self._scene, self._pods, self._closed, self._merit = scene, pods, closed, merit
        self._names, resources = scene.cluster.nodes.names, scene.cluster.resources
        self._everywhere, self._positions = np.arange(len(closed)), scene.cluster.topology.positions
        self._free = np.array([resources.of(name).free[: len(closed)] for name in stock.resources]).clip(0)
        self._sizes = np.array([stock.size_of(pod) for pod in pods], float)
        self._groups = np.array([stock.group_of[pod] for pod in pods])
        blends, regions, confined = zip(*stock.yardsticks, strict=True)
        self._first, self._second, self._rate = map(np.array, zip(*blends, strict=True))
        self._regions, self._confined = np.array(regions), np.array(confined).T
        self._touches = stock.nodes_of_groups @ self._regions.T
        self._supply = np.maximum((self._blended(stock.room.T) * self._regions) @ ~closed, 1)
        self._offers = self._blended(self._free) * self._regions
        self._slack = self._offers @ ~closed
        """By yardstick, what is free on the open nodes beyond what the pods on the closed ones need."""
        self._rows = np.array([pod.row for pod in pods])
        self._charges = self._blended(self._sizes.T).T * self._confined[self._groups]
        self._slack -= closed[self._rows] @ self._charges
        self._units = stock.room[~closed].sum(0).clip(1) / (stock.room[~closed] > 0).sum(0).clip(1)
        self.moves = list[Move]()

    def run(self, *, step_aside: bool) -> list[Move]:
        if step_aside:
            self._step_aside()
        leaving = self._closed[self._rows].nonzero()[0]
        for place in leaving[np.argsort(-self._difficulty(leaving), kind="stable")].tolist():
            if self._closed[self._rows[place]]:
                self._pour(place)
        return self.moves

    def _pour(self, place: int) -> None:
        scene, pod, source = self._scene, self._pods[place], int(self._rows[place])
        with scene.cluster.trial() as trial:
            scene.lift([pod])
            feasible = self._everywhere[scene.judge(pod).feasible()]
            if len(rows := feasible[~self._closed[feasible]]):
                row = self._best_of(rows, -self._harm(place, rows))
            else:
                better = feasible[self._merit[feasible] > self._merit[source]]
                row = self._best_of(better, self._merit[better]) if len(better) else source
            if row != source and scene.land(pod, self._names[row]):
                trial.commit()
        if trial.is_committed:
            self._open(row)
            self._note(place, row)
        else:
            self._open(source)

    def _step_aside(self) -> None:
        """While too little is free, move the pods of open nodes that strand the most to where they strand less."""
        scene, staying = self._scene, (~self._closed[self._rows]).nonzero()[0]
        rows, sizes = self._rows[staying], self._sizes[staying].T
        gains = self._blended(self._free[:, rows] + sizes) * self._regions[:, rows] - self._offers[:, rows]
        gains = (gains - self._charges[staying].T) / self._supply[:, None]
        worth = (self._slack < _MARGIN * self._supply) @ gains
        for index in np.argsort(-worth, kind="stable")[: np.count_nonzero(worth > 1e-12)].tolist():
            if not ((short := self._slack < _MARGIN * self._supply) & (gains[:, index] > 1e-12)).any():
                continue
            pod, source = self._pods[place := staying[index]], rows[index]
            with scene.cluster.trial() as trial:
                scene.lift([pod])
                feasible = self._everywhere[scene.judge(pod).feasible()]
                if not len(others := feasible[~self._closed[feasible] & (feasible != source)]):
                    continue
                row = self._best_of(others, -self._harm(place, others))
                pair = np.array([source, row])
                after = self._free[:, pair] + self._sizes[place, :, None] * (1, -1)
                change = (self._blended(after) * self._regions[:, pair] - self._offers[:, pair]).sum(1)
                helps = change @ self._weights() > 0 and (change / self._supply) @ short > 1e-12
                if helps and scene.land(pod, self._names[row]):
                    trial.commit()
                    self._note(place, row)

    def _best_of(self, rows: Indexes, scores: Numbers) -> int:
        tied = rows[scores == scores.max()]
        return int(tied[self._positions[tied].argmin()])

    def _harm(self, place: int, rows: Indexes) -> Numbers:
        free = self._free[:, rows]
        size, near = self._sizes[place], self._touches[self._groups[place]].nonzero()[0]
        used = near[np.argsort((self._slack / self._supply)[near], kind="stable")[:_YARDSTICKS_USED]]
        first, second, rate = self._first[used], self._second[used], self._rate[used]
        one, other = free[first] * rate[:, None], free[second]
        taken = np.minimum(one, other)
        one -= (size[first] * rate)[:, None]
        other -= size[second, None]
        taken -= np.minimum(one, other, out=one)
        taken *= self._regions[used][:, rows]
        weights, asked = self._weights()[used], size > 0
        roominess = (free[asked] / self._units[asked, None]).min(0)
        harm: Numbers = weights @ taken - _ROOMINESS * (weights @ self._charges[place, used] + 1e-12) * roominess
        return harm

    def _weights(self) -> Numbers:
        weights: Numbers = 1 / np.maximum(self._slack, _LEAST_SLACK * self._supply)
        return weights

    def _blended(self, amounts: Numbers) -> Numbers:
        blended: Numbers = np.minimum(amounts[self._first] * self._rate[:, None], amounts[self._second])
        return blended

    def _difficulty(self, places: Indexes) -> Numbers:
        """Replicas that may keep apart each need a node with room, so many small ones are as hard as a large one."""
        traits = [self._pods[place].traits for place in places.tolist()]
        replicas = Counter(each for each in traits if each.terms or each.ports or each.spread)
        crowding = np.array([replicas[each] for each in traits]) / max(np.count_nonzero(~self._closed), 1)
        difficulty: Numbers = (self._sizes[places] / self._units).max(1) * (1 + _CROWDING * crowding)
        return difficulty

    def _open(self, row: int) -> None:
        if self._closed[row]:
            self._closed[row] = False
            self._slack += self._offers[:, row] + self._charges[self._rows == row].sum(0)

    def _note(self, place: int, row: int) -> None:
        source = self._rows[place]
        self.moves.append(Move(self._pods[place], self._names[source], self._names[row]))
        self._rows[place] = row
        if self._closed[source]:
            self._slack += self._charges[place]
        for changed, sign in ((row, -1), (source, 1)):
            free = self._free[:, changed]
            free += sign * self._sizes[place]
            offers = np.minimum(free[self._first] * self._rate, free[self._second]) * self._regions[:, changed]
            if not self._closed[changed]:
                self._slack += offers - self._offers[:, changed]
            self._offers[:, changed] = offers
