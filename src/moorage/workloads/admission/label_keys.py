"""`matchLabelKeys` and `mismatchLabelKeys`: a pod's own label values, written into its selectors."""

from typing import TypeVar

from msgspec.structs import replace

from moorage.api.meta import Labels
from moorage.api.pod import PodAffinity, PodAffinityTerm, PodSpec, TopologySpreadConstraint
from moorage.api.selectors import LabelSelector, LabelSelectorRequirement, compile_selector
from moorage.workloads.errors import NotAdmitted

Selecting = TypeVar("Selecting", PodAffinityTerm, TopologySpreadConstraint)
_NO_AFFINITY = PodSpec().affinity


def affinity_terms(spec: PodSpec) -> list[PodAffinityTerm]:
    terms: list[PodAffinityTerm] = []
    for side in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
        terms += side.required
        for weighted in side.preferred:
            terms.append(weighted.pod_affinity_term)
    return terms


def named_by(spec: PodSpec) -> list[str]:
    keys: list[str] = []
    for term in () if spec.affinity is _NO_AFFINITY else affinity_terms(spec):
        keys += term.match_label_keys + term.mismatch_label_keys
    for constraint in spec.topology_spread_constraints:
        keys += constraint.match_label_keys
    return keys


class Merger:
    """Pods that share a spec and agree on the named labels share the merged spec too."""

    def __init__(self) -> None:
        self._merged: dict[tuple[object, ...], PodSpec] = {}

    def merge(self, spec: PodSpec, labels: Labels) -> PodSpec:
        """`spec` must outlive the merger, which knows it by its id."""
        key = (id(spec), *map(labels.get, named_by(spec)))
        if key not in self._merged:
            self._merged[key] = _merged_spec(spec, labels)
        return self._merged[key]


def _merged_spec(spec: PodSpec, labels: Labels) -> PodSpec:
    affinity = replace(
        spec.affinity,
        pod_affinity=_merged_side(spec.affinity.pod_affinity, labels, "spec.affinity.podAffinity"),
        pod_anti_affinity=_merged_side(spec.affinity.pod_anti_affinity, labels, "spec.affinity.podAntiAffinity"),
    )
    constraints = tuple(
        _merged(constraint, (), labels, f"spec.topologySpreadConstraints[{index}]")
        for index, constraint in enumerate(spec.topology_spread_constraints)
    )
    return replace(spec, affinity=affinity, topology_spread_constraints=constraints)


def _merged_side(side: PodAffinity, labels: Labels, path: str) -> PodAffinity:
    def merged(term: PodAffinityTerm) -> PodAffinityTerm:
        for key in term.match_label_keys:
            if key in term.mismatch_label_keys:
                raise NotAdmitted(f'{path}: "{key}" exists in both matchLabelKeys and mismatchLabelKeys', invalid=True)
        return _merged(term, term.mismatch_label_keys, labels, path)

    return PodAffinity(
        tuple(map(merged, side.required)),
        tuple(replace(each, pod_affinity_term=merged(each.pod_affinity_term)) for each in side.preferred),
    )


def _merged(term: Selecting, mismatch_keys: tuple[str, ...], labels: Labels, path: str) -> Selecting:
    if not term.match_label_keys and not mismatch_keys:
        return term
    return replace(
        term, label_selector=_narrowed(term.label_selector, term.match_label_keys, mismatch_keys, labels, path)
    )


def _narrowed(
    selector: LabelSelector | None,
    match_keys: tuple[str, ...],
    mismatch_keys: tuple[str, ...],
    labels: Labels,
    path: str,
) -> LabelSelector:
    if selector is None:
        field = "matchLabelKeys" if match_keys else "mismatchLabelKeys"
        raise NotAdmitted(
            f"{path}.{field}: Forbidden: must not be specified when labelSelector is not set", invalid=True
        )
    added = [LabelSelectorRequirement(key, "In", (labels[key],)) for key in match_keys if key in labels]
    selected = {requirement.key for requirement in compile_selector(selector)}
    for each in added:
        if each.key in selected:
            raise NotAdmitted(f'{path}: "{each.key}" exists in both matchLabelKeys and labelSelector', invalid=True)
    added += [LabelSelectorRequirement(key, "NotIn", (labels[key],)) for key in mismatch_keys if key in labels]
    return LabelSelector(selector.match_labels, (*selector.match_expressions, *added))
