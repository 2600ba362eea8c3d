"""Quota and nodes in one decision. Every amount is in GPUs."""

from collections import Counter

import pytest

from moorage.engine.actions import Bind, Preempt, Reject
from tests.engine.driver import Driver
from tests.support.builders import budget, document, node, pod, taint, with_metadata, with_spec
from tests.support.gang_builders import GPU, bound, hard, members, pod_group, racks

KUEUE, QUEUE = "kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/queue-name"
ANY = document(KUEUE, "ResourceFlavor", "any")
RECLAIMS = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}


def nodes(*sizes, **labels):
    prefix = "".join(labels.values()) or "n"
    return [node(f"{prefix}{n}", labels=labels, resources={GPU: size}) for n, size in enumerate(sizes)]


def flavor(name, **spec):
    return document(KUEUE, "ResourceFlavor", name, spec={"nodeLabels": {"pool": name}, **spec})


def team(name, quota, cohort="all", **spec):
    """`quota` is a number, or one for each flavor."""
    by_flavor = quota if isinstance(quota, dict) else {"any": quota}
    flavors = [{"name": each, "resources": [{"name": GPU, "nominalQuota": n}]} for each, n in by_flavor.items()]
    groups = [{"coveredResources": [GPU], "flavors": flavors}]
    spec = {"cohortName": cohort, "namespaceSelector": {}, "preemption": RECLAIMS, "resourceGroups": groups, **spec}
    local = document(KUEUE, "LocalQueue", name, "default", spec={"clusterQueue": name})
    return [document(KUEUE, "ClusterQueue", name, spec=spec), local]


def work(name, gpus, on=None, **spec):
    """Its queue is the first letter of its name."""
    made = pod(name, resources={GPU: gpus}, labels={QUEUE: name[0], "app": name}, **spec)
    return bound(made, on) if on else with_metadata(made, uid=f"uid-{name}")


def gang(name, size, gpus, minimum=None, label=QUEUE, **spec):
    pods = [
        with_metadata(each, labels={label: name[0]}, uid=f"uid-{each['metadata']['name']}")
        for each in members(size, gpus, name)
    ]
    return [pod_group(minimum or size, name, **spec), *pods]


def volcano_queue(name, **spec):
    return document("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec)


def in_volcano(original):
    name = original["metadata"]["name"]
    return with_metadata(original, labels={}, annotations={"scheduling.volcano.sh/queue-name": name[0]})


class Teams(Driver):
    def __init__(self, *documents, **options):
        self.known, self.messages, self.tried = {}, {}, []
        super().__init__(ANY, *documents, **options)

    def put(self, *documents):
        self.known |= {each["metadata"]["name"]: each for each in documents if each["kind"] == "Pod"}
        super().put(*documents)

    def end(self, *names):
        self.delete(*map(self.known.pop, names))

    def decide(self):
        """The pods that are bound, with their nodes, and the victims."""
        actions = self.run()
        self.tried = [each.pod.name for each in actions if isinstance(each, Reject)]
        self.messages |= {each.pod.name: each.message for each in actions if isinstance(each, Reject)}
        self.bindings = [each.binding for each in actions if isinstance(each, Bind)]
        victims = {victim.name for each in actions if isinstance(each, Preempt) for victim in each.victims}
        return {each.pod.name: each.node for each in self.bindings}, victims

    def starts(self):
        started, victims = self.decide()
        assert not victims
        return list(started)

    def evicts(self):
        started, victims = self.decide()
        assert not started
        return victims

    def used(self):
        rows = {each.queue.name: each.figures for each in self.engine.queue_report()}
        return {name: sum(row.used for row in figures if row.account.resource == GPU) for name, figures in rows.items()}


# What comes of deciding quota apart from nodes


def test_work_that_fits_on_totals_but_on_no_node_takes_no_quota():
    teams = Teams(*nodes(4, 4), *team("a", 8), work("a-wide", 8), work("a1", 4), work("a2", 4))
    assert teams.starts() == ["a1", "a2"]
    assert "Insufficient nvidia.com/gpu" in teams.messages["a-wide"]
    assert teams.used()["a"] == 8


def test_victims_free_a_whole_node_and_not_only_quota():
    running = [work("b1", 4, "n0", priority=1), work("b2", 4, "n0", priority=1), work("b3", 4, "n1")]
    teams = Teams(*nodes(8, 8), *team("a", 12), *team("b", 4), *running, work("a0", 4, "n1"), work("a1", 8))
    assert teams.evicts() == {"b1", "b2"}
    teams.end("b1", "b2")
    assert teams.decide() == ({"a1": "n0"}, set())


def test_nothing_is_evicted_if_no_node_would_come_free():
    running = [work(f"{queue}{n}", 4, f"n{n}") for queue in "ab" for n in range(2)]
    teams = Teams(*nodes(8, 8), *team("a", 16), *team("b", 0), *running, work("a-wide", 8))
    assert teams.evicts() == set()
    assert "nothing is evicted, since even then 0/2 nodes" in teams.messages["a-wide"]


def test_quota_and_nodes_each_get_the_victim_that_they_need():
    running = [work("b1", 4, "n0"), bound(pod("filler", resources={GPU: 8}, priority=-1), "n1")]
    teams = Teams(*nodes(4, 8), *team("a", 8), *team("b", 0), *running, work("a1", 8))
    assert teams.evicts() == {"b1", "filler"}
    teams.end("b1", "filler")
    assert teams.decide() == ({"a1": "n1"}, set())


def test_a_gang_reclaims_although_the_cluster_is_full():
    running = [in_volcano(work(f"b{n}", 8, f"n{n}")) for n in range(4)]
    teams = Teams(*nodes(8, 8, 8, 8), volcano_queue("a"), volcano_queue("b"), *running, *gang("a", 2, 8, queue="a"))
    victims = teams.evicts()
    assert len(victims) == 2
    teams.end(*victims)
    assert teams.starts() == ["a-0", "a-1"]


def test_an_owner_gets_its_room_when_quotas_add_up_to_more_than_the_nodes():
    teams = Teams(*nodes(8, 8), *team("a", 32), *team("b", 8), work("b1", 8, "n0"), work("b2", 8, "n1"))
    teams.put(work("a1", 8), work("a2", 8))
    victims = teams.evicts()
    assert len(victims) == 1, "b keeps what it is entitled to"
    teams.end(*victims)
    assert teams.starts() == ["a1"]
    assert teams.used() == {"all": 16, "a": 8, "b": 8}


# Reclaim


def test_a_gang_reclaims_within_its_tier():
    layout = racks({"z/r1": 2, "z/r2": 2})
    running = [
        work("b1", 8, "z-r1-0"),
        work("a0", 8, "z-r1-1"),
        *(work(f"b{n + 2}", 8, f"z-r2-{n}", priority=1) for n in range(2)),
    ]
    teams = Teams(*layout, *team("a", 32), *team("b", 0), *running, *gang("a", 2, 8, networkTopology=hard(1)))
    assert teams.evicts() == {"b2", "b3"}


def test_where_nodes_are_no_obstacle_the_victim_is_the_least_important():
    running = [work("b1", 4, "n0", priority=2), work("b2", 4, "n0", priority=1)]
    assert Teams(*nodes(64), *team("a", 8), *team("b", 0), *running, work("a1", 4)).evicts() == {"b2"}


def test_a_budget_turns_reclaim_to_another_victim():
    running = [work("b1", 4, "n0", priority=2), work("b2", 4, "n0", priority=1), budget("b2", 0)]
    assert Teams(*nodes(64), *team("a", 8), *team("b", 0), *running, work("a1", 4)).evicts() == {"b1"}


def test_a_node_is_chosen_whose_borrowers_may_all_go():
    running = [
        work("b1", 4, "n0"),
        work("b2", 4, "n0"),
        work("b3", 4, "n1", priority=1),
        work("c1", 4, "n1", priority=1),
    ]
    teams = Teams(*nodes(8, 8), *team("a", 8), *team("b", 8), *team("c", 0), *running, work("a1", 8))
    assert teams.evicts() == {"b3", "c1"}


@pytest.mark.parametrize("spare_quota", [0, 64])
def test_a_victim_of_higher_priority_cannot_win_its_room_back(spare_quota):
    running = [work(f"b{n}", 4, "n0", priority=9) for n in range(2)]
    teams = Teams(*nodes(8), *team("a", 8 + spare_quota), *team("b", 0), *running, work("a1", 8))
    assert teams.evicts() == {"b0", "b1"}
    teams.end("b0")
    teams.put(work("b0-again", 4, priority=9))
    assert teams.evicts() == set()
    teams.end("b1")
    assert teams.starts() == ["a1"]


def test_a_claimant_does_not_wait_for_the_victims_of_a_later_one():
    teams = Teams(*nodes(4, 4), *team("a", 8), *team("b", 0), work("b0", 4, "n0"), work("b1", 4, "n1"), work("a1", 4))
    (first,) = teams.evicts()
    teams.put(work("a2", 4))
    assert teams.evicts() == {"b0", "b1"} - {first}
    teams.end(first)
    assert teams.starts() == ["a1"]


def test_after_a_restart_a_claimant_evicts_no_more():
    target = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    leaving = with_metadata(work("b0", 4, "n0"), deletionTimestamp="2025-01-01T00:00:00Z")
    leaving["status"] = {"phase": "Running", "conditions": [target]}
    claimant = work("a1", 4) | {"status": {"nominatedNodeName": "n0"}}
    teams = Teams(*nodes(4, 4), *team("a", 8), *team("b", 0), leaving, work("b1", 4, "n1"), claimant)
    assert teams.evicts() == set()
    teams.end("b0")
    assert teams.decide() == ({"a1": "n0"}, set())


@pytest.mark.parametrize(("rule", "victims"), [("Never", set()), ("LowerPriority", {"a0"})])
def test_priority_preempts_only_as_the_queue_allows(rule, victims):
    queue = team("a", 64, preemption={"withinClusterQueue": rule})
    assert Teams(*nodes(8), *queue, work("a0", 8, "n0"), work("a1", 8, priority=9)).evicts() == victims


def test_a_pod_that_may_not_preempt_reclaims_nothing():
    teams = Teams(*nodes(8), *team("a", 8), *team("b", 0), work("b0", 8, "n0"), work("a1", 8, preemptionPolicy="Never"))
    assert teams.evicts() == set()
    assert "may not preempt" in teams.messages["a1"]


@pytest.mark.parametrize(("priority", "victims"), [(9, set()), (2_000_000_000, {"keep"})])
def test_work_that_may_not_be_evicted_yields_only_to_the_system(priority, victims):
    keep = with_metadata(pod("keep", resources={GPU: 8}), annotations={"volcano.sh/preemptable": "false"})
    assert Teams(*nodes(8), bound(keep, "n0"), pod("new", resources={GPU: 8}, priority=priority)).evicts() == victims


def test_a_gang_with_spares_loses_only_those():
    group, *pods = gang("b", 4, 8, minimum=2, queue="b")
    running = [bound(each, f"n{n}") for n, each in enumerate(pods)]
    teams = Teams(
        *nodes(8, 8, 8, 8), volcano_queue("a"), volcano_queue("b"), group, *running, in_volcano(work("a1", 8))
    )
    assert len(teams.evicts()) == 1


def test_evictions_do_not_go_round_through_a_pod_in_no_queue():
    pods = {"a1": work("a1", 8), "b1": work("b1", 8, priority=9), "u": pod("u", resources={GPU: 8}, priority=5)}
    teams, rounds = Teams(*nodes(8), *team("a", 8), *team("b", 0), *pods.values()), 0
    while (outcome := teams.decide()) != ({}, set()):
        teams.end(*outcome[1])
        teams.put(*map(pods.get, outcome[1]))
        rounds += 1
        assert rounds < 10
    assert rounds > 1


# Flavors


def test_work_lands_on_its_flavors_nodes_with_its_tolerations():
    spot = with_spec(nodes(8, pool="spot")[0], taints=[taint("spot")])
    flavors = [flavor("own"), flavor("spot", tolerations=[{"key": "spot", "operator": "Exists"}])]
    teams = Teams(
        *nodes(64, pool="own"), spot, *flavors, *team("a", {"own": 4, "spot": 4}), work("a1", 4), work("a2", 4)
    )
    assert teams.decide() == ({"a1": "own0", "a2": "spot0"}, set())
    assert [each.annotations for each in teams.bindings] == [
        {"moorage.dev/queue": "a", "moorage.dev/flavors": f"{GPU}={name}"} for name in ("own", "spot")
    ]


def test_no_pod_is_bound_where_a_taint_would_end_it_for_lack_of_its_flavors_toleration():
    spot = with_spec(nodes(8, pool="spot")[0], taints=[taint("spot", "NoExecute")])
    teams = Teams(spot, flavor("spot", tolerations=[{"operator": "Exists"}]), *team("a", {"spot": 8}), work("a1", 4))
    assert teams.starts() == []
    assert "untolerated taint" in teams.messages["a1"]


@pytest.mark.parametrize("waiting", [[work("a1", 8)], gang("a", 2, 4)], ids=["pod", "gang"])
def test_the_next_flavor_is_taken_when_the_nodes_of_the_first_are_full(waiting):
    pools = [*nodes(4, pool="own"), *nodes(8, pool="spot"), flavor("own"), flavor("spot")]
    teams = Teams(*pools, *team("a", {"own": 8, "spot": 8}), bound(pod("u", resources={GPU: 8}), "spot0"), *waiting)
    assert teams.starts() == []
    teams.end("u")
    assert set(teams.decide()[0].values()) == {"spot0"}


def test_a_replacement_keeps_its_flavor_and_passes_a_stopped_queue():
    pools = [*nodes(8, pool="own"), *nodes(8, pool="spot"), flavor("own"), flavor("spot")]
    group, first, second = gang("a", 2, 4)
    queue = team("a", {"own": 8, "spot": 8}, stopPolicy="Hold")
    teams = Teams(*pools, *queue, group, bound(first, "spot0"), second, work("a-new", 1))
    assert teams.decide() == ({"a-1": "spot0"}, set())


def test_a_gang_starts_with_as_many_spares_as_its_quota_allows():
    teams = Teams(*nodes(64), volcano_queue("a", capability={GPU: 5}), *gang("a", 8, 1, minimum=2, queue="a"))
    assert len(teams.starts()) == 5


# The line


@pytest.mark.parametrize(("strategy", "first", "then"), [("BestEffortFIFO", ["a2"], []), ("StrictFIFO", [], ["a1"])])
def test_a_head_that_must_wait_holds_up_only_a_strict_queue(strategy, first, then):
    teams = Teams(
        *nodes(64), *team("a", 8, queueingStrategy=strategy), work("a0", 4, "n0"), work("a1", 8), work("a2", 4)
    )
    assert teams.starts() == first
    teams.end("a0")
    assert teams.starts() == then


def test_a_strict_queue_moves_on_when_its_head_is_deleted():
    teams = Teams(*nodes(64), *team("a", 8, queueingStrategy="StrictFIFO"), work("a1", 9), work("a2", 4), work("a3", 4))
    assert teams.starts() == []
    assert "StrictFIFO" in teams.messages["a2"]
    teams.end("a1")
    assert teams.starts() == ["a2", "a3"]


def test_an_owner_goes_before_an_older_borrower():
    assert Teams(*nodes(8), *team("a", 8), *team("b", 0), work("b1", 8), work("a1", 8)).starts() == ["a1"]


def test_a_freed_node_goes_to_the_owner_and_not_to_who_waited_longest():
    teams = Teams(*nodes(8), *team("a", 16), *team("b", 0), bound(pod("u", resources={GPU: 8}), "n0"), work("b1", 8))
    assert teams.starts() == []
    teams.put(work("a1", 8))
    assert teams.starts() == []
    teams.end("u")
    assert teams.starts() == ["a1"]


EDITS = {"more quota": (team("a", 4), team("a", 16)), "opened": (team("a", 16, stopPolicy="Hold"), team("a", 16))}


@pytest.mark.parametrize(("before", "after"), EDITS.values(), ids=EDITS)
def test_an_edit_wakes_all_that_it_helps(before, after):
    teams = Teams(*nodes(64), *before, work("a1", 8), work("a2", 8), work("a3", 8))
    assert teams.starts() == []
    teams.put(*after)
    assert teams.starts() == ["a1", "a2"]


def test_freed_quota_is_not_offered_to_all_who_wait():
    queues = [*team("a", 4), *team("b", 4, "elsewhere"), work("a", 4, "n0"), work("b", 4, "n0")]
    teams = Teams(*nodes(64), *queues, *(work(f"{queue}{n}", 4) for queue in "ab" for n in range(20)))
    assert teams.starts() == []
    teams.end("a")
    assert (teams.starts(), teams.tried) == (["a0"], [])
    teams.put(node("another"), work("b-small", 0))
    assert (teams.starts(), teams.tried) == (["b-small"], [])


def test_an_owner_is_woken_when_another_queue_begins_to_borrow():
    teams = Teams(*nodes(8, 1), *team("a", 8), *team("b", 8), work("b0", 8, "n0"), work("a1", 8))
    assert teams.evicts() == set()
    teams.put(work("b1", 1))
    assert teams.decide() == ({"b1": "n1"}, {"b0"})


# Questions


def test_a_question_tells_the_place_the_borrowers_and_the_cost_and_changes_nothing():
    teams = Teams(
        *nodes(8), *team("a", 8), *team("b", 0), work("b0", 8, "n0"), work("a1", 8), work("a2", 8, priority=1)
    )
    teams.engine.follow_queues()
    standing = teams.engine.examine_work(teams.record("a1").work)
    assert (standing.place, standing.behind, standing.nodes) == (2, 0, {"default/a1": "n0"})
    assert [(each.queue.name, *each.amounts.values()) for each in standing.borrowers] == [("b", 8)]
    assert [each.name for each in standing.victims] == ["b0"]
    report = next(each for each in teams.engine.queue_report() if each.queue.name == "a")
    assert ([each.key.name for each in report.waiting], report.wanted[GPU]) == (["a2", "a1"], 16)
    assert teams.evicts() == {"b0"}


# Deep trees, and time


def kai_queue(name, quota, **spec):
    unlimited = {"quota": -1, "limit": -1}
    resources = {"gpu": {"quota": quota, "limit": -1, "overQuotaWeight": 1}, "cpu": unlimited, "memory": unlimited}
    return document("scheduling.run.ai/v2", "Queue", name, spec={"resources": resources, **spec})


def in_kai(original):
    return with_metadata(original, labels={"kai.scheduler/queue": original["metadata"]["name"][0]})


def test_departments_share_evenly_however_many_teams_each_has():
    tree = [kai_queue("x", 0), kai_queue("y", 0), kai_queue("a", 0, parentQueue="x")]
    tree += [kai_queue(name, 0, parentQueue="y") for name in "bcd"]
    teams = Teams(*nodes(12), *tree, *(in_kai(work(f"{queue}{n}", 1)) for queue in "bcda" for n in range(12)))
    assert Counter(name[0] for name in teams.starts()) == {"a": 6, "b": 2, "c": 2, "d": 2}


def test_a_claimant_is_woken_when_its_victim_has_run_long_enough():
    teams = Teams(*nodes(8), kai_queue("a", 8), kai_queue("b", 0, reclaimMinRuntime="60s"), in_kai(work("b0", 8)))
    assert teams.starts() == ["b0"]
    teams.put(in_kai(work("a1", 8)))
    assert teams.evicts() == set()
    teams.now = teams.engine.next_timer
    while teams.now < 60:
        assert teams.evicts() == set()
        teams.now = teams.engine.next_timer
    assert (round(teams.now), teams.evicts()) == (60, {"b0"})


@pytest.mark.parametrize(("replacements", "first", "later"), [(1, ["a-2"], []), (0, [], ["a1"])])
def test_the_quota_of_a_lost_spare_is_offered_to_others_only_if_none_replaces_it(replacements, first, later):
    group, *pods = gang("a", 3, 4, minimum=1)
    teams = Teams(*nodes(64), *team("a", 8), group, *(bound(each, "n0") for each in pods[:2]), work("a1", 4))
    assert teams.starts() == []
    teams.end("a-0")
    assert teams.starts() == []
    teams.put(*pods[2:][:replacements])
    assert teams.starts() == first
    teams.now = 5
    assert teams.starts() == later
