"""Keeps what a subject believes of its load up to date. Without good data it believes the same, and says so."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from moorage.fleet.control.damping import Damper, Gauge
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.subject import Subject
from moorage.fleet.control.writes import Note
from moorage.fleet.decide import measuring
from moorage.fleet.decide.readings import Reading
from moorage.fleet.decide.sites import Sites
from moorage.fleet.decide.workloads import Workload
from moorage.fleet.formats.measured import Believed


def take_in(subject: Subject, planned: Workload, observed: Observed, sites: Sites, now: float) -> None:
    """`planned` is the planner's object for the same workload. Raises InputError."""
    assert subject.policy and subject.workload
    policy, held = subject.policy, subject.basis.measured or Believed()
    if (rules := policy.measured) is None:
        if subject.basis.measured:
            subject.basis = replace(subject.basis, measured=None)
        subject.gauge = None
        return
    before = subject.gauge
    damper = before.damper if before and before.damper.rules == rules else Damper(rules)
    subject.gauge = gauge = Gauge(damper)

    def read(query: str, only: Mapping[str, Collection[str]]) -> Reading:
        subject.queries.add(query)
        return observed.readings.read(query, now, only)

    believed, faults, targets = Believed(), [], []
    if rules.demand:
        sample = measuring.demand_sample(policy, rules.demand, read)
        demand = held.demand if held.demand.keys() == policy.demand.keys() else {}
        total = damper.total(held.total, sample, rules.total) if rules.total else None
        believed = Believed(damper.demand(demand, sample), total=total)
        gauge.is_awaited = sample.is_awaited and not (demand and (total or not rules.total))
        faults.append((sample.problem, sample.is_awaited))
    if rules.latency:
        absent = [name for name in observed.members if observed.unusable(name)]
        targets = measuring.targets_of(policy, sites, subject.shares, absent)
        trips = measuring.latency_sample(policy, rules.latency, targets, read)
        known = {(place, name): ms for place in policy.demand for name, ms in held.latency_ms.get(place, {}).items()}
        known = {pair: ms for pair, ms in known.items() if pair[1] in sites.by_name}
        latencies = damper.latencies(known, trips, policy.slo.latency_ms)
        believed = replace(believed, latency_ms=measuring.by_place(latencies))
        gauge.is_awaited |= trips.is_awaited and not known
        faults.append((trips.problem, trips.is_awaited or not targets))
    gauge.is_current = not any(problem for problem, _ in faults)
    if problems := [problem for problem, is_passing in faults if problem and not is_passing]:
        gauge.problem = f"the load is not followed: {'; '.join(problems)}"
        subject.remark("Degraded", gauge.problem)
        if not (before and before.problem):
            subject.notes.append(Note("Unmeasured", gauge.problem, is_warning=True))
    if believed != held and (text := measuring.described(believed)):
        subject.notes.append(Note("Measured", text))
    subject.basis = replace(subject.basis, measured=None if believed == Believed() else believed)
    for workload in (subject.workload, planned):
        measuring.believe(workload, believed)
    for site in targets:
        if site.name not in subject.shares and not measuring.is_within_reach(site, planned.policy, sites):
            gauge.refused[site.name] = "has no measured round trip yet"
