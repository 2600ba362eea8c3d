"""msgspec's errors, in the words of someone who writes manifests."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import ValidationError, inspect

from moorage.api.decoding import choices, convert, located
from moorage.manifests.documents import Json, to_plain

_STEP = re.compile(r"\[(\d+|\.\.\.)\]|([^.\[]+)")
_WRONG_TYPE = re.compile(r"Expected `(.*)`, got `(.*)`")
_TYPE_NAMES = {
    "str": "text",
    "int": "a whole number",
    "float": "a decimal number",
    "bool": "true or false",
    "object": "a map",
    "array": "a list",
    "datetime": "a time",
}
_REWORDED = {
    "Object missing required field": "missing field",
    "Invalid enum value": "unsupported value",
    "`int`": "a whole number",
    "`str` of length >= 1": "text that is not empty",
    "Expected": "expected",
    "`": "",
}


def describe(error: Exception, json: Json, type_: type | None) -> str:
    """`field: cause`, or the cause alone. `type_` is what the JSON was decoded as, if that is known."""
    cause, field = located(error)
    if type_ and "[...]" in field:
        field = _with_entry_named(field, json, type_)
    if wrong := _WRONG_TYPE.fullmatch(cause):
        expected, got = (
            " or ".join(_TYPE_NAMES.get(name, name) for name in names.split(" | ") if name != "null") or "null"
            for names in wrong.groups()
        )
        cause = f"expected {expected}, got {got}"
        if expected == "text" and wrong[2] in ("int", "float", "bool"):
            cause += " (put it in quotes)"
        elif wrong[2] == "str" and wrong[1].startswith(("int", "bool")):
            cause += " (is it in quotes?)"
        if field.endswith("[...]"):
            field = field.removesuffix("[...]") + "".join(f"[{key}]" for key in _first_key_not_text(json, field))
    else:
        for old, new in _REWORDED.items():
            cause = cause.replace(old, new)
        if type_ and cause.startswith("unsupported value"):
            names = [name for _, name in _STEP.findall(field) if name]
            if allowed := sorted(filter(None, map(str, choices(inspect.type_info(type_), names)))):
                cause += f"; expected {' or '.join(allowed)}"
    return f"{field}: {cause}" if field else cause


def _with_entry_named(field: str, json: Json, type_: type) -> str:
    """For a fault within a map. Its entries are decoded one at a time."""
    before, _, after = field.partition("[...]")
    with suppress(LookupError, TypeError, ValueError, AttributeError, RecursionError):
        entries = document = to_plain(json)
        for index, name in _STEP.findall(before):
            entries = entries[name or int(index)]
        for key, entry in dict(entries).items():
            entries.clear()
            entries[key] = entry
            try:
                convert(document, type_)
            except ValidationError as error:
                if located(error)[1] == field:
                    return f"{before}.{key}{after}" if after else f"{before}[{key}]"
    return field


def _first_key_not_text(json: Json, field: str) -> Iterator[str]:
    """msgspec does not say which entry of a map it refused."""
    try:
        value: Any = to_plain(json)
        for index, name in _STEP.findall(field)[:-1]:
            value = value[name or int(index)]
        yield next(key for key, item in value.items() if not isinstance(item, str | None))
    except (LookupError, TypeError, ValueError, AttributeError, StopIteration):
        return
