"""The tree of a checked expression, from and to the `cel.expr` messages in which the runtime hands it out.

Only a few fields of those stable messages matter, which is not worth a dependency on protobuf.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import count
from typing import Any

_Fields = dict[int, list[Any]]
_PRIMITIVES = {1: "bool", 2: "int", 3: "uint", 4: "double", 5: "string", 6: "bytes"}


class Form(IntEnum):
    """Each is its field's number in `Expr`."""

    CONSTANT = 3
    NAME = 4
    SELECT = 5
    CALL = 6
    LIST = 7
    MAP = 8
    LOOP = 9


@dataclass(slots=True)
class Node:
    form: Form
    name: str = ""
    """Of a variable, a field or a function."""
    parts: list["Node"] = field(default_factory=list)
    """A call's receiver and arguments; a map's keys and values; a loop's range, start, test, step and result."""
    type: str = "dyn"
    """Without parameters."""
    value: int | str | bytes | None = None
    """Of a constant that is a whole number or a text."""
    is_member: bool = False
    is_test: bool = False
    """Whether the field is selected within `has`."""
    optional: tuple[int, ...] = ()
    """The entries of a list or a map that are written with `?`."""
    variables: tuple[str, ...] = ()
    """A loop's accumulator, then its one or two variables."""
    constant: bytes = b""

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()


TRUE = Node(Form.CONSTANT, type="bool", constant=b"\x10\x01")


def text_constant(text: str) -> Node:
    return Node(Form.CONSTANT, type="string", value=text, constant=_put(6, text))


def read_checked(serialized: bytes) -> Node:
    checked = _fields(_fields(serialized)[2][0])
    entries = map(_fields, checked.get(3, ()))
    return _node(checked[4][0], {entry[1][0]: _type_name(_first(entry, 2, b"")) for entry in entries})


def write_parsed(root: Node) -> bytes:
    """Unchecked, so that the runtime chooses each overload by the values that it meets."""
    return _put(1, "type.googleapis.com/cel.expr.ParsedExpr") + _put(2, _put(2, _message(root, count(1))))


def _node(message: bytes, types: dict[int, str]) -> Node:
    outer = _fields(message)
    form = next(each for each in Form if each in outer)
    inner = _fields(outer[form][0])
    node = Node(form, type=types.get(_first(outer, 2, 0), "dyn"))
    parts: list[bytes] = []
    match form:
        case Form.CONSTANT:
            node.constant = outer[form][0]
            node.value = inner[6][0].decode() if 6 in inner else _first(inner, 7, _first(inner, 3, None))
        case Form.NAME:
            node.name = inner[1][0].decode()
        case Form.SELECT:
            node.name, node.is_test, parts = inner[2][0].decode(), bool(_first(inner, 3, 0)), inner[1]
        case Form.CALL:
            node.name, node.is_member, parts = inner[2][0].decode(), 1 in inner, inner.get(1, []) + inner.get(3, [])
        case Form.LIST:
            node.optional, parts = tuple(_numbers(_first(inner, 2, b""))), inner.get(1, [])
        case Form.MAP:
            entries = [_fields(each) for each in inner.get(2, ())]
            node.name = _first(inner, 1, b"").decode()
            node.optional = tuple(index for index, entry in enumerate(entries) if _first(entry, 5, 0))
            parts = [entry[number][0] for entry in entries for number in (3, 4) if number in entry]
        case Form.LOOP:
            node.variables = tuple(inner[number][0].decode() for number in (3, 1, 8) if number in inner)
            parts = [inner[number][0] for number in (2, 4, 5, 6, 7)]
    node.parts = [_node(each, types) for each in parts]
    return node


def _type_name(message: bytes) -> str:
    fields = _fields(message)
    if 3 in fields:
        return _PRIMITIVES[fields[3][0]]
    if 14 in fields:
        return str(_fields(fields[14][0])[1][0].decode())
    names = {2: "null_type", 5: "time", 6: "list", 7: "map", 11: "type"}
    return next((name for number, name in names.items() if number in fields), "dyn")


def _message(node: Node, ids: Iterator[int]) -> bytes:
    parts = [_message(each, ids) for each in node.parts]
    match node.form:
        case Form.CONSTANT:
            body = [node.constant]
        case Form.NAME:
            body = [_put(1, node.name)]
        case Form.SELECT:
            body = [_put(1, parts[0]), _put(2, node.name), _put(3, node.is_test)]
        case Form.CALL:
            body = [_put(1 if node.is_member and not at else 3, each) for at, each in enumerate(parts)]
            body.append(_put(2, node.name))
        case Form.LIST:
            body = [*(_put(1, each) for each in parts), *(_put(2, index) for index in node.optional)]
        case Form.MAP:
            body = [
                _put(2, _put(1, next(ids)) + _put(3, key) + _put(4, value) + _put(5, index in node.optional))
                for index, (key, value) in enumerate(zip(parts[::2], parts[1::2], strict=True))
            ]
        case Form.LOOP:
            body = [*map(_put, (3, 1, 8), node.variables), *map(_put, (2, 4, 5, 6, 7), parts)]
    return _put(2, next(ids)) + _put(node.form, b"".join(body))


def _first(fields: _Fields, number: int, default: Any) -> Any:
    return fields[number][0] if number in fields else default


def _fields(message: bytes) -> _Fields:
    fields: _Fields = {}
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        value: int | bytes
        if tag & 7 == 0:
            value, at = _varint(message, at)
        else:
            length, at = _varint(message, at) if tag & 7 == 2 else (8 if tag & 7 == 1 else 4, at)
            value, at = message[at : at + length], at + length
        fields.setdefault(tag >> 3, []).append(value)
    return fields


def _numbers(packed: bytes) -> Iterator[int]:
    at = 0
    while at < len(packed):
        number, at = _varint(packed, at)
        yield number


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while data[at] & 128:
        number, shift, at = number | (data[at] & 127) << shift, shift + 7, at + 1
    return number | data[at] << shift, at + 1


def _put(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _as_varint(number << 3) + _as_varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _as_varint(number << 3 | 2) + _as_varint(len(data)) + data


def _as_varint(number: int) -> bytes:
    data = bytearray()
    while number > 127:
        data.append(number & 127 | 128)
        number >>= 7
    data.append(number)
    return bytes(data)
