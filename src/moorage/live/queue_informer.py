"""Watches a kind of queue. To take a fault for the absence of queues would lift every limit."""

import logging
from collections.abc import Callable
from http import HTTPStatus

from moorage.api.meta import Object
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.discovery import Discovery, versions_of
from moorage.kube.informer import Informer

log = logging.getLogger(__name__)


class QueueInformer(Informer):
    """It is `synced` once the kind is listed, absent, refused or failing. What it has delivered outlasts any fault."""

    def __init__(
        self,
        client: Client,
        kind: type[Object],
        on_upsert: Callable[[Object, bytes], None],
        on_delete: Callable[[Object], None],
        on_standing: Callable[[], None],
        field_selector: str = "",
    ) -> None:
        """`on_standing` is called after each list, and when `refusal` or `failure` may have changed."""
        super().__init__(client, kind, on_upsert, on_delete, field_selector=field_selector)
        self.refusal = ""
        """Why it may not be listed, although the server has it."""
        self.failure = ""
        """Why it has not been listed so far, where that is a lasting fault of the server."""
        self._on_standing = on_standing
        self._has_listed = False

    async def _list(self) -> None:
        try:
            await super()._list()
            self.refusal, self._has_listed = "", not self.is_absent
        except ApiError as error:
            if self._has_listed:
                raise
            # Rights are checked first, so the server also refuses what it does not have.
            is_served = await self._is_served()
            self.is_absent = not is_served or error.status == HTTPStatus.FORBIDDEN
            if not self.is_absent:
                raise
            self.refusal = str(error) if is_served else ""
            self.synced.set()
        self.failure = ""
        self._on_standing()

    async def _is_served(self) -> bool:
        discovery = Discovery(self._client)
        return any([await discovery.find(version, self._kind.kind) for version in versions_of(self._kind)])

    def _handle(self, error: ApiError | Unreachable) -> None:
        super()._handle(error)
        if not self.is_fault_lasting:
            return
        if not (self._has_listed or self.is_absent):
            self.failure = str(error)
            self.synced.set()
            self._on_standing()
        while self._catching_up:
            self._catching_up.pop().set()
