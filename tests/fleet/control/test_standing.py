"""Members that have left, and two names for one cluster."""

import pytest

from moorage.fleet.control import standing
from moorage.fleet.control.writes import HUB
from moorage.fleet.formats.membership import seen_id
from tests.fleet.control.simulation import GRACE, Fleet, Link
from tests.support.builders import document
from tests.support.seeds import seeds
from tests.support.small_fleets import AFRESH, app, batch_job, cluster, cron_job, database, policy, policy_for

EVENLY = {"weights": {"a": 1, "b": 1, "c": 1}}


def leave(fleet, name):
    fleet.hub.edit(name, {"metadata": {"annotations": {"moorage.dev/left": "true"}}}, "Cluster")


def rejoin(fleet, name):
    fleet.hub.edit(name, {"metadata": {"annotations": None}}, "Cluster")


def status(fleet, name):
    return fleet.hub.get(name, "Cluster")["status"]


@pytest.fixture
def fleet():
    """`a` has left, with two of six replicas."""
    fleet = Fleet(*map(cluster, "abc"), app(6), policy(**EVENLY)).run(5)
    leave(fleet, "a")
    fleet.run(1).cut("a")
    return fleet.run(3 * GRACE)


def test_its_share_is_not_replaced_even_after_a_restart(fleet):
    fleet.restart()
    fleet.run(3 * GRACE)

    assert fleet.replicas() == {"a": 2, "b": 2, "c": 2}
    assert (status(fleet, "a")["health"], fleet.status()["ready"]) == ("Left", "6/6")
    assert "a has left the fleet" in fleet.status()["message"]


@pytest.mark.parametrize(("count", "others"), [(10, {"b": 4, "c": 4}), (4, {"b": 1, "c": 1}), (1, {}), (0, {})])
def test_the_others_take_up_a_change_of_the_count(fleet, count, others):
    fleet.put(app(count))

    assert fleet.run(GRACE).replicas() == {"a": 2, **others}


def test_a_move_among_the_others_ends(fleet):
    fleet.put(policy(weights={"a": 1, "b": 2}))

    assert fleet.run(GRACE).replicas() == {"a": 2, "b": 4}


def test_a_deleted_workload_stays_there_and_its_placement_goes(fleet):
    fleet.hub.delete("web")

    assert (fleet.run(GRACE).replicas(), fleet.status()) == ({"a": 2}, None)


def test_deleting_its_cluster_hands_its_share_to_the_others(fleet):
    fleet.flagged.remove("a")
    fleet.restart()
    fleet.hub.delete("a", "Cluster")

    assert fleet.run(GRACE).replicas() == {"a": 2, "b": 3, "c": 3}


def test_joining_again_moves_nothing_and_brings_it_up_to_date(fleet):
    fleet.hub.edit("web", {"spec": {"template": {"metadata": {"annotations": {"new": "yes"}}}}})
    fleet.run(GRACE).restore()
    rejoin(fleet, "a")
    fleet.restart()

    assert (fleet.run(GRACE).replicas(), fleet.status()["reason"]) == ({"a": 2, "b": 2, "c": 2}, "Settled")
    assert fleet["a"].get("web")["spec"]["template"] == fleet.hub.get("web")["spec"]["template"]


@pytest.mark.parametrize("in_steps", [{"rollout": "OneAtATime"}, {"canary": {"steps": [{"pauseSeconds": 2}]}}], ids=str)
@pytest.mark.parametrize("leaves_after", [0, 1.5])
def test_a_roll_out_does_not_wait_for_it(in_steps, leaves_after):
    fleet = Fleet(*map(cluster, "abc"), app(6), policy(**EVENLY, **in_steps)).run(5)

    for version in "12":
        template = fleet.hub.edit("web", {"spec": {"template": {"metadata": {"annotations": {"v": version}}}}})["spec"][
            "template"
        ]
        leave(fleet.run(leaves_after), "a")
        fleet.run(3 * GRACE)

        assert [fleet[name].get("web")["spec"]["template"] for name in "bc"] == [template, template]
        assert fleet.status()["message"] == "a has left the fleet, and its 2 count until its Cluster is deleted"


def test_members_that_have_left_make_no_blackout():
    fleet = Fleet(*map(cluster, "abcde"), app(6), policy(**EVENLY), cores=dict.fromkeys("abcde", 40)).run(5)
    for name in "de":
        leave(fleet, name)
    fleet.cut(*"cde")

    assert fleet.run(2 * GRACE).replicas() == {"a": 3, "b": 3, "c": 2}


def identified(fleet):
    for name, server in fleet.members.items():
        server.version += 1000 * ord(name)  # A uid is made from it.
        server.put(document("v1", "Namespace", "kube-system"))
    return fleet


def with_twin(fleet, name, of, after=1):
    fleet.run(after)
    fleet.links[name] = Link(name, fleet[of])
    fleet.put(cluster(name))
    return fleet


def test_a_second_name_for_one_cluster_is_never_used():
    fleet = with_twin(identified(Fleet(*map(cluster, "abc"), app(6), policy(**EVENLY))).run(5), "aa", of="b")
    written = len(fleet.written)

    fleet.run(3 * GRACE).restart()
    fleet.run(3 * GRACE)

    assert {each.cluster for each in fleet.written[written:]} == {HUB}
    assert fleet.replicas() == {"a": 2, "b": 2, "c": 2}
    assert status(fleet, "aa")["message"] == "it is the same cluster as b, and is not used"
    assert status(fleet, "b")["health"] == "Ready"


def storm(seed):
    """Amid restarts, cuts and edits, one member leaves and one gets a second name. Nothing runs twice for that."""
    fleet = identified(Fleet(*map(cluster, "abc"), app(6), policy(**EVENLY), seed=seed, flakiness=0.1))
    others, random = [database(3, "db"), batch_job(2, 8, "batch"), cron_job("billing")], fleet.random
    fleet.put(*others, *(policy_for(each, **AFRESH) for each in others))
    gone, count = random.choice("abc"), 6
    fleet.run(random.choice([1, 2, 8]))
    while not all(seen_id(fleet.hub.get(name, "Cluster")) for name in "abc"):
        fleet.run(0.5)
    leave(fleet, gone)
    with_twin(fleet, "0", of=random.choice("abc"), after=8).cut(gone)
    kept = {ref: body.get("spec") for ref, body in fleet[gone].objects.items()}
    [share] = [each["replicas"] for each in fleet.status()["clusters"] if each["name"] == gone] or [0]
    for _ in range(8):
        match random.randrange(5):
            case 0:
                fleet.restart()
            case 1:
                fleet.cut(random.choice([HUB, *"abc"]), silently=True)
            case 2:
                fleet.restore()
            case _:
                fleet.put(app(count := random.randint(1, 12)))
        fleet.run(random.choice([0.5, 2, 14]))
    fleet.restore()
    fleet.flakiness = 0
    fleet.run(8 * GRACE)
    assert {ref: fleet[gone].objects.get(ref, {}).get("spec") for ref in kept} == kept, "it was written"
    assert all(each.cluster != "0" for each in fleet.written), "a second name was used"
    elsewhere = sum(replicas for name, replicas in fleet.replicas().items() if name != gone)
    assert elsewhere == max(0, count - share), "its share does not count"
    assert sum(fleet.replicas("db", "StatefulSet").values()) <= 3
    assert len(fleet.having("billing", "CronJob")) <= 1
    assert sum(fleet[each].get("batch", "Job")["spec"]["completions"] for each in fleet.having("batch", "Job")) <= 8
    writes = len(fleet.written)
    assert len(fleet.run(2 * GRACE).written) == writes


@pytest.mark.parametrize("seed", seeds(6))
def test_leaving_amid_random_faults(seed):
    storm(seed)


def test_the_storm_notices_a_controller_that_ignores_the_mark(monkeypatch):
    monkeypatch.setattr(standing, "has_left", lambda _: False)
    with pytest.raises(AssertionError):
        for seed in range(6):
            storm(seed)
