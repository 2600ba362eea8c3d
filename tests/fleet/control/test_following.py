from tests.fleet.control.simulation import Fleet
from tests.support.builders import pod, with_metadata
from tests.support.small_fleets import app, cluster, neighbour, policy

EQUAL = {"a": 1, "b": 1, "c": 1}


def priced(name, price):
    return cluster(name, prices={"cpu": price})


def with_image(image):
    made = app(6)
    made["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return made


def images(fleet):
    copies = (member.get("web") for member in fleet.members.values())
    return [each["spec"]["template"]["spec"]["containers"][0]["image"] for each in copies]


def stuck_in_a(cores=None):
    fleet = Fleet(app(9), policy(weights=EQUAL, rebalance={"unschedulableSeconds": 30}), cores=cores).run(5)
    fleet["a"].is_stalled = True
    fleet["a"].edit("web", {"status": {"readyReplicas": 1}})
    for number in range(2):
        fleet["a"].put(with_metadata(pod(f"web-{number}", "1", labels={"app": "web"})))
    return fleet


def test_unschedulable_replicas_move_once_the_autoscaler_has_had_its_time():
    fleet = stuck_in_a()
    assert fleet.run(28).replicas() == {"a": 3, "b": 3, "c": 3}
    assert fleet.run(10).replicas() == {"a": 1, "b": 4, "c": 4}
    assert any(note.reason == "Unschedulable" and "2 in a" in note.text for note in fleet.notes)


def test_unschedulable_replicas_for_which_there_is_no_room_go_on_waiting():
    assert stuck_in_a({"a": 3, "b": 4, "c": 3}).run(50).replicas() == {"a": 2, "b": 4, "c": 3}


def test_a_change_of_price_moves_replicas_only_for_a_real_gain_and_a_few_at_a_time():
    rules = {"minGain": 0.1, "intervalSeconds": 60, "maxFraction": 0.25}
    clusters = [priced("a", 1), priced("b", 2), priced("c", 3)]
    fleet = Fleet(app(8), policy(minimize={"cost": 1}, rebalance=rules), *clusters).run(5)
    fleet.put(priced("b", 0.95))
    assert fleet.run(100).replicas() == {"a": 8}
    fleet["b"].is_stalled = True
    fleet.put(priced("b", 0.2))
    assert fleet.run(10).replicas() == {"a": 8, "b": 2}
    fleet["b"].is_stalled = False
    fleet.run(5).restart()
    assert fleet.run(30).replicas() == {"a": 6, "b": 2}
    assert fleet.run(30).replicas() == {"a": 4, "b": 4}
    assert fleet.run(130).replicas() == {"b": 8}


def test_a_change_of_latency_that_breaks_the_slo_moves_replicas():
    def at(name, ms):
        return cluster(name, latencyMs={"paris": ms})

    fleet = Fleet(
        app(2), policy(demand={"paris": 1}, slo={"latencyMs": 30}), at("a", 10), at("b", 90), at("c", 90)
    ).run(5)
    fleet.put(at("a", 80), at("b", 20))
    assert fleet.run(400).replicas() == {"b": 2}


def test_a_roll_out_goes_one_member_at_a_time_and_stops_at_the_first_that_fails():
    fleet = Fleet(with_image("1"), policy(weights=EQUAL, rollout="OneAtATime")).run(5)
    fleet.put(with_image("broken"))
    fleet.run(10).restart()
    assert images(fleet.run(30)) == ["broken", "1", "1"]
    assert "the new template is not ready in a, so b, c must wait" in fleet.status()["message"]
    fleet.hub.edit("web", {"spec": {"replicas": 9}})
    assert (fleet.run(5).replicas(), images(fleet)) == ({"a": 3, "b": 3, "c": 3}, ["broken", "1", "1"])
    fleet.put(with_image("2"))
    seen = {"".join(images(fleet.run(0.5))) for _ in range(40)}
    assert seen - {"broken11"} == {"211", "221", "222"}


def test_a_workload_follows_the_one_that_it_keeps_near_to():
    fleet = Fleet(app(2), app(2, "db"), policy(near=[neighbour("db")]), policy("db", weights={"b": 1})).run(5)
    assert fleet.replicas() == {"b": 2}
    fleet.put(policy("db", weights={"c": 1}))
    assert fleet.run(10).replicas() == fleet.replicas("db") == {"c": 2}


def test_an_application_fails_over_together():
    spec = {"together": True, "spread": [{"maxGroups": 1}]}
    fleet = Fleet(app(2), app(3, "db"), policy(None, **spec)).run(5)
    (home,) = fleet.replicas()
    fleet.cut(home)
    fleet.run(15).restore()
    assert fleet.run(20).replicas().keys() == fleet.replicas("db").keys() != {home}
