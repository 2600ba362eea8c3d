"""`moorage fleet plan` with real API servers: they accept what it writes, and it reads them as members."""

import json

import pytest

from moorage.sandbox.controlplane import ControlPlane
from tests.cli.command import answer, listed
from tests.support import crds
from tests.support.builders import deployment, document, node, pod, pod_spec, service, with_spec, workload
from tests.support.cluster import Cluster
from tests.support.fleet_output import objects_in, placement, written
from tests.support.gang_builders import lws

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
LWS = "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet"


@pytest.fixture(scope="module")
def control_plane():
    """Its own, because CRDs outlast a test."""
    with ControlPlane() as plane:
        crds.install_crds(Cluster(plane), crds.LEADER_WORKER_SETS, crds.SERVICE_EXPORTS, crds.DESTINATION_RULES)
        yield plane


def application(namespace):
    """Its objects, and their policies."""
    volumes = [
        {"name": "settings", "configMap": {"name": "settings"}},
        {"name": "key", "secret": {"secretName": "key"}},
    ]
    web = deployment("web", 6, "1", serviceAccountName="robot", volumes=volumes)
    database = with_spec(workload("StatefulSet", "db", 3, "1"), serviceName="db")
    template = {"spec": pod_spec("1", restartPolicy="Never")}
    job = document("batch/v1", "Job", "crunch", spec={"parallelism": 3, "completions": 9, "template": template})
    llm = lws(2, 3, templates={"workerTemplate": {"spec": pod_spec("1")}})
    scaling = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}
    others = [
        document(
            "autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=scaling | {"minReplicas": 3, "maxReplicas": 12}
        ),
        document("v1", "ConfigMap", "settings", data={"answer": "n", "count": "1e3"}),
        document("v1", "Secret", "key", stringData={"key": "value"}),
        document("v1", "ServiceAccount", "robot"),
        with_spec(service("web", {"app": "web"}), type="LoadBalancer", externalTrafficPolicy="Local"),
        with_spec(service("db", {"app": "db"}), clusterIP="None"),
        service("llm", {"leaderworkerset.sigs.k8s.io/name": "llm"}),
    ]
    policies = [placement(web, name="web", mesh="Istio"), placement(database, job, llm, mesh="Submariner")]
    for each in (objects := [web, database, job, llm, *others]) + policies:
        each["metadata"] = each["metadata"] | {"namespace": namespace}
    return objects, policies


def apply_and_check(cluster, folder, namespace):
    cluster.plane.kubectl("apply", "--validate=strict", "-f", folder)

    def spec(kind, name):
        return cluster.get(kind, name, namespace)["spec"]

    assert spec("autoscaling/v2/HorizontalPodAutoscaler", "web")["maxReplicas"] == 8
    assert (spec("StatefulSet", "db")["replicas"], spec(LWS, "llm")["replicas"]) == (2, 2)
    assert (spec("Job", "crunch")["parallelism"], spec("Job", "crunch")["completions"]) == (2, 6)
    assert spec("Service", "db")["clusterIP"] == "None"
    assert spec("networking.istio.io/v1/DestinationRule", "web")["host"] == f"web.{namespace}.svc.cluster.local"
    assert len(cluster.list("multicluster.x-k8s.io/v1alpha1/ServiceExport", namespace)) == 2
    assert cluster.get("ConfigMap", "settings", namespace)["data"] == {"answer": "n", "count": "1e3"}
    assert cluster.get("Deployment", "web", namespace)
    assert cluster.get("Secret", "key", namespace)
    # `wipe` does not know what kubectl made, and these workloads would take up a later test's room.
    cluster.plane.kubectl("delete", "--wait=false", "-f", folder)


def test_a_server_accepts_what_is_written_from_manifests(cluster, tmp_path):
    objects, policies = application("written")
    written(tmp_path, objects + policies, "--secrets")
    apply_and_check(cluster, tmp_path / "out" / "eu", "written")


def test_a_server_accepts_what_is_written_from_its_own_dump(cluster, tmp_path):
    objects, policies = application("dumped")
    namespace = cluster.create(document("v1", "Namespace", "dumped"))
    dump = [cluster.create(each) for each in objects]
    out = written(tmp_path, [namespace, *dump, *policies], "--secrets")
    cluster.wipe()
    # In another cluster, other Services may well hold the address and the ports that this one was assigned.
    assigned = next(each["spec"] for each in dump if each["kind"] == "Service")
    cluster.create(with_spec(service("squatter", {"app": "other"}), **assigned))
    apply_and_check(cluster, tmp_path / "out" / "eu", "dumped")
    assert not [each for each in out["eu"].values() if "status" in each or "managedFields" in each["metadata"]]


def test_members_are_read_from_contexts_and_one_that_has_stopped_is_unknown(cluster, own_cluster, tmp_path):
    config = {"apiVersion": "v1", "kind": "Config", "clusters": [], "users": [], "contexts": []}
    for name, member in {"eu": cluster, "us": own_cluster}.items():
        member.create(node(f"{name}-0", "8"))
        plane = member.plane
        config["clusters"].append(
            {"name": name, "cluster": {"server": plane.url, "certificate-authority": str(plane.ca)}}
        )
        config["users"].append({"name": name, "user": {"token": plane.token}})
        config["contexts"].append({"name": f"to-{name}", "context": {"cluster": name, "user": name}})
    cluster.create(pod("tenant", "6", nodeName="eu-0"))
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    web, out = deployment("web", 6, "1"), tmp_path / "out"
    members = ["--kubeconfig", tmp_path / "kubeconfig", "--member-context", "eu=to-eu", "--member-context", "us=to-us"]

    def plan():
        return answer("fleet", "plan", "-f", "-", *members, "--out", out, stdin=listed(web, placement(web)))

    assert plan()["workloads"][0]["clusters"] == {"eu": 2, "us": 4}
    own_cluster.plane.stop_api_server()
    after = plan()
    assert after["members"] == {"eu": "ready", "us": "unknown"}
    assert any("cluster us is unknown" in each for each in after["warnings"])
    assert objects_in(out / "us")["Deployment/web"]["spec"]["replicas"] == 4
    status = answer("fleet", "status", *members)
    assert [(each["state"], each["nodes"]) for each in status["members"]] == [("ready", 1), ("unknown", None)]


def test_kubectl_prunes_only_what_has_moved(cluster, tmp_path):
    """As a GitOps tool would, after each run."""
    web, blog = (deployment(name, 3, "1", namespace="pruned") for name in ("web", "blog"))

    def sync(objects, *flags):
        written(tmp_path, objects, *flags)
        pruning = ("--prune", "--all", "--prune-allowlist=apps/v1/Deployment", "-n", "pruned")
        cluster.plane.kubectl("apply", *pruning, "-f", tmp_path / "out" / "us")
        return {each["metadata"]["name"] for each in cluster.list("Deployment", "pruned")}

    assert sync([web, placement(web)]) == {"web"}
    assert sync([blog, placement(blog)]) == {"web", "blog"}
    assert sync([]) == sync([web, placement(web)], "--lose", "us") == {"web", "blog"}
    assert sync([web, placement(web, weights={"eu": 1})]) == {"blog"}
    cluster.delete("Deployment", "blog", "pruned")


@pytest.mark.parametrize("way", ["distribute", "failover", "failoverPriority"])
def test_a_server_accepts_each_way_in_which_istio_is_told_to_route(cluster, tmp_path, way):
    web = deployment("web", 3, "1")
    weights = {"distribute": {"eu": 2, "us": 1}, "failover": {"us": 1}, "failoverPriority": {"eu": 1}}[way]
    written(tmp_path, [web, service("web", {"app": "web"}), placement(web, mesh="Istio", weights=weights)])
    (rule,) = (tmp_path / "out" / "eu").glob("*destinationrule*")

    cluster.plane.kubectl("apply", "--validate=strict", "-f", rule)

    traffic = cluster.get("networking.istio.io/v1/DestinationRule", "web", "default")["spec"]["trafficPolicy"]
    assert set(traffic["loadBalancer"]["localityLbSetting"]) == {"enabled", way}
    cluster.plane.kubectl("delete", "-f", rule)
