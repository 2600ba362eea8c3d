"""What the controller does about objects that concern several workloads."""

from moorage.api.documents import BUDGET, Ref
from tests.fleet.control.simulation import Fleet
from tests.support.builders import document, pod, with_metadata, with_spec
from tests.support.fleet_output import disruption_budget, network_policy, placement
from tests.support.small_fleets import API_VERSION, app, policy


def minimums(fleet):
    found = {name: each.objects.get(Ref(*BUDGET, "default", "budget")) for name, each in fleet.members.items()}
    return {name: each["spec"]["minAvailable"] for name, each in found.items() if each}


def test_a_shared_budget_follows_the_shares_of_each_workload():
    workloads = [app(4), policy(weights={"a": 1}), app(4, "canary"), policy("canary", weights={"b": 1})]
    fleet = Fleet(*workloads, disruption_budget("web canary", minAvailable=4)).run(5)
    assert minimums(fleet) == {"a": 2, "b": 2}

    fleet.put(app(12, "canary"))

    assert minimums(fleet.run(5)) == {"a": 1, "b": 3}


def test_a_budget_that_was_placed_by_itself_passes_to_its_workload_and_is_never_deleted():
    alone = disruption_budget("nothing", minAvailable=3)
    fleet = Fleet(app(6), alone, placement(app(6), alone, weights={"a": 2, "b": 1}, clusters={"exclude": ["c"]})).run(5)
    assert minimums(fleet) == {"a": 3, "b": 3}

    fleet.put(disruption_budget(minAvailable=3))

    assert minimums(fleet.run(5)) == {"a": 2, "b": 1}
    assert [ref.name for ref in fleet.hub.objects if ref.kind == "Placement"] == ["web-deployment"]
    assert not [each for each in fleet.written if each.cluster and each.verb == "delete"]


def test_a_malformed_network_policy_is_reported_on_its_bundle_and_stops_no_other_workload():
    broken = with_spec(network_policy("deny", {}), podSelector=["web"])
    bundle = document(API_VERSION, "Bundle", "rules", "default", spec={"objects": [broken]})

    fleet = Fleet(bundle, app(2), policy(weights={"a": 1})).run(5)

    assert fleet.replicas() == {"a": 2}
    assert any(each.reason == "Invalid" and "spec.podSelector" in each.text for each in fleet.notes)


def test_a_canarys_waiting_pods_do_not_move_its_release():
    fleet = Fleet(app(9), policy(weights=dict.fromkeys("abc", 1), rebalance={"unschedulableSeconds": 30})).run(5)
    fleet["a"].is_stalled = True
    fleet["a"].edit("web", {"status": {"readyReplicas": 1}})
    uid = fleet["a"].put(with_metadata(app(2), name="canary-5d8f") | {"kind": "ReplicaSet"})["metadata"]["uid"]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "canary-5d8f", "uid": uid, "controller": True}
    for number in range(2):
        waiting = pod(f"canary-{number}", "1", labels={"app": "web", "pod-template-hash": "5d8f"})
        fleet["a"].put(with_metadata(waiting, ownerReferences=[owner]))

    assert fleet.run(40).replicas() == {"a": 3, "b": 3, "c": 3}
