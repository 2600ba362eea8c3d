"""Finds the parked units that a batch of changes could help, without looking at the others.

A change either touches a topic or a selector that some lots are filed under, or makes an *opening* on one node, which
is weighed against the columns of wants. The lots that this turns up are judged by the real filters, foremost first.
Room for one pod does not wake all who would like it: one goes ahead, and twice as many follow each time that room is
left over.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from heapq import nsmallest
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np

from moorage.engine.parking.lots import CrampedGangLot, GangLot, Lot, PodLot, Topic, holders_besides
from moorage.engine.parking.wants import BY_TAINTS, OTHERWISE, Wants
from moorage.engine.parking.watchers import Watchers
from moorage.engine.scheduling_queue import SchedulingQueue
from moorage.engine.units import Stage, Unit
from moorage.framework.diagnosis import Diagnosis
from moorage.framework.filters import WITH_VOLUMES, Filter, Reach
from moorage.framework.holds import members_of
from moorage.framework.judge import Judge
from moorage.state.arrays import Indexes
from moorage.state.changes import Cause, Change
from moorage.state.cluster import Cluster
from moorage.state.nodes import NodeRecord
from moorage.state.pods import Gang, Holder, PodRecord
from moorage.state.traits import PodMatcher

if TYPE_CHECKING:
    from moorage.engine.parking.waiting_line import WaitingLine
    from moorage.engine.unit_terms import Loan
    from moorage.gangs.shortfall import Shortfall

_RESTATE_SECONDS = 30
"""The longest that a gang's message may quote figures that have changed in its favour."""


class Listener(Protocol):
    """Wakes units that wait for something other than nodes."""

    def note(self, change: Change) -> None: ...

    def note_node(self, name: str) -> None: ...

    def note_quota(self, pod: PodRecord) -> None: ...


class Parking:
    """Every parked unit is in one lot. Between two steps changes are only noted, so a batch is weighed as one."""

    def __init__(self, cluster: Cluster, queue: SchedulingQueue, *, live: bool) -> None:
        """In a plan no time passes, so whatever would be told something else is tried again at once."""
        self.has_news = False
        """Whether `wake` has anything to do."""
        self.listener: Listener | None = None
        self._cluster, self._queue, self._live = cluster, queue, live
        self._lots: dict[Hashable, Lot] = {}
        self._lot_of: dict[Unit, Lot] = {}
        self._wants: Wants[Lot] = Wants(cluster)
        self._by_topic: Watchers[Lot] = Watchers()
        self._arrivals: Watchers[Lot] = Watchers()
        self._everywhere: Watchers[Lot] = Watchers()
        """By the departures and changes of nodes that could open any node to them."""
        self._on_the_spot: Watchers[Lot] = Watchers()
        """By those that could open only the node in question."""
        self._blaming: dict[Holder, dict[Lot, None]] = {}
        self._up_to_date: dict[Lot, dict[Unit, None]] = {}
        """The gangs whose message no change is known to have outdated."""
        self._line: WaitingLine | None = None
        self._loans: Callable[[], Sequence[Loan]] = tuple
        self._numbers = count()
        self._restates = True
        """Whether a unit is tried again only to bring its message up to date."""
        self._changes: list[Change] = []
        self._topics: set[Hashable] = set()
        self._nodes_before: dict[str, NodeRecord | None] = {}
        self._moment = 0
        self._openings: dict[str, int] = {}
        """By node, when it last changed, for as long as it may meet a want."""
        self._called: dict[Lot, bool] = {}
        """Lots that have heard of something, and whether that is certain to be worth an attempt."""
        self._last_woken: tuple[Unit, int] | None = None
        """With its ticket. All who were passed over are behind it in the queue, and wait until it has moved."""
        self._burst = 1

    def keep_time(self, line: "WaitingLine", loans: "Callable[[], Sequence[Loan]]") -> None:
        """Where time passes, units are woken in their order. Unless that is live, nobody reads their messages."""
        self._line, self._loans, self._restates = line, loans, self._live

    # Coming and going

    def park(self, unit: Unit, judge: Judge, diagnosis: Diagnosis) -> None:
        pod = unit.pods[0]
        key: Hashable = unit
        if not (pod.allocates or pod.held_on):
            blamed = frozenset(diagnosis.plugins | diagnosis.gangs if self._restates else diagnosis.plugins)
            obstacles = frozenset(diagnosis.obstacles | diagnosis.gangs_in_the_way)
            key = (unit.profile, self._cluster.shapes.of(pod), pod.may_preempt, blamed, obstacles)
        known = self._lots.get(key)
        if known and known not in self._called:
            self._join(known, unit)
        else:
            self._file(PodLot(self._cluster, key, unit, judge, diagnosis), unit, known)

    def park_gang(self, unit: Unit, shortfall: "Shortfall | None", topics: Iterable[Hashable]) -> None:
        cluster = self._cluster
        if shortfall is None:
            self._file(GangLot(cluster, unit, topics), unit, None)
            return
        key: Hashable = unit
        if self._line and (likeness := shortfall.likeness()):
            key = likeness, self._restates and holders_besides(cluster, unit)
        known = cast("CrampedGangLot | None", self._lots.get(key))
        if (lot := known) and lot not in self._called:
            lot.shortfalls[unit] = shortfall
            self._join(lot, unit)
        else:
            lot = CrampedGangLot(cluster, unit, shortfall, topics)
            lot.key = key
            lot.shortfalls |= known.shortfalls if known else {}
            fresh = self._up_to_date.get(known, {}) if known else {}
            self._file(lot, unit, known)
            if fresh:
                self._up_to_date[lot] = fresh
        if self._restates:
            self._up_to_date.setdefault(lot, {})[unit] = None

    def _join(self, lot: Lot, unit: Unit) -> None:
        """It has failed for them all, but for any that could borrow what it could not."""
        lot.units[unit], self._lot_of[unit] = None, lot
        if self._line:
            self._line.add(unit, lot.number)
        if self._line and self._cluster.reserved_for:
            moment, notice = lot.futile_for
            lot.futile_for = self._moment, min(self._line.notice_of(unit), notice if moment == self._moment else inf)
        else:
            self._wants.since[lot.slots] = self._moment

    def remove(self, unit: Unit) -> None:
        if lot := self._lot_of.pop(unit, None):
            lot.remove(unit)
            self._up_to_date.get(lot, {}).pop(unit, None)
            if self._line:
                self._line.remove(unit)
            if not lot.units:
                self._unfile(lot)

    def count_by_plugin(self) -> Counter[tuple[str, str]]:
        """How many pods each plugin of each profile has rejected."""
        counts: Counter[tuple[str, str]] = Counter()
        for lot in self._lots.values():
            for plugin in lot.plugins:
                counts[plugin, lot.profile.name] += sum(len(unit.pods) for unit in lot.units)
        return counts

    def _file(self, lot: Lot, newcomer: Unit, replaced: Lot | None) -> None:
        if replaced:  # The newcomer has failed for them all.
            self._unfile(replaced)
            lot.units |= replaced.units
        self._file_wants(lot)
        lot.number = replaced.number if replaced else next(self._numbers)
        lot.blamed = lot.blamed if self._restates else ()
        if self._line:
            self._line.add(newcomer, lot.number)
        self._lots[lot.key] = lot
        self._lot_of.update(dict.fromkeys(lot.units, lot))
        self._by_topic.add(lot, lot.topics)
        topics, matchers = _interests(each for each in lot.filters if _sees_other_nodes(each))
        self._everywhere.add(lot, topics + lot.hints, matchers)
        self._on_the_spot.add(lot, *_interests(each for each in lot.filters if not _sees_other_nodes(each)))
        awaited = [each.awaited() for each in lot.filters if each.reach is Reach.CLUSTER]
        if lot.blamed or None in awaited or Cause.POD_ARRIVED in lot.topics + lot.hints:
            self._arrivals.add(lot, [Topic.ANY_POD])
        else:
            self._arrivals.add(lot, (), (matcher for matchers in awaited for matcher in matchers or ()))
        for gang in lot.blamed:
            self._blaming.setdefault(gang, {})[lot] = None

    def _file_wants(self, lot: Lot) -> None:
        for want in list(lot.wants()):
            lot.slots.append(self._wants.add(lot, want, self._moment))

    def _unfile(self, lot: Lot) -> None:
        del self._lots[lot.key]
        self._unfile_wants(lot)
        for watchers in (self._by_topic, self._arrivals, self._everywhere, self._on_the_spot):
            watchers.discard(lot)
        self._called.pop(lot, None)
        self._up_to_date.pop(lot, None)
        for gang in lot.blamed:
            del self._blaming[gang][lot]
            if not self._blaming[gang]:
                del self._blaming[gang]
        if not self._lots:
            self._changes, self._topics, self._nodes_before, self._openings = [], set(), {}, {}
            self.has_news, self._last_woken = False, None

    def _unfile_wants(self, lot: Lot) -> None:
        while lot.slots:
            self._wants.remove(lot.slots.pop())

    # What happened

    def note(self, change: Change) -> None:
        if self.listener:
            self.listener.note(change)
        if self._lots:
            self.has_news = True
            self._changes.append(change)
            if change.pod and change.pod.gang and change.pod.source is None:
                self._topics.add(Topic.GANG_MEMBER)

    def note_gang(self, gang: Gang) -> None:
        """Its members or its description have changed, and with them which of its pods may be evicted."""
        if self._lots and any(pod.node for pod in gang.seats):
            self.has_news = True
            self._topics.update((gang, Topic.GANG_MEMBER))

    def note_spared(self, victim: PodRecord) -> None:
        if self.listener:
            self.listener.note_node(victim.node)
        if self._lots:
            self.has_news = True
            self._topics.add((Topic.HELD_NODE, victim.node))

    def note_node(self, name: str, before: NodeRecord | None) -> None:
        if self.listener:
            self.listener.note_node(name)
        if self._lots:
            self.has_news = True
            self._nodes_before.setdefault(name, before)
            if (before is None) == (name in self._cluster.nodes.row_of):
                self._topics.add(Topic.NODE_COUNT)

    def note_quota(self, pod: PodRecord) -> None:
        """What it is charged, or where, has changed."""
        if self.listener:
            self.listener.note_quota(pod)

    def note_arrival(self, pod: PodRecord) -> None:
        if self.listener:
            self.listener.note_quota(pod)
        if self._arrivals:
            self.has_news = True
            self._changes.append(Change(Cause.POD_ARRIVED, pod.node, pod))

    # Whom it helps

    def wake(self, now: float) -> None:
        """Queue the foremost of the units that could be helped."""
        if self._changes or self._nodes_before or self._topics:
            self._burst = 1
            self._take_in(now)
        elif self._last_woken and self._last_woken[0].ticket == self._last_woken[1]:
            return
        else:
            self._burst *= 2
        hopes = self._hopes(now)
        woken, is_all = self._foremost(hopes, now) if hopes else ([], True)
        for unit in woken:
            self._requeue(unit, now)
        self.has_news = not is_all and bool(self._lots)
        self._last_woken = (woken[-1], woken[-1].ticket) if self.has_news else None
        if is_all:
            self._openings.clear()

    def _take_in(self, now: float) -> None:
        changes, topics, nodes = self._changes, self._topics, self._nodes_before
        self._changes, self._topics, self._nodes_before = [], set(), {}
        self._moment += 1
        if Topic.NODE_COUNT in topics:
            self._wants.follow_nodes()
        for name, before in nodes.items():
            topics.update(self._take_node(name, before))
        for cause, node, pod, claim in changes:
            if cause is Cause.POD_ARRIVED and pod:
                topics.add(cause)
                self._take_arrival(pod)
            elif cause is Cause.POD_LEFT and pod:
                topics.update((cause, (Topic.HELD_NODE, node)))
                self._take_departure(pod, node)
            else:
                topics.update(cause, [(Topic.CLAIM, claim)])
        self._call(self._everywhere.of(topics))
        for lot in list(self._up_to_date) if nodes else ():
            self._outdate(lot, now)
        due = [lot for topic in topics for lot in self._by_topic.of([topic]) if lot.heeds(topic)]
        for gang, lots in self._blaming.items():
            if not any(pod.held_on or pod.is_withheld for pod in members_of(gang)):
                due += lots
        for lot in due:
            for unit in list(lot.units):
                self._requeue(unit, now)

    def _take_node(self, name: str, before: NodeRecord | None) -> list[Hashable]:
        table = self._cluster.nodes
        row = table.row_of.get(name)
        after = None if row is None else table.records[row]
        topics = _differences(before, after) if before and after else [Topic.NODE_COUNT]
        if row is not None and after:
            self._openings[name] = self._moment
            if not before or before.unschedulable > after.unschedulable or set(before.taints) - set(after.taints):
                self._wants.reopen(row, BY_TAINTS if before else slice(None))
            self._reopen(row, self._on_the_spot.of([*topics, Cause.NODE]))
        return [*topics, Cause.NODE, (Topic.HELD_NODE, name)]

    def _take_arrival(self, pod: PodRecord) -> None:
        for lot in (*self._arrivals.of([Topic.ANY_POD]), *self._arrivals.selecting(pod)):
            wide = (each for each in lot.filters if each.reach is Reach.CLUSTER)
            if lot not in self._called and not _is_member(pod, lot) and any(each.welcomes(pod) for each in wide):
                self._call([lot])

    def _take_departure(self, pod: PodRecord, node: str) -> None:
        self._call(self._noticing(self._everywhere, pod))
        if (row := self._cluster.nodes.row_of.get(node)) is not None:
            self._openings[node] = self._moment
            if pod.has_volumes:
                self._reopen(row, self._noticing(self._on_the_spot, pod))

    def _noticing(self, watchers: Watchers[Lot], pod: PodRecord) -> list[Lot]:
        if not watchers:
            return []
        keys = [Topic.ANY_POD, *(crowd.key for crowd in pod.crowds[1:]), *([WITH_VOLUMES] if pod.has_volumes else ())]
        return [
            lot
            for lot in (*watchers.of(keys), *watchers.selecting(pod))
            if lot not in self._called
            and not _is_member(pod, lot)
            and any(each.reach is Reach.CLUSTER and each.notices(pod) for each in lot.filters)
        ]

    def _call(self, lots: Iterable[Lot]) -> None:
        for lot in lots:
            self._called.setdefault(lot, not lot.gang)

    def _reopen(self, row: int, lots: Sequence[Lot]) -> None:
        if lots:
            self._wants.reopen(row, OTHERWISE, [slot for lot in lots for slot in lot.slots])

    def _outdate(self, lot: Lot, now: float) -> None:
        """The gang may not fit yet, but its message must follow."""
        for unit in self._up_to_date.pop(lot, ()):
            if self._live:
                # While few wait, their messages follow quickly, at about one attempt a second between them.
                delay = min(len(self._lots) + len(lot.units) - 1, _RESTATE_SECONDS)
                self._queue.hasten(unit, max(unit.retry_at, now + delay))
            else:
                self._called[lot] = True

    def _hopes(self, now: float) -> dict[Lot, Indexes | None]:
        """The lots that may be helped, each with the nodes that may do so, or with None if any may."""
        wants, row_of = self._wants, self._cluster.nodes.row_of
        openings = {row_of[node]: moment for node, moment in self._openings.items() if node in row_of}
        hopes: dict[Lot, Indexes | None] = {}
        found = []
        if openings and wants.owners:
            rows, moments = np.array(list(openings), np.intp), np.array(list(openings.values()), float)
            found = list(wants.met_on(rows, moments, self._opened_by_evictions(openings)))
        if not found:
            self._openings.clear()
            return dict.fromkeys(self._called)
        slots, rows, copies = found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))
        names = self._cluster.nodes.names
        self._openings = {names[row]: openings[row] for row in set(rows.tolist())}
        wants.missing[:] = (wants.missing - np.bincount(slots, copies, len(wants.missing))).clip(0)
        order = slots.argsort(kind="stable")
        slots, rows = slots[order], rows[order]
        starts = [0, *((slots[1:] != slots[:-1]).nonzero()[0] + 1).tolist()]
        for slot, start, end in zip(slots[starts].tolist(), starts, [*starts[1:], None], strict=True):
            if (lot := wants.owners[slot]).gang:
                self._outdate(lot, now)
                if wants.missing[slot]:
                    wants.since[slot] = self._moment
                    continue
            known = hopes.get(lot)
            hopes[lot] = rows[start:end] if known is None else np.union1d(known, rows[start:end])
        return hopes | dict.fromkeys(self._called)

    def _opened_by_evictions(self, rows: Iterable[int]) -> dict[int, list[int]]:
        """By row, the wants to which the node may be closed only by pods that they could evict."""
        cluster, opened = self._cluster, dict[int, list[int]]()
        highest = self._wants.highest_below
        if (self._everywhere or self._on_the_spot) and cluster.placed.any_below(highest):
            for row in rows:
                lower = (pod for pod in cluster.pods_on(cluster.nodes.names[row]) if pod.priority < highest)
                for pod in lower:
                    lots = self._noticing(self._everywhere, pod)
                    lots += self._noticing(self._on_the_spot, pod) if pod.has_volumes else ()
                    for lot in lots:
                        if lot.may_preempt and not lot.gang and next(iter(lot.units)).pods[0].priority > pod.priority:
                            opened.setdefault(row, []).extend(lot.slots)
        return opened

    def _foremost(self, hopes: dict[Lot, Indexes | None], now: float) -> tuple[list[Unit], bool]:
        """As many of the helped units as may go now, and whether that is all of them."""
        if (line := self._line) is None:
            return [unit for lot, rows in hopes.items() if self._is_helped(lot, rows, now) for unit in lot.units], True
        rested_at, loans = now if self._live else inf, self._loans()

        def place_in_queue(unit: Unit) -> tuple[bool, tuple[float, ...]]:
            return self._live and not _goes_at_once(unit, now), line.place_of(unit)

        woken: list[Unit] = []
        is_all = True
        heads = {lot: line.foremost(lot.units, lot.number, self._burst + 1, inf, rested_at) for lot in hopes}
        for first, _, lot in sorted((min(map(place_in_queue, heads[lot])), n, lot) for n, lot in enumerate(hopes)):
            if len(woken) == self._burst and first > place_in_queue(woken[-1]):
                return woken, False
            moment, futile = lot.futile_for
            has_failed = moment == self._moment and lot not in self._called
            helped = heads[lot] if not has_failed and self._could_gain(lot, hopes[lot]) else []
            for loan in (each for each in loans if not has_failed or each.window < futile):
                if not helped and (
                    short := line.foremost(lot.units, lot.number, self._burst + 1, loan.window, rested_at)
                ):
                    helped = short if self._could_gain(lot, hopes[lot], loan.lenders) else []
            if not helped and self._give_up(lot, hopes[lot], now):
                helped = heads[lot]
            is_all &= len(woken) + len(helped) <= self._burst
            woken = nsmallest(self._burst, [*woken, *helped], key=place_in_queue)
        return woken, is_all

    def _is_helped(self, lot: Lot, rows: Indexes | None, now: float) -> bool:
        return self._could_gain(lot, rows) or self._give_up(lot, rows, now)

    def _could_gain(self, lot: Lot, rows: Indexes | None, lenders: frozenset[Holder] = frozenset()) -> bool:
        self._cluster.lent = lenders
        try:
            if self._called.get(lot) or lot.is_helped(rows):
                return True
            return self._restates and rows is not None and lot.is_misinformed(rows)
        except Exception:
            return True  # The attempt will meet it too, and report it on the pod.
        finally:
            self._cluster.lent = frozenset()

    def _give_up(self, lot: Lot, rows: Indexes | None, now: float) -> bool:
        """Note that these changes were of no help. Returns whether it is to be tried all the same."""
        try:
            if lot.gang:
                self._unfile_wants(lot)
                self._file_wants(lot)
            elif rows is not None:
                self._wants.close(lot.slots[0], rows, lot.still_closed(rows))
        except Exception:
            return True
        self._wants.since[lot.slots] = self._moment
        self._called.pop(lot, None)
        self._outdate(lot, now)
        return lot in self._called

    def _requeue(self, unit: Unit, now: float) -> None:
        self.remove(unit)
        if not self._restates or _goes_at_once(unit, now):
            self._queue.move(unit, Stage.ACTIVE)
        else:
            self._queue.wake(unit)


def _goes_at_once(unit: Unit, now: float) -> bool:
    """Victims have gone for a nominated pod: any delay would let others spoil what they made room for."""
    return unit.retry_at <= now or any(pod.hold for pod in unit.pods)


def _is_member(pod: PodRecord, lot: Lot) -> bool:
    """A gang hears of its own members by another way, and its own holds are no news."""
    return lot.gang is not None and pod.gang is lot.gang


def _sees_other_nodes(each: Filter) -> bool:
    return each.reach is Reach.CLUSTER and not each.judges_nodes_apart


def _interests(filters: Iterable[Filter]) -> tuple[list[Hashable], list[PodMatcher]]:
    topics: list[Hashable] = []
    matchers: list[PodMatcher] = []
    for each in filters:
        if (interest := each.interest()) is None:
            topics += [Topic.ANY_POD, Cause.NODE]
            continue
        matchers += interest.pods
        topics += [Topic.NODE_COUNT, *interest.crowds, *([Topic.TAINTS] if interest.taints else ())]
        topics += [Topic.LABEL] if interest.labels is None else [(Topic.LABEL, key) for key in interest.labels]
    return topics, matchers


def _differences(before: NodeRecord, after: NodeRecord) -> list[Hashable]:
    keys = {key for key, _ in before.labels.items() ^ after.labels.items()}
    topics: list[Hashable] = [Topic.LABEL, *((Topic.LABEL, key) for key in keys)] if keys else []
    return topics if before.taints == after.taints else [*topics, Topic.TAINTS]
