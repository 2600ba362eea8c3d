"""Keeps replicas with their claims.

A workload is first decided as if it had none. That decision stands if it takes away no more replicas than the workload
has stopped asking for, and starts none away from its data. If not, it is decided again with the replicas pinned.
"""

from collections.abc import Iterable, Mapping, Sequence

from moorage.api.documents import Document
from moorage.fleet.decide.claims import claims_of
from moorage.fleet.decide.decision import Decision, Situation
from moorage.fleet.decide.once import may_make_pods
from moorage.fleet.decide.situation import LEAVE, State, is_given_up
from moorage.fleet.formats.model import Policy

HELD = f"moving them takes {LEAVE}"
"""Ends the message of a workload that its claims hold."""


def objection(situation: Situation, decision: Decision) -> str:
    """How the decision would part the workload from its data; empty if it would not."""
    if situation.anchor is None:
        return ""
    held = decision.displaced
    strangers = _newcomers(situation, decision) if _must_stay_at_home(situation, decision) else []
    if not held and not strangers:
        return ""
    reasons = [
        f"{name} {decision.passed_over[name]}"
        if name in decision.passed_over and name not in decision.allowed
        else f"the policy would leave {name} {decision.shares.get(name, 0)} of {situation.present[name]}"
        for name in held
    ] or [f"it would start afresh in {', '.join(strangers)}"]
    homes = ", ".join(held or sorted(situation.anchor.homes))
    return f"{'; '.join(reasons)}, but its claims ({situation.anchor.claims}) hold it in {homes}: {HELD}"


def anchored(situation: Situation, decision: Decision, members: Iterable[str]) -> Situation:
    """The situation in which the rest is decided, given the decision that was objected to."""
    assert situation.anchor is not None
    pinned = {name: decision.shares.get(name, 0) + count for name, count in decision.displaced.items()}
    present = {name: share for name, share in situation.present.items() if name not in pinned}
    refused = dict.fromkeys(pinned, "keeps its replicas")
    if _must_stay_at_home(situation, decision):
        refused |= {name: "does not have its claims" for name in members if name not in situation.anchor.homes}
    return situation._replace(
        present=present,
        after_loss=False,
        pinned={**situation.pinned, **pinned},
        refused={**refused, **situation.refused},
        floors={name: min(share, decision.shares.get(name, 0)) for name, share in present.items()},
    )


def _newcomers(situation: Situation, decision: Decision) -> list[str]:
    assert situation.anchor is not None
    return sorted(decision.shares.keys() - situation.anchor.homes)


def _must_stay_at_home(situation: Situation, decision: Decision) -> bool:
    """Whether a new member would take a home's place, or lack what the other replicas mount."""
    assert situation.anchor is not None
    workload, anchor = decision.workload, situation.anchor
    policy = workload.policy
    is_divided = policy.strategy == "Divide"
    if is_divided and anchor.claims.shared:
        return True
    if not (situation.present or situation.pinned):
        return anchor.homes.isdisjoint(decision.shares)
    is_confined = any(rule.most for rule in policy.spread) or workload.wish().replicas.is_one_gang
    return bool(situation.pinned or decision.displaced) and (is_confined or not is_divided)


def one_home(
    policy: Policy, holders: Mapping[str, State], candidates: Sequence[str], refused: Mapping[str, str]
) -> tuple[list[str], str]:
    """At most one member, and what is not as the policy asks. `candidates` are the allowed members, the best first."""
    has_leave = policy.conduct.failover.stateful
    staying = [name for name, state in holders.items() if not (has_leave and is_given_up(state, is_once=True))]
    if not staying and candidates:
        return [candidates[0]], ""
    if not holders:
        return [], "no cluster can run it: " + "; ".join(f"{name} {why}" for name, why in refused.items())
    home = min(staying or holders, key=lambda name: (holders[name] != "usable", name not in candidates, name))
    if holders[home] == "lost":
        return [home], f"{home} is lost, and " + ("no other can run it" if has_leave else f"it moves only with {LEAVE}")
    if holders[home] == "usable" and home in refused:
        return [home], f"{home} {refused[home]}, but a CronJob stays where it is: delete it and create it again"
    return [home], ""


def with_its_claims(
    document: Document, policy: Policy, holders: Mapping[str, State], wanted: Sequence[str]
) -> tuple[list[str], str]:
    """An operator's object may have claims that it does not name, or work that it would do again."""
    if policy.conduct.failover.stateful or not ((claims := claims_of([document.body])) or may_make_pods(document)):
        return list(wanted), ""
    # Under a spread or a further choice, a new member would stand in for one that does not answer.
    has_stand_ins = bool(policy.spread or len(policy.choices) > 1) and not holders.keys() >= set(wanted)
    is_missed = has_stand_ins or not wanted
    leaving = sorted(name for name, state in holders.items() if name not in wanted and (state == "usable" or is_missed))
    if not leaving:
        return list(wanted), ""
    what = f"its claims ({claims})" if claims else "the data and the work that it may have"
    message = f"{what} hold it in {', '.join(leaving)}: moving them takes {LEAVE}"
    return [*leaving, *(name for name in wanted if name in holders)], message
