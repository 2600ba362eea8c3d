"""A template that the input no longer states, read back from a pod that was made from it."""

from collections.abc import Container
from typing import TypeVar

from msgspec.structs import replace

from moorage.api.meta import ObjectMeta
from moorage.api.pod import Pod, PodAffinity, PodAffinityTerm, PodTemplate, TopologySpreadConstraint

Selecting = TypeVar("Selecting", PodAffinityTerm, TopologySpreadConstraint)


def template_behind(pod: Pod, like: PodTemplate, own_labels: Container[str] = ()) -> PodTemplate:
    """Less what admission would refuse to add twice. `like` is a later template of the same workload.

    `own_labels` are those that its controller gives each pod. They go, and so do the required terms that name them.
    """

    def is_own(term: PodAffinityTerm) -> bool:
        named = term.label_selector.match_expressions if term.label_selector else ()
        return bool(named) and all(each.key in own_labels for each in named) and term not in stated

    def side(given: PodAffinity) -> PodAffinity:
        return PodAffinity(
            tuple(term for term in map(_unmerged, given.required) if not is_own(term)),
            tuple(replace(each, pod_affinity_term=_unmerged(each.pod_affinity_term)) for each in given.preferred),
        )

    stated = (*like.spec.affinity.pod_affinity.required, *like.spec.affinity.pod_anti_affinity.required)
    affinity = pod.spec.affinity
    spec = replace(
        pod.spec,
        node_name=pod.spec.node_name if pod.spec.node_name == like.spec.node_name else "",
        priority=None,
        preemption_policy=None,
        affinity=replace(
            affinity, pod_affinity=side(affinity.pod_affinity), pod_anti_affinity=side(affinity.pod_anti_affinity)
        ),
        topology_spread_constraints=tuple(map(_unmerged, pod.spec.topology_spread_constraints)),
    )
    labels = {key: value for key, value in pod.metadata.labels.items() if key not in own_labels}
    return PodTemplate(ObjectMeta(labels=labels, annotations=pod.metadata.annotations), spec)


def _unmerged(term: Selecting) -> Selecting:
    """Without the pod's own values for `matchLabelKeys` and `mismatchLabelKeys`."""
    keys, selector = term.match_label_keys + getattr(term, "mismatch_label_keys", ()), term.label_selector
    if not keys or selector is None:
        return term
    labels = {key: value for key, value in selector.match_labels.items() if key not in keys}
    expressions = tuple(each for each in selector.match_expressions if each.key not in keys)
    return replace(term, label_selector=replace(selector, match_labels=labels, match_expressions=expressions))
