"""Reads a live cluster, once, with no right but `list`."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from moorage.api import controllers, devices, policy, storage, topology
from moorage.api.autoscalers import AUTOSCALERS
from moorage.api.decoding import shallow
from moorage.api.errors import InputError
from moorage.api.findings import Code, Finding
from moorage.api.gangs import coscheduling, volcano
from moorage.api.kinds import group_of
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.queues import QUEUE_KINDS
from moorage.api.taught import Taught, TaughtKinds
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.connection import Connection
from moorage.kube.discovery import Discovery, versions_of
from moorage.kube.informer import list_objects
from moorage.manifests import Manifests, manifests_from
from moorage.manifests.config_maps import HOMES, Home
from moorage.workloads.kinds import NO_WORKLOAD, kind_of, known_types

_SOURCE = "the cluster"
_ESSENTIAL = (Node, Pod)
_ADVICE = "`moorage install --reader` prints a ClusterRole with every right that is needed"
_FIRST_ANSWER_SECONDS = 5
_GANGS = "gangs may be shown as waiting, or without their topology"
_PODS = "their missing pods are not planned, and manifests of them may be taken as new"
# What may be wrong in an answer that was given without these kinds.
_AT_STAKE: dict[str, tuple[type[Object], ...]] = {
    "a namespaceSelector in pod affinity may select the wrong pods": (policy.Namespace,),
    "default spreading may score nodes differently": (controllers.Service,),
    "preemption may choose protected pods": (policy.PodDisruptionBudget,),
    "pods with claims may be shown as pending, or on the wrong nodes": (
        storage.CSIStorageCapacity,
        storage.PersistentVolume,
        storage.PersistentVolumeClaim,
        storage.StorageClass,
    ),
    "pods that claim devices may be shown as pending, or with devices that are taken": (
        *devices.DEVICE_KINDS,
        devices.ResourceClaimTemplate,
    ),
    "limits on volumes may be missed": (storage.CSIDriver, storage.CSINode, storage.VolumeAttachment),
    "new pods may be admitted differently than in the cluster": (
        policy.LimitRange,
        policy.PriorityClass,
        policy.ResourceQuota,
        policy.RuntimeClass,
    ),
    "workloads may be planned with too few replicas, or too many": AUTOSCALERS,
    _GANGS: (coscheduling.CoschedulingGroup, volcano.PodGroup),
    "quotas may not be kept": QUEUE_KINDS,
    "tiers may be taken from the wrong source": (topology.HyperNode, topology.KueueTopology),
}


class _Listing(NamedTuple):
    kind: type[Object]
    api_version: str
    items: list[bytes]
    forbidden: bool = False


def read_cluster(connection: Connection, taught: TaughtKinds | None = None) -> Manifests:
    """Every object of every kind that affects placement. Raises InputError."""
    listings = asyncio.run(_list_all(connection, taught or {}))
    forbidden = [each.kind for each in listings if each.forbidden]
    if essential := [kind for kind in _ESSENTIAL if kind in forbidden]:
        raise InputError(f"{connection.server}: {_not_allowed(essential)}, which every answer needs; {_ADVICE}")
    manifests = _decode(listings, Manifests(kinds=taught))
    for home in HOMES.values():
        if any(each.kind is home.governs and each.items for each in listings):
            manifests = _with_configuration(connection, home, manifests)
    by_stake: dict[str, list[type[Object]]] = {}
    for kind in forbidden:
        by_stake.setdefault(_at_stake(kind), []).append(kind)
    manifests.warnings += (f"{_not_allowed(kinds)}, so {stake}" for stake, kinds in by_stake.items())
    manifests.doubts += (
        Finding(Code.UNREAD, kind.kind, f"{_not_allowed([kind])}, so {_at_stake(kind)}") for kind in forbidden
    )
    if not all(issubclass(kind, Taught) for kind in forbidden):
        manifests.warnings.append(_ADVICE)
    return manifests


def _with_configuration(connection: Connection, home: Home, manifests: Manifests) -> Manifests:
    try:
        config_map = asyncio.run(_get_config_map(connection, home.namespace, home.name))
        json = msgspec.json.encode({**config_map, "apiVersion": "v1", "kind": "ConfigMap"})
        return manifests_from([json], source=_SOURCE, base=manifests)
    except (ApiError, Unreachable, InputError) as error:
        if not isinstance(error, ApiError) or error.status != HTTPStatus.NOT_FOUND:
            why = f"cannot read ConfigMap {home.namespace}/{home.name}, so queues may be shared differently: {error}"
            manifests.warnings.append(why)
            manifests.doubts.append(Finding(Code.UNREAD, "ConfigMap", why))
        return manifests


async def _get_config_map(connection: Connection, namespace: str, name: str) -> Mapping[str, Any]:
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps/{quote(name, safe='')}"
    async with Client(connection) as client:
        config_map: Mapping[str, Any] = await client.call("GET", path)
    return config_map


def read_kind(connection: Connection, kind: type[Object], namespaces: Sequence[str]) -> list[bytes]:
    """The objects of one kind, which needs rights in these namespaces alone. Raises InputError."""

    async def read() -> list[bytes]:
        async with Client(connection) as client:
            found = await Discovery(client).find(kind.api_version, kind.kind) if issubclass(kind, Taught) else None
            return [item for each in namespaces for item in await list_objects(client, found or kind, namespace=each)]

    try:
        return asyncio.run(read())
    except (ApiError, Unreachable) as error:
        raise InputError(f"cannot list its {kind.kind}s: {error}") from None


def config_map_fetcher(connection: Connection) -> Callable[[str, str], Mapping[str, Any]]:
    """A `fetch_config_map` for `load_settings`. It runs an event loop of its own, so call it outside of any."""

    def fetch(namespace: str, name: str) -> Mapping[str, Any]:
        try:
            return asyncio.run(_get_config_map(connection, namespace, name))
        except (ApiError, Unreachable) as error:
            raise InputError(f"cannot get ConfigMap {namespace}/{name} from the cluster: {error}") from None

    return fetch


def _at_stake(kind: type[Object]) -> str:
    if kind_of(kind) is not NO_WORKLOAD:
        return _GANGS if kind_of(kind).topology_in == "field" else _PODS
    return next((text for text, kinds in _AT_STAKE.items() if issubclass(kind, kinds)), "the answer ignores them")


def _not_allowed(kinds: Sequence[type[Object]]) -> str:
    resources = ", ".join(f"{kind.plural}.{group_of(kind.api_version)}".rstrip(".") for kind in kinds)
    return f"you may not list {resources} across the cluster"


async def _list_all(connection: Connection, taught: TaughtKinds) -> list[_Listing]:
    # Pods come last, so that a snapshot can be created in its own order.
    kinds = sorted(known_types(), key=lambda kind: kind is Pod)
    try:
        async with Client(connection) as client:
            # A long list may take a minute, which is too long to wait for a server that is not there.
            with suppress(ApiError):
                await client.request("GET", "/version", seconds=_FIRST_ANSWER_SECONDS)
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(_list_taught(client, kind)) for kind in taught.values()]
                tasks += (group.create_task(_list(client, kind)) for kind in kinds)
    except* (ApiError, Unreachable) as failures:
        first = failures.exceptions[0]
        where = f"{connection.server} answered: " if isinstance(first, ApiError) else ""
        raise InputError(f"cannot read the cluster: {where}{first}") from None
    return [task.result() for task in tasks]


async def _list(client: Client, kind: type[Object]) -> _Listing:
    for version in versions_of(kind):
        try:
            return _Listing(kind, version, await list_objects(client, kind, api_version=version))
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                if await _may_be_served(client, kind, version):
                    return _Listing(kind, version, [], forbidden=True)
            elif error.status != HTTPStatus.NOT_FOUND or kind in _ESSENTIAL:
                raise
    return _Listing(kind, kind.api_version, [])


async def _list_taught(client: Client, kind: type[Taught]) -> _Listing:
    """Only the server knows its plural for certain."""
    served = await Discovery(client).find(kind.api_version, kind.kind)
    return (await _list(client, served))._replace(kind=kind) if served else _Listing(kind, kind.api_version, [])


async def _may_be_served(client: Client, kind: type[Object], api_version: str) -> bool:
    """The server checks rights before it looks for the kind, so it also forbids one that it lacks."""
    if not group_of(api_version):
        return True
    try:
        served = await client.call("GET", f"/apis/{api_version}")
    except ApiError as error:
        return error.status != HTTPStatus.NOT_FOUND
    return any(resource["name"] == kind.plural for resource in served["resources"])


def _decode(listings: Sequence[_Listing], base: Manifests) -> Manifests:
    try:
        return manifests_from(map(_as_list, listings), source=_SOURCE, base=base)
    except InputError:
        # The reader salvages any stored object, unless it is nested too deep.
        return manifests_from((shallow(_as_list(each)) for each in listings), source=_SOURCE, base=base)


def _as_list(listing: _Listing) -> bytes:
    """The items of a list do not say their own kind."""
    header = f'"apiVersion":"{listing.api_version}","kind":"{listing.kind.kind}List"'.encode()
    return b'{%b,"items":[%b]}' % (header, b",".join(listing.items))
