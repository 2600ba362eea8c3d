"""From Prometheus's answers to the demand, latencies and total of a policy, for `plan`, `apply` and `run` alike."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from moorage.api.errors import InputError
from moorage.fleet.decide.readings import Reading
from moorage.fleet.decide.sites import Sites
from moorage.fleet.decide.workloads import Workload
from moorage.fleet.formats.measured import Believed, DemandQuery, LatencyQuery, Total
from moorage.fleet.formats.model import Policy, Site

Read = Callable[[str, Mapping[str, Collection[str]]], Reading]
"""As `Readings.read`, at the present time."""
Pair = tuple[str, str]
"""A place and a cluster."""
Key = TypeVar("Key")
_LEAST_FRACTION = 0.001
"""A place that is quiet now keeps its route, and the latency SLO still holds for it."""
_LARGEST_VALUE = 1e12


class Sample(NamedTuple, Generic[Key]):
    """Whole, or else empty and with a problem."""

    values: Mapping[Key, float]
    asked_at: float
    problem: str = ""
    is_awaited: bool = False


def demand_sample(policy: Policy, query: DemandQuery, read: Read) -> Sample[str]:
    reading = read(query.query, {query.label: policy.demand.keys()})
    found, problem = _by_labels(reading, query.label)
    if not problem and (missing := sorted(place for place in policy.demand if (place,) not in found)):
        problem = f"there is no series with {query.label}={missing[0]!r}"
    values = {} if problem else {place: found[place,] for place in policy.demand}
    return Sample(values, reading.asked_at, problem and f"spec.measured.demand: {problem}", reading.is_awaited)


def latency_sample(policy: Policy, query: LatencyQuery, targets: Sequence[Site], read: Read) -> Sample[Pair]:
    """In milliseconds. Only a place's way to itself may be left out."""
    ends = {name for site in targets for name in (site.name, site.region) if name}
    reading = read(query.query, {query.from_label: policy.demand.keys(), query.to_label: ends})
    found, problem = _by_labels(reading, query.from_label, query.to_label)
    values, scale = {}, 1000 if query.unit == "Seconds" else 1
    for place, site in ((place, site) for place in sorted(policy.demand) for site in targets):
        if (value := found.get((place, site.name), found.get((place, site.region)))) is not None:
            values[place, site.name] = round(value * scale, 1)
        elif not problem and place not in (site.name, site.region):
            problem = f"there is no series with {query.from_label}={place!r} and {query.to_label}={site.name!r}"
            problem += f" or {site.region!r}" if site.region else ""
    problem = problem and f"spec.measured.latency: {problem}"
    return Sample({} if problem else values, reading.asked_at, problem, reading.is_awaited)


def _by_labels(reading: Reading, *labels: str) -> tuple[dict[tuple[str, ...], float], str]:
    found: dict[tuple[str, ...], float] = {}
    for each in sorted(reading.series, key=str):
        key = tuple(each.labels[name] for name in labels)
        if key in found:
            # They may be parts, or the same figure from two replicas of Prometheus.
            return {}, f"several series have the same {' and '.join(labels)}: aggregate them by ({', '.join(labels)})"
        if not 0 <= each.value <= _LARGEST_VALUE:
            return {}, f"{each} is {'negative' if each.value < 0 else f'above {_LARGEST_VALUE:g}'}"
        found[key] = each.value
    return found, reading.problem


def targets_of(policy: Policy, sites: Sites, holders: Collection[str], absent: Collection[str]) -> list[Site]:
    """The members to which the latency matters. Probes of one that is away fail, and must not hold the others up."""
    names = {name for choice in policy.choices for name in sites.tiers(policy, choice, holders)[0]}
    return [sites.by_name[name] for name in sorted(names) if name not in absent]


def is_within_reach(site: Site, policy: Policy, sites: Sites) -> bool:
    """Whether every round trip to it that the policy needs is known, measured or written."""
    try:
        sites.latencies(site, policy)
    except InputError:
        return False
    return True


def fractions(demand: Mapping[str, float]) -> dict[str, float]:
    """Empty if there is no traffic, which says nothing of where it will come from."""
    whole = sum(demand.values())
    return {place: max(round(each / whole, 4), _LEAST_FRACTION) for place, each in sorted(demand.items()) if whole}


def replicas_needed(demand: Mapping[str, float], total: Total) -> float:
    return round(sum(demand.values()) / total.per_replica, 6)


def by_place(latencies: Mapping[Pair, float]) -> dict[str, dict[str, float]]:
    nested: dict[str, dict[str, float]] = {}
    for (place, name), ms in sorted(latencies.items()):
        nested.setdefault(place, {})[name] = ms
    return nested


def at_face_value(policy: Policy, demand: Mapping[str, float], latencies: Mapping[Pair, float]) -> Believed:
    total = policy.measured.total if policy.measured and demand else None
    count = total.within_bounds(math.ceil(replicas_needed(demand, total))) if total else None
    return Believed(fractions(demand), by_place(latencies), count)


def believe(workload: Workload, believed: Believed) -> None:
    """What has not been measured is as it is written. Raises InputError."""
    policy, replicas = workload.written_policy, None
    if policy.measured and (total := policy.measured.total):
        where, kind = f"{policy.ref}: spec.measured.total", workload.kind
        if workload.autoscaler:
            raise InputError(f"{where}: {workload.autoscaler[0].ref} sets the count of {workload.ref} too; keep one")
        if kind.runs_once or kind.count_field is None or kind.is_per_node:
            raise InputError(f"{where}: {workload.ref} has no count of replicas that could follow the load")
        # As with an autoscaler, 0 on the workload switches it off.
        own = kind.count(workload.source)
        replicas = own and total.within_bounds(believed.total or own)
    demand = believed.demand or policy.demand
    workload.follow(replace(policy, demand=demand, latency_ms=believed.latency_ms, replicas=replicas))


def described(believed: Believed) -> str:
    parts = []
    if believed.demand:
        parts.append("demand " + ", ".join(f"{place} {each:.0%}" for place, each in sorted(believed.demand.items())))
    if trips := [ms for each in believed.latency_ms.values() for ms in each.values()]:
        parts.append(f"round trips of {min(trips):g} to {max(trips):g} ms")
    if believed.total:
        parts.append(f"a total of {believed.total}")
    return "; ".join(parts)
