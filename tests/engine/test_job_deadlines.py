"""A Job's own `activeDeadlineSeconds` is a limit on each of its pods."""

import pytest

from tests.engine import gangs as g
from tests.engine.driver import Driver
from tests.engine.gangs import bindings, nodes
from tests.engine.test_backfill import GUARDED, blocker, job, reserving
from tests.support import builders as b

OWNER = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "uid-j", "controller": True}


def owner(**spec):
    return b.document("batch/v1", "Job", "j", "default", spec={"template": {"spec": b.pod_spec()}, **spec})


def owned(pod):
    return b.with_metadata(pod, ownerReferences=[OWNER])


@pytest.mark.parametrize(("deadline", "borrowers"), [(300, {"p"}), (5000, set())])
def test_a_pod_borrows_if_its_job_ends_in_time(deadline, borrowers):
    driver = reserving(1000)
    driver.put(owner(activeDeadlineSeconds=deadline), owned(job("p", marks=GUARDED)))
    assert set(bindings(driver.run(130))) == borrowers


def test_the_job_may_be_seen_after_its_pod():
    driver = reserving(1000)
    driver.put(owned(job("p")))
    assert not bindings(driver.run(130))
    driver.put(owner(activeDeadlineSeconds=300))
    assert set(bindings(driver.run(131))) == {"p"}


@pytest.mark.parametrize(("edit", "borrowers"), [({"activeDeadlineSeconds": 1000}, {"p"}), ({}, set())])
def test_an_edit_moves_the_end_of_a_running_pod(edit, borrowers):
    driver = Driver(*nodes(2), owner(activeDeadlineSeconds=200), owned(blocker("r1-n0")), *g.gang("g", 2))
    driver.run(120)
    driver.put(owner(**edit), job("p", 500))
    assert set(bindings(driver.run(130))) == borrowers
