"""A hub whose controller may not list Roles, as with the rights of an earlier release."""

import json

import pytest

from moorage.install.fleet import HUB_ROLE
from tests.support.builders import document
from tests.support.fleet_output import RBAC, binding, role
from tests.support.live_fleet import ON_ONE_WORKER, deployment, wait_for

pytestmark = [*ON_ONE_WORKER, pytest.mark.slow]


def test_workloads_are_placed_meanwhile_and_their_roles_follow_once_they_may_be_listed(fleet, app):
    def grant(rules):
        fleet.hub.plane.kubectl("patch", "clusterrole", HUB_ROLE, "--type=merge", "-p", json.dumps({"rules": rules}))

    rules = fleet.hub.get(f"{RBAC}/v1/ClusterRole", HUB_ROLE)["rules"]
    web = deployment("web", 2)
    web["spec"]["template"]["spec"]["serviceAccountName"] = "robot"
    try:
        grant([each for each in rules if RBAC not in each["apiGroups"]])
        fleet.restart()
        app.create(document("v1", "ServiceAccount", "robot"), role("reader"), binding("reader"))
        app.place(web, weights={"eu": 1})
        app.wait_running("web", {"eu": 2})
        assert not app.copies("reader", f"{RBAC}/v1/Role")
        grant(rules)
        wait_for(lambda: set(app.copies("reader", f"{RBAC}/v1/Role")), {"eu"})
    finally:
        grant(rules)
        fleet.reset()  # Its log shows the refusals, which would count against the next test.
        fleet.restart()
