"""Small fleets whose room is easy to count: a replica asks for one core. Extra keywords are fields of the spec."""

import moorage
from moorage.fleet.offline.plan import FleetPlanning
from tests.support.builders import (
    claim,
    deployment,
    document,
    node,
    pod_spec,
    running,
    with_metadata,
    with_spec,
    workload,
)

API_VERSION = "moorage.dev/v1alpha1"


def cluster(name, labels=None, **spec):
    return document(API_VERSION, "Cluster", name, labels=labels, spec=spec)


def policy(target="web", kind="Deployment", api_version="apps/v1", **spec):
    """With no `target`, it selects every workload of the kind."""
    selector = {"apiVersion": api_version, "kind": kind} | ({"name": target} if target else {})
    return document(API_VERSION, "PlacementPolicy", target or "all", "default", spec={"workloads": [selector], **spec})


def app(replicas, name="web", **spec):
    return deployment(name, replicas, "1", **spec)


DELETING = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Delete"}}
AFRESH = {"failover": {"stateful": True}}


def database(replicas, name="db", **spec):
    """A StatefulSet whose replicas have the claims `data-NAME-N`."""
    template = {"metadata": {"name": "data"}, "spec": claim("data")["spec"]}
    return with_spec(workload("StatefulSet", name, replicas, "1"), volumeClaimTemplates=[template], **spec)


def batch_job(parallelism, completions, name="batch"):
    template = {"spec": pod_spec("1", restartPolicy="Never")}
    spec = {"parallelism": parallelism, "completions": completions, "template": template}
    return document("batch/v1", "Job", name, "default", spec=spec)


def cron_job(name="billing", cpu="1"):
    run = {"spec": {"template": {"spec": pod_spec(cpu, restartPolicy="Never")}}}
    return document("batch/v1", "CronJob", name, "default", spec={"schedule": "0 0 1 1 *", "jobTemplate": run})


def policy_for(obj, **spec):
    return policy(obj["metadata"]["name"], obj["kind"], obj["apiVersion"], **spec)


def member(cores, **shares):
    """One node, on which these Deployments run. The replicas that it has no core for are pending."""
    objects = [node("n", str(cores))]
    for name, share in shares.items():
        objects += [with_metadata(app(share, name), uid=name)] if share else []
        objects += [running(f"{name}-{n}", "n", "1", labels={"app": name}) for n in range(min(share, cores))]
        cores = max(0, cores - share)
    return objects


def members(rooms, present=None):
    """From the cores of each, and its present share of `web`."""
    return {name: member(cores, web=(present or {}).get(name, 0)) for name, cores in rooms.items()}


def fleet_plan(objects, fleet, **options):
    loaded = {name: moorage.load(objects=each) for name, each in fleet.items()}
    return FleetPlanning(moorage.load(objects=objects), loaded, **options).result()


def decisions(objects, fleet, **options):
    return {each.name: each for each in fleet_plan(objects, fleet, **options).workloads}


def decide(replicas, rooms, spec, present=None, clusters=(), **options):
    """What is decided for `web` under a policy with this spec."""
    return decisions([app(replicas), policy(**spec), *clusters], members(rooms, present), **options)["web"]


def bound(name, least=0, most=None):
    return {"clusters": {"names": [name]}, "minReplicas": least} | ({} if most is None else {"maxReplicas": most})


def neighbour(name, by="cluster", kind="Deployment", api_version="apps/v1"):
    return {"apiVersion": api_version, "kind": kind, "name": name, "by": by}
