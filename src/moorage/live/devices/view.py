"""What the watches show of devices. It is told at once, also while the engine has a search paused."""

import asyncio
import re
from collections.abc import Callable, Mapping

from moorage.api.devices import DeviceClass, ResourceClaim, ResourceSlice
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.engine.engine import Engine
from moorage.kube.client import Client, Unreachable
from moorage.kube.informer import Informer, OptionalInformer
from moorage.live.devices.ledger import Ledger
from moorage.live.devices.markers import Markers
from moorage.live.devices.rivals import Rivals
from moorage.live.devices.writes import ClaimWrites
from moorage.live.metrics import SchedulerMetrics
from moorage.live.problems import Problems

_UPSTREAM = re.compile(rb'"manager":"kube-scheduler"')
_LOOK_SECONDS = 1
_WATCH_SECONDS, _LIST_SECONDS = 5, 60
_SURVEY_SECONDS = 3


class DeviceView:
    def __init__(self, engine: Engine, client: Client, watches: Mapping[type[Object], Informer]) -> None:
        self.ledger = Ledger()
        self.rivals = Rivals(engine.profiles, self.ledger.is_allocated)
        self.writes = ClaimWrites(client, watches[ResourceClaim])
        self._markers = Markers(self.ledger, self.writes)
        self._engine = engine
        self._needed = {kind: watches[kind] for kind in (ResourceClaim, DeviceClass, ResourceSlice)}
        self._listeners: dict[str, set[asyncio.Event]] = {}
        self._suspects: set[str] = set()
        """Claims whose allocation clashed with another as it came."""

    def observe(self, source: Object, json: bytes | None) -> None:
        """It has no JSON if it is gone."""
        present = json is not None
        if isinstance(source, Pod):
            self.rivals.put_pod(source, present=present)
        elif isinstance(source, ResourceClaim):
            if json is not None and source.metadata.finalizers and not self.ledger.has_upstream:
                self.ledger.has_upstream = _UPSTREAM.search(json) is not None
            self._put_claim(source, present)
        elif isinstance(source, ResourceSlice):
            self.ledger.put_slice(source, present=present)
        elif isinstance(source, DeviceClass):
            self.rivals.put_class(source, present=present)

    def _put_claim(self, claim: ResourceClaim, present: bool) -> None:
        key = claim.key
        self.ledger.put_claim(claim, present=present)
        if self.ledger.forgotten:
            self._markers.wanted.set()
        if present and claim.status.allocation and key not in self.ledger.markers:
            self.rivals.note_allocated(key)
            if self.ledger.clash(key, claim.status.allocation):
                self._suspects.add(key)
        else:
            self._suspects.discard(key)
        for news in self._listeners.get(key, ()):
            news.set()

    async def await_write(self, written: ResourceClaim) -> None:
        """Until the watch has shown this version of a claim, and with that every allocation that was made before."""
        watch, version = self._needed[ResourceClaim], written.metadata.resource_version
        if await self.until(written.key, lambda: watch.has_delivered(written.key, version), _WATCH_SECONDS):
            return
        try:
            await asyncio.wait_for(watch.catch_up(), _LIST_SECONDS)
        except TimeoutError:
            raise Unreachable(f"the watch does not show what was written to claim {written.key}") from None

    async def until(self, key: str, is_so: Callable[[], bool], seconds: float) -> bool:
        """Asks again when that claim changes. Returns False when the time is up."""
        loop, news = asyncio.get_running_loop(), asyncio.Event()
        deadline, listeners = loop.time() + seconds, self._listeners.setdefault(key, set())
        listeners.add(news)
        try:
            while not is_so():
                if loop.time() > deadline:
                    return False
                news.clear()
                timer = loop.call_later(_LOOK_SECONDS, news.set)  # The end of a list is no change to the claim.
                await news.wait()
                timer.cancel()
            return True
        finally:
            listeners.remove(news)
            if not listeners:
                del self._listeners[key]

    async def run(self, problems: Problems, metrics: SchedulerMetrics) -> None:
        """While leading. Never returns."""
        await asyncio.gather(self._markers.run(), self._keep_surveying(problems, metrics))

    async def _keep_surveying(self, problems: Problems, metrics: SchedulerMetrics) -> None:
        while True:
            # A clash that lasts is one that nobody is about to mend by yielding.
            earlier = self._clashes()
            await asyncio.sleep(_SURVEY_SECONDS)
            lasting = [(self.ledger.claims[key], note) for key, note in self._clashes().items() if key in earlier]
            metrics.clashing_claims.set(len(lasting))
            problems.replace("DeviceGivenTwice", lasting)
            problems.replace("DevicesUnavailable", self._blinded())

    def _clashes(self) -> dict[str, str]:
        allocations = ((key, self.ledger.claims[key].status.allocation) for key in sorted(self._suspects))
        clashes = {key: note for key, each in allocations if each and (note := self.ledger.clash(key, each))}
        self._suspects = set(clashes)
        return clashes

    def _blinded(self) -> list[tuple[Object, str]]:
        for kind, watch in self._needed.items():
            if watch.is_absent:
                refusal = watch.refusal if isinstance(watch, OptionalInformer) else ""
                cause = f"{refusal}; `moorage install` prints the rights" if refusal else "the server has no such API"
                note = f"It claims devices, and Moorage cannot list {kind.plural}: {cause}"
                pods = (self._engine.pods[key].source for key in self._engine.units)
                return [(pod, note) for pod in pods if pod and pod.spec.resource_claims]
        return []
