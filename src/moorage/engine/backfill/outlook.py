"""When waiting work is expected to start, for an explanation. It needs no engine in which time passes."""

from math import inf
from typing import NamedTuple

from moorage.engine.backfill.forecast import Seeker, ready_at, soonest_room
from moorage.engine.backfill.reservations import viewpoint_of
from moorage.engine.units import Unit
from moorage.state.cluster import Cluster


class ExpectedStart(NamedTuple):
    at: float
    """A Unix time."""
    nodes: list[str]
    is_reserved: bool
    """If so it starts by then, unless a pod in its way overruns. If not, work ahead of it may take that room first."""


def reserved_start(cluster: Cluster, unit: Unit, now: float) -> ExpectedStart | None:
    viewpoint, nodes = viewpoint_of(unit, now), sorted({pod.held_on for pod in unit.pods if pod.held_on})
    moment = max(ready_at(cluster, node, viewpoint) for node in nodes)
    return ExpectedStart(moment, nodes, True) if moment < inf else None


def earliest_start(cluster: Cluster, unit: Unit, seeker: Seeker, now: float) -> ExpectedStart | None:
    room = soonest_room(cluster, seeker, viewpoint_of(unit, now))
    return room and ExpectedStart(room.at, sorted(set(room.nodes.values())), False)
