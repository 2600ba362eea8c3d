"""Runs the real `moorage fleet run` on real clusters, with only the rights that `moorage install` prints."""

import os
import time
from pathlib import Path

import pytest
import yaml

from moorage.install.crds import crds
from tests.cli import command
from tests.support.builders import document
from tests.support.cluster import wait_until
from tests.support.fleet_clusters import FleetClusters

ON_ONE_WORKER = [pytest.mark.cluster, pytest.mark.xdist_group("fleet")]
ACCOUNT = ("moorage-fleet", "kube-system")
MOORAGE, KARMADA = "moorage.dev/v1alpha1", "policy.karmada.io/v1alpha1"
CLUSTER, PLACEMENT, POLICY = (f"{MOORAGE}/{kind}" for kind in ("Cluster", "Placement", "PlacementPolicy"))
LWS = "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet"
EVENLY = {"eu": 1, "us": 1, "asia": 1}
_KARMADA_KINDS = {"PropagationPolicy": "propagationpolicies", "OverridePolicy": "overridepolicies"}


class LiveFleet(FleetClusters):
    """The credentials of eu and us come from flags, and those of asia from a Secret."""

    def __init__(self):
        super().__init__([*crds(), *(_karmada_crd(*each) for each in _KARMADA_KINDS.items())], nodes=2)
        self.controller, self._apps, self._is_disturbed = None, [], False
        self._grace, self._hub_server = None, None

    def __enter__(self):
        super().__enter__()
        try:
            self._install()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _install(self):
        for flag, clusters in (("--fleet-hub", [self.hub]), ("--fleet-member", self.members.values())):
            printed = command.moorage("install", flag, check=True).stdout
            for cluster in clusters:
                cluster.plane.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=printed)
        self.register_members()
        spec = self.store_kubeconfig("asia", self.kubeconfig_text("asia", *ACCOUNT))
        self.hub.patch(CLUSTER, "asia", {"spec": spec})
        self.member_flags = [f"--member={name}={self.kubeconfig(name, *ACCOUNT)}" for name in ("eu", "us")]
        self._hub_flag = f"--kubeconfig={self.kubeconfig('hub', *ACCOUNT)}"

    def store_kubeconfig(self, name, text):
        """Returns the spec of a Cluster that uses it."""
        self.hub.create(document("v1", "Secret", name, "kube-system", stringData={"kubeconfig": text}))
        return {"kubeconfigSecret": {"namespace": "kube-system", "name": name}}

    def spawn_controller(self, *flags):
        common = (self._hub_flag, *self.member_flags, f"--failover-after={self._grace}", "--listen=127.0.0.1:0", "-v=2")
        return self.spawn("fleet", "run", *common, *flags)

    def restart(self, *flags):
        """After `kill -9`. Without flags it elects no leader, which saves waiting for the Lease."""
        if self.controller:
            self.controller.kill()
        self._is_disturbed |= bool(flags)
        self.controller = self.spawn_controller(*flags or ["--no-leader-elect"])
        self.controller.wait_for_log("leading the fleet")

    def ensure_running(self, grace):
        if self.controller is None or grace != self._grace:
            self._grace = grace
            self.restart()
        self._hub_server = self.hub.plane.api_server
        self.wait_all_ready()

    def wait_all_ready(self):
        for name in self.members:
            self.wait_health(name, "Ready")

    def cut(self, *names, silently=False):
        self._is_disturbed = True
        super().cut(*names, silently=silently)

    def wait_health(self, name, health):
        """Both in the Cluster's status, which may be an earlier controller's, and in this one's metrics."""

        def holds():
            is_shown = self.hub.get(CLUSTER, name).get("status", {}).get("health") == health
            return is_shown and self.controller.metric("moorage_fleet_member_health", cluster=name, health=health)

        patiently(holds, f"{name} to be {health}")

    def app(self):
        self._apps.append(App(self))
        return self._apps[-1]

    def tidy(self):
        """Remove the test's workloads, and check that no controller crashed or was refused a right."""
        logs = "".join(each.log for each in self._processes)
        try:
            self.restore()
            for name in self.members:
                self.resume_kubelet(name)
            if self.controller.popen.poll() is not None:
                self.restart()
            while self._apps:
                self._apps.pop().remove()
        finally:
            print(self.controller.log[-8000:])
            if self._is_disturbed:
                # A controller remembers which members have relapsed.
                self.reset()
                self.controller, self._is_disturbed = None, False
        assert "Traceback" not in logs, logs[max(0, logs.find("Traceback") - 300) :][:3000]
        # A server that has just started refuses everyone until it has read its roles.
        assert "is forbidden: User" not in logs or self.hub.plane.api_server is not self._hub_server


class App:
    """One namespace, on the hub and in the members."""

    def __init__(self, fleet):
        self.fleet, self.hub, self.namespace = fleet, fleet.hub, fleet.namespace()

    def own(self, obj):
        return obj | {"metadata": obj["metadata"] | {"namespace": self.namespace}}

    def create(self, *objects):
        for each in objects:
            self.hub.create(self.own(each))

    def place(self, workload, **spec):
        self.create(workload, policy(workload, **spec))

    def create_in(self, name, obj):
        """As someone other than Moorage."""
        self.fleet[name].create(document("v1", "Namespace", self.namespace))
        return self.fleet[name].create(self.own(obj))

    def patch(self, name, changes, kind="Deployment"):
        self.hub.patch(kind, name, changes, self.namespace)

    def delete(self, name, kind="Deployment"):
        self.hub.delete(kind, name, self.namespace)

    def copies(self, name, kind="Deployment"):
        found = {member: each.get(kind, name, self.namespace) for member, each in self.fleet.members.items()}
        return {member: obj for member, obj in found.items() if obj}

    def counts(self, name, kind="Deployment"):
        return {member: obj["spec"]["replicas"] for member, obj in self.copies(name, kind).items()}

    def status(self, name, kind="Deployment"):
        placement = self.hub.get(PLACEMENT, f"{name}-{kind.rpartition('/')[2].lower()}", self.namespace)
        return placement["status"] if placement else {}

    def wait_reason(self, name, reason, kind="Deployment"):
        wait_for(lambda: self.status(name, kind).get("reason"), reason)
        return self.status(name, kind)

    def wait_running(self, name, shares, kind="Deployment"):
        """Until the members run exactly these replicas, all ready."""
        wait_for(lambda: (self.counts(name, kind), self.fleet.ready(kind, name, self.namespace)), (shares, shares))

    def events(self, reason):
        return [each["message"] for each in self.hub.list("Event", self.namespace, fieldSelector=f"reason={reason}")]

    def remove(self):
        for kind in ("Deployment", "Job", LWS, f"{MOORAGE}/Bundle"):
            self.hub.call("DELETE", self.hub.path(kind, namespace=self.namespace), {"propagationPolicy": "Background"})
        wait_for(lambda: self.hub.list(PLACEMENT, self.namespace), [])


def patiently(condition, what):
    """`wait_until`, at a pace that leaves the cores to the four clusters."""
    return wait_until(lambda: condition() or time.sleep(0.08), what, timeout=40)


def wait_for(read, expected):
    try:
        patiently(lambda: read() == expected, expected)
    except TimeoutError:
        raise AssertionError(f"expected {expected}, and it is still {read()}") from None


def deployment(name, replicas, config=None):
    obj = command.deployment(name, replicas, "100m")
    if config:
        container(obj)["envFrom"] = [{"configMapRef": {"name": config}}]
    return obj


def container(obj):
    return obj["spec"]["template"]["spec"]["containers"][0]


def config_map(name, **data):
    return document("v1", "ConfigMap", name, data=data)


def job(name, size, annotations):
    template = deployment(name, size)["spec"]["template"]
    template["metadata"]["annotations"], template["spec"]["restartPolicy"] = annotations, "Never"
    return document("batch/v1", "Job", name, spec={"parallelism": size, "completions": size, "template": template})


def leader_worker_set(name, size):
    group = {"size": size, "workerTemplate": deployment(name, size)["spec"]["template"]}
    return document(*LWS.rsplit("/", 1), name, spec={"replicas": 1, "leaderWorkerTemplate": group})


def target(workload):
    return {"apiVersion": workload["apiVersion"], "kind": workload["kind"], "name": workload["metadata"]["name"]}


def policy(workload, **spec):
    name = workload["metadata"]["name"]
    return document(MOORAGE, "PlacementPolicy", name, spec={"workloads": [target(workload)], **spec})


def _karmada_crd(kind, plural):
    """The real one if MOORAGE_CRDS names a folder of them, else one that takes anything."""
    group, version = KARMADA.split("/")
    if folder := os.environ.get("MOORAGE_CRDS"):
        return yaml.safe_load(Path(folder, f"{plural}.{group}.yaml").read_text())
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}
    return document("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec)
