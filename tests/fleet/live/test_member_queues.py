"""A member's queues bound its share in `fleet run`."""

import pytest

from tests.support.builders import with_metadata
from tests.support.live_fleet import ON_ONE_WORKER, deployment, wait_for
from tests.support.live_queues import FLAVOR, QUEUE_NAME, team

pytestmark = [*ON_ONE_WORKER, pytest.mark.slow]


def test_a_member_takes_what_its_quota_allows(fleet, app):
    quota, entrance = team("a", 0)
    quota["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"] = "200m"
    for each in (FLAVOR, quota):
        fleet["eu"].create(each)
    app.create_in("eu", entrance)
    fleet.restart()  # It then knows the queue before it decides.

    app.place(with_metadata(deployment("web", 6), labels={QUEUE_NAME: "a"}), weights={"eu": 1, "us": 1})

    wait_for(lambda: app.counts("web"), {"eu": 2, "us": 4})
