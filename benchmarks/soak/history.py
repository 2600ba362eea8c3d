"""Audits every bind and every move against the cluster as it was at that moment, with no code of Moorage's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from benchmarks.soak import marks
from benchmarks.soak.checks import overfilled
from benchmarks.soak.marks import key_of, mark_of, node_of
from benchmarks.workloads import Object

_QUEUES = ("scheduling.run.ai/v2/Queue", "kueue.x-k8s.io/v1beta2/ClusterQueue", "kueue.x-k8s.io/v1beta2/LocalQueue")
KINDS = ("Pod", "Node", "ResourceClaim", "PersistentVolumeClaim", "PersistentVolume", *_QUEUES)
_MUST_HAPPEN = (
    *("pods bound", "pods bound with a device", "pods bound with a volume", "pods bound up to a ceiling"),
    *("pods preempted", "pods evicted for quota", "pods moved", "pods deleted while unschedulable"),
)


class Change(NamedTuple):
    revision: int
    kind: str
    obj: Object
    is_gone: bool = False
    is_guessed: bool = False
    """It comes from a listing after a break in the watch, so states before it may be missing."""


class History:
    def __init__(self, nodes: Mapping[str, Object]) -> None:
        """`nodes` has every node that there ever was."""
        self.complaints: set[str] = set()
        self.seen = Counter(dict.fromkeys(_MUST_HAPPEN, 0))
        self._nodes = nodes
        self._now: dict[str, dict[str, Object]] = {kind: {} for kind in KINDS}
        self._in_doubt: set[str] = set()
        """The claims and volumes whose present state was missed."""
        self._gone: set[str] = set()
        """The nodes that were deleted, and the tenants that have lost a queue, whose pods may now be in none."""
        self._bound: set[str] = set()
        self._moved: dict[str, str] = {}
        """The pods' keys by their uids."""
        self._moves_in: dict[str, int] = defaultdict(int)

    def play(self, changes: Iterable[Change]) -> None:
        for change in changes:
            known, key = self._now[change.kind], key_of(change.obj)
            before = known.pop(key, None)
            if not change.is_gone:
                known[key] = change.obj
            if change.kind == "Pod":
                self.complaints.update(self._pod_changed(change))
                continue
            if change.kind in ("Node", *_QUEUES):
                name = marks.name_of(change.obj)
                name = name if change.kind == "Node" else name.partition("-")[0]
                if change.is_gone:
                    self._gone.add(name)
                elif change.is_guessed:  # It had only changed during the break.
                    self._gone.discard(name)
                continue
            (self._in_doubt.add if change.is_gone and change.is_guessed else self._in_doubt.discard)(key)
            if change.kind == "PersistentVolume" and before:
                owners = {each["spec"].get("claimRef", {}).get("uid") for each in (before, change.obj)}
                if len(owners - {None}) > 1:
                    self.complaints.add(f"volume {marks.name_of(before)} was given to a second claim")

    def unexplained(self, events: Iterable[Object]) -> list[str]:
        """`events` are those that announce moves."""
        announced = {each["involvedObject"]["uid"] for each in events}
        return [f"pod {key} was moved without an event" for uid, key in self._moved.items() if uid not in announced]

    def _pod_changed(self, change: Change) -> Iterator[str]:
        pod, uid = change.obj, change.obj["metadata"]["uid"]
        if node_of(pod) and uid not in self._bound and not marks.has_ended(pod):
            self._bound.add(uid)
            self.seen["pods bound"] += 1
            yield from self._bind(pod)
        if marks.is_moved(pod) and "deletionTimestamp" in pod["metadata"] and uid not in self._moved:
            self._moved[uid] = key_of(pod)
            self.seen["pods moved"] += 1
            yield from self._move(change)
        if change.is_gone and not change.is_guessed:
            reasons, conditions = marks.reasons_of(pod), pod.get("status", {}).get("conditions", ())
            is_for_quota = any("reclaims" in each.get("message", "") for each in conditions)
            if "PreemptionByScheduler" in reasons:
                self.seen["pods evicted for quota" if is_for_quota else "pods preempted"] += 1
            self.seen["pods deleted while unschedulable"] += "Unschedulable" in reasons

    def _bind(self, pod: Object) -> Iterator[str]:
        node = self._nodes[node_of(pod)]
        others = [each for each in self._now["Pod"].values() if node_of(each) and not marks.has_ended(each)]
        others = [each for each in others if each is not pod]
        yield from overfilled(node, [pod, *(each for each in others if node_of(each) == node_of(pod))])
        if "resourceClaims" in pod["spec"]:
            self.seen["pods bound with a device"] += 1
            yield from self._devices(pod, others)
        for claim in marks.volume_claims_of(pod):
            self.seen["pods bound with a volume"] += 1
            yield from self._volume(pod, claim, node, others)
        if pod["metadata"]["namespace"] not in self._gone:
            yield from self._quota(pod, others)

    def _quota(self, pod: Object, others: Sequence[Object]) -> Iterator[str]:
        for queue, ceiling in marks.ceilings_of(pod).items():
            running = 1 + sum(queue in marks.ceilings_of(each) for each in others)
            self.seen["pods bound up to a ceiling"] += running == ceiling
            if running > ceiling:
                yield f"pod {key_of(pod)} took {queue} over its ceiling of {ceiling} pods"

    def _devices(self, pod: Object, others: Iterable[Object]) -> Iterator[str]:
        if self._in_doubt.intersection(marks.device_claims_of(pod)):
            return
        devices = self._devices_of(pod)
        if {pool for pool, _ in devices} != {node_of(pod)}:
            yield f"pod {key_of(pod)} was bound with no device of its node reserved for it"
        for other in others:
            for _, name in devices & self._devices_of(other):
                yield f"device {name} was given to both {key_of(other)} and {key_of(pod)}"

    def _devices_of(self, pod: Object) -> set[tuple[str, str]]:
        claims = filter(None, map(self._now["ResourceClaim"].get, marks.device_claims_of(pod)))
        return {
            device
            for claim in claims
            for device in marks.devices_in(claim)
            if pod["metadata"]["uid"] in [each["uid"] for each in claim["status"].get("reservedFor", ())]
        }

    def _volume(self, pod: Object, key: str, node: Object, others: Iterable[Object]) -> Iterator[str]:
        for other in others:
            # Like kube-scheduler, Moorage takes a pod whose node was deleted to have let go of its claims.
            if key in marks.volume_claims_of(other) and node_of(other) not in self._gone:
                yield f"claim {key} was given to both {key_of(other)} and {key_of(pod)}"
        claim = self._now["PersistentVolumeClaim"].get(key)
        name = f"/{claim['spec'].get('volumeName')}" if claim else ""
        if self._in_doubt & {key, name} or not claim:
            return
        volume = self._now["PersistentVolume"].get(name)
        if not volume or volume["spec"].get("claimRef", {}).get("uid") != claim["metadata"]["uid"]:
            yield f"pod {key_of(pod)} was bound before its claim had a volume"
        elif not marks.reaches(node, volume):
            yield f"pod {key_of(pod)} was bound out of its volume's reach"

    def _move(self, change: Change) -> Iterator[str]:
        pod, namespace = change.obj, change.obj["metadata"]["namespace"]
        if not pod["metadata"].get("ownerReferences"):
            yield f"pod {key_of(pod)} was moved, and has no controller"
        if fewest := mark_of(pod, marks.FEWEST_READY):
            siblings = [each for each in self._now["Pod"].values() if each["metadata"]["namespace"] == namespace]
            if sum(map(marks.is_ready, siblings)) < int(fewest) and not change.is_guessed:
                yield f"the move of pod {key_of(pod)} broke its budget"
        if needed := mark_of(pod, marks.MOVES_NEEDED):
            self._moves_in[namespace] += 1
            if self._moves_in[namespace] > int(needed):
                yield f"a replica of {namespace} was evicted twice"
