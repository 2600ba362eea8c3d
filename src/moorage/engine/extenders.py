"""Which extenders care about a pod, and how their answer enters its cycle. The calls themselves are a driver's."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from moorage.api.config.model import ExtenderConfig
from moorage.api.node import GPU
from moorage.framework.filters import FixedFilter, FixedScorer, Reach
from moorage.framework.judge import Judge
from moorage.framework.plugin import Rejection
from moorage.state.arrays import Mask
from moorage.state.nodes import NodeTable
from moorage.state.pods import PodRecord


def interested(extenders: Sequence[ExtenderConfig], pod: PodRecord) -> list[ExtenderConfig]:
    """An extender that manages resources sees only the pods that request or limit one."""
    containers = pod.source.spec.containers + pod.source.spec.init_containers if pod.source else ()
    named = {name for each in containers for name in (*each.resources.requests, *each.resources.limits)}
    return [
        each for each in extenders if not each.managed_resources or named & {r.name for r in each.managed_resources}
    ]


def binds_gpus(extender: ExtenderConfig) -> bool:
    """As HAMi's does, which chooses the cards and tells the node."""
    managed = {each.name for each in extender.managed_resources}
    return bool(extender.bind_verb) and (not managed or GPU in managed)


class Advice(msgspec.Struct):
    """What the extenders said of the nodes that passed the filters. It goes by name: rows may have moved since."""

    passed: Sequence[str]
    rejected: Mapping[str, str]
    """The reason for each node that was offered and did not pass."""
    scores: Mapping[str, int]

    def covers(self, nodes: Sequence[str]) -> bool:
        return {*self.passed, *self.rejected}.issuperset(nodes)

    def applied_to(self, judge: Judge, nodes: NodeTable) -> Judge:
        def mask(names: Sequence[str]) -> Mask:
            chosen = np.zeros(len(nodes), bool)
            chosen[[nodes.row_of[name] for name in names if name in nodes.row_of]] = True
            return chosen

        by_reason: dict[str, list[str]] = {}
        for name, reason in self.rejected.items():
            by_reason.setdefault(reason, []).append(name)
        rejections = [Rejection(mask(names), reason) for reason, names in by_reason.items()]
        rejections.append(Rejection(~mask(self.passed), "node(s) were not offered to the extenders"))
        verdict = FixedFilter(None, rejections, lambda row: ())
        bonus = FixedScorer(None, np.array([self.scores.get(name, 0) for name in nodes.names]))
        bonus.reach = Reach.CLUSTER  # It is this pod's alone, and must stay out of the cached vectors.
        return judge.extended(verdict, bonus)
