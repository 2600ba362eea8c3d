"""How close a node's devices come to meeting claims that they do not meet."""

from moorage.devices.layout import Layout
from moorage.devices.model import Usage
from moorage.devices.partial import available, start


def part_missing(layout: Layout, usage: Usage) -> float:
    """From 0 to 1: of the devices that are wanted, those that are not free. Each request is counted alone."""
    partial = start(layout, usage)
    parts = [
        min(max(0.0, 1 - available(layout, way, partial).bit_count() / max(way.wanted, 1)) for way in need.ways)
        for need in layout.needs
    ]
    return sum(parts) / len(parts) if parts else 0
