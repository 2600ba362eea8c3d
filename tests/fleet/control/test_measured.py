import json
import math
import random
from itertools import pairwise

import pytest

from moorage.fleet.decide.readings import Series
from tests.fleet.control.simulation import Fleet, merged
from tests.fleet.control.trials import settings, web
from tests.support.builders import document
from tests.support.measured import DEMAND, REGIONS, TOTAL, TRIPS, following, regional_clusters, requests
from tests.support.seeds import seeds
from tests.support.small_fleets import app, batch_job, cluster, policy

IN_EUROPE, IN_AMERICA = requests(eu=80, us=20, asia=20), requests(eu=20, us=80, asia=20)
SERVICE = document("v1", "Service", "web", "default", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]})


def started(*objects, load=IN_EUROPE, cores=None, **spec):
    fleet = Fleet(app(12), following(**spec), *regional_clusters(), *objects, cores=cores)
    fleet.answers[DEMAND] = load
    return fleet.run(8)


def shares(fleet):
    return {each["name"]: each["replicas"] for each in fleet.status()["clusters"] if each["replicas"]}


def course(fleet, seconds):
    """Each new division, with its time."""
    seen = [(fleet.now, shares(fleet))]
    for _ in range(seconds):
        if shares(fleet.run(1)) != seen[-1][1]:
            seen.append((fleet.now, shares(fleet)))
    return seen


def noisy(chance, spread, **means):
    return lambda: requests(**{place: mean * chance.uniform(1 - spread, 1 + spread) for place, mean in means.items()})


def test_a_new_workload_waits_for_the_first_answer_and_is_placed_once():
    fleet = started()
    assert fleet.replicas() == {"a": 8, "b": 2, "c": 2}
    assert [note.reason for note in fleet.notes if note.reason in ("Placed", "Rebalanced")] == ["Placed"]
    assert fleet.status()["basis"]["measured"] == {"demand": {"eu": 0.6667, "us": 0.1667, "asia": 0.1667}}


def test_shares_follow_the_load_after_the_window_and_a_few_at_a_time():
    fleet = started()
    fleet.answers[DEMAND] = IN_AMERICA
    (began, _), (first, half_way), (second, end) = course(fleet, 70)
    assert (half_way, end) == ({"a": 5, "b": 5, "c": 2}, {"a": 3, "b": 7, "c": 2})
    assert first - began >= 15 and second - first >= 19
    assert fleet.replicas() == end


@pytest.mark.parametrize("image", ["2", "broken"])
def test_shares_follow_the_load_only_once_a_roll_out_has_passed_or_failed(image):
    fleet = started(web("1", 12), settings("1"), canary={"steps": [{"pauseSeconds": 40}]})
    fleet.put(web(image, 12))
    fleet.answers[DEMAND] = IN_AMERICA
    assert shares(fleet.run(35 if image == "2" else 18)) == {"a": 8, "b": 2, "c": 2}
    assert fleet.run(70).replicas() == {"a": 3, "b": 7, "c": 2}


def test_a_spike_that_is_shorter_than_the_window_moves_nothing():
    fleet = started()
    fleet.written.clear()
    for load in (IN_AMERICA, IN_EUROPE) * 3:
        fleet.answers[DEMAND] = load
        fleet.run(10)
    assert fleet.written == []


def test_a_load_that_swings_between_two_other_places_moves_nothing():
    fleet = started()
    fleet.written.clear()
    swings = iter([requests(eu=50, us=0, asia=50), requests(eu=100, us=0, asia=0), IN_AMERICA] * 20)
    fleet.answers[DEMAND] = lambda: next(swings)
    assert fleet.run(60).written == []


@pytest.mark.parametrize("seed", seeds(2))
def test_noise_causes_no_write_to_shares_total_or_mesh(seed):
    fleet = started(SERVICE, mesh="Istio", measured={"total": TOTAL})
    fleet.written.clear()
    fleet.answers[DEMAND] = noisy(random.Random(seed), 0.12, eu=80, us=20, asia=20)
    assert fleet.run(150).written == []


def test_undamped_the_same_noise_would_move_replicas():
    fleet = started(measured={"total": TOTAL | {"scaleDownSeconds": 0}, "tolerance": 0, "windowSeconds": 0})
    fleet.answers[DEMAND] = noisy(random.Random(0), 0.12, eu=80, us=20, asia=20)
    assert len(course(fleet, 60)) > 3


BAD = {
    "a failure": ("cannot reach Prometheus", "cannot reach Prometheus"),
    "nothing": ([], "the query returns no data"),
    "a place missing": (requests(us=80, asia=20), "there is no series with region='eu'"),
    "another label": ([Series({"zone": "us"}, 1)], "no series has one of the expected values of region"),
    "one stale place": ([*requests(600, eu=1), *requests(us=80, asia=20)], "{region='eu'} is stale"),
    "NaN": (requests(eu=math.nan, us=80, asia=20), "{region='eu'} is NaN"),
    "infinity": (requests(eu=1, us=math.inf, asia=20), "{region='us'} is infinite"),
    "a negative": (requests(eu=-1, us=80, asia=20), "{region='eu'} is negative"),
    "a place twice": ([*IN_AMERICA, *requests(us=80)], "several series have the same region"),
}


@pytest.mark.parametrize(("load", "complaint"), BAD.values(), ids=list(BAD))
def test_bad_data_moves_nothing_and_says_so_once(load, complaint):
    fleet = started(measured={"total": TOTAL | {"scaleDownSeconds": 10}})
    fleet.answers[DEMAND] = load
    fleet.run(6).written.clear()
    assert fleet.run(22).written == []
    assert (fleet.replicas(), fleet.status()["reason"]) == ({"a": 8, "b": 2, "c": 2}, "Degraded")
    assert [complaint in note.text for note in fleet.notes if note.reason == "Unmeasured"] == [True]
    assert complaint in fleet.status()["message"]
    fleet.answers[DEMAND] = IN_EUROPE
    assert fleet.run(6).status()["reason"] == "Settled"


def test_a_move_in_steps_pauses_while_there_is_no_data():
    fleet = started()
    fleet.answers[DEMAND] = IN_AMERICA
    fleet.run(25).answers[DEMAND] = []
    assert fleet.run(40).replicas() == {"a": 5, "b": 5, "c": 2}
    fleet.answers[DEMAND] = IN_AMERICA
    assert fleet.run(12).replicas() == {"a": 3, "b": 7, "c": 2}


def test_places_that_the_policy_does_not_name_are_not_looked_at():
    assert started(load=[*IN_EUROPE, *requests(mars=math.nan)]).replicas() == {"a": 8, "b": 2, "c": 2}


def test_without_data_or_a_server_the_written_demand_places_a_new_workload():
    assert started(load=[]).replicas() == {"a": 4, "b": 4, "c": 4}
    fleet = Fleet(app(12), following(), *regional_clusters(), has_prometheus=False).run(5)
    assert fleet.replicas() == {"a": 4, "b": 4, "c": 4}
    assert "give --prometheus URL" in fleet.status()["message"]


@pytest.mark.parametrize("pruned", [{}, {"measured": None, "total": None}], ids=["today's CRD", "an older CRD"])
def test_what_is_believed_outlives_a_restart_and_serves_a_failover(pruned):
    fleet = Fleet(app(12), following(measured={"total": TOTAL}), *regional_clusters())
    put, patch = fleet.hub.put, {"status": {"basis": pruned}}
    fleet.hub.put = lambda body: put(merged(body, patch) if body["kind"] == "Placement" else body)
    fleet.answers[DEMAND] = requests(eu=120, us=30, asia=30)
    fleet.run(8)
    fleet.answers[DEMAND] = "cannot reach Prometheus"
    fleet.restart()
    assert fleet.run(50).replicas() == {"a": 12, "b": 3, "c": 3}
    fleet.cut("c")
    after = shares(fleet.run(20))
    assert sum(after.values()) == 18 and after["a"] >= 12 and "c" not in after


def test_the_total_rises_after_the_window_falls_later_and_keeps_its_bounds():
    fleet = started(measured={"total": TOTAL})
    fleet.answers[DEMAND] = requests(eu=800, us=200, asia=200)
    (began, _), (risen, most) = course(fleet, 30)
    assert most == {"a": 20, "b": 5, "c": 5} and risen - began >= 15
    fleet.answers[DEMAND] = requests(eu=0, us=0, asia=0)
    (began, _), (fallen, least) = course(fleet, 55)
    assert sum(least.values()) == 3 and fallen - began >= 40
    fleet.put(following(measured={"total": TOTAL | {"minReplicas": 5}}))
    assert sum(fleet.run(4).replicas().values()) == 5
    fleet.put(app(0))
    assert fleet.run(4).replicas() == {}


@pytest.mark.parametrize("load", [requests(eu=0, us=150, asia=0), requests(eu=0, us=100, asia=0)], ids=["up", "down"])
def test_a_new_total_is_no_way_around_the_rate_limit(load):
    fleet = started(measured={"total": TOTAL | {"scaleDownSeconds": 15}})
    fleet.answers[DEMAND] = load
    seen = [each for _, each in course(fleet, 110)]
    for before, after in pairwise(seen):
        gained = sum(max(0, after[name] - before.get(name, 0)) for name in after)
        assert gained - max(0, sum(after.values()) - sum(before.values())) <= 4, seen
    assert seen[-1]["b"] >= sum(seen[-1].values()) - 2, seen


def test_a_total_for_which_there_is_no_room_grows_as_far_as_it_can():
    fleet = started(measured={"total": TOTAL}, cores=dict.fromkeys("abc", 8))
    fleet.answers[DEMAND] = requests(eu=800, us=200, asia=200)
    assert (fleet.run(25).replicas(), fleet.status()["reason"]) == (dict.fromkeys("abc", 8), "Shortfall")


def test_a_total_is_refused_beside_an_autoscaler_and_for_a_job():
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 9}
    autoscaler = document("autoscaling/v2", "HorizontalPodAutoscaler", "web", "default", spec=spec)
    for_job = following("batch", measured={"total": TOTAL}, kind="Job", api_version="batch/v1")
    fleet = started(autoscaler, batch_job(2, 4), for_job, measured={"total": TOTAL})
    assert "sets the count of Deployment default/web too" in fleet.status()["message"]
    assert "has no count of replicas that could follow" in fleet.status("batch", "Job")["message"]


def test_the_mesh_follows_the_demand_although_weights_fix_the_shares():
    def spilling(fleet):
        """The members that send some of their region's traffic elsewhere."""
        rules = ((name, body) for name in "abc" for ref, body in fleet[name].objects.items() if "istio" in ref.group)
        return {name for name, body in rules if "distribute" in json.dumps(body["spec"])}

    fleet = started(SERVICE, mesh="Istio", minimize=None, weights=dict.fromkeys("abc", 1))
    assert spilling(fleet) == {"a"}
    fleet.answers[DEMAND] = IN_AMERICA
    assert spilling(fleet.run(25)) == {"b"}
    assert fleet.replicas() == dict.fromkeys("abc", 4)


def trips(**by_target):
    return [Series({"from": "paris", "to": target}, ms / 1000) for target, ms in by_target.items()]


def near_paris(cores=None, away=(), **round_trips):
    measured = {"latency": {"query": TRIPS, "unit": "Seconds"}, "windowSeconds": 15}
    spec = {"demand": {"paris": 1}, "slo": {"latencyMs": 30}, "rebalance": {"intervalSeconds": 5}}
    clusters = [cluster(name, region=region) for name, region in REGIONS.items()]
    fleet = Fleet(app(2), policy(measured=measured, fewestClusters=True, **spec), *clusters, cores=cores)
    fleet.answers[TRIPS] = trips(**{"eu": 29, "b": 90, "asia": 200} | round_trips)
    fleet.cut(*away)
    assert fleet.run(8).replicas() == {"a": 2}
    return fleet


def test_a_round_trip_that_stays_beyond_the_slo_moves_replicas_and_one_that_wavers_does_not():
    fleet = near_paris()
    wavering = iter([29, 33] * 20)
    fleet.answers[TRIPS] = lambda: trips(eu=next(wavering), b=20, asia=200)
    assert fleet.run(40).replicas() == {"a": 2}
    fleet.answers[TRIPS] = trips(eu=30.5, b=20, asia=200)
    assert fleet.run(45).replicas() == {"b": 2}


def test_a_missing_round_trip_holds_all_up_unless_its_member_is_away():
    fleet = near_paris()
    fleet.answers[TRIPS] = trips(eu=80, b=20)
    assert fleet.run(30).replicas() == {"a": 2}
    assert "no series with from='paris' and to='c' or 'asia'" in fleet.status()["message"]
    fleet.cut("c")
    assert fleet.run(45).replicas() == {"b": 2}


def test_a_member_that_has_never_been_measured_waits_and_holds_no_failover_up():
    fleet = near_paris(cores=dict.fromkeys("abcd", 40), away="d", b=28, eu=20)
    fleet.restore()
    assert "to='d'" in fleet.run(15).status()["message"]
    fleet.cut("a")
    assert shares(fleet.run(15)) == {"b": 2}


def test_a_query_is_asked_only_while_a_policy_has_it():
    fleet = started()
    assert fleet.controller.queries() == {DEMAND}
    fleet.put(policy(weights={"a": 1}))
    assert fleet.run(5).controller.queries() == set()
    assert "measured" not in fleet.status()["basis"]
