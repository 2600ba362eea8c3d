"""A change wakes the parked pods that it could help, at once, and no others."""

import pytest

from moorage.engine.actions import Preempt
from moorage.engine.units import Stage
from tests.engine import gangs as g
from tests.engine.driver import Driver
from tests.support import builders as b
from tests.support.builders import attracted_to, node, pod, repelled_by, term

N, TAINTED = node("n"), node("n", taints=[b.taint("special")])
FULL = pod("full", "4", nodeName="n")
WEB, DB = (pod(app, labels={"app": app}, nodeName="n") for app in ("web", "db"))
LONER = pod("loner", nodeName="n", affinity=repelled_by(term("web")))
LISTENER = pod("listener", host_port=80, nodeName="n")
ELSEWHERE = pod("elsewhere", labels={"app": "web"}, nodeName="m")
CORDONED = node("m", zone="b", unschedulable=True)
LOCAL = b.storage_class(provisioner="kubernetes.io/no-provisioner")
USER = pod("user", claims=["theirs"], nodeName="n")
SMALL, CLAIMANT = pod("p", "1"), pod("p", claims=["data"])
SPREADER = pod("p", labels={"app": "web"}, topologySpreadConstraints=[b.spread("web")])


def gone(document):
    return lambda driver: driver.delete(document)


def put(document):
    return lambda driver: driver.put(document)


# The objects, among them the pod `p` that fits nowhere, and the changes. Only the last one lets it onto `n`.
HELPS = {
    "the first node": ([SMALL], [put(N)]),
    "a node that grows": ([node("n", "500m"), SMALL], [put(N)]),
    "a taint that goes": ([TAINTED, SMALL], [put(N)]),
    "an uncordon": ([node("n", unschedulable=True), SMALL], [put(N)]),
    "a node's new label": ([N, pod("p", nodeSelector={"a": "b"})], [put(node("n", labels={"a": "b"}))]),
    "its own new toleration": ([TAINTED, SMALL], [put(pod("p", "1", tolerations=[{"operator": "Exists"}]))]),
    "a pod that leaves": ([N, FULL, SMALL], [gone(FULL)]),
    "a pod that finishes": ([N, FULL, SMALL], [put({**FULL, "status": {"phase": "Succeeded"}})]),
    "a pod that shrinks": ([N, FULL, SMALL], [put(pod("full", "1", nodeName="n"))]),
    "a port that is freed": ([N, LISTENER, pod("p", host_port=80)], [gone(LISTENER)]),
    "a pod that it is drawn to": ([N, pod("p", affinity=attracted_to(term("web")))], [put(WEB)]),
    "a relabelled pod": (
        [N, WEB, pod("p", affinity=repelled_by(term("web")))],
        [put(b.with_metadata(WEB, labels={}))],
    ),
    "the end of another's anti-affinity": ([N, LONER, pod("p", labels={"app": "web"})], [gone(LONER)]),
    "a pod that one of several terms avoids": (
        [N, DB, pod("p", affinity=repelled_by(term("web"), term("db")))],
        [gone(DB)],
    ),
    "the last of its own kind leaving": (
        [N, CORDONED, ELSEWHERE, pod("p", labels={"app": "web"}, affinity=attracted_to(term("web")))],
        [gone(ELSEWHERE)],
    ),
    "another zone catching up": ([node("n", zone="a"), CORDONED, WEB, SPREADER], [put(ELSEWHERE)]),
    "an empty zone going away": ([node("n", zone="a"), CORDONED, WEB, SPREADER], [gone(CORDONED)]),
    "a namespace's labels": (
        [N, WEB, pod("p", affinity=attracted_to(term("web", namespaceSelector={"matchLabels": {"a": "b"}})))],
        [put(b.namespace("default", {"a": "b"}))],
    ),
    "its claim": ([N, b.storage_class(), CLAIMANT], [put(b.claim("data"))]),
    "a volume": ([N, LOCAL, b.claim("data"), CLAIMANT], [put(b.volume("v"))]),
    "a higher attachment limit": (
        [N, b.storage_class(), b.csi_node("n", 0), b.claim("data"), CLAIMANT],
        [put(b.csi_node("n", 1))],
    ),
    "another's claim that no longer counts as attached": (
        [N, b.storage_class(), b.csi_node("n", 1), b.claim("theirs"), USER, b.claim("data"), CLAIMANT],
        [gone(b.claim("theirs"))],
    ),
    "room on a node that was tainted when it was tried": ([TAINTED, FULL, SMALL], [put(N), gone(FULL)]),
    "room on a node that came later": ([FULL, SMALL], [put(N), gone(FULL)]),
    "a taint and then a label": (
        [TAINTED, pod("p", nodeSelector={"a": "b"})],
        [put(N), put(node("n", labels={"a": "b"}))],
    ),
    "a node that took over the row of one that was closed to it": (
        [CORDONED, N, FULL, SMALL],
        [gone(CORDONED), gone(FULL)],
    ),
    "a node and then its claim": ([b.storage_class(), CLAIMANT], [put(N), put(b.claim("data"))]),
    "its claim and then a node": ([b.storage_class(), CLAIMANT], [put(b.claim("data")), put(N)]),
}

IS_USELESS = {
    "a heartbeat": ([N, FULL, SMALL], put(b.with_metadata(N, resourceVersion="2"))),
    "a node that is too small": ([N, FULL, SMALL], put(node("m", "500m"))),
    "a tainted node": ([N, FULL, SMALL], put(node("m", taints=[b.taint("special")]))),
    "a pod that frees too little": ([N, FULL, WEB, SMALL], gone(WEB)),
    "a pod that leaves a tainted node": ([TAINTED, FULL, SMALL], gone(FULL)),
    "a pod that arrives": ([N, FULL, SMALL], put(WEB)),
    "a pod that it is not drawn to": ([N, pod("p", affinity=attracted_to(term("web")))], put(DB)),
    "a pod that it does not avoid": ([N, WEB, DB, pod("p", affinity=repelled_by(term("web")))], gone(DB)),
    "a label that it does not read": (
        [N, WEB, pod("p", affinity=repelled_by(term("web")))],
        put(node("n", labels={"a": "b"})),
    ),
    "an ending that leaves too little to evict": (
        [N, pod("big", "3", nodeName="n", priority=9), WEB, DB, pod("p", "2", priority=5)],
        gone(DB),
    ),
    "a volume, when it lacks CPU": ([N, FULL, SMALL], put(b.volume("v"))),
    "another's claim": ([N, CLAIMANT], put(b.claim("theirs"))),
    "its own status": ([N, FULL, SMALL], put({**SMALL, "status": {"conditions": [{"type": "PodScheduled"}]}})),
}


@pytest.mark.parametrize(("objects", "changes"), HELPS.values(), ids=HELPS)
def test_woken_by(objects, changes):
    driver = Driver(*objects)
    assert driver.outcomes() == ["p rejected"]
    for change in changes:
        assert "p on n" not in driver.outcomes()
        change(driver)
    assert driver.outcomes() == ["p on n"]


@pytest.mark.parametrize(("objects", "change"), IS_USELESS.values(), ids=IS_USELESS)
def test_not_woken_by(objects, change):
    driver = Driver(*objects)
    assert driver.outcomes() == ["p rejected"]
    change(driver)
    assert driver.outcomes() == []


def attempts(driver):
    return sum(count for (before, _), count in driver.engine.statistics().moves.items() if before is Stage.PARKED)


@pytest.mark.parametrize("freed", [1, 5])
def test_room_for_a_few_wakes_only_about_as_many_and_the_foremost_get_it(freed):
    waiting = [pod(f"p{number}", f"{3000 + number % 7}m", priority=-number) for number in range(40)]
    driver = Driver(*g.nodes(8), *g.occupants(8), *waiting)
    driver.run()
    driver.delete(*g.occupants(freed))
    assert list(g.bindings(driver.run(20))) == [f"p{number}" for number in range(freed)]
    assert attempts(driver) < 2 * freed


def test_those_that_were_passed_over_get_the_room_if_the_foremost_goes_away():
    driver = Driver(N, FULL, first := pod("first", "4"), pod("second", "4"))
    driver.run()
    driver.delete(FULL)
    driver.put(pod("tiny", "0", priority=1))
    assert list(g.bindings(driver.engine.step(20))) == ["tiny"]
    driver.delete(first)
    assert driver.outcomes(20) == ["second on n"]


def two_full_racks(priority=0):
    occupants = [b.running(f"{rack}-{n}", f"{rack}-n{n}", "4", priority=9) for rack in ("r1", "r2") for n in range(3)]
    members = g.gang("job", 3, topology=g.within(1), priority=priority)
    driver = Driver(*g.nodes(3), *g.nodes(3, "r2"), *occupants, pod("low", "0", nodeName="r1-n0"), *members)
    assert not g.bindings(driver.run(2))
    return driver, occupants


@pytest.mark.parametrize("priority", [0, 5], ids=["with no victims", "with victims that would not do"])
def test_a_gang_is_tried_again_only_when_a_domain_could_hold_it(priority):
    driver, occupants = two_full_racks(priority)
    for each in (*occupants[:2], *occupants[3:5]):
        driver.delete(each)
        driver.run(5)
    assert attempts(driver) == 0
    driver.delete(occupants[5])
    assert {each.node for each in g.bindings(driver.run(5)).values()} == {"r2-n0", "r2-n1", "r2-n2"}


def test_a_gang_that_still_does_not_fit_is_soon_told_the_new_figures():
    driver, occupants = two_full_racks()
    driver.delete(*occupants[:2])
    assert driver.run(5) == []
    assert driver.run(35)[0].message.count("has 2") == 1


LOW, NEIGHBOUR = pod("low", "4", nodeName="n"), pod("web", "4", labels={"app": "web"}, nodeName="m", priority=9)
FULL_ZONE = [node("n", zone="a"), node("m", zone="a"), LOW]
MIXED_GANG = [g.member("job", 0, nodeName="n"), g.member("job", 1, "0", nodeName="m", priority=9)]
SMALL_NODE = node("m", "500m", zone="a")

# The objects, among them `p`, which lacks room first of all, and the change that lets it preempt on `n`.
FOILS = {
    "a pod that it avoids": (
        [
            *FULL_ZONE,
            pod("high", "4", nodeName="m", priority=9),
            AVOIDED := b.with_spec(NEIGHBOUR, **b.pod_spec("0")),
            pod("p", "1", priority=5, affinity=repelled_by(term("web", b.ZONE))),
        ],
        gone(AVOIDED),
    ),
    "no pod that it is drawn to": (
        [*FULL_ZONE, pod("p", "4", priority=5, affinity=attracted_to(term("web", b.ZONE))), SMALL_NODE],
        put(NEIGHBOUR),
    ),
    "a volume's zone": (
        [
            node("n", zone="a"),
            LOW,
            b.storage_class(),
            b.with_metadata(b.volume("v"), labels={b.ZONE: "b"}),
            b.claim("data", volume="v"),
            pod("p", "1", priority=5, claims=["data"]),
        ],
        put(b.volume("v")),
    ),
    "a gang's minimum": (
        [N, SMALL_NODE, g.pod_group("job", 2), *MIXED_GANG, pod("p", "1", priority=5)],
        put(g.pod_group("job", 1)),
    ),
    "a gang's more important member": (
        [N, SMALL_NODE, g.pod_group("job", 2), *MIXED_GANG, pod("p", "1", priority=5)],
        gone(MIXED_GANG[1]),
    ),
    "a gang without a spare member": (
        [N, SMALL_NODE, g.pod_group("job", 2), *MIXED_GANG, pod("p", "1", priority=5)],
        put(g.member("job", 2, "0", nodeName="m", priority=9)),
    ),
    "a gang's minimum, for a gang": (
        [N, SMALL_NODE, g.pod_group("job", 2), *MIXED_GANG, *g.gang("p", 1, priority=5)],
        put(g.pod_group("job", 1)),
    ),
}


@pytest.mark.parametrize(("objects", "change"), FOILS.values(), ids=FOILS)
def test_a_failed_search_for_victims_is_made_again_when_what_foiled_it_changes(objects, change):
    driver = Driver(*objects)
    assert [each.split()[1] for each in driver.outcomes(2)] == ["rejected"]
    change(driver)
    assert [each.node for each in driver.run(20) if isinstance(each, Preempt)] == ["n"]
