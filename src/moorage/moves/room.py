"""The fewest moves after which a waiting pod or gang fits.

Each node is priced for each load that it could take, which bounds every domain and every choice of nodes in it. The
choices are tried from the cheapest on, and `search` finds places for those whom they evict. Where the cheapest keep
failing, a greedy round seats one pod at a time, and lands its evictions before it goes on.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice, product
from math import inf, prod

import numpy as np

from moorage.api.node import HOSTNAME
from moorage.gangs.backtracking import Ways, advance, all_of
from moorage.gangs.placement import GangPlacer
from moorage.gangs.roles import Roles
from moorage.gangs.search import Part
from moorage.moves.covers import Option, covers
from moorage.moves.model import Answer
from moorage.moves.scene import Scene
from moorage.moves.search import STEPS, Party, Placements, Search
from moorage.moves.seating import Load, Seating
from moorage.state.arrays import Indexes, Mask, as_indexes
from moorage.state.pods import NOWHERE, PodRecord

_MOST_CELLS, _MOST_LOADS = 20_000_000, 256
_MOST_ASIDE = 6
_PATIENCE, _GREEDY_PATIENCE = 1000, 20
_GREEDY_DOMAINS = 4


def room_for(
    scene: Scene,
    pods: Sequence[PodRecord],
    *,
    within: Mask | None = None,
    closed: Mask | None = None,
    steps: int = STEPS,
) -> Answer:
    """For one waiting pod, or for the waiting members of one gang, whose placed members stay. Changes nothing.

    They go only `within` those nodes, and nobody moves to a `closed` one. Their own quota is the caller's to check.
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
        return _Room(scene, part, placer, allowed, ~everywhere if closed is None else closed).find(steps)


class _Room:
    def __init__(self, scene: Scene, part: Part, placer: GangPlacer | None, within: Mask, closed: Mask) -> None:
        self._scene, self._cluster = scene, scene.cluster
        self._part, self._placer, self._within, self._pods = part, placer, within, part.pods
        self._search = Search(scene, closed, self._pods, self._placements)
        self._costs: dict[Hashable, dict[Load, float]] = {}
        self._can_go: dict[Hashable, Indexes] = {}
        self._is_greedy = self._has_prospects = self._is_cut_short = False

    def find(self, steps: int) -> Answer:
        search, pods = self._search, self._pods
        with self._cluster.trial():
            if not pods or (placements := self._placements()) is not None:
                return Answer(optimal=True, message="it fits without any move", placements=placements if pods else ())
        self._roles = self._placer.roles if self._placer else Roles(self._scene.context_of(pods[0]), pods)
        if refusal := next((judge.refusal for judge in self._roles.judges if judge.refusal), None):
            return Answer(optimal=True, found=False, message=refusal[1])
        self._suits = np.array([judge.could_ever_pass() & self._within for judge in self._roles.judges])
        self._conflicts = self._roles.conflicts
        steps += 20 * len(pods)
        search.deepen(self._ways, [0], steps // 3)
        self._is_greedy = True
        if search.best == inf or search.budget.ran_out or self._part.children:
            search.deepen(self._ways, [0], steps // 3)
        self._is_greedy = False
        search.deepen(self._ways, range(1, _MOST_ASIDE + 1), steps // 3)
        return search.answer(self._why_not())

    def _why_not(self) -> str:
        if not self._has_prospects:
            where = f"no {self._part.levels[-1].noun}" if not self._part.levels[-1].is_cluster else "no choice of nodes"
            return f"{where if self._placer else 'no node'} would hold it, even if every pod that may move were gone"
        if homeless := self._search.homeless:
            return f"the pods that would have to leave find no room elsewhere, such as {homeless.key}"
        return "no moves were found after which it passes every filter"

    def _placements(self) -> Placements | None:
        if self._placer:
            bindings = self._placer.search(self._part, self._within)
            return [(each.pod, each.node) for each in bindings] if bindings else None
        pod = self._pods[0]
        row = self._scene.judge(pod).choose(pod, self._scene.seed, self._within)
        return None if row == NOWHERE else [(pod, self._cluster.nodes.names[row])]

    def _ways(self) -> Ways:
        if self._is_greedy:
            self._search.doubt()
        rows = np.flatnonzero(self._suits.any(0))
        rows = rows[self._cluster.topology.positions[rows].argsort()]
        seat = partial(self._ways_to_seat, self._part, rows)
        return all_of([seat, partial(self._search.ways_to_settle, _PATIENCE)], self._may_go_on)

    def _may_go_on(self) -> bool:
        return not self._search.budget.ran_out

    # Domains

    def _ways_to_seat(self, part: Part, rows: Indexes) -> Ways:
        search, by_role, seated = self._search, self._roles.split(part.pods), 0
        domains = [(self._seating(by_role, each), each) for each in self._domains(part, rows)]
        if self._is_cut_short:
            search.doubt()
        for seating, domain in sorted(domains, key=lambda pair: pair[0].floor if pair[0] else 0):
            if seating and not search.improves(search.cost + seating.floor):
                return
            self._has_prospects = True
            if not search.budget.spend(1) or seated == _GREEDY_DOMAINS:
                return
            if self._is_greedy:
                with self._cluster.trial():
                    if self._seat_greedily(part, domain):
                        seated += 1
                        yield
            elif part.children and not part.may_dissolve:
                rest = [Part(part.loose, self._cluster.topology.levels[-1:])] if part.loose else []
                steps = [partial(self._ways_to_seat, each, domain) for each in (*part.children, *rest)]
                yield from all_of(steps, self._may_go_on)
            elif seating:
                agenda: list[Callable[[], Ways]] = []
                agenda.append(partial(self._ways_to_load, seating, list(by_role.values()), 0, search.cost, agenda))
                yield from all_of(agenda, self._may_go_on)
            else:
                search.doubt()

    def _domains(self, part: Part, rows: Indexes) -> Iterator[Indexes]:
        """The widest that it may use. A narrower one matters only where it has nodes that are in none of those."""
        covered = np.zeros(len(self._cluster.nodes), bool)
        for level in reversed(part.levels):
            ids = level.domains.ids[rows]
            for domain in dict.fromkeys(ids[~covered[rows]].tolist()):
                if domain != level.domains.size and (not part.anchors or domain == level.domain_of(part.anchors)):
                    yield rows[ids == domain]
            covered |= ~level.domains.missing

    def _ways_to_load(
        self, seating: Seating, left: list[Party], first: int, spent: float, agenda: list[Callable[[], Ways]]
    ) -> Ways:
        """Each way to fill one more node. It puts the next on the `agenda`, as a gang may be too large to recurse."""
        search = self._search
        for total, index, load, later in seating.choices(first, tuple(map(len, left))):
            # The table has shares of a gang's price, so once one is paid for in full it bounds only from the start.
            bound = max(search.cost, spent + total) if search.has_evicted_a_gang else search.cost + total
            if not search.improves(bound) or not search.budget.spend(1):
                return
            here = [pod for pods, count in zip(left, load, strict=True) for pod in pods[:count]]
            rest = [pods[count:] for pods, count in zip(left, load, strict=True)]
            with self._cluster.trial():
                if any(rest):
                    agenda.append(partial(self._ways_to_load, seating, rest, index + 1, spent + total - later, agenda))
                    self._cluster.on_rollback(agenda.pop)
                is_shared = search.has_evicted_a_gang or any(pod.gang for pod in search.movable_on(seating.rows[index]))
                yield from search.ways_onto(here, seating.rows[index], self._seat, 0 if is_shared else later)

    def _seat(self, pod: PodRecord, row: int) -> bool:
        """As if the rest of its gang, which it may need, were there already. The goal has the last word."""
        judge = self._scene.judge(pod)
        if not (judge.wide_filters and self._placer):
            return self._search.land(pod, row)
        mates = [each for each in self._roles.samples if self._roles.role_of[each] != self._roles.role_of[pod]]
        if fits := bool(np.all(judge.room(slice(row, row + 1), mates).copies >= 1)):
            self._scene.profile_of(pod).assume(pod, row)
        return fits

    # The greedy round

    def _seat_greedily(self, part: Part, rows: Indexes) -> bool:
        search = self._search
        for child in part.children if not part.may_dissolve else ():
            by_role = self._roles.split(child.pods)
            domains = [(self._seating(by_role, each), each) for each in self._domains(child, rows)]
            domains.sort(key=lambda pair: pair[0].floor if pair[0] else 0)
            if not any(self._keeps(partial(self._seat_greedily, child, domain)) for _, domain in domains):
                return False
        self._cluster.on_rollback(partial(setattr, search, "shunned", search.shunned))
        search.shunned = search.shunned.copy()
        search.shunned[rows] = True
        by_role = self._roles.split(pod for pod in part.pods if not pod.node)
        for role in self._roles.in_placing_order(by_role, self._suits[list(by_role)].astype(float)):
            costs = {row: self._cost_of_one(role, row) for row in rows.tolist()}
            for pod in by_role[role]:
                feasible = set(as_indexes(self._scene.judge(pod).feasible()).tolist())
                for row in sorted(costs, key=lambda row: (row not in feasible, costs[row])):
                    if costs[row] < inf and self._keeps(partial(self._seat_and_settle, pod, row)):
                        costs[row] = self._cost_of_one(role, row)
                        break
                    if not self._scene.judge(pod).wide_filters:
                        del costs[row]
                else:
                    return False
        return True

    def _seat_and_settle(self, pod: PodRecord, row: int) -> bool:
        search = self._search
        steps = [partial(search.ways_onto, [pod], row, search.land), partial(search.ways_to_settle, _GREEDY_PATIENCE)]
        tries = iter(range(_GREEDY_DOMAINS))
        with closing(all_of(steps, lambda: next(tries, None) is not None)) as ways:
            if not advance(ways):
                return False
            places = search.places()
        # The trials of a way end with it, so what it found is done again in the caller's.
        return search.redo(places, pod, row)

    def _keeps(self, attempt: Callable[[], bool]) -> bool:
        with self._cluster.trial() as trial:
            if self._may_go_on() and attempt():
                trial.commit()
        return trial.is_committed

    def _cost_of_one(self, role: int, row: int) -> float:
        return self._costs_on((role,), (1,), row).get((1,), inf)

    def _has_somewhere_to_go(self, pod: PodRecord) -> bool:
        """Roughly: it only steers the greedy round."""
        if (rows := self._can_go.get(pod.traits)) is None:
            with self._cluster.trial():
                self._scene.lift([pod])
                rows = as_indexes(self._scene.judge(pod).feasible())
            rows = self._can_go[pod.traits] = rows[self._search.open[rows]][:2]
        return len(rows) > 1

    # Prices

    def _seating(self, by_role: dict[int, Party], rows: Indexes) -> Seating | None:
        """None if the table would be too large."""
        roles, counts = tuple(by_role), tuple(map(len, by_role.values()))
        states = prod(count + 1 for count in counts)
        if states * (len(rows) + 1) > _MOST_CELLS or (len(roles) > 1 and states > _MOST_LOADS**2):
            return None
        return Seating(rows, counts, partial(self._costs_on, roles, counts))

    def _costs_on(self, roles: tuple[int, ...], counts: Load, row: int) -> dict[Load, float]:
        cluster = self._cluster
        key = roles, counts, row, self._is_greedy, frozenset(cluster.pods_on(cluster.nodes.names[row]))
        if (costs := self._costs.get(key)) is None:
            costs = self._costs[key] = dict(self._price_loads(roles, counts, row))
        return costs

    def _price_loads(self, roles: tuple[int, ...], counts: Load, row: int) -> Iterator[tuple[Load, float]]:
        names, needs = self._roles.resources, self._roles.needs[list(roles)].tolist()
        options = list(map(self._shared, self._search.options_on(row, names)))
        if self._is_greedy:
            options = [each for each in options if self._has_somewhere_to_go(each.pod)]
        free = [self._cluster.resources.of(name).free.item(row) for name in names]
        freed = [sum(amounts) for amounts in zip(free, *(each.frees for each in options), strict=True)]
        most = [
            int(min([count, *(room // need for room, need in zip(freed, own, strict=True) if need)]))
            if self._suits[role, row]
            else 0
            for role, count, own in zip(roles, counts, needs, strict=True)
        ]
        loads = list(islice(product(*(range(max(each, 0) + 1) for each in most)), 1, _MOST_LOADS + 1))
        if len(loads) == _MOST_LOADS:
            self._is_cut_short = True
        for load in loads:
            wanted = [sum(map(float.__mul__, column, map(float, load))) for column in zip(*needs, strict=True)]
            shortage = [amount and amount - room for amount, room in zip(wanted, free, strict=True)]
            cost = next(covers(options, shortage)).floor
            if cost < inf and self._may_share(roles, load):
                yield load, cost

    def _may_share(self, roles: tuple[int, ...], load: Load) -> bool:
        """Whether their own ports and anti-affinity let these pods be on one node."""
        present = {role: count for role, count in zip(roles, load, strict=True) if count}
        if any(count > 1 and self._repels_itself(role) for role, count in present.items()):
            return False
        return not any(self._conflicts[role] & present.keys() for role in present)

    def _repels_itself(self, role: int) -> bool:
        pod = self._roles.samples[role]
        return bool(pod.traits.ports) or any(
            term.repels
            and not term.weight
            and term.topology_key == HOSTNAME
            and term.matcher.matches(pod.namespace, {}, pod.label_group.labels)
            for term in pod.traits.terms
        )

    def _shared(self, option: Option) -> Option:
        """A gang that leaves frees several nodes at once, so each is priced at no more than its part."""
        if option.pod.gang is None:
            return option
        nodes = len({pod.node for pod in self._scene.party(option.pod)})
        return option._replace(cost=option.cost / min(nodes, len(self._pods)))
