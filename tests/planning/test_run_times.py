"""Run times in a plan, where no time passes."""

import pytest

import moorage
from moorage.api.run_times import ESTIMATE
from tests.support.builders import deployment, node, pod, running, with_metadata
from tests.support.questions import placements


def lasting(made, run_time):
    return with_metadata(made, annotations={ESTIMATE: run_time})


@pytest.mark.parametrize(
    ("pods", "first"),
    [
        pytest.param([pod("a", "4"), lasting(pod("b", "4"), "2h"), lasting(pod("c", "4"), "1h")], "c", id="shortest"),
        pytest.param([pod("a", "1"), pod("b", "4")], "b", id="without run times, largest"),
        pytest.param(
            [pod("a", "4", priorityClassName="system-cluster-critical"), lasting(pod("b", "4"), "1m")],
            "a",
            id="but priority first",
        ),
    ],
)
def test_whom_batch_places_first(pods, first):
    assert [name for name, on in placements([node("n"), *pods], preset="batch").items() if on] == [first]


@pytest.mark.parametrize("text", ["soon", "-5", "0", "", "1e9", "2d", "9" * 500])
def test_a_run_time_that_cannot_be_read_is_refused(text):
    workload = deployment("w")
    workload["spec"]["template"]["metadata"]["annotations"] = {ESTIMATE: text}

    for made in (lasting(pod("w"), text), workload):
        with pytest.raises(moorage.InputError, match=rf"w.*annotations\[{ESTIMATE}\].*is not a run time"):
            placements([node("n"), made])


def test_in_a_cluster_it_gets_a_warning():
    plan = moorage.plan(moorage.load(objects=[node("n"), lasting(running("old", "n"), "soon"), pod("p")]))

    assert ["counts as none" in each for each in plan.warnings] == [True]
