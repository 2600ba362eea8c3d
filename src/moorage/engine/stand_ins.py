"""What a gang's members that do not exist yet will be like, once admission has seen them."""

from collections.abc import Callable

from msgspec.structs import replace

from moorage.api.gangs import kueue
from moorage.api.gangs.model import Followers
from moorage.api.names import is_extended
from moorage.api.node import HOSTNAME, Toleration
from moorage.api.pod import Container, Pod, PodSpec, Resources
from moorage.workloads.admission.defaults import filled, with_default_tolerations, with_defaults


def foresee(followers: Followers, leader: Pod, follower: Pod | None) -> Callable[[int], Pod]:
    """From a rank, the pod to expect. One that has come already is the best model, and otherwise the leader is."""
    template = followers.make(1).spec
    if follower and _are_of_one_group(leader, follower, followers.revision_label):
        spec = _like(follower, template)
    else:
        spec = _admitted_like(leader, with_defaults(followers.leader_template), with_defaults(template))

    def expect(rank: int) -> Pod:
        made = followers.make(rank)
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
        node_selector=_shared_selector(model) | template.node_selector,
        affinity=replace(template.affinity, node_affinity=spec.affinity.node_affinity),
        volumes=template.volumes,
        scheduling_gates=(),
    )


def _admitted_like(leader: Pod, asked: PodSpec, template: PodSpec) -> PodSpec:
    """The template, with what the leader has beyond what was `asked` for it."""
    given = leader.spec
    own, wanted = _extended_resources(asked), _extended_resources(template)
    automatic = {name: Toleration(name, "Exists", effect="NoSchedule") for name in sorted(own | wanted)}
    added = [each for each in given.tolerations if each not in (*asked.tolerations, *automatic.values())]
    # ExtendedResourceToleration follows each pod's own requests. A leader without any cannot show that it is off,
    # and to take it for off would keep the leader waiting for ever.
    if all(automatic[name] in given.tolerations for name in own):
        added += [each for name, each in automatic.items() if name in wanted]
    spec = replace(
        template,
        priority=given.priority,
        preemption_policy=given.preemption_policy,
        tolerations=with_default_tolerations((*template.tolerations, *added)),
        containers=_containers_like(given.containers, asked.containers, template.containers),
        init_containers=_containers_like(given.init_containers, asked.init_containers, template.init_containers),
    )
    if (own, asked.runtime_class_name) != (wanted, template.runtime_class_name):
        return spec  # Pods that are so unlike may well be steered to different nodes.
    selected = {key: value for key, value in _shared_selector(leader).items() if key not in asked.node_selector}
    affinity = template.affinity
    if asked.affinity.node_affinity == affinity.node_affinity:
        affinity = replace(affinity, node_affinity=given.affinity.node_affinity)
    return replace(spec, overhead=given.overhead, node_selector=selected | template.node_selector, affinity=affinity)


def _containers_like(
    given: tuple[Container, ...], asked: tuple[Container, ...], templates: tuple[Container, ...]
) -> tuple[Container, ...]:
    """The templates with a LimitRange's default requests, and then the injected containers."""
    stated = {each.name: each.resources.requests for each in asked}
    defaults = {
        name: amount
        for each in given
        if each.name in stated
        for name, amount in each.resources.requests.items()
        if name not in stated[each.name] and not is_extended(name)
    }
    known = stated.keys() | {each.name for each in templates}
    own = (
        replace(each, resources=Resources(filled(each.resources.requests, defaults), each.resources.limits))
        for each in templates
    )
    return (*own, *(each for each in given if each.name not in known))


def _shared_selector(pod: Pod) -> dict[str, str]:
    """Kueue gives each pod a selector of its own."""
    if kueue.is_managed(pod):
        return {}
    return {key: value for key, value in pod.spec.node_selector.items() if key != HOSTNAME}


def _extended_resources(spec: PodSpec) -> set[str]:
    containers = spec.containers + spec.init_containers
    return {name for each in containers for name in each.resources.requests if is_extended(name)}
