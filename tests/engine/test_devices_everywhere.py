"""Preemption, held room, gangs and queues, where the GPUs are devices."""

import pytest

from moorage.engine.actions import Bind
from tests.engine import test_backfill as backfill
from tests.engine import test_quota as quota
from tests.engine.driver import Driver
from tests.engine.gangs import held_nodes, lws_pod
from tests.queues import test_stages as stages
from tests.support import gang_builders as gangs
from tests.support import nvidia
from tests.support.builders import GPU, HOSTNAME, document, node, pod, pod_spec, running, with_metadata
from tests.support.nvidia import CHANNELS, GPUS, ROOT, from_claim, from_template, template
from tests.support.questions import placements

CLIQUE = "nvidia.com/gpu.clique"
IN_GANG = {"scheduling.k8s.io/group-name": "g"}
URGENT = {"priorityClassName": "urgent"}
COMMON = [
    *nvidia.classes(),
    *(template(f"x{count}", count) for count in (1, 2, 4, 8)),
    template("pair", 2, same=ROOT),
    template("channel", 1, CHANNELS),
    document("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=100),
]


def host(name, gpus=4, **labels):
    return [node(name, 64, labels=labels), nvidia.gpus(name, gpus), nvidia.channel(name)]


def holder(name, on, *indices, **spec):
    return nvidia.holding(running(name, on, **from_template(f"x{len(indices)}"), **spec), *indices)


def members(count, *templates, first=0, **spec):
    claims = [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    pods = (pod(f"g-{first + n}", resourceClaims=claims, **spec) for n in range(count))
    return [with_metadata(each, annotations=IN_GANG) for each in pods]


def planned(*objects):
    """The pods' nodes, and the victims."""
    plan = gangs.plan_of(*COMMON, *objects)
    return gangs.nodes_in(plan), {victim.partition("/")[2] for each in plan.pods for victim in each.victims}


def claimant(name, count=1, **keywords):
    """Live, a pod has a claim of its own."""
    return [pod(name, **from_claim(name), **keywords), nvidia.device_claim(name, count)]


def devices_bound(actions):
    bindings = [each.binding for each in actions if isinstance(each, Bind)]
    return {
        each.pod.name: [result.device for choice in each.devices for result in choice.allocation.devices.results]
        for each in bindings
    }


# Preemption


def test_only_the_pods_that_hold_the_devices_are_evicted():
    lesser = [running(f"cpu-{n}", "a", "1", priority=-5) for n in range(3)]
    objects = [*host("a"), *lesser, *holder("two", "a", 0, 1), *holder("one", "a", 2)]
    assert planned(*objects, pod("p", **from_template("x2"), **URGENT)) in [
        ({"p": "a"}, {each}) for each in ("one", "two")
    ]


def test_victims_free_devices_that_meet_the_constraint():
    objects = [*host("a"), *holder("v", "a", 0), *holder("w", "a", 2, priority=5)]
    assert planned(*objects, pod("p", **from_template("pair"), **URGENT)) == ({"p": "a"}, {"v"})


def test_nobody_is_evicted_where_the_devices_would_still_not_do():
    kept = [*holder("k0", "a", 1, priority=500), *holder("k1", "a", 3, priority=500)]
    objects = [*host("a"), *kept, *holder("v", "a", 0, 2)]
    assert planned(*objects, pod("p", **from_template("pair"), **URGENT)) == ({"p": None}, set())


@pytest.mark.parametrize(("priority", "expected"), [(0, ({"p": "a"}, {"v", "w"})), (500, ({"p": None}, set()))])
def test_a_shared_claim_is_freed_by_its_last_pod(priority, expected):
    users = [running("v", "a", **from_claim("both")), running("w", "a", priority=priority, **from_claim("both"))]
    claim = nvidia.allocated(nvidia.device_claim("both"), "a", [0], users)
    assert planned(*host("a", 1), *users, claim, pod("p", **from_template("x1"), **URGENT)) == expected


def test_the_cheapest_node_is_found_among_more_than_a_search_would_try():
    objects = []
    for number in range(130):
        name = f"n{number}"
        objects += [*host(name, 1)[:2], running(f"cpu-{number}", name, priority=-5)]
        objects += holder(f"v{number}", name, 0, priority=1 if number == 77 else 2)
    assert planned(*objects, pod("p", **from_template("x1"), **URGENT)) == ({"p": "n77"}, {"v77"})


def test_an_extended_resource_evicts_a_claim():
    assert planned(*host("a", 1), *holder("v", "a", 0), pod("p", resources={GPU: 1}, **URGENT)) == ({"p": "a"}, {"v"})


def test_what_victims_free_is_kept_for_the_preemptor():
    first, second = holder("v", "a", 0), holder("w", "a", 1)
    driver = Driver(*COMMON, *host("a", 2), *first, *second, *claimant("p", 2, priority=9))
    assert sorted(backfill.victims(driver.run())) == ["v", "w"]
    driver.delete(*first)
    driver.put(*claimant("rival"))
    assert devices_bound(driver.run(20)) == {}
    driver.delete(*second)
    assert devices_bound(driver.run(40)) == {"p": ["gpu-0", "gpu-1"]}


def test_a_pod_beside_a_nominee_leaves_it_the_devices_that_it_needs():
    nominee = [pod("p", "64", priority=9, **from_claim("p")), nvidia.device_claim("p", 2, same=ROOT)]
    victim = running("v", "a", "1")
    driver = Driver(*COMMON, *host("a", 3), victim, *nominee)
    assert backfill.victims(driver.run()) == ["v"]
    driver.put(*claimant("rival"))
    assert devices_bound(driver.run(20)) == {"rival": ["gpu-2"]}
    driver.delete(victim)
    assert devices_bound(driver.run(40)) == {"p": ["gpu-0", "gpu-1"]}


def test_a_device_that_all_nodes_reach_is_kept_for_the_preemptor_on_all():
    published = nvidia.gpus("a", 1)
    published["spec"] |= {"nodeName": "", "allNodes": True}
    victim, other = holder("v", "a", 0), running("w", "a", "3")
    waiting = claimant("p", cpu="4", priority=9, nodeSelector={HOSTNAME: "a"})
    driver = Driver(*COMMON, node("a"), node("b"), published, *victim, other, *waiting)
    assert sorted(backfill.victims(driver.run())) == ["v", "w"]
    driver.delete(*victim)
    driver.put(*claimant("rival"))
    assert devices_bound(driver.run(20)) == {}
    driver.delete(other)
    assert devices_bound(driver.run(40)) == {"p": ["gpu-0"]}


# Gangs


def test_a_gang_that_lacks_devices_says_how_many():
    plan = gangs.plan_of(*COMMON, *host("a"), *host("b"), *holder("v", "a", 0), gangs.pod_group(2), *members(2, "x4"))
    assert f"needs 2 nodes with 4 {GPUS} device(s) free; the cluster has 1" in plan.pods[0].message


def test_a_gang_that_has_enough_devices_by_count_is_told_what_is_wrong_with_them():
    [waiting] = gangs.plan_of(
        *COMMON, *host("a"), *holder("v", "a", 0, 2), gangs.pod_group(1), *members(1, "pair")
    ).pods
    assert "a cannot meet claim pair" in waiting.message
    assert "the same pcieRoot" in waiting.message


def test_a_gang_evicts_no_pod_that_can_keep_its_devices():
    objects = [*host("a", 8), *(each for n in range(6) for each in holder(f"v{n}", "a", n, priority=9 - n))]
    assert planned(*objects, gangs.pod_group(2), *members(2, "x2", **URGENT))[1] == {"v4", "v5"}


def test_roles_that_want_different_devices_share_a_node():
    objects = [*host("a", 3), gangs.pod_group(2), *members(1, "x1"), *members(1, "pair", first=1)]
    assert planned(*objects) == ({"g-0": "a", "g-1": "a"}, set())


def fabric(**sizes):
    return [each for name, size in sizes.items() for n in range(size) for each in host(f"{name}{n}", **{CLIQUE: name})]


def cliques_of(nodes):
    return sorted({each and each[0] for each in nodes.values()})


@pytest.mark.parametrize(("size", "expected"), [(3, ["b"]), (4, [None])])
def test_a_compute_domain_stays_within_one_clique(size, expected):
    nodes, _ = planned(*fabric(a=2, b=3, c=2), gangs.pod_group(size), *members(size, "x4", "channel"))
    assert cliques_of(nodes) == expected


def test_a_launcher_without_a_channel_may_be_anywhere():
    launcher = members(1, first=3, nodeSelector={"pool": "cpu"})
    objects = [*fabric(a=2, b=3, c=2), node("x", labels={"pool": "cpu"}), *members(3, "x4", "channel"), *launcher]
    assert cliques_of(planned(*objects, gangs.pod_group(4))[0]) == ["b", "x"]


def test_a_compute_domain_on_nodes_without_a_fabric_is_not_confined():
    nodes, _ = planned(*host("a"), *host("b"), gangs.pod_group(2), *members(2, "x4", "channel"))
    assert cliques_of(nodes) == ["a", "b"]


def test_a_compute_domain_evicts_within_one_clique():
    busy = [*holder("v", "a0", 0, priority=1), *holder("w", "b0", 0, priority=2)]
    nodes, victims = planned(*fabric(a=2, b=2), *busy, gangs.pod_group(2), *members(2, "x4", "channel", **URGENT))
    assert (cliques_of(nodes), victims) == (["a"], {"v"})


def group_set(size, replicas, *templates):
    claims = [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    return gangs.lws(size, replicas, templates={"workerTemplate": {"spec": pod_spec(resourceClaims=claims)}})


def test_each_group_of_a_leader_worker_set_finds_a_clique():
    nodes, _ = planned(*fabric(a=3, b=3), group_set(2, 3, "x4", "channel"))
    assert sorted(each[0] for each in nodes.values() if each) == ["a", "a", "b", "b"]


def test_a_leader_holds_devices_for_the_workers_that_it_has_yet_to_make():
    spec = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "x4"}]}
    owner = gangs.lws(2, templates={"workerTemplate": {"spec": pod_spec("4", **spec)}}, startupPolicy="LeaderReady")
    leader = lws_pod("llm", 0, **spec)
    leader["status"] = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "own"}]}
    driver = Driver(*COMMON, *host("a"), *host("b"), owner, leader, nvidia.device_claim("own", 4))
    driver.run(5)
    assert {driver.record("llm-0").node, *held_nodes(driver)} == {"a", "b"}
    driver.put(*claimant("rival"))
    assert devices_bound(driver.run(10)) == {}


# Backfill


def test_reserved_devices_are_lent_only_until_the_last_holder_ends():
    blocker, claim = holder("last", "a", 0)
    driver = Driver(*COMMON, *host("a"), backfill.marked(blocker, 3600), claim, gangs.pod_group(1))
    large, its = claimant("large", 4)
    driver.put(its, with_metadata(large, annotations=IN_GANG))
    driver.run(120)
    assert held_nodes(driver) == ["a"]
    for name, seconds in ("long", 7200), ("short", 600):
        waiting, its = claimant(name)
        driver.put(its, backfill.marked(waiting, seconds))
    assert list(devices_bound(driver.run(130))) == ["short"]


# Queues


def queued(name, wanted="x1", **spec):
    return pod(name, labels={quota.QUEUE: name[0]}, **from_template(wanted), **spec)


def started(*objects):
    return {name for name, on in placements([*COMMON, quota.ANY, *objects]).items() if on}


def mapping(name, *classes):
    resources = {"deviceClassMappings": [{"name": name, "deviceClassNames": classes}]}
    return document("config.kueue.x-k8s.io/v1beta2", "Configuration", "kueue", resources=resources)


def team_with(resource, amount):
    flavors = [{"name": "any", "resources": [{"name": resource, "nominalQuota": amount}]}]
    return quota.team("a", 0, resourceGroups=[{"coveredResources": [resource], "flavors": flavors}])


def test_claims_count_as_the_extended_resource_of_their_class():
    pods = [queued("a1", "x2"), queued("a2", "x2"), queued("a3", "x1"), quota.work("a4", 1)]
    assert started(*host("n", 8), *quota.team("a", 3), *pods) == {"a1", "a3"}


def test_a_mapping_joins_claims_and_extended_resources_under_its_name():
    pods = [queued("a1", "x2"), quota.work("a2", 1), quota.work("a3", 1)]
    assert started(*host("n", 8), mapping("cards", GPUS), *team_with("cards", 3), *pods) == {"a1", "a2"}


def test_a_class_without_quota_is_named():
    [waiting] = gangs.plan_of(*COMMON, quota.ANY, *host("n"), *quota.team("a", 3), queued("a1", "channel")).pods
    assert f"has no quota for deviceclass.resource.kubernetes.io/{CHANNELS}" in waiting.message


def test_a_volcano_queue_counts_claims():
    pods = [quota.in_volcano(queued(f"a{n}", "x2")) for n in range(3)]
    assert started(*host("n", 8), quota.volcano_queue("a", capability={GPU: 4}), *pods) == {"a0", "a1"}


def test_the_later_stages_of_a_job_set_need_quota_for_their_claims():
    staged = stages.job_set("a", "InOrder", 1, 1)
    staged["spec"]["replicatedJobs"][1]["template"]["spec"]["template"]["spec"] |= from_template("x4")
    assert f"it needs 6 {GPU}" in stages.planned(5, *COMMON, staged).pods[0].message


def test_reclaim_frees_quota_and_devices():
    borrowers = [each for n in range(4) for each in holder(f"b{n}", "n", n, labels={quota.QUEUE: "b"})]
    teams = quota.Teams(*COMMON, *host("n"), *quota.team("a", 2), *quota.team("b", 2), *borrowers)
    assert teams.used() == {"all": 4, "a": 0, "b": 4}
    teams.put(pod("a1", labels={quota.QUEUE: "a"}, **from_claim("a1")), nvidia.device_claim("a1", 2, same=ROOT))
    assert teams.evicts() in ({"b0", "b1"}, {"b2", "b3"})


def test_a_claim_that_is_seen_after_its_pod_is_charged():
    stored, claim = holder("a1", "n", 0, 1, labels={quota.QUEUE: "a"})
    teams = quota.Teams(*COMMON, *host("n"), *quota.team("a", 2), stored)
    teams.run()
    teams.put(claim)
    teams.run()
    assert teams.used()["a"] == 2
    teams.delete(stored, claim)
    teams.run()
    assert teams.used()["a"] == 0


# A victim's claim is deallocated only some time after the victim has gone


def lone_preemptor():
    return claimant("a1", priority=9)


def gang_preemptor():
    waiting, claim = claimant("a1", priority=9)
    return [gangs.pod_group(1), with_metadata(waiting, annotations=IN_GANG), claim]


def reclaimer():
    return claimant("a1", labels={quota.QUEUE: "a"})


@pytest.mark.parametrize("preemptor", [lone_preemptor, gang_preemptor, reclaimer])
def test_nobody_else_is_evicted_while_a_victims_claim_is_being_released(preemptor):
    marks = {quota.QUEUE: "b"} if preemptor is reclaimer else None
    holders = {f"b{n}": holder(f"b{n}", "n", n, labels=marks) for n in range(2)}
    queues = [*quota.team("a", 2), *quota.team("b", 0)]
    teams = quota.Teams(*COMMON, *host("n", 2), *queues, *holders["b0"], *holders["b1"], *preemptor())
    [victim] = teams.evicts()
    stored, claim = holders[victim]
    teams.delete(stored)
    teams.now = 30
    assert teams.decide() == ({}, set())
    teams.delete(claim)
    teams.now = 60
    assert not teams.decide()[1]
    assert teams.record("a1").node == "n"
