"""Where a workload stands before a decision. `fleet plan`, `apply` and `run` each say what they see, and no more."""

from collections.abc import Mapping
from itertools import islice
from typing import Literal, NamedTuple

from moorage.api.documents import Body
from moorage.api.taught import Taught
from moorage.fleet.decide.claims import Claims, FindClaim, claims_of
from moorage.fleet.decide.decision import Anchor, Situation
from moorage.fleet.decide.webster import webster
from moorage.fleet.decide.workloads import Workload
from moorage.fleet.formats.model import Policy, Site

LEAVE = "failover.stateful"
"""The field by which a policy lets work start afresh."""
State = Literal["usable", "silent", "returning", "lost"]


class Holding(NamedTuple):
    """What one member has of an object."""

    site: Site
    state: State
    find_claim: FindClaim
    share: int | None = None
    """None if it has no part in the object."""
    copy: Body | None = None
    is_finished: bool = False
    is_autoscaled: bool = False
    """Its `share` is only what an autoscaler has made of it."""
    refusal: str = ""
    """Why the member cannot be given it."""


def situation_of(workload: Workload, holdings: Mapping[str, Holding], refused: Mapping[str, str] = {}) -> Situation:
    """`refused` says why some members cannot be given it."""
    refused = {name: each.refusal for name, each in holdings.items() if each.refusal} | dict(refused)
    is_once, has_leave = workload.kind.runs_once, workload.policy.conduct.failover.stateful
    shares = _shares(workload, holdings)
    claims = Claims() if has_leave else _claims(workload, [holdings[name] for name in shares])
    may_restart = has_leave or not (is_once or claims)
    present, pinned, lost, stuck = {}, {}, {}, []
    for name, share in shares.items():
        holding = holdings[name]
        if holding.is_finished:
            pinned[name] = max(1, share)  # Without a share it would be deleted.
        elif is_given_up(holding.state, is_once=is_once) and may_restart:
            lost[name] = share
        elif holding.state != "usable":
            pinned[name] = share
            stuck += [name] if holding.state == "lost" else []
        elif name not in refused:
            present[name] = share
        elif not may_restart:
            pinned[name] = share
    situation = Situation(
        present,
        after_loss=bool(pinned) or any(each.state in ("lost", "returning") for each in holdings.values()),
        pinned=pinned,
        refused=dict.fromkeys(pinned, "has run it") | dict(refused),
        has_started=is_once and bool(shares),
        lost=lost,
        stuck=tuple(stuck),
        anchor=_anchor(claims, shares, holdings) if claims and not (is_once and shares) else None,
    )
    return for_newcomers(situation) if is_once and lost else situation


def is_given_up(state: State, *, is_once: bool) -> bool:
    """What must run once is not started elsewhere while its member answers."""
    return state == "lost" or (state == "returning" and not is_once)


def for_newcomers(situation: Situation) -> Situation:
    """For starting a Job in further members. Those that run it take no more, since completions cannot change."""
    refused = dict.fromkeys(situation.present, "runs it already, and a Job's completions cannot change")
    return situation._replace(
        present={},
        pinned={**situation.pinned, **situation.present},
        refused={**situation.refused, **refused},
        has_started=False,
    )


def why_stuck(policy: Policy, situation: Situation) -> str:
    """Under Replicate no member takes over another's share, so none is missed while some member runs it."""
    is_running = bool(situation.present) or len(situation.pinned) > len(situation.stuck)
    if not situation.stuck or (policy.strategy == "Replicate" and is_running):
        return ""
    return f"its share stays in {', '.join(situation.stuck)}: this workload fails over only with {LEAVE}"


def _shares(workload: Workload, holdings: Mapping[str, Holding]) -> dict[str, int]:
    """Else what one member's own autoscaler adds would be taken from the others, and what it removes given them."""
    is_once = workload.kind.runs_once
    shares = {name: each.share for name, each in holdings.items() if each.share or (is_once and each.share == 0)}
    scaled = {name: share for name, share in shares.items() if holdings[name].is_autoscaled}
    if scaled and not workload.autoscaler and workload.policy.strategy == "Divide":
        rest = workload.replicas - sum(share for name, share in shares.items() if name not in scaled)
        shares |= webster(max(0, rest - len(scaled)), scaled, given=dict.fromkeys(scaled, 1))
    return shares


def _claims(workload: Workload, holders: list[Holding]) -> Claims:
    """An override may add a claim, and a copy may have one that the hub's object has dropped."""
    versions = [workload.document.body, *(each.copy or workload.body_for(each.site) for each in holders)]
    claims = claims_of(versions)
    if issubclass(workload.kind.model, Taught):  # Only its description knows of those that its operator makes.
        made = (claim.metadata.name for replica in islice(workload.wish().replicas, 1) for claim in replica.claims)
        claims = claims._replace(shared=claims.shared.union(made))
    return claims


def _anchor(claims: Claims, shares: Mapping[str, int], holdings: Mapping[str, Holding]) -> Anchor | None:
    with_data = {name: claims.replicas_with_data(each.find_claim) for name, each in holdings.items()}
    dormant = {name: more for name, count in with_data.items() if (more := count - shares.get(name, 0)) > 0}
    homes = {*shares, *dormant, *(name for name, each in holdings.items() if claims.has_shared(each.find_claim))}
    return Anchor(claims, frozenset(homes), dormant) if homes else None
