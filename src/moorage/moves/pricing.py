"""Lower bounds on what it costs to make room for waiting pods: on each node, and so in each domain."""

from collections.abc import Hashable, Iterator
from functools import cached_property, partial
from math import inf, prod
from operator import add
from typing import NamedTuple

import numpy as np

from moorage.api.node import HOSTNAME
from moorage.gangs.roles import Roles
from moorage.gangs.search import Part
from moorage.moves.bounds import MOVE
from moorage.moves.clearing import Clearing, Party
from moorage.moves.covers import Option, covers, rough_floors
from moorage.moves.estimates import Estimates, closely_for, roughly_for, shares_of
from moorage.moves.seating import Load, Seating
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.pods import PodRecord

_MOST_CELLS, _MOST_MIXTURES, _MOST_LOADS = 20_000_000, 1024, 256
_EFFORT, _LEAST_EFFORT = 250_000, 64
"""In pods times loads, for all nodes together and for each. A node that would take more is priced roughly."""
_ROUNDING = 1e-6


class Haste(NamedTuple):
    """The limits of a search during which no pod is placed."""

    moves: float = inf
    """No answer with more is of use."""
    nodes: int = 150
    """About so many are priced, and some more for a large gang: the most promising that could take a pod."""


class Domain(NamedTuple):
    rows: Indexes
    floor: float
    seating: Seating | None
    """None if the table would be too large."""


class Pricing:
    """Make it while none of the waiting pods is placed."""

    def __init__(self, clearing: Clearing, roles: Roles, within: Mask, haste: Haste | None = None) -> None:
        self.roles = roles
        self.suits = np.array([judge.could_ever_pass() & within for judge in roles.judges])
        """[role, node]"""
        self.is_cut_short = False
        """Some node could take more loads than were priced, or was passed over."""
        self._clearing, self._cluster, self._conflicts = clearing, clearing.scene.cluster, roles.conflicts
        self._is_solitary = list(map(_repels_itself, roles.samples))
        self._effort = max(_LEAST_EFFORT, _EFFORT // (1 + int(self.suits.any(0).sum())))
        self._haste = haste
        self._costs: dict[Hashable, dict[Load, float]] = {}

    def domains(self, part: Part, rows: Indexes, *, wary: bool = False) -> list[Domain]:
        """Those among these nodes that might hold it, the cheapest first."""
        by_role = self.roles.split(part.pods)
        if len(rows) > self._ration(by_role):
            priced = list(self._most_promising(part, by_role, rows, wary))
        else:
            priced = [self._priced(by_role, each, wary) for each in self._widest_domains(part, rows)]
        return sorted((each for each in priced if each.floor < inf), key=lambda each: each.floor)

    def of_one(self, role: int, row: int, *, wary: bool) -> float:
        return self._costs_on((role,), (1,), wary, row).get((1,), inf)

    def shortlist(self, by_role: dict[int, Party], rows: Indexes, *, wary: bool) -> Indexes:
        """Those of the nodes that are worth pricing for these pods, in the order given."""
        if len(rows) <= (ration := self._ration(by_role)):
            return rows
        self.is_cut_short, chosen = True, np.zeros(len(rows), bool)
        price = partial(self._costs_on, tuple(by_role), tuple(map(len, by_role.values())), wary)
        for role, pods in by_role.items():
            shares, left = shares_of(self._fewest_moves(role, len(pods), rows, wary)), ration / len(by_role)
            order = np.lexsort([-(shares == shares[:, :1]).sum(1), shares[:, 0]])
            for at in order[np.isfinite(shares[order, 0])].tolist():
                if price(rows.item(at)):
                    chosen[at] = True
                    if (left := left - 1) < -len(pods):
                        break
        listed: Indexes = rows[chosen]
        return listed

    def _ration(self, by_role: dict[int, Party]) -> float:
        return self._haste.nodes + sum(map(len, by_role.values())) if self._haste else inf

    @cached_property
    def _estimates(self) -> Estimates:
        return Estimates(self._cluster, self.roles.resources, self._haste.moves if self._haste else inf)

    def _fewest_moves(self, role: int, count: int, rows: Indexes, wary: bool) -> Numbers:
        count = 1 if self._is_solitary[role] else count
        moves = self._estimates.of_each(self.roles.needs[role], count, rows, wary=wary)
        moves[~self.suits[role, rows]] = inf
        return moves

    def _most_promising(self, part: Part, by_role: dict[int, Party], rows: Indexes, wary: bool) -> Iterator[Domain]:
        """Domains are priced in the order of their estimates. Those that turn out to be of no use are not counted."""
        assert self._haste
        self.is_cut_short, left, most = True, self._ration(by_role), self._haste.moves
        places = np.zeros(len(self._cluster.nodes), np.intp)
        places[rows] = np.arange(len(rows))
        tables = [(self._fewest_moves(role, len(pods), rows, wary), len(pods)) for role, pods in by_role.items()]
        domains = list(self._widest_domains(part, rows))
        estimates = [max(roughly_for(moves[places[each]], count) for moves, count in tables) for each in domains]
        for estimate, domain in sorted(zip(estimates, domains, strict=True), key=lambda pair: pair[0]):
            if estimate >= most + 1 - _ROUNDING or left <= 0:
                return
            is_wide = len(domain) > self._ration(by_role)
            if not is_wide and any(closely_for(moves[places[domain]], count) > most for moves, count in tables):
                continue
            if is_wide and part.children and not part.may_dissolve:
                # Its subgroups need nodes that lie together, so each makes its own shortlist.
                priced = Domain(domain, max(0, estimate - _ROUNDING) * MOVE, None)
            else:
                priced = self._priced(by_role, self.shortlist(by_role, domain, wary=wary), wary)
            if priced.floor < (most + 1) * MOVE:
                left -= len(priced.rows)
                yield priced

    def _widest_domains(self, part: Part, rows: Indexes) -> Iterator[Indexes]:
        """A narrower one matters only where it has nodes that are in none of those."""
        covered = np.zeros(len(self._cluster.nodes), bool)
        for level in reversed(part.levels):
            ids = level.domains.ids[rows]
            for domain in dict.fromkeys(ids[~covered[rows]].tolist()):
                if domain != level.domains.size and (not part.anchors or domain == level.domain_of(part.anchors)):
                    yield rows[ids == domain]
            covered |= ~level.domains.missing

    def _priced(self, by_role: dict[int, Party], rows: Indexes, wary: bool) -> Domain:
        roles, counts = tuple(by_role), tuple(map(len, by_role.values()))
        states = prod(count + 1 for count in counts)
        if len(roles) > 1 and ((states > _MOST_MIXTURES and len(roles) > 2) or states * len(rows) > _MOST_CELLS):
            return Domain(rows, max(self._priced({role: by_role[role]}, rows, wary).floor for role in roles), None)
        if states * len(rows) > _MOST_CELLS:
            return Domain(rows, 0, None)
        seating = Seating(rows, counts, partial(self._costs_on, roles, counts, wary))
        return Domain(rows, seating.floor, seating)

    def _costs_on(self, roles: tuple[int, ...], counts: Load, wary: bool, row: int) -> dict[Load, float]:
        cluster = self._cluster
        key = roles, counts, row, wary, frozenset(cluster.pods_on(cluster.nodes.names[row]))
        if (costs := self._costs.get(key)) is None:
            costs = self._costs[key] = dict(self._price_loads(roles, counts, wary, row))
        return costs

    def _price_loads(self, roles: tuple[int, ...], counts: Load, wary: bool, row: int) -> Iterator[tuple[Load, float]]:
        names, needs = self.roles.resources, self.roles.needs[list(roles)].tolist()
        options = list(map(self._shared, self._clearing.options_on(row, names, wary=wary)))
        free = [self._cluster.resources.of(name).free.item(row) for name in names]
        freed = [sum(amounts) for amounts in zip(free, *(each.frees for each in options), strict=True)]
        loads: list[tuple[Load, list[float]]] = [((), [0.0] * len(names))]
        for role, count, own in zip(roles, counts, needs, strict=True):
            most = (1 if self._is_solitary[role] else count) if self.suits[role, row] else 0
            loads = [each for load, wanted in loads for each in _with_more(load, wanted, own, most, freed)]
            if len(loads) > _MOST_LOADS:
                self.is_cut_short, loads = True, loads[:_MOST_LOADS]
        loads = [(load, wanted) for load, wanted in loads[1:] if self._may_share(roles, load)]
        shortages = [[a and a - b for a, b in zip(wanted, free, strict=True)] for _, wanted in loads]
        if len(options) * len(loads) <= self._effort:
            costs = [next(covers(options, shortage)).floor for shortage in shortages]
        else:
            costs = rough_floors(options, np.array(shortages).reshape(len(loads), len(names))).tolist()
        return zip((load for load, _ in loads), costs, strict=True)

    def _may_share(self, roles: tuple[int, ...], load: Load) -> bool:
        """Whether their own ports and anti-affinity let these pods be on one node."""
        present = {role for role, count in zip(roles, load, strict=True) if count}
        return not any(self._conflicts[role] & present for role in present)

    def _shared(self, option: Option) -> Option:
        """A gang that leaves frees several nodes at once, so each is priced at no more than its part."""
        if option.pod.gang is None:
            return option
        nodes = len({pod.node for pod in self._clearing.scene.party(option.pod)})
        return option._replace(cost=option.cost / min(nodes, len(self._clearing.guests)))


def _with_more(
    load: Load, wanted: list[float], needs: list[float], most: int, room: list[float]
) -> Iterator[tuple[Load, list[float]]]:
    """The load with each number of one more role's pods that the room allows, and what it then wants."""
    for count in range(most + 1):
        if count and not all(a <= b for a, b, need in zip(wanted, room, needs, strict=True) if need):
            return
        yield (*load, count), wanted
        wanted = list(map(add, wanted, needs))


def _repels_itself(pod: PodRecord) -> bool:
    required = [term for term in pod.traits.terms if term.repels and not term.weight and term.topology_key == HOSTNAME]
    is_own = (term.matcher.matches(pod.namespace, {}, pod.label_group.labels) for term in required)
    return bool(pod.traits.ports) or any(is_own)
