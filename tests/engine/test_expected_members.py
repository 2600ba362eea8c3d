"""The workers that a leader is still to get: how many they are, what they are like, and whom they evict."""

import pytest

from moorage.api.gangs import lws
from tests.engine import gangs as g
from tests.engine.driver import Driver, with_gang_args
from tests.engine.gangs import bindings, held_nodes, nodes, occupants
from tests.support import builders as b

GPU_TOLERATION = {"key": b.GPU, "operator": "Exists", "effect": "NoSchedule"}
POOL = {"key": "pool", "operator": "Exists"}


def sized(pod, size):
    return b.with_metadata(pod, annotations={lws.SIZE: str(size)})


def with_templates(worker, leader=None, size=2):
    made = g.leader_worker_set("s", size)
    made["spec"]["leaderWorkerTemplate"] |= {"workerTemplate": {"spec": worker}}
    made["spec"]["leaderWorkerTemplate"] |= {"leaderTemplate": {"spec": leader}} if leader else {}
    return made


def leaving(pod):
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    status = pod["status"] | {"conditions": [condition]}
    return b.with_metadata(pod, deletionTimestamp="2026-01-01T00:00:00Z") | {"status": status}


def started(pod, year):
    return pod | {"status": {"startTime": f"{year}-01-01T00:00:00Z"}}


class TestSize:
    RUNNING = [sized(g.lws_pod("s", rank, nodeName=f"r1-n{rank + 2}", priority=9), 2) for rank in range(2)]

    @pytest.mark.parametrize("restarts", [False, True])
    def test_raising_it_evicts_nobody_for_an_old_group(self, restarts):
        driver = Driver(*nodes(4), *occupants(2), g.leader_worker_set("s", 4 if restarts else 2), *self.RUNNING)
        driver.put(g.leader_worker_set("s", 4))
        assert driver.outcomes(at=1000) == []
        assert held_nodes(driver) == []

    def test_the_leader_that_replaces_the_old_one_has_the_new_size(self):
        driver = Driver(*nodes(4), g.leader_worker_set("s", 4), *self.RUNNING)
        driver.delete(self.RUNNING[1])
        driver.put(b.with_metadata(sized(g.lws_pod("s", 0), 4), uid="new"))
        assert list(bindings(driver.run())) == ["s-0"]
        assert len(held_nodes(driver)) == 3

    def test_lowering_it_does_not_bind_an_old_group_in_part(self):
        members = [sized(g.lws_pod("s", rank), 3) for rank in range(3)]
        driver = Driver(*nodes(2), g.leader_worker_set("s", 2, startupPolicy="LeaderCreated"), *members)
        assert not bindings(driver.run(at=5))

    def test_a_lost_worker_is_expected_back_as_it_was_and_not_as_the_template_is_now(self):
        driver = Driver(*nodes(4), *occupants(2), g.leader_worker_set("s", 2, cpu="64"), *self.RUNNING)
        driver.delete(self.RUNNING[1])
        assert driver.outcomes() == []
        assert held_nodes(driver) == ["r1-n3"]


class TestVeryLargeGroups:
    def test_one_that_the_cluster_could_never_hold_is_told_so_and_gets_few_stand_ins(self):
        driver = Driver(*nodes(3), g.leader_worker_set("s", 100_000), g.lws_pod("s", 0))
        [told] = driver.run(at=5)
        assert "needs room for 99999 pods that are yet to come; the nodes would hold 3 if they were" in told.message
        assert len(driver.record("s-0").gang.seats) < 1000

    def test_it_lands_when_nodes_come(self):
        driver = Driver(*nodes(3), g.leader_worker_set("s", 600, cpu="40m"), g.lws_pod("s", 0, "40m"))
        assert not bindings(driver.run(at=5))
        driver.put(*nodes(6))
        assert list(bindings(driver.run(at=20))) == ["s-0"]
        assert sum(map(len, driver.engine.cluster.holds.values())) == 599

    def test_its_leader_may_go_alone(self):
        documents = *nodes(1), g.leader_worker_set("s", 600), g.lws_pod("s", 0)
        driver = Driver(*documents, configuration=with_gang_args(leaderAloneAfter="30s"))
        assert list(bindings(driver.run(at=5) + driver.run(at=30))) == ["s-0"]


def gpu_spec(**fields):
    return b.pod_spec("1", resources={b.GPU: 1}, **fields)


def with_sidecar(spec):
    return spec | {"containers": [*spec["containers"], {"name": "proxy", "resources": {"requests": {"cpu": "1"}}}]}


WHOLE, TOLERANT = b.pod_spec("4"), b.pod_spec("4", tolerations=[POOL])
LIMITS_ONLY = {"containers": [{"name": "main", "resources": {"limits": {"cpu": "4"}}}]}
PLAIN, SMALL, TAINTED, GOLD = {}, {"cpu": "3"}, {"taints": [b.taint("pool")]}, {"labels": {"tier": "gold"}}
OPEN_GPUS = {"resources": {b.GPU: 1}}
GPUS = OPEN_GPUS | {"taints": [b.taint(b.GPU)]}
# The workers' template, the leader's, the leader as admitted, the nodes, and which of them may hold the worker.
ADMISSION = {
    "a toleration": (WHOLE, None, TOLERANT, [TAINTED, TAINTED], "ab"),
    "not the leader's own toleration": (WHOLE, TOLERANT, TOLERANT, [TAINTED, TAINTED], ""),
    "the GPU's toleration": (gpu_spec(), None, gpu_spec(tolerations=[GPU_TOLERATION]), [GPUS, GPUS], "ab"),
    "the same for a leader without GPUs": (gpu_spec(), b.pod_spec("1"), b.pod_spec("1"), [PLAIN, GPUS], "b"),
    "but not where the leader shows that it is off": (gpu_spec(), None, gpu_spec(), [OPEN_GPUS, GPUS], ""),
    "a namespace's node selector": (WHOLE, None, WHOLE | {"nodeSelector": {"tier": "gold"}}, [PLAIN, GOLD], ""),
    "not the leader's node": (WHOLE, None, WHOLE | {"nodeSelector": {b.HOSTNAME: "a"}}, [PLAIN, PLAIN], "b"),
    "a sidecar": (b.pod_spec("3"), None, with_sidecar(b.pod_spec("3")), [PLAIN, SMALL], ""),
    "a runtime's overhead": (b.pod_spec("3"), None, b.pod_spec("3", overhead={"cpu": "1"}), [PLAIN, SMALL], ""),
    "a default request": (b.pod_spec(), None, WHOLE, [PLAIN, SMALL], ""),
    "requests that follow from limits": (LIMITS_ONLY, WHOLE, WHOLE, [PLAIN, SMALL], ""),
}


@pytest.mark.parametrize(("worker", "asked", "admitted", "fields", "allowed"), ADMISSION.values(), ids=list(ADMISSION))
def test_workers_get_what_admission_gave_their_leader(worker, asked, admitted, fields, allowed):
    hosts = [b.node(name, **each) for name, each in zip("ab", fields, strict=True)]
    driver = Driver(*hosts, with_templates(worker, asked), g.lws_pod("s", 0) | {"spec": admitted})
    assert list(bindings(driver.run())) == (["s-0"] if allowed else [])
    assert len(held_nodes(driver)) == bool(allowed)
    assert set(held_nodes(driver)) <= set(allowed)


class TestAfterARestart:
    SET, LEADER = g.leader_worker_set("s", 3), g.lws_pod("s", 0, "1", priority=9)
    OLD = [started(each, 2024) for each in occupants(2)]
    YOUNG = [started(each, 2025) for each in occupants(4)[2:]]

    def restarted(self, *old):
        leader = self.LEADER | {"status": {"nominatedNodeName": "small"}}
        return Driver(*nodes(4), g.racked("small", "1"), *old, *self.YOUNG, self.SET, leader)

    def test_victims_that_are_still_leaving_suffice(self):
        driver = self.restarted(*map(leaving, self.OLD))
        assert driver.outcomes() == ["s-0 rejected"]
        assert held_nodes(driver) == ["r1-n0", "r1-n1", "small"]
        driver.delete(*self.OLD)
        assert list(bindings(driver.run())) == ["s-0"]

    def test_only_what_still_lacks_is_evicted(self):
        driver = self.restarted(leaving(self.OLD[0]), self.OLD[1])
        [victims] = [each.victims for each in driver.run() if hasattr(each, "victims")]
        assert len(victims) == 1
        assert "r1-n0" in held_nodes(driver)
