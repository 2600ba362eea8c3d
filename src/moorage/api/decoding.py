"""JSON to typed objects: leniently, as an API server's clients do, or refusing unknown fields."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from moorage.api.errors import InputError
from moorage.api.quantity import Bounds, Quantity, ResourceList, parse_quantity, parse_text
from moorage.api.suggestions import did_you_mean

T = TypeVar("T")

# In these maps a null value is an empty string or a zero quantity. Anywhere else it is an absent field.
_STRING_MAPS = frozenset({"labels", "annotations", "nodeSelector", "matchLabels"})
_QUANTITY_MAPS = frozenset({"requests", "limits", "capacity", "allocatable", "overhead", "hard"})
_AT = re.compile(r"(.*) - at (?:`key` in )?`\$\.?([^`]*)`", re.DOTALL)
_DEEPEST = 100
# A cluster has few sizes of container and of node, and a running pod states its own three times over.
_shared_lists: dict[tuple[object, ...], ResourceList] = {}
_MOST_SHARED_LISTS = 2048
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
    written = (type_, *value, *value.values())
    try:
        known = _shared_lists.get(written)
    except TypeError:  # A map or a list stands where a quantity belongs, as the parser will say.
        known = None
    if known is not None:
        return known
    resources: ResourceList = type_()
    is_text, may_be_negative = True, type_ is Bounds
    for name, quantity in value.items():
        try:
            if type(quantity) is str:
                resources[name] = parse_text(quantity, may_be_negative)
            else:
                resources[name], is_text = parse_quantity(quantity, may_be_negative), False
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    if is_text:  # As a key, the number 1 would also stand for `true`.
        if len(_shared_lists) >= _MOST_SHARED_LISTS:
            _shared_lists.clear()
        _shared_lists[written] = resources
    return resources


def normalised(value: object, field: str = "") -> object:
    """Without the nulls that stand for nothing."""
    if field == "parameters":
        return value  # A device's configuration is its driver's to read.
    if isinstance(value, float) and value.is_integer():
        return int(value)  # kubectl takes `3.0` for 3
    if isinstance(value, list):
        return [normalised(item) for item in value if item is not None]
    if not isinstance(value, dict) or field in _QUANTITY_MAPS:
        return value
    if field in _STRING_MAPS:
        return {key: "" if item is None else item for key, item in value.items()}
    return {key: normalised(item, key) for key, item in value.items() if item is not None}


def convert_strictly(document: object, type_: type[T], path: str = "") -> T:
    """Raises an InputError that begins with the field, counted from `path`."""
    for field, hint in unknown_fields(document, type_, path):
        raise InputError(f"{field}: unknown field{hint}")
    return convert_naming_fields(document, type_, path)


def convert_naming_fields(document: object, type_: type[T], path: str = "") -> T:
    """As `convert_strictly`, but unknown fields are dropped."""
    try:
        return convert(document, type_)
    except msgspec.ValidationError as error:
        cause, _, location = str(error).partition(" - at `$")
        field = (path + location.removesuffix("`")).removeprefix(".")
        if cause.startswith("Invalid enum value"):
            allowed = choices(inspect.type_info(type_), re.findall(r"\.(\w+)", location))
            cause += f"; expected one of {', '.join(map(repr, allowed))}"
        raise InputError(f"{field}: {cause}" if field else cause) from None


def choices(shape: inspect.Type, path: list[str]) -> Iterator[object]:
    """The values that the field at this path may have."""
    match shape:
        case inspect.LiteralType(values=values):
            yield from values
        case inspect.UnionType(types=members):
            for member in members:
                yield from choices(member, path)
        case inspect.CollectionType(item_type=inner) | inspect.DictType(value_type=inner):
            yield from choices(inner, path)
        case inspect.StructType(fields=fields):
            for field in fields:
                if [field.encode_name] == path[:1]:
                    yield from choices(field.type, path[1:])


def unknown_fields(document: object, type_: type, path: str = "") -> Iterator[tuple[str, str]]:
    """Each one's path, and a hint at the right spelling or ""."""
    return _unknown_fields(document, _shape_of(type_), path)


_shape_of = cache(inspect.type_info)


def _unknown_fields(value: object, shape: inspect.Type, path: str) -> Iterator[tuple[str, str]]:
    match shape, value:
        case inspect.UnionType(types=members), _:
            for member in members:
                yield from _unknown_fields(value, member, path)
        case inspect.VarTupleType(item_type=item_shape), [*items]:
            for index, item in enumerate(items):
                yield from _unknown_fields(item, item_shape, f"{path}[{index}]")
        case inspect.StructType(fields=fields), dict(given):
            known = {field.encode_name: field.type for field in fields}
            for key, item in given.items():
                inner = f"{path}.{key}".removeprefix(".")
                if key in known:
                    yield from _unknown_fields(item, known[key], inner)
                else:
                    yield inner, did_you_mean(str(key), known)


def located(error: Exception) -> tuple[str, str]:
    """What is wrong, and in which field."""
    match = _AT.fullmatch(str(error))
    return (match[1], match[2]) if match else (str(error), "")
