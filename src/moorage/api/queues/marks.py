"""The labels and annotations by which work names its queue, and the one by which Moorage records an admission."""

from collections.abc import Mapping

from moorage.api.gangs import kueue, volcano

KUEUE_QUEUE, KUEUE_PRIORITY = kueue.QUEUE_NAME, f"{kueue.PREFIX}priority-class"
KUEUE_PREBUILT = f"{kueue.PREFIX}prebuilt-workload-name"
VOLCANO_QUEUE = (volcano.QUEUE_NAME, volcano.JOB_QUEUE)
VOLCANO_PREEMPTABLE = "volcano.sh/preemptable"
KAI_QUEUE, KAI_PREEMPTIBILITY = "kai.scheduler/queue", "kai.scheduler/preemptibility"
FLAVORS = "moorage.dev/flavors"
"""It goes onto a pod with its binding, as `cpu=spot,nvidia.com/gpu=spot`."""
ADMITTED_TO = "moorage.dev/queue"
"""It goes onto a pod with its binding, and shows that a queue has admitted it."""
MARKS = frozenset(
    {KUEUE_QUEUE, KUEUE_PRIORITY, KUEUE_PREBUILT, kueue.WORKLOAD, kueue.GROUP_NAME, FLAVORS, ADMITTED_TO}
    | {*VOLCANO_QUEUE, VOLCANO_PREEMPTABLE, KAI_QUEUE, KAI_PREEMPTIBILITY}
)
NO_MARKS: Mapping[str, str] = {}


def marks_in(entries: Mapping[str, str]) -> Mapping[str, str]:
    return NO_MARKS if MARKS.isdisjoint(entries) else {key: entries[key] for key in entries if key in MARKS}


def is_refusal(preemptable: str) -> bool:
    """Of Volcano's mark. As there, what is no Boolean counts as false."""
    return preemptable not in ("", "1", "t", "T", "true", "True", "TRUE")


def shields(labels: Mapping[str, str], annotations: Mapping[str, str]) -> bool:
    """Whether a pod says that it may not be evicted. That holds with or without queues."""
    preemptable = annotations.get(VOLCANO_PREEMPTABLE, labels.get(VOLCANO_PREEMPTABLE, ""))
    return is_refusal(preemptable) or labels.get(KAI_PREEMPTIBILITY) == "non-preemptible"


def write_flavors(flavors: Mapping[str, str]) -> str:
    return ",".join(f"{resource}={flavor}" for resource, flavor in sorted(flavors.items()))


def read_flavors(text: str) -> dict[str, str]:
    return {resource: flavor for resource, _, flavor in (each.partition("=") for each in text.split(",")) if flavor}
