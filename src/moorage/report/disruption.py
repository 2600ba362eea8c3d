"""Drains, losses and resilience, for people."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from moorage.report.text import MAX_NAMES, Line, counted, grouped, left_out, paragraphs, some, table
from moorage.simulation.results import Casualty, Disruption

if TYPE_CHECKING:
    from moorage.planning.resilience import Loss, Resilience
    from moorage.planning.weak_points import CheckedResilience

MAX_ROWS = 10


def disruption_blocks(disruption: Disruption, wide: bool) -> Iterator[Iterator[Line]]:
    yield _casualties("Blocking the drain", "bold red", disruption.blocked, wide)
    yield _casualties("Harmed", "bold yellow", disruption.harmed, wide)
    yield _verdicts(disruption, wide)


def _verdicts(disruption: Disruption, wide: bool) -> Iterator[Line]:
    limit = None if wide else MAX_NAMES
    if disruption.lost:
        yield Line(f"Lost: {some(disruption.lost, limit)}.")
    if disruption.drained:
        yield Line(f"Drained: {some(disruption.drained, limit)}.")
    if disruption.undrained:
        yield Line(f"Cannot be drained: {some(disruption.undrained, limit)}.", "bold red")


def _casualties(title: str, style: str, casualties: Sequence[Casualty], wide: bool) -> Iterator[Line]:
    if not casualties:
        return
    yield Line(title, style)
    groups, limit = grouped(casualties, lambda each: each.message), None if wide else MAX_ROWS
    for message, pods in list(groups.items())[:limit]:
        yield Line(f"  {some([f'{each.namespace}/{each.name}' for each in pods], None if wide else MAX_NAMES)}", "bold")
        yield Line(f"    {message}")
    yield from left_out(groups, limit, "cause")


def resilience_report(result: "CheckedResilience", *, wide: bool = False) -> Iterator[Line]:
    levels, limit = grouped(result.losses, lambda each: each.level), None if wide else MAX_ROWS
    shown = [each for losses in levels.values() for each in losses[:limit]]
    header = ("LEVEL", "LOST", "NODES", "DISPLACED", "STRANDED", "PREEMPTED", "HARMED")
    overview = list(table(header, map(_row, shown), numeric=range(2, 7))) if shown else []
    overview += (line for level, losses in levels.items() for line in left_out(losses, limit, level))
    # Without -o wide, the worst loss of each level stands for the others.
    detailed = result.losses if wide else [losses[0] for losses in levels.values()]
    return paragraphs(
        [overview, *(_details(each, wide) for each in detailed), _exposed(result, wide), _summary(result)]
    )


def _exposed(result: "CheckedResilience", wide: bool) -> Iterator[Line]:
    ranked = sorted(result.exposures, key=lambda each: each.cause == "only-replica")
    objects, limit = grouped(ranked, lambda each: each.object), None if wide else MAX_ROWS
    if objects:
        yield Line("Interrupted by one loss", "bold yellow")
    for about, alike in list(objects.items())[:limit]:
        yield Line(f"  {about}", "bold")
        for message, losses in list(grouped(alike, lambda each: each.message).items())[:limit]:
            names = [f"{each.level} {each.domain}" for each in losses]
            yield Line(f"    {message}, without any one of: {some(names, None if wide else MAX_NAMES)}")
    yield from left_out(objects, limit, "object")


def _row(loss: "Loss") -> tuple[list[str], str]:
    counts = (loss.nodes, loss.displaced, len(loss.stranded), len(loss.preempted), len(loss.harmed))
    return [loss.level, loss.domain, *(f"{each:,}" for each in counts)], "red" if loss.stranded else "none"


def _details(loss: "Loss", wide: bool) -> Iterator[Line]:
    limit = None if wide else MAX_NAMES
    fates = grouped(loss.stranded, lambda each: f"stranded: {each.message}")
    names = {fate: [f"{each.namespace}/{each.name}" for each in pods] for fate, pods in fates.items()}
    names |= {"preempted for a displaced pod": loss.preempted} if loss.preempted else {}
    for each in loss.harmed:
        names.setdefault(each.message, []).append(f"{each.namespace}/{each.name}")
    yield Line(f"Without {loss.level} {loss.domain}", "bold red" if loss.stranded else "bold yellow")
    for fate, pods in list(names.items())[:limit]:
        yield Line(f"  {some(pods, limit)}", "bold")
        yield Line(f"    {fate}")
    yield from left_out(names, limit, "cause")


def _summary(result: "Resilience") -> Iterator[Line]:
    for each in result.levels:
        tried = counted(each.domains, each.level)
        if each.stranding:
            yield Line(f"Of {tried}, {each.stranding:,} would strand pods if lost alone.", "bold red")
        else:
            yield Line(f"Of {tried}, none would strand pods if lost alone.", "bold green")
