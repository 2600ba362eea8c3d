"""Rejects nodes with too little left of something the pod requests, and scores how full the rest would be."""

from collections.abc import Hashable, Iterator, Mapping
from itertools import pairwise
from typing import cast

import numpy as np

from moorage.api.config.arguments import NodeResourcesFitArgs, ScoringStrategy, ShapePoint
from moorage.api.names import is_extended
from moorage.api.quantity import format_amount
from moorage.framework.diagnosis import shortage_reason
from moorage.framework.filters import MAX_SCORE, Filter, FixedScorer, Reach, Scorer
from moorage.framework.internal_plugin import InternalPlugin, Setup
from moorage.framework.plugin import Rejection, Room
from moorage.plugins.scored_resources import ScoredResource, ScoredResources
from moorage.state.arithmetic import Arithmetic, Values
from moorage.state.arrays import EXACT_IN_FLOAT, Numbers, Rows, count_rows, single
from moorage.state.loads import Addition
from moorage.state.percentages import SLACK
from moorage.state.pods import PodRecord
from moorage.state.views import ClusterView

_HALF, _ALL = single(0.5), single(100 + 2 * SLACK)


class _Fits(Filter):
    reach = Reach.ROW
    reports_every_reason = True

    def __init__(self, cluster: ClusterView, needs: dict[str, int]) -> None:
        # Only requested resources count: a node overcommitted on GPUs can still take a CPU-only pod.
        self.needs, self._cluster = needs, cluster

    @property
    def key(self) -> Hashable:  # type: ignore[override]
        return tuple(self.needs.items())

    def additions(self) -> list[Addition]:
        return [("requested", name, amount) for name, amount in self.needs.items()]

    def reject(self, rows: Rows) -> Iterator[Rejection]:
        for name, amount in self.needs.items():
            columns = self._cluster.resource(name)
            yield Rejection(columns.exact_free[rows] < columns.operand(amount), shortage_reason(name))

    def passes(self, row: int) -> bool:
        resource = self._cluster.resource
        for name, amount in self.needs.items():  # noqa: SIM110 (`all` takes twice as long)
            if resource(name).exact_free.item(row) < amount:
                return False
        return True

    def room(self, rows: Rows) -> Room:
        copies = np.full(count_rows(rows), np.inf)
        for name, amount in self.needs.items():
            columns = self._cluster.resource(name)
            np.minimum(copies, columns.room(columns.operand(amount), rows), out=copies)
        return Room(copies, exact=True)

    def details(self, row: int) -> Iterator[str]:
        for name, amount in self.needs.items():
            columns = self._cluster.resource(name)
            allocatable, free = int(columns.allocatable[row]), int(columns.exact_free[row])
            if free >= amount:
                continue
            if name == "pods":
                yield f"already runs {allocatable - free} pods, and allows {allocatable}"
            elif not allocatable:
                yield f"has no {name}"
            elif allocatable < amount:
                yield f"has {format_amount(name, allocatable)} {name} in all, of {format_amount(name, amount)} asked"
            else:
                yield f"lacks {format_amount(name, amount - free)} {name}"


def _percentage(resource: ScoredResource, amount: int, rows: Rows | int, math: Arithmetic, used: bool) -> Values:
    """How much of the resource would be used, or left, with the pod on each node. 0 where a node has none."""
    columns, read = resource.columns, math.read
    if columns.is_wide:
        return columns.wide_percentage(amount, rows, used=used)
    part = math.maximum(read(columns.padded_free, rows) - float(amount), read(columns.zeros, rows))
    if used:
        part = read(columns.allocatable, rows) - part
    part *= 100.0
    return math.floor_divide(part, read(resource.divisor, rows))


class _ByResources(Scorer):
    reach = Reach.ROW
    _resources: list[ScoredResource]
    _requests: Mapping[str, int]

    @property
    def key(self) -> Hashable:  # type: ignore[override]
        return tuple(self.additions())

    def additions(self) -> list[Addition]:
        return [("padded", each.name, self._requests.get(each.name, 0)) for each in self._resources]


class _Allocation(_ByResources):
    """LeastAllocated and MostAllocated: the weighted mean of what is left, or of what is used."""

    def __init__(self, resources: list[ScoredResource], requests: Mapping[str, int], used: bool) -> None:
        self._resources, self._requests, self._used = resources, requests, used

    def formula(self, rows: Rows | int, math: Arithmetic) -> Values:
        total: Values = None
        weights: Values = 0
        for resource in self._resources:
            scores = _percentage(resource, self._requests.get(resource.name, 0), rows, math, self._used)
            if resource.weight != 1:
                scores *= resource.weight
            if total is not None:
                scores += total
            total = scores
            weights += resource.weight * (1 if resource.offered is None else math.read(resource.offered, rows))
        return math.floor_divide(total, weights + (weights == 0))

    def ceiling(self) -> Numbers | None:
        total: Values = None
        weights = 0
        for resource in self._resources:
            amount = self._requests.get(resource.name, 0)
            if resource.offered is not None or amount >= EXACT_IN_FLOAT:
                return None
            scores = resource.columns.percentages.left(amount, resource.scratch)
            if self._used:
                np.subtract(_ALL, scores, scores)
            # One fraction in a sum of whole numbers cannot lift the mean to the next.
            if total is not None or resource.weight != 1:
                np.floor(scores, scores)
            if resource.weight != 1:
                scores *= resource.weight
            if total is not None:
                scores += total
            total = scores
            weights += resource.weight
        if weights == 2:
            total *= _HALF
        else:
            total /= float(weights or 1)
        return cast("Numbers", np.floor(total, total))


class _CapacityRatio(_ByResources):
    """RequestedToCapacityRatio: the weighted mean of a broken line over utilisation, where that is above zero."""

    def __init__(self, resources: list[ScoredResource], requests: Mapping[str, int], line: Numbers) -> None:
        self._resources, self._requests, self._line = resources, requests, line

    def formula(self, rows: Rows | int, math: Arithmetic) -> Values:
        total = weights = 0
        for resource in self._resources:
            amount = self._requests.get(resource.name, 0)
            scores = math.look_up(self._line, _percentage(resource, amount, rows, math, used=True))
            if resource.offered is not None:
                scores *= math.read(resource.offered, rows)
            total += scores * resource.weight
            weights += (scores > 0) * resource.weight
        return math.round_half_up(total / math.maximum(weights, 1))


def _broken_line(shape: tuple[ShapePoint, ...]) -> Numbers:
    """The score at each whole percentage of utilisation."""
    points = [(point.utilization, point.score * MAX_SCORE // 10) for point in shape]
    line = np.full(101, float(points[0][1]))
    for (x0, y0), (x1, y1) in pairwise(points):
        line[x0 : x1 + 1] = y0 + np.trunc((y1 - y0) * np.arange(x1 - x0 + 1) / (x1 - x0))
    line[points[-1][0] :] = points[-1][1]
    return line


class NodeResourcesFit(InternalPlugin):
    name = "NodeResourcesFit"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        args = setup.profile.args(NodeResourcesFitArgs)
        self._ignored = set(args.ignored_resources)
        self._ignored_groups = set(args.ignored_resource_groups)
        self._strategy: ScoringStrategy = args.scoring_strategy
        self._scored = ScoredResources(self.cluster, self._strategy.resources)
        by_ratio = self._strategy.type == "RequestedToCapacityRatio"
        self._line = _broken_line(self._strategy.requested_to_capacity_ratio.shape) if by_ratio else None

    def room_key(self, pod: PodRecord) -> Hashable | None:
        return tuple(pod.traits.demand.requests)

    def pre_filter(self, pod: PodRecord) -> Filter:
        needs = pod.traits.demand.requests
        if self._ignored or self._ignored_groups:
            needs = {name: amount for name, amount in needs.items() if not self._is_ignored(name)}
        return _Fits(self.cluster, needs)

    def pre_score(self, pod: PodRecord) -> Scorer:
        requests = pod.traits.demand.scored
        resources = self._scored.of(requests)
        if not resources:
            return FixedScorer(None, np.zeros(self.cluster.node_count))
        if self._line is not None:
            return _CapacityRatio(resources, requests, self._line)
        return _Allocation(resources, requests, self._strategy.type == "MostAllocated")

    def _is_ignored(self, resource: str) -> bool:
        group = resource.partition("/")[0]
        return is_extended(resource) and (resource in self._ignored or group in self._ignored_groups)
