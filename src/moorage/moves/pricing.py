"""Lower bounds on what it costs to make room for waiting pods: on each node, and so in each domain."""

from collections.abc import Hashable, Iterator
from functools import partial
from itertools import islice, product
from math import inf, prod
from operator import mul

import numpy as np

from moorage.api.node import HOSTNAME
from moorage.gangs.roles import Roles
from moorage.gangs.search import Part
from moorage.moves.clearing import Clearing, Party
from moorage.moves.covers import Option, covers
from moorage.moves.seating import Load, Seating
from moorage.state.arrays import Indexes, Mask

_MOST_CELLS, _MOST_LOADS = 20_000_000, 256


class Pricing:
    """Make it while none of the waiting pods is placed."""

    def __init__(self, clearing: Clearing, roles: Roles, within: Mask) -> None:
        self.roles = roles
        self.suits = np.array([judge.could_ever_pass() & within for judge in roles.judges])
        """[role, node]"""
        self.is_cut_short = False
        """Some node could take more loads than were priced."""
        self._clearing, self._cluster, self._conflicts = clearing, clearing.scene.cluster, roles.conflicts
        self._costs: dict[Hashable, dict[Load, float]] = {}

    def domains(self, part: Part, rows: Indexes, *, wary: bool = False) -> list[tuple[Indexes, Seating | None]]:
        """Those among these nodes that might hold it, the cheapest first."""
        by_role = self.roles.split(part.pods)
        priced = [(each, self._seating(by_role, each, wary)) for each in self._widest_domains(part, rows)]
        possible = [(each, seating) for each, seating in priced if not seating or seating.floor < inf]
        return sorted(possible, key=lambda pair: pair[1].floor if pair[1] else 0)

    def of_one(self, role: int, row: int, *, wary: bool) -> float:
        return self._costs_on((role,), (1,), wary, row).get((1,), inf)

    def _widest_domains(self, part: Part, rows: Indexes) -> Iterator[Indexes]:
        """A narrower one matters only where it has nodes that are in none of those."""
        covered = np.zeros(len(self._cluster.nodes), bool)
        for level in reversed(part.levels):
            ids = level.domains.ids[rows]
            for domain in dict.fromkeys(ids[~covered[rows]].tolist()):
                if domain != level.domains.size and (not part.anchors or domain == level.domain_of(part.anchors)):
                    yield rows[ids == domain]
            covered |= ~level.domains.missing

    def _seating(self, by_role: dict[int, Party], rows: Indexes, wary: bool) -> Seating | None:
        """None if the table would be too large."""
        roles, counts = tuple(by_role), tuple(map(len, by_role.values()))
        states = prod(count + 1 for count in counts)
        if states * (len(rows) + 1) > _MOST_CELLS or (len(roles) > 1 and states > _MOST_LOADS**2):
            return None
        return Seating(rows, counts, partial(self._costs_on, roles, counts, wary))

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
        most = [
            int(min([count, *(room // need for room, need in zip(freed, own, strict=True) if need)]))
            if self.suits[role, row]
            else 0
            for role, count, own in zip(roles, counts, needs, strict=True)
        ]
        loads = list(islice(product(*(range(max(each, 0) + 1) for each in most)), 1, _MOST_LOADS + 1))
        if len(loads) == _MOST_LOADS:
            self.is_cut_short = True
        for load in loads:
            wanted = [sum(map(mul, column, load)) for column in zip(*needs, strict=True)]
            shortage = [amount and amount - room for amount, room in zip(wanted, free, strict=True)]
            cost = next(covers(options, shortage)).floor
            if cost < inf and self._may_share(roles, load):
                yield load, cost

    def _may_share(self, roles: tuple[int, ...], load: Load) -> bool:
        """Whether their own ports and anti-affinity let these pods be on one node."""
        present = {role: count for role, count in zip(roles, load, strict=True) if count}
        if any(count > 1 and self._repels_itself(role) for role, count in present.items()):
            return False
        return not any(self._conflicts[role] & present.keys() for role in present)

    def _repels_itself(self, role: int) -> bool:
        pod = self.roles.samples[role]
        return bool(pod.traits.ports) or any(
            term.repels
            and not term.weight
            and term.topology_key == HOSTNAME
            and term.matcher.matches(pod.namespace, {}, pod.label_group.labels)
            for term in pod.traits.terms
        )

    def _shared(self, option: Option) -> Option:
        """A gang that leaves frees several nodes at once, so each is priced at no more than its part."""
        if option.pod.gang is None:
            return option
        nodes = len({pod.node for pod in self._clearing.scene.party(option.pod)})
        return option._replace(cost=option.cost / min(nodes, len(self._clearing.guests)))
