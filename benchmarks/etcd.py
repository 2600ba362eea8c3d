"""Fills a control plane quickly, by writing to its etcd what an API server stored before."""

import base64
import http.client
import json
import os
import socket
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from benchmarks import live
from benchmarks.workloads import Object, Workload
from moorage.sandbox.controlplane import ControlPlane
from tests.support.cluster import Cluster

Records = dict[bytes, bytes]
PATIENCE_SECONDS = 900
_KEYS_IN_A_REQUEST = 128
_SERVERS_OWN = (b"/registry/masterleases/", b"/registry/leases/", b"/registry/configmaps/", b"/registry/events/")
_API_SERVER_MEMORY = "9GiB"
"""It needs 6 GiB for 150,000 pods, and without a limit takes 14, which on 24 leaves too little for kube-scheduler."""


def records_of(workload: Workload, *, with_owners: bool = False) -> Records:
    """All but the timed pods. One running replica of each Deployment goes through an API server; the rest copy it.

    `with_owners`, the Deployments are there too, and they and their ReplicaSets have the uids that others name.
    """
    replicas: dict[str, list[Object]] = {}
    for pod in workload.running:
        replicas.setdefault(pod["metadata"]["generateName"], []).append(pod)
    with ControlPlane(progress=True) as plane:
        few = workload._replace(pods=[], running=[pods[0] for pods in replicas.values()])
        originals = live.fill(cluster := Cluster(plane), few)
        owners = [each for each in workload.others if with_owners and each["kind"] in ("Deployment", "ReplicaSet")]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(partial(live.create, cluster), [each for each in owners if each["kind"] == "Deployment"]))
        stored_owners = (each for kind in {each["kind"] for each in owners} for each in cluster.list(kind))
        uids = {_key(each): each["metadata"]["uid"].encode() for each in stored_owners}
        plane.stop_api_server()
        with closing(_Etcd(plane)) as etcd:
            records = {key: value for key, value in etcd.read() if not key.startswith(_SERVERS_OWN)}
    for owner in owners:
        records[_key(owner)] = records[_key(owner)].replace(uids[_key(owner)], owner["metadata"]["uid"].encode())
    for original, (_, *others) in zip(originals, replicas.values(), strict=True):
        stored, words = records[_key(original)], _own_words(original)
        for pod in others:
            copy = stored
            for old, new in zip(words, _own_words(pod), strict=True):
                copy = copy.replace(old, new)
            records[_key(pod)] = copy
    return records


def load(cluster: Cluster, records: Records) -> None:
    cluster.plane.stop_api_server()
    pairs = list(records.items())
    with closing(_Etcd(cluster.plane)) as etcd:
        for start in range(0, len(pairs), _KEYS_IN_A_REQUEST):
            etcd.write(pairs[start : start + _KEYS_IN_A_REQUEST])
    cluster.plane.restart_api_server(PATIENCE_SECONDS, {"GOMEMLIMIT": _API_SERVER_MEMORY, **os.environ})
    cluster.wait_until(lambda: _is_cached(cluster), "the API server's cache", PATIENCE_SECONDS)
    expected = sum(key.startswith(b"/registry/pods/") for key in records)
    if (count := live.count(cluster, "Pod")) != expected:
        raise SystemExit(f"the API server has {count} pods, not {expected}")


def _is_cached(cluster: Cluster) -> bool:
    """A list at this version is refused until the server's own cache is full."""
    time.sleep(1)
    return cluster.plane.answers("/api/v1/pods?resourceVersion=0&labelSelector=absent")


class _Etcd(http.client.HTTPConnection):
    """The JSON interface of a control plane's own etcd."""

    def __init__(self, plane: ControlPlane) -> None:
        super().__init__("localhost")
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(str(plane.folder / "etcd-clients:0"))

    def read(self) -> Iterator[tuple[bytes, bytes]]:
        key, page = b"/registry/", {"more": True}
        while page.get("more"):
            query = {"key": _base64(key), "range_end": _base64(b"/registry0"), "limit": _KEYS_IN_A_REQUEST}
            page = self._call("range", query)
            for each in page["kvs"]:
                key = base64.b64decode(each["key"])
                yield key, base64.b64decode(each["value"])
            key += b"\0"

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


def _key(obj: Object) -> bytes:
    return "/registry/{}s/{namespace}/{name}".format(obj["kind"].lower(), **obj["metadata"]).encode()


def _own_words(pod: Object) -> list[bytes]:
    """Each is as long in one replica as in another, so swapping them keeps the stored Protobuf well formed."""
    metadata, spec = pod["metadata"], pod["spec"]
    return [
        word.encode() for word in (metadata["name"], metadata["uid"], spec["nodeName"], spec["volumes"][-1]["name"])
    ]
