"""All roll-outs advance side by side, as in a cluster, so one may wait for room that another frees."""

from collections.abc import Callable, Sequence

from moorage.simulation.driver import Simulation
from moorage.simulation.results import Rollout
from moorage.simulation.rollouts.controller import Controller
from moorage.simulation.rollouts.daemon_set import DaemonSetController
from moorage.simulation.rollouts.deployment import DeploymentController
from moorage.simulation.rollouts.leader_worker_set import LeaderWorkerSetController
from moorage.simulation.rollouts.pods import Pods
from moorage.simulation.rollouts.stateful_set import StatefulSetController
from moorage.workloads.changes import Update, WorkloadEdit

_CONTROLLERS: dict[str, Callable[[WorkloadEdit, Update, Pods], Controller]] = {
    "Deployment": DeploymentController,
    "StatefulSet": StatefulSetController,
    "DaemonSet": DaemonSetController,
    "LeaderWorkerSet": LeaderWorkerSetController,
}


def roll_out(changes: Sequence[WorkloadEdit], pods: Pods, simulation: Simulation) -> list[Rollout]:
    controllers = [_CONTROLLERS[each.workload.kind](each, each.update, pods) for each in changes if each.update]
    seen, is_moving = len(simulation.evictions), True
    while is_moving:
        evicted, seen = simulation.evictions[seen:], len(simulation.evictions)
        is_moving = sum(each.step(evicted) for each in controllers) > 0
        pods.retry_refused()
        simulation.settle()
    return [each.outcome() for each in controllers]
