"""TLS for a client, from the settings that kubeconfigs and extenders have in common."""

import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from moorage.api.errors import InputError
from moorage.kube.kubeconfig import read_file

_OPEN_FILES = Path("/proc/self/fd")


def data_or_file(data: bytes, path: str, what: str) -> bytes | None:
    """As in client-go, the data wins where both are given."""
    return data or (read_file(path, what) if path else None)


def join_pair(certificate: bytes | None, key: bytes | None) -> bytes:
    return certificate + b"\n" + (key or b"") if certificate else b""


def tls_context(
    authority: bytes | None, key_pair: bytes, *, insecure: bool, source: str, fields: tuple[str, str]
) -> ssl.SSLContext:
    """Without an `authority`, the system's are trusted. For errors, `fields` name it and `insecure` in `source`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # A cluster's CA need not be a root.
    if authority is not None:
        if insecure:
            raise InputError(f"{source}: {fields[0]}: cannot be combined with {fields[1]}")
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise InputError(f"{source}: {fields[0]}: holds no PEM certificate") from None
    elif insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    else:
        context.load_default_certs()
    if key_pair:
        try:
            with _as_file(key_pair) as path:
                context.load_cert_chain(path, password="")
        except OSError as error:
            raise InputError(f"{source}: cannot use the client certificate and key: {error}") from None
    return context


@contextmanager
def _as_file(secret: bytes) -> Iterator[Path]:
    """The ssl module reads a key only from a path. On Linux it leads to memory, so no folder need be writable."""
    if hasattr(os, "memfd_create") and _OPEN_FILES.is_dir():
        with os.fdopen(os.memfd_create("key"), "wb", buffering=0) as file:
            file.write(secret)
            yield _OPEN_FILES / str(file.fileno())
    else:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "pair.pem")).write_bytes(secret)
            yield path
