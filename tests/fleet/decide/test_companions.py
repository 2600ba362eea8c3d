"""A workload's NetworkPolicies, rights and disruption budget go with it."""

from random import Random

import pytest

from tests.support.builders import deployment, document, pod_spec, with_spec
from tests.support.fleet_output import binding, disruption_budget, network_policy, placement, plan_into, role
from tests.support.fleet_policies import Planned, cases, refusal
from tests.support.gang_builders import lws
from tests.support.seeds import seeds

WEB = deployment("web", 6, "1", serviceAccountName="robot")
TWO_TO_ONE = {"weights": {"a": 2, "b": 1}}
AS_USER = {"kind": "User", "name": "system:serviceaccount:default:robot"}

GOING = {
    "a NetworkPolicy that selects its pods": (
        [network_policy("n", {"matchLabels": {"app": "web"}})],
        {"NetworkPolicy/n"},
    ),
    "a NetworkPolicy for the whole namespace": ([network_policy("n", {})], {"NetworkPolicy/n"}),
    "no NetworkPolicy for other pods": ([network_policy("n", {"matchLabels": {"app": "db"}})], set()),
    "no NetworkPolicy of another namespace": ([network_policy("n", {}, "other")], set()),
    "a RoleBinding and its Role": ([binding("r"), role("r"), role("other")], {"RoleBinding/r", "Role/r"}),
    "a RoleBinding that names the account as a user": ([binding("r", subject=AS_USER)], {"RoleBinding/r"}),
    "no Role that is named like the ClusterRole": (
        [binding("r", role_kind="ClusterRole"), role("r")],
        {"RoleBinding/r"},
    ),
    "no RoleBinding of another account": ([binding("r", "default"), role("r")], set()),
    "no RoleBinding of a namesake elsewhere": ([binding("r", subject={"namespace": "other"})], set()),
    "no budget for other pods": ([disruption_budget("db", minAvailable=1)], set()),
    "no budget without a selector": ([with_spec(disruption_budget(minAvailable=1), selector=None)], set()),
}


@cases(("objects", "expected"), GOING)
def test_with_a_workload_goes(objects, expected):
    planned = Planned(WEB, *objects, placement(WEB, **TWO_TO_ONE))
    assert set(planned.objects_in("b")) == {"Deployment/web", *expected}
    assert planned.objects_in("c") == {}


def test_the_default_account_has_its_rights_too():
    web = deployment("web", 6)
    assert "RoleBinding/r" in Planned(web, binding("r", "default"), placement(web, **TWO_TO_ONE)).objects_in("a")


@pytest.mark.parametrize("namespace", ["other", None])
def test_rights_beyond_the_namespace_stay_behind_and_are_named(tmp_path, namespace):
    wide = binding("wide", role_kind="ClusterRole", namespace=namespace, subject={"namespace": "default"})
    assert "wide gives ServiceAccount default/robot rights" in plan_into(tmp_path, [WEB, wide, placement(WEB)]).stderr
    assert not list(tmp_path.rglob("*wide*"))


def test_a_cron_job_takes_what_its_pods_need():
    template = {"spec": pod_spec("1", serviceAccountName="robot")}
    nightly = document(
        "batch/v1", "CronJob", "nightly", "default", spec={"jobTemplate": {"spec": {"template": template}}}
    )
    policy = placement(nightly, strategy="Replicate", clusters={"names": ["a"]})
    planned = Planned(nightly, binding("r"), network_policy("n", {}), policy)
    assert set(planned.objects_in("a")) == {"CronJob/nightly", "RoleBinding/r", "NetworkPolicy/n"}
    assert planned.objects_in("b") == {}


def test_a_malformed_one_is_named():
    broken = network_policy("n", {"matchLabels": ["web"]})
    assert "NetworkPolicy default/n: spec.podSelector.matchLabels" in refusal(WEB, broken, placement(WEB, **TWO_TO_ONE))


def parts(planned, field, members="abc"):
    found = {name: planned.objects_in(name).get("PodDisruptionBudget/budget") for name in members}
    return {name: each["spec"][field] for name, each in found.items() if each}


DIVIDING = {
    "a minimum is divided": ("minAvailable", 3, TWO_TO_ONE, {"a": 2, "b": 1}),
    "each member has a pod to spare if it can": ("minAvailable", 4, TWO_TO_ONE, {"a": 3, "b": 1}),
    "a minimum of all is all in each": ("minAvailable", 6, TWO_TO_ONE, {"a": 4, "b": 2}),
    "a maximum is divided": ("maxUnavailable", 3, TWO_TO_ONE, {"a": 2, "b": 1}),
    "each member can still drain a node": ("maxUnavailable", 1, TWO_TO_ONE, {"a": 1, "b": 1}),
    "none stays none": ("maxUnavailable", 0, TWO_TO_ONE, {"a": 0, "b": 0}),
    "a percentage stays": ("minAvailable", "50%", TWO_TO_ONE, {"a": "50%", "b": "50%"}),
    "Replicate divides nothing": ("minAvailable", 5, {"strategy": "Replicate"}, dict.fromkeys("abc", 5)),
    "Hybrid grows it with the shares": (
        "minAvailable",
        3,
        {"strategy": "Hybrid", "alpha": 0.5},
        dict.fromkeys("abc", 2),
    ),
}


@cases(("field", "value", "policy", "expected"), DIVIDING)
def test_a_budget_is_divided_like_the_replicas(field, value, policy, expected):
    budget = disruption_budget(**{field: value})
    assert parts(Planned(WEB, budget, placement(WEB, **policy)), field) == expected
    assert parts(Planned(WEB, budget, placement(WEB, budget, **policy)), field) == expected


def test_a_budget_counts_the_pods_of_a_group():
    llm = lws(4, 3, templates={"workerTemplate": {"spec": pod_spec("1")}})
    labels = {"leaderworkerset.sigs.k8s.io/name": llm["metadata"]["name"]}
    budget = with_spec(disruption_budget(minAvailable=9), selector={"matchLabels": labels})
    planned = Planned(llm, budget, placement(llm, **TWO_TO_ONE), cores=dict.fromkeys("abc", 99))
    assert parts(planned, "minAvailable") == {"a": 6, "b": 3}


@pytest.mark.parametrize("seed", seeds(15))
def test_the_parts_of_a_minimum_add_up_over_all_the_workloads_that_it_selects(seed):
    rng = Random(seed)
    workloads = [deployment(name, rng.randint(1, 9), "1") for name in ("web", "canary")]
    policies = [
        placement(each, name=f"p{number}", weights={name: rng.randint(1, 5) for name in rng.sample("abc", 2)})
        for number, each in enumerate(workloads)
    ]
    total = sum(each["spec"]["replicas"] for each in workloads)
    least = rng.randint(0, total)
    planned = Planned(*workloads, *policies, disruption_budget("web canary", minAvailable=least))

    found = parts(planned, "minAvailable")

    spare = [
        sum(each.clusters.get(name, 0) for each in planned.result.workloads) - part for name, part in found.items()
    ]
    assert (sum(found.values()), sum(spare)) == (least, total - least)
    assert min(spare) >= (total - least >= len(found))
