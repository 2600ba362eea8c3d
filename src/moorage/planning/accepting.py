"""The findings that a user knows of, and lets pass."""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from moorage.api.errors import InputError
from moorage.api.findings import Code, Finding
from moorage.api.suggestions import did_you_mean
from moorage.manifests.files import read_text, source_name

_COMMENT = re.compile(r"(^|\s)#.*")
_QUOTED = re.compile(r"""(["'])(.*)\1""")


class Acceptance(NamedTuple):
    code: Code
    pattern: str
    """For the finding's object, as a shell's. `*` also matches a slash."""


def acceptance(text: str, origin: str) -> Acceptance:
    """From `CODE` or `CODE=PATTERN`. Raises InputError."""
    word, has_pattern, pattern = map(_bare, _bare(text).partition("="))
    codes = [each.value for each in Code]
    if word not in codes:
        hint = did_you_mean(word, codes) or f"; expected CODE or CODE=PATTERN, with one of {', '.join(codes)}"
        raise InputError(f"{origin}: no finding has the code {word[:60]!r}{hint}")
    if has_pattern and not pattern:
        # A variable that is not set must not accept everything.
        raise InputError(f"{origin}: the pattern after {word}= is empty; to accept every such finding, leave out the =")
    return Acceptance(Code(word), pattern or "*")


def read_acceptances(path: str) -> Iterator[Acceptance]:
    """One on each line, where `#` begins a comment. Raises InputError."""
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if text := _COMMENT.sub("", line).strip():
            yield acceptance(text, f"{source_name(path)}:{number}")


def accept(findings: Iterable[Finding], acceptances: Sequence[Acceptance]) -> None:
    for each in findings:
        patterns = (pattern for code, pattern in acceptances if code == each.code)
        each.accepted = any(each.object == pattern or fnmatchcase(each.object, pattern) for pattern in patterns)


def _bare(text: str) -> str:
    """People quote a pattern in a file as they do for their shell."""
    quoted = _QUOTED.fullmatch(text.strip())
    return quoted[2] if quoted else text.strip()
