"""A dump's object that cannot be decoded affects that object alone, in the safe direction."""

import copy
import json
import random

import pytest

import moorage
from tests.cli.command import listed
from tests.cli.command import moorage as command
from tests.support import builders as make
from tests.support.builders import node, pod, running, with_metadata, with_spec
from tests.support.gang_builders import lws, members, plan_of, pod_group, racks
from tests.support.questions import placements, planned
from tests.support.seeds import seeds

ODD_TOLERATION = {"tolerations": [{"key": "a", "operator": "Resembles"}]}
OLD = running("old", "n0", "3")


def stored(made):
    return with_metadata(made, uid=made["metadata"]["name"])


ROOM_LEFT = {
    "a field that has nothing to do with room": (with_spec(OLD, **ODD_TOLERATION), 1),
    "many such fields": (with_spec(OLD, tolerations=ODD_TOLERATION["tolerations"] * 500), 1),
    "its status": (OLD | {"status": {"startTime": "0000-01-01T00:00:00Z"}}, 1),
    "its metadata": (with_metadata(OLD, creationTimestamp="yesterday"), 1),
    "an amount in its status": (OLD | {"status": {"allocatedResources": {"cpu": "-1"}}}, 1),
    "a request, which then takes all": (running("old", "n0", "three"), 0),
    "its containers, which then take all": (with_spec(OLD, containers="none"), 0),
    "an init container's policy, which then runs on": (
        with_spec(OLD, initContainers=[make.pod_spec("1")["containers"][0] | {"restartPolicy": "Sometimes"}]),
        0,
    ),
}


@pytest.mark.parametrize(("old", "left"), ROOM_LEFT.values(), ids=list(ROOM_LEFT))
def test_a_running_pod_still_takes_its_room(old, left):
    plan = plan_of(node("n0", "4"), old, pod("one", "1"), pod("two", "1"))
    assert sum(bool(each.node) for each in plan.pods) == left
    assert any("Pod default/old: " in each and "still takes its room" in each for each in plan.warnings)


def test_it_does_so_in_a_snapshot_too():
    dump = listed(node("n0", "4"), with_spec(OLD, **ODD_TOLERATION))
    snapshot = json.loads(command("snapshot", "-f", "-", stdin=dump, check=True).stdout)
    assert placements([*snapshot["items"], pod("one", "1"), pod("two", "1")]) == {"one": "n0", "two": None}


def test_a_pending_pod_is_told_why_and_its_twin_is_placed():
    pods = planned([node("n0"), stored(pod("odd", **ODD_TOLERATION)), stored(pod("twin"))])
    assert (pods["odd"].node, pods["twin"].node) == (None, "n0")
    assert "Moorage cannot read this pod: spec.tolerations[0].operator" in pods["odd"].message


def test_a_manifest_is_refused_instead():
    with pytest.raises(moorage.InputError, match=r"Pod default/odd: spec.tolerations\[0\].operator"):
        plan_of(node("n0"), pod("odd", **ODD_TOLERATION))


def test_a_node_takes_no_pod_not_even_one_that_tolerates_all():
    odd = stored(node("odd", "64", taints=[make.taint("a", "NoNewPods")]))
    pods = [pod(name, "4", tolerations=[{"operator": "Exists"}]) for name in "pq"]
    assert placements([odd, node("n0", "4"), *pods]) == {"p": "n0", "q": None}


def test_a_gang_waits_and_a_workload_makes_no_pods():
    odd = {"networkTopology": {"mode": "firm"}}
    pods = planned([*racks({"a/r1": 4}), stored(pod_group(2, **odd)), *members(2), stored(lws(2, **odd)), pod("p")])
    assert {name: bool(each.node) for name, each in pods.items()} == {"g-0": False, "g-1": False, "p": True}
    assert "cannot read its PodGroup: spec.networkTopology.mode" in pods["g-0"].message


def test_a_volume_is_not_used():
    odd = stored(make.volume("v", nodeAffinity={"required": {"nodeSelectorTerms": "elsewhere"}}))
    claim = stored(make.claim("data", volume="v"))
    assert placements([node("n0"), make.storage_class(), odd, claim, pod("p", claims=["data"])]) == {"p": None}


def places_in(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(item)


@pytest.mark.parametrize("seed", seeds(60))
def test_no_damage_to_a_running_pod_that_is_noticed_gives_its_room_away(seed):
    rng = random.Random(seed)
    old = running(
        "old", "n0", "3", memory="1Gi", host_port=80, claims=["data"], affinity=make.repelled_by(make.term("a"))
    )
    old = copy.deepcopy(old)
    holder, key = rng.choice([each for part in ("spec", "status") for each in places_in(old[part])])
    if key != "nodeName":
        holder[key] = rng.choice([-1, 1.5e300, "odd", True, [["odd"]]])
    plan = plan_of(node("n0", "4"), node("n1", "1"), old, pod("large", "2"), pod("small", "1"))
    placed = {each.name: each.node for each in plan.pods}
    assert placed["small"]
    assert placed["large"] is None or not any("still takes its room" in each for each in plan.warnings)
