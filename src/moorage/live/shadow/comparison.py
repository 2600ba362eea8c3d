"""Holds what other schedulers did against what the engine would have done.

The engine has the cluster as it is, less the pods that wait for those schedulers, and sees these only while it is asked
about them. So one difference never leads to another. Watches lag behind each other, and a scheduler needs time, so a
difference counts only if it is still there when it is looked at again.
"""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from moorage.api.gangs import member_of
from moorage.api.gangs.model import Confinement, GangKey
from moorage.api.meta import Condition, ObjectMeta, find_condition
from moorage.api.pod import Pod
from moorage.engine.engine import Engine
from moorage.engine.events import Deleted, Succeeded, Upserted
from moorage.framework.pacing import Paced, finish
from moorage.gangs.ladder import ladder
from moorage.gangs.status import GangStatus, status_of
from moorage.live.shadow.questions import Answer, decide, objection
from moorage.report.text import counted, some
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, Gang, PodRecord

_SETTLING_SECONDS = 1
_NAMES_SHOWN = 3


class Outcome(StrEnum):
    SAME = "same"
    PLACED = "placed"
    LOWER_TIER = "lower-tier"
    REFUSED = "refused"
    PREEMPTED = "preempted"


class Verdict(NamedTuple):
    outcome: Outcome
    scheduler: str
    subject: str
    """`pod NAMESPACE/NAME` or `gang NAMESPACE/NAME`."""
    detail: str = ""


@dataclass
class _Waiter:
    pod: Pod
    gang: GangKey | None
    suspicion: tuple[Outcome, float] | None = None
    """What the engine has answered each time, and since when."""
    reported: tuple[Outcome, ...] = ()


@dataclass
class _Placement:
    """Pods that were seen being bound, and have no verdict yet: one alone, or members of one gang."""

    gang: GangKey | None
    pods: dict[str, Pod] = field(default_factory=dict)
    doubted: list[str] = field(default_factory=list)
    """Those that failed a filter as they were bound."""
    last_bind: float = 0


class Comparison:
    """The engine's profiles are named after the schedulers to follow. Nothing may be handled during a `review`."""

    def __init__(self, engine: Engine, patience: float, report: Callable[[Verdict], None]) -> None:
        self.is_synced = False
        """Until it is set, the cluster is not whole, so no bind is judged."""
        self._engine, self._patience, self._report = engine, patience, report
        self._waiters: dict[str, _Waiter] = {}
        self._waiters_by_gang: dict[GangKey, dict[str, _Waiter]] = {}
        self._placements: dict[GangKey | str, _Placement] = {}
        self._placement_of: dict[str, _Placement] = {}
        self._has_news = False

    @property
    def has_suspicions(self) -> bool:
        return any(each.suspicion for each in self._waiters.values())

    def forget_suspicions(self) -> None:
        """What was seen is out of date, so the time since then proves nothing."""
        self._has_news = True
        for each in self._waiters.values():
            each.suspicion = None

    def handle(self, event: Upserted | Deleted | Succeeded, now: float) -> None:
        self._has_news, pod = True, event.source
        if not isinstance(pod, Pod) or isinstance(event, Succeeded):
            self._engine.handle(event)
            return
        is_alive = isinstance(event, Upserted) and not pod.metadata.deletion_timestamp and not pod.is_finished
        if placement := self._placement_of.get(pod.key):
            if is_alive and placement.pods[pod.key].metadata.uid == pod.metadata.uid:
                placement.pods[pod.key] = pod
            else:
                self._close(placement)  # It is no longer what the scheduler made.
        waiter = self._waiters.get(pod.key)
        is_known = is_alive and waiter is not None and waiter.pod.metadata.uid == pod.metadata.uid
        if waiter and is_known and not pod.spec.node_name:
            waiter.pod = pod
            return
        if waiter:
            self._stop_waiting(waiter)
        if is_alive and not pod.spec.node_name and pod.spec.scheduler_name in self._engine.profiles:
            self._start_waiting(pod)
        elif waiter and is_known and self.is_synced:
            self._take_bind(pod, waiter.gang, now)
        else:
            self._engine.handle(event)

    def review(self, now: float) -> Paced[None]:
        """Give the verdicts that are due."""
        for placement in list(self._placements.values()):
            if now >= placement.last_bind + (_SETTLING_SECONDS if self._is_whole(placement) else self._patience):
                self._close(placement)
                self._report(self._judge(placement))
                yield
        suspicions = (each.suspicion for each in self._waiters.values())
        if self._has_news or any(each and now >= each[1] + self._patience for each in suspicions):
            self._has_news = False
            for answer in (yield from decide(self._engine, [each.pod for each in self._waiters.values()])):
                self._weigh(answer, now)

    # Pods that wait

    def _start_waiting(self, pod: Pod) -> None:
        if earlier := self._engine.pods.get(pod.key):  # A list may show its successor and not its end.
            self._engine.handle(Deleted(_named_like(pod, earlier.uid)))
        member = member_of(pod)
        waiter = self._waiters[pod.key] = _Waiter(pod, member.gang if member else None)
        if waiter.gang:
            self._waiters_by_gang.setdefault(waiter.gang, {})[pod.key] = waiter

    def _stop_waiting(self, waiter: _Waiter) -> None:
        del self._waiters[waiter.pod.key]
        if waiter.gang:
            del self._waiters_by_gang[waiter.gang][waiter.pod.key]
            if not self._waiters_by_gang[waiter.gang]:
                del self._waiters_by_gang[waiter.gang]

    def _weigh(self, answer: Answer, now: float) -> None:
        verdict, waiters = _on_waiting(answer), [self._waiters[pod.key] for pod in answer.pods]
        oldest = waiters[0]
        if verdict is None or verdict.outcome in oldest.reported:
            oldest.suspicion = None
        elif oldest.suspicion is None or oldest.suspicion[0] is not verdict.outcome:
            oldest.suspicion = (verdict.outcome, now)
        elif now >= oldest.suspicion[1] + self._patience:
            self._report(verdict)
            for each in waiters:
                each.suspicion, each.reported = None, (*each.reported, verdict.outcome)

    # Pods that were bound

    def _take_bind(self, pod: Pod, gang: GangKey | None, now: float) -> None:
        placement = self._placements.setdefault(gang or pod.key, _Placement(gang))
        placement.pods[pod.key], placement.last_bind, self._placement_of[pod.key] = pod, now, placement
        if objection(self._engine, pod):
            placement.doubted.append(pod.key)
        if placement.doubted or gang in self._waiters_by_gang or not self._is_whole(placement):
            return
        # At once, since room that frees up later was not the scheduler's to give.
        if (verdict := self._judge(placement)).outcome is Outcome.SAME:
            self._close(placement)
            self._report(verdict)

    def _close(self, placement: _Placement) -> None:
        del self._placements[placement.gang or next(iter(placement.pods))]
        for key in placement.pods:
            del self._placement_of[key]

    def _is_whole(self, placement: _Placement) -> bool:
        gang = self._engine.cluster.gangs.by_key.get(placement.gang) if placement.gang else None
        return gang is None or (gang.spec is not None and not gang.quorum(gang.placed).lack())

    def _judge(self, placement: _Placement) -> Verdict:
        engine, pods = self._engine, [pod for pod in placement.pods.values() if self._is_counted(pod)]
        same = _verdict(Outcome.SAME, placement.pods.values(), placement.gang)
        for pod in (each for each in pods if each.key in placement.doubted):
            if why := objection(engine, pod):
                return same._replace(outcome=Outcome.REFUSED, detail=f"{pod.key} on {pod.spec.node_name}: {why}")
        gang = engine.cluster.gangs.by_key.get(placement.gang) if placement.gang else None
        if gang is None or not pods:
            return same
        real = status_of(engine.cluster, gang)
        if real.violation:
            return same._replace(outcome=Outcome.REFUSED, detail=f"it {real.violation}")
        if stray := _part_out_of_bounds(engine.cluster, gang):
            return same._replace(outcome=Outcome.REFUSED, detail=stray)
        # Without a topology a gang goes by scores, and its tier is chance.
        has_topology = bool(gang.spec and gang.spec.confinement)
        if real.is_whole and not (has_topology and real.tier):
            return same
        if not real.is_whole:
            pods += (each.pod for each in self._waiters_by_gang.get(gang.key, {}).values())
        answer = finish(decide(engine, pods))[0]
        if not real.is_whole and answer.message and not answer.nodes and not answer.victims:
            return same._replace(outcome=Outcome.REFUSED, detail=f"it was bound in part, and {answer.message}")
        ours = answer.gang
        if real.is_whole and ours and len(answer.nodes) == len(pods) and (ours.tier or 0) < (real.tier or 0):
            return same._replace(outcome=Outcome.LOWER_TIER, detail=f"{_where(ours)}, and not {_where(real)}")
        return same

    def _is_counted(self, pod: Pod) -> bool:
        """Its success may have come by the other watch."""
        return pod.key in self._engine.pods


def _part_out_of_bounds(cluster: Cluster, gang: Gang) -> str:
    """A subgroup or a pod set that is wider than its own hard topology allows, if there is one."""
    if gang.spec is None or cluster.topology.problem:
        return ""
    parts: dict[tuple[Hashable, Confinement | None, str], list[PodRecord]] = {}
    for pod in (each for each in gang.placed if each.row != NOWHERE):
        seat = gang.seats[pod]
        if seat.subgroup:
            rule = seat.subgroup[0]
            parts.setdefault((seat.subgroup, rule.confinement, rule.shared_label), []).append(pod)
        if gang.spec.is_divided and (pod_set := seat.kueue.confined_with(gang.spec)):
            parts.setdefault((pod_set, pod_set[-1], ""), []).append(pod)
    for (_, confinement, shared_label), pods in parts.items():
        allowed = ladder(cluster, confinement, shared_label, ())
        if allowed and all(level.domain_of([pod.row for pod in pods]) is None for level in allowed):
            return f"{some([pod.name for pod in pods], _NAMES_SHOWN)} must be within one {allowed[-1].noun}"
    return ""


def _named_like(pod: Pod, uid: str) -> Pod:
    return Pod(ObjectMeta(pod.metadata.name, namespace=pod.metadata.namespace, uid=uid))


def _on_waiting(answer: Answer) -> Verdict | None:
    """None while there is nothing to compare."""
    pods, gang = answer.pods, answer.gang
    verdict = _verdict(Outcome.SAME, pods, gang.key if gang else None)
    theirs = find_condition(pods[0].status.conditions, "PodScheduled") or Condition()
    said = f"; {verdict.scheduler} says: {theirs.message}" if theirs.message else ""
    if answer.nodes:
        if answer.awaits_volumes and theirs.status != "False":
            return None  # Their scheduler may be waiting for the same volumes.
        where = f"{counted(len(answer.nodes), 'pod')} {_where(gang)}" if gang else f"on {answer.nodes[0]}"
        return verdict._replace(outcome=Outcome.PLACED, detail=where + said)
    if answer.victims and not any(pod.status.nominated_node_name for pod in pods):
        return verdict._replace(
            outcome=Outcome.PREEMPTED, detail=f"evicting {some(answer.victims, _NAMES_SHOWN)}{said}"
        )
    return verdict if answer.message else None


def _verdict(outcome: Outcome, pods: Collection[Pod], gang: GangKey | None) -> Verdict:
    first = next(iter(pods))
    return Verdict(outcome, first.spec.scheduler_name, f"gang {gang}" if gang else f"pod {first.key}")


def _where(status: GangStatus) -> str:
    return f"at tier {status.tier}" + (f" in {status.domain}" if status.domain else "")
