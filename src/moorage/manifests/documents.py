"""Text to documents. Whatever the syntax was, a document is JSON from here on."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from moorage.api.errors import InputError
from moorage.manifests import limits
from moorage.manifests.files import read_text, source_name

Json = bytes | msgspec.Raw

_LOOKS_LIKE_JSON = re.compile(rb'\s*(\{\s*["}]|\[)')
_MALFORMED = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")
# Text that stays JSON for this long is not YAML, and the far slower YAML parser would only delay the error.
_SURELY_JSON_BYTES = 2**20
_scan = msgspec.json.Decoder(msgspec.Raw).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class JsonDocument(NamedTuple):
    json: Json
    source: str
    line: int = 0  # 0 if it did not come from text
    item_lines: Sequence[int] | None = None  # None if `json` is the text as written

    @property
    def location(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source

    def search_for(self, item: Json) -> str:
        """The location of an item of a JSON list. This reads the whole document, so it is for errors only."""
        text = bytes(self.json)
        lines_before = text.count(b"\n", 0, text.find(bytes(item)))
        return f"{self.source}:{self.line + lines_before}" if self.line else self.source


class _MalformedJsonError(InputError):
    def __init__(self, message: str, *, may_be_yaml: bool) -> None:
        super().__init__(message)
        self.may_be_yaml = may_be_yaml


def read_documents(path: str | os.PathLike[str]) -> list[tuple[str, Any]]:
    """The location (`file:line`) and plain value of each document in a file, or in standard input for `-`."""
    name = os.fspath(path)
    return parse_documents(read_text(name), source_name(name))


def parse_documents(text: str, source: str) -> list[tuple[str, Any]]:
    """As `read_documents`, from text."""
    values = []
    for document in split_documents(text.encode(errors="replace"), source):
        try:
            values.append((document.location, to_plain(document.json)))
        except ValueError as error:
            raise InputError(f"{document.location}: {error}") from None
    return values


def split_documents(data: bytes, source: str) -> list[JsonDocument]:
    """Split UTF-8 text, which holds JSON values one after another or a YAML stream."""
    if not _LOOKS_LIKE_JSON.match(data):
        return _yaml_documents(data, source)
    try:
        return list(_json_documents(data, source))
    except _MalformedJsonError as error:
        if not error.may_be_yaml:
            raise
        try:
            return _yaml_documents(data, source)
        except InputError as yaml_error:
            raise (yaml_error if b"\n---" in data else error) from None


def _yaml_documents(data: bytes, source: str) -> list[JsonDocument]:
    from moorage.manifests.yaml_stream import parse_yaml

    return [
        JsonDocument(msgspec.json.encode(value), source, line, item_lines)
        for value, line, item_lines in parse_yaml(data, source)
    ]


def _json_documents(data: bytes, source: str) -> Iterator[JsonDocument]:
    view = memoryview(data)
    start = min(index for index in (data.find(b"{"), data.find(b"[")) if index >= 0)
    line = 1 + data.count(b"\n", 0, start)
    while True:
        try:
            yield JsonDocument(_scan(view[start:]), source, line)
            return
        except RecursionError:
            raise InputError(f"{source}:{line}: {limits.TOO_DEEP}") from None
        except msgspec.DecodeError as error:
            malformed = _MALFORMED.fullmatch(str(error))
        cause, stop = (malformed[1], start + int(malformed[2])) if malformed else ("it ends too soon", len(data))
        # msgspec has no call that reads one value of several, but it says where the next one starts.
        if cause != "trailing characters":
            line += data.count(b"\n", start, stop)
            is_yaml_marker = data.startswith((b"---", b"...", b"#"), start)
            may_be_yaml = malformed is not None and (stop < _SURELY_JSON_BYTES or is_yaml_marker)
            raise _MalformedJsonError(f"{source}:{line}: invalid JSON: {cause}", may_be_yaml=may_be_yaml)
        stop -= 1
        yield JsonDocument(_scan(view[start:stop]), source, line)
        line += data.count(b"\n", start, stop)
        start = stop


def text_at(json: Json, *path: str) -> str:
    """A string from JSON that may have any shape, or ""."""
    try:
        for key in path:
            json = _decode_fields(json)[key]
        return msgspec.json.decode(json, type=str)
    except (ValueError, KeyError, RecursionError):
        return ""


def to_plain(json: Json) -> Any:
    """Dicts and lists that are shallow enough to walk recursively. Raises ValueError."""
    try:
        value = msgspec.json.decode(json)
    except RecursionError:
        raise ValueError(limits.TOO_DEEP) from None
    level = [value]
    for _ in range(limits.MAX_DEPTH + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return value
        level = [child for each in containers for child in (each.values() if isinstance(each, dict) else each)]
    raise ValueError(limits.TOO_DEEP)
