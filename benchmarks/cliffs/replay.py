"""`python -m benchmarks.cliffs.replay NAME SCALE` prints the CPU seconds that a batch of that stream takes."""

import gc
import sys
import time

import moorage
from benchmarks.cliffs.streams import STREAMS, Stream, events


def seconds_a_batch(stream: Stream) -> float:
    # In the empty batch, gangs that were still gathering their members have their first turn.
    decisions = moorage.replay([events("ADDED", *stream.objects), [], *stream.batches])
    next(decisions), next(decisions)
    gc.freeze()  # As `moorage run` does once it has loaded the cluster
    started = time.process_time()
    binds = sum(pod.node is not None for _ in stream.batches for pod in next(decisions))
    seconds = time.process_time() - started
    if binds != stream.binds:
        raise SystemExit(f"{binds} pods were bound, and not {stream.binds}")
    return seconds / len(stream.batches)


if __name__ == "__main__":
    print(seconds_a_batch(STREAMS[sys.argv[1]](int(sys.argv[2]))))
