"""A division as an exact integer programme.

Each cluster has a whole number of replicas, and a flag for having any. Traffic flows from places to clusters, in units
of one replica's worth, and a cluster that has replicas may carry just under one such unit more than it has.
"""

import math
from collections.abc import Mapping
from itertools import chain, combinations, islice
from typing import NamedTuple

from msgspec.structs import replace

from moorage.fleet.decide.problem import Problem, Shares
from moorage.fleet.formats.model import Objective, Slo
from moorage.state.solver import IntegerModel, Terms

_JUST_UNDER_ONE = 1 - 1e-4
_PLACE_SETS = 64
_TRICKLE = 1e-3
"""Less than this much of a replica's worth is only what "just under" leaves over, and is not reported as a route."""


class Solved(NamedTuple):
    shares: Shares
    is_optimal: bool


class Routing(NamedTuple):
    flows: dict[str, dict[str, float]]
    """From each place, the fraction of its traffic that goes to each cluster."""
    mean_ms: float
    worst_ms: float


class Programme:
    def __init__(self, problem: Problem, *, routed: bool = False, exact_total: bool = True) -> None:
        self._problem, self._model = problem, IntegerModel()
        model, policy, total = self._model, problem.policy, problem.total
        self._replicas = {
            each.name: model.variable(each.least, max(each.least, min(each.most, total)), whole=True)
            for each in problem.offers
        }
        self._used = {each.name: model.variable(0, 1, whole=True) for each in problem.offers}
        model.require(dict.fromkeys(self._replicas.values(), 1), total if exact_total else 0, total)
        for each in problem.offers:
            replicas, used = self._replicas[each.name], self._used[each.name]
            model.require({replicas: 1, used: -min(each.most, total)}, most=0)
            model.require({replicas: 1, used: -max(1, problem.floor)}, least=0)
        self._require_spread()
        for group in problem.groups(policy.slo.survive.by).values() if policy.slo.survive else ():
            model.require({self._replicas[each.name]: 1 for each in group}, most=total - problem.survivors_needed)
        self._flows: dict[tuple[str, str], int] = {}
        if routed or policy.slo.latency_ms is not None or (policy.minimize and policy.minimize.latency):
            self._require_routing()

    def best(self, *goals: Terms) -> Solved | None:
        """Each goal is minimised among the solutions that are best for those before it."""
        is_optimal, values = True, None
        for goal in goals or ({},):
            solution = self._model.minimize(goal)
            if solution is None:
                break
            is_optimal, values = is_optimal and solution.is_optimal, solution.values
        if values is None:
            return None
        return Solved({name: round(values[variable]) for name, variable in self._replicas.items()}, is_optimal)

    def objective(self, weights: Objective) -> Terms:
        """Scaled so that its largest coefficient is 1000, which keeps small prices clear of the tolerances."""
        problem, terms = self._problem, dict[int, float]()
        for each in problem.offers:
            terms[self._replicas[each.name]] = (
                weights.cost * (each.price or 0) + weights.slowness / each.site.speed / problem.total
            )
            for place, ms in each.latency_ms.items() if weights.latency else ():
                if (place, each.name) in self._flows:
                    terms[self._flows[place, each.name]] = weights.latency * ms / problem.total
        if weights.risk:
            terms[largest := self._model.variable()] = weights.risk
            for replicas in self._replicas.values():
                self._model.require({largest: 1, replicas: -1}, least=0)
        scale = 1000 / (max(terms.values(), default=0) or 1)
        return {variable: value * scale for variable, value in terms.items()}

    def distance(self, shares: Mapping[str, int], *, breaks_ties: bool = True) -> Terms:
        """The replicas that must move to get from these shares, with the order of the names breaking ties."""
        terms: dict[int, float] = {}
        names = sorted(self._replicas, reverse=self._problem.descending)
        for place, name in enumerate(names):
            terms[added := self._model.variable()] = 1 + breaks_ties * place / (len(names) * (self._problem.total + 1))
            self._model.require({added: 1, self._replicas[name]: -1}, least=-shares.get(name, 0))
        return terms

    def overflows(self) -> list[Terms]:
        """For each tier but the last, the replicas that go beyond it."""
        offers = self._problem.offers
        tiers = sorted({each.tier for each in offers})
        return [{self._replicas[each.name]: 1 for each in offers if each.tier > tier} for tier in tiers[:-1]]

    def clusters_used(self, ranks: Mapping[str, float] | None = None) -> Terms:
        return {used: ranks[name] if ranks else 1 for name, used in self._used.items()}

    def routing(self) -> Routing | None:
        """For shares that are fixed: the routing with the least mean latency."""
        problem = self._problem
        latency = {(place, each.name): ms for each in problem.offers for place, ms in each.latency_ms.items()}
        solution = self._model.minimize({flow: latency[pair] for pair, flow in self._flows.items()})
        if solution is None:
            return None
        flows: dict[str, dict[str, float]] = {}
        for place in problem.policy.demand:
            sent = {name: solution.values[flow] for (source, name), flow in self._flows.items() if source == place}
            least = _TRICKLE * min(1, sum(sent.values()))
            sent = {name: amount for name, amount in sent.items() if amount > least}
            # The solver cannot tell a tiny demand from none.
            sent = sent or {min(self._replicas, key=lambda name: latency[place, name]): 1}
            flows[place] = {name: amount / sum(sent.values()) for name, amount in sent.items()}
        worst = max(latency[place, name] for place, sent in flows.items() for name in sent)
        return Routing(flows, solution.objective / problem.total, worst)

    def _require_spread(self) -> None:
        model = self._model
        for rule in self._problem.policy.spread:
            flags = []
            for group in self._problem.groups(rule.by, rule).values():
                flags.append(flag := model.variable(0, 1, whole=True))
                model.require({flag: -1} | {self._used[each.name]: 1 for each in group}, least=0)
                for each in group:
                    model.require({flag: 1, self._used[each.name]: -1}, least=0)
            model.require(dict.fromkeys(flags, 1), rule.least, math.inf if rule.most is None else rule.most)

    def _require_routing(self) -> None:
        problem, model = self._problem, self._model
        demand, limit = problem.policy.demand, problem.policy.slo.latency_ms
        for place, amount in demand.items():
            near = [each for each in problem.offers if limit is None or each.latency_ms[place] <= limit]
            self._flows |= {(place, each.name): model.variable() for each in near}
            units = problem.total * amount / sum(demand.values())
            model.require({self._flows[place, each.name]: 1 for each in near}, units, units)
            # The flows imply this, except for a demand so small that it is within the solver's tolerance.
            model.require({self._used[each.name]: 1 for each in near}, least=1)
        for name, replicas in self._replicas.items():
            carried = {self._flows[place, name]: 1.0 for place in demand if (place, name) in self._flows}
            model.require(carried | {replicas: -1, self._used[name]: -_JUST_UNDER_ONE}, most=0)
        if limit is not None:
            self._require_whole_capacity(limit)

    def _require_whole_capacity(self, limit: float) -> None:
        """The clusters in reach of some places need a whole number of replicas and flags that is above their demand.

        The flows imply this. Stating it for small sets of places spares the search from finding it out by branching.
        """
        problem, demand = self._problem, self._problem.policy.demand
        sets = chain.from_iterable(combinations(demand, size) for size in range(1, len(demand) + 1))
        for places in islice(sets, _PLACE_SETS):
            near = [each.name for each in problem.offers if any(each.latency_ms[place] <= limit for place in places)]
            units = problem.total * sum(demand[place] for place in places) / sum(demand.values())
            capacity = {variables[name]: 1 for name in near for variables in (self._replicas, self._used)}
            self._model.require(capacity, least=math.floor(units) + 1)


def best_routing(problem: Problem, shares: Mapping[str, int]) -> Routing | None:
    """Within the latency SLO if that is possible."""
    return route(problem, shares) or route(problem, shares, within_slo=False)


def route(problem: Problem, shares: Mapping[str, int], *, within_slo: bool = True) -> Routing | None:
    """None if there is no demand, a latency is unknown, or no routing keeps the latency SLO."""
    offers = [
        replace(each, least=shares[each.name], room=shares[each.name], limit=None)
        for each in problem.offers
        if shares.get(each.name)
    ]
    policy = problem.policy
    if not offers or not policy.demand or any(each.latency_ms.keys() != policy.demand.keys() for each in offers):
        return None
    policy = replace(policy, spread=(), slo=Slo(policy.slo.latency_ms if within_slo else None))
    fixed = replace(problem, policy=policy, offers=offers, total=sum(each.least for each in offers), floor=0)
    return Programme(fixed, routed=True).routing()
