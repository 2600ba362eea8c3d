"""Whether a real cluster has come to rest, as its objects show. Nothing here knows what a plan says."""

import itertools

from tests.differential.changes.scenarios import units
from tests.support.builders import deployment, document, pod, workload
from tests.support.cluster import ApiError

WATCHED = ("Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "PodDisruptionBudget", "ResourceQuota")


def condition(obj, name):
    return next((each for each in obj["status"].get("conditions") or () if each["type"] == name), {})


def holds(obj, name):
    return condition(obj, name).get("status") == "True"


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def selected(objects, owner):
    """The pods that a workload or a budget selects."""
    labels, namespace = owner["spec"]["selector"]["matchLabels"].items(), owner["metadata"]["namespace"]
    pods = [each for each in of_kind(objects, "Pod") if each["metadata"]["namespace"] == namespace]
    return [each for each in pods if labels <= each["metadata"]["labels"].items()]


def failed_indexes(job):
    spans = [each.split("-") for each in job["status"].get("failedIndexes", "").split(",") if each]
    return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


def busy(cluster, objects):
    """The first object whose controller still has something to do or to report, if there is one."""
    return next((each for each in objects if not _is_done(cluster, each, objects)), None)


def _is_done(cluster, obj, objects):
    kind, meta, spec, status = obj["kind"], obj["metadata"], obj["spec"], obj["status"]
    if kind == "Pod":
        is_decided = status["phase"] == "Running" if "nodeName" in spec else condition(obj, "PodScheduled")
        return is_decided and "deletionTimestamp" not in meta
    if kind == "ResourceQuota":
        return status.get("hard") == spec["hard"] and _is_counted(obj, objects)
    if condition(obj, "DisruptionAllowed").get("reason") == "SyncFailed":
        return True
    pods = selected(objects, obj)
    ready = sum(holds(each, "Ready") for each in pods)
    if kind == "Job":
        return _is_job_done(cluster, obj, pods)
    if status.get("observedGeneration") != meta["generation"]:
        return False
    if kind == "PodDisruptionBudget":
        return status["currentHealthy"] == ready and not status.get("disruptedPods")
    if kind == "ReplicaSet" and len(pods) != spec["replicas"] and not holds(obj, "ReplicaFailure"):
        return False
    return kind == "DaemonSet" or (status.get("replicas", 0), status.get("readyReplicas", 0)) == (len(pods), ready)


def _is_counted(quota, objects):
    pods = [each for each in of_kind(objects, "Pod") if each["metadata"]["namespace"] == quota["metadata"]["namespace"]]
    [(name, used)] = quota["status"]["used"].items()
    if name == "pods":
        return int(used) == len(pods)
    requests = [each["spec"]["containers"][0]["resources"]["requests"][name.partition(".")[2]] for each in pods]
    return units(used) == sum(map(units, requests))


def _is_job_done(cluster, job, pods):
    """Nothing shows that a Job is backing off, but that it lacks a pod which would be admitted."""
    spec, status = job["spec"], job["status"]
    if status.get("uncountedTerminatedPods") or status.get("active", 0) != len(pods):
        return False
    if holds(job, "FailureTarget") or spec["suspend"]:
        return not pods and (holds(job, "Failed") or holds(job, "Suspended"))
    wanted = min(spec["parallelism"], spec.get("completions", spec["parallelism"]) - failed_indexes(job))
    if len(pods) >= wanted:
        return len(pods) == wanted
    try:
        path = cluster.path("Pod", namespace=job["metadata"]["namespace"])
        cluster.call("POST", f"{path}?dryRun=All", {"metadata": {"name": "probe"}, "spec": spec["template"]["spec"]})
    except ApiError as error:
        if error.status != 403:
            raise
        return True
    return False


class Barrier:
    """Work queues are first in, first out: who has answered a new change has taken up all that came before it."""

    def __init__(self, cluster):
        self._cluster, self._turns = cluster, itertools.count(1)
        nowhere = {"nodeSelector": {"no": "node"}}
        self._pod = pod("barrier", **nowhere)
        self._markers = [
            (deployment("barrier", 0), "minReadySeconds"),
            (workload("ReplicaSet", "barrier-set", 0), "minReadySeconds"),
            (workload("StatefulSet", "barrier", 0), "minReadySeconds"),
            (workload("DaemonSet", "barrier", **nowhere), "minReadySeconds"),
            (document("policy/v1", "PodDisruptionBudget", "barrier", spec={}), "minAvailable"),
        ]
        for each, _ in self._markers:
            cluster.create(each)

    def wait(self):
        cluster, turn = self._cluster, next(self._turns)
        cluster.create(self._pod)
        changed = [
            cluster.patch(each["kind"], each["metadata"]["name"], {"spec": {field: turn}})
            for each, field in self._markers
        ]

        def is_answered():
            seen = (cluster.get(each["kind"], each["metadata"]["name"]) for each in changed)
            return all(each["status"].get("observedGeneration") == each["metadata"]["generation"] for each in seen)

        cluster.wait_until(lambda: condition(cluster.get("Pod", "barrier"), "PodScheduled"), "the scheduler", 180)
        cluster.wait_until(is_answered, "the controllers", 180)
        cluster.delete("Pod", "barrier")
