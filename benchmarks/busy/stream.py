"""A seeded minute in the life of the busy cluster. It does not depend on what the scheduler does.

With 5,000 nodes and 50,000 pods, each second 17 kubelets report, 8 pods change their status, and 8 end and are
replaced, with their disks and budgets. About once a second an urgent pod asks for GPUs, and most of those must preempt.
"""

import itertools
from collections.abc import Iterator
from random import Random
from typing import Literal, NamedTuple

from benchmarks import full_size
from benchmarks.busy.cluster import Application, BusyCluster, attachment_of, disk_of, gpu_pods, with_disk
from benchmarks.workloads import GPU, ZONE, Object

SECONDS = 60
_POD_LIFE_SECONDS, _REPORT_SECONDS, _REPLACEMENT_SECONDS = 6000, 300, 0.5
_PULLING, _RELABELLED = 0.3, 0.05
"""The shares of nodes' updates that bring a new image, and a new label."""
_URGENT_FOR_EACH_FILLER_THAT_ENDS = 4


class Change(NamedTuple):
    second: float
    lane: str
    """Changes of one lane are sent in order."""
    verb: Literal["create", "patch", "delete"]
    target: Object
    patch: Object | None = None

    @property
    def is_arrival(self) -> bool:
        return self.verb == "create" and self.target["kind"] == "Pod"


def generate(cluster: BusyCluster) -> list[Change]:
    rng = Random(0)
    attached = [Change(_moment(rng), "disks", "create", attachment_of(pod)) for pod in cluster.unattached]
    changes = [*_node_updates(cluster, rng), *_pod_changes(cluster, rng), *_gpu_changes(cluster, rng), *attached]
    return sorted(changes, key=lambda change: change.second)


def _moment(rng: Random) -> float:
    return rng.uniform(0, SECONDS - _REPLACEMENT_SECONDS)


def _node_updates(cluster: BusyCluster, rng: Random) -> Iterator[Change]:
    nodes = cluster.workload.nodes
    for node in rng.sample(nodes, len(nodes) * SECONDS // _REPORT_SECONDS):
        heard = {"lastHeartbeatTime": "2025-01-01T00:05:00Z"}
        patch: Object = {"status": {"conditions": [each | heard for each in node["status"]["conditions"]]}}
        if (chance := rng.random()) < _RELABELLED:
            patch = {"metadata": {"labels": {"example.com/patched": "true"}}}
        elif chance < _RELABELLED + _PULLING:
            pulled = full_size.image(rng.choice(cluster.applications).pods[0]["spec"]["containers"][0]["image"])
            patch["status"]["images"] = [pulled, *(each for each in node["status"]["images"] if each != pulled)]
        yield Change(_moment(rng), node["metadata"]["name"], "patch", node, patch)


def _pod_changes(cluster: BusyCluster, rng: Random) -> Iterator[Change]:
    zones = {node["metadata"]["name"]: node["metadata"]["labels"][ZONE] for node in cluster.workload.nodes}
    pods = [(application, pod) for application in cluster.applications for pod in application.pods]
    count, unattached = len(pods) * SECONDS // _POD_LIFE_SECONDS, {id(pod) for pod in cluster.unattached}
    chosen, numbers = rng.sample([each for each in pods if id(each[1]) not in unattached], 2 * count), itertools.count()
    for application, pod in chosen[:count]:
        number = len(application.pods) + next(numbers)
        yield from _replacement(application, pod, number, zones[pod["spec"]["nodeName"]], _moment(rng))
    for _, pod in chosen[count:]:
        restarted = [each | {"restartCount": 1} for each in pod["status"]["containerStatuses"]]
        yield Change(_moment(rng), pod["metadata"]["name"], "patch", pod, {"status": {"containerStatuses": restarted}})


def _replacement(application: Application, old: Object, number: int, zone: str, ends: float) -> Iterator[Change]:
    lane, arrives = old["metadata"]["labels"]["app"], ends + _REPLACEMENT_SECONDS
    (new,) = full_size.pods_of(application.replica_set, [None], first=number)
    yield Change(ends, lane, "delete", old)
    if application.has_disks:
        new = with_disk(new)
        yield Change(ends, lane, "delete", attachment_of(old))
        yield from (Change(ends, lane, "create", each) for each in disk_of(new, zone))
    yield Change(arrives, lane, "create", new)
    if application.budget:
        for second, allowed in ((ends, 0), (arrives, 1)):
            yield Change(second, lane, "patch", application.budget, {"status": {"disruptionsAllowed": allowed}})


def _gpu_changes(cluster: BusyCluster, rng: Random) -> Iterator[Change]:
    nodes = sum(GPU in node["status"]["capacity"] for node in cluster.workload.nodes)
    count = max(1, nodes * SECONDS // _REPORT_SECONDS)
    for number in range(count):
        (pod,) = gpu_pods(f"urgent-{number}", "urgent", rng.choice([2, 4]), [None])
        yield Change(_moment(rng), pod["metadata"]["name"], "create", pod)
    for pod in rng.sample(cluster.fillers, count // _URGENT_FOR_EACH_FILLER_THAT_ENDS):
        yield Change(_moment(rng), pod["metadata"]["name"], "delete", pod)
