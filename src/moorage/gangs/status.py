"""Where a gang stands, for plans, metrics and the objects that report on it."""

from typing import NamedTuple

from moorage.api.gangs.model import GangKey
from moorage.gangs.ladder import ladder
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, Gang


class GangStatus(NamedTuple):
    key: GangKey
    is_whole: bool
    """Enough members have a node, or have succeeded."""
    placed: int
    pending: int
    succeeded: int
    tier: int | None
    domain: str | None
    """The narrowest that holds every placed member; "" for the whole cluster."""
    message: str
    """Why its pending members wait."""
    violation: str
    """How its placed members break its hard topology, which must have changed since they were placed."""


def status_of(cluster: Cluster, gang: Gang) -> GangStatus:
    placed, spec = gang.placed, gang.spec
    pending = sum(not pod.node and not pod.is_expected for pod in gang.seats)
    tier, domain, violation = None, None, ""
    if rows := [pod.row for pod in placed if pod.row != NOWHERE]:
        level, number = cluster.topology.enclosing(rows)
        tier, domain = level.tier, level.title(number)
        allowed = ladder(cluster, spec.confinement, spec.shared_label, ()) if spec else []
        if allowed and not cluster.topology.problem and all(each.domain_of(rows) is None for each in allowed):
            violation = f"runs at tier {tier}, but must be within one {allowed[-1].noun}; nothing is moved"
    is_whole = spec is not None and not gang.quorum(placed).lack()
    message = gang.message if pending or not is_whole else ""
    return GangStatus(gang.key, is_whole, len(placed), pending, len(gang.succeeded), tier, domain, message, violation)
