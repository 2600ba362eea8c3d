"""Plays the stream to one scheduler. Each run has a fresh API server, whose etcd starts with the same bytes.

Gangs. kube-scheduler has none, and sees their members as plain pods with a label. No member fits even alone, so both
schedulers leave them all waiting, and neither binds a pod that the other does not. Trying again what waits is part of
the work: whenever any pod ends, kube-scheduler retries all those that lacked resources, each after its back-off. What
waits has a lower priority than what arrives, so no arrival queues behind those retries.

CPU is the user and system time of the scheduler's process. `start_up_cpu_s` runs from its start until it has marked
every waiting pod as unschedulable and has written no event for four seconds. `steady_cpu_s` runs from there through the
stream, until two seconds after the last bind. `cpu_s` is their sum, and `peak_mib` covers both.

Latency runs from just before a pod's creation is sent until a watch shows the pod bound, on one clock. It covers every
arrival, and includes the API server's own time. `urgent_median_ms` is that of the pods which may have to preempt.

A run fails unless the stream was sent on time, the scheduler kept up, and its placements obey the hard rules.
"""

import gc
import http.client
import json
import statistics
import subprocess
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

from benchmarks import etcd, live
from benchmarks.audit import audit
from benchmarks.busy import stream
from benchmarks.busy.cluster import BusyCluster, disk_name, generate, has_disk
from benchmarks.busy.stream import Change
from benchmarks.workloads import ZONE, Object
from moorage.sandbox.controlplane import ControlPlane
from tests.support.cluster import ApiError, Cluster

FEWEST_PODS, MOST_PODS_ON_A_NODE = 500, 30
_SENDERS, _TAIL_SECONDS, _LAST_BIND_SECONDS = 16, 2, 15
_BEHIND_SECONDS = 1
"""A sender or a scheduler has fallen behind if this is its median delay in the last quarter of the stream."""


class Busy:
    def __init__(self, node_count: int, pod_count: int) -> None:
        self._cluster = generate(node_count, pod_count)
        self._changes = stream.generate(self._cluster)
        self._arrivals = [change.target for change in self._changes if change.is_arrival]
        self._records = etcd.records_of(self._cluster.workload)
        gc.freeze()  # A pass over all that would stop the senders and the watch, and count as a scheduler's latency.

    def measure(self, contender: str, moorage: list[str]) -> dict[str, float]:
        with ControlPlane(progress=True) as plane:
            cluster = Cluster(plane)
            etcd.load(cluster, self._records)
            binds: dict[str, float] = {}
            threading.Thread(target=live.watch_binds, args=(cluster, binds), daemon=True).start()
            started, process = time.monotonic(), live.start(plane, contender, moorage)
            self._await_start_up(cluster, contender, process)
            figures = {"start_up_s": time.monotonic() - started}
            live.settled_events(cluster)
            start_up = live.cpu_seconds(process.pid)
            print(f"{contender} has started; the stream takes {stream.SECONDS} s", file=sys.stderr)

            created = _play(cluster, self._changes)
            deadline = time.monotonic() + _LAST_BIND_SECONDS
            while unbound := created.keys() - binds.copy().keys():
                live.check_alive(plane, contender, process)
                if time.monotonic() > deadline:
                    raise SystemExit(f"{contender} did not keep up: {len(unbound)} pods wait, such as {min(unbound)}")
                time.sleep(0.05)
            time.sleep(_TAIL_SECONDS)
            live.check_alive(plane, contender, process)
            total = live.cpu_seconds(process.pid)
            figures |= {"start_up_cpu_s": start_up, "steady_cpu_s": total - start_up, "cpu_s": total}
            figures["peak_mib"] = live.peak_mib(process.pid)
            process.kill()
            figures |= self._latencies(contender, {name: binds[name] - sent for name, sent in created.items()})
            return figures | {"evicted": audit_stream(self._cluster, self._changes, _hosts(cluster))}

    def _await_start_up(self, cluster: Cluster, contender: str, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + etcd.PATIENCE_SECONDS
        for pod in self._cluster.workload.hopeless:
            while not cluster.get("Pod", *_place(pod))["status"].get("conditions"):
                live.check_alive(cluster.plane, contender, process)
                if time.monotonic() > deadline:
                    raise SystemExit(f"{contender} said nothing of the waiting pod {_name(pod)}")
                time.sleep(0.2)

    def _latencies(self, contender: str, seconds: dict[str, float]) -> dict[str, float]:
        in_order = [seconds[_name(pod)] for pod in self._arrivals]
        if (delay := _final_delay(in_order)) > _BEHIND_SECONDS:
            raise SystemExit(f"{contender} did not keep up: towards the end, pods waited {delay:.1f} s")
        urgent = [seconds[_name(pod)] for pod in self._arrivals if pod["spec"]["priority"] > 0]
        return {
            "bound": len(in_order),
            "median_ms": 1000 * statistics.median(in_order),
            "p99_ms": 1000 * statistics.quantiles(in_order, n=100, method="inclusive")[98],
            "urgent_median_ms": 1000 * statistics.median(urgent),
        }


def _name(obj: Object) -> str:
    return obj["metadata"]["name"]


def _place(obj: Object) -> tuple[str, str]:
    return _name(obj), obj["metadata"].get("namespace", "default")


def _final_delay(delays: list[float]) -> float:
    return statistics.median(delays[len(delays) * 3 // 4 :])


def _play(cluster: Cluster, changes: list[Change]) -> dict[str, float]:
    """Returns when each arrival was sent. No sender waits for the scheduler."""
    lanes: list[list[int]] = [[] for _ in range(_SENDERS)]
    for number, change in enumerate(changes):
        lanes[zlib.crc32(change.lane.encode()) % _SENDERS].append(number)
    sent, began = [0.0] * len(changes), time.monotonic() + 0.5

    def send_in_turn(numbers: list[int]) -> None:
        cluster.call("GET", "/version")  # So that no latency includes a TLS handshake.
        for number in numbers:
            time.sleep(max(0, began + changes[number].second - time.monotonic()))
            sent[number] = time.monotonic()
            _send(cluster, changes[number])

    with ThreadPoolExecutor(_SENDERS) as pool:
        list(pool.map(send_in_turn, lanes))
    delay = _final_delay([at - began - change.second for at, change in zip(sent, changes, strict=True)])
    if delay > _BEHIND_SECONDS:
        raise SystemExit(f"the API server did not keep up: towards the end, changes were sent {delay:.1f} s late")
    return {_name(change.target): at for at, change in zip(sent, changes, strict=True) if change.is_arrival}


def _send(cluster: Cluster, change: Change) -> None:
    kind, (name, namespace) = change.target["kind"], _place(change.target)
    if change.verb == "create":
        live.create(cluster, change.target)
    elif change.patch:
        cluster.patch(kind, name, change.patch, namespace, "status" if "status" in change.patch else None)
    else:
        try:
            cluster.delete(kind, name, namespace)
        except ApiError as error:
            if error.status != http.client.NOT_FOUND or change.target["spec"].get("priorityClassName") != "filler":
                raise  # Only a filler may have been evicted before its end.


def _hosts(cluster: Cluster) -> dict[str, str | None]:
    """As a table, which is a small part of the whole pods' size."""
    connection = cluster.plane.connect()
    accept = {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1"}
    connection.request("GET", "/api/v1/pods?includeObject=None", headers=cluster.headers() | accept)
    table = json.load(connection.getresponse())
    column = [each["name"] for each in table["columnDefinitions"]].index("Node")
    return {
        row["cells"][0]: None if row["cells"][column] == "<none>" else row["cells"][column] for row in table["rows"]
    }


def audit_stream(cluster: BusyCluster, changes: list[Change], hosts: dict[str, str | None]) -> int:
    """`hosts` has every pod that exists at the end. Returns how many were evicted."""
    workload, created = cluster.workload, [change.target for change in changes if change.verb == "create"]
    if any(hosts.get(_name(pod), "gone") for pod in workload.hopeless):
        raise SystemExit("a pod that fits nowhere was placed or deleted")
    pods = [*workload.running, *(each for each in created if each["kind"] == "Pod")]
    audit(workload.nodes, pods, hosts)
    ended = {_name(change.target) for change in changes if change.verb == "delete"}
    evicted = {_name(pod) for pod in pods} - hosts.keys() - ended
    if evicted - {_name(pod) for pod in cluster.fillers}:
        raise SystemExit("a pod was evicted though a filler would have done")
    located = [*workload.nodes, *(each for each in (*workload.others, *created) if each["kind"] == "PersistentVolume")]
    zones = {_name(each): each["metadata"]["labels"][ZONE] for each in located}
    if any(has_disk(pod) and (host := hosts.get(_name(pod))) and zones[host] != zones[disk_name(pod)] for pod in pods):
        raise SystemExit("a pod was placed outside its disk's zone")
    return len(evicted)
