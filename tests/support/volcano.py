"""Starts Volcano's real programs on a sandbox's control plane. See `tests.support.peers`.

Their probes and metrics are off unless asked for, so only the webhooks listen, on loopback.
"""

import json

from moorage.sandbox.controlplane import HOST, free_port
from tests.support.builders import document
from tests.support.cluster import ApiError, Cluster, wait_until
from tests.support.peers import Peer, webhook

JOB = "batch.volcano.sh/v1alpha1/Job"
QUEUE = "scheduling.volcano.sh/v1beta1/Queue"
AS_INSTALLED = {
    "actions": "enqueue, allocate, backfill",
    "tiers": [
        {"plugins": [{"name": name} for name in ("priority", "gang", "conformance")]},
        {"plugins": [{"name": n} for n in ("overcommit", "drf", "predicates", "proportion", "nodeorder", "binpack")]},
    ],
}
"""The scheduler's actions and plugins in a default installation."""
_WEBHOOKS = {
    "/jobs/mutate": ("batch.volcano.sh/v1alpha1/jobs", ["CREATE"]),
    "/jobs/validate": ("batch.volcano.sh/v1alpha1/jobs", ["CREATE", "UPDATE"]),
    "/podgroups/validate": ("scheduling.volcano.sh/v1beta1/podgroups", ["CREATE"]),
}


def _controllers(plane):
    # The scheduler would make these, and it may not run.
    cluster = Cluster(plane)
    for name in ("root", "default"):
        if not cluster.get(QUEUE, name):
            cluster.create(document(*QUEUE.rsplit("/", 1), name, spec={"weight": 1}))
    return ["--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=500"]


def _webhooks(plane):
    port = free_port()
    certificate, key = plane.authority.issue("volcano")
    for path, (resource, operations) in _WEBHOOKS.items():
        webhooks = [webhook(plane, port, path, resource, operations)]
        # The program waits for configurations of just these names.
        name = "volcano-admission-service" + path.replace("/", "-")
        kind = ("Mutating" if path.endswith("mutate") else "Validating") + "WebhookConfiguration"
        Cluster(plane).create(document("admissionregistration.k8s.io/v1", kind, name, webhooks=webhooks))
    return [
        f"--listen-address={HOST}",
        f"--port={port}",
        f"--webhook-url=https://{HOST}:{port}",
        f"--enabled-admission={','.join(_WEBHOOKS)}",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--ca-cert-file={plane.ca}",
    ]


CONTROLLERS = Peer("volcano", "vc-controller-manager", _controllers)
WEBHOOKS = Peer("volcano", "vc-webhook-manager", _webhooks)
SCHEDULER = Peer("volcano", "vc-scheduler", lambda plane: ["--leader-elect=false", "--cache-dumper=false"])
"""Start it with `start_scheduler`."""


def start_controllers(plane):
    """The CRDs, the controller manager and the webhooks. Returns the two processes once a Job would be admitted."""
    processes = CONTROLLERS.start(plane), WEBHOOKS.start(plane)
    cluster = Cluster(plane)
    task = {"name": "t", "replicas": 1, "template": {"spec": {"containers": [{"name": "c", "image": "app"}]}}}
    probe = document(*JOB.rsplit("/", 1), "probe", "default", spec={"tasks": [task]})

    def is_admitted():
        assert all(each.poll() is None for each in processes), plane.log(WEBHOOKS.program).read_text()[-2000:]
        try:
            return cluster.call("POST", cluster.path(JOB) + "?dryRun=All", probe)["spec"].get("minAvailable")
        except ApiError:
            return False

    wait_until(is_admitted, "Volcano's webhooks to admit a Job", timeout=120)
    return processes


def start_scheduler(plane, configuration=AS_INSTALLED, *flags):
    """The CRDs and the scheduler, which serves the name `volcano`. Returns its process."""
    SCHEDULER.install_crds(plane)
    return spawn_scheduler(plane, configuration, *flags)


def spawn_scheduler(plane, configuration, *flags):
    # It reads the file again whenever anything in its folder changes, so that folder holds no log.
    path = plane.folder / "volcano" / "scheduler.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(configuration))
    flags = (f"--kubeconfig={plane.kubeconfig}", f"--scheduler-conf={path}", *SCHEDULER.configure(plane), *flags)
    # Its socket for changing the log level would otherwise be in a folder that the whole machine shares.
    env = {"HOME": str(plane.folder), "DEBUG_SOCKET_DIR": str(plane.folder)}
    return plane.spawn(SCHEDULER.program, SCHEDULER.folder() / SCHEDULER.program, *flags, env=env)
