import json
import subprocess
import sys

import pytest

from moorage import load
from moorage.config.settings import load_settings
from moorage.planning.compare import Gpus, compare
from moorage.planning.plan import Question
from tests.support import builders as b
from tests.support import gang_builders as g
from tests.support.builders import GPU, HOSTNAME, node, pod, running, with_metadata
from tests.support.questions import configuration_file
from tests.support.tutorials import ROOT, run_tutorial


def compared(*objects, presets=("pack",), repack=True):
    source = load(objects=objects)
    return compare({name: Question(source, *load_settings(None, name, ())) for name in presets}, repack=repack)


def command(objects, *arguments):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    line = [sys.executable, "-m", "moorage", "compare", "-f", "-", *map(str, arguments)]
    return subprocess.run(line, input=text, capture_output=True, text=True, check=False)


def owned(original, kind, name="owner"):
    return with_metadata(original, ownerReferences=[{"kind": kind, "name": name, "uid": name, "controller": True}])


def gpus(count):
    return {"resources": {GPU: count}}


@pytest.mark.cluster
def test_the_manual_does_what_it_shows():
    run_tutorial(ROOT / "docs/reference/compare.md")


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ([], ["default", "pack", "random"]),
        (["--preset", "pack"], ["default", "pack"]),
        (["--preset", "default", "--repack"], ["as-is", "default"]),
    ],
)
def test_the_columns_that_are_implied(arguments, names):
    columns = json.loads(command([node("a"), pod("p")], "-o", "json", *arguments).stdout)["columns"]

    assert [column["name"] for column in columns] == names
    assert columns[-1]["placed"] == 1


def test_files_and_presets_keep_their_order_and_their_warnings(tmp_path):
    path = configuration_file(tmp_path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"extenders": [{"urlPrefix": "http://x.example"}]}))
    objects = [node("a"), running("stray", "gone")]

    done = command(objects, "--preset", "pack", "--config", path, "--preset", "default")

    assert done.stdout.splitlines()[0].split() == ["pack", str(path), "default"]
    shared, own = done.stderr.splitlines()
    assert shared.startswith("warning: Pod default/stray is bound")
    assert own.startswith(f"warning: {path}: extender http://x.example")


@pytest.mark.parametrize(
    ("presets", "complaint"),
    [(["pack", "pack"], "given twice"), (["default"], "nothing to be compared"), (["tight"], "unknown preset")],
)
def test_a_pointless_choice_is_refused(presets, complaint):
    done = command([node("a")], *(f"--preset={each}" for each in presets))

    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


@pytest.mark.parametrize(("presets", "status"), [(["default", "pack"], 0), (["pack", "default"], 1)])
def test_check_fails_when_a_later_column_is_worse(presets, status):
    objects = [node("a"), node("b"), pod("one", 1), pod("two", 1), pod("whole", 4)]

    done = command(objects, "--check", *(f"--preset={each}" for each in presets))

    assert done.returncode == status
    assert ("default does worse than pack: more pods pending" in done.stdout) == bool(status)


def test_evictions_are_counted():
    objects = node("a"), running("low", "a", 4), with_metadata(pod("high", 4, priority=9), uid="high")

    (column,) = compared(*objects, repack=False).columns

    assert (column.placed, column.pending, column.evicted) == (1, 0, 1)


GPU_CASES = {
    "an empty node is whole": ([], Gpus(8, 0, 1)),
    "small pods can use what is left": ([running("p", "a", 1, **gpus(1))], Gpus(7, 0, 0)),
    "the CPU runs out first": ([running("p", "a", 4, **gpus(1))], Gpus(7, 4, 0)),
    "a pod without GPUs took all the CPU": ([running("p", "a", 16)], Gpus(8, 8, 0)),
    "too few are left for the largest pod": ([running("p", "a", **gpus(1)), pod("q", **gpus(8))], Gpus(7, 7, 0)),
    "a remainder": ([running("p", "a", **gpus(1)), running("q", "a", **gpus(4))], Gpus(3, 3, 0)),
    "a pod too large for any node is no measure": ([running("p", "a", **gpus(1)), pod("q", **gpus(9))], Gpus(7, 0, 0)),
    "a daemon leaves the node whole": ([owned(running("p", "a", 1), "DaemonSet")], Gpus(8, 0, 1)),
}


@pytest.mark.parametrize(("pods", "expected"), GPU_CASES.values(), ids=list(GPU_CASES))
def test_free_and_stranded_gpus(pods, expected):
    nodes = node("a", 16, **gpus(8)), node("cordoned", 16, unschedulable=True, **gpus(8))

    assert compared(*nodes, *pods, repack=False).columns[0].gpus == expected


SMALL = running("p", "b", 1)
APPLIED = {"kubectl.kubernetes.io/last-applied-configuration": '{"spec": {"nodeName": "b"}}'}
LEAVING = with_metadata(SMALL, deletionTimestamp="2025-01-01T00:00:00Z")
NO_PODS = b.document("v1", "ResourceQuota", "q", "default", spec={"hard": {"pods": "0"}})
PINNING = with_metadata(b.workload("ReplicaSet", "owner", 1, 1, nodeName="b"), uid="owner")
WITH_CLAIM = running("p", "b", 1, claims=["data"])
CLAIM = b.claim("data", volume="disk")
# With a large pod on node a: the nodes used before and after, the pods set aside, and a part of the warning.
REPACK_CASES = {
    "a pod moves": ([SMALL], (2, 1), 2, None),
    "admission does not see it again": ([SMALL, NO_PODS], (2, 1), 2, None),
    "a daemon stays and its node is empty": ([owned(SMALL, "DaemonSet")], (1, 1), 1, None),
    "a static pod stays and its node is empty": ([owned(SMALL, "Node")], (1, 1), 1, None),
    "a finished pod is nothing": ([SMALL | {"status": {"phase": "Succeeded"}}], (1, 1), 1, None),
    "a terminating pod has gone": ([LEAVING], (1, 1), 1, None),
    "a manifest names the node": ([pod("p", 1, nodeName="b")], (2, 2), 1, "by hand"),
    "kubectl apply named the node": ([with_metadata(SMALL, annotations=APPLIED)], (2, 2), 1, "by hand"),
    "a template names the node": (
        [PINNING, owned(with_metadata(SMALL, labels={"app": "owner"}), "ReplicaSet")],
        (2, 2),
        1,
        "by hand",
    ),
    "a selector allows one node": ([running("p", "b", 1, nodeSelector={HOSTNAME: "b"})], (2, 2), 1, "no other node"),
    "a volume keeps it in its zone": ([WITH_CLAIM, CLAIM, b.volume("disk", zone="z2")], (2, 2), 2, None),
    "a volume that reaches every node": ([WITH_CLAIM, CLAIM, b.volume("disk")], (2, 1), 2, None),
    "its volume is unknown": ([WITH_CLAIM], (2, 2), 1, "lacks a bound claim"),
    "its gang is unknown": ([g.bound(g.members(1, 0)[0], "b")], (2, 2), 1, "describes the gang"),
}


@pytest.mark.parametrize(("objects", "used", "placed", "why"), REPACK_CASES.values(), ids=list(REPACK_CASES))
def test_what_is_repacked(objects, used, placed, why):
    nodes = node("a", 8, zone="z1"), node("b", 2, zone="z2"), node("c", 2, zone="z2")

    result = compared(*nodes, running("large", "a", 6), *objects)

    assert tuple(column.nodes_used for column in result.columns) == used
    assert [(column.placed, column.pending, column.worse) for column in result.columns] == [(placed, 0, [])] * 2
    notes = [warning for warning in result.warnings if "not repacked" in warning]
    assert [why in note for note in notes] == ([True] if why else [])


def test_a_nomination_does_not_steer_a_repack():
    nominee = with_metadata(pod("q", 1), uid="q") | {"status": {"nominatedNodeName": "b"}}

    as_is, packed = compared(node("a", 8), node("b", 2), running("p", "a", 6), nominee).columns

    assert (as_is.placed, as_is.pending) == (1, 1)
    assert (packed.placed, packed.pending, packed.nodes_used) == (2, 0, 1)


def test_a_scattered_gang_is_repacked_into_one_rack():
    members = map(g.bound, g.members(2), ["a-r1-0", "a-r2-0"])
    group = g.pod_group(2, networkTopology=g.hard(2))

    as_is, packed = compared(*g.racks({"a/r1": 2, "a/r2": 1}), group, *members).columns

    assert (as_is.gangs.tiers, packed.gangs.tiers) == ({2: 1}, {1: 1})


def test_a_gang_that_no_longer_fits_waits_as_a_whole():
    nodes = node("a", **gpus(8)), node("b", unschedulable=True, **gpus(8))

    _, packed = compared(*nodes, g.pod_group(2), *map(g.bound, g.members(2), "ab")).columns

    assert (packed.placed, packed.gangs.waiting, packed.worse) == (0, 1, ["pending", "gangs"])


def test_exclusive_workers_follow_their_leader_to_another_rack():
    nodes = g.racks({"a/r1": 2, "a/r2": 2})
    nodes[0] = b.with_spec(nodes[0], unschedulable=True)
    annotations = {g.LWS + "size": "2", g.LWS + "exclusive-topology": g.RACK}

    def member(index, **spec):
        labels = {g.LWS + "name": "llm", g.LWS + "group-index": "0", g.LWS + "worker-index": str(index)}
        return g.bound(g.marked_pod(f"llm-{index}", 8, annotations, labels, **spec), f"a-r1-{index}")

    _, packed = compared(*nodes, member(0), member(1, nodeSelector={g.RACK: "r1"})).columns

    assert (packed.placed, packed.gangs.tiers) == (2, {1: 1})


def test_a_live_cluster_is_repacked(cluster, control_plane):
    for each in node("a"), node("b"), pod("one", 1, nodeName="a"), pod("two", 1, nodeName="b"):
        cluster.create(each)

    done = command([], "--live", "--kubeconfig", control_plane.kubeconfig, "--repack", "--preset=pack", "-o", "json")

    used = {column["name"]: (column["placed"], column["nodes_used"]) for column in json.loads(done.stdout)["columns"]}
    assert used == {"as-is": (2, 2), "default": (2, 2), "pack": (2, 1)}
