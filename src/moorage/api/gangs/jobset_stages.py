"""A JobSet's gang as it stands: the replicated jobs that have started, less the work that is done."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from moorage.api.controllers import Job
from moorage.api.gangs import coscheduling, kueue, volcano
from moorage.api.gangs.jobset import (
    ATTEMPT,
    JOB_INDEX,
    NAME,
    ROLE,
    JobSet,
    ReplicatedJob,
    after_webhook,
    exclusive_label_of,
    make_job,
)
from moorage.api.gangs.kueue import UNTOLD
from moorage.api.gangs.model import COMPLETION_INDEX, RANKS_PER_LEADER, Followers, GangSpec, SubgroupRule
from moorage.api.meta import Labels, Object, ObjectMeta, OwnerReference, is_true
from moorage.api.pod import Pod
from moorage.api.selectors import Selector

Shortfalls = dict[str, tuple[str, int]]
"""By the name of a Job: its role, and how many fewer pods it will run than it began with."""


def _shortfall_of(job: Job) -> tuple[str, int] | None:
    spec, has_ended = job.spec, any(is_true(job.status.conditions, each) for each in ("Complete", "Failed"))
    size = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
    remaining = 0 if has_ended else kueue.remaining_pods(job)
    return None if remaining is None or remaining >= size else (job.metadata.labels.get(ROLE, ""), size - remaining)


class Progress:
    """What is known of each JobSet, from itself and from its Jobs."""

    def __init__(self) -> None:
        self._job_sets: dict[str, JobSet] = {}
        self._shortfalls: dict[str, Shortfalls] = {}
        self._set_of_job: dict[str, str] = {}

    def put(self, source: Object, *, present: bool) -> str:
        """Returns the key of the JobSet whose gang this changes, if any."""
        if type(source) is JobSet:
            before = self._job_sets.pop(source.key, None)
            if present and not source.unreadable:
                self._job_sets[source.key] = source
            return source.key if _essence(before) != _essence(self._job_sets.get(source.key)) else ""
        return self._put_job(source, present=present) if type(source) is Job else ""

    def tell(self, stage: "Stage") -> None:
        stage.learn(self._job_sets.get(stage.key), self._shortfalls.get(stage.key, {}))

    def _put_job(self, job: Job, *, present: bool) -> str:
        meta, before = job.metadata, None
        if key := self._set_of_job.pop(job.key, ""):
            before = self._shortfalls[key].pop(meta.name)
            if not self._shortfalls[key]:
                del self._shortfalls[key]
        if now := _shortfall_of(job) if present and NAME in meta.labels else None:
            key = self._set_of_job[job.key] = f"{meta.namespace}/{meta.labels[NAME]}"
            self._shortfalls.setdefault(key, {})[meta.name] = now
        return key if now != before else ""


def _essence(job_set: JobSet | None) -> object:
    return job_set and (job_set.spec, job_set.metadata.annotations, job_set.status.restarts, _ended_jobs(job_set))


def _ended_jobs(job_set: JobSet) -> dict[str, int]:
    return {
        each.name: count for each in job_set.status.replicated_jobs_status if (count := each.succeeded + each.failed)
    }


class Stage:
    """It goes by the members that exist, because a JobSet's status may come later than they do."""

    def __init__(self, namespace: str, name: str) -> None:
        self.name, self.key = name, f"{namespace}/{name}"
        self._job_set: JobSet | None = None
        self._shortfalls: Shortfalls = {}
        self._members: Counter[str] = Counter()
        self._samples: dict[str, Pod] = {}
        self._strangers = 0
        """Members of the same PodGroup that others have made."""
        self._spec: GangSpec | None = None

    def learn(self, job_set: JobSet | None, shortfalls: Shortfalls) -> None:
        self._job_set, self._shortfalls, self._spec = job_set, shortfalls, None

    def add(self, pod: Pod) -> None:
        labels = pod.metadata.labels
        if labels.get(NAME) != self.name:
            self._strangers += 1
            return
        self._members[role := labels.get(ROLE, "")] += 1
        if role not in self._samples:
            self._samples[role], self._spec = pod, None

    def remove(self, labels: Mapping[str, str]) -> None:
        if labels.get(NAME) != self.name:
            self._strangers -= 1
            return
        self._members[role := labels.get(ROLE, "")] -= 1
        if not self._members[role]:
            del self._members[role], self._samples[role]
            self._spec = None

    def applied(
        self, kind: type[Object], described: GangSpec | None, leader: Pod | None, succeeded: int
    ) -> GangSpec | None:
        """To the gang that an object of this kind describes."""
        if kind is JobSet:
            return self._own_gang(leader, succeeded)
        return described and self._within(described, leader, succeeded)

    def dependents(self) -> list[ReplicatedJob]:
        """The replicated jobs that start after others, less those that are over."""
        if (job_set := self._job_set) is None:
            return []
        dependencies = job_set.dependencies()
        if not any(dependencies.values()):
            return []
        return [role for role in (*self._started(job_set), *self._later(job_set)) if dependencies[role.name]]

    def _own_gang(self, leader: Pod | None, succeeded: int) -> GangSpec:
        """Without the JobSet, the members that there are go together."""
        if self._spec is None:
            self._spec = self._described(self._job_set) if self._job_set else GangSpec(1, subgroups=self._sampled())
        if self._job_set is None:
            return replace(self._spec, minimum=max(1, self._members.total() + succeeded), eventual=UNTOLD)
        if leader is None or not self._spec.subgroups:
            return self._spec
        return replace(self._spec, followers=_followers(self._job_set, self._spec.subgroups, leader))

    def _within(self, group: GangSpec, leader: Pod | None, succeeded: int) -> GangSpec:
        """The gang of a PodGroup, which may count pods that come only later, or have been and gone."""
        if self._job_set is None or self._strangers:
            return group
        now, roles = self._own_gang(leader, succeeded), self._roles(self._job_set)
        if group.minimum > sum(role.replicas * role.size for role in roles):
            return group
        minimum = min(group.minimum, (now.minimum if now.remaining is None else now.remaining) + succeeded)
        limits = {role.name: now.role_minimums.get(role.name, 0) for role in roles if now.role_minimums}
        tasks = {name: min(count, limits.get(name, minimum)) for name, count in group.role_minimums.items()}
        subgroups = group.subgroups or now.subgroups
        if now.has_later_stage or (group.confinement and self._later(self._job_set)):
            group = replace(group, has_later_stage=True)
        return replace(group, minimum=minimum, role_minimums=tasks, subgroups=subgroups, followers=now.followers)

    def _described(self, job_set: JobSet) -> GangSpec:
        roles, fewer = list(self._started(job_set)), Counter[str]()
        for name, count in self._shortfalls.values():
            fewer[name] += count
        ended = _ended_jobs(job_set)
        left = {
            role.name: max(0, role.replicas * role.size - max(fewer[role.name], ended.get(role.name, 0) * role.size))
            for role in roles
        }
        subgroups = tuple(
            _each_job(role.name, role.size if left[role.name] == role.replicas * role.size else 1, label)
            for role in roles
            if (label := job_set.exclusive_label(role)) and role.size
        )
        total, remaining = sum(role.replicas * role.size for role in roles), sum(left.values())
        minimums = left if len(job_set.spec.replicated_jobs) > 1 else {}
        spec = GangSpec(total, minimums, subgroups=subgroups, remaining=remaining if remaining < total else None)
        joint = {_joint_name_of(role) for role in roles} & {_joint_name_of(role) for role in self._later(job_set)}
        return replace(spec, has_later_stage=any(joint))

    def _roles(self, job_set: JobSet) -> list[ReplicatedJob]:
        """Those that name the same PodGroup as its members, or none like them."""
        roles = job_set.spec.replicated_jobs
        groups = {_group_named_by(role) for role in roles if role.name in self._members}
        return [role for role in roles if not groups or _group_named_by(role) in groups]

    def _started(self, job_set: JobSet) -> Iterator[ReplicatedJob]:
        """By the time that the members' own have. Those that had to complete first are left out."""
        dependencies, reached = job_set.dependencies(), dict[str, bool]()
        for name in self._members:
            for earlier, is_over in dependencies.get(name, {}).items():
                reached[earlier] = reached.get(earlier, False) or is_over
        for role in self._roles(job_set):
            awaited = dependencies[role.name].items()
            if not reached.get(role.name) and all(reached.get(name, -1) >= is_over for name, is_over in awaited):
                yield role

    def _later(self, job_set: JobSet) -> list[ReplicatedJob]:
        """Those that have yet to start."""
        dependencies = job_set.dependencies()
        begun = {role.name for role in self._started(job_set)}
        begun.update(earlier for name in self._members for earlier in dependencies.get(name, ()))
        return [role for role in self._roles(job_set) if role.name not in begun]

    def _sampled(self) -> tuple[SubgroupRule, ...]:
        labels = {role: exclusive_label_of(pod) for role, pod in sorted(self._samples.items())}
        return tuple(_each_job(role, 1, label) for role, label in labels.items() if label)


def _group_named_by(role: ReplicatedJob) -> str | None:
    meta = role.template.spec.template.metadata
    return meta.annotations.get(volcano.GROUP_NAME) or meta.labels.get(coscheduling.GROUP_LABEL)


def _joint_name_of(role: ReplicatedJob) -> str:
    return role.template.spec.template.metadata.annotations.get(kueue.JOINT_POD_SETS, "")


def _each_job(role: str, size: int, label: str) -> SubgroupRule:
    return SubgroupRule(role, size, Selector.of_labels({ROLE: role}), (JOB_INDEX,), shared_label=label)


def _followers(job_set: JobSet, exclusive: tuple[SubgroupRule, ...], leader: Pod) -> Followers:
    """The webhook refuses the other pods of an exclusive Job until the one with index 0 has a node."""
    name, asked = leader.metadata.labels.get(ROLE), leader.spec
    own = next((role.template.spec.template.spec for role in job_set.spec.replicated_jobs if role.name == name), asked)
    make = partial(_follower, job_set, leader.spec.priority)
    return Followers(make, own, ATTEMPT, ROLE, {rule.name: rule.size for rule in exclusive})


def _follower(job_set: JobSet, priority: int | None, rank: int) -> Pod:
    number, index = divmod(rank, RANKS_PER_LEADER)
    job = make_job(job_set, number)
    template, name = job.spec.template, job.metadata.name
    labels: Labels = template.metadata.labels | {COMPLETION_INDEX: str(index)}
    metadata = ObjectMeta(
        f"{name}-{index}",
        namespace=job.metadata.namespace,
        labels=labels,
        annotations=template.metadata.annotations,
        owner_references=(OwnerReference(job.api_version, job.kind, name, controller=True),),
    )
    return after_webhook(Pod(metadata, template.spec), priority)
