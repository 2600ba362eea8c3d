"""Gangs with Kueue's annotations, as their members and their owners' statuses arrive one by one."""

from tests.engine.driver import Driver
from tests.engine.gangs import bindings, nodes
from tests.support import builders as b
from tests.support.gang_builders import KUEUE, RACK, kueue_job

IN_A_RACK = {f"{KUEUE}podset-required-topology": RACK}
JOB = b.with_spec(kueue_job(3, 0, podset_required_topology=RACK), completions=5)


def member(rank, annotations=IN_A_RACK, owner=("batch/v1", "Job"), **spec):
    owners = [{"apiVersion": owner[0], "kind": owner[1], "name": "train", "controller": True}]
    made = b.pod(f"train-{rank}", "4", **spec)
    return b.with_metadata(made, uid=f"uid-{rank}", annotations=annotations, ownerReferences=owners)


def admitted(rank, **spec):
    return member(rank, IN_A_RACK | {f"{KUEUE}workload": "w"}, **spec)


def test_the_last_wave_goes_once_the_status_shows_that_it_is_the_last():
    driver = Driver(*nodes(3), JOB, member(3), member(4))
    assert driver.outcomes(at=5) == ["train-3 rejected", "train-4 rejected"]
    driver.put(JOB | {"status": {"succeeded": 3, "completedIndexes": "0-2"}})
    assert sorted(bindings(driver.run(at=6))) == ["train-3", "train-4"]


def test_pods_whose_gates_are_lifted_in_batches_are_bound_together():
    gated = [admitted(rank, schedulingGates=[{"name": f"{KUEUE}topology"}]) for rank in range(3)]
    driver = Driver(*nodes(3), JOB, *gated, admitted(0))
    assert not bindings(driver.run(at=1))
    driver.put(admitted(1), admitted(2))
    assert len(bindings(driver.run())) == 3


def test_they_do_not_wait_long_for_one_that_stays_gated():
    driver = Driver(
        *nodes(3), JOB, admitted(0), admitted(1), admitted(2, schedulingGates=[{"name": f"{KUEUE}topology"}])
    )
    assert not bindings(driver.run())
    assert sorted(bindings(driver.run(at=2))) == ["train-0", "train-1"]


def test_the_first_pod_of_an_owner_that_cannot_be_read_leaves_room_for_the_next():
    labels = {"training.kubeflow.org/job-name": "train", "training.kubeflow.org/replica-type": "worker"}
    first, second = (member(rank, owner=("kubeflow.org/v1", "PyTorchJob"), labels=labels) for rank in range(2))
    driver = Driver(*nodes(1, "r1"), *nodes(2, "r2"), first)
    assert list(bindings(driver.run(at=5))) == ["train-0"]
    driver.put(second)
    assert list(bindings(driver.run(at=10))) == ["train-1"]
