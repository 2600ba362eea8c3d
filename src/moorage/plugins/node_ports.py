"""Keeps a pod off nodes where one of its host ports is taken."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from moorage.framework.filters import Filter, Reach
from moorage.framework.internal_plugin import InternalPlugin
from moorage.framework.plugin import Rejection, Room
from moorage.state.arrays import Rows
from moorage.state.marks import port_clashes
from moorage.state.pods import PodRecord
from moorage.state.traits import HostPort
from moorage.state.views import ClusterView


class _FreePorts(Filter):
    reach = Reach.ROW

    def __init__(self, cluster: ClusterView, ports: tuple[HostPort, ...]) -> None:
        self.key = self._ports = ports
        self._cluster = cluster
        self._clashes = cluster.count_marked(frozenset(mark for port in ports for mark in port_clashes(port)))

    def reject(self, rows: Rows) -> Iterable[Rejection]:
        return [
            Rejection(self._clashes.at_nodes(rows) > 0, "node(s) didn't have free ports for the requested pod ports")
        ]

    def room(self, rows: Rows) -> Room:
        return Room(np.minimum(self.unlimited_where_passing(rows), 1), exact=True)

    def details(self, row: int) -> Iterator[str]:
        for port in self._ports:
            if user := self._cluster.pod_marked(row, port_clashes(port)):
                yield f"has port {port.port}/{port.protocol} in use by {user.key}"


class NodePorts(InternalPlugin):
    name = "NodePorts"
    reads_only_rules = True

    def room_key(self, pod: PodRecord) -> Hashable | None:
        return None if pod.traits.ports else ()

    def pre_filter(self, pod: PodRecord) -> Filter | None:
        return _FreePorts(self.cluster, pod.traits.ports) if pod.traits.ports else None
