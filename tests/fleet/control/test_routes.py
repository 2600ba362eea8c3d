"""The controller keeps routes in step, and no write leaves one leading nowhere."""

import pytest

from moorage.api.documents import maps_in
from tests.fleet.control.simulation import GRACE, Conflict, Fleet
from tests.support.builders import service
from tests.support.meshes import destination_rule, everywhere, http_route, to, virtual_service
from tests.support.seeds import seeds
from tests.support.small_fleets import app, cluster, policy

ROUTES = {
    "Istio": virtual_service({"route": [to()]}, name="shop"),
    "GatewayAPI": http_route({"backendRefs": [{"name": "web", "port": 80}]}),
}


def meshed(*objects, **options):
    clusters = [cluster(name, region=name) for name in "abc"]
    fleet = Fleet(app(6), service("web", {"app": "web"}), *clusters, *objects, **options)
    fleet.observers.append(lambda *_: assert_routes_lead_somewhere(fleet))
    return fleet


def only(member, kind):
    return next((body for ref, body in member.objects.items() if ref.kind == kind), None)


def assert_routes_lead_somewhere(fleet):
    exported = {ref.name for each in fleet.members.values() for ref in each.objects if ref.kind == "ServiceExport"}
    for member in fleet.members.values():
        rule = only(member, "DestinationRule") or {"spec": {}}
        subsets = {each["name"] for each in rule["spec"].get("subsets", ())}
        for each in maps_in(
            [body["spec"] for ref, body in member.objects.items() if ref.kind.endswith(("Route", "VirtualService"))]
        ):
            assert "subset" not in each or each["subset"] in subsets
            imports = {one["name"] for one in each.get("backendRefs", ()) if one.get("kind") == "ServiceImport"}
            assert imports - {"web"} <= exported


def mirrored(fleet, member):
    """The members that its routes copy requests to."""
    fields = list(maps_in([body.get("spec") for body in fleet[member].objects.values()]))
    names = [one["destination"]["subset"] for each in fields for one in each.get("mirrors", ())]
    names += [each["requestMirror"]["backendRef"]["name"] for each in fields if "requestMirror" in each]
    return {name.rpartition("-")[2] for name in names}


@pytest.mark.parametrize("mesh", ROUTES)
@pytest.mark.parametrize("seed", seeds(2))
def test_a_mirror_comes_moves_and_goes_and_leaves_nothing_behind(mesh, seed):
    route = ROUTES[mesh]
    own = [route, everywhere(route)] if seed % 2 else []
    fleet = meshed(policy(weights={"a": 1, "b": 1}, mesh=mesh), *own, seed=seed, flakiness=0.1).run(GRACE)
    plain = {ref: body["spec"] for ref, body in fleet["a"].objects.items() if "spec" in body}

    for target, weights in (("b", {"a": 1, "b": 1}), ("c", {"a": 1, "c": 1})):
        fleet.put(policy(weights=weights, mesh=mesh, mirror={"cluster": target}))
        fleet.run(1).restart()
        assert [mirrored(fleet.run(GRACE), "a"), mirrored(fleet, "b")] == [{target}] * 2

    fleet.put(policy(weights={"a": 1, "b": 1}, mesh=mesh))
    assert {ref: body["spec"] for ref, body in fleet.run(2 * GRACE)["a"].objects.items() if "spec" in body} == plain


def test_the_users_destination_rule_counts_although_no_policy_names_it():
    fleet = meshed(destination_rule(trafficPolicy={"tls": {"mode": "SIMPLE"}}), policy(mesh="Istio")).run(5)
    written = [each.body for each in fleet.written if each.ref.kind == "DestinationRule"]
    assert {each["spec"]["trafficPolicy"].get("tls", {}).get("mode") for each in written} == {"SIMPLE"}


def test_a_route_keeps_its_backends_while_its_workload_is_held():
    route = ROUTES["GatewayAPI"]
    fleet = meshed(policy(mesh="GatewayAPI"), route, everywhere(route)).run(5)
    fleet.put(policy(mesh="GatewayAPI", mirror={"cluster": "a", "fraction": 7}))
    assert only(fleet.run(5)["a"], "HTTPRoute")["spec"]["rules"][0]["backendRefs"][0]["kind"] == "ServiceImport"


def weighed(fleet, member):
    """The weights in its route for the user's callers, by member."""
    route = next(body for ref, body in fleet[member].objects.items() if ref.name == "shop")
    backends = (each for each in maps_in(route["spec"]) if "weight" in each)
    return {each.get("destination", each).get("subset", each.get("name"))[-1]: each["weight"] for each in backends}


@pytest.mark.parametrize("mesh", ROUTES)
def test_a_canarys_weights_outlast_a_restart_spare_a_silent_member_and_go_with_the_step(mesh):
    canary = {"cluster": "c", "steps": [{"traffic": 0.1, "pauseSeconds": 4 * GRACE}]}
    route, equal = ROUTES[mesh], dict.fromkeys("abc", 1)
    fleet = meshed(policy(weights=equal, mesh=mesh, canary=canary), route, everywhere(route)).run(5)
    assert weighed(fleet, "a") == {}

    fleet.put(app(6, serviceAccountName="next"))
    assert weighed(fleet.run(5), "a") == {"a": 45, "b": 45, "c": 10}
    fleet.written.clear()
    fleet.restart()
    assert [each for each in fleet.run(5).written if each.cluster] == []

    fleet.cut("b")
    assert weighed(fleet.run(GRACE / 2), "a") == {"a": 90, "c": 10}
    fleet.restore()
    assert weighed(fleet.run(8 * GRACE), "a") == {}


@pytest.mark.parametrize("mesh", ROUTES)
def test_what_a_route_leads_to_stays_while_the_route_cannot_be_changed(mesh, monkeypatch):
    canary = {"cluster": "c", "steps": [{"traffic": 0.1, "pauseSeconds": 100 * GRACE}]}
    route, equal = ROUTES[mesh], dict.fromkeys("abc", 1)
    fleet = meshed(policy(weights=equal, mesh=mesh, canary=canary), route, everywhere(route)).run(5)
    fleet.put(app(6, serviceAccountName="next"))
    perform = fleet.run(5)["a"].perform

    def refusing_routes(write):
        if write.ref.name == "shop":
            raise Conflict
        return perform(write)

    monkeypatch.setattr(fleet["a"], "perform", refusing_routes)
    fleet.put(policy(weights=equal))
    assert weighed(fleet.run(10), "a") == {"a": 45, "b": 45, "c": 10}

    monkeypatch.undo()
    assert weighed(fleet.run(2 * GRACE), "a") == {}
    assert not any(only(each, kind) for each in fleet.members.values() for kind in ("DestinationRule", "ServiceExport"))
