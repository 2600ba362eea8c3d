"""Kubeflow's jobs, and its two real operators.

Neither can be told to listen on loopback alone, so they run only where there is no other interface:

    unshare --map-root-user --net sh -c 'ip link set lo up && pytest -m slow tests/differential/test_kubeflow.py'
"""

import json
import shutil
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from moorage.sandbox.controlplane import free_port
from tests.support.builders import document
from tests.support.cluster import ApiError, Cluster, wait_until
from tests.support.peers import Peer

PREFIX = "training.kubeflow.org/"
V1, V2 = "kubeflow.org/v1", "kubeflow.org/v2beta1"
# The field that holds the roles, and the name of the main container.
KINDS = {
    "PyTorchJob": ("pytorchReplicaSpecs", "pytorch"),
    "TFJob": ("tfReplicaSpecs", "tensorflow"),
    "XGBoostJob": ("xgbReplicaSpecs", "xgboost"),
    "JAXJob": ("jaxReplicaSpecs", "jax"),
    "PaddleJob": ("paddleReplicaSpecs", "paddle"),
    "MPIJob": ("mpiReplicaSpecs", "mpi"),
}
_CERTIFICATES = Path("/tmp/k8s-webhook-server")
"""The training operator looks nowhere else."""


def job(kind, roles, name="fit", namespace="default", *, version=None, cpu="4", restart=None, pod=None, **spec):
    """`roles` are counts by replica type, and None leaves a count out. `pod` are further fields of the pods' spec."""
    field, main = KINDS[kind]
    container = {"name": main, "image": "example/train", "resources": {"requests": {"cpu": cpu}}}
    template = {"spec": {"containers": [container], **(pod or {})}}
    specs = {
        role: {"template": template}
        | ({} if count is None else {"replicas": count})
        | ({"restartPolicy": restart} if restart else {})
        for role, count in roles.items()
    }
    return document(version or (V2 if kind == "MPIJob" else V1), kind, name, namespace, spec={field: specs, **spec})


def pod_of(owner, role, index):
    """As the training operator makes it, less what it adds to the spec."""
    meta, roles = owner["metadata"], owner["spec"][KINDS[owner["kind"]][0]]
    labels = {"job-name": meta["name"], "replica-type": role.lower(), "replica-index": str(index)}
    labels = {PREFIX + key: value for key, value in labels.items()}
    name = f"{meta['name']}-{role.lower()}-{index}"
    made = document("v1", "Pod", name, meta["namespace"], labels, spec=roles[role]["template"]["spec"])
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"name": meta["name"], "controller": True}
    made["metadata"]["ownerReferences"] = [reference | {"uid": meta.get("uid", "absent")}]
    return made


def install_crd(cluster, kind, version=V1):
    """A minimal one. Returns when it is served."""
    group, name = version.split("/")
    plural, anything = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": name, "served": True, "storage": True, "subresources": {"status": {}}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
    spec["versions"] = [served | {"schema": {"openAPIV3Schema": anything}}]
    cluster.plane.kubectl(
        *("apply", "-f", "-"),
        stdin=json.dumps(
            document("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec)
        ),
    )
    _wait_until_served(cluster, f"{version}/{kind}")


def _wait_until_served(cluster, kind):
    def is_served():
        with suppress(ApiError, KeyError):
            return cluster.list(kind) is not None

    wait_until(is_served, f"{kind} to be served")


def _training_operator(plane):
    cluster = Cluster(plane)
    # It writes certificates into these, and starts no controller until it has. No webhook is listed, so none is called.
    cluster.create(document("v1", "Namespace", "kubeflow"))
    cluster.create(document("v1", "Secret", "training-operator-webhook-cert", "kubeflow"))
    webhooks = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
    cluster.create(document(*webhooks, "validator.training-operator.kubeflow.org"))
    issued = plane.authority.issue("training-operator")
    shutil.copy(issued.certificate, _CERTIFICATES / "serving-certs" / "tls.crt")
    shutil.copy(issued.key, _CERTIFICATES / "serving-certs" / "tls.key")
    quiet = ["--metrics-bind-address=0", "--health-probe-bind-address=0", f"--webhook-server-port={free_port()}"]
    return [*quiet, "--kube-api-qps=500", "--kube-api-burst=500"]


TRAINING_OPERATOR = Peer("training-operator", "training-operator", _training_operator)
MPI_OPERATOR = Peer("mpi-operator", "mpi-operator", lambda _: ["--lock-namespace=default", "--kube-api-qps=500"])


def require(peer):
    """Skips the test unless it can run safely."""
    peer.folder()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip(f"{peer.program} would listen on every interface; see tests/support/kubeflow.py")


@contextmanager
def operating(peer, plane):
    require(peer)
    if peer is MPI_OPERATOR:
        # It spells the flag for a kubeconfig in its own way, and refuses the usual one.
        peer.install_crds(plane)
        flags = [f"--kubeConfig={plane.kubeconfig}", *peer.configure(plane)]
        yield plane.spawn(peer.program, peer.folder() / peer.program, *flags, env={"HOME": str(plane.folder)})
        return
    _CERTIFICATES.mkdir(0o700)
    try:
        (_CERTIFICATES / "serving-certs").mkdir()
        yield peer.start(plane)
    finally:
        shutil.rmtree(_CERTIFICATES)
