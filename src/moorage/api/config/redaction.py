"""Keeps a configuration's secrets out of what is shown."""

import re
from collections.abc import Iterator
from typing import Any

PLACEHOLDER = "REDACTED"
"""It is valid base64 too, so a printed configuration still serves for planning."""

# By text, up to the last "@": a password with an unescaped "/" or "#" makes no URL, but is a password all the same.
_USERINFO = re.compile(r"\A([a-zA-Z][\w+.-]*://)?.*@", re.DOTALL)
_URL = re.compile(r"[a-zA-Z][\w+.-]*://")
_SECRET_FIELD = re.compile(r"(token|password|passwd|secret|(api|access|private|secret)[-_]?key|keydata)s?\Z", re.I)


def without_secrets(url: str) -> str:
    return _USERINFO.sub(r"\1", url).partition("?")[0]


def redacted(value: Any, field: str = "") -> Any:
    """Of plain JSON. What a user's plugin takes is not known, so there the names of the fields decide."""
    if isinstance(value, dict):
        return {key: redacted(item, str(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [redacted(item, field) for item in value]
    if not (value and isinstance(value, str)):
        return value
    if _SECRET_FIELD.search(field):
        return PLACEHOLDER
    if field == "urlPrefix" or _URL.match(value):
        address, mark, _ = _USERINFO.sub(rf"\1{PLACEHOLDER}@", value).partition("?")
        return f"{address}?{PLACEHOLDER}" if mark else address
    return value


def placeholders(value: Any, path: str = "") -> Iterator[str]:
    """The path of each field whose secret `redacted` has taken."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from placeholders(item, f"{path}.{key}".removeprefix("."))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from placeholders(item, f"{path}[{index}]")
    elif isinstance(value, str) and re.search(rf"\A{PLACEHOLDER}\Z|{PLACEHOLDER}@|\?{PLACEHOLDER}\Z", value):
        yield path
