"""The controller and the objects of other operators."""

from tests.fleet_control.simulation import GRACE, Fleet
from tests.support.builders import claim, document, with_metadata
from tests.support.small_fleets import AFRESH, cluster, policy_for

TRAINING = document("kubeflow.org/v1", "PyTorchJob", "shop", "default", spec={"pytorchReplicaSpecs": {}})
PATH = "shop", "PyTorchJob"


def only(name, **spec):
    return policy_for(TRAINING, strategy="Replicate", clusters={"names": [name]}, **spec)


def test_an_allowed_move_leaves_the_claims_that_an_operator_made():
    fleet = Fleet(*map(cluster, "abc"), TRAINING, only("a")).run(5)
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "shop"}
    owner["uid"] = fleet["a"].get(*PATH)["metadata"]["uid"]
    fleet["a"].put(with_metadata(claim("shop-1"), ownerReferences=[owner]))
    fleet.run(2).put(only("b", **AFRESH))
    assert (fleet.run(GRACE).having(*PATH), fleet["a"].claims()) == ({"b"}, {"shop-1"})


def test_without_leave_it_stays():
    fleet = Fleet(*map(cluster, "abc"), TRAINING, only("a")).run(5)
    fleet.put(only("b"))
    assert fleet.run(GRACE).having(*PATH) == {"a"}


def test_no_member_stands_in_for_one_that_is_cut_off():
    anywhere = policy_for(TRAINING, strategy="Replicate", spread=[{"maxGroups": 1}])
    fleet = Fleet(*map(cluster, "abc"), TRAINING, anywhere).run(5)
    [home] = fleet.having(*PATH)
    fleet.cut(home)
    assert fleet.run(3 * GRACE).having(*PATH) == {home}
