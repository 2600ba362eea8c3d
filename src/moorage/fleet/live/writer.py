"""Carries out the fleet's writes on one cluster."""

import re
from collections.abc import Mapping
from http import HTTPStatus

import msgspec

from moorage.api.documents import Body, Ref
from moorage.api.errors import InputError
from moorage.fleet.control.copies import MANAGER
from moorage.fleet.control.writes import Write
from moorage.kube.client import JSON, MERGE_PATCH, STRATEGIC_MERGE_PATCH, ApiError, Client
from moorage.kube.connection import Connection
from moorage.kube.discovery import Discovery, object_path

_APPLY = "application/apply-patch+yaml"
_REQUESTS = {
    "apply": ("PATCH", f"?fieldManager={MANAGER}&force=true", _APPLY),
    "patch": ("PATCH", f"?fieldManager={MANAGER}", MERGE_PATCH),
    "merge": ("PATCH", f"?fieldManager={MANAGER}", STRATEGIC_MERGE_PATCH),
    "patch status": ("PATCH", f"/status?fieldManager={MANAGER}", MERGE_PATCH),
    "delete": ("DELETE", "", JSON),
}
_NOT_PLAIN_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


def require_distinct(members: Mapping[str, Connection]) -> None:
    """Else a move from one name to the other would delete the only copy."""
    names: dict[str, str] = {}
    for name, connection in members.items():
        if (first := names.setdefault(connection.server, name)) != name:
            raise InputError(f"the members {first} and {name} are the same cluster, {connection.server}")


def _encode(body: Body) -> bytes:
    """The server reads an apply as YAML, which refuses some characters that JSON allows, and folds others as lines."""
    return _NOT_PLAIN_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", msgspec.json.encode(body).decode()).encode()


class Writer:
    """Its methods raise ApiError and Unreachable."""

    def __init__(self, client: Client) -> None:
        self.client, self.discovery = client, Discovery(client)

    async def perform(self, write: Write) -> Body:
        """Returns the object as it was stored; nothing after a deletion."""
        method, suffix, content_type = _REQUESTS[write.verb]
        path, body = await self.path_of(write.api_version, write.ref), _encode(write.body)
        try:
            reply = await self.client.request(method, path + suffix, body, content_type=content_type)
        except ApiError as error:
            if write.verb != "delete" or error.status != HTTPStatus.NOT_FOUND:
                raise
        return {} if write.verb == "delete" else dict(msgspec.json.decode(reply))

    async def path_of(self, api_version: str, ref: Ref) -> str:
        kind = await self.discovery.find(api_version, ref.kind)
        if kind is None:
            raise ApiError(HTTPStatus.NOT_FOUND, "NotFound", f"the cluster does not serve {api_version} {ref.kind}")
        # Else a namespaced policy could reach a whole cluster through a kind that was taken for namespaced.
        if kind.namespaced != bool(ref.namespace):
            scope = "namespaced" if kind.namespaced else "cluster-scoped"
            raise ApiError(HTTPStatus.BAD_REQUEST, "BadRequest", f"in this cluster {ref.kind} is {scope}")
        return object_path(kind, ref.namespace, ref.name)
