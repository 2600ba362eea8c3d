"""The Volcano PodGroup of one group of a LeaderWorkerSet, less its status."""

from moorage.api.gangs import lws, volcano
from moorage.manifests.overlay import Fields
from moorage.state.pods import Gang, PodRecord

CREATED_BY = "moorage.dev/created-by"
"""An annotation on the PodGroups that Moorage made: the profile's name."""


def leader_of(gang: Gang) -> PodRecord | None:
    return next((pod for pod, seat in gang.seats.items() if seat.rank == 0 and not pod.is_terminating), None)


def new_group(gang: Gang, leader: PodRecord) -> Fields:
    labels = {key: gang.seats[leader].labels[key] for key in (lws.NAME, lws.GROUP_INDEX)}
    metadata = {
        "name": gang.key.name,
        "labels": labels,
        "annotations": {CREATED_BY: gang.scheduler_name},
        "ownerReferences": owned_by(leader),
    }
    return {"apiVersion": volcano.PodGroup.api_version, "kind": volcano.PodGroup.kind, "metadata": metadata}


def owned_by(leader: PodRecord) -> list[Fields]:
    return [{"apiVersion": "v1", "kind": "Pod", "name": leader.name, "uid": leader.uid, "controller": True}]


def group_spec(owner: lws.LeaderWorkerSet, *, is_ours: bool) -> Fields:
    """The fields that follow the LeaderWorkerSet. None removes one."""
    spec: Fields = {"minMember": owner.spec.leader_worker_template.size} if is_ours else {}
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


def changes(wanted: Fields, stored: Fields) -> Fields:
    """The least JSON merge patch that has the effect of `wanted`."""
    patch = {}
    for name, value in wanted.items():
        if isinstance(value, dict):
            if nested := changes(value, stored.get(name) or {}):
                patch[name] = nested
        elif value != stored.get(name):
            patch[name] = value
    return patch
