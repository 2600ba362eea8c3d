"""The controller keeps replicas with their claims and runs things once, and decides as `fleet plan` does."""

import pytest

from tests.fleet.control.simulation import GRACE, Fleet
from tests.support.builders import document
from tests.support.small_fleets import (
    AFRESH,
    DELETING,
    app,
    batch_job,
    cluster,
    cron_job,
    database,
    fleet_plan,
    policy_for,
)

DB = database(4, **DELETING)
CLAIMS = {f"data-db-{n}" for n in range(4)}
EQUAL = {"weights": {"a": 1, "b": 1}}
A_THEN_C = {"groups": [{"names": ["a"]}, {"names": ["c"]}]}
LIMITS = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 30}
AUTOSCALER = document("autoscaling/v2", "HorizontalPodAutoscaler", "web", "default", spec=LIMITS)


def only(name):
    return {"clusters": {"names": [name]}}


def settled(obj, *others, cores=None, **spec):
    return Fleet(*map(cluster, "abc"), obj, policy_for(obj, **spec), *others, cores=cores).run(5)


@pytest.mark.parametrize(("spec", "moved"), [(only("b"), {"b": 4}), (EQUAL, {"a": 2, "b": 2})])
def test_a_move_waits_for_leave_and_leaves_the_claims(spec, moved):
    fleet = settled(DB, **only("a"))
    fleet.put(policy_for(DB, **spec))
    fleet.run(3).put(app(1))
    fleet["b"].put(app(1, "stirs-the-room"))
    assert fleet.run(3 * GRACE).replicas("db", "StatefulSet") == {"a": 4}
    assert "its claims (data-db-N) hold it in a" in fleet.status("db", "StatefulSet")["message"]

    fleet.put(policy_for(DB, **spec, **AFRESH))
    assert fleet.run(GRACE).replicas("db", "StatefulSet") == moved
    assert (fleet["a"].claims(), fleet.status("db", "StatefulSet")["reason"]) == (CLAIMS, "Settled")


def test_a_member_that_leaves_the_fleet_keeps_its_share():
    fleet = settled(DB, weights={"a": 1})
    fleet.put(policy_for(DB))
    fleet.flagged.remove("a")
    fleet.hub.delete("a", "Cluster")
    fleet.restart()
    assert fleet.run(3 * GRACE).replicas("db", "StatefulSet") == {"a": 4}
    assert "only with failover.stateful" in fleet.status("db", "StatefulSet")["message"]


def test_a_copy_that_loses_its_label_is_not_replaced():
    fleet = settled(DB, groups=[{"names": ["a"]}, {"names": ["b"]}])
    fleet["a"].edit("db", {"metadata": {"labels": None}}, "StatefulSet")
    assert fleet.run(GRACE).replicas("db", "StatefulSet") == {"a": 4}
    assert fleet.status("db", "StatefulSet")["reason"] == "Conflict"


def test_a_move_whose_leave_is_withdrawn_keeps_the_old_replicas():
    fleet = settled(DB, **only("a"))
    fleet["b"].is_stalled = True
    fleet.put(policy_for(DB, **only("b"), **AFRESH))
    fleet.run(3).put(policy_for(DB, **only("b")))
    fleet["b"].is_stalled = False
    assert fleet.run(GRACE).replicas("db", "StatefulSet") == {"a": 4, "b": 4}


def test_the_retention_policy_holds_for_the_users_own_scale_down_and_deletion():
    fleet = settled(DB, **only("a"), **AFRESH)
    fleet.put(database(3, **DELETING))
    assert fleet.run(5)["a"].claims() == CLAIMS - {"data-db-3"}
    fleet.hub.delete("db", "StatefulSet")
    assert fleet.run(5)["a"].claims() == set()


def test_a_scale_down_that_empties_a_member_is_no_deletion():
    rules = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
    fleet = settled(database(2, **rules), **EQUAL)
    fleet.put(database(0, **rules))
    assert fleet.run(5).replicas("db", "StatefulSet") == {}
    assert fleet["a"].claims() == fleet["b"].claims() == {"data-db-0"}


@pytest.mark.parametrize("counts", [[6], [9, 6]], ids=["at once", "after a scale-down"])
def test_dividing_what_was_hybrid_deletes_no_claim(counts):
    thirds = {"weights": dict.fromkeys("abc", 1)}
    fleet = settled(database(counts[0], **DELETING), strategy="Hybrid", alpha=0.5, **thirds)
    fleet.put(database(counts[-1], **DELETING))
    before = {name: each.claims() for name, each in fleet.run(GRACE).members.items()}
    fleet.put(policy_for(DB, **thirds))
    assert fleet.run(GRACE).replicas("db", "StatefulSet") == dict.fromkeys("abc", 2)
    assert {name: each.claims() for name, each in fleet.members.items()} == before
    assert all(len(each) > 2 for each in before.values())


def test_dividing_what_was_replicated_deletes_no_claim():
    fleet = settled(DB, strategy="Replicate")
    fleet.put(policy_for(DB))
    assert all(each.claims() == CLAIMS for each in fleet.run(GRACE).members.values())


@pytest.mark.parametrize(("leave", "meanwhile"), [({}, 1), (AFRESH, 2)])
def test_a_cron_job_has_one_home_through_a_loss(leave, meanwhile):
    fleet = settled(cron_job(), **leave)
    [home] = fleet.having("billing", "CronJob")
    fleet.cut(home)
    assert len(fleet.run(2 * GRACE).having("billing", "CronJob")) == meanwhile
    fleet.restore()
    [now] = fleet.run(4).having("billing", "CronJob")
    assert (now != home) == bool(leave)


def test_an_unknown_kind_that_may_make_pods_is_refused_on_its_placement():
    training = document("example.com/v1", "SweepJob", "train", "default", spec={})
    fleet = settled(training)
    [status] = [body["status"] for ref, body in fleet.hub.objects.items() if ref.kind == "Placement"]
    assert (fleet.having("train", "SweepJob"), status["reason"]) == (set(), "Held")
    assert "may make pods" in status["message"]
    fleet.put(policy_for(training, strategy="Replicate", **only("b")))
    assert fleet.run(5).having("train", "SweepJob") == {"b"}


def test_an_autoscalers_replicas_in_a_lost_member_go_on_needing_room():
    fleet = settled(app(8), AUTOSCALER, cores={"a": 5, "b": 5, "c": 0}, **EQUAL)
    fleet.cut("a")
    fleet.run(2 * GRACE)["b"].put(app(0, "stirs-the-room"))
    assert "5 of 8 replicas are placed" in fleet.run(2 * GRACE).status()["message"]


STARTED = {
    "a Job whose weights change": (batch_job(4, 40), [], {"weights": {"a": 1}}, EQUAL, None),
    "a Job that is no longer allowed": (batch_job(4, 40), [], EQUAL, only("b"), None),
    "a Job in a lost member": (batch_job(4, 40), [], EQUAL, EQUAL, "a"),
    "a Job that may fail over": (batch_job(4, 40), [], EQUAL, AFRESH, "a"),
    "a Job that may, and cannot": (batch_job(4, 40), [], EQUAL, EQUAL | AFRESH, "a"),
    "claims under other names": (DB, [], only("a"), only("b"), None),
    "claims in a lost member": (DB, [], EQUAL, EQUAL, "a"),
    "claims that may fail over": (DB, [], EQUAL, EQUAL | AFRESH, "a"),
    "an autoscaled workload in a lost member": (app(8), [AUTOSCALER], A_THEN_C, A_THEN_C, "a"),
}


@pytest.mark.parametrize(("obj", "others", "before", "after", "lost"), STARTED.values(), ids=list(STARTED))
def test_a_plan_predicts_what_becomes_of_work_that_has_started(obj, others, before, after, lost):
    fleet = settled(obj, *others, **before)
    if others:
        fleet["a"].edit("web", {"spec": {"replicas": 11}})
    fleet.run(2)
    dumps = {name: list(each.objects.values()) for name, each in fleet.members.items()}
    hub = [obj, *others, policy_for(obj, **after)]
    [planned] = fleet_plan(hub, dumps, lose=[lost] if lost else []).workloads

    fleet.kill()
    fleet.put(*hub)
    fleet.cut(*lost or ())
    fleet.restart()
    status = fleet.run(3 * GRACE).status(obj["metadata"]["name"], obj["kind"])
    assert status["shares"] == " ".join(f"{name}={share}" for name, share in planned.clusters.items())
