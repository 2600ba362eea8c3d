"""`--kinds` in `fleet apply` and `fleet run`. The tests play the operator."""

import json

import pytest

from tests.cli.command import listed, moorage
from tests.support import crds
from tests.support.builders import document, with_metadata
from tests.support.live_fleet import ACCOUNT, ON_ONE_WORKER, PLACEMENT, POLICY, deployment, policy, wait_for

pytestmark = [*ON_ONE_WORKER, pytest.mark.slow]
KIND = "example.com/v1/Cache"
LESSON = """
apiVersion: example.com/v1
kind: Cache
podSets:
- count: $(spec.size)
  selector: {cache: $(metadata.name)}
  resources: {requests: {cpu: 100m}}
"""


def cache(size):
    return document("example.com/v1", "Cache", "c", spec={"size": size})


def operate(app, member):
    pod = document("v1", "Pod", "c-0", spec=deployment("c", 1)["spec"]["template"]["spec"])
    app.fleet[member].create(app.own(with_metadata(pod, labels={"cache": "c"})))


@pytest.fixture
def flag(installed_fleet, tmp_path):
    fleet = installed_fleet
    for role, clusters in (("--fleet-hub", [fleet.hub]), ("--fleet-member", fleet.members.values())):
        printed = moorage("install", role, "--resource", crds.CACHES, check=True).stdout
        for cluster in clusters:
            crds.install_crds(cluster, crds.CACHES)
            cluster.plane.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=printed)
    (tmp_path / "kinds.yaml").write_text(LESSON)
    return f"--kinds={tmp_path / 'kinds.yaml'}"


def test_the_controller_finds_room_for_it_and_moves_it_once_its_pods_are_ready(flag, fleet, app):
    fleet.restart("--no-leader-elect", flag)
    fleet.wait_all_ready()

    def state():
        found = (each["status"] for each in app.hub.list(PLACEMENT, app.namespace))
        return [(each["reason"], each["ready"]) for each in found], list(app.copies("c", KIND))

    app.place(cache(500), clusters={"names": ["eu"]})
    wait_for(state, ([("Shortfall", "0/1")], []))

    app.patch("c", {"spec": {"size": 1}}, KIND)
    wait_for(state, ([("Progressing", "0/1")], ["eu"]))
    operate(app, "eu")
    wait_for(state, ([("Settled", "1/1")], ["eu"]))

    app.patch("c", {"spec": {"clusters": {"names": ["us"]}}}, POLICY)
    wait_for(state, ([("Moving", "0/1")], ["eu", "us"]))
    operate(app, "us")
    wait_for(state, ([("Settled", "1/1")], ["us"]))

    app.delete("c", KIND)
    wait_for(state, ([], []))


def test_apply_does_too(flag, fleet, app):
    members = [f"--member={name}={fleet.kubeconfig(name, *ACCOUNT)}" for name in ("eu", "us")]

    def applied(size, member):
        objects = listed(app.own(cache(size)), app.own(policy(cache(size), clusters={"names": [member]})))
        done = moorage(
            "fleet", "apply", "-f-", *members, flag, "--fleet-name=once", "--timeout=2", "-ojson", stdin=objects
        )
        assert done.stdout, done.stderr
        changes = (each for each in json.loads(done.stdout)["changes"] if each["kind"] == "Cache")
        return [(each["cluster"], each["action"], each["state"]) for each in changes]

    assert applied(500, "eu") == []
    assert applied(1, "eu") == [("eu", "create", "done")]
    assert applied(1, "us") == [("us", "create", "done"), ("eu", "delete", "skipped")]
    operate(app, "us")
    assert applied(1, "us") == [("eu", "delete", "done")]
