"""A comparison for people: one column for each configuration, then why pods stay pending, then what got worse."""

from collections.abc import Iterator

from moorage.planning.compare import Column, Comparison, how_worse
from moorage.report.plan import unplanned_lines
from moorage.report.text import MAX_NAMES, Line, counted, grouped, paragraphs, some, table

MAX_REASONS = 3


def comparison_report(comparison: Comparison) -> Iterator[Line]:
    columns = comparison.columns
    rows = (((title, *(f"{each:,}" for each in counts)), "none") for title, counts in _measures(comparison))
    overview = table(("", *(each.name for each in columns)), rows, numeric=range(1, len(columns) + 1))
    alike = grouped(
        columns, lambda each: tuple((pod.namespace, pod.name, pod.message) for pod in each.pending_pods)
    ).values()
    unplanned = unplanned_lines(comparison.unplanned, wide=False)
    return paragraphs([overview, *map(_pending, alike), unplanned, _verdicts(columns)])


def _measures(comparison: Comparison) -> Iterator[tuple[str, list[int]]]:
    columns = comparison.columns
    yield "Pods placed", [each.placed for each in columns]
    yield "Pods pending", [each.pending for each in columns]
    yield "Pods evicted", [each.evicted for each in columns]
    yield f"Nodes used, of {comparison.nodes:,}", [each.nodes_used for each in columns]
    if gpus := [each.gpus for each in columns if each.gpus]:
        yield "GPUs free", [each.free for each in gpus]
        yield "  of them stranded", [each.stranded for each in gpus]
        yield "Whole GPU nodes free", [each.free_nodes for each in gpus]
    gangs = [each.gangs for each in columns]
    if any(each.placed or each.waiting for each in gangs):
        yield "Gangs placed", [each.placed for each in gangs]
        for tier in sorted({tier for each in gangs for tier in each.tiers}):
            yield f"  at tier {tier}", [each.tiers.get(tier, 0) for each in gangs]
        yield "Gangs waiting", [each.waiting for each in gangs]


def _pending(alike: list[Column]) -> Iterator[Line]:
    reasons = sorted(grouped(alike[0].pending_pods, lambda pod: pod.message).values(), key=len, reverse=True)
    if reasons:
        yield Line(f"Pending under {', '.join(each.name for each in alike)}", "bold red")
    for pods in reasons[:MAX_REASONS]:
        yield Line(f"  {some([f'{pod.namespace}/{pod.name}' for pod in pods], MAX_NAMES)}", "bold")
        yield Line(f"    {pods[0].message}")
    if len(reasons) > MAX_REASONS:
        yield Line(f"... and {counted(len(reasons) - MAX_REASONS, 'more reason')} (-o json shows all)", "dim")


def _verdicts(columns: list[Column]) -> Iterator[Line]:
    for column in columns:
        if column.worse:
            yield Line(f"{how_worse(column, columns[0])}.", "bold red")
