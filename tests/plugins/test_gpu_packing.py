"""The preset `pack`, on nodes whose GPUs are devices or an extended resource."""

import random
from functools import cache

import pytest

import moorage
from moorage.api.config.presets import preset_configuration
from moorage.api.errors import InputError
from moorage.plugins.gpu_packing.measure import filled
from moorage.plugins.registry import Settings, build_profiles
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE
from tests.devices.test_gpu_shares import fraction, gpu_node, hami, hami_node, volcano, volcano_node
from tests.support.builders import GPU, deployment, document, node, pod, running, taint, typed
from tests.support.gpu_shares import on_group
from tests.support.questions import configuration_file, placements, with_arguments
from tests.support.seeds import seeds

API, DRIVER = "resource.k8s.io/v1", "gpu.example.com"
CLASS = document(API, "DeviceClass", "gpu", spec={"extendedResourceName": GPU})


def gpus(name, count, cpu=64, **more):
    return node(name, cpu, "256Gi", resources={GPU: count}, **more)


def cards(name, count, driver=DRIVER, memory=100):
    device = {"allowMultipleAllocations": True, "capacity": {"memory": {"value": str(memory)}}}
    devices = [{"name": f"gpu-{n}", "attributes": {"uuid": {"string": f"{name}-{n}"}}, **device} for n in range(count)]
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": name, "pool": pool, "devices": devices}
    return document(API, "ResourceSlice", name, spec=spec)


def template(share, count=1):
    wanted = {"deviceClassName": "gpu", "count": count, "capacity": {"requests": {"memory": str(share)}}}
    spec = {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": wanted}]}}}
    return document(API, "ResourceClaimTemplate", f"{count}x{share}", "default", spec=spec)


def claimant(name, share, count=1, cpu=1, **spec):
    return pod(name, cpu, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": f"{count}x{share}"}], **spec)


def holder(name, host, count, cpu=1, **spec):
    return running(name, host, cpu, resources={GPU: count}, **spec)


ONE = pod("p", 8, resources={GPU: 1})
ON_A = {"nodeSelector": {"model": "a"}}
TOLERANT = {"tolerations": [{"key": "own", "operator": "Exists"}]}
# In each, the fullest node is "bad".
CASES = {
    "a pod does not take the CPU that a node's last GPUs need": [
        *(gpus("bad", 4, cpu=16), holder("x", "bad", 1, cpu=8)),
        *(gpus("good", 4), holder("y", "good", 1, cpu=8), ONE),
    ],
    "nor does a pod without GPUs": [
        *(gpus("bad", 2, cpu=16), holder("x", "bad", 1, cpu=8), gpus("good", 2), pod("p", 8)),
    ],
    "which goes where no GPU is free, whatever the labels": [
        *(gpus("bad", 2), holder("x", "bad", 1, cpu=8), node("good", 64, "256Gi"), pod("p", 1)),
    ],
    "four free GPUs are kept whole for the pods that take four": [
        *(gpus("bad", 8), holder("x", "bad", 4), gpus("good", 3), pod("p", 1, resources={GPU: 1})),
    ],
    "a model that some pods insist on is left to them": [
        *(gpus("bad", 4, labels={"model": "a"}), holder("x", "bad", 1, **ON_A), gpus("good", 4), ONE),
    ],
    "a node that most pods do not tolerate is used by those that do": [
        *(gpus("bad", 4), holder("x", "bad", 1), gpus("good", 4, taints=[taint("own")])),
        pod("p", 1, resources={GPU: 1}, **TOLERANT),
    ],
}


@pytest.mark.parametrize("objects", CASES.values(), ids=list(CASES))
def test_the_least_gpu_is_stranded(objects):
    assert placements(objects, preset="pack") == {"p": "good"}


@pytest.mark.parametrize("objects", CASES.values(), ids=list(CASES))
def test_switched_off_it_takes_the_fullest_node(objects, tmp_path):
    config = configuration_file(tmp_path, with_arguments("GpuPacking", enabled=False))
    assert placements(objects, preset="pack", config=config) == {"p": "bad"}


def test_a_pods_own_preference_comes_first():
    term = {"weight": 100, "preference": {"matchExpressions": [{"key": "model", "operator": "Exists"}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    objects = [gpus("liked", 8, labels={"model": "a"}), holder("x", "liked", 4), gpus("other", 3)]
    assert placements([*objects, pod("p", 1, resources={GPU: 1}, affinity=affinity)], preset="pack") == {"p": "liked"}


def test_a_wrong_argument_is_named(tmp_path):
    config = configuration_file(tmp_path, with_arguments("GpuPacking", enabled="yes"))
    with pytest.raises(InputError, match=r"pluginConfig\[GpuPacking\].*enabled"):
        placements([], config=config)


def cards_given(shares, preset, driver=DRIVER, **class_spec):
    objects = [{**CLASS, "spec": class_spec}, node("n", 64), cards("n", 2, driver), *map(template, set(shares))]
    objects += [claimant(f"p{number}", share) for number, share in enumerate(shares)]
    plan = moorage.plan(moorage.load(objects=objects), preset=preset)
    return ["".join(name[-1] for name in each.devices) for each in plan.pods]


def test_a_share_takes_the_card_that_leaves_a_gap_which_others_can_use():
    assert cards_given([50, 70, 30, 50], "pack") == ["0", "1", "1", "0"]
    assert cards_given([50, 70, 30, 50], "default") == ["0", "1", "0", ""]


SHARED = {
    "KAI": (gpu_node(2), lambda name, percent: fraction(percent / 100, name)),
    "Volcano": (volcano_node(1000, 1000), lambda name, percent: pod(name, resources=volcano(memory=10 * percent))),
    "HAMi": (hami_node(1000, 1000), lambda name, percent: pod(name, resources=hami(memory=10 * percent))),
}


@pytest.mark.parametrize(("host", "share"), SHARED.values(), ids=list(SHARED))
def test_other_projects_shares_are_packed_alike(host, share):
    objects = [host, *(share(f"p{number}", percent) for number, percent in enumerate([50, 70, 30, 50]))]
    assert placements(objects, preset="pack")["p3"] == "n"
    assert not placements(objects, preset="batch")["p3"]


def test_other_devices_go_in_their_listed_order():
    assert cards_given([50, 70, 30, 50], "pack", "nic.example.com") == ["0", "1", "0", ""]
    assert cards_given([50, 70, 30, 50], "pack", "input.example.com") == ["0", "1", "0", ""]


@pytest.mark.parametrize(("driver", "spec"), [("neuron.aws.com", {}), ("example.com", {"extendedResourceName": GPU})])
def test_an_accelerator_is_known_by_its_driver_or_its_class(driver, spec):
    assert cards_given([50, 70, 30, 50], "pack", driver, **spec) == ["0", "1", "1", "0"]


def test_an_extended_resource_that_devices_provide_is_packed_too():
    objects = [CLASS, node("big", 8), cards("big", 8), node("small", 64), cards("small", 3)]
    objects += [pod("four", 1, resources={GPU: 4}), pod("one", 1, resources={GPU: 1})]
    assert placements(objects, preset="pack") == {"four": "big", "one": "small"}


def test_later_pods_have_no_say():
    rng = random.Random(0)
    objects = [CLASS, *(template(share) for share in (20, 45, 70, 100))]
    for number in range(8):
        objects += [node(f"n{number}", rng.choice([16, 32])), cards(f"n{number}", rng.choice([2, 4]))]
    pods = [claimant(f"p{n}", rng.choice([20, 45, 70, 100]), cpu=rng.choice([1, 4, 8])) for n in range(40)]
    assert placements(objects + pods[:15], preset="pack").items() <= placements(objects + pods, preset="pack").items()


@pytest.mark.parametrize("seed", seeds(4))
def test_a_gap_is_worth_what_its_recurrence_says(seed):
    rng = random.Random(seed)
    pods = {size: rng.choice([1, 2, 3, 8]) for size in rng.sample(range(10, 1001), 5)}

    @cache
    def worth(free):
        fitting = {size: count for size, count in pods.items() if size <= free}
        used = sum(count * (size + worth(free - size)) for size, count in fitting.items())
        return used / (sum(fitting.values()) + 0.03 * sum(pods.values()))

    assert filled(list(pods), list(pods.values())).tolist() == pytest.approx(list(map(worth, range(1001))), abs=0.5)


@pytest.mark.parametrize("seed", seeds(4))
def test_scores_follow_from_the_present_state_alone(seed):
    rng, cluster = random.Random(seed), Cluster()
    settings = Settings(preset_configuration("pack"))
    [kept], placed, hosts = build_profiles(cluster, settings), [], {}
    asks = [(25, 1), (40, 1), (70, 1), (100, 1), (100, 2)]
    for each in (CLASS, *(template(*ask) for ask in asks)):
        cluster.apply(typed(each))

    def new_pod(name):
        cpu, spec = rng.choice([1, 2, 6]), rng.choice([{}, {}, ON_A])
        made = [claimant(name, *rng.choice(asks), cpu, **spec), pod(name, cpu), pod(name, cpu, resources={GPU: 1})]
        return cluster.track(typed(rng.choices(made, [4, 1, 1])[0]))

    def scores(profile, record):
        judge = profile.judge(record)
        return [] if judge.choose(record, 0) == NOWHERE else judge.totals(judge.feasible()).tolist()

    def place(record):
        if (row := kept.judge(record).choose(record, 0)) != NOWHERE:
            kept.assume(record, row)

    compared = 0
    for step in range(80):
        name, dice = f"n{rng.randrange(8)}", rng.random()
        if step < 8 or dice < 0.1:
            labels, count = {"model": rng.choice("ab")}, rng.choice([2, 4])
            plain = name < "n2"
            hosts[name] = (
                [gpus(name, count, labels=labels)]
                if plain
                else [node(name, 16, labels=labels), cards(name, count, memory=rng.choice([100, 100, 100, 200]))]
            )
            for each in hosts[name]:
                cluster.apply(typed(each))
        elif dice < 0.15:
            for each in hosts.pop(name, [])[: rng.choice([1, 2])]:
                cluster.apply(typed(each), present=False)
        elif dice < 0.4 and placed:
            cluster.forget(placed.pop(rng.randrange(len(placed))))
        elif dice < 0.5:
            with cluster.trial():
                tried = [new_pod(f"t{step}-{number}") for number in range(2)]
                for each in tried:
                    place(each)
            for each in tried:
                cluster.forget(each)
        else:
            placed.append(record := new_pod(f"p{step}"))
            [fresh] = build_profiles(cluster, settings)
            found = scores(kept, record)
            assert found == scores(fresh, record)
            compared += len(set(found)) > 1
            place(record)
    assert compared > 5


@pytest.mark.parametrize("seed", seeds(30))
def test_a_node_takes_as_many_shares_of_several_cards_as_in_the_listed_order(seed):
    """Gangs and `capacity` count its room in that order."""
    draw = random.Random(seed)
    count = draw.randint(3, 5)
    held = [on_group(fraction(draw.choice([0.1, 0.3, 0.5, 0.7]), f"r{n}"), f"g{n}") for n in range(count)]
    wanted = {"gpu-fraction": draw.choice(["0.2", "0.3"]), "gpu-fraction-num-devices": str(draw.randint(2, 3))}
    workload = deployment("d", 15)
    workload["spec"]["template"]["metadata"]["annotations"] = wanted
    objects = [gpu_node(count), *held, workload]
    packed, listed = (sum(map(bool, placements(objects, preset=each).values())) for each in ("pack", "default"))
    assert packed == listed


def test_a_card_stays_whole_unless_opening_it_gains_something():
    assert cards_given([50, 30, 100], "pack") == ["0", "0", "1"]


def test_very_many_sizes_are_rounded_up_to_hundredths():
    sizes = list(range(101, 601))
    assert (filled(sizes, [1] * 500) == filled(list(range(110, 601, 10)), [10] * 50)).all()
