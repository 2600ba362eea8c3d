"""The status of the Cluster objects."""

import math
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from moorage.api.documents import Document
from moorage.api.quantity import GIBIBYTE, NO_RESOURCES
from moorage.fleet.control.health import BLACKOUT
from moorage.fleet.control.hub_view import CLUSTER
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.placements import merge_patch
from moorage.fleet.control.standing import conditions_of
from moorage.fleet.control.writes import HUB, Note, Write
from moorage.fleet.decide.stock import storage_amounts
from moorage.fleet.formats.status import ClusterCondition, ClusterStatus, Quantities
from moorage.state.cluster import Cluster

_PERIOD_SECONDS = 2
"""So that the status does not follow every pod."""


class Measured(NamedTuple):
    nodes: int | None = None
    resources: Mapping[str, Quantities] = {}


Measure = Callable[[Cluster], Measured]


class _Measurement(NamedTuple):
    measured: Measured
    changes: int
    good_until: float
    stated: Mapping[str, int] = {}


class ClusterReporter:
    def __init__(self, observed: Observed, measure: Measure) -> None:
        self._observed, self._measure = observed, measure
        self._last: dict[str, _Measurement] = {}
        self._has_older_crd = False
        """It refuses NoNodes as a health, so only the condition says it."""

    def writes(self, now: float) -> Iterator[Write]:
        observed = self._observed
        self._last = {name: each for name, each in self._last.items() if observed.healths.is_reachable(name)}
        for name, cluster in observed.hub.clusters.items():
            is_unclear = observed.healths.is_connecting(name, now) or observed.healths.has_just_answered(name, now)
            if (HUB, cluster.ref) not in observed.pending and not is_unclear:
                write = self._write(cluster, now)
                if write and observed.pending.due_at(write) <= now:
                    yield write

    def _write(self, cluster: Document, now: float) -> Write | None:
        name, healths, before = cluster.ref.name, self._observed.healths, cluster.body.get("status") or {}
        health, message = self._observed.shown_health(name)
        if health == "Unreachable" and healths.is_blackout:
            message = f"{message}; {BLACKOUT}"
        earlier = next(iter(cluster.read("status", ClusterStatus).conditions), None)
        since = earlier.last_transition_time if earlier and earlier.reason == health else None
        ready = "True" if health == "Ready" else "False" if health in ("Returning", "NoNodes", "Left") else "Unknown"
        condition = ClusterCondition("Ready", ready, health, message, since or datetime.fromtimestamp(int(now), UTC))  # type: ignore[arg-type]
        nodes, resources = self._measured(name, now)
        if "Unsupported value" in self._observed.pending.problem((HUB, cluster.ref)):
            self._has_older_crd = True
        shown = None if health in ("NoNodes", "Left") and self._has_older_crd else health
        status = ClusterStatus(
            shown, message, (condition, *conditions_of(cluster, self._observed, now)), nodes, dict(resources)
        )
        if not (change := merge_patch(before, msgspec.json.decode(msgspec.json.encode(status)))):
            return None
        is_news = shown != before.get("health") or (BLACKOUT in message and BLACKOUT not in before.get("message", ""))
        is_news |= name in healths.twins and message != before.get("message")
        notes = (
            (Note(health, message or "it answers", is_warning=health not in ("Ready", "Returning", "Left")),)
            if is_news
            else ()
        )
        return Write(HUB, "patch status", CLUSTER.api_version, cluster.ref, {"status": change}, notes)

    def _measured(self, name: str, now: float) -> Measured:
        """Of a member that cannot be seen, nothing is known."""
        if not self._observed.healths.is_reachable(name):
            return Measured()
        view, last = self._observed.members[name], self._last.get(name, _Measurement(Measured(), -1, -math.inf))
        stated = site.storage if (site := self._observed.hub.sites.get(name)) else NO_RESOURCES
        if (view.changes, stated) != (last.changes, last.stated) and now >= last.good_until:
            measured = self._measure(view.engine.cluster)
            storage = {key: _quantities(*each) for key, each in storage_amounts(view.engine.cluster, stated).items()}
            measured = measured._replace(resources={**measured.resources, **storage})
            last = self._last[name] = _Measurement(measured, view.changes, now + _PERIOD_SECONDS, stated)
        return last.measured


def _quantities(used: int, free: int | None) -> Quantities:
    """Rounded, because a driver's report changes with every file that is written."""
    amounts = None if free is None else used + free, used, free
    return Quantities(
        *("unknown" if each is None else f"{each / GIBIBYTE:.1f}".removesuffix(".0") + "Gi" for each in amounts)
    )
