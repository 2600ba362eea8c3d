"""A bare pod: a workload of one replica, which is itself."""

from math import inf

from moorage.api.pod import Pod, PodTemplate
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import Fields, Fixed, WorkloadKind
from moorage.workloads.kinds.making import Shortfall, holds


class PodKind(WorkloadKind[Pod]):
    model = Pod
    short_names = ("po",)
    count_field = None
    pods_path = ("containers",)
    may_have_gangs = False
    runs_once = True
    is_completed_by_server = True

    def endless(self, workload: Pod) -> Pod:
        return workload

    def templates(self, workload: Pod) -> list[PodTemplate]:
        return [PodTemplate(workload.metadata, workload.spec)]

    def selector(self, workload: Pod) -> None:
        return None

    def reconcile(self, workload: Pod, inventory: Inventory) -> Shortfall:
        return Shortfall(1, [workload])

    def fixed_fields(self, stored: Pod, updated: Pod) -> Fixed:
        before, after = stored.spec, updated.spec
        free = ["tolerations", "affinity"]
        if set(after.scheduling_gates) <= set(before.scheduling_gates):
            free.append("schedulingGates")
        if (after.active_deadline_seconds or inf) <= (before.active_deadline_seconds or inf):
            free.append("activeDeadlineSeconds")
        if before.scheduling_gates:
            # Until it is let go, its choice of nodes may be narrowed.
            free.append("affinity.nodeAffinity")
            if before.node_selector.items() <= after.node_selector.items():
                free.append("nodeSelector")
        once_set = ("spec.activeDeadlineSeconds",)
        return Fixed(("spec.*", "spec.affinity.*"), tuple(f"spec.{each}" for each in free), once_set)

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        phase = status.get("phase")
        return int(phase == "Succeeded" or (phase == "Running" and holds(status, "Ready")))

    def has_ended(self, status: Fields) -> bool:
        return status.get("phase") in ("Succeeded", "Failed")
