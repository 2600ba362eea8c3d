"""Predictions against the real eviction API and the real disruption controller."""

import pytest

import moorage
from tests.support.builders import document, node, pod, with_metadata
from tests.support.cluster import ApiError

pytestmark = pytest.mark.cluster

# For each: the budgets' specs, and whether each pod is ready. None is a pod that has not started.
CASES = {
    "unguarded": ([], [True]),
    "tight": ([{"minAvailable": 2}], [True, True]),
    "one-to-spare": ([{"minAvailable": 2}], [True, True, True]),
    "two-budgets": ([{"minAvailable": 0}, {"minAvailable": 0}], [True]),
    "unready-but-met": ([{"minAvailable": 1}], [False, True]),
    "unready-and-short": ([{"minAvailable": 2}], [False, True]),
    "always-allow": ([{"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"}], [False, True]),
    "not-started": ([{"minAvailable": 2}], [None, True]),
}


def test_the_eviction_api_refuses_exactly_the_pods_that_are_predicted_to_block(own_cluster):
    cluster, names = own_cluster, []
    cluster.plane.start_controller_manager(["disruption"])
    cluster.create(node("a"))
    for app, (budgets, readiness) in CASES.items():
        for number, is_ready in enumerate(readiness):
            names.append(f"{app}-{number}")
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(is_ready)}]}
            made = with_metadata(pod(names[-1], nodeName="a"), labels={"app": app})
            cluster.create(made if is_ready is None else made | {"status": status})
        for number, spec in enumerate(budgets):
            spec = spec | {"selector": {"matchLabels": {"app": app}}}
            cluster.create(document("policy/v1", "PodDisruptionBudget", f"{app}-{number}", "default", spec=spec))
    cluster.wait_until(lambda: all(each["status"]["expectedPods"] for each in cluster.list("PodDisruptionBudget")))

    plan = moorage.plan(moorage.load(kubeconfig=cluster.plane.kubeconfig), drain=["a"])

    refused = set()
    for name in sorted(names):
        try:
            cluster.call("POST", f"{cluster.path('Pod', name)}/eviction", document("policy/v1", "Eviction", name))
        except ApiError as error:
            assert error.status in (429, 500)
            refused.add(name)
    assert {each.name for each in plan.disruption.blocked} == refused
    assert 0 < len(refused) < len(names)
