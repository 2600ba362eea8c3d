"""How long a gang that runs in part waits for room in its domain, before it starts again in another."""

from collections.abc import Iterable
from contextlib import suppress
from math import inf
from reprlib import repr as shown

from moorage.api.durations import duration_seconds
from moorage.api.pod import Pod

RESTART_AFTER = "moorage.dev/restart-after"
"""An annotation of its pods: a duration, or `never`."""


def restart_after(pods: Iterable[Pod], default: float) -> float:
    """In seconds: the longest that any of them states. Raises ValueError, naming the annotation."""
    texts = {text for pod in pods if (text := pod.metadata.annotations.get(RESTART_AFTER)) is not None}
    return max(map(_seconds, sorted(texts)), default=default)


def _seconds(text: str) -> float:
    if text == "never":
        return inf
    with suppress(ValueError):
        if len(text) < 64 and (seconds := duration_seconds(text)) >= 0:
            return seconds
    raise ValueError(
        f"metadata.annotations[{RESTART_AFTER}]: {shown(text)} is neither never nor a duration such as 15m"
    )
