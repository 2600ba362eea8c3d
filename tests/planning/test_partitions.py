"""GPUs that are cut up on demand, whose slices list every partition that there could be."""

import json
import random

import pytest

from moorage.cli.app import main
from tests.support import nvidia
from tests.support.builders import deployment, document, node, running, with_spec
from tests.support.gang_builders import plan_of
from tests.support.nvidia import GPUS, MIGS, from_template


def part(name, card, cells, groups=(), type_="mig"):
    use = {"counterSet": f"card-{card}", "counters": {f"cell-{each}": {"value": "1"} for each in cells}}
    attributes = {"type": {"string": type_}, "id": {"string": name}}
    return {"name": name, "attributes": attributes, "consumesCounters": [{**use, "compatibilityGroups": list(groups)}]}


def host(devices, cards, cells=4, each="1"):
    counters = {f"cell-{cell}": {"value": each} for cell in range(cells)}
    spec = {
        "driver": GPUS,
        "nodeName": "a",
        "pool": {"name": "a", "generation": 1, "resourceSliceCount": 2},
    }
    sets = [{"name": f"card-{card}", "counters": counters} for card in range(cards)]
    return [
        *nvidia.classes(),
        node("a", 64, "512Gi"),
        document(nvidia.VERSION, "ResourceSlice", "counters", spec={**spec, "sharedCounters": sets}),
        document(nvidia.VERSION, "ResourceSlice", "devices", spec={**spec, "devices": devices}),
    ]


def dynamic(cards):
    quarters = [part(f"gpu-{card}-{cell}", card, [cell]) for card in range(cards) for cell in range(4)]
    return host([*quarters, *(part(f"gpu-{card}", card, range(4), type_="gpu") for card in range(cards))], cards)


def wanting(replicas, device_class):
    return [nvidia.template("gpu", 1, device_class), deployment("web", replicas, **from_template())]


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("moorage.cli.app.skip_garbage_collection", lambda: None)

    def run(objects, *arguments):
        (path := tmp_path / "all.json").write_text(json.dumps(objects))
        monkeypatch.setattr("sys.argv", ["moorage", *arguments, "-f", str(path)])
        with pytest.raises(SystemExit, match="0"):
            main()
        return capsys.readouterr().out

    return run


FREE = {
    "unused": (dynamic(3), 3),
    "a whole one taken": ([*dynamic(3), *wanting(1, GPUS)], 2),
    "parts of two taken": ([*dynamic(3), *wanting(5, MIGS)], 1),
    "a budget for three of five": (
        [*host([part(f"vf-{n}", 0, [0]) for n in range(5)], 1, 1, "3"), *wanting(1, MIGS)],
        2,
    ),
}


@pytest.mark.parametrize(("objects", "free"), FREE.values(), ids=list(FREE))
def test_a_gpu_counts_once_however_it_could_be_cut(run, objects, free):
    compared = json.loads(run(objects, "compare", "--preset", "default", "--preset", "pack", "-o", "json"))
    assert [each["gpus"]["free"] for each in compared["columns"]] == [free, free]


def test_the_topology_counts_gpus_and_not_their_partitions(run):
    assert run(dynamic(3), "topology").splitlines()[1].endswith(" 3/3")


def test_capacity_says_which_request_fails_in_the_end(run):
    text = run([*dynamic(2), *wanting(0, MIGS)], "capacity", "deploy/web")
    assert "room for 8 more" in text and "the supply of devices, on 1 node" in text
    assert "By then, a cannot meet claim gpu, request gpu: wants 1 of mig.nvidia.com, but " in text


def asking_for_each(names):
    for name in names:
        selector = {"cel": {"expression": f"device.attributes['{GPUS}'].id == '{name}'"}}
        yield nvidia.template(name, 1, MIGS, selectors=[selector])
        yield deployment(name, 1, **from_template(name))


@pytest.mark.parametrize("seed", range(12))
def test_devices_in_use_on_one_counter_set_have_a_group_in_common(seed):
    choose = random.Random(seed).choice
    groups = {f"d{n}": (choose([0, 1]), choose(["", "a", "b", "c", "ab", "bc"])) for n in range(8)}
    devices = [part(name, card, [0], own) for name, (card, own) in groups.items()]
    plan = plan_of(*host(devices, 2, 1, "8"), *asking_for_each(groups))
    common = {}
    for pod in plan.pods:
        card, own = groups[pod.workload.partition("/")[2]]
        left = common.get(card, set(own or "-")) & set(own or "-")
        assert bool(pod.node) == bool(left)
        if left:
            common[card] = left


def test_three_devices_that_share_groups_only_in_pairs_are_not_all_used():
    names = ["ab", "bc", "ac"]
    plan = plan_of(*host([part(each, 0, [0], each) for each in names], 1, 1, "8"), *asking_for_each(names))
    assert plan.summary.placed == 2


def test_one_claim_gets_compatible_devices_also_from_a_snapshot(run):
    devices = [part("mig", 0, [0], ["mig"]), part("v0", 0, [1], ["vgpu"]), part("v1", 0, [2], ["vgpu"])]
    saved = json.loads(run(host(devices, 1), "snapshot"))["items"]
    plan = plan_of(*saved, nvidia.template("gpu", 2, MIGS), deployment("web", 1, **from_template()))
    assert [each.rpartition("/")[2] for each in plan.pods[0].devices] == ["v0", "v1"]


def why_pending(*objects):
    devices = [part("mig", 0, [0], ["mig"]), part("vgpu", 0, [1], ["vgpu"]), part("twin", 0, [0], ["mig"])]
    return [*host(devices, 1), *objects, deployment("web", 1, **from_template())], "explain", "deploy/web"


def named(*names):
    return {"selectors": [{"cel": {"expression": f"device.attributes['{GPUS}'].id in {list(names)}"}}]}


def one_each(*names, **more):
    requests = [{"name": each, "exactly": {"deviceClassName": MIGS, **named(each)}} for each in names]
    return with_spec(nvidia.template(), spec={"devices": {"requests": requests, **more}})


CLASHES = {
    "in one request": lambda other: [nvidia.template("gpu", 2, MIGS, **named("mig", other))],
    "between requests": lambda other: [one_each("mig", other)],
    "beside a constraint": lambda other: [one_each("mig", other, constraints=[{"matchAttribute": f"{GPUS}/type"}])],
    "with one in use": lambda other: [
        nvidia.template("held", 1, MIGS, **named("mig")),
        running("holder", "a", **from_template("held")),
        one_each(other),
    ],
}


@pytest.mark.parametrize("make", CLASHES.values(), ids=list(CLASHES))
def test_explain_tells_a_clash_of_groups_from_an_overlap(run, make):
    clash, overlap = (run(*why_pending(*make(other))) for other in ("vgpu", "twin"))
    assert "compatibility group" in clash and "overlap" not in clash and "no choice allows" not in clash
    assert "cannot meet" in overlap and "compatibility group" not in overlap
