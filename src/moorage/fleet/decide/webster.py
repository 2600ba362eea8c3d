"""Webster's method of rounding a division to whole replicas."""

from collections.abc import Mapping
from heapq import heapify, heappop, heapreplace


def webster(
    count: int,
    weights: Mapping[str, float],
    most: Mapping[str, int] | None = None,
    given: Mapping[str, int] | None = None,
    *,
    descending: bool = False,
) -> dict[str, int]:
    """Hand out `count` singly, each to the name with the largest weight / (2 * given + 1), on top of `given`.

    A tie goes to the one that was given fewer, then by name. No name goes beyond its `most`, so fewer than `count` may
    be handed out.
    """
    shares = {name: given.get(name, 0) if given else 0 for name in weights}

    def is_open(name: str) -> bool:
        return most is None or shares[name] < most[name]

    def claim(name: str, place: int) -> tuple[float, int, int, str]:
        return -weights[name] / (2 * shares[name] + 1), shares[name], place, name

    names = sorted(weights, reverse=descending)
    heap = [claim(name, place) for place, name in enumerate(names) if weights[name] > 0 and is_open(name)]
    heapify(heap)
    for _ in range(count):
        if not heap:
            break
        _, _, place, name = heap[0]
        shares[name] += 1
        if is_open(name):
            heapreplace(heap, claim(name, place))
        else:
            heappop(heap)
    return shares


def breaks_ties_descending(uid: str) -> bool:
    """As Karmada, by the workload's uid, so that many small workloads do not all favour the same cluster."""
    digest = 0x811C9DC5
    for byte in uid.encode():
        digest = (digest ^ byte) * 0x01000193 & 0xFFFFFFFF
    return bool(uid) and digest % 2 == 1
