"""Random trees of queues in each project's format, and work that names them."""

from tests.support import builders as b

KUEUE, VOLCANO, KAI = "kueue.x-k8s.io/v1beta2", "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2"
QUEUE_NAME, PRIORITY_CLASS = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class"
KAI_QUEUE, GROUP_NAME = "kai.scheduler/queue", "scheduling.k8s.io/group-name"
TEAMS, PARENTS, POOLS = ["red", "green", "blue", "grey"], ["east", "west"], ["old", "new"]
CLASSES = {"low": 10, "mid": 50, "high": 1000}


def flavor(name, labels):
    return b.document(KUEUE, "ResourceFlavor", name, spec={"nodeLabels": labels})


def local_queue(name, target, **spec):
    return b.document(KUEUE, "LocalQueue", name, "default", spec={"clusterQueue": target, **spec})


def priority_class(name, value):
    return b.document(KUEUE, "WorkloadPriorityClass", name, value=value)


def kueue_configuration(strategies):
    fair = {"preemptionStrategies": strategies}
    return b.document("config.kueue.x-k8s.io/v1beta2", "Configuration", "kueue", fairSharing=fair)


def resource_groups(rng, flavors, resources, *, has_parent):
    def quota(name):
        nominal, terms = rng.choice([0, 2, 2, 4, 4, 6, 8]), {}
        if has_parent and rng.random() < 0.3:
            terms["borrowingLimit"] = rng.choice([0, 2, 4])
        if has_parent and rng.random() < 0.2:
            terms["lendingLimit"] = rng.randint(0, nominal)
        return {"name": name, "nominalQuota": nominal, **terms}

    listed = [{"name": each, "resources": list(map(quota, resources))} for each in rng.sample(flavors, len(flavors))]
    return [{"coveredResources": resources, "flavors": listed}]


def cohort(rng, name, parent, flavors, resources):
    groups = resource_groups(rng, flavors, resources, has_parent=bool(parent)) if rng.random() < 0.3 else []
    return b.document(KUEUE, "Cohort", name, spec={"parentName": parent, "resourceGroups": groups})


def cluster_queue(rng, name, parent, flavors, resources):
    preemption = {
        "reclaimWithinCohort": rng.choice(["Any", "Any", "Any", "LowerPriority", "Never"]),
        "withinClusterQueue": rng.choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
    }
    if preemption["reclaimWithinCohort"] != "Never" and rng.random() < 0.25:
        preemption["borrowWithinCohort"] = {"policy": "LowerPriority"}
    spec = {
        "cohortName": parent,
        "namespaceSelector": {},
        "resourceGroups": resource_groups(rng, flavors, resources, has_parent=bool(parent)),
        "queueingStrategy": rng.choice(["BestEffortFIFO"] * 4 + ["StrictFIFO"]),
        "preemption": preemption,
        "fairSharing": {"weight": rng.choice(["1", "1", "2", "500m"])},
        "flavorFungibility": {
            field: rng.choice(["MayStopSearch", "TryNextFlavor"]) for field in ("whenCanBorrow", "whenCanPreempt")
        },
    }
    return b.document(KUEUE, "ClusterQueue", name, spec=spec)


def volcano_queue(rng, name, parent, resource, deserved=None):
    spec = {"weight": rng.randint(1, 3), "parent": parent, "reclaimable": rng.random() < 0.85}
    spec["priority"] = rng.choice([0, 0, 1])
    if deserved is not None:
        spec["deserved"] = {resource: deserved}
    if rng.random() < 0.4:
        spec["capability"] = {resource: (deserved or 1) + rng.choice([0, 2, 4, 6])}
    return b.document(VOLCANO, "Queue", name, spec=spec)


def kai_queue(rng, name, parent, quota):
    unlimited = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
    gpu = {"quota": quota, "limit": rng.choice([-1, -1, quota, quota + 4]), "overQuotaWeight": rng.randint(1, 3)}
    spec = {"parentQueue": parent, "resources": {"gpu": gpu, "cpu": unlimited, "memory": unlimited}}
    return b.document(KAI, "Queue", name, spec=spec | {"priority": rng.choice([100, 100, 200])})


def owned_by(kind, name):
    return [{"apiVersion": "batch/v1" if kind == "Job" else "apps/v1", "kind": kind, "name": name, "controller": True}]


def job(name, size, labels):
    spec = {"parallelism": size, "template": {"spec": b.pod_spec()}}
    return b.document("batch/v1", "Job", name, "default", labels, spec=spec)


def workload(name, team, granted=None):
    """Of the Job of that name. `granted` is the flavor of each resource."""
    assignments = [{"name": "main", "flavors": granted}]
    status = {"admission": {"clusterQueue": team, "podSetAssignments": assignments}} if granted else {}
    made = b.document(KUEUE, "Workload", f"job-{name}", "default", spec={"queueName": team}, status=status)
    return b.with_metadata(made, ownerReferences=owned_by("Job", name))
