"""The whole of a judge's reasoning about one pod, for people."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from moorage.framework.filters import Filter
from moorage.framework.holds import holders_by_row, place_holders
from moorage.framework.judge import Judge
from moorage.framework.plugin import Rejection
from moorage.framework.score_cache import weighted_score
from moorage.state.arrays import as_indexes
from moorage.state.cluster import Cluster

_NEAREST = 5


class Examination(NamedTuple):
    reasons: dict[int, list[str]]
    """By row, every blocker of each node that has one."""
    scores: dict[int, dict[str, int]]
    totals: dict[int, int]
    nearest: dict[int, list[str]]
    """If no node is feasible, the few that come closest, with what stands in the way."""


def examine(cluster: Cluster, judge: Judge) -> Examination:
    rejections = judge.rejections()
    reasons = {row: [str(judge.refusal[1])] for row in range(len(cluster.nodes))} if judge.refusal else {}
    for _, rejection in rejections:
        for row in np.flatnonzero(rejection.nodes).tolist():
            if rejection.reason not in reasons.setdefault(row, []):
                reasons[row].append(rejection.reason)
    feasible = judge.feasible()
    rows = as_indexes(feasible).tolist()
    if not rows:
        return Examination(reasons, {}, {}, {} if judge.refusal else dict(_nearest(cluster, judge, rejections)))
    columns = {scorer.plugin: weighted_score(scorer, feasible).astype(int).tolist() for scorer in judge.scorers}
    scores = {row: {plugin: column[index] for plugin, column in columns.items()} for index, row in enumerate(rows)}
    return Examination(reasons, scores, dict(zip(rows, judge.totals(feasible).astype(int).tolist(), strict=True)), {})


def _nearest(
    cluster: Cluster, judge: Judge, rejections: list[tuple[Filter, Rejection]]
) -> Iterator[tuple[int, list[str]]]:
    """Fewest blockers first, then those that evictions could lift, then the smallest part of the request missing."""
    count = len(cluster.nodes)
    unnamed, blockers, missing = np.zeros(count, bool), np.zeros(count), np.zeros(count)
    for each, rejection in rejections:
        blockers += rejection.nodes
        if each.named_nodes is not None:
            unnamed |= ~each.named_nodes
    for resource, amount in judge.needs.items():
        missing += np.maximum(0, 1 - cluster.resources.of(resource).free[:count] / amount)
    for each in dict.fromkeys(each for each, _ in rejections):
        missing += each.distances()
    order = np.lexsort([np.array(cluster.nodes.names), missing, ~judge.could_ever_pass(), blockers, unnamed])
    for row in order[: min(_NEAREST, count - int(unnamed.sum()) or count)].tolist():
        blocking = dict.fromkeys(each for each, rejection in rejections if rejection.nodes[row])
        holders = holders_by_row(cluster, judge.priority, slice(row, row + 1))
        details = [detail for each in blocking for detail in each.details(row)]
        if holders:
            with cluster.trial():
                place_holders(cluster, holders)
                held = [detail for each in blocking for detail in each.details(row)]
            if held and held != details:
                names = dict.fromkeys(f"gang {pod.gang.key}" if pod.gang else pod.key for pod in holders[row])
                details = [*held, f"keeps room for {', '.join(list(names)[:3])}"]
        yield row, details
