"""What `fleet join` and `fleet leave` share: the two clusters as their user sees them, and steps to take there."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from moorage.api.bundle import API_VERSION
from moorage.api.documents import RBAC, Body, Document, Ref, annotation
from moorage.api.errors import InputError
from moorage.fleet.formats.membership import CLUSTER_ID, ID_NAMESPACE, MEMBER_LABEL, seen_id
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.connection import Connection

HUB_ID = "moorage.dev/hub-id"
"""On what was made in a member."""
_ROOTS = {
    "ServiceAccount": "/api/v1",
    "Secret": "/api/v1",
    **dict.fromkeys(("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"), f"/apis/{RBAC}/v1"),
    **dict.fromkeys(("Cluster", "Placement"), f"/apis/{API_VERSION}"),
}
# In the order of removal. The account goes first, because its tokens end with it.
IN_MEMBER = ("ServiceAccount", "RoleBinding", "Role", "ClusterRoleBinding", "ClusterRole")
ON_HUB = ("RoleBinding", "Role", "Secret")
_FIRST_ANSWER_SECONDS = 10


class Step(NamedTuple):
    text: str
    take: Callable[[], Awaitable[object]]


@dataclass
class Procedure:
    """Every check has passed before the first step. After any step, the command can be run again to finish."""

    name: str
    steps: list[Step] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    outcome: list[str] = field(default_factory=list)
    """Steps may add to it, and to the warnings."""


class Side(NamedTuple):
    """The hub or the member."""

    title: str
    client: Client
    id: str

    def path(self, kind: str, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{_ROOTS[kind]}{scope}/{kind.lower()}s/{name}".removesuffix("/")

    async def find(self, ref: Ref) -> Body | None:
        return await self.client.find(self.path(*ref[1:]))

    async def all(self, kind: str, query: str = "") -> list[Body]:
        listed = await self.client.call("GET", self.path(kind) + query)
        return [{"apiVersion": listed["apiVersion"], "kind": kind} | each for each in listed["items"]]

    async def made_by_join(self, kinds: Iterable[str], *, as_member: bool) -> list[Body]:
        """One cluster may be both the hub and a member."""
        found = [each for kind in kinds for each in await self.all(kind, f"?labelSelector={MEMBER_LABEL}")]
        return [each for each in found if bool(annotation(each, HUB_ID)) == as_member]

    def creating(self, body: Body) -> Step:
        ref = Document(body).ref
        return self.step(f"create {ref}", partial(self.client.call, "POST", self.path(ref.kind, ref.namespace), body))

    def patching(self, stored: Body, change: Body, text: str = "") -> Step:
        """It names the uid and not the version, which the controller's own writes keep changing."""
        ref, meta = Document(stored).ref, change.get("metadata", {}) | {"uid": stored["metadata"]["uid"]}
        call = partial(self.client.call, "PATCH", self.path(*ref[1:]), change | {"metadata": meta})
        return self.step(text or f"update {ref}", call)

    def deleting(self, stored: Body) -> Step:
        ref = Document(stored).ref

        async def delete() -> None:
            try:
                options = {"preconditions": {"uid": stored["metadata"]["uid"]}}
                await self.client.call("DELETE", self.path(*ref[1:]), options)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise

        return self.step(f"delete {ref}", delete)

    def step(self, text: str, take: Callable[[], Awaitable[object]]) -> Step:
        return Step(f"{self.title}: {text}", take)


@asynccontextmanager
async def side(title: str, connection: Connection, advice: str = "") -> AsyncIterator[Side]:
    async with Client(connection) as client:
        try:
            await client.request("GET", "/api/v1", seconds=_FIRST_ANSWER_SECONDS)
            namespace = await client.call("GET", f"/api/v1/namespaces/{ID_NAMESPACE}")
        except (ApiError, Unreachable) as error:
            raise InputError(f"the {title} cannot be read: {error}{advice}") from None
        yield Side(title, client, namespace["metadata"]["uid"])


async def clusters_on(hub: Side) -> dict[str, Body]:
    try:
        return {each["metadata"]["name"]: each for each in await hub.all("Cluster")}
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        raise InputError(
            f"{hub.client.connection.server} lacks Moorage's CRDs: name the hub with --context, "
            "or see `moorage install --crds`"
        ) from None


def id_of(stored: Body) -> str:
    """Of the cluster that a Cluster or its Secret stands for, if anyone has found out."""
    is_joined = stored["kind"] == "Secret" or (stored.get("spec") or {}).get("kubeconfigSecret")
    return (is_joined and annotation(stored, CLUSTER_ID)) or seen_id(stored) or annotation(stored, CLUSTER_ID)


def member_of(stored: Body) -> str:
    """Empty unless `fleet join` made it."""
    return Document(stored).labels.get(MEMBER_LABEL, "")
