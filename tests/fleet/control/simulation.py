"""The pure fleet controller between simulated clusters, with lagging watches, lost replies and cut links.

Whatever a test does, `Fleet` checks each write against the promises that always hold.
"""

import copy
import json
import random
from collections import deque

import msgspec

from moorage.api.decoding import convert
from moorage.api.documents import Document, Ref
from moorage.api.meta import Object
from moorage.config.settings import load_settings
from moorage.fleet.control import events
from moorage.fleet.control.clusters import Measured
from moorage.fleet.control.controller import FleetController, Options
from moorage.fleet.control.hub_view import HUB_KINDS
from moorage.fleet.control.member_view import AUTOSCALER
from moorage.fleet.control.writes import HUB, Write
from moorage.fleet.decide.optional_kinds import DISPENSABLE, needed_types
from moorage.fleet.decide.readings import Answer
from moorage.fleet.offline.surveyor import Surveyor
from moorage.workloads.kinds import find_type
from tests.support.builders import claim, document, node, storage_class

GRACE, TICK, PROBE_TIMEOUT = 10, 0.5, 2
QUERY_INTERVAL, MAX_SAMPLE_AGE = 5, 20
LABEL = "moorage.dev/fleet"
_TYPES = {}
_SURVEYOR = Surveyor(load_settings(None, None, ())[0], 0)


class Conflict(Exception):
    pass


def merged(target, patch):
    if not isinstance(patch, dict):
        return copy.deepcopy(patch)
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        result[key] = merged(result.get(key), value)
    return {key: value for key, value in result.items() if value is not None}


def ref_for(name, kind="Deployment", namespace="default"):
    groups = {"Deployment": "apps", "StatefulSet": "apps", "HorizontalPodAutoscaler": "autoscaling"}
    groups |= {"Job": "batch", "CronJob": "batch", "SweepJob": "example.com", "PyTorchJob": "kubeflow.org"}
    is_ours = kind in ("Cluster", "PlacementPolicy", "Placement", "Bundle")
    namespace = "" if kind in ("Cluster", "Node", "Namespace", "PersistentVolume") else namespace
    return Ref("moorage.dev" if is_ours else groups.get(kind, ""), kind, namespace, name)


class Server:
    """As much of an API server, and of the workload controllers, as the fleet controller can tell."""

    def __init__(self):
        self.objects, self.version, self.watchers = {}, 1, []
        self.is_stalled = False
        """No more replicas become ready."""
        self.healthy = {}
        """By name, the most replicas of a workload that can be ready here."""
        self.are_nodes_dead = False
        self.collected = []
        """The claims that the garbage collector has deleted."""

    def get(self, *name):
        return self.objects.get(ref_for(*name))

    def put(self, body):
        ref = Document(body).ref
        before = self.objects.get(ref, {"metadata": {}})
        self.version += 1
        generation = before["metadata"].get("generation", 0) + (before.get("spec") != body.get("spec"))
        uid = before["metadata"].get("uid", f"uid-{self.version}")
        stamps = {"uid": uid, "resourceVersion": str(self.version), "generation": generation}
        self.objects[ref] = body = body | {"metadata": body["metadata"] | stamps}
        if body["metadata"].get("deletionTimestamp") and not body["metadata"].get("finalizers"):
            del self.objects[ref]
        for watcher in self.watchers:
            watcher(body, ref in self.objects)
        return body

    def edit(self, name, patch, kind="Deployment"):
        return self.put(merged(self.get(name, kind), patch))

    def delete(self, *name):
        self._delete(self.get(*name))

    def _delete(self, body):
        self.put(merged(body, {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}))

    def perform(self, write):
        stored = self.objects.get(write.ref)
        conditions = write.body.get("preconditions") or write.body.get("metadata", {})
        if stored is None and (write.verb != "apply" or "uid" in conditions):
            raise Conflict
        for key in ("uid", "resourceVersion"):
            if stored and conditions.get(key, stored["metadata"][key]) != stored["metadata"][key]:
                raise Conflict
        if write.verb == "delete":
            return self._delete(stored)
        if write.verb == "merge":
            owners = stored["metadata"].get("ownerReferences", []) + write.body["metadata"]["ownerReferences"]
            return self.put(merged(stored, {"metadata": {"ownerReferences": owners}}))
        if write.verb != "apply":
            return self.put(merged(stored, write.body))
        fields = {f"f:{key}": {} for key in write.body}
        owner = {"managedFields": [{"manager": "moorage", "operation": "Apply", "fieldsV1": fields}]}
        kept = (
            {"status": stored.get("status"), "spec": {"replicas": stored.get("spec", {}).get("replicas")}}
            if stored
            else {}
        )
        return self.put(merged(merged(merged({}, kept), write.body), {"metadata": owner}))

    def ready(self, ref):
        body = self.objects.get(ref)
        if body is None or ref.kind not in ("Deployment", "StatefulSet"):
            return 0
        return min(body["spec"]["replicas"], body.get("status", {}).get("readyReplicas", 0))

    def kill_nodes(self, *, are_dead=True):
        """As the node lifecycle controller reports it."""
        self.are_nodes_dead = are_dead
        taints = [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}] * are_dead
        conditions = [{"type": "Ready", "status": "Unknown" if are_dead else "True"}]
        for ref in [ref for ref in self.objects if ref.kind == "Node"]:
            self.edit(ref.name, {"spec": {"taints": taints}, "status": {"conditions": conditions}}, "Node")

    def _with_faults(self, ref, status):
        """Pods that fail are of the present template all the same."""
        most = 0 if self.are_nodes_dead else self.healthy.get(ref.name)
        if most is None or "ready" in status:
            return status | {"ready": 0} if self.are_nodes_dead else status
        is_broken = "broken" in json.dumps(self.objects[ref]["spec"]["template"])
        updated = {} if is_broken else {"updatedReplicas": status["replicas"]}
        return status | updated | {"readyReplicas": min(most, status["readyReplicas"])}

    def claims(self):
        return {ref.name for ref in self.objects if ref.kind == "PersistentVolumeClaim"}

    def _tend_claims(self, body):
        """As the StatefulSet controller and a provisioner do. A claim goes when its last owner does."""
        name, spec = body["metadata"]["name"], body["spec"]
        rules = spec.get("persistentVolumeClaimRetentionPolicy", {})
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": body["metadata"]["uid"]}
        for template in spec.get("volumeClaimTemplates", ()):
            for ordinal in range(max(spec["replicas"], body.get("status", {}).get("replicas", 0))):
                own = f"{template['metadata']['name']}-{name}-{ordinal}"
                if ordinal < spec["replicas"] and own not in self.claims():
                    owners = [owner] if rules.get("whenDeleted") == "Delete" else []
                    self.put(document("v1", "PersistentVolume", own))
                    self.put(merged(claim(own, volume=own), {"metadata": {"ownerReferences": owners}}))
                elif ordinal >= spec["replicas"] and rules.get("whenScaled") == "Delete" and own in self.claims():
                    self._disown(self.get(own, "PersistentVolumeClaim"), owner["uid"])

    def _disown(self, body, uid):
        if owners := [each for each in body["metadata"].get("ownerReferences", ()) if each["uid"] != uid]:
            self.put(merged(body, {"metadata": {"ownerReferences": owners}}))
        else:
            self.collected.append(body["metadata"]["name"])
            self.delete(body["metadata"]["name"], body["kind"])

    def _collect_garbage(self):
        uids = {body["metadata"]["uid"] for body in self.objects.values()}
        for body in list(self.objects.values()):
            if gone := [each["uid"] for each in body["metadata"].get("ownerReferences", ()) if each["uid"] not in uids]:
                self._disown(body, gone[0])

    def run_controllers(self, chance):
        self._collect_garbage()
        for ref, body in list(self.objects.items()):
            if ref.kind == "StatefulSet":
                self._tend_claims(body)
            if ref.kind in ("Deployment", "StatefulSet"):
                wanted, ready = body["spec"]["replicas"], self.ready(ref)
                is_broken = "broken" in json.dumps(body["spec"]["template"])
                ready = wanted if not (self.is_stalled or is_broken) and chance() else ready
                counts = {"replicas": wanted, "readyReplicas": ready, "updatedReplicas": 0 if is_broken else ready}
                status = counts | {"observedGeneration": body["metadata"]["generation"]}
            elif ref[:2] == ("batch", "Job") and "conditions" not in body.get("status", {}) and not self.is_stalled:
                status = {"ready": body["spec"]["parallelism"]}
            else:
                continue
            if (status := self._with_faults(ref, status)) != body.get("status"):
                self.put(body | {"status": status})


class Link:
    """What `live.fleet.link` does."""

    def __init__(self, name, server):
        self.name, self.server = name, server
        self.is_connected, self.kinds = False, {}
        self.changes, self.writes = deque(), deque()
        self.cut_at, self.hangs_until = None, 0
        server.watchers.append(self._changed)

    def disconnect(self):
        self.is_connected, self.kinds = False, {}
        self.changes.clear()

    def watch(self, kinds):
        for kind in sorted(kinds):
            if kind.key not in self.kinds:
                self.kinds[kind.key] = kind
                for body in self.server.objects.values():
                    if Document(body).ref[:2] == kind.key:
                        self._changed(body, True)
                self.changes.append(events.Listed(self.name, kind, True))

    def _changed(self, body, exists):
        if Document(body).ref[:2] in self.kinds:
            source = convert(body, self._type(body["apiVersion"], body["kind"]))
            is_whole = self.name == HUB or LABEL in source.metadata.labels or body["kind"] == AUTOSCALER.kind
            seen = events.Seen(self.name, source, body if is_whole else None)
            self.changes.append(seen if exists else events.Gone(self.name, source))

    def _type(self, api_version, kind):
        if (api_version, kind) not in _TYPES:
            where = {"api_version": api_version, "kind": kind}
            _TYPES[api_version, kind] = msgspec.defstruct(kind, [], bases=(Object,), namespace=where, frozen=True)
        return (self.name != HUB and find_type(api_version, kind)) or _TYPES[api_version, kind]


class Fleet:
    def __init__(self, *objects, cores=None, seed=0, flakiness=0.0, has_prometheus=True):
        self.random, self.flakiness, self.now = random.Random(seed), flakiness, 1.8e9
        self.hub, self.members = Server(), {}
        for name, cpu in (cores or dict.fromkeys("abc", 40)).items():
            self.members[name] = Server()
            self.members[name].put(node("n", str(cpu)))
            self.members[name].put(storage_class())
            self.members[name].put(document("v1", "Namespace", "default"))
        self.links = {name: Link(name, server) for name, server in {HUB: self.hub, **self.members}.items()}
        self.written, self.notes, self.flagged = [], [], set(self.members)
        self.observers = [self._touches_only_its_own, self._is_recorded_first]
        self.answers, self.has_prometheus = {}, has_prometheus
        """By query: series, a failure as text, or a function that returns either."""
        self.put(*objects)
        self.restart()

    def __getitem__(self, name):
        return self.members[name]

    def put(self, *objects):
        for each in objects:
            self.hub.put(each)

    def kill(self):
        """Writes that were sent may still arrive."""
        self.controller = None
        for link in self.links.values():
            for write in link.writes:
                if link.cut_at is None and self.random.random() < 0.5:
                    self._perform(link, write)
            link.writes.clear()
            link.disconnect()

    def restart(self):
        self.kill()
        options = Options("default", GRACE, frozenset(self.flagged))
        options, self._asked_at = options._replace(max_sample_age=MAX_SAMPLE_AGE if self.has_prometheus else None), {}
        self.controller = FleetController(options, _SURVEYOR.engine, lambda _: Measured())

    def cut(self, *names, silently=False):
        for link in map(self.links.get, names):
            if link.cut_at is None:
                link.cut_at, link.hangs_until = self.now, self.now + PROBE_TIMEOUT * silently

    def restore(self, *names):
        for name in names or self.links:
            self.links[name].cut_at = None

    def run(self, seconds):
        for _ in range(int(seconds / TICK)):
            self.now += TICK
            for member in self.members.values():
                member.run_controllers(lambda: self.random.random() >= 5 * self.flakiness)
            if self.controller:
                self._turn()
        return self

    def replicas(self, name="web", kind="Deployment"):
        found = {member: server.get(name, kind) for member, server in self.members.items()}
        return {
            member: body["spec"]["parallelism" if kind == "Job" else "replicas"]
            for member, body in found.items()
            if body
        }

    def having(self, name, kind):
        return {member for member, server in self.members.items() if server.get(name, kind)}

    def status(self, name="web", kind="Deployment"):
        return (self.hub.get(f"{name}-{kind.lower()}", "Placement") or {}).get("status")

    def _turn(self):
        controller = self.controller
        for name, link in self.links.items():
            if name == HUB or name in controller.observed.members:
                for event in self._events(link):
                    controller.handle(event, self.now)
            else:
                link.disconnect()
        for answer in self._ask_prometheus() if self.has_prometheus else ():
            controller.handle(answer, self.now)
        for action in controller.step(self.now):
            if isinstance(action, Write):
                self.links[action.cluster].writes.append(action)
            else:
                self.notes.append(action.note)

    def _ask_prometheus(self):
        self._asked_at = {query: self._asked_at.get(query, 0) for query in sorted(self.controller.queries())}
        for query, at in self._asked_at.items():
            if self.now >= at + QUERY_INTERVAL:
                self._asked_at[query], found = self.now, self.answers.get(query, [])
                found = found() if callable(found) else found
                yield (
                    Answer(query, self.now, failure=found) if isinstance(found, str) else Answer(query, self.now, found)
                )

    def _events(self, link):
        name = link.name
        if link.cut_at is not None:
            if self.now >= link.hangs_until:
                link.disconnect()
                while link.writes:
                    yield events.Failed(link.writes.popleft(), "")
                yield events.Silent(name, "no answer", self.now - TICK)
            return
        if not link.is_connected:
            link.is_connected = True
            yield events.Connected(name)
            link.watch(
                HUB_KINDS
                if name == HUB
                else [AUTOSCALER, *(events.Kind(k.api_version, k.kind) for k in (*needed_types(), *DISPENSABLE))]
            )
            while link.changes:
                yield link.changes.popleft()
        link.watch(self.controller.observed.hub.kinds() if name == HUB else self.controller.kinds_in_members())
        while link.writes and self.random.random() >= self.flakiness:
            write = link.writes.popleft()
            is_lost = self.random.random() < self.flakiness / 2
            outcome = None if is_lost and self.random.random() < 0.5 else self._perform(link, write)
            yield events.Failed(write, "timed out") if is_lost else outcome
        if self.random.random() >= 2 * self.flakiness:
            while link.changes:
                yield link.changes.popleft()
        yield events.Heard(name, self.now)

    def _perform(self, link, write):
        before, ready = link.server.objects.get(write.ref), link.server.ready(write.ref)
        try:
            stored = link.server.perform(write)
        except Conflict:
            return events.Failed(write, "")
        self.written.append(write)
        self.notes += write.notes
        for observer in self.observers if link.name != HUB else ():
            observer(write, before, ready)
        return events.Written(write, stored["metadata"]["resourceVersion"] if stored else "")

    def _touches_only_its_own(self, write, before, _):
        policies = [body["spec"] for ref, body in self.hub.objects.items() if ref.kind == "PlacementPolicy"]
        is_own = before is None or before["metadata"].get("labels", {}).get(LABEL) == "default"
        if write.verb == "merge":
            # Of the claims that its copy's controller made, it changes nothing but the owners.
            owner = self[write.cluster].get(write.ref.name.split("-")[1], "StatefulSet")
            is_own = owner is None or owner["metadata"]["labels"][LABEL] == "default"
        assert is_own or any(each.get("takeOver") for each in policies), write

    def _is_recorded_first(self, write, before, _):
        placements = [body for ref, body in self.hub.objects.items() if ref.kind == "Placement"]
        listed = {(each["kind"], each["name"]) for body in placements for each in body["status"].get("objects", ())}
        if before is None and write.ref.kind not in ("Namespace", "PersistentVolumeClaim"):
            assert (write.ref.kind, write.ref.name) in listed, write
