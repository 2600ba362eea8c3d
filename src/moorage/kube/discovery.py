"""Where a server keeps a kind and its objects, also for a kind that is only known by name."""

import re
from typing import cast
from urllib.parse import quote

import msgspec

from moorage.api.meta import Object
from moorage.kube.client import ApiError, Client

_API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]*/)?[a-z0-9]+")


class Discovery:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._found: dict[tuple[str, str], type[Object]] = {}

    async def find(self, api_version: str, kind: str) -> type[Object] | None:
        """A type with only metadata, or None if the server lacks the kind. Raises ApiError and Unreachable."""
        if (api_version, kind) not in self._found and _API_VERSION.fullmatch(api_version):
            root = "/apis/" if "/" in api_version else "/api/"
            try:
                served = await self._client.call("GET", root + api_version)
            except ApiError as error:
                if not error.shows_absence_of(api_version):
                    raise
                return None
            for each in served.get("resources") or ():
                if each["kind"] == kind and "/" not in each["name"]:
                    where = {"api_version": api_version, "plural": each["name"], "namespaced": each["namespaced"]}
                    found = msgspec.defstruct(kind, [], bases=(Object,), namespace=where | {"kind": kind}, frozen=True)
                    self._found[api_version, kind] = cast(type[Object], found)
        return self._found.get((api_version, kind))


def object_path(kind: type[Object], namespace: str, name: str) -> str:
    return f"{collection_path(kind, quote(namespace, safe=''))}/{quote(name, safe='')}"


def versions_of(kind: type[Object]) -> tuple[str, ...]:
    """The API versions in which it can be read, the best first."""
    return kind.api_version, *kind.also_served


def collection_path(kind: type[Object], namespace: str | None = None, api_version: str = "") -> str:
    root = "/apis" if "/" in kind.api_version else "/api"
    scope = f"/namespaces/{namespace}" if namespace and kind.namespaced else ""
    return f"{root}/{api_version or kind.api_version}{scope}/{kind.plural}"
