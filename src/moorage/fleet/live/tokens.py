"""The short-lived tokens of joined members, and their renewal. Each buys its successor, which goes to the hub."""

import asyncio
import json
import logging
import time
from base64 import b64encode, urlsafe_b64decode
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, NamedTuple
from urllib.parse import quote

import msgspec

from moorage.api.documents import Document, annotation
from moorage.api.errors import InputError
from moorage.fleet.control.hub_view import HubView
from moorage.fleet.control.writes import Note
from moorage.fleet.formats.membership import TOKEN_SECONDS
from moorage.fleet.formats.native import ClusterSpec
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.connection import Connection
from moorage.kube.kubeconfig import ClusterSettings, select_from_secret
from moorage.kube.lease import LeadershipLost
from moorage.kube.timestamps import whole_time

log = logging.getLogger(__name__)
_SPENT_AT_RENEWAL = 0.1
"""Early, because what is left of a token is the longest outage that the fleet gets over by itself."""
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 30
_Moment = Annotated[int, msgspec.Meta(ge=0, le=253_402_300_799)]
"""Up to the last that a date can show."""


class Claims(msgspec.Struct, frozen=True):
    """What a service account's token says of itself. Only its server can tell whether that is true."""

    sub: Annotated[str, msgspec.Meta(pattern=r"^system:serviceaccount:[a-z0-9-]+:[a-z0-9][a-z0-9.-]*$")]
    iat: _Moment
    exp: _Moment

    @property
    def account(self) -> tuple[str, str]:
        """Its namespace and name."""
        namespace, _, name = self.sub.removeprefix("system:serviceaccount:").partition(":")
        return namespace, name

    @property
    def renew_at(self) -> float:
        return self.iat + _SPENT_AT_RENEWAL * (self.exp - self.iat)

    @property
    def expiry(self) -> str:
        return whole_time(self.exp)


def claims_of(token: str) -> Claims | None:
    try:
        return msgspec.json.decode(urlsafe_b64decode(token.split(".")[1] + "=="), type=Claims)
    except (IndexError, ValueError, msgspec.DecodeError):
        return None


def claims_in(kubeconfig: bytes) -> Claims | None:
    try:
        return claims_of(select_from_secret(kubeconfig, "").user.token)
    except InputError:
        return None


def kubeconfig_with(cluster: ClusterSettings, token: str) -> bytes:
    """It holds no credentials but the token."""
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "member",
        "clusters": [{"name": "member", "cluster": msgspec.to_builtins(cluster)}],
        "users": [{"name": "member", "user": {"token": token}}],
        "contexts": [{"name": "member", "context": {"cluster": "member", "user": "member"}}],
    }
    return json.dumps(config).encode()


async def request_token(client: Client, namespace: str, account: str, seconds: int) -> str:
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/serviceaccounts/{quote(account, safe='')}/token"
    try:
        return str((await client.call("POST", path, {"spec": {"expirationSeconds": seconds}}))["status"]["token"])
    except (msgspec.DecodeError, LookupError, TypeError):
        raise InputError(f"the answer of {client.connection.server} holds no token") from None


class _Held(NamedTuple):
    cluster: Document
    kubeconfig: bytes
    claims: Claims | None
    secret: Document | None
    """None unless `fleet join` made it."""


class TokenKeeper:
    """It remembers nothing that matters: a token stays valid when the next is made, so it may stop at any point."""

    def __init__(self, hub: Client, record: Callable[[Document, Note], None]) -> None:
        self._hub, self._record = hub, record
        self._held: dict[str, _Held] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def follow(self, hub: HubView, kubeconfigs: Mapping[str, bytes | str], tasks: asyncio.TaskGroup) -> None:
        before, self._held = self._held, {}
        for name, data in kubeconfigs.items():
            if isinstance(data, bytes):
                old = before.get(name)
                claims = old.claims if old and old.kubeconfig == data else claims_in(data)
                self._held[name] = _Held(hub.clusters[name], data, claims, hub.joined_secret(name))
        joined = {name for name, each in self._held.items() if each.secret}
        for name in self._tasks.keys() - joined:
            self._tasks.pop(name).cancel()
        for name in joined - self._tasks.keys():
            self._tasks[name] = tasks.create_task(self._keep_renewing(name))

    def expiries(self) -> dict[str, int]:
        return {name: each.claims.exp for name, each in self._held.items() if each.claims}

    def advice(self, name: str) -> str:
        """For when the member refuses the token."""
        held = self._held.get(name)
        if held is None or held.claims is None:
            return ""
        fate = f"expired at {held.claims.expiry}" if held.claims.exp <= time.time() else "is no longer accepted"
        return f"its token {fate}; to mend that, run `moorage fleet join CONTEXT --name {name}`"

    async def _keep_renewing(self, name: str) -> None:
        complaint, pause = "", _FIRST_PAUSE_SECONDS
        while True:
            held = self._held[name]
            # Also after its expiry, which the member's clock decides and not ours.
            if held.claims is None or time.time() < held.claims.renew_at:
                await asyncio.sleep(_FIRST_PAUSE_SECONDS)
                continue
            try:
                with suppress(LeadershipLost):
                    expiry = await self._renew(held, held.claims)
                    self._record(held.cluster, Note("TokenRenewed", f"its token now lasts until {expiry}"))
                # With our clock far ahead of the member's, a new token is due at once.
                complaint, pause = "", _FIRST_PAUSE_SECONDS
                await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
            except (InputError, ApiError, Unreachable) as error:
                if getattr(error, "status", 0) != HTTPStatus.CONFLICT and str(error) != complaint:
                    complaint = str(error)
                    text = f"its token, which ends at {held.claims.expiry}, could not be renewed: {complaint}"
                    self._record(held.cluster, Note("TokenNotRenewed", text, is_warning=True))
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _renew(self, held: _Held, claims: Claims) -> str:
        """Returns the new expiry. It has sockets of its own, so the member's watches never notice."""
        assert held.secret is not None
        ref, seconds = held.secret.ref, annotation(held.secret.body, TOKEN_SECONDS)
        if not (seconds.isascii() and seconds.isdigit() and len(seconds) < 10):
            raise InputError(f"{ref}: the annotation {TOKEN_SECONDS} is not a number of seconds")
        async with Client(await asyncio.to_thread(Connection.from_secret, held.kubeconfig, str(ref))) as member:
            token = await request_token(member, *claims.account, int(seconds))
        if (renewed := claims_of(token)) is None:
            raise InputError("the member issued a token without an expiry")
        stored = held.cluster.read("spec", ClusterSpec).kubeconfig_secret
        assert stored is not None
        kubeconfig = kubeconfig_with(select_from_secret(held.kubeconfig, str(ref)).cluster, token)
        # The version keeps it from undoing a `fleet join` that has run meanwhile.
        change = {
            "metadata": {"resourceVersion": held.secret.metadata["resourceVersion"]},
            "data": {stored.key: b64encode(kubeconfig).decode()},
        }
        await self._hub.call("PATCH", f"/api/v1/namespaces/{ref.namespace}/secrets/{ref.name}", change)
        return renewed.expiry
