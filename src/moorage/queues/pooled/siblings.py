"""The shares of one queue's children, worked out again only when a change of demand could move them."""

from collections.abc import Callable, Sequence

import numpy as np

from moorage.state.arrays import Numbers
from moorage.state.queues.tree import Queue

Divider = Callable[[float, Numbers, Numbers], Numbers]
"""From the total, each child's demand and whether it has any work, to each child's share."""


class _Division:
    def __init__(self, divider: Divider, demands: Numbers) -> None:
        self.divider, self.demands = divider, demands
        self.total = 0.0
        self.shares: Numbers | None = None


class Siblings:
    """Good until the tree is linked anew."""

    def __init__(self, parent: Queue, children: Sequence[Queue], divider_of: Callable[[str], Divider]) -> None:
        self._parent, self._children, self._divider_of = parent, children, divider_of
        self._places = {child: place for place, child in enumerate(children)}
        self._have_work = np.array([bool(child.works) for child in children])
        self._divisions: dict[str, _Division] = {}
        parent.stirred.clear()

    def share(self, child: Queue, resource: str, total: float) -> float:
        if self._parent.stirred:
            self._catch_up()
        if (division := self._divisions.get(resource)) is None:
            demands = np.array([each.demand.get(resource, 0) for each in self._children], float)
            division = self._divisions[resource] = _Division(self._divider_of(resource), demands)
        if division.shares is None or division.total != total:
            division.total, division.shares = total, division.divider(total, division.demands, self._have_work)
        return float(division.shares[self._places[child]])

    def _catch_up(self) -> None:
        for child in self._parent.stirred:
            place = self._places[child]
            is_turned = self._have_work[place] != bool(child.works)
            self._have_work[place] = bool(child.works)
            for resource, division in self._divisions.items():
                before, after = division.demands[place], child.demand.get(resource, 0)
                division.demands[place] = after
                # It makes no difference by how much a queue asks for more than it gets. The 1 is for rounding.
                if division.shares is not None and (
                    is_turned or (before != after and min(before, after) <= division.shares[place] + 1)
                ):
                    division.shares = None
        self._parent.stirred.clear()
