"""Finds the fields of other schedulers' pods, and of their PodGroups, that Moorage would not honour."""

from collections import Counter
from collections.abc import Callable, Container, Iterator

from moorage.api.decoding import decode
from moorage.api.documents import Body
from moorage.api.gangs import member_of, volcano
from moorage.api.meta import Model, Object
from moorage.api.pod import Pod
from moorage.live.gang_members import POD_GROUP_KINDS, Reference
from moorage.workloads.gang_notes import FOREIGN_MARKERS

_VOLCANO_MARKERS = (
    "cooldown-time",
    "jdb-max-unavailable",
    "jdb-min-available",
    "numa-topology-policy",
    "resource-strategy-scoring-type",
    "revocable-zone",
    "sla-waiting-time",
    "task-priority",
    "task-topology-affinity",
    "task-topology-anti-affinity",
    "task-topology-task-order",
    "vgpu-mode",
)
_MARKERS = frozenset({*FOREIGN_MARKERS, *(f"volcano.sh/{each}" for each in _VOLCANO_MARKERS)})
"""Labels and annotations."""
_POD_GROUP_FIELDS = ("priorityClassName", "minResources", "scheduleTimeoutSeconds")


class _Specified(Model, frozen=True):
    spec: Body = {}


class IgnoredFields:
    """Reports each field once for each object. A PodGroup counts once a followed pod is in it."""

    def __init__(self, schedulers: Container[str], report: Callable[[str, str], None]) -> None:
        """`report` takes the field and the object."""
        self._schedulers, self._report = schedulers, report
        self._fields: dict[Reference, dict[str, bool]] = {}
        """Whether each has been reported."""
        self._group_of: dict[str, Reference] = {}
        self._members = Counter[Reference]()

    def observe(self, source: Object, json: bytes | None) -> None:
        """Without `json`, it is gone."""
        if not isinstance(source, (Pod, *POD_GROUP_KINDS)):
            return
        ref = Reference.of(source)
        if json is None:
            self._fields.pop(ref, None)
            if isinstance(source, Pod) and (group := self._group_of.pop(source.key, None)):
                self._members[group] -= 1
                if not self._members[group]:
                    del self._members[group]
        elif not isinstance(source, Pod):
            spec = decode(json, _Specified).spec
            given = [name for name in _POD_GROUP_FIELDS if spec.get(name)]
            self._note(ref, [*_markers(source), *(f"PodGroup spec.{name}" for name in given)])
        elif source.spec.scheduler_name in self._schedulers:
            self._note(ref, [*_markers(source), *_pod_fields(source)])
            if source.key not in self._group_of and (member := member_of(source)):
                named = source.metadata.annotations.get(volcano.GROUP_NAME)
                group = Reference(volcano.PodGroup, ref.namespace, named) if named else Reference.of_owner(member.gang)
                self._group_of[source.key] = group
                self._members[group] += 1
                self._note(group, [])

    def _note(self, ref: Reference, fields: list[str]) -> None:
        if fields:
            self._fields[ref] = dict.fromkeys(fields, False) | self._fields.get(ref, {})
        if ref.kind is Pod or ref in self._members:
            known = self._fields.get(ref, {})
            for name in [name for name, is_reported in known.items() if not is_reported]:
                known[name] = True
                self._report(name, f"{ref.kind.kind} {ref}")


def _markers(source: Object) -> list[str]:
    return sorted(_MARKERS.intersection([*source.metadata.labels, *source.metadata.annotations]))


def _pod_fields(pod: Pod) -> Iterator[str]:
    """Moorage places no pod that has one of these."""
    spec = pod.spec
    fields = {
        "resourceClaims": spec.resource_claims,
        "workloadRef": spec.workload_ref,
        "schedulingGroup": spec.scheduling_group,
    }
    return (f"Pod spec.{name}" for name, value in fields.items() if value)
