"""The real kube-scheduler as an oracle: it is shown one pod at a time, and its verdict is read from its log.

Pending pods are created behind a scheduling gate, so that each has its uid and defaults before anything is decided.
"""

import copy
import json
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.cluster import wait_until

# An object is created after those whose uid it carries: a pod's owner, a claim's pod, a volume's claim.
_CREATED_LAST = ["Pod", "PersistentVolumeClaim", "PersistentVolume"]
_NO_PLUGINS = {"disabled": [{"name": "*"}]}
_STEER_TO = "test.moorage.dev/steer-to"


@dataclass
class Verdict:
    scores: dict = field(default_factory=dict)
    """By feasible node, then plugin, without zeros. A lone feasible node is not scored."""
    message: str | None = None


def is_pending(obj):
    return obj["kind"] == "Pod" and "nodeName" not in obj["spec"]


def populate(cluster, objects):
    """Create the objects, and return them as a dump would show them, without the gates.

    Owner and claim references get their uids here. An object with a `deletionTimestamp` is left terminating.
    """
    uids, dump = {}, []
    for obj in sorted(copy.deepcopy(objects), key=_creation_rank):
        meta, spec = obj["metadata"], obj.get("spec", {})
        for reference in meta.get("ownerReferences", []) + ([spec["claimRef"]] if "claimRef" in spec else []):
            reference.setdefault("uid", uids[reference["kind"], reference["name"]])
        terminating = meta.pop("deletionTimestamp", None)
        status = None
        if is_pending(obj):
            spec["schedulingGates"] = [{"name": "test.moorage.dev/turn"}]
            status = {"phase": "Pending", **obj.pop("status", {})}
        stored = cluster.create(obj)
        if terminating:
            kind = f"{obj['apiVersion']}/{obj['kind']}"
            stored = cluster.delete(kind, meta["name"], meta.get("namespace"), grace_seconds=3600)
        if status:
            del stored["spec"]["schedulingGates"]
            stored["status"] = status
        uids[obj["kind"], meta["name"]] = stored["metadata"]["uid"]
        dump.append(stored)
    return dump


def _creation_rank(obj):
    return _CREATED_LAST.index(obj["kind"]) if obj["kind"] in _CREATED_LAST else -1


@contextmanager
def judging(cluster, config=None):
    """A scheduler that leaves no trace of a pod: it neither preempts nor takes volumes."""
    with _running(cluster, _without(config, "postFilter", "reserve", "preBind")) as upstream:
        yield upstream


@contextmanager
def placing(cluster, config=None, *, writes_claims=False):
    """A scheduler that can be steered. It holds chosen volumes in memory, since no controller would bind them.

    Device claims need no controller, so for pods without volumes it can write their allocations.
    """
    with HTTPServer(("127.0.0.1", 0), _SteeringExtender) as server, ExitStack() as stack:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        extender = {
            "urlPrefix": f"http://127.0.0.1:{server.server_port}",
            "prioritizeVerb": "prioritize",
            "weight": 1_000_000,
            "nodeCacheCapable": True,
            "httpTimeout": "60s",
        }
        left_out = ("postFilter",) if writes_claims else ("postFilter", "preBind")
        steered = {**_without(config, *left_out), "extenders": [extender]}
        yield stack.enter_context(_running(cluster, steered))


@contextmanager
def preempting(cluster):
    """A default scheduler, except that it has deleted the victims by the time it nominates their node."""
    with _running(cluster, {}, "--feature-gates=SchedulerAsyncPreemption=false") as upstream:
        yield upstream


def _without(config, *points):
    config = copy.deepcopy(config or {})
    (profile,) = config.setdefault("profiles", [{"schedulerName": "default-scheduler"}])
    profile.setdefault("plugins", {}).update(dict.fromkeys(points, _NO_PLUGINS))
    return config


@contextmanager
def _running(cluster, config, *flags):
    path = cluster.plane.log("kube-scheduler")
    path.write_text("")
    process = cluster.plane.start_scheduler(config, "-v=10", "--logging-format=json", *flags)
    try:
        with path.open() as log:
            yield Upstream(cluster, process, log)
    finally:
        process.kill()
        process.wait()


class _SteeringExtender(BaseHTTPRequestHandler):
    """Outweighs every plugin in favour of the node that the pod's annotation names."""

    def do_POST(self):
        pod = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["Pod"]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps([{"Host": pod["metadata"]["annotations"][_STEER_TO], "Score": 10}]).encode())

    def log_message(self, *_):
        pass


class Upstream:
    def __init__(self, cluster, process, log):
        self._cluster, self._process, self._log = cluster, process, log

    def judge(self, pod):
        """The verdict on a pod, which is then deleted."""
        verdict = self.place(pod)
        self._cluster.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"])
        self._wait_for(pod, f"Delete event for {'scheduled' if verdict.scores else 'unscheduled'} pod")
        return verdict

    def place(self, pod, node=None):
        """The verdict on a pod, which stays. Under `placing`, it is bound to `node` if that is feasible."""
        self._patch(pod, {"metadata": {"annotations": {_STEER_TO: node or ""}}, "spec": {"schedulingGates": None}})
        scores = {}
        while True:
            entry = self._next_entry(pod)
            match entry["msg"]:
                case "Plugin scored node for pod":
                    plugins = scores.setdefault(entry["node"], {})
                    if entry["score"]:
                        plugins[entry["plugin"]] = entry["score"]
                case "Successfully bound pod to node":
                    scores = scores or {entry["node"]: {}}
                    assert len(scores) == entry["feasibleNodes"]
                    assert entry["node"] == node or node not in scores, "the extender failed to steer"
                    return Verdict(scores)
                case "Unable to schedule pod; no fit; waiting":
                    return Verdict(message=entry["err"])
                case "Error scheduling pod; retrying":
                    raise AssertionError(f"kube-scheduler failed on {pod['metadata']['name']}: {entry['err']}")

    def nominate(self, pods):
        """A gated pod's nomination counts only if the scheduler sees it change."""
        self._wait_for(None, "Handlers synced")
        for pod in pods:
            self._patch(pod, {"status": {"nominatedNodeName": pod["status"]["nominatedNodeName"]}}, "status")

    def preempt(self, pod):
        """The nominated node, and the victims in the pod's namespace."""
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]

        def failed_status():
            status = self._cluster.get("Pod", name, namespace)["status"]
            return status if any(each.get("reason") == "Unschedulable" for each in status["conditions"]) else None

        assert self.place(pod).message, "the pod fits without preemption"
        status = wait_until(failed_status, f"the condition of {name}")
        neighbours = [each["metadata"] for each in self._cluster.list("Pod", namespace)]
        victims = sorted(f"{namespace}/{meta['name']}" for meta in neighbours if "deletionTimestamp" in meta)
        return status.get("nominatedNodeName"), victims

    def _patch(self, pod, changes, subresource=None):
        self._cluster.patch("Pod", pod["metadata"]["name"], changes, pod["metadata"]["namespace"], subresource)

    def _wait_for(self, pod, message):
        while self._next_entry(pod)["msg"] != message:
            pass

    def _next_entry(self, pod):
        """The next log entry about this pod, or with None about anything."""
        mark = f'"pod":{{"name":"{pod["metadata"]["name"]}"' if pod else '"msg":'
        while True:
            line = ""
            while not line.endswith("\n"):
                line += wait_until(self._read, "kube-scheduler's log")
            if mark in line:
                return json.loads(line)

    def _read(self):
        text = self._log.readline()
        if not text and self._process.poll() is not None:
            self._log.seek(0)
            raise AssertionError(f"kube-scheduler ended:\n{self._log.read()[-1500:]}")
        return text
