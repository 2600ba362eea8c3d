"""Whether a preemption is still called for, now that what happened during its search is known."""

from collections.abc import Callable
from contextlib import suppress

from moorage.engine.actions import Preempt
from moorage.engine.pod_cache import PodCache
from moorage.engine.units import Stage, Unit
from moorage.framework.preemption.policy import policy_for

Fits = Callable[[Unit, str], bool]
"""Whether the unit fits on that node, or with "" on any. A gang may go anywhere."""


def reconsidered(cache: PodCache, preemption: Preempt, fits: Fits) -> Preempt | None:
    """With the victims that are still there. If it is called off, they are spared and the unit is tried again."""
    known = ((cache.pods.get(victim.key), victim.uid) for victim in preemption.victims)
    victims, unit = [pod for pod, uid in known if pod and pod.uid == uid], cache.unit_of(preemption.pod)
    # The next attempt will meet the same fault, and report it on the pod.
    with suppress(Exception):
        if unit and _is_warranted(cache, unit, preemption.node, fits):
            return Preempt(preemption.pod, preemption.node, victims, preemption.profile)
    for victim in victims:
        if not victim.is_terminating:
            cache.spare(victim)
    if unit and unit.stage is Stage.PARKED:
        cache.activate(unit)
    return None


def _is_warranted(cache: PodCache, unit: Unit, node: str, fits: Fits) -> bool:
    """Whether the unit still fits nowhere, and would fit without the victims."""
    cluster, policy = cache.cluster, policy_for([max(unit.pods, key=lambda pod: pod.priority)], unit.gang)
    cluster.tidy()
    with cluster.trial():
        for pod in unit.pods:
            cluster.release(pod)
        if fits(unit, ""):
            return False
        leaving = (victim for victim in cache.preempted if victim.node)
        cluster.lift(victim for victim in leaving if victim.terms.has_borrowed or policy.allows(victim))
        return fits(unit, node)
