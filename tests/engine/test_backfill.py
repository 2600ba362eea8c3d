"""Reservations and the loans of their room, on a clock that the test moves."""

from datetime import UTC, datetime

import pytest

from moorage.api.config.presets import preset_configuration
from moorage.api.run_times import BORROWED, ESTIMATE
from moorage.engine.actions import Preempt, Reject
from tests.engine import gangs as g
from tests.engine import test_quota as q
from tests.engine.driver import Driver, configured
from tests.engine.gangs import bindings, held_nodes, nodes
from tests.support import builders as b

GPU = "nvidia.com/gpu"
EVICTABLE = {"volcano.sh/preemptable": "true"}
GUARDED = {"kai.scheduler/preemptibility": "non-preemptible"}


def marked(pod, seconds=None, marks=None):
    stated = {ESTIMATE: str(seconds)} if seconds else {}
    annotations = {**pod["metadata"].get("annotations", {}), **stated, **(marks or {})}
    return b.with_metadata(pod, uid=pod["metadata"]["name"], annotations=annotations)


def job(name, seconds=None, cpu="4", marks=None, **spec):
    return marked(b.pod(name, cpu, **spec), seconds, marks)


def blocker(node, seconds=None, cpu="4"):
    return marked(b.running(f"on-{node}", node, cpu), seconds)


def as_bound(pod, binding, at):
    """What the API server shows once the kubelet has started it."""
    started = datetime.fromtimestamp(at, UTC).isoformat()
    pod = b.with_spec(marked(pod, marks=binding.annotations), nodeName=binding.node)
    return pod | {"status": {"phase": "Running", "startTime": started}}


def victims(actions):
    return [victim.name for each in actions if type(each) is Preempt for victim in each.victims]


def reserving(seconds=1000):
    """A gang holds both nodes. One is idle, and the other's pod runs for that long."""
    driver = Driver(*nodes(2), blocker("r1-n0", seconds), *g.gang("g", 2))
    driver.run(120)
    assert held_nodes(driver) == ["r1-n0", "r1-n1"]
    return driver


def lend(driver, pod, at=130):
    driver.put(pod)
    running = as_bound(pod, bindings(driver.run(at))[pod["metadata"]["name"]], at)
    driver.put(running)
    return running


def test_short_jobs_use_the_127_gpus_that_wait_for_one_and_the_gang_starts_on_time():
    machines = [g.racked(f"n{n}", "96", resources={GPU: "8"}) for n in range(16)]
    last = marked(b.running("last", "n0", resources={GPU: "1"}), 3600)
    driver = Driver(*machines, last, *g.gang("large", 16, "1", resources={GPU: "8"}))
    driver.run(120)
    short = [job(f"short-{n}", 15, "1", resources={GPU: "1"}) for n in range(127)]

    driver.put(job("long", 7200, "1", resources={GPU: "1"}), *short)
    assert set(bindings(driver.run(130))) == {f"short-{n}" for n in range(127)}

    driver.delete(*short, last)
    assert set(bindings(driver.run(3600))) == {f"large-{n}" for n in range(16)}


@pytest.mark.parametrize(
    ("pod", "is_lent"),
    [
        pytest.param(job("p", 870), True, id="an estimate that ends in time"),
        pytest.param(job("p", "14m30s"), True, id="a duration"),
        pytest.param(job("p", 871), False, id="one that ends a second late"),
        pytest.param(job("p"), False, id="no run time"),
        pytest.param(job("p", "soon"), False, id="an unreadable one"),
        pytest.param(job("p", "-5"), False, id="a negative one"),
        pytest.param(job("p", activeDeadlineSeconds=60), True, id="a limit"),
        pytest.param(job("p", labels={"kueue.x-k8s.io/max-exec-time-seconds": "60"}), True, id="Kueue's label"),
        pytest.param(job("p", marks=EVICTABLE), True, id="consent to eviction"),
        pytest.param(job("p", marks=EVICTABLE | GUARDED), False, id="consent and refusal"),
        pytest.param(
            job("p", marks=EVICTABLE | {"karpenter.sh/do-not-disrupt": "30m"}), False, id="a refusal for a time"
        ),
        pytest.param(job("p", 60, marks=GUARDED), False, id="an estimate that nobody may enforce"),
        pytest.param(job("p", marks=GUARDED, activeDeadlineSeconds=60), True, id="a limit that the kubelet enforces"),
        pytest.param(job("p", 60, labels={"app": "guarded"}), False, id="an estimate under a disruption budget"),
    ],
)
def test_who_may_borrow(pod, is_lent):
    driver = reserving()
    driver.put(b.budget("guarded", 0), pod)

    assert {name: each.annotations for name, each in bindings(driver.run(130)).items()} == (
        {"p": {BORROWED: "true"}} if is_lent else {}
    )


def test_a_gang_borrows_as_a_whole():
    driver = reserving()
    group, *members = g.gang("small", 2, "2")
    driver.put(group, *(marked(each, 60) for each in members))

    assert [BORROWED in each.annotations for each in bindings(driver.run(130)).values()] == [True, True]


def test_room_that_frees_up_goes_to_a_short_job_behind_many_long_ones():
    driver = reserving()
    first = lend(driver, job("first", 50))
    driver.put(*(job(f"long-{n}", 5000) for n in range(20)), job("short", 100))
    assert not bindings(driver.run(140))

    driver.delete(first)

    assert list(bindings(driver.run(180))) == ["short"]


def test_while_the_start_is_unknown_only_a_minute_is_lent_and_no_stream_of_them_starves_the_gang():
    driver = reserving(seconds=None)
    driver.put(job("longer", 61, "1"))
    assert not bindings(driver.run(125))
    first = lend(driver, job("first", 60, "1"))

    driver.delete(blocker("r1-n0"))
    driver.put(job("second", 60, "1"))
    assert not bindings(driver.run(150))

    driver.delete(first)
    assert list(bindings(driver.run(190))) == ["g-0", "g-1"]


def test_work_that_agrees_to_eviction_borrows_only_if_it_must():
    batch = preset_configuration("batch")
    driver = Driver(*nodes(2), blocker("r1-n0", 1000, "1"), *g.gang("g", 2), configuration=batch)
    driver.run(120)
    driver.put(g.racked("small", "2"), job("p", cpu="1", marks=EVICTABLE))

    assert bindings(driver.run(130))["p"].node == "small"


@pytest.mark.parametrize("pod", [job("p", 100), job("p", marks=EVICTABLE)], ids=["overstays", "agreed"])
class TestRecall:
    def test_a_borrower_goes_when_it_alone_is_in_the_way(self, pod):
        driver = reserving()
        running = lend(driver, pod)
        assert not victims(driver.run(500) + driver.run(899))

        driver.delete(blocker("r1-n0"))
        actions = driver.run(900)
        assert victims(actions) == victims(driver.engine.reconsider(actions)) == ["p"]

        driver.put(job("next", cpu="1", marks=EVICTABLE))
        assert driver.outcomes(901) == ["next rejected"]
        driver.delete(running)
        assert list(bindings(driver.run(902))) == ["g-0", "g-1"]

    def test_also_after_a_restart(self, pod):
        running = lend(reserving(), pod)
        waiting = [b.with_metadata(each, creationTimestamp="1970-01-01T00:00:00Z") for each in g.gang("g", 2)]

        assert victims(Driver(*nodes(2), running, *waiting, origin=900).run()) == ["p"]

    def test_also_for_a_lone_pod(self, pod):
        driver = Driver(*nodes(1), blocker("r1-n0", 1000, "1"), job("large", 5000))
        driver.run(120)
        running = lend(driver, b.with_spec(pod, **b.pod_spec("1")))

        driver.delete(blocker("r1-n0"))
        assert victims(driver.run(900) + driver.run(1300)) == ["p"]
        driver.delete(running)
        assert list(bindings(driver.run(1301))) == ["large"]


def test_a_borrower_has_the_time_that_it_asked_for_and_no_more():
    driver = reserving()
    lend(driver, job("p", 100))
    driver.delete(blocker("r1-n0"))

    assert not victims(driver.run(229))
    assert driver.engine.next_timer == 230
    assert victims(driver.run(230)) == ["p"]


def test_a_pod_that_overruns_on_room_of_its_own_is_not_evicted():
    driver = reserving(seconds=200)

    assert not victims(driver.run(201) + driver.run(5000))


def two_racks(*more, configuration=None):
    late, soon = (
        [blocker("r1-n0", 9000)],
        [blocker("r2-n0", 500), blocker("r2-n1", 700)],
    )
    driver = Driver(*nodes(2), *nodes(2, "r2"), *late, *soon, *more, configuration=configuration)
    driver.run()
    return driver


def test_a_reservation_goes_where_room_frees_soonest_and_the_next_gang_has_the_other_rack():
    driver = two_racks(*g.gang("a", 2, topology=g.within(1)), *g.gang("b", 2, topology=g.within(1)))
    assert driver.engine.expected_start(driver.record("a-0"), 0) == (700, ["r2-n0", "r2-n1"], False)

    driver.run(120)

    assert driver.engine.expected_start(driver.record("a-0"), 120) == (700, ["r2-n0", "r2-n1"], True)
    assert driver.engine.expected_start(driver.record("b-0"), 120) == (9000, ["r1-n0", "r1-n1"], True)


def test_the_number_of_reservations_is_bounded():
    one = configured(pluginConfig=[{"name": "Backfill", "args": {"maxReservations": 1}}])
    driver = two_racks(*g.gang("a", 2, topology=g.within(1)), *g.gang("b", 2, topology=g.within(1)), configuration=one)

    driver.run(120)

    assert held_nodes(driver) == ["r2-n0", "r2-n1"]


def test_a_reservation_moves_when_a_more_important_pod_settles_on_it():
    driver = two_racks(*g.gang("a", 2, topology=g.within(1)))
    driver.run(120)

    driver.delete(blocker("r2-n0"))
    driver.put(b.running("urgent", "r2-n0", "4", priority=1))
    driver.run(130)

    assert held_nodes(driver) == ["r1-n0", "r1-n1"]


def test_a_large_lone_pod_is_not_starved_and_the_others_are_told():
    machine, small = g.racked("n", resources={GPU: "8"}), b.running("small", "n", resources={GPU: "1"})
    driver = Driver(machine, small, b.pod("large", resources={GPU: "8"}))
    driver.run()
    driver.run(120)

    driver.put(b.pod("next", resources={GPU: "1"}))
    assert "had room held for pod default/large" in next(a.message for a in driver.run(121) if type(a) is Reject)
    driver.delete(small)
    assert list(bindings(driver.run(130))) == ["large"]


@pytest.mark.parametrize(
    ("in_the_way", "waiting"),
    [
        pytest.param("Job", b.pod("p", "4"), id="a pod that is no batch work"),
        pytest.param("ReplicaSet", job("p", 60), id="a pod that would wait for a service to end"),
    ],
)
def test_no_node_is_closed_for(in_the_way, waiting):
    owner = {"kind": in_the_way, "name": "o", "controller": True}
    driver = Driver(*nodes(1), b.with_metadata(b.running("old", "r1-n0", "1"), ownerReferences=[owner]), waiting)

    driver.run(1000)

    assert held_nodes(driver) == []


class TestBatchOrder:
    def first_after(self, *arrivals):
        driver = Driver(*nodes(1), blocker("r1-n0"), configuration=preset_configuration("batch"))
        for moment, pod in arrivals:
            driver.now = moment
            driver.put(pod)
            driver.run()
        driver.delete(blocker("r1-n0"))
        return list(bindings(driver.run(driver.now + 200)))

    def test_short_work_goes_first(self):
        assert self.first_after((0, job("long", 36000)), (1000, job("short", 600))) == ["short"]

    def test_until_long_work_has_waited_long(self):
        assert self.first_after((0, job("long", 36000)), (20000, job("short", 600))) == ["long"]

    def test_a_wait_of_many_days_outweighs_any_run_time(self):
        assert self.first_after((0, job("endless", 10**8)), (6 * 86400, job("short", 60))) == ["endless"]

    def test_priority_comes_before_both(self):
        important = job("important", 36000, priority=1, preemptionPolicy="Never")
        assert self.first_after((0, job("short", 60)), (1000, important)) == ["important"]

    def test_without_run_times_equals_go_by_age(self):
        assert self.first_after(*((n, job(f"p{n}")) for n in range(10))) == ["p0"]


@pytest.mark.parametrize("seconds", [None, 600])
def test_batch_opens_nodes_rack_by_rack_so_that_others_stay_whole(seconds):
    machines = [each for rack in ("r1", "r2", "r3") for each in nodes(4, rack)]
    driver = Driver(*machines, *(job(f"p{n}", seconds) for n in range(4)), configuration=preset_configuration("batch"))

    assert len({each.node.partition("-")[0] for each in bindings(driver.run()).values()}) == 1


class TestInQueues:
    def reserving(self, quota, *more):
        """A gang of team a needs both nodes, and team b has a pod on one."""
        old = marked(q.work("b-old", 1, "n0"), 1000)
        driver = Driver(q.ANY, *q.nodes(8, 8), *q.team("a", quota, ""), *q.team("b", 16, ""), old, *more)
        driver.run()
        driver.run(120)
        return driver

    def test_work_that_its_queue_would_not_admit_reserves_nothing(self):
        assert held_nodes(self.reserving(15, *q.gang("a-large", 2, 8))) == []

    def test_a_short_job_borrows_although_its_like_must_wait(self):
        driver = self.reserving(16, *q.gang("a-large", 2, 8))
        assert held_nodes(driver) == ["n0", "n1"]

        driver.put(marked(q.work("b-long", 1), 5000), marked(q.work("b-short", 1), 15))

        assert list(bindings(driver.run(130))) == ["b-short"]

    def test_a_reservation_ends_when_its_quota_is_gone(self):
        driver = self.reserving(16, *q.gang("a-large", 2, 8))

        driver.put(*q.team("a", 8, ""), q.work("b-next", 8))

        assert list(bindings(driver.run(130))) == ["b-next"]
        assert held_nodes(driver) == []

    def test_a_large_lone_pod_reserves(self):
        other = marked(q.work("b-other", 1, "n1"), 500)

        assert held_nodes(self.reserving(16, other, q.work("a-large", 8), q.work("a-second", 8))) == ["n1"]

    def test_a_borrower_from_another_queue_is_recalled(self):
        driver = self.reserving(16, *q.gang("a-large", 2, 8))
        lend(driver, marked(q.work("b-short", 1), 15))

        driver.delete(marked(q.work("b-old", 1, "n0")))
        actions = driver.run(200)

        assert victims(actions) == victims(driver.engine.reconsider(actions)) == ["b-short"]
