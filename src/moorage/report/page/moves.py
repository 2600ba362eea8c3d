"""Which pods a plan takes off their nodes, and what becomes of each. A replacement has the name of its pod."""

from collections.abc import Iterator

from moorage.api.pod import Pod
from moorage.planning.deletion import Deletion
from moorage.planning.results import Plan
from moorage.planning.world import Outcome
from moorage.report.page.model import Fate, Move


def moves_of(outcome: Outcome, deletion: Deletion | None) -> Iterator[Move]:
    plan, world = outcome
    planned = {f"{pod.namespace}/{pod.name}": pod for pod in plan.pods}
    removed, by_node, by_pod = set(plan.removed), _causes_by_node(plan), _causes_by_pod(plan)
    for pod in (deletion.before if deletion else world.manifests).objects:
        if type(pod) is not Pod or not pod.spec.node_name or pod.is_finished or pod.metadata.deletion_timestamp:
            continue
        key, source, target = pod.key, pod.spec.node_name, None
        cause = by_pod.get(key, by_node.get(source, ""))
        if pod.is_new and not pod.status.phase and not cause:
            continue  # A manifest names its node, and it has never run there.
        fate: Fate
        if key in planned:
            target = planned[key].node
            fate = "placed" if target else "pending"
        elif key in removed:
            fate, cause = "removed", ""
        elif key not in world.engine.pods:
            fate = "not replaced"
        else:
            continue
        yield Move(key, source, target, fate, cause)


def _causes_by_node(plan: Plan) -> dict[str, str]:
    if not (disruption := plan.disruption):
        return {}
    drained = dict.fromkeys([*disruption.drained, *disruption.undrained], "drain")
    return drained | dict.fromkeys(disruption.lost, "node lost")


def _causes_by_pod(plan: Plan) -> dict[str, str]:
    """A pod that blocks the drain may still leave, as in a roll-out, but not because of the drain."""
    blocked = {f"{pod.namespace}/{pod.name}": "" for pod in (plan.disruption.blocked if plan.disruption else ())}
    return blocked | {victim: "preempted" for pod in plan.pods for victim in pod.victims}
