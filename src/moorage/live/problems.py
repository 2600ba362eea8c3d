"""Reports what is wrong with an object on that object, as an event."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.run_times import unreadable_run_time
from moorage.api.topology import HyperNode
from moorage.kube.client import Client
from moorage.kube.events import EventRecorder, Regarding
from moorage.state.topology import Topology

_REPEAT_SECONDS = 1800
"""The API server forgets an event after an hour."""
_REST_SECONDS = 1
_Key = tuple[type[Object], str]


class _Problem(NamedTuple):
    regarding: Regarding
    reason: str
    note: str


class Problems:
    """A standby keeps them too, and writes them once it leads."""

    def __init__(self, client: Client, topology: Topology, controller: str) -> None:
        self._recorder, self._topology, self._controller = EventRecorder(client), topology, controller
        self._standing: dict[_Key, _Problem] = {}
        self._surveyed: dict[str, list[_Problem]] = {}
        self._hypernodes: dict[str, Regarding] = {}
        self._changed = asyncio.Event()

    def observe(self, source: Object, *, present: bool) -> None:
        """Each version of an object begins without the problems of the last."""
        if present and source.unreadable:
            self.report(source, "Unreadable", f"Moorage cannot read this {source.kind}: {source.unreadable}")
        elif present and type(source) is Pod and (fault := unreadable_run_time(source)):
            self.report(source, "InvalidRunTime", f"{fault}, so it counts as none")
        elif self._standing:
            self._standing.pop((type(source), source.key), None)
        if type(source) is HyperNode:
            self._hypernodes.pop(source.key, None)
            if present:
                self._hypernodes[source.key] = Regarding.of(source)
        if self._hypernodes and type(source) in (HyperNode, Node):
            self._changed.set()

    def report(self, source: Object, reason: str, note: str) -> None:
        """It stands until the object is next observed."""
        self._standing[type(source), source.key] = _Problem(Regarding.of(source), reason, note)
        self._changed.set()

    def replace(self, reason: str, found: Iterable[tuple[Object, str]]) -> None:
        """These objects, each with its note, are now all that have this reason."""
        problems = [_Problem(Regarding.of(source), reason, note) for source, note in found]
        if problems != self._surveyed.get(reason, []):
            self._surveyed[reason] = problems
            self._changed.set()

    async def run(self) -> None:
        """While leading. Never returns."""
        await asyncio.gather(self._recorder.run(), self._keep_reporting())

    async def _keep_reporting(self) -> None:
        due: dict[_Problem, float] = {}
        while True:
            self._changed.clear()
            now = time.monotonic()
            problems = chain(self._standing.values(), self._conflicts(), *self._surveyed.values())
            due = {problem: due.get(problem, now) for problem in problems}
            for problem in [each for each, moment in due.items() if moment <= now]:
                due[problem] = now + _REPEAT_SECONDS
                regarding, reason, note = problem
                self._recorder.record(regarding, "Warning", reason, "Reading", note, controller=self._controller)
            await asyncio.sleep(_REST_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), 60)

    def _conflicts(self) -> list[_Problem]:
        conflicts = self._topology.conflicts.items()
        return [_Problem(self._hypernodes[name], "InvalidTopology", note) for name, note in conflicts]
