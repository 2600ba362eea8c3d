"""`fleet join`, `fleet leave` and renewal, on a real hub and three members, under the printed rights.

No server grants a token for less than ten minutes. So the usual tests sign, with a member's own key, the token that it
would have issued some minutes ago, and the server then ends it by its own clock. `MOORAGE_REAL_EXPIRY=1` waits instead.
"""

import asyncio
import json
import os
import time
from base64 import b64decode, b64encode, urlsafe_b64decode, urlsafe_b64encode

import pytest
import yaml
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from moorage.install.crds import crds
from moorage.install.joining import Joining, Wishes
from moorage.install.leaving import plan_leaving
from moorage.install.membership import side
from moorage.kube.connection import Connection
from moorage.kube.kubeconfig import select
from tests.cli import command
from tests.support.builders import document
from tests.support.fleet_clusters import FleetClusters
from tests.support.live_fleet import ACCOUNT, CLUSTER, EVENLY, App, deployment, patiently, wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.xdist_group("joining")]
LIFETIME, LEEWAY, GRACE = 600, 60, 3
EXPIRY = "moorage_fleet_token_expiry_timestamp_seconds"
RBAC = [f"rbac.authorization.k8s.io/v1/{scope}Role{end}" for scope in ("", "Cluster") for end in ("", "Binding")]


class JoinedFleet(FleetClusters):
    def moorage(self, *arguments, status=0):
        result = command.moorage("fleet", *arguments, f"--kubeconfig={self.sandbox.kubeconfig}")
        said = result.stdout + result.stderr
        assert result.returncode == status, said
        assert "eyJ" not in said, "every token and every stored kubeconfig begins so"
        return said

    def join(self, name, *flags):
        return self.moorage("join", name, f"--server={self.sandbox.relays[name].url}", "--token-lifetime=10m", *flags)

    async def take_steps(self, verb, name, count=None):
        """As the command does, but stopping after `count` steps. Returns how many there were."""
        file = str(self.sandbox.kubeconfig)
        async with side("hub", Connection.load(file)) as hub, side("member", Connection.load(file, name)) as member:
            wishes = Wishes(name, None, [], self.sandbox.relays[name].url, LIFETIME)
            joining = Joining(hub, member, select(file, name), wishes)
            steps = (await (joining.plan() if verb == "join" else plan_leaving(hub, member, name, None))).steps
            for step in steps[:count]:
                await step.take()
            return len(steps)

    def start(self, *flags, grace=60):
        hub, listen = f"--kubeconfig={self.kubeconfig('hub', *ACCOUNT)}", "--listen=127.0.0.1:0"
        return self.spawn(
            "fleet", "run", hub, listen, "-v=2", f"--failover-after={grace}", *flags or ["--no-leader-elect"]
        )

    def wait_health(self, controller, health, *names):
        def holds(name):
            is_shown = self.status(name).get("health") == health
            return is_shown and controller.metric("moorage_fleet_member_health", cluster=name, health=health)

        patiently(lambda: all(map(holds, names or self.members)), f"{names} to be {health}")

    def status(self, name):
        return self.hub.get(CLUSTER, name).get("status", {})

    def stored(self, name):
        return json.loads(
            b64decode(self.hub.get("Secret", f"moorage-fleet-{name}", "kube-system")["data"]["kubeconfig"])
        )

    def stored_token(self, name):
        return self.stored(name)["users"][0]["user"]["token"]

    def accepts(self, name, token):
        review = self[name].call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}})
        return review["status"].get("authenticated", False)

    def age_token(self, name, seconds_left):
        """Stores and returns a token of ten minutes that the member accepts for just so much longer."""
        header, payload, _ = self.stored_token(name).split(".")
        issued = int(time.time()) + seconds_left - LEEWAY - LIFETIME
        claims = json.loads(urlsafe_b64decode(payload + "==")) | {
            "iat": issued,
            "nbf": issued,
            "exp": issued + LIFETIME,
        }
        signed = f"{header}.{unpadded(json.dumps(claims).encode())}"
        key = serialization.load_pem_private_key((self[name].plane.folder / "service-accounts.key").read_bytes(), None)
        halves = utils.decode_dss_signature(key.sign(signed.encode(), ec.ECDSA(hashes.SHA256())))
        config = self.stored(name)
        config["users"][0]["user"]["token"] = token = f"{signed}.{unpadded(b''.join(n.to_bytes(32) for n in halves))}"
        data = {"kubeconfig": b64encode(json.dumps(config).encode()).decode()}
        self.hub.patch("Secret", f"moorage-fleet-{name}", {"data": data}, "kube-system")
        return token

    def inventory(self, *names):
        """The version of every object that either command could touch."""
        kinds = ["ServiceAccount", "Secret", *RBAC]
        return {
            (name, each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each["metadata"][
                "resourceVersion"
            ]
            for name in names
            for kind in ([*kinds, CLUSTER] if name == "hub" else kinds)
            for each in self[name].list(kind, None if "Cluster" in kind else "kube-system")
        }

    def remove(self, name):
        """Without a controller, so without waiting for one."""
        if self.hub.get(CLUSTER, name):
            self.hub.delete(CLUSTER, name)
        asyncio.run(self.take_steps("leave", name))


def unpadded(data):
    return urlsafe_b64encode(data).decode().rstrip("=")


@pytest.fixture(scope="module")
def clusters():
    with JoinedFleet(crds(), nodes=2) as fleet:
        fleet.hub.plane.kubectl("apply", "-f", "-", stdin=command.moorage("install", "--fleet-hub", check=True).stdout)
        yield fleet


@pytest.fixture
def fleet(clusters):
    """All three have joined, and no controller runs."""
    for name in clusters.members:
        asyncio.run(clusters.take_steps("join", name))
    yield clusters
    logs = "".join(each.log for each in clusters._processes)
    clusters.reset()
    assert "Traceback" not in logs and "eyJ" not in logs


def test_join_makes_what_install_prints_and_leave_removes_just_that(fleet):
    fleet.remove("eu")
    before = fleet.inventory("hub", "eu")
    foreseen = fleet.join("eu", "--dry-run")
    assert fleet.inventory("hub", "eu") == before

    said = fleet.join("eu", "--resource=rollouts.argoproj.io")

    assert said.splitlines()[:9] == foreseen.splitlines()[:9] and "eu has joined" in said
    printed = command.moorage("install", "--fleet-member", "--resource=rollouts.argoproj.io", check=True).stdout
    for each in yaml.safe_load_all(printed):
        made = fleet["eu"].get(f"{each['apiVersion']}/{each['kind']}", each["metadata"]["name"], "kube-system")
        assert all(made[key] == each[key] for key in each.keys() - {"metadata"})
    assert [list(each["user"]) for each in fleet.stored("eu")["users"]] == [["token"]]
    assert fleet["eu"].plane.token not in json.dumps(fleet.stored("eu"))
    joined = fleet.inventory("hub", "eu")
    assert "nothing was changed" in fleet.moorage("join", "eu")
    assert "delete Cluster eu" in fleet.moorage("leave", "eu", "--dry-run")
    assert fleet.inventory("hub", "eu") == joined

    assert "no controller has confirmed" in fleet.moorage("leave", "eu")
    assert fleet.inventory("hub", "eu") == before
    assert "nothing was changed" in fleet.moorage("leave", "eu")


def test_on_the_hub_the_controller_may_change_only_the_members_secrets(fleet):
    def may(verb, name):
        request = {"verb": verb, "resource": "secrets", "namespace": "kube-system", "name": name}
        spec = {"user": "system:serviceaccount:kube-system:moorage-fleet", "resourceAttributes": request}
        return fleet.hub.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})["status"][
            "allowed"
        ]

    patiently(lambda: may("patch", "moorage-fleet-eu"), "the right to renew")
    assert not any([may("patch", "other"), may("create", ""), may("delete", "moorage-fleet-eu")])


def test_either_command_finishes_after_an_interruption_of_either(fleet):
    def take(verb, count=None):
        return asyncio.run(fleet.take_steps(verb, "eu", count))

    fleet.remove("eu")
    before = fleet.inventory("hub", "eu")
    steps = take("join")
    joined = fleet.inventory("hub", "eu").keys()
    for count in range(1, steps + 2):
        # With its health preset, leave need not wait for a controller.
        fleet.hub.patch(CLUSTER, "eu", {"status": {"health": "Left"}}, subresource="status")
        take("leave", count)
        take("leave")
        assert fleet.inventory("hub", "eu") == before
        take("join", min(count, steps - 1))
        take("leave")
        assert fleet.inventory("hub", "eu") == before
        take("join", count)
        take("join")
        assert (fleet.inventory("hub", "eu").keys(), take("join")) == (joined, 0)
        fleet.hub.patch(CLUSTER, "eu", {"status": {"health": "Left"}}, subresource="status")
        take("leave", count)
        take("join")
        assert (fleet.inventory("hub", "eu").keys(), take("join")) == (joined, 0)


def test_a_mistake_is_refused_before_anything_is_written(fleet):
    fleet.remove("eu")
    fleet.hub.create(document("v1", "Secret", "moorage-fleet-taken", "kube-system"))
    before = fleet.inventory("hub", "eu", "us")

    for arguments, complaint in {
        "join eu --name=us": "the name us already means another cluster",
        "join us --name=other": "already known to the hub as us",
        "join eu --name=taken": "that join did not make",
        "join hub": "is the hub itself",
        "join eu --context=us": "lacks Moorage's CRDs",
        "join eu -n nowhere": "has no namespace nowhere",
        "join eu --server=https://me:secret@127.0.0.1": "without user",
        "join eu --name=EU": "not a valid name",
        "join eu --token-lifetime=9m": "from 10m",
        "leave eu --name=us": "is another cluster than eu",
        "leave us --name=other": "known to the hub as us",
    }.items():
        assert complaint in fleet.moorage(*arguments.split(), status=2)
    assert fleet.inventory("hub", "eu", "us") == before


def test_a_member_of_another_hub_is_refused(fleet):
    def set_hub(uid):
        notes = {"annotations": {"moorage.dev/hub-id": uid}}
        fleet["us"].patch("ServiceAccount", ACCOUNT[0], {"metadata": notes}, ACCOUNT[1])

    set_hub("another")
    said = [fleet.moorage(verb, "us", status=2) for verb in ("join", "leave")]
    set_hub(fleet.hub.get("Namespace", "kube-system")["metadata"]["uid"])

    assert all("us has joined another hub" in each for each in said)


def test_no_member_leaves_a_hub_whose_controller_would_fail_it_over(fleet):
    def define(crd):
        fleet.hub.plane.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=json.dumps(crd))

    def leaving():
        return command.moorage("fleet", "leave", "us", "--dry-run", f"--kubeconfig={fleet.sandbox.kubeconfig}")

    older = crds()[0]
    status = older["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    status["properties"]["health"]["enum"].remove("Left")
    define(older)
    try:
        patiently(lambda: "is of an older release" in leaving().stderr, "a refusal")
    finally:
        define(crds()[0])
    patiently(lambda: leaving().returncode == 0, "the present CRD")


def test_what_someone_else_made_is_used_and_kept(fleet):
    fleet.remove("eu")
    printed, kubectl = command.moorage("install", "--fleet-member", check=True).stdout, fleet["eu"].plane.kubectl
    kubectl("apply", "-f", "-", stdin=printed)
    fleet.hub.create(document(*CLUSTER.rsplit("/", 1), "eu", spec={"region": "west"}))
    before = fleet.inventory("eu")

    assert "is used as it is" in fleet.join("eu")
    said = fleet.moorage("leave", "eu")

    assert "Its Cluster stays" in said and "its tokens are valid until you delete it" in said
    assert (fleet.inventory("eu"), fleet.hub.get(CLUSTER, "eu")["spec"]) == (before, {"region": "west"})
    fleet["eu"].patch(RBAC[2], "moorage-fleet:member", {"rules": []})
    assert "grants too little" in fleet.moorage("join", "eu", status=2)
    kubectl("delete", "-f", "-", stdin=printed)
    fleet.remove("eu")


def placed(fleet):
    app = App(fleet)
    app.place(deployment("web", 3), weights=EVENLY)
    app.wait_running("web", EVENLY)
    return app


def check_still_in_charge(fleet, app):
    app.patch("web", {"spec": {"replicas": 6}})
    app.wait_running("web", dict.fromkeys(EVENLY, 2))
    app.remove()


def test_tokens_are_renewed_past_their_expiry_and_no_watch_notices(fleet):
    # Those from the fixture may be due by now, and a renewal at the start would be followed by a long pause.
    for name in fleet.members:
        fleet.age_token(name, LIFETIME + LEEWAY)
    controller = fleet.start()
    fleet.wait_health(controller, "Ready")
    app = placed(fleet)

    old = {name: fleet.age_token(name, 8) for name in fleet.members}
    patiently(lambda: not any(fleet.accepts(*each) for each in old.items()), "the members to refuse the old tokens")

    check_still_in_charge(fleet, app)
    assert all(controller.metric(EXPIRY, cluster=name) > time.time() + LIFETIME / 2 for name in fleet.members)
    assert controller.metric("moorage_fleet_events_total", reason="TokenRenewed") == 3
    assert (controller.log.count("connected"), controller.log.count("is silent")) == (4, 0)


def test_renewal_outlasts_a_hub_that_is_away_and_a_killed_leader(fleet):
    election = (
        "--leader-elect-lease-duration=4s",
        "--leader-elect-renew-deadline=3s",
        "--leader-elect-retry-period=1s",
    )
    first = fleet.start(*election)
    fleet.wait_health(first, "Ready")
    second = fleet.start(*election)
    second.wait_for_log("serving")

    fleet.cut("hub")
    patiently(lambda: not first.metric("moorage_fleet_hub_reachable"), "the leader to miss the hub")
    old = {name: fleet.age_token(name, 60) for name in fleet.members}
    first.kill()
    fleet.restore()

    patiently(lambda: all(fleet.stored_token(name) != old[name] for name in old), "new tokens")
    fleet.wait_health(second, "Ready")
    assert all(fleet.accepts(name, fleet.stored_token(name)) for name in old)


def test_an_expired_token_says_how_to_mend_it(fleet):
    fleet.age_token("eu", -5)
    controller = fleet.start()
    patiently(lambda: "its token expired at" in fleet.status("eu").get("message", ""), "the Cluster to say why")
    assert "run `moorage fleet join CONTEXT --name eu`" in fleet.status("eu")["message"]
    controller.wait_for_log("TokenNotRenewed")
    assert 0 < controller.metric(EXPIRY, cluster="eu") < time.time()

    assert "store a new token" in fleet.moorage("join", "eu", "--name=eu")

    fleet.wait_health(controller, "Ready")
    assert fleet.stored("eu")["clusters"][0]["cluster"]["server"] == fleet.sandbox.relays["eu"].url


def test_a_member_that_leaves_keeps_its_workloads_and_none_is_doubled(fleet):
    controller = fleet.start(grace=GRACE)
    fleet.wait_health(controller, "Ready")
    app, token = placed(fleet), fleet.stored_token("eu")

    said = fleet.moorage("leave", "eu")

    assert f"Deployment {app.namespace}/web: 1" in said and "warning" not in said
    # The member's cache of tokens takes several grace periods to empty.
    patiently(lambda: not fleet.accepts("eu", token), "the token to end with its account")
    assert (fleet.status("eu")["health"], app.counts("web")) == ("Left", EVENLY)
    app.patch("web", {"spec": {"replicas": 5}})
    app.wait_running("web", {"eu": 1, "us": 2, "asia": 2})
    app.remove()
    assert app.counts("web") == {"eu": 1}
    assert "delete Cluster eu" in fleet.moorage("leave", "eu")


def test_the_controller_notices_a_second_name_for_one_server(fleet):
    controller = fleet.start()
    fleet.wait_health(controller, "Ready")
    config = {"kubeconfig": fleet.kubeconfig_text("us", *ACCOUNT)}
    fleet.hub.create(document("v1", "Secret", "again", "kube-system", stringData=config))
    spec = {"kubeconfigSecret": {"namespace": "kube-system", "name": "again"}}

    fleet.hub.create(document(*CLUSTER.rsplit("/", 1), "again", spec=spec))

    wait_for(lambda: fleet.status("again").get("message"), "it is the same cluster as us, and is not used")
    fleet.wait_health(controller, "Ready")
    fleet.hub.delete(CLUSTER, "again")


@pytest.mark.skipif(not os.environ.get("MOORAGE_REAL_EXPIRY"), reason="takes twelve minutes: MOORAGE_REAL_EXPIRY=1")
def test_the_tokens_that_join_stored_really_expire(fleet):
    first = {name: fleet.stored_token(name) for name in fleet.members}
    controller = fleet.start()
    fleet.wait_health(controller, "Ready")
    app = placed(fleet)
    time.sleep(LIFETIME / 2)
    assert (controller.log.count("connected"), controller.log.count("is silent")) == (4, 0)
    controller.kill()
    controller = fleet.start()
    time.sleep(LIFETIME / 2 + LEEWAY)

    patiently(lambda: not any(fleet.accepts(*each) for each in first.items()), "the members to refuse the first tokens")

    check_still_in_charge(fleet, app)
    assert (controller.log.count("connected"), controller.log.count("is silent")) == (4, 0)
