"""Prefers nodes on which the pod would leave the resources evenly used."""

from functools import reduce
from operator import add

import numpy as np

from moorage.api.config.arguments import BalancedAllocationArgs
from moorage.framework.filters import MAX_SCORE, Reach, Scorer
from moorage.framework.internal_plugin import InternalPlugin, Setup
from moorage.plugins.scored_resources import ScoredResource, ScoredResources
from moorage.state.arithmetic import Arithmetic, Values
from moorage.state.arrays import Numbers, Rows
from moorage.state.percentages import SLACK
from moorage.state.pods import PodRecord


class _Balance(Scorer):
    """The float operations are upstream's, in its order, because the last one truncates."""

    reach = Reach.ROW

    def __init__(self, resources: list[ScoredResource]) -> None:
        self.key = tuple([(each.name, each.amount) for each in resources])
        self._resources = resources
        self._is_plain_pair = len(resources) == 2 and resources[0].offered is None and resources[1].offered is None

    def formula(self, rows: Rows | int, math: Arithmetic) -> Values:
        fractions, read = [], math.read
        for resource in self._resources:
            whole = read(resource.divisor, rows)
            fractions.append(math.minimum(read(resource.columns.requested, rows) + resource.amount, whole) / whole)
        # Upstream has (1 - deviation) * 100. Doubling is exact, and saves halving the gap between a pair.
        scores = 2.0 - (
            abs(fractions[0] - fractions[1]) if self._is_plain_pair else self._spread(fractions, rows, math)
        )
        scores *= MAX_SCORE / 2
        return math.floor(scores)

    def ceiling(self) -> Numbers | None:
        if not self._is_plain_pair:
            return None
        one, other = self._resources
        if not (one.has_percentages and other.has_percentages):
            return None
        nodes = len(one.divisor)
        scores = one.columns.percentages.requested(one.amount, nodes)
        scores -= other.columns.percentages.requested(other.amount, nodes)
        np.abs(scores, scores)
        scores *= -0.5
        scores += MAX_SCORE + SLACK
        np.floor(scores, scores)
        return scores

    def _spread(self, fractions: list[Values], rows: Rows | int, math: Arithmetic) -> Values:
        """Over the resources that each node has: the gap between two, twice the standard deviation of more."""
        offered = [True if each.offered is None else math.read(each.offered, rows) for each in self._resources]
        pairs = list(zip(fractions, offered, strict=True))
        count = math.maximum(sum(offered), 1)
        # From Python 3.12, `sum` corrects the rounding of floats, which Go does not.
        mean = reduce(add, [fraction * has for fraction, has in pairs]) / count
        squares = reduce(add, [(fraction - mean) * (fraction - mean) * has for fraction, has in pairs])
        highest = reduce(math.maximum, [fraction * has for fraction, has in pairs])
        lowest = reduce(math.minimum, [math.where(has, fraction, 1) for fraction, has in pairs])
        return math.where(count == 2, highest - lowest, 2 * math.sqrt(squares / count))


class NodeResourcesBalancedAllocation(InternalPlugin):
    name = "NodeResourcesBalancedAllocation"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._scored = ScoredResources(self.cluster, setup.profile.args(BalancedAllocationArgs).resources)

    def pre_score(self, pod: PodRecord) -> Scorer | None:
        resources = self._scored.of(pod.traits.demand.requests)
        return _Balance(resources) if any(each.amount for each in resources) else None
