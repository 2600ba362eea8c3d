"""Records that hold room for replacements which do not exist yet."""

from msgspec.structs import replace

from moorage.api.meta import ObjectMeta
from moorage.api.pod import Container, Pod, PodSpec, Resources
from moorage.api.quantity import ResourceList
from moorage.engine.journal import Entry
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, PodRecord


def placeholder_for(cluster: Cluster, entry: Entry, pod: PodRecord | None) -> PodRecord:
    """Like the pod, or, if that left before this process saw it, of its size. `Cluster.forget` ends it."""
    outline = _outline(entry)
    if pod is None:
        record = cluster.track(outline)
        record.is_expected = True
        return record
    record = replace(
        pod,
        key=outline.key,
        name=outline.metadata.name,
        uid="",
        owner=None,
        source=outline,
        node="",
        row=NOWHERE,
        allocations=(),
        gang=None,
        work=None,
        being_preempted=False,
        is_expected=True,
        # A claim that was made from a template goes with its pod, and the replacement gets a new one.
        device_claims=tuple(use._replace(key="") if use.template else use for use in pod.device_claims if use.entry),
    )
    for crowd in record.crowds:
        crowd.members += 1
    if cluster.devices:
        cluster.devices.join(record)
    return record


def _outline(entry: Entry) -> Pod:
    namespace = entry.pod.partition("/")[0]
    milli = ResourceList(
        {each: amount if each == "cpu" else amount * 1000 for each, amount in entry.requests.items() if each != "pods"}
    )
    spec = PodSpec((Container("room", "room", Resources(milli, milli)),), priority=entry.priority)
    return Pod(ObjectMeta(f"the replacement of pod {entry.pod}", namespace=namespace), spec)
