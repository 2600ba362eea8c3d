"""The changes of `fleet apply`, for people."""

from collections.abc import Iterator, Sequence

from moorage.fleet.offline.results import MemberChange
from moorage.report.text import Line, counted, table

_STYLES = {"refuse": "red", "delete": "yellow"}


def changes_report(changes: Sequence[MemberChange]) -> Iterator[Line]:
    """Never shortened: it is what a person approves."""
    rows = [
        (
            [each.cluster, each.namespace or "-", f"{each.kind}/{each.name}", _words(each)],
            _STYLES.get(each.action, "none"),
        )
        for each in changes
    ]
    if rows:
        yield from table(("CLUSTER", "NAMESPACE", "OBJECT", "CHANGE"), rows)


def problems(changes: Sequence[MemberChange]) -> Iterator[str]:
    for each in changes:
        title = f"{each.kind} {each.namespace}/{each.name}" if each.namespace else f"{each.kind} {each.name}"
        if each.action == "refuse":
            yield f"cluster {each.cluster}: refused {title}: {each.message}"
        elif each.state in ("failed", "skipped"):
            verb = "could not" if each.state == "failed" else "did not"
            yield f"cluster {each.cluster}: {verb} {each.action} {title}: {each.message}"


def outcome(changes: Sequence[MemberChange], *, is_dry_run: bool) -> Line:
    if not changes:
        return Line("Nothing to change.")
    if refused := sum(each.action == "refuse" for each in changes):
        return Line(f"{counted(refused, 'change')} refused, so nothing was written.", "red")
    if is_dry_run:
        return Line(f"{counted(len(changes), 'change')} to make. This is a dry run, so nothing was written.")
    done = sum(each.state == "done" for each in changes)
    return Line(f"{done:,} of {counted(len(changes), 'change')} made.", "none" if done == len(changes) else "red")


def _words(change: MemberChange) -> str:
    if change.action == "refuse":
        return f"refused: {change.message}"
    words: str = change.action
    if change.action == "create" and change.replicas is not None:
        words += f" with {change.replicas}"
    elif change.replicas not in (None, change.previous):
        words += f"{'' if change.action == 'scale' else ', scale'} {change.previous} -> {change.replicas}"
    if change.message:
        words += f" ({change.message})"
    return f"{words}, once the replicas that stay are ready" if change.waits else words
