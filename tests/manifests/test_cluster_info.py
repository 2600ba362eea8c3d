"""What `kubectl cluster-info dump` writes."""

import json

import pytest

import moorage
from moorage.api.errors import InputError
from tests.support.builders import namespace, node, pod


def listed(kind, *items):
    return json.dumps({"apiVersion": "v1", "kind": f"{kind}List", "items": items}, indent=1) + "\n"


def log(text, of="container c of pod default/a"):
    return f"==== START logs for {of} ====\n{text}==== END logs for {of} ====\n"


LOGS = {
    "empty": log(""),
    "no last newline": log("listening"),
    "objects": log(listed("Node", node("ghost")) + "---\n"),
    "another's marks": log(log("x\n", "container d of pod default/b")),
    "Windows' line ends": log("x\n").replace("\n", "\r\n"),
}


@pytest.mark.parametrize("logs", LOGS.values(), ids=list(LOGS))
def test_logs_are_skipped_and_lines_keep_their_numbers(tmp_path, logs):
    before = listed("Node", node("n")) + listed("Pod", pod("a")) + logs + logs
    (path := tmp_path / "dump.txt").write_text(before + listed("Pod", pod("b")) + logs)
    result = moorage.plan(moorage.load(path))
    assert (result.summary.nodes, [each.node for each in result.pods]) == (1, ["n", "n"])

    path.write_text(before + json.dumps(pod("b", "lots")))
    with pytest.raises(InputError, match=f"dump.txt:{before.count(chr(10)) + 1}: Pod default/b"):
        moorage.load(path)


def test_a_dump_that_ends_within_a_log_is_refused(tmp_path):
    (path := tmp_path / "dump.txt").write_text(listed("Node", node("n")) + log("x\n")[:-20])

    with pytest.raises(InputError, match="ends within a log"):
        moorage.load(path)


@pytest.mark.cluster
@pytest.mark.parametrize("output", ["json", "yaml"])
@pytest.mark.parametrize("to_folder", [False, True], ids=["printed", "in a folder"])
def test_the_real_one(cluster, tmp_path, output, to_folder):
    for each in (node("n"), namespace("shop"), pod("a", "3"), pod("b", "3", namespace="shop")):
        cluster.create(each)

    def planned(name, *flags):
        path = tmp_path / name
        printed = cluster.plane.kubectl(
            "cluster-info", "dump", "-o", output, *flags, *([f"--output-directory={path}"] * to_folder)
        )
        if not to_folder:
            assert "==== START logs" in printed
            path.write_text(printed)
        result = moorage.plan(moorage.load(path))
        is_doubted = any("--all-namespaces" in each.message for each in result.findings)
        return result.summary.placed, result.summary.pending, is_doubted

    assert planned("all", "--all-namespaces") == (1, 1, False)
    assert planned("some") == (1, 0, True)
