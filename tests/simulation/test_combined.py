"""The what-if flags together, and under the commands that build on a plan."""

import json
import subprocess
import sys

import pytest

import moorage
from tests.simulation.test_drain import plan, web
from tests.support.builders import ZONE, deployment, node, with_metadata, with_spec
from tests.support.tutorials import ROOT

OUTAGE = ["-f", str(ROOT / "examples/outage")]
STALLING = ["-f", str(ROOT / "examples/rollout/cluster.yaml"), "-f", str(ROOT / "examples/rollout/web.yaml")]


@pytest.fixture
def run():
    def run(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", "moorage", *arguments], capture_output=True, text=True, check=False
        )
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.fixture
def written(tmp_path):
    def write(*objects):
        path = tmp_path / "input.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        return "-f", str(path)

    return write


@pytest.mark.parametrize("command", [["resilience", "--by", "node"], ["capacity", "pod/web-a"]])
def test_a_blocked_drain_is_told_and_fails_the_check(run, command):
    known = [f"--accept={each}" for each in ("pod-lost=*/notebook", "outage", "budget-broken")]
    roomy = [*command, *OUTAGE, "--add-nodes", "node-1=4", "--check", *known]
    assert run(*roomy)[0] == 0
    status, _, warnings = run(*roomy, "--drain", "node-2")
    assert status == 1
    assert "the drain is blocked: default/db-0 stays on node-2" in warnings


@pytest.mark.parametrize("command", [["resilience"], ["capacity", "deploy/web"]])
def test_a_stalled_roll_out_is_told(run, command):
    status, _, warnings = run(*command, *STALLING)
    assert status == 0
    assert "the roll-out of Deployment default/web stalls" in warnings


def test_a_workload_that_fits_nowhere_is_not_resilient(run, written):
    assert run("resilience", "--check", *written(node("a", "1"), node("b", "1"), deployment("web", 1, "2")))[0] == 1


def test_resilience_needs_a_node(run, written):
    status, answer, error = run("resilience", "--check", *written(deployment("web", 0, "1")))
    assert (status, answer) == (2, "")
    assert "no Node to lose" in error


@pytest.mark.parametrize("count", [1, None])
def test_a_selector_that_loses_the_added_nodes_too_says_so(count):
    objects = node("a", zone="x"), web(0)
    by_zone = plan(*objects, lose=[f"{ZONE}=x"], add_nodes={"a": count})
    assert by_zone.warnings[0].startswith("--lose also takes copies of a")
    by_name = plan(*objects, lose=["a"], add_nodes={"a": count})
    assert (by_name.warnings, by_name.summary.placed) == ([], 1)


@pytest.mark.parametrize(("text", "advice"), [("a,b", "repeat --drain"), ("a-new-0", "comes from --add-nodes")])
def test_a_slip_in_naming_nodes_gets_its_own_advice(text, advice):
    with pytest.raises(moorage.InputError, match=advice):
        plan(node("a"), node("b"), drain=[text], add_nodes={"a": 1})


def test_columns_that_leave_the_same_pods_pending_say_so_once(run):
    report = run("compare", *STALLING)[1]
    assert [line for line in report.splitlines() if "under" in line] == ["Pending under default, pack, random"]


def test_a_repacked_cluster_is_still_rolled_out(run):
    assert "the roll-out of Deployment default/web stalls" in run("compare", "--repack", *STALLING)[2]


def test_scaling_down_deletes_pending_pods_though_no_pod_runs():
    workload = deployment("web", 1, "1")
    labels = workload["spec"]["template"]["metadata"]["labels"]
    pods = [
        with_metadata(with_spec(web(number), nodeName=""), labels=labels, ownerReferences=[]) for number in range(3)
    ]
    assert len(plan(node("a"), workload, *pods).pods) == 1
