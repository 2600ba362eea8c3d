"""Which stored series a PromQL query reads. Its result bears the time of evaluation, however old they are."""

import re
from typing import NamedTuple

_STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*+`)"""
_GAP = r"(?:\s|\#[^\n]*+)*+"
_MATCHERS = rf"""\{{(?:{_STRING}|\#[^\n]*+|[^{{}}"'`])*+\}}"""
_NAME = r"[A-Za-z_:][\w:]*+"
_TOKEN = re.compile(
    rf"""\#[^\n]*+
    | (?P<text>{_STRING})
    | \[[^\[\]]*+\]
    | \.?\d[\w.]*+
    | (?i:by|without|on|ignoring|group_left|group_right){_GAP}\([^()]*+\)
    | (?i:and|or|unless|atan2|bool|offset|group_left|group_right|inf|nan)(?![\w:])
    | (?P<function>{_NAME})(?={_GAP}(?:\(|(?i:by|without){_GAP}\())
    | (?P<selector>{_NAME}(?:{_GAP}{_MATCHERS})?|{_MATCHERS})""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_MAKE_UP_SERIES = {"vector", "absent", "absent_over_time"}


class Sources(NamedTuple):
    selectors: list[str]
    made_labels: set[str]
    """Those that a function may have set, so that the stored series need not agree with the result on them."""
    expects_absence: bool
    """Whether it says what to return where nothing is stored."""


def sources_of(query: str) -> Sources:
    """Of a query that the server has accepted."""
    tokens = list(_TOKEN.finditer(query))
    return Sources(
        list(dict.fromkeys(each["selector"] for each in tokens if each["selector"])),
        {each["text"][1:-1] for each in tokens if each["text"]},
        any(each["function"] in _MAKE_UP_SERIES for each in tokens),
    )
