"""Times as the API server wants them."""

import time
from datetime import UTC, datetime


def micro_time(seconds: float) -> str:
    """A MicroTime, which must have exactly six decimals."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def whole_time(seconds: float) -> str:
    """A Time, which has whole seconds."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def time_now() -> str:
    return whole_time(time.time())
