"""What the live scheduler decides on a stream of watch events, with no API server."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from moorage.api.decoding import convert_naming_fields
from moorage.api.errors import InputError
from moorage.api.kinds import SCHEDULING_KINDS, group_of
from moorage.api.pod import Pod
from moorage.config.settings import PluginSources, load_settings
from moorage.engine.actions import Bind, Preempt, Prepare, Reject
from moorage.engine.engine import Engine
from moorage.engine.events import Deleted, Event, PreBound, Succeeded, Upserted
from moorage.simulation.results import PlannedPod
from moorage.state.pods import PodRecord

_WATCHED = {(group_of(each.api_version), each.kind): each for each in SCHEDULING_KINDS}


def replay(
    batches: Iterable[Iterable[Mapping[str, Any]]],
    /,
    *,
    preset: str | None = None,
    plugins: PluginSources = (),
    seed: int = 0,
) -> Iterator[list[PlannedPod]]:
    """Yields the pods that were decided after each batch of watch events. The batches are a second apart.

    Every bind succeeds, and nothing else happens that the events do not say: a victim stays until one deletes it.
    """
    engine = Engine(load_settings(None, preset, plugins)[0], seed=seed, live=True)
    for second, batch in enumerate(batches):
        for number, watched in enumerate(batch, 1):
            try:
                event = _event_in(watched)
            except InputError as error:
                raise InputError(f"batch {second + 1}, event {number}: {error}") from None
            if event:
                engine.handle(event, second)
        yield _decisions(engine, second)


def _event_in(watched: object) -> Event | None:
    match watched:
        case {"type": "BOOKMARK"}:
            return None
        case {
            "type": "ADDED" | "MODIFIED" | "DELETED" as verb,
            "object": {"apiVersion": str(version), "kind": str(kind), "metadata": {"name": str(name)}} as document,
        }:
            pass
        case _:
            raise InputError(
                "expected a type of ADDED, MODIFIED or DELETED, and an object with apiVersion, kind and metadata.name"
            )
    if (model := _WATCHED.get((group_of(version), kind))) is None:
        return None
    try:
        source = convert_naming_fields(dict(document), model)
    except InputError as error:
        raise InputError(f"{kind} {name}: {error}") from None
    if verb != "DELETED":
        return Upserted(source)
    if isinstance(source, Pod) and source.status.phase == "Succeeded":
        return Succeeded(source, present=False)
    return Deleted(source)


def _decisions(engine: Engine, now: float) -> list[PlannedPod]:
    decided: dict[PodRecord, PlannedPod] = {}

    def of(pod: PodRecord) -> PlannedPod:
        return decided.setdefault(pod, PlannedPod(pod.namespace, pod.name))

    while (actions := engine.step(now)) is not None:
        for action in actions:
            match action:
                case Bind(binding):
                    pod = of(binding.pod)
                    pod.node, pod.message = binding.node, None
                case Prepare(bind):
                    engine.handle(PreBound(bind.binding.pod), now)
                case Reject():
                    of(action.pod).message = action.message
                case Preempt():
                    of(action.pod).victims += (victim.key for victim in action.victims)
    return list(decided.values())
