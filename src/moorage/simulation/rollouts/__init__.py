"""Scaling down, and roll-outs. Most plans have neither, so the rest of this package is loaded on demand."""

from functools import cached_property
from typing import TYPE_CHECKING

from moorage.simulation.driver import Simulation
from moorage.simulation.results import Rollout
from moorage.simulation.world import World

if TYPE_CHECKING:
    from moorage.simulation.rollouts.pods import Pods


class Rollouts:
    def __init__(self, world: World, simulation: Simulation) -> None:
        self._world, self._simulation, self._changes = world, simulation, world.prepared.changes

    @cached_property
    def _pods(self) -> "Pods":
        from moorage.simulation.rollouts.pods import Pods

        return Pods(self._world, self._simulation)

    def scale_down(self) -> None:
        if surplus := [pod.key for change in self._changes for pod in change.surplus]:
            self._pods.delete(surplus)
            self._pods.retry_refused()

    def roll_out(self) -> list[Rollout]:
        if not any(change.update for change in self._changes):
            return []
        from moorage.simulation.rollouts.together import roll_out

        return roll_out(self._changes, self._pods, self._simulation)
