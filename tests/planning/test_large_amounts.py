"""Amounts as large as an API server accepts, and resizes of a whole pod."""

import json
import random
import re
from collections import Counter

import pytest

import moorage
from moorage.api.quantity import parse_quantity
from moorage.cli.app import make_parser
from tests.cli.command import listed
from tests.cli.command import moorage as command
from tests.support.builders import (
    DRIVER,
    GPU,
    claim,
    deployment,
    document,
    node,
    pod,
    running,
    storage_class,
    with_spec,
)
from tests.support.fleet_policies import placement_policy
from tests.support.gang_builders import RACK, hard, lws, members, pod_group
from tests.support.questions import placements
from tests.support.seeds import seeds

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
AMOUNTS = ["1", "3", "8", str(2**53 + 1), "7Ei", "9Ei", "10E", "20E", "1e29", "1e400"]
QUESTIONS = [
    "plan -f {}",
    "plan -f {} --drain n0",
    "explain -f {} g-0",
    "capacity -f {} web",
    "capacity -f {} llm",
    "resilience -f {}",
    "topology -f {}",
    "recommend -f {} llm",
    "compare -f {}",
    "fleet status --cluster a={}",
    "fleet plan --cluster a={} -f {}",
]


def test_a_huge_limit_does_not_hide_a_pods_request():
    big = running("big", "n0", "4", memory="1Gi")
    big["spec"]["containers"][0]["resources"]["limits"] = {"memory": "10E"}
    assert placements([node("n0", "4"), big, pod("p", "4")]) == {"p": None}


def test_requests_that_add_up_to_more_than_64_bits_fill_their_node():
    hogs = [running(name, "n0", memory="7Ei") for name in "ab"]
    assert placements([node("n0"), *hogs, pod("p", memory="1Gi")]) == {"p": None}


@pytest.mark.parametrize(("asked", "placed"), [(10**19 - 1, "n0"), (10**19, None)])
def test_one_byte_decides_however_large_the_node(asked, placed):
    objects = [node("n0", memory="10E"), running("a", "n0", memory="1"), pod("p", memory=str(asked))]
    assert placements(objects) == {"p": placed}


def test_a_huge_pod_that_is_evicted_leaves_its_node_as_it_was():
    old = [running("small", "n0", memory="1", priority=9), running("hog", "n0", memory="1e29", priority=0)]
    urgent = [pod(name, memory=size, priorityClassName="high") for name, size in (("fits", "999"), ("over", "1"))]
    high = document("scheduling.k8s.io/v1", "PriorityClass", "high", value=5)
    assert placements([node("n0", memory="1000"), high, *old, *urgent]) == {"fits": "n0", "over": None}


def test_a_limit_range_may_be_negative_or_huge():
    limits = [{"type": "Container", "min": {"cpu": "-1"}, "max": {"cpu": "10E"}, "default": {"cpu": "1"}}]
    quota = document("v1", "ResourceQuota", "q", "default", spec={"hard": {"requests.cpu": "20E"}})
    objects = [node("n0"), document("v1", "LimitRange", "l", "default", spec={"limits": limits}), quota, pod("p")]
    assert placements(objects) == {"p": "n0"}


@pytest.mark.parametrize(("size", "placed"), [("1Gi", "n0"), ("10E", "n0"), ("11E", None)])
def test_a_claim_is_weighed_against_a_huge_storage_capacity(size, placed):
    driver = document("storage.k8s.io/v1", "CSIDriver", DRIVER, spec={"storageCapacity": True})
    offer = {"storageClassName": "standard", "capacity": "10E", "nodeTopology": {}}
    storage = [storage_class(), driver, document("storage.k8s.io/v1", "CSIStorageCapacity", "c", "default", **offer)]
    assert placements([node("n0"), *storage, claim("data", size), pod("p", claims=["data"])]) == {"p": placed}


def random_objects(rng):
    def amount():
        return rng.choice(AMOUNTS)

    def asks():
        return {"memory": amount(), "resources": {GPU: amount()} if rng.random() < 0.5 else {}}

    nodes = [
        node(f"n{n}", amount(), amount(), labels={RACK: f"r{n % 2}"}, resources={GPU: amount(), "pods": amount()})
        for n in range(4)
    ]
    old = [running(f"old{n}", f"n{n % 2}", amount(), priority=-1, **asks()) for n in range(rng.randrange(4))]
    gang = [pod_group(2, networkTopology=hard(1)), members(2, amount())[0], members(2, amount())[1]]
    return [*nodes, *old, *gang, lws(2, gpus=amount()), deployment("web", 3, amount(), **asks())]


@pytest.mark.parametrize("seed", seeds(4))
def test_no_question_overfills_a_node_or_wraps_round(seed, tmp_path, capsys):
    objects = random_objects(random.Random(seed))
    (path := tmp_path / "input.json").write_text(listed(*objects))
    (hub := tmp_path / "hub.json").write_text(listed(objects[-1], placement_policy()))
    for question in QUESTIONS:
        for output in ([], ["-o", "json"], *[["-o", "html"]] * question.startswith(("plan", "topology"))):
            arguments = make_parser("moorage").parse_args([*question.format(path, hub).split(), *output])
            assert arguments.run(arguments) == 0, question
            text = capsys.readouterr().out
            assert not re.search(r"(?<![\w-])-(92233|\d{19}\b)|\b(nan|inf)\b", text), (question, text)

    plan = moorage.plan(moorage.load(objects=[each for each in objects if each["kind"] != "LeaderWorkerSet"]))
    specs = {each["metadata"]["name"]: each["spec"].get("template", each)["spec"] for each in objects if "spec" in each}
    evicted = {victim.partition("/")[2] for each in plan.pods for victim in each.victims}
    for each in objects[:4]:
        name, used, asked = each["metadata"]["name"], Counter(), set()
        new = [specs.get(placed.name, specs["web"]) for placed in plan.pods if placed.node == name]
        for spec in new + [spec for key, spec in specs.items() if spec.get("nodeName") == name and key not in evicted]:
            requests = spec["containers"][0]["resources"]["requests"]
            used.update({resource: parse_quantity(amount) for resource, amount in requests.items()})
            asked.update(requests if spec in new else ())
        assert all(used[resource] <= parse_quantity(each["status"]["allocatable"][resource]) for resource in asked)


def resizing(wanted, allotted=None, in_force=None, *, reason=None, **spec):
    status = {"phase": "Running", "allocatedResources": allotted and {"cpu": allotted}}
    status["resources"] = in_force and {"requests": {"cpu": in_force}}
    status["conditions"] = reason and [{"type": "PodResizePending", "status": "True", "reason": reason}]
    made = with_spec(running("old", "n0", "500m", **spec), resources={"requests": {"cpu": wanted}})
    return made | {"status": status}


RESIZES = {
    "being lowered": (resizing("1", "4", "4"), 4),
    "allotted less, and not yet lowered": (resizing("1", "1", "3"), 3),
    "allotted more, and wanted less again": (resizing("1", "3"), 3),
    "deferred": (resizing("3", "1", "1", reason="Deferred"), 3),
    "infeasible": (resizing("30", "1", "1", reason="Infeasible"), 1),
    "its overhead counts once": (resizing("1", "2", "2", overhead={"cpu": "1"}), 2),
    "the kubelet reports nothing": (resizing("2"), 2),
}


@pytest.mark.parametrize(("old", "held"), RESIZES.values(), ids=list(RESIZES))
def test_a_pod_level_resize_holds_the_most_that_it_may_use_also_in_a_snapshot(old, held):
    snapshot = json.loads(command("snapshot", "-f", "-", stdin=listed(node("n0", "5"), old), check=True).stdout)
    for cluster in ([node("n0", "5"), old], snapshot["items"]):
        assert placements([*cluster, pod("fits", str(5 - held)), pod("over", "1m")]) == {"fits": "n0", "over": None}
