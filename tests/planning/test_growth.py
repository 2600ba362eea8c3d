"""`plan --add-nodes`."""

import pytest

import moorage
from moorage.planning import plan as planning
from tests.support.builders import (
    HOSTNAME,
    REQUIRED,
    ZONE,
    claim,
    csi_node,
    deployment,
    node,
    pod,
    repelled_by,
    running,
    spread,
    storage_class,
    taint,
    term,
    with_metadata,
    with_spec,
    workload,
)
from tests.support.gang_builders import hard, hypernode, lws, plan_of, racks

AUTO = {"a": None}


def owned(made, kind, name):
    version = "v1" if kind == "Node" else "apps/v1"
    return with_metadata(
        made, ownerReferences=[{"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": True}]
    )


def added_and_pending(*objects, add_nodes=AUTO, **options):
    summary = plan_of(*objects, add_nodes=add_nodes, **options).summary
    return summary.added_nodes, summary.pending


CASES = {
    "none are needed": ([node("a"), deployment("web", 4, 1)], 0),
    "each is a host of its own": ([node("a"), deployment("web", 4, 1, affinity=repelled_by(term("web")))], 3),
    "a copy keeps its zone": ([node("a", zone="a"), deployment("web", 5, 1, nodeSelector={ZONE: "a"})], 1),
    "a copy is healthy and uncordoned": (
        [node("a", unschedulable=True, taints=[taint("node.kubernetes.io/disk-pressure")]), deployment("web", 5, 1)],
        2,
    ),
    "a name that is taken is passed over": ([node("a"), node("a-new-0"), deployment("web", 9, 1)], 1),
    "DaemonSets take room": ([node("a"), workload("DaemonSet", "logs", cpu=2), deployment("web", 8, 1)], 3),
    "so do their pods alone": (
        [node("a"), owned(running("logs-x", "a", 2), "DaemonSet", "logs"), deployment("web", 8, 1)],
        3,
    ),
    "and static pods": ([node("a"), owned(running("etcd-a", "a", 2), "Node", "a"), deployment("web", 8, 1)], 3),
    "other pods are not copied": ([node("a"), running("p", "a", 2), deployment("web", 8, 1)], 2),
    "volume limits hold": (
        [
            node("a"),
            csi_node("a", 1),
            storage_class(),
            *(claim(f"c{n}") for n in range(3)),
            *(pod(f"p{n}", claims=[f"c{n}"]) for n in range(3)),
        ],
        2,
    ),
}


@pytest.mark.parametrize(("objects", "needed"), CASES.values(), ids=list(CASES))
def test_auto_adds_the_least_that_places_every_pod(objects, needed):
    assert added_and_pending(*objects) == (needed, 0)
    assert not needed or added_and_pending(*objects, add_nodes={"a": needed - 1})[1]


def test_daemon_pods_reach_a_new_node_before_the_pods_that_wait():
    waiting = [with_metadata(pod(f"p{n}", 2), uid=f"p{n}", creationTimestamp="2020-01-01T00:00:00Z") for n in range(2)]
    logs = [
        workload("DaemonSet", "logs", cpu=2),
        owned(running("logs-x", "a", 2, labels={"app": "logs"}), "DaemonSet", "logs"),
    ]

    plan = plan_of(node("a", 4), running("full", "a", 2), *waiting, *logs, add_nodes={"a": 1})

    assert [each.name for each in plan.pods if not each.node] == ["p1"]


@pytest.mark.parametrize("selector", [{"exactMatch": {"name": "a-r1-0"}}, {"regexMatch": {"pattern": "-0$"}}])
def test_copies_join_the_hypernode_so_that_a_gang_fits(selector):
    objects = [*racks({"a/r1": 1}), hypernode("leaf", 1, selector=selector), lws(6, networkTopology=hard(1))]

    assert added_and_pending(*objects, add_nodes={"a-r1-0": None}) == (5, 0)


def test_pods_that_no_number_helps_are_named_and_the_rest_are_placed():
    plan = plan_of(node("a"), pod("huge", 5), deployment("web", 12, 1), add_nodes=AUTO)

    assert (plan.summary.added_nodes, plan.summary.pending) == (2, 1)
    (warning,) = plan.warnings
    assert warning.startswith("no number of copies of a helps any further")
    assert "default/huge stays pending" in warning and "Insufficient cpu" in warning


def test_a_lasting_taint_is_copied():
    assert added_and_pending(node("a", taints=[taint("gpu")]), pod("p")) == (0, 1)


def test_several_nodes_get_a_number_each():
    nodes = [node("a", taints=[taint("x")]), node("b", zone="b"), node("c", zone="c")]
    apps = [deployment(zone, count, 4, nodeSelector={ZONE: zone}) for zone, count in (("b", 8), ("c", 2))]

    plan = plan_of(*nodes, *apps, add_nodes=dict.fromkeys("abc"))

    assert (plan.summary.added_nodes, plan.summary.pending) == (8, 0)
    assert "a=0, b=7, c=1" in plan.warnings[0]


@pytest.mark.parametrize("what", ["drain", "lose"])
def test_the_pods_of_a_node_that_goes_get_a_copy_of_it(what):
    pods = [owned(running(f"p{n}", "a", 2), "ReplicaSet", "web") for n in range(2)]

    assert added_and_pending(node("a"), *pods, **{what: ["a"]}) == (1, 0)


@pytest.mark.parametrize(("unhelped", "most"), [([], 4), ([pod("huge", 5)], 5)])
def test_hundreds_of_nodes_are_found_in_few_plans(monkeypatch, unhelped, most):
    plans, answer_on = [], planning.answer_on
    monkeypatch.setattr(planning, "answer_on", lambda *given: plans.append(1) or answer_on(*given))

    assert added_and_pending(node("a"), deployment("web", 801, 1), *unhelped) == (200, len(unhelped))
    assert len(plans) <= most


@pytest.mark.parametrize(
    ("add_nodes", "words"), [({"b": 1}, "no node b in the input; it has a"), ({"a": 10**8}, "from 0 to")]
)
def test_bad_requests_are_refused(add_nodes, words):
    with pytest.raises(moorage.InputError, match=words):
        plan_of(node("a"), add_nodes=add_nodes)


def test_a_drain_by_selector_spares_the_copies():
    old = node("a", labels={"pool": "old"})

    assert added_and_pending(old, owned(running("p", "a", 2), "ReplicaSet", "web"), drain=["pool=old"]) == (1, 0)


def test_a_roll_out_that_would_stall_gets_the_node_that_its_surge_needs():
    def web(cpu):
        return with_spec(deployment("web", 1, cpu), strategy={"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}})

    labels = {"app": "web", "pod-template-hash": "abc"}
    template = web(3)["spec"]["template"] | {"metadata": {"labels": labels}}
    replica_set = with_spec(workload("ReplicaSet", "web-abc"), template=template, selector={"matchLabels": labels})
    objects = [
        node("a"),
        with_metadata(web(4), uid="web"),
        owned(with_metadata(replica_set, uid="web-abc", labels=labels), "Deployment", "web"),
        owned(running("web-abc-x", "a", 3, labels=labels), "ReplicaSet", "web-abc"),
    ]

    without, grown = plan_of(*objects), plan_of(*objects, add_nodes=AUTO)

    assert [each.stalled for each in (*without.rollouts, *grown.rollouts)] == [True, False]
    assert grown.summary.added_nodes == 1


def test_a_warning_says_when_more_nodes_did_worse():
    # A tainted node is a domain of the spread all the same, and one that stays empty.
    pattern = node("a", taints=[taint("x")])
    web = deployment(
        "web",
        5,
        1,
        topologySpreadConstraints=[spread("web", HOSTNAME)],
        affinity={
            "nodeAffinity": {
                REQUIRED: {
                    "nodeSelectorTerms": [
                        {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["a"]}]}
                    ]
                }
            }
        },
    )

    plan = plan_of(pattern, node("b"), web, add_nodes=AUTO)

    assert (plan.summary.added_nodes, plan.summary.pending) == (0, 1)
    assert "more nodes did worse" in plan.warnings[0]
