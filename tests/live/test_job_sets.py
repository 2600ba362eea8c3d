"""JobSets under the real `moorage run`. The tests stand in for the controllers; tests/differential runs them."""

import pytest

from moorage.sandbox.controlplane import ControlPlane
from tests.support.builders import with_spec
from tests.support.cluster import Cluster
from tests.support.job_sets import EXCLUSIVE, VERSION, dump_of, job_set, role
from tests.support.kubeflow import install_crd
from tests.support.live import ALONE, NAME, create, node_of, pod, wait_bound, wait_rejected
from tests.support.live_gangs import RACK, racks, wait_all_rejected, wait_landed

pytestmark = pytest.mark.cluster
OURS = {"schedulerName": NAME}


@pytest.fixture(scope="module")
def control_plane():
    """One of this file's own, because the CRD would stay in the shared one."""
    with ControlPlane() as plane:
        install_crd(Cluster(plane), "JobSet", VERSION)
        yield plane


def make(cluster, owner, *places, **spec):
    """A place is `ROLE-JOB-INDEX`. Returns the pods' names."""
    names = [f"run-{place}-p0" for place in places]
    for each in dump_of([owner], lambda name: name in names and "any")[1:]:
        meta = {key: each["metadata"][key] for key in ("name", "labels", "annotations") if key in each["metadata"]}
        cluster.create(with_spec(each | {"metadata": meta}, nodeName="", **spec))
    return names


def test_each_stage_is_bound_whole_and_waits_for_no_later_one(cluster, moorage):
    owner = job_set(role("w", 1, 2, pod=OURS), role("launcher", 2, after={"w": "Ready"}, pod=OURS))
    create(cluster, *racks(a=3), owner)
    moorage.start(ALONE)

    workers = make(cluster, owner, "w-0-0")
    wait_all_rejected(cluster, workers, "has 1 of the 2 pods")
    wait_landed(cluster, workers + make(cluster, owner, "w-1-0"))

    launchers = make(cluster, owner, "launcher-0-0", "launcher-0-1")
    wait_all_rejected(cluster, launchers, "needs 2 nodes")
    create(cluster, *racks(b=1))
    wait_landed(cluster, launchers)


def test_the_room_of_exclusive_jobs_is_held_for_their_followers(cluster, moorage):
    owner = job_set(role("a", 2, pod=OURS), role("b", 3, cpu="2", pod=OURS), annotations={EXCLUSIVE: RACK})
    create(cluster, *racks(a=2, b=1), owner)
    moorage.start(ALONE)

    leaders = make(cluster, owner, "a-0-0", "b-0-0")
    wait_all_rejected(cluster, leaders)
    cluster.create(racks(b=2)[1])
    wait_landed(cluster, leaders)
    cluster.create(pod("intruder", "4"))
    wait_rejected(cluster, "intruder", saying="room held for gang default/run")

    for leader, places in zip(leaders, (["a-0-1"], ["b-0-1", "b-0-2"]), strict=True):
        rack = node_of(cluster, leader)[0]
        names = make(cluster, owner, *places, nodeSelector={RACK: rack})
        assert {wait_bound(cluster, name)[0] for name in names} == {rack}
