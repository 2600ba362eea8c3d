"""Plays scenarios side by side on one real control plane, and records what happens."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.provisioner import DEFAULT_CLASS
from moorage.sandbox.simulation import simulate
from tests.differential.changes.rest import WATCHED, Barrier, busy, holds, of_kind
from tests.differential.changes.scenarios import SEED, UNREACHABLE, units
from tests.support.builders import document, taint
from tests.support.cluster import ApiError, Cluster

CONTROLLERS = "deployment replicaset statefulset daemonset job disruption resourcequota taint-eviction-controller"
DUMPED = ("Namespace", "Node", "LimitRange", "PersistentVolumeClaim", "ControllerRevision", *WATCHED)
SIDE_BY_SIDE = 100
STILL_SECONDS = 1.5
"""Longer than the scheduler's back-off and the Job controller's batching, which no object shows."""
PATIENCE_SECONDS = 400


def play(scenarios):
    """Yields each scenario as it ends, with its recording: the `dump`, the objects at the `end`, and who `blocked`."""
    for _ in range(3):
        void = []
        for scenario, recording in _play_once(scenarios):
            if "restless" in recording or _overdraws_a_quota(recording):
                print(f"Seed {scenario.seed} is void:", recording.get("restless", "a quota was overdrawn"), flush=True)
                void.append(scenario)
            else:
                yield scenario, recording
        if not (scenarios := void):
            return
    raise AssertionError(f"seeds {[each.seed for each in void]} are void every time")


def _overdraws_a_quota(recording):
    """A race in Kubernetes: a recount misses a pod that was just admitted, so one too many gets in."""
    old = {each["metadata"]["uid"] for each in recording["dump"]}
    pods = [each["metadata"] for each in of_kind(recording["end"], "Pod")]
    admitting = {each["namespace"] for each in pods if each["uid"] not in old}
    return any(
        units(used) > units(quota["spec"]["hard"][name])
        for quota in of_kind(recording["end"], "ResourceQuota")
        if quota["metadata"]["namespace"] in admitting
        for name, used in quota["status"]["used"].items()
    )


def _play_once(scenarios):
    with ControlPlane() as plane, simulate(plane), ThreadPoolExecutor(4) as pool:
        cluster = Cluster(plane)
        _refuse_events(cluster)
        # The recount mends a quota that was charged for a pod which then was not made.
        plane.start_controller_manager(CONTROLLERS.split(), "--resource-quota-sync-period=1m")
        plane.start_scheduler({"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1})
        cluster.create(DEFAULT_CLASS)
        barrier, waiting, plays = Barrier(cluster), iter(scenarios), []
        while plays := plays + [_Play(cluster, each) for each in islice(waiting, SIDE_BY_SIDE - len(plays))]:
            began = time.monotonic()
            barrier.wait()
            seen = {each.label: [] for each in plays}
            for obj in _listed(cluster, WATCHED, seen):
                if not _only_keeps_count(obj):
                    seen[obj["metadata"]["labels"][SEED]].append(obj)
            for each in [pool.submit(each.look, seen[each.label], began) for each in plays]:
                each.result()
            yield from ((each.scenario, each.recording) for each in plays if each.recording)
            plays = [each for each in plays if not each.recording]
            time.sleep(max(0, began + STILL_SECONDS / 3 - time.monotonic()))


def _refuse_events(cluster):
    """They would be a third of all that is stored, and nobody reads them."""
    group = "admissionregistration.k8s.io/v1"
    events = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["events"]}
    policy = {"matchConstraints": {"resourceRules": [events]}, "validations": [{"expression": "false"}]}
    cluster.create(document(group, "ValidatingAdmissionPolicy", "no-events", spec=policy))
    binding = {"policyName": "no-events", "validationActions": ["Deny"]}
    cluster.create(document(group, "ValidatingAdmissionPolicyBinding", "no-events", spec=binding))


def _listed(cluster, kinds, labels):
    found = [each for kind in kinds for each in cluster.list(kind, labelSelector=f"{SEED} in ({','.join(labels)})")]
    for each in found:
        each["metadata"].pop("managedFields", None)
    return found


class _Play:
    """One scenario. Its script yields wherever it waits for the cluster to come to rest."""

    def __init__(self, cluster, scenario):
        self.cluster, self.scenario, self.label, self.recording = cluster, scenario, str(scenario.seed), None
        self._script, self._objects = self._steps(), []
        self._state, self._is_woken = [], True
        self._still_since, self._acted = 0, time.monotonic()

    def look(self, objects, began):
        """`objects` were listed after a barrier that `began` then."""
        state = list(map(_state_of, objects))
        self._objects, culprit = objects, busy(self.cluster, objects)
        if culprit and culprit["kind"] == "PodDisruptionBudget":
            # Of two budgets that select a pod, only one hears when it changes.
            self._wake(culprit)
        if culprit or state != self._state:
            if time.monotonic() - self._acted > PATIENCE_SECONDS:
                moving = culprit or [each for each in state if each not in self._state]
                self.recording = {"restless": moving}
            self._state, self._is_woken, self._still_since = state, False, time.monotonic()
        elif not self._is_woken and self._wake_the_refused():
            self._is_woken, self._still_since = True, time.monotonic()
        elif began - self._still_since > STILL_SECONDS:
            next(self._script, None)
            self._state, self._acted = [], time.monotonic()

    def _wake_the_refused(self):
        """A controller whose pod a quota refused backs off for ever longer. Any write makes it try again at once."""
        limited = {each["metadata"]["namespace"] for each in of_kind(self._objects, "ResourceQuota")}
        for kind in ("ReplicaSet", "StatefulSet", "DaemonSet"):
            for each in of_kind(self._objects, kind):
                if each["metadata"]["namespace"] in limited:
                    self._wake(each)
        return bool(limited)

    def _wake(self, obj):
        self._patch(obj, {"metadata": {"labels": {"woken": str(time.monotonic_ns())}}})

    def _steps(self):
        scenario = self.scenario
        for each in (*scenario.namespaces, *scenario.nodes):
            self.cluster.create(each)
        yield from self._apply(scenario.rules)
        yield from self._apply(scenario.workloads)
        self._tell_pods_apart()
        yield from self._apply(scenario.budgets, wait=True)
        dump = self._dump()
        for name in scenario.drain:
            cordon = taint("node.kubernetes.io/unschedulable")
            self.cluster.patch("Node", name, {"spec": {"unschedulable": True, "taints": [cordon]}})
        for name in scenario.lose:
            self.cluster.patch("Node", name, {"spec": {"taints": [taint(UNREACHABLE)]}})
        yield from self._apply(scenario.new_rules, wait=bool(scenario.drain or scenario.lose))
        yield from self._apply(scenario.edits)
        yield from self._lose()
        yield from self._apply(scenario.growth)
        yield from self._recount_budgets()
        blocked = yield from self._drain()
        self.recording = {"dump": dump, "end": self._objects, "blocked": blocked}
        self._clear_away()

    def _apply(self, manifests, wait=False):
        for each in manifests:
            try:
                self.cluster.create(each)
            except ApiError as error:
                if error.status != 409:
                    raise
                self._patch(each, {"spec": each["spec"]})
        if manifests or wait:
            yield

    def _tell_pods_apart(self):
        """Deletion costs leave a ReplicaSet no tie. Some pods also fail their probes."""
        pods = self._pods_on([each["metadata"]["name"] for each in self.scenario.nodes])
        random.Random(self.scenario.seed).shuffle(pods)
        for cost, each in enumerate(pods, 1):
            if _owner_kind(each) == "ReplicaSet":
                annotations = {"controller.kubernetes.io/pod-deletion-cost": str(cost)}
                self._patch(each, {"metadata": {"annotations": annotations}})
        for name, index in self.scenario.unready.items():
            if own := [each for each in pods if each["metadata"]["labels"]["app"] == name]:
                self._make_unready(own[index % len(own)])

    def _dump(self):
        dump = _listed(self.cluster, DUMPED, [self.label])
        volumes = [each["spec"].get("volumeName") for each in of_kind(dump, "PersistentVolumeClaim")]
        dump += [self.cluster.get("PersistentVolume", name) for name in volumes if name]
        return [self.cluster.get("StorageClass", DEFAULT_CLASS["metadata"]["name"]), *dump]

    def _lose(self):
        """What the node lifecycle controller does when heartbeats stop. The real taint manager does the rest."""
        if not self.scenario.lose:
            return
        for each in self._pods_on(self.scenario.lose):
            self._make_unready(each)
        yield
        for name in self.scenario.lose:
            taints = [taint(UNREACHABLE), taint(UNREACHABLE, "NoExecute")]
            self.cluster.patch("Node", name, {"spec": {"taints": taints}})
        yield
        while any(map(_leaves_a_lost_node, self._pods_on(self.scenario.lose))):
            yield

    def _recount_budgets(self):
        """A budget hears of a new count of replicas only with the next change to a pod, which may be the eviction."""
        budgets = of_kind(self._objects, "PodDisruptionBudget")
        if budgets and (self.scenario.edits or self.scenario.growth):
            for each in budgets:
                self._wake(each)
            yield

    def _drain(self):
        """As kubectl does, it asks again for as long as that can help. Returns the pods that are still refused."""
        while True:
            pods = [each for each in self._pods_on(self.scenario.drain) if _owner_kind(each) != "DaemonSet"]
            if not sum(map(self._evict, pods)):
                return [each["metadata"]["name"] for each in pods]
            yield

    def _evict(self, pod):
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        eviction = document("policy/v1", "Eviction", name, namespace)
        try:
            self.cluster.call("POST", f"{self.cluster.path('Pod', name, namespace)}/eviction", eviction)
        except ApiError as error:
            if error.status not in (404, 429) and "more than one PodDisruptionBudget" not in str(error):
                raise
            return error.status == 404
        return True

    def _clear_away(self):
        """What would slow the seeds to come: nodes, and the pods and controllers that look at every new one."""
        pending = [each for each in of_kind(self._objects, "Pod") if "nodeName" not in each["spec"]]
        owners = [each for each in self._objects if each["kind"] != "Pod"]
        for each in [*owners, *pending, *self.scenario.nodes]:
            with suppress(ApiError):
                self.cluster.delete(each["kind"], each["metadata"]["name"], each["metadata"].get("namespace"))

    def _pods_on(self, nodes):
        return [each for each in of_kind(self._objects, "Pod") if each["spec"].get("nodeName") in nodes]

    def _make_unready(self, pod):
        conditions = [
            each | {"status": "False"} if each["type"] == "Ready" else each for each in pod["status"]["conditions"]
        ]
        self._patch(pod, {"status": {"conditions": conditions}}, "status")

    def _patch(self, obj, changes, subresource=None):
        self.cluster.patch(obj["kind"], obj["metadata"]["name"], changes, obj["metadata"]["namespace"], subresource)


def _only_keeps_count(obj):
    """A Job that counts failures by index holds on to a failed pod until it has made the next, which may be never."""
    is_counter = "batch.kubernetes.io/job-index-failure-count" in obj["metadata"].get("annotations", {})
    return is_counter and obj["status"]["phase"] == "Failed"


def _state_of(obj):
    """A pending pod's message counts the nodes of all seeds, so it changes as they come and go."""
    status = holds(obj, "Ready") if obj["kind"] == "Pod" else obj["status"]
    return obj["metadata"]["uid"], obj["spec"], status


def _owner_kind(pod):
    return next((each["kind"] for each in pod["metadata"].get("ownerReferences", ())), None)


def _leaves_a_lost_node(pod):
    return any(each["key"] == UNREACHABLE and "tolerationSeconds" in each for each in pod["spec"]["tolerations"])
