"""CronJobs: a Job each time that the schedule says."""

from moorage.api.controllers import CronJob
from moorage.api.pod import PodTemplate
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import Fields, Runs, WorkloadKind
from moorage.workloads.kinds.job import JobKind
from moorage.workloads.kinds.making import Shortfall


class CronJobKind(WorkloadKind[CronJob]):
    model = CronJob
    short_names = ("cj",)
    count_field = None
    may_have_gangs = False
    runs = Runs(JobKind(), "jobTemplate")

    def templates(self, workload: CronJob) -> list[PodTemplate]:
        return []

    def selector(self, workload: CronJob) -> None:
        return None

    def reconcile(self, workload: CronJob, inventory: Inventory) -> Shortfall:
        return Shortfall()

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        return 1
