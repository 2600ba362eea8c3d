"""Teams that share CPUs, in each project's objects. Every node, and so every pod, has four."""

from moorage.sandbox.queue_crds import install_queue_crds
from tests.support import builders
from tests.support.builders import document, with_metadata
from tests.support.cluster import wait_until
from tests.support.crds import VOLCANO_POD_GROUPS, install_crds
from tests.support.live import NAME, pod
from tests.support.live_gangs import WHOLE_NODE, as_administrator

KUEUE, VOLCANO, KAI = "kueue.x-k8s.io/v1beta2", "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2"
CLUSTER_QUEUE, LOCAL_QUEUE = f"{KUEUE}/ClusterQueue", f"{KUEUE}/LocalQueue"
QUEUE_NAME = "kueue.x-k8s.io/queue-name"
FLAVOR = document(KUEUE, "ResourceFlavor", "any")


def install(cluster):
    as_administrator(cluster.plane, install_queue_crds)
    install_crds(cluster, VOLCANO_POD_GROUPS)


def nodes(count):
    return [builders.node(f"n{number}", WHOLE_NODE) for number in range(count)]


def team(name, pods, *, may_borrow=True, **spec):
    """A ClusterQueue that is entitled to so many pods, and its LocalQueue."""
    quota = {"name": "cpu", "nominalQuota": 4 * pods} | ({} if may_borrow else {"borrowingLimit": 0})
    spec = {
        "cohortName": "all",
        "namespaceSelector": {},
        "preemption": {"reclaimWithinCohort": "Any"},
        "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [{"name": "any", "resources": [quota]}]}],
        **spec,
    }
    local = document(KUEUE, "LocalQueue", name, "default", spec={"clusterQueue": name})
    return [document(KUEUE, "ClusterQueue", name, spec=spec), local]


def volcano_queue(name, most):
    return document(VOLCANO, "Queue", name, spec={"weight": 1, "capability": {"cpu": 4 * most}})


def kai_queue(name, most):
    resources = {"cpu": {"quota": 4000 * most, "limit": 4000 * most}, "memory": {"quota": -1, "limit": -1}}
    return document(KAI, "Queue", name, spec={"resources": resources})


def queued(name, queue, label=QUEUE_NAME, **spec):
    return pod(name, WHOLE_NODE, labels={label: queue}, **spec)


def group(name, size, queue):
    """The pods of a Kueue pod group."""
    labels = {QUEUE_NAME: queue, "kueue.x-k8s.io/pod-group-name": name}
    count = {"kueue.x-k8s.io/pod-group-total-count": str(size)}
    return [with_metadata(pod(f"{name}-{n}", WHOLE_NODE, labels=labels), annotations=count) for n in range(size)]


def job(name, size, queue, **spec):
    template = {"spec": builders.pod_spec(WHOLE_NODE, schedulerName=NAME, restartPolicy="Never")}
    template["metadata"] = {"annotations": {"sandbox.moorage.dev/run-time": "1h"}}
    spec = {"parallelism": size, "completions": size, "template": template, **spec}
    return document("batch/v1", "Job", name, "default", {QUEUE_NAME: queue}, spec=spec)


def running(cluster):
    """The names of the pods that have a node and are not being deleted."""
    pods = [each for each in cluster.list("Pod") if "deletionTimestamp" not in each["metadata"]]
    return {each["metadata"]["name"] for each in pods if each["spec"].get("nodeName")}


def wait_running(cluster, *names):
    try:
        wait_until(lambda: running(cluster) == set(names), timeout=30)
    except TimeoutError:
        assert running(cluster) == set(names)


def wait_status(cluster, kind, name, **fields):
    def status():
        found = cluster.get(kind, name).get("status", {})
        return all(found.get(field) == value for field, value in fields.items()) and found

    return wait_until(status, f"{name} to have the status {fields}", 30)
