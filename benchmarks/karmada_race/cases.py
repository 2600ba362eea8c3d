"""Workloads for fragmented members. Each case has nodes of its own in every member, so that all share one fleet.

A node has 16 cores, of which a running pod leaves 0 to 11 free, and a replica asks for 2 to 4. A case asks for four
fifths of what its nodes can hold, so every replica has a place. That room is plain arithmetic, and no scheduler's.
"""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from benchmarks.workloads import Object
from tests.support import karmada
from tests.support.builders import deployment, node, pod, repelled_by, spread, taint, term

MEMBERS = ("asia", "eu", "us")
_CORES, _MOST_FREE = 16, 11
_FULLNESS = 0.8
_ZONES = ("a", "b")
BY_ROOM = karmada.divided(dynamicWeight="AvailableReplicas")
FEWEST = karmada.divided("Aggregated")
EVENLY = karmada.divided()


def _one_a_node(holds: Sequence[int]) -> int:
    return sum(map(bool, holds))


def _even_over_zones(holds: Sequence[int]) -> int:
    fewer, more = sorted(sum(holds[zone :: len(_ZONES)]) for zone in range(len(_ZONES)))
    return fewer + min(more, fewer + 1)


class Kind(NamedTuple):
    scheduling: Object = BY_ROOM
    rules: Callable[[str], dict[str, Any]] = lambda _: {}
    """From a workload's name, more of its pods' spec."""
    room: Callable[[Sequence[int]], int] = sum
    """Of a member, from the replicas that each node has the cores for."""
    tainted: float = 0
    workloads: int = 1


KINDS = {
    "by free room": Kind(),
    "aggregated": Kind(FEWEST),
    "tainted nodes": Kind(tainted=0.4),
    "four at once, by free room": Kind(workloads=4),
    "four at once, aggregated": Kind(FEWEST, workloads=4),
    "equal weights": Kind(EVENLY),
    "pod anti-affinity": Kind(rules=lambda name: {"affinity": repelled_by(term(name))}, room=_one_a_node),
    "a host port": Kind(rules=lambda _: {"host_port": 8080}, room=_one_a_node),
    "spread over zones": Kind(rules=lambda name: {"topologySpreadConstraints": [spread(name)]}, room=_even_over_zones),
}


class Case(NamedTuple):
    kind: str
    contents: dict[str, list[Object]]
    """By member, the nodes and their running pods."""
    rooms: dict[str, int]
    workloads: list[Object]


def on_pool(pool: str, name: str, replicas: int, cpu: str, **rules: Any) -> Object:
    return deployment(name, replicas, cpu, nodeSelector={"pool": pool}, terminationGracePeriodSeconds=0, **rules)


def pool_nodes(pool: str, count: int) -> list[Object]:
    return [node(f"{pool}-{n}", str(_CORES), zone=_ZONES[n % len(_ZONES)], labels={"pool": pool}) for n in range(count)]


def generate(each_kind: int, seed: int) -> list[Case]:
    rng = random.Random(seed)
    return [_case(rng, kind, f"case-{n}") for n, kind in enumerate(list(KINDS) * each_kind)]


def _case(rng: random.Random, kind_name: str, pool: str) -> Case:
    kind, cores = KINDS[kind_name], rng.randint(2, 4)
    contents, rooms = {}, {}
    for member in MEMBERS:
        nodes, pods, holds = pool_nodes(pool, rng.randint(2, 6)), [], []
        for each in nodes:
            name, free, is_tainted = each["metadata"]["name"], rng.randint(0, _MOST_FREE), rng.random() < kind.tainted
            each["spec"] = {"taints": [taint("reserved")] if is_tainted else []}
            pods.append(pod(f"on-{name}", str(_CORES - free), nodeName=name))
            holds.append(0 if is_tainted else free // cores)
        contents[member], rooms[member] = nodes + pods, kind.room(holds)
    replicas = int(sum(rooms.values()) * _FULLNESS / kind.workloads)
    if not replicas:
        return _case(rng, kind_name, pool)
    names = [f"{pool}-{n}" for n in range(kind.workloads)]
    return Case(kind_name, contents, rooms, [on_pool(pool, n, replicas, str(cores), **kind.rules(n)) for n in names])
