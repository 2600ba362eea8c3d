"""Which work and which queue a pod belongs to, by its own marks and those of its owners."""

from collections.abc import Mapping

import msgspec

from moorage.api.gangs import kueue, volcano
from moorage.api.gangs.model import GangKey
from moorage.api.queues import marks, owner_kinds
from moorage.api.queues.model import Entrance, QueueKey
from moorage.state.cache import BoundedCache
from moorage.state.census import LabelGroup
from moorage.state.owners import Owner, Owners
from moorage.state.pods import Gang, PodRecord, Terms, WorkKey
from moorage.state.queues.device_quota import Surcharge
from moorage.state.queues.tree import Queue
from moorage.state.queues.workloads import Record, Workloads
from moorage.state.seats import NEVER

_DEFAULT = "default"
_UNKNOWN = Owner(marks.NO_MARKS)
_MOST_OWNERS = 8
_NEVER_DEFAULTED = ("kube-system", "kueue-system")
_KAI_PROTECTS_FROM = 100
Lineage = dict[WorkKey, Owner]


class Belonging(msgspec.Struct, frozen=True, gc=False):
    work: WorkKey
    queue: Queue
    terms: Terms
    pod_set: str = "main"
    gang: GangKey | None = None
    """The gang that it is in only because its queue starts its work as a whole."""
    surcharge: Surcharge = ()


class Directory:
    """All that it takes to tell where a pod belongs."""

    def __init__(self, owners: Owners) -> None:
        self.owners, self.workloads = owners, Workloads()
        self.members: Mapping[QueueKey, Queue] = {}
        self.entrances: dict[str, tuple[Entrance, float]] = {}
        """By the LocalQueue's key, with the time when that was made."""
        self.priorities: dict[str, int] = {}
        self.has_volcano = self.has_kai = False
        self._label_marks: BoundedCache[LabelGroup, Mapping[str, str]] = BoundedCache(4096)

    def lineage(self, pod: PodRecord, gang: Gang | None) -> Lineage:
        """From the pod outwards. It has every key under which a change could move the pod."""
        labels, namespace = pod.label_group.labels, pod.namespace
        if (own := self._label_marks.get(pod.label_group)) is None:
            own = self._label_marks.keep(pod.label_group, marks.marks_in(labels))
        if pod.marks:
            own = {**pod.marks, **own} if own else pod.marks
        lineage = {WorkKey("Pod", namespace, pod.name): Owner(own, pod.uid, _created(pod))}
        starts = [WorkKey(pod.owner[0], namespace, pod.owner[1])] if pod.owner else []
        if pod.owner and (implied := owner_kinds.implied_owner(*pod.owner, labels)):
            starts.append(WorkKey(implied[0], namespace, implied[1]))
        if gang and gang.key.kind.kind != "Pod":
            starts.append(WorkKey(gang.key.kind.kind, namespace, gang.key.owner))
        if name := own.get(kueue.WORKLOAD) or own.get(marks.KUEUE_PREBUILT) or own.get(kueue.GROUP_NAME):
            starts.append(WorkKey("Workload", namespace, name))
        key: WorkKey | None
        for key in starts:
            while key and key not in lineage and len(lineage) < _MOST_OWNERS:
                owner = lineage[key] = self.owners.get(key, _UNKNOWN)
                key = owner.controller
        return lineage

    def belonging(self, pod: PodRecord, gang: Gang | None, lineage: Lineage) -> Belonging | None:
        """Kueue comes first, since it admits work before any scheduler sees it."""
        if pod.stays_with_its_node and not any(each.marks for each in lineage.values()):
            return None
        if (self.entrances or self.workloads) and (found := self._in_kueue(pod, gang, lineage)):
            return found
        if self.has_kai and (found := self._in_kai(pod, gang, lineage)):
            return found
        return self._in_volcano(pod, gang, lineage) if self.has_volcano else None

    def _priority_class(self, lineage: Lineage) -> int | None:
        return self.priorities.get(_outermost(lineage, marks.KUEUE_PRIORITY)) if self.priorities else None

    def _in_kueue(self, pod: PodRecord, gang: Gang | None, lineage: Lineage) -> Belonging | None:
        workload, of = self._workload(lineage) if self.workloads else (None, None)
        marked, name = None, workload.local_queue if workload else _DEFAULT
        for each, owner in lineage.items():
            if stated := owner.marks.get(marks.KUEUE_QUEUE):
                marked, name = each, stated
        entrance, since = self.entrances.get(f"{pod.namespace}/{name}", (None, NEVER))
        admission = workload.admission if workload else None
        key = admission.queue if admission else entrance.queue if entrance else None
        if key is None or (queue := self.members.get(key)) is None:
            return None
        head = _head(lineage, of or marked or next(reversed(lineage)))
        created = lineage[head].created
        # Kueue's webhook fills in the default as an object is made, so it leaves older ones alone.
        if not marked and not workload and (created < since < NEVER or pod.namespace in _NEVER_DEFAULTED):
            return None
        priority = None if admission else self._priority_class(lineage)
        if priority is None and workload:
            priority = workload.priority
        if priority is None:
            priority = self.priorities.get(_DEFAULT, pod.priority)
        is_whole = head.kind not in owner_kinds.OF_LONE_PODS
        kind = owner_kinds.MADE_A_GANG.get(head.kind) if gang is None and lineage[head].starts_several else None
        terms = Terms(
            priority,
            workload.created if workload else created,
            local_queue=name,
            admission=admission,
            has_workload=workload is not None,
            is_active=workload is None or workload.is_active,
        )
        return Belonging(
            head if is_whole else _gang_or_pod(lineage, gang),
            queue,
            terms,
            _pod_set(pod, gang),
            GangKey(kind, pod.namespace, head.name, head.name) if kind else None,
        )

    def _workload(self, lineage: Lineage) -> tuple[Record | None, WorkKey | None]:
        for key in reversed(lineage):
            if key.kind not in owner_kinds.OF_MANY_WORKS and (found := self.workloads.find(key, lineage[key].uid)):
                return found, next((each for each in reversed(lineage) if each in found.owners), next(iter(lineage)))
        return None, None

    def _in_kai(self, pod: PodRecord, gang: Gang | None, lineage: Lineage) -> Belonging | None:
        name = _outermost(lineage, marks.KAI_QUEUE) or (
            "default-queue" if pod.scheduler_name == "kai-scheduler" else ""
        )
        if not name or (queue := self.members.get(QueueKey("kai", "Queue", name))) is None:
            return None
        stated = _outermost(lineage, marks.KAI_PREEMPTIBILITY)
        is_protected = stated == "non-preemptible" or (stated != "preemptible" and pod.priority >= _KAI_PROTECTS_FROM)
        return Belonging(_gang_or_pod(lineage, gang), queue, Terms(pod.priority, _made(lineage, gang), is_protected))

    def _in_volcano(self, pod: PodRecord, gang: Gang | None, lineage: Lineage) -> Belonging | None:
        group = (
            WorkKey("PodGroup", pod.namespace, gang.key.owner) if gang and gang.key.kind is volcano.PodGroup else None
        )
        givers = [*([lineage.get(group, _UNKNOWN)] if group else ()), *lineage.values()]
        name = stated = ""
        for each in givers:
            for key in marks.VOLCANO_QUEUE:
                name = name or each.marks.get(key, "")
            stated = each.marks.get(marks.VOLCANO_PREEMPTABLE) or stated
        name = name or (_DEFAULT if pod.scheduler_name == "volcano" else "")
        if not name or (queue := self.members.get(QueueKey("volcano", "Queue", name))) is None:
            return None
        terms = Terms(pod.priority, _made(lineage, gang), marks.is_refusal(stated))
        return Belonging(_gang_or_pod(lineage, gang), queue, terms)


def _created(pod: PodRecord) -> float:
    return pod.created.timestamp() if pod.created else NEVER


def _made(lineage: Lineage, gang: Gang | None) -> float:
    return min(each.created for each in lineage.values()) if gang else next(iter(lineage.values())).created


def _outermost(lineage: Lineage, mark: str) -> str:
    for owner in reversed(lineage.values()):
        if value := owner.marks.get(mark):
            return value
    return ""


def _head(lineage: Lineage, marked: WorkKey) -> WorkKey:
    """The object that Kueue takes as one work: at most the one that is marked. Else the pod, for its gang or itself."""
    head = pod = next(iter(lineage))
    for key in lineage:
        if key.kind == owner_kinds.OF_GROUPS:
            return pod
        if key.kind not in owner_kinds.NEVER_A_WORK:
            head = key
        if key == marked:
            break
    return head


def _gang_or_pod(lineage: Lineage, gang: Gang | None) -> WorkKey:
    pod = next(iter(lineage))
    if gang is None:
        return pod
    return WorkKey("PodGroup" if (kind := gang.key.kind.kind) == "Pod" else kind, pod.namespace, gang.key.name)


def _pod_set(pod: PodRecord, gang: Gang | None) -> str:
    if name := pod.label_group.labels.get(kueue.POD_SET):
        return name
    seat = gang.seats.get(pod) if gang else None
    if gang is None or seat is None:
        return "main"
    if gang.leader and not seat.role and not (gang.spec and gang.spec.is_one_pod_set):
        return "worker" if seat.rank else "leader"
    return seat.role.lower() or "main"
