"""Lets a program that may prompt, such as an exec plugin, have the terminal to itself."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

Pause = Callable[[], AbstractContextManager[None]]
_pauses: list[Pause] = []


@contextmanager
def drawn_on(pause: Pause) -> Iterator[None]:
    """For whatever keeps drawing on the terminal. Within `pause` it must be off the screen."""
    _pauses.append(pause)
    try:
        yield
    finally:
        _pauses.remove(pause)


@contextmanager
def cleared() -> Iterator[None]:
    with ExitStack() as stack:
        for pause in list(_pauses):
            stack.enter_context(pause())
        yield
