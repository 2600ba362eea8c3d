"""A member's room is what its nodes can really take."""

from random import Random

import pytest

import moorage
from moorage.api.errors import InputError
from moorage.fleet.offline.plan import FleetPlanning
from tests.support import builders as make
from tests.support import gang_builders as gang
from tests.support.builders import ZONE, deployment, document, node, running

KINDS = {"Deployment": "apps/v1", "StatefulSet": "apps/v1", "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1"}


def policy(**spec):
    workloads = [{"apiVersion": version, "kind": kind} for kind, version in (KINDS | {"Job": "batch/v1"}).items()]
    spec = {"workloads": workloads, "strategy": "Divide", **spec}
    return document("moorage.dev/v1alpha1", "PlacementPolicy", "all", spec=spec)


def cluster(name, **spec):
    return document("moorage.dev/v1alpha1", "Cluster", name, spec=spec)


def plan(hub, **members):
    sources = {name: each if callable(each) else moorage.load(objects=each) for name, each in members.items()}
    return FleetPlanning(moorage.load(objects=hub), sources).result()


def room(workload, objects, hub=()):
    """The share of a member that is asked for nearly all of 20 replicas, beside an overflow that takes any pod."""
    anything = {"labels": {"disk": "ssd", gang.RACK: "r"}, "resources": {make.GPU: 100}}
    overflow = [node(f"o{number}", 100, zone=f"o{number}", **anything) for number in range(20)]
    overflow += [make.storage_class(), make.storage_class("local")]
    hub = [make.with_spec(workload, replicas=20), policy(weights={"asked": 1000, "overflow": 1}), *hub]
    result = plan(hub, asked=objects, overflow=overflow)
    [planned] = result.workloads
    assert planned.message is None
    assert sum(planned.clusters.values()) == 20
    assert all(each.node for each in result.pods)
    return planned.clusters.get("asked", 0)


def web(cpu="1", **spec):
    return deployment("web", 1, cpu, **spec)


def database(storage_class):
    claims = [make.claim("data", storage_class=storage_class)]
    return make.with_spec(make.workload("StatefulSet", "db", cpu="1"), volumeClaimTemplates=claims)


TWO = [node("a", zone="x", labels={"disk": "ssd"}), node("b", zone="x")]
TAINTED = [node("a"), node("b", taints=[make.taint("dedicated")])]
LOCAL = make.storage_class("local", "kubernetes.io/no-provisioner")
QUOTA = document("v1", "ResourceQuota", "few", "default", spec={"hard": {"pods": "3"}})
DEFAULTS = document(
    "v1", "LimitRange", "sizes", "default", spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]}
)
IN_ONE_RACK = {gang.LWS + "exclusive-topology": gang.RACK}
ROOMS = {
    "every node counts": (web(), TWO, 8),
    "scraps on different nodes do not add up": (web("3"), TWO, 2),
    "running pods use room": (web(), [*TWO, running("old", "a", "3")], 5),
    "an overcommitted node takes nothing from the others": (web(), [*TWO, running("old", "a", "9")], 4),
    "pending pods go first": (web(), [*TWO, make.pod("waiting", "3")], 5),
    "a cordoned node has none": (web(), [node("a"), node("b", unschedulable=True)], 4),
    "a member without nodes has none": (web(), [make.namespace("default")], 0),
    "a selector leaves nodes out": (web(nodeSelector={"disk": "ssd"}), TWO, 4),
    "a taint leaves nodes out": (web(), TAINTED, 4),
    "a toleration lets them in": (web(tolerations=[{"key": "dedicated", "operator": "Exists"}]), TAINTED, 8),
    "a device that no node has leaves none": (web(resources={make.GPU: 1}), TWO, 0),
    "a host port allows one a node": (web(host_port=80), TWO, 2),
    "anti-affinity allows one a node": (web(affinity=make.repelled_by(make.term("web"))), TWO, 2),
    "anti-affinity by zone allows one a zone": (
        web(affinity=make.repelled_by(make.term("web", ZONE))),
        [*TWO, node("c", zone="y")],
        2,
    ),
    "a running pod's anti-affinity counts": (
        web(),
        [*TWO, running("loner", "a", affinity=make.repelled_by(make.term("web")))],
        4,
    ),
    "the smallest zone bounds a spread": (
        web(topologySpreadConstraints=[make.spread("web")]),
        [*TWO, node("c", "2", zone="y")],
        5,
    ),
    "a spread leaves out nodes without its label": (
        web(topologySpreadConstraints=[make.spread("web")]),
        [*TWO, node("c")],
        8,
    ),
    "each replica needs a volume": (
        database("local"),
        [*TWO, LOCAL, *(make.volume(f"v{number}", storage_class="local") for number in range(3))],
        3,
    ),
    "a volume ties its replica to a zone": (
        database("local"),
        [*TWO, LOCAL, make.volume("v0", "1Gi", "local", zone="x"), make.volume("v1", "1Gi", "local", zone="y")],
        1,
    ),
    "attachment limits count": (
        database("standard"),
        [*TWO, make.storage_class(), make.csi_node("a", 1), make.csi_node("b", 2)],
        3,
    ),
    "a missing storage class leaves none": (database("standard"), TWO, 0),
    "the member's quota counts": (web(), [*TWO, QUOTA], 3),
    "the member's default requests count": (web(None), [*TWO, DEFAULTS], 4),
}


@pytest.mark.parametrize(("workload", "objects", "expected"), ROOMS.values(), ids=ROOMS)
def test_room(workload, objects, expected):
    assert room(workload, objects) == expected


def test_free_room_follows_each_workloads_own_rules():
    members = {"mixed": [node("a", 40, labels={"disk": "ssd"}), node("b", 80)]}
    members["fast"] = [node("a", 40, labels={"disk": "ssd"})]
    hub = [deployment("any", 4, "1"), deployment("picky", 10, "1", nodeSelector={"disk": "ssd"}), policy()]
    shares = [each.clusters for each in plan(hub, **members).workloads]
    assert shares == [{"mixed": 3, "fast": 1}, {"mixed": 5, "fast": 5}]


def test_a_gang_needs_its_room_in_one_rack():
    job = gang.kueue_job(3, podset_required_topology=gang.RACK)
    scattered, compact = gang.racks({"a/r1": 2, "a/r2": 2, "a/r3": 2}), gang.racks({"a/r1": 1, "a/r2": 3})
    result = plan([job, policy(weights={"scattered": 9, "compact": 1})], scattered=scattered, compact=compact)
    assert result.workloads[0].clusters == {"compact": 3}
    assert set(gang.racks_in(result).values()) == {"a-r2"}


def test_groups_are_counted_rack_by_rack():
    llm = gang.lws(2, gpus=8, annotations=IN_ONE_RACK)
    odd, even = gang.racks({"a/r1": 3, "a/r2": 1, "a/r3": 1, "a/r4": 1}), gang.racks({"a/r1": 2, "a/r2": 2})
    result = plan([make.with_spec(llm, replicas=3), policy(weights={"odd": 9, "even": 1})], odd=odd, even=even)
    assert result.workloads[0].clusters == {"odd": 1, "even": 2}


def test_a_gang_is_not_split_between_clusters():
    job = gang.kueue_job(3, podset_preferred_topology=gang.RACK)
    [planned] = plan([job, policy()], eu=gang.racks({"a/r1": 2}), us=gang.racks({"a/r1": 2})).workloads
    assert planned.clusters == {}
    assert planned.message


POOL = {"name": "pool", "count": 2, "allocatable": {"cpu": "3", "memory": "8Gi"}}
POOLS = {
    "its nodes count": (web(), POOL, 14),
    "a pod must fit one of them": (web("4"), POOL, 2),
    "its taints count": (web(), POOL | {"taints": [make.taint("spot")]}, 8),
    "a selector must match it": (web(nodeSelector={"disk": "ssd"}), POOL, 4),
    "its labels count": (web(nodeSelector={"disk": "ssd"}), POOL | {"labels": {"disk": "ssd"}}, 10),
    "each of them is a host": (web(affinity=make.repelled_by(make.term("web"))), POOL, 4),
}


@pytest.mark.parametrize(("workload", "pool", "expected"), POOLS.values(), ids=POOLS)
def test_node_pool(workload, pool, expected):
    assert room(workload, TWO, [cluster("asked", nodePools=[pool])]) == expected


def test_nodes_that_exist_fill_before_a_pools():
    result = plan([deployment("web", 8, "1"), policy(), cluster("eu", nodePools=[POOL])], eu=TWO)
    assert {each.node for each in result.pods} == {"a", "b"}


def test_a_decision_uses_up_room_and_a_refused_one_does_not():
    hub = [deployment("first", 2, "1"), deployment("greedy", 2, "1"), deployment("last", 1, "1"), policy()]
    assert [each.clusters for each in plan(hub, eu=[*TWO, QUOTA]).workloads] == [{"eu": 2}, {}, {"eu": 1}]


def unreachable():
    raise InputError("connection refused")


@pytest.mark.parametrize(
    ("members", "why"), [({"us": unreachable}, "connection refused"), ({}, "no dump or context was given")]
)
def test_a_member_that_cannot_be_read_is_unknown_and_not_empty(members, why):
    result = plan([deployment("web", 4, "1"), policy(), cluster("us", nodePools=[POOL])], eu=TWO, **members)
    [planned] = result.workloads
    assert result.members == {"eu": "ready", "us": "unknown"}
    assert planned.clusters == {"eu": 4}
    assert planned.passed_over["us"].startswith(f"is unknown: {why}")
    assert any("cluster us is unknown" in each for each in result.warnings)


@pytest.mark.parametrize("seed", range(20))
def test_the_room_that_is_reported_is_what_a_plan_of_the_member_places(seed):
    rng = Random(seed)
    objects = []
    for name in "abcdef":
        taints = [make.taint("dedicated")] * (rng.random() < 0.3)
        objects.append(node(name, rng.randint(1, 8), labels={"disk": rng.choice(["ssd", "hdd"])}, taints=taints))
        objects.append(running(f"on-{name}", name, f"{rng.randint(1, 4000)}m"))
    rules = [{}, {"nodeSelector": {"disk": "ssd"}}, {"tolerations": [{"operator": "Exists"}]}, {"host_port": 80}]
    workloads = [
        deployment(f"app-{number}", 100, f"{rng.randint(500, 3000)}m", f"{rng.randint(1, 9)}Gi", **rng.choice(rules))
        for number in range(6)
    ]
    for workload, planned in zip(workloads, plan([*workloads, policy()], eu=objects).workloads, strict=True):
        fitting = gang.plan_of(*objects, workload).summary.placed
        assert f"room for {fitting} of 100" in planned.message


def deployed(workload, on="a"):
    """As a dump shows it, with its pods. Those that are not `on` a node are pending."""
    name, template = workload["metadata"]["name"], workload["spec"]["template"]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-5d8f", "controller": True}
    marks = {"labels": template["metadata"]["labels"] | {"pod-template-hash": "5d8f"}, "ownerReferences": [owner]}
    pods = [
        make.with_metadata(running(f"{name}-5d8f-{number}", on), **marks)
        | {"spec": template["spec"] | {"nodeName": on}}
        for number in range(workload["spec"]["replicas"])
    ]
    return [make.with_metadata(workload, uid=name), *pods]


def test_a_canarys_pods_keep_their_room_although_the_selector_matches_them():
    canary = make.with_metadata(deployment("web", 2, "1"), name="web-canary")
    member = [node("a"), *deployed(deployment("web", 2, "1")), *deployed(canary)]

    [planned] = plan([deployment("web", 2, "2"), policy()], eu=member).workloads

    assert "room for 1 of 2" in planned.message


def quota(hard, used):
    hard = {"hard": {"requests.cpu": hard}}
    return make.with_metadata(QUOTA, uid="q") | {"spec": hard, "status": hard | {"used": {"requests.cpu": used}}}


QUOTA_CASES = {
    "pods that are replaced give theirs back": ("a", [deployment("web", 4, "900m")], [True]),
    "so do those that wait for a node": ("", [deployment("web", 4, "900m")], [True]),
    "a scale-down frees it for others": ("a", [deployment("web", 1, "1"), deployment("api", 5, "1")], [True, True]),
    "it is given back once": ("a", [deployment("web", 1, "1"), deployment("api", 6, "1")], [True, False]),
    "a change that fails frees none": ("a", [deployment("web", 4, "2"), deployment("api", 3, "1")], [False, False]),
}


@pytest.mark.parametrize(("on", "hub", "fitting"), QUOTA_CASES.values(), ids=QUOTA_CASES)
def test_quota_is_charged_once(on, hub, fitting):
    old = deployment("web", 4, "1") if on else deployment("web", 4, "1", nodeSelector={"disk": "none"})
    result = plan([*hub, policy()], eu=[node("a", "16"), quota("6", "4"), *deployed(old, on)])

    assert [each.message is None for each in result.workloads] == fitting
