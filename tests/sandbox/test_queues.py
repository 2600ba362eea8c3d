"""A user tries queues in `moorage sandbox`."""

import pytest

from tests.sandbox.test_command import sandbox
from tests.support.cluster import wait_until
from tests.support.live_queues import FLAVOR, job, team

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


def test_a_job_runs_on_borrowed_quota_until_its_owner_comes(tmp_path):
    requeued = {
        "podFailurePolicy": {
            "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
        }
    }
    with sandbox(tmp_path) as running:

        def phases(name):
            return [each["status"]["phase"] for each in running.get("pods", "-l", f"job-name={name}")["items"]]

        running.apply(FLAVOR, *team("a", 0), *team("b", 2), job("borrower", 2, "a", backoffLimit=0, **requeued))
        wait_until(lambda: phases("borrower") == ["Running"] * 2, "the borrower to run")

        running.apply(job("owner", 2, "b"))

        wait_until(lambda: phases("owner") == ["Running"] * 2, "the owner to run")
        wait_until(lambda: phases("borrower") == ["Pending"] * 2, "the borrower to wait")
        running.wait("clusterqueue/a", ".status.pendingWorkloads", 1)
