"""A plan spares the work that no queue admitted, where a running Moorage would."""

import pytest

import moorage
from tests.engine.test_quota import ANY, nodes, team, work
from tests.support.builders import with_metadata

MARK = {"moorage.dev/queue": "a"}


def running(name, node, scheduler="moorage", **metadata):
    return with_metadata(work(name, 8, node, schedulerName=scheduler), **{"uid": name, **metadata})


def victims(*pods, **queue_metadata):
    borrower, entrance = team("a", 0)
    queues = with_metadata(borrower, **queue_metadata), entrance, *team("b", 8 * len(pods))
    plan = moorage.plan(moorage.load(objects=[ANY, *nodes(*[8] * len(pods)), *queues, *pods, work("b1", 8)]))
    return {name.rpartition("/")[2] for each in plan.queues for name in each.evicted}


def test_a_stored_pod_of_moorages_without_the_mark_is_spared():
    assert victims(running("a1", "n0")) == set()


@pytest.mark.parametrize(
    "pod",
    [running("a1", "n0", annotations=MARK), running("a1", "n0", uid=""), running("a1", "n0", "default-scheduler")],
    ids=["admitted", "written by hand", "another scheduler's"],
)
def test_other_pods_are_reclaimed(pod):
    assert victims(pod) == {"a1"}


def test_a_marked_pod_shows_that_moorage_serves_its_scheduler_name():
    admitted = with_metadata(
        work("a1", 8, "n1", schedulerName="default-scheduler", priority=5), uid="a1", annotations=MARK
    )
    assert victims(running("a0", "n0", "default-scheduler"), admitted) == {"a1"}


def test_nothing_is_spared_where_kueue_keeps_the_quota():
    assert victims(running("a1", "n0"), finalizers=["kueue.x-k8s.io/resource-in-use"]) == {"a1"}
