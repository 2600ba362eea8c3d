import pytest

from moorage.fleet.control.writes import HUB
from tests.fleet.control.simulation import GRACE, Fleet
from tests.support.builders import document, service, with_metadata
from tests.support.fleet_policies import propagation
from tests.support.small_fleets import API_VERSION, app, cluster, decide, policy

EQUAL = {"a": 1, "b": 1, "c": 1}
PAIRS = {"a": 2, "b": 2, "c": 2}
SETTINGS = document("v1", "ConfigMap", "settings", "default", data={"a": "b"})


def using(name="settings"):
    return {"volumes": [{"name": "settings", "configMap": {"name": name}}]}


def bundle(*objects):
    return document(API_VERSION, "Bundle", "all", "default", spec={"objects": list(objects)})


def autoscaler(least, most):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": least, "maxReplicas": most}
    return document("autoscaling/v2", "HorizontalPodAutoscaler", "web", "default", spec=spec)


@pytest.mark.parametrize(
    "spec", [{}, {"weights": {"a": 3, "b": 1}}, {"strategy": "Hybrid", "alpha": 0.25}, {"strategy": "Replicate"}]
)
def test_the_members_get_what_fleet_plan_says(spec):
    cores = {"a": 30, "b": 20, "c": 12}
    assert Fleet(app(11), policy(**spec), cores=cores).run(5).replicas() == decide(11, cores, spec).clusters


def test_a_burst_of_workloads_does_not_overbook_a_member():
    fleet = Fleet(policy(None, groups=[{"names": ["a"]}, {"names": ["b"]}]), cores={"a": 4, "b": 40}).run(5)
    for name in "wxyz":
        fleet.put(app(2, name))
        fleet.run(0.5)
    fleet.run(5)
    assert [fleet.replicas(name) for name in "wxyz"] == [{"a": 2}, {"a": 2}, {"b": 2}, {"b": 2}]


def test_a_shortfall_is_mended_when_room_appears():
    fleet = Fleet(app(6), policy(), cores={"a": 4}).run(5)
    assert (fleet.replicas(), fleet.status()["reason"]) == ({}, "Shortfall")
    fleet["a"].edit("n", {"status": {"allocatable": {"cpu": "8"}}}, "Node")
    assert fleet.run(8).replicas() == {"a": 6}


@pytest.mark.parametrize(("takes_over", "expected"), [(False, {"a": 5, "b": 3, "c": 3}), (True, PAIRS)])
def test_someone_elses_workload_is_taken_over_only_if_the_policy_says_so(takes_over, expected):
    fleet = Fleet(app(6), policy(weights=EQUAL, takeOver=takes_over))
    fleet["a"].put(app(5))
    assert fleet.run(8).replicas() == expected
    assert ("Moorage did not create" in fleet.status()["message"]) != takes_over
    fleet.hub.delete("web")
    assert fleet.run(5).replicas() == ({} if takes_over else {"a": 5})


def test_a_deleted_or_rescaled_copy_is_repaired():
    fleet = Fleet(app(6), policy(weights=EQUAL)).run(5)
    fleet["a"].delete("web")
    fleet["b"].edit("web", {"spec": {"replicas": 9}})
    assert fleet.run(5).replicas() == PAIRS


@pytest.mark.parametrize("is_on_hub", [True, False])
def test_an_autoscalers_count_stands(is_on_hub):
    fleet = Fleet(app(6), policy(weights=EQUAL), *[autoscaler(3, 30)] * is_on_hub).run(5)
    if not is_on_hub:
        fleet["a"].put(autoscaler(1, 10))
    fleet.run(1)["a"].edit("web", {"spec": {"replicas": 7}})
    fleet.run(3).hub.edit("web", {"spec": {"minReadySeconds": 5}})
    assert fleet.run(5).replicas() == PAIRS | {"a": 7}
    assert fleet["a"].get("web")["spec"]["minReadySeconds"] == 5


def test_deletion_reaches_a_member_that_was_away_even_across_a_restart():
    fleet = Fleet(app(6, **using()), SETTINGS, policy(weights=EQUAL)).run(5)
    fleet.cut("c")
    fleet.hub.delete("web")
    assert fleet.run(3 * GRACE).replicas() == {"c": 2}
    assert fleet.status()["reason"] == "Deleting"
    fleet.restart()
    fleet.run(GRACE).restore()
    assert (fleet.run(5).replicas(), fleet.having("settings", "ConfigMap"), fleet.status()) == ({}, set(), None)


def test_a_shared_config_map_stays_until_its_last_user_leaves():
    fleet = Fleet(app(3, **using()), app(1, "api", **using()), SETTINGS, policy(weights=EQUAL), policy("api")).run(5)
    fleet.hub.delete("web")
    assert fleet.run(5).having("settings", "ConfigMap") == fleet.replicas("api").keys() != set()
    fleet.hub.delete("api")
    assert not fleet.run(5).having("settings", "ConfigMap")


def test_an_old_config_map_stays_until_the_pods_that_use_it_have_gone():
    fleet = Fleet(app(1, **using()), SETTINGS, with_metadata(SETTINGS, name="next"), policy(), cores={"a": 4}).run(5)
    fleet["a"].is_stalled = True
    fleet["a"].edit("web", {"status": {"readyReplicas": 0}})
    fleet.put(app(1, **using("next")))
    assert fleet.run(5).having("settings", "ConfigMap")
    fleet["a"].is_stalled = False
    assert not fleet.run(3).having("settings", "ConfigMap")


def test_an_object_without_pods_follows_its_policy():
    def only(*names):
        return policy("settings", "ConfigMap", "v1", clusters={"names": list(names)})

    fleet = Fleet(SETTINGS, only("a", "b")).run(5)
    assert fleet.having("settings", "ConfigMap") == {"a", "b"}
    fleet.put(only("b", "c"))
    assert fleet.run(5).having("settings", "ConfigMap") == {"b", "c"}
    fleet.hub.delete("settings", "ConfigMap")
    assert not fleet.run(5).having("settings", "ConfigMap")


def test_without_its_policy_a_workload_runs_on_until_it_is_deleted():
    fleet = Fleet(app(6, **using()), SETTINGS, policy(weights=EQUAL)).run(5)
    fleet.hub.delete("web", "PlacementPolicy")
    fleet.run(5).restart()
    assert (fleet.run(GRACE).replicas(), fleet.status()["reason"]) == (PAIRS, "Held")
    assert fleet.having("settings", "ConfigMap") == PAIRS.keys()
    fleet.hub.delete("web")
    assert fleet.run(5).replicas() == {}


@pytest.mark.parametrize("has_flag", [True, False])
def test_deleting_a_cluster_leaves_its_copies_running(has_flag):
    labelled = [cluster(name, {"tier": "gold"}) for name in "abc"]
    fleet = Fleet(
        *labelled, app(6), policy(weights=EQUAL, clusters={"labelSelector": {"matchLabels": {"tier": "gold"}}})
    )
    fleet.flagged = {"c"} if has_flag else set()
    fleet.restart()
    fleet.run(5).hub.delete("c", "Cluster")
    assert fleet.run(3 * GRACE).replicas() == {"a": 3, "b": 3, "c": 2}


def test_a_deleted_placement_is_written_again_and_moves_nothing():
    fleet = Fleet(app(6), policy()).run(5)
    before = len(fleet.written)
    fleet.hub.delete("web-deployment", "Placement")
    assert fleet.run(5).status()["shares"] == "a=2 b=2 c=2"
    assert {write.cluster for write in fleet.written[before:]} == {HUB}


def test_a_forged_placement_cannot_delete_in_another_namespace():
    fleet = Fleet(app(6), policy()).run(5)
    real = fleet.hub.get("web-deployment", "Placement")
    forged = with_metadata(real, namespace="other") | {
        "spec": {"workload": real["spec"]["workload"] | {"namespace": "other"}}
    }
    fleet.put(forged)
    fleet.hub.delete("web", "PlacementPolicy")
    assert fleet.run(5).replicas() == PAIRS


@pytest.mark.parametrize(
    "slip",
    [
        with_metadata(app(1, "api"), namespace="other"),
        document("rbac.authorization.k8s.io/v1", "ClusterRole", "x"),
        {"kind": "Pod"},
    ],
    ids=["another namespace", "cluster-scoped", "no name"],
)
def test_a_bundle_with_a_slip_is_refused_whole_and_deletes_nothing(slip):
    fleet = Fleet(bundle(app(6), policy())).run(5)
    fleet.put(bundle(slip, policy()))
    fleet.run(5).restart()
    assert (fleet.run(GRACE).replicas(), fleet.status()["reason"]) == (PAIRS, "Held")
    assert "spec.objects[0]" in fleet.status()["message"]
    assert any(note.reason == "Invalid" for note in fleet.notes)
    fleet.put(bundle(policy()))
    assert fleet.run(5).replicas() == {}


def test_a_broken_policy_does_not_hand_its_workload_to_another():
    fleet = Fleet(app(6), policy(weights=EQUAL, priority=1), policy(None, clusters={"names": ["a"]})).run(5)
    fleet.put(policy(weights={"a": 0}, priority=1))
    fleet.restart()
    assert fleet.run(GRACE).replicas() == PAIRS
    assert "weights needs one that is above 0" in fleet.status()["message"]


def test_karmadas_policy_may_keep_copies_after_a_deletion():
    fleet = Fleet(app(2), propagation(preserveResourcesOnDeletion=True)).run(5)
    fleet.hub.delete("web")
    assert (fleet.run(5).replicas(), fleet.status()) == (PAIRS, None)


def test_mesh_objects_follow_the_shares():
    def exported(fleet):
        services = {name: member.get("web", "Service") for name, member in fleet.members.items()}
        return {
            name for name, each in services.items() if "service.cilium.io/shared" not in each["metadata"]["annotations"]
        }

    fleet = Fleet(app(2), service("web", {"app": "web"}), policy(weights={"a": 1}, mesh="Cilium")).run(5)
    assert exported(fleet) == {"a"}
    fleet.put(policy(weights={"b": 1}, mesh="Cilium"))
    assert exported(fleet.run(GRACE)) == {"b"}
    fleet.hub.delete("web")
    assert not fleet.run(5).having("web", "Service")


def test_a_policy_that_names_something_in_vain_gets_one_event():
    fleet = Fleet(app(2), policy(weights={"a": 1, "europe": 1}), policy("wbe")).run(10)
    fleet.put(app(3))
    fleet.run(10)
    assert sorted(note.text for note in fleet.notes if note.reason == "Unmatched") == [
        "PlacementPolicy default/wbe selects nothing on the hub",
        "PlacementPolicy default/web names clusters that are not in the fleet: europe",
    ]
