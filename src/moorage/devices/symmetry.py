"""Which devices could change places in any solution, so that trying one is as good as trying all.

*Twins* are of one kind. Besides, devices that share a counter or a value of a constraint's attribute form a *block*,
such as the partitions of a GPU or the cards on a PCIe root, and blocks that are built alike can change places whole.
"""

from typing import NamedTuple

from moorage.devices.layout import Kind, Layout, positions
from moorage.devices.partial import Partial


class Block(NamedTuple):
    devices: tuple[int, ...]
    counters: tuple[int, ...]
    values: tuple[tuple[int, int], ...]
    """A constraint, and a value of its attribute."""


class Symmetry:
    def __init__(self, layout: Layout) -> None:
        twins: dict[Kind, list[int]] = {}
        for position, kind in layout.kinds.items():
            twins.setdefault(kind, []).append(position)
        self._twins = {position: alike for alike in twins.values() for position in alike}

        alike: dict[object, list[Block]] = {}
        self._blocks: dict[int, tuple[Block, list[Block]]] = {}
        for devices in layout.linked(*(having for values in layout.having for having in values.values())):
            block, shape = _block(layout, devices)
            peers = alike.setdefault(shape, [])
            peers.append(block)
            self._blocks.update(dict.fromkeys(block.devices, (block, peers)))

    def equals(self, position: int, partial: Partial, among: int) -> int:
        """The device and its equals, given which devices the request at hand may still take."""

        def state(device: int) -> object:
            bit = 1 << device
            marks = among, partial.taken, partial.opened, partial.in_claim
            return [bits & bit != 0 for bits in marks], partial.left.get(device)

        def block_state(block: Block) -> object:
            return (
                [state(device) for device in block.devices],
                [partial.counters[counter] for counter in block.counters],
                [partial.allowed[constraint] >> value & 1 for constraint, value in block.values],
            )

        own = state(position)
        same = [twin for twin in self._twins[position] if state(twin) == own]
        block, peers = self._blocks[position]
        if len(peers) > 1 and len(block.devices) > 1:
            places, own = [block.devices.index(twin) for twin in same], block_state(block)
            same = [peer.devices[place] for peer in peers if block_state(peer) == own for place in places]
        return sum(1 << device for device in same)


def _block(layout: Layout, devices: int) -> tuple[Block, object]:
    """The block, and its shape: its devices' kinds, with counters and values numbered from within."""
    counters: dict[int, int] = {}
    values: dict[tuple[int, int], int] = {}
    shape = []
    for position in positions(devices):
        kind = layout.kinds[position]
        draws = tuple((counters.setdefault(counter, len(counters)), amount) for counter, amount in kind.draws)
        has = tuple(
            (constraint, values.setdefault((constraint, value), len(values)))
            for constraint, bits in enumerate(kind.values)
            for value in positions(bits)
        )
        shape.append((kind.offers, kind.capacity, draws, has))
    return Block(tuple(positions(devices)), tuple(counters), tuple(values)), tuple(shape)
