"""Evicts the work of queues that say HoldAndDrain, as far as this scheduler admitted it."""

from collections.abc import Mapping

from moorage.engine.actions import Action, Drain
from moorage.engine.pod_cache import PodCache
from moorage.framework.profile import Profile
from moorage.state.queues.queues import Queues
from moorage.state.seats import NEVER

_RETRY_SECONDS = 10


class Draining:
    def __init__(self, cache: PodCache, queues: Queues, profiles: Mapping[str, Profile]) -> None:
        self.next_timer = NEVER
        """When to see whether an eviction has failed."""
        self._cache, self._queues, self._profiles = cache, queues, profiles
        self._version = self._demand_version = -1
        self._any_drains = False

    def review(self, now: float) -> list[Action]:
        queues, cache = self._queues, self._cache
        if self._version != queues.version:
            self._version, self._any_drains, self.next_timer = queues.version, queues.any_drains(), NEVER
        if not self._any_drains or (self._demand_version == queues.demand_version and now < self.next_timer):
            return []
        self._demand_version, self.next_timer, actions = queues.demand_version, NEVER, list[Action]()
        for work, source in queues.draining_works():
            pods = [pod for pod in work.charges if pod.node and not pod.is_terminating]
            if work.is_protected or not pods or (profile := self._profiles.get(pods[0].scheduler_name)) is None:
                continue
            self.next_timer = now + _RETRY_SECONDS
            if pods := [pod for pod in pods if not pod.being_preempted]:
                for pod in pods:
                    cache.doom(pod)
                cache.gangs.touch(pods[0].gang)
                actions.append(Drain(pods, f"{work.key} is evicted, since {source} says HoldAndDrain", profile))
        return actions
