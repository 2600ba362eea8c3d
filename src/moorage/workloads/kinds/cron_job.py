"""CronJobs: a Job each time that the schedule says. One that is new or changed is planned as one run."""

from collections.abc import Sequence

from msgspec.structs import replace

from moorage.api.controllers import CronJob
from moorage.api.documents import Body, map_at
from moorage.api.meta import Object
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import Podless, Release, Runs
from moorage.workloads.kinds.job import JobKind
from moorage.workloads.kinds.runs import is_due, is_run_of, next_runs, stopped, unfinished_runs


class CronJobKind(Podless):
    model = CronJob
    short_names = ("cj",)
    runs = Runs(JobKind(), "jobTemplate")
    pods_path = ("jobTemplate", "spec", "template", "spec", "containers")
    revised_fields = ("jobTemplate", "schedule", "suspend", "concurrencyPolicy")
    defaults = {"": {"suspend": False, "concurrencyPolicy": "Allow"}}

    def expand(self, workload: Object, inventory: Inventory) -> Sequence[Object]:
        assert isinstance(workload, CronJob)
        if workload.spec.suspend or not is_due(workload, inventory) or _waits(workload, inventory):
            return ()
        return self.next_run(workload, inventory)

    def released(self, workload: Object, inventory: Inventory, *, is_midway: bool) -> Release | None:
        assert isinstance(workload, CronJob)
        if workload.spec.suspend or not _waits(workload, inventory):
            return None
        replacing = replace(workload, spec=replace(workload.spec, concurrency_policy="Replace"))
        return Release(replacing, "the run under way has ended")

    def next_run(self, workload: Object, inventory: Inventory) -> Sequence[Object]:
        assert isinstance(workload, CronJob)
        spec, running = workload.spec, unfinished_runs(workload, inventory)
        if any(is_run_of(spec.job_template.spec, job) for job in running):
            return ()
        run = next(next_runs(workload, spec.job_template, "spec.jobTemplate.spec", inventory))
        # Unless runs may overlap, the earlier ones have ended or been deleted by the time that this one starts.
        return [run] if spec.concurrency_policy == "Allow" else [*map(stopped, running), run]

    def make_valid(self, workload: Object, body: Body) -> None:
        if pod := map_at(body, "spec", "jobTemplate", "spec", "template", "spec"):
            pod.setdefault("restartPolicy", "Never")


def _waits(cron_job: CronJob, inventory: Inventory) -> bool:
    return cron_job.spec.concurrency_policy == "Forbid" and bool(unfinished_runs(cron_job, inventory))
