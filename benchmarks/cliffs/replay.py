"""`python -m benchmarks.cliffs.replay NAME SCALE` prints the CPU seconds that a batch of that stream takes."""

import gc
import sys
import time

import moorage
from benchmarks.cliffs.streams import STREAMS, Stream, events

_LEAST_TICKS = 20


def _tick() -> float:
    """The step of the thread's CPU clock, which some kernels move only every few milliseconds, whatever they declare.

    The process's clock is no use here: Linux makes it that coarse as soon as the process has a limit on CPU time.
    """
    before = time.thread_time()
    while (after := time.thread_time()) == before:
        pass
    return after - before


def seconds_a_batch(stream: Stream) -> float:
    # In the empty batch, gangs that were still gathering their members have their first turn.
    decisions = moorage.replay([events("ADDED", *stream.objects), [], *stream.batches])
    next(decisions), next(decisions)
    gc.freeze()  # As `moorage run` does once it has loaded the cluster
    started, started_on_wall = time.thread_time(), time.perf_counter()
    binds = sum(pod.node is not None for _ in stream.batches for pod in next(decisions))
    seconds, on_wall = time.thread_time() - started, time.perf_counter() - started_on_wall
    if seconds < _LEAST_TICKS * _tick():
        seconds = on_wall  # The engine never waits, so this differs only by what other processes took.
    if binds != stream.binds:
        raise SystemExit(f"{binds} pods were bound, and not {stream.binds}")
    return seconds / len(stream.batches)


if __name__ == "__main__":
    print(seconds_a_batch(STREAMS[sys.argv[1]](int(sys.argv[2]))))
