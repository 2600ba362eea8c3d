"""YAML to plain values, built from the C parser's events without recursion.

A scalar means what it does to kubectl, which follows neither YAML 1.1 nor 1.2 exactly.
"""

import math
import re
from base64 import b64decode
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import yaml
from yaml.cyaml import CParser  # type: ignore[attr-defined]

from moorage.api.errors import InputError
from moorage.manifests import limits

_MERGE_TAG = "tag:yaml.org,2002:merge"
_NO_KEY: Any = object()
_MERGE_KEY: Any = object()
Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: meaning
    for meaning, words in ((True, ("y", "yes", "on", "true")), (False, ("n", "no", "off", "false")), (None, ("null",)))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_WORDS[""] = _WORDS["~"] = None
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_PREFIXED = re.compile(r"[-+]?0([xX][0-9a-fA-F]+|[oO][0-7]+|[bB][01]+)")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_DECIMAL = re.compile(r"[-+]?(0|[1-9][0-9]{0,63})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_STRAY_UNDERSCORE = re.compile(r"(?<![0-9])_|_(?![0-9])")
_DATE = re.compile(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([Tt ]|\Z)")
_STANDARD_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}


class YamlDocument(NamedTuple):
    value: Any
    line: int
    item_lines: list[int]  # where each entry starts, if the document is an array or has `items`


class _Anchored(NamedTuple):
    value: Any
    size: int  # with aliases expanded, as limits.alias_allowance counts
    height: int


@dataclass(slots=True)
class _Open:
    """A map or a list whose end has not come yet."""

    value: Any
    anchor: str | None
    size_before: int
    item_lines: list[int] | None
    height: int = 1
    key: Any = _NO_KEY


def parse_yaml(data: bytes, source: str) -> Iterator[YamlDocument]:
    """Empty documents are left out. Aliased values are shared, not copied."""
    builder = _Builder(data)
    try:
        yield from builder.documents()
    except yaml.MarkedYAMLError as error:
        raise InputError(_describe(error, source)) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise InputError(f"{source}:{line}: invalid YAML: {error.reason} (is this a text file?)") from None
    except ValueError as error:
        raise InputError(f"{source}:{builder.line}: {error}") from None


def _describe(error: yaml.MarkedYAMLError, source: str) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    hint = " (a tab, @, % or a backtick)" if "cannot start any token" in str(error.problem) else ""
    return f"{source}:{line}: invalid YAML: {error.problem}{hint}{context}"


class _Builder:
    def __init__(self, data: bytes) -> None:
        self._next_event = CParser(data).get_event
        self._event: Any = None
        self._alias_size = 0
        self._alias_allowance = limits.alias_allowance(len(data))

    @property
    def line(self) -> int:
        return int(self._event.start_mark.line) + 1 if self._event else 1

    def documents(self) -> Iterator[YamlDocument]:
        while start := self._next_event():
            if type(start) is not yaml.DocumentStartEvent:
                continue
            self._event = self._next_event()
            line = self.line
            item_lines: list[int] = []
            value = self._build(item_lines)
            if value is None:
                continue
            if start.explicit and start.end_mark and line == start.end_mark.line + 1:
                raise ValueError(f"only a comment may follow `---` on line {line}")
            yield YamlDocument(value, line, item_lines)

    def _build(self, item_lines: list[int]) -> Any:
        """Consume the events of one document's root value, starting with the current event."""
        anchors: dict[str, _Anchored] = {}
        stack: list[_Open] = []
        size = 0
        event = self._event
        while True:
            kind = type(event)
            if stack and stack[-1].item_lines is not None and kind is not yaml.SequenceEndEvent:
                stack[-1].item_lines.append(self.line)

            if kind is yaml.ScalarEvent:
                value = event.value
                own_size = len(value) + limits.VALUE_BYTES
                size += own_size
                if value == "<<" and (event.implicit[0] or event.tag == _MERGE_TAG) and _awaits_key(stack):
                    value = _MERGE_KEY
                elif event.tag:
                    value = resolve_tagged(value, event.tag)
                elif event.implicit[0]:
                    value = resolve(value)
                if event.anchor:
                    anchors[event.anchor] = _Anchored(event.value if value is _MERGE_KEY else value, own_size, 0)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                if len(stack) >= limits.MAX_DEPTH:
                    raise ValueError(limits.TOO_DEEP)
                is_list = kind is yaml.SequenceStartEvent
                holds_items = is_list and (not stack or (len(stack) == 1 and stack[0].key == "items"))
                anchors.pop(event.anchor, None)
                stack.append(_Open([] if is_list else {}, event.anchor, size, item_lines if holds_items else None))
                size += limits.VALUE_BYTES
                event = self._event = self._next_event()
                continue
            else:
                if kind is yaml.AliasEvent:
                    value, own_size, height = self._expand(anchors, len(stack))
                    size += own_size
                else:
                    closed = stack.pop()
                    value, height = closed.value, closed.height
                    if closed.anchor:
                        # An anchor of the same name inside it was written later, and so wins.
                        anchors.setdefault(closed.anchor, _Anchored(value, size - closed.size_before, height))
                if stack and stack[-1].height <= height:
                    stack[-1].height = height + 1

            if not stack:
                return value
            _add(stack[-1], value)
            event = self._event = self._next_event()

    def _expand(self, anchors: dict[str, _Anchored], depth: int) -> _Anchored:
        anchored = anchors.get(self._event.anchor)
        if anchored is None:
            # Its name is not given: it may be a password that begins with a star.
            raise ValueError("an alias has no complete anchor before it in this document; quote it if it is text")
        self._alias_size += anchored.size
        if self._alias_size > self._alias_allowance:
            raise ValueError(f"aliases expand beyond the limit, {self._alias_allowance >> 20} MiB for this file")
        if depth + anchored.height > limits.MAX_DEPTH:
            raise ValueError(limits.TOO_DEEP)
        return anchored


def _awaits_key(stack: list[_Open]) -> bool:
    return bool(stack) and type(stack[-1].value) is dict and stack[-1].key is _NO_KEY


def _add(parent: _Open, value: Any) -> None:
    if type(parent.value) is list:
        parent.value.append(as_json_number(value) if type(value) is float else value)
    elif parent.key is _NO_KEY:
        parent.key = value if type(value) is str or value is _MERGE_KEY else as_key(value)
    else:
        if parent.key is _MERGE_KEY:
            _merge(parent.value, value)
        else:
            parent.value[parent.key] = as_json_number(value) if type(value) is float else value
        parent.key = _NO_KEY


def _merge(into: dict[str, Any], value: Any) -> None:
    """As in kubectl, `<<` overwrites the keys written before it. Of several maps, the first wins."""
    for each in reversed(value) if isinstance(value, list) else [value]:
        if not isinstance(each, dict):
            raise ValueError("`<<` takes a map or a list of maps")
        into.update(each)


def resolve(text: str) -> Scalar:
    """Of an unquoted scalar without a tag. Raises ValueError for a number that JSON cannot hold."""
    if text in _WORDS:
        return _WORDS[text]
    return _number_or_text(text) if text[0] in "+-.0123456789" else text


def resolve_tagged(text: str, tag: str) -> Scalar:
    """Raises ValueError if the text is not what its tag says. Under an unknown tag it stays text."""
    name = tag.removeprefix(_STANDARD_TAG) if tag.startswith(_STANDARD_TAG) else ""
    mismatch = ValueError(f"the value does not suit its tag, !!{name}")  # It may be a secret.
    if name in _TAGGED_TYPES:
        if type(value := resolve(text)) not in _TAGGED_TYPES[name]:
            raise mismatch
        return value
    if name == "binary":
        try:
            return b64decode(re.sub("[\r\n]", "", text), validate=True).decode(errors="replace")
        except ValueError:
            raise mismatch from None
    if name == "timestamp" and not _DATE.match(text):
        raise mismatch
    return text


@lru_cache(maxsize=4096)
def _number_or_text(text: str) -> Scalar:
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{text} is not a number that Kubernetes accepts; quote it if it is text")
    if text[0] == "." and _STRAY_UNDERSCORE.search(text):
        return text
    digits, limit = text.replace("_", ""), 2**63 if text[0] == "+" else 2**64
    for syntax, base in ((_PREFIXED, 0), (_OCTAL, 8), (_DECIMAL, 10)):
        if syntax.fullmatch(digits) and -(2**63) <= (whole := int(digits, base)) < limit:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return text


def as_json_number(number: float) -> int | float:
    """kubectl goes through JSON, where 1e3 is written 1000 and so may fill an integer field."""
    return int(Decimal(repr(number))) if number.is_integer() and abs(number) < 2**63 else number


def as_key(value: object) -> str:
    """Keys are strings, as in JSON. Raises ValueError."""
    if isinstance(value, float):
        return _float_key(value)
    if isinstance(value, int):
        return str(value).lower()
    if value is None:
        raise ValueError("a key is empty or null")
    raise ValueError("a key must be text, not a map or a list (is this a template that has not been rendered?)")


def _float_key(number: float) -> str:
    """As Go prints a float of 32 bits."""
    import numpy as np

    with np.errstate(over="ignore"):
        single = np.float32(number)
    if single == 0 or np.float32(1e-4) <= abs(single) < 1e6:
        return np.format_float_positional(single, trim="-")
    return np.format_float_scientific(single, trim="-").replace("inf", ".inf")
