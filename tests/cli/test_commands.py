import json
import os
from importlib.metadata import version

import pytest
import yaml

from tests.cli.command import SHOP, answer, deployment, listed, moorage, node, pod

SMALL = listed(node("n1"), pod("fits"), pod("huge", cpu="64"))


def test_plan_answers_in_json_from_standard_input():
    plan = answer("plan", "-f", "-", stdin=SMALL)

    fits, huge = plan["pods"]
    assert (plan["summary"]["placed"], plan["summary"]["pending"]) == (1, 1)
    assert (fits["name"], fits["node"], fits["message"]) == ("fits", "n1", None)
    assert huge["message"].startswith("0/1 nodes are available: 1 Insufficient cpu.")


@pytest.mark.parametrize("flags", ["-f - -ojson", "-f=- -o=json", "--filename - --output=json", "-Rf - -o json"])
def test_flags_are_spelt_as_in_kubectl(flags):
    assert json.loads(moorage("plan", *flags.split(), stdin=SMALL).stdout)["summary"]["placed"] == 1


def test_files_folders_and_the_namespace_combine(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "nodes.json").write_text(listed(node("n1")))
    (tmp_path / "pod.json").write_text(listed(pod("a")))

    plan = answer("plan", "-R", "-f", tmp_path, "-f", "-", "-n", "team", stdin=listed(pod("b")))

    assert [(each["namespace"], each["name"], each["node"]) for each in plan["pods"]] == [
        ("team", "a", "n1"),
        ("team", "b", "n1"),
    ]


def test_the_seed_decides_ties_and_repeats():
    equals = listed(*(node(f"n{index}") for index in range(200)), pod("a"), pod("b"))

    first, again, other = (answer("plan", "-f", "-", "--seed", seed, stdin=equals) for seed in (1, 1, 2))

    assert first == again != other


def test_a_preset_changes_the_plan():
    cluster = listed(node("n1"), node("n2"), pod("a"), pod("b"))

    spread, packed = (answer("plan", "-f", "-", "--preset", name, stdin=cluster) for name in ("default", "pack"))

    assert [len({each["node"] for each in plan["pods"]}) for plan in (spread, packed)] == [2, 1]


STUCK = pod("stuck", cpu="64", uid="1")
CHECK_CASES = {
    "everything is placed": ([pod("a")], 0),
    "there is nothing to place": ([], 0),
    "a new pod stays pending": ([pod("a"), pod("huge", cpu="64")], 1),
    "a dump alone holds a pending pod": ([STUCK], 1),
    "a pod that was pending does not fail the manifests": ([STUCK, deployment("web", 2)], 0),
    "the manifests fail on their own account": ([STUCK, deployment("web", 5)], 1),
}


@pytest.mark.parametrize(("objects", "status"), CHECK_CASES.values(), ids=list(CHECK_CASES))
def test_check(objects, status):
    done = moorage("plan", "--check", "-f", "-", stdin=listed(node("n1"), *objects))

    assert (done.returncode, "Traceback" in done.stderr) == (status, False)


def test_a_workload_that_is_not_planned_is_shown_and_fails_the_check():
    spec = {"schedule": "@daily", "jobTemplate": {"spec": {"template": {"spec": pod("a")["spec"]}}}}
    nightly = {"apiVersion": "example.com/v1", "kind": "Timer", "metadata": {"name": "nightly"}, "spec": spec}

    done = moorage("plan", "--check", "-f", "-", stdin=listed(node("n1"), nightly))

    assert done.returncode == 1
    assert "Not planned\n  Timer/nightly\n" in done.stdout


@pytest.mark.parametrize("name", ["fits", "pod/fits", "default/fits", "pod/default/fits"])
def test_explain_takes_a_pod_by_name(name):
    [explained] = answer("explain", "-f", "-", name, stdin=SMALL)["pods"]

    [verdict] = explained["nodes"]
    assert (explained["name"], verdict["feasible"]) == ("fits", True)
    assert verdict["total"] == sum(verdict["scores"].values()) > 0


def test_explain_without_a_name_takes_each_pending_pod():
    assert [each["name"] for each in answer("explain", "-f", "-", stdin=SMALL)["pods"]] == ["fits", "huge"]


def test_warnings_go_to_standard_error_and_stay_in_the_json():
    done = moorage("plan", "-f", "-", "-ojson", stdin=listed(node("n1"), pod("a", nodeselector={"disk": "ssd"})))

    [warning] = json.loads(done.stdout)["warnings"]
    assert "nodeSelector" in warning
    assert done.stderr == f"warning: {warning}\n"


def test_the_printed_configuration_reads_back_unchanged(tmp_path):
    printed = moorage("config", "--preset", "pack").stdout
    (tmp_path / "config.yaml").write_text(printed)

    assert "MostAllocated" in printed
    assert answer("config", "--config", tmp_path / "config.yaml") == yaml.safe_load(printed)


def test_the_example_leaves_one_pod_pending_and_says_by_how_much():
    plan = moorage("plan", "-f", SHOP)
    explanation = moorage("explain", "train-ranker", "-n", "shop", "-f", SHOP)

    assert (plan.returncode, plan.stderr) == (0, "")
    assert "13 pods placed, 1 pending" in plan.stdout
    assert "gpu-1 lacks only 500m cpu" in explanation.stdout


@pytest.mark.parametrize(("command", "usage"), [("moorage", "moorage"), ("kubectl-moorage", "kubectl moorage")])
def test_help_names_the_command_as_it_is_typed(command, usage):
    assert moorage(command=command).stdout.startswith(f"usage: {usage} ")
    assert moorage("plan", "--help", command=command).stdout.startswith(f"usage: {usage} plan ")


def test_version():
    assert moorage("--version").stdout == f"moorage {version('moorage')}\n"


def test_a_json_plan_imports_nothing_heavy_that_it_does_not_need():
    done = moorage("plan", "-f", "-", "-ojson", stdin=SMALL, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {
        "rich",
        "yaml",
        "difflib",
        "rattler",
        "cryptography",
        "asyncio",
        "shtab",
        "importlib.metadata",
    }
