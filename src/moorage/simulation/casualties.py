"""What a drain or a loss takes from a pod besides its place."""

from collections.abc import Collection, Iterator

import numpy as np

from moorage.api.gangs.model import GangKey
from moorage.api.node import UNREACHABLE
from moorage.api.pod import Pod
from moorage.gangs.status import status_of
from moorage.simulation.results import Casualty
from moorage.simulation.world import World
from moorage.state.pods import PodRecord


def tolerates_loss(pod: Pod) -> bool:
    """For ever. Of several tolerations, the first that matches counts."""
    first = next((each for each in pod.spec.tolerations if each.tolerates(UNREACHABLE)), None)
    return first is not None and first.toleration_seconds is None


class Casualties:
    def __init__(self, world: World, nodes: Collection[str]) -> None:
        self._world, self._cluster, self._nodes = world, world.engine.cluster, nodes
        self._found: list[Casualty] = []
        self._broken: dict[GangKey, Casualty] = {}

    def note(self, pod: PodRecord) -> None:
        """Just before it leaves."""
        self._found += (_casualty(pod, cause, text) for cause, text in self._harms(pod))
        if (gang := pod.gang) and gang.spec and gang.key not in self._broken:
            placed = gang.placed
            if not gang.quorum(placed).lack() and gang.quorum(each for each in placed if each is not pod).lack():
                self._broken[gang.key] = _casualty(pod, "gang", "")

    def note_stuck(self, pod: PodRecord) -> None:
        self._found.append(_casualty(pod, "toleration", f"tolerates {UNREACHABLE}, so it is never replaced"))

    def note_successor(self, key: str) -> None:
        """Of a pod that was drained."""
        pod = self._world.engine.pods.get(key)
        if pod and pod.node in self._nodes and self._world.pods[key].spec.node_name:
            self._found.append(_casualty(pod, "node-name", f"is made again on {pod.node}, which its template names"))

    def has_controller(self, pod: Pod) -> bool:
        return bool(pod.metadata.controller or self._world.prepared.inventory.owner_of(pod))

    def all(self) -> list[Casualty]:
        """Once the replacements have been decided."""
        for key, casualty in self._broken.items():
            gang = self._cluster.gangs.by_key.get(key)
            is_whole = gang is not None and status_of(self._cluster, gang).is_whole
            fate = "until its replacements run" if is_whole else "and cannot be made whole again"
            casualty.message = f"takes gang {key} below its minimum, {fate}"
        return [*self._found, *self._broken.values()]

    def _harms(self, pod: PodRecord) -> Iterator[tuple[str, str]]:
        source, storage = self._world.pods[pod.key], self._cluster.storage
        if not self.has_controller(source):
            yield "bare-pod", "has no controller, so nothing makes it again"
        if scratch := [each.name for each in source.spec.volumes if each.empty_dir]:
            yield "local-volume", f"loses what is in its emptyDir {', '.join(scratch)}"
        for use in dict.fromkeys(pod.volume_claims):
            claim = None if use.ephemeral else storage.claims.get(use.key)
            volume = storage.volumes.get(claim.spec.volume_name) if claim else None
            if volume and volume.spec.node_affinity.required:
                nodes = self._cluster.nodes
                reaching = np.flatnonzero(nodes.matching(volume.spec.node_affinity.required, by_name=False))
                if all(nodes.names[row] in self._nodes for row in reaching.tolist()):
                    yield "local-volume", f"has the volume {volume.key}, which no other node can reach"


def _casualty(pod: PodRecord, cause: str, message: str) -> Casualty:
    return Casualty(pod.namespace, pod.name, pod.node, cause, message)
