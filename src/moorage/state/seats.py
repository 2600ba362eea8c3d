"""What a gang's members count as, and whether they meet its minimums."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from moorage.api.gangs.model import GangSpec, Membership, SubgroupRule
from moorage.api.gangs.pod_sets import Role, role_of
from moorage.api.pod import Pod

SEAL = "moorage.dev/gang-members"
"""An annotation that goes onto a member with its binding: how many members there were, and a digest of their uids."""

Subgroup = tuple[SubgroupRule, tuple[str, ...]]


class Seat(NamedTuple):
    """What a member counts as. A member that has succeeded keeps its seat."""

    rank: int
    role: str
    labels: Mapping[str, str]
    uid: str
    created: float
    seal: str
    kueue: Role
    subgroup: Subgroup | None = None

    @classmethod
    def of(cls, pod: Pod, member: Membership, spec: GangSpec | None) -> "Seat":
        meta = pod.metadata
        created = meta.creation_timestamp.timestamp() if meta.creation_timestamp else NEVER
        seal, subgroup = meta.annotations.get(SEAL, ""), _subgroup_of(spec, meta.labels)
        return cls(member.rank, member.role, meta.labels, meta.uid, created, seal, role_of(pod, member), subgroup)

    def under(self, spec: GangSpec | None) -> "Seat":
        return self._replace(subgroup=_subgroup_of(spec, self.labels))


def _subgroup_of(spec: GangSpec | None, labels: Mapping[str, str]) -> Subgroup | None:
    for rule in spec.subgroups if spec else ():
        if (group := rule.group_of(labels)) is not None:
            return rule, group
    return None


class Quorum:
    """Counts seats against a gang's minimums."""

    def __init__(self, spec: GangSpec, seats: Collection[Seat] = ()) -> None:
        self.spec = spec
        self.total = 0
        self.by_role: Counter[str] = Counter()
        self.by_subgroup: Counter[Subgroup] = Counter()
        self.full_subgroups: Counter[SubgroupRule] = Counter()
        self.add(seats)

    def add(self, seats: Collection[Seat]) -> None:
        self.total += len(seats)
        if self.spec.role_minimums:
            self.by_role.update([seat.role for seat in seats])
        if self.spec.subgroups:
            for subgroup, count in Counter([seat.subgroup for seat in seats if seat.subgroup]).items():
                before = self.by_subgroup[subgroup]
                self.by_subgroup[subgroup] = before + count
                self.full_subgroups[subgroup[0]] += before < subgroup[0].size <= before + count

    def lack(self) -> str:
        """What is missing, as "3 of the 4 pods"; empty if nothing is."""
        if self.total < self.spec.minimum:
            return f"{self.total} of the {self.spec.minimum} pods"
        for role, minimum in self.spec.role_minimums.items():
            if self.by_role[role] < minimum:
                return f"{self.by_role[role]} of the {minimum} pods of task {role}"
        for rule in self.spec.subgroups:
            if self.full_subgroups[rule] < rule.at_least:
                return f"{self.full_subgroups[rule]} of the {rule.at_least} full subgroups of {rule.name}"
        return ""


NEVER = float("inf")
