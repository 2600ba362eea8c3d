"""Where an API server is, how to trust it, and how to sign in to it."""

import logging
import math
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote

from msgspec.structs import replace

from moorage.api.errors import InputError
from moorage.api.meta import Timestamp
from moorage.kube.exec_plugin import run_plugin
from moorage.kube.kubeconfig import ChosenContext, ClusterSettings, User, read_file, select, select_from_secret
from moorage.kube.proxies import basic_auth, parse_proxy, parse_url, proxy_from_environment
from moorage.kube.tls import data_or_file, join_pair, tls_context

log = logging.getLogger(__name__)
_REREAD_SECONDS = 60
"""How often token and certificate files are read again, since they are rotated in place."""
_EXPIRY_MARGIN_SECONDS = 30
_RENEWAL_PAUSE_SECONDS = 5


@dataclass(frozen=True, repr=False)
class Credentials:
    headers: tuple[tuple[str, str], ...]
    key_pair: bytes
    tls: ssl.SSLContext = field(compare=False)
    stale_at: float = field(compare=False)
    """When to reload them, by `time.time`."""


class Connection:
    """Problems raise InputError, and no message holds a secret. Clients on several threads may share one."""

    def __init__(self, selection: ChosenContext, select_again: Callable[[], ChosenContext]) -> None:
        self._select_again, self._cluster = select_again, selection.cluster
        self.context, self.namespace = selection.context, selection.namespace
        """`context` is empty for a pod's service account."""
        server = self._cluster.server
        url = parse_url(server if "://" in server else f"https://{server}")
        if url.scheme not in ("http", "https"):
            raise InputError(f"{selection.source}: server: expected an http:// or https:// address")
        self.server = str(url.with_user(None).with_query(None).with_fragment(None)).rstrip("/")
        self.server_name = self._cluster.tls_server_name or None
        proxy = self._cluster.proxy_url
        self.proxy = parse_proxy(proxy, f"{selection.source}: proxy-url") if proxy else proxy_from_environment(url)
        self.credentials = self._sign_in(selection, None)
        self._lock = threading.Lock()
        self._renewal: Future[None] | None = None
        self._next_renewal = 0.0

    @classmethod
    def load(cls, kubeconfig: str | None = None, context: str | None = None) -> Self:
        """From the file, else those in KUBECONFIG, else ~/.kube/config, else the pod's service account."""
        selection = select(kubeconfig, context)
        return cls(selection, lambda: select(kubeconfig, selection.context))

    @classmethod
    def from_secret(cls, data: bytes, source: str) -> Self:
        """From a kubeconfig that may run no command and name no file. See `take_token` for a changed one."""
        selection = select_from_secret(data, source)
        return cls(selection, lambda: selection)

    def take_token(self, data: bytes, source: str) -> bool:
        """From a changed Secret, with open requests left alone. Returns False if more than the token has changed."""
        old, new = self._select_again(), select_from_secret(data, source)
        if new.cluster != old.cluster or replace(new.user, token=old.user.token) != old.user:
            return False
        self.credentials, self._select_again = self._sign_in(new, self.credentials), lambda: new
        return True

    def __repr__(self) -> str:
        return f"<Connection to {self.server}>"

    def reload(self) -> None:
        """Read the credentials again. This blocks for as long as an exec plugin takes."""
        selection = self._select_again()
        if selection.cluster.server != self._cluster.server:
            raise InputError(f"{selection.source}: it now names another server")
        self.credentials = self._sign_in(selection, self.credentials)

    def renew(self, old: Credentials) -> Future[None] | None:
        """Reload on a thread, unless `old` are replaced or that was just tried. All callers share one attempt."""
        with self._lock:
            if self._renewal is None and self.credentials == old and time.monotonic() >= self._next_renewal:
                self._renewal = Future()
                self._renewal.set_running_or_notify_cancel()  # Now no caller can cancel it for the others.
                # A daemon, so that a plugin that waits for an answer does not keep the process from ending.
                threading.Thread(target=self._renew, args=(self._renewal,), daemon=True).start()
            return self._renewal

    def _renew(self, renewal: Future[None]) -> None:
        try:
            self.reload()
        except InputError as error:
            log.error("could not renew the credentials", extra={"cause": error})
        finally:
            with self._lock:
                self._renewal, self._next_renewal = None, time.monotonic() + _RENEWAL_PAUSE_SECONDS
            renewal.set_result(None)

    def _sign_in(self, selection: ChosenContext, previous: Credentials | None) -> Credentials:
        source, cluster = selection.source, selection.cluster
        # As with kubectl, credentials never travel without TLS.
        user = selection.user if self.server.startswith("https:") else User()
        token, key_pair = _token(user, source), _key_pair(user, source)
        stale_at = time.time() + _REREAD_SECONDS if user.token_file or user.client_certificate else math.inf
        if user.exec and not (token or key_pair or user.username):
            issued = run_plugin(user.exec, cluster, _authority(cluster, source), source)
            token, stale_at = issued.token, _shortly_before(issued.expiration_timestamp)
            key_pair = join_pair(issued.client_certificate_data.encode(), issued.client_key_data.encode())
        headers = _headers(user, token)
        if not all(value.isprintable() for _, value in headers):
            raise InputError(f"{source}: the token or a name to act as holds a line break or a control character")
        # Open connections belong to a TLS context, so a new one is made only for a new certificate.
        tls = previous.tls if previous and previous.key_pair == key_pair else _tls(cluster, key_pair, source)
        return Credentials(headers, key_pair, tls, stale_at)


def _shortly_before(expiry: Timestamp | None) -> float:
    """Never at once, or a plugin that issues brief credentials would be run, and prompt, again and again."""
    if expiry is None:
        return math.inf
    return expiry.timestamp() - min(_EXPIRY_MARGIN_SECONDS, (expiry.timestamp() - time.time()) / 2)


def _token(user: User, source: str) -> str:
    if provider := user.auth_provider:
        if provider.name != "oidc" or "id-token" not in provider.config:
            raise InputError(f'{source}: auth-provider "{provider.name}" is not supported; use an exec plugin')
        return str(provider.config["id-token"])
    if user.token_file:
        return read_file(user.token_file, f"{source}: tokenFile").decode(errors="replace").strip()
    return user.token.strip()


def _key_pair(user: User, source: str) -> bytes:
    certificate = data_or_file(user.client_certificate_data, user.client_certificate, f"{source}: client-certificate")
    key = data_or_file(user.client_key_data, user.client_key, f"{source}: client-key")
    return join_pair(certificate, key)


def _headers(user: User, token: str) -> tuple[tuple[str, str], ...]:
    basic = user.username and basic_auth(user.username, user.password)
    headers = [
        ("Authorization", f"Bearer {token}" if token else basic),
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
    ]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return tuple((name, value) for name, value in headers if value)


def _authority(cluster: ClusterSettings, source: str) -> bytes | None:
    what = f"{source}: certificate-authority"
    return data_or_file(cluster.certificate_authority_data, cluster.certificate_authority, what)


def _tls(cluster: ClusterSettings, key_pair: bytes, source: str) -> ssl.SSLContext:
    authority, fields = _authority(cluster, source), ("certificate-authority", "insecure-skip-tls-verify")
    return tls_context(authority, key_pair, insecure=cluster.insecure_skip_tls_verify, source=source, fields=fields)
