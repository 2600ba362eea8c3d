"""Other schedulers' pods that wait for devices.

Two schedulers can give one device to two claims, and the API server refuses neither write. kube-scheduler never looks
back, so Moorage must be the one to yield, also to a write that comes after its own. Only a scheduler that decided
before it saw our write can still make one, and only for a pod that was waiting then. So our pod waits for those pods.
"""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Callable, Container
from contextlib import asynccontextmanager
from itertools import count
from typing import NamedTuple

from moorage.api.devices import CLASS_RESOURCE_PREFIX, DeviceClass
from moorage.api.meta import find_condition
from moorage.api.pod import Pod

_LAG_SECONDS = 0.3
"""For their watch to show our write, and ours to show the pods that they had by then."""
_STILL_SECONDS = 2
"""A pod that was refused is tried again in silence. If no earlier pod moves for this long, none is on its way."""
_DUE_SECONDS = 15
"""For news that is due, since a pod may name a scheduler that does not run. Upstream's filter gives up after 10."""
_COURTESY_SECONDS = 5
_WRITERS = 32
"""Few enough that a write does not queue for long after it was found safe."""
_MEMORY_SECONDS = 3600
_POLL_SECONDS = 0.05


class _Rival(NamedTuple):
    number: int
    claims: set[str] | None
    """Those that are not seen allocated yet. None while some have no name."""


class Rivals:
    def __init__(self, our_names: Container[str], is_allocated: Callable[[str], bool]) -> None:
        self._our_names, self._is_allocated = our_names, is_allocated
        self._numbers = count()
        self._waiting: OrderedDict[str, _Rival] = OrderedDict()
        self._due: OrderedDict[str, tuple[int, float]] = OrderedDict()
        """Those that have had no verdict yet, or are seen bound before their claims are seen allocated."""
        self._users: dict[str, set[str]] = {}
        """The waiting pods, by the claims that they await."""
        self._moves: deque[tuple[int, float]] = deque()
        """Which pods moved and when. Each is kept until an earlier pod moves, so the first is the earliest."""
        self._resources: dict[str, str] = {}
        """By a class's name, the extended resource that it provides."""
        self._last_seen = -float("inf")
        self._line, self._writers = asyncio.Lock(), asyncio.Semaphore(_WRITERS)

    @property
    def are_about(self) -> bool:
        return bool(self._waiting) or time.monotonic() < self._last_seen + _MEMORY_SECONDS

    @property
    def are_gone(self) -> bool:
        return not self._waiting and time.monotonic() > self._last_seen + _STILL_SECONDS

    @asynccontextmanager
    async def giving_way(self) -> AsyncIterator[None]:
        """Around our write, which it puts off while they are busy: a clash is far better avoided than mended."""
        deadline = time.monotonic() + _COURTESY_SECONDS
        if self._waiting:
            await asyncio.sleep(_LAG_SECONDS)  # What has woken our pod may have woken theirs.
        async with self._writers:
            while self._are_busy() and time.monotonic() < deadline:  # noqa: ASYNC110 - mostly time ends the wait
                await asyncio.sleep(_POLL_SECONDS)
            yield

    def _are_busy(self) -> bool:
        now, newest = time.monotonic(), next(reversed(self._due.values()), None)
        return now < self._last_seen + _LAG_SECONDS or (newest is not None and now < newest[1] + _STILL_SECONDS)

    async def outwait(self) -> None:
        """Call once our write is seen. Returns when any write that was decided without knowing of it is seen too."""
        seen = time.monotonic()
        await asyncio.sleep(_LAG_SECONDS)
        horizon = next(self._numbers)
        # A later caller waits for all that an earlier one does, so only the first in line needs to look.
        async with self._line:
            while self._may_still_write(horizon, seen):  # noqa: ASYNC110 - mostly it is time that ends the wait
                await asyncio.sleep(_POLL_SECONDS)

    def _may_still_write(self, horizon: int, seen: float) -> bool:
        now, moves, due = time.monotonic(), self._moves, self._due
        if not self._waiting or next(iter(self._waiting.values())).number > horizon:
            return False
        while moves and moves[0][1] + _STILL_SECONDS < now:
            moves.popleft()
        while due and next(iter(due.values()))[1] + _DUE_SECONDS < now:
            due.popitem(last=False)
        is_moving = bool(moves) and moves[0][0] < horizon
        return now < seen + _STILL_SECONDS or is_moving or any(number < horizon for number, _ in due.values())

    def put_class(self, source: DeviceClass, *, present: bool) -> None:
        self._resources.pop(source.key, None)
        if present and source.spec.extended_resource_name:
            self._resources[source.key] = source.spec.extended_resource_name

    def note_allocated(self, claim: str) -> None:
        for key in self._users.pop(claim, ()):
            if claims := self._waiting[key].claims:
                claims.remove(claim)
            if not claims:
                self._settle(key)

    def put_pod(self, pod: Pod, *, present: bool) -> None:
        spec = pod.spec
        if spec.scheduler_name in self._our_names and not self._waiting:
            return
        key = pod.key
        known = self._waiting.get(key)
        if not present or pod.metadata.deletion_timestamp:
            if known:
                self._settle(key)
            return
        if known is None:
            if spec.node_name or spec.scheduling_gates or spec.scheduler_name in self._our_names:
                return
            if not (spec.resource_claims or self._asks_by_resource(pod)):
                return
        # A pod that is seen bound may be ahead of its claims, which come on another watch.
        names = self._claims_of(pod)
        claims = None if names is None else {each for each in names if not self._is_allocated(each)}
        if claims == set():
            if known:
                self._settle(key)
            return
        if known:
            self._forget_claims(key, known)
        rival = self._waiting[key] = _Rival(known.number if known else next(self._numbers), claims)
        for claim in claims or ():
            self._users.setdefault(claim, set()).add(key)
        is_tried = find_condition(pod.status.conditions, "PodScheduled") is not None
        if spec.node_name or not (known or is_tried):
            self._due.pop(key, None)
            self._due[key] = rival.number, time.monotonic()
        elif is_tried and key in self._due:
            del self._due[key]
            self._note_move(rival)

    def _asks_by_resource(self, pod: Pod) -> bool:
        provided = self._resources.values()
        containers = (*pod.spec.init_containers, *pod.spec.containers)
        names = (name for each in containers for name in each.resources.requests)
        return any(name in provided or name.startswith(CLASS_RESOURCE_PREFIX) for name in names)

    def _claims_of(self, pod: Pod) -> list[str] | None:
        made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
        names = [each.resource_claim_name or made.get(each.name) for each in pod.spec.resource_claims]
        if extended := pod.status.extended_resource_claim_status:
            names.append(extended.resource_claim_name)
        elif self._asks_by_resource(pod):
            names.append(None)
        if None in names and not pod.spec.node_name:
            return None
        return [f"{pod.metadata.namespace}/{name}" for name in names if name]

    def _settle(self, key: str) -> None:
        rival = self._waiting.pop(key)
        self._due.pop(key, None)
        self._forget_claims(key, rival)
        self._note_move(rival)

    def _forget_claims(self, key: str, rival: _Rival) -> None:
        for claim in rival.claims or ():
            self._users[claim].remove(key)
            if not self._users[claim]:
                del self._users[claim]

    def _note_move(self, rival: _Rival) -> None:
        now = self._last_seen = time.monotonic()
        moves = self._moves
        while moves and moves[-1][0] >= rival.number:
            moves.pop()
        while moves and moves[0][1] + _STILL_SECONDS < now:
            moves.popleft()
        moves.append((rival.number, now))
