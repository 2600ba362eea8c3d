"""Durations as Go writes them: `15s`, `1m30s`, `1.5h`."""

import re

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_PART = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})"
_LONGEST_SECONDS = 2**63 / 1e9


def duration_seconds(text: str) -> float:
    """Raises ValueError for what Go would not read. As there, less than a nanosecond is nothing."""
    if not re.fullmatch(rf"[+-]?(0|({_PART})+)", text):
        raise ValueError(f"{text!r} is not a duration such as 15s or 1m30s")
    parts = (float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    seconds = sum((part for part in parts if part >= _SECONDS["ns"]), 0.0)
    if seconds > _LONGEST_SECONDS:
        raise ValueError(f"{text!r} is longer than a duration can be, about 292 years")
    return -seconds if text.startswith("-") else seconds
