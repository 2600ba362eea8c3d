"""Semantic versions, as a device's attributes have them."""

import re
from functools import lru_cache
from typing import NamedTuple

_NUMBER = "0|[1-9][0-9]{0,19}"
_IDENTIFIER = f"(?:{_NUMBER}|[0-9]*+[A-Za-z-][0-9A-Za-z-]*+)"
_SYNTAX = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_IDENTIFIER}(?:\.{_IDENTIFIER})*))?"
    r"(?:\+[0-9A-Za-z-]++(?:\.[0-9A-Za-z-]++)*+)?"
)


class Precedence(NamedTuple):
    major: int
    minor: int
    patch: int
    is_release: bool
    identifiers: tuple[tuple[bool, int | str], ...]
    """Of a pre-release. A number ranks below a word."""


@lru_cache(maxsize=1024)
def precedence(text: str) -> Precedence:
    """What orders versions. Raises ValueError."""
    if not (match := _SYNTAX.fullmatch(text)):
        raise ValueError(f"{text!r} is not a semantic version (write it like 1.2.3)")
    major, minor, patch, early = match.groups("")
    identifiers = tuple((False, int(each)) if each.isdigit() else (True, each) for each in early.split(".") if each)
    return Precedence(int(major), int(minor), int(patch), not early, identifiers)


def normalised(text: str) -> str:
    """`v01.2` as `1.2.0`."""
    parts = [re.sub("^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
    if not all(part.isdigit() for part in parts):
        return ".".join(parts)
    return ".".join([*parts, "0", "0"][:3])
