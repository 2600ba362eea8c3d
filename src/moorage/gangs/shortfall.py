"""How far a waiting gang is from fitting, by counts alone, so that it is searched for only when that could succeed."""

from collections.abc import Hashable

import numpy as np

from moorage.framework.filters import Reach
from moorage.framework.judge import Judge
from moorage.gangs.counting import by_domain
from moorage.gangs.ladder import ladder
from moorage.gangs.placement import GangPlacer
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.pods import NOWHERE
from moorage.state.topology import Level


class Shortfall:
    """Room is never counted too low. So holds are left out, which a gang may own or borrow."""

    def __init__(self, placement: GangPlacer, below: float, *, awaits_victims: bool, needs_only_one: bool) -> None:
        """The room of pods of a priority `below` that counts as free."""
        self.below, self.awaits_victims = below, awaits_victims
        self._cluster, self._profile, _ = placement.context
        self._gang, self._spec, self._samples = placement.gang, placement.spec, placement.roles.samples
        demands = placement.demands
        self.is_anchored = bool(demands.placed)
        self.is_pooled = needs_only_one or len(placement.needed) < len(demands.batches)
        """There is a choice of pods, so all that is known is how many of any role it takes."""
        if self.is_pooled:
            lacking = self._spec.minimum - self._gang.quorum(demands.placed).total
            self._counts = np.array([1 if needs_only_one else max(1, lacking)])
        else:
            self._counts = np.bincount([placement.roles.role_of[pod] for pod in demands.pods])
        self._allowed: list[tuple[Level, Mask]] = []

    def judges(self) -> list[Judge]:
        return [self._profile.judge(pod) for pod in self._samples]

    def likeness(self) -> Hashable | None:
        """Gangs that have the same are helped by the same changes. None if it has circumstances of its own."""
        is_plain = not (self.is_anchored or self.is_pooled or self.awaits_victims)
        if not is_plain or any(pod.allocates or pod.hold for pod in self._gang.seats):
            return None
        if any(judge.wide_filters for judge in self.judges()):
            return None
        shapes = tuple(map(self._cluster.shapes.of, self._samples))
        return self._profile, shapes, self._counts.tobytes(), repr(self._spec), self.below

    def count(self) -> Numbers:
        """By role, for how many more pods there must be room before any domain holds them all."""
        rooms = np.array([self._room(judge) for judge in self.judges()])
        counted = rooms.sum(0, keepdims=True) if self.is_pooled else rooms
        anchors = [pod.row for pod in self._gang.placed if pod.row != NOWHERE]
        most, self._allowed = np.zeros(len(counted)), []
        for level in reversed(ladder(self._cluster, self._spec.confinement, self._spec.shared_label, anchors)):
            totals = by_domain(level, counted)
            if anchors:
                totals = totals * (np.arange(level.domains.size) == level.domain_of(anchors))
            most = np.maximum(most, totals.max(1, initial=0))
            self._allowed.append((level, np.append((totals >= self._counts[:, None]).all(0), False)))
        missing: Numbers = np.broadcast_to(np.maximum(self._counts - most, 0), len(rooms))
        return missing

    def allows_domain_of(self, rows: Indexes | None) -> bool:
        """Whether, at the last count, a domain with one of these nodes, or with any, had room for every role."""
        return any(
            (allowed if rows is None else allowed[level.domains.ids[rows]]).any() for level, allowed in self._allowed
        )

    def fits_beside_reservations(self) -> bool:
        """Whether counts still allow a domain when the held room is not its to take. True where that is in doubt."""
        cluster = self._cluster
        may_evict = self.below > -np.inf and cluster.placed.any_below(int(self.below))
        if not cluster.reserved_for or self.is_anchored or self.is_pooled or may_evict:
            return True
        rooms = np.array([judge.room(judge.everywhere, self._samples).copies for judge in self.judges()])
        np.minimum(rooms, self._counts.sum(), out=rooms)
        return any((by_domain(level, rooms) >= self._counts[:, None]).all(0).any() for level, _ in self._allowed)

    def _room(self, judge: Judge) -> Numbers:
        cluster, rows = self._cluster, judge.everywhere
        copies = np.full(rows.stop, 0.0 if judge.refusal else self._counts.sum(), float)
        if self.below > -np.inf and cluster.placed.any_below(int(self.below)):
            needs = {} if cluster.resources.has_widened else judge.needs
            evictable = cluster.placed.bands_below(int(self.below), rows.stop, needs).total
            for name, amount in needs.items():
                reach = cluster.resources.of(name).free[rows] + evictable[name][-1]
                np.minimum(copies, np.floor(reach.clip(0) / amount), out=copies)
            copies[~judge.could_ever_pass()] = 0
            return copies
        for each in judge.filters:
            room = each.room_with_help(rows) if each.reach is Reach.CLUSTER else each.room(rows)
            np.minimum(copies, room.copies, out=copies)
        return copies
