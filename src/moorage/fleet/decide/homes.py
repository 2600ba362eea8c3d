"""Where an object stays that is not divided: a CronJob in its one member, and anything else with its data."""

from collections.abc import Mapping, Sequence

from moorage.api.documents import Document
from moorage.fleet.decide.claims import claims_of
from moorage.fleet.decide.once import may_make_pods
from moorage.fleet.decide.situation import LEAVE, State, is_given_up
from moorage.fleet.formats.model import Policy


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
