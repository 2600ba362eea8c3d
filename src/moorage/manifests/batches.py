"""A large JSON list as many small ones, so that a cluster's dump is never in memory all at once.

A cut between two items is guessed, and proved by parsing what lies before it. A file that does not yield to this is
read whole, and its errors are found there.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from moorage.manifests import limits
from moorage.manifests.cluster_info import without_logs
from moorage.manifests.documents import JsonDocument, split_documents
from moorage.manifests.files import STDIN, read_text, source_name

_SMALLEST_FILE_BYTES = 2**22
# A batch is read several times over, so it should stay in the processor's cache.
_BATCH_BYTES, _LONGEST_BATCH_BYTES, _EDGE_BYTES = 2**17, 2**24, 4096
_GUESSES = 4
_FIRST_ITEM = re.compile(rb'"items"\s*:\s*\[\s*(\{\s*"\w+")')
_scan = msgspec.json.Decoder(msgspec.Raw).decode


class _Frame(NamedTuple):
    """The text around a list's items."""

    head: bytes
    tail: bytes
    opening: bytes
    """How the first item begins, and probably the others."""


def documents_in(path: str) -> Iterator[JsonDocument]:
    """The documents of a file, or of standard input for `-`. Raises InputError."""
    if path != STDIN and (batches := _batches_of(path)):
        return batches
    source = source_name(path)
    return iter(split_documents(without_logs(read_text(path).encode(), source), source))


def _batches_of(path: str) -> Iterator[JsonDocument] | None:
    try:
        size = Path(path).stat().st_size
        if not _SMALLEST_FILE_BYTES < size <= limits.MAX_FILE_BYTES:
            return None
        with Path(path).open("rb") as file:
            frame = _frame_of(file)
            spans = frame and _spans(file, frame)
    except (OSError, ValueError, RecursionError):
        return None
    return _read(path, frame, spans) if frame and spans else None


def _frame_of(file: BinaryIO) -> _Frame | None:
    first = _FIRST_ITEM.search(start := file.read(_EDGE_BYTES))
    if first is None:
        return None
    file.seek(-_EDGE_BYTES, os.SEEK_END)
    end = file.read()
    frame = _Frame(start[: first.start(1)], end[end.rindex(b"]") :], first[1])
    match msgspec.json.decode(frame.head + frame.tail):
        case {"metadata": {"name": _}}:
            return None
        case {"kind": str(kind), "items": []} if kind.endswith("List"):
            return frame
    return None


def _spans(file: BinaryIO, frame: _Frame) -> list[tuple[int, int]] | None:
    """For each batch, the length of its items, and that with what separates them from the next batch."""
    spans: list[tuple[int, int]] = []
    start, size = len(frame.head), _BATCH_BYTES
    while True:
        file.seek(start)
        text = file.read(size)
        if len(text) < size:
            last = text.removesuffix(frame.tail)
            return [*spans, (len(last), len(last))] if _are_whole(last) else None
        if span := _last_cut(text, frame.opening):
            spans.append(span)
            start, size = start + span[1], _BATCH_BYTES
        elif (size := 2 * size) > _LONGEST_BATCH_BYTES:
            return None


def _last_cut(text: bytes, opening: bytes) -> tuple[int, int] | None:
    cut, guesses = len(text), _GUESSES
    while guesses and (cut := text.rfind(opening, 0, cut)) > 0:
        comma = text.rfind(b",", 0, cut)
        if comma > 0 and not text[comma + 1 : cut].strip(b" \t\r\n"):
            if _are_whole(memoryview(text)[:comma]):
                return comma, cut
            guesses -= 1
    return None


def _are_whole(items: bytes | memoryview) -> bool:
    try:
        _scan(b"".join((b"[", items, b"]")))
    except msgspec.DecodeError:
        return False
    return True


def _read(path: str, frame: _Frame, spans: list[tuple[int, int]]) -> Iterator[JsonDocument]:
    import numpy as np  # It counts line ends several times as fast as `bytes.count`.

    line = 1
    with Path(path).open("rb") as file:
        file.seek(len(frame.head))
        for length, with_separator in spans:
            text = file.read(with_separator)
            json = b"".join((frame.head, memoryview(text)[:length], frame.tail))
            yield JsonDocument(json if json.isascii() else json.decode(errors="replace").encode(), path, line)
            line += int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
