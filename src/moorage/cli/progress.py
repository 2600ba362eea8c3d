"""Shows on a terminal how far a long run has come."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 0.5
REFRESH_SECONDS = 0.1


@contextmanager
def progress(activity: str, *, reads_stdin: bool = False) -> Iterator[Callable[[int, int], None] | None]:
    """Yields a callback for (done, total), or None when nobody watches. A quick run shows and imports nothing."""
    typing_input = reads_stdin and sys.stdin.isatty()
    if typing_input or not sys.stderr.isatty():
        yield None
        return

    from threading import Thread

    from moorage.kube import terminal

    display = _Display(activity)
    thread = Thread(target=display.show, daemon=True)
    thread.start()
    try:
        with terminal.drawn_on(display.paused):
            yield display.update
    finally:
        display.finished.set()
        thread.join()


class _Display:
    def __init__(self, activity: str) -> None:
        from threading import Event, Lock

        self.activity = activity
        self.finished = Event()
        self.counts: tuple[int, int] | None = None
        self._drawing = Lock()
        self._pauses = 0
        self._bar: Progress | None = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._drawing:
            self._pauses += 1
            self._erase()
        try:
            yield
        finally:
            with self._drawing:
                self._pauses -= 1

    def update(self, done: int, total: int) -> None:
        self.counts = done, total

    def show(self) -> None:
        if self.finished.wait(QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        bar = Progress(
            "{task.description}",
            BarColumn(),
            "{task.fields[counts]}",
            TimeElapsedColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        task = bar.add_task(self.activity, total=None, counts="")
        try:
            while not self.finished.wait(REFRESH_SECONDS):
                if self.counts:
                    done, total = self.counts
                    bar.update(task, completed=done, total=total, counts=f"{done:,} of {total:,}")
                with self._drawing:
                    if not self._pauses:
                        self._bar = bar
                        bar.start()
                        bar.refresh()
        finally:
            with self._drawing:
                self._erase()

    def _erase(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
