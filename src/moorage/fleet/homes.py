"""Where an object stays that is not divided: a CronJob in its one member, and anything else with its claims."""

from collections.abc import Mapping, Sequence

from moorage.api.fleet.documents import Document
from moorage.api.fleet.model import Policy
from moorage.fleet.claims import claims_of
from moorage.fleet.situation import LEAVE, State, is_given_up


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
    leaving = sorted(name for name, state in holders.items() if state == "usable" and name not in wanted)
    if not leaving or policy.conduct.failover.stateful or not (claims := claims_of([document.body])):
        return list(wanted), ""
    message = f"its claims ({claims}) hold it in {', '.join(leaving)}: moving them takes {LEAVE}"
    return [*leaving, *(name for name in wanted if name in holders)], message
