"""At least how many moves it takes to seat waiting pods, for all nodes at once. It says which are worth pricing."""

from collections.abc import Sequence
from math import inf

import numpy as np

from moorage.moves.seating import Load, Seating
from moorage.state.arrays import Indexes, Numbers
from moorage.state.cluster import Cluster
from moorage.state.resources import request_of

_MOST_COPIES = 128
"""Of one role on one node. Any more are taken to cost nothing."""


class Estimates:
    """The largest pods are taken to leave first, whether they may or not. Pods that arrive later are not counted."""

    def __init__(self, cluster: Cluster, resources: Sequence[str], most: float) -> None:
        """No gang of more than `most` pods leaves."""
        self._cluster, self._resources, count = cluster, resources, len(cluster.nodes)
        pods = [pod for node in cluster.nodes.names for pod in cluster.pods_on(node)]
        pods = [pod for pod in pods if pod.owner and not (pod.gang and pod.gang.spec and pod.gang.spec.minimum > most)]
        rows = np.array([pod.row for pod in pods], np.intp)
        sizes = np.array([[request_of(pod, name) for pod in pods] for name in resources], float)
        sizes = sizes.reshape(len(resources), len(pods))
        largest_gaps = np.array([cluster.resources.of(name).free[:count].max(initial=0) for name in resources])
        has_refuge = (sizes <= largest_gaps[:, None]).all(0)
        self._starts = np.append(0, np.bincount(rows, minlength=count).cumsum())
        self._totals = {
            wary: [np.append(0, each[np.lexsort([-each, rows])].cumsum()) for each in counted]
            for wary, counted in ((False, sizes), (True, sizes * has_refuge))
        }
        """For each resource, the running sum over all pods: by node, and there the largest first."""

    def of_each(self, needs: Numbers, count: int, rows: Indexes, *, wary: bool) -> Numbers:
        """[node, 1 to `count` pods with these needs]. If `wary`, pods stay that are larger than any gap."""
        asked = [(at, self._cluster.resources.of(name)) for at, name in enumerate(self._resources) if needs[at]]
        most = min((int(columns.allocatable[rows].max(initial=0) // needs[at]) for at, columns in asked), default=count)
        copies = np.arange(1, max(1, min(count, most, _MOST_COPIES)) + 1)
        starts, ends = self._starts[rows, None], self._starts[rows + 1, None]
        moves = np.zeros((len(rows), len(copies)))
        for at, columns in asked:
            totals = self._totals[wary][at]
            reach = totals.searchsorted(totals[starts] + copies * needs[at] - columns.free[rows, None])
            np.maximum(moves, np.where(reach > ends, inf, reach - starts), out=moves)
        return moves


def shares_of(moves: Numbers) -> Numbers:
    """A table of `Estimates.of_each` with a cost for each further pod. It rises, and never adds up to too much."""
    shares: Numbers = np.minimum.accumulate((moves / np.arange(1, moves.shape[1] + 1))[:, ::-1], 1)[:, ::-1]
    return shares


def roughly_for(moves: Numbers, count: int) -> float:
    """No fewer seat so many pods on the nodes of this table."""
    if moves.shape[1] == _MOST_COPIES:
        return 0
    return float(np.partition(shares_of(moves), count - 1, None)[:count].sum()) if moves.size >= count else inf


def closely_for(moves: Numbers, count: int) -> float:
    """A higher bound, which takes longer."""
    if moves.shape[1] == _MOST_COPIES:
        return 0
    costs: list[dict[Load, float]] = [
        {(at + 1,): cost for at, cost in enumerate(each) if cost < inf} for each in moves.tolist()
    ]
    return Seating(np.arange(len(costs)), (count,), costs.__getitem__).floor
