"""What a unit's pods say, taken together: how urgent it grows by waiting, and on what terms it may borrow."""

from collections.abc import Iterable, Sequence
from math import inf, sqrt
from typing import NamedTuple, TypeVar

from moorage.api.devices import is_accelerator
from moorage.api.run_times import UNSTATED
from moorage.engine.units import Unit
from moorage.framework.preemption.policy import is_protected
from moorage.state.arrays import Numbers
from moorage.state.cluster import Cluster
from moorage.state.pods import Holder, PodRecord

AT_ONCE = 0.0
"""The notice of work that agrees to be evicted."""
ASSUMED_SECONDS, _LEAST_SECONDS = 86_400, 10
"""Work that states no run time counts as long, so stating one pays. Stating an absurdly short one does not."""
_PATIENCE_SECONDS = 4 * 86_400.0
_Amount = TypeVar("_Amount", float, Numbers)
_MILLICORES_PER_GPU, _LEAST_SIZE = 16_000, 0.01


class Loan(NamedTuple):
    window: float
    """It suits work that needs no more notice than this."""
    lenders: frozenset[Holder]


def accelerators_of(cluster: Cluster, pod: PodRecord) -> int:
    """Those that it requests, and those that it claims."""
    amounts: Iterable[tuple[str, int]] = pod.traits.demand.requests.items()
    if pod.device_claims and cluster.devices:
        from moorage.state.queues.device_quota import claimed_by

        amounts = *amounts, *claimed_by(cluster.devices, pod)
    return sum([amount for name, amount in amounts if is_accelerator(name)])


def weight_and_run_time(cluster: Cluster, pods: Sequence[PodRecord]) -> tuple[float, float]:
    size = sum(
        [
            accelerators_of(cluster, pod) or pod.traits.demand.requests.get("cpu", 0) / _MILLICORES_PER_GPU
            for pod in pods
        ]
    )
    seconds = max([pod.terms.seconds for pod in pods], default=inf)
    return sqrt(max(size, _LEAST_SIZE)), max(_LEAST_SECONDS, seconds if seconds < inf else ASSUMED_SECONDS)


def urgency(wait: _Amount, weight: _Amount, run_time: _Amount) -> _Amount:
    """The first term puts short work first. The second bounds the wait of long work under overload."""
    overdue = wait * wait / _PATIENCE_SECONDS**2
    total: _Amount = weight * (wait / run_time + overdue * overdue)
    return total


def stay_of(cluster: Cluster, unit: Unit) -> float:
    """How long it would keep room that it borrowed. An estimate counts only where an eviction could enforce it."""
    if any(pod.terms is UNSTATED or pod.is_expected for pod in unit.pods):
        return inf
    if _may_be_evicted(cluster, unit):
        return max([pod.terms.seconds for pod in unit.pods])
    return max([pod.terms.limit for pod in unit.pods])


def notice_of(cluster: Cluster, unit: Unit) -> float:
    """The least time for which a loan is of use to it."""
    agrees = all(pod.terms.is_evictable and not pod.is_expected for pod in unit.pods)
    return AT_ONCE if agrees and _may_be_evicted(cluster, unit) else stay_of(cluster, unit)


def _may_be_evicted(cluster: Cluster, unit: Unit) -> bool:
    # A gang that runs already would fall with the members that it added on borrowed room.
    if not unit.profile.preempts or (unit.gang and unit.gang.placed):
        return False
    return not any(
        pod.terms.is_evictable is False or is_protected(pod) or (cluster.budgets and any(cluster.budgets.covering(pod)))
        for pod in unit.pods
    )
