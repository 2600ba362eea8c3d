"""The fewest moves after which a waiting pod or gang fits.

Each node is priced for each load that it could take, which bounds every domain and every choice of nodes in it. The
choices are tried from the cheapest on, first with free room alone for those whom they evict, and then with more and
more pods stepping aside. Greedy rounds between the two make sure of a fair answer.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from moorage.gangs.backtracking import Ways, all_of
from moorage.gangs.placement import GangPlacer
from moorage.gangs.roles import Roles
from moorage.gangs.search import Part
from moorage.moves.bounds import MOVE
from moorage.moves.clearing import Party
from moorage.moves.greedy import Greedy
from moorage.moves.model import Answer
from moorage.moves.obstacles import in_the_way
from moorage.moves.pricing import Haste, Pricing
from moorage.moves.scene import Scene
from moorage.moves.search import STEPS, Placements, Search
from moorage.moves.seating import Seating
from moorage.moves.settling import Manner, Settling
from moorage.state.arrays import Indexes, Mask
from moorage.state.pods import NOWHERE, PodRecord

_Agenda = list[Callable[[], Ways]]
_MOST_ASIDE = 8
_PATIENCE = 1000
"""So that one hopeless choice of nodes does not take all the steps."""
_STEPS_FOR_EACH_POD = 40


def room_for(
    scene: Scene,
    pods: Sequence[PodRecord],
    *,
    within: Mask | None = None,
    closed: Mask | None = None,
    steps: int = STEPS,
    haste: Haste | None = None,
    explains: bool = False,
) -> Answer:
    """For one waiting pod, or for the waiting members of one gang, whose placed members stay. Changes nothing.

    They go only `within` those nodes, and nobody moves to a `closed` one. Their own quota is the caller's to check.
    If it `explains`, a failure says what is in the way, which takes a pass over the pods of every suitable node.
    """
    cluster, gang = scene.cluster, pods[0].gang
    everywhere = np.ones(len(cluster.nodes), bool)
    with cluster.trial():
        for pod in pods:
            cluster.release(pod)
        if gang is None:
            placer, part = None, Part(pods, cluster.topology.levels[-1:])
        elif gang.spec is None:
            return Answer(optimal=True, found=False, message="what describes its gang is missing")
        else:
            placer = GangPlacer(scene.context_of(pods[0]), gang, gang.spec, pods)
            if lack := placer.demands.lack():
                return Answer(optimal=True, found=False, message=f"its gang is not complete: {lack}")
            # Once its minimum runs, it is the others that wait.
            part = placer.demands.part(placer.needed or placer.demands.batches)
        allowed = everywhere if within is None else within
        room = _Room(scene, part, placer, allowed, ~everywhere if closed is None else closed, haste)
        return room.find(steps, explains)


class _Room:
    def __init__(
        self, scene: Scene, part: Part, placer: GangPlacer | None, within: Mask, closed: Mask, haste: Haste | None
    ) -> None:
        self._scene, self._cluster = scene, scene.cluster
        self._part, self._placer, self._within, self._pods = part, placer, within, part.pods
        self._search = Search(scene, closed, self._pods, self._placements)
        self._clearing, self._bounds = self._search.clearing, self._search.bounds
        self._has_prospects, self._haste = False, haste
        if haste:
            self._bounds.best = (haste.moves + 1) * MOVE

    def find(self, steps: int, explains: bool) -> Answer:
        search, pods = self._search, self._pods
        with self._cluster.trial():
            if (placements := self._placements() if pods else ()) is not None:
                return Answer(optimal=True, message="it fits without any move", placements=placements)
        if refusal := next((judge.refusal for judge in self._pricing.roles.judges if judge.refusal), None):
            return Answer(optimal=True, found=False, message=refusal[1])
        steps = steps // 3 + _STEPS_FOR_EACH_POD * len(pods)
        search.run(self._ways, [Manner()], steps)
        search.run(self._ways, [Manner(is_hasty=True)], steps)
        if not search.has_plan:
            search.run(self._ways, [Manner(_MOST_ASIDE, is_hasty=True)], steps)
        search.run(self._ways, map(Manner, range(1, _MOST_ASIDE + 1)), steps)
        answer = search.answer(self._why_not())
        return self._explained(answer) if explains and not answer.found else answer

    def _explained(self, failure: Answer) -> Answer:
        suitable = np.asarray(self._pricing.suits.any(0))
        if (pods := in_the_way(self._scene, self._pods, suitable, self._placements)) is not None:
            return replace(failure, in_the_way=pods)
        if self._has_prospects:
            return failure
        judge = next((judge for judge in self._pricing.roles.judges if not judge.could_ever_pass().any()), None)
        cause = f": {judge.diagnose().message}" if judge else ""
        return replace(failure, message=f"{self._nowhere} would hold it, even without any other work{cause}")

    @cached_property
    def _pricing(self) -> Pricing:
        roles = self._placer.roles if self._placer else Roles(self._scene.context_of(self._pods[0]), self._pods)
        return Pricing(self._clearing, roles, self._within, self._haste)

    @property
    def _nowhere(self) -> str:
        widest = self._part.levels[-1]
        return "no node" if not self._placer else "no choice of nodes" if widest.is_cluster else f"no {widest.noun}"

    def _why_not(self) -> str:
        if not self._has_prospects:
            return f"{self._nowhere} would hold it, even if every pod that may move were gone"
        if homeless := self._clearing.homeless:
            return f"the pods that would have to leave find no room elsewhere, such as {homeless.key}"
        return "no moves were found after which it passes every filter"

    def _placements(self, within: Mask | None = None) -> Placements | None:
        within = self._within if within is None else within
        if self._placer:
            bindings = self._placer.search(self._part, within)
            return [(each.pod, each.node) for each in bindings] if bindings else None
        pod = self._pods[0]
        row = self._scene.judge(pod).choose(pod, self._scene.seed, within)
        return None if row == NOWHERE else [(pod, self._cluster.nodes.names[row])]

    def _ways(self, manner: Manner) -> Ways:
        clearing, bounds, placer = self._clearing, self._bounds, self._placer
        rows = np.flatnonzero(self._pricing.suits.any(0))
        rows = rows[self._cluster.topology.positions[rows].argsort()]
        if manner.is_hasty:
            return Greedy(clearing, bounds, self._pricing, manner).ways(self._part, rows)
        if placer and len(placer.roles.samples) > 1 and len(self._pods) < len(placer.demands.pods):
            bounds.doubt()  # Other members might have made up its minimum more cheaply.
        seat = partial(self._ways_to_seat, self._part, rows)
        return self._all_of([seat, lambda: Settling(clearing, bounds, manner).ways(_PATIENCE)])

    def _all_of(self, steps: _Agenda) -> Ways:
        return all_of(steps, lambda: not self._bounds.budget.ran_out)

    def _ways_to_seat(self, part: Part, rows: Indexes) -> Ways:
        bounds, domains = self._bounds, self._pricing.domains(part, rows)
        self._has_prospects |= bool(domains)
        if self._pricing.is_cut_short:
            bounds.doubt()
        for domain, floor, seating in domains:
            if not self._could_win(bounds.cost, floor) or not bounds.budget.spend(1):
                return
            if part.children and not part.may_dissolve:
                rest = [Part(part.loose, self._cluster.topology.levels[-1:])] if part.loose else []
                yield from self._all_of([partial(self._ways_to_seat, each, domain) for each in (*part.children, *rest)])
            elif seating:
                agenda: _Agenda = []
                pods = list(self._pricing.roles.split(part.pods).values())
                agenda.append(partial(self._ways_to_load, seating, pods, 0, bounds.cost, agenda))
                yield from self._all_of(agenda)
            else:
                bounds.doubt(0 if self._clearing.has_evicted_a_gang else floor)

    def _ways_to_load(self, seating: Seating, left: list[Party], first: int, priced: float, agenda: _Agenda) -> Ways:
        """Each way to fill one more node. It puts the next on the `agenda`, as a gang may be too large to recurse."""
        clearing = self._clearing
        for total, index, load, later in seating.choices(first, tuple(map(len, left))):
            if not self._could_win(priced, total) or not self._bounds.budget.spend(1):
                return
            row = seating.rows[index]
            here = [pod for pods, count in zip(left, load, strict=True) for pod in pods[:count]]
            rest = [pods[count:] for pods, count in zip(left, load, strict=True)]
            with self._cluster.trial():
                if any(rest):
                    agenda.append(partial(self._ways_to_load, seating, rest, index + 1, priced + total - later, agenda))
                    self._cluster.on_rollback(agenda.pop)
                is_shared = clearing.has_evicted_a_gang or any(pod.gang for pod in clearing.movable_on(row))
                yield from clearing.ways_onto(here, row, self._seat, later=0 if is_shared else later)

    def _could_win(self, priced: float, more: float) -> bool:
        """A gang is paid for in full at its first node, and `more` may hold shares of that. So add it to the prices."""
        bounds = self._bounds
        return bounds.could_win(max(0, priced + more - bounds.cost) if self._clearing.has_evicted_a_gang else more)

    def _seat(self, pod: PodRecord, row: int) -> bool:
        """As if the rest of its gang, which it may need, were there already. The goal has the last word."""
        judge = self._scene.judge(pod)
        if not (judge.wide_filters and self._placer):
            return self._clearing.land(pod, row)
        roles = self._placer.roles
        mates = [each for each in roles.samples if roles.role_of[each] != roles.role_of[pod]]
        if fits := bool(np.all(judge.room(slice(row, row + 1), mates).copies >= 1)):
            self._scene.profile_of(pod).assume(pod, row)
        return fits
