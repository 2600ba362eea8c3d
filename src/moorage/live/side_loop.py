"""A second event loop, for what must go on while a step of the engine blocks the first."""

import asyncio
import sys
import threading
from collections.abc import AsyncIterator, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Self, TypeVar

T = TypeVar("T")
_SWITCH_SECONDS = 1e-6
"""A thread demands the interpreter only after waiting this long in one go. A step that lets go of it for a moment, as
NumPy does, begins that wait anew, and at the default of 5 ms can keep another core's thread out for minutes."""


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
