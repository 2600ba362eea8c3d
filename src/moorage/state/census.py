"""Who is where: counts of placed pods by selector, by affinity term and by mark.

Pods that have something in common form a crowd, which knows how many of them are on each node. A tally adds up some
crowds by domain. It is built from them when first asked for, and from then on each placement updates only the tallies
of the pod's own crowds. Crowds outlive every change to the nodes, so NumPy alone makes a tally again after one.

"Every tenant but mine" would put each pod in every other tenant's tally. So a selector with `NotIn` is counted as every
tenant, which all share, less mine.
"""

from collections.abc import Collection, Container, Hashable, Iterable, Mapping
from itertools import islice
from typing import NamedTuple, TypeVar

from moorage.api.policy import NAMESPACE_NAME
from moorage.api.selectors import Selector
from moorage.state.marks import Mark
from moorage.state.partition import Partition, RunningTally, SignedTally, Tally
from moorage.state.selector_index import Scope, SelectorIndex, scopes_of
from moorage.state.traits import PodMatcher, Term

Key = TypeVar("Key")
Filed = TypeVar("Filed")
_MOST_EXCLUSIONS = 3


class Crowd:
    __slots__ = ("_arrivals", "_rows", "key", "members", "tallies")

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.members = 0
        """Pending pods count here too: a crowd lasts while any known pod belongs to it."""
        self.tallies: dict[RunningTally, int] = {}
        self._rows: dict[int, int] = {}
        self._arrivals: list[int] = []

    @property
    def rows(self) -> dict[int, int]:
        """How many of its pods each node has. That is seldom read, so arrivals are counted only then."""
        rows = self._rows
        for row in self._arrivals:
            rows[row] = rows.get(row, 0) + 1
        self._arrivals.clear()
        return rows

    def add(self, row: int, pods: int) -> None:
        if pods == 1:
            self._arrivals.append(row)
        else:
            self._count(row, pods)
        for tally, weight in self.tallies.items():
            tally.add(row, pods, weight)

    def _count(self, row: int, pods: int) -> None:
        rows = self.rows if self._arrivals else self._rows
        if left := rows.get(row, 0) + pods:
            rows[row] = left
        else:
            del rows[row]


class LabelGroup(Crowd):
    """Pods that no selector can tell apart."""

    __slots__ = ("labels", "namespace", "terminating", "terms", "within")

    def __init__(self, key: Hashable, namespace: str, labels: Mapping[str, str], terminating: bool) -> None:
        super().__init__(key)
        self.namespace = namespace
        self.labels = labels
        self.terminating = terminating
        self.terms: frozenset[Carriers] | None = None
        """The terms that select these pods; None when that must be worked out again."""
        self.within: list[Crowd] = []
        """The crowds of the selections that take it in. It is tallied through those."""

    def add(self, row: int, pods: int) -> None:
        if pods == 1:
            self._arrivals.append(row)
        else:
            self._count(row, pods)
        for crowd in self.within:
            crowd.add(row, pods)


class Carriers(Crowd):
    """Pods that carry the same affinity term, or the same part of one that has `NotIn`."""

    __slots__ = ("is_part", "sign", "term")

    def __init__(self, term: Term, sign: int, is_part: bool) -> None:
        super().__init__((term, sign, is_part))
        self.term, self.sign, self.is_part = term, sign, is_part


def carries_any(crowds: Iterable[Crowd], among: Container[Carriers]) -> bool:
    """Whether a pod of these crowds carries a whole term, of those whose parts select some other pod."""
    return sum([each.sign for each in crowds if isinstance(each, Carriers) and each in among]) > 0


def _signed_parts(matcher: PodMatcher) -> list[tuple[PodMatcher, int]]:
    """Matchers without `NotIn`. The signs of those that select a pod add up to 1 if this one does, and else to 0."""
    exclusions = [each for each in matcher.selector if each.operator == "NotIn"]
    if not 0 < len(exclusions) <= _MOST_EXCLUSIONS:
        return [(matcher, 1)]
    parts = [(matcher.selector.difference(exclusions), 1)]
    for each in exclusions:
        parts += [(part | {each._replace(operator="In")}, -sign) for part, sign in parts]
    return [(matcher._replace(selector=Selector(part)), sign) for part, sign in parts]


class Selection(NamedTuple):
    """The pods that all these matchers select."""

    matchers: tuple[PodMatcher, ...]
    with_terminating: bool = True


class Census:
    """Every tally that it has handed out follows each placement, until it is told to forget that one."""

    def __init__(self) -> None:
        self._namespace_labels: dict[str, Mapping[str, str]] = {}
        self._namespaces_by_label: dict[tuple[str, str], set[str]] = {}
        self._label_groups: dict[Hashable, LabelGroup] = {}
        self._label_groups_by_label: dict[str, dict[str, set[LabelGroup]]] = {}
        self._label_groups_by_namespace: dict[str, set[LabelGroup]] = {}
        self._carriers: dict[Hashable, Carriers] = {}
        self._carrier_index: SelectorIndex[Carriers] = SelectorIndex()
        self._marked: dict[Hashable, Crowd] = {}
        self._selected: dict[Selection, Crowd] = {}
        self._selection_index: SelectorIndex[Selection] = SelectorIndex()
        self._within_some: set[LabelGroup] = set()
        self._tallies: dict[Hashable, RunningTally] = {}
        self._sources: dict[Partition, dict[Hashable, list[Crowd]]] = {}
        """By the key of each tally, the crowds that it adds up."""

    # Membership

    def join_label_group(self, namespace: str, labels: Mapping[str, str], terminating: bool) -> LabelGroup:
        key = (namespace, terminating, *labels, *labels.values())
        label_group = self._label_groups.get(key) or self._new_label_group(
            LabelGroup(key, namespace, labels, terminating)
        )
        label_group.members += 1
        return label_group

    def join_carriers(self, term: Term) -> list[Carriers]:
        if whole := self._carriers.get((term, 1, False)):
            whole.members += 1
            return [whole]
        parts = _signed_parts(term.matcher)
        if len(parts) == 1:
            return [self._join_carriers(term, 1, False)]
        return [self._join_carriers(term._replace(matcher=part), sign, True) for part, sign in parts]

    def _join_carriers(self, term: Term, sign: int, is_part: bool) -> Carriers:
        carriers = self._carriers.get((term, sign, is_part))
        if carriers is None:
            carriers = Carriers(term, sign, is_part)
            self._carriers[carriers.key] = carriers
            self._carrier_index.add_matcher(carriers, term.matcher)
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
            del self._carriers[crowd.key]
            self._carrier_index.discard(crowd)
            self._doubt_terms(self._selected_by(crowd.term.matcher))
        elif not crowd.tallies:
            del self._marked[crowd.key]

    # Matching

    def set_namespace_labels(self, namespace: str, labels: Mapping[str, str] | None) -> bool:
        """Returns whether they changed."""
        before = self.namespace_labels(namespace)
        if labels is None:
            self._namespace_labels.pop(namespace, None)
        else:
            self._namespace_labels[namespace] = {**labels, NAMESPACE_NAME: namespace}
        after = self.namespace_labels(namespace)
        if changed := before != after:
            for label in before.items() - after.items():
                _unfile(self._namespaces_by_label, label, namespace)
            for label in after.items() - before.items():
                self._namespaces_by_label.setdefault(label, set()).add(namespace)
            for label_group in self._label_groups_by_namespace.get(namespace, ()):
                label_group.terms = None
                self._reselect(label_group)
        return changed

    def matches(self, matcher: PodMatcher, label_group: LabelGroup) -> bool:
        return matcher.matches(label_group.namespace, self.namespace_labels(label_group.namespace), label_group.labels)

    def selects(self, selection: Selection, label_group: LabelGroup) -> bool:
        if label_group.terminating and not selection.with_terminating:
            return False
        return all(self.matches(matcher, label_group) for matcher in selection.matchers)

    def terms_selecting(self, label_group: LabelGroup) -> frozenset[Carriers]:
        if label_group.terms is None:
            candidates = self._filed_for(label_group, self._carrier_index)
            label_group.terms = frozenset([each for each in candidates if self.matches(each.term.matcher, label_group)])
        return label_group.terms

    def rows_marked(self, mark: Mark) -> Collection[int]:
        crowd = self._marked.get(mark)
        return crowd.rows.keys() if crowd else ()

    # Tallies

    def count_selected(self, selection: Selection, partition: Partition) -> Tally:
        if tally := self._tallies.get((selection, partition)):
            return tally
        if len(selection.matchers) > 1 or len(parts := _signed_parts(selection.matchers[0])) == 1:
            return self._count_whole(selection, partition)
        signed = [(self._count_whole(selection._replace(matchers=(part,)), partition), sign) for part, sign in parts]
        return SignedTally(partition, signed)

    def count_carriers(self, weighted: frozenset[tuple[Carriers, int]], partition: Partition) -> Tally:
        """With any part of a term, `weighted` has all its parts that select the same pod."""
        if tally := self._tallies.get((weighted, partition)):
            return tally
        parts = [each for each in weighted if each[0].is_part]
        if not parts:
            return self._tally(weighted, partition, weighted)
        signed = [(self._tally(frozenset([each]), partition, [each]), each[0].sign) for each in parts]
        if whole := weighted.difference(parts):
            signed.append((self._tally(whole, partition, whole), 1))
        return signed[0][0] if len(signed) == 1 else SignedTally(partition, signed)

    def count_marked(self, marks: frozenset[Mark], partition: Partition) -> Tally:
        return self._tally(marks, partition, ((self._marked_crowd(mark), 1) for mark in marks))

    @property
    def tally_count(self) -> int:
        """Or that of the selections' crowds, which outlive their tallies, if it is greater."""
        return max(len(self._tallies), len(self._selected))

    def forget_tallies(self, but_over: Container[Partition] = ()) -> None:
        for partition in [each for each in self._sources if each not in but_over]:
            for key, crowds in self._sources.pop(partition).items():
                tally = self._tallies.pop(key)
                for crowd in crowds:
                    del crowd.tallies[tally]
                    if not crowd.members and not crowd.tallies and self._marked.get(crowd.key) is crowd:
                        del self._marked[crowd.key]

    def forget_selections(self) -> None:
        self.forget_tallies()
        for label_group in self._within_some:
            label_group.within.clear()
        self._within_some, self._selected, self._selection_index = set(), {}, SelectorIndex()

    def _count_whole(self, selection: Selection, partition: Partition) -> RunningTally:
        if (crowd := self._selected.get(selection)) is None:
            first, crowd = selection.matchers[0], self._selected.setdefault(selection, Crowd(selection))
            self._selection_index.add_matcher(selection, first)
            for label_group in self._candidates(first):
                if self.selects(selection, label_group):
                    self._take_in(crowd, label_group)
        return self._tally(selection, partition, [(crowd, 1)])

    def _tally(self, counted: Hashable, partition: Partition, crowds: Iterable[tuple[Crowd, int]]) -> RunningTally:
        key = counted, partition
        if (tally := self._tallies.get(key)) is None:
            tally = self._tallies[key] = RunningTally(partition)
            sources = self._sources.setdefault(partition, {})[key] = []
            for crowd, weight in crowds:
                sources.append(crowd)
                crowd.tallies[tally] = weight
                tally.add_all(crowd.rows, weight)
        return tally

    def _take_in(self, crowd: Crowd, label_group: LabelGroup) -> None:
        label_group.within.append(crowd)
        self._within_some.add(label_group)
        for row, pods in label_group.rows.items():
            crowd.add(row, pods)

    def _reselect(self, label_group: LabelGroup) -> None:
        while label_group.within:
            crowd = label_group.within.pop()
            for row, pods in label_group.rows.items():
                crowd.add(row, -pods)
        for selection in self._filed_for(label_group, self._selection_index):
            if self.selects(selection, label_group):
                self._take_in(self._selected[selection], label_group)

    # Indexes

    def namespace_labels(self, namespace: str) -> Mapping[str, str]:
        return self._namespace_labels.get(namespace) or {NAMESPACE_NAME: namespace}

    def _filed_for(self, label_group: LabelGroup, index: SelectorIndex[Filed]) -> Iterable[Filed]:
        return index.candidates(label_group.namespace, label_group.labels, self.namespace_labels(label_group.namespace))

    def _namespaces_in(self, scope: Scope) -> Iterable[str]:
        if isinstance(scope, tuple):
            return [scope[1]] if scope[0] == NAMESPACE_NAME else self._namespaces_by_label.get(scope, ())
        return self._label_groups_by_namespace if scope is None else [scope]

    def _marked_crowd(self, mark: Mark) -> Crowd:
        return self._marked.get(mark) or self._marked.setdefault(mark, Crowd(mark))

    def _new_label_group(self, label_group: LabelGroup) -> LabelGroup:
        self._label_groups[label_group.key] = label_group
        self._label_groups_by_namespace.setdefault(label_group.namespace, set()).add(label_group)
        for key, value in label_group.labels.items():
            self._label_groups_by_label.setdefault(key, {}).setdefault(value, set()).add(label_group)
        if self._selected:
            self._reselect(label_group)
        return label_group

    def _drop_label_group(self, label_group: LabelGroup) -> None:
        del self._label_groups[label_group.key]
        self._within_some.discard(label_group)
        _unfile(self._label_groups_by_namespace, label_group.namespace, label_group)
        for key, value in label_group.labels.items():
            _unfile(self._label_groups_by_label[key], value, label_group)
            if not self._label_groups_by_label[key]:
                del self._label_groups_by_label[key]

    def _candidates(self, matcher: PodMatcher) -> Iterable[LabelGroup]:
        """A superset of the label groups that the matcher selects: the shortest list that some index offers."""
        options: list[list[set[LabelGroup]]] = []
        # Listing every value of a label is dear, and seldom offers less than a named value does.
        for requirement in [each for each in matcher.selector if each.operator == "In"] or matcher.selector:
            by_value = self._label_groups_by_label.get(requirement.key, {})
            if requirement.operator == "In":
                options.append([by_value[value] for value in requirement.values if value in by_value])
            elif requirement.operator == "Exists":
                options.append(list(by_value.values()))
        most = min(map(_size, options), default=len(self._label_groups))
        for scopes in (each for each in scopes_of(matcher) if None not in each):
            # Many namespaces may share a label, and are then not worth listing.
            names = list(islice((name for scope in scopes for name in self._namespaces_in(scope)), most + 1))
            if len(names) <= most:
                options.append([self._label_groups_by_namespace.get(name, set()) for name in names])
        return set().union(*min(options, key=_size)) if options else self._label_groups.values()

    def _selected_by(self, matcher: PodMatcher) -> Iterable[LabelGroup]:
        return (each for each in self._candidates(matcher) if each.terms is not None and self.matches(matcher, each))

    @staticmethod
    def _doubt_terms(label_groups: Iterable[LabelGroup]) -> None:
        for label_group in label_groups:
            label_group.terms = None


def _size(sets: list[set[LabelGroup]]) -> int:
    return sum(map(len, sets))


def _unfile(index: dict[Key, set[Filed]], key: Key, filed: Filed) -> None:
    index[key].remove(filed)
    if not index[key]:
        del index[key]
