"""`moorage.replay` follows watch events as the live scheduler does."""

import pytest

import moorage
from tests.engine import gangs as g
from tests.support import builders as b


def events(verb, *objects):
    return [{"type": verb, "object": each} for each in objects]


def outcomes(*batches):
    return [{pod.name: pod.node or pod.victims or None for pod in pods} for pods in moorage.replay(batches)]


def test_a_preemptor_waits_until_an_event_deletes_its_victim():
    old = b.running("old", "a", "4")
    cluster = events("ADDED", b.node("a"), old, b.pod("urgent", "4", priority=10))
    assert outcomes(cluster, [], events("DELETED", old)) == [{"urgent": ["default/old"]}, {}, {"urgent": "a"}]


def test_a_gang_with_a_claim_is_bound_once_a_node_has_grown():
    storage = b.storage_class(), b.claim("data")
    cluster = events("ADDED", b.node("a"), *storage, *g.gang("g", 2, claims=["data"]))
    assert outcomes(cluster, events("MODIFIED", b.node("a", "8"))) == [
        {"g-0": None, "g-1": None},
        {"g-0": "a", "g-1": "a"},
    ]


def test_a_member_that_succeeded_counts_until_it_is_deleted():
    group, first, second = g.gang("g", 2)
    done = {**b.with_spec(first, nodeName="a"), "status": {"phase": "Succeeded"}}
    cluster = events("ADDED", b.node("a"), group, done)
    assert outcomes(cluster, events("ADDED", second), [])[1:] == [{"g-1": "a"}, {}]
    assert outcomes(cluster, events("DELETED", done) + events("ADDED", second), [])[1:] == [{}, {"g-1": None}]


def test_what_the_scheduler_does_not_watch_is_passed_over():
    assert outcomes([{"type": "BOOKMARK"}, *events("ADDED", b.node("a"), b.deployment("web"))]) == [{}]


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (b.node("a"), "batch 2, event 1: expected a type of ADDED"),
        (*events("ADDED", b.node("a", "lots")), "batch 2, event 1: Node a: status.allocatable: cpu"),
    ],
)
def test_a_bad_event_is_named(event, message):
    with pytest.raises(moorage.InputError, match=message):
        outcomes([], [event])
