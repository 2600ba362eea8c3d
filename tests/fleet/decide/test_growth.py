"""A workload that is one replica of many pods is proved on nodes again when it asks for more of them."""

import pytest

from tests.fleet.control.simulation import GRACE, Fleet
from tests.support.builders import deployment, document, node, pod_spec, with_metadata
from tests.support.small_fleets import cluster, decisions, policy, policy_for


def template(container="main"):
    spec = pod_spec("1")
    spec["containers"][0]["name"] = container
    return {"spec": spec}


def ray_spec(workers):
    group = {"groupName": "small", "replicas": workers, "template": template()}
    return {"headGroupSpec": {"template": template()}, "workerGroupSpecs": [group]}


def roles(workers):
    role = {"template": template("pytorch")}
    return {"Master": role, "Worker": role | {"replicas": workers}}


def jobs(replicas, parallelism):
    job = {"parallelism": parallelism, "completions": parallelism, "template": template()}
    return {"replicatedJobs": [{"name": "work", "replicas": replicas, "template": {"spec": job}}]}


def spark(executors):
    role = {"cores": 1, "memory": "512m"}
    spec = {"type": "Scala", "mode": "cluster", "image": "spark", "mainApplicationFile": "local:///a.jar"}
    return spec | {"sparkVersion": "4.0.0", "driver": role, "executor": role | {"instances": executors}}


GROUPS = [{"names": ["a"]}, {"names": ["b"]}]
KINDS = [
    ("jobset.x-k8s.io/v1alpha2", "JobSet", lambda count: jobs(count, 1)),
    ("jobset.x-k8s.io/v1alpha2", "JobSet", lambda count: jobs(1, count)),
    ("kubeflow.org/v1", "PyTorchJob", lambda count: {"pytorchReplicaSpecs": roles(count)}),
    ("ray.io/v1", "RayCluster", ray_spec),
    ("ray.io/v1", "RayService", lambda count: {"rayClusterConfig": ray_spec(count)}),
    ("ray.io/v1", "RayJob", lambda count: {"entrypoint": "true", "rayClusterSpec": ray_spec(count)}),
    ("sparkoperator.k8s.io/v1beta2", "SparkApplication", spark),
    (
        "batch.volcano.sh/v1alpha1",
        "Job",
        lambda count: {"tasks": [{"name": "work", "replicas": count, "template": template()}]},
    ),
]


@pytest.mark.parametrize(("api_version", "kind", "spec"), KINDS)
@pytest.mark.parametrize(("workers", "room"), [(2, "a"), (6, "b")])
def test_more_workers_take_room_from_what_is_placed_next(api_version, kind, spec, workers, room):
    small, wanted = (document(api_version, kind, "train", "default", spec=spec(count)) for count in (2, workers))
    fleet = {"a": [node("n", "9"), with_metadata(small, uid="train")], "b": [node("n", "9")]}
    policies = policy_for(wanted, groups=GROUPS), policy(groups=GROUPS)
    decided = decisions([wanted, deployment("web", 1, "4"), *policies], fleet)
    assert (decided["train"].clusters, decided["web"].clusters) == ({"a": 1}, {room: 1})


def shares(fleet):
    [status] = [body["status"] for ref, body in fleet.hub.objects.items() if ref.kind == "Placement"]
    return status["shares"]


def test_a_ray_cluster_that_outgrows_its_member_is_decided_again():
    small, large = (document("ray.io/v1", "RayCluster", "ray", "default", spec=ray_spec(count)) for count in (2, 20))
    fleet = Fleet(*map(cluster, "ab"), small, policy_for(small, groups=GROUPS), cores={"a": 8, "b": 32}).run(5)
    assert shares(fleet) == "a=1"
    fleet.put(large)
    assert shares(fleet.run(GRACE)) == "b=1"
