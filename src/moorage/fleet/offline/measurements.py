"""One reading of the policies' queries, for a plan that remembers no earlier one."""

from collections.abc import Callable, Collection, Iterable, Mapping

from moorage.api.documents import Ref
from moorage.api.errors import InputError
from moorage.fleet.decide import measuring
from moorage.fleet.decide.readings import NO_SERVER, Reading, Readings
from moorage.fleet.decide.sites import Sites
from moorage.fleet.decide.workloads import Workload

Ask = Callable[[Collection[str]], Readings]
"""The readings are read at time 0."""


class Measurements:
    """Gives the workloads their measured policies as it is built. Raises InputError."""

    def __init__(
        self,
        workloads: Iterable[Workload],
        ask: Ask | None,
        sites: Sites,
        absent: Collection[str],
        shares_of: Callable[[Workload], Mapping[str, int]],
    ) -> None:
        self.notes: dict[Ref, str] = {}
        self.doubts: dict[Ref, str] = {}
        """Of new workloads that are placed without measurements. They may well have no traffic before they run."""
        measured = {each: each.policy.measured for each in workloads if each.policy.measured}
        if not measured:
            return
        if ask is None:
            raise InputError(f"{next(iter(measured)).policy.ref}: spec.measured has queries, and {NO_SERVER}")
        readings = ask({query for rules in measured.values() for query in rules.queries})

        def read(query: str, only: Mapping[str, Collection[str]]) -> Reading:
            return readings.read(query, 0, only)

        for workload, rules in measured.items():
            policy, shares = workload.policy, shares_of(workload)
            targets = measuring.targets_of(policy, sites, shares, absent)
            demand = rules.demand and measuring.demand_sample(policy, rules.demand, read)
            trips = (
                measuring.latency_sample(policy, rules.latency, targets, read) if rules.latency and targets else None
            )
            believed = measuring.at_face_value(policy, demand.values if demand else {}, trips.values if trips else {})
            problems = [each.problem for each in (demand, trips) if each and each.problem]
            if problem := "; ".join(problems):
                if shares:
                    raise InputError(f"{policy.ref}: {problem}; {workload.ref} runs, and is not moved on a guess")
                self.doubts[workload.ref] = f"{policy.ref}: {problem}; {workload.ref} is placed by what is written"
                if (
                    trips
                    and trips.problem
                    and not all(measuring.is_within_reach(each, policy, sites) for each in targets)
                ):
                    raise InputError(f"{policy.ref}: {trips.problem}, and no Cluster or --latency matrix stands in")
            is_idle = demand and demand.values and not believed.demand
            found = ["no traffic, so the written demand holds" if is_idle else "", measuring.described(believed)]
            if any(found):
                self.notes[workload.ref] = f"measured: {'; '.join(filter(None, found))}"
            measuring.believe(workload, believed)
