"""What the real Kueue does with cases of `kueue_quota`, many at once on one control plane."""

import time
from concurrent.futures import ThreadPoolExecutor

from moorage.sandbox.controlplane import ControlPlane
from tests.support.cluster import Cluster, wait_until
from tests.support.kueue import GROUP, VERSION, kueue
from tests.support.peers import at_rest

WORKLOAD, CLUSTER_QUEUE = f"{VERSION}/Workload", f"{VERSION}/ClusterQueue"


def play(cases, rest=6):
    """The outcome of each case, which must agree on fair sharing. None where a second round of victims followed.

    Queues are inactive while a flavor is missing. So each case's first flavor is made last, and all its waiting jobs
    are then seen in one cycle.
    """
    strategies = cases[0].strategies
    sharing = {"fairSharing": {"preemptionStrategies": strategies}} if strategies else {}
    workers = {"groupKindConcurrency": {f"{kind}.{GROUP}": 8 for kind in ("Workload", "ClusterQueue", "LocalQueue")}}
    peer = kueue("batch/job", clientConnection={"qps": 500, "burst": 500}, controller=workers, **sharing)
    peer.folder()

    def configure(plane):
        flags = peer.configure(plane)
        _populate(Cluster(plane), cases)
        return [*flags, "--zap-log-level=error"]

    with ControlPlane() as plane:
        peer._replace(configure=configure).start(plane)
        cluster = Cluster(plane)

        def look():
            seen = {case.namespace: {} for case in cases}
            for each in cluster.list(WORKLOAD):
                state = each.get("status", {}).get("admission"), _condition(each, "Evicted") is not None
                seen[each["metadata"]["namespace"]][each["metadata"]["name"]] = state
            return seen

        _wait_for_queues(cluster)
        at_rest(look, rest)
        for case in cases:
            cluster.create(case.flavors[0])
        _wait_for_queues(cluster, "FlavorNotFound")
        victims = {namespace: _evicted(states) for namespace, states in at_rest(look, rest).items()}
        _remove(cluster, [case for case in cases if victims[case.namespace]], victims, rest)
        seen = at_rest(look, rest)
    return [_outcome(case, seen[case.namespace], victims[case.namespace]) for case in cases]


def _populate(cluster, cases):
    jobs = [(case, job) for case in cases for job in case.running + case.waiting]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda case: [cluster.create(each) for each in case.flavors[1:] + case.queues], cases))
        for second in sorted({job.made for _, job in jobs}):
            list(pool.map(cluster.create, [case.workload(job) for case, job in jobs if job.made == second]))
            time.sleep(1)  # The API server's timestamps are whole seconds.


def _wait_for_queues(cluster, unwanted_reason=None):
    def is_judged(queue):
        active = _condition(queue, "Active", status=None)
        current = active and active["observedGeneration"] == queue["metadata"]["generation"]
        return current and (queue["spec"]["stopPolicy"] != "None" or active["reason"] != unwanted_reason)

    wait_until(lambda: time.sleep(1) or all(map(is_judged, cluster.list(CLUSTER_QUEUE))), "Kueue's verdicts", 300)


def _remove(cluster, cases, victims, rest):
    """The claimants' queues are held meanwhile, since victims that leave one by one can provoke more evictions."""

    def stop(policy):
        for case in cases:
            cluster.patch(CLUSTER_QUEUE, case.prefix + case.waiting[0].queue, {"spec": {"stopPolicy": policy}})
        _wait_for_queues(cluster)

    stop("Hold")
    for case in cases:
        for name in victims[case.namespace]:
            cluster.delete(WORKLOAD, name, case.namespace)
    time.sleep(rest / 2)
    stop("None")


def _condition(obj, kind, status="True"):
    conditions = obj.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind and status in (None, each["status"])), None)


def _evicted(states):
    return [name for name, (_, is_evicted) in states.items() if is_evicted]


def _outcome(case, states, victims):
    def flavors_of(job, pod_set):
        granted = (states[job.name][0] or {}).get("podSetAssignments", [])
        flavors = next((each["flavors"] for each in granted if each["name"] == pod_set.name), {})
        return {resource: flavor.removeprefix(case.prefix) for resource, flavor in flavors.items()}

    return None if _evicted(states) else case.outcome(flavors_of, victims)
