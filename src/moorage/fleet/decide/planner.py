"""Decides the hub's workloads one after another, each using up room before the next."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.documents import Document, Ref
from moorage.fleet.decide import anchoring, once
from moorage.fleet.decide.attempt import Attempt, MemberOf
from moorage.fleet.decide.claims import claims_of
from moorage.fleet.decide.decision import Decision, Situation
from moorage.fleet.decide.divider import choose_clusters
from moorage.fleet.decide.member import trials
from moorage.fleet.decide.problem import Offer
from moorage.fleet.decide.sites import Sites
from moorage.fleet.decide.situation import State
from moorage.fleet.decide.workloads import PolicySelection, Workload
from moorage.fleet.formats.hub import Hub
from moorage.fleet.formats.model import Policy, Preference, Relation, Spread


class Survey(NamedTuple):
    """What a driver knows of the members."""

    sites: Sites
    absent: Mapping[str, str]
    """Why each member that can take nothing cannot: it is lost, or unknown."""
    member_of: MemberOf
    situation_of: Callable[[Workload], Situation]
    holders_of: Callable[[Ref], Mapping[str, State]]
    """The members that have this object."""


class Copied(NamedTuple):
    """An object without pods that a policy selects. Most go to every cluster that the policy allows."""

    document: Document
    policy: Policy
    clusters: Sequence[str]
    message: str = ""
    """What is not as the policy asks."""


class Planner:
    """Makes the decisions of `fleet plan`, `apply` and `run` alike. It knows the members only through its survey."""

    def __init__(self, hub: Hub, selection: PolicySelection, survey: Survey) -> None:
        self._hub, self._selection, self._survey = hub, selection, survey
        self.workloads, self.unselected = selection.workloads, selection.unselected
        self.decisions: dict[Ref, Decision] = {}

    def decide_all(self, *, skips_suspended: bool = False) -> None:
        applications = []
        for application in self._selection.applications:
            if skips_suspended and application[0].policy.conduct.is_suspended:
                self.decisions |= {each.ref: self._suspended(each) for each in application}
            else:
                applications.append(application)
        for application in applications:
            self.decide(application)
        # A later workload that shrank may have freed what an earlier one lacked.
        if any(self._has_shrunk(decision) for decision in self.decisions.values()):
            for application in applications:
                if all(self._may_try_again(self.decisions[each.ref]) for each in application):
                    self.decide(application)

    def decide(self, application: Sequence[Workload]) -> None:
        situations = {each.ref: self._survey.situation_of(each) for each in application}
        is_anchored = any(each.anchor for each in situations.values())
        for decision in (self._with_their_data if is_anchored else self._decided)(application, situations):
            ref = decision.workload.ref
            self.decisions[ref] = _with_pinned(decision, situations[ref])

    def copied(self) -> list[Copied]:
        """Call it once the workloads are decided: a policy's other objects stay with them."""
        return [self.copy_of(document, policy) for document, policy in self._selection.others.values()]

    def copy_of(self, document: Document, policy: Policy) -> Copied:
        if refusal := once.refusal(document, policy):
            return Copied(document, policy, [], refusal)
        holders, beside = self._survey.holders_of(document.ref), None
        if policy.spread or len(policy.choices) > 1 or policy.together:
            decided = [each for each in self.decisions.values() if each.workload.written_policy is policy]
            beside = list({name: 0 for each in decided for name in each.shares}) if decided else None
        if once.has_one_home(document.ref, policy):
            with once.run_of(document) as job:
                return Copied(document, policy, *self._one_home(Workload(self._hub, job, policy), holders, beside))
        names = self._homes(document, policy) if beside is None else beside
        names = [name for name in names if name not in self._survey.absent]
        return Copied(document, policy, *anchoring.with_its_claims(document, policy, holders, names))

    def allowed(self, workload: Workload, situation: Situation) -> tuple[set[str], dict[str, str]]:
        """The members that some choice of its policy allows, and why the first choice refuses the others."""
        options = [self._allowed(workload, choice, situation, None) for choice in workload.policy.choices]
        return {name for tiers, _ in options for name in tiers}, options[0][1]

    def _one_home(
        self, job: Workload, holders: Mapping[str, State], only: Collection[str] | None
    ) -> tuple[list[str], str]:
        """A new home must have room for a pod now, but none is kept: the pods come and go."""
        policy = job.policy
        if any(state != "lost" for state in holders.values()):
            allowed, refused = self.allowed(job, Situation(dict.fromkeys(holders, 1)))
            barred = {name: why for name, why in refused.items() if name not in allowed}
            return anchoring.one_home(policy, holders, sorted(allowed), barred)
        refused = {}
        for attempt in self.attempts(job, Situation({}, refused=self._without_its_claims(job)), only):
            refused = dict(attempt.kept("unplaced").passed_over)
            able = [each for each in attempt.offers.values() if each.most and (each.weight or not policy.weights)]
            if able:
                best = min(able, key=lambda each: (each.tier, -each.weight, -each.room, each.name))
                return anchoring.one_home(policy, holders, [best.name], {})
        return anchoring.one_home(policy, holders, [], refused)

    def _without_its_claims(self, job: Workload) -> dict[str, str]:
        """The members where a claim that it mounts would be a new, empty one, since its data is elsewhere."""
        refused: dict[str, str] = {}
        namespace = job.ref.namespace
        neighbours = [each for ref, each in self.decisions.items() if ref.namespace == namespace]
        for claim in () if job.policy.conduct.failover.stateful else sorted(claims_of([job.document.body]).shared):
            users = (each for each in neighbours if claim in claims_of([each.workload.document.body]).shared)
            having = {name for each in users for name in each.shares}
            having = having or set(self._survey.holders_of(Ref("", "PersistentVolumeClaim", namespace, claim)))
            lacking = (name for name in self._survey.sites.by_name if having and name not in having)
            refused |= dict.fromkeys(lacking, f"does not have its claim {claim}")
        return refused

    def _homes(self, document: Document, policy: Policy) -> list[str]:
        """For an object without pods: the clusters of the first choice that meets the spread."""
        sites, holders = self._survey.sites, self._holders(document.ref)
        for choice in policy.choices:
            allowed = [name for name in sites.tiers(policy, choice, holders)[0] if name not in self._survey.absent]
            offers = [Offer(sites.by_name[name], present=int(name in holders), room=1) for name in allowed]
            if chosen := choose_clusters(policy, offers):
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

    def _holders(self, ref: Ref) -> list[str]:
        return [name for name, state in self._survey.holders_of(ref).items() if state != "lost"]

    def _suspended(self, workload: Workload) -> Decision:
        situation = self._survey.situation_of(workload)
        shares = {**situation.present, **situation.pinned}
        notes = [f"{workload.policy.ref} is suspended; the present shares are kept"]
        return Decision(workload, shares, sum(shares.values()), notes=notes)

    def _decided(self, application: Sequence[Workload], situations: Mapping[Ref, Situation]) -> list[Decision]:
        if len(application) > 1:
            return self._together(application, situations)
        return [self._alone(application[0], situations[application[0].ref])]

    def _with_their_data(self, application: Sequence[Workload], situations: Mapping[Ref, Situation]) -> list[Decision]:
        free, objections = self._unless_objected_to(application, situations)
        if not objections:
            return free
        sites, narrowed = self._survey.sites.by_name, dict(situations)
        for decision in (each for each in free if each.workload.ref in objections):
            ref = decision.workload.ref
            narrowed[ref] = anchoring.anchored(situations[ref], decision, sites)
        holds_replicas = any(narrowed[ref].pinned != situations[ref].pinned for ref in objections)
        # An application stays whole, so none of it moves unless all of it can.
        decisions, more = free, objections
        if len(application) == 1 or not holds_replicas:
            decisions, more = self._unless_objected_to(application, narrowed)
        if more:
            narrowed = dict(situations)
            decisions = [next(self.attempts(each, situations[each.ref])).kept("") for each in application]
        elif not (holds_replicas or application[0].policy.says_where or any(each.message for each in decisions)):
            return decisions  # Only new replicas were kept at home, which meets the policy as well.
        first = "{}: {}".format(*next(iter(objections.items())))
        explained = []
        for decision in decisions:
            ref = decision.workload.ref
            message = objections.get(ref) or f"the application stays together, and for {first}"
            if decision.missing and decision.allowed:
                message = f"{decision.message.strip('; ')}; {message}"
            explained.append(_with_pinned(decision._replace(message=message), narrowed[ref]))
        return explained

    def _unless_objected_to(
        self, application: Sequence[Workload], situations: Mapping[Ref, Situation]
    ) -> tuple[list[Decision], dict[Ref, str]]:
        """The decisions use up room only if none would part a workload from its data."""
        names = {
            name
            for each in application
            for name in (*self.allowed(each, situations[each.ref])[0], *situations[each.ref].present)
        }
        with self._trials(names) as commit:
            decisions = self._decided(application, situations)
            found = {each.workload.ref: anchoring.objection(situations[each.workload.ref], each) for each in decisions}
            if not (objections := {ref: why for ref, why in found.items() if why}):
                commit()
        return decisions, objections

    def _alone(self, workload: Workload, situation: Situation) -> Decision:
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
        # Only members that start a Job anew can take over a share's completions, and only all of them.
        takes_what_fits = situation.after_loss or workload.follows_total
        may_fall_short = takes_what_fits and not (situation.lost and workload.kind.runs_once)
        return attempt.in_part(why) if may_fall_short else attempt.kept(why)

    def _tried(self, attempt: Attempt, situation: Situation, *, may_fall_short: bool) -> Decision:
        """A failure leaves the members as they were, unless it placed something and `may_fall_short`."""
        with self._trials(attempt.offers.keys() | situation.present.keys()) as commit:
            decision = attempt.in_full()
            if not decision.message or (may_fall_short and decision.shares):
                commit()
        return decision

    def _together(self, application: Sequence[Workload], situations: Mapping[Ref, Situation]) -> list[Decision]:
        """Each workload in turn picks the clusters for all. Failing that, each single cluster is tried."""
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
        self, workload: Workload, choice: Sequence[Preference], situation: Situation, only: Collection[str] | None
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
            own = {ref for ref, each in self.workloads.items() if each.written_policy is workload.written_policy}
            others = [ref for ref in others if ref not in own]
        if relation.label and (value := workload.document.labels.get(relation.label)) is not None:
            peers = (each for each in self.workloads.values() if each.ref.namespace == workload.ref.namespace)
            others = [
                each.ref for each in peers if each is not workload and each.document.labels.get(relation.label) == value
            ]
        holders = {
            name
            for ref in others
            for name in (self.decisions[ref].shares if ref in self.decisions else self._holders(ref))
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


def _with_pinned(decision: Decision, situation: Situation) -> Decision:
    """A Job's share that could not fail over stays with its lost member too."""
    is_kept = decision.message and decision.workload.kind.runs_once
    kept = {**situation.pinned, **(situation.lost if is_kept else {})}
    if not kept:
        return decision
    shares = {name: share for name, share in sorted({**decision.shares, **kept}.items()) if share}
    passed_over = {name: why for name, why in decision.passed_over.items() if name not in shares}
    return decision._replace(shares=shares, passed_over=passed_over)
