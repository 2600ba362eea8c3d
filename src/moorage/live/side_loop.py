"""A second event loop, for what must go on while a step of the engine blocks the first, and its watch on that step."""

import asyncio
import logging
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import Any, Self, TypeVar

T = TypeVar("T")
_SWITCH_SECONDS = 1e-6
"""A thread demands the interpreter only after waiting this long in one go. A step that lets go of it for a moment, as
NumPy does, begins that wait anew, and at the default of 5 ms can keep another core's thread out for minutes."""
log = logging.getLogger(__name__)
_TICK_SECONDS = 0.5
_PATIENCE_SECONDS = 3


def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    """Start work on another thread's loop. Cancelling the future cancels it there."""
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


class SideLoop:
    """A context manager. The loop has a thread of its own."""

    def __enter__(self) -> Self:
        started, self._switch_seconds = threading.Event(), sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)

        async def idle() -> None:
            self._loop, self._closed = asyncio.get_running_loop(), asyncio.Event()
            started.set()
            await self._closed.wait()

        self._thread = threading.Thread(target=lambda: asyncio.run(idle()), name="side-loop", daemon=True)
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()
        sys.setswitchinterval(self._switch_seconds)

    def run(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        return run_on(self._loop, work)

    @asynccontextmanager
    async def entered(self, context: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        """Enter and leave the context on this loop."""
        value = await self.run(context.__aenter__())
        try:
            yield value
        finally:
            await self.run(context.__aexit__(None, None, None))


class EngineBusy(Exception):
    """Its text says for how long."""


class Pulse:
    """Made on the engine's loop. Time is counted in ticks of the side loop, so a suspended process is not stuck."""

    def __init__(self, stuck_seconds: float) -> None:
        self.stuck_seconds = stuck_seconds
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._ticks = self._last_beat = 0
        self._steps_aside: dict[int, int] = {}
        """The tick at which each began, by thread."""

    @contextmanager
    def stepping_aside(self) -> Iterator[None]:
        """Around a step that runs on a thread of its own, and so leaves the loop beating."""
        self._steps_aside[threading.get_ident()] = self._ticks
        try:
            yield
        finally:
            del self._steps_aside[threading.get_ident()]

    @property
    def has_steps_aside(self) -> bool:
        return bool(self._steps_aside)

    @property
    def step_seconds(self) -> float:
        return (self._ticks - self._oldest_step()[0]) * _TICK_SECONDS

    @property
    def is_responsive(self) -> bool:
        return self.step_seconds <= _PATIENCE_SECONDS

    @property
    def is_stuck(self) -> bool:
        return self.step_seconds > self.stuck_seconds

    def describe(self) -> str:
        return f"the engine has been in one step for {self.step_seconds:.0f} s"

    async def keep_until(self, is_over: Callable[[], bool]) -> None:
        """Runs on the side loop."""
        while not is_over():
            was_stuck = self.is_stuck
            self._loop.call_soon_threadsafe(self._beat)
            await asyncio.sleep(_TICK_SECONDS)
            self._ticks += 1
            if self.is_stuck and not was_stuck:
                log.error("the engine is stuck", extra={"seconds": self.stuck_seconds, "at": self._whereabouts()})

    async def ask(self, question: Coroutine[Any, Any, T]) -> T:
        """From the side loop, have the engine's loop answer. Raises EngineBusy rather than wait for a long step."""
        answer = run_on(self._loop, question)
        try:
            while not (await asyncio.wait([answer], timeout=_TICK_SECONDS))[0]:
                if self.is_stuck or (self._ticks - self._last_beat) * _TICK_SECONDS > _PATIENCE_SECONDS:
                    raise EngineBusy(self.describe())
            return answer.result()
        finally:
            answer.cancel()

    def _beat(self) -> None:
        self._last_beat = self._ticks

    def _oldest_step(self) -> tuple[int, int]:
        """When it began, and its thread."""
        aside = [(began, thread) for thread, began in self._steps_aside.copy().items()]
        return min([(self._last_beat, self._thread), *aside])

    def _whereabouts(self) -> str:
        frame, places = sys._current_frames().get(self._oldest_step()[1]), list[str]()
        while frame is not None and len(places) < 8:
            places.append(f"{frame.f_code.co_name} ({frame.f_code.co_filename}:{frame.f_lineno})")
            frame = frame.f_back
        return " < ".join(places)
