"""Devices in plans: what the controllers and the API server do around the scheduler."""

import json
from random import Random

import pytest

import moorage
from tests.cli import command
from tests.simulation.test_rollouts import dumped, edited, pace, web
from tests.support import nvidia, small_fleets
from tests.support.builders import deployment, document, namespace, node, pod, running, with_metadata, workload
from tests.support.nvidia import GPUS, allocated, device_claim, from_claim, from_template, gpus, holding, template
from tests.support.questions import explained
from tests.support.seeds import seeds

PER_CLASS = f"{GPUS}.deviceclass.resource.k8s.io/devices"
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "old", "uid": "old", "controller": True}


def cluster(**counts):
    hosts = (each for name, count in counts.items() for each in (node(name, 64), gpus(name, count)))
    return [*nvidia.classes(), template(), *hosts]


def plan(*objects, **options):
    return moorage.plan(moorage.load(objects=objects), **options)


def given(result):
    """By pod, `pool/device` of its devices, or None if it is pending."""
    return {each.name: each.node and [name.partition("/")[2] for name in each.devices] for each in result.pods}


def found(result):
    return [(each.code, each.object) for each in result.findings]


def user(name, host, **claims):
    """A running pod that a controller would make again."""
    return with_metadata(running(name, host, **(claims or from_template())), ownerReferences=[OWNER])


def sharers(host, *names):
    users = [user(name, host, **from_claim("shared")) for name in names]
    return [*users, allocated(device_claim("shared"), host, [0], users)]


def quota(name, hard, **spec):
    return document("v1", "ResourceQuota", "q", "default", spec={"hard": {name: str(hard)}, **spec})


def file_of(folder, *objects):
    (path := folder / "objects.json").write_text(json.dumps(objects))
    return path


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "ReplicaSet"])
def test_each_replica_gets_a_claim_of_its_own(kind):
    result = plan(*cluster(a=2), workload(kind, "w", 3, **from_template()))

    assert list(given(result).values()) == [["a/gpu-0"], ["a/gpu-1"], None]
    assert found(result) == [("pending", f"default/{kind}/w")]


def test_pods_that_name_one_claim_share_its_device():
    result = plan(*cluster(a=2, b=2), device_claim("shared"), deployment("w", 3, **from_claim("shared")))

    assert len({(each.node, *each.devices) for each in result.pods}) == 1
    assert result.summary.placed == 3


def test_a_fleet_plan_names_the_devices_too():
    hub = [deployment("web", 2, **from_template()), template(), small_fleets.policy(strategy="Divide")]
    result = small_fleets.fleet_plan(hub, {"one": [*nvidia.classes(), node("a"), gpus("a", 2)]})

    assert list(given(result).values()) == [["a/gpu-0"], ["a/gpu-1"]]


def test_partitions_come_from_one_card():
    requests = [
        {
            "name": f"r{number}",
            "exactly": {
                "deviceClassName": nvidia.MIGS,
                "selectors": [{"cel": {"expression": f"device.attributes['{GPUS}'].profile == '{profile}'"}}],
            },
        }
        for number, profile in enumerate(("3g.20gb", "1g.5gb"))
    ]
    devices = {"requests": requests, "constraints": [{"matchAttribute": f"{GPUS}/parentUUID"}]}
    pair = {**template("pair"), "spec": {"spec": {"devices": devices}}}
    result = plan(*nvidia.classes(), node("a"), nvidia.migs("a", 2), pair, deployment("w", 3, **from_template("pair")))

    assert [own and {name[:7] for name in own} for own in given(result).values()] == [{"a/gpu-0"}, {"a/gpu-1"}, None]


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([pod("p", **from_template("absent"))], 'could not find ResourceClaimTemplate "default/absent"'),
        ([pod("p", **from_claim("absent"))], 'could not find ResourceClaim "default/absent"'),
        ([template("t", 1, "absent"), pod("p", **from_template("t"))], "device class absent does not exist"),
    ],
)
def test_what_is_missing_is_named(objects, message):
    result = plan(*cluster(a=1), *objects)

    assert message in result.pods[0].message
    assert found(result) == [("pending", "default/Pod/p")]


def test_a_compute_domain_makes_its_template():
    hosts = [each for name in "ab" for each in (node(name), nvidia.channel(name))]
    domain = nvidia.compute_domain("job", "channel")
    result = plan(*nvidia.classes(), *hosts, domain, deployment("w", 3, **from_template("channel")))

    assert sorted(given(result).values(), key=str) == [None, ["a/channel-0"], ["b/channel-0"]]


def test_a_pod_that_names_its_node_can_only_join_an_allocated_claim():
    new = (
        deployment("own", nodeName="a", **from_template()),
        deployment("joining", nodeName="a", **from_claim("shared")),
    )
    result = plan(*cluster(a=2), *sharers("a", "one"), *new, pod("p", **from_template()))

    assert {name.partition("-")[0]: own for name, own in given(result).items()} == {
        "own": None,
        "joining": ["a/gpu-0"],
        "p": ["a/gpu-1"],
    }
    assert "waits for the scheduler, which nodeName bypasses" in result.findings[0].message


def test_the_nearest_misses_are_those_that_lack_the_fewest_devices():
    taken = {"b": (0, 1, 2, 3), "c": (0, 1, 2), "d": (1, 2)}
    held = [each for host, indices in taken.items() for each in holding(user(host, host), *indices)]
    wish = template("pair", 2, same=nvidia.ROOT), pod("p", **from_template("pair"))
    nearest = explained([*cluster(a=1, b=4, c=4, d=4), *held, *wish]).nearest

    assert [each.node for each in nearest[:3]] == ["d", "c", "b"]
    assert "with the same pcieRoot, but of the 2 free, 1 has pci0000:00, 1 has pci0000:01" in nearest[0].details[0]


# Pods that end


@pytest.mark.parametrize(("unavailable", "is_stalled"), [(0, True), (1, False)])
def test_a_roll_out_on_full_nodes_needs_an_old_pod_to_give_up_its_device(unavailable, is_stalled):
    manifest = web(replicas=2, pod=from_template(), strategy=pace(1, unavailable))
    stored = dumped(manifest, [0, 1])
    old = [each for one in stored[2:] for each in holding(one, 0)]
    result = plan(*cluster(n0=1, n1=1), *stored[:2], *old, edited(manifest))

    assert result.rollouts[0].stalled == is_stalled
    assert sorted(filter(None, given(result).values())) == ([] if is_stalled else [["n0/gpu-0"], ["n1/gpu-0"]])


@pytest.mark.parametrize(("phase", "expected"), [("Running", None), ("Succeeded", ["a/gpu-0"])])
def test_a_finished_pod_holds_nothing(phase, expected):
    old, claim = holding(user("old", "a"), 0)
    old["status"]["phase"] = phase

    assert given(plan(*cluster(a=1), old, claim, pod("p", **from_template()))) == {"p": expected}


@pytest.mark.parametrize("way", ["drain", "lose"])
def test_a_replacement_gets_devices_where_it_lands(way):
    result = plan(*cluster(a=1, b=1), *holding(user("old", "a"), 0), **{way: ["a"]})

    assert given(result) == {"old": ["b/gpu-0"]}


@pytest.mark.parametrize("way", ["drain", "lose"])
def test_a_shared_claim_moves_once_all_its_pods_have_left(way):
    result = plan(*cluster(a=1, b=1), *sharers("a", "one", "two"), **{way: ["a"]})

    assert given(result) == {"one": ["b/gpu-0"], "two": ["b/gpu-0"]}


@pytest.mark.parametrize(("deleted", "expected"), [(["one"], None), (["one", "two"], ["a/gpu-0"])])
def test_deleting_the_last_pod_of_a_claim_frees_its_device(tmp_path, deleted, expected):
    *users, claim = sharers("a", "one", "two")
    users = [with_metadata(each, ownerReferences=[]) for each in users]
    delete = [file_of(tmp_path, *map(pod, deleted))]

    assert given(plan(*cluster(a=1), *users, claim, pod("p", **from_template()), delete=delete)) == {"p": expected}


def test_a_deleted_claim_keeps_its_device_while_it_is_used(tmp_path):
    new = pod("own", **from_template()), pod("joining", **from_claim("shared"))
    result = plan(*cluster(a=1), *sharers("a", "one"), *new, delete=[file_of(tmp_path, device_claim("shared"))])

    assert given(result) == {"own": None, "joining": None}
    assert any('"shared" is being deleted' in each.message for each in result.pods)


@pytest.mark.parametrize("deleted", [template(), nvidia.classes()[0]], ids=lambda each: each["kind"])
def test_deleting_what_a_running_workload_needs_for_its_next_pod_fails_the_check(tmp_path, deleted):
    result = plan(*cluster(a=1), *holding(user("old", "a"), 0), delete=[file_of(tmp_path, deleted)])

    assert found(result) == [("pending", "default/ReplicaSet/old")]
    assert f"could not be replaced: there is no {deleted['kind']} " in result.findings[0].message


def test_a_deleted_pod_is_made_again_with_the_device_that_it_gave_up(tmp_path):
    result = plan(*cluster(a=1), *holding(user("old", "a"), 0), delete=[file_of(tmp_path, pod("old"))])

    assert given(result) == {"old": ["a/gpu-0"]}


@pytest.mark.parametrize(
    ("effect", "seconds", "is_evicted"),
    [("NoSchedule", 0, False), ("NoExecute", 0, True), ("NoExecute", 60, True), ("NoExecute", None, False)],
)
def test_a_taint_evicts_the_holder_unless_it_is_tolerated_for_ever(effect, seconds, is_evicted):
    spec = {"deviceSelector": {"pool": "a", "device": "gpu-0"}, "taint": {"key": "broken", "effect": effect}}
    rule = document(nvidia.VERSION, "DeviceTaintRule", "repair", spec=spec)
    old, claim = holding(user("old", "a"), 0)
    if seconds != 0:
        toleration = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
        claim["status"]["allocation"]["devices"]["results"][0]["tolerations"] = [toleration]

    assert given(plan(*cluster(a=2), old, claim, rule)) == ({"old": ["a/gpu-1"]} if is_evicted else {})
    stored = [with_metadata(each, uid=each["kind"]) for each in cluster(a=2)]
    bare = plan(*stored, with_metadata(old, ownerReferences=[]), claim, rule)
    assert found(bare) == [("pod-lost", "default/Pod/old")] * is_evicted


@pytest.mark.parametrize("seed", seeds(2))
def test_each_loss_of_several_is_played_on_the_claims_as_they_were(seed):
    random, hosts = Random(seed), "abcd"
    objects = cluster(**dict.fromkeys(hosts, 3))
    for host in hosts:
        for index in range(random.randint(1, 3)):
            name = f"{host}{index}"
            if random.random() < 0.5:
                objects += holding(user(name, host), index)
            else:
                users = [user(f"{name}-{each}", host, **from_claim(name)) for each in "xy"]
                objects += [*users, allocated(device_claim(name), host, [index], users)]
    losses = command.answer("resilience", "-f", "-", stdin=command.listed(*objects))["losses"]
    alone = {host: plan(*objects, lose=[host]).summary.pending for host in hosts}

    assert {each["domain"]: len(each["stranded"]) for each in losses} == {k: v for k, v in alone.items() if v}


def test_repacking_gives_the_devices_out_again():
    old = [each for host in "ab" for each in holding(user(f"on-{host}", host), 0)]
    objects = (
        *cluster(a=2, b=2),
        *old,
        template("pair", 2),
        with_metadata(pod("p", priority=1, **from_template("pair")), uid="p"),
    )
    answer = command.answer("compare", "--repack", "--preset", "pack", "-f", "-", stdin=command.listed(*objects))

    assert [(each["placed"], each["pending"]) for each in answer["columns"]] == [(2, 1), (3, 0), (3, 0)]
    assert answer["columns"][0]["gpus"] == {"free": 2, "stranded": 2, "free_nodes": 0}


def test_gpus_that_are_asked_for_as_a_resource_are_counted_once():
    objects = *cluster(a=4, b=4), *holding(user("old", "a"), 0), pod("p", resources={"nvidia.com/gpu": 2})
    answer = command.answer("compare", "--preset", "pack", "-f", "-", stdin=command.listed(*objects))

    assert answer["columns"][1]["gpus"] == {"free": 5, "stranded": 1, "free_nodes": 1}


# Admission


@pytest.mark.parametrize(
    ("name", "hard", "placed"),
    [
        (PER_CLASS, 6, 2),
        ("requests.nvidia.com/gpu", 4, 1),
        ("count/resourceclaims.resource.k8s.io", 2, 1),
        (f"{nvidia.MIGS}.deviceclass.resource.k8s.io/devices", 0, 3),
    ],
)
def test_a_quota_counts_stored_and_new_claims(name, hard, placed):
    old = holding(user("old", "a"), 0)
    new = template("pair", 2), deployment("w", 3, **from_template("pair"))
    result = plan(*cluster(a=8), *old, quota(name, hard), *new)

    assert result.summary.placed == placed
    assert all(f"is forbidden: exceeded quota: q, requested: {name}=" in each.message for each in result.pods[placed:])


def test_all_devices_count_as_the_most_that_a_claim_can_have():
    everything = device_claim("all", None, allocationMode="All")
    result = plan(*cluster(a=2), quota(PER_CLASS, 31), everything)

    assert found(result) == [("refused", "default/ResourceClaim/all")]
    assert not plan(*cluster(a=2), quota(PER_CLASS, 32), everything).findings


def test_a_replacement_takes_over_the_quota():
    result = plan(*cluster(a=1, b=1), quota(PER_CLASS, 1), *holding(user("old", "a"), 0), drain=["a"])

    assert given(result) == {"old": ["b/gpu-0"]}


def test_a_stored_pod_goes_on_waiting_for_a_claim_that_its_quota_refuses():
    waiting = [with_metadata(pod(name, **from_template()), uid=name) for name in ("one", "two")]

    assert given(plan(*cluster(a=2), quota(PER_CLASS, 1), *waiting)) == {"one": ["a/gpu-0"], "two": None}


@pytest.mark.parametrize("is_allowed", [True, False])
def test_admin_access_needs_the_namespace_label(is_allowed):
    home = namespace("default", {"resource.kubernetes.io/admin-access": str(is_allowed).lower()})
    monitor = template("admin", adminAccess=True), pod("p", **from_template("admin"))
    result = plan(home, *cluster(a=1), *holding(user("old", "a"), 0), *monitor)

    assert given(result) == {"p": ["a/gpu-0"] if is_allowed else None}
    assert (("refused", "default/ResourceClaimTemplate/admin") in found(result)) != is_allowed


# Added nodes


def test_a_copy_of_a_node_has_free_devices_of_its_own():
    objects = *cluster(a=2), *holding(user("old", "a"), 0, 1), deployment("w", 3, **from_template())
    result = plan(*objects, add_nodes={"a": None})

    assert result.summary.added_nodes == 2
    assert len({each.devices[0] for each in result.pods if each.devices[0].startswith(f"{GPUS}/{each.node}/")}) == 3


def test_a_pool_that_many_nodes_reach_is_not_copied():
    shared = gpus("fabric", 1)
    shared["spec"] |= {"nodeName": None, "allNodes": True}
    result = plan(
        *nvidia.classes(), template(), node("a"), shared, deployment("w", 2, **from_template()), add_nodes={"a": 1}
    )

    assert list(given(result).values()) == [["fabric/gpu-0"], None]


def test_a_daemon_takes_its_device_on_the_copy_too():
    daemon = with_metadata(user("agent", "a"), ownerReferences=[OWNER | {"kind": "DaemonSet"}])
    objects = *cluster(a=2), *holding(daemon, 0), deployment("w", 3, **from_template())

    assert plan(*objects, add_nodes={"a": 1}).summary.pending == 1


# Dumps


def test_a_dump_without_its_claims_is_a_doubt():
    old, _ = holding(user("old", "a"), 0)
    result = plan(*cluster(a=1), old)

    assert found(result) == [("unread", "ResourceClaim")]
    assert result.warnings == [result.findings[0].message]


def test_a_snapshot_plans_alike_and_keeps_no_parameters():
    configured = with_metadata(template("configured"), uid="configured")
    configured["spec"]["spec"]["devices"]["config"] = [{"opaque": {"driver": GPUS, "parameters": {"token": "s3cret"}}}]
    objects = *cluster(a=3), *holding(user("old", "a"), 0), configured
    text = command.moorage("snapshot", "-f", "-", stdin=command.listed(*objects)).stdout
    new = with_metadata(configured, uid=None), deployment("w", 2, **from_template("configured"))
    result = plan(*json.loads(text)["items"], *new)

    assert "s3cret" not in text
    assert list(given(result).values()) == [["a/gpu-1"], ["a/gpu-2"]]
    assert not result.findings


def test_a_card_of_which_a_share_is_taken_is_no_free_gpu():
    host = node("a", resources={"nvidia.com/gpu": 2}, labels={"nvidia.com/gpu.memory": "80000"})
    half = with_metadata(pod("half", schedulerName="kai-scheduler"), annotations={"gpu-fraction": "0.5"})
    answer = command.answer("compare", "--preset", "pack", "-f", "-", stdin=command.listed(host, half))

    assert [(each["placed"], each["gpus"]["free"]) for each in answer["columns"]] == [(1, 1), (1, 1)]


def test_the_topology_counts_free_devices():
    objects = *cluster(a=3), *holding(user("old", "a"), 0)
    root = command.answer("topology", "-f", "-", stdin=command.listed(*objects))["cluster"]

    assert (root["free"][GPUS], root["allocatable"][GPUS]) == (2, 3)
