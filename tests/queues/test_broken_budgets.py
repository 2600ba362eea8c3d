"""A plan says when a queue evicts more than a disruption budget allows."""

import pytest

import moorage
from tests.queues.test_added_containers import GPU, MARK, cluster
from tests.support import builders as b

BROKEN = (
    "PodDisruptionBudget default/old is broken: "
    "to admit Pod default/new, ClusterQueue team evicts more pods than it allows"
)


@pytest.mark.parametrize(("allowed", "expected"), [(0, [BROKEN]), (1, [BROKEN]), (2, [])])
def test_a_plan_names_the_budget_that_it_breaks(allowed, expected):
    *rest, queue = cluster({GPU: 2})
    queue = b.with_spec(queue, preemption={"withinClusterQueue": "LowerPriority"})
    old = [b.running(f"old-{each}", "n0", resources={GPU: "1"}, labels=MARK | {"app": "old"}) for each in range(2)]
    new = b.pod("new", resources={GPU: "2"}, labels=MARK, priorityClassName="urgent")
    urgent = b.document("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=10)

    plan = moorage.plan(moorage.load(objects=[*rest, queue, *old, urgent, new, b.budget("old", allowed)]))

    assert plan.summary.evicted == 2
    assert [each for each in plan.warnings if "Budget" in each] == expected
