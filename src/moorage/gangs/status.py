"""Where a gang stands, for plans, metrics and the objects that report on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from moorage.api.gangs.model import GangKey, GangSpec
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
    level: str | None
    """What that domain is called."""


def status_of(cluster: Cluster, gang: Gang) -> GangStatus:
    placed, spec = gang.placed, gang.spec
    pending = sum(not pod.node and not pod.is_expected for pod in gang.seats)
    tier, domain, noun, violation = None, None, None, ""
    if rows := [pod.row for pod in placed if pod.row != NOWHERE]:
        tier, noun, domain = whereabouts(cluster, rows, spec)
        allowed = ladder(cluster, spec.confinement, spec.shared_label, ()) if spec else []
        if allowed and not cluster.topology.problem and all(each.domain_of(rows) is None for each in allowed):
            violation = f"runs at tier {tier}, but must be within one {allowed[-1].noun}; nothing is moved"
    is_whole = spec is not None and not gang.quorum(placed).lack()
    message = gang.message if pending or not is_whole else ""
    counts = len(placed), pending, len(gang.succeeded)
    return GangStatus(gang.key, is_whole, *counts, tier, domain, message, violation, noun)


def whereabouts(cluster: Cluster, rows: Sequence[int], spec: GangSpec | None) -> tuple[int, str, str]:
    """The tier, noun and title of the narrowest domain with these nodes. Of equals, the level that the gang names."""
    topology = cluster.topology
    level, domain = topology.enclosing(rows)
    tier, named = level.tier, []
    if spec and tier:
        named += [topology.of_label(spec.shared_label)] if spec.shared_label else []
        named += [topology.named(spec.confinement.level)] if spec.confinement and spec.confinement.level else []
    for own in named:
        number = own.domain_of(rows)
        if number is None or own.name in (level.name, *level.labels) or (own.tier > tier and own in topology.levels):
            continue
        if np.count_nonzero(own.domains.ids == number) <= np.count_nonzero(level.domains.ids == domain):
            level, domain = own, number
    return tier, level.noun_of(domain), level.title(domain)
