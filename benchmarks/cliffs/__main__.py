"""CPU time at scales 1 and 10, on inputs where it tends to grow faster than the input. Fails beyond a bound.

A command, or a batch of events that grows, may cost 15 times as much at scale 10, and a single event 3 times. If
MOORAGE names another build, its commands are timed in turns at scale 1, and this build may be no slower.
"""

import argparse
import math
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks.cliffs.commands import COMMANDS
from benchmarks.cliffs.streams import STREAMS
from benchmarks.command import installed_command, moorage_command
from benchmarks.workloads import Workload

_SCALE, _GROWING_RATIO, _EVENT_RATIO = 10, 15, 3
_NOISE = 1.05
"""Two builds that do the same work differ by up to this, even in the best of several runs."""
_Timer = Callable[[], float]


def _run(command: Sequence[str], cpu_limit: int) -> tuple[float, bytes]:
    """Its CPU seconds, which are infinite if it is stopped at the limit, and its output."""
    limit = partial(resource.setrlimit, resource.RLIMIT_CPU, (cpu_limit, cpu_limit))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, capture_output=True, preexec_fn=limit)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    if done.returncode < 0 and seconds > 0.95 * cpu_limit:
        return math.inf, b""
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} exited with status {done.returncode}:\n{done.stderr.decode()}")
    return seconds, done.stdout


def _command_timer(moorage: list[str], name: str, scale: int, folder: str, cpu_limit: int) -> _Timer:
    (objects, arguments), path = COMMANDS[name](scale), Path(folder, f"{scale}.json")
    Workload([], [], objects).write(path)
    return lambda: _run([*moorage, *arguments, "-f", str(path)], cpu_limit)[0]


def _stream_timer(name: str, scale: int, cpu_limit: int) -> _Timer:
    command = [sys.executable, "-m", "benchmarks.cliffs.replay", name, str(scale)]
    return lambda: float(_run(command, cpu_limit)[1] or math.inf)


def _least_in_turns(timers: Sequence[_Timer], runs: int) -> list[float]:
    """What did not finish once is not run again."""
    least = [timer() for timer in timers]
    for _ in range(runs - 1):
        least = [min(best, timer()) if best < math.inf else best for best, timer in zip(least, timers, strict=True)]
    return least


def _shown(seconds: float) -> str:
    return "unfinished" if seconds == math.inf else f"{seconds:.2f} s" if seconds >= 0.1 else f"{1000 * seconds:.2f} ms"


def measure(name: str, runs: int, cpu_limit: int) -> bool:
    """Prints its line, and returns whether it is within the bounds."""
    with tempfile.TemporaryDirectory() as folder:
        if name in STREAMS:
            bound = _GROWING_RATIO if STREAMS[name](1).grows else _EVENT_RATIO
            timers = [_stream_timer(name, scale, cpu_limit) for scale in (1, _SCALE)]
        else:
            bound, builds = _GROWING_RATIO, [(installed_command(), 1), (installed_command(), _SCALE)]
            builds += [(moorage_command(), 1)] if os.environ.get("MOORAGE") else []
            timers = [_command_timer(moorage, name, scale, folder, cpu_limit) for moorage, scale in builds]
        small, large, *other = _least_in_turns(timers, runs)
    faults = [] if large / small <= bound else ["BEYOND"]
    faults += ["SLOWER" for each in other if small > _NOISE * each]
    cells = [_shown(small), _shown(large), f"{large / small:.1f}", str(bound), *map(_shown, other), *faults]
    print(_line(name, cells), flush=True)
    return not faults


def _line(name: str, cells: Sequence[str]) -> str:
    return f"{name:24}" + "".join(f"{cell:>12}" for cell in cells)


def main() -> None:
    inputs = {**COMMANDS, **STREAMS}
    parser = argparse.ArgumentParser(
        "python -m benchmarks.cliffs",
        description=__doc__,
        epilog="inputs, at scale 1:\n" + "\n".join(f"  {name:24}{make.__doc__}" for name, make in inputs.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="(default: all)")
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="of which the least counts (default: 3)")
    parser.add_argument("--limit", type=int, default=60, metavar="SECONDS", help="of CPU for one run (default: 60)")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in inputs]:
        parser.error(f"there is no input {unknown[0]}; --help lists them")
    if min(args.runs, args.limit) < 1:
        parser.error("--runs and --limit must be at least 1")
    headings = ["Scale 1", f"Scale {_SCALE}", "Ratio", "Bound", *(["MOORAGE"] if os.environ.get("MOORAGE") else [])]
    print(_line("Input", headings), flush=True)
    within = [measure(name, args.runs, args.limit) for name in args.names or inputs]
    raise SystemExit(not all(within))


if __name__ == "__main__":
    main()
