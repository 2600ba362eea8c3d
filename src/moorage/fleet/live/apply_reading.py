"""What the members hold, read once, object by object."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from http import HTTPStatus

from moorage.api.documents import Ref
from moorage.api.errors import InputError
from moorage.fleet.control.copies import Copy
from moorage.fleet.live.writer import Writer
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.connection import Connection

Versions = Mapping[Ref, str]
"""The `apiVersion` in which to read each object."""
Copies = dict[Ref, Copy]
_FIRST_ANSWER_SECONDS = 5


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
