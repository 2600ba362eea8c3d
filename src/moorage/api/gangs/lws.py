"""LeaderWorkerSet: each replica is a gang."""

from functools import partial
from hashlib import blake2b
from typing import Literal

from msgspec.structs import replace

from moorage.api.gangs import pod_sets
from moorage.api.gangs.model import (
    Confinement,
    Followers,
    GangKey,
    GangSpec,
    Membership,
    NetworkTopology,
    SubgroupRule,
    rank_of,
)
from moorage.api.gangs.volcano import annotated_topology
from moorage.api.meta import Count, Model, Object, ObjectMeta, OwnerReference
from moorage.api.pod import Pod, PodAffinityTerm, PodSpec, PodTemplate, Positive
from moorage.api.selectors import LabelSelector, LabelSelectorRequirement, as_integer
from moorage.api.storage import ClaimTemplate

PREFIX = "leaderworkerset.sigs.k8s.io/"
NAME, GROUP_INDEX, WORKER_INDEX = f"{PREFIX}name", f"{PREFIX}group-index", f"{PREFIX}worker-index"
GROUP_KEY, SUBGROUP_INDEX, SUBGROUP_KEY = f"{PREFIX}group-key", f"{PREFIX}subgroup-index", f"{PREFIX}subgroup-key"
SIZE, REVISION = f"{PREFIX}size", f"{PREFIX}template-revision-hash"
EXCLUSIVE, SUBGROUP_EXCLUSIVE = f"{PREFIX}exclusive-topology", f"{PREFIX}subgroup-exclusive-topology"
_SUBGROUP_SIZE = f"{PREFIX}subgroup-size"
TIER_ZERO = "tier 0 is a single node, so each group must fit on one; a rack is tier 1"
_DEFAULT_TIER = 1
_LARGEST_GROUP = 100_000


class LwsSubGroupPolicy(Model, frozen=True):
    sub_group_size: Positive
    sub_group_policy_type: Literal["LeaderWorker", "LeaderExcluded"] = "LeaderWorker"


class LeaderWorkerTemplate(Model, frozen=True):
    worker_template: PodTemplate = PodTemplate()
    leader_template: PodTemplate | None = None
    size: Positive = 1
    restart_policy: str = "RecreateGroupOnPodRestart"
    sub_group_policy: LwsSubGroupPolicy | None = None
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()


class LwsPace(Model, frozen=True):
    max_surge: int | str = 0
    max_unavailable: int | str = 1
    partition: Count = 0


class LwsStrategy(Model, frozen=True):
    type: str = "RollingUpdate"
    rolling_update_configuration: LwsPace = LwsPace()


class LeaderWorkerSetSpec(Model, frozen=True):
    leader_worker_template: LeaderWorkerTemplate = LeaderWorkerTemplate()
    replicas: Count = 1
    startup_policy: Literal["LeaderCreated", "LeaderReady"] = "LeaderCreated"
    network_topology: NetworkTopology | None = None
    rollout_strategy: LwsStrategy = LwsStrategy()


class LeaderWorkerSet(Object, frozen=True):
    api_version, kind, plural = "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets"

    spec: LeaderWorkerSetSpec = LeaderWorkerSetSpec()

    def template_of(self, worker: int) -> PodTemplate:
        templates = self.spec.leader_worker_template
        return (templates.leader_template if worker == 0 else None) or templates.worker_template

    def as_made(self, leader: Pod) -> "LeaderWorkerSet":
        """The set with the sizes of this leader's group. An edit reaches a group only by replacing its leader."""
        templates, annotations = self.spec.leader_worker_template, leader.metadata.annotations
        size, subgroup_size = (max(0, as_integer(annotations.get(key, "")) or 0) for key in (SIZE, _SUBGROUP_SIZE))
        policy = templates.sub_group_policy
        if subgroup_size:
            policy = replace(policy, sub_group_size=subgroup_size) if policy else LwsSubGroupPolicy(subgroup_size)
        elif size and size != templates.size:
            policy = None
        templates = replace(templates, size=size or templates.size, sub_group_policy=policy)
        return replace(self, spec=replace(self.spec, leader_worker_template=templates))

    def subgroup_of(self, worker: int) -> int | None:
        templates = self.spec.leader_worker_template
        policy = templates.sub_group_policy
        if policy is None or (worker == 0 and policy.sub_group_policy_type == "LeaderExcluded"):
            return None
        leader_is_extra = (templates.size - 1) % policy.sub_group_size == 0
        return max(0, worker - leader_is_extra) // policy.sub_group_size


def member_of(pod: Pod) -> Membership | None:
    meta = pod.metadata
    name, group = meta.labels.get(NAME), meta.labels.get(GROUP_INDEX)
    if not name or not group:
        return None
    # For a dump that lacks the LeaderWorkerSet, and while its CRD is out of reach.
    size = as_integer(meta.annotations.get(SIZE, ""))
    stated = (
        GangSpec(size, shared_label=meta.annotations.get(EXCLUSIVE, ""), family={NAME: name}, is_one_pod_set=True)
        if size and meta.uid
        else None
    )
    key = GangKey(LeaderWorkerSet, meta.namespace, name, f"{name}-{group}")
    return Membership(key, rank_of(pod, WORKER_INDEX), stated=stated, has_leader=True)


def network_topology(lws: LeaderWorkerSet) -> NetworkTopology | None:
    """The field, else annotations on the object or on a template. Raises ValueError."""
    places = (lws.metadata, lws.template_of(1).metadata, lws.template_of(0).metadata)
    return lws.spec.network_topology or next(
        filter(None, (annotated_topology(each.annotations) for each in places)), None
    )


def describe(lws: LeaderWorkerSet, leader: Pod | None = None) -> GangSpec:
    """This leader's group, or else a new one."""
    lws = lws.as_made(leader) if leader else lws
    templates, annotations = lws.spec.leader_worker_template, lws.metadata.annotations
    try:
        if templates.size > _LARGEST_GROUP:
            raise ValueError(f"spec.leaderWorkerTemplate.size: the limit is {_LARGEST_GROUP:,}")
        topology = network_topology(lws)
    except ValueError as error:
        return GangSpec(templates.size, problem=str(error))
    requests = [pod_sets.request_in(lws.template_of(worker).metadata.annotations) for worker in (1, 0)]
    confinement = topology.confinement(_DEFAULT_TIER) if topology else None
    has_topology = confinement or requests[0].confinement
    subgroups: tuple[SubgroupRule, ...] = ()
    if (policy := templates.sub_group_policy) and (has_topology or SUBGROUP_EXCLUSIVE in annotations):
        close = Confinement(hard=False) if has_topology else None
        label = annotations.get(SUBGROUP_EXCLUSIVE, "")
        subgroups = (
            SubgroupRule(
                "subgroup", policy.sub_group_size, keys=(SUBGROUP_INDEX,), confinement=close, shared_label=label
            ),
        )
    leader_goes_first = lws.spec.startup_policy == "LeaderReady" or EXCLUSIVE in annotations
    return GangSpec(
        templates.size,
        confinement=confinement,
        shared_label=annotations.get(EXCLUSIVE, ""),
        subgroups=subgroups,
        family={NAME: lws.metadata.name},
        followers=_workers(lws, leader) if leader and leader_goes_first else None,
        problem=requests[0].problem or requests[1].problem,
        is_one_pod_set=templates.leader_template is None,
    )


def _workers(lws: LeaderWorkerSet, leader: Pod) -> Followers:
    labels = leader.metadata.labels
    make = partial(make_pod, lws, labels[GROUP_INDEX], group_key=labels.get(GROUP_KEY))
    return Followers(make, lws.template_of(0).spec, REVISION)


def make_pod(lws: LeaderWorkerSet, group: str, worker: int, group_key: str | None = None) -> Pod:
    """The pod as the controller and its webhook make it, less its claims and a worker's node selector."""
    meta, template = lws.metadata, lws.template_of(worker)
    leader = f"{meta.name}-{group}"
    group_key = group_key or _digest(meta.namespace, leader)
    labels = {
        **template.metadata.labels,
        NAME: meta.name,
        GROUP_INDEX: group,
        WORKER_INDEX: str(worker),
        GROUP_KEY: group_key,
    }
    annotations = {**template.metadata.annotations, SIZE: str(lws.spec.leader_worker_template.size)}
    spec = template.spec
    if worker == 0 and (label := meta.annotations.get(EXCLUSIVE)):
        annotations[EXCLUSIVE] = label
        spec = _exclusive(spec, label, GROUP_KEY, group_key)
    if (subgroup := lws.subgroup_of(worker)) is not None:
        labels |= {SUBGROUP_INDEX: str(subgroup), SUBGROUP_KEY: _digest(leader, subgroup)}
        if label := meta.annotations.get(SUBGROUP_EXCLUSIVE):
            spec = _exclusive(spec, label, SUBGROUP_KEY, labels[SUBGROUP_KEY])
    owner = OwnerReference(lws.api_version, lws.kind, meta.name, meta.uid, controller=True)
    name = f"{leader}-{worker}" if worker else leader
    return Pod(
        ObjectMeta(name, namespace=meta.namespace, labels=labels, annotations=annotations, owner_references=(owner,)),
        spec,
    )


def _digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=20).hexdigest()


def _exclusive(spec: PodSpec, topology_key: str, key: str, value: str) -> PodSpec:
    """Draw the pod to its own group's domain, and keep it out of every other group's."""
    own = LabelSelector(match_expressions=(LabelSelectorRequirement(key, "In", (value,)),))
    others = LabelSelector(
        match_expressions=(LabelSelectorRequirement(key, "Exists"), LabelSelectorRequirement(key, "NotIn", (value,)))
    )
    near, far = spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity
    near = replace(near, required=(*near.required, PodAffinityTerm(topology_key, own)))
    far = replace(far, required=(*far.required, PodAffinityTerm(topology_key, others)))
    return replace(spec, affinity=replace(spec.affinity, pod_affinity=near, pod_anti_affinity=far))
