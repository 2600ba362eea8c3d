"""A gang's pods, sorted into roles: pods of one role can take each other's place."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

import numpy as np

from moorage.framework.holds import holders_by_row, place_holders
from moorage.framework.judge import Judge
from moorage.framework.profile import Profile
from moorage.state.arrays import Numbers, Rows, count_rows
from moorage.state.cluster import Cluster
from moorage.state.pods import PodRecord

_AMPLE = 1e6
_MOST_ROLES_COMPARED = 16


class Context(NamedTuple):
    cluster: Cluster
    profile: Profile
    seed: int


class Roles:
    def __init__(self, context: Context, pods: Sequence[PodRecord]) -> None:
        self._cluster = cluster = context.cluster
        self.samples: list[PodRecord] = []
        self.role_of: dict[PodRecord, int] = {}
        numbers: dict[Hashable, int] = {}
        for pod in pods:
            key: Hashable = cluster.shapes.of(pod)
            if pod.allocates:
                # Claims differ by name, but are alike if they lead to the same nodes.
                judge = context.profile.judge(pod)
                key = (key, np.asarray(judge.room(judge.everywhere).copies).tobytes())
            self.role_of[pod] = numbers.setdefault(key, len(numbers))
            if len(numbers) > len(self.samples):
                self.samples.append(pod)
        self.judges: list[Judge] = [context.profile.judge(pod) for pod in self.samples]
        needs = [judge.needs for judge in self.judges]
        self.resources = list(dict.fromkeys(name for each in needs for name in each))
        self.needs: Numbers = np.array([[each.get(name, 0) for name in self.resources] for each in needs], float)
        """[role, resource]"""

    def split(self, pods: Iterable[PodRecord]) -> dict[int, list[PodRecord]]:
        by_role: dict[int, list[PodRecord]] = {}
        for pod in pods:
            by_role.setdefault(self.role_of[pod], []).append(pod)
        return by_role

    def rooms(self, roles: Iterable[int], rows: Rows) -> Numbers:
        """[role, node]: upper bounds that hold wherever the rest of the gang goes."""
        return np.array([np.minimum(self.judges[role].room(rows, self._others(role)).copies, _AMPLE) for role in roles])

    def free(self, rows: Rows) -> Numbers:
        """[resource, node], less what is held for others."""
        cluster = self._cluster
        with cluster.trial():
            if cluster.holds:
                place_holders(cluster, holders_by_row(cluster, max(judge.priority for judge in self.judges), rows))
            columns = [cluster.resources.of(name).free[rows] for name in self.resources]
            free = np.array(columns, float).reshape(len(columns), count_rows(rows))
        return free.clip(0)

    def in_placing_order(self, roles: Iterable[int], rooms: Numbers) -> list[int]:
        """Those with the least room first, but after them all any that may fit only once another role is placed."""
        plenty = dict(zip(roles, rooms.sum(1), strict=True))
        return sorted(plenty, key=lambda role: (self._follows_others(role), plenty[role]))

    @cached_property
    def conflicts(self) -> list[set[int]]:
        """By role, the roles with which it cannot share a node. Read it while none of the pods is placed."""
        conflicts: list[set[int]] = [set() for _ in self.samples]
        if len(self.samples) <= _MOST_ROLES_COMPARED:
            for first, second in permutations(range(len(self.samples)), 2):
                if second not in conflicts[first] and self._keeps_out(first, second):
                    conflicts[first].add(second)
                    conflicts[second].add(first)
        return conflicts

    def _follows_others(self, role: int) -> bool:
        return any(each.welcomes(other) for each in self.judges[role].wide_filters for other in self._others(role))

    def _others(self, role: int) -> list[PodRecord]:
        return self.samples[:role] + self.samples[role + 1 :]

    def _keeps_out(self, first: int, second: int) -> bool:
        """Place one on a node that has the resources for both, and see whether the other still has room."""
        cluster, judge, pod = self._cluster, self.judges[second], self.samples[first]
        both = pod.traits, self.samples[second].traits
        keys = {term.topology_key for traits in both for term in traits.terms if term.repels and not term.weight}
        # Where a node lacks the key the rule does not bind, so it would not be true of every node.
        repelled = keys and all(cluster.nodes.by_label(key).is_complete for key in keys)
        if not (all(traits.ports for traits in both) and not keys) and not repelled:
            return False
        rows = judge.everywhere
        enough = (self.free(rows) >= (self.needs[first] + self.needs[second])[:, None]).all(0)
        suitable = np.flatnonzero(enough & self.rooms([first, second], rows).all(0))
        if not len(suitable):
            return False
        with cluster.trial():
            cluster.place(pod, cluster.nodes.names[suitable[0]])
            return not self.rooms([second], suitable[:1]).any()
