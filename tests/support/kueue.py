"""The real Kueue on a sandbox's control plane, with its webhooks and topology-aware scheduling."""

import json

from moorage.sandbox.controlplane import HOST, free_port
from tests.support.builders import document
from tests.support.cluster import Cluster, wait_until
from tests.support.peers import Peer, mutating_webhooks

GROUP = "kueue.x-k8s.io"
VERSION = f"{GROUP}/v1beta2"
_MUTATED = {
    "batch/job": ("/mutate-batch-v1-job", "batch/v1/jobs"),
    "pod": ("/mutate--v1-pod", "/v1/pods"),
    "statefulset": ("/mutate-apps-v1-statefulset", "apps/v1/statefulsets"),
    "leaderworkerset.x-k8s.io/leaderworkerset": (
        "/mutate-leaderworkerset-x-k8s-io-v1-leaderworkerset",
        "leaderworkerset.x-k8s.io/v1/leaderworkersets",
    ),
    "jobset.x-k8s.io/jobset": ("/mutate-jobset-x-k8s-io-v1alpha2-jobset", "jobset.x-k8s.io/v1alpha2/jobsets"),
}


def kueue(*frameworks, **settings):
    """It manages these of its integrations, whose CRDs must be there. `settings` are fields of its Configuration."""

    def configure(plane):
        cluster, port = Cluster(plane), free_port()
        # Its own certificate manager cannot be turned off without files in /etc. That needs its Secret, and CRDs that
        # name a webhook. With one version each, the webhook is never called.
        webhook = {"clientConfig": {"url": f"https://{HOST}:{port}/convert"}, "conversionReviewVersions": ["v1"]}
        for crd in cluster.list("CustomResourceDefinition"):
            if crd["spec"]["group"] == GROUP:
                versions = [each for each in crd["spec"]["versions"] if each["storage"]]
                spec = {"versions": versions, "conversion": {"strategy": "Webhook", "webhook": webhook}}
                cluster.patch("CustomResourceDefinition", crd["metadata"]["name"], {"spec": spec})
        cluster.create(document("v1", "Namespace", "kueue-system"))
        cluster.create(document("v1", "Secret", "kueue-webhook-server-cert", "kueue-system"))
        keys = mutating_webhooks(plane, port, dict(map(_MUTATED.get, frameworks)))
        _spare_updates(cluster, f"peer-{port}")
        config = {
            "apiVersion": f"config.{VERSION}",
            "kind": "Configuration",
            "integrations": {"frameworks": frameworks},
            **settings,
            "webhook": {"host": HOST, "port": port, "certDir": str(keys)},
            "leaderElection": {"leaderElect": False},
            "metrics": {"bindAddress": "0"},
            "health": {"healthProbeBindAddress": "0"},
            "featureGates": {**settings.get("featureGates", {}), "VisibilityOnDemand": False},
        }
        (plane.folder / "kueue.json").write_text(json.dumps(config))
        return ["--config=kueue.json"]

    return Peer("kueue", "kueue", configure)


def _spare_updates(cluster, name):
    """Its webhooks suspend a job whenever they see one, so they would undo its own admission."""
    kind = "admissionregistration.k8s.io/v1/MutatingWebhookConfiguration"
    webhooks = cluster.get(kind, name).get("webhooks", [])
    for [rule] in (each["rules"] for each in webhooks):
        if rule["resources"][0] in ("jobs", "jobsets"):
            rule["operations"] = ["CREATE"]
    cluster.patch(kind, name, {"webhooks": webhooks})


def open_queue(cluster, levels, node_labels, quotas, namespaces=("default",), name="main"):
    """A LocalQueue in each namespace, over the nodes with these labels. Returns once Kueue admits to it."""
    resources = [{"name": resource, "nominalQuota": amount} for resource, amount in quotas.items()]
    queue = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": list(quotas), "flavors": [{"name": name, "resources": resources}]}],
    }
    for each in (
        document(VERSION, "Topology", name, spec={"levels": [{"nodeLabel": label} for label in levels]}),
        document(VERSION, "ResourceFlavor", name, spec={"nodeLabels": node_labels, "topologyName": name}),
        document(VERSION, "ClusterQueue", name, spec=queue),
        *(document(VERSION, "LocalQueue", name, namespace, spec={"clusterQueue": name}) for namespace in namespaces),
    ):
        cluster.create(each)

    def is_active():
        conditions = cluster.get(f"{VERSION}/ClusterQueue", name).get("status", {}).get("conditions", [])
        return any((each["type"], each["status"]) == ("Active", "True") for each in conditions)

    wait_until(is_active, "Kueue to open its queue", 180)
