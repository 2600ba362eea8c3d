"""JobSet: the pods of all its Jobs are one gang, in which each replicated job is a role."""

from collections.abc import Iterable, Iterator
from hashlib import sha1
from typing import Literal

from msgspec.structs import asdict, replace

from moorage.api.controllers import Job, JobSpec
from moorage.api.gangs.model import COMPLETION_INDEX, RANKS_PER_LEADER, GangKey, GangSpec, Membership, rank_of
from moorage.api.gangs.translator import Translator
from moorage.api.meta import Condition, Count, Model, Object, ObjectMeta, OwnerReference
from moorage.api.node import Toleration
from moorage.api.pod import Pod, PodAffinityTerm, PodTemplate
from moorage.api.selectors import LabelSelector, LabelSelectorRequirement, as_integer
from moorage.api.storage import ClaimSource, ClaimTemplate, Volume

_PREFIX, _ALPHA = "jobset.sigs.k8s.io/", "alpha.jobset.sigs.k8s.io/"
NAME, ROLE, JOB_INDEX = f"{_PREFIX}jobset-name", f"{_PREFIX}replicatedjob-name", f"{_PREFIX}job-index"
JOB_KEY, ATTEMPT, PRIORITY = f"{_PREFIX}job-key", f"{_PREFIX}restart-attempt", f"{_PREFIX}priority"
GLOBAL_INDEX = f"{_PREFIX}job-global-index"
EXCLUSIVE, _BY_NODE_LABELS = f"{_ALPHA}exclusive-topology", f"{_ALPHA}node-selector"
_OWN_CONTROLLER = f"{_PREFIX}jobset-controller"


class IndexedJobSpec(JobSpec, frozen=True):
    completion_mode: Literal["NonIndexed", "Indexed"] = "Indexed"


class ReplicatedJobTemplate(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: IndexedJobSpec = IndexedJobSpec()


class Dependency(Model, frozen=True):
    name: str
    status: Literal["Ready", "Complete"]


class ReplicatedJob(Model, frozen=True):
    name: str
    template: ReplicatedJobTemplate = ReplicatedJobTemplate()
    replicas: Count = 1
    group_name: str = "default"
    depends_on: tuple[Dependency, ...] = ()

    @property
    def size(self) -> int:
        """The pods that each of its Jobs begins with."""
        spec = self.template.spec
        return spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)


class StartupPolicy(Model, frozen=True):
    startup_policy_order: Literal["AnyOrder", "InOrder"] = "AnyOrder"


class SuccessPolicy(Model, frozen=True):
    operator: Literal["All", "Any"] = "All"
    target_replicated_jobs: tuple[str, ...] = ()


class RestartRule(Model, frozen=True):
    action: str
    name: str = ""
    on_job_failure_reasons: tuple[str, ...] = ()
    on_job_failure_message_patterns: tuple[str, ...] = ()
    target_replicated_jobs: tuple[str, ...] = ()


class RestartPolicy(Model, frozen=True):
    max_restarts: int = 0
    rules: tuple[RestartRule, ...] = ()


class ClaimPolicy(Model, frozen=True):
    templates: tuple[ClaimTemplate, ...] = ()


class JobSetSpec(Model, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    suspend: bool = False
    startup_policy: StartupPolicy = StartupPolicy()
    success_policy: SuccessPolicy = SuccessPolicy()
    failure_policy: RestartPolicy | None = None
    volume_claim_policies: tuple[ClaimPolicy, ...] = ()
    managed_by: str = ""


class ReplicatedJobStatus(Model, frozen=True):
    name: str = ""
    ready: Count = 0
    succeeded: Count = 0
    failed: Count = 0
    active: Count = 0
    suspended: Count = 0
    job_restarts_count_towards_max: tuple[Count, ...] = ()


class JobSetStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()
    terminal_state: str = ""
    restarts: Count = 0
    restarts_count_towards_max: Count = 0
    replicated_jobs_status: tuple[ReplicatedJobStatus, ...] = ()


class JobSet(Object, frozen=True):
    api_version, kind, plural = "jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets"

    spec: JobSetSpec = JobSetSpec()
    status: JobSetStatus = JobSetStatus()

    @property
    def is_run_elsewhere(self) -> bool:
        return self.spec.managed_by not in ("", _OWN_CONTROLLER)

    def dependencies(self) -> dict[str, dict[str, bool]]:
        """For each replicated job, all that come before it, and whether they have completed by the time it starts."""
        found: dict[str, dict[str, bool]] = {}
        is_in_order, before = self.spec.startup_policy.startup_policy_order == "InOrder", list[Dependency]()
        for role in self.spec.replicated_jobs:
            own: dict[str, bool] = {}
            for each in (*role.depends_on, *before):
                for name, is_over in (*found.get(each.name, {}).items(), (each.name, each.status == "Complete")):
                    own[name] = own.get(name, False) or is_over
            found[role.name] = own
            before = [Dependency(role.name, "Ready")] if is_in_order else []
        return found

    def exclusive_label(self, role: ReplicatedJob) -> str:
        """Of the domains that its Jobs have to themselves, unless nodes were labelled for each beforehand."""
        annotations = role.template.spec.template.metadata.annotations | _exclusiveness(self, role)
        return "" if _BY_NODE_LABELS in annotations else annotations.get(EXCLUSIVE, "")

    def claim_templates(self) -> dict[str, ClaimTemplate]:
        """By the name of the claim."""
        templates = (each for policy in self.spec.volume_claim_policies for each in policy.templates)
        return {f"{each.metadata.name}-{self.metadata.name}": each for each in templates}


def member_of(pod: Pod) -> Membership | None:
    """A pod does not know how large the other Jobs are, so ranks leave a gap after each Job."""
    meta = pod.metadata
    name, role = meta.labels[NAME], meta.labels.get(ROLE)
    if not name or not role:
        return None
    job = as_integer(meta.labels.get(GLOBAL_INDEX) or meta.labels.get(JOB_INDEX, "")) or 0
    rank = job * RANKS_PER_LEADER + rank_of(pod, COMPLETION_INDEX) % RANKS_PER_LEADER
    is_led = bool(exclusive_label_of(pod)) and GLOBAL_INDEX in meta.labels
    return Membership(GangKey(JobSet, meta.namespace, name, name), rank, role, has_leader=is_led, job_set=name)


def describe(job_set: JobSet) -> GangSpec:
    """All its pods. `jobset_stages` says which of them are needed now."""
    return GangSpec(sum(role.replicas * role.size for role in job_set.spec.replicated_jobs))


def make_jobs(job_set: JobSet) -> Iterator[tuple[ReplicatedJob, Job]]:
    """As its controller makes them, whatever they wait for."""
    for place, role in enumerate(job_set.spec.replicated_jobs):
        yield from ((role, job) for job in _jobs_of(job_set, place, range(role.replicas)))


def make_job(job_set: JobSet, global_index: int) -> Job:
    roles, place = job_set.spec.replicated_jobs, 0
    while global_index >= roles[place].replicas and place + 1 < len(roles):
        global_index, place = global_index - roles[place].replicas, place + 1
    return next(_jobs_of(job_set, place, [global_index]))


def _jobs_of(job_set: JobSet, place: int, indexes: Iterable[int]) -> Iterator[Job]:
    meta, roles = job_set.metadata, job_set.spec.replicated_jobs
    role, before = roles[place], roles[:place]
    given, exclusiveness = role.template, _exclusiveness(job_set, role)
    owners = (OwnerReference(job_set.api_version, job_set.kind, meta.name, meta.uid, controller=True),)
    common = {
        NAME: meta.name,
        ROLE: role.name,
        ATTEMPT: str(job_set.status.restarts),
        f"{_PREFIX}replicatedjob-replicas": str(role.replicas),
        f"{_PREFIX}global-replicas": str(_jobs_in(roles)),
        f"{_PREFIX}group-name": role.group_name,
        f"{_PREFIX}group-replicas": str(_jobs_in(roles, role.group_name)),
    }
    first, first_of_group = _jobs_in(before), _jobs_in(before, role.group_name)
    for index in indexes:
        name = f"{meta.name}-{role.name}-{index}"
        labels = common | {
            JOB_INDEX: str(index),
            JOB_KEY: sha1(f"{meta.namespace}/{name}".encode(errors="replace"), usedforsecurity=False).hexdigest(),
            GLOBAL_INDEX: str(first + index),
            f"{_PREFIX}job-group-index": str(first_of_group + index),
        }
        job_meta, pod_meta = (
            ObjectMeta(labels=each.labels | labels, annotations=each.annotations | exclusiveness)
            for each in (given.metadata, given.spec.template.metadata)
        )
        template = _steered(job_set, name, PodTemplate(pod_meta, given.spec.template.spec), exclusiveness)
        spec = replace(JobSpec(**asdict(given.spec)), template=template, suspend=job_set.spec.suspend)
        yield Job(replace(job_meta, name=name, namespace=meta.namespace, owner_references=owners), spec)


def _jobs_in(roles: Iterable[ReplicatedJob], group: str | None = None) -> int:
    return sum(role.replicas for role in roles if group in (None, role.group_name))


def _exclusiveness(job_set: JobSet, role: ReplicatedJob) -> dict[str, str]:
    """The annotations that are handed down to its Jobs and their pods."""
    places = (job_set.metadata.annotations, role.template.metadata.annotations)
    return {
        key: each[key] for each in places if EXCLUSIVE in each for key in (EXCLUSIVE, _BY_NODE_LABELS) if key in each
    }


def _steered(job_set: JobSet, job_name: str, template: PodTemplate, exclusiveness: dict[str, str]) -> PodTemplate:
    spec = template.spec
    if _BY_NODE_LABELS in exclusiveness:
        own = {f"{_ALPHA}namespaced-job": f"{job_set.metadata.namespace}_{job_name}"}
        toleration = Toleration(key=f"{_ALPHA}no-schedule", operator="Exists", effect="NoSchedule")
        spec = replace(spec, node_selector=spec.node_selector | own, tolerations=(*spec.tolerations, toleration))
    if claims := job_set.claim_templates():
        added = (
            Volume(name=each.metadata.name, persistent_volume_claim=ClaimSource(name)) for name, each in claims.items()
        )
        spec = replace(spec, volumes=(*spec.volumes, *added))
    return PodTemplate(template.metadata, spec)


def exclusive_label_of(pod: Pod) -> str:
    annotations = pod.metadata.annotations
    return "" if _BY_NODE_LABELS in annotations else annotations.get(EXCLUSIVE, "")


def after_webhook(pod: Pod, priority: int | None) -> Pod:
    """Less a follower's node selector. A leader keeps away from the other Jobs of its priority, if that is known."""
    meta, spec = pod.metadata, pod.spec
    if _BY_NODE_LABELS in meta.annotations:
        return pod
    if priority is not None:
        meta = replace(meta, labels=meta.labels | {PRIORITY: str(priority)})
    if (label := meta.annotations.get(EXCLUSIVE)) and meta.labels.get(COMPLETION_INDEX) == "0":
        job, anywhere = (meta.labels.get(JOB_KEY, ""),), LabelSelector()
        own = LabelSelector(match_expressions=(LabelSelectorRequirement(JOB_KEY, "In", job),))
        others = [LabelSelectorRequirement(JOB_KEY, "Exists"), LabelSelectorRequirement(JOB_KEY, "NotIn", job)]
        if priority is not None:
            others.append(LabelSelectorRequirement(PRIORITY, "In", (str(priority),)))
        near, far = (
            replace(rules, required=(*rules.required, PodAffinityTerm(label, selector, namespace_selector=anywhere)))
            for rules, selector in (
                (spec.affinity.pod_affinity, own),
                (spec.affinity.pod_anti_affinity, LabelSelector(match_expressions=tuple(others))),
            )
        )
        spec = replace(spec, affinity=replace(spec.affinity, pod_affinity=near, pod_anti_affinity=far))
    return Pod(meta, spec)


TRANSLATOR = Translator(NAME, (JobSet,), member_of, describe)
