"""What a pod says of how long it runs, and of being evicted. Other projects' marks are read where they have one."""

from contextlib import suppress
from functools import lru_cache
from math import inf
from typing import NamedTuple

from moorage.api.controllers import Job
from moorage.api.disruption import DO_NOT_DISRUPT, SAFE_TO_EVICT, mark_against_eviction
from moorage.api.durations import duration_seconds
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.queues.marks import KAI_PREEMPTIBILITY, VOLCANO_PREEMPTABLE
from moorage.api.restarts import RESTART_AFTER, restart_after

ESTIMATE = "moorage.dev/estimated-run-time"
"""An annotation: seconds, or a duration such as 1h30m."""
BORROWED = "moorage.dev/borrowed-room"
"""An annotation that goes onto a pod with its binding, if it takes room that is held for others."""
OWNERS_OF_BATCH_WORK = frozenset({"Job"})
OWNERS_OF_SERVICES = frozenset({"ReplicaSet", "StatefulSet", "ReplicationController"})
"""Their pods never finish. Only the kind is known of a pod's owner, which live may be out of reach."""
_KUEUE_LIMIT = "kueue.x-k8s.io/max-exec-time-seconds"
"""Only a running Kueue enforces it, so it counts as an estimate."""
_CONSENT = {VOLCANO_PREEMPTABLE: "true", KAI_PREEMPTIBILITY: "preemptible"}
_MARKS = frozenset([ESTIMATE, BORROWED, _KUEUE_LIMIT, SAFE_TO_EVICT, DO_NOT_DISRUPT, *_CONSENT])


class RunTerms(NamedTuple):
    seconds: float = inf
    """The least of its estimate and its limit."""
    limit: float = inf
    """The kubelet or its Job ends it after this."""
    is_evictable: bool | None = None
    """None unless it says. A refusal outweighs consent."""
    has_borrowed: bool = False
    own: tuple[float, float] | None = None
    """The two times as the pod itself states them, if its Job has a deadline."""

    def within(self, deadline: float) -> "RunTerms":
        """In place of any earlier deadline."""
        seconds, limit = self.own or (self.seconds, self.limit)
        own = (seconds, limit) if deadline < inf else None
        terms = self._replace(seconds=min(seconds, deadline), limit=min(limit, deadline), own=own)
        return UNSTATED if terms == UNSTATED else terms


UNSTATED = RunTerms()


def deadline_of(owner: Object) -> float:
    """It counts from the Job's start, so none of its pods runs for longer."""
    seconds = owner.spec.active_deadline_seconds if isinstance(owner, Job) else None
    return seconds if seconds and seconds > 0 else inf


def run_terms_of(pod: Pod) -> RunTerms:
    """A run time that cannot be read counts as none. `unreadable_run_time` says so."""
    meta, limit = pod.metadata, pod.spec.active_deadline_seconds
    if not limit and _MARKS.isdisjoint(meta.annotations) and _MARKS.isdisjoint(meta.labels):
        return UNSTATED
    marks = {**meta.labels, **meta.annotations}
    enforced = limit if limit and limit > 0 else inf
    seconds = min(enforced, _seconds(marks.get(ESTIMATE, "")), _seconds(marks.get(_KUEUE_LIMIT, "")))
    consents = any(marks.get(key, "").lower() == value for key, value in _CONSENT.items())
    is_evictable = False if mark_against_eviction(marks) else consents or None
    return RunTerms(seconds, enforced, is_evictable, BORROWED in meta.annotations)


def unreadable_run_time(pod: Pod) -> str | None:
    if RESTART_AFTER in pod.metadata.annotations:
        try:
            restart_after([pod], inf)
        except ValueError as error:
            return str(error)
    if ESTIMATE not in pod.metadata.annotations and _MARKS.isdisjoint(pod.metadata.labels):
        return None
    for field, marks in (("annotations", pod.metadata.annotations), ("labels", pod.metadata.labels)):
        for key in (ESTIMATE, _KUEUE_LIMIT):
            if key in marks and _seconds(marks[key]) == inf:
                return f"metadata.{field}[{key}]: {marks[key][:40]!r} is not a run time such as 900 or 1h30m"
    return None


@lru_cache(maxsize=256)
def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < len(text) < 64 and (seconds := duration_seconds(f"{text}s" if text[-1].isdigit() else text)) > 0:
            return seconds
    return inf
