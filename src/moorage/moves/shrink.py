"""Which nodes can go: as many as possible, or the dearest.

Counting says which nodes would do at best. The others are poured into those, and any that turn out to be needed stay.
In a small cluster, every set of nodes that would be better and that counting allows is then given to the search.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from moorage.moves.confirming import confirm, play
from moorage.moves.model import Answer, Move, turns_of
from moorage.moves.pouring import Pouring
from moorage.moves.scene import Scene
from moorage.moves.search import relocate
from moorage.moves.shrink_bound import Need, Stock, relax
from moorage.moves.staying import nodes_with_data
from moorage.moves.survival import Critic, Survival
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.pods import PodRecord
from moorage.state.topology import Level

_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_CLOSE_ENOUGH = 1.02
"""No more rounds are poured within this much of the bound."""
_ROUNDS, _PODS_IN_ROUNDS, _PODS_IN_GUESSES = 6, 60_000, 8_000
_MOST_NODES_SEARCHED, _SETS_WEIGHED = 40, 60_000
_SEARCHES = ((0, 12_000, 1_500), (2, 3_000, 1_000))
"""How many pods may step aside, the steps for all sets of nodes, and those for one."""
_MOST_DOMAINS_COUNTED, _MOST_REVISIONS = 16, 3
_TIE = 1e-9


class Kept(NamedTuple):
    """Why a node stays, whatever the room."""

    node: str
    pod: PodRecord | None
    reason: str


class Shrunk(NamedTuple):
    answer: Answer
    lower_bound: float
    """No nodes that hold all the pods are fewer, or with prices cost less."""
    kept: list[Kept]


class _Plan(NamedTuple):
    cost: float
    """Of the nodes that stay."""
    loss: float
    moves: Sequence[Move]
    gone: Mask

    def beats(self, other: "_Plan") -> bool:
        if abs(self.cost - other.cost) > _TIE:
            return self.cost < other.cost
        return (len(self.moves), self.loss) < (len(other.moves), other.loss)


def shrink(
    scene: Scene, prices: Mapping[str, float] | None = None, survive: Sequence[Level] = (), critic: Critic | None = None
) -> Shrunk:
    """`prices` are by node, and one without any counts as free. Changes nothing.

    After the loss of any one domain of a level in `survive`, each pod that would find a node today still finds one.
    Nodes are given back until the `critic` agrees with that.
    """
    return _Shrinker(scene, prices, survive).run(critic)


class _Shrinker:
    """Its arrays are by row, and whatever the rows' order, ties go by the nodes' places in the topology."""

    def __init__(self, scene: Scene, prices: Mapping[str, float] | None, survive: Sequence[Level]) -> None:
        self._scene, self._names = scene, (names := scene.cluster.nodes.names)
        self._tenants = [sorted(scene.tenants(name), key=lambda pod: pod.key) for name in names]
        self._kept = _kept_nodes(scene, self._tenants)
        self._may_go = np.array([name not in self._kept for name in names], bool)
        movers = sorted((pod for pods in self._tenants for pod in pods if scene.may_move(pod)), key=lambda pod: pod.key)
        self._singles = [pod for pod in movers if not pod.gang]
        self._gangs = list({pod.gang: pod for pod in movers if pod.gang}.values())
        self._stock = Stock(scene, movers)
        self._prices = np.array([prices.get(name, 0.0) for name in names]) if prices else None
        # Among equal savings, more nodes go.
        self._costs = np.ones(len(names)) if self._prices is None else self._prices / (self._prices.max() or 1) + 1e-7
        self._counts = np.array([len(pods) for pods in self._tenants])
        self._losses = np.array([sum(map(scene.loss, pods)) for pods in self._tenants], float)
        self._order = np.lexsort([scene.cluster.topology.positions, self._losses, self._counts]).argsort()
        """The nodes that are cheapest to empty come first."""
        self._survival = Survival(scene, survive) if survive else None
        self._needs = [*self._stock.needs, *self._needs_to_survive(movers)]
        self._offers = np.array([need.offers / need.amount for need in self._needs]).reshape(
            len(self._needs), len(names)
        )
        self._best = _Plan(self._costs.sum(), 0, (), np.zeros(len(names), bool))
        self._pods_poured = 0

    def run(self, critic: Critic | None) -> Shrunk:
        relaxed = relax(self._needs, self._costs, self._may_go, self._order)
        bound = math.ceil(relaxed.cost - 1e-4) if self._prices is None else relaxed.cost
        self._merit = relaxed.use / (relaxed.use.max(initial=0) or 1)
        self._pour_in_rounds(relaxed.keeps, bound)
        if self._best.cost > bound + _TIE:
            self._guess_one_more()
        is_proved = self._search() or bool(self._best.cost <= bound + _TIE)
        if critic and self._survival:
            cost = self._best.cost
            self._satisfy(critic, self._survival)
            is_proved &= bool(self._best.cost <= cost + _TIE)
        gone = self._best.gone
        if is_proved:
            bound = int((~gone).sum()) if self._prices is None else float(self._prices[~gone].sum())
        elif self._prices is not None:
            bound = relax(self._needs, self._prices, self._may_go, self._order).cost
        emptied = self._names_of(gone)
        answer = Answer(self._best.moves, emptied, is_proved, self._message(is_proved), found=bool(emptied))
        return Shrunk(answer, bound, [self._kept[name] for name in sorted(self._kept)])

    def _message(self, is_proved: bool) -> str:
        if self._best.gone.any():
            return ""
        needed = "the other nodes lack the room" if is_proved else "no way was found to empty one"
        return needed if self._may_go.any() else "every node must stay"

    def _names_of(self, nodes: Mask) -> list[str]:
        return sorted(self._names[row] for row in nodes.nonzero()[0])

    def _needs_to_survive(self, movers: Sequence[PodRecord]) -> Iterator[Need]:
        if self._survival is None:
            return
        stock = Stock(self._scene, movers, exposed) if (exposed := self._survival.exposed) else self._stock
        for level in self._survival.levels:
            if level.domains.size <= _MOST_DOMAINS_COUNTED:
                yield from stock.needs_after(level.domains.ids == each for each in range(level.domains.size))
            elif level.domains.is_complete:
                yield from stock.needs_after_any_node()

    # Guessing

    def _pour_in_rounds(self, keeps: Mask, bound: float) -> None:
        """A node that had to stay may hold something particular, so the next round lets others go in its place."""
        may_go = self._may_go.copy()
        for _ in range(_ROUNDS):
            gone = self._pour(~keeps, step_aside=True)
            if (
                self._best.cost <= bound * _CLOSE_ENOUGH
                or self._pods_poured > _PODS_IN_ROUNDS
                or (gone == ~keeps).all()
            ):
                return
            may_go &= keeps | gone
            keeps = relax(self._needs, self._costs, may_go, self._order).keeps

    def _guess_one_more(self) -> None:
        self._pods_poured = 0
        for row in self._dearest_first(self._may_go & ~self._best.gone).tolist():
            closed = self._best.gone.copy()
            closed[row] = True
            if self._pods_poured + self._counts[closed].sum() > _PODS_IN_GUESSES:
                return
            if (self._offers @ ~closed >= 1 - _TIE).all():
                self._pour(closed, step_aside=True)

    def _pour(self, closed: Mask, *, step_aside: bool) -> Mask:
        """Returns those of the nodes that it could empty."""
        scene, gone = self._scene, closed.copy()
        with scene.cluster.trial():
            moves = self._move_gangs(gone)
            if any(gone[pod.row] for pod in self._singles):
                moves += Pouring(scene, self._stock, self._singles, gone, self._merit).run(step_aside=step_aside)
        self._pods_poured += len(moves) + 20
        return self._consider(moves, gone)

    def _move_gangs(self, closed: Mask) -> list[Move]:
        """Within a trial. The nodes of a gang that finds no room are opened."""
        scene, moves = self._scene, list[Move]()
        for party in sorted(map(scene.party, self._gangs), key=len, reverse=True):
            sources = [pod.row for pod in party]
            if closed[sources].any():
                with scene.cluster.trial() as trial:
                    scene.lift(party)
                    if scene.land_gang(party, ~closed):
                        trial.commit()
                        moves += (
                            Move(pod, self._names[row], pod.node) for pod, row in zip(party, sources, strict=True)
                        )
                    else:
                        closed[sources] = False
        return moves

    # Searching

    def _search(self) -> bool:
        """Whether it is proved that no cheaper nodes would do."""
        if np.count_nonzero(self._may_go) > _MOST_NODES_SEARCHED:
            return False
        sets, is_complete = self._sets_worth_trying()
        for most_aside, steps, steps_for_one in _SEARCHES:
            in_doubt = []
            for hope in sets:
                if not self._could_beat(hope):
                    continue
                is_settled = False
                if steps > 0:
                    is_settled, spent = self._relocate(hope.gone, most_aside, steps_for_one)
                    steps -= spent
                if not is_settled:
                    in_doubt.append(hope)
            sets = in_doubt
        return is_complete and all(hope.cost >= self._best.cost - _TIE for hope in sets)

    def _could_beat(self, hope: _Plan) -> bool:
        if abs(hope.cost - self._best.cost) > _TIE:
            return hope.cost < self._best.cost
        return (self._counts[hope.gone].sum(), hope.loss * (1 + _TIE)) < (len(self._best.moves), self._best.loss)

    def _sets_worth_trying(self) -> tuple[list[_Plan], bool]:
        """Without their moves, the most promising first; and whether those are all that counting allows."""
        rows, total = self._dearest_first(self._may_go), self._costs.sum()
        beyond = np.append(self._costs[rows][::-1].cumsum()[::-1], 0).tolist()
        wanted, found = total - self._best.cost - _TIE, list[_Plan]()
        stack: list[tuple[int, float, Numbers, tuple[int, ...]]] = [(0, 0.0, self._offers.sum(1) - 1 + _TIE, ())]
        for _ in range(_SETS_WEIGHED):
            if not stack:
                break
            start, saved, slack, chosen = stack.pop()
            if chosen and saved >= wanted:
                gone = np.zeros(len(self._names), bool)
                gone[list(chosen)] = True
                found.append(_Plan(total - saved, self._losses[gone].sum(), (), gone))
            after = slack[:, None] - self._offers[:, rows[start:]]
            for offset in (after >= 0).all(0).nonzero()[0][::-1].tolist():
                if saved + beyond[at := start + offset] >= wanted:
                    stack.append((at + 1, saved + self._costs[rows[at]], after[:, offset], (*chosen, rows[at])))
        found.sort(key=lambda each: (round(each.cost, 8), self._counts[each.gone].sum(), each.loss))
        return found, not stack

    def _relocate(self, closed: Mask, most_aside: int, steps: int) -> tuple[bool, int]:
        """Whether these nodes are emptied or proved needed, and the steps that this took."""
        leaving = [pod for row in self._dearest_first(closed) for pod in self._tenants[row]]
        answer = relocate(self._scene, leaving, closed, most_aside=most_aside, steps=steps)
        spent = answer.steps + len(leaving)
        if not answer.found:
            return answer.optimal, spent
        return bool((self._consider(answer.moves, closed) == closed).all()), spent + self._steps_to_survive

    @property
    def _steps_to_survive(self) -> int:
        return len(self._survival.levels) * int(self._counts.sum()) if self._survival else 0

    def _dearest_first(self, nodes: Mask) -> Indexes:
        rows = nodes.nonzero()[0]
        return rows[np.lexsort([self._order[rows], -self._costs[rows]])]

    # Judging a plan

    def _consider(self, moves: Sequence[Move], gone: Mask) -> Mask:
        """Keeps it if it is the best so far. Returns the nodes that it lets go."""
        scene, nothing = self._scene, np.zeros_like(gone)
        for _ in range(_MOST_REVISIONS):
            if self._costs[~gone].sum() > self._best.cost + _TIE:
                return gone
            if (confirmed := _needed(scene, moves, gone)) is None or (spares := self._spares(confirmed, gone)) is None:
                return nothing
            moves, gone = confirmed, gone & ~spares
            # A spare node's pods need not leave it. But if they stay, every loss must be tried again.
            if not spares.any():
                break
        if (plan := self._plan(moves, gone)).beats(self._best):
            self._best = plan
        return gone

    def _plan(self, moves: Sequence[Move], gone: Mask) -> _Plan:
        return _Plan(self._costs[~gone].sum(), sum(self._scene.loss(move.pod) for move in moves), moves, gone)

    def _satisfy(self, critic: Critic, survival: Survival) -> None:
        """The best plan's spares keep their pods, and more nodes stay while the critic objects."""
        scene, moves, gone = self._scene, self._best.moves, self._best.gone
        for attempt in count():
            if not gone.any():
                moves = ()
                break
            if (fewer := _needed(scene, moves, gone)) is not None:
                moves = fewer
            if not (objections := critic(moves, self._names_of(gone))):
                break
            with scene.cluster.trial():
                play(scene, moves)
                gone = gone & ~survival.spares_against(objections, gone, self._costs, 2 ** (attempt // 2))
        self._best = self._plan(moves, gone)

    def _spares(self, moves: Sequence[Move], gone: Mask) -> Mask | None:
        if self._survival is None:
            return np.zeros_like(gone)
        self._pods_poured += self._steps_to_survive
        with self._scene.cluster.trial():
            play(self._scene, moves)
            return self._survival.spares(gone, self._costs - _TIE * self._merit)


def _needed(scene: Scene, moves: Sequence[Move], gone: Mask) -> Sequence[Move] | None:
    """The moves, confirmed, less those of pods that could as well stay. None if they cannot be made."""
    row_of, needless = scene.cluster.nodes.row_of, dict[PodRecord, bool]()
    with scene.cluster.trial():
        if play(scene, moves):
            return None
        for turn in reversed(list(turns_of(moves))):
            back = [Move(pod, target, source) for pod, source, target in turn]
            if not (any(gone[row_of[move.source]] for move in turn) or play(scene, back)):
                pods = [move.pod for move in turn]
                needless |= dict.fromkeys(pods, any(scene.judge(pod).wide_filters for pod in pods))
    # A pod that stays changes what the later ones meet, above all where rules reach beyond a node.
    for staying in (set(needless), {pod for pod, is_wide in needless.items() if not is_wide}):
        if staying and not confirm(scene, fewer := [move for move in moves if move.pod not in staying]):
            return fewer
    return moves


def _kept_nodes(scene: Scene, tenants: Sequence[Sequence[PodRecord]]) -> dict[str, Kept]:
    cluster = scene.cluster
    kept = {name: Kept(name, None, reason) for name, reason in nodes_with_data(cluster).items()}
    for node, pods in zip(cluster.nodes.records, tenants, strict=True):
        name = node.name
        if reason := scene.why_kept(name):
            kept[name] = Kept(name, None, reason)
        elif any(label in node.labels for label in _CONTROL_PLANE):
            kept[name] = Kept(name, None, "is part of the control plane")
        elif stays := next((pod for pod in pods if not scene.may_move(pod)), None):
            kept[name] = Kept(name, stays, scene.why_stays(stays))
        elif name in cluster.holds:
            kept[name] = Kept(name, min(cluster.holds[name], key=lambda pod: pod.key), "has room held for it")
    return kept
