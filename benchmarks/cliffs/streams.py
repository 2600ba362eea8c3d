"""Inputs for the live engine: a cluster, and then as many batches of watch events at every scale."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.cliffs import objects as o
from benchmarks.workloads import ZONE, Object

_ARRIVALS, _ENDINGS = 40, 10


class Stream(NamedTuple):
    objects: Sequence[Object]
    batches: Sequence[Sequence[Object]]
    binds: int
    """How many pods the batches must get bound."""
    grows: bool = False
    """Whether a batch grows with the scale."""


STREAMS: dict[str, Callable[[int], Stream]] = {}


def _listed(make: Callable[[int], Stream]) -> Callable[[int], Stream]:
    STREAMS["live-" + make.__name__.replace("_", "-")] = make
    return make


def events(verb: str, *objects: Object) -> list[Object]:
    return [{"type": verb, "object": each} for each in objects]


def _endings(hosts_apart: int) -> list[list[Object]]:
    return [events("DELETED", o.occupant(number * hosts_apart, 0)) for number in range(_ENDINGS)]


def _arrivals(objects: Sequence[Object], update: Callable[[int], Object]) -> Stream:
    """In each batch one object changes, and a pod with a claim comes."""
    batches = [
        events("MODIFIED", update(number)) + events("ADDED", *o.pod_with_claim(f"w{number}", "w"))
        for number in range(_ARRIVALS)
    ]
    return Stream(objects, batches, _ARRIVALS)


def _pulls_an_image(host: int) -> Object:
    return o.node(host, images=o.pulled("example.com/pulled:1"))


def _waiting_gangs(scale: int) -> list[Object]:
    return [*o.gpu_nodes(200 * scale), *o.occupants(200 * scale, 4, "1", gpus=2), *o.rack_gangs(20 * scale)]


@_listed
def gangs_waiting(scale: int) -> Stream:
    """20 gangs wait on a full cluster, and one small pod ends."""
    return Stream(_waiting_gangs(scale), _endings(7), 0)


@_listed
def gangs_waiting_low(scale: int) -> Stream:
    """As live-gangs-waiting, with one pod of a lower priority in the cluster."""
    return Stream([*_waiting_gangs(scale), o.pod("filler", "filler", 0, priority=-1)], _endings(7), 0)


@_listed
def parked_claims(scale: int) -> Stream:
    """300 pods with claims wait on a full cluster, and a pod ends that is too small to help."""
    waiting = (each for number in range(300 * scale) for each in o.pod_with_claim(f"w{number}", "w", cpu="8"))
    return Stream([*o.csi_nodes(200 * scale), *o.occupants(200 * scale, 4, "4"), *waiting], _endings(1), 0)


@_listed
def parked_apart(scale: int) -> Stream:
    """100 applications have a replica in each zone and one that waits, and 1,000 other pods end at once."""
    hosts = 200 * scale
    others = o.occupants(hosts, 5, "100m")
    objects = [*o.nodes(hosts), *others]
    for number in range(100 * scale):
        app, first = f"w{number}", number % 20 + 60 * (number // 20 % (hosts // 60))
        objects += (o.pod(f"{app}-{zone}", app, first + 20 * zone, cpu="10m") for zone in range(3))
        objects.append(o.pod(app, app, affinity=o.apart(o.selecting(app), ZONE)))
    return Stream(objects, [events("DELETED", *others)], 0, grows=True)


@_listed
def churn_csi(scale: int) -> Stream:
    """1,000 pods have CSI disks. A node pulls an image, and a pod with a claim comes."""
    return _arrivals(o.nodes_with_disks(200 * scale, 5), _pulls_an_image)


@_listed
def churn_local(scale: int) -> Stream:
    """800 local volumes are free. A node pulls an image, and a pod with a claim comes."""
    return _arrivals(o.nodes_with_local_volumes(200 * scale), _pulls_an_image)


@_listed
def capacity(scale: int) -> Stream:
    """Each node has a CSIStorageCapacity. One changes, and a pod with a claim comes."""
    driver = o.manifest(o.STORAGE, "CSIDriver", o.DRIVER, spec={"storageCapacity": True})
    objects = [o.storage_class(), driver, *o.nodes(200 * scale), *map(o.storage_capacity, range(200 * scale))]
    return _arrivals(objects, lambda host: o.storage_capacity(host, 990))


@_listed
def huge_group(scale: int) -> Stream:
    """The leader comes of a group of 10,000, for which there is one node."""
    labels = {"leaderworkerset.sigs.k8s.io/name": "huge", "leaderworkerset.sigs.k8s.io/group-index": "0"}
    groups = o.leader_worker_set("huge", 10_000 * scale, startupPolicy="LeaderReady")
    leader = o.with_metadata(o.pod("huge-0", "huge"), labels=labels)
    return Stream([o.node(0), groups], [events("ADDED", leader), []], 0)


# What else changes all day. In each batch one object does, and a pod comes that has every usual rule.


def _in_a_settled_cluster(scale: int, verb: str, change: Callable[[int], Object]) -> Stream:
    """It has 100 applications, each with a Service, a budget and an anti-affinity."""
    hosts = 200 * scale
    objects = [*o.nodes(hosts), *o.occupants_budgets(hosts, 5, allowed=1)]
    for pod in o.occupants(hosts, 5, "500m"):
        pod["spec"]["affinity"] = o.apart(o.selecting(pod["metadata"]["labels"]["app"]))
        objects.append(pod)
    objects += (o.service(f"a-{slot}-{block}") for slot in range(5) for block in range(hosts // 10))

    def newcomer(number: int) -> Object:
        app = f"a-{number % 5}-0"
        return o.pod(f"w{number}", app, affinity=o.apart(o.selecting(app)))

    batches = [events(verb, change(number)) + events("ADDED", newcomer(number)) for number in range(_ARRIVALS)]
    return Stream(objects, batches, _ARRIVALS)


@_listed
def services(scale: int) -> Stream:
    """A Service is created, and a pod comes."""
    return _in_a_settled_cluster(scale, "ADDED", lambda number: o.service(f"new-{number}"))


@_listed
def namespaces(scale: int) -> Stream:
    """A namespace is created, and a pod comes."""
    return _in_a_settled_cluster(scale, "ADDED", lambda number: o.namespace(f"t{number}"))


@_listed
def budgets(scale: int) -> Stream:
    """A budget is used up, and a pod comes."""
    return _in_a_settled_cluster(scale, "MODIFIED", lambda number: o.budget(f"a-{number % 5}-{number // 5}", 10, 0))


@_listed
def nodes_join(scale: int) -> Stream:
    """A node joins, and a pod comes."""
    return _in_a_settled_cluster(scale, "ADDED", lambda number: o.node(200 * scale + number))


@_listed
def nodes_leave(scale: int) -> Stream:
    """A node is deleted, and a pod comes."""
    return _in_a_settled_cluster(scale, "DELETED", lambda number: o.node(100 + number))


@_listed
def taints(scale: int) -> Stream:
    """A node is tainted, and a pod comes."""
    tainted = {"spec": {"taints": [{"key": "example.com/draining", "effect": "NoSchedule"}]}}
    return _in_a_settled_cluster(scale, "MODIFIED", lambda host: o.node(host) | tainted)
