"""The API server must take what Moorage's own reader takes, and refuse what it refuses."""

import re
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest

from moorage.api.documents import Document
from moorage.api.errors import InputError
from moorage.fleet.formats import status
from moorage.fleet.formats.hub import Hub
from moorage.manifests import read_documents
from tests.cli.command import deployment
from tests.support.cluster import ApiError

pytestmark = pytest.mark.cluster
VERSION = "moorage.dev/v1alpha1"
WEB = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
EXAMPLES = [
    document
    for path in sorted((Path(__file__).parents[2] / "examples" / "fleet").glob("*.yaml"))
    for _, document in read_documents(path)
    if document["apiVersion"] == VERSION
]


def own(kind, **fields):
    return {"apiVersion": VERSION, "kind": kind, "metadata": {"name": "x"}, **fields}


def site(**spec):
    return own("Cluster", spec=spec)


def policy(**spec):
    return own("PlacementPolicy", spec={"workloads": [WEB], **spec})


def selecting(**expression):
    return {"labelSelector": {"matchExpressions": [{"key": "tier", **expression}]}}


def try_out(hub, document):
    return hub.call("POST", hub.path(f"{VERSION}/{document['kind']}") + "?dryRun=All&fieldValidation=Strict", document)


GOOD = {
    **{f"the example {each['kind']} {each['metadata']['name']}": each for each in EXAMPLES},
    "a Cluster without a spec": own("Cluster"),
    "prices and latencies": site(
        provider="aws", region="eu", prices={"cpu": 0.03, "nvidia.com/gpu": 2.5}, speed=1.0, latencyMs={"paris": 18}
    ),
    "pools, taints and a Secret": site(
        nodePools=[{"name": "gpu", "count": 3, "allocatable": {"cpu": 8, "memory": "1.5Gi", "pods": "110"}}],
        taints=[{"key": "new", "effect": "NoSchedule"}],
        kubeconfigSecret={"namespace": "fleet", "name": "eu"},
    ),
    "a policy that says nothing more": policy(),
    "Hybrid with an SLO": policy(
        strategy="Hybrid",
        alpha=0.25,
        weights={"eu": 2, "us": 1},
        demand={"paris": 7, "ohio": 3},
        slo={"latencyMs": 50, "survive": {"by": "cluster", "fraction": 0.6}},
    ),
    "a canary": policy(
        mesh="Istio",
        canary={"steps": [{"traffic": 0.1, "pauseSeconds": 60}], "rest": {"condition": {"query": "up", "min": 1}}},
    ),
    "an objective": policy(minimize={"cost": 1, "latency": 0.1}, demand={"paris": 1}),
    "an objective with no weight on latency": policy(minimize={"risk": 1, "latency": 0}),
    "an alpha of 0": policy(strategy="Hybrid", alpha=0),
    "defaults that are spelt out": policy(strategy="Replicate", fewestClusters=False, groups=[]),
    "constraints": policy(
        groups=[selecting(operator="In", values=["gold"]), selecting(operator="Exists")],
        bounds=[{"minReplicas": 2, "maxReplicas": 2}, {"maxReplicas": 0}],
        spread=[{"by": "cluster", "byLabel": "rack", "maxGroups": 1}, {"by": "region", "minGroups": 2}],
    ),
    "conduct": policy(takeOver=True, failover={"moveBack": True}, rebalance={"maxFraction": 1}, rollout="OneAtATime"),
    "a Bundle": own(
        "Bundle", spec={"objects": [deployment("web", 2), {**WEB, "metadata": {"name": "a", "odd": None}}]}
    ),
}
BAD = {
    "a negative price": (site(prices={"cpu": -1}), "spec.prices"),
    "a speed of 0": (site(speed=0), "spec.speed"),
    "a word for a quantity": (site(nodePools=[{"name": "a", "count": 1, "allocatable": {"cpu": "1 GB"}}]), "cpu"),
    "a negative quantity": (site(nodePools=[{"name": "a", "count": 1, "allocatable": {"cpu": -1}}]), "cpu"),
    "a Secret without a namespace": (site(kubeconfigSecret={"name": "eu"}), "namespace"),
    "a policy without a spec": (own("PlacementPolicy"), "spec"),
    "no workloads": (policy(workloads=[]), "spec.workloads"),
    "a mirror without a mesh": (policy(mirror={"cluster": "eu"}), "mirror needs a mesh"),
    "a mirror of nothing": (policy(mesh="Istio", mirror={"cluster": "eu", "fraction": 0}), "spec.mirror.fraction"),
    "a misspelt field": (policy(weight={"eu": 1}), "spec.weight"),
    "another strategy": (policy(strategy="Spread"), "spec.strategy"),
    "a priority of 32 bits": (policy(priority=2**31), "spec.priority"),
    "an alpha above 1": (policy(strategy="Hybrid", alpha=1.5), "spec.alpha"),
    "Hybrid without alpha": (policy(strategy="Hybrid"), "alpha is required"),
    "alpha without Hybrid": (policy(alpha=0.5), "allowed only with it"),
    "two ways to divide": (policy(weights={"eu": 1}, fewestClusters=True), "give only one of"),
    "Replicate with groups": (policy(strategy="Replicate", groups=[{}]), "divides nothing"),
    "weights of 0": (policy(weights={"eu": 0}), "weights needs one that is above 0"),
    "an empty objective": (policy(minimize={"cost": 0}), "minimize needs one of"),
    "an SLO without demand": (policy(slo={"latencyMs": 50}), "demand is required"),
    "latency with no demand": (policy(minimize={"latency": 1}, demand={"paris": 0}), "demand is required"),
    "a condition without bounds": (policy(canary={"rest": {"condition": {"query": "up"}}}), "needs min or max"),
    "a canary's traffic without a mesh": (policy(canary={"steps": [{"traffic": 0.1}]}), "traffic needs a mesh"),
    "a crossed condition": (
        policy(canary={"steps": [{"condition": {"query": "up", "min": 2, "max": 1}}]}),
        "max is less than min",
    ),
    "crossed bounds": (policy(bounds=[{"minReplicas": 2, "maxReplicas": 1}]), "maxReplicas is less than"),
    "a crossed spread": (policy(spread=[{"minGroups": 2, "maxGroups": 1}]), "maxGroups is less than"),
    "two groupings": (policy(spread=[{"by": "zone", "byLabel": "rack"}]), "not both"),
    "In without values": (policy(clusters=selecting(operator="In")), "matchExpressions[0]"),
    "Exists with values": (policy(groups=[selecting(operator="Exists", values=["a"])]), "matchExpressions[0]"),
}


@pytest.mark.parametrize("document", GOOD.values(), ids=list(GOOD))
def test_what_is_good_comes_back_as_it_was_written(hub, document):
    if document["kind"] != "Bundle":
        Hub([Document(document)])

    assert try_out(hub, document).get("spec") == document.get("spec")


@pytest.mark.parametrize(("document", "cause"), BAD.values(), ids=list(BAD))
def test_the_server_refuses_what_a_plan_refuses(hub, document, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        Hub([Document(document)])
    with pytest.raises(ApiError, match=re.escape(cause)):
        try_out(hub, document)


def table(hub, *arguments):
    """Its one row, by heading, without the age."""
    headings, row = (re.split(r"\s{3,}", line) for line in hub.plane.kubectl("get", *arguments).splitlines())
    return {heading: cell for heading, cell in zip(headings, row, strict=True) if heading != "AGE"}


def as_json(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def test_kubectl_shows_a_clusters_health_and_what_is_free(hub):
    free = {"cpu": "1500m", "memory": "3Gi", "nvidia.com/gpu": "2"}
    written = status.ClusterStatus(
        health="Ready",
        message="all is well",
        conditions=(status.ClusterCondition("Ready", "True", "Answers", "", datetime(2030, 1, 2, tzinfo=UTC)),),
        nodes=3,
        resources={name: status.Quantities("9", "0", amount) for name, amount in free.items()},
    )

    stored = hub.create(site(region="eu") | {"status": as_json(written)})

    assert msgspec.convert(stored["status"], status.ClusterStatus) == written
    shown = {"NAME": "x", "HEALTH": "Ready", "REGION": "eu", "NODES": "3"}
    shown |= {"FREE-CPU": "1500m", "FREE-MEMORY": "3Gi", "FREE-GPUS": "2"}
    assert table(hub, "clusters", "x") == shown
    assert table(hub, "clusters", "x", "-o", "wide") == shown | {"MESSAGE": "all is well"}


def test_one_write_stores_a_whole_placement_for_kubectl_to_show(hub):
    web = status.ObjectName("apps/v1", "Deployment", "web", "default")
    progress = status.PlacementStatus(
        clusters=(status.MemberShare("eu", 4, 5, ready=3, completions=9, run="Started"),),
        objects=(web,),
        basis=status.Basis(allowed=("eu",), rebalanced_at=datetime(2030, 1, 2, 3, 4, 5, 678, tzinfo=UTC)),
        shares="eu=4 us=2",
        ready="5/6",
        reason="Moving",
        message="us is cheaper",
    )
    written = status.Placement(status.PlacementSpec(web), progress)

    stored = hub.call("POST", hub.path(f"{VERSION}/Placement"), own("Placement", **as_json(written)))

    assert msgspec.convert(stored, status.Placement) == written
    shown = {"NAME": "x", "SHARES": "eu=4 us=2", "READY": "5/6", "REASON": "Moving"}
    assert table(hub, "placements", "x") == shown
    assert table(hub, "placements", "x", "-o", "wide") == shown | {"MESSAGE": "us is cheaper"}


def test_kubectl_shows_a_policys_strategy_and_explains_its_fields(hub):
    hub.create(policy(strategy="Replicate"))

    assert table(hub, "placementpolicies", "x") == {"NAME": "x", "STRATEGY": "Replicate"}
    assert "the objective must fall" in hub.plane.kubectl("explain", "placementpolicy.spec.rebalance.minGain")
