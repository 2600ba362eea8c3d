"""Applies one plan to live members, and records in each change how it went."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from msgspec.structs import asdict

from moorage.api.decoding import convert, decode
from moorage.api.documents import NAMESPACE, SERVICE, Document, Ref
from moorage.api.pod import Pod
from moorage.api.storage import PersistentVolumeClaim
from moorage.api.taught import Taught, TaughtKinds
from moorage.fleet.control.copies import Copy
from moorage.fleet.control.taught import TaughtCopy
from moorage.fleet.control.writes import keep
from moorage.fleet.decide.claims import endangered
from moorage.fleet.decide.handover import needed_ready
from moorage.fleet.decide.meshes import made_for, made_with
from moorage.fleet.decide.once import has_one_home
from moorage.fleet.decide.rendering import Contents, Renderer
from moorage.fleet.decide.workloads import PolicySelection
from moorage.fleet.formats.model import Conduct
from moorage.fleet.live.apply_changes import Changes, Move, Step, WriteStage
from moorage.fleet.live.writer import Writer, read_copy, read_members, require_all_read, require_distinct, writers_for
from moorage.fleet.offline.plan import FleetPlanning, read_hub
from moorage.fleet.offline.results import AppliedPlan
from moorage.kube.client import ApiError, Unreachable
from moorage.kube.cluster import read_cluster
from moorage.kube.connection import Connection
from moorage.kube.informer import list_objects
from moorage.planning.inputs import Input
from moorage.workloads.kinds import kind_for

_POLL_SECONDS = 0.5
_TRIES = 5


class FleetApply:
    """Reads and plans as it is built, and writes nothing. Raises InputError. `options` are FleetPlanning's."""

    def __init__(self, source: Input, connections: Mapping[str, Connection], fleet: str, **options: Any) -> None:
        require_distinct(connections)
        self._connections, hub = connections, read_hub(source)
        require_all_read(dict.fromkeys(sorted(hub.sites.keys() - connections.keys()), "no flag gives its kubeconfig"))
        selection = PolicySelection(hub)
        documents = {ref: each.document for ref, each in selection.workloads.items()} | selection.settling
        versions = {ref: each.body["apiVersion"] for ref, each in documents.items()}
        everywhere = dict.fromkeys(connections, versions)
        self._copies = asyncio.run(read_members(connections, everywhere))
        members = {name: partial(_read, each, hub.kinds) for name, each in connections.items()}
        self._planning = FleetPlanning(source, members, skips_suspended=True, given=self._copies, **options)
        self._require_one_view()
        self._changes = self._find_changes(fleet)
        steps = sorted(self._changes.steps, key=lambda step: (step.change.waits, step.change.cluster, step.stage))
        changes = self._changes.refusals + [step.change for step in steps]
        self.result = AppliedPlan(**asdict(self._planning.result()), changes=changes)
        self.result.warnings += self._changes.warnings

    def carry_out(self, timeout_seconds: float) -> None:
        """Records in `result` how each change went. If any is refused, none is made."""
        if not self._changes.refusals:
            asyncio.run(carry_out(self._changes, self._connections, timeout_seconds))

    def _require_one_view(self) -> None:
        """The plan comes from lists, which leave out what may not be listed."""
        members = self._planning.members
        require_all_read(members.unknown)
        require_all_read({name: each.doubt for name, each in members.holdings.items() if each.doubt})
        for name, copies in self._copies.items():
            for ref in self._planning.planner.workloads:
                if (ref in copies) != members.holdings[name].has(ref):
                    require_all_read({name: f"{ref} has just come or gone, or its kind may not be listed"})

    def _find_changes(self, fleet: str) -> Changes:
        contents, warnings = self._render(lambda conduct: not conduct.is_suspended)
        claimed, _ = self._render(lambda conduct: conduct.take_over and not conduct.is_suspended)
        planner = self._planning.planner
        decisions = [each for each in planner.decisions.values() if not each.workload.policy.conduct.is_suspended]
        autoscalers = {
            each.workload.autoscaler[0].ref: each.workload.autoscaler[0].body["apiVersion"]
            for each in decisions
            if each.workload.autoscaler
        }
        others = {
            name: {ref: body["apiVersion"] for ref, body in bodies.items() if ref not in planner.workloads}
            for name, bodies in contents.items()
        }
        single = [each for each in planner.copied() if has_one_home(each.document.ref, each.policy)]
        single = [each for each in single if not each.policy.conduct.is_suspended]
        anywhere = autoscalers | {each.document.ref: each.document.body["apiVersion"] for each in single}
        to_read = {name: versions | anywhere for name, versions in others.items()}
        for name, found in asyncio.run(read_members(self._connections, to_read)).items():
            self._copies[name].update(found)
        changes = Changes(fleet, self._copies, self._planning.members.holdings)
        for each in single:
            changes.remove_all_but(each)
        changes.warnings += warnings
        policies = [each.policy for each in planner.workloads.values()] + [each.policy for each in planner.copied()]
        for ref in dict.fromkeys(each.ref for each in policies if each.conduct.is_suspended):
            changes.warnings.append(f"{ref} is suspended, so nothing is written for it")
        for name, versions in others.items():
            for ref in (ref for ref in versions if ref not in autoscalers):
                changes.add_object(name, contents[name][ref], take_over=ref in claimed[name])
        for decision in decisions:
            changes.add_workload(decision, contents)
        for name, copies in self._made_in_vain(contents).items():
            for copy in (each for each in copies.values() if made_for(each.body)):
                changes.remove_made(name, copy)
        return changes

    def _made_in_vain(self, contents: Mapping[str, Contents]) -> dict[str, dict[Ref, Copy]]:
        """By member, what its copies of the Services say was made for them, and is no longer wanted."""
        to_read: dict[str, dict[Ref, str]] = {name: {} for name in self._connections}
        for name, wanted in contents.items():
            services = (each for ref, each in self._copies[name].items() if ref[:2] == SERVICE and ref in wanted)
            made = (entry for each in services for entry in made_with(Document(each.body)).items())
            to_read[name] = {ref: version for ref, version in made if ref not in wanted}
        return asyncio.run(read_members(self._connections, to_read)) if any(to_read.values()) else {}

    def _render(self, is_chosen: Callable[[Conduct], bool]) -> tuple[dict[str, Contents], list[str]]:
        """What some of the policies send to each member, and warnings."""
        planner = self._planning.planner
        renderer = Renderer(self._planning.hub, self._planning.members.sites, with_secrets=True)
        decisions = [each for each in planner.decisions.values() if is_chosen(each.workload.policy.conduct)]
        copied = [each for each in planner.copied() if is_chosen(each.policy.conduct)]
        return renderer.everything(decisions, copied), renderer.warnings


def _read(connection: Connection, taught: TaughtKinds) -> Input:
    return Input(read_cluster(connection, taught), connection.namespace or "default", connection=connection)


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
    defines_kinds = any(step.stage == WriteStage.DEFINITIONS for step in steps)
    for stage in WriteStage:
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
    for _ in range(3 if kind_for(step.document.ref[:2]).runs_once else 1):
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
            needs = (step for step in earlier if step.change.cluster == name and step.stage < WriteStage.WORKLOADS)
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
        if copy and move.taught:
            copy = await _with_its_pods(copy, move.taught, writer)
    except (ApiError, Unreachable) as error:
        return f"{member} cannot be read: {error}"
    if copy is None or copy.is_leaving:
        return f"{member} no longer has it"
    needed = needed_ready(move.shares[member], copy.replicas, is_autoscaled=member in move.autoscaled)
    if copy.ready < needed:
        return f"{member} has {copy.ready} of {needed} ready"
    return "" if copy.is_observed else f"the controller in {member} has not seen the change"


async def _with_its_pods(copy: Copy, kind: type[Taught], writer: Writer) -> Copy:
    source = convert(copy.body, kind)
    pods = [decode(each, Pod) for each in await list_objects(writer.client, Pod, namespace=source.metadata.namespace)]
    return TaughtCopy(
        copy.body, source, lambda selector: (each for each in pods if selector.matches(each.metadata.labels))
    )


def _skip(steps: Sequence[Step], why: str) -> None:
    for step in steps:
        step.change.state, step.change.message = "skipped", why
