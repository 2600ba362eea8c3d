"""Which of a gang's pending pods go together, and which of them its minimum needs."""

from collections.abc import Hashable, Sequence

from moorage.api.gangs.model import GangSpec
from moorage.gangs.cliques import Channels
from moorage.gangs.nesting import Nesting
from moorage.gangs.search import Part
from moorage.state.cluster import Cluster
from moorage.state.pods import Gang, PodRecord
from moorage.state.seats import Subgroup

Batch = list[PodRecord]
"""A subgroup's pending pods, or one pod that is in no subgroup."""


class Demands:
    def __init__(
        self, cluster: Cluster, gang: Gang, spec: GangSpec, pending: Sequence[PodRecord], channels: Channels
    ) -> None:
        self.spec, self._channels = spec, channels
        self._cluster, self._gang = cluster, gang
        self.placed = gang.placed
        self._subgroup_of = {pod: seat.subgroup for pod, seat in gang.seats.items()} if spec.subgroups else {}
        ranked = sorted(pending, key=lambda pod: (gang.seats[pod].rank, pod.key))
        batches: dict[Subgroup | PodRecord, Batch] = {}
        for pod in ranked:
            batches.setdefault(self._subgroup_of.get(pod) or pod, []).append(pod)
        present = gang.quorum([*self.placed, *pending]).by_subgroup
        self.batches = [
            pods for key, pods in batches.items() if not isinstance(key, tuple) or present[key] >= key[0].size
        ]
        """A subgroup that lacks some of its pods is left out."""
        self.pods = [pod for batch in self.batches for pod in batch]
        self.left_out = len(pending) - len(self.pods)

    def lack(self, batches: Sequence[Batch] | None = None) -> str:
        """What is missing even if these batches are placed, or all."""
        pods = self.pods if batches is None else [pod for batch in batches for pod in batch]
        return self._gang.quorum([*self.placed, *pods]).lack()

    def worth_of(self, batch: Batch) -> Hashable:
        """Batches of equal worth do the same for the minimums."""
        subgroup = self._subgroup_of.get(batch[0])
        return subgroup and subgroup[0], tuple(self._gang.seats[pod].role for pod in batch)

    def minimum(self, cheapest_first: Sequence[Batch]) -> list[Batch]:
        """Few batches that bring the gang to its minimums; none if it is there."""
        seats, spec = self._gang.seats, self.spec
        quorum, chosen = self._gang.quorum(self.placed), list[Batch]()

        def is_called_for(batch: Batch) -> bool:
            if subgroup := self._subgroup_of.get(batch[0]):
                rule, count = subgroup[0], quorum.by_subgroup[subgroup]
                if 0 < count < rule.size or (not count and quorum.full_subgroups[rule] < rule.at_least):
                    return True
            return bool(spec.role_minimums) and any(
                quorum.by_role[role] < spec.role_minimums.get(role, 0) for role in {seats[pod].role for pod in batch}
            )

        for is_needed in (is_called_for, lambda _: quorum.total < spec.minimum):
            taken = {batch[0] for batch in chosen}
            for batch in cheapest_first:
                if batch[0] not in taken and is_needed(batch):
                    chosen.append(batch)
                    quorum.add([seats[pod] for pod in batch])
        return sorted(chosen, key=lambda batch: seats[batch[0]].rank)

    def part(self, batches: Sequence[Batch], spec: GangSpec | None = None) -> Part:
        """What to search for, given the members that are placed by now."""
        nesting = Nesting(self._cluster, self._gang, spec or self.spec, self.pods, self._channels)
        return nesting.part([pod for batch in batches for pod in batch])
