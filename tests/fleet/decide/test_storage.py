"""Persistent storage is part of a member's room, its price and its status."""

from collections import Counter
from random import Random

import pytest

import moorage
from moorage.api.errors import InputError
from moorage.fleet.offline.plan import FleetPlanning
from moorage.fleet.offline.status import fleet_status
from moorage.fleet.report.picture import fleet_picture
from moorage.fleet.report.text import fleet_status_report
from tests.fleet.decide.test_room import cluster, plan, policy
from tests.support import builders as make
from tests.support.builders import claim, document, node, storage_class, volume

NODES = [node("a", 100, zone="x"), node("b", 100, zone="y")]
TRACKED = document("storage.k8s.io/v1", "CSIDriver", make.DRIVER, spec={"storageCapacity": True})
WAITING, AT_ONCE = storage_class("fast"), storage_class("fast", mode="Immediate")
STATIC = storage_class("fast", "kubernetes.io/no-provisioner")
DEFAULT = make.with_metadata(WAITING, annotations={"storageclass.kubernetes.io/is-default-class": "true"})
PRICES = {"cpu": 0.01, "memory": 0}


def report(zone, capacity, **more):
    where = {"storageClassName": "fast", "nodeTopology": {"matchLabels": {make.ZONE: zone}}}
    return document("storage.k8s.io/v1", "CSIStorageCapacity", zone, "kube-system", capacity=capacity, **where, **more)


def database(*sizes, name="db", replicas=20, kind="fast"):
    claims = [claim(f"data{number}", size, kind) for number, size in enumerate(sizes or ["10Gi"])]
    return make.with_spec(make.workload("StatefulSet", name, cpu="1"), volumeClaimTemplates=claims, replicas=replicas)


def scratch():
    template = {"spec": claim("unnamed", "10Gi", "fast")["spec"]}
    return make.deployment("web", 20, "1", volumes=[{"name": "tmp", "ephemeral": {"volumeClaimTemplate": template}}])


def sharing(size="10Gi", replicas=20):
    volumes = [{"name": "files", "persistentVolumeClaim": {"claimName": "files"}}]
    return [make.deployment("web", replicas, "1", volumes=volumes), claim("files", size, "fast", mode="ReadWriteMany")]


def quota(name, amount):
    return document("v1", "ResourceQuota", "few", "default", spec={"hard": {name: amount}})


def divided(hub, objects):
    """Nearly all is asked of one member, and the other takes whatever is left."""
    hub = [*hub, policy(weights={"asked": 1000, "overflow": 1})]
    result = plan(hub, asked=[*NODES, *objects], overflow=[*NODES, DEFAULT])
    assert [each.message for each in result.workloads] == [None] * len(result.workloads)
    return result


ZONES = [TRACKED, report("x", "35Gi"), report("y", "25Gi")]
STATED = cluster("asked", storage={"fast": "45Gi"})
ROOMS = {
    "a class that reports nothing has no limit": ([database()], [WAITING], 20),
    "each replica uses up some of a report": ([database()], [WAITING, *ZONES], 5),
    "so does one whose class binds at once": ([database()], [AT_ONCE, *ZONES], 5),
    "and an ephemeral volume": ([scratch()], [WAITING, *ZONES], 5),
    "all the claims of a replica count": ([database("10Gi", "5Gi")], [WAITING, *ZONES], 3),
    "a report that no open node reaches gives nothing": ([database()], [WAITING, *ZONES, report("z", "1Ti")], 5),
    "the largest volume is no total": (
        [database()],
        [WAITING, TRACKED, report("x", "45Gi", maximumVolumeSize="10Gi")],
        4,
    ),
    "but it holds": ([database()], [WAITING, TRACKED, report("x", "1Ti", maximumVolumeSize="9Gi")], 0),
    "a driver that has not opted in is not believed": ([database()], [WAITING, report("x", "1Gi")], 20),
    "one that has, and is silent, has nothing": ([database()], [WAITING, TRACKED], 0),
    "unless its class binds at once": ([database()], [AT_ONCE, TRACKED], 20),
    "free volumes add to the reports": ([database()], [WAITING, *ZONES, volume("v", "10Gi", "fast")], 6),
    "a small volume does not": ([database()], [STATIC, volume("v", "10Gi", "fast"), volume("w", "9Gi", "fast")], 1),
    "a free volume needs no class": ([database()], [volume("v", "10Gi", "fast")], 1),
    "a claim that is bound needs nothing more": (
        [database()],
        [WAITING, *ZONES, claim("data0-db-0", "10Gi", "fast", volume="v"), volume("v", "10Gi", "fast", claimRef={})],
        6,
    ),
    "a member's pending pods go first": ([database()], [WAITING, *ZONES, database(name="own", replicas=2)], 3),
    "a quota on bytes holds": ([database()], [WAITING, quota("requests.storage", "30Gi")], 3),
    "and one on a class": (
        [scratch()],
        [WAITING, quota("fast.storageclass.storage.k8s.io/requests.storage", "20Gi")],
        2,
    ),
    "a Cluster may state a figure": ([database(), STATED], [WAITING], 4),
    "which the claims that exist use up": ([database(), STATED], [AT_ONCE, claim("old", "20Gi", "fast")], 2),
    "and which is for the default class too": ([database(kind=None), STATED], [DEFAULT], 4),
    "a claim by name is counted once": ([*sharing("40Gi"), STATED], [WAITING], 20),
    "and must fit": ([*sharing("50Gi"), STATED], [WAITING], 0),
    "unless the member has it": ([*sharing("50Gi"), STATED], [AT_ONCE, sharing("50Gi")[1]], 20),
}


@pytest.mark.parametrize(("hub", "objects", "share"), ROOMS.values(), ids=ROOMS)
def test_room(hub, objects, share):
    assert divided(hub, objects).workloads[0].clusters.get("asked", 0) == share


NO_CLASS = "it has no StorageClass fast, which the claim {} needs"
REASONS = {
    "a template's class": ([database()], [storage_class()], NO_CLASS.format("data0-db-0")),
    "a named claim's class": (sharing(), [], NO_CLASS.format("files")),
    "an ephemeral volume's class": ([scratch()], [], "it has no StorageClass fast, which the claim web-"),
    "a default class": ([database(kind=None)], [WAITING], "it has no default StorageClass, which the claim data0-db-0"),
    "a volume": ([database()], [STATIC], "it has no free volume of class fast for a claim of 10Gi"),
    "reported room": (
        [database("40Gi")],
        [WAITING, *ZONES],
        "too little storage of class fast left for a claim of 40Gi",
    ),
    "stated room": ([database("50Gi"), STATED], [WAITING], "it has 45Gi left of the 45Gi that its Cluster states"),
}


@pytest.mark.parametrize(("hub", "objects", "reason"), REASONS.values(), ids=REASONS)
def test_a_member_is_passed_over_for_lack_of(hub, objects, reason):
    assert reason in divided(hub, objects).workloads[0].passed_over["asked"]


def test_an_override_gives_a_member_the_class_that_it_has():
    patch = {"path": "/spec/volumeClaimTemplates/0/spec/storageClassName", "operator": "replace", "value": "standard"}
    rule = {"targetCluster": {"clusterNames": ["asked"]}, "overriders": {"plaintext": [patch]}}
    override = document("policy.karmada.io/v1alpha1", "OverridePolicy", "class", spec={"overrideRules": [rule]})
    hub = [database(), override, cluster("asked", storage={"standard": "70Gi"})]
    assert divided(hub, [storage_class()]).workloads[0].clusters == {"asked": 7, "overflow": 13}


def test_the_pods_of_a_group_do_not_overdraw_a_report_together():
    pod = scratch()["spec"]["template"]
    spec = {"replicas": 5, "leaderWorkerTemplate": {"size": 2, "workerTemplate": pod}}
    groups = document("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "web", "default", spec=spec)
    result = divided([groups], [WAITING, TRACKED, report("x", "55Gi"), report("z", "1Ti")])
    assert result.workloads[0].clusters == {"asked": 2, "overflow": 3}


@pytest.mark.parametrize("seed", range(8))
def test_workloads_together_fill_each_zone_and_never_overdraw_it(seed):
    random = Random(seed)
    size, capacity = random.randint(3, 12), {zone: random.randint(0, 60) for zone in "xy"}
    hub = [database(f"{size}Gi", name=f"db{number}", replicas=random.randint(1, 6)) for number in range(4)]
    result = divided(hub, [WAITING, TRACKED, *(report(zone, f"{each}Gi") for zone, each in capacity.items())])
    pods = Counter(each.node for each in result.pods if each.cluster == "asked")
    slots = {"a": capacity["x"] // size, "b": capacity["y"] // size}
    assert all(pods[name] <= most for name, most in slots.items())
    assert pods.total() == min(sum(slots.values()), len(result.pods))


def cheapest(workload, near, far):
    """`near` has the cheaper cores."""
    sites = [cluster("near", prices=PRICES | near), cluster("far", prices=PRICES | {"cpu": 0.02} | far)]
    [planned] = plan(
        [*workload, *sites, policy(minimize={"cost": 1})], near=[*NODES, DEFAULT], far=[*NODES, DEFAULT]
    ).workloads
    return planned.clusters, planned.hourly_cost, planned.notes


def test_a_price_is_by_class_or_for_any():
    dear, cheap = {"storage/fast": 0.01, "storage": 0}, {"storage": 0.001}
    assert cheapest([database(replicas=2, kind=None)], dear, cheap) == ({"far": 2}, pytest.approx(0.06), [])


def test_a_shared_claim_is_paid_for_once():
    assert cheapest(sharing(replicas=4), {"storage": 0.01}, {"storage": 0.001}) == ({"far": 4}, pytest.approx(0.09), [])


@pytest.mark.parametrize("near", [{}, {"storage": 1}])
def test_storage_is_left_out_of_the_cost_until_every_member_prices_it(near):
    shares, cost, [note] = cheapest([database(replicas=2)], near, {})
    assert (shares, cost) == ({"near": 2}, pytest.approx(0.02))
    assert note == "Cluster far has no price for storage/fast, so the cost has no storage"


def test_a_figure_must_be_a_quantity():
    with pytest.raises(InputError, match=r"Cluster.*asked.*spec\.storage"):
        divided([database(), cluster("asked", storage={"fast": "plenty"})], [])


def test_status_shows_each_class():
    used = [claim("old", "20Gi", "fast", volume="v"), volume("v", "20Gi", "fast", claimRef={"name": "old"})]
    members = {"asked": [*NODES, WAITING, *used], "told": [*NODES, WAITING, *ZONES, storage_class(provisioner="other")]}
    site = cluster("asked", storage={"fast": "45Gi", "slow": "1Ti"}, prices={"cpu": 0, "memory": 0, "storage": 0.5})
    status = fleet_status(
        moorage.load(objects=[site]), {name: moorage.load(objects=each) for name, each in members.items()}
    )
    rows = [str(each.text).split() for each in fleet_status_report(status)]
    assert [row for row in rows if row[1:] and row[1].startswith("storage/")] == [
        ["asked", "storage/fast", "45Gi", "20Gi", "25Gi", "56%"],
        ["told", "storage/fast", "60Gi", "0", "60Gi", "100%"],
        ["told", "storage/standard", "?", "0", "?", "?"],
        ["(fleet)", "storage/fast", "105Gi", "20Gi", "85Gi", "81%"],
        ["(fleet)", "storage/standard", "?", "0", "?", "?"],
    ]
    assert status.members[0].hourly_cost == 10
    assert status.warnings == ["Cluster asked: spec.storage: it has no storage class slow"]


def test_the_page_shows_what_a_plan_leaves():
    hub = moorage.load(objects=[database(replicas=2), policy()])
    planning = FleetPlanning(hub, {"only": moorage.load(objects=[*NODES, WAITING, *ZONES])})
    assert "storage/fast 20Gi used, 40Gi free" in fleet_picture(planning.result(), planning).clusters[0].facts
