"""Quota decided by the real Kueue on random queues: who starts, in which flavors, and who is evicted."""

import json
import os

import pytest

import moorage
from tests.support.kueue_oracle import play
from tests.support.kueue_quota import Case
from tests.support.peers import RECORDINGS

RECORDING = RECORDINGS / "kueue-quota.json"
RECORDED = json.loads(RECORDING.read_text())["cases"]
DIFFERENCES = {
    "fair-line-5": "overtaken work resumes its scan at the next flavor",
}
"""Where Kueue does what the manual says that Moorage does not."""


def planned(name):
    case = Case(name)
    return case.outcome_of_plan(moorage.plan(moorage.load(objects=case.for_moorage())))


@pytest.mark.parametrize("kind", ["classic-one", "classic-line", "fair-one", "fair-line"])
def test_a_plan_does_what_kueue_did(kind):
    recorded = {name: outcome for name, outcome in RECORDED.items() if name.startswith(kind)}

    assert recorded
    differing = {name: (got, outcome) for name, outcome in recorded.items() if (got := planned(name)) != outcome}
    assert differing.keys() == DIFFERENCES.keys() & recorded.keys(), differing


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.parametrize("sharing", ["classic", "fair"])
def test_the_real_kueue_does_what_was_recorded(sharing):
    names = [name for name in RECORDED if name.startswith(sharing)]
    version = os.environ.get("MOORAGE_PEER_VERSION")
    names = names if version else names[:: len(names) // 6]

    outcomes = dict(zip(names, play([Case(name, f"c{n}-") for n, name in enumerate(names)]), strict=True))

    if version:
        cases = json.loads(RECORDING.read_text())["cases"] | outcomes
        RECORDING.write_text(json.dumps({"version": version, "cases": cases}, indent=2) + "\n")
    assert outcomes == {name: RECORDED[name] for name in names}
