"""Refuses a pod rather than place it against something that it asks for. No profile can switch this off."""

from collections.abc import Hashable

from moorage.framework.internal_plugin import InternalPlugin
from moorage.framework.plugin import Refusal
from moorage.state.pods import PodRecord


class UnhonouredFields(InternalPlugin):
    name = "UnhonouredFields"
    reads_only_rules = True

    def room_key(self, pod: PodRecord) -> Hashable | None:
        return pod.traits.unsupported

    def pre_filter(self, pod: PodRecord) -> Refusal | None:
        return Refusal(pod.traits.unsupported) if pod.traits.unsupported else None
