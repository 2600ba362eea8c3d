"""`moorage fleet leave`: undoes a join, and has the controller neither replace nor remove what runs in the member."""

import asyncio
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus

from moorage.api.documents import Body, Document, Ref, annotation
from moorage.api.errors import InputError
from moorage.fleet.formats.membership import LEFT
from moorage.fleet.live.tokens import claims_in
from moorage.install.membership import (
    HUB_ID,
    IN_MEMBER,
    ON_HUB,
    Procedure,
    Side,
    Step,
    clusters_on,
    id_of,
    member_of,
)
from moorage.kube.client import ApiError

_NOTICE_SECONDS = 5
_MOST_LISTED = 20


async def plan_leaving(hub: Side, member: Side | None, context: str, name: str | None) -> Procedure:
    """It only reads. The mark comes first, or the controller would take the loss of its token for an outage."""
    clusters, on_hub = await clusters_on(hub), await hub.made_by_join(ON_HUB, as_member=False)
    in_member = await member.made_by_join(IN_MEMBER, as_member=True) if member else []
    if any(annotation(each, HUB_ID) != hub.id for each in in_member):
        raise InputError(f"{context} has joined another hub: name that with --context")
    name = _name_of(member, context, name, clusters, on_hub, in_member) if member else name or context
    procedure, cluster = Procedure(name), clusters.get(name)
    on_hub = [each for each in on_hub if member_of(each) == name]
    if not (member or cluster or on_hub):
        procedure.warnings.append(f"the hub has no member {name} (it has: {', '.join(clusters) or 'none'})")
    if cluster and not annotation(cluster, LEFT):
        await _require_current_crd(hub, cluster)
        procedure.steps.append(_marking(hub, cluster, procedure))
    if member:
        procedure.steps += map(member.deleting, in_member)
        procedure.warnings += await _lasting_tokens(member, on_hub)
    elif on_hub:
        procedure.warnings.append(f"its account stays in {name}; if that answers again, leave without --hub-only")
    pointer = (cluster.get("spec") or {}).get("kubeconfigSecret") or {} if cluster else {}
    secrets = [Document(each).ref[2:] for each in on_hub if each["kind"] == "Secret"]
    if cluster and (pointer.get("namespace"), pointer.get("name")) in secrets:
        text = f"take the Secret out of Cluster {name}"
        procedure.steps.append(hub.patching(cluster, {"spec": {"kubeconfigSecret": None}}, text))
    procedure.steps += map(hub.deleting, on_hub)
    if cluster:
        running = await _running_in(hub, name)
        if member_of(cluster) == name and not running:
            procedure.steps.append(_deleting_if_idle(hub, cluster))
        procedure.outcome += _outcome(name, running, is_made=member_of(cluster) == name)
    return procedure


def _name_of(
    member: Side,
    context: str,
    given: str | None,
    clusters: Mapping[str, Body],
    on_hub: Sequence[Body],
    in_member: Sequence[Body],
) -> str:
    """The cluster itself says which member it is, whatever its context is called."""
    ids = {member_of(each): id_of(each) for each in on_hub if each["kind"] == "Secret"}
    ids |= {name: id_of(each) for name, each in clusters.items() if id_of(each)}
    known = [*map(member_of, in_member), *(name for name, found in ids.items() if found == member.id)]
    name = given or next(iter(known), context)
    if ids.get(name, member.id) != member.id:
        raise InputError(f"the member {name} is another cluster than {context}; if that one is gone, give --hub-only")
    if known and (name not in known or (in_member and name != known[0])):
        raise InputError(f"{context} is known to the hub as {known[0]}, not as {name}")
    return name


async def _lasting_tokens(member: Side, on_hub: Sequence[Body]) -> list[str]:
    """Only deleting an account ends its tokens."""
    held = (claims_in(b64decode(data)) for each in on_hub for data in (each.get("data") or {}).values())
    accounts = [await member.find(Ref("", "ServiceAccount", *claims.account)) for claims in held if claims]
    return [
        f"join did not make {Document(each).ref}, so it stays, and its tokens are valid until you delete it"
        for each in accounts
        if each and not member_of(each)
    ]


async def _require_current_crd(hub: Side, cluster: Body) -> None:
    path = hub.path("Cluster", name=cluster["metadata"]["name"])
    try:
        await hub.client.call("PATCH", f"{path}/status?dryRun=All", {"status": {"health": "Left"}})
    except ApiError as error:
        if error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
            raise
        raise InputError(
            "the hub is of an older release, whose controller would fail the member over: "
            "update the controller, and apply `moorage install --crds`"
        ) from None


def _marking(hub: Side, cluster: Body, procedure: Procedure) -> Step:
    ref = Document(cluster).ref
    mark = hub.patching(cluster, {"metadata": {"annotations": {LEFT: "true"}}}, f"mark {ref} as left")

    async def mark_and_wait() -> None:
        await mark.take()
        with suppress(TimeoutError):
            async with asyncio.timeout(_NOTICE_SECONDS):
                while ((await hub.find(ref) or {}).get("status") or {}).get("health") != "Left":  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
                return
        procedure.warnings.append("no controller has confirmed it; one that starts later will find the mark")

    return Step(mark.text, mark_and_wait)


def _deleting_if_idle(hub: Side, cluster: Body) -> Step:
    deletion = hub.deleting(cluster)

    async def delete() -> None:
        if await _running_in(hub, cluster["metadata"]["name"]):
            raise InputError("it was given a workload just before it left")
        await deletion.take()

    return Step(deletion.text, delete)


async def _running_in(hub: Side, name: str) -> list[str]:
    running = []
    for placement in await hub.all("Placement"):
        workload = placement["spec"]["workload"]
        title = "/".join(filter(None, (workload.get("namespace"), workload["name"])))
        for entry in (placement.get("status") or {}).get("clusters") or ():
            if entry["name"] == name and (entry["replicas"] or entry["held"]):
                surplus = entry["held"] - entry["replicas"]
                replaced = f", and {surplus} that were already being replaced" if surplus > 0 else ""
                running.append(f"  {workload['kind']} {title}: {entry['replicas']}{replaced}")
    return running


def _outcome(name: str, running: Sequence[str], *, is_made: bool) -> list[str]:
    if not running:
        return [
            f"No workload has a share in {name}.",
            *([] if is_made else ["Its Cluster stays: join did not make it."]),
        ]
    more = [f"  and {len(running) - _MOST_LISTED} more"] if len(running) > _MOST_LISTED else []
    return [
        f"These go on running in {name}, where the fleet no longer changes or removes them:",
        *running[:_MOST_LISTED],
        *more,
        "They still count as shares, so nothing is started in their place.",
        f"To have the other members take them over: kubectl delete clusters.moorage.dev {name}",
    ]
