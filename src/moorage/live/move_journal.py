"""Keeps the journal of moves in a ConfigMap beside the Lease, where the next leader finds it."""

from http import HTTPStatus
from typing import Any

import msgspec

from moorage.engine.journal import Journal
from moorage.kube.client import APPLY_PATCH, ApiError, Client

_KEY = "journal.json"


class UnreadableJournal(Exception):
    """Someone else has written it."""


def journal_name(lease: str) -> str:
    return f"{lease}-moves"


class StoredJournal:
    """Its requests raise ApiError and Unreachable."""

    def __init__(self, client: Client, namespace: str, lease: str) -> None:
        self._client, self._name = client, journal_name(lease)
        self._path = f"/api/v1/namespaces/{namespace}/configmaps/{self._name}"
        self._key = f"{namespace}/{self._name}"

    def __str__(self) -> str:
        return f"the ConfigMap {self._key}"

    async def read(self) -> Journal | None:
        if (text := _text_of(await self._client.find(self._path))) is None:
            return None
        try:
            return msgspec.json.decode(text, type=Journal)
        except msgspec.DecodeError as error:
            raise UnreadableJournal(f"{_KEY}: {error}; delete it to start afresh") from None

    async def write(self, journal: Journal) -> None:
        text = msgspec.json.encode(journal).decode()
        while _text_of(stored := await self._client.find(self._path)) != text:
            # With the version, a request that lingers after its sender's death cannot undo the next leader's.
            version = {"resourceVersion": stored["metadata"]["resourceVersion"]} if stored else {}
            metadata = {"name": self._name, "labels": {"app.kubernetes.io/name": "moorage"}, **version}
            body = msgspec.json.encode(
                {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {_KEY: text}}
            )
            # An apply names what it creates in its path, so the right to create can be limited to this one name.
            path = f"{self._path}?fieldManager=moorage&force=true"
            try:
                await self._client.request("PATCH", path, body, content_type=APPLY_PATCH)
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
            else:
                return


def _text_of(config_map: dict[str, Any] | None) -> str | None:
    text: str | None = (config_map or {}).get("data", {}).get(_KEY)
    return text
