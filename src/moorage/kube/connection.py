"""Where an API server is, how to trust it, and how to sign in to it."""

import base64
import math
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote

import msgspec
from yarl import URL

from moorage.api.decoding import convert
from moorage.api.errors import InputError
from moorage.api.meta import Model, Timestamp
from moorage.kube.kubeconfig import Cluster, Selection, User, read_file, select, select_from_secret
from moorage.kube.tls import data_or_file, join_pair, tls_context

_REREAD_SECONDS = 60
"""How often token and certificate files are read again, since they are rotated in place."""
_EXPIRY_MARGIN_SECONDS = 30


@dataclass(frozen=True, repr=False)
class Credentials:
    headers: tuple[tuple[str, str], ...]
    key_pair: bytes
    tls: ssl.SSLContext = field(compare=False)
    stale_at: float = field(compare=False)
    """When to reload them, by `time.time`."""


class Connection:
    """Problems raise InputError, and no message holds a secret."""

    def __init__(self, selection: Selection, select_again: Callable[[], Selection]) -> None:
        self._select_again, self._cluster = select_again, selection.cluster
        self.context, self.namespace = selection.context, selection.namespace
        """`context` is empty for a pod's service account."""
        server = self._cluster.server
        server = server if "://" in server else f"https://{server}"
        self.server = str(_url(server, f"{selection.source}: server").with_user(None)).rstrip("/")
        self.server_name = self._cluster.tls_server_name or None
        proxy = self._cluster.proxy_url
        self.proxy = _url(proxy, f"{selection.source}: proxy-url") if proxy else None
        self.credentials = self._sign_in(selection, None)

    @classmethod
    def load(cls, kubeconfig: str | None = None, context: str | None = None) -> Self:
        """From the file, else those in KUBECONFIG, else ~/.kube/config, else the pod's service account."""
        selection = select(kubeconfig, context)
        return cls(selection, lambda: select(kubeconfig, selection.context))

    @classmethod
    def from_secret(cls, data: bytes, source: str) -> Self:
        """From a kubeconfig that may run no command and name no file. A changed Secret needs a new connection."""
        selection = select_from_secret(data, source)
        return cls(selection, lambda: selection)

    def __repr__(self) -> str:
        return f"<Connection to {self.server}>"

    def reload(self) -> None:
        """Read the credentials again. This blocks for as long as an exec plugin takes."""
        selection = self._select_again()
        if selection.cluster.server != self._cluster.server:
            raise InputError(f"{selection.source}: it now names another server")
        self.credentials = self._sign_in(selection, self.credentials)

    def _sign_in(self, selection: Selection, previous: Credentials | None) -> Credentials:
        source, cluster = selection.source, selection.cluster
        # As with kubectl, credentials never travel without TLS.
        user = selection.user if self.server.startswith("https:") else User()
        token, key_pair = _token(user, source), _key_pair(user, source)
        stale_at = time.time() + _REREAD_SECONDS if user.token_file or user.client_certificate else math.inf
        if user.exec and not (token or key_pair):
            issued = _run_plugin(user, cluster, source)
            token, key_pair, stale_at = issued.token, issued.key_pair, issued.stale_at
        headers = _headers(user, token)
        if not all(value.isprintable() for _, value in headers):
            raise InputError(f"{source}: the token or a name to act as holds a line break or a control character")
        # Open connections belong to a TLS context, so a new one is made only for a new certificate.
        tls = previous.tls if previous and previous.key_pair == key_pair else _tls(cluster, key_pair, source)
        return Credentials(headers, key_pair, tls, stale_at)


def _url(text: str, what: str) -> URL:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError(f"{what}: expected an http:// or https:// address")
    return url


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
    basic = user.username and "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    headers = [
        ("Authorization", f"Bearer {token}" if token else basic),
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
    ]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return tuple((name, value) for name, value in headers if value)


def _tls(cluster: Cluster, key_pair: bytes, source: str) -> ssl.SSLContext:
    fields = ("certificate-authority", "insecure-skip-tls-verify")
    authority = data_or_file(
        cluster.certificate_authority_data, cluster.certificate_authority, f"{source}: {fields[0]}"
    )
    return tls_context(authority, key_pair, insecure=cluster.insecure_skip_tls_verify, source=source, fields=fields)


class _Issued(Model, frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Timestamp | None = None

    @property
    def key_pair(self) -> bytes:
        return join_pair(self.client_certificate_data.encode(), self.client_key_data.encode())

    @property
    def stale_at(self) -> float:
        expiry = self.expiration_timestamp
        return expiry.timestamp() - _EXPIRY_MARGIN_SECONDS if expiry else math.inf


def _run_plugin(user: User, cluster: Cluster, source: str) -> _Issued:
    from kubernetes.config.config_exception import ConfigException
    from kubernetes.config.exec_provider import ExecProvider
    from kubernetes.config.kube_config import ConfigNode

    what = f"{source}: exec plugin {user.exec.get('command', '')}"
    try:
        plugin = ExecProvider(ConfigNode("exec", user.exec), None, ConfigNode("cluster", msgspec.to_builtins(cluster)))
        issued = convert(plugin.run(), _Issued)
    except OSError as error:
        raise InputError(f"{what}: {error.strerror}. {user.exec.get('installHint', '')}".rstrip()) from None
    except (ConfigException, msgspec.ValidationError) as error:
        raise InputError(f"{what}: {str(error).removeprefix('exec: ')}") from None
    except (TypeError, LookupError, ValueError):
        raise InputError(f"{what}: its args, its env or its output is malformed") from None
    if not (issued.token or issued.key_pair):
        raise InputError(f"{what}: it gave neither a token nor a certificate")
    return issued
