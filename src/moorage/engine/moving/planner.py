"""Finds the moves for a waiting unit, and checks them again. It changes nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import inf

from moorage.api.config.model import ExtenderConfig
from moorage.api.run_times import OWNERS_OF_SERVICES
from moorage.engine.actions import Action, Reject
from moorage.engine.attempts import Attempts
from moorage.engine.gang_attempts import GangAttempts
from moorage.engine.journal import Clearing, Entry, Journal
from moorage.engine.moving.held import lineage_of, title_of
from moorage.engine.units import Unit
from moorage.framework.internal_plugin import PluginError
from moorage.framework.profile import Profile
from moorage.moves.confirming import play
from moorage.moves.model import Answer, Move, turns_of
from moorage.moves.pricing import Haste
from moorage.moves.restarting import start_again
from moorage.moves.room import room_for
from moorage.moves.scene import Scene
from moorage.state.cluster import Cluster
from moorage.state.pods import PodRecord

_FAILED = "the search for moves failed"
_STEPS = 1500
"""Fewer than the command's, since no pod is placed meanwhile."""
_PATIENCE_SECONDS = 900
"""A pod that has been terminating for longer is taken to be stuck."""


def _work_lost(scene: Scene, pods: Iterable[PodRecord]) -> float:
    """A service's pod has nothing to do over again, however long it has run."""
    batch = (pod for pod in pods if not (pod.owner and pod.owner[0] in OWNERS_OF_SERVICES))
    return sum(scene.size(pod) * scene.run_time(pod) for pod in batch)


def _loses_more(scene: Scene, worth: float, pod: PodRecord) -> bool:
    """Its gang's other members are taken to be like it."""
    return _work_lost(scene, [pod]) * (len(pod.gang.seats) if pod.gang else 1) > worth


class Planner:
    """Its times are Unix times."""

    def __init__(
        self,
        cluster: Cluster,
        attempts: Attempts,
        gangs: GangAttempts,
        profile_for: Callable[[str], Profile | None],
        extenders: Sequence[ExtenderConfig],
        seed: int,
        *,
        live: bool,
    ) -> None:
        self._cluster, self._attempts, self._gangs, self._profile_for = cluster, attempts, gangs, profile_for
        self._vetoing = [each for each in extenders if each.filter_verb]
        self._seed, self._live = seed, live
        self._reports: list[Action] = []
        self._leaving_since: dict[str, float] = {}
        self.has_quota: Callable[[Unit], bool] = lambda _: True

    def plan(self, unit: Unit, journal: Journal, most: int, unix: float, tolerated: float = inf) -> Clearing | None:
        """Of at `most` so many moves, which lose no more work than the unit would do in `tolerated` seconds."""
        if unit.gang and self._gangs.obstacle(unit, unit.gang):
            return None
        with self._contained(unit), self._cluster.trial():
            if not self._has_quota(unit, unit.pods) or (not unit.gang and self._vetoer(unit.pods[0])):
                return None
            scene, worth = self._scene(unit, journal, unix), inf
            if tolerated < inf:
                worth = tolerated * sum(map(scene.size, unit.pods))
                scene = self._scene(unit, journal, unix, too_dear=partial(_loses_more, scene, worth))
            answer = room_for(scene, unit.pods, steps=_STEPS, haste=Haste(most))
            is_cheap = _work_lost(scene, (move.pod for move in answer.moves)) <= worth
            if answer.found and is_cheap and 0 < len(answer.moves) <= most and not self._fits_soon(scene, unit, unix):
                return self._clearing(unit, answer, unix)
        return None

    def plan_restart(self, unit: Unit, journal: Journal, most: int, unix: float) -> Clearing | str:
        """Of a gang that runs in part, in another domain, from which at most so many others move. Or else why not."""
        with self._contained(unit), self._cluster.trial():
            if not self._has_quota(unit, unit.pods):
                return "its queue would not admit it"
            answer = start_again(self._scene(unit, journal, unix, restarts=True), unit.pods, most)
            return self._clearing(unit, answer, unix) if answer.found else answer.message
        return _FAILED

    def _clearing(self, unit: Unit, answer: Answer, unix: float) -> Clearing:
        entries = tuple(
            Entry(pod.key, pod.uid, node, to, lineage_of(pod), turn, pod.priority, dict(pod.traits.demand.requests))
            for turn, moves in enumerate(turns_of(answer.moves))
            for pod, node, to in moves
        )
        return Clearing(title_of(unit), {pod.key: node for pod, node in answer.placements}, entries, since=unix)

    def fault(self, unit: Unit, moves: Sequence[Move], held: Iterable[PodRecord], journal: Journal, unix: float) -> str:
        """What is wrong with the remaining moves, as the cluster is now. Room is `held` for their sake."""
        with self._contained(unit), self._cluster.trial():
            if not self._has_quota(unit, held):
                return "its queue would no longer admit it"
            if self.fits(unit):
                return "it fits without them"
            restarts = unit.gang is not None and moves[-1].pod.gang is unit.gang
            if fault := play(self._scene(unit, journal, unix, restarts=restarts), moves):
                return str(fault)
            return "" if self.fits(unit) else "it would no longer fit after them"
        return _FAILED

    def take_reports(self) -> list[Action]:
        reports, self._reports = self._reports, []
        return reports

    @contextmanager
    def _contained(self, unit: Unit) -> Iterator[None]:
        """If a plugin or Moorage itself raises, that is said on the unit. No pod is moved, and the rest go on."""
        try:
            yield
        except Exception as fault:
            is_ours = not isinstance(fault, PluginError)
            if is_ours and not self._live:
                raise
            message = f"{_FAILED}: {type(fault).__name__}: {str(fault)[:200]}"
            unit.reported = None
            for pod in [pod for pod in unit.pods if not pod.is_expected][:1]:
                self._reports.append(Reject(pod, message, unit.profile, True, fault if is_ours else None))

    def fits(self, unit: Unit, node: str = "") -> bool:
        with self._cluster.trial():
            for pod in unit.pods:
                self._cluster.release(pod)
            return self._gangs.fits(unit, unit.gang) if unit.gang else self._attempts.fits(unit, node)

    def _fits_soon(self, scene: Scene, unit: Unit, unix: float) -> bool:
        """Without any move, once the pods that are terminating have gone."""
        leaving = scene.leaving()
        since = self._leaving_since = {pod.key: self._leaving_since.get(pod.key, unix) for pod in leaving}
        if not (leaving := [pod for pod in leaving if unix < since[pod.key] + _PATIENCE_SECONDS]):
            return False
        with self._cluster.trial():
            self._cluster.lift(leaving)
            return self.fits(unit)

    def _has_quota(self, unit: Unit, held: Iterable[PodRecord]) -> bool:
        """Within a trial, for the rest of which these hold no room."""
        for pod in held:
            self._cluster.release(pod)
        return self.has_quota(unit)

    def _vetoer(self, pod: PodRecord) -> str:
        """No trial can tell what an extender would say. A running pod has no object, so its requests must do."""
        requests = pod.traits.demand.requests
        for each in self._vetoing:
            if not each.managed_resources or any(resource.name in requests for resource in each.managed_resources):
                return each.name
        return ""

    def _scene(
        self,
        unit: Unit,
        journal: Journal,
        unix: float,
        *,
        restarts: bool = False,
        too_dear: Callable[[PodRecord], bool] | None = None,
    ) -> Scene:
        priority = min(pod.priority for pod in unit.pods)
        restarting = unit.gang if restarts else None

        def also_stays(pod: PodRecord) -> str:
            is_own = restarts and pod.gang is restarting
            if pod.priority > priority and not is_own:
                return "has a higher priority"
            if self._live and pod.source is not None:
                return "is being bound"
            if unit.gang and pod.gang is unit.gang and not is_own:
                return "is of the gang that waits"
            if too_dear and too_dear(pod):
                return "has done more work than the wait has cost"
            if self._vetoing and (name := self._vetoer(pod)):
                return f"could be refused by the extender {name}"
            return (
                "is left alone after an earlier move" if journal.settled.get(pod.key, 0) > unix and not is_own else ""
            )

        return Scene(
            self._cluster,
            self._profile_for,
            self._seed,
            unix,
            also_stays=also_stays,
            live=self._live,
            restarting=restarting,
        )
