"""A kind that only some members serve, or let the fleet use: eu has it, us forbids it, and asia lacks it."""

import json

import pytest

from tests.cli.command import listed, moorage
from tests.support import kubeflow
from tests.support.builders import with_metadata
from tests.support.live_fleet import ACCOUNT, ON_ONE_WORKER, PLACEMENT, deployment, policy, wait_for

pytestmark = [*ON_ONE_WORKER, pytest.mark.slow]
KIND, ROLE = f"{kubeflow.V1}/PyTorchJob", "moorage-fleet:member"
JOB = kubeflow.job("PyTorchJob", {"Master": 1, "Worker": 2})
PREFERRING_THE_OTHERS = {"groups": [{"names": [name]} for name in ("us", "asia", "eu")]}


@pytest.fixture
def uneven(installed_fleet):
    fleet = installed_fleet
    for name in ("hub", "eu", "us"):
        kubeflow.install_crd(fleet.hub if name == "hub" else fleet[name], "PyTorchJob")
    rules = fleet["us"].get("ClusterRole", ROLE)["rules"]
    fleet["us"].patch(
        "ClusterRole", ROLE, {"rules": [each for each in rules if "kubeflow.org" not in each["apiGroups"]]}
    )
    yield fleet
    fleet["us"].patch("ClusterRole", ROLE, {"rules": rules})


def planned(fleet, *objects):
    members = [f"--member={name}={fleet.kubeconfig(name, *ACCOUNT)}" for name in fleet.members]
    done = moorage("fleet", "plan", "-f", "-", *members, "-o", "json", stdin=listed(*objects))
    return json.loads(done.stdout)


def test_a_plan_gives_it_to_the_member_that_can_take_it_and_doubts_nothing_else(uneven):
    [training] = planned(uneven, JOB, policy(JOB, **PREFERRING_THE_OTHERS))["workloads"]
    others = planned(uneven, deployment("web", 3), policy(deployment("web", 3)))

    assert (training["clusters"], training["message"]) == ({"eu": 1}, None)
    assert (others["findings"], others["summary"]["placed"]) == ([], 3)


def test_apply_makes_it_where_it_is_served_and_passes_an_edit_on(uneven):
    members = [f"--member={name}={uneven.kubeconfig(name, *ACCOUNT)}" for name in ("asia", "eu")]
    namespace = uneven.namespace()

    for workers in (2, 3):
        wanted = kubeflow.job("PyTorchJob", {"Worker": workers}, namespace=namespace)
        rules = with_metadata(policy(wanted), namespace=namespace)
        moorage("fleet", "apply", "-f", "-", *members, "--fleet-name=once", stdin=listed(wanted, rules), check=True)
        assert uneven["eu"].get(KIND, "fit", namespace)["spec"] == wanted["spec"]
    uneven["eu"].delete(KIND, "fit", namespace)


def test_the_controller_does_too_and_the_others_go_on_working(uneven):
    uneven.ensure_running(60)
    uneven.restart()
    uneven.wait_all_ready()
    app = uneven.app()

    def status():
        found = (
            each for each in uneven.hub.list(PLACEMENT, app.namespace) if each["spec"]["workload"]["name"] == "fit"
        )
        return next(found, {}).get("status", {})

    def entries():
        return [(each["name"], each.get("ready", 0), each.get("run")) for each in status().get("clusters", ())]

    def report(condition):
        change = {"status": {"conditions": [{"type": condition, "status": "True"}]}}
        uneven["eu"].patch(KIND, "fit", change, app.namespace, "status")

    try:
        app.place(deployment("web", 3), weights={"eu": 1, "us": 1, "asia": 1})
        app.wait_running("web", {"eu": 1, "us": 1, "asia": 1})
        assert "forbidden" not in uneven.controller.log

        app.place(JOB, **PREFERRING_THE_OTHERS)
        wait_for(entries, [("eu", 0, "Started")])
        report("Running")
        wait_for(entries, [("eu", 1, "Started")])
        app.patch("fit", {"spec": {"runPolicy": {"suspend": True}}}, KIND)
        wait_for(lambda: uneven["eu"].get(KIND, "fit", app.namespace)["spec"].get("runPolicy"), {"suspend": True})
        report("Succeeded")
        wait_for(entries, [("eu", 1, "Finished")])

        app.patch("web", {"spec": {"replicas": 6}})
        app.wait_running("web", {"eu": 2, "us": 2, "asia": 2})
        app.delete("fit", KIND)
        wait_for(lambda: (status(), uneven["eu"].list(KIND, app.namespace)), ({}, []))
        assert uneven["us"].list(KIND) == []
    finally:
        # Its log shows the refused right, which would fail the next test.
        app.remove()
        uneven.reset()
        uneven.controller = None
