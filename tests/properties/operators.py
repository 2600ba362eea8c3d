"""Random workloads of the operators whose pods form gangs by their owner, and those pods."""

from moorage.api import ray as ray_labels
from moorage.api.gangs import jobset
from moorage.api.gangs.model import COMPLETION_INDEX
from tests.support import builders as b
from tests.support import job_sets, kubeflow, ray

KINDS = ["JobSet", "RayCluster", *kubeflow.KINDS]
MOST_WORKERS = 3


def random_owner(rng, kind):
    name, size = kind.lower(), rng.randint(1, MOST_WORKERS)
    if kind == "JobSet":
        return job_sets.job_set(job_sets.role("workers", size), name=name)
    if kind == "RayCluster":
        return ray.ray_cluster(ray.group("workers", size), name=name)
    return kubeflow.job(kind, {"Worker": size}, name)


def pods_of(owner):
    """As many as the largest of its kind has. Only their metadata means anything."""
    kind, name, indexes = owner["kind"], owner["metadata"]["name"], range(MOST_WORKERS)
    if kind == "JobSet":
        job = {jobset.NAME: name, jobset.ROLE: "workers", jobset.JOB_INDEX: "0"}
        labels = [job | {COMPLETION_INDEX: str(index)} for index in indexes]
    elif kind == "RayCluster":
        head = {ray_labels.CLUSTER: name, ray_labels.NODE_TYPE: "head"}
        worker = head | {ray_labels.NODE_TYPE: "worker", ray_labels.GROUP: "workers"}
        labels = [head, *(worker | {ray_labels.REPLICA_INDEX: str(index)} for index in indexes)]
    else:
        return [kubeflow.pod_of(owner, "Worker", index) for index in indexes]
    return [b.pod(f"{name}-{number}", labels=each) for number, each in enumerate(labels)]
