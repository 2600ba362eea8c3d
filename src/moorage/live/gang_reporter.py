"""Follows which gangs change, and reports on those: in their PodGroups, in events and in the log."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from moorage.api.gangs import member_of, volcano
from moorage.api.gangs.lws import LeaderWorkerSet
from moorage.api.gangs.model import GangKey
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.engine.engine import Engine
from moorage.gangs.status import status_of
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.discovery import Discovery
from moorage.kube.events import EventRecorder, Regarding
from moorage.live.gang_members import POD_GROUP_KINDS, GangMembers, Reference, default_group
from moorage.live.pod_group_fields import VIOLATED
from moorage.live.pod_groups import PodGroups
from moorage.live.statuses import regarding
from moorage.state.pods import Gang

log = logging.getLogger(__name__)
_TICK_SECONDS = 0.2
"""A burst of changes to a gang within this time costs one write."""
_SETTLING_SECONDS = 1
"""A pod that succeeds leaves one watch and enters another. In between, its gang would seem to be broken."""
_SURVEY_SECONDS = 5


class GangReporter:
    """It only reads the engine's gangs, and writes nothing until it leads."""

    def __init__(self, client: Client, engine: Engine, list_pod_groups: Callable[[], Awaitable[None]]) -> None:
        """`list_pod_groups` returns when every Volcano PodGroup has been shown to `observe`."""
        self._client, self._cluster, self._profiles = client, engine.cluster, engine.profiles
        self._list_pod_groups = list_pod_groups
        self._members = GangMembers()
        self._groups = PodGroups(client, engine.cluster, engine.profiles, self._members)
        self._events = EventRecorder(client)
        self._is_leading = False
        self._changed: set[GangKey] = set()
        self._changed_owners: set[Reference] = set()
        self._violations: dict[GangKey, str] = {}

    def observe(self, source: Object, json: bytes | None) -> None:
        """Any object but a pod that has succeeded. Without `json`, it is gone."""
        if isinstance(source, Pod):
            self._observe_pod(source, present=json is not None)
        elif source.namespaced and self._members.put_owner(source, present=json is not None):
            ref = Reference.of(source)
            if isinstance(source, POD_GROUP_KINDS):
                self._groups.put(ref, json)
                self._review(ref)
                self.touch(GangKey(ref.kind, ref.namespace, ref.name, ref.name))
            elif self._is_leading:
                self._changed_owners.add(ref)

    def touch(self, gang: GangKey) -> None:
        if self._is_leading:
            self._changed.add(gang)

    async def run(self) -> None:
        """For the leader alone. A standby only observes."""
        self._is_leading = True
        self._changed.update(self._cluster.gangs.by_key)
        for ref in self._groups.stored:
            self._review(ref)
        await asyncio.gather(
            self._follow_changes(), self._follow_topology(), self._await_crd(), self._groups.run(), self._events.run()
        )

    def _observe_pod(self, pod: Pod, *, present: bool) -> None:
        if before := self._members.remove(pod):
            self.touch(before.gang)
            self._review(before.group, 0 if present else time.monotonic() + _SETTLING_SECONDS)
        if present and (member := member_of(pod)):
            self._members.put(pod, member)
            self.touch(member.gang)

    def _review(self, group: Reference | None, not_before: float = 0) -> None:
        if group and self._is_leading:
            self._groups.review(group, not_before)

    async def _follow_changes(self) -> None:
        gangs = self._cluster.gangs.by_key
        while True:
            changed, self._changed = self._changed, set()
            if self._changed_owners:
                changed.update(key for key in gangs if Reference.of_owner(key) in self._changed_owners)
                self._changed_owners.clear()
            for key in changed:
                try:
                    self._report(key, gangs.get(key))
                except Exception:
                    log.exception("could not report on a gang", extra={"gang": key})
                await asyncio.sleep(0)
            self._groups.release_due()
            await asyncio.sleep(_TICK_SECONDS)

    async def _follow_topology(self) -> None:
        """New node labels or HyperNodes can put a running gang in violation, though nothing of its own has changed."""
        levels = None
        while True:
            await asyncio.sleep(_SURVEY_SECONDS)
            if self._cluster.gangs.by_key and self._cluster.topology.levels is not levels:
                levels = self._cluster.topology.levels
                self._changed.update(self._cluster.gangs.by_key)

    async def _await_crd(self) -> None:
        """Asks for Volcano's CRD only while there is a group that would get a PodGroup."""
        while True:
            waiting = [] if self._groups.may_create else self._lws_groups()
            try:
                if waiting and await Discovery(self._client).find(volcano.PodGroup.api_version, volcano.PodGroup.kind):
                    await self._list_pod_groups()
                    self._groups.may_create = True
                    self._changed.update(self._lws_groups())
            except (ApiError, Unreachable) as error:
                log.warning("could not ask whether Volcano's PodGroup is served", extra={"cause": error})
            await asyncio.sleep(_SURVEY_SECONDS if waiting else 1)

    def _lws_groups(self) -> list[GangKey]:
        gangs = self._cluster.gangs.by_key.items()
        return [key for key, gang in gangs if key.kind is LeaderWorkerSet and gang.scheduler_name in self._profiles]

    def _report(self, key: GangKey, gang: Gang | None) -> None:
        self._review(default_group(key))
        if gang is None or gang.scheduler_name not in self._profiles:
            self._violations.pop(key, None)
            return
        sightings = filter(None, (self._members.by_pod.get(pod.key) for pod in gang.seats))
        for group in {each.group for each in sightings}:
            self._review(group)
        owner = self._members.owners.get(Reference.of_owner(key))
        known = self._violations.pop(key, "")
        if violation := status_of(self._cluster, gang).violation:
            self._violations[key] = violation
            if violation != known:
                self._warn(gang, owner, f"gang {key} {violation}.")

    def _warn(self, gang: Gang, owner: Object | None, message: str) -> None:
        about = Regarding.of(owner) if owner else regarding(gang.placed[0])
        self._events.record(about, "Warning", VIOLATED, "Scheduling", message, controller=gang.scheduler_name)
        log.warning("a gang is outside its topology", extra={"gang": gang.key, "cause": message})
