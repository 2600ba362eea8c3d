"""The slices that its drivers would publish for a copy of a node."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from moorage.api.devices import Device, ResourcePool, ResourceSlice, ResourceSliceSpec
from moorage.api.meta import ObjectMeta
from moorage.api.node import Node
from moorage.workloads.inventory import Inventory


def copies_of_slices(inventory: Inventory, original: Node, copies: Sequence[Node]) -> Iterator[ResourceSlice]:
    """Of the devices that only the original reaches. They are free and healthy, in pools of their own."""
    if not copies or ResourceSlice not in inventory.types:
        return
    for (driver, pool), specs in _own_slices(inventory, original).items():
        for node in copies:
            name = node.key if pool == original.key else f"{pool}-{node.key}"
            own = ResourcePool(name, 1, len(specs))
            for number, spec in enumerate(specs):
                yield ResourceSlice(
                    ObjectMeta(f"{name}-{driver}-{number}"), replace(spec, pool=own, node_name=node.key)
                )


def _own_slices(inventory: Inventory, node: Node) -> dict[tuple[str, str], list[ResourceSliceSpec]]:
    """By driver and pool, and without a node."""

    def is_own(place: ResourceSliceSpec | Device) -> bool:
        if (selector := place.node_selector) is None or not selector.matches(node.key, node.metadata.labels):
            return place.node_name == node.key
        return not any(selector.matches(each.key, each.metadata.labels) for each in others)

    others = [each for each in inventory.all(Node) if each.key != node.key]
    pools: dict[tuple[str, str], list[ResourceSliceSpec]] = {}
    for each in sorted(inventory.all(ResourceSlice), key=lambda each: each.key):
        pools.setdefault((each.spec.driver, each.spec.pool.name), []).append(each.spec)
    found = {}
    for key, specs in pools.items():
        newest, own = max(each.pool.generation for each in specs), []
        for spec in (each for each in specs if each.pool.generation == newest):
            devices = spec.devices if is_own(spec) else filter(is_own, spec.devices)
            fresh = tuple(replace(each, node_name="", node_selector=None, taints=()) for each in devices)
            if fresh or spec.shared_counters:
                own.append(ResourceSliceSpec(spec.driver, devices=fresh, shared_counters=spec.shared_counters))
        if any(each.devices for each in own):
            found[key] = own
    return found
