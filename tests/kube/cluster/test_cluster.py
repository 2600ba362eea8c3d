import json
import os
import socket

import pytest

import moorage as library
from moorage.api.kinds import SCHEDULING_KINDS
from moorage.api.meta import Object
from tests.cli.command import SHOP, answer, deployment, listed, moorage, node, pod
from tests.support.builders import document
from tests.support.gang_builders import kueue_topology

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


def placements(plan):
    return {f"{each['namespace']}/{each['name']}": each["node"] for each in plan["pods"]}


def refusal(*arguments):
    done = moorage(*arguments)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    [line] = done.stderr.splitlines()
    return line


@pytest.fixture
def small(cluster):
    """`waiting` fits on n2 alone."""
    for each in node("n1"), node("n2"), pod("running", cpu="3", nodeName="n1"), pod("waiting", cpu="2"):
        cluster.create(each)
    return cluster


def test_without_files_the_current_context_is_read_with_the_reader_role(small, reader):
    reader()

    plan = answer("plan")

    assert (placements(plan), plan["warnings"]) == ({"default/waiting": "n2"}, [])
    assert "nodeName" not in small.get("Pod", "waiting")["spec"]


@pytest.mark.parametrize("flag", ["--live", "--context=sandbox", "--kubeconfig={}"])
def test_files_are_laid_over_the_cluster_in_the_contexts_namespace(small, reader, flag):
    kubeconfig = reader(namespace="team")

    plan = answer("plan", "-f", "-", flag.format(kubeconfig), stdin=listed(pod("new", cpu="2")))

    assert placements(plan) == {"default/waiting": "n2", "team/new": "n2"}


def test_the_namespace_flag_beats_the_contexts(small, reader):
    reader(namespace="team")

    assert "mine/new" in placements(answer("plan", "--live", "-n", "mine", "-f", "-", stdin=listed(pod("new"))))


def test_files_alone_load_no_client_and_read_no_cluster(small, reader):
    reader()

    done = moorage("plan", "-f", SHOP, "-o", "json", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})

    assert "default/waiting" not in placements(json.loads(done.stdout))
    assert [name for name in ("numpy", "aiohttp", "kubernetes", "moorage.kube") if name in done.stderr] == ["numpy"]


def test_the_python_api_reads_a_cluster(small):
    source = library.load(kubeconfig=small.plane.kubeconfig, objects=[deployment("web", 1)])

    assert [each.workload for each in library.plan(source).pods] == [None, "Deployment/web"]


def test_forbidden_nodes_are_an_error_that_names_the_right(small, reader):
    reader(without=["nodes"])

    line = refusal("plan")

    assert "may not list nodes" in line
    assert "install --reader" in line


def test_another_forbidden_kind_is_a_warning_that_says_what_is_at_stake(small, reader):
    reader(without=["poddisruptionbudgets"])

    plan = answer("plan")

    assert placements(plan) == {"default/waiting": "n2"}
    assert "may not list poddisruptionbudgets.policy across the cluster, so preemption" in plan["warnings"][0]


def test_a_snapshot_without_the_right_to_list_devices_says_so_and_keeps_the_rest(small, reader):
    reader(without=["deviceclasses", "resourceslices", "resourceclaims", "resourceclaimtemplates"])

    done = moorage("snapshot")

    assert done.returncode == 0, done.stderr
    assert "resourceslices.resource.k8s.io" in done.stderr and "pods that claim devices" in done.stderr
    assert placements(answer("plan", "-f", "-", stdin=done.stdout)) == {"default/waiting": "n2"}


@pytest.mark.parametrize("version", ["absent.example.com/v1", "apps/v1"])
@pytest.mark.parametrize("may_list_anything", [True, False])
def test_a_kind_that_the_server_lacks_is_done_without(small, reader, monkeypatch, version, may_list_anything):
    class Absent(Object, frozen=True):
        api_version, kind, plural = version, "Absent", "absents"

    monkeypatch.setattr("moorage.kube.cluster.known_types", lambda: (*SCHEDULING_KINDS, Absent))

    plan = library.plan(library.load(kubeconfig=small.plane.kubeconfig if may_list_anything else reader()))

    assert ([each.node for each in plan.pods], plan.warnings) == (["n2"], [])


def test_an_object_that_cannot_be_read_affects_only_itself(small, reader):
    small.create(pod("odd") | {"status": {"startTime": "0000-01-01T00:00:00Z"}})
    reader()

    plan = answer("plan")

    assert placements(plan)["default/waiting"] == "n2"
    assert not placements(plan).get("default/odd")
    [warning] = plan["warnings"]
    assert warning.startswith("the cluster: Pod default/odd: status.startTime")


def test_a_server_that_does_not_answer_is_named(cluster):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{not_listening.getsockname()[1]}"
        kubeconfig = cluster.plane.write_kubeconfig("unreachable", {"token": "any"}, server)

        assert server in refusal("plan", "--kubeconfig", kubeconfig)


def test_refused_credentials_are_an_error_that_does_not_show_them(cluster):
    line = refusal("explain", "--kubeconfig", cluster.plane.write_kubeconfig("stranger", {"token": "expired-token"}))

    assert "Unauthorized" in line
    assert "expired-token" not in line


def test_a_policy_named_by_config_map_is_fetched(small, reader, tmp_path):
    config = tmp_path / "config.json"
    source = {"policy": {"configMap": {"namespace": "default", "name": "policy"}}}
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1alpha1", "kind": "KubeSchedulerConfiguration"}
    config.write_text(json.dumps(header | {"algorithmSource": source}))
    reader(extra_rules=[{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}])
    assert "cannot get ConfigMap default/policy" in refusal("plan", "--config", config)

    policy = {"kind": "Policy", "apiVersion": "v1", "priorities": [{"name": "MostRequestedPriority", "weight": 1}]}
    data = {"policy.cfg": json.dumps(policy)}
    small.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "policy"}, "data": data})
    small.delete("Pod", "waiting")
    small.create(pod("little", cpu="500m"))

    assert placements(answer("plan")) == {"default/little": "n2"}
    assert placements(answer("plan", "--config", config)) == {"default/little": "n1"}
    assert answer("explain", "--config", config)["pods"][0]["node"] == "n1"


def test_explain_agrees_with_what_kube_scheduler_recorded(small, reader):
    small.create(pod("huge", cpu="64"))
    scheduler = small.plane.start_scheduler()
    try:
        small.wait_until(lambda: small.get("Pod", "huge")["status"].get("conditions"), "kube-scheduler's verdict")
    finally:
        scheduler.kill()
        scheduler.wait()
    reader()

    [explained] = answer("explain", "huge")["pods"]

    assert explained["recorded"]["condition"]["reason"] == "Unschedulable"
    assert explained["recorded"]["disagreement"] is None


@pytest.mark.cluster
def test_a_kueue_topology_is_read_where_only_its_oldest_version_is_served(own_cluster):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "kueue.x-k8s.io",
        "scope": "Cluster",
        "names": {"kind": "Topology", "plural": "topologies"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    crd = document("apiextensions.k8s.io/v1", "CustomResourceDefinition", "topologies.kueue.x-k8s.io", spec=spec)
    kubectl = own_cluster.plane.kubectl
    kubectl("create", "-f", "-", stdin=listed(crd))
    kubectl("wait", "--for=condition=Established", "crd/topologies.kueue.x-k8s.io")
    own_cluster.call("POST", "/apis/kueue.x-k8s.io/v1alpha1/topologies", kueue_topology("block", version="v1alpha1"))

    tiers = answer("topology", "--kubeconfig", own_cluster.plane.kubeconfig)["tiers"]

    assert [each["level"] for each in tiers] == ["node", "block", "cluster"]
