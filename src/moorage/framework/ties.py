"""Chooses between equally good nodes by the seed and the names alone, so neither rows nor other nodes have a say.

A pod draws a number, and takes the tied node whose hash follows it most closely, if that is within a short reach.
Otherwise it shuffles them. Without the limit, one of two nodes with neighbouring hashes would nearly always win.
"""

from bisect import bisect_left
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from moorage.framework.filters import REJECTED
from moorage.state.arrays import Indexes, Numbers
from moorage.state.nodes import UNINDEXED_BITS, NodeTable
from moorage.state.pods import NOWHERE

_REACH = 2**64 // 64
_GLANCED_AT = 128


@lru_cache(maxsize=16)
def _seeded(seed: int) -> blake2b:
    return blake2b(f"{seed}/".encode(), digest_size=8)


def draw_for(seed: int, name: str) -> int:
    hasher = _seeded(seed).copy()  # In half the time of making one.
    hasher.update(name.encode("utf-8", "replace"))
    return int.from_bytes(hasher.digest(), "little") | 1


def shuffled_hashes(nodes: NodeTable, rows: Indexes, draw: int) -> Numbers:
    """A draw is odd, so multiplying by it shuffles the nodes' hashes and keeps them distinct."""
    hashes = nodes.hashes()[rows]
    hashes *= np.array(draw, np.uint64)
    return hashes


def break_tie(nodes: NodeTable, tied: Indexes, draw: int) -> int:
    if len(tied) == 1:
        return tied.item()
    distances = nodes.hashes()[tied]
    distances -= np.array(draw, np.uint64)
    if distances.item(nearest := distances.argmin()) < _REACH:
        return tied.item(nearest)
    return tied.item(shuffled_hashes(nodes, tied, draw).argmax())


def best_row(nodes: NodeTable, totals: Numbers, draw: int) -> int:
    """What `break_tie` would choose among the rows with the best total; NOWHERE if all are rejected.

    In a pool of like nodes a thousand may tie, and listing them costs more than scoring did. So the next few hashes
    are looked at first.
    """
    best = totals.item(totals.argmax())
    if best == REJECTED:
        return NOWHERE
    order, prefix = nodes.in_hash_order(), draw >> UNINDEXED_BITS
    rows, hashes = order.rows, order.hashes
    start = bisect_left(hashes, draw, order.starts[prefix], order.starts[prefix + 1])
    end = start + _GLANCED_AT
    if end >= len(hashes):  # The reach may wrap round.
        return break_tie(nodes, (totals == best).nonzero()[0], draw)
    ahead = totals[rows[start:end]]
    if ahead.item(first := int(ahead.argmax())) == best and hashes[start + first] - draw < _REACH:
        return rows.item(start + first)
    tied: Indexes = (totals == best).nonzero()[0]
    if len(tied) == 1 or hashes[end] - draw < _REACH:
        return break_tie(nodes, tied, draw)
    return tied.item(shuffled_hashes(nodes, tied, draw).argmax())
