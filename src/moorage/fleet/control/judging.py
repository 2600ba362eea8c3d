"""Whether a copy's replicas are ready, starting or failing, going by its workload's status over time."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from moorage.fleet.control.copies import Copy

PROGRESS_DEADLINE_SECONDS = 600
"""A Deployment's default, for the kinds that have no such field."""


class Verdict(NamedTuple):
    state: Literal["ready", "starting", "faltering", "failing"]
    """Replicas that were ready are `faltering` until their grace period ends, and new ones `starting` until their
    progress deadline."""
    why: str = ""
    sound: int = 0
    """The replicas that have not been found to fail."""
    changes_at: float = math.inf
    """When it must be judged again, even if its status stays the same."""


def progress_deadline(copy: Copy) -> float:
    seconds = (copy.body.get("spec") or {}).get("progressDeadlineSeconds")
    return seconds if isinstance(seconds, int) and seconds > 0 else PROGRESS_DEADLINE_SECONDS


@dataclass(slots=True)
class History:
    """What has been seen of one copy. A status only counts replicas, so the nth is ready whenever n of them are."""

    proven: int = 0
    """How many replicas of its present template have been ready at once."""
    _of: tuple[str, str] | None = None
    _unready_since: dict[int, float] = field(default_factory=dict)
    _furthest: tuple[int, int] = (0, 0)
    _progressed_at: float = math.inf

    def interrupt(self) -> None:
        """Time counts only while the copy can be seen."""
        self._unready_since, self._progressed_at = {}, math.inf

    def judge(self, copy: Copy, now: float, grace: float, *, is_down: bool = False, patience: float = 0) -> Verdict:
        """Call it whenever the copy changes.

        If its member `is_down`, no node is alive, whatever the status says. New replicas get at least `patience`.
        """
        status, spec, replicas = copy.body.get("status") or {}, copy.body.get("spec") or {}, copy.replicas
        if self._of not in (None, (copy.uid, copy.revision)):
            self.proven = 0
            self.interrupt()
        self._of = copy.uid, copy.revision
        ready, is_rolling = 0 if is_down else copy.ready, not copy.kind.is_updated(0, status)
        if copy.is_observed:
            # A roll-out takes ready replicas away on purpose.
            self.proven = 0 if is_rolling else max(self.proven, ready)
        self.proven = min(self.proven, replicas)
        if copy.is_finished or (copy.is_rolled_out and ready >= replicas):
            self.interrupt()
            return Verdict("ready", sound=replicas)
        if spec.get(copy.kind.suspend_field or "") or (spec.get("paused") and is_rolling and not is_down):
            self.interrupt()
            return Verdict("starting", "it is paused", replicas)
        self._unready_since = {nth: self._unready_since.get(nth, now) for nth in range(ready + 1, replicas + 1)}
        self._note_progress(ready, int(status.get("updatedReplicas", 0)), now)

        were_ready = replicas if is_down else self.proven if copy.is_observed else 0
        graces = {nth: since + grace for nth, since in self._unready_since.items() if nth <= were_ready}
        next_grace = min((end for end in graces.values() if end > now), default=math.inf)
        if overdue := [nth for nth, end in graces.items() if end <= now]:
            sound = min(overdue) - 1
            why = f"{replicas - sound} of {replicas} replicas have not been ready for {grace:g} s"
            return Verdict("failing", why, sound, next_grace)
        deadline = max(progress_deadline(copy), patience)
        due = max(self._progressed_at, self._unready_since.get(max(ready, were_ready) + 1, -math.inf)) + deadline
        if graces:
            return Verdict(
                "faltering", f"{len(graces)} of {replicas} replicas are no longer ready", replicas, next_grace
            )
        if now < due:
            return Verdict("starting", f"{ready} of {replicas} replicas are ready", replicas, due)
        if not copy.is_observed:
            return Verdict("failing", f"its controller has not reported on it for {deadline:g} s", ready)
        sound = _sound_in_roll_out(copy) if is_rolling else ready
        what = (
            "its roll-out made no progress"
            if is_rolling
            else f"{replicas - ready} of {replicas} replicas did not start"
        )
        return Verdict("failing", f"{what} within its progress deadline of {deadline:g} s", sound)

    def _note_progress(self, ready: int, updated: int, now: float) -> None:
        """Only a new best counts, or replicas that crash again and again would put the deadline off for ever."""
        if self._progressed_at == math.inf:
            self._furthest, self._progressed_at = (ready, updated), now
        elif (furthest := (max(ready, self._furthest[0]), max(updated, self._furthest[1]))) != self._furthest:
            self._furthest, self._progressed_at = furthest, now


def _sound_in_roll_out(copy: Copy) -> int:
    """The ready replicas of the new template. If it stops with every pod ready, as at a partition, all are."""
    status = copy.body.get("status") or {}
    pods, ready = status.get("replicas", 0), status.get("readyReplicas", 0)
    if ready >= max(pods, copy.replicas):
        return copy.replicas
    return int(min(copy.replicas, max(0, ready - (pods - status.get("updatedReplicas", 0)))))
