"""`fleet plan --out` does not start elsewhere what the folder of a member that it cannot see holds."""

import pytest

from tests.cli.command import listed
from tests.support.builders import storage_class
from tests.support.fleet_output import files_under, objects_in, plan_into
from tests.support.small_fleets import AFRESH, app, batch_job, cluster, cron_job, database, policy_for

STAYING = {"a Job": batch_job(1, 1), "a CronJob": cron_job(), "claims": database(2)}


def plan(folder, objects, members):
    flags = []
    for name in members:
        (folder / f"{name}-storage.json").write_text(listed(storage_class()))
        flags += ["--cluster", f"{name}={folder}/{name}-storage.json"]
    return plan_into(folder, objects, *flags, regions=dict.fromkeys(members, "west"))


@pytest.mark.parametrize("clusters", [[cluster("eu")], []], ids=["unknown", "left out"])
@pytest.mark.parametrize("obj", STAYING.values(), ids=list(STAYING))
def test_what_must_stay_stops_the_command(tmp_path, obj, clusters):
    plan(tmp_path, [obj, policy_for(obj, weights={"eu": 1})], ["eu", "us"])
    before = files_under(tmp_path / "out")
    done = plan(tmp_path, [obj, policy_for(obj), *clusters], ["us"])
    assert (done.returncode, files_under(tmp_path / "out")) == (2, before)
    assert "would start afresh elsewhere while eu" in done.stderr


@pytest.mark.parametrize(
    ("obj", "spec"), [(app(2), {}), (database(2), AFRESH), (database(2), {"strategy": "Replicate"})]
)
def test_the_rest_is_written(tmp_path, obj, spec):
    plan(tmp_path, [obj, policy_for(obj, clusters={"names": ["eu"]}, **spec)], ["eu", "us"])
    assert plan(tmp_path, [obj, policy_for(obj, **spec)], ["us"]).returncode == 0
    assert objects_in(tmp_path / "out" / "us").keys() == objects_in(tmp_path / "out" / "eu").keys() != set()
