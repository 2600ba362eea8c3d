"""Queues for people: their tree, what a plan does to them, and where one work stands."""

from collections.abc import Iterator, Sequence

from moorage.api.quantity import format_amount
from moorage.planning.results import (
    ExplainedWork,
    PlannedQueue,
    QueueAccount,
    QueueStanding,
    QueueTree,
    WaitingWork,
)
from moorage.report.text import MAX_NAMES, Line, counted, left_out, paragraphs, some, table

MAX_QUEUES = 40
MAX_WAITING = 5
_FIGURES = ("FLAVOR", "RESOURCE", "USED", "QUOTA", "BORROWED", "CEILING")
Row = tuple[list[str], str]


def queues_report(tree: QueueTree, *, wide: bool = False) -> Iterator[Line]:
    """With `wide`, no list is cut."""
    if not tree.queues:
        return iter([Line("The input holds no queue of Kueue, Volcano or KAI.")])
    shown = tree.queues if wide else _busiest(tree.queues)
    rows = (row for each in shown for row in _rows(_title(each), each.accounts, _counts(each)))
    overview = table(("QUEUE", *_FIGURES, "RUNNING", "WAITING"), rows, numeric=range(3, 9))
    over = [line for each in tree.queues for line in _over_quota(each.name, each.accounts)]
    problems = [Line(each, "red") for each in dict.fromkeys(each.problem for each in tree.queues) if each]
    lines = (_line_of(each, wide) for each in shown if each.waiting)
    return paragraphs([[*overview, *left_out(tree.queues, len(shown), "queue")], [*over, *problems], *lines])


def _busiest(queues: Sequence[QueueStanding]) -> list[QueueStanding]:
    """With all that is above them, and in the tree's order."""
    paths, trail = [], list[int]()
    for place, each in enumerate(queues):
        trail = [*trail[: each.depth], place]
        paths.append(trail)
    ranked = sorted(range(len(queues)), key=lambda place: (-len(queues[place].waiting), -queues[place].running))
    return [queues[place] for place in sorted({above for each in ranked[:MAX_QUEUES] for above in paths[each]})]


def _title(queue: QueueStanding) -> str:
    return "  " * queue.depth + queue.name + ("" if queue.state == "open" else f" ({queue.state})")


def _counts(queue: QueueStanding) -> list[str]:
    return ["", ""] if queue.kind == "Cohort" else [f"{queue.running:,}", f"{len(queue.waiting):,}"]


def _rows(title: str, accounts: Sequence[QueueAccount], counts: list[str]) -> Iterator[Row]:
    if not accounts:
        yield [title, *["-"] * len(_FIGURES), *counts], "none"
    for each in accounts:
        figures = (amount(each.resource, figure) for figure in (each.used, each.quota, each.borrowed, each.ceiling))
        style = "red" if each.over else "yellow" if each.borrowed else "none"
        yield [title, each.flavor or "-", each.resource, *figures, *counts], style
        title, counts = "", [""] * len(counts)


def amount(resource: str, figure: float | None) -> str:
    """From cores, bytes or devices."""
    return "-" if figure is None else format_amount(resource, round(figure * 1000) if resource == "cpu" else figure)


def _of(resource: str, flavor: str | None, figure: float) -> str:
    return f"{amount(resource, figure)} {resource}" + (f" of {flavor}" if flavor else "")


def _over_quota(name: str, accounts: Sequence[QueueAccount]) -> Iterator[Line]:
    if over := [_of(each.resource, each.flavor, each.over) for each in accounts if each.over]:
        yield Line(f"{name} is over its ceiling by {', '.join(over)}.", "red")


def _line_of(queue: QueueStanding, wide: bool) -> Iterator[Line]:
    limit = None if wide else MAX_WAITING
    yield Line(f"Waiting in {queue.name}", "bold")
    for place, work in enumerate(queue.waiting[:limit], 1):
        needs = "".join(f", {_of(resource, None, figure)}" for resource, figure in work.needs.items())
        yield Line(
            f"  {place}. {work.namespace}/{work.name}: priority {work.priority}, {counted(work.pods, 'pod')}{needs}"
        )
        if verdict := _verdict(work, wide):
            yield Line(f"     {verdict}", "green" if work.would_start else "none")
    yield from left_out(queue.waiting, limit, "workload")


def _verdict(work: WaitingWork, wide: bool) -> str | None:
    if not work.would_start:
        return work.message
    cost = f", by evicting {some(work.evicts, None if wide else MAX_NAMES)}" if work.evicts else ""
    return f"On its own it would start now{cost}."


def planned_queue_blocks(queues: Sequence[PlannedQueue], wide: bool) -> Iterator[Line]:
    limit, names = (None, None) if wide else (MAX_QUEUES, MAX_NAMES)
    ranked = sorted(queues, key=lambda each: (not each.edited, not each.evicted, not each.waiting))
    kept = set(map(id, ranked[:limit]))
    shown = [each for each in queues if id(each) in kept]
    rows = (row for each in shown for row in _rows(each.name + " (edited)" * each.edited, each.accounts, []))
    fates = []
    for each in shown:
        for verb, works in _fates(each).items():
            if works:
                fates.append(Line(f"{each.name} {verb} {some(works, names)}."))
        fates += _over_quota(each.name, each.accounts)
    overview = table(("QUEUE", *_FIGURES), rows, numeric=range(3, 7))
    return paragraphs([[*overview, *left_out(queues, limit, "queue")], fates])


def _fates(queue: PlannedQueue) -> dict[str, Sequence[str]]:
    """Work that is evicted and then runs again, as after a drain, is neither new nor lost."""
    again = set(queue.started).intersection(queue.evicted).difference(queue.waiting)
    return {
        "starts": [each for each in queue.started if each not in again],
        "restarts": [each for each in queue.started if each in again],
        "loses": [each for each in queue.evicted if each not in again],
        "keeps waiting": queue.waiting,
    }


def work_explanation(work: ExplainedWork, wide: bool) -> Iterator[Line]:
    name, names = f"{work.namespace}/{work.name}", None if wide else MAX_NAMES
    if work.place is None:
        yield Line(f"{name} runs in queue {work.queue}.", "bold green")
    else:
        position = f"{name} is number {work.place:,} of {work.waiting:,} in queue {work.queue}"
        yield Line(f"{position}, and {'must wait' if work.message else 'would start now'}.", _mood(work))
    if work.message:
        yield Line(f"  {work.message}")
    facts = {
        "Ahead": some(work.ahead, names),
        "Flavors": ", ".join(work.flavors),
        "Nodes": some(sorted(set(work.nodes.values())), names),
        "Reclaims": some(work.evicts, names),
        "Borrowing": some(
            [f"{each.queue} ({_of(each.resource, each.flavor, each.amount)})" for each in work.borrowers], names
        ),
        "Start": work.expected_start and f"{work.expected_start}, if what runs ends on time and nothing overtakes it",
    }
    yield from (Line(f"  {f'{title}:':<11}{fact}") for title, fact in facts.items() if fact)


def _mood(work: ExplainedWork) -> str:
    return "bold red" if work.message else "bold green"
