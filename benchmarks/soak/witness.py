"""Follows every change to pods, claims and volumes straight from the API server, in the server's order."""

import http.client
import json
import socket
import threading
import time
from collections import deque
from contextlib import closing, suppress
from math import inf
from operator import attrgetter

from benchmarks.soak.history import KINDS, Change
from benchmarks.soak.marks import key_of
from benchmarks.workloads import Object
from tests.support.cluster import ApiError, Cluster

_LAG_SECONDS = 5
"""No watch is further behind another."""


class Witness:
    def __init__(self, cluster: Cluster) -> None:
        self._heard: deque[tuple[float, Change]] = deque()
        self._followers = {kind: _Follower(cluster, kind, self._heard) for kind in KINDS}

    @property
    def pods(self) -> list[Object]:
        return list(self._followers["Pod"].objects.values())

    def start(self) -> None:
        for each in self._followers.values():
            each.start()

    def stop(self) -> list[str]:
        """Returns the complaints."""
        ended = [kind for kind, each in self._followers.items() if not each.is_alive()]
        for each in self._followers.values():
            each.stop()
        return [f"the watch of each {kind} ended early" for kind in ended]

    def take(self, *, everything: bool = False) -> list[Change]:
        """The changes since the last call, but for those so recent that an earlier one may still be on its way."""
        heard, cutoff = [self._heard.popleft() for _ in range(len(self._heard))], time.monotonic() - _LAG_SECONDS
        last = inf if everything else max((change.revision for at, change in heard if at < cutoff), default=0)
        self._heard.extendleft(reversed([each for each in heard if each[1].revision > last]))
        return sorted((change for _, change in heard if change.revision <= last), key=attrgetter("revision"))


class _Follower(threading.Thread):
    def __init__(self, cluster: Cluster, kind: str, heard: deque[tuple[float, Change]]) -> None:
        super().__init__(daemon=True)
        self.objects: dict[str, Object] = {}
        self._cluster, self._kind, self._path, self._heard = cluster, kind, cluster.path(kind, namespace=None), heard
        self._revision, self._is_wanted = 0, True
        self._socket: socket.socket | None = None

    def run(self) -> None:
        while self._is_wanted:
            with suppress(OSError, http.client.HTTPException, ApiError):
                self._list()
                self._watch()
            time.sleep(0.2)

    def stop(self) -> None:
        self._is_wanted = False
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _list(self) -> None:
        """What was missed is dated so that nothing seems to overlap: an end at its earliest, all else as it is now."""
        listing = self._cluster.call("GET", self._path)
        listed = {key_of(each): each for each in listing["items"]}
        for key, known in list(self.objects.items()):
            if _revision_of(listed.get(key)) != _revision_of(known):
                self._note(known, self._revision, is_gone=True, is_guessed=True)
        for key, each in listed.items():
            if key not in self.objects:
                self._note(each, _revision_of(each), is_gone=False, is_guessed=True)
        self._revision = _revision_of(listing)

    def _watch(self) -> None:
        with closing(self._cluster.plane.connect(timeout=None)) as connection:
            path = f"{self._path}?watch=1&resourceVersion={self._revision}"
            connection.request("GET", path, headers=self._cluster.headers())
            self._socket = connection.sock
            for line in connection.getresponse():
                event = json.loads(line) if line.endswith(b"\n") else {}
                if event.get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                    return
                self._revision = _revision_of(event["object"])
                self._note(event["object"], self._revision, is_gone=event["type"] == "DELETED")

    def _note(self, obj: Object, revision: int, *, is_gone: bool, is_guessed: bool = False) -> None:
        if is_gone:
            self.objects.pop(key_of(obj), None)
        else:
            self.objects[key_of(obj)] = obj
        self._heard.append((time.monotonic(), Change(revision, self._kind, obj, is_gone, is_guessed)))


def _revision_of(obj: Object | None) -> int:
    """One etcd numbers the writes of every kind."""
    return int(obj["metadata"]["resourceVersion"]) if obj else 0
