"""Gives pods the limits that their Job states, of time and of failures. Either may be seen first, or be edited."""

from collections.abc import Collection
from math import inf

from moorage.api.job_failures import evictions_survived
from moorage.api.meta import Object
from moorage.api.run_times import OWNERS_OF_BATCH_WORK, deadline_of
from moorage.state.pods import PodRecord

_Key = tuple[str, tuple[str, str]]


class Deadlines:
    def __init__(self) -> None:
        self._seconds: dict[_Key, float] = {}
        self._evictions: dict[_Key, float] = {}
        self._pods: dict[_Key, dict[PodRecord, None]] = {}

    def put(self, source: Object, *, present: bool) -> list[PodRecord]:
        """Returns the pods whose terms this has changed."""
        if source.kind not in OWNERS_OF_BATCH_WORK:
            return []
        key = source.metadata.namespace, (source.kind, source.metadata.name)
        if present:
            self._evictions[key] = evictions_survived(source)
        else:
            self._evictions.pop(key, None)
        before, seconds = self._seconds.pop(key, inf), deadline_of(source) if present else inf
        if seconds < inf:
            self._seconds[key] = seconds
        changed = list(self._pods.get(key, ())) if seconds != before else []
        for pod in changed:
            pod.terms = pod.terms.within(seconds)
        return changed

    def evictions_left(self, pod: PodRecord) -> tuple[float, Collection[PodRecord]]:
        """How many its Job can take without failing, and that Job's pods. No limit where no Job is known."""
        if pod.owner is None or (key := (pod.namespace, pod.owner)) not in self._evictions:
            return inf, ()
        return self._evictions[key], self._pods.get(key, ())

    def join(self, pod: PodRecord) -> None:
        if pod.owner and pod.owner[0] in OWNERS_OF_BATCH_WORK:
            key = pod.namespace, pod.owner
            self._pods.setdefault(key, {})[pod] = None
            if key in self._seconds:
                pod.terms = pod.terms.within(self._seconds[key])

    def leave(self, pod: PodRecord) -> None:
        if pod.owner and (pods := self._pods.get(key := (pod.namespace, pod.owner))):
            pods.pop(pod, None)
            if not pods:
                del self._pods[key]
