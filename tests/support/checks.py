"""Objects as a cluster stores them, and the findings of a plan."""

from copy import deepcopy

import moorage
from tests.cli.command import pod


def stored(obj, **metadata):
    return obj | {"metadata": obj["metadata"] | {"uid": f"uid-{obj['metadata']['name']}"} | metadata}


def custom(kind, name, **spec):
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def owned(obj, api_version, kind, name, **metadata):
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}
    return stored(obj, ownerReferences=[owner], **metadata)


def replica(name, node, app="web", cpu="1", **spec):
    """A running pod of the Deployment `app`, whose ReplicaSet is not in the input."""
    labels = {"app": app, "pod-template-hash": "abc"}
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    running = pod(name, cpu, nodeName=node, **spec) | {"status": status}
    return owned(running, "apps/v1", "ReplicaSet", f"{app}-abc", labels=labels)


def with_spec(workload, **fields):
    workload = deepcopy(workload)
    workload["spec"]["template"]["spec"] |= fields
    return workload


def planned(objects, *paths, **options):
    return moorage.plan(moorage.load(*paths, objects=objects), **options)


def found(result):
    return [f"{each.code}={each.object}" for each in result.findings]
