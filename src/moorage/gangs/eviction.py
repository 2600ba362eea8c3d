"""Which pods must go so that a gang's minimum fits.

Columns give each domain the room that it would have without its less important pods, which rules most out and orders
the rest. In each of the best few, two ways are tried, and the one that does the least harm wins:

- pod by pod: each takes free room if there is any, else the cheapest victims, as a lone pod would. This spares most
  when few pods lack room, and profits from a victim gang's other nodes.
- clearing: empty the nodes that give the most room for the fewest victims, search, and put back all who can stay. This
  finds what the first way packs itself out of, and prefers one large victim to many small ones.

Both spare only those who can stay beside one placement, so the winner's victims are then tried against a new search.
Pods that were preempted earlier and are still leaving count as gone throughout.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import numpy as np

from moorage.framework.judge import Judge
from moorage.framework.pacing import Paced, finish
from moorage.framework.preemption.policy import VictimPolicy
from moorage.framework.preemption.reprieve import Harm, count_violations, harm_of, reprieve
from moorage.framework.preemption.victims import VictimSearch
from moorage.gangs.counting import by_domain
from moorage.gangs.demands import Batch
from moorage.gangs.placement import GangPlacer
from moorage.gangs.search import Part
from moorage.state.arrays import Mask, Numbers, floor_divide
from moorage.state.cluster import Spots
from moorage.state.pods import NOWHERE, DeviceChoice, PodRecord

_DOMAINS_TRIED = 4
_MOST_SINGLE_SEARCHES = 32
_NODES_PER_SEARCH, _NODES_IF_ALL_ARE_GUARDED = 20, 100
_PRIORITY_STEPS = 8
_MOST_VICTIMS_RECONSIDERED = 32


class Clearance(NamedTuple):
    victims: list[PodRecord]
    nodes: dict[PodRecord, str]
    """Where the gang's pods go once the victims have left."""


class _Prospect(NamedTuple):
    nodes: Mask
    rooms: Numbers
    """[role, node], if the pods that may go were gone."""
    missing: float


class Evictor:
    """One search for a gang's victims. It leaves the cluster as it found it, also wherever it pauses."""

    def __init__(
        self, placement: GangPlacer, policy: VictimPolicy, preempted: Iterable[PodRecord], spares: Sequence[Batch] = ()
    ) -> None:
        """Room is made for the minimum, or else for these `spares`."""
        self._leaving = [pod for pod in preempted if pod.row != NOWHERE and policy.allows(pod)]
        self._placement, self._policy = placement, policy
        self._cluster, self._roles = placement.context.cluster, placement.roles
        self._part: Part = placement.demands.part(spares or placement.needed)
        self._by_role = self._roles.split(self._part.pods)
        self._counts = np.array([len(pods) for pods in self._by_role.values()])
        self._everywhere = slice(0, len(self._cluster.nodes))

    def run(self) -> Paced[Clearance | None]:
        """Changes nothing. There is an answer only if the minimum was seen to fit without the victims."""
        cluster = self._cluster
        if not self._policy.finds_any(cluster) or any(judge.refusal for judge in self._roles.judges):
            return None
        if self._leaving and (clearance := self._verified([])):
            return clearance
        with self._trial():
            self._rooms_now = self._roles.rooms(self._by_role, self._everywhere)
            self._pods = self._policy.columns(cluster, self._roles.resources)
            prospects = list(islice(self._prospects(), 4 * _DOMAINS_TRIED)) if len(self._pods.rows) else []
        best: tuple[Harm, Clearance] | None = None
        for tried, prospect in enumerate(prospects):
            if best and tried >= _DOMAINS_TRIED:
                break
            for way in (self._pod_by_pod, self._by_clearing):
                yield
                with self._trial():
                    victims = way(prospect)
                yield
                if victims and (best is None or self._harm(victims) < best[0]) and (found := self._verified(victims)):
                    best = self._harm(victims), found
        yield
        return self._pared(best[1]) if best else None

    @contextmanager
    def _trial(self) -> Iterator[None]:
        with self._cluster.trial():
            self._cluster.lift(self._leaving)
            yield

    def _pared(self, clearance: Clearance) -> Clearance:
        def still_fits(_: PodRecord) -> bool:
            with self._cluster.trial():
                return self._placement.search(self._part) is not None

        if not 1 < len(clearance.victims) <= _MOST_VICTIMS_RECONSIDERED:
            return clearance
        with self._trial():
            outcome = reprieve(self._cluster, self._cluster.lift(clearance.victims), still_fits, self._policy)
        if outcome and 0 < len(outcome[0]) < len(clearance.victims):
            return self._verified(outcome[0]) or clearance
        return clearance

    def _harm(self, victims: Sequence[PodRecord]) -> Harm:
        return harm_of(victims, count_violations(self._cluster, victims))

    def _prospects(self) -> Iterator[_Prospect]:
        """Domains that the lowest priorities suffice for come first, then those that lack the least."""
        part, seen = self._part, np.zeros(len(self._cluster.nodes), bool)
        priorities = np.unique(self._pods.priorities)[::-1]
        for ceiling in priorities[:: -(-len(priorities) // _PRIORITY_STEPS)][::-1]:
            rooms = self._rooms_without(self._pods.priorities <= ceiling)
            if (rooms.clip(0).sum(1) < self._counts).any():
                continue  # Not even the whole cluster would do, which is how most gangs that wait stand.
            covered = np.zeros(len(seen), bool)
            for level in reversed(part.levels):
                ids, size = level.domains.ids, level.domains.size
                possible = (by_domain(level, rooms * ~(seen | covered)) >= self._counts[:, None]).all(0)
                if part.anchors:
                    possible &= np.arange(size) == level.domain_of(part.anchors)
                missing = np.maximum(self._counts[:, None] - by_domain(level, self._rooms_now), 0).sum(0)
                crowd = np.bincount(ids[self._pods.rows], minlength=size + 1)
                for domain in sorted(
                    np.flatnonzero(possible).tolist(), key=lambda d: (missing[d], crowd[d], level.title(d))
                ):
                    seen |= (nodes := ids == domain)
                    yield _Prospect(nodes, rooms, missing[domain])
                covered |= ~level.domains.missing

    def _rooms_without(self, gone: Mask) -> Numbers:
        pods, free = self._pods, self._roles.free(self._everywhere)
        for resource, name in enumerate(self._roles.resources):
            free[resource] += np.bincount(pods.rows[gone], pods.requests[name][gone], free.shape[1])
        rooms = []
        for role in self._by_role:
            needs = self._roles.needs[role]
            copies = floor_divide(free[needs > 0], needs[needs > 0, None]).min(0, initial=self._counts.sum())
            rooms.append(copies * self._roles.judges[role].could_ever_pass())
        return np.array(rooms)

    def _pod_by_pod(self, prospect: _Prospect) -> list[PodRecord] | None:
        if prospect.missing > _MOST_SINGLE_SEARCHES or self._part.children:
            return None
        cluster, (_, profile, seed) = self._cluster, self._placement.context
        removed = Spots()
        for role in self._roles.in_placing_order(self._by_role, prospect.rooms):
            for pod in self._by_role[role]:
                judge = profile.judge(pod)
                row = judge.choose(pod, seed, prospect.nodes)
                if row == NOWHERE:
                    search = VictimSearch(cluster, judge, judge.diagnose(), self._policy, within=prospect.nodes)
                    candidates = finish(search.run(0, _NODES_PER_SEARCH, _NODES_IF_ALL_ARE_GUARDED)).candidates
                    if not candidates:
                        return None
                    removed |= self._cluster.lift(candidates[0].victims)
                    row = cluster.nodes.row_of[candidates[0].node]
                profile.assume(pod, row)
        return self._reprieved(removed)

    def _by_clearing(self, prospect: _Prospect) -> list[PodRecord] | None:
        cluster, pods = self._cluster, self._pods
        gain = (np.minimum(prospect.rooms, self._counts[:, None]) - self._rooms_now).clip(0).sum(0)
        top = np.full(len(gain), -np.inf)
        np.maximum.at(top, pods.rows, pods.priorities)
        crowd = np.bincount(pods.rows, minlength=len(gain))
        usable = np.any([self._roles.judges[role].could_ever_pass() for role in self._by_role], 0)
        rows = np.flatnonzero(prospect.nodes & (crowd > 0) & usable)
        rows = rows[
            np.lexsort(
                [cluster.topology.positions[rows], crowd[rows] / (gain[rows] + 1e-9), top[rows], gain[rows] == 0]
            )
        ]
        removed: Spots = {}
        cleared, wanted = 0, int(np.searchsorted(np.cumsum(gain[rows]), prospect.missing)) + 1
        while cleared < len(rows):
            for row in rows[cleared:wanted].tolist():
                removed |= self._cluster.lift(
                    [pod for pod in cluster.pods_on(cluster.nodes.names[row]) if self._policy.allows(pod)]
                )
            if self._placement.search(self._part, prospect.nodes):
                return self._reprieved(removed)
            cleared, wanted = wanted, 2 * wanted
        return None

    def _reprieved(self, removed: Spots) -> list[PodRecord] | None:
        outcome = reprieve(self._cluster, removed, self._is_undisturbed(), self._policy)
        return outcome[0] if outcome else None

    def _is_undisturbed(self) -> Callable[[PodRecord], bool]:
        """Whether the gang, which is placed, still passes its filters now that another pod is back."""
        cluster, roles = self._cluster, self._roles
        witnesses: dict[int, dict[int, PodRecord]] = {}
        for pod in self._part.pods:
            witnesses.setdefault(roles.role_of[pod], {})[pod.row] = pod

        # A pod with volumes gets a new judge each time it asks, which only another such pod could outdate.
        judges: dict[PodRecord, Judge] = {}

        def passes(pod: PodRecord) -> bool:
            row = pod.row
            with cluster.trial():
                cluster.unplace(pod)
                if pod not in judges:
                    judges[pod] = self._placement.context.profile.judge(pod)
                return judges[pod].passes(row)

        def check(returned: PodRecord) -> bool:
            if not (cluster.devices and cluster.devices.of_pod(returned)):
                return check_filters(returned)
            with cluster.trial() as trial:
                if self._give_other_devices(returned) and check_filters(returned):
                    trial.commit()
            return trial.is_committed

        def check_filters(returned: PodRecord) -> bool:
            if not returned.allocates:
                return all_pass(returned)
            judges.clear()
            is_undisturbed = all_pass(returned)
            judges.clear()
            return is_undisturbed

        def all_pass(returned: PodRecord) -> bool:
            for role, by_row in witnesses.items():
                if any(each.notices(returned) for each in roles.judges[role].wide_filters):
                    if not all(map(passes, by_row.values())):
                        return False
                elif returned.row in by_row and not passes(by_row[returned.row]):
                    return False
            return True

        return check

    def _give_other_devices(self, returned: PodRecord) -> bool:
        """The gang may have been given those that this pod has taken back. Returns whether others will do."""
        cluster, devices = self._cluster, self._cluster.open_devices()
        if not devices.clashes(returned):
            return True
        is_wide = bool(devices.banks.pools.wide)
        rivals = [pod for pod in self._part.pods if pod.allocations and (is_wide or pod.row == returned.row)]
        for pod, (node, allocations) in cluster.lift(rivals).items():
            if (choices := devices.choose(pod, cluster.nodes.row_of[node])) is None:
                return False
            cluster.place(pod, node, [*(each for each in allocations if not isinstance(each, DeviceChoice)), *choices])
        return True

    def _verified(self, victims: list[PodRecord]) -> Clearance | None:
        with self._trial():
            if not self._policy.accepts(victims):
                return None
            self._cluster.lift(victims)
            bindings = self._placement.search(self._part)
        return Clearance(victims, {each.pod: each.node for each in bindings}) if bindings else None
