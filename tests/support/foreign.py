"""Builders for KubeFed's and Clusternet's objects."""

from tests.support.builders import document

TYPES = "types.kubefed.io/v1beta1"
PREFERENCE = "scheduling.kubefed.io/v1alpha1", "ReplicaSchedulingPreference"
SUBSCRIPTION = "apps.clusternet.io/v1alpha1", "Subscription"


def federated(obj, *clusters, **spec):
    """Without `clusters` it goes everywhere."""
    meta, template = obj["metadata"], {key: obj[key] for key in obj.keys() - {"apiVersion", "kind", "metadata"}}
    where = {"clusters": [{"name": each} for each in clusters]} if clusters else {"clusterSelector": {}}
    spec = {"template": template, "placement": where, **spec}
    return document(TYPES, f"Federated{obj['kind']}", meta["name"], meta.get("namespace", meta["name"]), spec=spec)


def preference(name, total, namespace="default", **weights):
    clusters = {member: {"weight": weight} for member, weight in weights.items()}
    spec = {"targetKind": "FederatedDeployment", "totalReplicas": total, "rebalance": True, "clusters": clusters}
    return document(*PREFERENCE, name, namespace, spec=spec)


def subscription(namespace, *feeds, **labels):
    named = [{key: each[key] for key in ("apiVersion", "kind")} | _name(each["metadata"]) for each in feeds]
    spec = {"feeds": named, "subscribers": [{"clusterAffinity": {"matchLabels": labels}}]}
    return document(*SUBSCRIPTION, "app", namespace, spec=spec)


def managed_cluster(name, namespace="default", **labels):
    spec = {"clusterId": "dc91021d-2361-4f6d-a404-7c33b9e01118", "syncMode": "Push"}
    made = document("clusters.clusternet.io/v1beta1", "ManagedCluster", name, namespace, spec=spec)
    return made | {"metadata": made["metadata"] | {"labels": labels}}


def kubefed_cluster(name, namespace="default", **labels):
    spec = {"apiEndpoint": "unused", "secretRef": {"name": "unused"}}
    made = document("core.kubefed.io/v1beta1", "KubeFedCluster", name, namespace, spec=spec)
    return made | {"metadata": made["metadata"] | {"labels": labels}}


def _name(meta):
    return {key: meta[key] for key in ("name", "namespace") if key in meta}
