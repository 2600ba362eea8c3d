"""ResourceQuotas on the number of objects other than pods and claims."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from moorage.api.devices import ResourceClaim
from moorage.api.kinds import group_of
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.policy import ResourceQuota
from moorage.api.storage import PersistentVolumeClaim
from moorage.workloads.admission.quotas import ONE, Charge, pay
from moorage.workloads.errors import NotAdmitted


def resource_name(api_version: str, plural: str) -> str:
    return f"{plural}.{group}" if (group := group_of(api_version)) else plural


def usage_of(resource: str) -> dict[str, int]:
    """Some core resources also go by their bare names, and a quota can name no other so."""
    return dict.fromkeys((f"count/{resource}", resource), ONE)


class ObjectCounts:
    """False if there is no quota."""

    def __init__(self, quotas: Iterable[ResourceQuota]) -> None:
        self._ledgers: dict[str, list[tuple[ResourceQuota, Counter[str]]]] = defaultdict(list)
        for quota in quotas:
            if not (quota.spec.scopes or quota.spec.scope_selector.match_expressions):
                self._ledgers[quota.metadata.namespace].append((quota, Counter(dict(_reported(quota)))))

    def __bool__(self) -> bool:
        return bool(self._ledgers)

    def count(self, namespace: str, usage: Mapping[str, int]) -> None:
        """Of a stored object, wherever a quota's status does not have it already."""
        for quota, used in self._ledgers.get(namespace, ()):
            used.update({name: amount for name, amount in usage.items() if name not in _reported(quota)})

    def used(self, namespace: str, name: str) -> int:
        return max((used[name] for _, used in self._ledgers.get(namespace, ())), default=0)

    def take(self, namespace: str, usage: Mapping[str, int], resource: str, name: str) -> str:
        """Charge for an object, or else give the server's refusal."""
        charges = [
            Charge(quota, used, {each: usage[each] for each in quota.spec.hard if usage.get(each)})
            for quota, used in self._ledgers.get(namespace, ())
        ]
        try:
            pay(charges)
        except NotAdmitted as refusal:
            return NotAdmitted(str(refusal), plural=resource).message(name)
        return ""


class ObjectAdmission:
    """For the kinds that have a model."""

    def __init__(self, objects: Sequence[Object], quotas: Iterable[ResourceQuota]) -> None:
        self._counts = ObjectCounts(quotas)
        self._admitted: set[tuple[type[Object], str]] = set()
        self.refused: list[tuple[Object, str]] = []
        for obj in filter(is_counted, objects) if self._counts else ():
            if not obj.is_new:
                self._counts.count(obj.metadata.namespace, usage_of(resource_name(obj.api_version, obj.plural)))

    def refusal(self, new: Object) -> str:
        """Empty if it is admitted. It is charged only once."""
        if not self._counts or (type(new), new.key) in self._admitted:
            return ""
        resource = resource_name(new.api_version, new.plural)
        if not (refusal := self._counts.take(new.metadata.namespace, usage_of(resource), resource, new.metadata.name)):
            self._admitted.add((type(new), new.key))
        return refusal

    def admitted(self, objects: Sequence[Object]) -> Sequence[Object]:
        """The same sequence, if none is refused."""
        if not self._counts:
            return objects
        refused = [(obj, why) for obj in objects if is_counted(obj) and obj.is_new and (why := self.refusal(obj))]
        self.refused += refused
        gone = {id(obj) for obj, _ in refused}
        return [obj for obj in objects if id(obj) not in gone] if gone else objects


def is_counted(obj: Object) -> bool:
    return type(obj) not in (Pod, PersistentVolumeClaim, ResourceClaim)


def _reported(quota: ResourceQuota) -> Mapping[str, int]:
    return quota.status.used if quota.status else {}
