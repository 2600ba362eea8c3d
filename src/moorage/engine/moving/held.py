"""The room that one clearing holds, and what has become of its pods.

Records are replaced as their pods change, so all is found again by key.
"""

from collections.abc import Iterator, Sequence

from moorage.api.meta import Object
from moorage.engine.journal import Clearing, Entry
from moorage.engine.moving.placeholders import placeholder_for
from moorage.engine.pod_cache import PodCache
from moorage.engine.units import Unit
from moorage.state.pods import Hold, PodRecord, Purpose

_CLOCKS_DIFFER_SECONDS = 2


def title_of(unit: Unit) -> str:
    return f"gang {unit.gang.key}" if unit.gang else f"pod {unit.pods[0].key}"


def lineage_of(pod: PodRecord) -> str:
    if pod.gang:
        return f"gang {pod.gang.key}"
    return f"{pod.owner[0]} {pod.namespace}/{pod.owner[1]}" if pod.owner else ""


class Held:
    def __init__(self, cache: PodCache, clearing: Clearing) -> None:
        self.clearing = clearing
        self.has_lost_room = False
        """Something else, such as a preemptor, has ended one of the holds."""
        self.has_lost_controller = False
        """That of this turn's pod has been deleted, so that no replacement will come."""
        self.replacements: dict[int, str] = {}
        """By the number of each move of this turn, the key of the pod that has come for it."""
        self._cache, self._cluster = cache, cache.cluster
        self._gang = next((gang for gang in cache.gangs.by_gang if f"gang {gang.key}" == clearing.title), None)
        self._waiting: set[PodRecord] = set()
        self._siblings: set[tuple[str, str]] = set()
        """The keys and UIDs of this turn's lineage that are known to be no replacements, or have been given a move."""
        self._placeholders: dict[int, PodRecord] = {}
        for number, entry in enumerate(clearing.moves):
            if entry.turn >= clearing.turn:
                self._placeholders[number] = placeholder_for(self._cluster, entry, self.original(entry))
                self._hold(self._placeholders[number], entry.to, Purpose.REPLACEMENT)

    # Who is where

    @property
    def unit(self) -> Unit | None:
        """The one that the room is for, while any of the pods for which it is held waits."""
        cache, room = self._cache, self.clearing.room
        unit = cache.gangs.by_gang.get(self._gang) if self._gang else cache.units.get(next(iter(room)))
        return unit if unit and any(pod.key in room and not self._is_served(pod) for pod in unit.pods) else None

    @property
    def waiting(self) -> list[PodRecord]:
        """Its pods that exist, placed or not."""
        return list(filter(None, map(self._cache.pods.get, self.clearing.room)))

    def turn(self, number: int) -> list[Entry]:
        return [entry for entry in self.clearing.moves if entry.turn == number]

    def original(self, entry: Entry) -> PodRecord | None:
        pod = self._cache.pods.get(entry.pod)
        is_same = pod and pod.uid == entry.uid and pod.node == entry.node
        return pod if is_same and entry.pod not in self.replacements.values() else None

    def originals(self) -> list[PodRecord]:
        """Those of this turn that have not gone yet."""
        return list(filter(None, map(self.original, self.turn(self.clearing.turn))))

    def arrived(self) -> Iterator[tuple[Entry, PodRecord]]:
        for number, key in self.replacements.items():
            if pod := self._cache.pods.get(key):
                yield self.clearing.moves[number], pod

    @property
    def has_landed(self) -> bool:
        """Whether this turn's pods have gone, and each has a replacement that is bound."""
        bound = sum(self.is_bound(pod) for _, pod in self.arrived())
        return bound == len(self.turn(self.clearing.turn)) and not self.is_vacating

    @property
    def is_vacating(self) -> bool:
        """Whether a pod of this turn is still there, or has gone and its devices have yet to be released."""
        uids = {entry.uid for entry in self._entries()}
        return bool(self.originals()) or any(pod.uid in uids for pod in self._cache.lingering)

    def is_bound(self, pod: PodRecord) -> bool:
        """A node alone is not enough: the bind may fail, or die with the process, and the room must then be held."""
        return bool(pod.node) and not (self._cache.is_live and pod.key in self._cache.units)

    @property
    def holders(self) -> list[PodRecord]:
        pods = *self._placeholders.values(), *self._waiting, *(pod for _, pod in self.arrived())
        return [pod for pod in pods if pod.hold and pod.hold.purpose in (Purpose.REPLACEMENT, Purpose.CLEARING)]

    # Keeping up

    def begin_turn(self, clearing: Clearing) -> None:
        self.clearing, self.replacements, self.has_lost_controller = clearing, {}, False
        self._siblings = {(pod.key, pod.uid) for pod in self._lineage()}

    def resume_turn(self) -> None:
        """After a restart, only their dates tell the replacements from the other pods of their controller."""
        pods, began = self._lineage(), self.clearing.since - _CLOCKS_DIFFER_SECONDS
        self._siblings = {(each.pod, each.uid) for each in self.clearing.moves}
        self._siblings.update(
            (pod.key, pod.uid) for pod in pods if pod.node and not (pod.created and pod.created.timestamp() >= began)
        )
        if any(self.original(each) is None or self._cache.pods[each.pod].is_terminating for each in self._entries()):
            for pod in pods:
                self.notice(pod)
        else:
            self.begin_turn(self.clearing)

    def notice(self, pod: PodRecord) -> None:
        """If it is a replacement, it takes over a target."""
        entries = self._entries()
        if not entries or lineage_of(pod) != entries[0].lineage or pod.key in self.clearing.room:
            return
        # Offline, a pod that is made again keeps its UID.
        is_back = (
            not pod.node and pod.key not in self.replacements.values() and any(each.pod == pod.key for each in entries)
        )
        if (pod.key, pod.uid) in self._siblings and not is_back:
            return
        taken = {number for number, key in self.replacements.items() if key in self._cache.pods and key != pod.key}
        moves, requests = self.clearing.moves, dict(pod.traits.demand.requests)
        free = [number for number, each in enumerate(moves) if each.turn == self.clearing.turn and number not in taken]
        if free and not pod.is_terminating:
            number = min(free, key=lambda each: (moves[each].pod != pod.key, moves[each].requests != requests))
            self.replacements = {other: key for other, key in self.replacements.items() if key != pod.key}
            self.replacements[number] = pod.key
            self._siblings.add((pod.key, pod.uid))
            if placeholder := self._placeholders.pop(number, None):
                self._drop(placeholder)

    def note_deleted(self, source: Object) -> None:
        self.has_lost_controller |= any(each.lineage == f"{source.kind} {source.key}" for each in self._entries())

    def keep(self) -> None:
        """Hold the room again for records that are new, and notice what was taken away."""
        for entry, pod in self.arrived():
            if not (pod.node or pod.hold):
                self._hold(pod, entry.to, Purpose.REPLACEMENT)
        self.has_lost_room |= not all(pod.hold for pod in self._placeholders.values())
        if self.has_lost_room or (unit := self.unit) is None:
            return
        for pod in unit.pods:
            if (node := self.clearing.room.get(pod.key)) and not self._is_served(pod):
                if pod not in self._waiting:
                    self._waiting.add(pod)
                    self._hold(pod, node, Purpose.CLEARING)
                self.has_lost_room |= pod.hold is None or pod.hold.purpose is not Purpose.CLEARING

    def release(self) -> None:
        for pod in self.holders:
            self._cache.release(pod)
        for pod in self._placeholders.values():
            self._drop(pod)

    def _entries(self) -> Sequence[Entry]:
        return self.turn(self.clearing.turn)

    def _lineage(self) -> list[PodRecord]:
        entries = self._entries()
        if not entries:
            return []
        namespace, lineage = entries[0].pod.partition("/")[0], entries[0].lineage
        return [pod for pod in self._cache.pods.values() if pod.namespace == namespace and lineage_of(pod) == lineage]

    @staticmethod
    def _is_served(pod: PodRecord) -> bool:
        return bool(pod.node) or (pod.hold is not None and pod.hold.purpose is Purpose.FOLLOWER)

    def _hold(self, pod: PodRecord, node: str, purpose: Purpose) -> None:
        if pod.held_on != node:
            self._cache.release(pod)
        self._cluster.hold(pod, Hold(node, purpose))

    def _drop(self, placeholder: PodRecord) -> None:
        self._cache.release(placeholder)
        self._cluster.forget(placeholder)
