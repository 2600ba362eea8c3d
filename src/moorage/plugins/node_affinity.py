"""Node selectors and node affinity, the pod's own and the profile's."""

from collections.abc import Hashable, Iterator

import numpy as np

from moorage.api.config.arguments import NodeAffinityArgs
from moorage.api.selectors import NodeSelector, Requirement, Selector
from moorage.framework.filters import Filter, FixedFilter, Scorer
from moorage.framework.internal_plugin import InternalPlugin, Setup
from moorage.framework.plugin import Refusal, Rejection
from moorage.plugins.relative_scorer import RelativeScorer
from moorage.state.arrays import Mask, Numbers, read_only
from moorage.state.pods import PodRecord
from moorage.state.traits import NodeChoice
from moorage.state.views import ClusterView


def chosen_nodes(cluster: ClusterView, choice: NodeChoice) -> Mask:
    return cluster.derived(
        choice, lambda: read_only(cluster.with_labels(choice.labels) & cluster.matching(choice.terms))
    )


def labels_read(choice: NodeChoice) -> set[str]:
    terms = choice.terms.node_selector_terms if choice.terms else ()
    return {each.key for each in choice.labels} | {each.key for term in terms for each in term.match_expressions}


def _named_nodes(selector: NodeSelector | None) -> frozenset[str] | None:
    """The only nodes that can match, if every term names one."""
    names: set[str] = set()
    for term in selector.node_selector_terms if selector else ():
        named = [frozenset(field.values) for field in term.match_fields if field.operator == "In"]
        if not named:
            return None
        names |= frozenset.intersection(*named)
    return frozenset(names) if selector and selector.node_selector_terms else None


class NodeAffinity(InternalPlugin):
    name = "NodeAffinity"
    reads_only_rules = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._added = setup.profile.args(NodeAffinityArgs).added_affinity

    def room_key(self, pod: PodRecord) -> Hashable | None:
        return pod.traits.node_choice

    def pre_filter(self, pod: PodRecord) -> Filter | Refusal | None:
        cluster, choice, enforced = self.cluster, pod.traits.node_choice, self._added.required
        if not choice.labels and choice.terms is None and enforced is None:
            return None
        named = _named_nodes(choice.terms)
        if named is not None and not named:
            return Refusal("pod affinity terms conflict")
        rejections = [
            Rejection(~cluster.matching(enforced), "node(s) didn't match scheduler-enforced node affinity"),
            Rejection(~chosen_nodes(cluster, choice), "node(s) didn't match Pod's node affinity/selector"),
        ]
        labels = labels_read(choice) | labels_read(NodeChoice(Selector(), enforced))
        result = FixedFilter((choice, enforced), rejections, lambda row: self._details(choice, row), labels)
        if named is not None:
            result.named_nodes = cluster.by_name().accepted_by(Requirement("", "In", named))
        return result

    def pre_score(self, pod: PodRecord) -> Scorer | None:
        terms = self._added.preferred + pod.traits.preferred_nodes
        if not terms:
            return None

        def weigh() -> Numbers:
            raw = np.zeros(self.cluster.node_count)
            for term in terms:
                raw[self.cluster.matching_term(term.preference)] += term.weight
            return read_only(raw)

        return RelativeScorer(self.cluster.derived((self.name, terms), weigh))

    def _details(self, choice: NodeChoice, row: int) -> Iterator[str]:
        labels = self.cluster.node(row).labels
        for requirement in sorted(choice.labels):
            if not requirement.accepts(value := labels.get(requirement.key)):
                yield (
                    f"lacks the label {requirement}"
                    if value is None
                    else f"has {requirement.key}={value}, not {requirement}"
                )
        for whose, selector in (("pod's", choice.terms), ("profile's", self._added.required)):
            if not self.cluster.matching(selector)[row]:
                yield f"does not match the {whose} node affinity ({selector})"
