"""Prefers nodes on which the pod would leave the resources evenly used."""

from collections.abc import Hashable, Mapping
from functools import reduce
from operator import add

import numpy as np

from moorage.api.config.arguments import BalancedAllocationArgs
from moorage.framework.filters import MAX_SCORE, Reach, Scorer
from moorage.framework.internal_plugin import InternalPlugin, Setup
from moorage.plugins.scored_resources import ScoredResource, ScoredResources
from moorage.state.arithmetic import Arithmetic, Values
from moorage.state.arrays import EXACT_IN_FLOAT, Numbers, Rows, single
from moorage.state.loads import Addition
from moorage.state.percentages import SLACK
from moorage.state.pods import PodRecord

_LESS_HALF, _TOP = single(-0.5), single(MAX_SCORE + SLACK)


class _Balance(Scorer):
    """The float operations are upstream's, in its order, because the last one truncates."""

    reach = Reach.ROW

    def __init__(self, resources: list[ScoredResource], requests: Mapping[str, int]) -> None:
        self._resources, self._requests = resources, requests
        self._is_plain_pair = len(resources) == 2 and resources[0].offered is None and resources[1].offered is None

    @property
    def key(self) -> Hashable:  # type: ignore[override]
        return tuple(self.additions())

    def additions(self) -> list[Addition]:
        return [("requested", each.name, self._requests.get(each.name, 0)) for each in self._resources]

    def formula(self, rows: Rows | int, math: Arithmetic) -> Values:
        fractions, read = [], math.read
        for resource in self._resources:
            whole, amount = read(resource.divisor, rows), self._requests.get(resource.name, 0)
            fractions.append(math.minimum(read(resource.columns.requested, rows) + float(amount), whole) / whole)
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
        of_one, of_other = self._requests.get(one.name, 0), self._requests.get(other.name, 0)
        if of_one + of_other >= EXACT_IN_FLOAT:
            return None
        scores = one.columns.percentages.requested(of_one, one.scratch)
        scores -= other.columns.percentages.requested(of_other, other.scratch)
        np.abs(scores, scores)
        scores *= _LESS_HALF
        scores += _TOP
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
        requests = pod.traits.demand.requests
        resources = self._scored.of(requests)
        for each in resources:
            if each.name in requests:
                return _Balance(resources, requests)
        return None
