"""Carrying moves out, on a clock that the test moves."""

from datetime import UTC, datetime

import msgspec
import pytest

from moorage.api.errors import InputError
from moorage.engine.actions import Evict, MovesEnded, Reject
from moorage.engine.events import EvictionRefused, JournalFound
from moorage.engine.journal import Journal
from moorage.plugins.registry import Settings
from tests.engine import driver as by_hand
from tests.engine import gangs as g
from tests.engine import test_quota as q
from tests.engine.driver import configured
from tests.engine.gangs import bindings, held_nodes
from tests.support import builders as b

GPU = "nvidia.com/gpu"


class Driver(by_hand.Driver):
    """Its binds succeed, and it sees them at once."""

    def __init__(self, *documents, **options):
        self._pods, self.confirms = {}, True
        super().__init__(*documents, **options)

    def put(self, *documents):
        self._pods |= {each["metadata"]["name"]: each for each in documents if each["kind"] == "Pod"}
        super().put(*documents)

    def run(self, at=None):
        actions = super().run(at)
        if self.confirms and (nodes := nodes_in(actions)):
            self.put(*(b.with_spec(self._pods[name], nodeName=node) for name, node in nodes.items()))
            actions += self.run()
        return actions


def allowing(**args):
    return configured(pluginConfig=[{"name": "Moves", "args": {"after": "5m", **args}}])


def replica(name, node=None, cpu="1", at=0, **spec):
    """Its controller is the first letter of its name."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name[0], "uid": name[0], "controller": True}
    pod = b.pod(name, cpu, labels={"app": name[0], **spec.pop("labels", {})}, **spec)
    created = datetime.fromtimestamp(at, UTC).isoformat()
    pod = b.with_metadata(pod, uid=name, ownerReferences=[owner], creationTimestamp=created)
    return b.with_spec(pod, nodeName=node) if node else pod


def leaving(pod):
    return b.with_metadata(pod, deletionTimestamp="1970-01-01T00:05:00Z")


A, B = replica("a1", "r1-n0"), replica("b1", "r1-n1")
GANG = g.gang("g", 2, topology=g.within(1))
ELSEWHERE = [*g.nodes(1, "r2"), b.running("bare", "r2-n0", "2")]


def fragmented(*more, tenants=(A, B), **args):
    """Two small pods keep a gang from its rack, and the only other node has just the room for both."""
    driver = Driver(*g.nodes(2), *ELSEWHERE, *tenants, *GANG, *more, configuration=allowing(**args))
    assert not evicted(driver.run(0))
    return driver


def evicted(actions):
    return [
        f"{pod.name} to {node}"
        for each in actions
        if type(each) is Evict
        for pod, node in zip(each.pods, each.targets, strict=True)
    ]


def endings(actions):
    return [each.message for each in actions if type(each) is MovesEnded]


def nodes_in(actions):
    return {name: each.node for name, each in bindings(actions).items()}


def begun(*more, **args):
    """Also returns the first eviction, the pod that it is of, and the other one."""
    driver = fragmented(*more, **args)
    (evict,) = (each for each in driver.run(300) if type(each) is Evict)
    return driver, evict, *((A, B) if evict.pods[0].name == "a1" else (B, A))


def successor(pod, at=300):
    return replica(pod["metadata"]["name"][0] + "2", at=at)


def replace(driver, pod, at):
    driver.delete(pod)
    driver.put(successor(pod, at))
    return driver.run(at)


def test_nothing_moves_for_room_that_a_terminating_pod_is_about_to_leave_unless_that_is_stuck():
    going = b.running("going", "r3-n1", "4")
    driver = fragmented(*g.nodes(2, "r3"), b.running("bare-too", "r3-n0", "4"), going)
    driver.put(leaving(going), leaving(b.running("bare-too", "r3-n0", "4")))

    assert not evicted([*driver.run(300), *driver.run(1100)])
    assert evicted(driver.run(1500))


def test_nothing_moves_unless_the_configuration_allows_it():
    driver = Driver(*g.nodes(2), *ELSEWHERE, A, B, *GANG)

    assert not evicted([*driver.run(0), *driver.run(100_000)])


def test_a_gang_that_has_waited_gets_its_rack_one_move_at_a_time():
    driver = fragmented()
    assert not evicted(driver.run(290))
    assert driver.engine.next_timer <= 320

    actions = driver.run(320)
    (evict,) = (each for each in actions if type(each) is Evict)
    first, second = (A, B) if evict.pods[0].name == "a1" else (B, A)
    assert evict.message == "to make room for gang default/g, which has waited 320 s (move 1 of 2)"
    assert all("room is held for it while pods are moved" in each.message for each in actions if type(each) is Reject)

    driver.put(leaving(first), successor(first))
    actions = driver.run(321)
    assert (list(nodes_in(actions).values()), evicted(actions)) == (["r2-n0"], [])
    driver.delete(first)
    assert evicted(driver.run(322)) == [f"{second['metadata']['name']} to r2-n0"]

    actions = replace(driver, second, 323)
    assert sorted(nodes_in(actions).values()) == ["r1-n0", "r1-n1", "r2-n0"]
    assert endings(actions) == ["gang default/g has its room, after 2 pods were moved"]
    assert not held_nodes(driver)


def test_the_next_move_waits_until_the_replacement_is_seen_bound():
    driver, _, first, _ = begun()
    driver.confirms = False

    actions = replace(driver, first, 301)
    assert (list(nodes_in(actions).values()), evicted(actions)) == (["r2-n0"], [])

    driver.put(b.with_spec(successor(first), nodeName="r2-n0"))
    assert evicted(driver.run(302))


def test_no_newcomer_takes_a_target_or_the_freed_room():
    driver, _, first, _ = begun()
    driver.delete(first)
    driver.put(b.pod("newcomer", "1"))

    actions = driver.run(301)
    assert not bindings(actions)
    (message,) = (each.message for each in actions if type(each) is Reject and each.pod.name == "newcomer")
    assert "had room held for the replacement of pod default/" in message

    driver.put(successor(first))
    assert list(nodes_in(driver.run(302)).values()) == ["r2-n0"]


def test_a_replacement_goes_to_its_target_though_a_better_node_has_come():
    driver, _, first, _ = begun()
    driver.put(g.racked("roomy", "3", rack="r3"))

    assert list(nodes_in(replace(driver, first, 301)).values()) == ["r2-n0"]


@pytest.mark.parametrize(
    "tenant",
    [
        replica("a1", "r1-n0", schedulerName="another"),
        replica("a1", "r1-n0", priority=5),
        b.running("a1", "r1-n0", "1"),
    ],
    ids=["another scheduler's", "of a higher priority", "without a controller"],
)
def test_nothing_is_evicted_if_one_pod_in_the_way_stays(tenant):
    assert not evicted(fragmented(tenants=(tenant, B)).run(300))


@pytest.mark.parametrize(
    ("kind", "args", "moves"), [("Job", {}, 0), ("Job", {"lossRatio": 100}, 1), ("ReplicaSet", {}, 1)]
)
def test_a_job_is_moved_only_if_it_loses_less_work_than_the_wait_has_cost(kind, args, moves):
    owners = [A["metadata"]["ownerReferences"][0] | {"kind": kind}]
    old = b.with_metadata(A, ownerReferences=owners) | {"status": {"startTime": "1969-12-31T00:00:00Z"}}

    assert len(evicted(fragmented(tenants=(old, B), **args).run(300))) == moves


def test_moves_beyond_the_hourly_rate_are_not_begun():
    assert not evicted(fragmented(podsPerHour=1).run(300))


def test_the_rate_outlasts_a_restart():
    driver = fragmented(podsPerHour=2)
    driver.engine.handle(JournalFound(Journal(evictions=(100,))), 200)

    assert not evicted(driver.run(300))
    assert evicted(driver.run(3701))


def test_nothing_moves_for_a_gang_whose_room_is_about_to_free_up():
    brief = [
        b.with_spec(each, activeDeadlineSeconds=400) | {"status": {"startTime": "1970-01-01T00:00:00Z"}}
        for each in (A, B)
    ]
    driver = fragmented(tenants=brief)
    driver.run(120)

    assert not evicted(driver.run(300))


CHANGES = {
    "the target is cordoned": (
        lambda driver: driver.put(g.racked("r2-n0", rack="r2", unschedulable=True)),
        "cannot move from",
    ),
    "a pod names the freed node": (lambda driver: driver.put(b.running("pinned", "r1-n0", "1")), "no longer fit"),
    "the gang is deleted": (lambda driver: driver.delete(*GANG), "it no longer waits"),
}


@pytest.mark.parametrize(("change", "reason"), CHANGES.values(), ids=list(CHANGES))
def test_it_stops_when_the_cluster_has_changed(change, reason):
    driver, _, first, _ = begun()
    driver.put(leaving(first), successor(first))
    driver.run(301)
    change(driver)
    driver.delete(first)

    actions = driver.run(302)

    assert not evicted(actions)
    assert reason in endings(actions)[0]
    assert not any(pod.hold.is_for_moves for pods in driver.engine.cluster.holds.values() for pod in pods)


def test_a_gang_that_finds_other_room_costs_no_more_moves():
    driver, _, first, _ = begun()
    driver.put(*g.nodes(2, "r3"))

    actions = replace(driver, first, 301)

    assert not evicted(actions)
    assert endings(actions) == ["gang default/g has its room, after 1 pod was moved"]


def test_a_replacement_that_never_comes_frees_the_room_after_the_timeout():
    driver, _, first, _ = begun()
    driver.delete(first)
    assert not endings(driver.run(899))

    assert "has no replacement with a node after 600 s" in endings(driver.run(900))[0]
    assert "r2-n0" not in held_nodes(driver)
    assert not evicted(driver.run(1000))


def test_moves_stop_at_once_if_the_workload_of_the_moved_pod_is_deleted():
    driver, _, first, _ = begun()
    own = first["metadata"]["name"][0]
    sets = [
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": name, "namespace": namespace}}
        for name, namespace in (("unrelated", "default"), (own, "elsewhere"), (own, "default"))
    ]
    driver.put(*sets)
    driver.delete(first, *sets[:2])
    assert not endings(driver.run(301))

    driver.delete(sets[2])

    assert endings(driver.run(302)) == [f"stopped moving pods for gang default/g: ReplicaSet default/{own} was deleted"]
    assert "r2-n0" not in held_nodes(driver)


def test_the_next_move_waits_for_its_budget():
    other = replica("a3", "r1-n1")
    driver = fragmented(b.budget("a", 1), tenants=(A, other))
    (evict,) = (each for each in driver.run(300) if type(each) is Evict)
    driver.put(b.budget("a", 0))

    actions = replace(driver, A if evict.pods[0].name == "a1" else other, 301)
    assert not evicted(actions) + endings(actions)

    driver.put(b.budget("a", 1))
    assert evicted(driver.run(330))


def test_a_refusal_that_may_pass_is_asked_again_and_counts_once():
    driver, evict, _, _ = begun()
    driver.engine.handle(EvictionRefused([evict.pods[0].key], "429", may_pass=True), 300)
    assert not evicted(driver.run(301))

    (again,) = (each for each in driver.run(305) if type(each) is Evict)

    assert (again.pods, len(again.journal.evictions)) == (evict.pods, 1)


def test_a_pod_whose_eviction_is_forbidden_is_not_tried_again():
    driver, evict, _, _ = begun()
    driver.engine.handle(EvictionRefused([evict.pods[0].key], "forbidden"), 300)

    assert endings(driver.run(301))[0].endswith("could not be evicted: forbidden")
    assert not evicted([action for at in range(310, 3600, 300) for action in driver.run(at)])


@pytest.mark.parametrize("state", ["not evicted", "leaving", "gone", "replaced", "landed"])
def test_a_restart_evicts_nothing_twice_and_holds_the_room_again(state):
    _, evict, first, second = begun()
    seen = {
        "not evicted": [first],
        "leaving": [leaving(first)],
        "gone": [],
        "replaced": [successor(first)],
        "landed": [b.with_spec(successor(first), nodeName="r2-n0")],
    }[state]
    newcomer = b.pod("newcomer", "1")
    driver = Driver(*g.nodes(2), *ELSEWHERE, newcomer, *seen, second, *GANG, configuration=allowing())
    stored = msgspec.json.encode(evict.journal)
    driver.engine.handle(JournalFound(msgspec.json.decode(stored, type=Journal)), 310)

    actions = driver.run(310)
    if state in ("not evicted", "leaving", "gone"):
        actions += replace(driver, first, 311)
    actions += replace(driver, second, 312)

    wanted = [first, second] if state == "not evicted" else [second]
    assert evicted(actions) == [f"{each['metadata']['name']} to r2-n0" for each in wanted]
    assert {"g-0", "g-1"} <= bindings(actions).keys()
    assert "newcomer" not in bindings(actions)


def test_a_pod_steps_aside_first_and_each_replacement_lands_as_planned():
    large, small = replica("a1", "r1-n0", "3"), replica("b1", "mid", "2")
    others = [g.racked("mid", "3", rack="r2"), g.racked("tiny", "2", rack="r3")]
    driver = Driver(*g.nodes(2), *others, large, small, *GANG, configuration=allowing())
    assert evicted(driver.run(300)) == ["b1 to tiny"]

    driver.delete(small)
    driver.put(replica("b2", cpu="2"))
    assert evicted(driver.run(301)) == ["a1 to mid"]

    driver.delete(large)
    driver.put(replica("a2", cpu="3"))
    assert nodes_in(driver.run(302))["a2"] == "mid"


def test_a_gang_moves_whole_and_its_targets_are_held_until_all_its_members_are_back():
    def member(rank, node=None, uid="old"):
        pod = replica(f"s-{rank}", node, "2")
        return b.with_metadata(pod, uid=f"{uid}{rank}", annotations=g.member("s", rank)["metadata"]["annotations"])

    old = [member(0, "r1-n0"), member(1, "r1-n1")]
    spare = [g.racked(f"r2-n{n}", "2", rack="r2") for n in range(2)]
    group = g.pod_group("s", 2, networkTopology=g.within(1))
    driver = Driver(*g.nodes(2), *spare, group, *old, *GANG, configuration=allowing())
    assert len(evicted(driver.run(300))) == 2

    driver.delete(*old)
    driver.put(member(0, uid="new"), b.pod("newcomer", "2"))
    assert bindings([*driver.run(301), *driver.run(310)]).keys() == {"g-0", "g-1"}

    driver.put(member(1, uid="new"))
    actions = driver.run(311)
    assert sorted(nodes_in(actions).values()) == ["r2-n0", "r2-n1"]
    assert endings(actions) == ["gang default/g has its room, after 2 pods were moved"]


@pytest.mark.parametrize(("lone_pods", "moves"), [(False, 0), (True, 1)])
def test_room_is_made_for_a_single_pod_only_if_asked(lone_pods, moves):
    halves = [replica(f"{name}1", f"n{n}", resources={GPU: "4"}) for n, name in enumerate("ab")]
    whole = b.pod("whole", resources={GPU: "8"})
    driver = Driver(*q.nodes(8, 8), *halves, whole, configuration=allowing(lonePods=lone_pods))
    driver.run(0)

    assert len(evicted(driver.run(300))) == moves


@pytest.mark.parametrize(("quota", "moves"), [(8, 0), (16, 1)])
def test_room_is_made_only_for_a_gang_that_its_queue_would_admit(quota, moves):
    halves = [replica(f"{name}1", f"n{n}", resources={GPU: "4"}) for n, name in enumerate("xy")]
    objects = [q.ANY, *q.team("a", quota), *q.nodes(8, 8, 8), *halves, *q.gang("a", 2, 8)]
    driver = Driver(*objects, configuration=allowing())
    driver.run(0)

    actions = driver.run(300)

    assert len(evicted(actions)) == moves
    for evict in (each for each in actions if type(each) is Evict):
        name = evict.pods[0].name
        driver.delete(halves["xy".index(name[0])])
        driver.put(replica(f"{name[0]}2", resources={GPU: "4"}))
        assert len(bindings(driver.run(301))) == 3


@pytest.mark.parametrize("args", [{"after": "-1s"}, {"after": "soon"}, {"timeout": "0s"}, {"podsPerHour": 0}])
def test_bad_arguments_are_refused(args):
    with pytest.raises(InputError, match="Moves"):
        Settings(allowing(**args)).move_args  # noqa: B018
