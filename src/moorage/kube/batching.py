"""Lets replies gather while the API server is the bottleneck, as a network card holds back its interrupts.

A process that is woken for each reply runs a little of everything each time, and finds none of it in the processor's
caches. Reading a dozen replies, then making a dozen decisions, then sending a dozen binds costs far less.
"""

import asyncio
import time

MANY_REQUESTS = 16
_SHARE_OF_A_REPLY = 0.25
"""A reply waits half a round on average, so it is read about an eighth later."""
_SHORTEST_NAP_SECONDS, _LONGEST_ROUND_SECONDS = 0.0005, 0.02
_PASSES_PER_ROUND = 6
"""Enough passes of the loop for a reply to lead to the next request."""
_SMOOTHING = 1 / 16


class Batching:
    """While many requests are under way, the event loop works in rounds and sleeps through the rest of each.

    A lone request is never delayed, and neither is a loop that has enough work to fill its rounds.
    """

    def __init__(self) -> None:
        self._under_way = 0
        self._reply_seconds = 0.0
        self._is_in_round = False

    def note_request(self) -> None:
        self._under_way += 1
        if self._under_way >= MANY_REQUESTS and not self._is_in_round:
            self._begin_round()

    def note_end(self, seconds: float) -> None:
        self._under_way -= 1
        self._reply_seconds += _SMOOTHING * (seconds - self._reply_seconds)

    def _begin_round(self) -> None:
        seconds = min(self._reply_seconds * _SHARE_OF_A_REPLY, _LONGEST_ROUND_SECONDS)
        self._is_in_round = seconds > _SHORTEST_NAP_SECONDS and self._under_way >= MANY_REQUESTS
        if self._is_in_round:
            self._pass(_PASSES_PER_ROUND, time.monotonic() + seconds)

    def _pass(self, left: int, end: float) -> None:
        if left:
            asyncio.get_running_loop().call_soon(self._pass, left - 1, end)
            return
        if self._under_way >= MANY_REQUESTS and (nap := end - time.monotonic()) > _SHORTEST_NAP_SECONDS:
            time.sleep(nap)  # Awaiting would leave the loop to be woken by each socket.
        self._begin_round()
