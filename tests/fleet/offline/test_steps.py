"""`--out` cannot roll anything out in steps."""

import pytest

from tests.support.builders import deployment, document, with_spec
from tests.support.fleet_output import files_under, placement, plan_into, written

SETTINGS = document("v1", "ConfigMap", "settings", "default", data={"a": "1"})
WEB = deployment("web", 6, "1", volumes=[{"name": "settings", "configMap": {"name": "settings"}}])
CHANGED = with_spec(WEB, minReadySeconds=5)


@pytest.mark.slow
def test_under_a_canary_only_the_counts_may_change(tmp_path):
    policy = placement(WEB, canary={})
    written(tmp_path, [WEB, SETTINGS, policy])
    assert (
        written(tmp_path, [with_spec(WEB, replicas=9), SETTINGS, policy])["eu"]["Deployment/web"]["spec"]["replicas"]
        == 6
    )
    before = files_under(tmp_path / "out")
    for objects in ([CHANGED, SETTINGS], [WEB, SETTINGS | {"data": {"a": "2"}}]):
        done = plan_into(tmp_path, [*objects, policy])
        assert (done.returncode, files_under(tmp_path / "out")) == (2, before)
        assert "asks for a canary, which only `fleet run` does" in done.stderr


@pytest.mark.slow
def test_one_at_a_time_is_written_with_a_warning(tmp_path):
    policy = placement(WEB, rollout="OneAtATime")
    written(tmp_path, [WEB, SETTINGS, policy])
    done = plan_into(tmp_path, [CHANGED, SETTINGS, policy])
    assert done.returncode == 0
    assert "only `fleet run` goes one at a time" in done.stdout + done.stderr
