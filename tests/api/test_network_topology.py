"""`moorage.with_network_topology` writes what a plan reads, and refuses what a plan refuses."""

import copy

import pytest

import moorage
from tests.support.builders import document
from tests.support.live_gangs import gang, leader_worker_set, racks

SET = leader_worker_set("serve", 3)
GROUP, *MEMBERS = gang("train", 3, topology={"highestTierName": "rack"})


@pytest.mark.parametrize("objects", [[SET], [GROUP, *MEMBERS]], ids=["a set", "a PodGroup"])
@pytest.mark.parametrize(
    ("setting", "placed"), [({}, 0), ({"highest_tier_allowed": 2}, 3), ({"mode": "soft"}, 3)], ids=str
)
def test_the_setting_decides_whether_a_gang_may_span_two_racks(objects, setting, placed):
    owner, *pods = objects
    before = copy.deepcopy(owner)

    edited = moorage.with_network_topology(owner, **setting)

    plan = moorage.plan(moorage.load(objects=[*racks(a=2, b=2), edited, *pods]))
    assert sum(bool(each.node) for each in plan.pods) == placed
    assert owner == before


@pytest.mark.parametrize(
    ("mode", "tier", "field"),
    [("firm", 1, "mode"), *(("hard", tier, "highestTierAllowed") for tier in (-1, 2**31, 1.5, "1", True))],
)
def test_a_bad_value_is_refused_as_in_a_file(mode, tier, field):
    with pytest.raises(moorage.InputError, match=f"LeaderWorkerSet serve: spec.networkTopology.{field}: "):
        moorage.with_network_topology(SET, mode=mode, highest_tier_allowed=tier)
    by_hand = leader_worker_set("serve", 3, networkTopology={"mode": mode, "highestTierAllowed": tier})
    with pytest.raises(moorage.InputError, match=f"spec.networkTopology.{field}"):
        moorage.load(objects=[by_hand])


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (document("batch/v1", "Job", "sum"), "Job sum: only these kinds"),
        ({}, "the manifest: only these kinds"),
        (SET | {"spec": []}, "serve: spec: expected a mapping"),
        ("kind: LeaderWorkerSet", "got str"),
    ],
)
def test_what_cannot_have_the_field_is_refused(manifest, message):
    with pytest.raises(moorage.InputError, match=message):
        moorage.with_network_topology(manifest)
