"""`moorage sandbox` as a user runs it."""

import json
import os
import signal
import subprocess
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from moorage.sandbox.binaries import kubernetes_binaries
from moorage.sandbox.contents import generate_nodes
from tests.cli.command import SCRIPTS, deployment, listed, moorage, node, pod
from tests.support.cluster import wait_until
from tests.support.live_gangs import gang


class Running:
    def __init__(self, process, link):
        self.process, self.link, self.folder = process, link, link.resolve().parent

    def kubectl(self, *arguments, stdin=None):
        flags = [f"--kubeconfig={self.link}", f"--cache-dir={self.link.parent / 'cache'}"]
        argv = [kubernetes_binaries() / "kubectl", *flags, *arguments]
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", stdin=listed(*objects))

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def wait(self, name, path, value):
        self.kubectl("wait", name, f"--for=jsonpath={{{path}}}={value}", "--timeout=60s")

    def children(self):
        rows = subprocess.check_output(["ps", "-A", "-ww", "-o", "pid=,ppid=,args="], text=True).splitlines()
        fields = (row.split() for row in rows)
        return {Path(each[2]).name: int(each[0]) for each in fields if int(each[1]) == self.process.pid}


@contextmanager
def sandbox(folder, *arguments):
    link = folder / "kubeconfig"
    argv = [SCRIPTS / "moorage", "sandbox", "--kubeconfig-out", link, *arguments]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: link.exists() or process.poll() is not None, "the sandbox", timeout=600)
            assert process.poll() is None, process.stderr.read()
            yield Running(process, link)
        finally:
            process.kill()


def workload(kind, name, template_spec=(), annotations=None, **spec):
    obj = deployment(name, 2)
    obj["spec"]["template"]["spec"].update(template_spec)
    obj["spec"]["template"]["metadata"]["annotations"] = annotations or {}
    if kind == "Job":
        return obj | {"apiVersion": "batch/v1", "kind": kind, "spec": {"template": obj["spec"]["template"], **spec}}
    return obj | {"kind": kind, "spec": obj["spec"] | spec}


@pytest.mark.cluster
@pytest.mark.slow
def test_gpus_are_claimed_from_a_template_and_given_again_when_their_pod_ends(tmp_path):
    devices = {
        "requests": [{"name": "pair", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}],
        "constraints": [{"matchAttribute": "resource.kubernetes.io/pcieRoot"}],
    }
    template = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "metadata": {"name": "pair"}}
    spec = {"restartPolicy": "Never", "resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "pair"}]}
    job = workload("Job", "train", spec, {"sandbox.moorage.dev/run-time": "0s"}, completions=3, parallelism=3)
    with sandbox(tmp_path, "--nodes=1", "--gpu-nodes=1", "--gpus=3", "--devices") as running:
        assert "nvidia.com/gpu" not in running.get("node/node-1")["status"]["allocatable"]
        running.apply(template | {"spec": {"spec": {"devices": devices}}}, job)
        running.wait("job/train", ".status.succeeded", 3)
        wait_until(lambda: not running.get("resourceclaims")["items"], "the claims to be deleted")


@pytest.mark.cluster
def test_ordinary_workloads_run_and_sigterm_leaves_nothing(tmp_path):
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    with sandbox(tmp_path) as running:
        running.apply(
            workload("Deployment", "web"),
            workload("Deployment", "named", {"schedulerName": "moorage"}),
            workload("StatefulSet", "db", volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": storage}]),
            workload("Job", "sum", {"restartPolicy": "Never"}, {"sandbox.moorage.dev/run-time": "0s"}, completions=2),
            {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": budget},
        )
        running.apply(*gang("train", 2, topology={"mode": "soft"}))
        running.wait("podgroups/train", ".status.phase", "Running")
        for name in ("deployment/web", "deployment/named", "statefulset/db"):
            running.wait(name, ".status.availableReplicas", 2)
        running.wait("job/sum", ".status.succeeded", 2)
        running.wait("pdb/web", ".status.disruptionsAllowed", 1)
        assert len(running.get("pv")["items"]) == 2
        running.kubectl("delete", "statefulset,pvc", "--all", "--timeout=60s")
        wait_until(lambda: not running.get("pv")["items"], "the volumes to be reclaimed")
        children = running.children()

        running.process.terminate()
        printed, errors = running.process.communicate(timeout=60)

    assert (running.process.returncode, errors) == (0, "")
    assert f"export KUBECONFIG={running.folder}" in printed
    assert not running.link.is_symlink()
    assert not running.folder.exists()
    assert "etcd" in children
    for pid in children.values():
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.cluster
@pytest.mark.slow
def test_a_snapshot_keeps_its_room_and_a_dead_child_is_reported(tmp_path):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "gone", "uid": "1", "controller": True}
    old = pod("old", "2500m", nodeName="a", priority=7, priorityClassName="unsaved", overhead={"cpu": "1"})
    old["metadata"] |= {"namespace": "shop", "uid": "2", "resourceVersion": "9", "ownerReferences": [owner]}
    old["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] = "1"
    merged = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["old"]}]}
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": merged, "matchLabelKeys": ["app"]}
    old["metadata"]["labels"] = {"app": "old"}
    old["spec"]["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    old["status"] = {"phase": "Running", "startTime": "2024-01-02T03:04:05Z"}
    done = pod("done", nodeName="a") | {"status": {"phase": "Succeeded"}}
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 5}
    (tmp_path / "snapshot.json").write_text(listed(node("a"), node("b", unschedulable=True), old, done, high))

    with sandbox(tmp_path, "-f", tmp_path / "snapshot.json", "--scheduler-name", "mine") as running:
        running.apply(pod("large", "600m", schedulerName="mine", priorityClassName="high"))
        running.wait("pod/large", ".status.conditions[0].reason", "Unschedulable")
        running.apply(pod("small", "500m", schedulerName="mine"))
        running.wait("pod/small", ".status.phase", "Running")
        assert running.get("pod/large")["spec"]["priority"] == 5
        restored = running.get("pod/old", "-n", "shop")
        assert (restored["spec"]["priority"], restored["status"]["startTime"]) == (7, "2024-01-02T03:04:05Z")

        os.kill(running.children()["kube-controller-manager"], signal.SIGKILL)
        _, errors = running.process.communicate(timeout=60)

    warning, error, *log = errors.splitlines()
    assert running.process.returncode == 1
    assert warning == "warning: not copied into the sandbox: 1 Pod (finished, or on no node)"
    assert error == "error: kube-controller-manager was ended by signal 9. Its log ends:"
    assert len(log) == 10


@pytest.mark.cluster
@pytest.mark.slow
def test_a_fleet_has_a_context_for_each_cluster_and_links_that_another_process_cuts(tmp_path):
    group = {"size": 2, "workerTemplate": deployment("model", 1)["spec"]["template"]}
    lws = {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet", "metadata": {"name": "model"}}
    with sandbox(tmp_path, "--clusters", "2", "--nodes", "3", "--no-controller") as running:

        def switch(*arguments):
            return moorage("sandbox", *arguments, env=os.environ | {"KUBECONFIG": str(running.link)})

        def reach_hub_by_relay():
            running.kubectl(f"--kubeconfig={running.folder / 'relayed.kubeconfig'}", "get", "--raw", "/readyz")

        eu, us = (each["spec"] for each in running.get("clusters")["items"])
        assert (eu["region"], us["region"]) == ("eu-west-1", "us-east-1")
        assert eu["latencyMs"]["us-east-1"] == us["latencyMs"]["eu-west-1"] > eu["latencyMs"]["eu-west-1"]
        assert [len(running.get("nodes", f"--context={name}")["items"]) for name in ("hub", "eu", "us")] == [0, 3, 3]

        refused = switch("--cut", "hub", "--cut", "mars")
        assert (refused.returncode, "no cluster 'mars'; it has hub, eu, us" in refused.stderr) == (2, True)
        reach_hub_by_relay()
        assert switch("--cut", "hub", "--cut", "us").returncode == 0
        with pytest.raises(AssertionError, match="refused"):
            reach_hub_by_relay()
        running.kubectl("config", "use-context", "us")
        running.apply(lws | {"spec": {"leaderWorkerTemplate": group}})
        running.wait("lws/model", ".status.readyReplicas", 1)
        assert switch("--restore", "hub").returncode == 0
        reach_hub_by_relay()

        running.process.terminate()
        printed, errors = running.process.communicate(timeout=60)

    assert (running.process.returncode, errors) == (0, "")
    folders = [Path(line.split()[-1]) for line in printed.splitlines()[-3:]]
    assert running.folder in folders
    assert not any(each.exists() for each in folders)


MISTAKES = {
    "no zones": (["--zones", "0"], "--zones: must be at least 1"),
    "too many GPU nodes": (["--nodes", "2", "--gpu-nodes", "3"], "only 2 nodes"),
    "two sources of nodes": (["-f", "pods.json", "--racks", "3"], "--racks is for generated nodes"),
    "devices for a snapshot": (["-f", "pods.json", "--devices"], "--devices is for generated nodes"),
    "a snapshot without nodes": (["-f", "pods.json"], "has no nodes"),
    "an unknown preset": (["--preset", "tidy"], "unknown preset"),
    "an empty scheduler name": (["--scheduler-name", ""], "profiles are default-scheduler"),
    "settings for no scheduler": (["--no-scheduler", "--preset", "pack"], "--no-scheduler cannot be used"),
    "a file in the way": (["--kubeconfig-out", "pods.json"], "never overwritten"),
    "too many clusters": (["--clusters", "9"], "--clusters: at most 8"),
    "a snapshot for a fleet": (["--clusters", "2", "-f", "pods.json"], "cannot be used with --clusters"),
    "a grace with no fleet": (["--failover-after", "5"], "--failover-after needs --clusters"),
    "a cut with no sandbox": (["--cut", "eu"], "KUBECONFIG does not name a running sandbox"),
    "a cut at the start": (["--clusters", "3", "--cut", "eu"], "--clusters starts a sandbox"),
    "a cut and its opposite": (["--cut", "eu", "--restore", "eu"], "both name eu"),
}


@pytest.mark.parametrize(("arguments", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_is_refused_before_anything_starts(tmp_path, arguments, message):
    (tmp_path / "pods.json").write_text(listed(pod("p")))

    nowhere = {"KUBE_BIN": str(tmp_path), "KUBECONFIG": str(tmp_path / "absent")}

    done = moorage("sandbox", *arguments, cwd=tmp_path, env=os.environ | nowhere)

    assert done.returncode == 2
    assert message in done.stderr


def test_missing_programs_are_a_clean_error(tmp_path):
    done = moorage("sandbox", env=os.environ | {"KUBE_BIN": str(tmp_path)})

    assert done.returncode == 1
    assert done.stderr.startswith(f"error: KUBE_BIN is {tmp_path}, which lacks etcd")


@pytest.mark.parametrize("count", [6, 7, 11, 100])
def test_generated_nodes_fill_every_rack_evenly(count):
    nodes = generate_nodes(count, zones=3, racks=2, gpus=4, gpu_nodes=5)

    labels = [each["metadata"]["labels"] for each in nodes]
    racks = Counter((each["topology.kubernetes.io/zone"], each["topology.kubernetes.io/rack"]) for each in labels)
    assert sorted(Counter(zone for zone, _ in racks).values()) == [2, 2, 2]
    assert max(racks.values()) - min(racks.values()) <= 1
    assert sum(int(each["status"]["allocatable"].get("nvidia.com/gpu", 0)) for each in nodes) == 20
