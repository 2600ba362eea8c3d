"""`moorage fleet apply` on two real API servers. No controller runs, so a test says when replicas are ready."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from moorage.sandbox.controlplane import ControlPlane
from tests.cli.command import listed, moorage
from tests.support.builders import deployment, document, node, pod_spec, service, with_spec
from tests.support.cluster import Cluster, wait_until
from tests.support.fleet_output import placement
from tests.support.proxy import FaultProxy

pytestmark = pytest.mark.cluster
HPA = "autoscaling/v2/HorizontalPodAutoscaler"
WRITES = "POST|PUT|PATCH|DELETE"
_numbers = count()


class Fleet:
    """The members eu and us, each behind a proxy, and a namespace that is new to both."""

    def __init__(self, members, proxies):
        self.members, self.proxies, self.namespace = members, proxies, f"apply-{next(_numbers)}"

    def here(self, body):
        return body | {"metadata": body["metadata"] | {"namespace": self.namespace}}

    def apply(self, objects, *flags):
        for proxy in self.proxies.values():
            proxy.requests.clear()
        members = [f"--member={name}={proxy.kubeconfig()}" for name, proxy in self.proxies.items()]
        return moorage("fleet", "apply", "-f", "-", *members, *flags, stdin=listed(*map(self.here, objects)))

    def changes(self, objects, *flags, status=0):
        done = self.apply(objects, "-o", "json", *flags)
        assert done.returncode == status, done.stderr
        changes = json.loads(done.stdout)["changes"]
        return [(each["cluster"], each["kind"], each["action"], each["state"]) for each in changes]

    def writes(self):
        return [each for proxy in self.proxies.values() for each in proxy.seen(WRITES, "")]

    def get(self, member, kind="Deployment", name="web"):
        return self.members[member].get(kind, name, self.namespace)

    def counts(self, kind="Deployment", name="web", field="replicas"):
        return {member: each["spec"][field] for member in self.members if (each := self.get(member, kind, name))}

    def create(self, member, body):
        if not self.get(member, "Namespace", self.namespace):
            self.members[member].create(document("v1", "Namespace", self.namespace))
        return self.members[member].create(self.here(body))

    def patch(self, member, changes, subresource=None):
        self.members[member].patch("Deployment", "web", changes, self.namespace, subresource)

    def make_ready(self, member):
        web = self.get(member)
        status = dict.fromkeys(("replicas", "readyReplicas"), web["spec"]["replicas"])
        self.patch(member, {"status": status | {"observedGeneration": web["metadata"]["generation"]}}, "status")


@pytest.fixture(scope="module")
def members():
    with ControlPlane() as eu, ControlPlane() as us:
        clusters = {"eu": Cluster(eu), "us": Cluster(us)}
        for name, cluster in clusters.items():
            cluster.create(node(f"{name}-0", "64", resources={"pods": "1000"}))
        yield clusters


@pytest.fixture
def fleet(members):
    with FaultProxy(members["eu"].plane) as eu, FaultProxy(members["us"].plane) as us:
        yield Fleet(members, {"eu": eu, "us": us})


def web(replicas=6, *, pods=None, **policy):
    workload = deployment("web", replicas, "10m", **pods or {})
    return [workload, placement(workload, **policy)]


def shop(replicas=6, **policy):
    volumes = [{"name": "a", "configMap": {"name": "settings"}}, {"name": "b", "secret": {"secretName": "key"}}]
    return [
        *web(replicas, pods={"volumes": volumes}, **policy),
        document("v1", "ConfigMap", "settings", data={"colour": "blue"}),
        document("v1", "Secret", "key", stringData={"key": "value"}),
        service("web", {"app": "web"}),
    ]


def autoscaler():
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 30}
    return document("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec)


def test_it_shows_then_creates_in_order_and_a_second_run_writes_nothing(fleet):
    shown = fleet.apply(shop(), "--dry-run")
    assert (shown.returncode, fleet.writes()) == (0, [])
    assert f"eu {fleet.namespace} Deployment/web create with 4" in " ".join(shown.stdout.split())

    assert fleet.apply(shop(), "--fleet-name", "blue").stdout.endswith("10 of 10 changes made.\n")
    first, *needs, last = [json.loads(each.body)["kind"] for each in fleet.proxies["us"].seen(WRITES, "")]
    assert (first, sorted(needs), last) == ("Namespace", ["ConfigMap", "Secret", "Service"], "Deployment")
    assert fleet.counts() == {"eu": 4, "us": 2}
    assert fleet.get("us", "Secret", "key")["metadata"]["labels"] == {"moorage.dev/fleet": "blue"}

    assert (fleet.changes(shop(), "--fleet-name", "blue"), fleet.writes()) == ([], [])
    assert "not ours: it belongs to the fleet blue" in fleet.apply(shop()).stderr


@pytest.mark.slow
def test_a_plain_scale_down_does_not_wait(fleet):
    fleet.changes(web())
    fleet.make_ready("eu")
    done = fleet.apply(web(3), "--timeout", "0")
    assert (done.returncode, fleet.counts()) == (0, {"eu": 2, "us": 1})
    assert "scale 4 -> 2\n" in done.stdout


def test_a_move_keeps_the_old_replicas_until_the_new_are_ready_even_when_run_again(fleet):
    fleet.changes(shop())
    fleet.make_ready("eu")
    moved = shop(weights={"us": 1})
    for _ in range(2):
        done = fleet.apply(moved, "--timeout", "0")
        assert (done.returncode, fleet.counts()) == (1, {"eu": 4, "us": 6})
        assert "us has 0 of 6 ready" in done.stderr
    with ThreadPoolExecutor() as pool:
        fleet.proxies["us"].requests.clear()
        running = pool.submit(fleet.changes, moved)
        wait_until(lambda: len(fleet.proxies["us"].seen("GET", "/deployments/web$")) > 1)
        fleet.make_ready("us")
        assert running.result() == [("eu", "Deployment", "delete", "done")]
    assert fleet.counts() == {"us": 6}
    assert fleet.get("eu", "ConfigMap", "settings")


def test_what_is_not_ours_is_left_unless_the_policy_takes_it_over(fleet):
    fleet.create("us", deployment("web", 1))
    fleet.create("eu", document("v1", "ConfigMap", "settings", data={"colour": "red"}))
    refused = fleet.apply(shop())
    assert (refused.returncode, fleet.writes()) == (1, [])
    assert f"cluster us: refused Deployment {fleet.namespace}/web: not ours" in refused.stderr

    fleet.members["us"].delete("Deployment", "web", fleet.namespace)
    assert f"cluster eu: ConfigMap {fleet.namespace}/settings is not ours" in fleet.apply(shop()).stderr
    assert fleet.get("eu", "ConfigMap", "settings")["data"] == {"colour": "red"}

    fleet.members["us"].delete("Deployment", "web", fleet.namespace)
    theirs = fleet.create("us", deployment("web", 1))
    fleet.changes(shop(takeOver=True))
    assert (fleet.get("us")["metadata"]["uid"], fleet.counts()) == (theirs["metadata"]["uid"], {"eu": 4, "us": 2})
    assert fleet.get("eu", "ConfigMap", "settings")["data"] == {"colour": "blue"}


@pytest.mark.parametrize("path", ["/nodes", "/secrets/key", "/horizontalpodautoscalers"])
def test_a_member_that_cannot_be_read_stops_it_before_any_write(fleet, path):
    fleet.proxies["us"].answer("GET", path, 403, count=None)
    done = fleet.apply(shop())
    assert (done.returncode, fleet.writes()) == (2, [])
    assert "cluster us cannot be read" in done.stderr


@pytest.mark.slow
def test_a_failed_write_is_named_and_the_old_replicas_stay(fleet):
    fleet.changes(shop(weights={"eu": 1}))
    fleet.proxies["us"].answer("PATCH", "/secrets/key", 403)
    done = fleet.apply(shop(weights={"us": 1}))
    assert (done.returncode, fleet.counts()) == (1, {"eu": 6})
    assert f"cluster us: could not create Secret {fleet.namespace}/key: " in done.stderr
    assert "403" in done.stderr


@pytest.mark.slow
def test_an_autoscaler_in_the_input_keeps_its_counts_through_an_update(fleet):
    fleet.changes([*web(), autoscaler()])
    assert fleet.counts() == {"eu": 4, "us": 2}
    fleet.patch("eu", {"spec": {"replicas": 9}}, "scale")
    fleet.make_ready("eu")
    fleet.make_ready("us")
    updated = [*web(pods={"hostname": "new"}), autoscaler()]
    fleet.changes(updated, "--timeout", "0")
    assert fleet.counts() == {"eu": 9, "us": 2}
    assert {fleet.get(member)["spec"]["template"]["spec"]["hostname"] for member in ("eu", "us")} == {"new"}
    assert fleet.changes(updated) == []

    moved = [*web(pods={"hostname": "new"}, weights={"eu": 1}), autoscaler()]
    fleet.make_ready("eu")
    assert fleet.changes(moved, "--timeout", "0") == [
        ("eu", "HorizontalPodAutoscaler", "update", "done"),
        ("us", "Deployment", "delete", "done"),
        ("us", "HorizontalPodAutoscaler", "delete", "done"),
    ]
    assert (fleet.counts(), fleet.counts(HPA, "web", "maxReplicas")) == ({"eu": 9}, {"eu": 30})


@pytest.mark.slow
def test_an_autoscaler_in_one_member_keeps_its_count_and_takes_nothing_from_the_others(fleet):
    fleet.changes(web(strategy="Divide"))
    before = fleet.counts()
    fleet.create("eu", autoscaler())
    fleet.patch("eu", {"spec": {"replicas": 20}}, "scale")
    done = fleet.apply(web(strategy="Divide", pods={"hostname": "new"}))
    assert (done.returncode, fleet.counts()) == (0, {"eu": 20, "us": before["us"]})
    assert "keeps its count of 20" in done.stderr


@pytest.mark.slow
def test_a_started_job_changes_only_its_parallelism(fleet):
    def job(parallelism=3, cpu="10m", **policy):
        spec = {
            "parallelism": parallelism,
            "completions": 9,
            "template": {"spec": pod_spec(cpu, restartPolicy="Never")},
        }
        body = document("batch/v1", "Job", "crunch", spec=spec)
        return [body, placement(body, **policy)]

    fleet.changes(job())
    fleet.changes(job(6))
    assert fleet.counts("Job", "crunch", "parallelism") == {"eu": 4, "us": 2}
    done = fleet.apply(job(6, "20m", clusters={"names": ["us"]}))
    assert (done.returncode, fleet.counts("Job", "crunch", "parallelism")) == (0, {"eu": 1, "us": 5})
    assert "it has started in eu, so it stays there" in done.stdout
    assert "with another spec" in done.stderr
    fleet.members["us"].delete("Job", "crunch", fleet.namespace)
    done = fleet.apply(job(6))
    assert "has started with 6 completions, not 9" in done.stderr
    assert "not in us: did not start it" in done.stdout
    assert fleet.counts("Job", "crunch", "parallelism") == {"eu": 6}


@pytest.mark.slow
def test_a_job_is_taken_over_and_scaled_in_one_run(fleet):
    spec = {"parallelism": 1, "template": {"spec": pod_spec("10m", restartPolicy="Never")}}
    theirs = document("batch/v1", "Job", "crunch", spec=spec)
    fleet.create("eu", theirs)
    ours = [with_spec(theirs, parallelism=2), placement(theirs, takeOver=True, weights={"eu": 1})]
    assert fleet.changes(ours) == [("eu", "Job", "update", "done")]
    assert (fleet.counts("Job", "crunch", "parallelism"), fleet.changes(ours)) == ({"eu": 2}, [])


@pytest.mark.slow
def test_a_roll_out_one_at_a_time_is_refused(fleet):
    fleet.changes(web(rollout="OneAtATime"))
    done = fleet.apply(web(rollout="OneAtATime", pods={"hostname": "new"}))
    assert (done.returncode, fleet.writes()) == (1, [])
    assert "one member at a time" in done.stderr


@pytest.mark.slow
def test_a_change_that_needs_a_canary_is_refused(fleet):
    def shop(version, **pods):
        uses = {"volumes": [{"name": "flags", "configMap": {"name": "flags"}}]}
        return [*web(canary={}, pods=uses | pods), document("v1", "ConfigMap", "flags", data={"version": version})]

    fleet.changes(shop("1"))
    assert fleet.changes(shop("1")) == []
    for changed in (shop("2"), shop("1", hostname="new")):
        done = fleet.apply(changed)
        assert (done.returncode, fleet.writes()) == (1, [])
        assert "in a canary first" in done.stderr


@pytest.mark.slow
def test_a_kind_is_defined_before_its_objects_are_made(fleet):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Toy", "plural": "toys"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    objects = [
        document("example.com/v1", "Toy", "top"),
        document("apiextensions.k8s.io/v1", "CustomResourceDefinition", "toys.example.com", spec=spec),
    ]
    selectors = [{key: each[key] for key in ("apiVersion", "kind")} for each in objects]
    everywhere = {"resourceSelectors": selectors, "placement": {}}
    objects.append(document("policy.karmada.io/v1alpha1", "ClusterPropagationPolicy", "toys", spec=everywhere))
    assert ("us", "Toy", "create", "done") in fleet.changes(objects)
    assert fleet.get("us", "example.com/v1/Toy", "top")


def test_an_operators_object_is_not_started_again_in_another_member(fleet):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {"group": "example.com", "scope": "Namespaced", "names": {"kind": "ToyJob", "plural": "toyjobs"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    definition = document("apiextensions.k8s.io/v1", "CustomResourceDefinition", "toyjobs.example.com", spec=spec)
    for member in fleet.members.values():
        member.create(definition)
        member.plane.kubectl("wait", "--for=condition=Established", "crd/toyjobs.example.com")
    toy = document("example.com/v1", "ToyJob", "top")
    fleet.changes([toy, placement(toy, strategy="Replicate", clusters={"names": ["eu"]})])
    moved = [toy, placement(toy, strategy="Replicate", clusters={"names": ["us"]})]
    assert fleet.changes(moved, "--check", status=1) == []


@pytest.mark.slow
def test_a_suspended_policy_writes_nothing(fleet):
    spec = {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "placement": {}}
    policy = document("policy.karmada.io/v1alpha1", "PropagationPolicy", "web", spec=spec)
    done = fleet.apply([web()[0], with_spec(policy, suspension={"dispatching": True})])
    assert (done.returncode, fleet.writes()) == (0, [])
    assert "is suspended" in done.stderr


BAD_FLAGS = {
    "a dump": (["--cluster", "ap=dump.json"], "--cluster ap is a dump"),
    "a name that no label can hold": (["--fleet-name", "a b"], "expected a label's value"),
    "a time that is none": (["--timeout", "soon"], "expected a duration"),
}


@pytest.mark.parametrize(("flags", "message"), BAD_FLAGS.values(), ids=list(BAD_FLAGS))
def test_bad_flags(fleet, flags, message):
    done = fleet.apply(web(), *flags)
    assert (done.returncode, fleet.writes()) == (2, [])
    assert message in done.stderr


def test_one_cluster_cannot_be_two_members(fleet):
    done = fleet.apply(web(), "--member", f"ap={fleet.proxies['eu'].kubeconfig()}")
    assert (done.returncode, fleet.writes()) == (2, [])
    assert "ap and eu are the same cluster" in done.stderr
    path = fleet.proxies["eu"].kubeconfig()
    done = moorage("fleet", "run", f"--kubeconfig={path}", f"--member=ap={path}", f"--member=eu={path}")
    assert (done.returncode, "ap and eu are the same cluster" in done.stderr) == (2, True)
