"""What the API server shows of gangs and the engine does not keep: who runs, and which PodGroup reports on whom."""

from typing import NamedTuple

from moorage.api.gangs import may_describe_gangs, volcano
from moorage.api.gangs.coscheduling import CoschedulingGroup
from moorage.api.gangs.lws import LeaderWorkerSet
from moorage.api.gangs.model import GangKey, Membership
from moorage.api.meta import Object
from moorage.api.pod import Pod

POD_GROUP_KINDS = (volcano.PodGroup, CoschedulingGroup)


class Reference(NamedTuple):
    kind: type[Object]
    namespace: str
    name: str

    @classmethod
    def of(cls, source: Object) -> "Reference":
        return cls(type(source), source.metadata.namespace, source.metadata.name)

    @classmethod
    def of_owner(cls, gang: GangKey) -> "Reference":
        return cls(gang.kind, gang.namespace, gang.owner)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def default_group(gang: GangKey) -> Reference | None:
    """The PodGroup that describes the gang, or the one that Moorage would make for it."""
    kind = volcano.PodGroup if gang.kind is LeaderWorkerSet else gang.kind
    return Reference(kind, gang.namespace, gang.name) if kind in POD_GROUP_KINDS else None


class Sighting(NamedTuple):
    gang: GangKey
    group: Reference | None
    names_its_group: bool
    is_running: bool


class GangMembers:
    def __init__(self) -> None:
        self.by_pod: dict[str, Sighting] = {}
        self.by_group: dict[Reference, dict[str, Sighting]] = {}
        self.owners: dict[Reference, Object] = {}

    def put(self, pod: Pod, member: Membership) -> Sighting:
        """After `remove`, if the pod is known."""
        gang = member.gang
        named = pod.metadata.annotations.get(volcano.GROUP_NAME) if gang.kind is LeaderWorkerSet else None
        group = Reference(volcano.PodGroup, gang.namespace, named) if named else default_group(gang)
        sighting = self.by_pod[pod.key] = Sighting(gang, group, bool(named), pod.status.phase == "Running")
        if group:
            self.by_group.setdefault(group, {})[pod.key] = sighting
        return sighting

    def remove(self, pod: Pod) -> Sighting | None:
        sighting = self.by_pod.pop(pod.key, None)
        if sighting and sighting.group:
            del self.by_group[sighting.group][pod.key]
            if not self.by_group[sighting.group]:
                del self.by_group[sighting.group]
        return sighting

    def put_owner(self, source: Object, *, present: bool) -> bool:
        """Returns whether the object describes gangs, or did."""
        ref = Reference.of(source)
        if present and may_describe_gangs(source):
            self.owners[ref] = source
            return True
        return self.owners.pop(ref, None) is not None
