"""Claims are written before the bind, and no fault gives a device twice."""

import json
from collections import Counter

import pytest

from moorage.api.devices import FINALIZER
from moorage.install.scheduler import install_objects
from moorage.install.shadow import shadow_objects
from moorage.sandbox.controlplane import ControlPlane
from tests.support.builders import GPU, HOSTNAME, node
from tests.support.cluster import Cluster, wait_until
from tests.support.crds import VOLCANO_POD_GROUPS, install_crds
from tests.support.gpu_shares import annotated, hami, volcano
from tests.support.live import (
    ALONE,
    SHORT_LEASE,
    Installation,
    create,
    node_of,
    pod,
    wait_bound,
    wait_event,
    wait_rejected,
)
from tests.support.live_gangs import gang, priority_class, ranks, terminating
from tests.support.proxy import WATCH

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
DRIVER = "gpu.example.com"
MARKER = "moorage.dev/device-marker"
STATUS = r"/resourceclaims/{}/status$"
LATER_DEFAULTS = (
    "DRAConsumableCapacity",
    "DRADeviceBindingConditions",
    "DRAExtendedResource",
    "DRAPartitionableDevices",
)


@pytest.fixture(scope="module")
def control_plane():
    with ControlPlane(features=LATER_DEFAULTS) as plane:
        install_crds(Cluster(plane), VOLCANO_POD_GROUPS)
        yield plane


@pytest.fixture
def upstream(cluster):
    process = cluster.plane.start_scheduler()
    yield
    process.kill()
    process.wait()


def thing(kind, name, spec):
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def gpu_class(**spec):
    return thing("DeviceClass", "gpu", spec)


def gpu_node(name, gpus, **device):
    devices = [{"name": f"gpu-{index}", **device} for index in range(gpus)]
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices}
    return node(name, "64"), thing("ResourceSlice", name, spec)


def claim(name, config=(), **exactly):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", **exactly}}
    return thing("ResourceClaim", name, {"devices": {"requests": [request], "config": list(config)}})


def user(name, of, **keywords):
    return pod(name, "100m", resourceClaims=[{"name": "gpu", "resourceClaimName": of}], **keywords)


def claimant(name, **keywords):
    return claim(name), user(name, name, **keywords)


def status_of(cluster, name):
    return cluster.get("ResourceClaim", name)["status"]


def devices_in(status):
    return [
        (each["pool"], each["device"]) for each in status.get("allocation", {}).get("devices", {}).get("results", ())
    ]


def devices_of(cluster, name):
    return devices_in(status_of(cluster, name))


def allocate(cluster, name, host, device, **status):
    """As another scheduler would."""
    result = {"request": "gpu", "driver": DRIVER, "pool": host, "device": device}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]}
    allocation = {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    cluster.patch("ResourceClaim", name, {"status": {"allocation": allocation, **status}}, subresource="status")


def assert_devices_sound(cluster):
    """No device has two claims, and each bound pod has all that its kubelet would ask for."""
    pods = cluster.list("Pod", fieldSelector="spec.nodeName!=")
    claims = {each["metadata"]["name"]: each for each in cluster.list("ResourceClaim", labelSelector=f"!{MARKER}")}
    uses = Counter(device for each in claims.values() for device in devices_in(each["status"]))
    assert not [device for device, count in uses.items() if count > 1], "given twice"
    for each in pods:
        for entry in each["spec"].get("resourceClaims", ()):
            used = claims[entry["resourceClaimName"]]
            assert FINALIZER in used["metadata"]["finalizers"]
            assert each["metadata"]["uid"] in [consumer["uid"] for consumer in used["status"]["reservedFor"]]
            assert {pool for pool, _ in devices_in(used["status"])} == {each["spec"]["nodeName"]}


def test_the_audit_finds_a_device_that_was_given_twice(cluster):
    create(cluster, claim("a"), claim("b"))
    for name in "ab":
        allocate(cluster, name, "n0", "gpu-0")
    with pytest.raises(AssertionError, match="given twice"):
        assert_devices_sound(cluster)


def test_claims_are_written_before_the_bind_and_freed_devices_are_given_again(cluster, proxy, moorage):
    opaque = {"opaque": {"driver": DRIVER, "parameters": {"sharing": {"gap": None, "strategy": "TimeSlicing"}}}}
    first = claim("first", [opaque])
    first["metadata"]["finalizers"] = ["example.com/keep"]
    create(cluster, gpu_class(config=[opaque]), *gpu_node("n0", 1), user("first", "first"))
    cluster.plane.kubectl("create", "-f", "-", stdin=json.dumps(first))
    bind = proxy.hold("POST", "/first/binding$")
    moorage.start(ALONE, proxy=proxy)
    wait_until(lambda: bind.hits)
    written = cluster.get("ResourceClaim", "first")
    assert written["metadata"]["finalizers"] == ["example.com/keep", FINALIZER]
    assert written["status"]["reservedFor"] == [
        {"resource": "pods", "name": "first", "uid": cluster.get("Pod", "first")["metadata"]["uid"]}
    ]
    config = written["status"]["allocation"]["devices"]["config"]
    assert [(each["source"], each["opaque"]) for each in config] == [
        ("FromClass", opaque["opaque"]),
        ("FromClaim", opaque["opaque"]),
    ]
    assert len(proxy.seen("PATCH", "/resourceclaims/")) == 2
    bind.release()
    assert wait_bound(cluster, "first") == "n0"

    create(cluster, *claimant("second"))
    wait_rejected(cluster, "second", saying="cannot allocate all claims")
    cluster.delete("Pod", "first")
    cluster.patch("ResourceClaim", "first", {"status": {"allocation": None, "reservedFor": None}}, subresource="status")
    wait_bound(cluster, "second")
    assert_devices_sound(cluster)


def test_a_claim_whose_parameters_json_would_respell_is_protected_and_shared(own_cluster):
    """They are stored with spaces and out of order, and kube-scheduler copies them so into the allocation."""
    cluster = own_cluster
    config = [{"opaque": {"driver": DRIVER, "parameters": {"kind": "GpuConfig", "apiVersion": "v1"}}}]
    create(cluster, gpu_class(), *gpu_node("n0", 2), claim("ours", config), claim("theirs", config))
    create(cluster, user("first", "theirs", schedulerName="default-scheduler"))
    cluster.plane.start_scheduler()
    wait_bound(cluster, "first")
    create(cluster, user("second", "theirs"), user("third", "ours"))
    with Installation(cluster) as moorage:
        moorage.start(ALONE)
        wait_bound(cluster, "second")
        wait_bound(cluster, "third")
    assert_devices_sound(cluster)


def test_under_pack_claims_are_bound_and_shares_of_other_schedulers_are_not(cluster, moorage):
    create(cluster, gpu_class(), *gpu_node("n0", 2), *gpu_node("n1", 2), node("n2", resources={GPU: 1} | volcano()))
    shares = {
        "KAI": annotated(pod("kai"), {"gpu-fraction": "0.5"}),
        "Volcano": pod("volcano", resources=volcano()),
        "HAMi": pod("hami", resources=hami(memory=100)),
    }
    for each in shares.values():
        resources = each["spec"]["containers"][0]["resources"]
        resources["limits"] = resources["requests"]
    create(cluster, *shares.values(), *claimant("a"), *claimant("b"))
    moorage.start(ALONE, "--preset", "pack")
    for project in shares:
        wait_rejected(cluster, project.lower(), saying=f"only {project}'s own scheduler")
    assert wait_bound(cluster, "a") == wait_bound(cluster, "b")
    assert_devices_sound(cluster)


def test_pods_that_share_a_claim_allocate_it_once(cluster, moorage):
    names = [f"p{index}" for index in range(12)]
    create(cluster, gpu_class(), *gpu_node("n0", 2), *gpu_node("n1", 2), claim("shared"))
    create(cluster, *(user(name, "shared") for name in names))
    running = moorage.start(ALONE)
    assert len({wait_bound(cluster, name) for name in names}) == 1
    assert running.metric("scheduler_schedule_attempts_total", result="error") == 0
    assert_devices_sound(cluster)


def test_conflicts_lost_replies_and_refusals_leak_nothing_and_give_nothing_twice(cluster, proxy, moorage):
    names = [f"p{index}" for index in range(8)]
    create(cluster, gpu_class(), *gpu_node("n0", 4), *gpu_node("n1", 4), *(o for n in names for o in claimant(n)))
    edited = proxy.hold("PATCH", STATUS.format("p0"))
    faults = [
        proxy.lose_reply("PATCH", STATUS.format("p1")),
        proxy.drop("PATCH", STATUS.format("p2")),
        proxy.answer("PATCH", STATUS.format("p3"), 500),
        proxy.answer("PATCH", STATUS.format("p4"), 409, count=7),
        proxy.lose_reply("PATCH", "/resourceclaims/p5$"),
        proxy.answer("POST", "/p6/binding$", 500),
    ]
    moorage.start(ALONE, proxy=proxy)
    wait_until(lambda: edited.hits)
    cluster.patch("ResourceClaim", "p0", {"metadata": {"labels": {"edited": "meanwhile"}}})
    edited.release()
    for name in names:
        wait_bound(cluster, name)
    assert all(each.hits for each in faults)
    assert_devices_sound(cluster)


def test_a_refused_bind_gives_the_devices_back(cluster, proxy, moorage):
    create(cluster, gpu_class(), *gpu_node("n0", 1), *claimant("refused"))
    proxy.answer("POST", "/refused/binding$", 403, count=None)
    moorage.start(ALONE, proxy=proxy)
    wait_rejected(cluster, "refused", "SchedulerError", "binding rejected")
    create(cluster, *claimant("other"))
    wait_bound(cluster, "other")
    assert not status_of(cluster, "refused")
    assert_devices_sound(cluster)


def test_after_a_crash_between_claim_and_bind_each_allocation_is_used_or_given_up(cluster, proxy, moorage):
    hosts = {"kept": "n0", "cordoned": "n1", "overtaken": "n2"}
    create(cluster, gpu_class(), *(each for host in hosts.values() for each in gpu_node(host, 1)))
    create(cluster, *(each for name in hosts for each in claimant(name, nodeSelector={"for": name})))
    for name, host in hosts.items():
        cluster.patch("Node", host, {"metadata": {"labels": {"for": name}}})
    binds = proxy.hold("POST", "/binding$", count=None)
    first = moorage.start(ALONE, proxy=proxy)
    wait_until(lambda: binds.hits == 3)
    first.kill()

    cluster.patch("Node", "n1", {"spec": {"unschedulable": True}})
    create(cluster, claim("foreign"))
    allocate(cluster, "foreign", "n2", "gpu-0")
    for name, host in (("cordoned", "n3"), ("overtaken", "n4")):
        create(cluster, *gpu_node(host, 1))
        cluster.patch("Node", host, {"metadata": {"labels": {"for": name}}})
    create(cluster, *claimant("late", nodeSelector={HOSTNAME: "n0"}))
    moorage.start(ALONE)
    assert [wait_bound(cluster, name) for name in hosts] == ["n0", "n3", "n4"]
    wait_rejected(cluster, "late", saying="cannot allocate all claims")
    assert_devices_sound(cluster)


def test_nobody_is_evicted_from_a_node_to_which_only_an_idle_claim_ties_a_pod(cluster, moorage):
    create(cluster, gpu_class(), *gpu_node("n0", 1), *gpu_node("n1", 1), priority_class("high", 100))
    create(cluster, pod("filler", "64", nodeName="n0"), *claimant("tied", priorityClassName="high"))
    allocate(cluster, "tied", "n0", "gpu-0")
    moorage.start(ALONE)
    assert wait_bound(cluster, "tied") == "n1"
    assert "deletionTimestamp" not in cluster.get("Pod", "filler")["metadata"]
    assert_devices_sound(cluster)


def test_a_former_leaders_write_that_arrives_late_is_undone(cluster, proxy, moorage):
    create(cluster, gpu_class(), *gpu_node("n0", 1), *claimant("old", nodeSelector={"open": "yes"}))
    cluster.patch("Node", "n0", {"metadata": {"labels": {"open": "yes"}}})
    on_its_way = proxy.hold("PATCH", STATUS.format("old"))
    leader = moorage.start(*SHORT_LEASE, proxy=proxy)
    wait_until(lambda: on_its_way.hits)
    cluster.patch("Node", "n0", {"metadata": {"labels": {"open": None}}})
    create(cluster, *claimant("new"))
    leader.kill()
    moorage.start(*SHORT_LEASE)
    wait_bound(cluster, "new")

    [late] = proxy.seen("PATCH", STATUS.format("old"))
    arrival = "--subresource=status", "--type=json", "--output=json", f"--patch={late.body.decode()}"
    written = json.loads(cluster.plane.kubectl("patch", "resourceclaim/old", *arrival))
    assert devices_in(written["status"]) == devices_of(cluster, "new")
    cluster.patch("Node", "n0", {"metadata": {"labels": {"open": "yes"}}})
    wait_until(lambda: not status_of(cluster, "old"), "the late allocation to be undone")
    assert not node_of(cluster, "old")
    assert_devices_sound(cluster)


def test_it_yields_to_another_scheduler_that_wrote_first_or_writes_later(cluster, proxy, moorage):
    create(cluster, gpu_class(), *gpu_node("n0", 4), claim("earlier"), *claimant("a"))
    on_its_way = proxy.hold("PATCH", STATUS.format("a"))
    running = moorage.start(ALONE, proxy=proxy)
    wait_until(lambda: on_its_way.hits)
    allocate(cluster, "earlier", "n0", "gpu-0")
    on_its_way.release()
    wait_bound(cluster, "a")
    assert devices_of(cluster, "a") == [("n0", "gpu-1")]

    create(cluster, *claimant("later", schedulerName="another"), *claimant("b"))
    assert wait_until(lambda: devices_of(cluster, "b")) == [("n0", "gpu-3")]
    allocate(cluster, "later", "n0", "gpu-3")
    wait_bound(cluster, "b")
    assert devices_of(cluster, "b") == [("n0", "gpu-2")]
    assert running.metric("moorage_device_yields_total") == 2
    assert_devices_sound(cluster)

    create(cluster, claim("reckless"))
    allocate(cluster, "reckless", "n0", "gpu-2")
    assert "also allocated to claim default/b" in wait_event(cluster, "reckless", "DeviceGivenTwice")["message"]
    assert running.metric("moorage_device_clashes") == 1


def test_a_silent_watch_of_claims_hides_no_clash(cluster, proxy, moorage):
    create(cluster, gpu_class(), *gpu_node("n0", 2), claim("unseen"), claim("a"))
    moorage.start(ALONE, proxy=proxy)
    wait_until(lambda: proxy.seen("GET", f"/resourceclaims.*{WATCH}") and proxy.stall_watches("/resourceclaims"))
    allocate(cluster, "unseen", "n0", "gpu-0")
    create(cluster, user("a", "a"))
    wait_bound(cluster, "a")
    assert_devices_sound(cluster)


def test_beside_kube_scheduler_every_device_is_given_once(cluster, moorage, upstream):
    """One node with exactly enough, so that both want the same devices."""
    create(cluster, gpu_class(), *gpu_node("n0", 41), *claimant("ready", schedulerName="default-scheduler"))
    moorage.start(ALONE)
    wait_bound(cluster, "ready")
    names = {f"{scheduler}-{index}": scheduler for index in range(20) for scheduler in ("moorage", "default-scheduler")}
    create(cluster, *map(claim, names))
    create(cluster, *(user(name, name, schedulerName=scheduler) for name, scheduler in names.items()))
    for name in names:
        wait_bound(cluster, name)
    assert_devices_sound(cluster)


def test_kube_scheduler_is_reminded_of_a_device_that_moorage_has_yielded(cluster, proxy, moorage, upstream):
    create(cluster, gpu_class(), *gpu_node("n0", 1), *claimant("ours"))
    on_its_way = proxy.hold("PATCH", STATUS.format("ours"))
    moorage.start(ALONE, proxy=proxy)
    wait_until(lambda: on_its_way.hits)
    create(cluster, *claimant("theirs", schedulerName="default-scheduler"))
    wait_bound(cluster, "theirs")
    on_its_way.release()
    wait_rejected(cluster, "ours", saying="cannot allocate all claims")
    wait_until(lambda: [each for each in cluster.list("ResourceClaim", labelSelector=MARKER) if each["status"]])
    create(cluster, *claimant("next", schedulerName="default-scheduler"))
    wait_rejected(cluster, "next", saying="cannot allocate all claims")
    assert_devices_sound(cluster)

    for name in ("next", "theirs"):
        cluster.delete("Pod", name)
    cluster.patch(
        "ResourceClaim", "theirs", {"status": {"allocation": None, "reservedFor": None}}, subresource="status"
    )
    wait_bound(cluster, "ours")
    assert not cluster.list("ResourceClaim", labelSelector=MARKER)


def test_a_gang_is_not_bound_in_part_and_keeps_no_device_when_one_claim_is_refused(cluster, proxy, moorage):
    group, *members = gang("train", 3, topology=None)
    for each in members:
        each["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": each["metadata"]["name"]}]
    names = ranks("train", 3)
    create(cluster, gpu_class(), *gpu_node("n0", 2), *gpu_node("n1", 1), group, *members, *map(claim, names))
    refusals = proxy.answer("PATCH", STATUS.format("train-2"), 403, count=None)
    moorage.start(ALONE, proxy=proxy)
    wait_rejected(cluster, "train-2", "SchedulerError", "DynamicResources")
    wait_until(lambda: not any(status_of(cluster, name) for name in names), "the devices to be given back")
    assert not proxy.seen("POST", "/binding$")
    refusals.release()
    for name in names:
        wait_bound(cluster, name)
    assert_devices_sound(cluster)


def test_shares_of_a_device_are_written_and_one_too_many_is_yielded(cluster, proxy, moorage):
    card = {"allowMultipleAllocations": True, "capacity": {"memory": {"value": "10Gi"}}}
    create(cluster, gpu_class(), *gpu_node("n0", 1, **card))
    create(cluster, *(claim(name, capacity={"requests": {"memory": "4Gi"}}) for name in ("a", "b", "foreign")))
    moorage.start(ALONE, proxy=proxy)
    create(cluster, user("a", "a"))
    wait_bound(cluster, "a")
    allocation = status_of(cluster, "a")["allocation"]
    [share] = allocation["devices"]["results"]
    assert share["consumedCapacity"] == {"memory": "4Gi"}

    on_its_way = proxy.hold("PATCH", STATUS.format("b"))
    create(cluster, user("b", "b"))
    wait_until(lambda: on_its_way.hits)
    share["shareID"] = "00000000-0000-4000-8000-000000000000"
    cluster.patch("ResourceClaim", "foreign", {"status": {"allocation": allocation}}, subresource="status")
    on_its_way.release()
    wait_rejected(cluster, "b", saying="cannot allocate all claims")
    assert not status_of(cluster, "b")
    cluster.delete("ResourceClaim", "foreign")
    wait_bound(cluster, "b")


def test_a_partition_is_yielded_to_one_that_overlaps_it(cluster, proxy, moorage):
    memory = {"memory": {"value": "10Gi"}}
    host, partitions = gpu_node("n0", 2, consumesCounters=[{"counterSet": "card", "counters": memory}])
    partitions["spec"]["sharedCounters"] = [{"name": "card", "counters": memory}]
    create(cluster, gpu_class(), host, partitions, claim("foreign"), *claimant("a"))
    on_its_way = proxy.hold("PATCH", STATUS.format("a"))
    moorage.start(ALONE, proxy=proxy)
    wait_until(lambda: on_its_way.hits)
    allocate(cluster, "foreign", "n0", "gpu-1")
    on_its_way.release()
    wait_rejected(cluster, "a", saying="cannot allocate all claims")
    assert not status_of(cluster, "a")


def test_a_device_with_binding_conditions_is_awaited(cluster, moorage):
    slow = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}
    create(cluster, gpu_class(), *gpu_node("n0", 1, **slow), *claimant("a"))
    moorage.start(ALONE)

    def report(what):
        wait_until(lambda: (status := status_of(cluster, "a")) and "devices" not in status)
        assert not node_of(cluster, "a")
        condition = {"type": what, "status": "True", "reason": what, "lastTransitionTime": "2026-01-01T00:00:00Z"}
        device = {"driver": DRIVER, "pool": "n0", "device": "gpu-0", "conditions": [condition]}
        cluster.patch("ResourceClaim", "a", {"status": {"devices": [device]}}, subresource="status")

    report("Broken")
    wait_rejected(cluster, "a", "SchedulerError", "failed to bind: Broken")
    report("Attached")
    wait_bound(cluster, "a")


def test_an_extended_resource_gets_one_claim_through_a_refusal_and_a_crash(cluster, proxy, moorage):
    def asking(name):
        made = pod(name, "100m")
        made["spec"]["containers"][0]["resources"]["limits"] = {"example.com/gpu": "2"}
        return made

    create(cluster, gpu_class(extendedResourceName="example.com/gpu"), *gpu_node("n0", 4), asking("a"))
    cluster.delete("ResourceClaim", create(cluster, claim("so-that-claims-are-wiped"))[0]["metadata"]["name"])
    proxy.answer("POST", "/a/binding$", 500)
    bind = proxy.hold("POST", "/a/binding$")
    first = moorage.start(ALONE, proxy=proxy)
    wait_until(lambda: bind.hits)
    first.kill()
    create(cluster, asking("b"), asking("c"))
    moorage.start(ALONE)
    wait_bound(cluster, "a")
    wait_bound(cluster, "b")
    wait_rejected(cluster, "c")
    claims = {each["metadata"]["name"]: each for each in cluster.list("ResourceClaim")}
    assert len(claims) == 2
    for name in "ab":
        bound = cluster.get("Pod", name)
        told = bound["status"]["extendedResourceClaimStatus"]
        made = claims[told["resourceClaimName"]]
        assert [each["requestName"] for each in told["requestMappings"]] == ["container-0-request-1"]
        assert len(devices_in(made["status"])) == 2
        assert made["metadata"]["ownerReferences"][0]["uid"] == made["status"]["reservedFor"][0]["uid"]
        assert made["status"]["reservedFor"][0]["uid"] == bound["metadata"]["uid"]
    assert_devices_sound(cluster)


def test_a_shadow_agrees_with_a_bind_of_a_pod_whose_claim_was_made_from_a_template(cluster):
    template = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    create(cluster, gpu_class(), *gpu_node("n0", 1))
    [waiting] = create(cluster, pod("a", schedulerName="another", resourceClaims=template))
    made, uid = claim("a-gpu"), waiting["metadata"]["uid"]
    made["metadata"]["ownerReferences"] = [
        {"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": uid, "controller": True}
    ]
    create(cluster, made)
    named = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "a-gpu"}]}
    cluster.patch("Pod", "a", {"status": named}, subresource="status")
    with Installation(cluster, shadow_objects, schedulers=["another"]) as installed:
        shadow = installed.start("--shadow=another", until="msg=shadowing")
        allocate(cluster, "a-gpu", "n0", "gpu-0", reservedFor=[{"resource": "pods", "name": "a", "uid": uid}])
        cluster.call(
            "POST", f"{cluster.path('Pod', 'a')}/binding", {"metadata": {"name": "a"}, "target": {"name": "n0"}}
        )
        wait_until(lambda: shadow.metric("moorage_shadow_decisions_total"))
        assert shadow.metric("moorage_shadow_decisions_total", outcome="same") == 1


def test_without_the_right_to_claims_other_pods_go_on_and_a_claimant_is_told(cluster):
    def older_rights():
        objects = install_objects()
        for each in objects:
            if "rules" in each:
                each["rules"] = [rule for rule in each["rules"] if rule["apiGroups"] != ["resource.k8s.io"]]
        return objects

    create(cluster, gpu_class(), *gpu_node("n0", 1), *claimant("claimant"), pod("plain"))
    with Installation(cluster, older_rights) as moorage:
        moorage.start(ALONE)
        wait_bound(cluster, "plain")
        assert "cannot list resourceclaims" in wait_event(cluster, "claimant", "DevicesUnavailable")["message"]
        assert not node_of(cluster, "claimant")


def test_a_preemptor_evicts_once_and_waits_for_the_victims_claim(cluster, moorage):
    create(cluster, priority_class("high", 1000), gpu_class(), *gpu_node("n0", 2), *claimant("a"), *claimant("b"))
    moorage.start(ALONE)
    for name in "ab":
        wait_bound(cluster, name)
    create(cluster, *claimant("urgent", priorityClassName="high"))
    wait_until(lambda: terminating(cluster))
    [victim] = terminating(cluster)
    freed = devices_of(cluster, victim)

    cluster.delete("Pod", victim)
    # Pods are watched in order, so once this one is bound the victim is known to have gone.
    create(cluster, pod("later", "100m"))
    wait_bound(cluster, "later")
    assert not node_of(cluster, "urgent")
    cluster.patch("ResourceClaim", victim, {"status": {"allocation": None, "reservedFor": None}}, subresource="status")

    wait_bound(cluster, "urgent")
    assert (devices_of(cluster, "urgent"), terminating(cluster)) == (freed, set())
    assert_devices_sound(cluster)
