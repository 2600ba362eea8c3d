"""The flags that name the Prometheus which answers the policies' queries."""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from moorage.api.errors import InputError
from moorage.cli import flags

if TYPE_CHECKING:
    from moorage.fleet.live.prometheus import Server
    from moorage.fleet.offline.measurements import Ask

_DURATIONS = {
    "timeout": "how long one query may take (default: 10s)",
    "max_age": "data whose newest sample is older is stale, and moves nothing (default: 3m)",
    "interval": "the pause between two readings of a query (default: 30s)",
}


def add_prometheus(parser: ArgumentParser, *, polls: bool = False) -> None:
    group = parser.add_argument_group("Prometheus")
    group.add_argument("--prometheus", metavar="URL", help="the server that answers the policies' queries")
    group.add_argument("--prometheus-token-file", type=Path, metavar="FILE", help="a bearer token, read at each query")
    group.add_argument("--prometheus-ca-file", type=Path, metavar="FILE", help="the authority of its certificate")
    group.add_argument("--prometheus-tenant", metavar="NAME", help="sent as the header X-Scope-OrgID")
    for name, text in _DURATIONS.items():
        if polls or name != "interval":
            group.add_argument(_flag(f"prometheus_{name}"), type=flags.seconds, metavar="DURATION", help=text)


def server(arguments: Namespace) -> Server | None:
    given = {
        name: each for name, each in vars(arguments).items() if name.startswith("prometheus_") and each is not None
    }
    if arguments.prometheus is None:
        if given:
            raise InputError(f"{_flag(min(given))} needs --prometheus URL")
        return None
    import ssl

    from moorage.fleet.live.prometheus import Server, Unanswered, read_token

    url, tenant, tls = _url(arguments.prometheus), arguments.prometheus_tenant or "", None
    if not re.fullmatch(r"[!-~]*", tenant):
        raise InputError("--prometheus-tenant: expected printable ASCII without spaces")
    if arguments.prometheus_ca_file and not url.startswith("https:"):
        raise InputError("--prometheus-ca-file needs an https:// address in --prometheus")
    try:
        if arguments.prometheus_token_file:
            read_token(arguments.prometheus_token_file)
        if arguments.prometheus_ca_file:
            tls = ssl.create_default_context(cafile=arguments.prometheus_ca_file)
    except Unanswered as error:
        raise InputError(str(error)) from None
    except OSError as error:
        why = "it holds no certificate in PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"cannot read --prometheus-ca-file: {why}") from None
    durations = {name: given[f"prometheus_{name}"] for name in _DURATIONS if f"prometheus_{name}" in given}
    if zero := [name for name, seconds in durations.items() if seconds <= 0]:
        raise InputError(f"{_flag(f'prometheus_{zero[0]}')} must be above 0")
    made = Server(url, arguments.prometheus_token_file, tls, tenant, **durations)
    if "prometheus_interval" in vars(arguments) and made.interval >= made.max_age:
        raise InputError("--prometheus-interval must be less than --prometheus-max-age, or every answer goes stale")
    return made


def asker(arguments: Namespace) -> Ask | None:
    """For a command that reads each query once."""
    if (named := server(arguments)) is None:
        return None
    from moorage.fleet.live.prometheus import read_once

    return partial(read_once, named)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _url(text: str) -> str:
    """No error quotes it, since it may hold a password."""
    if "@" in text:
        raise InputError("--prometheus takes no user or password: give --prometheus-token-file")
    try:
        parts = urlsplit(text)
        is_plain = parts.hostname and parts.hostname.encode("idna") and parts.port != 0
    except ValueError:
        is_plain = False
    if not (is_plain and re.fullmatch(r"https?://[^\s?#]+", text)):
        raise InputError("--prometheus: expected http://HOST[:PORT][/PATH], or the same with https")
    return text.rstrip("/")
