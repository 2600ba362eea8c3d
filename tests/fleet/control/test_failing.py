"""Failover on the application's health."""

import pytest

from moorage.fleet.control.events import Failed
from moorage.fleet.control.writes import HUB
from tests.fleet.control.simulation import GRACE, Fleet, merged
from tests.support.builders import document, service, with_spec
from tests.support.small_fleets import AFRESH, app, batch_job, cluster, database, policy, policy_for

EQUAL = {"a": 1, "b": 1, "c": 1}
THIRDS = {"a": 3, "b": 3, "c": 3}
WITHOUT_C = {"a": 5, "b": 4}
DEADLINE, AVOIDED = 40, 600
MOVE_BACK = {"failover": {"moveBack": True}}
NEW_VERSION = {"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}}


def settled(*objects, **options):
    return Fleet(*map(cluster, "abc"), *objects, **options).run(5)


def deployment(replicas=9):
    return with_spec(app(replicas), progressDeadlineSeconds=DEADLINE)


def web(cores=None, **spec):
    return settled(deployment(), policy(**spec if "strategy" in spec else {"weights": EQUAL} | spec), cores=cores)


def crash(fleet, names="c", leaving=0, workload="web"):
    for name in names:
        fleet[name].healthy[workload] = leaving
    return fleet


def skip(fleet, seconds):
    fleet.now += seconds
    return fleet.run(5)


def told(fleet, reason):
    return [note.text for note in fleet.notes if note.reason == reason]


def karmada(names="abc", spread=(), **application):
    scheduling = {"replicaSchedulingType": "Divided"}
    placement = {"clusterAffinity": {"clusterNames": list(names)}, "replicaScheduling": scheduling}
    spec = {
        "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}],
        "placement": placement | {"spreadConstraints": list(spread)},
        "failover": {"application": {"decisionConditions": {"tolerationSeconds": 4}} | application},
    }
    return settled(deployment(), document("policy.karmada.io/v1alpha1", "PropagationPolicy", "p", "default", spec=spec))


def test_replicas_that_were_ready_move_after_the_grace_period_and_not_before():
    fleet = crash(web())
    assert fleet.run(GRACE).replicas() == THIRDS
    assert fleet.run(8).replicas() == WITHOUT_C
    assert told(fleet, "FailedOver") == ["a=3 b=3 c=3 -> a=5 b=4: in c, 3 of 3 replicas have not been ready for 10 s"]
    assert fleet.status()["reason"] == "Settled"
    assert fleet.hub.get("c", "Cluster")["status"]["health"] == "Ready"


def test_replicas_that_recover_in_time_stay():
    fleet = web()
    for _ in range(3):
        crash(fleet).run(GRACE - 2)["c"].healthy.clear()
        fleet.run(1)
    assert fleet.replicas() == THIRDS and not told(fleet, "FailedOver")


def test_only_the_replicas_that_fail_move():
    assert crash(web(), leaving=2).run(3 * GRACE).replicas() == {"a": 4, "b": 3, "c": 2}


def test_new_replicas_get_the_progress_deadline():
    fleet = crash(web(), leaving=3)
    fleet.put(deployment(15))
    assert fleet.run(DEADLINE).replicas() == {"a": 5, "b": 5, "c": 5}
    assert fleet.run(10).replicas() == {"a": 6, "b": 6, "c": 3}
    assert "2 of 5 replicas did not start within its progress deadline of 40 s" in told(fleet, "FailedOver")[0]


def test_a_slow_roll_out_moves_nothing_but_one_that_stops_in_one_member_does():
    fleet = web()
    fleet.hub.edit("web", NEW_VERSION)
    fleet.run(0.5)
    assert crash(fleet).run(DEADLINE - 2).replicas() == THIRDS
    assert fleet.run(12).replicas() == WITHOUT_C


@pytest.mark.parametrize("names", ["abc", "bc"])
def test_what_fails_in_most_members_at_once_moves_nothing(names):
    fleet = crash(web(), names).run(2 * DEADLINE)
    assert fleet.replicas() == THIRDS
    assert fleet.status()["reason"] == "Degraded" and "but nothing moves" in fleet.status()["message"]


def test_one_failing_replica_elsewhere_is_no_mass_failure():
    fleet = crash(web(), "a", leaving=2)
    fleet["c"].kill_nodes()
    assert fleet.run(3 * GRACE).replicas() == {"a": 2, "b": 7}


def test_a_version_that_fails_wherever_it_runs_is_not_tried_in_an_empty_member():
    fleet = Fleet(deployment(), policy(groups=[{"names": ["a", "b"]}, {}]), cores=dict.fromkeys("abcde", 40)).run(5)
    before = fleet.replicas()
    assert crash(fleet, "ab").run(2 * DEADLINE).replicas() == before
    assert "is not seen to be healthy in another member" in fleet.status()["message"]


def test_a_version_that_only_one_member_has_yet_is_not_failed_over():
    fleet = web(rollout="OneAtATime")
    fleet.hub.edit("web", NEW_VERSION)
    assert crash(fleet.run(0.5), "a").run(2 * DEADLINE).replicas() == THIRDS


def test_a_policy_can_turn_it_off_or_set_the_time():
    assert crash(web(failover={"application": False})).run(2 * DEADLINE).replicas() == THIRDS
    assert crash(web(failover={"unreadySeconds": 1})).run(GRACE - 1).replicas() == WITHOUT_C


def test_a_workload_in_one_member_leaves_dead_nodes_but_not_its_own_crashes():
    fleet = settled(deployment(), policy(fewestClusters=True))
    (home,) = fleet.replicas()
    assert crash(fleet, home).run(2 * DEADLINE).replicas() == {home: 9}
    fleet[home].kill_nodes()
    assert list(fleet.run(2 * GRACE).replicas().values()) == [9] and home not in fleet.replicas()


def test_a_member_without_a_live_node_says_so_and_is_used_again_once_it_has_some():
    fleet = web(**MOVE_BACK)
    fleet["c"].kill_nodes()
    status = fleet.run(2).hub.get("c", "Cluster")["status"]
    assert (status["health"], status["message"]) == ("NoNodes", "none of its nodes is ready")
    assert status["conditions"][0]["status"] == "False" and fleet.status()["reason"] == "Degraded"
    assert skip(fleet.run(2 * GRACE), 2 * AVOIDED).replicas() == WITHOUT_C
    fleet["c"].kill_nodes(are_dead=False)
    assert fleet.run(GRACE - 1).replicas() == WITHOUT_C
    assert fleet.run(GRACE).replicas() == THIRDS


@pytest.mark.parametrize(("pools", "health"), [([], "NoNodes"), ([{"name": "p", "count": 2}], "Ready")])
def test_a_member_without_nodes_is_ready_only_if_it_can_add_some(pools, health):
    fleet = settled()
    fleet.put(cluster("c", nodePools=pools))
    fleet["c"].delete("n", "Node")
    assert fleet.run(2).hub.get("c", "Cluster")["status"]["health"] == health


def test_cordoned_nodes_are_reported_and_move_no_ready_replica():
    fleet = web()
    fleet["c"].edit("n", {"spec": {"unschedulable": True}}, "Node")
    assert fleet.run(3 * GRACE).replicas() == THIRDS
    assert fleet.hub.get("c", "Cluster")["status"]["message"] == "all its ready nodes are cordoned"


def test_under_an_older_crd_only_the_condition_says_that_there_are_no_nodes():
    fleet = settled()
    perform, refusal = fleet._perform, 'status.health: Unsupported value: "NoNodes"'
    fleet._perform = lambda link, write: (
        Failed(write, refusal) if write.body.get("status", {}).get("health") == "NoNodes" else perform(link, write)
    )
    fleet["c"].kill_nodes()
    status = fleet.run(3).hub.get("c", "Cluster")["status"]
    assert "health" not in status and status["conditions"][0]["reason"] == "NoNodes"
    writes = len(fleet.written)
    assert len(fleet.run(GRACE).written) == writes


def test_the_mesh_stops_sending_traffic_where_every_replica_has_failed():
    def regions(member):
        rule = next(body for ref, body in fleet[member].objects.items() if ref.kind == "DestinationRule")
        setting = rule["spec"]["trafficPolicy"]["loadBalancer"]["localityLbSetting"]
        return {region[0] for each in setting["distribute"] for region in each["to"]}

    clusters = [cluster(name, region=name) for name in "abc"]
    fleet = Fleet(*clusters, deployment(), service("web", {"app": "web"}), policy(weights=EQUAL, mesh="Istio")).run(5)
    assert regions("a") == set("abc")
    assert crash(fleet).run(3).replicas() == THIRDS and regions("a") == regions("c") == set("ab")
    assert fleet.run(2 * GRACE).replicas() == WITHOUT_C
    assert regions("c") == set("ab"), "its callers still need the routes"


def test_an_autoscaled_share_moves_only_as_a_whole():
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    limits = {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 30}
    autoscaler = document("autoscaling/v2", "HorizontalPodAutoscaler", "web", "default", spec=limits)
    fleet = settled(deployment(), autoscaler, policy(weights=EQUAL))
    assert crash(fleet, leaving=2).run(2 * GRACE).status()["shares"] == "a=3 b=3 c=3"
    assert "c" not in crash(fleet).run(3 * GRACE).replicas()


def with_older_crd(fleet):
    """It prunes the fields that it does not know."""
    put, pruned = fleet.hub.put, {"status": {"basis": {"evictions": None, "proven": None}}}
    fleet.hub.put = lambda body: put(merged(body, pruned) if body["kind"] == "Placement" else body)
    return fleet


@pytest.mark.parametrize("hub", [lambda fleet: fleet, with_older_crd], ids=["today's CRD", "an older CRD"])
def test_a_restart_forgets_neither_what_was_ready_nor_where_it_failed(hub):
    fleet = hub(web(**MOVE_BACK))
    fleet.put(deployment(12))
    crash(fleet.run(3)).run(3).restart()
    assert fleet.run(2 * GRACE).replicas() == {"a": 6, "b": 6}
    fleet.restart()
    fleet.put(deployment(14))
    assert fleet.run(GRACE).replicas() == {"a": 7, "b": 7}
    writes = len(fleet.written)
    assert len(fleet.run(GRACE).written) == writes


def test_a_member_is_avoided_twice_as_long_after_a_relapse():
    fleet = crash(web(**MOVE_BACK)).run(2 * GRACE)
    assert "c" not in skip(fleet, AVOIDED - 3 * GRACE).replicas()
    assert skip(fleet, 2 * GRACE).replicas() == {"a": 5, "b": 4, "c": 3}, "new before old"
    assert fleet.run(DEADLINE + 5).replicas() == WITHOUT_C
    fleet["c"].healthy.clear()
    assert skip(fleet, 1.5 * AVOIDED).replicas() == WITHOUT_C
    assert skip(fleet, AVOIDED / 2).run(5).replicas() == THIRDS


@pytest.mark.parametrize("leaving", [0, 2])
def test_without_move_back_nothing_returns_by_itself(leaving):
    fleet = crash(web(), leaving=leaving).run(2 * GRACE)
    moved = fleet.replicas()
    fleet["c"].healthy.clear()
    assert skip(fleet, AVOIDED).replicas() == moved and told(fleet, "Recovered")
    assert "evictions" not in skip(fleet, 4 * AVOIDED).status()["basis"]


@pytest.mark.parametrize("leaving", [0, 2])
def test_replicas_with_no_room_elsewhere_are_kept_and_count_again_when_they_recover(leaving):
    fleet = crash(web(dict.fromkeys("abc", 3)), leaving=leaving).run(3 * GRACE)
    assert fleet.replicas() == THIRDS and fleet.status()["reason"] == "Shortfall"
    fleet["c"].healthy.clear()
    assert fleet.run(2 * GRACE).replicas() == THIRDS and fleet.status()["reason"] == "Settled"


def test_a_replicated_workload_keeps_its_copy_unless_another_member_can_stand_in():
    fleet = crash(web(strategy="Replicate")).run(3 * GRACE)
    assert fleet.replicas() == dict.fromkeys("abc", 9) and fleet.status()["reason"] == "Degraded"
    fleet = web(strategy="Replicate", spread=[{"minGroups": 2, "maxGroups": 2}])
    failing = min(fleet.replicas())
    assert crash(fleet, failing).run(3 * GRACE).replicas() == {name: 9 for name in "abc" if name != failing}


@pytest.mark.parametrize("leaving", [0, 1])
def test_hybrid_is_made_whole_by_the_others(leaving):
    fleet = crash(web(strategy="Hybrid", alpha=0.3), leaving=leaving).run(4 * GRACE)
    assert fleet.replicas().get("c", 0) <= leaving and fleet.status()["reason"] == "Settled"


@pytest.mark.parametrize(("leave", "homes"), [({}, "abc"), (AFRESH, "ab")])
def test_replicas_leave_their_claims_only_with_leave(leave, homes):
    fleet = settled(database(3), policy_for(database(3), weights=EQUAL, **leave))
    fleet["c"].kill_nodes()
    assert fleet.run(3 * GRACE).having("db", "StatefulSet") == set(homes)
    assert fleet["c"].claims() == {"data-db-0"}
    assert leave or "fails over only with failover.stateful" in fleet.status("db", "StatefulSet")["message"]


@pytest.mark.parametrize(("leave", "home"), [({}, "c"), (AFRESH, "a")])
def test_a_job_leaves_dead_nodes_only_with_leave_and_never_runs_twice(leave, home):
    job = batch_job(2, 8)
    fleet = settled(job, policy_for(job, groups=[{"names": ["c"]}, {"names": ["a"]}], **leave))
    fleet["c"].kill_nodes()
    for _ in range(6 * GRACE):
        assert len(fleet.run(0.5).having("batch", "Job")) <= 1
    assert fleet.having("batch", "Job") == {home}
    assert fleet[home].get("batch", "Job")["spec"]["completions"] == 8


def test_an_application_that_stays_together_moves_as_one():
    fleet = settled(deployment(2), app(2, "api"), policy(None, together=True, fewestClusters=True))
    (home,) = fleet.replicas()
    fleet[home].kill_nodes()
    assert fleet.run(3 * GRACE).replicas() == fleet.replicas("api") and home not in fleet.replicas()


def test_no_time_counts_while_the_hub_is_away():
    fleet = crash(web())
    fleet.run(2).cut(HUB)
    fleet.run(2 * GRACE).restore()
    assert fleet.run(GRACE - 1).replicas() == THIRDS
    assert fleet.run(GRACE).replicas() == WITHOUT_C


def test_a_status_that_is_behind_its_spec_gets_the_deadline_and_shows_no_health():
    fleet = web()
    fleet["c"].run_controllers = lambda _: None
    fleet.put(deployment(12))
    assert fleet.run(DEADLINE).replicas() == dict.fromkeys("abc", 4)
    assert fleet.run(GRACE).status()["shares"] == "a=5 b=4 c=3"
    assert "its controller has not reported on it" in told(fleet, "FailedOver")[0]


@pytest.mark.parametrize(
    ("purge", "soon", "later"),
    [
        ({}, 3, 3),
        ({"purgeMode": "Gracefully", "gracePeriodSeconds": 10}, 3, None),
        ({"purgeMode": "Graciously", "gracePeriodSeconds": 10}, 3, None),
        ({"purgeMode": "Directly"}, None, None),
        ({"purgeMode": "Immediately"}, None, None),
    ],
)
def test_karmada_says_when_replicas_move_and_how_long_the_old_wait_for_the_new(purge, soon, later):
    fleet = karmada(**purge)
    fleet["a"].is_stalled = fleet["b"].is_stalled = True
    assert crash(fleet).run(4).status()["shares"] == "a=3 b=3 c=3"
    assert "c" not in fleet.run(5).status()["shares"]
    assert (fleet.replicas().get("c"), fleet.run(10).replicas().get("c")) == (soon, later)


def test_under_purge_mode_directly_the_old_go_before_the_new_start():
    fleet = karmada(purgeMode="Directly")
    fleet.written.clear()
    crash(fleet).run(GRACE)
    assert [each.cluster for each in fleet.written if each.ref.kind == "Deployment"] == ["c", "a", "b"]


def test_under_purge_mode_never_the_old_stay_until_someone_removes_them():
    fleet = skip(crash(karmada(purgeMode="Never")).run(GRACE), 2 * AVOIDED)
    assert fleet.replicas()["c"] == 3 and "until you remove them" in fleet.status()["message"]
    fleet["c"].delete("web")
    assert "c" not in fleet.run(3).replicas() and fleet.status()["reason"] == "Settled"


def test_karmada_tries_a_lone_workload_in_one_other_member_and_no_more():
    fleet = crash(karmada(spread=[{"spreadByField": "cluster", "maxGroups": 1}]), "abc")
    for _ in range(8):
        skip(fleet.run(GRACE), AVOIDED)
    assert len(told(fleet, "FailedOver")) == 1
