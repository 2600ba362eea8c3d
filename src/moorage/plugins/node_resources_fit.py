"""Rejects nodes with too little left of something the pod requests, and scores how full the rest would be."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import pairwise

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
from moorage.state.arrays import Numbers, Rows, count_rows, floor_divide
from moorage.state.percentages import SLACK
from moorage.state.pods import PodRecord
from moorage.state.views import ClusterView


class _Fits(Filter):
    reach = Reach.ROW
    reports_every_reason = True

    def __init__(self, cluster: ClusterView, needs: dict[str, int]) -> None:
        # Only requested resources count: a node overcommitted on GPUs can still take a CPU-only pod.
        self.needs, self.key = needs, tuple(needs.items())
        self._cluster = cluster
        self._checks = [
            (columns := cluster.resource(name), columns.operand(amount), shortage_reason(name))
            for name, amount in needs.items()
        ]

    def reject(self, rows: Rows) -> Iterable[Rejection]:
        return [Rejection(columns.exact_free[rows] < amount, reason) for columns, amount, reason in self._checks]

    def passes(self, row: int) -> bool:
        for columns, amount, _ in self._checks:  # noqa: SIM110 (`all` takes twice as long)
            if columns.exact_free.item(row) < amount:
                return False
        return True

    def room(self, rows: Rows) -> Room:
        copies = np.full(count_rows(rows), np.inf)
        for columns, amount, _ in self._checks:
            np.minimum(copies, columns.room(amount, rows), out=copies)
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


def _percentage(resource: ScoredResource, rows: Rows | int, math: Arithmetic, used: bool) -> Values:
    """How much of the resource would be used, or left, with the pod on each node. 0 where a node has none."""
    columns, read = resource.columns, math.read
    if columns.is_wide:
        return columns.wide_percentage(resource.exact_amount, rows, used=used)
    part = math.maximum(read(columns.padded_free, rows) - resource.amount, read(columns.zeros, rows))
    if used:
        part = read(columns.allocatable, rows) - part
    part *= 100
    return math.floor_divide(part, read(resource.divisor, rows))


class _Allocation(Scorer):
    """LeastAllocated and MostAllocated: the weighted mean of what is left, or of what is used."""

    reach = Reach.ROW

    def __init__(self, resources: list[ScoredResource], *, used: bool) -> None:
        self.key = tuple([(each.name, each.exact_amount) for each in resources])
        self._resources, self._used = resources, used

    def formula(self, rows: Rows | int, math: Arithmetic) -> Values:
        total: Values = None
        weights: Values = 0
        for resource in self._resources:
            scores = _percentage(resource, rows, math, self._used)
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
            if not resource.has_percentages:
                return None
            scores = resource.columns.percentages.left(resource.amount, len(resource.divisor))
            if self._used:
                np.subtract(100 + 2 * SLACK, scores, scores)
            np.floor(scores, scores)
            if resource.weight != 1:
                scores *= resource.weight
            if total is not None:
                scores += total
            total = scores
            weights += resource.weight
        return floor_divide(total, float(weights or 1))


class _CapacityRatio(Scorer):
    """RequestedToCapacityRatio: the weighted mean of a broken line over utilisation, where that is above zero."""

    reach = Reach.ROW

    def __init__(self, resources: list[ScoredResource], line: Numbers) -> None:
        self.key = tuple([(each.name, each.exact_amount) for each in resources])
        self._resources, self._line = resources, line

    def formula(self, rows: Rows | int, math: Arithmetic) -> Values:
        total = weights = 0
        for resource in self._resources:
            scores = math.look_up(self._line, _percentage(resource, rows, math, used=True))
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
        resources = self._scored.of(pod.traits.demand.scored)
        if not resources:
            return FixedScorer(None, np.zeros(self.cluster.node_count))
        if self._line is not None:
            return _CapacityRatio(resources, self._line)
        return _Allocation(resources, used=self._strategy.type == "MostAllocated")

    def _is_ignored(self, resource: str) -> bool:
        group = resource.partition("/")[0]
        return is_extended(resource) and (resource in self._ignored or group in self._ignored_groups)
