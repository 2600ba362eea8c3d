"""Work that may be carried over several steps of the engine."""

from collections.abc import Generator
from typing import TypeVar, cast

Result = TypeVar("Result")
Paced = Generator[None, None, Result]
"""Yields where it may be paused, which is never within a trial. The state must be the same when it goes on."""


def finish(work: Paced[Result]) -> Result:
    """Do it all at once."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        return cast(Result, end.value)
