"""What admission added to one pod, carried over to another that it has yet to see."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from moorage.api.gangs import jobset, kueue
from moorage.api.names import is_extended
from moorage.api.node import HOSTNAME, Toleration
from moorage.api.pod import Container, Pod, PodAffinity, PodAffinityTerm, PodSpec, Resources, TopologySpreadConstraint
from moorage.api.selectors import compile_selector
from moorage.workloads.admission.defaults import filled, map_containers

Rule = TypeVar("Rule", PodAffinityTerm, TopologySpreadConstraint)


def with_containers(spec: PodSpec, model: PodSpec, names: set[str]) -> PodSpec:
    """With the model's containers of these names, unless it has its own."""
    if not (names := names - container_names(spec)):
        return spec

    def joined(own: tuple[Container, ...], given: tuple[Container, ...]) -> tuple[Container, ...]:
        # The order of init containers counts: a sidecar runs beside those that follow it.
        first_own = next((index for index, each in enumerate(given) if each.name not in names), 0)
        before, after = (
            [each for each in part if each.name in names] for part in (given[:first_own], given[first_own:])
        )
        return (*before, *own, *after)

    return replace(
        spec,
        containers=joined(spec.containers, model.containers),
        init_containers=joined(spec.init_containers, model.init_containers),
    )


def with_resources(spec: PodSpec, model: PodSpec, asked: PodSpec) -> PodSpec:
    """With the requests and limits that the model's containers got where `asked` left them out."""
    stated = {each.name: each.resources for each in asked.containers + asked.init_containers}
    got = {each.name: each.resources for each in model.containers + model.init_containers if each.name in stated}

    def defaults(side: str, container: str) -> dict[str, int]:
        """Its namesake knows best what becomes of a resource that neither states."""
        amounts = {
            name: amount
            for other in sorted(got, key=lambda other: other == container)
            for name, amount in getattr(got[other], side).items()
            if name not in getattr(stated[other], side) and not is_extended(name)
        }
        return {
            name: each
            for name, each in amounts.items()
            if container not in got or name in getattr(got[container], side)
        }

    def fill(container: Container) -> Container:
        requests = filled(container.resources.requests, defaults("requests", container.name))
        limits = {
            name: each for name, each in defaults("limits", container.name).items() if each >= requests.get(name, 0)
        }
        own = container.resources
        return replace(container, resources=Resources(requests, filled(own.limits, limits), own.claims))

    return map_containers(spec, fill)


def with_tolerations(spec: PodSpec, model: PodSpec, asked: PodSpec, *, is_hopeful: bool = False) -> PodSpec:
    """ExtendedResourceToleration follows each pod's own requests, and a model without any cannot show whether it is on.

    It is then taken for on only if `is_hopeful`.
    """
    own, wanted = _extended_resources(asked), _extended_resources(spec)
    automatic = {name: Toleration(name, "Exists", effect="NoSchedule") for name in sorted(own | wanted)}
    added = [each for each in model.tolerations if each not in (*asked.tolerations, *automatic.values())]
    telling = [name for name in own if automatic[name] not in asked.tolerations]
    if (telling or is_hopeful) and all(automatic[name] in model.tolerations for name in own):
        added += [each for name, each in automatic.items() if name in wanted]
    return replace(spec, tolerations=(*spec.tolerations, *_missing(added, spec.tolerations)))


def are_steered_alike(spec: PodSpec, asked: PodSpec) -> bool:
    """Pods that differ in their devices or their runtime may well be sent to different nodes."""
    return (_extended_resources(asked), asked.runtime_class_name) == (
        _extended_resources(spec),
        spec.runtime_class_name,
    )


def with_steering(spec: PodSpec, model: Pod, asked: PodSpec) -> PodSpec:
    """With the node selector and node affinity that the model got."""
    selected = {key: value for key, value in shared_selector(model).items() if key not in asked.node_selector}
    affinity = spec.affinity
    if asked.affinity.node_affinity == affinity.node_affinity and not model.is_daemon:
        affinity = replace(affinity, node_affinity=model.spec.affinity.node_affinity)
    return replace(spec, node_selector=selected | spec.node_selector, affinity=affinity)


def with_rules_among_pods(spec: PodSpec, pod: Pod, model: Pod, asked: PodSpec) -> PodSpec:
    """With the spread constraints and pod affinities that the model got, unless they were cut to its own labels."""

    def is_general(rule: PodAffinityTerm | TopologySpreadConstraint) -> bool:
        selector = compile_selector(rule.label_selector)
        return selector.matches(pod.metadata.labels) == selector.matches(model.metadata.labels)

    def joined(own: PodAffinity, got: PodAffinity, stated: PodAffinity) -> PodAffinity:
        known = [
            _as_written(term)
            for each in (own, stated)
            for term in (*each.required, *(weighted.pod_affinity_term for weighted in each.preferred))
        ]
        required = (term for term in map(_as_written, got.required) if term not in known and is_general(term))
        preferred = (
            replace(each, pod_affinity_term=term)
            for each in got.preferred
            if (term := _as_written(each.pod_affinity_term)) not in known and is_general(term)
        )
        return PodAffinity((*own.required, *required), (*own.preferred, *preferred))

    own, got, stated = spec.affinity, model.spec.affinity, asked.affinity
    affinity = replace(
        own,
        pod_affinity=joined(own.pod_affinity, got.pod_affinity, stated.pod_affinity),
        pod_anti_affinity=joined(own.pod_anti_affinity, got.pod_anti_affinity, stated.pod_anti_affinity),
    )
    keys = {each.topology_key for each in spec.topology_spread_constraints + asked.topology_spread_constraints}
    spreads = (
        each
        for each in map(_as_written, model.spec.topology_spread_constraints)
        if each.topology_key not in keys and is_general(each)
    )
    return replace(spec, affinity=affinity, topology_spread_constraints=(*spec.topology_spread_constraints, *spreads))


def _as_written(rule: Rule) -> Rule:
    """Before the server put the pod's values for `matchLabelKeys` into the selector."""
    keys = (*rule.match_label_keys, *(rule.mismatch_label_keys if isinstance(rule, PodAffinityTerm) else ()))
    if not keys or (selector := rule.label_selector) is None:
        return rule
    kept = tuple(each for each in selector.match_expressions if each.key not in keys)
    return replace(rule, label_selector=replace(selector, match_expressions=kept))


def with_claims(spec: PodSpec, model: PodSpec, asked: PodSpec, is_shared: Callable[[str], bool]) -> PodSpec:
    """With the claims that the model got and that are for many pods. Any other may have been made for it alone."""
    names = {each.name for each in spec.volumes + asked.volumes}
    added = [
        each
        for each in model.volumes
        if each.persistent_volume_claim
        and each.name not in names
        and is_shared(each.persistent_volume_claim.claim_name)
    ]
    return replace(spec, volumes=(*spec.volumes, *added)) if added else spec


def shared_selector(pod: Pod) -> dict[str, str]:
    """Kueue gives each pod a selector of its own, and JobSet each Job that has a domain to itself."""
    if kueue.is_managed(pod):
        return {}
    own = HOSTNAME, jobset.exclusive_label_of(pod)
    return {key: value for key, value in pod.spec.node_selector.items() if key not in own}


def container_names(spec: PodSpec) -> set[str]:
    return {each.name for each in spec.containers + spec.init_containers}


def _missing(added: Sequence[Toleration], own: Sequence[Toleration]) -> list[Toleration]:
    covered = {(each.key, each.effect) for each in own if each.operator == "Exists"}
    return [each for each in added if each not in own and (each.key, each.effect) not in covered]


def _extended_resources(spec: PodSpec) -> set[str]:
    containers = spec.containers + spec.init_containers
    return {name for each in containers for name in each.resources.requests if is_extended(name)}
