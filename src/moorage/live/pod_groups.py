"""Keeps the PodGroups of our gangs true. No other PodGroup is ever written."""

import asyncio
import logging
import time
from collections.abc import Container
from http import HTTPStatus

from moorage.api.decoding import decode
from moorage.api.documents import Body, maps_in
from moorage.api.gangs.coscheduling import CoschedulingGroup
from moorage.api.gangs.lws import LeaderWorkerSet
from moorage.api.gangs.model import GangKey
from moorage.api.gangs.volcano import PodGroup
from moorage.api.meta import Model, ObjectMeta, OwnerReference
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.discovery import Discovery, collection_path, object_path
from moorage.kube.lease import LeadershipLost
from moorage.live.gang_members import GangMembers, Reference
from moorage.live.pod_group_fields import (
    CREATED_BY,
    GangProgress,
    changes,
    coscheduling_status,
    group_spec,
    is_news,
    leader_of,
    new_group,
    owned_by,
    progress_of,
    repeated_volcano_status,
    volcano_status,
)
from moorage.state.cluster import Cluster
from moorage.state.pods import Gang, PodRecord
from moorage.workloads.kinds import find_type, kind_of

log = logging.getLogger(__name__)

_WRITERS = 8
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 60


class _Stored(Model, frozen=True):
    metadata: ObjectMeta
    spec: Body = {}
    status: Body = {}


class PodGroups:
    """A PodGroup is with one writer at a time, and each write is worked out from the present state.

    Volcano's scheduler writes the status of every PodGroup, whoever schedules its pods, and in every cycle undoes what
    differs from its own view. So a status is written once, and again only when the gang has changed.
    """

    def __init__(self, client: Client, cluster: Cluster, profiles: Container[str], members: GangMembers) -> None:
        self.may_create = False
        """Whether Volcano's CRD is known to be served."""
        self.stored: dict[Reference, _Stored] = {}
        self._client, self._cluster, self._profiles, self._members = client, cluster, profiles, members
        self._is_ours: dict[Reference, tuple[tuple[OwnerReference, ...], bool]] = {}
        """What its last pods said, or else these owners."""
        self._written: dict[Reference, tuple[str, GangProgress]] = {}
        """The PodGroup's uid and what it was told, for as long as that stays true."""
        self._due: dict[Reference, float] = {}
        self._pauses: dict[Reference, float] = {}
        self._queue: asyncio.Queue[Reference] = asyncio.Queue()
        self._taken: set[Reference] = set()

    def put(self, ref: Reference, json: bytes | None) -> None:
        if json is None:
            self.stored.pop(ref, None)
            self._is_ours.pop(ref, None)
            self._written.pop(ref, None)
        else:
            self.stored[ref] = decode(json, _Stored)

    def review(self, ref: Reference, not_before: float = 0) -> None:
        self._due[ref] = max(self._due.get(ref, 0), not_before)

    def release_due(self) -> None:
        now = time.monotonic()
        for ref in [each for each, due in self._due.items() if due <= now and each not in self._taken]:
            del self._due[ref]
            self._taken.add(ref)
            self._queue.put_nowait(ref)

    async def run(self) -> None:
        await asyncio.gather(*(self._keep_writing() for _ in range(_WRITERS)))

    async def _keep_writing(self) -> None:
        while True:
            ref = await self._queue.get()
            try:
                await self._reconcile(ref)
            except (ApiError, Unreachable) as error:
                self._try_again(ref, error)
            except LeadershipLost:
                raise
            except Exception:
                log.exception("could not keep a PodGroup up to date", extra={"podgroup": ref})
            else:
                self._pauses.pop(ref, None)
            self._taken.discard(ref)
            await asyncio.sleep(0)  # A long run of PodGroups that need no write must not hold up scheduling.

    def _try_again(self, ref: Reference, error: ApiError | Unreachable) -> None:
        # After these two, the watch is about to show why.
        if getattr(error, "status", 0) not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            log.warning("could not keep a PodGroup up to date", extra={"podgroup": ref, "cause": error})
        pause = min(2 * self._pauses.get(ref, 0) or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        self._pauses[ref] = pause
        asyncio.get_running_loop().call_later(pause, self.review, ref)

    async def _reconcile(self, ref: Reference) -> None:
        stored, gang = self.stored.get(ref), self._gang_of(ref)
        leader = self._leader_in_need(ref, gang) if gang else None
        is_made_here = stored is not None and stored.metadata.annotations.get(CREATED_BY, "") in self._profiles
        if stored is None:
            if gang and leader and self.may_create:
                await self._create(ref, gang, leader)
        elif is_made_here and (gang is None or self._names_another(ref, gang)):
            await self._client.call("DELETE", object_path(*ref), {"preconditions": {"uid": stored.metadata.uid}})
        elif gang is None:
            # Pods may have come while the owner was read.
            if await self._is_ours_without_pods(ref, stored) and self._gang_of(ref) is None:
                await self._patch(ref, stored, GangProgress(), {})
        elif gang.key.kind is LeaderWorkerSet and not is_made_here and not self._is_named(ref):
            if leader:
                log.warning("a group has no PodGroup, because another has its name", extra={"podgroup": ref})
        else:
            self._is_ours[ref] = (stored.metadata.owner_references, gang.scheduler_name in self._profiles)
            if gang.scheduler_name in self._profiles:
                fields = {"spec": self._spec(gang, is_ours=is_made_here)}
                if (
                    is_made_here
                    and leader
                    and leader.uid not in [each.uid for each in stored.metadata.owner_references]
                ):
                    fields["metadata"] = {"ownerReferences": owned_by(leader)}
                await self._patch(ref, stored, self._progress(ref, gang), fields)

    def _gang_of(self, ref: Reference) -> Gang | None:
        """The gang that it describes, or else a group of a LeaderWorkerSet that it reports on."""
        gangs = self._cluster.gangs.by_key
        described = gangs.get(GangKey(ref.kind, ref.namespace, ref.name, ref.name))
        reported = (gangs.get(each.gang) for each in self._members.by_group.get(ref, {}).values())
        return described or min(filter(None, reported), key=lambda gang: gang.key.name, default=None)

    def _is_named(self, ref: Reference) -> bool:
        return any(each.names_its_group for each in self._members.by_group.get(ref, {}).values())

    def _names_another(self, ref: Reference, gang: Gang) -> bool:
        sightings = filter(None, (self._members.by_pod.get(pod.key) for pod in gang.seats))
        return any(each.group != ref for each in sightings)

    def _leader_in_need(self, ref: Reference, gang: Gang) -> PodRecord | None:
        """The leader, if this is a group of ours whose PodGroup is Moorage's to make."""
        if gang.key.kind is not LeaderWorkerSet or gang.scheduler_name not in self._profiles:
            return None
        # LWS makes its PodGroup after the leader, so one that is named and missing is on its way.
        return None if self._is_named(ref) or self._names_another(ref, gang) else leader_of(gang)

    def _progress(self, ref: Reference, gang: Gang) -> GangProgress:
        running = sum(each.is_running for each in self._members.by_group.get(ref, {}).values())
        return progress_of(self._cluster, gang, running)

    def _spec(self, gang: Gang, *, is_ours: bool) -> Body:
        owner = self._members.owners.get(Reference.of_owner(gang.key))
        if not isinstance(owner, LeaderWorkerSet):
            return {}
        return group_spec(owner.as_made(gang.leader) if gang.leader else owner, is_ours=is_ours)

    async def _is_ours_without_pods(self, ref: Reference, stored: _Stored) -> bool:
        owners = stored.metadata.owner_references
        known = self._is_ours.get(ref)
        if known and known[0] == owners:
            return known[1]
        is_ours = False
        for owner in owners:
            names = await schedulers_of(self._client, ref.namespace, owner)
            if is_ours := any(name in self._profiles for name in names):
                break
        if self.stored.get(ref) is stored:
            self._is_ours[ref] = (owners, is_ours)
        return is_ours

    async def _create(self, ref: Reference, gang: Gang, leader: PodRecord) -> None:
        if not (spec := self._spec(gang, is_ours=True)):
            return  # The LeaderWorkerSet is not known yet.
        body = {"spec": changes(spec, {}), "status": volcano_status(self._progress(ref, gang), {})}
        try:
            await self._client.call("POST", collection_path(PodGroup, ref.namespace), new_group(gang, leader) | body)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                self.may_create = False
            raise

    async def _patch(self, ref: Reference, stored: _Stored, progress: GangProgress, fields: Body) -> None:
        patch, path = changes(fields, {"spec": stored.spec}), object_path(*ref)
        news = (stored.metadata.uid, progress)
        if self._written.get(ref) != news:
            self._written.pop(ref, None)
        if ref.kind is CoschedulingGroup:
            status = coscheduling_status(progress, stored.status, stored.spec.get("minMember", 1))
            path += "/status"
        elif ref in self._written:
            status = repeated_volcano_status(progress, stored.status)
        else:
            status = volcano_status(progress, stored.status)
        if is_news(status, stored.status):
            patch["status"] = status
        if patch:
            # The version keeps this from undoing another's condition, or landing on a new object of the same name.
            patch.setdefault("metadata", {})["resourceVersion"] = stored.metadata.resource_version
            await self._client.call("PATCH", path, patch)
            if ref in self.stored:
                self._written[ref] = news


async def schedulers_of(client: Client, namespace: str, owner: OwnerReference) -> set[str]:
    """Empty if the owner is gone. It is in `namespace`, unless its kind has none."""
    kind = find_type(owner.api_version, owner.kind) or await Discovery(client).find(owner.api_version, owner.kind)
    found = await client.find(object_path(kind, namespace, owner.name)) if kind else None
    if not (kind and found) or found["metadata"]["uid"] != owner.uid:
        return set()
    spec = found.get("spec") or {}
    # Each operator keeps its pod templates somewhere else, so the whole spec is searched.
    names = {name for each in maps_in(spec) if isinstance(name := each.get("schedulerName"), str)}
    default = kind_of(kind).default_scheduler
    return names | {spec.get("schedulerName") or default} if default else names
