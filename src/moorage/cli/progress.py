"""Shows on a terminal how far a long run has come."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threading import Event

QUIET_SECONDS = 0.5
REFRESH_SECONDS = 0.1


@contextmanager
def progress(activity: str, *, reads_stdin: bool = False) -> Iterator[Callable[[int, int], None] | None]:
    """Yields a callback for (done, total), or None when nobody watches. A quick run shows and imports nothing."""
    typing_input = reads_stdin and sys.stdin.isatty()
    if typing_input or not sys.stderr.isatty():
        yield None
        return

    from threading import Event, Thread

    display = _Display(activity, Event())
    thread = Thread(target=display.show, daemon=True)
    thread.start()
    try:
        yield display.update
    finally:
        display.finished.set()
        thread.join()


class _Display:
    def __init__(self, activity: str, finished: Event) -> None:
        self.activity = activity
        self.finished = finished
        self.counts: tuple[int, int] | None = None

    def update(self, done: int, total: int) -> None:
        self.counts = done, total

    def show(self) -> None:
        if self.finished.wait(QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        with Progress(
            "{task.description}",
            BarColumn(),
            "{task.fields[counts]}",
            TimeElapsedColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task(self.activity, total=None, counts="")
            while not self.finished.wait(REFRESH_SECONDS):
                if self.counts:
                    done, total = self.counts
                    bar.update(task, completed=done, total=total, counts=f"{done:,} of {total:,}")
                bar.refresh()
