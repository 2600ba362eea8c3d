"""What runs without the mark of an admission, as all does after an upgrade. Every amount is in GPUs."""

import pytest

from moorage.engine.actions import Bind, Preempt
from tests.engine.driver import Driver
from tests.engine.test_quota import ANY, QUEUE, nodes, team, work
from tests.support.builders import document, pod, pod_spec, with_metadata
from tests.support.gang_builders import GPU, bound

ADMITTED = {"moorage.dev/queue": "a"}
OWNER = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "uid-j", "controller": True}
JOB = document(
    "batch/v1", "Job", "j", "default", {QUEUE: "a"}, spec={"parallelism": 4, "template": {"spec": pod_spec()}}
)


def of_job(name, on=None, **spec):
    made = with_metadata(pod(name, resources={GPU: 8}, **spec), ownerReferences=[OWNER], uid=f"uid-{name}")
    return bound(made, on) if on else made


def decided(driver):
    """How many pods are bound, and the victims."""
    actions = driver.run()
    victims = {victim.name for each in actions if isinstance(each, Preempt) for victim in each.victims}
    return sum(isinstance(each, Bind) for each in actions), victims


def scheduler(*documents):
    return Driver(ANY, *documents, spares_inherited=True)


@pytest.mark.parametrize(
    ("marks", "victims"),
    [([{}, {}], set()), ([ADMITTED, {}], set()), ([ADMITTED, ADMITTED], {"j0", "j1"})],
    ids=["none marked", "one marked", "all marked"],
)
def test_only_work_whose_pods_were_all_admitted_is_reclaimed(marks, victims):
    pods = [with_metadata(of_job(f"j{n}", f"n{n}"), annotations=each) for n, each in enumerate(marks)]

    assert decided(scheduler(*nodes(8, 8), *team("a", 0), *team("b", 16), JOB, *pods, work("b1", 8))) == (0, victims)


def test_marking_a_running_pod_lets_it_be_reclaimed():
    driver = scheduler(*nodes(8), *team("a", 0), *team("b", 8), work("a1", 8, "n0"), work("b1", 8))
    assert decided(driver) == (0, set())

    driver.put(with_metadata(work("a1", 8, "n0"), annotations=ADMITTED))
    driver.now = 60

    assert decided(driver) == (0, {"a1"})


@pytest.mark.parametrize("queue", [{}, {"stopPolicy": "HoldAndDrain"}], ids=["open", "stopped"])
@pytest.mark.parametrize("queues_come_last", [False, True])
def test_a_job_that_ran_in_part_goes_on_pod_by_pod(queue, queues_come_last):
    queues, pods = team("a", 0, **queue), [of_job("j2"), of_job("j3"), of_job("j0", "n0"), of_job("j1", "n1")]

    driver = scheduler(*nodes(8, 8, 8), JOB, *(pods + queues if queues_come_last else queues + pods))

    assert decided(driver) == (1, set())


def test_priority_takes_one_pod_of_such_a_job_as_it_did_before():
    pods = [of_job(f"j{n}", f"n{n}") for n in range(4)]
    driver = scheduler(*nodes(8, 8, 8, 8), *team("a", 0), JOB, *pods, pod("urgent", resources={GPU: 8}, priority=1))

    _, victims = decided(driver)

    assert len(victims) == 1
