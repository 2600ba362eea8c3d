"""The Lease and the probes while the engine is in a long step, is stuck, or is cut off."""

import pytest

from tests.support.builders import node
from tests.support.cluster import wait_until
from tests.support.live import ALONE, SHORT_LEASE, create, node_of, pod, wait_bound

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
# No test waits this one out, so a standby that leads was handed the Lease.
LONG_LEASE = ("--leader-elect-lease-duration=10m", "--leader-elect-retry-period=300ms")

BLOCKS = """
import pathlib
import moorage.live.scheduler, moorage.live.service
from moorage import Plugin

# The real limits are minutes long.
moorage.live.scheduler.STUCK_SECONDS, moorage.live.service._HOPELESS_FACTOR = {limits}
moorage.live.service._DRAIN_SECONDS = 2

class Blocks(Plugin):
    def {hook}(self, pod, *_):
        gate = pathlib.Path({gate!r})
        gate.touch()
        while gate.exists():
            sum(range(10_000))
        return {answer}
"""


@pytest.fixture
def gate(tmp_path):
    """It appears when the engine blocks, and the engine goes on once it is removed."""
    return tmp_path / "gate"


@pytest.fixture
def blocking(cluster, tmp_path, gate):
    """The flags of a plugin that blocks."""

    def flags(*, stuck_seconds=600, hopeless_factor=1000, hook="filter"):
        answer = "()" if hook == "filter" else "None"
        source = BLOCKS.format(limits=(stuck_seconds, hopeless_factor), hook=hook, gate=str(gate), answer=answer)
        (path := tmp_path / "plugin.py").write_text(source)
        return "--plugin", path

    create(cluster, node("n0"))
    return flags


def test_the_lease_is_renewed_through_a_step_that_outlasts_it(cluster, moorage, blocking, gate):
    leader = moorage.start(*SHORT_LEASE, *blocking())
    create(cluster, pod("a"))
    wait_until(gate.exists)
    renewals = set()
    # They are 300 ms apart, and the Lease lasts 6 s.
    wait_until(lambda: renewals.add(moorage.lease()["spec"]["renewTime"]) or len(renewals) > 22)
    assert [leader.get(path)[0] for path in ("/livez", "/readyz", "/metrics")] == [200, 200, 503]
    gate.unlink()
    assert wait_bound(cluster, "a") == "n0"
    assert "lost the lease" not in leader.log


def test_what_a_long_step_decided_is_not_written_once_another_leads(cluster, proxy, moorage, blocking, gate):
    leader = moorage.start(*LONG_LEASE, *blocking(), proxy=proxy)
    create(cluster, pod("a"))
    wait_until(gate.exists)
    cluster.patch("Lease", "moorage", {"spec": {"holderIdentity": "another"}}, "kube-system")
    leader.wait_for_log("leader=another")
    gate.unlink()
    assert leader.exit_status() == 1
    assert not proxy.seen("POST|PATCH", "/pods|/events")


def test_a_stuck_engine_fails_the_probes_says_where_and_may_recover(cluster, moorage, blocking, gate):
    process = moorage.start(ALONE, *blocking(stuck_seconds=2))
    create(cluster, pod("a"))
    process.wait_for_log(r"the engine is stuck.*filter \(\S*plugin.py:\d+")
    for path in ("/livez", "/healthz", "/readyz", "/metrics", "/picture.json"):
        status, text = process.get(path)
        assert (status, "in one step for" in text) == (503, True), path
    gate.unlink()
    wait_bound(cluster, "a")
    wait_until(lambda: process.get("/livez") == (200, "ok"))


@pytest.mark.parametrize(("is_terminated", "status"), [(True, 0), (False, 1)], ids=["on SIGTERM", "in the end"])
def test_a_stuck_leader_hands_the_lease_over(cluster, moorage, blocking, gate, is_terminated, status):
    leader = moorage.start(*LONG_LEASE, *blocking(stuck_seconds=2, hopeless_factor=1000 if is_terminated else 2))
    moorage.start(*LONG_LEASE, until="standing by")
    create(cluster, pod("a"))
    wait_until(gate.exists)
    if is_terminated:
        leader.popen.terminate()
    assert leader.exit_status() == status
    assert wait_bound(cluster, "a") == "n0"


def test_a_stuck_standby_leaves_the_lease_to_others(cluster, moorage, blocking):
    leader = moorage.start(*LONG_LEASE)
    stuck = moorage.start(*LONG_LEASE, *blocking(stuck_seconds=4, hook="pre_enqueue"), until="standing by")
    create(cluster, pod("too-large", "99"))
    stuck.wait_for_log("the engine is stuck")
    leader.popen.terminate()
    assert leader.exit_status() == 0
    moorage.start(*LONG_LEASE)
    assert "msg=leading" not in stuck.log


@pytest.mark.parametrize("is_silent", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["refused", "silent"])
def test_cut_off_it_is_alive_but_not_ready_until_it_has_caught_up(cluster, proxy, moorage, is_silent):
    process = moorage.start(ALONE, proxy=proxy)
    assert process.get("/readyz") == (200, "ok")
    if is_silent:
        proxy.hold(".*", "", count=None)
        proxy.stall_watches()
    else:
        proxy.partition()
    wait_until(lambda: process.get("/readyz") == (503, "cut off from the API server"))
    assert process.get("/livez") == (200, "ok")
    create(cluster, node("n0"), pod("a"))
    assert node_of(cluster, "a") is None
    proxy.heal()
    wait_until(lambda: process.get("/readyz") == (200, "ok"))
    assert process.metric("scheduler_cache_size", type="nodes") == 1
    wait_bound(cluster, "a")
