"""Slices, gathered into pools, and which of a pool's devices a node may be given."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from moorage.api import devices as api
from moorage.api.selectors import NodeSelector
from moorage.devices.model import Device, Sort
from moorage.state.devices import cards
from moorage.state.devices.compatibility import COUNTER_PREFIX, Groups, exclusions
from moorage.state.devices.sorts import Sorts

Site = str | NodeSelector | None
"""The nodes that reach a device: one by its name, those that a selector matches, or all."""
PoolId = tuple[str, str]


class DeviceId(NamedTuple):
    driver: str
    pool: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class CounterId(NamedTuple):
    driver: str
    pool: str
    slice: str
    counter_set: str
    name: str


class Listed(NamedTuple):
    """A device, as a slice lists it."""

    id: DeviceId
    sort: Sort
    site: Site
    draws: tuple[tuple[CounterId, int], ...]
    source: api.Device


class Stock(NamedTuple):
    """What some nodes see of one pool."""

    listed: Sequence[Listed]
    drawing: Sequence[Listed]
    """Those that draw on its counters, whichever nodes reach them."""
    counters: dict[CounterId, int]
    incomplete: str = ""
    """The pool's name, if its driver has yet to publish some of its slices."""
    fault: str = ""


class Pool:
    def __init__(self) -> None:
        self.slices: dict[str, api.ResourceSlice] = {}
        self.nodes: dict[str, None] = {}
        """Unless it is wide, those that have a slice."""
        self.is_wide = False
        """Whether what one node takes of it can be missed on another."""
        self.by_site: dict[Site, list[api.ResourceSlice]] = {}
        self.by_generation: dict[int, list[api.ResourceSlice]] = {}

    def index(self) -> None:
        self.by_site, self.by_generation = {}, {}
        for name in sorted(self.slices):
            spec = (source := self.slices[name]).spec
            self.by_generation.setdefault(spec.pool.generation, []).append(source)
            for site in dict.fromkeys(map(_site, spec.devices)) if spec.per_device_node_selection else [_site(spec)]:
                self.by_site.setdefault(site, []).append(source)
        has_counters = any(each.spec.shared_counters for each in self.slices.values())
        is_named = all(isinstance(site, str) for site in self.by_site)
        self.is_wide = not is_named or (has_counters and len(self.by_site) > 1)
        self.nodes = {} if self.is_wide else {site: None for site in self.by_site if isinstance(site, str)}


class Pools:
    def __init__(self) -> None:
        self.slices: dict[str, api.ResourceSlice] = {}
        self.rules: dict[str, api.DeviceTaintRule] = {}
        self.local: dict[str, dict[PoolId, Pool]] = {}
        """By the name of a node."""
        self.wide: dict[PoolId, Pool] = {}
        self._pools: dict[PoolId, Pool] = {}
        self._changed: dict[PoolId, None] = {}
        self.sorts = Sorts()

    def put(self, source: api.ResourceSlice, *, present: bool) -> bool:
        """Returns whether anything changed."""
        before = self.slices.pop(source.key, None)
        if before:
            del self._pools[_pool_id(before)].slices[source.key]
        if present := present and not source.unreadable:
            self.slices[source.key] = self._pools.setdefault(_pool_id(source), Pool()).slices[source.key] = source
        if (before.spec if before else None) == (source.spec if present else None):
            return False
        if present and not cards.is_card(source.spec.driver):  # Those are read by name, and not by selectors.
            self.sorts.note(source.spec.driver, source.spec.devices)
        self._changed.update({_pool_id(each): None for each in (before, source if present else None) if each})
        # A standby asks no questions, so a pool that came and went between two must not wait for the next.
        if before and not (pool := self._pools[key := _pool_id(before)]).slices and not pool.by_generation:
            del self._pools[key], self._changed[key]
        return True

    def put_rule(self, source: api.DeviceTaintRule, *, present: bool) -> bool:
        before = self.rules.pop(source.key, None)
        if present:
            self.rules[source.key] = source
        if (before.spec if before else None) == (source.spec if present else None):
            return False
        self._changed.update(dict.fromkeys(self._pools))
        return True

    def read(self, attributes: Collection[str] | None) -> bool:
        """Before anything asks a sort for these, which have no domains, or for any. Returns whether pools changed."""
        if is_new := self.sorts.read(attributes):
            self._changed.update(dict.fromkeys(self._pools))
        return is_new

    def catch_up(self) -> tuple[dict[str, None], bool]:
        """The nodes whose own pools have changed, and whether a wide one has."""
        nodes, is_any_wide = dict[str, None](), False
        for key in self._changed:
            pool = self._pools[key]
            for node in pool.nodes:
                del self.local[node][key]
                if not self.local[node]:
                    del self.local[node]
            nodes |= pool.nodes
            is_any_wide |= self.wide.pop(key, None) is not None
            pool.index()
            for node in pool.nodes:
                self.local.setdefault(node, {})[key] = pool
            nodes |= pool.nodes
            if pool.is_wide:
                self.wide[key], is_any_wide = pool, True
            if not pool.slices:
                del self._pools[key]
        self._changed.clear()
        return nodes, is_any_wide

    def stock(self, pool: Pool, sites: Collection[Site]) -> Stock | None:
        """For a node that is at these sites. Of the slices that reach it, only the latest generation counts."""
        reaching = {each.key: each for site in sites for each in pool.by_site.get(site, ())}
        if not reaching:
            return None
        about = max((each.spec.pool for each in reaching.values()), key=lambda each: each.generation)
        current = pool.by_generation[about.generation]
        incomplete = about.name if len(current) != about.resource_slice_count else ""
        if not pool.is_wide and len(pool.nodes) > 1:
            current = [each for _, each in sorted(reaching.items()) if each.spec.pool.generation == about.generation]
        counters = {
            CounterId(*_pool_id(each), each.key, counter_set.name, name): int(counter.value)
            for each in current
            for counter_set in each.spec.shared_counters
            for name, counter in counter_set.counters.items()
        }
        everywhere = [listed for each in current for listed in self._listed(each, counters)]
        if counters:
            _keep_incompatible_apart(everywhere, counters)
        listed = [each for each in everywhere if each.site in sites]
        if fault := _fault(listed, counters):
            return Stock((), (), {}, incomplete, f"pool {about.name} is invalid: {fault}")
        return Stock(listed, [each for each in everywhere if each.draws], counters, incomplete)

    def wide_devices(self) -> list[Device]:
        """One of each sort that a wide pool lists."""
        slices = (each for pool in self.wide.values() for each in pool.slices.values())
        return [Device(sort) for sort in {each.sort: None for one in slices for each in self._listed(one, ())}]

    def _listed(self, source: api.ResourceSlice, counters: Collection[CounterId]) -> Iterator[Listed]:
        spec, site = source.spec, _site(source.spec)
        # Until 1.34 each slice had counter sets of its own. Since then they are the pool's.
        homes = {each.counter_set: each.slice for each in counters} | {
            each.name: source.key for each in spec.shared_counters
        }
        for device in spec.devices:
            key = DeviceId(spec.driver, spec.pool.name, device.name)
            rules = [each.spec for each in self.rules.values()]
            taints = [each.taint for each in rules if each.device_selector and each.device_selector.selects(*key)]
            draws = [
                (CounterId(*key[:2], homes.get(each.counter_set, ""), each.counter_set, name), int(counter.value))
                for each in device.consumes_counters
                for name, counter in each.counters.items()
            ]
            own_site = _site(device) if spec.per_device_node_selection else site
            yield Listed(key, self.sorts.of(spec.driver, device, taints), own_site, tuple(draws), device)


def _keep_incompatible_apart(listed: list[Listed], counters: dict[CounterId, int]) -> None:
    """Adds counters, and the devices' draws on them."""
    if not any(use.compatibility_groups for each in listed for use in each.source.consumes_counters):
        return
    sets: dict[CounterId, dict[Groups, list[int]]] = {}
    for index, each in enumerate(listed):
        homes = {counter.counter_set: counter.slice for counter, _ in each.draws}
        for use in each.source.consumes_counters:
            members = sets.setdefault(CounterId(*each.id[:2], homes.get(use.counter_set, ""), use.counter_set, ""), {})
            members.setdefault(frozenset(use.compatibility_groups), []).append(index)
    for counter_set, members in sets.items():
        for number, draws in enumerate(exclusions(members)):
            counter = counter_set._replace(name=f"{COUNTER_PREFIX}{number}")
            counters[counter] = max(draws.values())
            for index, amount in draws.items():
                listed[index] = listed[index]._replace(draws=(*listed[index].draws, (counter, amount)))


def _pool_id(source: api.ResourceSlice) -> PoolId:
    return source.spec.driver, source.spec.pool.name


def _site(where: api.ResourceSliceSpec | api.Device) -> Site:
    return where.node_name or where.node_selector or (None if where.all_nodes else "")


def _fault(listed: Sequence[Listed], counters: Collection[CounterId]) -> str:
    seen = set()
    for each in listed:
        if each.id in seen:
            return f"duplicate device name {each.id.name}"
        seen.add(each.id)
        for counter, _ in each.draws:
            if counter not in counters:
                return f"counter {counter.name} not found in counter set {counter.counter_set}"
    return ""
