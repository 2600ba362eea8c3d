"""The global view."""

import pytest

import moorage
from moorage.api.errors import InputError
from moorage.fleet.offline.results import Usage
from moorage.fleet.offline.status import fleet_status
from moorage.fleet.report.text import fleet_status_report
from tests.support.builders import document, node, pod, running, taint
from tests.support.gpu_shares import hami, hami_node

GPU, GIB = "nvidia.com/gpu", 2**30


def cluster(name, **spec):
    return document("moorage.dev/v1alpha1", "Cluster", name, spec=spec)


def status(*hub, **members):
    sources = {name: each if callable(each) else moorage.load(objects=each) for name, each in members.items()}
    return fleet_status(moorage.load(objects=hub), sources)


def text(result):
    return [" ".join(line.text.split()) for line in fleet_status_report(result)]


def test_the_fleet_is_the_sum_of_its_members():
    result = status(eu=[node("a", 4), running("p", "a", 1)], us=[node("a", 8), node("b", 8)])

    assert [each.resources["cpu"] for each in result.members] == [Usage(4, 1, 3, 0.75), Usage(16, 0, 16, 1)]
    assert result.resources["cpu"] == Usage(20, 1, 19, 0.95)
    assert "(fleet) cpu 20 1 19 95%" in text(result)


def test_a_member_without_a_usable_node_does_not_show_as_ready():
    result = status(eu=[node("a", 4)], us=[node("a", 8, taints=[taint("node.kubernetes.io/unreachable")])])

    assert [each.node_trouble for each in result.members] == ["", "none of its nodes is ready"]
    assert any(line.startswith("us no usable node") for line in text(result))


FREE = {
    "a pod without a node uses nothing": ([node("b", 8), pod("p", 1)], 12, 8),
    "nothing is free on a cordoned node": ([node("b", 8, unschedulable=True)], 4, 4),
    "nor on an unreachable one": ([node("b", 8, taints=[taint("node.kubernetes.io/unreachable")])], 4, 4),
    "a dedicated node counts": ([node("b", 8, taints=[taint("dedicated")])], 12, 8),
    "an overcommitted node takes nothing from the others": ([node("b", 1), running("p", "b", 3)], 4, 4),
    "the largest pod is one node's room": ([node("b", 8), running("p", "b", 5)], 7, 4),
}


@pytest.mark.parametrize(("objects", "free", "largest"), FREE.values(), ids=list(FREE))
def test_free_room(objects, free, largest):
    [member] = status(eu=[node("a", 4), *objects]).members

    assert (member.resources["cpu"].free, member.largest_pod["cpu"]) == (free, largest)


def test_gpus_make_the_largest_pod():
    result = status(eu=[node("a", 64), node("b", 8, resources={GPU: 2})], us=[node("a")])

    assert result.members[0].largest_pod == {"cpu": 8, "memory": 16 * GIB, GPU: 2}
    assert result.resources[GPU] == Usage(2, 0, 2, 1)


def test_shared_gpus_count_by_the_card():
    result = status(eu=[hami_node(16000, 16000), running("p", "n", resources=hami(memory=100))])

    assert (result.resources[GPU], result.members[0].largest_pod[GPU]) == (Usage(2, 1, 1, 0.5), 1)


def test_a_member_without_nodes_fits_no_pod():
    [member] = status(eu=[]).members

    assert (member.nodes, member.largest_pod, member.resources["cpu"]) == (0, None, Usage(0, 0, 0, 0))


def test_the_cost_is_of_whole_nodes():
    prices = {"cpu": 0.5, "memory": 0.25}
    result = status(cluster("eu", prices=prices), cluster("us", prices=prices), eu=[node("a", 4)], us=[node("a", 8)])

    assert ([each.hourly_cost for each in result.members], result.hourly_cost) == ([6, 8], 14)


def test_a_missing_price_is_named_and_is_not_zero():
    result = status(cluster("eu", prices={"cpu": 1, "memory": 1}), eu=[node("a", resources={GPU: 1})])

    assert (result.members[0].hourly_cost, result.hourly_cost) == (None, None)
    assert text(result)[-1] == f"No cost for eu: a Cluster's spec.prices must give {GPU}."


def test_a_cluster_object_comes_before_the_nodes_labels():
    nodes = [node("a", zone="z1", labels={"topology.kubernetes.io/region": "labelled"})]
    eu, us = status(cluster("eu", region="declared"), eu=nodes, us=nodes).members

    assert (eu.region, eu.zones, us.region) == ("declared", ["z1"], "labelled")


def test_a_member_that_cannot_be_read_is_unknown_and_not_empty():
    def unreadable():
        raise InputError("no answer")

    result = status(eu=[node("a", 4)], us=unreadable)

    assert [(each.state, each.nodes) for each in result.members] == [("ready", 1), ("unknown", None)]
    assert result.warnings == ["cluster us is unknown, and is in no total: no answer"]
    assert "us unknown - - ? - -" in text(result)
