"""The audit of the race on devices accepts a plan, and stops at each kind of wrong answer."""

import pytest

from benchmarks import devices, offline
from benchmarks.command import moorage_command


def on(node, *numbers):
    return [{"pool": node, "device": f"gpu-{number}"} for number in numbers]


def test_a_plan_places_every_pod_and_passes_the_audit():
    assert offline.measure(moorage_command(), devices.generate(8, 40), repeats=1)["bound"] == 40


WRONG = {
    "given twice": {"pod-0": on("node-0", 0), "pod-2": on("node-0", 0)},
    "does not have 2": {"pod-4": on("node-0", 0)},
    "selector rules out": {"pod-0": on("node-1", 0)},
    "different PCIe roots": {"pod-4": on("node-0", 1, 2)},
}


@pytest.mark.parametrize(("message", "given"), WRONG.items(), ids=list(WRONG))
def test_the_audit_stops_at(message, given):
    with pytest.raises(SystemExit, match=message):
        devices.audit({name: results[0]["pool"] for name, results in given.items()}, given)
