"""From a pod's being given a node until it is seen there: assuming, preempting and Permit."""

import pytest

from moorage.engine.events import AttemptFailed, PreemptionFailed
from moorage.framework.plugin import Plugin, Refusal, Wait
from tests.engine.driver import Driver
from tests.support import builders as b
from tests.support.builders import node, pod, with_metadata, with_spec

A = pod("a", "4")
VICTIM = pod("victim", "4", nodeName="n")
LOCAL = b.storage_class(provisioner="kubernetes.io/no-provisioner")


@pytest.fixture
def assumed():
    driver = Driver(node("n"), A, pod("b", "4"))
    assert driver.outcomes() == ["a on n", "b rejected"]
    return driver


def test_an_assumed_pod_keeps_its_room_for_ever(assumed):
    assert assumed.outcomes(at=100_000) == ["b rejected"]


def test_a_confirmed_pod_is_counted_once(assumed):
    assumed.put(with_spec(A, nodeName="n"), node("n", "8"))
    assert assumed.outcomes() == ["b on n"]


STARTED = {"status": {"startTime": "2025-01-01T00:00:00Z"}}
ALLOTTED = {"containerStatuses": [{"name": A["spec"]["containers"][0]["name"], "allocatedResources": {"cpu": "5"}}]}
ALLOTTED["containerStatuses"][0]["resources"] = {"requests": {"cpu": "5"}}
ECHOES = {
    "nothing": A,
    "a label": with_metadata(A, labels={"zone": "a"}),
    "an owner": with_metadata(A, ownerReferences=[{"kind": "DaemonSet", "name": "agent", "controller": True}]),
    "a deletion": with_metadata(A, deletionTimestamp="2025-01-01T00:00:00Z"),
    "a request": with_spec(A, containers=pod("a", "1")["spec"]["containers"]),
    "a start": A | STARTED,
    "a resize": A | {"status": ALLOTTED},
}


@pytest.mark.parametrize("echo", ECHOES.values(), ids=list(ECHOES))
def test_whatever_else_comes_with_the_news_of_a_bind_counts(assumed, echo):
    def seen(driver):
        a = driver.record("a")
        return a.node, a.source, a.label_group.labels, a.is_terminating, a.owner, a.traits.demand, a.started

    assumed.put(bound := with_spec(echo, nodeName="n"))
    assert seen(assumed) == seen(Driver(node("n"), bound))


def test_a_failed_bind_frees_the_room(assumed):
    assumed.engine.handle(AttemptFailed(assumed.record("a"), "refused"))
    assert assumed.outcomes() == ["a failed", "b on n"]


@pytest.mark.parametrize("failure_first", [True, False])
def test_the_watch_outranks_a_reported_failure(assumed, failure_first):
    failure = AttemptFailed(assumed.record("a"), "already bound")
    if failure_first:
        assumed.engine.handle(failure)
    assumed.put(with_spec(A, nodeName="n"))
    assumed.engine.handle(failure)
    assert assumed.outcomes(at=20) == []


def test_a_pod_bound_elsewhere_frees_its_assumed_room(assumed):
    assumed.put(with_spec(A, nodeName="m"))
    assert assumed.outcomes() == ["b on n"]


def test_news_of_a_pod_does_not_touch_its_namesake():
    driver = Driver(node("n"), with_metadata(A, uid="1"))
    driver.run()
    first = driver.record("a")
    driver.put(with_metadata(A, uid="2"))
    assert driver.outcomes() == ["a on n"]
    driver.engine.handle(AttemptFailed(first, "not found"))
    driver.delete(with_metadata(A, uid="1"))
    driver.put(pod("b", "4"))
    assert driver.outcomes() == ["b rejected"]


def test_a_change_made_while_assumed_counts_after_a_failed_bind():
    driver = Driver(node("n"), A)
    driver.run()
    driver.put(with_spec(A, tolerations=[{"operator": "Exists"}]), node("n", taints=[b.taint("special")]))
    driver.engine.handle(AttemptFailed(driver.record("a"), "refused"))
    assert driver.outcomes() == ["a failed"]
    assert driver.outcomes(at=1) == ["a on n"]


def test_a_volume_stays_taken_when_its_claim_is_seen_bound_before_it_is():
    driver = Driver(node("n"), LOCAL, b.volume("v"), b.claim("x"), b.claim("y"), pod("a", claims=["x"]))
    assert driver.outcomes() == ["a on n"]
    driver.put(b.claim("x", volume="v"), pod("b", claims=["y"]))
    assert driver.outcomes() == ["b rejected"]


def test_a_shared_claim_keeps_its_volume_until_every_pod_has_let_go():
    sharers = [pod(name, claims=["x"]) for name in "ab"]
    driver = Driver(node("n"), LOCAL, b.volume("v"), b.claim("x"), b.claim("y"), *sharers, pod("c", claims=["y"]))
    assert driver.outcomes() == ["a on n", "b on n", "c rejected"]
    driver.delete(sharers[0])
    assert "c on n" not in driver.outcomes()
    driver.delete(sharers[1])
    assert driver.outcomes() == ["c on n"]


@pytest.fixture
def preempting():
    driver = Driver(node("n"), VICTIM, pod("p", "4", priority=10))
    assert driver.outcomes() == ["p rejected", "p evicts [victim] from n"]
    return driver


def test_the_preemptor_goes_first_when_its_victim_is_gone(preempting):
    preempting.put(pod("equal", "4", priority=10))
    preempting.delete(VICTIM)
    assert preempting.outcomes() == ["p on n", "equal rejected"]


def test_it_does_not_preempt_again_while_its_victim_terminates(preempting):
    preempting.put(with_metadata(VICTIM, deletionTimestamp="2025-01-01T00:00:00Z"))
    assert set(preempting.outcomes() + preempting.outcomes(at=300)) == {"p rejected"}
    assert preempting.record("p").held_on == "n"


def test_a_more_important_pod_takes_the_nomination(preempting):
    preempting.put(pod("top", "4", priority=20))
    assert "p loses its nomination" in preempting.outcomes()
    preempting.delete(VICTIM)
    assert preempting.outcomes()[0] == "top on n"


def test_a_failed_preemption_is_repeated_after_back_off(preempting):
    preempting.engine.handle(PreemptionFailed(preempting.record("p"), ["default/victim"]))
    assert preempting.outcomes(at=0.9) == []
    assert preempting.outcomes(at=1) == ["p rejected", "p evicts [victim] from n"]


def test_a_victim_that_is_leaving_all_the_same_is_not_evicted_again(preempting):
    preempting.put(with_metadata(VICTIM, deletionTimestamp="2025-01-01T00:00:00Z"))
    preempting.engine.handle(PreemptionFailed(preempting.record("p"), ["default/victim"]))
    assert preempting.outcomes(at=1) == ["p rejected"]


HOLDER = {**pod("holder", "4", priority=10, schedulerName="other"), "status": {"nominatedNodeName": "n"}}


@pytest.mark.parametrize(("priority", "expected"), [(9, "p rejected"), (10, "p rejected"), (11, "p on n")])
def test_a_hold_counts_against_its_own_priority_and_below(priority, expected):
    assert Driver(node("n"), HOLDER, pod("p", "1", priority=priority)).outcomes() == [expected]


def test_the_end_of_a_hold_wakes_those_that_it_kept_out():
    driver = Driver(node("n"), HOLDER, pod("p", "1"))
    driver.run()
    driver.put({**HOLDER, "status": {}})
    assert driver.outcomes() == ["p on n"]


class Pairs(Plugin):
    """Pods named `pair-...` wait for each other, and the pod `banned` is refused."""

    def __init__(self, args):
        self.reserved = set()

    def reserve(self, pod, node):
        self.reserved.add(pod.name)

    def unreserve(self, pod, node):
        self.reserved.discard(pod.name)

    def permit(self, pod, node):
        if pod.name == "banned":
            return Refusal("it is banned")
        alone = sum(name.startswith("pair") for name in self.reserved) < 2
        return Wait(30) if pod.name.startswith("pair") and alone else None


@pytest.fixture
def waiting():
    driver = Driver(node("n"), pod("pair-1", "3"), plugins=[Pairs])
    assert driver.outcomes() == []
    return driver


def test_a_waiting_pod_is_bound_when_permitted(waiting):
    waiting.put(pod("pair-2", "1"))
    assert sorted(waiting.outcomes(at=29)) == ["pair-1 on n", "pair-2 on n"]
    assert waiting.outcomes(at=1000) == []


def test_a_waiting_pod_keeps_its_room_until_the_first_deadline(waiting):
    waiting.put(pod("big", "2"), pod("small"))
    assert waiting.outcomes(at=29) == ["big rejected", "small on n"]
    assert waiting.outcomes(at=30) == ["pair-1 rejected", "big on n"]


def test_a_deleted_waiter_is_unreserved(waiting):
    waiting.delete(pod("pair-1"))
    waiting.put(pod("pair-2", "4"))
    assert waiting.outcomes() == []


def test_a_refused_pod_gives_back_its_room():
    driver = Driver(node("n"), pod("banned", "4"), pod("p", "4"), plugins=[Pairs])
    assert driver.outcomes() == ["banned rejected", "p on n"]


def test_a_waiting_victim_is_refused_not_deleted_and_the_preemptor_follows_at_once(waiting):
    waiting.put(pod("p", "4", priority=10))
    assert waiting.outcomes() == ["p rejected", "pair-1 rejected", "p evicts [] from n", "p on n"]


def test_an_attachment_counts_when_its_volume_is_seen_later():
    driver = Driver(node("n"), b.storage_class(), b.csi_node("n", 1), b.attachment("v", "n"), b.claim("x"))
    first = pod("a", claims=["x"])
    driver.put(first)
    assert driver.engine.examine(b.typed(first))[1] == "n"
    driver.put(b.volume("v", claimRef={"namespace": "default", "name": "theirs"}))
    assert driver.outcomes() == ["a rejected"]
