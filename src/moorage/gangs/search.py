"""The search over the topology tree.

For each level that is allowed, from the lowest:

1. Sum each role's `room` over the level's domains, and discard those that cannot hold the pods.
2. Take the rest from the tightest. In each, work out how many pods of each role go on each node: greedily, and if that
   fails, exactly (see `packing`).
3. Confirm the answer by placing the pods in a trial, through the real filters.
4. Counts know nothing of rules between pods on different nodes, so if that fails, place pod by pod and backtrack.

Pod sets, slices and subgroups repeat all this inside the gang's domain. Once the budget is spent, each level still
gets a few greedy tries.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial, reduce
from operator import lt
from typing import NamedTuple

import numpy as np

from moorage.framework.internal_plugin import Binding
from moorage.framework.ties import draw_for, shuffled_hashes
from moorage.gangs.backtracking import StepAllowance, Ways, advance, all_of
from moorage.gangs.counting import each_alone, fewest_preferred, most_groups
from moorage.gangs.packing import Failure, Puzzle, in_fewest, pack
from moorage.gangs.roles import Context, Roles
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.pods import NOWHERE, PodRecord
from moorage.state.topology import Level

STEPS = 8000
_DOMAIN_STEPS, _PLACEMENT_STEPS = 20, 5
_TRIES_WITHOUT_BUDGET = 8


class Part(NamedTuple):
    """A gang, or some of its pods that lie together. Pods are in order of rank."""

    loose: Sequence[PodRecord]
    """The pods that are in none of the `children`."""
    levels: Sequence[Level]
    anchors: Sequence[int] = ()
    """The rows of its members that are placed already."""
    children: Sequence["Part"] = ()
    by_score: bool = False
    """It has no wish to be close together, so each pod takes its best node if it can."""
    may_dissolve: bool = False
    """Its children are only a preference."""
    seeks_room: bool = False
    """It takes the domain with the most room, not the least, because more pods will have to join it."""
    title: str = ""
    """What the user calls it, if it is a pod set."""

    def with_most_room(self) -> "Part":
        return self._replace(seeks_room=True)

    @property
    def pods(self) -> list[PodRecord]:
        return [*(pod for child in self.children for pod in child.pods), *self.loose]


class _Area(NamedTuple):
    """Some nodes, and the room on them for some pods."""

    by_role: dict[int, list[PodRecord]]
    rows: Indexes
    rooms: Numbers
    merit: Numbers
    """The score of the most numerous role, plus a fraction that breaks ties."""

    def where(self, chosen: Indexes) -> "_Area":
        return _Area(self.by_role, self.rows[chosen], self.rooms.take(chosen, 1), self.merit[chosen])


def _major(by_role: dict[int, list[PodRecord]]) -> int:
    return max(by_role, key=lambda role: len(by_role[role]))


class Search:
    """One search, within one allowance of steps. What it finds has passed the real filters."""

    def __init__(self, context: Context, roles: Roles, name: str, shunned: Mask | None = None) -> None:
        """Nodes that are `shunned` are used only when a level offers no way without them."""
        self.budget = StepAllowance(STEPS)
        self.is_exhaustive = True
        """Whether every domain that was given up is certain not to hold the pods."""
        self._context, self._cluster, self._roles, self._shunned = context, context.cluster, roles, shunned
        self._name = name
        self._conflicts = roles.conflicts
        self._bindings: dict[PodRecord, Binding] = {}
        self._is_found = False

    def place(self, part: Part, within: Mask | None = None) -> list[Binding] | None:
        """On success the pods stay placed, as part of the caller's trial."""
        rows = np.arange(len(self._cluster.nodes)) if within is None else np.flatnonzero(within)
        self._is_found = False
        with closing(self._ways(part, self._survey(part.pods, rows), self._shunned)) as ways:
            self._is_found = advance(ways)
        self.is_exhaustive &= not self.budget.ran_out
        return [self._bindings[pod] for pod in part.pods] if self._is_found else None

    def _ways(self, part: Part, area: _Area, shunned: Mask | None = None) -> Ways:
        areas = [area]
        if shunned is not None and not part.by_score and shunned[area.rows].any():
            areas.insert(0, area.where(np.flatnonzero(~shunned[area.rows])))
        for level in reversed(part.levels) if part.seeks_room else part.levels:
            for each in areas:
                tries = _TRIES_WITHOUT_BUDGET
                for domain in self._domains(each, level, part.anchors, part.seeks_room):
                    yield from self._ways_within(part, domain, level)
                    if not self.budget.spend(_DOMAIN_STEPS) and not (tries := tries - 1):
                        break

    def _ways_inside(self, part: Part, outer: _Area) -> Ways:
        """Room is counted afresh. Merit only breaks ties, so the enclosing area's will do if it is the same role's."""
        by_role = self._roles.split(part.pods)
        if _major(by_role) != _major(outer.by_role):
            return self._ways(part, self._survey(part.pods, outer.rows))
        area = _Area(by_role, outer.rows, self._roles.rooms(by_role, outer.rows), outer.merit)
        return self._ways(part, area.where(np.flatnonzero(area.rooms.any(0))))

    def _survey(self, pods: Sequence[PodRecord], rows: Indexes) -> _Area:
        by_role, everywhere = self._roles.split(pods), slice(0, len(self._cluster.nodes))
        rooms = self._roles.rooms(by_role, everywhere if len(rows) == everywhere.stop else rows)
        if not (useful := rooms.any(0)).all():
            rows, rooms = rows[useful], rooms.compress(useful, 1)
        hashes = shuffled_hashes(self._cluster.nodes, rows, draw_for(self._context.seed, self._name))
        merit = (hashes >> np.uint64(34)) / 2.0**30
        if len(rows):
            merit += np.maximum(self._roles.judges[_major(by_role)].totals(rows), 0)
        return _Area(by_role, rows, rooms, merit)

    def _domains(self, area: _Area, level: Level, anchors: Sequence[int], roomiest: bool) -> Iterator[_Area]:
        """The domains that the counts allow: those that take fewest of a preferred level's, then the tightest."""
        counts = [len(pods) for pods in area.by_role.values()]
        if level.domains.is_by_node and any(map(lt, area.rooms.max(1, initial=0).tolist(), counts)):
            return
        ids, size = level.domains.ids[area.rows], level.domains.size
        copies = [np.bincount(ids, room, size + 1) / count for room, count in zip(area.rooms, counts, strict=True)]
        possible = reduce(np.minimum, copies) >= 1
        possible[size] = False
        if anchors:
            possible &= np.arange(size + 1) == level.domain_of(anchors)
        if len(counts) > 1 and possible.any():
            needs = np.array(counts) @ self._roles.needs[list(area.by_role)]
            for need, free in zip(needs, self._roles.free(area.rows), strict=True):
                possible &= np.bincount(ids, free, size + 1) >= need
            if any(self._conflicts[role] & area.by_role.keys() for role in area.by_role):
                possible &= np.bincount(ids, minlength=size + 1) > 1
        if not possible.any():
            return
        slack = np.where(possible, -sum(copies) if roomiest else sum(copies), np.inf)
        merit = np.bincount(ids, area.merit, size + 1) / np.maximum(np.bincount(ids, minlength=size + 1), 1)
        if level.preferred and not roomiest:
            needed = fewest_preferred(ids, size, each_alone(level.preferred, area.rows), area.rooms, counts)
            slack += needed * (slack[possible].max() + 1)
        while (least := slack[slack.argmin()]) != np.inf:
            tied = np.flatnonzero(slack == least)
            slack[domain := tied[merit[tied].argmax()]] = np.inf
            yield area.where(np.flatnonzero(ids == domain))

    def _ways_within(self, part: Part, area: _Area, level: Level) -> Ways:
        if not part.children:
            yield from self._ways_to_pack(area, level, part.by_score)
            return
        if self._has_room_for_children(part, area):
            children = sorted(part.children, key=lambda child: (not child.anchors, -len(child.pods)))
            steps = [partial(self._ways_inside, child, area) for child in children]
            rest = Part(part.loose, [level], by_score=part.by_score)
            loose = [partial(self._ways_inside, rest, area)] if part.loose else []
            yield from all_of(steps + loose, self._may_go_back)
            if loose:
                yield from all_of(loose + steps, self._may_go_back)
            elif len(children) > 1 and len(area.by_role) > 1:
                yield from all_of(steps[::-1], self._may_go_back)
            # One packing was tried in each subgroup's domain, and another might have left room for the next.
            are_alike = len(area.by_role) == 1 and len({child.levels[-1].domains for child in children}) == 1
            self.is_exhaustive &= part.may_dissolve or (are_alike and not part.loose)
        if part.may_dissolve:
            yield from self._ways_to_pack(area, level, by_score=False)

    def _has_room_for_children(self, part: Part, area: _Area) -> bool:
        """Subgroups that are alike need that many places, each of which lies within one domain."""
        rooms = dict(zip(area.by_role, area.rooms, strict=True))
        alike = Counter(
            (tuple(child.levels), tuple((role, len(pods)) for role, pods in self._roles.split(child.pods).items()))
            for child in part.children
        )
        for (levels, counts), number in alike.items():
            roles, sizes = zip(*counts, strict=True)
            if most_groups(levels, np.array([rooms[role] for role in roles]), sizes, area.rows) < number:
                return False
        return True

    def _ways_to_pack(self, area: _Area, level: Level, by_score: bool) -> Ways:
        if by_score:
            yield from self._ways_pod_by_pod(area, backtrack=False)
        area = area.where(np.argsort(-area.merit))
        roles = list(area.by_role)
        puzzle = Puzzle(
            [len(pods) for pods in area.by_role.values()],
            self._roles.needs[roles],
            area.rooms,
            self._roles.free(area.rows) if len(roles) > 1 else area.rooms[:0],
            [{index for index, other in enumerate(roles) if other in self._conflicts[role]} for role in roles],
            [each.ids[area.rows] for each in level.inner],
        )
        loads = pack(puzzle, self.budget)
        if level.preferred and not isinstance(loads, Failure):
            puzzle, loads = in_fewest(puzzle, loads, each_alone(level.preferred, area.rows), self.budget)
        if loads is Failure.IMPOSSIBLE:
            return
        if not isinstance(loads, Failure):
            with self._trial():
                if self._confirm(self._by_rank(area, loads, puzzle.subdomains)):
                    yield
                    return
        self.is_exhaustive = False
        yield from self._ways_pod_by_pod(area, backtrack=True)

    def _by_rank(self, area: _Area, loads: Numbers, subdomains: Sequence[Indexes]) -> list[tuple[PodRecord, int]]:
        """Hand the places out along a walk of the tree that begins at the first pod, so neighbours sit together."""
        used = np.flatnonzero(loads.any(0))
        used = used[self._cluster.topology.positions[area.rows[used]].argsort()]
        first = used[loads[0, used].nonzero()[0][0]]
        used = used[np.lexsort([used != first, *(ids[used] != ids[first] for ids in reversed(subdomains))])]
        places: list[tuple[PodRecord, int]] = []
        for pods, load in zip(area.by_role.values(), loads, strict=True):
            places += zip(pods, np.repeat(area.rows[used], load[used].astype(np.intp)).tolist(), strict=True)
        return places

    def _confirm(self, places: list[tuple[PodRecord, int]]) -> bool:
        """A pod that is refused is tried again after the others, whom its affinity or its spreading may need."""
        profile = self._context.profile
        while places:
            refused = []
            for pod, row in places:
                if profile.judge(pod).takes(row):
                    self._bindings[pod] = profile.assume(pod, row)
                else:
                    refused.append((pod, row))
            if refused and (len(refused) == len(places) or not self.budget.spend(2 * len(refused))):
                return False
            places = refused
        return True

    def _ways_pod_by_pod(self, area: _Area, *, backtrack: bool) -> Ways:
        domain = np.zeros(len(self._cluster.nodes), bool)
        domain[area.rows] = True
        steps = []
        for role in self._roles.in_placing_order(area.by_role, area.rooms):
            untried = [domain]
            steps += [partial(self._ways_for_pod, pod, untried) for pod in area.by_role[role]]
        return all_of(steps, self._may_go_back if backtrack else lambda: False)

    def _ways_for_pod(self, pod: PodRecord, untried: list[Mask]) -> Ways:
        """`untried` is a stack that a role's pods share: a node given up for one is not tried for the next."""
        profile = self._context.profile
        untried.append(untried[-1])
        while (row := profile.judge(pod).choose(pod, self._context.seed, untried[-1])) != NOWHERE:
            with self._trial():
                self._bindings[pod] = profile.assume(pod, row)
                yield
            untried[-1] = untried[-1].copy()
            untried[-1][row] = False
        untried.pop()

    def _may_go_back(self) -> bool:
        return self.budget.spend(_PLACEMENT_STEPS + _DOMAIN_STEPS // 2)

    @contextmanager
    def _trial(self) -> Iterator[None]:
        """Closing the generators after a success ends their trials, and then they commit."""
        with self._cluster.trial() as trial:
            try:
                yield
            finally:
                if self._is_found:
                    trial.commit()
