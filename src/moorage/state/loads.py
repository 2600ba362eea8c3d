"""A node's load: one number that stands for its size, what its pods request and the ports that they take.

Clusters are built of a few kinds of node and run a few sizes of pod, so the same load comes up again and again, and a
verdict on it can be remembered. Each quantity is multiplied by a 128-bit hash of its name and the products are added,
so a placement is one addition, and two different loads are as unlikely to be equal as two hashes.

How many pods a node runs is left out, but for whether it may run another. No verdict reads more of that, and it would
multiply the loads that come up.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Literal

Addition = tuple[Literal["requested", "padded"], str, int]
"""What a pod would add to a node: to which sum, of which resource, and how much."""
SLOTS = "pods"
"""The resource of which every pod takes one."""


@lru_cache(maxsize=1024)
def _factor(*name: object) -> int:
    return int.from_bytes(blake2b(ascii(name).encode(), digest_size=16).digest())


HAS_SLOT = _factor("slot")
"""In the load of a node that may run another pod."""
PER_DEVICE_STATE = _factor("devices")
"""Times the number that stands for the node's own devices, and for what is held of them."""


def load_of_node(allocatable: Mapping[str, int]) -> int:
    return sum([amount * _factor("allocatable", name) for name, amount in allocatable.items() if name != SLOTS])


def load_of_pod(charges: Iterable[tuple[str, int, int]], ports: Iterable[tuple[object, ...]]) -> int:
    load = 0
    for name, requested, padded in charges:
        if name == SLOTS:
            continue
        per_both, per_padded = _factors_of(name)
        load += requested * per_both
        if padded != requested:
            load += (padded - requested) * per_padded
    for port in ports:
        load += _factor("port", *port)
    return load


def load_of_additions(additions: Iterable[Addition]) -> int:
    return sum([amount * _factor(column, name) for column, name, amount in additions if name != SLOTS])


@lru_cache(maxsize=1024)
def _factors_of(resource: str) -> tuple[int, int]:
    per_padded = _factor("padded", resource)
    return _factor("requested", resource) + per_padded, per_padded
