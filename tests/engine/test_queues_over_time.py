"""What queues do as time passes: their order, lost pods and draining. Every amount is in GPUs."""

import pytest

from moorage.api.config.presets import preset_configuration
from moorage.engine.actions import Drain
from moorage.engine.events import PreemptionFailed
from moorage.queues.kueue.dialect import KueueDialect
from tests.engine.test_inherited_work import ADMITTED, JOB, of_job
from tests.engine.test_quota import KUEUE, Teams, flavor, gang, in_volcano, nodes, team, volcano_queue, work
from tests.support.builders import document, with_metadata, with_spec
from tests.support.gang_builders import GPU, bound

BATCH = preset_configuration("batch")


def lasting(name, seconds, gpus=4, on=None, **spec):
    return work(name, gpus, on, activeDeadlineSeconds=seconds, **spec)


def test_a_departure_is_weighed_once_for_work_that_differs_only_in_run_time(monkeypatch):
    def questions(waiting):
        asked, ways = [], KueueDialect.ways
        backlog = [lasting(f"a{n}", 100 + n, 8) for n in range(waiting)]
        teams = Teams(*nodes(4, 4), *team("a", 64), work("a-small", 1, "n0"), *backlog)
        assert teams.starts() == []
        teams.end("a-small")
        with monkeypatch.context() as patched:
            patched.setattr(KueueDialect, "ways", lambda *arguments: asked.append(1) or ways(*arguments))
            assert teams.starts() == []
        return len(asked)

    assert 0 < questions(20) == questions(2)


# Order


def order_of_starts(*queue, member=lambda same: same, configuration=BATCH, later=()):
    teams, order = Teams(*nodes(64), *queue, member(work("a0", 4, "n0")), configuration=configuration), ["a0"]
    for each in later or (lasting("a-long", 9000), lasting("a-short", 60), lasting("a-middle", 600, 3)):
        teams.now += 10
        teams.put(member(each))
        assert teams.starts() == []
    teams.now += 100
    while len(teams.known) > 1:
        teams.end(order[-1])
        [started] = teams.starts()
        order.append(started)
    return order[1:]


def test_batch_orders_a_queue_by_urgency():
    by_urgency = ["a-short", "a-middle", "a-long"]
    assert order_of_starts(*team("a", 4)) == by_urgency
    assert order_of_starts(volcano_queue("a", capability={GPU: 4}), member=in_volcano) == by_urgency


@pytest.mark.parametrize(
    ("spec", "preset"),
    [
        ({}, "default"),
        ({"queueingStrategy": "StrictFIFO"}, "batch"),
        ({"preemption": {"withinClusterQueue": "LowerOrNewerEqualPriority"}}, "batch"),
    ],
)
def test_otherwise_it_goes_by_age(spec, preset):
    order = order_of_starts(*team("a", 4, **spec), configuration=preset_configuration(preset))
    assert order == ["a-long", "a-short", "a-middle"]


def test_priority_comes_before_urgency():
    later = lasting("a-short", 60), lasting("a-high", 9000, priority=1)
    assert order_of_starts(*team("a", 4, preemption={}), later=later) == ["a-high", "a-short"]


@pytest.mark.parametrize(("now", "first"), [(1010, "a-old"), (3000, "a-short")])
def test_urgency_is_as_of_when_the_quota_comes_free(now, first):
    teams = Teams(*nodes(64), *team("a", 4), work("a0", 4, "n0"), lasting("a-old", 600), configuration=BATCH)
    teams.run()
    teams.now = 1000
    teams.put(lasting("a-short", 60))
    teams.run()
    teams.now = now
    teams.end("a0")
    assert teams.starts() == [first]


# Lost pods


def short_of_a_pod(*others, sizes=(64,)):
    group, first, second, replacement = gang("a", 3, 4, minimum=2)
    teams = Teams(*nodes(*sizes), *others, group, bound(first, "n0"), bound(second, "n0"))
    assert teams.starts() == []
    teams.end("a-0")
    return teams, replacement


def test_the_quota_of_a_lost_pod_is_kept_for_its_replacement():
    teams, replacement = short_of_a_pod(*team("a", 8))
    teams.put(work("a1", 4))
    assert teams.starts() == []
    teams.now = 3600
    assert (teams.starts(), teams.used()["a"]) == ([], 8)
    teams.put(replacement)
    assert (teams.starts(), teams.used()["a"]) == (["a-2"], 8)


def test_it_is_kept_while_the_replacement_waits_for_a_node():
    teams, replacement = short_of_a_pod(*team("a", 8))
    teams.put(with_spec(replacement, nodeSelector={"pool": "new"}), work("a1", 4))
    assert teams.starts() == []
    teams.put(*nodes(4, pool="new"))
    assert teams.starts() == ["a-2"]


def test_a_new_scheduler_keeps_it_too_and_in_the_same_flavor():
    group, first, _ = gang("a", 2, 4)
    pools = [*nodes(8, pool="own"), *nodes(8, pool="spot"), flavor("own"), flavor("spot")]
    teams = Teams(*pools, *team("a", {"spot": 8, "own": 8}), group, bound(first, "spot0"), work("a1", 4))
    assert teams.decide() == ({"a1": "own0"}, set())


@pytest.mark.parametrize("ends", [True, False], ids=["the work ends", "it needs fewer pods"])
def test_it_is_given_up_with_the_need(ends):
    teams, _ = short_of_a_pod(*team("a", 8), work("a1", 9))
    teams.put(work("a2", 4))
    assert teams.starts() == []
    if ends:
        teams.end("a-1")
    else:
        teams.put(gang("a", 1, 4)[0])
    assert teams.starts() == ["a2"]


def test_it_can_be_reclaimed_with_the_rest_of_the_work():
    teams, _ = short_of_a_pod(*team("a", 0), *team("b", 8))
    teams.put(work("b1", 4))
    assert teams.evicts() == {"a-1"}
    teams.end("a-1")
    assert (teams.starts(), teams.used()["a"]) == (["b1"], 0)


def test_nothing_is_kept_for_pods_that_a_job_has_finished_with():
    job = with_spec(JOB, parallelism=2, completions=2) | {"status": {"succeeded": 1}}
    assert Teams(*nodes(64), *team("a", 16), job, of_job("j0", "n0"), work("a1", 8)).starts() == ["a1"]


# Draining

STOPPED = {
    "ClusterQueue a": team("a", 64, stopPolicy="HoldAndDrain")[0],
    "LocalQueue default/a": document(
        KUEUE, "LocalQueue", "a", "default", spec={"clusterQueue": "a", "stopPolicy": "HoldAndDrain"}
    ),
}


def admitted(original):
    return with_metadata(original, annotations=original["metadata"].get("annotations", {}) | ADMITTED)


def scheduler(*documents):
    return Teams(*nodes(64), *team("a", 64), *team("b", 8), *documents, spares_inherited=True, drains=True)


def drained(teams, at=None):
    return [([pod.name for pod in each.pods], each.message) for each in teams.run(at) if isinstance(each, Drain)]


@pytest.mark.parametrize("source", STOPPED)
def test_a_queue_that_drains_loses_what_was_admitted_and_nothing_older(source):
    teams = scheduler(work("a-old", 1, "n0"), admitted(work("b1", 1, "n0")), work("a1", 1))
    assert teams.starts() == ["a1"]
    teams.put(team("a", 64, stopPolicy="Hold")[0])
    assert drained(teams) == []

    teams.put(STOPPED[source])

    assert drained(teams) == [(["a1"], f"Pod default/a1 is evicted, since {source} says HoldAndDrain")]
    assert drained(teams, at=60) == []


def test_an_eviction_that_failed_is_tried_again():
    teams = scheduler(admitted(work("a1", 1, "n0")), STOPPED["ClusterQueue a"])
    assert (first := drained(teams))
    teams.engine.handle(PreemptionFailed(teams.record("a1"), ["default/a1"]))
    assert drained(teams) == []
    assert drained(teams, at=teams.engine.next_timer) == first


def test_drained_work_does_not_resume_until_its_queue_opens():
    group, first, second, third = gang("a", 3, 4, minimum=2)
    done = admitted(bound(first, "n0")) | {"status": {"phase": "Succeeded"}}
    teams = scheduler(group, done, admitted(bound(second, "n0")), STOPPED["ClusterQueue a"])
    assert [pods for pods, _ in drained(teams)] == [["a-1"]]
    teams.end("a-1")
    teams.put(third)
    teams.now = 5
    assert teams.starts() == []
    teams.put(*team("a", 64))
    assert teams.starts() == ["a-2"]
