"""What a gang's members that do not exist yet will be like, once admission has seen them."""

from collections.abc import Callable

from msgspec.structs import replace

from moorage.api.gangs.model import Followers
from moorage.api.pod import Pod, PodSpec
from moorage.workloads.admission import additions
from moorage.workloads.admission.additions import container_names
from moorage.workloads.admission.defaults import with_default_tolerations, with_defaults


def foresee(followers: Followers, leader: Pod, follower: Pod | None) -> Callable[[int], Pod]:
    """From a rank, the pod to expect. One that has come already is the best model, and otherwise the leader is."""
    by_role: dict[str | None, tuple[PodSpec, PodSpec]] = {}

    def admitted(role: str | None, template: PodSpec) -> PodSpec:
        is_alike = follower and follower.metadata.labels.get(followers.role_label) == role
        if follower and is_alike and _are_of_one_group(leader, follower, followers.revision_label):
            return _like(follower, template)
        return _admitted_like(leader, with_defaults(followers.leader_template), with_defaults(template))

    def expect(rank: int) -> Pod:
        made = followers.make(rank)
        if (role := made.metadata.labels.get(followers.role_label)) not in by_role:
            by_role[role] = made.spec, admitted(role, made.spec)
        template, spec = by_role[role]
        if made.spec.affinity == template.affinity:
            return replace(made, spec=spec)
        affinity = replace(made.spec.affinity, node_affinity=spec.affinity.node_affinity)
        return replace(made, spec=replace(spec, affinity=affinity))

    return expect


def _are_of_one_group(leader: Pod, follower: Pod, revision_label: str) -> bool:
    """A group that is made again has the names of the one before."""
    first, second = leader.metadata, follower.metadata
    if first.creation_timestamp and second.creation_timestamp and second.creation_timestamp < first.creation_timestamp:
        return False
    return first.labels.get(revision_label) == second.labels.get(revision_label)


def _like(model: Pod, template: PodSpec) -> PodSpec:
    """The model's spec, less what is its own: its node, its claims, and the pods that it keeps near to."""
    spec = model.spec
    return replace(
        spec,
        node_name="",
        node_selector=additions.shared_selector(model) | template.node_selector,
        affinity=replace(template.affinity, node_affinity=spec.affinity.node_affinity),
        volumes=template.volumes,
        scheduling_gates=(),
    )


def _admitted_like(leader: Pod, asked: PodSpec, template: PodSpec) -> PodSpec:
    """The template, with what the leader has beyond what was `asked` for it."""
    given = leader.spec
    # To take a toleration for absent would keep the leader waiting for ever.
    spec = additions.with_tolerations(template, given, asked, is_hopeful=True)
    spec = additions.with_resources(spec, given, asked)
    spec = additions.with_containers(spec, given, container_names(given) - container_names(asked))
    spec = replace(
        spec,
        priority=given.priority,
        preemption_policy=given.preemption_policy,
        tolerations=with_default_tolerations(spec.tolerations),
    )
    if not additions.are_steered_alike(template, asked):
        return spec
    return replace(additions.with_steering(spec, leader, asked), overhead=given.overhead)
