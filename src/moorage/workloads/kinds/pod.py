"""A bare pod: a workload of one replica, which is itself."""

from moorage.api.pod import Pod, PodTemplate
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import Fields, WorkloadKind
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

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        phase = status.get("phase")
        return int(phase == "Succeeded" or (phase == "Running" and holds(status, "Ready")))

    def has_ended(self, status: Fields) -> bool:
        return status.get("phase") in ("Succeeded", "Failed")
