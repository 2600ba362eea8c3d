"""Pods that pin a GPU, the order of those that claim some, and the nodes to add for them."""

from random import Random

import pytest

from moorage.devices.allocator import Allocator
from moorage.state.devices.classes import Classes
from tests.support import nvidia
from tests.support.builders import deployment, node, pod, with_metadata
from tests.support.gang_builders import plan_of
from tests.support.nvidia import GPUS, MIGS, from_template

CARD = f"device.attributes['{GPUS}']"
FORMS = [
    "A.uuid == X",
    "X == A['uuid'] || A.uuid == Y",
    "A.uuid in [X, Y]",
    "A.uuid != X && !(A.uuid in [Y])",
    "cel.bind(card, A, has(card.uuid) && card.uuid == X)",
    "cel.bind(id, A.uuid, id == X)",
    "A.uuid == X || A.uuid.endsWith('9-1')",
    "A.uuid in [X, Y + '']",
    "A.uuid > X",
    "A.?uuid.orValue(X) == Y",
    "A.uuid == X && A.missing == 1",
    "A.exists(name, A[name] == X)",
]


def cluster(count):
    return [*nvidia.classes(), *(each for n in range(count) for each in (node(f"n{n}"), nvidia.gpus(f"n{n}", 4)))]


def selecting(name, expression, *arguments, **keywords):
    selectors = [{"cel": {"expression": expression}}]
    return [nvidia.template(name, *arguments, selectors=selectors, **keywords), pod(name, **from_template(name))]


@pytest.mark.parametrize("seed", range(6))
def test_answers_are_those_of_judging_every_node_on_its_own(seed, monkeypatch):
    rng, objects = Random(seed), cluster(20)
    odd = rng.choice(objects[4::2])["spec"]["devices"][0]["attributes"]
    if seed % 3 == 1:
        del odd["uuid"]
    elif seed % 3 == 2:
        odd["uuid"] = {"version": "1.0.0"}
    for number, form in enumerate(rng.sample(FORMS * 2, 2 * len(FORMS))):
        one, other = (f"'GPU-n{rng.randrange(22)}-{rng.randrange(2)}'" for _ in range(2))
        expression = form.replace("X", one).replace("Y", other).replace("A", CARD)
        objects += selecting(f"p{number}", expression, rng.choice([1, 1, 2]), same=rng.choice([None, nvidia.ROOT]))
    quick = plan_of(*objects)
    monkeypatch.setattr(Classes, "sight_of", lambda *_: None)
    assert quick.pods == plan_of(*objects).pods
    assert quick.summary.placed and quick.summary.pending


def test_a_pin_is_not_judged_on_every_node(monkeypatch):
    posed, pose = [], Allocator.on
    monkeypatch.setattr(Allocator, "on", lambda *arguments: posed.append(1) or pose(*arguments))
    pins = [each for n in range(20) for each in selecting(f"p{n}", f"{CARD}.uuid == 'GPU-n{n}-3'")]
    plan = plan_of(*cluster(60), *pins)
    assert {each.name: each.devices for each in plan.pods} == {f"p{n}": [f"{GPUS}/n{n}/gpu-3"] for n in range(20)}
    assert len(posed) <= 20 * 5


@pytest.mark.parametrize(("claimed", "requested", "first"), [(3, 2, "claims"), (2, 3, "requests")])
def test_claimed_gpus_weigh_as_much_as_requested_ones_in_urgency(claimed, requested, first):
    pods = [pod("requests", resources={"nvidia.com/gpu": requested}), pod("claims", **from_template())]
    for order in (pods, pods[::-1]):
        plan = plan_of(*cluster(1), nvidia.template("gpu", claimed), *order, preset="batch")
        assert [each.name for each in plan.pods if each.node] == [first]


def test_auto_adds_the_least_with_which_the_scheduler_places_all():
    """Spreading favours nodes without a zone, so whole GPUs are taken from copies that the partitions needed."""
    mixed = [node("mig"), nvidia.gpus("mig", 1)]
    (whole,) = mixed[1]["spec"]["devices"]
    cut = nvidia.migs("mig", 1)["spec"]["devices"][0]
    uses = [{"counterSet": "card", "counters": {"all": {"value": "1"}}}]
    mixed[1]["spec"]["devices"] = [{**each, "consumesCounters": uses} for each in (whole, cut)]
    mixed[1]["spec"]["sharedCounters"] = [{"name": "card", "counters": {"all": {"value": "1"}}}]
    zoned = [
        with_metadata(node(name), labels={"topology.kubernetes.io/zone": "z", "kubernetes.io/hostname": name})
        for name in "abc"
    ]
    objects = [*nvidia.classes(), *mixed, *zoned, *(nvidia.gpus(name, 1) for name in "abc")]
    objects += [nvidia.template(), nvidia.template("part", 1, MIGS)]
    objects += [deployment("a-whole", 3, **from_template()), deployment("b-part", 2, **from_template("part"))]
    least = next(count for count in range(9) if not plan_of(*objects, add_nodes={"mig": count}).summary.pending)
    assert plan_of(*objects, add_nodes={"mig": None}).summary.added_nodes == least > 1
