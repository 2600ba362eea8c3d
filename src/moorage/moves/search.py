"""The one search behind every question: where pods that must leave can go, who steps aside, and in what order.

It looks for the end state first. Pods are lifted, and then landed one by one through the real filters, each in free
room or in place of others, which must then land too. Only a complete end state is put in an order, by playing it from
the start. Every plan has an end state, so what is ruled out here is ruled out for good. Wherever the search gives up
anything that it has not ruled out, it notes the least that this could cost. An answer below all such doubts is best.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import count
from math import inf

import numpy as np

from moorage.framework.judge import Judge
from moorage.gangs.backtracking import StepAllowance, Ways, advance, all_of
from moorage.moves.confirming import play
from moorage.moves.covers import MOVE, Cover, Option, covers
from moorage.moves.model import Answer, Move
from moorage.moves.scene import Scene
from moorage.state.arrays import Indexes, Mask, Numbers, as_indexes
from moorage.state.cluster import Spots
from moorage.state.pods import NOWHERE, PodRecord
from moorage.state.resources import request_of

STEPS = 12_000
"""A step is about one pod tried on one node."""
Party = list[PodRecord]
Placements = Sequence[tuple[PodRecord, str]]
Goal = Callable[[], Placements | None]
"""Asked in a trial, once all moves are made. None if they have not achieved it."""
_ROUNDING = 1 - 1e-13
_STEPS_FOR_A_GANG = 20
_MOST_NODES_CLEARED = 64
_MOST_SUSPECTS = 256
_MOST_REMEMBERED = 32


def relocate(
    scene: Scene, leaving: Iterable[PodRecord], closed: Mask, *, most_aside: int = 2, steps: int = STEPS
) -> Answer:
    """The fewest moves that take these pods off their nodes, with none to a `closed` one. Changes nothing.

    Their gangs go with them, and at most `most_aside` other pods step aside. It may be called within a trial.
    """
    pods = list(leaving)
    if stays := next((pod for pod in pods if not scene.may_move(pod)), None):
        return Answer(optimal=True, found=False, message=f"{stays.key} {scene.why_stays(stays)}")
    search = Search(scene, closed)

    def ways() -> Ways:
        with scene.cluster.trial():
            search.evict(pods)
            yield from search.ways_to_settle()

    search.deepen(ways, range(most_aside + 1), steps + 4 * len(pods))
    return search.answer(f"no other node has room for {search.homeless.key}" if search.homeless else "")


class Search:
    """Branch and bound. All that a way changes, here or in the cluster, is taken back with its trial."""

    def __init__(self, scene: Scene, closed: Mask, guests: Iterable[PodRecord] = (), goal: Goal = tuple) -> None:
        """`guests` are the pods that wait. Seating them is no move, and they stay where they are put."""
        self.scene, self.open = scene, ~closed
        self.budget = StepAllowance(0)
        self.cost = 0.0
        self.may_step_aside = 0
        self.homeless: PodRecord | None = None
        """The first pod that found no node."""
        self.shunned = np.zeros(len(closed), bool)
        """Nodes that are tried last."""
        self._cluster, self._goal = scene.cluster, goal
        self._origins: Spots = {}
        self._parties: list[Party] = []
        self._guests = dict.fromkeys(guests)
        self._plans: list[tuple[float, list[Move]]] = []
        """Each is better than the one before."""
        self._doubt, self._floor = inf, 0.0
        self._prices: dict[PodRecord, float] = {}

    # Rounds and proofs

    def deepen(self, ways: Callable[[], Ways], asides: Sequence[int], steps: int) -> None:
        """Search again and again, letting more pods step aside, until the best is proved or the steps are spent."""
        self.budget = StepAllowance(steps)
        for self.may_step_aside in asides:
            if self.is_proved or self.budget.ran_out:
                return
            self._doubt = inf
            with closing(ways()) as found:
                while advance(found):
                    self._consider()
            if not self.budget.ran_out:
                self._floor = max(self._floor, self._doubt)

    @property
    def best(self) -> float:
        return self._plans[-1][0] if self._plans else inf

    @property
    def is_proved(self) -> bool:
        return not self.improves(self._floor)

    def improves(self, cost: float) -> bool:
        return cost < self.best * _ROUNDING

    def doubt(self, more: float = 0) -> None:
        """Something is given up that might have worked, at no less than the cost so far and this much more."""
        self._doubt = min(self._doubt, self.cost + more)

    def answer(self, otherwise: str) -> Answer:
        """The best plan, played once more on the cluster as it really is."""
        for cost, moves in reversed(self._plans):
            with self._cluster.trial():
                if play(self.scene, moves):
                    continue
                emptied = sorted(node for node in {move.source for move in moves} if not self.scene.tenants(node))
                if (placements := self._goal()) is not None:
                    return Answer(moves, emptied, self.is_proved and cost == self.best, placements=placements)
        return Answer(optimal=self.is_proved and not self._plans, message=otherwise, found=False)

    # Making room on one node

    def price(self, pod: PodRecord) -> float:
        """Of moving it, with its gang."""
        if pod not in self._prices:
            party = self.scene.party(pod)
            self._prices |= dict.fromkeys(party, sum(MOVE + self.scene.loss(each) for each in party))
        return self._prices[pod]

    def movable_on(self, row: int) -> list[PodRecord]:
        pods = self._cluster.pods_on(self._cluster.nodes.names[row])
        own = [pod for pod in pods if pod not in self._origins and pod not in self._guests]
        return sorted(filter(self.scene.may_move, own), key=lambda pod: pod.key)

    def options_on(self, row: int, resources: Sequence[str]) -> list[Option]:
        options: dict[Hashable, Option] = {}
        for pod in self.movable_on(row):
            frees: tuple[float, ...] = tuple([request_of(pod, name) for name in resources])
            if mate := options.get(pod.gang):
                frees = tuple(map(sum, zip(frees, mate.frees, strict=True)))
            options[pod.gang or pod] = Option(pod, self.price(pod), frees)
        return list(options.values())

    def covers_on(self, row: int, needs: Mapping[str, int]) -> Iterator[Cover]:
        shortage = [need and need - self._cluster.resources.of(name).free[row] for name, need in needs.items()]
        return covers(self.options_on(row, list(needs)) if max(shortage, default=0) > 0 else (), shortage)

    def evict(self, pods: Iterable[PodRecord]) -> None:
        """Within a trial: lift them with their gangs, which are then owed a place."""
        cluster, owed, lifted = self._cluster, len(self._parties), len(self._origins)
        cluster.on_rollback(partial(self._forget, owed, lifted, self.cost))
        for pod in pods:
            if pod not in self._origins:
                self.cost += self.price(pod)
                self._parties.append(party := self.scene.party(pod))
                self._origins |= {each: (each.node, each.allocations) for each in party}
                self.scene.lift(party)

    def ways_onto(
        self, pods: Party, row: int, lands: Callable[[PodRecord, int], bool], later: float = 0, most: float = inf
    ) -> Ways:
        """Each way to put them all there by at `most` so many evictions. What follows will cost at least `later`."""
        needs = Counter[str]()
        for pod in pods:
            needs.update(self.scene.judge(pod).needs)
        for cover in self.covers_on(row, needs):
            if cover.cost == inf or not self.improves(self.cost + cover.floor + later):
                self.doubt(cover.floor + later)
                return
            if cover.cost >= (most + 1) * MOVE or not self.budget.spend(len(pods) + len(cover.pods)):
                self.doubt(cover.floor + later)
                return
            with self._cluster.trial():
                before = len(self._origins)
                self.evict(cover.pods)
                if not self._land_all(pods, row, lands):
                    self.doubt(later)
                    if not self._land_past_blockers(pods, row, lands):
                        continue
                if len(self._origins) - before <= most and self.improves(self.cost + later):
                    yield

    @property
    def has_evicted_a_gang(self) -> bool:
        return any(party[0].gang for party in self._parties)

    def places(self) -> Spots:
        """Where those who were evicted are now."""
        return {pod: (pod.node, pod.allocations) for pod in self._origins}

    def redo(self, places: Spots, guest: PodRecord, row: int) -> bool:
        """Within a trial: go on to a state that was reached in another, by seating this pod."""
        self.evict(moved := [pod for pod in places if pod not in self._origins])
        return self.land(guest, row) and all(self.scene.land(pod, places[pod][0]) for pod in moved)

    def land(self, pod: PodRecord, row: int) -> bool:
        return self.scene.land(pod, self._cluster.nodes.names[row])

    def _land_all(self, pods: Party, row: int, lands: Callable[[PodRecord, int], bool], *, stay: bool = True) -> bool:
        with self._cluster.trial() as trial:
            if (fit := all(lands(pod, row) for pod in pods)) and stay:
                trial.commit()
        return fit

    def _land_past_blockers(self, pods: Party, row: int, lands: Callable[[PodRecord, int], bool]) -> bool:
        """Where more than resources is in the way: a port, a device, or a rule between pods, perhaps on other nodes."""
        suspects = {pod.gang or pod: pod for pod in (*self.movable_on(row), *self._noticed(pods, row))}
        blockers = sorted(suspects.values(), key=self.price, reverse=True)

        def fit_without(gone: Party) -> bool:
            with self._cluster.trial():
                self.evict(gone)
                return self.budget.spend(1 + len(gone) // 4) and self._land_all(pods, row, lands, stay=False)

        if not fit_without(blockers):
            # A pod that they are drawn to may be among the suspects.
            wide = [each for pod in pods for each in self.scene.judge(pod).wide_filters]
            blockers = [pod for pod in blockers if not any(each.welcomes(pod) for each in wide)]
            if len(blockers) == len(suspects) or not fit_without(blockers):
                return False
        for spared in list(blockers):
            if fit_without(rest := [pod for pod in blockers if pod is not spared]):
                blockers = rest
        self.evict(blockers)
        return self._land_all(pods, row, lands)

    def _noticed(self, pods: Party, row: int) -> Party:
        """The pods elsewhere that could be why a filter rejects this node."""
        filters = [each for pod in pods for each in self.scene.judge(pod).wide_filters]
        filters = [each for each in filters if not each.judges_nodes_apart and not each.passes(row)]
        found: Party = []
        nodes = self._cluster.nodes
        if filters and self.budget.spend(len(nodes) // 8):
            for node in sorted(nodes.names):
                if any(each.notices(pod) for pod in self._cluster.pods_on(node) for each in filters):
                    movable = self.movable_on(nodes.row_of[node])
                    found += [pod for pod in movable if any(each.notices(pod) for each in filters)]
        return found if len(found) <= _MOST_SUSPECTS else []

    def _forget(self, owed: int, lifted: int, cost: float) -> None:
        del self._parties[owed:]
        while len(self._origins) > lifted:
            self._origins.popitem()
        self.cost = cost

    # Finding places for those who were evicted

    def ways_to_settle(self, patience: float = inf) -> Ways:
        """Each way to land all who are owed a place, the largest first. It goes back at most `patience` times."""
        owed = [party for party in self._parties if not party[0].node]
        if not self.improves(self.cost) or not (wanted := self._within_totals(owed))[0]:
            return
        owed.sort(key=lambda party: (-len(party), -wanted[1][party[0]], party[0].key))
        settling = _Settling(owed)
        settling.steps += [partial(self._ways_for, settling, index) for index in range(len(owed))]
        cost, setbacks = self.cost, count()

        def may_go_back() -> bool:
            if next(setbacks) >= patience:
                self._doubt = min(self._doubt, cost)
                return False
            return self.improves(cost) and not self.budget.ran_out

        yield from all_of(settling.steps, may_go_back)

    def _within_totals(self, owed: Sequence[Party]) -> tuple[bool, dict[PodRecord, float]]:
        """Whether all free room together would do, and the largest share of it that each pod takes."""
        needs = {pod: self.scene.judge(pod).needs for party in owed for pod in party}
        totals = Counter[str]()
        for each in needs.values():
            totals.update(each)
        free = {name: float(self._free(name)[self.open].clip(0).sum()) for name in totals}
        shares = {pod: max((n / (free[name] + 1) for name, n in own.items()), default=0) for pod, own in needs.items()}
        # A gauge counts what some request could take, so two of them may count the same devices, and never add up.
        if short := next((name for name in totals if type(name) is str and totals[name] > free[name]), None):
            self.homeless = self.homeless or max(needs, key=lambda pod: needs[pod].get(short, 0))
        return not short, shares

    def _ways_for(self, settling: "_Settling", index: int) -> Ways:
        party = settling.owed[index]
        if party[0].gang:
            with self._cluster.trial():
                self.doubt()
                if self.budget.spend(_STEPS_FOR_A_GANG + len(party)) and self.scene.land_gang(party, self.open):
                    yield
        elif settling.is_new(index, self._cluster.shapes.of):
            yield from self._ways_into_free_room(settling, index)
            if self.improves(self.cost + MOVE):
                yield from self._ways_in_place_of_others(settling, party[0])
        self.homeless = self.homeless or party[0]

    def _ways_into_free_room(self, settling: "_Settling", index: int) -> Ways:
        pod = settling.owed[index][0]
        judge = self.scene.judge(pod)
        rows = as_indexes(judge.feasible())
        rows = rows[self.open[rows] & (rows != self._source_of(pod))]
        if judge.wide_filters or pod.allocates or self._cluster.devices:
            self.doubt()  # In another order, or with other volumes or devices, more might have fitted.
        for row in self._tightest_first(judge, rows, partial(self._sorts_of_nodes, settling.owed[index:], settling)):
            if not self.budget.spend(1):
                return
            with self._cluster.trial():
                self.scene.profile_of(pod).assume(pod, row)
                yield
        if judge.wide_filters and not len(rows) and settling.postpone(index):
            # The pod that it is drawn to may land later.
            with self._cluster.trial():
                self._owe(settling, [settling.owed[index]])
                yield

    def _tightest_first(self, judge: Judge, rows: Indexes, sorts: Callable[[Indexes], Numbers | None]) -> Iterator[int]:
        """Empty nodes are thus kept empty. Of nodes that nobody can tell apart, only one."""
        if not len(rows):
            return
        columns = [self._cluster.resources.of(name) for name in judge.needs]
        slack = sum((each.free[rows] / np.maximum(each.allocatable[rows], 1) for each in columns), np.zeros(len(rows)))
        slack += self.shunned[rows] * len(columns)
        tied = rows[slack == slack.min()]
        positions = self._cluster.topology.positions
        yield (first := int(tied[positions[tied].argmin()]))
        rows = rows[np.lexsort([positions[rows], slack])]
        self.budget.spend(len(rows) // 200)
        if len(rows) > 1 and (table := sorts(rows)) is not None:
            rows = rows[sorted({each.tobytes(): at for at, each in reversed(list(enumerate(table)))}.values())]
        yield from rows[rows != first].tolist()

    def _sorts_of_nodes(self, owed: Sequence[Party], settling: "_Settling", rows: Indexes) -> Numbers | None:
        """[node, all that these pods can tell of it]. None if that is more than its free room and whom it takes."""
        pods = [pod for party in owed for pod in party]
        if self._may_clear(settling) or self._cluster.holds or not all(map(self._is_plain, pods)):
            return None
        self.doubt(MOVE)
        judges = dict.fromkeys(map(self.scene.judge, pods))
        free = [self._free(name)[rows] for name in {name: None for judge in judges for name in judge.needs}]
        sources = np.isin(rows, [self._source_of(pod) for pod in pods]) * (rows + 1)
        return np.array([sources, *free, *(judge.passes_locally(rows) for judge in judges)], float).T

    def _ways_in_place_of_others(self, settling: "_Settling", pod: PodRecord) -> Ways:
        if not (most := self._may_clear(settling)):
            self.doubt(MOVE)
            return
        judge = self.scene.judge(pod)
        possible = judge.could_ever_pass() & self.open
        possible[judge.feasible()] = False
        rows = np.flatnonzero(possible)
        rows = rows[rows != self._source_of(pod)]
        lack = np.zeros(len(rows))
        for name, need in judge.needs.items():
            lack += (1 - self._free(name)[rows] / max(need, 1)).clip(0)
        if len(rows) > _MOST_NODES_CLEARED:
            self.doubt(MOVE)
        for row in rows[np.lexsort([self._cluster.topology.positions[rows], lack])][:_MOST_NODES_CLEARED].tolist():
            if not self.improves(self.cost + MOVE) or not self.budget.spend(1):
                return
            before = len(self._parties)
            with closing(self.ways_onto([pod], row, self.land, most=most)) as ways:
                while advance(ways):
                    with self._cluster.trial():
                        self._cluster.on_rollback(partial(setattr, settling, "aside", settling.aside))
                        settling.aside += sum(map(len, self._parties[before:]))
                        self._owe(settling, self._parties[before:])
                        yield

    def _owe(self, settling: "_Settling", parties: Sequence[Party]) -> None:
        self._cluster.on_rollback(partial(settling.cut, start := len(settling.owed)))
        settling.owed += parties
        settling.steps += [partial(self._ways_for, settling, index) for index in range(start, len(settling.owed))]

    def _may_clear(self, settling: "_Settling") -> int:
        return self.may_step_aside - settling.aside if self.improves(self.cost + MOVE) else 0

    def _is_plain(self, pod: PodRecord) -> bool:
        is_particular = pod.gang or pod.allocates or pod.traits.ports or self._cluster.devices
        return not (is_particular or self.scene.judge(pod).wide_filters)

    def _source_of(self, pod: PodRecord) -> int:
        return self._cluster.nodes.row_of.get(self._origins[pod][0], NOWHERE)

    def _free(self, name: str) -> Numbers:
        return self._cluster.resources.of(name).free[: len(self.open)]

    # From an end state to a plan

    def _consider(self) -> None:
        if not self.improves(self.cost):
            return
        cluster = self._cluster
        turns = [[Move(pod, self._origins[pod][0], pod.node) for pod in party] for party in reversed(self._parties)]
        self.budget.spend(len(self._origins) + len(self._guests))
        with cluster.trial():
            cluster.lift([*self._guests, *self._origins])
            for pod, (node, allocations) in self._origins.items():
                cluster.place(pod, node, allocations)
            moves = self._in_order(sorted(turns, key=lambda turn: turn[0].pod.key))
            if moves is None or self._goal() is None:
                self.doubt()
            else:
                self._plans.append((self.cost, moves))

    def _in_order(self, turns: list[list[Move]]) -> list[Move] | None:
        """Makes them, each as soon as it has room. None if some wait for each other."""
        moves: list[Move] = []
        while turns:
            waiting = []
            for turn in turns:
                if play(self.scene, turn):
                    waiting.append(turn)
                else:
                    moves += turn
            if len(waiting) == len(turns):
                return None
            turns = waiting
        return moves


class _Settling:
    """Those who are owed a place, in the order in which they get one. Whoever steps aside joins the end."""

    def __init__(self, owed: list[Party]) -> None:
        self.owed, self.aside = owed, 0
        self.steps: list[Callable[[], Ways]] = []
        self._seen: set[Hashable] = set()
        self._first = len(owed)

    def cut(self, length: int) -> None:
        del self.owed[length:], self.steps[length:]

    def postpone(self, index: int) -> bool:
        """Whether it may go to the end of the line, which it does once, if others are still to come."""
        return index < self._first - 1

    def is_new(self, index: int, shape_of: Callable[[PodRecord], Hashable]) -> bool:
        """False if only replicas have changed places since the search was last here."""
        if not 1 < index <= _MOST_REMEMBERED:
            return True
        landed = [pod for party in self.owed[:index] for pod in party]
        places = Counter((pod if pod.allocates else shape_of(pod), pod.row) for pod in landed)
        state = frozenset(places.items()), tuple([party[0] for party in self.owed[self._first :]])
        is_new = state not in self._seen
        self._seen.add(state)
        return is_new
