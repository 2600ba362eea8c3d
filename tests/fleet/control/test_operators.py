"""The controller and the objects of other operators."""

from moorage.api.documents import Document
from tests.fleet.control.simulation import GRACE, Fleet
from tests.support.builders import claim, document, with_metadata
from tests.support.small_fleets import AFRESH, DELETING, batch_job, cluster, database, policy_for

TRAINING = document("example.com/v1", "SweepJob", "shop", "default", spec={"trials": {}})
PATH = "shop", "SweepJob"


def only(name, **spec):
    return policy_for(TRAINING, strategy="Replicate", clusters={"names": [name]}, **spec)


def test_an_allowed_move_leaves_the_claims_that_an_operator_made():
    fleet = Fleet(*map(cluster, "abc"), TRAINING, only("a")).run(5)
    owner = {"apiVersion": "example.com/v1", "kind": "SweepJob", "name": "shop"}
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


def give_claims(member, owner, *names):
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"]}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    for name in names:
        member.put(with_metadata(claim(name), ownerReferences=[reference]))


def test_an_allowed_move_leaves_the_claims_of_leaders_and_workers():
    db = database(1)["spec"]
    group = {"size": 2, "workerTemplate": db["template"], "volumeClaimTemplates": db["volumeClaimTemplates"]}
    spec = {"replicas": 1, "leaderWorkerTemplate": group | DELETING}
    model = document("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "model", "default", spec=spec)
    ref, names = Document(model).ref, {"data-model-0", "data-model-0-1"}
    fleet = Fleet(*map(cluster, "abc"), model, policy_for(model, clusters={"names": ["a"]})).run(5)
    # They belong to its StatefulSets, which go with it.
    sets = fleet["a"].put(document("v1", "ConfigMap", "sets", "default"))
    give_claims(fleet["a"], sets, *names)
    fleet.run(2).put(policy_for(model, clusters={"names": ["b"]}, **AFRESH))
    fleet.run(3)["b"].put(fleet["b"].objects[ref] | {"status": {"readyReplicas": 1}})
    assert ref not in fleet.run(GRACE)["a"].objects
    fleet["a"].delete("sets", "ConfigMap")
    assert fleet.run(2)["a"].claims() == names


def test_a_volcano_job_that_failed_over_leaves_its_claim():
    task = {"name": "work", "replicas": 1, "template": batch_job(1, 1)["spec"]["template"]}
    spec = {"tasks": [task], "volumes": [{"mountPath": "/data", "volumeClaim": claim("data")["spec"]}]}
    job = document("batch.volcano.sh/v1alpha1", "Job", "train", "default", spec=spec)
    ref, groups = Document(job).ref, [{"names": ["a"]}, {"names": ["b"]}]
    fleet = Fleet(*map(cluster, "abc"), job, policy_for(job, groups=groups, **AFRESH)).run(5)
    give_claims(fleet["a"], fleet["a"].objects[ref], "train-pvc-x")
    fleet.run(2).cut("a")
    fleet.run(2 * GRACE).restore()
    assert {name for name, each in fleet.run(3 * GRACE).members.items() if ref in each.objects} == {"b"}
    assert fleet["a"].claims() == {"train-pvc-x"}
