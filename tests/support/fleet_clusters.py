"""A real hub and real members for tests and benchmarks. Starting them is slow, so share one set between tests."""

import json
import secrets
from base64 import b64encode
from contextlib import ExitStack, contextmanager, suppress

from moorage.sandbox.cluster import SchedulerProcess
from moorage.sandbox.contents import generate_nodes, of_nodes
from moorage.sandbox.fleet import HUB, REGIONS, start_fleet
from moorage.sandbox.kubelet import BROKEN_TAG, RUN_TIME
from tests.cli.command import SCRIPTS
from tests.support.cluster import ApiError, Cluster, wait_until
from tests.support.live import Process

BROKEN_IMAGE = f"app:{BROKEN_TAG}"
"""A pod with this image never becomes ready."""
LONG_RUNNING = {RUN_TIME: "24h"}
"""Annotations for a Job's pod template. Without them its pods succeed after ten seconds."""


class FleetClusters:
    """A context manager. `fleet.hub`, `fleet["eu"]` and `fleet.members` are direct `Cluster` clients, never cut off.

    The members are eu, us and asia. Each has `nodes` of 16 cores in two zones; `gpu_nodes` of them have 96 and 8 GPUs.
    The hub serves `crds` and LeaderWorkerSets, and has no Cluster objects until `register_members`.
    """

    def __init__(self, crds=(), *, count=3, nodes=4, gpu_nodes=0):
        shape = {"zones": 2, "racks": 1, "gpus": 8, "gpu_nodes": gpu_nodes}
        self._contents = {each: of_nodes(generate_nodes(nodes, region=each.name, **shape)) for each in REGIONS[:count]}
        self._crds, self._stack, self._processes = crds, ExitStack(), []

    def __enter__(self):
        scheduler = SchedulerProcess(name=None, config=None, preset=None, plugins=(), seed=0)
        self.sandbox = self._stack.enter_context(start_fleet(self._contents, scheduler, self._crds))
        self._clients = {name: Cluster(each.plane) for name, each in self.sandbox.clusters.items()}
        self.hub = self[HUB]
        self.members = {name: self[name] for name in self.sandbox.members}
        return self

    def __exit__(self, *_):
        self._stack.close()

    def __getitem__(self, name):
        return self._clients[name]

    def register_members(self):
        """Apply a Cluster object for each member, with its provider, region, prices and latencies."""
        self.sandbox.register_members()

    def namespace(self):
        """The name of a new namespace on the hub alone. One for each test keeps them apart."""
        name = f"test-{secrets.token_hex(4)}"
        self.hub.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        return name

    def token(self, name, account, namespace="default"):
        path = self[name].path("ServiceAccount", account, namespace)
        return self[name].call("POST", f"{path}/token", {"spec": {}})["status"]["token"]

    def kubeconfig(self, name, account=None, namespace="default"):
        """A file that goes through the cluster's relay, as that service account or else as the administrator."""
        token = account and self.token(name, account, namespace)
        return self.sandbox.relayed_kubeconfig(name, f"relayed-{secrets.token_hex(4)}", token)

    def kubeconfig_text(self, name, account=None, namespace="default"):
        """As `kubeconfig`, but it names no file, so it can go in a Secret."""
        config = json.loads(self.kubeconfig(name, account, namespace).read_text())
        cluster = config["clusters"][0]["cluster"]
        del cluster["certificate-authority"]
        cluster["certificate-authority-data"] = b64encode(self[name].plane.ca.read_bytes()).decode()
        return json.dumps(config)

    def spawn(self, *arguments):
        """`moorage` with exactly these arguments, until `reset`."""
        plane, name = self.hub.plane, f"moorage-{secrets.token_hex(4)}"
        self._processes.append(Process(plane.spawn(name, SCRIPTS / "moorage", *map(str, arguments)), plane.log(name)))
        return self._processes[-1]

    def cut(self, *names, silently=False):
        """Connections through these relays end and are refused or, if `silently`, hang until `restore`."""
        for name in names:
            self.sandbox.relays[name].cut(silently=silently)

    def restore(self, *names):
        """With no names, all."""
        for name in names or self.sandbox.relays:
            self.sandbox.relays[name].restore()

    def pause_kubelet(self, name):
        """New pods in this member stay unready and deleted ones stay Terminating. Ready pods stay ready."""
        self.sandbox.clusters[name].kubelet_paused.set()

    def resume_kubelet(self, name):
        self.sandbox.clusters[name].kubelet_paused.clear()

    @contextmanager
    def kubelet_paused(self, name):
        self.pause_kubelet(name)
        try:
            yield
        finally:
            self.resume_kubelet(name)

    def finish_job(self, name, job, namespace="default"):
        """Make the Job's pods in this member succeed, and return the Job once it is complete."""
        member = self[name]

        def completed():
            for pod in member.list("Pod", namespace, labelSelector=f"batch.kubernetes.io/job-name={job}"):
                with suppress(ApiError):
                    member.patch(
                        "Pod", pod["metadata"]["name"], {"metadata": {"annotations": {RUN_TIME: "0s"}}}, namespace
                    )
            stored = member.get("Job", job, namespace)
            return stored and stored["status"].get("completionTime") and stored

        return wait_until(completed, f"Job {job} to complete in {name}")

    def ready(self, kind, workload, namespace="default"):
        """The ready replicas in each member that has the workload."""
        found = {name: member.get(kind, workload, namespace) for name, member in self.members.items()}
        return {name: obj.get("status", {}).get("readyReplicas", 0) for name, obj in found.items() if obj}

    def reset(self):
        """Between tests: end what `spawn` started, restore every relay and resume every kubelet. Objects stay."""
        while self._processes:
            process = self._processes.pop()
            process.kill()
            print(process.log[-6000:])
        self.restore()
        for name in self.members:
            self.resume_kubelet(name)
