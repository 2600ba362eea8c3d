"""A small cluster that changes at random, and one long-lived engine that follows it."""

import random
from itertools import count

from moorage.api.config.presets import preset_configuration
from moorage.engine.actions import Bind, Consult, Preempt, Prepare, ReviewVictims
from moorage.engine.engine import Engine
from moorage.engine.events import (
    Advised,
    AttemptFailed,
    Deleted,
    Foreseen,
    PreBound,
    PreemptionFailed,
    Upserted,
    VictimsReviewed,
)
from moorage.engine.extenders import Advice
from moorage.plugins.registry import Settings
from moorage.state import rowlog
from moorage.state.cache import BoundedCache
from moorage.state.pods import Hold
from tests.support import builders as b

NODES = [f"n{number}" for number in range(6)]
NAMESPACES = ["default", "default", "other"]
APPS = ["web", "db", "cache"]
ZONES = ["a", "b", "c", None]
CLAIMS = ["c0", "c1", "c2"]
VOLUMES = ["v0", "v1", "v2", "v3"]
GPU = "example.com/gpu"
HUGE = str(2**50 + 1)
STORAGE = "storage.k8s.io/v1"
PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


def engine_of(documents, preset="default"):
    engine = Engine(Settings(preset_configuration(preset)), live=True)
    for each in documents:
        engine.handle(Upserted(b.typed(each)))
    return engine


def shrink_caches(monkeypatch):
    """So that a small cluster overflows them."""
    build = BoundedCache.__init__
    monkeypatch.setattr(BoundedCache, "__init__", lambda cache, limit: build(cache, 2))
    monkeypatch.setattr(rowlog, "_KEPT", 2)


def identity(document):
    return document["kind"], document["metadata"].get("namespace", ""), document["metadata"]["name"]


def sometimes(rng, chance, value):
    return value if rng.random() < chance else None


def random_node(rng, name):
    node = b.node(
        name,
        rng.choice(["1", "2", "4"]),
        sometimes(rng, 0.05, HUGE) or rng.choice(["4Gi", "8Gi"]),
        zone=rng.choice(ZONES),
        labels={"disk": rng.choice(["ssd", "hdd", None])},
        resources={GPU: sometimes(rng, 0.3, "2"), "pods": rng.choice(["3", "20"])},
        taints=sometimes(rng, 0.3, [b.taint("special", rng.choice(["NoSchedule", "PreferNoSchedule"]))]),
        unschedulable=rng.random() < 0.1,
    )
    images = [{"names": [f"example.com/app:{tag}"], "sizeBytes": 2**29} for tag in (1, 2) if rng.random() < 0.3]
    node["status"]["images"] = images or None
    return node


def with_status(document, **fields):
    return {**document, "status": {**document.get("status", {}), **fields}}


def with_label(document, key, value):
    labels = {**document["metadata"].get("labels", {}), key: value}
    return b.with_metadata(document, labels={key: value for key, value in labels.items() if value})


def altered_node(rng, node, other):
    """With one thing taken from the other, as a node changes in life."""
    labels = other["metadata"]["labels"]
    key = rng.choice(sorted((labels.keys() | node["metadata"]["labels"].keys()) - {b.HOSTNAME}) or ["disk"])
    resource = rng.choice(["cpu", "memory", "pods", GPU])
    size = {**node["status"]["allocatable"], resource: other["status"]["allocatable"].get(resource)}
    ways = {
        "relabelled": with_label(node, key, labels.get(key)),
        "tainted": b.with_spec(node, taints=other["spec"]["taints"]),
        "cordoned": b.with_spec(node, unschedulable=not node["spec"]["unschedulable"] and rng.random() < 0.5),
        "resized": with_status(node, allocatable={name: amount for name, amount in size.items() if amount}),
        "pulled": with_status(node, images=other["status"]["images"]),
        "reported": with_status(node, conditions=[{"type": "Ready", "status": "True"}]),
    }
    return rng.choice(list(ways.items()))


def extenders_answer(action):
    """Of an extender that allows everything."""
    if isinstance(action, Consult):
        return Advised(action.pod, Advice(action.nodes, {}, {}))
    return VictimsReviewed(action.pod, list(action.candidates)) if isinstance(action, ReviewVictims) else None


def random_term(rng):
    scope = sometimes(rng, 0.3, rng.choice([{}, {"matchLabels": {"team": "x"}}]))
    term = b.term(rng.choice(APPS), rng.choice([b.HOSTNAME, b.ZONE]), namespaceSelector=scope)
    if rng.random() < 0.2:
        operator, values = rng.choice([("Exists", []), ("NotIn", ["web"]), ("In", ["web", "db"])])
        term["labelSelector"] = {"matchExpressions": [{"key": "app", "operator": operator, "values": values}]}
    return term


def random_pod(rng, name, namespace="default", *, claims=True, **spec):
    affinity = {
        kind: {
            b.REQUIRED: sometimes(rng, chance, [random_term(rng) for _ in range(rng.choice([1, 1, 2]))]),
            b.PREFERRED: sometimes(rng, 0.15, [{"weight": rng.choice([1, 40]), "podAffinityTerm": random_term(rng)}]),
        }
        for kind, chance in (("podAffinity", 0.1), ("podAntiAffinity", 0.2))
    }
    rule = b.spread(
        rng.choice(APPS),
        rng.choice([b.HOSTNAME, b.ZONE]),
        when=rng.choice(["DoNotSchedule", "ScheduleAnyway"]),
        nodeTaintsPolicy=rng.choice(["Honor", "Ignore"]),
    )
    chosen = {
        "priority": rng.choice([-5, 0, 0, 10, 100]),
        "preemptionPolicy": sometimes(rng, 0.3, "Never"),
        "resources": {GPU: sometimes(rng, 0.1, "1")},
        "host_port": sometimes(rng, 0.15, 80),
        "claims": sometimes(rng, 0.25 * claims, rng.sample(CLAIMS, rng.choice([1, 1, 2]))) or (),
        "nodeSelector": sometimes(rng, 0.15, {"disk": "ssd"}),
        "tolerations": sometimes(rng, 0.3, [{"key": "special", "operator": "Exists"}]),
        "affinity": affinity,
        "topologySpreadConstraints": sometimes(rng, 0.25, [rule]),
    }
    cpu, memory = rng.choice([None, "300m", "1", "2"]), sometimes(rng, 0.02, HUGE) or rng.choice([None, "1Gi", "3Gi"])
    pod = b.pod(name, cpu, memory, namespace=namespace, labels={"app": rng.choice(APPS)}, **chosen | spec)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": rng.choice(APPS), "controller": True}
    owner |= rng.choice([{}, {}, {"kind": "StatefulSet"}, {"apiVersion": "v1", "kind": "ReplicationController"}])
    pod = b.with_metadata(pod, ownerReferences=sometimes(rng, 0.4, [owner]))
    if spec.get("nodeName"):
        pod["status"] = {"startTime": sometimes(rng, 0.9, f"2025-01-01T00:00:{rng.randrange(60):02}Z")}
    return pod


def random_other(rng):
    app, namespace, node = rng.choice(APPS), rng.choice(NAMESPACES), rng.choice(NODES)
    claim, volume = rng.choice(CLAIMS), rng.choice(VOLUMES)
    selector = {"app": rng.choice(APPS)}
    mode = rng.choice(["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod"])
    reference = sometimes(rng, 0.3, {"namespace": "default", "name": claim})
    reach = rng.choice([{b.HOSTNAME: node}, {b.ZONE: rng.choice("abc")}, {}])
    room = {"storageClassName": "standard", "capacity": rng.choice(["500Mi", "9Gi", "9Gi"])}
    room["nodeTopology"] = {"matchLabels": reach}
    storage_class = b.storage_class(provisioner=rng.choice([b.DRIVER, b.DRIVER, "kubernetes.io/no-provisioner"]))
    if rng.random() < 0.2:
        storage_class["allowedTopologies"] = [{"matchLabelExpressions": [{"key": b.ZONE, "values": ["a", "b"]}]}]
    on_host = {"matchExpressions": [{"key": b.HOSTNAME, "operator": "In", "values": [node]}]}
    return rng.choice(
        [
            b.namespace(namespace, {"team": rng.choice("xy")}),
            b.service(app, selector, namespace=namespace),
            b.document("apps/v1", "ReplicaSet", app, namespace, spec={"selector": {"matchLabels": selector}}),
            b.document("apps/v1", "StatefulSet", app, namespace, spec={"selector": {"matchLabels": selector}}),
            b.document("v1", "ReplicationController", app, namespace, spec={"selector": selector}),
            b.budget(app, rng.randrange(2)),
            b.budget(app, rng.randrange(3), namespace=namespace),
            storage_class,
            b.document(STORAGE, "CSIDriver", b.DRIVER, spec={"storageCapacity": rng.random() < 0.7}),
            b.document(STORAGE, "CSIStorageCapacity", f"room-{rng.randrange(3)}", "default", **room),
            b.claim(claim, rng.choice(["1Gi", "2Gi"])),
            b.volume(volume, "2Gi", nodeAffinity={"required": {"nodeSelectorTerms": [on_host]}}),
            b.with_metadata(b.volume(volume), labels={b.ZONE: rng.choice("abc")}),
            b.claim(claim, mode=mode),
            b.claim(claim, mode=mode, volume=volume),
            b.volume(volume, rng.choice(["1Gi", "2Gi"]), zone=rng.choice(ZONES), mode=mode),
            b.volume(volume, zone=rng.choice(ZONES), **{"claimRef": reference} if reference else {}),
            b.csi_node(node, rng.randrange(3)),
            b.attachment(volume, node),
            rng.choice(
                [
                    b.document("scheduling.k8s.io/v1", "PriorityClass", "high", value=100),
                    b.document("node.k8s.io/v1", "RuntimeClass", "sandbox", handler="runsc"),
                    b.document("v1", "LimitRange", "limits", "default"),
                    b.document("v1", "ResourceQuota", "quota", "default"),
                ]
            ),
        ]
    )


class Churn:
    """Plays the API server and the driver. Its clock stands still, so no timer ever hides a lost wake-up."""

    def __init__(self, seed, configuration=None):
        self.rng = rng = random.Random(seed)
        self.settings = Settings(configuration or preset_configuration(rng.choice(["default", "default", "pack"])))
        self.engine = Engine(self.settings, live=True)
        self.drawn = set()
        self.cluster = self.engine.cluster
        self.objects = {}
        self.unconfirmed = {}
        self.now = 0
        self._uids = count()
        for name in NODES[: rng.randrange(5)]:
            self.put(random_node(rng, name))
        for _ in range(rng.randrange(30)):
            self.put(random_other(rng))

    def tell(self, event):
        self.drawn |= {type(event), (type(event), type(getattr(event, "source", None)))}
        self.engine.handle(event, self.now)

    def put(self, document):
        self.objects[identity(document)] = document
        self.tell(Upserted(b.typed(document)))

    def delete(self, document):
        del self.objects[identity(document)]
        self.tell(Deleted(b.typed(document)))

    def of_kind(self, kind):
        return [each for each in self.objects.values() if each["kind"] == kind]

    def record(self, document):
        return self.engine.pods["/".join(identity(document)[1:])]

    def change(self):
        changes = {self._node: 3, self._new_pod: 6, self._alter_pod: 3, self._other: 4, self._remove: 4, self._trial: 1}
        self.rng.choices(list(changes), list(changes.values()))[0]()
        if self.unconfirmed and self.rng.random() < 0.5:
            self._answer(self.unconfirmed.pop(next(iter(self.unconfirmed))))

    def settle(self):
        """Returns what each step asked for."""
        steps = []
        for _ in range(1000):
            actions = self.engine.step(self.now)
            if actions is None:
                return steps
            steps.append(actions)
            self._perform(actions)
        raise AssertionError("the engine never goes idle")

    def delete_everything(self):
        self.put(b.node("last"))
        for each in self.rng.sample(list(self.objects.values()), len(self.objects)):
            if each["metadata"]["name"] != "last":
                self.delete(each)
        self.delete(b.node("last"))

    def leftovers(self):
        """The engine's collections that still hold something."""
        cluster, cache = self.cluster, self.engine._cache
        parts = [cluster, cache, cache.parking, cluster.nodes, cluster.census, cluster.census._carrier_index]
        parts += [cluster.shapes, cluster.shapes._services, cluster.budgets, cluster.budgets._index]
        parts += [cluster.storage, cluster.attachments, cluster.placed, cluster.resources, cluster.gangs, cache.gangs]
        left = {
            f"{type(part).__name__}.{name}"
            for part in parts
            for name, value in vars(part).items()
            if type(value) in (dict, set, list) and (any(value) if name == "loads" else value)
        }
        # These are capacity to be used again, and name no object.
        return left - {"PlacedPods._spare_slots", "PlacedPods._requests"}

    def _perform(self, actions):
        for action in actions:
            if isinstance(action, Bind):
                if not action.is_prepared:
                    self._prepare(action.binding)
                self._bind(action.binding)
            elif isinstance(action, Prepare):
                self._prepare(action.bind.binding)
                self.tell(PreBound(action.bind.binding.pod))
            elif isinstance(action, Preempt):
                self._evict(action)
            elif answer := extenders_answer(action):
                self.tell(answer)

    def _document(self, record):
        return self.objects["Pod", record.namespace, record.name]

    def _prepare(self, binding):
        for claim, volume, node in binding.allocations:
            meta = claim.metadata
            document = self.objects["PersistentVolumeClaim", meta.namespace, meta.name]
            if volume is None:
                self.put(b.with_metadata(document, annotations={"volume.kubernetes.io/selected-node": node}))
            else:
                reference = {"namespace": meta.namespace, "name": meta.name}
                self.put(b.with_spec(self.objects["PersistentVolume", "", volume.key], claimRef=reference))
                self.put(b.bound_claim(document, volume.key))

    def _bind(self, binding):
        self.unconfirmed[binding.pod.key] = binding

    def _answer(self, binding):
        pod = binding.pod
        if self.engine.pods.get(pod.key) is not pod or self.rng.random() < 0.2:
            self.tell(AttemptFailed(pod, "refused"))
        else:
            self.put(b.with_spec(self._document(pod), nodeName=binding.node))

    def _evict(self, action):
        if self.rng.random() < 0.1:
            self.tell(PreemptionFailed(action.pod, [each.key for each in action.victims]))
            return
        for victim in action.victims:
            if self.rng.random() < 0.5:
                self.delete(self._document(victim))
            else:
                self._terminate(with_status(self._document(victim), conditions=[PREEMPTED]))

    def _terminate(self, pod):
        if pod["spec"].get("nodeName"):
            self.put(b.with_metadata(pod, deletionTimestamp="2025-01-02T00:00:00Z"))
        else:
            self.delete(pod)

    def _random_node(self, name):
        return random_node(self.rng, name)

    def _node(self):
        node = self._random_node(self.rng.choice(NODES))
        if (before := self.objects.get(identity(node))) and self.rng.random() < 0.8:
            way, node = altered_node(self.rng, before, node)
            self.drawn |= {way} if node != before else set()
        self.put(node)

    def _other(self):
        self.put(random_other(self.rng))

    def _new_pod(self):
        rng = self.rng
        node = sometimes(rng, 0.3, rng.choice(NODES))
        pod = random_pod(rng, f"p{rng.randrange(14)}", rng.choice(NAMESPACES), nodeName=node)
        if not node and rng.random() < 0.15:
            pod["status"] = {"nominatedNodeName": rng.choice(NODES)}
        if not node and rng.random() < 0.05:
            pod = b.with_spec({**pod, "status": {}}, schedulingGates=[{"name": "later"}])
        for twin in range(rng.choice([1, 1, 3])):
            name = pod["metadata"]["name"] + "x" * twin
            if not node and rng.random() < 0.05:
                self.tell(Foreseen(f"{pod['metadata']['namespace']}/{name}"))
            self.put(b.with_metadata(pod, name=name, uid=str(next(self._uids))))

    def _alter_pod(self):
        pods = [each for each in self.of_kind("Pod") if self.record(each).key not in self.unconfirmed]
        if not pods:
            return
        pod = self.rng.choice(pods)
        ways = [self._terminate, self._terminate, self._relabel, self._relabel, self._relabel]
        ways += [self._resize, self._start, self._fail] if pod["spec"].get("nodeName") else [self._ease] * 2
        self.rng.choice(ways)(pod)

    def _relabel(self, pod):
        self.put(with_label(pod, "app", self.rng.choice(APPS)))

    def _resize(self, pod):
        container = pod["spec"]["containers"][0]
        requests = {**container["resources"]["requests"], "cpu": self.rng.choice(["100m", "1", "2"])}
        resized = {**container, "resources": {**container["resources"], "requests": requests}}
        self.put(b.with_spec(pod, containers=[resized]))

    def _start(self, pod):
        self.put(with_status(pod, phase="Running", startTime=f"2025-01-01T00:00:{self.rng.randrange(60):02}Z"))

    def _fail(self, pod):
        self.put(with_status(pod, phase="Failed"))
        del self.objects[identity(pod)]

    def _ease(self, pod):
        """All that the API server lets a pending pod's spec lose or gain."""
        if pod["spec"].get("schedulingGates"):
            self.put(b.with_spec(pod, schedulingGates=None))
        else:
            self.put(b.with_spec(pod, tolerations=[{"key": "special", "operator": "Exists"}]))

    def _remove(self):
        kinds = sorted({kind for kind, _, _ in self.objects})
        if kinds and (
            candidates := self.of_kind(self.rng.choice(["Pod", "Pod", "Node", *self.rng.choices(kinds, k=3)]))
        ):
            self.delete(self.rng.choice(candidates))

    def _trial(self):
        before = self._whereabouts()
        with self.cluster.trial():
            self._shuffle_pods(depth=2)
        assert self._whereabouts() == before

    def _shuffle_pods(self, depth):
        rng, cluster = self.rng, self.cluster
        pods = list(self.engine.pods.values())
        for pod in rng.sample(pods, min(3, len(pods))):
            if pod.node:
                cluster.unplace(pod)
            elif pod.held_on:
                cluster.release(pod)
            else:
                change, node = rng.choice([cluster.place, cluster.hold]), rng.choice(NODES)
                change(pod, Hold(node) if change == cluster.hold else node)
            if not pod.node and not pod.held_on and pod.source and rng.random() < 0.5:
                # Caches that look at the cluster during a trial must forget what they saw.
                self.engine.profiles["default-scheduler"].judge(pod).diagnose()
                self.engine.profiles["default-scheduler"].judge(pod).choose(pod, 0)
            if depth and rng.random() < 0.4:
                before = self._whereabouts()
                with cluster.trial() as inner:
                    self._shuffle_pods(depth - 1)
                    if rng.random() < 0.5:
                        inner.commit()
                        before = self._whereabouts()
                assert self._whereabouts() == before

    def _whereabouts(self):
        return {key: (pod.node, pod.row, pod.held_on) for key, pod in self.engine.pods.items()}
