"""What the cluster has recorded about a pod, and where Moorage's verdict disagrees with that."""

from moorage.api.held_room import split_held_room
from moorage.api.meta import find_condition
from moorage.api.pod import Pod
from moorage.planning.results import Recorded, RecordedCondition


def recorded(pod: Pod, message: str | None) -> Recorded | None:
    """`message` is why Moorage finds no node for it, or None. A pod that no API server has seen has no record."""
    if pod.is_new:
        return None
    found = find_condition(pod.status.conditions, "PodScheduled")
    condition = RecordedCondition(found.status, found.reason, found.message) if found else None
    gates = [gate.name for gate in pod.spec.scheduling_gates]
    disagreement = None if gates or pod.spec.node_name else _disagreement(pod.spec.scheduler_name, condition, message)
    return Recorded(pod.spec.scheduler_name, gates, condition, pod.status.nominated_node_name or None, disagreement)


def why_not_running(pod: Pod) -> str:
    """Of a pod that has a node, in words that follow its name. Empty if it runs there."""
    status, node = pod.status, pod.spec.node_name
    if not status.phase:
        return f"names {node} as its node, and has no status"
    waiting = [
        f"{noun} {each.name} waits{f' ({each.state.waiting.reason})' if each.state.waiting.reason else ''}"
        for noun, statuses in (
            ("init container", status.init_container_statuses),
            ("container", status.container_statuses),
        )
        for each in statuses
        if each.state.waiting
    ]
    if pod.metadata.deletion_timestamp:
        return f"is being deleted from {node}"
    if status.phase == "Running" and not waiting:
        return ""
    unmet = [f"{each.type} is {each.status}" for each in status.conditions if each.status != "True"]
    details = ", ".join(waiting or unmet) or "its kubelet has reported nothing"
    return f"is bound to {node}, and its phase is {status.phase}: {details}"


def _disagreement(scheduler: str, condition: RecordedCondition | None, message: str | None) -> str | None:
    # Removing the last gate leaves its condition in place until a scheduler replaces it.
    if condition is None or condition.reason == "SchedulingGated":
        return f"No scheduler has recorded a verdict on it. Perhaps none named {scheduler} is running."
    if condition.reason != "Unschedulable":
        return None
    causes = f"The cluster may have changed since, or {scheduler} may have another version or configuration (--config)."
    if message is None:
        return f"It fits here, although it is recorded as unschedulable. {causes}"
    # A scheduler goes on to say what preemption could do, or that room is held for the gang.
    if not split_held_room(condition.message)[0].startswith((message, f"{message.removesuffix('.')}; room is held ")):
        return f"The recorded message differs from the one found here. {causes}"
    return None
