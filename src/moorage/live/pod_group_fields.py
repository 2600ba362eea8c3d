"""What a PodGroup should say: its status, in its own project's terms, and the rest of one that Moorage makes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from moorage.api.documents import Body
from moorage.api.gangs import lws, volcano
from moorage.gangs.status import status_of
from moorage.live.statuses import condition
from moorage.state.cluster import Cluster
from moorage.state.pods import Gang, PodRecord

VIOLATED = "TopologyViolated"
_SCHEDULED, _UNSCHEDULABLE = "Scheduled", "Unschedulable"
CREATED_BY = "moorage.dev/created-by"
"""An annotation on the PodGroups that Moorage made: the profile's name."""


class GangProgress(NamedTuple):
    """A member counts as bound only once the API server shows it so. The defaults are a PodGroup without pods."""

    unfinished: int = 0
    bound: int = 0
    running: int = 0
    succeeded: int = 0
    is_whole: bool = False
    is_untried: bool = False
    """Members wait, and this process has no verdict on them yet."""
    lacks_pods: bool = False
    message: str = ""
    violation: str = ""


def progress_of(cluster: Cluster, gang: Gang, running: int) -> GangProgress:
    status = status_of(cluster, gang)
    bound = [pod for pod in gang.placed if pod.source is None]
    is_whole = gang.spec is not None and bool(bound or gang.succeeded) and not gang.quorum(bound).lack()
    lack = gang.quorum(pod for pod in gang.seats if not pod.is_terminating).lack()
    if is_whole:
        where = f"at tier {status.tier}" + (f" in {status.level} {status.domain}" if status.domain else "")
        message = f"gang {gang.key} is placed {where}." if status.tier is not None else ""
    elif lack and not status.pending:
        # The engine gives reasons only to pods that wait, and here none does.
        message = f"gang {gang.key} has {lack} that it needs."
    else:
        message = status.message
    return GangProgress(
        unfinished=sum(not pod.is_expected for pod in gang.seats),
        bound=len(bound),
        running=running,
        succeeded=status.succeeded,
        is_whole=is_whole,
        is_untried=bool(status.pending) and not message,
        lacks_pods=bool(lack),
        message=message,
        violation=status.violation and f"gang {gang.key} {status.violation}.",
    )


def volcano_status(progress: GangProgress, stored: Mapping[str, Any]) -> Body:
    before = {each.get("type"): each for each in stored.get("conditions") or ()}
    conditions = [each for type_, each in before.items() if type_ not in (_SCHEDULED, _UNSCHEDULABLE, VIOLATED)]

    def state(type_: str, reason: str, message: str) -> None:
        known = before.get(type_, {})
        conditions.append(
            known | condition(type_, "True", reason, message, is_transition=known.get("status") != "True")
        )

    if progress.violation:
        state(VIOLATED, "TopologyChanged", progress.violation)
    if progress.is_whole and _is_volcanos(before.get(_SCHEDULED, {})):
        conditions.append(before[_SCHEDULED])
    elif progress.is_whole:
        state(_SCHEDULED, "GangPlaced", progress.message)
    elif progress.message:
        state(_UNSCHEDULABLE, "NotEnoughTasks" if progress.lacks_pods else "NotEnoughResources", progress.message)
    elif progress.is_untried and _UNSCHEDULABLE in before:
        conditions.append(before[_UNSCHEDULABLE])

    if not progress.unfinished and stored.get("phase") == "Completed":
        return {}  # Cleaning up its pods does not undo that.
    if progress.is_whole:
        phase = "Running" if progress.unfinished else "Completed"
    else:
        is_stuck = any(each.get("type") == _UNSCHEDULABLE for each in conditions)
        phase = "Unknown" if progress.bound and is_stuck else "Inqueue"
    return {"phase": phase, "conditions": conditions, "running": progress.running, "succeeded": progress.succeeded}


def repeated_volcano_status(progress: GangProgress, stored: Mapping[str, Any]) -> Body:
    """What is worth saying again, once another has replaced the status that this progress was given."""
    if not stored.get("phase"):
        return volcano_status(progress, stored)  # It was wiped, as by `kubectl replace`.
    # Volcano's controller makes no pods while it is Pending. Its scheduler leaves Inqueue alone.
    return {"phase": "Inqueue"} if stored["phase"] == "Pending" else {}


def _is_volcanos(stored_condition: Mapping[str, Any]) -> bool:
    return stored_condition.get("status") == "True" and bool(stored_condition.get("transitionID"))


def coscheduling_status(progress: GangProgress, stored: Mapping[str, Any], minimum: int) -> Body:
    """By the rules of that project's controller, so that the two agree where both run."""
    if stored.get("phase") in ("Finished", "Failed"):
        return {}
    if progress.succeeded >= minimum:
        phase = "Finished"
    elif progress.running + progress.succeeded >= minimum:
        phase = "Running"
    else:
        phase = "Scheduling" if progress.unfinished + progress.succeeded >= minimum else "Pending"
    return {"phase": phase, "running": progress.running, "succeeded": progress.succeeded}


def is_news(status: Mapping[str, Any], stored: Mapping[str, Any]) -> bool:
    """Go clients leave out what is zero or empty."""
    return any((value or None) != (stored.get(name) or None) for name, value in status.items())


def leader_of(gang: Gang) -> PodRecord | None:
    return next((pod for pod, seat in gang.seats.items() if seat.rank == 0 and not pod.is_terminating), None)


def new_group(gang: Gang, leader: PodRecord) -> Body:
    labels = {key: gang.seats[leader].labels[key] for key in (lws.NAME, lws.GROUP_INDEX)}
    metadata = {
        "name": gang.key.name,
        "labels": labels,
        "annotations": {CREATED_BY: gang.scheduler_name},
        "ownerReferences": owned_by(leader),
    }
    return {"apiVersion": volcano.PodGroup.api_version, "kind": volcano.PodGroup.kind, "metadata": metadata}


def owned_by(leader: PodRecord) -> list[Body]:
    return [{"apiVersion": "v1", "kind": "Pod", "name": leader.name, "uid": leader.uid, "controller": True}]


def group_spec(owner: lws.LeaderWorkerSet, *, is_ours: bool) -> Body:
    """The fields that follow the LeaderWorkerSet. None removes one."""
    spec: Body = {"minMember": owner.spec.leader_worker_template.size} if is_ours else {}
    try:
        topology = lws.network_topology(owner)
    except ValueError:
        return spec  # The gang's reason names the annotation.
    if topology is None:
        return spec | {"networkTopology": None}
    # The tier is spelled out, because a PodGroup without one has no limit.
    limit = lws.describe(owner).confinement or topology.confinement()
    fields = {"mode": topology.mode, "highestTierAllowed": limit.tier, "highestTierName": limit.level or None}
    return spec | {"networkTopology": fields}


def changes(wanted: Body, stored: Body) -> Body:
    """The least JSON merge patch that has the effect of `wanted`."""
    patch = {}
    for name, value in wanted.items():
        if isinstance(value, dict):
            if nested := changes(value, stored.get(name) or {}):
                patch[name] = nested
        elif value != stored.get(name):
            patch[name] = value
    return patch
