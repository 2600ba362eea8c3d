"""Installs other projects' CRDs: the real ones that the folder in MOORAGE_CRDS has, else minimal ones."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from tests.support.cluster import ApiError, wait_until

LEADER_WORKER_SETS = "leaderworkersets.leaderworkerset.x-k8s.io"
VOLCANO_POD_GROUPS = "podgroups.scheduling.volcano.sh"
VOLCANO_JOBS = "jobs.batch.volcano.sh"
COSCHEDULING_POD_GROUPS = "podgroups.scheduling.x-k8s.io"
HYPER_NODES = "hypernodes.topology.volcano.sh"
KUEUE_TOPOLOGIES = "topologies.kueue.x-k8s.io"
RAY_CLUSTERS = "rayclusters.ray.io"
SERVICE_EXPORTS = "serviceexports.multicluster.x-k8s.io"
DESTINATION_RULES = "destinationrules.networking.istio.io"
PROVISIONING_REQUESTS = "provisioningrequests.autoscaling.x-k8s.io"
KUBEFED = (
    "federateddeployments.types.kubefed.io",
    "replicaschedulingpreferences.scheduling.kubefed.io",
    "kubefedclusters.core.kubefed.io",
)
CLUSTERNET = ("subscriptions.apps.clusternet.io", "managedclusters.clusters.clusternet.io")
CACHES = "caches.example.com"
_OWN = "campaigns.example.com"

_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
# Like the real one, it has no `networkTopology` and keeps no unknown field.
_LWS_SPEC = {
    "type": "object",
    "properties": {
        "replicas": {"type": "integer", "default": 1},
        "startupPolicy": {"type": "string", "default": "LeaderCreated"},
        **dict.fromkeys(("leaderWorkerTemplate", "rolloutStrategy", "networkConfig"), _ANYTHING),
    },
}


class _Crd(NamedTuple):
    kind: str
    versions: tuple[str, ...]
    """The last is stored."""
    scope: str = "Namespaced"
    has_status: bool = True
    spec: dict = _ANYTHING


_CRDS = {
    LEADER_WORKER_SETS: _Crd("LeaderWorkerSet", ("v1",), spec=_LWS_SPEC),
    VOLCANO_POD_GROUPS: _Crd("PodGroup", ("v1beta1",), has_status=False),
    VOLCANO_JOBS: _Crd("Job", ("v1alpha1",)),
    COSCHEDULING_POD_GROUPS: _Crd("PodGroup", ("v1alpha1",)),
    HYPER_NODES: _Crd("HyperNode", ("v1alpha1",), "Cluster"),
    KUEUE_TOPOLOGIES: _Crd("Topology", ("v1beta1", "v1beta2"), "Cluster", has_status=False),
    RAY_CLUSTERS: _Crd("RayCluster", ("v1",)),
    SERVICE_EXPORTS: _Crd("ServiceExport", ("v1alpha1",)),
    DESTINATION_RULES: _Crd("DestinationRule", ("v1",)),
    PROVISIONING_REQUESTS: _Crd("ProvisioningRequest", ("v1beta1", "v1")),
    KUBEFED[0]: _Crd("FederatedDeployment", ("v1beta1",)),
    KUBEFED[1]: _Crd("ReplicaSchedulingPreference", ("v1alpha1",)),
    KUBEFED[2]: _Crd("KubeFedCluster", ("v1beta1",)),
    CLUSTERNET[0]: _Crd("Subscription", ("v1alpha1",)),
    CLUSTERNET[1]: _Crd("ManagedCluster", ("v1beta1",)),
    CACHES: _Crd("Cache", ("v1",)),
    _OWN: _Crd("Campaign", ("v1",), "Cluster"),
}


def install_crds(cluster, *names):
    """Returns when they are served. No names means all. They outlast `wipe`, and one that is there is left as it is."""
    names, folder = (
        names or [name for name in _CRDS if name not in (_OWN, CACHES, *KUBEFED, *CLUSTERNET)],
        os.environ.get("MOORAGE_CRDS"),
    )
    for name in names:
        if not cluster.get("CustomResourceDefinition", name):
            real = Path(folder, f"{name}.yaml") if folder else None
            manifest = real.read_text() if real and real.exists() else json.dumps(_minimal(name))
            cluster.plane.kubectl("apply", "--server-side", "-f", "-", stdin=manifest)
    wait_until(lambda: all(_is_served(cluster, name) for name in names), f"{', '.join(names)} to be served")


def install_own_crd(cluster):
    """A cluster-scoped kind of nobody's, whose spec may hold anything. Returns its apiVersion and kind."""
    cluster.plane.kubectl("apply", "--server-side", "-f", "-", stdin=json.dumps(_minimal(_OWN)))
    wait_until(lambda: _is_served(cluster, _OWN), f"{_OWN} to be served")
    return "example.com/v1", "Campaign"


def _is_served(cluster, name):
    plural, _, group = name.partition(".")
    root = f"/apis/{group}/{_CRDS[name].versions[-1]}"
    try:
        cluster.call("GET", f"{root}/{plural}")
        return any(each["name"] == plural for each in cluster.call("GET", root)["resources"])
    except ApiError:
        return False


def _minimal(name):
    crd, (plural, _, group) = _CRDS[name], name.partition(".")
    versions = [
        {
            "name": version,
            "served": True,
            "storage": version == crd.versions[-1],
            "subresources": {"status": {}} if crd.has_status else {},
            "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": crd.spec, "status": _ANYTHING}}},
        }
        for version in crd.versions
    ]
    spec = {"group": group, "scope": crd.scope, "names": {"kind": crd.kind, "plural": plural}, "versions": versions}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return head | {"metadata": {"name": name}, "spec": spec}
