"""Starts Karmada's real programs on a sandbox's control plane. See `tests.support.peers`.

A CRD stands in for the aggregated Cluster API. Probes and metrics are off, and the webhooks listen on loopback. The
estimator cannot be given an address, so it is started only in a network namespace that has nothing but loopback.
"""

import socket

from moorage.sandbox.controlplane import HOST, free_port
from tests.support.builders import document, namespace
from tests.support.cluster import ApiError, Cluster, wait_until
from tests.support.peers import Peer, mutating_webhooks, register_webhooks

CLUSTER = "cluster.karmada.io/v1alpha1/Cluster"
POLICY = "policy.karmada.io/v1alpha1/PropagationPolicy"
BINDING = "work.karmada.io/v1alpha2/ResourceBinding"
_SYSTEM = "karmada-system"
_ESTIMATOR_PORT = 10352
_UNLIMITED = 100_000
_COMMON = (
    "--metrics-bind-address=0",
    "--health-probe-bind-address=0",
    f"--kube-api-qps={_UNLIMITED}",
    f"--kube-api-burst={_UNLIMITED}",
)
_WORKER = ("--leader-elect=false", f"--rate-limiter-qps={_UNLIMITED}", f"--rate-limiter-bucket-size={_UNLIMITED}")
PUSHING = ("cluster", "clusterStatus", "binding", "bindingStatus", "execution", "workStatus")
"""The controllers that take a decision to the members, and their status back."""


def _webhooks(plane):
    port = free_port()
    policies = "policy.karmada.io/v1alpha1/propagationpolicies"
    paths = {
        "/mutate-propagationpolicy": policies,
        "/mutate-resourcebinding": "work.karmada.io/v1alpha2/resourcebindings",
        "/mutate-work": "work.karmada.io/v1alpha1/works",
    }
    folder = mutating_webhooks(plane, port, paths)
    register_webhooks("ValidatingWebhookConfiguration", plane, port, {"/validate-propagationpolicy": policies})
    # As installed, a binding is mutated only when it is made. More calls would slow every decision.
    kind, cluster = "admissionregistration.k8s.io/v1/MutatingWebhookConfiguration", Cluster(plane)
    hooks = cluster.get(kind, f"peer-{port}")["webhooks"]
    next(each for each in hooks if each["name"].startswith("resourcebindings"))["rules"][0]["operations"] = ["CREATE"]
    cluster.patch(kind, f"peer-{port}", {"webhooks": hooks})
    return [f"--bind-address={HOST}", f"--secure-port={port}", f"--cert-dir={folder}", *_COMMON]


KARMADA = Peer("karmada", "karmada-webhook", _webhooks)


def _spawn(plane, program, *flags):
    flags = (f"--kubeconfig={plane.kubeconfig}", *_COMMON, *flags)
    return plane.spawn(program, KARMADA.folder() / program, *flags, env={"HOME": str(plane.folder)})


def install(plane):
    """The CRDs and the webhooks. Returns once a policy would be admitted."""
    hub = Cluster(plane)
    group, version, kind = CLUSTER.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}]
    spec = {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": "clusters"}, "versions": versions}
    hub.create(document("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"clusters.{group}", spec=spec))
    hub.create(namespace(_SYSTEM))
    webhooks = KARMADA.start(plane)

    def is_admitted():
        assert webhooks.poll() is None, plane.log(KARMADA.program).read_text()[-2000:]
        try:
            return hub.call("POST", hub.path(POLICY) + "?dryRun=All", policy("probe", {}))["metadata"].get("labels")
        except ApiError:
            return False

    wait_until(is_admitted, "Karmada's webhooks to admit a policy", timeout=120)


def start_controllers(plane, controllers=(), *flags):
    """Whichever `controllers` run, it makes a ResourceBinding for each workload that a policy selects."""
    limits = (f"--cluster-api-qps={_UNLIMITED}", f"--cluster-api-burst={_UNLIMITED}")
    return _spawn(
        plane, "karmada-controller-manager", f"--controllers={','.join(controllers)}", *_WORKER, *limits, *flags
    )


def start_scheduler(plane, *flags):
    return _spawn(plane, "karmada-scheduler", *_WORKER, *flags)


def has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def join(plane, name, member, *flags):
    """Register the control plane `member` to be pushed to, and start its estimator, with these flags."""
    if not has_only_loopback():
        raise RuntimeError("Karmada's estimator listens on every address, and this machine has more than loopback")
    hub, port = Cluster(plane), free_port()
    program, log = "karmada-scheduler-estimator", f"estimator-{name}"
    flags = (f"--kubeconfig={member.kubeconfig}", f"--cluster-name={name}", f"--server-port={port}", *_COMMON, *flags)
    plane.spawn(log, KARMADA.folder() / program, *flags, env={"HOME": str(plane.folder)})
    wait_until(lambda: "Listening port" in plane.log(log).read_text(), f"the estimator of {name}")
    # Without this Service, the scheduler would look the estimator up in DNS.
    spec = {"type": "ExternalName", "externalName": HOST, "ports": [{"port": _ESTIMATOR_PORT, "targetPort": port}]}
    hub.create(document("v1", "Service", f"{program}-{name}", _SYSTEM, spec=spec))
    credentials = {"token": member.token, "caBundle": member.ca.read_text()}
    hub.create(document("v1", "Secret", name, _SYSTEM, stringData=credentials))
    hub.create(cluster(name, syncMode="Push", apiEndpoint=member.url, secretRef={"namespace": _SYSTEM, "name": name}))


def cluster(name, labels=None, **spec):
    return document(*CLUSTER.rsplit("/", 1), name, labels=labels, spec=spec)


def policy(name, placement):
    """For the Deployment of this name."""
    spec = {
        "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": name}],
        "placement": placement,
    }
    return document(*POLICY.rsplit("/", 1), name, "default", spec=spec)


def divided(preference="Weighted", **weights):
    """A policy's `replicaScheduling`."""
    scheduling = {"replicaSchedulingType": "Divided", "replicaDivisionPreference": preference}
    return scheduling | ({"weightPreference": weights} if weights else {})


def shares_in(binding):
    return {each["name"]: each["replicas"] for each in binding["spec"].get("clusters", ()) if each.get("replicas")}


def refusal_in(binding):
    """Why the scheduler could not place it, if it could not."""
    conditions = binding.get("status", {}).get("conditions", ())
    return next(
        (each["message"] for each in conditions if (each["type"], each["status"]) == ("Scheduled", "False")), ""
    )
