"""What a pod, its owner or a node says against being moved or emptied, in other projects' marks and in its volumes."""

from collections.abc import Mapping

from moorage.api.controllers import Deployment, Job, ReplicaSet, ReplicationController, StatefulSet
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.queues.marks import KAI_PREEMPTIBILITY, VOLCANO_PREEMPTABLE, is_refusal
from moorage.api.storage import Volume

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SAFE_VOLUMES = f"{SAFE_TO_EVICT}-local-volumes"
_NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
ANNOTATIONS = (DO_NOT_DISRUPT, SAFE_TO_EVICT, _SAFE_VOLUMES, _NO_SCALE_DOWN)
OWNERS_THAT_FAIL = frozenset({"SparkApplication", "Workflow", "TaskRun"})
"""Owners that take the end of their pod for their own failure: Spark's driver, and a step of Argo's or Tekton's."""
_WithTemplate = Deployment | ReplicaSet | ReplicationController | StatefulSet | Job


def template_names_node(owner: Object) -> bool:
    """Then a replacement would come straight back."""
    return isinstance(owner, _WithTemplate) and bool(owner.spec.template.spec.node_name)


def mark_that_keeps_node(annotations: Mapping[str, str]) -> str:
    return next((key for key in (DO_NOT_DISRUPT, _NO_SCALE_DOWN) if annotations.get(key, "").lower() == "true"), "")


def mark_against_eviction(marks: Mapping[str, str]) -> str:
    """Among a pod's labels and annotations. Karpenter's may hold a duration, which is taken never to end."""
    refusals = {
        DO_NOT_DISRUPT: marks.get(DO_NOT_DISRUPT, "").lower() not in ("", "false"),
        SAFE_TO_EVICT: marks.get(SAFE_TO_EVICT, "").lower() == "false",
        VOLCANO_PREEMPTABLE: is_refusal(marks.get(VOLCANO_PREEMPTABLE, "")),
        KAI_PREEMPTIBILITY: marks.get(KAI_PREEMPTIBILITY, "").lower() == "non-preemptible",
    }
    return next((key for key, refuses in refusals.items() if refuses), "")


def objection_to_moving(pod: Pod) -> str:
    """As the end of a sentence that begins with its name. Empty if it has none."""
    marks = {**pod.metadata.labels, **pod.metadata.annotations}
    if mark := mark_against_eviction(marks):
        return f"is marked {mark}"
    if marks.get(SAFE_TO_EVICT, "").lower() == "true":
        return ""
    expendable = {name.strip() for name in marks.get(_SAFE_VOLUMES, "").split(",")}
    for volume in pod.spec.volumes:
        if (kind := _local_kind(volume)) and volume.name not in expendable:
            return f"has local data in its {kind} {volume.name}"
    return ""


def _local_kind(volume: Volume) -> str:
    if volume.empty_dir:
        # Nearly every training pod has one in memory, for /dev/shm. The cluster autoscaler lets those go too.
        return "" if volume.empty_dir.medium.startswith(("Memory", "HugePages")) else "emptyDir"
    return "hostPath" if volume.host_path else "ephemeral volume" if volume.ephemeral else ""
