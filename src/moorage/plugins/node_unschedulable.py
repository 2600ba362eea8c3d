"""Keeps pods off cordoned nodes."""

from collections.abc import Hashable

from moorage.api.node import CORDON
from moorage.framework.filters import Filter, FixedFilter
from moorage.framework.internal_plugin import InternalPlugin
from moorage.framework.plugin import Rejection
from moorage.state.pods import PodRecord


class NodeUnschedulable(InternalPlugin):
    name = "NodeUnschedulable"
    reads_only_rules = True

    def room_key(self, pod: PodRecord) -> Hashable | None:
        return pod.traits.tolerations

    def pre_filter(self, pod: PodRecord) -> Filter | None:
        cordoned = self.cluster.cordoned()
        if not self.cluster.derived(self.name, cordoned.any) or CORDON.tolerated_by(pod.traits.tolerations):
            return None
        return FixedFilter(
            (), [Rejection(cordoned, "node(s) were unschedulable")], lambda row: ["is cordoned"], labels=()
        )
