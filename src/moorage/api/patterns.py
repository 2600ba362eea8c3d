"""Go's regular expressions. Python's own backtrack, and read some patterns differently."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

_UNLIKE_GO = re.compile(r"\\.|(?<=[{,])[1-9][0-9]{8,}", re.DOTALL)


def _provoking(token: re.Match[str]) -> str:
    """RE2 knows `\\C`, and takes a count of ten digits for text. Where Go refuses those, RE2 refuses this."""
    text = token[0]
    return text[:4] + text[-1] if text.isdecimal() else r"\y" if text == r"\C" else text


def _options() -> Any:
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    return options


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str) -> Callable[[str], bool]:
    """A test of whether a text holds a match. Raises ValueError."""
    import re2  # Most inputs have no pattern.

    options = _options()
    try:
        compiled = re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0]
        raise ValueError(cause.decode(errors="replace") if isinstance(cause, bytes) else cause) from None
    try:
        re2.compile(_UNLIKE_GO.sub(_provoking, pattern), options)
    except re2.error:
        raise ValueError(r"invalid repetition size, or the escape \C") from None
    return lambda text: compiled.search(text) is not None


@lru_cache(maxsize=4)
def compile_patterns(patterns: tuple[str, ...]) -> Callable[[str], Sequence[int]]:
    """Finds in one pass the places of those valid patterns that a text holds a match of."""
    import re2

    together = re2.Set.SearchSet(_options())
    try:
        for pattern in patterns:
            together.Add(pattern)
        together.Compile()
    except re2.error:  # They are too large for one automaton.
        tests = list(map(compile_pattern, patterns))
        return lambda text: [place for place, matches in enumerate(tests) if matches(text)]
    return lambda text: together.Match(text) or ()
