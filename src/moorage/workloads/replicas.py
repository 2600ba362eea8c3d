"""A workload as a count of replicas: how many it asks for, and what each of them consists of."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from moorage.api import gangs
from moorage.api.controllers import Selecting
from moorage.api.gangs import coscheduling, kueue, volcano
from moorage.api.gangs.model import GangSpec
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.storage import PersistentVolumeClaim
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import kind_of
from moorage.workloads.queued import is_suspended
from moorage.workloads.volumes import ephemeral_claims

_DESCRIBING: tuple[type[Object], ...] = (volcano.PodGroup, coscheduling.CoschedulingGroup, *gangs.OPTIONAL_OWNERS)


class Replica(NamedTuple):
    pods: list[Pod]
    claims: list[PersistentVolumeClaim]


def joined(replicas: Sequence[Replica], claims: Sequence[PersistentVolumeClaim] = ()) -> Replica:
    """As one replica, which also brings these claims."""
    if len(replicas) == 1 and not claims:
        return replicas[0]
    own = (claim for each in replicas for claim in each.claims)
    return Replica([pod for each in replicas for pod in each.pods], [*claims, *own])


class Replicas:
    """The replicas that a workload would have in a cluster that runs none, made as they are asked for.

    Raises FieldError for a workload that the API server would refuse.
    """

    def __init__(self, workload: Object, groups: Sequence[Object] = (), nodes: Sequence[Node] = ()) -> None:
        """`groups` are the PodGroups that its pods may name, and its lender.

        Only a kind with a pod on each needs `nodes`.
        """
        self.workload, self.kind = workload, kind_of(workload)
        self.owners: list[Object] = [workload] if isinstance(workload, Selecting) else []
        """What default spreading reads, such as a Deployment's ReplicaSet. Complete once a replica has been made."""
        self._given, self._groups = groups, list(groups)
        self._made: list[Replica] = []
        is_submitted = kueue.QUEUE_NAME in workload.metadata.labels and is_suspended(workload)
        endless = self.kind.endless(self.kind.resumed(workload) if is_submitted else workload)
        lender = self.kind.lender(workload)
        self.lent = lent = [each for each in groups if (type(each), each.metadata.name) == lender]
        """The object from which its pods are made, if that is another and was given."""
        self._source = self._grouped(iter(self.kind.reconcile(endless, Inventory([endless, *nodes, *lent])).objects))

    def with_lender(self, lender: Object) -> "Replicas":
        return Replicas(self.workload, [*(each for each in self._given if each not in self.lent), lender])

    def __iter__(self) -> Iterator[Replica]:
        number = 0
        while True:
            if number == len(self._made):
                if (replica := next(self._source, None)) is None:
                    return
                self._made.append(replica)
            yield self._made[number]
            number += 1

    @cached_property
    def gang(self) -> GangSpec | None:
        """Of the gang that its pods belong to, if they do."""
        first = next(iter(self), None)
        member = gangs.member_of(first.pods[0]) if first and first.pods else None
        if first is None or member is None:
            return None
        owners = (
            each
            for each in (self.workload, *self._groups)
            if (type(each), each.metadata.name) == (member.gang.kind, member.gang.owner)
        )
        missing = GangSpec(0, problem=f"its {member.gang.kind.kind} {member.gang.owner} was not found")
        described = gangs.describe(next(owners, None)) or member.stated or missing
        return gangs.formed_by(first.pods, described, (self.workload, *self._groups))

    @property
    def is_one_gang(self) -> bool:
        """Whether its replicas are all members of the same gang, and so cannot be parted."""
        return self.gang is not None and self.kind.count_field is not None and not self.kind.group_label

    def _grouped(self, objects: Iterator[Object]) -> Iterator[Replica]:
        size = self.kind.size(self.workload) if self.kind.count_field else None
        replica = Replica([], [])
        for each in objects:
            if isinstance(each, Pod):
                replica.pods.append(each)
                replica.claims.extend(ephemeral_claims(each))
            elif isinstance(each, PersistentVolumeClaim):
                replica.claims.append(each)
            else:
                (self._groups if isinstance(each, _DESCRIBING) else self.owners).append(each)
            if len(replica.pods) == size:
                yield replica
                replica = Replica([], [])
        if replica.pods:
            yield replica
