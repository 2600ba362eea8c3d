"""`moorage`, with a way to look inside: it writes its cache to REPORT on SIGUSR1, and its memory on SIGUSR2."""

import asyncio
import ctypes
import functools
import gc
import json
import signal
import sys
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy.ma  # noqa: F401 - NumPy loads it at some first call, which after the warm-up would count as growth
from prometheus_client.values import MutexValue

from benchmarks.workloads import Object
from moorage import cli
from moorage.api import decoding
from moorage.engine import scheduling_queue
from moorage.engine.engine import Engine
from moorage.engine.moving import chooser, mover
from moorage.engine.quota import line
from moorage.kube import events
from moorage.live import queue_metrics
from moorage.live import scheduler as run
from moorage.live.scheduler import Scheduler
from moorage.state import cluster as cluster_state
from moorage.state import nodes, placed, rowlog, traits
from moorage.state.cache import BoundedCache, Sightings

REPORT = "soak-report.json"
RESIDENT, BLOCKS = "resident KiB", "allocated blocks"
_CACHE_LIMIT, _HOUR_SECONDS = 32, 30
_CONTAINERS = (dict, list, set, deque)
_CODE = (type, ModuleType, FunctionType, CodeType)
"""The census stops at these. What they keep is in dicts and cells, which the collector lists."""
_LRU_CACHE = type(functools.cache(len))


def cache_of(engine: Engine) -> Object:
    """In the form of `checks.expected_cache`."""
    cluster, pods = engine.cluster, engine.pods
    columns = cluster.resources.columns
    return {
        "nodes": {each.name: each.labels for each in cluster.nodes.records},
        "pods": {key: pod.node for key, pod in pods.items()},
        "requested": {
            node: {name: int(each.requested[row]) for name, each in columns.items() if each.requested[row]}
            for node, row in cluster.nodes.row_of.items()
        },
        "gangs": {
            f"{key.namespace}/{key.name}": sorted([*(pod.key for pod in gang.seats), *gang.succeeded])
            for key, gang in cluster.gangs.by_key.items()
        },
        "queued": dict.fromkeys(engine.units, True),
        "assumed": {key: pod.node for key, pod in pods.items() if pod.node and pod.source},
        # A waiting gang keeps free room for itself on purpose, without a nomination.
        "holds": {
            pod.key: node
            for node, held in cluster.holds.items()
            for pod in held
            if pod not in cluster.reserved_for or pods.get(pod.key) is not pod
        },
    }


def census(*roots: object) -> Counter[str]:
    """Live objects by type, and the entries in each container that one of Moorage's objects has as an attribute."""
    counts, seen, waiting = Counter[str](), set[int](), list(roots)
    while waiting:
        each = waiting.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        kind = type(each)
        counts[kind.__qualname__] += 1
        # A histogram's buckets share one zero until each is first hit, so their floats would seem to multiply.
        if isinstance(each, (*_CODE, MutexValue)):
            continue
        waiting += gc.get_referents(each)
        if str(kind.__module__).startswith("moorage."):
            # The collector does not see into most of the Structs.
            for name, value in _attributes(each):
                waiting.append(value)
                if isinstance(value, _CONTAINERS):
                    counts[f"entries of {kind.__qualname__}.{name}"] += len(value)
        elif kind is dict:
            waiting += each  # type: ignore[arg-type]  # Nor does it list keys that are strings.
    return counts


def _attributes(owner: object) -> Iterator[tuple[str, object]]:
    yield from ((name, getattr(owner, name, None)) for name in getattr(owner, "__struct_fields__", ()))
    yield from getattr(owner, "__dict__", {}).items()


class _ProbedScheduler(Scheduler):
    async def watch(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGUSR1, lambda: _publish(cache_of(self.engine)))
        loop.add_signal_handler(signal.SIGUSR2, lambda: _publish(self._memory()))
        await super().watch()

    def _memory(self) -> Object:
        for each in _bounded_functions():
            each.cache_clear()
        gc.unfreeze()
        gc.collect()
        # Else the figure is the highest so far, which a burst of new connections or the last census has set.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
        resident = int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0])
        return {RESIDENT: resident, BLOCKS: sys.getallocatedblocks(), **census(*gc.get_objects())}


def _bounded_functions() -> list[Any]:
    members: Iterator[Any] = (
        each for module in list(sys.modules.values()) for each in getattr(module, "__dict__", {}).values()
    )
    return [each for each in members if type(each) is _LRU_CACHE and each.cache_info().maxsize]


def _publish(report: Object) -> None:
    draft = Path(f"{REPORT}.draft")
    draft.write_text(json.dumps(report))
    draft.replace(REPORT)


def _shrink_caches() -> None:
    """At their real sizes they would take hours to fill, and until then could not be told from leaks."""
    construct = BoundedCache.__init__
    BoundedCache.__init__ = lambda self, limit: construct(self, min(limit, _CACHE_LIMIT // 2))  # type: ignore[method-assign]
    events._MOST_REMEMBERED = min(events._MOST_REMEMBERED, _CACHE_LIMIT)
    rowlog._KEPT = min(rowlog._KEPT, _CACHE_LIMIT // 2)
    decoding._MOST_SHARED_LISTS = min(decoding._MOST_SHARED_LISTS, _CACHE_LIMIT)
    cluster_state._FEW_TALLIES, cluster_state._TALLY_CELLS = _CACHE_LIMIT // 2, 0
    nodes._MOST_COLUMNS = min(nodes._MOST_COLUMNS, _CACHE_LIMIT)
    # Each has a dozen arrays, and a new one is seldom needed.
    placed._SUMMARIES = min(placed._SUMMARIES, 2)
    line._FEW_LAPSED = min(line._FEW_LAPSED, _CACHE_LIMIT // 2)
    # A scrape drops the series of queues that have gone, and the soak makes none.
    queue_metrics.MOST_QUEUES = min(queue_metrics.MOST_QUEUES, _CACHE_LIMIT // 2)
    traits._MOST_SPECS = min(traits._MOST_SPECS, _CACHE_LIMIT)
    scheduling_queue._PUSHES_BETWEEN_SWEEPS = min(scheduling_queue._PUSHES_BETWEEN_SWEEPS, _CACHE_LIMIT // 2)
    is_first = Sightings.is_first
    Sightings.is_first = lambda self, mark, remembered: is_first(self, mark, min(remembered, _CACHE_LIMIT // 2))  # type: ignore[method-assign]
    # Moves remember their last hour.
    chooser.HOUR = mover.HOUR = min(chooser.HOUR, _HOUR_SECONDS)  # type: ignore[attr-defined]


if __name__ == "__main__":
    _shrink_caches()
    run.Scheduler = _ProbedScheduler  # type: ignore[attr-defined, misc]
    sys.exit(cli.main())
