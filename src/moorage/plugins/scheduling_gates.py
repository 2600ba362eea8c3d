"""Keeps a pod out of the queue until its gates are removed."""

from moorage.framework.internal_plugin import InternalPlugin
from moorage.framework.plugin import Refusal
from moorage.state.pods import PodRecord


class SchedulingGates(InternalPlugin):
    name = "SchedulingGates"

    def pre_enqueue(self, pod: PodRecord) -> Refusal | None:
        if pod.source and (gates := pod.source.spec.scheduling_gates):
            return Refusal(f"waiting for scheduling gates: [{' '.join(gate.name for gate in gates)}]")
        return None
