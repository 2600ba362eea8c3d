"""Warnings of nodes whose vGPUs cannot be counted."""

from collections.abc import Iterator

from moorage.api.gpu_shares.names import REGISTERS
from moorage.api.node import Node
from moorage.workloads.inventory import Inventory


def unusable_cards(inventory: Inventory) -> Iterator[str]:
    """Each cause once, for the first node that has it."""
    nodes = [each for each in inventory.all(Node) if not REGISTERS.isdisjoint(each.metadata.annotations)]
    if not nodes:
        return
    from moorage.api.gpu_shares import vgpu

    by_fault: dict[str, dict[str, None]] = {}
    for node in nodes:
        for card in vgpu.cards(node.metadata.annotations):
            if card.name == vgpu.UNREADABLE or card.mode == "mig":
                by_fault.setdefault(card.fault, {})[node.key] = None
    for fault, (first, *others) in by_fault.items():
        yield f"Node {first}{f' and {len(others):,} more' if others else ''}: {fault}, so no pod gets those cards"
