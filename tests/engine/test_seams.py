"""What the engine's seams promise to whatever is built on them: allocations, the undo log and victim policies."""

from dataclasses import dataclass

import pytest

from moorage.framework.pacing import finish
from moorage.framework.preemption.policy import VictimPolicy, policy_for
from moorage.framework.preemption.victims import VictimSearch
from tests.engine.driver import Driver
from tests.support import builders as b


class TestAllocations:
    @pytest.fixture
    def driver(self):
        """Two claims, and one volume, which the first pod has been given."""
        storage = (
            b.storage_class(provisioner="kubernetes.io/no-provisioner"),
            b.volume("only"),
            b.claim("x"),
            b.claim("y"),
        )
        driver = Driver(b.node("n"), *storage, b.pod("first", claims=["x"]), b.pod("second", claims=["y"]))
        assert driver.outcomes() == ["first on n", "second rejected"]
        return driver

    @staticmethod
    def second_fits(driver):
        return driver.engine.profile_for("").judge(driver.record("second")).passes(0)

    def test_unplacing_frees_them_and_a_rollback_takes_them_again(self, driver):
        with driver.engine.cluster.trial():
            driver.engine.cluster.unplace(driver.record("first"))
            assert self.second_fits(driver)
        assert not self.second_fits(driver)

    def test_those_of_a_bound_pod_outlast_it(self, driver):
        driver.put(b.pod("first", claims=["x"], nodeName="n"))
        driver.delete(b.pod("first"))
        assert not self.second_fits(driver)


def test_a_callers_own_changes_roll_back_with_the_trial_that_encloses_them():
    cluster, undone = Driver().engine.cluster, []
    with cluster.trial():
        with cluster.trial() as inner:
            cluster.on_rollback(lambda: undone.append("first"))
            inner.commit()
        cluster.on_rollback(lambda: undone.append("second"))
        assert undone == []
    assert undone == ["second", "first"]


@dataclass(frozen=True)
class Borrowers(VictimPolicy):
    def allows(self, pod):
        return pod.name == "borrower"


def test_a_policy_chooses_the_victims_and_another_policys_failure_is_not_held_against_it():
    running = b.running("owner", "a", "4"), b.running("borrower", "b", "4", priority=5)
    driver = Driver(b.node("a"), b.node("b"), *running, b.pod("p", "4"))
    pod = driver.record("p")
    judge = driver.engine.profile_for("").judge(pod)

    def victims(policy):
        found = finish(VictimSearch(driver.engine.cluster, judge, judge.diagnose(), policy).run(100, 1))
        return [victim.name for candidate in found.candidates for victim in candidate.victims]

    assert victims(policy_for([pod])) == []
    assert victims(Borrowers(below=2**31)) == ["borrower"]
