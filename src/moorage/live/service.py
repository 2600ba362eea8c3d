"""What any long-running Moorage process does: serve, lead, and stop cleanly.

A step of the engine blocks its loop for as long as it takes. So the Lease, the endpoints and the probes of the API
server are on a side loop, with a client of their own. Writes stay on the engine's loop, and each checks the Lease.
"""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any, NamedTuple, NoReturn, Protocol

from moorage.api.config.model import LeaderElection
from moorage.api.durations import duration_seconds
from moorage.kube.client import Client
from moorage.kube.informer import first_of
from moorage.kube.lease import LeaderElector, LeadershipLost
from moorage.live.contact import Contact
from moorage.live.endpoints import Served, Texts, endpoints
from moorage.live.side_loop import Pulse, SideLoop, run_on

log = logging.getLogger(__name__)
_DRAIN_SECONDS = 10
_HOPELESS_FACTOR = 20
"""A step that lasts this many times as long as it takes to fail /livez shows that nothing acts on /livez."""


class Address(NamedTuple):
    host: str
    port: int
    page_hosts: tuple[str, ...] = ()
    """The names under which the page is served, besides those of loopback."""


class Driver(Served, Protocol):
    @property
    def has_writes_in_doubt(self) -> bool:
        """Whether a write that the next leader must know of may still arrive. Read from the side loop too."""

    async def watch(self) -> None:
        """Keep the cache current, for ever. A standby does only this."""

    async def synced(self) -> None: ...

    async def catch_up(self) -> None:
        """Return once the cache has every change that was made before this call."""

    async def lead(self, *, took_over: bool) -> None:
        """Make decisions, until cancelled."""

    async def drain(self) -> None:
        """Finish the writes that are under way."""


def run_until_complete(main: Coroutine[Any, Any, int]) -> int:
    # The requests in flight outnumber the default of 700, so each collection would scan them all and free nothing.
    gc.set_threshold(50_000)
    gc.enable()
    try:
        import uvloop
    except ImportError:
        return asyncio.run(main)
    return uvloop.run(main)


async def serve(
    controller: Driver,
    client: Client,
    pulse: Pulse,
    address: Address | None,
    make_elector: Callable[[Client], LeaderElector] | None,
    *,
    stands_by_again: bool = False,
    texts: Texts = (),
) -> int:
    """Run until SIGTERM or SIGINT, and return the exit status. The Lease comes to guard the writes of `client`.

    Losing the Lease is 1, as it is upstream, unless the controller keeps nothing from one lead to the next.
    """
    loop = asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        side = stack.enter_context(SideLoop())
        side_client = await stack.enter_async_context(side.entered(Client(client.connection)))
        elector = make_elector(side_client) if make_elector else None
        client.guard = elector.check if elector else None
        service = _Service(controller, pulse, side, elector)
        stack.enter_context(_on_signals(service.ask_to_stop))
        duties: list[Callable[[], Coroutine[Any, Any, None]]] = [service.end_if_stuck]
        if address:
            contact = Contact(side_client, lambda: run_on(loop, controller.catch_up()))
            serving = endpoints(controller, pulse, contact, elector, *address, texts)
            await stack.enter_async_context(side.entered(serving))
            duties.append(contact.run)
        running = asyncio.create_task(service.run(stands_by_again))
        await first_of(running, *(side.run(duty()) for duty in duties))
        return running.result()


@contextmanager
def _on_signals(act: Callable[[], None]) -> Iterator[None]:
    """Unlike the loop's own handlers, these run in the middle of a step too."""
    before = {number: signal.signal(number, lambda *_: act()) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Service:
    def __init__(self, controller: Driver, pulse: Pulse, side: SideLoop, elector: LeaderElector | None) -> None:
        self._controller, self._pulse, self._side, self._elector = controller, pulse, side, elector
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        self._is_stopping = False
        """True at once, where `_stop` waits for the end of the step."""

    def ask_to_stop(self) -> None:
        self._is_stopping = True
        self._loop.call_soon_threadsafe(self._stop.set)

    async def run(self, stands_by_again: bool) -> int:
        while not self._stop.is_set():
            try:
                await first_of(self._work(), self._controller.watch())
            except LeadershipLost as error:
                log.error("lost the lease", extra={"cause": error})
                if not stands_by_again:
                    return 1
        # Python waits for such a thread as it exits, by when nothing could end one that is stuck.
        while self._pulse.has_steps_aside:  # noqa: ASYNC110 - happens once, at the end
            await asyncio.sleep(0.05)
        return 0

    async def end_if_stuck(self) -> NoReturn:
        """On the side loop. A step cannot be interrupted, so only the end of the process makes way for a standby."""
        pulse = self._pulse
        hopeless = pulse.stuck_seconds * _HOPELESS_FACTOR
        await pulse.keep_until(lambda: pulse.step_seconds > (_DRAIN_SECONDS if self._is_stopping else hopeless))
        log.error("exiting in the middle of a step", extra={"cause": pulse.describe()})
        await self._hand_over()
        os._exit(0 if self._is_stopping else 1)

    async def _work(self) -> None:
        await first_of(self._controller.synced(), self._stop.wait())
        if self._stop.is_set():
            return
        if self._elector is None:
            await self._lead_until_stopped()
            return
        won = asyncio.Event()

        async def lead_once_elected() -> None:
            await first_of(won.wait(), self._stop.wait())
            if won.is_set():
                await self._lead_until_stopped()

        await first_of(lead_once_elected(), self._side.run(self._hold_lease(self._elector, won)))
        if won.is_set():
            await self._side.run(self._hand_over())

    async def _lead_until_stopped(self) -> None:
        await first_of(self._controller.lead(took_over=self._elector is not None), self._stop.wait())
        log.info("stopping")
        try:
            await asyncio.wait_for(self._controller.drain(), _DRAIN_SECONDS)
        except TimeoutError:
            log.warning("some writes were still unanswered")

    async def _hold_lease(self, elector: LeaderElector, won: asyncio.Event) -> None:
        """On the side loop. Ends only by raising LeadershipLost."""
        await elector.acquire(is_fit=lambda: self._pulse.is_responsive)
        self._loop.call_soon_threadsafe(won.set)
        await elector.renew_forever()

    async def _hand_over(self) -> None:
        """On the side loop."""
        if self._elector:
            # In this order, a step that ends just now cannot send a write that goes uncounted.
            self._elector.resign()
            if not self._controller.has_writes_in_doubt:
                await self._elector.release()


class Lease(NamedTuple):
    namespace: str
    name: str
    timing: LeaderElection

    def elector(self, client: Client) -> LeaderElector:
        timing = self.timing
        return LeaderElector(
            client,
            self.namespace,
            self.name,
            lease_seconds=duration_seconds(timing.lease_duration),
            renew_seconds=duration_seconds(timing.renew_deadline),
            retry_seconds=duration_seconds(timing.retry_period),
        )
