import pytest

from tests.cli.command import answer, listed, moorage, node, pod

TOO_BIG = "0/1 nodes are available: 1 Insufficient cpu."


def dumped(cpu="1", reason=None, message="", **spec):
    conditions = [{"type": "PodScheduled", "status": "False", "reason": reason, "message": message}] if reason else []
    return pod("web", cpu, uid="1", **spec) | {"status": {"conditions": conditions}}


# The pod, and how the disagreement begins.
CASES = {
    "the same verdict is no disagreement": (dumped("9", "Unschedulable", TOO_BIG), None),
    "what follows the counts is not compared": (dumped("9", "Unschedulable", f"{TOO_BIG} preemption: 0/1"), None),
    "it fits although recorded unschedulable": (dumped("1", "Unschedulable", TOO_BIG), "It fits here"),
    "the message differs": (dumped("9", "Unschedulable", "0/7 nodes are available"), "The recorded message differs"),
    "no condition hints at no scheduler": (dumped(schedulerName="mine"), "Perhaps none named mine is running"),
    "a lifted gate's condition is no verdict": (dumped("1", "SchedulingGated"), "No scheduler has recorded"),
    "a gated pod awaits no verdict": (dumped(schedulingGates=[{"name": "quota"}]), None),
    "a bound pod awaits no verdict": (dumped(nodeName="n1"), None),
    "a scheduler's error is not a verdict to dispute": (dumped("1", "SchedulerError", "timed out"), None),
}


@pytest.mark.parametrize(("subject", "expected"), CASES.values(), ids=list(CASES))
def test_disagreements(subject, expected):
    [explained] = answer("explain", "web", "-f", "-", stdin=listed(node("n1"), subject))["pods"]

    found = explained["recorded"]["disagreement"]
    assert found is None if expected is None else expected in found


def test_a_manifest_has_no_record():
    [explained] = answer("explain", "-f", "-", stdin=listed(node("n1"), pod("web")))["pods"]

    assert explained["recorded"] is None


def test_the_record_is_shown_before_the_verdict():
    subject = dumped("1", "Unschedulable", TOO_BIG, schedulerName="mine")

    lines = moorage("explain", "web", "-f", "-", stdin=listed(node("n1"), subject)).stdout.splitlines()

    assert lines[:7] == [
        "default/web, as the cluster records it:",
        "  Scheduler:     mine",
        "  Gates:         none",
        "  PodScheduled:  False, Unschedulable",
        f"    {TOO_BIG}",
        "",
        "default/web would go to n1; it fits on 1 of 1 node.",
    ]
    assert lines[7].startswith("  It fits here, although")
