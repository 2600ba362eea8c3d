"""Our own Cluster and PlacementPolicy, and the other objects that describe a cluster."""

import yaml

from tests.cli.command import moorage
from tests.support.builders import document, node, taint, with_metadata
from tests.support.fleet_policies import WEB, Planned, cases, cluster, placement_policy, propagation, refusal, web

BY_KIND = {"apiVersion": "apps/v1", "kind": "Deployment"}
PROD = {"env": "prod"}
KARMADA = document("cluster.karmada.io/v1alpha1", "Cluster", "b", labels=PROD)
CLUSTERNET = document("clusters.clusternet.io/v1beta1", "ManagedCluster", "b", "ns", PROD)
KUBEFED = document("core.kubefed.io/v1beta1", "KubeFedCluster", "b", "ns", PROD)
PROFILE = document("multicluster.x-k8s.io/v1alpha1", "ClusterProfile", "b", "ns", PROD)


def to(member, name="p", **fields):
    return placement_policy(name, clusters={"names": [member]}, **fields)


def reporting(described, condition, status):
    return described | {"status": {"conditions": [{"type": condition, "status": status}]}}


def test_an_error_names_file_object_and_field(tmp_path):
    (tmp_path / "a.yaml").write_text(yaml.dump(node("only")))
    (tmp_path / "hub.yaml").write_text(yaml.dump_all([web(), placement_policy(stratgy="Divide")]))
    done = moorage("fleet", "plan", "--cluster", "a=a.yaml", "-f", "hub.yaml", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    for words in ("hub.yaml", "PlacementPolicy default/p", "spec.stratgy", "strategy"):
        assert words in done.stderr


@cases(
    ("spec", "words"),
    {
        "no workloads": ({"workloads": []}, "spec.workloads"),
        "an unknown strategy": ({"strategy": "Split"}, "spec.strategy"),
        "Hybrid without alpha": ({"strategy": "Hybrid"}, "alpha is required"),
        "alpha without Hybrid": ({"alpha": 0.5}, "alpha is required"),
        "alpha above 1": ({"strategy": "Hybrid", "alpha": 1.5}, "spec.alpha"),
        "two ways to divide": ({"weights": {"a": 1}, "minimize": {"cost": 1}}, "only one of weights"),
        "a negative weight": ({"weights": {"a": -1}}, "spec.weights"),
        "no weight above 0": ({"weights": {"a": 0}}, "weights needs one"),
        "weights with Replicate": ({"strategy": "Replicate", "weights": {"a": 1}}, "takes no weights"),
        "an empty objective": ({"minimize": {}}, "minimize needs one"),
        "a latency SLO without demand": ({"slo": {"latencyMs": 50}}, "demand is required"),
        "an unknown latency": ({"slo": {"latencyMs": 50}, "demand": {"paris": 1}}, "from paris to cluster a"),
        "a missing price": ({"minimize": {"cost": 1}}, "no price for cpu"),
        "crossed bounds": ({"bounds": [{"minReplicas": 2, "maxReplicas": 1}]}, "spec.bounds[0]: maxReplicas"),
        "two groupings": ({"spread": [{"by": "zone", "byLabel": "x"}]}, "spec.spread[0]: give by or byLabel"),
        "a misspelt inner field": ({"clusters": {"region": ["eu"]}}, "spec.clusters.region: unknown field"),
    },
)
def test_a_bad_policy_is_refused(spec, words):
    message = refusal(web(), placement_policy(**spec))
    assert "PlacementPolicy default/p" in message
    assert words in message


@cases(
    ("described", "words"),
    {
        "a negative price": (cluster("a", prices={"cpu": -1}), "Cluster a: spec.prices"),
        "no speed": (cluster("a", speed=0), "Cluster a: spec.speed"),
        "a misspelt field": (cluster("a", latency={}), "Cluster a: spec.latency: unknown field"),
        "a label that is not text": (cluster("a", {"gpu": True}), "metadata.labels"),
        "an unknown kind": (cluster("a") | {"kind": "Clusters"}, "kind: expected Cluster, PlacementPolicy or Bundle"),
    },
)
def test_a_bad_cluster_is_refused(described, words):
    assert words in refusal(web(), placement_policy(), described)


@cases(
    ("winner", "loser"),
    {
        "priority beats exactness": (to("a", "z", workloads=[BY_KIND], priority=1), to("b")),
        "name beats kind": (to("a", "z"), to("b", workloads=[BY_KIND])),
        "then the first name": (to("a", "first"), to("b", "second")),
        "another namespace is out of reach": (to("a", "z"), to("b", namespace="other", priority=1)),
        "ours beats Karmada's": (to("a", "z"), propagation(priority=9)),
    },
)
def test_precedence(winner, loser):
    for policies in ((winner, loser), (loser, winner)):
        assert Planned(web(), *policies).shares == {"a": 6}


@cases(
    ("described", "wanted"),
    {
        "ours": (cluster("b", PROD, region="eu"), {"regions": ["eu"]}),
        "Karmada's": (KARMADA | {"spec": {"provider": "aws", "zone": "z"}}, {"providers": ["aws"], "zones": ["z"]}),
        "Clusternet's": (CLUSTERNET, {}),
        "KubeFed's": (KUBEFED | {"status": {"region": "eu", "zones": ["z"]}}, {"regions": ["eu"], "zones": ["z"]}),
        "a profile": (PROFILE | {"status": {"properties": [{"name": "region", "value": "eu"}]}}, {"regions": ["eu"]}),
    },
)
def test_a_cluster_object_describes_its_member(described, wanted):
    policy = placement_policy(clusters={"labelSelector": {"matchLabels": PROD}} | wanted)
    planned = Planned(web(), described, policy)
    assert (planned.shares, planned.warnings) == ({"b": 6}, [])


@cases(
    "described",
    {
        "a taint of Karmada's": KARMADA | {"spec": {"taints": [taint("x")]}},
        "a taint of Clusternet's": CLUSTERNET | {"spec": {"taints": [taint("x")]}},
        "Karmada's is unreachable": reporting(KARMADA, "Ready", "Unknown"),
        "Clusternet's is not ready": reporting(CLUSTERNET, "Ready", "False"),
        "KubeFed's is not ready": reporting(KUBEFED, "Ready", "False"),
        "a profile is not healthy": reporting(PROFILE, "ControlPlaneHealthy", "False"),
        "being deleted": with_metadata(KARMADA, deletionTimestamp="2026-01-01T00:00:00Z"),
    },
)
def test_an_unfit_cluster_gets_nothing_new(described):
    planned = Planned(web(), described, placement_policy())
    assert planned.shares == {"a": 3, "c": 3}
    assert "has the taint" in planned.workload.passed_over["b"]


@cases("field", {"labels": "labels", "annotations": "annotations"})
def test_misshapen_metadata_is_refused_on_any_object(field):
    settings = with_metadata(document("v1", "ConfigMap", "s", "default"), **{field: ["x"]})
    assert f"ConfigMap default/s: metadata.{field}" in refusal(settings)


def test_our_cluster_wins_and_another_fills_it_in():
    theirs = KARMADA | {"spec": {"provider": "aws", "region": "us"}}
    policy = placement_policy(clusters={"providers": ["aws"], "regions": ["eu"]})
    assert Planned(web(), theirs, cluster("b", region="eu"), policy).shares == {"b": 6}


@cases(
    ("policy", "warning"),
    {
        "a cluster": (placement_policy(clusters={"exclude": ["bb"]}), "names clusters that are not in the fleet: bb"),
        "a workload": (placement_policy(workloads=[WEB | {"name": "wbe"}]), "selects nothing in the input"),
    },
)
def test_a_misspelt_name_is_pointed_out(policy, warning):
    assert Planned(web(), policy).warnings == [f"PlacementPolicy default/p {warning}"]
