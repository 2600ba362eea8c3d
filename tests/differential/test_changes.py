"""A plan for a random change to a random cluster, against what the real controllers and kube-scheduler make of it.

`MOORAGE_RECORDINGS=FOLDER` keeps what really happened, so that only the seeds which it lacks need a control plane.
"""

import hashlib
import json
import os
from pathlib import Path

import pytest

import moorage
from tests.differential.changes.outcomes import happened, predicted
from tests.differential.changes.playing import play
from tests.differential.changes.scenarios import scenario
from tests.support.seeds import seeds

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

SEEDS = seeds(10)


def file_of(case):
    """A recording holds only for the scenario that it was made of."""
    return f"{case.seed}-{hashlib.sha256(repr(case).encode()).hexdigest()[:12]}.json"


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = Path(os.environ.get("MOORAGE_RECORDINGS") or tmp_path_factory.mktemp("recordings"))
    folder.mkdir(parents=True, exist_ok=True)
    if missing := [case for case in map(scenario, SEEDS) if not (folder / file_of(case)).exists()]:
        for case, recording in play(missing):
            (folder / file_of(case)).write_text(json.dumps(recording | {"change": vars(case)}))
    return folder


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plan_comes_true(recordings, tmp_path, seed):
    case = scenario(seed)
    recording = json.loads((recordings / file_of(case)).read_text())
    files = {tmp_path / "dump.json": recording["dump"], tmp_path / "change.json": case.manifests}
    files = {path: items for path, items in files.items() if items}
    for path, items in files.items():
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    flags = {"-f": files, "--drain": case.drain, "--lose": case.lose}
    print("Replay with: moorage plan", *(f"{flag} {each}" for flag, values in flags.items() for each in values))

    plan = moorage.plan(moorage.load(*files), drain=case.drain, lose=case.lose)

    assert dict(predicted(case, recording, plan)) == dict(happened(case, recording))
