"""JSON to typed objects."""

import re
from functools import cache
from typing import Any, TypeVar

import msgspec

from moorage.api.quantity import Bounds, Quantity, ResourceList, parse_quantity

T = TypeVar("T")

# In these maps a null value is an empty string or a zero quantity. Anywhere else it is an absent field.
_STRING_MAPS = frozenset({"labels", "annotations", "nodeSelector", "matchLabels"})
_QUANTITY_MAPS = frozenset({"requests", "limits", "capacity", "allocatable", "overhead", "hard"})
_DEEPEST = 100
_TEXT_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[][{}]')


def decode(data: bytes | msgspec.Raw, type_: type[T]) -> T:
    """Raises msgspec.DecodeError, or its subclass ValidationError, whose text names the field."""
    try:
        decoded: T = _decoder(type_).decode(data)  # type: ignore[arg-type]
    except msgspec.ValidationError:
        # Any optional field may be null. That is rare, so the types leave it out and this slow path allows it.
        return convert(msgspec.json.decode(data), type_)
    return decoded


def convert(document: object, type_: type[T]) -> T:
    """As `decode`, from plain dicts and lists."""
    return msgspec.convert(normalised(document), type_, dec_hook=_decode_quantities)


def shallow(data: bytes | msgspec.Raw) -> bytes:
    """With null in place of what is nested very deep. An API server stores JSON deeper than a decoder can even skip."""
    text, kept, start, depth = bytes(data), [], 0, 0
    for token in _TEXT_OR_BRACKET.finditer(text):
        if token[0] in (b"{", b"["):
            if (depth := depth + 1) == _DEEPEST:
                kept += [text[start : token.start()], b"null"]
        elif token[0] in (b"}", b"]") and (depth := depth - 1) == _DEEPEST - 1:
            start = token.end()
    return b"".join([*kept, text[start:]])


@cache
def _decoder(type_: type[T]) -> msgspec.json.Decoder[T]:
    return msgspec.json.Decoder(type_, dec_hook=_decode_quantities)


def _decode_quantities(type_: type, value: Any) -> object:
    if type_ is Quantity:
        return Quantity(parse_quantity(value))
    if not isinstance(value, dict):
        raise TypeError("Expected a map of quantities")
    resources: ResourceList = type_()
    for name, quantity in value.items():
        try:
            resources[name] = parse_quantity(quantity, type_ is Bounds)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return resources


def normalised(value: object, field: str = "") -> object:
    """Without the nulls that stand for nothing."""
    if isinstance(value, float) and value.is_integer():
        return int(value)  # kubectl takes `3.0` for 3
    if isinstance(value, list):
        return [normalised(item) for item in value if item is not None]
    if not isinstance(value, dict) or field in _QUANTITY_MAPS:
        return value
    if field in _STRING_MAPS:
        return {key: "" if item is None else item for key, item in value.items()}
    return {key: normalised(item, key) for key, item in value.items() if item is not None}
