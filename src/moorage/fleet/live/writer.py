"""Carries out the fleet's writes on a cluster, and reads the copies that `fleet apply` is about to change."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from http import HTTPStatus

import msgspec

from moorage.api.documents import Body, Ref
from moorage.api.errors import InputError
from moorage.fleet.control.copies import MANAGER, Copy
from moorage.fleet.control.writes import Write
from moorage.kube.client import APPLY_PATCH, JSON, MERGE_PATCH, STRATEGIC_MERGE_PATCH, ApiError, Client, Unreachable
from moorage.kube.connection import Connection
from moorage.kube.discovery import Discovery, object_path

_REQUESTS = {
    "apply": ("PATCH", f"?fieldManager={MANAGER}&force=true", APPLY_PATCH),
    "patch": ("PATCH", f"?fieldManager={MANAGER}", MERGE_PATCH),
    "merge": ("PATCH", f"?fieldManager={MANAGER}", STRATEGIC_MERGE_PATCH),
    "patch status": ("PATCH", f"/status?fieldManager={MANAGER}", MERGE_PATCH),
    "delete": ("DELETE", "", JSON),
}
_NOT_PLAIN_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
Versions = Mapping[Ref, str]
"""The `apiVersion` in which to read each object."""
Copies = dict[Ref, Copy]
_FIRST_ANSWER_SECONDS = 5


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


@asynccontextmanager
async def writers_for(connections: Mapping[str, Connection]) -> AsyncIterator[dict[str, Writer]]:
    async with AsyncExitStack() as stack:
        yield {name: Writer(await stack.enter_async_context(Client(each))) for name, each in connections.items()}


async def read_copy(writer: Writer, api_version: str, ref: Ref) -> Copy | None:
    try:
        return Copy(await writer.client.call("GET", await writer.path_of(api_version, ref)))
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return None


async def read_members(connections: Mapping[str, Connection], objects: Mapping[str, Versions]) -> dict[str, Copies]:
    """Raises InputError unless every member answers in full."""
    async with writers_for(connections) as writers:
        reading = (_read_member(writer, objects[name]) for name, writer in writers.items())
        answers = dict(zip(writers, await asyncio.gather(*reading), strict=True))
    require_all_read({name: each for name, each in answers.items() if isinstance(each, str)})
    return {name: each for name, each in answers.items() if isinstance(each, dict)}


def require_all_read(causes: Mapping[str, str]) -> None:
    if causes:
        named = "; ".join(f"cluster {name} cannot be read: {why}" for name, why in causes.items())
        raise InputError(f"nothing was written, because {named}")


async def _read_member(writer: Writer, objects: Versions) -> Copies | str:
    """Or why it cannot be read."""
    try:
        await writer.client.request("GET", "/api/v1", seconds=_FIRST_ANSWER_SECONDS)
        for api_version, kind in {(version, ref.kind) for ref, version in objects.items()}:
            await writer.discovery.find(api_version, kind)  # Once for each kind, not for each object.
        async with asyncio.TaskGroup() as group:
            tasks = {ref: group.create_task(read_copy(writer, version, ref)) for ref, version in objects.items()}
    except* (ApiError, Unreachable) as failures:
        cause = str(failures.exceptions[0])
    else:
        return {ref: copy for ref, task in tasks.items() if (copy := task.result())}
    return cause
