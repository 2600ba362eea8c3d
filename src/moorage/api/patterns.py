"""Go's regular expressions. Python's own backtrack, and read some patterns differently."""

import re
from collections.abc import Callable
from functools import lru_cache

_UNLIKE_GO = re.compile(r"\\.|(?<=[{,])[1-9][0-9]{8,}", re.DOTALL)


def _provoking(token: re.Match[str]) -> str:
    """RE2 knows `\\C`, and takes a count of ten digits for text. Where Go refuses those, RE2 refuses this."""
    text = token[0]
    return text[:4] + text[-1] if text.isdecimal() else r"\y" if text == r"\C" else text


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str) -> Callable[[str], bool]:
    """A test of whether a text holds a match. Raises ValueError."""
    import re2  # Most inputs have no pattern.

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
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
