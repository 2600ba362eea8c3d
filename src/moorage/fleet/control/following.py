"""Moves that follow the load: off nodes that have no room after all, and towards a better objective."""

import math
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from moorage.fleet.control.copies import digest
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.subject import Subject
from moorage.fleet.decide.decision import Decision, Situation
from moorage.fleet.decide.planner import Planner
from moorage.fleet.decide.problem import Shares
from moorage.fleet.decide.sites import Sites
from moorage.fleet.decide.webster import webster
from moorage.fleet.formats.model import Policy

Decide = Callable[[Situation, Callable[[Decision], bool]], tuple[Decision, bool]]
"""The decision, and whether the function accepted it. Only then has it used up room."""


class LoadMove(NamedTuple):
    shares: Shares
    reason: str
    text: str
    emptied: Collection[str] = ()
    """The members whose surplus has no node, and so is not worth holding."""


def market(policy: Policy, sites: Sites, allowed: Collection[str]) -> str:
    if policy.minimize is None and policy.slo.latency_ms is None:
        return ""
    known = (sites.by_name[name] for name in sorted(allowed))
    return digest([policy.demand, [(site.prices, site.speed, sites.latencies(site, policy)) for site in known]])


def scaled(subject: Subject, situation: Situation) -> tuple[str, Situation] | None:
    """Why a total that follows the load must be divided again, and how: replicas are only added, or only removed."""
    assert subject.workload is not None
    before, after = subject.basis.total, subject.workload.replicas
    if not subject.workload.follows_total or before == after:
        return None
    if after > (sum(subject.shares.values()) if before is None else before):
        return f"its total rose to {after}", situation._replace(floors=situation.present)
    ceilings = {name: situation.present.get(name, 0) for name in (*subject.basis.allowed, *situation.present)}
    ceilings |= {name: min(most, ceilings.get(name, 0)) for name, most in situation.ceilings.items()}
    return f"its total fell to {after}", situation._replace(ceilings=ceilings)


class Load:
    def __init__(self, subject: Subject, situation: Situation, planner: Planner, decide: Decide, now: float) -> None:
        assert subject.workload is not None
        self._subject, self._workload, self._situation = subject, subject.workload, situation
        self._planner, self._decide, self._now = planner, decide, now
        self._rules = subject.conduct.rebalance

    def off_unschedulable(self, observed: Observed, changes: int) -> LoadMove | None:
        subject, present = self._subject, self._situation.present
        stuck = {name: count for name in present if (count := self._stuck(name, observed))}
        if not stuck or self._workload.policy.strategy == "Replicate":
            return None
        if subject.must_wait_to_retry(changes, self._now):
            return None
        subject.tried_at, subject.tried_on = self._now, changes
        running = {name: share - stuck.get(name, 0) for name, share in present.items()}
        situation = Situation(
            present,
            after_loss=True,
            refused=self._situation.refused,
            floors=running,
            ceilings={**self._situation.ceilings, **{name: running[name] for name in stuck}},
        )
        decision, is_taken = self._decide(situation, lambda each: sum(each.shares.values()) > sum(running.values()))
        if not is_taken:
            return None
        # Those for which there is no room elsewhere either go on waiting where they are.
        left = webster(sum(present.values()) - sum(decision.shares.values()), stuck, stuck)
        shares = {name: decision.shares.get(name, 0) + left.get(name, 0) for name in decision.shares.keys() | left}
        where = ", ".join(f"{count} in {name}" for name, count in stuck.items())
        text = f"replicas found no node for {self._rules.unschedulable_seconds:g} s: {where}"
        return LoadMove({name: share for name, share in shares.items() if share}, "Unschedulable", text, stuck)

    def towards_objective(self, market: str) -> LoadMove | None:
        subject, rules, present = self._subject, self._rules, self._situation.present
        if market == subject.basis.market or (subject.gauge and not subject.gauge.is_current):
            return None
        # A move could make most replicas the canary's, and empty the members that carry the rest of its traffic.
        if (progress := subject.trial.progress) and progress.members and not progress.failure:
            return None
        last = subject.basis.rebalanced_at
        if last and self._now < (due := last.timestamp() + rules.interval_seconds):
            subject.wake(due)
            return None
        attempt = next(self._planner.attempts(self._workload, self._situation))
        best, _ = self._decide(self._situation, lambda _: False)
        before, after = attempt.objective(present), attempt.objective(best.shares)
        if best.message or not after < before * (1 - rules.min_gain):
            subject.basis = replace(subject.basis, market=market)
            return None
        leaving = {name: max(0, share - best.shares.get(name, 0)) for name, share in present.items()}
        allowance = webster(math.ceil(rules.max_fraction * sum(present.values())), leaving, leaving)
        floors = {name: share - allowance[name] for name, share in present.items()}
        # The policy's rules may allow no step short of the whole move.
        step, is_taken = self._decide(
            self._situation._replace(floors=floors), lambda each: not each.message and each.shares != present
        )
        if not is_taken:
            step, _ = self._decide(self._situation, lambda _: True)
        subject.basis = replace(subject.basis, rebalanced_at=datetime.fromtimestamp(int(self._now), UTC))
        if step.shares == best.shares:
            subject.basis = replace(subject.basis, market=market)
        gain = "mend the latency SLO" if before == math.inf else f"lower the objective by {1 - after / before:.0%}"
        return LoadMove(step.shares, "Rebalanced", f"prices, latencies or demand changed, and moving would {gain}")

    def _stuck(self, name: str, observed: Observed) -> int:
        """A pod that only a roll-out's surge added takes no replica away."""
        entry, count = self._subject.entries[name], 0
        for since in observed.members[name].waiting_since(self._subject.ref) if entry.ready < entry.replicas else ():
            if (due := since + self._rules.unschedulable_seconds) <= self._now:
                count += 1
            else:
                self._subject.wake(due)
        return min(count, entry.replicas - entry.ready)
