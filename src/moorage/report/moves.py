"""Moves for people: what they achieve, the list in order, and what stands in the way."""

from collections.abc import Iterator, Sequence
from itertools import islice

from moorage.planning.moves_results import Blocker, Moves, PlannedMove, Saving, Wave
from moorage.report.text import Line, counted, grouped, indented, left_out, paragraphs, some, table

MAX_MOVES = 30
MAX_WAVES = 10
MAX_CAUSES = 8
MAX_NODES = 8
MAX_ALIKE = 3


def moves_report(result: Moves, *, wide: bool = False) -> Iterator[Line]:
    limit = None if wide else MAX_NODES
    if result.waves:
        return paragraphs([*_waves(result, wide), _conclusion(result)])
    outcome = [Line(f"Emptied: {some(result.emptied, limit)}")] if result.emptied else []
    if nodes := sorted({each.node for each in result.placed}):
        outcome.append(Line(f"{counted(len(result.placed), 'pod')} can then go to {some(nodes, limit)}"))
    kept = [Line(blocked_title(result), "bold"), *indented(_blockers(result.blocked, wide))] if result.blocked else []
    return paragraphs([_table(result.moves, wide), outcome, kept, _conclusion(result)])


def blocked_title(result: Moves) -> str:
    return "Must stay" if result.saving else "In the way"


def headline(result: Moves) -> str:
    moves = counted(len(result.moves), "move")
    if result.waves:
        stuck = len({each.node for wave in result.waves for each in wave.blocked})
        replaced = f"{counted(len(result.emptied), 'node')} replaced in {counted(len(result.waves), 'wave')}"
        return f"{replaced}, with {moves}{f'; {stuck:,} blocked' if stuck else ''}."
    if saving := result.saving:
        if not result.emptied:
            return "No node can go." if result.optimal else "No node was found that can go."
        saved = (
            f", which saves {saving.hourly_saving:,.2f} of {saving.hourly_cost:,.2f} an hour"
            if saving.hourly_cost
            else ""
        )
        when = f"after {moves}" if result.moves else "without any move"
        return f"{len(result.emptied):,} of {counted(saving.nodes, 'node')} can go {when}{saved}."
    if not result.found:
        if result.placed:
            return f"There is room for only a part of it{f', after {moves}' if result.moves else ''}."
        return "No moves make room." if result.optimal else "No moves were found that make room."
    return f"There is room after {moves}." if result.moves else "No moves are needed."


def details(result: Moves) -> Iterator[str]:
    """What qualifies the headline."""
    if result.message:
        yield f"{'Note' if result.found else 'Why'}: {result.message}"
    if result.saving and not result.optimal:
        yield f"This is not proved best. {_bound(result.saving)}"
    elif result.moves and not result.waves:
        yield "This is proved best." if result.optimal else "This is not proved best."
    if lost := sum(each.lost_gpu_hours for each in result.moves):
        yield f"The pods that move lose up to {lost:,.1f} GPU-hours of work."


def _bound(saving: Saving) -> str:
    if saving.hourly_cost is None:
        return f"No fewer than {counted(round(saving.lower_bound), 'node')} could hold the pods."
    return f"No nodes that hold the pods could cost less than {saving.lower_bound:,.2f} an hour."


def _conclusion(result: Moves) -> Iterator[Line]:
    yield Line(headline(result), "bold green" if result.found else "bold red")
    yield from map(Line, details(result))


def _table(moves: Sequence[PlannedMove], wide: bool) -> Iterator[Line]:
    if not moves:
        return
    limit = None if wide else MAX_MOVES
    columns = 5 if any(each.gang for each in moves) else 4
    rows = ((each.namespace, each.name, each.source, each.target, each.gang or "-") for each in moves[:limit])
    yield from table(("NAMESPACE", "POD", "FROM", "TO", "GANG")[:columns], ((row[:columns], "none") for row in rows))
    yield from left_out(moves, limit, "move")


def by_wave(result: Moves) -> Iterator[tuple[int, Wave, list[PlannedMove]]]:
    """Numbered from 1."""
    moves = iter(result.moves)
    return ((number, wave, list(islice(moves, wave.moves))) for number, wave in enumerate(result.waves, 1))


def steps_of(wave: Wave, limit: int | None) -> str:
    steps = {"add": wave.added, "empty and remove": wave.emptied, "then add": wave.added_after}
    return "; ".join(f"{verb} {some(nodes, limit)}" for verb, nodes in steps.items() if nodes) or "blocked"


def _waves(result: Moves, wide: bool) -> Iterator[Iterator[Line]]:
    limit = None if wide else MAX_WAVES
    # When the list is cut, the waves that are blocked are the ones to keep.
    kept = sorted(by_wave(result), key=lambda each: not each[1].blocked)[:limit]
    for number, wave, moves in sorted(kept, key=lambda each: each[0]):
        title = f"Wave {number:,}: {steps_of(wave, None if wide else MAX_NODES)}"
        lines = (*indented(_table(moves, wide)), *indented(_blockers(wave.blocked, wide)))
        yield iter((Line(title, "bold red" if wave.blocked else "bold"), *lines))
    yield left_out(result.waves, limit, "wave")


def _blockers(blocked: Sequence[Blocker], wide: bool) -> Iterator[Line]:
    groups, limit = grouped(blocked, lambda each: each.message), None if wide else MAX_CAUSES
    for message, alike in list(groups.items())[:limit]:
        for each in alike if wide else alike[:1]:
            others = "" if wide or len(alike) == 1 else f" (and {_the_rest(alike)})"
            yield Line(f"{each.node}: {each.pod or 'it'} {message}{others}", "yellow")
    yield from left_out(groups, limit, "cause")


def _the_rest(alike: Sequence[Blocker]) -> str:
    nodes = list(dict.fromkeys(each.node for each in alike[1:]))
    return f"{len(alike) - 1:,} more likewise{'' if nodes == [alike[0].node] else f', on {some(nodes, MAX_ALIKE)}'}"
