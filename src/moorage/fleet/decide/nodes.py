"""Whether a member has a node that can run anything. Its API server may well answer without one."""

from collections.abc import Iterable

from moorage.api.node import Node
from moorage.fleet.formats.model import Site

_DEAD = frozenset(("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"))


def can_grow(site: Site | None) -> bool:
    return site is not None and any(pool.count for pool in site.node_pools)


class NodeTally:
    """Kept up by each change, so that asking costs nothing however many nodes there are."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self._all: set[str] = set()
        self._alive: set[str] = set()
        self._usable: set[str] = set()
        for each in nodes:
            self.see(each)

    def see(self, node: Node) -> None:
        self.forget(node)
        name = node.metadata.name
        self._all.add(name)
        is_unready = any(each.type == "Ready" and each.status != "True" for each in node.status.conditions)
        if not is_unready and _DEAD.isdisjoint(each.key for each in node.spec.taints):
            self._alive.add(name)
            if not node.spec.unschedulable:
                self._usable.add(name)

    def forget(self, node: Node) -> None:
        for names in (self._all, self._alive, self._usable):
            names.discard(node.metadata.name)

    def is_down(self, *, can_grow: bool) -> bool:
        """A member that its autoscaler has shrunk to nothing is not."""
        return not self._alive and bool(self._all or not can_grow)

    def trouble(self, *, can_grow: bool) -> str:
        """Why no node can take a pod; empty if one can."""
        if self.is_down(can_grow=can_grow):
            return "none of its nodes is ready" if self._all else "it has no nodes"
        return "" if self._usable or can_grow else "all its ready nodes are cordoned"
