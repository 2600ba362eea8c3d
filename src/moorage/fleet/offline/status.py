"""The global view: what each member has, uses and has left."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from moorage.config.settings import load_settings
from moorage.fleet.decide.nodes import NodeTally, can_grow
from moorage.fleet.decide.sites import hourly_cost
from moorage.fleet.decide.stock import resource_of, storage_amounts
from moorage.fleet.decide.storage import hourly_storage_cost
from moorage.fleet.formats.model import Site
from moorage.fleet.offline.members import Members, MemberSource
from moorage.fleet.offline.plan import read_hub
from moorage.fleet.offline.results import FleetStatus, MemberStatus, StorageUsage, Usage
from moorage.planning.free_devices import advertising
from moorage.planning.inputs import Input
from moorage.planning.network import accelerators, in_display_units, open_nodes, supply_of
from moorage.planning.world import InputWorld
from moorage.state.arrays import Mask, Numbers
from moorage.state.cluster import Cluster


def fleet_status(source: Input, sources: Mapping[str, MemberSource]) -> FleetStatus:
    """Of the members as they stand: pods that have no node, and nodes that could be added, do not count."""
    hub = read_hub(source)
    settings, _ = load_settings(None, None, ())
    members = Members(sources, hub, settings, 0)
    statuses, warnings = [], list(hub.warnings)
    for name, site in members.sites.items():
        if name in members.unknown:
            warnings.append(f"cluster {name} is unknown, and is in no total: {members.unknown[name]}")
            statuses.append(MemberStatus(name, "unknown", site.provider, site.region, list(site.zones)))
        else:
            world = InputWorld(members.inputs[name], settings, 0, [])
            warnings += (f"cluster {name}: {warning}" for warning in world.warnings)
            statuses.append(_with_storage(member_status(site, world.engine.cluster), site, world.engine.cluster))
            if trouble := NodeTally(members.nodes_of(name)).trouble(can_grow=can_grow(site)):
                statuses[-1].node_trouble = trouble
                warnings.append(f"cluster {name} can run nothing new: {trouble}")
            strangers = (each for each in site.storage if resource_of(each) not in statuses[-1].storage)
            warnings += (f"Cluster {name}: spec.storage: it has no storage class {each}" for each in strangers)
    known = [each for each in statuses if each.state == "ready"]
    names = dict.fromkeys(name for each in known for name in each.resources)
    totals = {name: _sum(each.resources[name] for each in known if name in each.resources) for name in names}
    costs = [each.hourly_cost for each in known]
    cost = round(sum(filter(None, costs)), 4) if costs and None not in costs else None
    classes = sorted({name for each in known for name in each.storage})
    storage = {name: _storage_sum([each.storage[name] for each in known if name in each.storage]) for name in classes}
    return FleetStatus(statuses, totals, cost, warnings, storage)


def member_status(site: Site, cluster: Cluster) -> MemberStatus:
    count, devices, is_open = len(cluster.nodes), list(accelerators(cluster)), open_nodes(cluster)
    resources, allocatable = {}, {}
    for name in ("cpu", "memory", "ephemeral-storage", *devices):
        columns, supply, is_own = cluster.resources.of(name), supply_of(cluster, name), advertising(cluster, name)
        # Devices that stand in for a resource are paid for too.
        allocatable[name] = int(np.where(is_own, supply.allocatable, columns.allocatable[:count]).sum(dtype=float))
        used = np.where(is_own, supply.requested, columns.requested[:count]).sum(dtype=float)
        free = supply.free.sum(dtype=float)
        resources[name] = _usage(*(in_display_units(name, amount) for amount in (allocatable[name], used, free)))
    if "ephemeral-storage" not in site.prices:
        del allocatable["ephemeral-storage"]  # A node's disk comes with it.
    cost, unpriced = hourly_cost(site, allocatable)
    return MemberStatus(
        site.name,
        "ready",
        site.provider,
        site.region,
        list(site.zones),
        nodes=count,
        resources=resources,
        largest_pod=_largest_pod(cluster, is_open, devices),
        hourly_cost=None if unpriced else round(cost, 4),
        unpriced=unpriced,
    )


def _with_storage(status: MemberStatus, site: Site, cluster: Cluster) -> MemberStatus:
    amounts = storage_amounts(cluster, site.storage)
    status.storage = {name: _storage_usage(*each) for name, each in amounts.items()}
    if status.hourly_cost is not None:
        cost, _ = hourly_storage_cost(site, {name: each.used for name, each in amounts.items()})
        status.hourly_cost = round(status.hourly_cost + cost, 4)
    return status


def _largest_pod(cluster: Cluster, is_open: Mask, devices: Sequence[str]) -> dict[str, float] | None:
    rows = np.flatnonzero(is_open & (cluster.resources.of("pods").free[: len(is_open)] >= 1))
    if not len(rows):
        return None
    free = {name: _room(cluster, name)[rows] for name in ("cpu", "memory", *devices)}
    best = np.lexsort([free[name] for name in ("memory", "cpu", *devices)])[-1]  # The last key counts most.
    return {name: in_display_units(name, amounts[best]) for name, amounts in free.items()}


def _room(cluster: Cluster, resource: str) -> Numbers:
    """Where devices stand in for the resource, its bound on them."""
    bound = cluster.resources.of(resource).free[: len(cluster.nodes)].clip(0)
    return np.where(advertising(cluster, resource), supply_of(cluster, resource).free, bound)


def _usage(total: float, used: float, free: float) -> Usage:
    return Usage(total, used, free, round(free / total, 4) if total else 0)


def _storage_usage(used: float, free: float | None) -> StorageUsage:
    if free is None:
        return StorageUsage(None, used, None, None)
    return StorageUsage(used + free, used, free, _usage(used + free, used, free).available)


def _storage_sum(usages: Sequence[StorageUsage]) -> StorageUsage:
    free = [each.free for each in usages]
    return _storage_usage(sum(each.used for each in usages), None if None in free else sum(filter(None, free)))


def _sum(usages: Iterable[Usage]) -> Usage:
    amounts = [(each.total, each.used, each.free) for each in usages]
    return _usage(*(round(sum(column), 3) for column in zip(*amounts, strict=True)))
