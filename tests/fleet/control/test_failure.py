import pytest

from moorage.fleet.control.writes import HUB
from tests.fleet.control.simulation import GRACE, Fleet
from tests.support.builders import claim, with_spec, workload
from tests.support.small_fleets import app, cluster, policy

EQUAL = {"a": 1, "b": 1, "c": 1}
THIRDS = {"a": 3, "b": 3, "c": 3}
COMPLETE = {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}


def settled(*objects, **options):
    return Fleet(*map(cluster, "abc"), *objects, **options).run(5)


def web(cores=None, **spec):
    fleet = settled(app(9), policy(**{"weights": EQUAL} | spec), cores=cores)
    assert fleet.status()["reason"] == "Settled"
    return fleet


def lose(fleet, name="c"):
    fleet.cut(name)
    return fleet.run(GRACE + 3)


def job(parallelism=2, **spec):
    made = with_spec(workload("Job", "batch", 1, "1"), parallelism=parallelism, completions=10, **spec)
    made["spec"] = {key: value for key, value in made["spec"].items() if key not in ("selector", "replicas")}
    return made | {"apiVersion": "batch/v1"}


def job_policy(**spec):
    return policy("batch", "Job", "batch/v1", groups=[{"names": ["b", "c"]}, {"names": ["a"]}], **spec)


def test_a_share_moves_after_the_grace_period_and_not_before():
    fleet = web()
    fleet.cut("c")
    assert fleet.run(GRACE - 1).replicas() == THIRDS
    assert fleet.run(3).replicas() == {"a": 5, "b": 4, "c": 3}
    assert fleet.status()["clusters"][2].items() >= {"name": "c", "replicas": 0, "held": 3}.items()
    assert fleet.hub.get("c", "Cluster")["status"]["health"] == "Lost"
    assert any(note.reason == "FailedOver" and "c was lost" in note.text for note in fleet.notes)


def test_after_a_loss_as_much_as_fits_is_placed_and_the_rest_returns():
    fleet = lose(web({"a": 4, "b": 3, "c": 9}))
    assert fleet.status()["shares"] == "a=4 b=3"
    assert "7 of 9 replicas are placed" in fleet.status()["message"]
    fleet.restore()
    assert fleet.run(2 * GRACE).replicas() == {"a": 4, "b": 3, "c": 2}


def test_a_silent_member_gets_nothing_new_until_it_answers():
    fleet = web()
    fleet.cut("c")
    fleet.run(1).put(app(12))
    assert fleet.run(3).status()["shares"] == "a=5 b=4 c=3"
    fleet.restore()
    assert fleet.run(5).replicas() == {"a": 4, "b": 4, "c": 4}


def test_scaling_down_does_not_count_on_replicas_that_cannot_be_seen():
    fleet = web()
    fleet.cut("c")
    fleet.run(1).put(app(3))
    assert sum(fleet.run(3).replicas().get(name, 0) for name in "ab") >= 3


def test_the_surplus_waits_for_the_replicas_that_stay():
    fleet = web()
    fleet["a"].is_stalled = True
    lose(fleet).restore()
    assert fleet.run(3 * GRACE).replicas() == {"a": 5, "b": 4, "c": 3}
    assert "c keeps 3 until the replicas that stay are ready; ready: a 3/5" in fleet.status()["message"]
    fleet["a"].is_stalled = False
    assert fleet.run(4).replicas() == {"a": 5, "b": 4}


@pytest.mark.parametrize("division", [{}, {"weights": None}], ids=["by weight", "by room"])
def test_shares_move_back_if_the_policy_says_so(division):
    fleet = lose(web(failover={"moveBack": True}, **division))
    fleet.restore()
    assert fleet.run(2 * GRACE).replicas() == THIRDS


def test_a_replicated_workload_is_not_touched_by_a_loss():
    fleet = web(strategy="Replicate", weights=None)
    before = len(fleet.written)
    lose(fleet).restore()
    fleet.run(2 * GRACE)
    assert fleet.status()["shares"] == "a=9 b=9 c=9"
    assert {write.cluster for write in fleet.written[before:]} == {HUB}


@pytest.mark.parametrize(
    ("down", "up", "most_moves"), [(GRACE - 3, 2, 0), (GRACE + 3, GRACE - 3, 1), (GRACE + 3, GRACE + 5, 3)]
)
def test_a_flapping_member_causes_no_churn(down, up, most_moves):
    fleet = web(failover={"moveBack": True})
    for _ in range(10):
        fleet.cut("c")
        fleet.run(down).restore()
        fleet.run(up)
    assert sum(note.reason in ("FailedOver", "Moved") for note in fleet.notes) == most_moves


def test_when_most_members_vanish_nothing_moves_even_if_they_return_one_by_one():
    fleet = web()
    fleet.cut("b")
    fleet.cut("c", silently=True)
    assert "the fault may be ours" in fleet.run(5 * GRACE).status()["message"]
    assert "the fault may be ours" in fleet.hub.get("b", "Cluster")["status"]["message"]
    fleet.restore("b")
    fleet.run(GRACE - 2).restore("c")
    assert fleet.run(GRACE).replicas() == THIRDS


def test_members_that_are_lost_one_after_another_both_fail_over():
    assert lose(lose(web()), "b").status()["shares"] == "a=9"


def test_while_the_hub_is_away_nothing_is_written():
    fleet = web()
    before = len(fleet.written)
    fleet.cut(HUB, "c")
    fleet.run(5 * GRACE).restore(HUB)
    assert len(fleet.written) == before
    assert fleet.run(GRACE - 2).replicas() == THIRDS


def test_an_empty_hub_deletes_nothing():
    fleet = web()
    fleet.hub.objects.clear()
    fleet.restart()
    assert fleet.run(3 * GRACE).replicas() == THIRDS


def test_a_workload_with_volumes_fails_over_only_if_its_policy_allows():
    objects = [app(9, claims=["data"]), claim("data", mode="ReadWriteMany", volume="v")]
    fleet = Fleet(objects[0], policy(weights=EQUAL), *map(cluster, "abc"))
    for member in fleet.members.values():
        member.put(objects[1])
        member.put({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "v"}})
    assert lose(fleet.run(5)).replicas() == THIRDS
    assert "only with failover.stateful" in fleet.status()["message"]
    fleet.put(policy(weights=EQUAL, failover={"stateful": True}))
    assert fleet.run(3).status()["shares"] == "a=5 b=4"


@pytest.mark.parametrize(
    ("is_allowed", "is_finished", "holders"), [(False, False, "bc"), (True, True, "bc"), (True, False, "abc")]
)
def test_a_job_fails_over_only_if_allowed_and_unfinished(is_allowed, is_finished, holders):
    fleet = settled(job(), job_policy(failover={"stateful": is_allowed}))
    if is_finished:
        fleet["c"].edit("batch", COMPLETE, "Job")
    assert lose(fleet.run(2)).replicas("batch", "Job") == dict.fromkeys(holders, 1)
    assert {fleet[name].get("batch", "Job")["spec"]["completions"] for name in holders} == {5}


def test_a_job_that_was_cleaned_up_is_not_run_again():
    fleet = settled(job(), job_policy())
    fleet.kill()
    fleet["c"].delete("batch", "Job")
    fleet.restart()
    assert fleet.run(GRACE).having("batch", "Job") == {"b"}


def test_of_a_running_job_only_parallelism_and_suspension_change():
    fleet = settled(job(), job_policy())
    before = len(fleet.written)
    fleet.put(job(6, backoffLimit=1))
    assert fleet.run(3).replicas("batch", "Job") == {"b": 3, "c": 3}
    assert "it has started and cannot change" in fleet.status("batch", "Job")["message"]
    fleet.put(job(6, suspend=True))
    assert fleet.run(3)["b"].get("batch", "Job")["spec"]["suspend"]
    assert {field for each in fleet.written[before:] if each.cluster for field in each.body["spec"]} == {
        "parallelism",
        "suspend",
    }


def test_a_started_job_keeps_one_pod_in_a_member_that_its_policy_no_longer_allows():
    fleet = settled(job(6), job_policy())
    fleet.put(job_policy(clusters={"exclude": ["c"]}))
    assert fleet.run(GRACE).replicas("batch", "Job") == {"b": 5, "c": 1}


def test_a_started_job_stays_as_it_is_when_none_of_its_members_is_allowed():
    fleet = settled(job(6), job_policy())
    fleet.put(job_policy(clusters={"names": ["a"]}))
    assert fleet.run(GRACE).replicas("batch", "Job") == {"b": 3, "c": 3}
    assert fleet.status("batch", "Job")["reason"] == "Shortfall"


def test_a_started_job_does_not_follow_its_application_to_another_member():
    kinds = [{"apiVersion": "apps/v1", "kind": "Deployment"}, {"apiVersion": "batch/v1", "kind": "Job"}]
    fleet = settled(app(2), job(6), with_spec(policy(together=True), workloads=kinds))
    holders = fleet.having("batch", "Job")
    fleet.put(app(9))
    assert len(holders) == 2
    assert fleet.run(GRACE).having("batch", "Job") == fleet.replicas().keys() == holders
    assert sum(fleet.replicas().values()) == 9


def test_a_change_does_not_give_away_the_completions_of_a_lost_member_that_could_not_fail_over():
    fleet = settled(job(), job_policy(failover={"stateful": True}, clusters={"exclude": ["a"]}))
    lose(fleet).put(job(4))
    assert fleet.run(GRACE).status("batch", "Job")["shares"] == "b=1 c=1"


def test_a_job_that_is_created_again_on_the_hub_runs_again():
    fleet = settled(job(), job_policy())
    first = fleet["b"].edit("batch", COMPLETE, "Job")
    fleet.run(2).hub.delete("batch", "Job")
    fleet.put(job())
    assert fleet.run(GRACE)["b"].get("batch", "Job")["metadata"]["uid"] != first["metadata"]["uid"]
