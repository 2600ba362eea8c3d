"""A member's part of a disruption budget."""

import math
from collections import Counter
from collections.abc import Sequence

from moorage.api.gangs.lws import LeaderWorkerSet
from moorage.api.policy import BudgetSpec
from moorage.fleet.decide.decision import Decision
from moorage.fleet.decide.webster import webster
from moorage.workloads import MAX_PODS


def budget_in(member: str, budget: BudgetSpec, selected: Sequence[Decision]) -> dict[str, int]:
    """The fields that change. A percentage divides itself, and under Replicate each member has the whole."""
    if all(each.workload.policy.strategy == "Replicate" for each in selected):
        return {}
    pods, asked = Counter[str](), 0
    for decision in selected:
        source = decision.workload.source
        size = source.spec.leader_worker_template.size if isinstance(source, LeaderWorkerSet) else 1
        pods.update({name: share * size for name, share in decision.shares.items()})
        # Only Hybrid is meant to run more than is asked. Otherwise that is the surplus of a move.
        is_grown = decision.workload.policy.strategy == "Hybrid"
        asked += size * (max(1, decision.replicas) if is_grown else sum(decision.shares.values()))
    scale, counts = max(1, pods.total() / asked), {}
    if isinstance(budget.min_available, int):
        counts["minAvailable"] = _kept(min(math.ceil(budget.min_available * scale), MAX_PODS), pods)[member]
    if isinstance(budget.max_unavailable, int) and budget.max_unavailable > 0:
        # A member that may lose no pod could never drain a node.
        total = min(round(budget.max_unavailable * scale), MAX_PODS)
        counts["maxUnavailable"] = webster(total - len(pods), pods, given=dict.fromkeys(pods, 1))[member]
    return counts


def _kept(total: int, pods: Counter[str]) -> dict[str, int]:
    """As many members as can be have a pod to spare."""
    parts: dict[str, int] = {}
    for most in ({name: count - 1 for name, count in pods.items()}, pods, None):
        parts = webster(total - sum(parts.values()), pods, most, parts)
    return parts
