"""Why a node's devices do not meet a pod's claims, in figures."""

from collections.abc import Sequence

from moorage.devices.allocator import Allocator
from moorage.devices.model import Device, Usage


def why_not(allocator: Allocator, devices: Sequence[Device], usage: Usage, claim_names: Sequence[str]) -> str:
    """One line, for claims that have no solution on these devices."""
    free = allocator.on(devices).layout.relevant & ~usage.taken
    return f"{free.bit_count()} matching devices are free, which does not meet {', '.join(claim_names)}"
