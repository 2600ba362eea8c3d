"""TLS for a client, from the settings that kubeconfigs and extenders have in common."""

import ssl
import tempfile
from pathlib import Path

from moorage.api.errors import InputError
from moorage.kube.kubeconfig import read_file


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
            # The ssl module reads a key only from a file. This one is private, and gone at once.
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "pair.pem")).write_bytes(key_pair)
                context.load_cert_chain(path, password="")
        except OSError as error:
            raise InputError(f"{source}: cannot use the client certificate and key: {error}") from None
    return context
