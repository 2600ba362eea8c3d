"""Of the nodes that score best, the one that keeps the most nodes and racks whole for the longest.

Scores see one node at a time. By them alone small jobs open nodes in every rack, and no rack is ever free for a gang.
"""

from math import inf

import numpy as np

from moorage.engine.unit_terms import ASSUMED_SECONDS
from moorage.framework.judge import Judge
from moorage.framework.ties import break_tie, draw_for
from moorage.state.arrays import Indexes, Numbers, as_indexes
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, PodRecord


class PackedTies:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self._cluster, self._seed = cluster, seed
        self._busy_until = np.empty(0)
        self._cursor = self._epoch = -1

    def choose(self, judge: Judge, pod: PodRecord, now: float) -> int:
        """`now` is a Unix time."""
        feasible = judge.feasible()
        if len(tied := as_indexes(feasible)) > 1:
            tied = _least(tied, -judge.totals(feasible))
        if len(tied) > 1:
            busy_until = self._follow()
            busy = np.where(busy_until < inf, np.maximum(busy_until - now, 0), ASSUMED_SECONDS)
            stay = pod.terms.seconds if pod.terms.seconds < inf else ASSUMED_SECONDS
            # First the node that it keeps busy least longer, and of those that outlast it, the one that does least.
            tied = _least(tied, np.maximum(stay - busy[tied], 0))
            tied = _least(tied, busy[tied])
            racks = self._cluster.topology.levels[1:2]
            if len(tied) > 1 and racks:
                ids = racks[0].domains.ids
                tied = _least(tied, -np.bincount(ids, busy)[ids[tied]])
        return break_tie(self._cluster.nodes, tied, draw_for(self._seed, pod.key)) if len(tied) else NOWHERE

    def _follow(self) -> Numbers:
        cluster, names = self._cluster, self._cluster.nodes.names
        rows = cluster.log.since(self._cursor) if self._epoch == cluster.load_epoch else None
        if rows is None:
            self._busy_until = np.empty(len(names))
        for row in range(len(names)) if rows is None else set(rows):
            ends = [pod.ends_at for pod in cluster.pods_on(names[row]) if not pod.stays_with_its_node]
            self._busy_until[row] = max(ends, default=-inf)
        self._cursor, self._epoch = cluster.log.cursor(), cluster.load_epoch
        return self._busy_until


def _least(rows: Indexes, costs: Numbers) -> Indexes:
    least: Indexes = rows[costs == costs.item(costs.argmin())]
    return least
