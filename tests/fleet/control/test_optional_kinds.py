"""The controller and the kinds that operators run, such as a PyTorchJob."""

import pytest

from moorage.api.documents import Document
from moorage.fleet.control.writes import HUB
from moorage.fleet.decide.optional_kinds import is_optional, needed_types
from moorage.workloads.kinds import KINDS
from tests.fleet.control.simulation import GRACE, Fleet
from tests.support import kubeflow
from tests.support.builders import document, node, with_metadata, with_spec
from tests.support.job_sets import runtime, train_job
from tests.support.small_fleets import cluster, fleet_plan, policy_for
from tests.workloads.test_kinds import ROWS, key_of

WHOLE = {
    name: row
    for name, row in ROWS.items()
    if is_optional(key_of(row.manifest)[0]) and row.shares == (1,) and key_of(row.manifest) in KINDS
}
TRAINING = kubeflow.job("PyTorchJob", {"Master": 1, "Worker": 3}, cpu="1")
ROOM_IN_B = {"a": 1, "b": 40, "c": 1}


def having(fleet, manifest):
    return {name for name, each in fleet.members.items() if Document(manifest).ref in each.objects}


def status_of(fleet):
    [status] = [body["status"] for ref, body in fleet.hub.objects.items() if ref.kind == "Placement"]
    return status


@pytest.mark.parametrize("row", WHOLE.values(), ids=list(WHOLE))
def test_it_goes_to_the_one_member_with_room_and_is_ready_when_its_operator_says_so(row):
    fleet = Fleet(*map(cluster, "abc"), row.manifest, policy_for(row.manifest), cores=ROOM_IN_B).run(5)
    assert (having(fleet, row.manifest), status_of(fleet)["reason"]) == ({"b"}, "Progressing")

    fleet["b"].put(fleet["b"].objects[Document(row.manifest).ref] | {"status": row.ready[0]})

    assert status_of(fleet.run(5))["reason"] == "Settled"


def test_two_at_once_are_not_given_the_same_room():
    jobs = [with_metadata(TRAINING, name=name) for name in ("one", "two")]

    fleet = Fleet(*map(cluster, "ab"), *jobs, *map(policy_for, jobs), cores={"a": 5, "b": 5}).run(5)

    assert sorted(name for each in jobs for name in having(fleet, each)) == ["a", "b"]


def test_an_edit_is_passed_on_but_what_a_queue_does_in_the_member_is_not_undone():
    fleet, ref = Fleet(*map(cluster, "abc"), TRAINING, policy_for(TRAINING), cores=ROOM_IN_B), Document(TRAINING).ref
    fleet.run(5)["b"].edit("fit", {"spec": {"runPolicy": {"suspend": True}}}, "PyTorchJob")
    assert fleet.run(5)["b"].objects[ref]["spec"]["runPolicy"] == {"suspend": True}

    fleet.put(with_spec(TRAINING, **kubeflow.job("PyTorchJob", {"Master": 1, "Worker": 5}, cpu="1")["spec"]))

    assert fleet.run(5)["b"].objects[ref]["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] == 5


@pytest.mark.parametrize(("is_autoscaled", "workers"), [(True, 7), (False, 3)])
def test_what_rays_own_autoscaler_does_in_the_member_is_not_undone(is_autoscaled, workers):
    manifest = with_spec(ROWS["RayCluster"].manifest, enableInTreeAutoscaling=is_autoscaled)
    fleet, ref = Fleet(*map(cluster, "abc"), manifest, policy_for(manifest), cores=ROOM_IN_B), Document(manifest).ref
    copy = fleet.run(5)["b"].objects[ref]
    scaled = with_spec(copy, workerGroupSpecs=[copy["spec"]["workerGroupSpecs"][0] | {"replicas": 7}])

    fleet["b"].put(with_metadata(scaled, managedFields=[]))

    assert fleet.run(5)["b"].objects[ref]["spec"]["workerGroupSpecs"][0]["replicas"] == workers


def test_a_spark_application_takes_its_drivers_account_along():
    spark = ROWS["SparkApplication"].manifest
    spark = with_spec(spark, driver=spark["spec"].get("driver", {}) | {"serviceAccount": "spark"})
    account = document("v1", "ServiceAccount", "spark", "default")

    fleet = Fleet(*map(cluster, "abc"), spark, account, policy_for(spark), cores=ROOM_IN_B).run(5)

    assert having(fleet, account) == {"b"}


def test_a_train_job_is_counted_from_each_members_own_runtime_by_the_plan_and_the_controller():
    small, large = (runtime(policy={"numNodes": count}) for count in (2, 50))
    runtimes = {"a": large, "b": runtime(name="other"), "c": small}
    wanted = train_job(small, trainer={"resourcesPerNode": {"requests": {"cpu": "1"}}})
    hub = [*map(cluster, "abc"), wanted, policy_for(wanted, groups=[{"names": [name]} for name in "abc"])]
    fleet = Fleet(*hub)
    for name, each in runtimes.items():
        fleet[name].put(each)

    plan = fleet_plan(hub, {name: [node("n", "40"), each] for name, each in runtimes.items()})

    assert (plan.workloads[0].clusters, len(plan.pods), len(plan.gangs)) == ({"c": 1}, 2, 1)
    assert having(fleet.run(5), wanted) == {"c"}


def test_one_that_was_copied_as_an_unknown_kind_stays_as_it_is(monkeypatch):
    rules = policy_for(TRAINING, strategy="Replicate", clusters={"names": ["a"]})
    with monkeypatch.context() as earlier:
        earlier.delitem(KINDS, key_of(TRAINING))
        fleet = Fleet(*map(cluster, "abc"), TRAINING, rules, cores=ROOM_IN_B).run(5)
    fleet.written.clear()

    fleet.restart()

    assert having(fleet.run(GRACE), TRAINING) == {"a"}
    assert [each for each in fleet.written if each.cluster != HUB] == []


def test_a_member_need_grant_no_operators_kind():
    needed = {each.kind for each in needed_types()}
    assert needed.isdisjoint({"JobSet", "TrainJob", "PyTorchJob", "MPIJob", "RayCluster", "SparkApplication"})
