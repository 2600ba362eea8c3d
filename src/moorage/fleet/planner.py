"""Decides the hub's workloads one after another, each using up room before the next."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.fleet.documents import Document, Ref
from moorage.api.fleet.model import Policy, Relation, Spread, Tier
from moorage.fleet.attempt import Attempt, MemberOf
from moorage.fleet.decision import Decision, Situation
from moorage.fleet.divider import choose_clusters
from moorage.fleet.member import trials
from moorage.fleet.problem import Offer
from moorage.fleet.selection import Selection
from moorage.fleet.sites import Sites
from moorage.fleet.workloads import Workload


class Survey(NamedTuple):
    """What a driver knows of the members."""

    sites: Sites
    absent: Mapping[str, str]
    """Why each member that can take nothing cannot: it is lost, or unknown."""
    member_of: MemberOf
    situation_of: Callable[[Workload], Situation]
    holders_of: Callable[[Ref], Collection[str]]
    """The members that have this object."""


class Copied(NamedTuple):
    """An object without pods that a policy selects. It goes to every cluster that the policy allows."""

    document: Document
    policy: Policy
    clusters: Sequence[str]


class Planner:
    def __init__(self, selection: Selection, survey: Survey) -> None:
        self._selection, self._survey = selection, survey
        self.workloads, self.unselected = selection.workloads, selection.unselected
        self.decisions: dict[Ref, Decision] = {}

    def decide_all(self) -> None:
        applications = self._selection.applications
        for application in applications:
            self.decide(application)
        # A later workload that shrank may have freed what an earlier one lacked.
        if any(self._has_shrunk(decision) for decision in self.decisions.values()):
            for application in applications:
                if all(self._may_try_again(self.decisions[each.ref]) for each in application):
                    self.decide(application)

    def decide(self, application: Sequence[Workload]) -> None:
        decisions = self._together(application) if len(application) > 1 else [self._alone(application[0])]
        self.decisions |= {each.workload.ref: each for each in decisions}

    def copied(self) -> list[Copied]:
        """Call it once the workloads are decided: a policy's other objects stay with them."""
        return [self.copy_of(document, policy) for document, policy in self._selection.others.values()]

    def copy_of(self, document: Document, policy: Policy) -> Copied:
        beside = [each for each in self.decisions.values() if each.workload.policy is policy]
        if beside and (policy.spread or len(policy.choices) > 1 or policy.together):
            names = list({name: 0 for each in beside for name in each.shares})
        else:
            names = self._homes(document, policy)
        return Copied(document, policy, [name for name in names if name not in self._survey.absent])

    def allowed(self, workload: Workload, situation: Situation) -> tuple[set[str], dict[str, str]]:
        """The members that some choice of its policy allows, and why the first choice refuses the others."""
        options = [self._allowed(workload, choice, situation, None) for choice in workload.policy.choices]
        return {name for tiers, _ in options for name in tiers}, options[0][1]

    def _homes(self, document: Document, policy: Policy) -> list[str]:
        """For an object without pods: the clusters of the first choice that meets the spread."""
        sites, holders = self._survey.sites, self._survey.holders_of(document.ref)
        for choice in policy.choices:
            allowed = [name for name in sites.tiers(policy, choice, holders)[0] if name not in self._survey.absent]
            offers = [Offer(sites.by_name[name], present=int(name in holders), room=1) for name in allowed]
            if chosen := choose_clusters(policy, offers, descending=False):
                return [each.name for each in chosen]
        return []

    def attempts(
        self, workload: Workload, situation: Situation, only: Collection[str] | None = None
    ) -> Iterator[Attempt]:
        """One for each of the policy's choices, beginning, as in Karmada, at the one that holds the workload."""
        options = [self._allowed(workload, choice, situation, only) for choice in workload.policy.choices]
        holding = situation.present.keys()
        start = next((number for number, (tiers, _) in enumerate(options) if holding and holding <= tiers.keys()), 0)
        for tiers, refused in options[start:]:
            yield Attempt(workload, situation, self._survey.sites, self._survey.member_of, tiers, refused)

    def _alone(self, workload: Workload) -> Decision:
        situation = self._survey.situation_of(workload)
        failures = []
        for attempt in self.attempts(workload, situation):
            decision = self._tried(attempt, situation, may_fall_short=False)
            if not decision.message:
                return decision
            failures.append((attempt, decision.message))
        attempt, why = max(failures, key=lambda pair: sum(offer.most for offer in pair[0].offers.values()))
        if attempt.policy.strategy == "Replicate":
            partly = self._tried(attempt, situation, may_fall_short=True)
            return partly if partly.shares else attempt.kept(why)
        return attempt.in_part(why) if situation.after_loss else attempt.kept(why)

    def _tried(self, attempt: Attempt, situation: Situation, *, may_fall_short: bool) -> Decision:
        """A failure leaves the members as they were, unless it placed something and `may_fall_short`."""
        with self._trials(attempt.offers.keys() | situation.present.keys()) as commit:
            decision = attempt.in_full()
            if not decision.message or (may_fall_short and decision.shares):
                commit()
        return decision

    def _together(self, application: Sequence[Workload]) -> list[Decision]:
        """Each workload in turn picks the clusters for all. Failing that, each single cluster is tried."""
        situations = {each.ref: self._survey.situation_of(each) for each in application}
        firsts = {each.ref: next(self.attempts(each, situations[each.ref])) for each in application}
        wanting = [each for each in application if firsts[each.ref].replicas] or list(application)
        viable = [
            name
            for name in self._survey.sites.by_name
            if all((offer := firsts[each.ref].offers.get(name)) and offer.most for each in wanting)
        ]
        most = min(firsts[each.ref].replicas for each in wanting)
        tries = [(lead, viable) for lead in wanting] + [(wanting[0], [name]) for name in viable if len(viable) > 1]
        why = "no cluster has room for a replica of each"
        for number, (lead, among) in enumerate(tries if viable else ()):
            with self._trials(self._survey.sites.by_name.keys() - self._survey.absent.keys()) as commit:
                decisions = self._following(lead, application, situations, among, most)
                if not decisions[-1].message:
                    commit()
                    return decisions
            why = why if number else f"{decisions[-1].workload.ref}: {decisions[-1].message}"
        return [
            firsts[each.ref].kept(f"the application is placed together or not at all, and {why}")
            for each in application
        ]

    def _following(
        self,
        lead: Workload,
        application: Sequence[Workload],
        situations: Mapping[Ref, Situation],
        among: Collection[str],
        most: int,
    ) -> list[Decision]:
        decisions: list[Decision] = []
        order = [lead, *(each for each in application if each is not lead)]
        for number, workload in enumerate(order):
            names = decisions[0].shares if decisions else among
            with self._trials(names):
                # Its room is what is left once each later workload has a replica there too.
                for later in order[number + 1 :]:
                    self._hold_a_place(later, situations[later.ref], names)
                attempt = next(self.attempts(workload, situations[workload.ref], names))
            if decisions:
                attempt.offers = {
                    name: replace(each, least=max(each.least, 1)) for name, each in attempt.offers.items()
                }
            elif attempt.policy.strategy == "Divide" and most < len(among):
                attempt.policy = replace(attempt.policy, spread=(*attempt.policy.spread, Spread("cluster", 0, most)))
            decisions.append(attempt.in_full())
            if decisions[-1].message:
                break
        return decisions

    def _hold_a_place(self, workload: Workload, situation: Situation, names: Collection[str]) -> None:
        for name in names:
            if workload.replicas and name not in situation.present:
                self._survey.member_of(name).resize(workload.wish(self._survey.sites.by_name[name]), 1)

    def _trials(self, names: Collection[str]) -> AbstractContextManager[Callable[[], None]]:
        return trials(self._survey.member_of(name) for name in sorted(names))

    def _allowed(
        self, workload: Workload, choice: Sequence[Tier], situation: Situation, only: Collection[str] | None
    ) -> tuple[dict[str, int], dict[str, str]]:
        tiers, refused = self._survey.sites.tiers(workload.policy, choice, situation.present)
        for relation in workload.policy.relations:
            refused = self._against(relation, workload) | refused
        if only is not None:
            refused = {
                name: "does not hold the rest of the application" for name in tiers if name not in only
            } | refused
        refused |= {**self._survey.absent, **situation.refused}
        return {name: tier for name, tier in tiers.items() if name not in refused}, refused

    def _against(self, relation: Relation, workload: Workload) -> dict[str, str]:
        others = [ref for ref in relation.others if ref != workload.ref]
        if relation.attracts and workload.policy.together:
            # The application's own workloads share their clusters anyway, and are not decided yet.
            own = {ref for ref, each in self.workloads.items() if each.policy is workload.policy}
            others = [ref for ref in others if ref not in own]
        if relation.label and (value := workload.document.labels.get(relation.label)) is not None:
            peers = (each for each in self.workloads.values() if each.ref.namespace == workload.ref.namespace)
            others = [
                each.ref for each in peers if each is not workload and each.document.labels.get(relation.label) == value
            ]
        holders = {
            name
            for ref in others
            for name in (self.decisions[ref].shares if ref in self.decisions else self._survey.holders_of(ref))
        }
        if not others or (relation.label and not holders):
            return {}
        beside = self._survey.sites.beside(holders, relation.by)
        whom = str(others[0]) if len(others) == 1 else f"the workloads of its {relation.label}"
        reason = f"is {'not ' * relation.attracts}in the same {relation.by} as {whom}"
        return {name: reason for name in self._survey.sites.by_name if (name in beside) != relation.attracts}

    def _may_try_again(self, decision: Decision) -> bool:
        """Only if it failed without touching a member, and nothing was placed apart from where it is now."""
        if not decision.message or decision.pods or self._has_shrunk(decision):
            return False
        return not any(
            not relation.attracts and decision.workload.ref in relation.others and each.shares and each is not decision
            for each in self.decisions.values()
            for relation in each.workload.policy.relations
        )

    def _has_shrunk(self, decision: Decision) -> bool:
        present = self._survey.situation_of(decision.workload).present
        return any(decision.shares.get(name, 0) < share for name, share in present.items())
