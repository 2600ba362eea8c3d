"""Places a gang's pending pods: all of them if it can, else its minimum and then as many more as fit."""

from collections.abc import Container, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import product

import numpy as np

from moorage.api.gangs.model import GangSpec
from moorage.api.selectors import Selector
from moorage.framework.internal_plugin import Binding
from moorage.gangs.cliques import within_cliques
from moorage.gangs.demands import Batch, Demands
from moorage.gangs.roles import Context, Roles
from moorage.gangs.search import Part, Search
from moorage.state.arrays import Mask
from moorage.state.census import Selection
from moorage.state.pods import NOWHERE, Gang, PodRecord
from moorage.state.traits import PodMatcher

_SPARE_BATCHES_PER_STEP = 128
_MINIMUMS_TRIED = 64


class GangPlacer:
    """One attempt. Release the pods' own holds first. Its methods place pods, so call them within a trial."""

    def __init__(self, context: Context, gang: Gang, spec: GangSpec, pending: Sequence[PodRecord]) -> None:
        spec, channels = within_cliques(context, spec, pending, gang)
        self.context, self.gang, self.spec = context, gang, spec
        self.demands = Demands(context.cluster, gang, spec, pending, channels)
        self.is_exhaustive = True
        """Whether a failure means "impossible", and a success "no lower tier holds it"."""
        self.ran_out = False
        self.nominated: Container[PodRecord] = ()
        """The pods for which room was made. As spares they go first, or another would take it."""

    @cached_property
    def roles(self) -> Roles:
        return Roles(self.context, self.demands.pods)

    @cached_property
    def needed(self) -> list[Batch]:
        """The batches that the minimum calls for. Where there is a choice, those that fit most easily."""
        batches = self.demands.batches
        if len(self.roles.samples) > 1 and len(self.demands.minimum(batches)) < len(batches):
            plenty = self.roles.rooms(range(len(self.roles.samples)), self.roles.judges[0].everywhere).sum(1)
            batches = sorted(batches, key=lambda batch: -min(plenty[self.roles.role_of[pod]] for pod in batch))
        return self.demands.minimum(batches)

    def place(self) -> list[Binding]:
        """Nothing is placed unless the minimum is."""
        demands = self.demands
        if not demands.pods or demands.lack():
            return []
        if bindings := self.search(demands.part(demands.batches)):
            return bindings
        if len(self.needed) == len(demands.batches):
            return []
        self.is_exhaustive = True
        for minimum in self._minimums():
            if not minimum:
                return self._place_spares()
            # The others follow as room allows, so the minimum goes where they have the most of it.
            if bindings := self.search(demands.part(minimum).with_most_room()):
                return bindings + self._place_spares()
        return []

    def alike_spares(self) -> list[list[Batch]]:
        """Once the minimum runs: the batches that wait, by their roles. Of each sort, as many as one step places."""
        sorts: dict[tuple[int, ...], list[Batch]] = {}
        for batch in self._spares():
            sorts.setdefault(tuple(self.roles.role_of[pod] for pod in batch), []).append(batch)
        return [batches[:_SPARE_BATCHES_PER_STEP] for batches in sorts.values()]

    def search(self, part: Part, within: Mask | None = None) -> list[Binding] | None:
        search = Search(self.context, self.roles, str(self.gang.key), self._with_family)
        bindings = search.place(part, within)
        self.is_exhaustive &= search.is_exhaustive
        self.ran_out |= search.budget.ran_out
        return bindings

    def _minimums(self) -> Iterator[list[Batch]]:
        """`needed`, and then the other mixtures of unlike batches that would do."""
        yield self.needed
        kinds: dict[Hashable, list[Batch]] = {}
        for batch in self.demands.batches:
            roles = tuple(self.roles.role_of[pod] for pod in batch)
            kinds.setdefault((roles, self.demands.worth_of(batch)), []).append(batch)
        *rationed, filler = sorted(kinds.values(), key=len)
        seen = {frozenset(batch[0] for batch in self.needed)}
        for tried, counts in enumerate(product(*(range(len(kind) + 1) for kind in rationed))):
            if tried == _MINIMUMS_TRIED or self.ran_out:
                self.is_exhaustive = False
                return
            offered = [batch for kind, count in zip(rationed, counts, strict=True) for batch in kind[:count]]
            minimum = self.demands.minimum(offered + filler)
            key = frozenset(batch[0] for batch in minimum)
            if key not in seen and not self.demands.lack(minimum):
                seen.add(key)
                yield minimum

    def _spares(self) -> list[Batch]:
        spares = [batch for batch in self.demands.batches if not batch[0].node]
        if self.spec.spares_preempt:
            spares.sort(key=lambda batch: (-batch[0].priority, batch[0] not in self.nominated))
        return spares

    def _place_spares(self) -> list[Binding]:
        bindings: list[Binding] = []
        hopeless: set[tuple[int, ...]] = set()
        placed = 0
        for batch in self._spares():
            if (kind := tuple(self.roles.role_of[pod] for pod in batch)) in hopeless:
                continue
            if placed == _SPARE_BATCHES_PER_STEP:
                break
            part = self.demands.part([batch])
            if found := self.search(part):
                bindings += found
                placed += 1
            elif not any(child.anchors for child in part.children):
                hopeless.add(kind)
        return bindings

    @cached_property
    def _with_family(self) -> Mask | None:
        """The nodes that run another replica of the same workload."""
        cluster = self.context.cluster
        if not self.spec.family or not (self.spec.confinement or self.spec.is_divided):
            return None
        matcher = PodMatcher(Selector.of_labels(self.spec.family), frozenset([self.gang.key.namespace]))
        tally = cluster.census.count_selected(Selection((matcher,), with_terminating=False), cluster.nodes.by_name())
        own = [pod.row for pod in self.gang.placed if pod.row != NOWHERE]
        return np.greater(tally.counts[:-1], np.bincount(np.array(own, np.intp), minlength=len(cluster.nodes)))
