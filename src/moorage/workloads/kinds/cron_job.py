"""CronJobs: a Job each time that the schedule says."""

from moorage.api.controllers import CronJob
from moorage.workloads.kinds.contract import Podless, Runs
from moorage.workloads.kinds.job import JobKind


class CronJobKind(Podless):
    model = CronJob
    short_names = ("cj",)
    runs = Runs(JobKind(), "jobTemplate")
