"""Who is where: counts of placed pods by selector, by affinity term and by mark.

Pods that have something in common form a crowd, which knows how many of them are on each node. A tally adds up some
crowds by domain. It is built from them when first asked for, and from then on each placement updates only the tallies
of the pod's own crowds.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from moorage.api.policy import NAMESPACE_NAME
from moorage.state.marks import Mark
from moorage.state.partition import Partition, Tally
from moorage.state.selector_index import SelectorIndex
from moorage.state.traits import PodMatcher, Term


class Crowd:
    __slots__ = ("key", "members", "rows", "tallies")

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.members = 0
        """Pending pods count here too: a crowd lasts while any known pod belongs to it."""
        self.rows: dict[int, int] = {}
        self.tallies: list[tuple[Tally, int]] = []

    def add(self, row: int, pods: int) -> None:
        if left := self.rows.get(row, 0) + pods:
            self.rows[row] = left
        else:
            del self.rows[row]
        for tally, weight in self.tallies:
            tally.add(row, pods, weight)


class LabelGroup(Crowd):
    """Pods that no selector can tell apart."""

    __slots__ = ("labels", "namespace", "terminating", "terms")

    def __init__(self, key: Hashable, namespace: str, labels: Mapping[str, str], terminating: bool) -> None:
        super().__init__(key)
        self.namespace = namespace
        self.labels = labels
        self.terminating = terminating
        self.terms: frozenset[Carriers] | None = None
        """The terms that select these pods; None when that must be worked out again."""


class Carriers(Crowd):
    """Pods that carry the same affinity term."""

    __slots__ = ("term",)

    def __init__(self, term: Term) -> None:
        super().__init__(term)
        self.term = term


class Selection(NamedTuple):
    """The pods that all these matchers select."""

    matchers: tuple[PodMatcher, ...]
    with_terminating: bool = True


class Census:
    """Every tally that it has handed out follows each placement, until the epoch ends."""

    def __init__(self) -> None:
        self._namespace_labels: dict[str, Mapping[str, str]] = {}
        self._label_groups: dict[Hashable, LabelGroup] = {}
        self._label_groups_by_label: dict[str, dict[str, set[LabelGroup]]] = {}
        self._label_groups_by_namespace: dict[str, set[LabelGroup]] = {}
        self._carriers: dict[Term, Carriers] = {}
        self._carrier_index: SelectorIndex[Carriers] = SelectorIndex()
        self._marked: dict[Hashable, Crowd] = {}
        self._tallies: dict[Hashable, Tally] = {}
        self._tally_index: SelectorIndex[tuple[Selection, Tally]] = SelectorIndex()
        self._tallied: set[Crowd] = set()

    # Membership

    def join_label_group(self, namespace: str, labels: Mapping[str, str], terminating: bool) -> LabelGroup:
        key = (namespace, terminating, *labels, *labels.values())
        label_group = self._label_groups.get(key) or self._new_label_group(
            LabelGroup(key, namespace, labels, terminating)
        )
        label_group.members += 1
        return label_group

    def join_carriers(self, term: Term) -> Carriers:
        carriers = self._carriers.get(term)
        if carriers is None:
            carriers = self._carriers[term] = Carriers(term)
            self._carrier_index.add(carriers, term.matcher.selector, term.matcher.only_namespace)
            self._doubt_terms(self._selected_by(term.matcher))
        carriers.members += 1
        return carriers

    def join_marked(self, mark: Mark) -> Crowd:
        crowd = self._marked_crowd(mark)
        crowd.members += 1
        return crowd

    def leave(self, crowd: Crowd) -> None:
        crowd.members -= 1
        if crowd.members:
            return
        if isinstance(crowd, LabelGroup):
            self._drop_label_group(crowd)
        elif isinstance(crowd, Carriers):
            del self._carriers[crowd.term]
            self._carrier_index.discard(crowd)
            self._doubt_terms(self._selected_by(crowd.term.matcher))
        elif not crowd.tallies:
            del self._marked[crowd.key]

    # Matching

    def set_namespace_labels(self, namespace: str, labels: Mapping[str, str] | None) -> bool:
        """Returns whether they changed, in which case no tally can be trusted."""
        before = self._labels_of(namespace)
        if labels is None:
            self._namespace_labels.pop(namespace, None)
        else:
            self._namespace_labels[namespace] = {**labels, NAMESPACE_NAME: namespace}
        changed = before != self._labels_of(namespace)
        if changed:
            self._doubt_terms(self._label_groups_by_namespace.get(namespace, ()))
        return changed

    def matches(self, matcher: PodMatcher, label_group: LabelGroup) -> bool:
        return matcher.matches(label_group.namespace, self._labels_of(label_group.namespace), label_group.labels)

    def selects(self, selection: Selection, label_group: LabelGroup) -> bool:
        if label_group.terminating and not selection.with_terminating:
            return False
        return all(self.matches(matcher, label_group) for matcher in selection.matchers)

    def terms_selecting(self, label_group: LabelGroup) -> frozenset[Carriers]:
        if label_group.terms is None:
            candidates = self._carrier_index.candidates(label_group.namespace, label_group.labels)
            label_group.terms = frozenset([each for each in candidates if self.matches(each.term.matcher, label_group)])
        return label_group.terms

    def rows_marked(self, mark: Mark) -> Collection[int]:
        crowd = self._marked.get(mark)
        return crowd.rows.keys() if crowd else ()

    # Tallies

    def count_selected(self, selection: Selection, partition: Partition) -> Tally:
        tally = self._tallies.get((selection, partition))
        if tally is None:
            first = selection.matchers[0]
            label_groups = [(each, 1) for each in self._candidates(first) if self.selects(selection, each)]
            tally = self._new_tally((selection, partition), partition, label_groups)
            self._tally_index.add((selection, tally), first.selector, first.only_namespace)
        return tally

    def count_carriers(self, weighted: frozenset[tuple[Carriers, int]], partition: Partition) -> Tally:
        return self._tallies.get((weighted, partition)) or self._new_tally((weighted, partition), partition, weighted)

    def count_marked(self, marks: frozenset[Mark], partition: Partition) -> Tally:
        crowds = ((self._marked_crowd(mark), 1) for mark in marks)
        return self._tallies.get((marks, partition)) or self._new_tally((marks, partition), partition, crowds)

    @property
    def tally_count(self) -> int:
        return len(self._tallies)

    def forget_tallies(self) -> None:
        if not self._tallies:
            return
        for crowd in self._tallied:
            crowd.tallies.clear()
            if not crowd.members and self._marked.get(crowd.key) is crowd:
                del self._marked[crowd.key]
        self._tallied, self._tallies, self._tally_index = set(), {}, SelectorIndex()

    def _new_tally(self, key: Hashable, partition: Partition, crowds: Iterable[tuple[Crowd, int]]) -> Tally:
        tally = self._tallies[key] = Tally(partition)
        for crowd, weight in crowds:
            self._subscribe(tally, crowd, weight)
        return tally

    def _subscribe(self, tally: Tally, crowd: Crowd, weight: int) -> None:
        crowd.tallies.append((tally, weight))
        self._tallied.add(crowd)
        for row, pods in crowd.rows.items():
            tally.add(row, pods, weight)

    # Indexes

    def _labels_of(self, namespace: str) -> Mapping[str, str]:
        return self._namespace_labels.get(namespace) or {NAMESPACE_NAME: namespace}

    def _marked_crowd(self, mark: Mark) -> Crowd:
        return self._marked.get(mark) or self._marked.setdefault(mark, Crowd(mark))

    def _new_label_group(self, label_group: LabelGroup) -> LabelGroup:
        self._label_groups[label_group.key] = label_group
        self._label_groups_by_namespace.setdefault(label_group.namespace, set()).add(label_group)
        for key, value in label_group.labels.items():
            self._label_groups_by_label.setdefault(key, {}).setdefault(value, set()).add(label_group)
        for selection, tally in self._tally_index.candidates(label_group.namespace, label_group.labels):
            if self.selects(selection, label_group):
                self._subscribe(tally, label_group, 1)
        return label_group

    def _drop_label_group(self, label_group: LabelGroup) -> None:
        del self._label_groups[label_group.key]
        self._tallied.discard(label_group)
        _unfile(self._label_groups_by_namespace, label_group.namespace, label_group)
        for key, value in label_group.labels.items():
            _unfile(self._label_groups_by_label[key], value, label_group)
            if not self._label_groups_by_label[key]:
                del self._label_groups_by_label[key]

    def _candidates(self, matcher: PodMatcher) -> Iterable[LabelGroup]:
        """A superset of the label groups that the matcher selects: the shortest list that some index offers."""
        options: list[list[set[LabelGroup]]] = []
        if (namespace := matcher.only_namespace) is not None:
            options.append([self._label_groups_by_namespace.get(namespace, set())])
        for requirement in matcher.selector:
            by_value = self._label_groups_by_label.get(requirement.key, {})
            if requirement.operator == "In":
                options.append([by_value[value] for value in requirement.values if value in by_value])
            elif requirement.operator == "Exists":
                options.append(list(by_value.values()))
        if not options:
            return self._label_groups.values()
        return set().union(*min(options, key=lambda sets: sum(map(len, sets))))

    def _selected_by(self, matcher: PodMatcher) -> Iterable[LabelGroup]:
        return (each for each in self._candidates(matcher) if each.terms is not None and self.matches(matcher, each))

    @staticmethod
    def _doubt_terms(label_groups: Iterable[LabelGroup]) -> None:
        for label_group in label_groups:
            label_group.terms = None


def _unfile(index: dict[str, set[LabelGroup]], key: str, label_group: LabelGroup) -> None:
    index[key].remove(label_group)
    if not index[key]:
        del index[key]
