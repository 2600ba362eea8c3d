"""The race's arithmetic of room is right, and Karmada's estimator is not started where others could reach it."""

import socket

import pytest

import moorage
from benchmarks.karmada_race.cases import KINDS, generate
from tests.support import karmada
from tests.support.builders import with_spec


@pytest.mark.parametrize("kind", KINDS)
def test_a_case_fits_its_fleet_and_each_member_holds_exactly_its_room(kind):
    for case in (each for each in generate(2, seed=1) if each.kind == kind):
        assert 0 < sum(each["spec"]["replicas"] for each in case.workloads) <= sum(case.rooms.values())
        for name, room in case.rooms.items():
            too_many = with_spec(case.workloads[0], replicas=room + 2)
            plan = moorage.plan(moorage.load(objects=[*case.contents[name], too_many]))
            assert plan.summary.placed == room


def test_the_estimator_is_refused_beyond_loopback(monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    with pytest.raises(RuntimeError, match="listens on every address"):
        karmada.join(None, "eu", None)
