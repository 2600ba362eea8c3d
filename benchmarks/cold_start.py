"""How long a scheduler takes to bind its first pod on a full cluster of `mixed`, and in how much memory. Linux only."""

import argparse
import base64
import http.client
import json
import os
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import closing

from benchmarks import live, mixed, offline
from benchmarks.audit import audit_outcome
from benchmarks.command import moorage_command
from benchmarks.race import rounded
from benchmarks.workloads import Object, Workload
from moorage.sandbox.controlplane import ControlPlane
from tests.support.cluster import Cluster

_PUTS_IN_A_TRANSACTION = 128
_PATIENCE_SECONDS = 900
_API_SERVER_MEMORY = "9GiB"
"""It needs 6 GiB for 150,000 pods, and without a limit takes 14, which on 24 leaves too little for kube-scheduler."""


class _Etcd(http.client.HTTPConnection):
    """The JSON interface of a control plane's own etcd."""

    def __init__(self, plane: ControlPlane) -> None:
        super().__init__("localhost")
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(str(plane.folder / "etcd-clients:0"))

    def read(self, key: bytes) -> bytes:
        return base64.b64decode(self._call("range", {"key": _base64(key)})["kvs"][0]["value"])

    def write(self, pairs: Sequence[tuple[bytes, bytes]]) -> None:
        puts = [{"requestPut": {"key": _base64(key), "value": _base64(value)}} for key, value in pairs]
        self._call("txn", {"success": puts})

    def _call(self, method: str, body: Object) -> Object:
        self.request("POST", f"/v3/kv/{method}", json.dumps(body))
        reply = self.getresponse()
        if reply.status != http.client.OK:
            raise SystemExit(f"etcd refused a request: {reply.read().decode()}")
        return json.load(reply)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _key(pod: Object) -> bytes:
    return "/registry/pods/{namespace}/{name}".format_map(pod["metadata"]).encode()


def _own_words(pod: Object) -> list[bytes]:
    """Each is as long in one replica as in another, so swapping them keeps the stored Protobuf well formed."""
    metadata, spec = pod["metadata"], pod["spec"]
    return [
        word.encode() for word in (metadata["name"], metadata["uid"], spec["nodeName"], spec["volumes"][-1]["name"])
    ]


def _fill(cluster: Cluster, workload: Workload) -> None:
    """One replica of each Deployment goes through the API server. The others are copies of it, put in etcd."""
    replicas: dict[str, list[Object]] = {}
    for pod in workload.running:
        replicas.setdefault(pod["metadata"]["generateName"], []).append(pod)
    originals = live.fill(cluster, workload._replace(pods=[], running=[pods[0] for pods in replicas.values()]))
    cluster.plane.stop_api_server()
    with closing(_Etcd(cluster.plane)) as etcd:
        for original, (_, *others) in zip(originals, replicas.values(), strict=True):
            stored, words, pairs = etcd.read(_key(original)), _own_words(original), []
            for pod in others:
                copy = stored
                for old, new in zip(words, _own_words(pod), strict=True):
                    copy = copy.replace(old, new)
                pairs.append((_key(pod), copy))
            for start in range(0, len(pairs), _PUTS_IN_A_TRANSACTION):
                etcd.write(pairs[start : start + _PUTS_IN_A_TRANSACTION])
    cluster.plane.restart_api_server(_PATIENCE_SECONDS, {"GOMEMLIMIT": _API_SERVER_MEMORY, **os.environ})
    # A list at this version is refused until the server's own cache is full.
    cluster.wait_until(lambda: _is_cached(cluster), "the API server's cache", _PATIENCE_SECONDS)
    if (count := live.count(cluster, "Pod")) != len(workload.running):
        raise SystemExit(f"the API server has {count} pods, not {len(workload.running)}")


def _is_cached(cluster: Cluster) -> bool:
    time.sleep(1)
    return cluster.plane.answers("/api/v1/pods?resourceVersion=0&labelSelector=absent")


def _start_cold(cluster: Cluster, contender: str, workload: Workload) -> dict[str, float]:
    names = [(pod["metadata"]["name"], pod["metadata"]["namespace"]) for pod in workload.pods]
    for pod in workload.pods:
        live.create(cluster, pod)

    def placed() -> dict[str, str]:
        time.sleep(0.1)
        live.check_alive(cluster.plane, contender, process)
        specs = {name: cluster.get("Pod", name, namespace)["spec"] for name, namespace in names}
        return {name: spec["nodeName"] for name, spec in specs.items() if "nodeName" in spec}

    started, process = time.monotonic(), live.start(cluster.plane, contender, moorage_command())
    cluster.wait_until(placed, "the first bind", _PATIENCE_SECONDS)
    figures = {"first_bind_s": time.monotonic() - started, "cpu_s": live.cpu_seconds(process.pid)}
    cluster.wait_until(lambda: len(placed()) == len(names), "the other binds")
    audit_outcome(workload, workload.hosts() | placed())
    figures["peak_mib"] = live.peak_mib(process.pid)
    process.kill()
    process.wait()
    for name, namespace in names:
        cluster.delete("Pod", name, namespace)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cold_start", description=__doc__)
    choices = ["moorage-plan", "moorage", "kube-scheduler"]
    parser.add_argument("contenders", nargs="+", choices=choices, metavar="CONTENDER", help=", ".join(choices))
    for flag, default in (("--nodes", 5000), ("--pods", 150_000)):
        parser.add_argument(flag, type=int, default=default, metavar="N", help=f"(default: {default})")
    args = parser.parse_args()
    if args.nodes < mixed.FEWEST_NODES or not 1 <= args.pods <= 30 * args.nodes:
        parser.error(f"--nodes must be at least {mixed.FEWEST_NODES}, and --pods from 1 to 30 for each node")
    workload = mixed.generate(args.nodes, args.pods, running=True)

    def report(contender: str, figures: dict[str, float]) -> None:
        labels = {"nodes": args.nodes, "running": args.pods, "contender": contender}
        print(json.dumps(labels | rounded(figures)), flush=True)

    if "moorage-plan" in args.contenders:
        figures = offline.measure(moorage_command(), workload, repeats=1)
        cpu = figures["cpu_ms_per_pod"] * len(workload.pods) / 1000
        report("moorage-plan", {"seconds": figures["seconds"], "cpu_s": cpu, "peak_mib": figures["peak_mib"]})
    if contenders := [each for each in args.contenders if each != "moorage-plan"]:
        with ControlPlane(progress=True) as plane:
            cluster, started = Cluster(plane), time.monotonic()
            _fill(cluster, workload)
            print(f"the cluster was filled in {time.monotonic() - started:.0f} s", file=sys.stderr)
            for contender in contenders:
                report(contender, _start_cold(cluster, contender, workload))


if __name__ == "__main__":
    main()
