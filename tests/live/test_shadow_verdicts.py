"""What a shadow makes of each thing that another scheduler may do."""

import json
import random

import pytest

from moorage.api.gangs import lws
from moorage.config.settings import load_settings
from moorage.engine.engine import Engine
from moorage.engine.events import Deleted, Upserted
from moorage.framework.pacing import finish
from moorage.live.shadow.comparison import Comparison
from moorage.live.shadow.driver import shadowing
from moorage.live.shadow.ignored import IgnoredFields
from tests.support import builders
from tests.support.builders import typed, with_metadata, with_spec
from tests.support.live import NAME, pod
from tests.support.live_gangs import IN_A_RACK, RACK, WHOLE_NODE, filling, gang, leader_worker_set, racks, replica
from tests.support.seeds import seeds

PATIENCE = 30
SOFT = {"mode": "soft", "highestTierAllowed": 1}


class Watched:
    def __init__(self, *objects):
        self.engine = Engine(shadowing(load_settings(None, None, [])[0], [NAME]), live=True)
        self.verdicts, self.now, self.objects = [], 0, {}
        self._comparison = Comparison(self.engine, PATIENCE, self.verdicts.append)
        self.put(*objects)
        self._comparison.is_synced = True

    def put(self, *objects):
        for each in objects:
            self.objects[each["metadata"]["name"]] = each
            self._comparison.handle(Upserted(typed(each)), self.now)

    def bind(self, **nodes):
        self.put(*(with_spec(self.objects[name.replace("_", "-")], nodeName=node) for name, node in nodes.items()))

    def delete(self, name):
        self._comparison.handle(Deleted(typed(self.objects.pop(name))), self.now)

    def after(self, seconds):
        """Every verdict so far, as its outcome and the name of its subject."""
        for _ in range(seconds):
            self.now += 1
            finish(self._comparison.review(self.now))
        return [f"{each.outcome} {each.subject.partition('/')[2]}" for each in self.verdicts]


def test_any_node_that_fits_is_no_difference():
    watched = Watched(*racks(a=3), pod("one"), pod("two"))
    watched.bind(one="a0", two="a0")
    assert watched.after(60) == ["same one", "same two"]


def test_a_full_node_is_refused():
    watched = Watched(*racks(a=2), *filling("a0"), pod("one"))
    watched.bind(one="a0")
    assert watched.after(2) == ["refused one"]
    assert watched.verdicts[0].detail == "default/one on a0: Insufficient cpu"


def test_a_watch_that_lags_makes_no_difference():
    watched = Watched(builders.node("n", taints=[builders.taint("starting")]), pod("one"))
    watched.bind(one="n")
    watched.put(builders.node("n"))
    assert watched.after(2) == ["same one"]


def test_only_as_many_would_be_placed_as_fit_together_and_each_is_reported_once():
    watched = Watched(*racks(a=1), pod("first", "3"), pod("second", "3"), pod("important", "3", priority=5))
    assert watched.after(PATIENCE) == []
    watched.after(1)
    watched.put(builders.service("news", {}))
    assert watched.after(100) == ["same first", "same second", "placed important"]


def test_room_that_has_just_come_free_is_no_difference():
    watched = Watched(*racks(a=1), *filling("a0"), pod("one"))
    watched.after(100)
    watched.delete("on-a0")
    watched.after(PATIENCE - 1)
    watched.bind(one="a0")
    assert watched.after(100) == ["same one", "same one"]


@pytest.mark.parametrize(("status", "verdict"), [({}, "preempted"), ({"nominatedNodeName": "a0"}, "same")])
def test_preempting_differs_unless_their_scheduler_does_too(status, verdict):
    watched = Watched(*racks(a=1), *filling("a0"), pod("urgent", priority=5) | {"status": status})
    assert watched.after(60) == [f"{verdict} urgent"]


def test_a_gated_pod_has_no_verdict():
    assert Watched(*racks(a=1), pod("one", schedulingGates=[{"name": "example.com/quota"}])).after(60) == []


GANGS = {
    "another rack is as good": (SOFT, {"g_0": "a0", "g_1": "a1"}, "same", ""),
    "one rack would have done": (
        SOFT,
        {"g_0": "a0", "g_1": "b0"},
        "lower-tier",
        "at tier 1 in east/b, and not at tier 2",
    ),
    "without a topology any tier is right": (None, {"g_0": "a0", "g_1": "b0"}, "same", ""),
    "beyond a hard limit": (SOFT | {"mode": "hard"}, {"g_0": "a0", "g_1": "b0"}, "refused", "must be within one rack"),
    "left pending": (SOFT, {}, "placed", "2 pods at tier 1"),
}


@pytest.mark.parametrize(("topology", "binds", "outcome", "detail"), GANGS.values(), ids=GANGS)
def test_a_gang_has_one_verdict(topology, binds, outcome, detail):
    watched = Watched(*racks(a=3, b=2), *gang("g", 2, topology))
    watched.bind(**binds)
    assert watched.after(100) == [f"{outcome} g"]
    assert detail in watched.verdicts[0].detail


def divided_by_subgroups():
    group, *pods = gang("g", 4, None)
    policy = {"name": "pair", "subGroupSize": 2, "matchLabelKeys": ["pair"], "networkTopology": IN_A_RACK}
    labelled = (with_metadata(each, labels={"pair": str(rank // 2)}) for rank, each in enumerate(pods))
    return [with_spec(group, subGroupPolicy=[policy]), *labelled]


def divided_by_pod_sets():
    for rank in range(4):
        annotations = {
            "kueue.x-k8s.io/pod-group-total-count": "4",
            "kueue.x-k8s.io/podset-required-topology": RACK,
            "kueue.x-k8s.io/role-hash": f"set-{rank // 2}",
        }
        made = pod(f"g-{rank}", WHOLE_NODE, labels={"kueue.x-k8s.io/pod-group-name": "g"})
        yield with_metadata(made, annotations=annotations)


@pytest.mark.parametrize("divided", [divided_by_subgroups, divided_by_pod_sets])
@pytest.mark.parametrize(("nodes", "outcome"), [("a0 a1 b0 b1", "same"), ("a0 b0 a1 b1", "refused")])
def test_each_part_of_a_gang_must_keep_to_its_own_topology(divided, nodes, outcome):
    watched = Watched(*racks(a=2, b=2), *divided())
    watched.bind(**{f"g_{rank}": node for rank, node in enumerate(nodes.split())})
    assert watched.after(100) == [f"{outcome} g"]


def test_room_that_came_free_after_a_gang_was_bound_is_no_lower_tier():
    watched = Watched(*racks(a=2, b=1), *filling("a1"), *gang("g", 2, SOFT))
    watched.bind(g_0="a0", g_1="b0")
    watched.delete("on-a1")
    assert watched.after(100) == ["same g"]


def test_a_gang_that_does_not_fit_whole_would_not_be_bound_in_part():
    watched = Watched(*racks(a=2), *gang("g", 3, None))
    watched.bind(g_0="a0", g_1="a1")
    assert "refused g" in watched.after(100)
    assert any("it was bound in part" in each.detail for each in watched.verdicts)


def lws_pod(worker):
    labels = {lws.NAME: "serve", lws.GROUP_INDEX: "0", lws.WORKER_INDEX: str(worker)}
    return with_metadata(pod(replica("serve", 3)[worker], WHOLE_NODE, labels=labels), annotations={lws.SIZE: "3"})


def test_a_leader_that_comes_first_is_judged_with_its_workers_and_its_room_is_no_objection():
    serving = leader_worker_set("serve", 3, startupPolicy="LeaderReady", networkTopology=SOFT)
    watched = Watched(*racks(a=4, b=1), serving, lws_pod(0), pod("other"))
    watched.bind(serve_0="a0")
    watched.after(2)
    held = next(iter(watched.engine.cluster.holds))
    watched.bind(other=held)
    watched.put(lws_pod(1), lws_pod(2))
    watched.after(2)
    watched.bind(serve_0_1=min({"a1", "a2"} - {held}), serve_0_2="b0")
    assert watched.after(100) == ["same other", "lower-tier serve-0"]


def test_a_leader_whose_workers_would_not_fit_is_refused():
    watched = Watched(*racks(a=2), leader_worker_set("serve", 3, startupPolicy="LeaderReady"), lws_pod(0))
    watched.bind(serve_0="a0")
    assert watched.after(100) == ["refused serve-0"]


@pytest.mark.parametrize("seed", seeds(10))
def test_asking_leaves_the_engine_with_the_cluster_as_it_is(seed):
    draw, nodes = random.Random(seed), racks(a=3, b=2)
    watched = Watched(*nodes)
    for number in range(40):
        pods = {name: each for name, each in watched.objects.items() if each["kind"] == "Pod"}
        pending = [name for name, each in pods.items() if "nodeName" not in each["spec"]]
        priority = draw.randrange(3)
        match draw.randrange(6):
            case 0:
                watched.put(pod(f"p{number}", draw.choice("124"), priority=priority))
            case 1:
                watched.put(*gang(f"g{number}", draw.randint(1, 3), draw.choice([SOFT, None]), priority=priority))
            case 2 if pods:
                watched.delete(draw.choice(list(pods)))
            case 3 | 4 if pending:
                watched.bind(**{draw.choice(pending): draw.choice(nodes)["metadata"]["name"]})
        watched.after(draw.choice([0, 1, 2, 35]))
        specs = {name: each["spec"] for name, each in watched.objects.items()}
        known = watched.engine.pods.values()
        assert {each.name: each.node for each in known} == {
            n: s["nodeName"] for n, s in specs.items() if "nodeName" in s
        }
        assert not any(each.being_preempted for each in known)
        assert not watched.engine.cluster.holds


def test_a_field_that_is_not_honoured_is_reported_once_and_only_for_pods_that_are_followed():
    found = []
    fields = IgnoredFields([NAME], lambda *each: found.append(each))
    ours, member = gang("ours", 1)
    member = with_metadata(member, labels={"volcano.sh/revocable-zone": "*"})
    theirs, *others = gang("theirs", 1, schedulerName="other")
    groups = [with_spec(each, queue="default", minResources={"cpu": "1"}) for each in (ours, theirs)]
    for each in [*groups, member, *others] * 2:
        fields.observe(typed(each), json.dumps(each).encode())
    assert found == [
        ("volcano.sh/revocable-zone", "Pod default/ours-0"),
        ("PodGroup spec.minResources", "PodGroup default/ours"),
    ]
