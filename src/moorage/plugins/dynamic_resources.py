"""Finds the nodes on which a pod's device claims can be allocated, and chooses its devices there."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from moorage.framework.filters import Filter
from moorage.framework.internal_plugin import InternalPlugin, PluginError
from moorage.framework.pacing import Paced
from moorage.framework.plugin import Refusal
from moorage.framework.preemption.victims import Preemption, VictimSearch
from moorage.state.changes import Cause
from moorage.state.pods import DeviceChoice, PodRecord

if TYPE_CHECKING:
    from moorage.state.devices.devices import Preference
    from moorage.state.devices.fitting import Posed


def _last_first(posed: "Posed") -> Sequence[int]:
    """kube-scheduler takes the first that are free, and may be doing so at this moment."""
    return range(len(posed.bank.listed))[::-1]


class DynamicResources(InternalPlugin):
    name = "DynamicResources"
    allocates_devices = True
    judges_only_allocations = True
    prepares_only_allocations = True
    wakes_on = Cause.DEVICES
    _scoring: Sequence[InternalPlugin] = ()

    def meet(self, scoring: Sequence[InternalPlugin]) -> None:
        self._scoring = scoring

    def pre_enqueue(self, pod: PodRecord) -> Refusal | None:
        """Live, a pod mostly comes just before its claims. It waits for them without a word, as upstream."""
        devices = self.cluster.devices if pod.device_claims else None
        obstacle = devices and devices.awaits_controller and devices.obstacle(pod)
        return Refusal(obstacle) if obstacle else None

    def room_key(self, pod: PodRecord) -> Hashable | None:
        devices = self.cluster.devices
        return None if devices and devices.ask_of(pod) else ()

    def pre_filter(self, pod: PodRecord) -> Filter | Refusal | None:
        if (devices := self.cluster.devices) is None or (ask := devices.ask_of(pod)) is None:
            return None
        # Most clusters have no devices, and should not pay for loading the allocator.
        from moorage.plugins.device_filter import filter_for

        return filter_for(self.cluster, devices, ask, pod)

    def fault(self, pod: PodRecord, filters: Sequence[Filter]) -> str:
        from moorage.plugins.device_filter import first_error

        error = first_error(pod, filters)
        return error and f'running "{self.name}" filter plugin: {error}'

    def post_filter(self, pod: PodRecord, search: VictimSearch) -> Paced[Preemption | None]:
        """The live driver deallocates an idle claim that ties a pod to some nodes, so nobody is evicted from those."""
        yield from ()
        devices = self.cluster.devices if pod.device_claims else None
        for claim in devices.claims_of(pod).values() if devices and devices.awaits_controller else ():
            is_tying = claim.shown and claim.shown.node_selector and not claim.placed
            if is_tying and claim.source and all(each.uid == pod.uid for each in claim.source.status.reserved_for):
                return Preemption(reason=f"not before claim {claim.key} is deallocated.", is_final=True)
        return None

    def allocate(self, pod: PodRecord, row: int) -> Sequence[DeviceChoice]:
        if (devices := self.cluster.devices) is None:
            return ()
        choices = devices.choose(
            pod, row, self._preference(pod, row) or (_last_first if devices.is_contested else None)
        )
        if choices is None:
            raise PluginError(f"cannot allocate all claims on {self.cluster.node(row).name}")
        return choices

    def _preference(self, pod: PodRecord, row: int) -> "Preference | None":
        return next(filter(None, (each.prefer_devices(pod, row) for each in self._scoring)), None)
