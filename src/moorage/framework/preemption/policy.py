"""Who may evict whom. Every search for victims, and whatever guesses whether one would pay, asks a policy."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from moorage.state.arrays import Mask
from moorage.state.cluster import Cluster
from moorage.state.placed import PodColumns
from moorage.state.pods import SYSTEM_CRITICAL, Gang, PodRecord


@dataclass(frozen=True)
class VictimPolicy(ABC):
    """Equal policies allow the same pods, so a search that found nothing is remembered under its policy."""

    below: int
    """It allows no pod of this priority or above. The columns bound what all the others could free."""

    @abstractmethod
    def allows(self, pod: PodRecord) -> bool: ...

    @property
    def allows_every_lone_pod(self) -> bool:
        """Whether priority alone decides for a pod that is in no gang, and is not protected."""
        return False

    def accepts(self, victims: Collection[PodRecord]) -> bool:
        """Whether pods that it allows one by one may go together. Asked while they are in place."""
        return True

    def columns(self, cluster: Cluster, resources: Collection[str]) -> PodColumns:
        """Of the placed pods, at least those that it allows."""
        everywhere: Mask = np.ones(len(cluster.nodes), bool)
        return cluster.placed.below(self.below, everywhere, resources)

    def finds_any(self, cluster: Cluster) -> bool:
        """False only if it allows none of the placed pods."""
        return cluster.placed.any_below(self.below)

    def awaits_victims(self, on_nominated_node: Iterable[PodRecord]) -> bool:
        """Whether pods that were preempted are still leaving that node. Until they have, no others are."""
        return any(pod.being_preempted and self.allows(pod) for pod in on_nominated_node)


@dataclass(frozen=True)
class ByPriority(VictimPolicy):
    own_gang: Gang | None = None
    spares_the_protected: bool = False

    def allows(self, pod: PodRecord) -> bool:
        if pod.priority >= self.below or (pod.gang is not None and pod.gang is self.own_gang):
            return False
        return not (self.spares_the_protected and is_protected(pod))

    @property
    def allows_every_lone_pod(self) -> bool:
        return True


def policy_for(pods: Iterable[PodRecord], gang: Gang | None = None) -> VictimPolicy:
    """For pods that are placed together: they may evict what the least of them may."""
    priority = min(pod.priority for pod in pods)
    return ByPriority(priority, gang, spares_the_protected=priority < SYSTEM_CRITICAL)


def is_protected(pod: PodRecord) -> bool:
    """Whether it is marked as work that may not be evicted, which holds also where its queue is not known."""
    return (pod.is_shielded or (pod.work is not None and pod.work.terms.is_protected)) and not pod.is_terminating
