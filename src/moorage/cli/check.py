"""`--check` and `--accept`, which mean the same on every command that has them."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol

from moorage.api.errors import InputError
from moorage.cli import output
from moorage.report.text import Line

if TYPE_CHECKING:
    from moorage.api.findings import Finding


class _Checked(Protocol):
    warnings: list[str]
    findings: list[Finding]


def add_check(parser: ArgumentParser, question: str, **options: Any) -> None:
    group = parser.add_argument_group("check")
    text = f"exit with status 1 unless it is known that {question}"
    group.add_argument("--check", help=text, **(options or {"action": "store_true"}))
    for flag, metavar, text in (
        ("--accept", "CODE[=PATTERN]", "let the findings with this code pass, or those whose object matches"),
        ("--accept-file", "FILE", "as --accept, for each line of the file"),
    ):
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=f"{text}; repeats")


class Check:
    """Made before any work is done, so that a mistake in what is accepted stops the command at once."""

    def __init__(self, command: str, arguments: Namespace) -> None:
        from moorage.planning.accepting import acceptance, read_acceptances

        if sum("-" in getattr(arguments, flag, ()) for flag in ("accept_file", "filename", "delete", "previous")) > 1:
            raise InputError("- is given twice, and standard input can be read only once")
        self._command, self._form, self._is_asked = command, arguments.output, bool(arguments.check)
        self._acceptances = [acceptance(each, "--accept") for each in arguments.accept]
        self._acceptances += (each for path in arguments.accept_file for each in read_acceptances(path))

    @property
    def reads_findings(self) -> bool:
        return self._is_asked or self._form in ("json", "markdown")

    def conclude(self, result: _Checked, write: Callable[[], None]) -> output.ExitStatus:
        """Marks what is accepted, has the result written, and then gives the verdict."""
        from moorage.planning.accepting import accept
        from moorage.report.findings import check_lines

        if self._acceptances:
            accept(result.findings, self._acceptances)
        write()
        if self._is_asked and result.findings and self._form != "markdown":
            output.aside(check_lines(result.findings, wide=self._form == "wide"))
        return output.failed_if(self._is_asked and not all(each.accepted for each in result.findings))

    def answer(self, result: _Checked, lines: Callable[[], Iterable[Line]]) -> output.ExitStatus:
        output.warnings(result.warnings)
        return self.answer_without_warnings(result, lines)

    def answer_without_warnings(self, result: _Checked, lines: Callable[[], Iterable[Line]]) -> output.ExitStatus:
        return self.conclude(result, lambda: self._write(result, lines))

    def _write(self, result: _Checked, lines: Callable[[], Iterable[Line]]) -> None:
        from moorage.report.findings import comment

        if self._form == "json":
            output.json_document(result)
        elif self._form == "markdown":
            output.markdown(comment(self._command, result.findings, result.warnings, lines()))
        else:
            output.report(lines())
