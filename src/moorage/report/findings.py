"""A check's verdict and its findings, for a terminal and as a comment on a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence

from moorage.api.findings import Finding
from moorage.report.text import Line, counted, visible

MAX_FINDINGS = 20
MAX_COMMENT_BYTES = 60_000
"""GitHub takes 65,536 characters. The rest is left for what a job adds."""
_FINDINGS_BYTES, _ACCEPTED_BYTES, _WARNINGS_BYTES = 30_000, 6_000, 6_000
_MAX_TEXT = 600
_BACKTICKS = re.compile("`+")


def verdict(findings: Sequence[Finding]) -> str:
    accepted = sum(each.accepted for each in findings)
    if accepted == len(findings):
        return f"passed, with {counted(accepted, 'accepted finding')}" if accepted else "passed"
    others = f", besides {accepted:,} accepted" if accepted else ""
    return f"failed, with {counted(len(findings) - accepted, 'finding')}{others}"


def check_lines(findings: Sequence[Finding], *, wide: bool) -> Iterator[Line]:
    """Each is headed by what `--accept` would take for it."""
    failing = [each for each in findings if not each.accepted]
    shown = failing if wide else failing[:MAX_FINDINGS]
    yield Line(f"The check {verdict(findings)}.", "bold red" if failing else "bold green")
    for each in shown:
        yield Line(f"  {each.code}={each.object}", "bold")
        yield Line(f"    {each.message}")
    if len(shown) < len(failing):
        yield Line(f"... and {counted(len(failing) - len(shown), 'more finding')} (-o json shows all)", "dim")


def comment(command: str, findings: Sequence[Finding], warnings: Sequence[str], report: Iterable[Line]) -> str:
    """Markdown. Whatever came from the input stands in code, where no link, tag, mention or emoji takes effect."""
    failing = [_item(each) for each in findings if not each.accepted]
    accepted = [_item(each) for each in findings if each.accepted]
    parts = [f"### {'❌' if failing else '✅'} `moorage {command}` {verdict(findings)}"]
    if failing:
        parts.append(_within(failing, _FINDINGS_BYTES, "\n... and {:,} more"))
    if accepted:
        parts.append(_folded("Accepted", _within(accepted, _ACCEPTED_BYTES, "\n... and {:,} more")))
    return _with_details(parts, warnings, report)


def summary_comment(command: str, summary: str, warnings: Sequence[str], report: Iterable[Line]) -> str:
    """Likewise, for a command that checks nothing."""
    return _with_details([f"### `moorage {command}`", _code(summary)], warnings, report)


def _with_details(parts: list[str], warnings: Sequence[str], report: Iterable[Line]) -> str:
    if warnings:
        items = [f"- {_code(each)}" for each in warnings]
        parts.append(_folded("Warnings", _within(items, _WARNINGS_BYTES, "\n... and {:,} more")))
    lines = [_shortened(line.text) for line in report]
    fence = _backticks_beyond("\n".join(lines), least=3)
    room = MAX_COMMENT_BYTES - sum(map(_size, parts)) - 2 * len(fence) - 200
    parts.append(_folded("Details", f"{fence}text\n{_within(lines, room, '... and {:,} more lines')}\n{fence}"))
    return "\n\n".join(parts) + "\n"


def _item(finding: Finding) -> str:
    return f"- **{finding.code}** {_code(finding.object)}\\\n  {_code(finding.message)}"


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _code(text: str) -> str:
    text = _shortened(text)
    ticks = _backticks_beyond(text, least=1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _backticks_beyond(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in _BACKTICKS.findall(text))])


def _shortened(text: str) -> str:
    """Some renderers give up on code that has a long run of backticks, so such a run is broken."""
    text = visible(text[: _MAX_TEXT + 1]).replace("`" * 20, "`" * 19 + " ")
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}..."


def _within(lines: Sequence[str], room: int, rest: str) -> str:
    for count, line in enumerate(lines):
        room -= _size(line) + 1
        if room < 0:
            return "\n".join([*lines[:count], rest.format(len(lines) - count)])
    return "\n".join(lines)


def _size(text: str) -> int:
    return len(text.encode())
