"""A hub that does not let the controller list a kind, as under the rights of an earlier release."""

import pytest

from moorage.fleet.control import foreign
from moorage.fleet.control.events import Heard, Kind
from moorage.fleet.control.writes import HUB
from tests.fleet.control.simulation import Fleet
from tests.support.builders import document
from tests.support.fleet_output import RBAC, binding, role
from tests.support.small_fleets import app, cluster, policy

ROLE = Kind(f"{RBAC}/v1", "Role")


def goes_on_without(fleet, kind, *, is_forbidden=True):
    fleet.controller.handle(Heard(HUB, fleet.now, [kind.kind], [kind] if is_forbidden else []), fleet.now)
    return fleet.controller.has_hub


@pytest.mark.parametrize(
    ("kind", "goes_on"), [(ROLE, True), (foreign.SUBSCRIPTION, True), (Kind("v1", "ConfigMap"), False)]
)
def test_it_goes_on_without_a_kind_that_the_fleet_does_not_need(kind, goes_on):
    fleet = Fleet(*map(cluster, "abc"), app(3), policy()).run(5)
    assert goes_on_without(fleet, kind) == goes_on
    assert not goes_on_without(fleet, kind, is_forbidden=False)


def test_it_waits_rather_than_take_placed_roles_for_deleted():
    web = app(3)
    web["spec"]["template"]["spec"]["serviceAccountName"] = "robot"
    rights = document("v1", "ServiceAccount", "robot", "default"), role("reader"), binding("reader")
    fleet = Fleet(*map(cluster, "abc"), web, policy(), *rights).run(5)
    assert any(ref.kind == "Role" for ref in fleet["a"].objects)
    assert not goes_on_without(fleet, ROLE)
