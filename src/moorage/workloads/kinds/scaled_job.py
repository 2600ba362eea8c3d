"""KEDA's ScaledJobs. One that is new or changed is planned with the fewest Jobs that it has while there is work."""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from moorage.api.autoscalers import KEDA_PAUSED, ScaledJob
from moorage.api.controllers import JobTemplate
from moorage.api.meta import Object
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import Podless
from moorage.workloads.kinds.runs import is_due, is_run_of, next_runs, stopped, unfinished_runs

_NAME = "scaledjob.keda.sh/name"
_MOST_JOBS = 100_000


class ScaledJobKind(Podless):
    model = ScaledJob
    short_names = ("sj",)
    is_known_to_fleet = False
    pods_path = ("jobTargetRef", "template", "spec", "containers")
    revised_fields = ("jobTargetRef", "minReplicaCount")

    def expand(self, workload: Object, inventory: Inventory) -> Sequence[Object]:
        assert isinstance(workload, ScaledJob)
        meta, spec = workload.metadata, workload.spec
        if meta.annotations.get(KEDA_PAUSED, "false").lower() != "false" or not is_due(workload, inventory):
            return ()
        wanted = min(max(1, spec.min_replica_count), spec.max_replica_count)
        if wanted > _MOST_JOBS:
            raise FieldError("spec.minReplicaCount", f"the limit is {_MOST_JOBS:,}")
        job, running = spec.job_target_ref, unfinished_runs(workload, inventory)
        outdated = [each for each in running if not is_run_of(job, each)]
        labelled = replace(job.template.metadata, labels=job.template.metadata.labels | {_NAME: meta.name})
        template = JobTemplate(meta, replace(job, template=replace(job.template, metadata=labelled)))
        lacking = max(0, wanted - len(running) + len(outdated))
        made = islice(next_runs(workload, template, "spec.jobTargetRef", inventory), lacking)
        return [*(() if spec.rollout.strategy == "gradual" else map(stopped, outdated)), *made]
