"""Times a scheduler against a fresh, real API server that already holds the nodes and the pending pods."""

import asyncio
import contextlib
import http.client
import itertools
import json
import os
import subprocess
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import devices
from benchmarks.audit import audit_outcome
from benchmarks.workloads import Object, Workload
from moorage.sandbox.controlplane import HOST, ControlPlane
from tests.support.cluster import Cluster

CONTENDERS = ["kube-scheduler", "kube-scheduler-all", "ceiling", "moorage"]
_PODS = "/api/v1/pods"
_FIRST_BIND_SECONDS, _QUIET_BIND_SECONDS, _QUIET_CROWDED_SECONDS = 600, 8, 60
_ALL_EVENTS_SECONDS, _QUIET_EVENT_SECONDS = 120, 4
_WITH_STATUS = ("Node", "PersistentVolumeClaim", "PodDisruptionBudget")
_SERVERS_OWN = ("uid", "resourceVersion", "creationTimestamp", "managedFields")


def measure(contender: str, moorage: list[str], workload: Workload) -> dict[str, float]:
    nodes, pods = workload.nodes, workload.pods
    with ControlPlane(progress=True) as plane:
        cluster = Cluster(plane)
        fill(cluster, workload)
        seen: dict[str, float] = {}
        threading.Thread(target=watch_binds, args=(cluster, seen), daemon=True).start()
        time.sleep(2)  # The server is still digesting the objects.

        started, process = time.monotonic(), None
        if contender == "ceiling":
            asyncio.run(_bind_blindly(cluster, nodes, pods))
        else:
            process = start(plane, contender, moorage)
        quiet = _QUIET_CROWDED_SECONDS if workload.is_crowded else _QUIET_BIND_SECONDS
        while len(seen) < len(pods) and time.monotonic() < _patience(started, list(seen.values()), quiet):
            if process:
                check_alive(plane, contender, process)
            time.sleep(0.05)
        if len(binds := list(seen.values())) < 2:
            raise SystemExit(f"{contender} bound {len(binds)} pods, too few for a rate")

        figures = {
            "bound": len(binds),
            "first_bind_s": binds[0] - started,
            "last_bind_s": binds[-1] - started,
            "pods_per_s": len(binds) / (binds[-1] - (started if workload.is_crowded else binds[0])),
        }
        if process:
            figures["events"], finished = settled_events(cluster)
            figures["start_to_last_event_s"] = finished - started
            figures["cpu_ms_per_pod"] = 1000 * cpu_seconds(process.pid) / len(pods)
            figures["peak_mib"] = peak_mib(process.pid)
            hosts = {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in cluster.list("Pod")}
            figures |= audit_outcome(workload, hosts)
            if devices.has_claims(workload):
                devices.audit(hosts, devices.written(cluster.list("ResourceClaim"), hosts))
        return figures


def fill(cluster: Cluster, workload: Workload) -> list[Object]:
    """Returns the running pods as stored. Deployments are left out, because no scheduler reads them."""
    namespaces = [each for each in workload.others if each["kind"] == "Namespace"]
    others = [each for each in workload.others if each["kind"] not in ("Namespace", "Deployment")]
    with ThreadPoolExecutor(8) as pool:

        def create_all(objects: Sequence[Object]) -> list[Object]:
            return list(pool.map(partial(create, cluster), objects))

        create_all(namespaces)
        create_all([*workload.nodes, *others])
        running = create_all(workload.running)
        create_all([*workload.hopeless, *workload.pods])
    return running


def create(cluster: Cluster, obj: Object) -> Object:
    """A status costs a second request, so only the objects whose status a scheduler reads get theirs."""
    body = obj | {"metadata": {key: value for key, value in obj["metadata"].items() if key not in _SERVERS_OWN}}
    if obj["kind"] not in _WITH_STATUS and "nodeName" not in obj.get("spec", {}):
        body.pop("status", None)
    return cluster.create(body)


def count(cluster: Cluster, kind: str) -> int:
    page = cluster.call("GET", f"{cluster.path(kind, namespace=None)}?limit=1")
    return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)


def start(plane: ControlPlane, contender: str, moorage: list[str]) -> subprocess.Popen[bytes]:
    if contender == "moorage":
        flags = ["--scheduler-name", "default-scheduler", "--no-leader-elect", "--listen", f"{HOST}:0"]
        return plane.spawn("moorage", *moorage, "run", "--kubeconfig", plane.kubeconfig, *flags)
    return plane.start_scheduler({"percentageOfNodesToScore": 100} if contender == "kube-scheduler-all" else None)


def check_alive(plane: ControlPlane, contender: str, process: subprocess.Popen[bytes]) -> None:
    if process.poll() is not None:
        log = plane.log(contender.removesuffix("-all")).read_text()
        raise SystemExit(f"{contender} exited with status {process.returncode}:\n{log[-2000:]}")


def _patience(started: float, binds: list[float], quiet: float) -> float:
    return binds[-1] + quiet if binds else started + _FIRST_BIND_SECONDS


def watch_binds(cluster: Cluster, binds: dict[str, float]) -> None:
    """Note when each pod is seen bound. The server ends a watch that falls behind, so this one resumes."""
    headers = cluster.headers() | {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
    version = cluster.call("GET", f"{_PODS}?limit=1")["metadata"]["resourceVersion"]
    with contextlib.suppress(OSError, http.client.HTTPException):  # The control plane was stopped.
        while True:
            connection, last = cluster.plane.connect(timeout=None), b""
            query = f"watch=1&fieldSelector=spec.nodeName%21%3D&resourceVersion={version}"
            connection.request("GET", f"{_PODS}?{query}", headers=headers)
            for line in connection.getresponse():
                if line.startswith(b'{"type":"ADDED"') and line.endswith(b"\n"):
                    binds[line.split(b'"name":"', 1)[1].split(b'"', 1)[0].decode()] = time.monotonic()
                    last = line
            version = json.loads(last)["object"]["metadata"]["resourceVersion"] if last else version


async def _bind_blindly(cluster: Cluster, nodes: list[Object], pods: list[Object]) -> None:
    """Requests are written by hand, because a client library would take CPU from the server that is measured."""
    headers = "".join(f"{name}: {value}\r\n" for name, value in {"Host": HOST, **cluster.headers()}.items())
    work = zip(pods, itertools.cycle(nodes))

    async def bind_in_turn() -> None:
        reader, writer = await asyncio.open_connection(HOST, cluster.plane.port, ssl=cluster.plane.tls())
        for pod, node in work:
            name = pod["metadata"]["name"]
            path = "/api/v1/namespaces/{namespace}/pods/{name}/binding".format_map(pod["metadata"])
            body = json.dumps({"metadata": {"name": name}, "target": {"name": node["metadata"]["name"]}})
            writer.write(f"POST {path} HTTP/1.1\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            await reader.readuntil(b"}\n")
        writer.close()

    await asyncio.gather(*(bind_in_turn() for _ in range(64)))


def settled_events(cluster: Cluster) -> tuple[int, float]:
    """Wait until no more events arrive, so that writing them counts. Gives their number and when the last came."""
    events, last = -1, time.monotonic()
    deadline = last + _ALL_EVENTS_SECONDS
    while time.monotonic() < min(last + _QUIET_EVENT_SECONDS, deadline):
        if (seen := count(cluster, "Event")) != events:
            events, last = seen, time.monotonic()
        time.sleep(0.5)
    return events, last


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    user, system = fields[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
