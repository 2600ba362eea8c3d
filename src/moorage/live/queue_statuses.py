"""Writes the status of the queues that Moorage enforces, unless their own controller does."""

import asyncio
import logging
import time
from collections.abc import Iterable
from http import HTTPStatus
from typing import NamedTuple

from moorage.api.decoding import decode
from moorage.api.documents import Body
from moorage.api.kinds import group_of
from moorage.api.meta import Model, Object
from moorage.api.queues import kueue
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.discovery import object_path
from moorage.kube.timestamps import time_now

log = logging.getLogger(__name__)
Subject = tuple[type[Object], str]
"""An object's kind and key."""
_PAUSE_SECONDS = 0.05
_GRACE_SECONDS = 2
"""In this time a controller that runs has shown itself on a new queue."""
_REST_AFTER_A_REFUSAL_SECONDS = 60


class _Manager(Model, frozen=True):
    manager: str = ""
    subresource: str = ""


class _Meta(Model, frozen=True):
    uid: str = ""
    resource_version: str = ""
    managed_fields: tuple[_Manager, ...] = ()


class _Stored(Model, frozen=True):
    metadata: _Meta
    api_version: str = ""
    status: Body = {}


class _Known(NamedTuple):
    stored: _Stored
    since: float
    written: Body | None = None


class QueueStatuses:
    """A status is written once for each change in what it should say, so another writer is never answered."""

    def __init__(self, client: Client, scheduler_name: str) -> None:
        self._client, self._manager = client, f"moorage/{scheduler_name}"
        self._known: dict[Subject, _Known] = {}
        self._resting: dict[type[Object], float] = {}

    def observe(self, source: Object, json: bytes | None) -> None:
        subject = type(source), source.key
        before = self._known.pop(subject, None)
        if json is not None:
            stored = decode(json, _Stored)
            is_same = before is not None and before.stored.metadata.uid == stored.metadata.uid
            self._known[subject] = (
                before._replace(stored=stored) if before and is_same else _Known(stored, time.monotonic())
            )

    async def write(self, statuses: Iterable[tuple[Subject, Body]]) -> bool:
        """Returns whether none is left for later."""
        is_done, theirs = True, self._kept_by_others()
        for subject, status in statuses:
            known, now = self._known.get(subject), time.monotonic()
            if known is None or known.written == status or subject[0] in theirs:
                continue
            if now < max(known.since + _GRACE_SECONDS, self._resting.get(subject[0], 0)):
                is_done = False
            elif changes := _changes(status, known.stored.status):
                is_done &= await self._patch(subject, known.stored, status, changes)
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                self._known[subject] = known._replace(written=status)
        return is_done

    def _kept_by_others(self) -> set[type[Object]]:
        """Kueue has a surer sign, by which its queues never come here. What it once wrote may be written over."""
        return {
            kind
            for (kind, _), known in self._known.items()
            for each in known.stored.metadata.managed_fields
            if each.subresource == "status" and each.manager != self._manager and not each.manager.startswith("kubectl")
            if each.manager.startswith("moorage/") or group_of(kind.api_version) != group_of(kueue.Cohort.api_version)
        }

    async def _patch(self, subject: Subject, stored: _Stored, status: Body, changes: Body) -> bool:
        (kind, key), version = subject, stored.metadata.resource_version
        namespace, _, name = key.rpartition("/")
        path = object_path(kind, namespace, name).replace(kind.api_version, stored.api_version or kind.api_version, 1)
        try:
            # With the version, this cannot land on what a controller has taken up meanwhile.
            body = {"metadata": {"resourceVersion": version}, "status": changes}
            await self._client.call("PATCH", f"{path}/status?fieldManager={self._manager}", body)
        except (ApiError, Unreachable) as error:
            if isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT:
                return False
            log.warning("could not write a queue's status", extra={"kind": kind.kind, "object": key, "cause": error})
            if isinstance(error, Unreachable) or error.is_transient:
                return False
            if error.status == HTTPStatus.FORBIDDEN:
                self._resting[kind] = time.monotonic() + _REST_AFTER_A_REFUSAL_SECONDS
                return False
        if (known := self._known.get(subject)) and known.stored.metadata.uid == stored.metadata.uid:
            self._known[subject] = known._replace(written=status)
        return True


def _changes(status: Body, stored: Body) -> Body:
    """A merge patch. Conditions of other types stay."""
    changes: Body = {}
    for field, value in status.items():
        before = stored.get(field)
        wanted = _with_others(value, before or []) if field == "conditions" else value
        if wanted != before:
            changes[field] = dict.fromkeys(before) | wanted if isinstance(wanted, dict) and before else wanted
    return changes


def _with_others(own: list[Body], stored: list[Body]) -> list[Body]:
    conditions = {each.get("type"): each for each in stored}
    for each in own:
        before = conditions.get(each["type"], {})
        since = before.get("lastTransitionTime") if before.get("status") == each["status"] else None
        conditions[each["type"]] = each | {"lastTransitionTime": since or time_now()}
    return list(conditions.values())
