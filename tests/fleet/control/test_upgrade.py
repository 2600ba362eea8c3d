"""`released_fleet.json` is a hub and its members as `fleet run` of commit f3da2df left them, on real API servers."""

import json
from pathlib import Path

import pytest

from moorage.api.documents import Document
from moorage.fleet.control.writes import HUB
from tests.fleet.control.simulation import GRACE, Fleet

RECORDED = json.loads(Path(__file__).with_name("released_fleet.json").read_text())
MEMBERS = ("asia", "eu", "us")


@pytest.fixture
def fleet():
    fleet = Fleet(cores=dict.fromkeys(MEMBERS, 32))
    for name, server in {"hub": fleet.hub, **fleet.members}.items():
        server.objects |= {Document(body).ref: body for body in RECORDED[name]}
        server.version = max(int(body["metadata"]["resourceVersion"]) for body in server.objects.values())
    return fleet


def shares(objects):
    placements = (each for each in objects if each["kind"] == "Placement")
    return {each["spec"]["workload"]["name"]: each["status"]["shares"] for each in placements}


def test_a_released_hub_is_taken_over_and_no_replica_moves(fleet):
    before = shares(RECORDED["hub"])
    assert before.pop("billing") == "asia=1 eu=1 us=1"
    assert before.keys() == {"web", "cheap", "edge", "api", "db", "batch"}

    fleet.run(3 * GRACE)

    assert shares(fleet.hub.objects.values()).items() >= before.items()
    assert {each.ref.kind for each in fleet.written if each.cluster != HUB} == {"CronJob"}
    reasons = {body["status"]["reason"] for ref, body in fleet.hub.objects.items() if ref.kind == "Placement"}
    assert reasons == {"Settled"}


def test_of_a_cron_job_that_was_copied_to_every_member_one_copy_stays(fleet):
    fleet.run(GRACE)
    writes = [each for each in fleet.written if each.cluster != HUB]
    assert [(each.verb, each.body["propagationPolicy"]) for each in writes] == [("delete", "Orphan")] * 2
    assert len(fleet.having("billing", "CronJob")) == 1


def test_a_copy_in_a_silent_member_goes_when_it_answers(fleet):
    fleet.cut("asia")
    assert fleet.run(3 * GRACE).having("billing", "CronJob") == {"asia", "eu"}
    fleet.restore()
    assert fleet.run(3).having("billing", "CronJob") == {"eu"}


def test_its_claims_hold_what_was_placed_before(fleet):
    fleet.run(5).hub.edit("db", {"spec": {"weights": {"eu": None, "asia": 2}}}, "PlacementPolicy")
    assert fleet.run(GRACE).replicas("db", "StatefulSet") == {"eu": 2, "us": 1}
    assert fleet.status("db", "StatefulSet")["reason"] == "Shortfall"
