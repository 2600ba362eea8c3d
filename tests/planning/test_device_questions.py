"""Capacity, drains, losses, replays and the fleet, where the GPUs are devices."""

import pytest

import moorage
from moorage.fleet.control.events import Kind
from tests.engine.test_devices_everywhere import COMMON, fabric, group_set, holder, host
from tests.fleet.control.simulation import Fleet
from tests.fleet.control.test_forbidden_kinds import goes_on_without
from tests.planning.test_capacity import ask, command  # noqa: F401 (fixtures)
from tests.planning.test_resilience import tried
from tests.simulation.test_drain import owned
from tests.support import nvidia, small_fleets
from tests.support.builders import deployment, node, with_spec
from tests.support.gang_builders import plan_of
from tests.support.nvidia import from_claim, from_template


def replica(name, on, *indices):
    stored, claim = holder(name, on, *indices)
    return [owned(stored), claim]


CAPACITIES = {
    "by count": ("deploy/web", [*host("a", 5), *host("b", 4), deployment("web", 1, **from_template("x2"))], 3),
    "by constraint": (
        "deploy/web",
        [*host("a", 6), *holder("v", "a", 0, 2), deployment("web", 0, **from_template("pair"))],
        1,
    ),
    "one claim for all": (
        "deploy/web",
        [*host("a"), *host("b"), nvidia.device_claim("all"), deployment("web", 0, "16", **from_claim("all"))],
        4,
    ),
    "groups": ("lws/llm", [*fabric(a=3, b=3), group_set(2, 0, "x4")], 3),
    "groups by clique": ("lws/llm", [*fabric(a=3, b=3), group_set(2, 0, "x4", "channel")], 2),
}


@pytest.mark.parametrize(("target", "objects", "more"), CAPACITIES.values(), ids=list(CAPACITIES))
def test_capacity(ask, target, objects, more):  # noqa: F811
    assert ask(target, [*COMMON, *objects])["more"] == more


def test_a_drained_pod_gets_devices_on_another_node():
    plan = plan_of(*COMMON, *host("a"), *host("b", 3), *replica("v", "a", 0, 1), *replica("w", "a", 2, 3), drain=["a"])
    assert [(each.node, len(each.devices)) for each in plan.pods] == [("b", 2), (None, 0)]


def test_a_loss_strands_the_pods_for_which_no_devices_are_left():
    objects = [*COMMON, *host("a"), *host("b", 3), *replica("v", "a", 0, 1), *replica("w", "b", 0, 1)]
    assert {each.domain: len(each.stranded) for each in tried(objects).losses} == {"a": 1}


def test_a_loss_counts_the_devices_that_the_plan_gave():
    objects = [*COMMON, *host("a", 2), *host("b", 2), deployment("web", 3, **from_template("x1"))]
    assert [len(each.stranded) for each in tried(objects).losses] == [1, 1]


@pytest.mark.parametrize("has_name", [True, False], ids=["an extended resource", "a class alone"])
def test_the_gpus_of_a_trace_are_devices(tmp_path, has_name):
    cards, *_ = nvidia.classes()
    (path := tmp_path / "jobs.csv").write_text("name,submit,duration,gpus\nwide,0,100,6\nnext,1,100,2\n")
    cards = cards if has_name else with_spec(cards, extendedResourceName="")
    objects = [cards, *COMMON[1:], *host("a"), *host("b"), *holder("own", "a", 0)]
    result = moorage.play_trace(moorage.load(objects=objects), path)
    assert [(each.name, each.pods, each.wait) for each in result.runs[0].jobs] == [("wide", 2, 0), ("next", 1, 99)]
    assert any("hold 1 GPUs" in each for each in result.warnings)


def test_a_member_has_room_by_its_slices_and_the_template_travels():
    web = deployment("web", 4, **from_template("x2"))
    members = {
        "few": [*nvidia.classes(), *host("a", 2)],
        "many": [*nvidia.classes(), *host("a", 7)],
        "none": [node("a")],
    }
    hub = [web, nvidia.template("x2", 2), small_fleets.policy(strategy="Divide")]
    assert small_fleets.decisions(hub, members)["web"].clusters == {"few": 1, "many": 3}


def test_workloads_of_a_fleet_do_not_count_on_the_same_devices():
    both = [deployment(name, 1, **from_template("x2")) for name in ("one", "two")]
    members = {name: [*nvidia.classes(), *host("a", 3)] for name in "ab"}
    hub = [*both, nvidia.template("x2", 2), small_fleets.policy(None, strategy="Divide", weights={"a": 9, "b": 1})]
    assert [each.clusters for each in small_fleets.decisions(hub, members).values()] == [{"a": 1}, {"b": 1}]


def test_a_running_fleet_copies_the_template_and_goes_on_where_an_unused_one_is_forbidden():
    templates = Kind(nvidia.VERSION, "ResourceClaimTemplate")
    fleet = Fleet(*map(small_fleets.cluster, "abc"), nvidia.template("x2", 2), small_fleets.policy(strategy="Divide"))
    for each in (*nvidia.classes(), nvidia.gpus("n", 4)):
        fleet["b"].put(each)
    assert goes_on_without(fleet.run(5), templates)
    fleet.put(deployment("web", 2, **from_template("x2")))
    assert fleet.run(5).replicas() == {"b": 2}
    assert [name for name in "abc" if any(ref.kind == templates.kind for ref in fleet[name].objects)] == ["b"]
    assert not goes_on_without(fleet, templates)
