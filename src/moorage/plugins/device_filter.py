"""The filter of DynamicResources."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from moorage.api.devices import MOST_CONSUMERS
from moorage.devices.model import AllocationError
from moorage.devices.nearness import part_missing
from moorage.devices.reasons import why_not
from moorage.framework.filters import Filter, Reach
from moorage.framework.plugin import Refusal, Rejection, Room
from moorage.state.arrays import Mask, Numbers, Rows, as_indexes
from moorage.state.devices.cards import WHOLE_CARDS
from moorage.state.devices.claims import Claim
from moorage.state.devices.devices import Ask, Devices, unallocated
from moorage.state.devices.fitting import Verdict
from moorage.state.pods import GPU_SHARE, PodRecord
from moorage.state.views import ClusterView

_CANNOT_ALLOCATE = "cannot allocate all claims"
_ELSEWHERE = "resourceclaim not available on the node"
_REASONS = {
    Verdict.TAKEN: _CANNOT_ALLOCATE,
    Verdict.LACKING: _CANNOT_ALLOCATE,
    Verdict.TOO_HARD: "timed out trying to allocate devices",
    Verdict.ERROR: _CANNOT_ALLOCATE,
}


def filter_for(cluster: ClusterView, devices: Devices, ask: Ask, pod: PodRecord) -> Filter | Refusal:
    if refusal := ask.refusal or devices.classes.missing(unallocated(ask)):
        return Refusal(refusal)
    return HasDevices(cluster, devices, ask, pod)


def first_error(pod: PodRecord, filters: Sequence[Filter]) -> str:
    """Upstream ends the attempt on an error, but meets one only on a node that the earlier filters let through."""
    for place, each in enumerate(filters):
        if isinstance(each, HasDevices):
            return each.error(pod, filters[:place])
    return ""


def _lack_of(devices: Devices, ask: Ask, entries: Sequence[str]) -> str:
    """A pod that has no claim would make nothing of upstream's words."""
    providers = {devices.classes.by_resource.get(each.resource) for each in ask.extended}
    if providers - {WHOLE_CARDS} or any(entry != GPU_SHARE for entry in entries):
        return _CANNOT_ALLOCATE
    return "node(s) had no GPU with room for the share" if entries else "node(s) had too few unshared GPUs"


class HasDevices(Filter):
    """Its reach is the row, unless a pod on another node can take a device that it wants, or allocate its claim."""

    def __init__(self, cluster: ClusterView, devices: Devices, ask: Ask, pod: PodRecord) -> None:
        self.ask, self._cluster, self._devices = ask, cluster, devices
        self._claims = [each for each in ask.parts if isinstance(each, Claim)]
        self._entries = list(devices.claims_of(pod))
        self._lack = _lack_of(devices, ask, self._entries)
        self._fitting = partial(devices.fitting, ask)
        self._is_wide = self.minds_every_hold = self._fitting().is_wide
        if not (self._claims or self._is_wide):
            self.reach, self.key = Reach.ROW, ask

    def gauged(self) -> Mapping[str, int]:
        return self._devices.needs(self.ask)

    def reject(self, rows: Rows) -> Iterator[Rejection]:
        verdicts = self._fitting().verdicts(rows)
        found = np.flatnonzero(np.bincount(verdicts)[1:]) + 1
        for verdict in map(Verdict, found.tolist()):
            if verdict is Verdict.INVALID_POOL:
                yield from self._by_fault(rows, verdicts == verdict)
            else:
                reason = self._lack if _REASONS[verdict] == _CANNOT_ALLOCATE else _REASONS[verdict]
                yield Rejection(verdicts == verdict, reason, resolvable=verdict is Verdict.TAKEN)
        for claim in self._claims:
            if (reach := self._reach_of(claim)) is not None:
                yield Rejection(~reach[rows], _ELSEWHERE, resolvable=False)

    def passes(self, row: int) -> bool:
        if self._claims:
            return super().passes(row)
        return not self._fitting().verdict(row)

    def room(self, rows: Rows) -> Room:
        if not (self._claims or self.ask.copies_share):
            return Room(self._fitting().copies(rows), exact=not self._is_wide)
        copies = self.unlimited_where_passing(rows)
        # Devices are a bound only if every copy would have to allocate what this pod has to.
        if not self.ask.copies_share and all(each.allocation for each in self._claims):
            np.minimum(copies, self._fitting().copies(rows), out=copies)
        return Room(np.minimum(copies, MOST_CONSUMERS), exact=False)

    def notices(self, other: PodRecord) -> bool:
        return bool(other.allocations) or other in self._devices.claims.of_pod

    def welcomes(self, other: PodRecord) -> bool:
        """Once another has allocated a claim that they share, the pod needs no devices for it."""
        return any(other in each.pods for each in self._claims)

    def awaited(self) -> tuple[()] | None:
        return None if self._claims else ()

    def details(self, row: int) -> Iterator[str]:
        fitting = self._fitting()
        verdict, posed = fitting.verdict(row), fitting.posed(row)
        if verdict and posed.bank.fault:
            yield f"has devices that cannot be used, since {posed.bank.fault}"
        if verdict in (Verdict.TAKEN, Verdict.LACKING) and posed.problem.solve(posed.bank.usage):
            yield "could meet only a later subrequest for all devices, which kube-scheduler before 1.36 passes over"
        elif verdict in (Verdict.TAKEN, Verdict.LACKING):
            names = [
                entry for entry, part in zip(self._entries, self.ask.parts, strict=True) if not self._is_allocated(part)
            ]
            bank = posed.bank
            why = why_not(
                posed.allocator, bank.devices, bank.usage, [*names, "for extended resources"], bank.exclusions
            )
            yield f"cannot meet {why}"
        elif verdict == Verdict.TOO_HARD:
            yield "has devices that can be combined in too many ways to try them all"
        for claim in self._claims:
            if (reach := self._reach_of(claim)) is not None and not reach[row] and claim.allocation:
                yield f"cannot reach the devices of claim {claim.key} (on {claim.allocation.node_selector})"

    def distances(self) -> Numbers:
        """A node that would not do even with all its devices free is further than any that would."""
        fitting, banks, count = self._fitting(), self._devices.banks, self._cluster.node_count
        states = np.column_stack([banks.numbers[:count], banks.wide_of[:count]])
        _, firsts, inverse = np.unique(states, axis=0, return_index=True, return_inverse=True)

        def distance(row: int) -> float:
            verdict, posed = fitting.verdict(row), fitting.posed(row)
            return (verdict > Verdict.TAKEN) + part_missing(posed.problem.layout, posed.bank.usage) if verdict else 0

        distances: Numbers = np.array(list(map(distance, firsts.tolist())), float)[inverse.ravel()]
        return distances

    def error(self, pod: PodRecord, earlier: Sequence[Filter]) -> str:
        fitting, everywhere = self._fitting(), slice(0, self._cluster.node_count)
        failing = fitting.verdicts(everywhere) == int(Verdict.ERROR)
        if not np.count_nonzero(failing):
            return ""
        for rejection in (rejection for each in earlier for rejection in each.reject(everywhere)):
            failing &= ~rejection.nodes
        if not failing.any():
            return ""
        row = min(np.flatnonzero(failing).tolist(), key=lambda row: self._cluster.node(row).name)
        names = [each.key for each in self._devices.claims_of(pod).values() if not each.allocation]
        try:
            fitting.posed(row).solve()
        except AllocationError as error:
            return error.message([*names, f"{pod.key}-extended-resources"])
        return ""

    def _by_fault(self, rows: Rows, nodes: Mask) -> Iterator[Rejection]:
        faults = np.full(len(nodes), "", object)
        faults[nodes] = [self._fitting().posed(row).bank.fault for row in as_indexes(rows)[nodes].tolist()]
        for fault in sorted(set(faults[nodes])):
            yield Rejection(faults == fault, fault, resolvable=False)

    def _reach_of(self, claim: Claim) -> Mask | None:
        selector = claim.allocation and claim.allocation.node_selector
        return self._cluster.matching(selector) if selector else None

    @staticmethod
    def _is_allocated(part: object) -> bool:
        return isinstance(part, Claim) and part.allocation is not None
