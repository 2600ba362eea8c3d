"""Each node's devices, and what is held of them.

A node has a *bank* of its own, and may also reach one that it shares with the nodes that reach the same wide pools. A
bank's `number` stands for its devices and their use, and is a part of the node's load, so verdicts on it can be kept.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import count
from operator import add

import numpy as np

from moorage.api.devices import AllocationResult, DeviceResult
from moorage.devices.model import Device, Draw, Usage
from moorage.state.arrays import Indexes, Mask, Rows
from moorage.state.cache import BoundedCache
from moorage.state.devices.cards import within_seats
from moorage.state.devices.claims import Claim
from moorage.state.devices.classes import Sight
from moorage.state.devices.compatibility import COUNTER_PREFIX
from moorage.state.devices.pools import DeviceId, Listed, Pools, Site, Stock
from moorage.state.loads import PER_DEVICE_STATE
from moorage.state.nodes import NodeTable
from moorage.state.resources import ResourceTable
from moorage.state.rowlog import RowLog

Holdings = Mapping[DeviceId, Sequence[tuple[Claim, DeviceResult]]]
_STATES_REMEMBERED = 65_536


class Bank:
    """Some devices, in the order in which they are tried. The allocator knows each by its position here."""

    def __init__(self, stocks: Iterable[Stock | None] = (), node: str = "") -> None:
        present = [each for each in stocks if each]
        self.node = node
        self.listed: list[Listed] = [each for stock in present for each in stock.listed]
        self.fault = next((each.fault for each in present if each.fault), "")
        self.incomplete = next((each.incomplete for each in present if each.incomplete), "")
        counters = {key: amount for stock in present for key, amount in stock.counters.items()}
        index = {key: number for number, key in enumerate(counters)}
        self._draws = {
            each.id: tuple([Draw(index[key], amount) for key, amount in each.draws if key in index])
            for stock in present
            for each in stock.drawing
        }
        self.devices = tuple([Device(each.sort, self._draws.get(each.id, ())) for each in self.listed])
        self.usage = self.unused = Usage(counters=tuple(counters.values()))
        self.exclusions = [number for key, number in index.items() if key.name.startswith(COUNTER_PREFIX)]
        """The counters that stand for compatibility groups."""
        self.advertised = frozenset[str]()
        """Of the extended resources that devices provide, those that the node offers by itself."""
        self.build = 0
        """Equal for banks that differ only in their use."""
        self.number = 0
        self.outline = 0
        """Like `build`, but also equal for banks that differ only in their `texts`, such as UUIDs."""
        self.texts: set[str] = set()

    @property
    def watched(self) -> Iterable[DeviceId]:
        return {**dict.fromkeys([each.id for each in self.listed]), **self._draws}

    def recount(self, held: Holdings) -> None:
        taken, shares = 0, []
        for position, each in enumerate(self.listed):
            if not (holders := held.get(each.id)):
                continue
            if not each.sort.shared or not all(result.share_id or result.consumed_capacity for _, result in holders):
                taken |= 1 << position
                continue
            used = (0,) * len(each.sort.capacity)
            for _, result in holders:
                consumed = result.consumed_capacity
                used = tuple(map(add, used, [consumed.get(capacity.name, 0) for capacity in each.sort.capacity]))
            shares.append((position, within_seats(used, each.sort)))
        counters = list(self.unused.counters)
        for key, draws in self._draws.items():
            for counter, amount in draws if key in held else ():
                counters[counter] -= amount
        self.usage = Usage(taken, tuple(shares), tuple(counters))

    def _after_counters(self, count: int) -> tuple[Device, ...]:
        if not (count and self._draws):
            return self.devices
        return tuple(
            [Device(sort, tuple([Draw(count + at, amount) for at, amount in draws])) for sort, draws in self.devices]
        )

    def followed_by(self, other: "Bank") -> "Bank":
        """Both as one, as they are now. It does not follow later changes."""
        if not (other.listed or other.fault or other.incomplete):
            return self
        both, shift, counters = Bank(node=self.node), len(self.listed), len(self.unused.counters)
        both.listed, both.advertised = self.listed + other.listed, self.advertised
        both.fault, both.incomplete = self.fault or other.fault, self.incomplete or other.incomplete
        both.build, both.devices = self.build << 64 | other.build, self.devices + other._after_counters(counters)
        both.exclusions = self.exclusions + [counters + each for each in other.exclusions]
        own, theirs = self.usage, other.usage
        shares = own.shares + tuple([(shift + position, used) for position, used in theirs.shares])
        both.usage = Usage(own.taken | theirs.taken << shift, shares, own.counters + theirs.counters)
        both.unused = Usage(counters=self.unused.counters + other.unused.counters)
        return both


class Banks:
    """Whoever reads it after an object has changed calls `Devices.refresh` first."""

    def __init__(self, nodes: NodeTable, resources: ResourceTable, log: RowLog) -> None:
        self.pools = Pools()
        self.held: dict[DeviceId, list[tuple[Claim, DeviceResult]]] = {}
        """Admin access holds nothing."""
        self.local: list[Bank] = []
        """By row."""
        self.numbers: Indexes = np.zeros(0, np.intp)
        """By row, the number of its own bank. It may be longer than the node table."""
        self._outlines: Indexes = np.zeros(0, np.intp)
        """Likewise, the number of its outline and use."""
        self._by_text: dict[str, set[Bank]] = {}
        self.wide = [Bank()]
        self.wide_of: Indexes = np.zeros(0, np.intp)
        """By row, an index into `wide`."""
        self._nodes, self._resources, self._log = nodes, resources, log
        self._by_node: dict[str, Bank] = {}
        self._watching: dict[DeviceId, list[Bank]] = {}
        self._wide_by_sites: dict[tuple[Site, ...], Bank] = {}
        self._numbers: BoundedCache[Hashable, int] = BoundedCache(_STATES_REMEMBERED)
        self._count = count(1)

    def of(self, row: int) -> Bank:
        """All that the node reaches, its own first."""
        return self.local[row].followed_by(self.wide[self.wide_of.item(row)]) if self.pools.wide else self.local[row]

    def numbers_in(self, sight: Sight | None, rows: Rows) -> Indexes:
        """Of the nodes' own banks. Those that claims with this sight cannot tell apart mostly have one number."""
        numbers, outlined = self.numbers[rows], self.pools.sorts.outlined
        if sight is None or not outlined or not outlined.isdisjoint(sight.examined):
            return numbers
        named = [bank.number for text in sight.literals for bank in self._by_text.get(text, ())]
        return np.where(np.isin(numbers, named), numbers, self._outlines[rows]) if named else self._outlines[rows]

    def count(self, claim: Claim, allocation: AllocationResult | None) -> list[Bank]:
        """Have the claim hold these devices, and no others. Returns the banks that this changes."""
        if (before := claim.counted) is allocation:
            return []
        claim.counted, held, touched = allocation, self.held, dict[DeviceId, None]()
        for result in before.devices.results if before else ():
            key = DeviceId(result.driver, result.pool, result.device)
            touched[key] = None
            if others := [each for each in held.pop(key, ()) if each[0] is not claim]:
                held[key] = others
        for result in allocation.devices.results if allocation else ():
            if not result.admin_access:
                key = DeviceId(result.driver, result.pool, result.device)
                touched[key] = None
                held.setdefault(key, []).append((claim, result))
        banks = {bank: None for key in touched for bank in self._watching.get(key, ())}
        return [bank for bank in banks if self._recount(bank)]

    def rebuild(self, names: Iterable[str], is_wide_new: bool, supply: Callable[[int, Bank, Bank], Hashable]) -> None:
        """For these nodes, which came, went, moved or changed. `supply` returns what else tells a bank from others."""
        table = self._nodes
        if len(self.numbers) < len(table):
            self.numbers = np.pad(self.numbers, (0, len(table)))
            self._outlines = np.pad(self._outlines, (0, len(table)))
        self.local[len(table) :] = []
        self.local += [self.wide[0]] * (len(table) - len(self.local))
        self._sort_wide(is_new=is_wide_new)
        for name in names:
            if old := self._by_node.pop(name, None):
                self._unwatch(old)
            if (row := table.row_of.get(name)) is None:
                continue
            pools = self.pools.local.get(name, {})
            bank = Bank([self.pools.stock(pools[key], (name,)) for key in sorted(pools)], name)
            self.local[row] = self._by_node[name] = bank
            self._watch(bank, supply(row, bank, self.wide[self.wide_of.item(row)]))

    def knows(self, node: str) -> bool:
        return node in self._by_node

    def note_unseen_change(self) -> None:
        """No cached vector reads it, but whoever finds the log unchanged takes nothing to have moved."""
        if len(self._nodes):
            self._log.append(0)

    def _sort_wide(self, *, is_new: bool) -> None:
        pools, table = self.pools.wide, self._nodes
        known, self._wide_by_sites = self._wide_by_sites, {}
        self.wide, self.wide_of = self.wide[:1], np.zeros(len(table), np.intp)
        sites = list({site: None for pool in pools.values() for site in pool.by_site})
        if sites and len(table):
            reach = np.packbits([self._reaching(site) for site in sites], axis=0).T
            patterns, inverse = np.unique(reach, axis=0, return_inverse=True)
            self.wide_of = inverse.ravel() + 1
            for pattern in np.unpackbits(patterns, axis=1):
                own = tuple([sites[each] for each in np.flatnonzero(pattern).tolist()])
                if is_new or (bank := known.pop(own, None)) is None:
                    self._watch(bank := Bank([self.pools.stock(pools[key], own) for key in sorted(pools)]), None)
                self.wide.append(bank)
                self._wide_by_sites[own] = bank
        for bank in known.values():
            self._unwatch(bank)

    def _reaching(self, site: Site) -> Mask:
        if not isinstance(site, str):
            return self._nodes.matching(site)
        mask = np.zeros(len(self._nodes), bool)
        if site in self._nodes.row_of:
            mask[self._nodes.row_of[site]] = True
        return mask

    def _watch(self, bank: Bank, mark: Hashable) -> None:
        for key in bank.watched:
            self._watching.setdefault(key, []).append(bank)
        rest = bank.unused, bank.fault, bank.incomplete, mark
        bank.build = bank.outline = self._number((bank.devices, *rest))
        if bank.node:
            self._outline(bank, rest)
        self._recount(bank)

    def _outline(self, bank: Bank, rest: Hashable) -> None:
        outlines = []
        for sort, draws in bank.devices:
            outline, texts = self.pools.sorts.outline(sort)
            outlines.append((outline, draws))
            bank.texts.update(texts)
        if bank.texts:
            bank.outline = self._number((tuple(outlines), rest))
        for text in bank.texts:
            self._by_text.setdefault(text, set()).add(bank)

    def _unwatch(self, bank: Bank) -> None:
        for text in bank.texts:
            self._by_text[text].remove(bank)
            if not self._by_text[text]:
                del self._by_text[text]
        for key in bank.watched:
            self._watching[key].remove(bank)
            if not self._watching[key]:
                del self._watching[key]

    def _number(self, key: Hashable) -> int:
        return self._numbers.get(key) or self._numbers.keep(key, next(self._count))

    def _recount(self, bank: Bank) -> bool:
        before, usage = bank.number, bank.usage
        bank.recount(self.held)
        if before and usage == bank.usage:
            return False
        bank.number = self._number((bank.build, bank.usage))
        row = self._nodes.row_of.get(bank.node)
        if not bank.node:
            self.note_unseen_change()
        elif row is not None and row < len(self.local) and self.local[row] is bank:
            self._resources.loads[row] += (bank.number - self.numbers.item(row)) * PER_DEVICE_STATE
            self.numbers[row] = bank.number
            self._outlines[row] = self._number((bank.outline, bank.usage)) if bank.texts else bank.number
            self._log.append(row)
        return True
