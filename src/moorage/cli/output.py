"""Writes answers to standard output, and warnings and errors to standard error, and names the exit statuses."""

import contextlib
import sys
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import TYPE_CHECKING, Protocol, TextIO

from moorage.api.errors import InputError
from moorage.report.text import Line

if TYPE_CHECKING:
    from moorage.report.page.model import Picture


class _Result(Protocol):
    warnings: list[str]


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    # What a shell reports for a process that SIGINT or SIGPIPE ended.
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def failed_if(condition: object) -> ExitStatus:
    return ExitStatus.FAILED if condition else ExitStatus.OK


def error(message: str) -> None:
    _write_lines(sys.stderr, [Line(f"error: {message}", "red")])


def warnings(messages: Iterable[str]) -> None:
    _write_lines(sys.stderr, [Line(f"warning: {message}", "yellow") for message in messages])


def note(message: str) -> None:
    _write_lines(sys.stderr, [Line(message)])


def aside(lines: Iterable[Line]) -> None:
    _write_lines(sys.stderr, list(lines))


def report(lines: Iterable[Line]) -> None:
    _write_lines(sys.stdout, list(lines))


def answer(result: _Result, form: str, lines: Callable[[], Iterable[Line]]) -> None:
    """Its warnings, and then the result as JSON or else in these lines."""
    warnings(result.warnings)
    if form == "json":
        json_document(result)
    else:
        report(lines())


def page(picture: "Picture") -> None:
    from moorage.report.page.document import document

    warnings(picture.warnings)
    html(document(picture))


def html(text: str) -> None:
    _write(sys.stdout, text.encode(errors="backslashreplace"))


def markdown(text: str) -> None:
    _write(sys.stdout, text.encode())


def json_document(document: object) -> None:
    import msgspec

    if sys.stdout.isatty():
        import json

        # Indented, and in ASCII, so that no control character reaches the terminal.
        _write(sys.stdout, json.dumps(msgspec.to_builtins(document), indent=2).encode(), b"\n")
    else:
        _write(sys.stdout, msgspec.json.encode(document), b"\n")


def _write_lines(stream: TextIO, lines: list[Line]) -> None:
    if not lines:
        return
    texts = _styled(stream, lines) if stream.isatty() else [line.visible() for line in lines]
    _write(stream, "\n".join(texts).encode(stream.encoding, "backslashreplace"), b"\n")


def _styled(terminal: TextIO, lines: list[Line]) -> list[str]:
    from rich.console import Console
    from rich.style import Style

    console = Console(file=terminal)
    plain = console.no_color or console.color_system is None or console.legacy_windows
    return [line.visible() if plain else Style.parse(line.style).render(line.visible()) for line in lines]


def _write(stream: TextIO, *parts: bytes) -> None:
    try:
        stream.flush()
        stream.buffer.writelines(parts)
        stream.buffer.flush()
    except OSError as failure:
        # Closing drops what is buffered, which the interpreter would otherwise try again, loudly, as it exits.
        with contextlib.suppress(OSError):
            stream.close()
        if isinstance(failure, BrokenPipeError):
            raise
        raise InputError(f"cannot write the output: {failure.strerror}") from None
