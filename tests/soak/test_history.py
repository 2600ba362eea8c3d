"""The soak's audit passes on a sound history, and names each kind of fault in it."""

import pytest

from benchmarks.soak import checks, marks
from benchmarks.soak.history import Change, History
from tests.support import builders, live_queues
from tests.support.builders import with_metadata, with_spec

ZONES = {"east": "east", "annex": "east", "west": "west"}
NODES = {name: builders.node(name, zone=zone) for name, zone in ZONES.items()}


def pod(name, node="east", annotations=None, **spec):
    made = builders.running(name, node, "1", **spec)
    made["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    return with_metadata(made, annotations=annotations or {}, ownerReferences=[{"kind": "ReplicaSet"}])


def gone(obj):
    kind = f"{obj['apiVersion']}/Queue" if obj["kind"] == "Queue" else obj["kind"]
    return Change(0, kind, obj, is_gone=True)


def claimant(name):
    made = pod(name, resourceClaims=[{"name": "gpu"}])
    made["status"]["resourceClaimStatuses"] = [{"resourceClaimName": name}]
    return made


def allocated(name, device, pool="east"):
    allocation = {"devices": {"results": [{"pool": pool, "device": device}]}}
    status = {"allocation": allocation, "reservedFor": [{"uid": name}]}
    return builders.document("resource.k8s.io/v1", "ResourceClaim", name, "default", status=status)


CLAIM = with_metadata(builders.claim("data", volume="disk"), uid="data")
DISK = builders.volume("disk", zone="east", claimRef={"uid": "data"})


def user(name, node="east"):
    return pod(name, node, claims=["data"])


def queued(name, queue):
    return pod(name, annotations={marks.CEILINGS: f'{{"{queue}": 1, "cohort": 2}}'})


def replica(name):
    return pod(name, annotations={marks.FEWEST_READY: "1", marks.MOVES_NEEDED: "2"})


def evicted(original):
    conditions = [*original["status"]["conditions"], {"type": "x", "status": "True", "reason": "EvictionByEvictionAPI"}]
    return with_metadata(original, deletionTimestamp="now") | {"status": {"conditions": conditions}}


A, B, C, D = map(replica, "abcd")
HISTORIES = {
    "a device for each": ([allocated("a", "0"), allocated("b", "1"), claimant("a"), claimant("b")], None),
    "a device in turn": (
        [allocated("a", "0"), claimant("a"), allocated("b", "0"), gone(claimant("a")), claimant("b")],
        None,
    ),
    "a device twice": (
        [allocated("a", "0"), claimant("a"), allocated("b", "0"), claimant("b"), gone(claimant("a"))],
        "device 0 was given to both default/a and default/b",
    ),
    "a bind before the claim": ([claimant("a"), allocated("a", "0")], "no device of its node"),
    "another node's device": ([allocated("a", "0", "west"), claimant("a")], "no device of its node"),
    "a claim whose state was missed": ([gone(allocated("a", "0"))._replace(is_guessed=True), claimant("a")], None),
    "a volume in turn": ([DISK, CLAIM, user("a"), gone(user("a")), user("b")], None),
    "a volume for two pods": ([DISK, CLAIM, user("a"), user("b")], "claim default/data was given to both"),
    "a volume whose last node was deleted": (
        [DISK, CLAIM, user("a"), gone(NODES["east"]), user("b", "annex")],
        None,
    ),
    "a volume for two claims": ([DISK, with_spec(DISK, claimRef={"uid": "other"})], "to a second claim"),
    "a bind before the volume": ([CLAIM, user("a"), DISK], "before its claim had a volume"),
    "a volume in another zone": ([DISK, CLAIM, user("a", "west")], "out of its volume's reach"),
    "queues at their ceilings": ([queued("a", "x"), queued("b", "y")], None),
    "a queue over its ceiling": ([queued("a", "x"), queued("b", "x")], "took x over its ceiling"),
    "a queue that was deleted": ([queued("a", "x"), gone(live_queues.kai_queue("default", 1)), queued("b", "x")], None),
    "a cohort over its ceiling": ([queued(name, name) for name in "abc"], "took cohort over its ceiling"),
    "one move after another": ([A, B, evicted(A), evicted(A), C, evicted(B), D], None),
    "a move before the replacement is ready": ([A, B, evicted(A), evicted(B), C], "default/b broke its budget"),
    "a replacement that is moved": ([A, B, evicted(A), C, evicted(B), D, evicted(C)], "evicted twice"),
    "a bare pod that is moved": ([evicted(with_metadata(pod("a"), ownerReferences=[]))], "has no controller"),
}


def played(steps):
    history = History(NODES)
    history.play(each if isinstance(each, Change) else Change(0, each["kind"], each) for each in steps)
    return history


@pytest.mark.parametrize(("steps", "fault"), HISTORIES.values(), ids=list(HISTORIES))
def test_each_bind_and_move_is_judged_as_things_stood(steps, fault):
    complaints = played(steps).complaints
    assert len(complaints) == bool(fault)
    assert all(fault in each for each in complaints)


def test_every_move_needs_its_event():
    history = played([A, B, evicted(A), C, evicted(B)])
    assert history.unexplained([{"involvedObject": {"uid": "a"}}]) == ["pod default/b was moved without an event"]


def test_a_device_may_stay_allocated_only_for_a_running_pod():
    listing = checks.Listing([], [claimant("a")], [allocated("a", "0"), allocated("b", "1")])
    assert checks.left_allocated(listing) == ["claim default/b keeps a device that no pod uses"]
