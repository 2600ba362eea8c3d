"""Carries out the changes of `fleet apply`, and records in each how it went."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus

from moorage.api.decoding import decode
from moorage.api.documents import NAMESPACE, Ref
from moorage.api.storage import PersistentVolumeClaim
from moorage.fleet.control.copies import Copy
from moorage.fleet.control.writes import keep
from moorage.fleet.decide.claims import endangered
from moorage.fleet.decide.handover import needed_ready
from moorage.fleet.decide.once import runs_once
from moorage.fleet.live.apply_changes import Changes, Move, Stage, Step
from moorage.fleet.live.apply_reading import read_copy, writers_for
from moorage.fleet.live.writer import Writer
from moorage.kube.client import ApiError, Unreachable
from moorage.kube.connection import Connection
from moorage.kube.informer import list_objects

_POLL_SECONDS = 0.5
_TRIES = 5


async def carry_out(changes: Changes, connections: Mapping[str, Connection], timeout_seconds: float) -> None:
    at_once = [step for step in changes.steps if not step.change.waits]
    async with writers_for(connections) as writers:
        # The next run may take a move that was cut short for a scale-down. A failure shows when the step is taken.
        for step in (step for step in changes.steps if step.change.waits):
            with suppress(ApiError, Unreachable):
                await _keep_claims(writers[step.change.cluster], step)
        await asyncio.gather(
            *(
                _in_stages(writer, [step for step in at_once if step.change.cluster == name])
                for name, writer in writers.items()
            )
        )
        await asyncio.gather(*(_finish(move, writers, at_once, timeout_seconds) for move in changes.moves))


async def _in_stages(writer: Writer, steps: Sequence[Step]) -> None:
    """A stage needs those before it, so a failure ends the member's turn."""
    defines_kinds = any(step.stage == Stage.DEFINITIONS for step in steps)
    for stage in Stage:
        now = [step for step in steps if step.stage == stage]
        await asyncio.gather(*(_take(writer, step, defines_kinds) for step in now))
        if failed := next((step for step in now if step.change.state == "failed"), None):
            _skip([step for step in steps if step.stage > stage], f"{failed.document.ref} was not written")
            return


async def _take(writer: Writer, step: Step, defines_kinds: bool) -> None:
    for _ in range(_TRIES):
        try:
            cause = await _write(writer, step)
            break
        except (ApiError, Unreachable) as error:
            cause, status = str(error), error.status if isinstance(error, ApiError) else None
            if defines_kinds and status == HTTPStatus.NOT_FOUND:
                await asyncio.sleep(_POLL_SECONDS)  # A new kind takes a moment to be served.
            elif not (step.copy and status == HTTPStatus.CONFLICT):
                break
    step.change.state = "failed" if cause else "done"
    step.change.message = cause or step.change.message


async def _write(writer: Writer, step: Step) -> str:
    """Returns why it must not. Minutes may have passed since the object was read, so it is read again."""
    copy: Copy | None = None
    if step.copy:
        copy = await read_copy(writer, step.document.body["apiVersion"], step.document.ref)
        if copy is None or copy.is_leaving:
            return "" if step.change.action == "delete" else "someone has deleted it since it was read"
        if (copy.uid, copy.fleet) != (step.copy.uid, step.copy.fleet):
            return "someone has replaced or claimed it since it was read"
    await _keep_claims(writer, step)
    # A Job's label, suspension and parallelism take a write each.
    for _ in range(3 if runs_once(step.document.ref[:2]) else 1):
        if (write := step.write(copy)) and (stored := await writer.perform(write)):
            copy = Copy(stored)
    return ""


async def _keep_claims(writer: Writer, step: Step) -> None:
    if step.copy is None or step.keeps_claims_beyond is None:
        return
    name = step.document.ref.namespace
    listed = await list_objects(writer.client, PersistentVolumeClaim, namespace=name)
    claims = (decode(each, PersistentVolumeClaim) for each in listed)
    if unkept := list(endangered(step.copy.body, step.keeps_claims_beyond, claims)):
        namespace = await read_copy(writer, "v1", Ref(*NAMESPACE, "", name))
        for claim in unkept:
            await writer.perform(keep(step.change.cluster, claim, namespace.uid if namespace else ""))


async def _finish(move: Move, writers: Mapping[str, Writer], earlier: Sequence[Step], timeout_seconds: float) -> None:
    if undone := next((step for step in move.first if step.change.state != "done"), None):
        _skip(move.then, f"the old replicas stay: {undone.document.ref} was not written in {undone.change.cluster}")
    elif lagging := await _wait(move, writers, timeout_seconds):
        _skip(move.then, f"the old replicas stay: after {timeout_seconds:g} s, {lagging}")
    else:
        for name in dict.fromkeys(step.change.cluster for step in move.then):
            steps = [step for step in move.then if step.change.cluster == name]
            needs = (step for step in earlier if step.change.cluster == name and step.stage < Stage.WORKLOADS)
            if undone := next((step for step in needs if step.change.state != "done"), None):
                _skip(steps, f"{undone.document.ref} was not written")
            else:
                await _in_stages(writers[name], steps)


async def _wait(move: Move, writers: Mapping[str, Writer], seconds: float) -> str:
    """Returns what is still not ready when the time is up."""

    async def look() -> str:
        answers = await asyncio.gather(*(_lagging(name, writers[name], move) for name in move.shares))
        return "; ".join(filter(None, answers))

    lagging = await look()
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while lagging:
                await asyncio.sleep(_POLL_SECONDS)
                lagging = await look()
    return lagging


async def _lagging(member: str, writer: Writer, move: Move) -> str:
    try:
        copy = await read_copy(writer, move.workload.body["apiVersion"], move.workload.ref)
    except (ApiError, Unreachable) as error:
        return f"{member} cannot be read: {error}"
    if copy is None or copy.is_leaving:
        return f"{member} no longer has it"
    needed = needed_ready(move.shares[member], copy.replicas, is_autoscaled=member in move.autoscaled)
    if copy.ready < needed:
        return f"{member} has {copy.ready} of {needed} ready"
    return "" if copy.is_observed else f"the controller in {member} has not seen the change"


def _skip(steps: Sequence[Step], why: str) -> None:
    for step in steps:
        step.change.state, step.change.message = "skipped", why
