"""The flags of the long-running commands. kube-scheduler's own work as they are written there."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

from moorage.api.errors import InputError

if TYPE_CHECKING:
    from moorage.api.config.model import LeaderElection
    from moorage.live.service import Address

_DEFAULT_HOST, _DEFAULT_PORT = "127.0.0.1", 10251
_ELECTION_FIELDS = {
    "resource-name": "the Lease's name (default: the scheduler's, or moorage-fleet)",
    "resource-namespace": "the Lease's namespace (default: kube-system)",
    "lease-duration": "how long a standby waits for a silent leader (default: 15s)",
    "renew-deadline": "how long a leader goes on without renewing (default: 10s)",
    "retry-period": "the time between tries (default: 2s)",
}


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise ArgumentTypeError(f"expected true or false; got {text!r}")
    return text.lower() in ("true", "t", "1")


def _host_and_port(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise ArgumentTypeError(f"expected HOST:PORT; got {text!r}")
    return host.strip("[]"), int(port)


def _bind_address(text: str) -> str:
    """To kube-scheduler, either family's unspecified address stands for all addresses of both."""
    return "" if text in ("0.0.0.0", "::") else text


def _host(text: str) -> str:
    if not text or "/" in text or "*" in text or text.count(":") == 1 or "]:" in text:
        raise ArgumentTypeError(f"expected one host name or address, without a port; got {text!r}")
    return text


def add_service(parser: ArgumentParser) -> None:
    parser.set_defaults(keeps_running=True)
    group = parser.add_argument_group("leader election")
    group.add_argument(
        "--leader-elect",
        nargs="?",
        type=_boolean,
        const=True,
        metavar="BOOL",
        help="decide only while holding a Lease (default)",
    )
    group.add_argument(
        "--no-leader-elect", dest="leader_elect", action="store_const", const=False, help="for a single copy"
    )
    for field, text in _ELECTION_FIELDS.items():
        group.add_argument(
            f"--leader-elect-{field}", metavar="NAME" if field.startswith("resource") else "DURATION", help=text
        )
    group = parser.add_argument_group("health, metrics, the page and logs")
    where = group.add_mutually_exclusive_group()
    where.add_argument(
        "--listen",
        type=_host_and_port,
        metavar="HOST:PORT",
        help=f"plain HTTP; no host is all of IPv4 and IPv6; port 0 is any (default: {_DEFAULT_HOST}:{_DEFAULT_PORT})",
    )
    where.add_argument(
        "--bind-address", type=_bind_address, metavar="HOST", help="the host alone, as kube-scheduler writes it"
    )
    group.add_argument(
        "--page-host",
        action="append",
        default=[],
        type=_host,
        metavar="HOST",
        help="serve the page, which has no login, under this name and beyond loopback; repeats",
    )
    group.add_argument(
        "--secure-port", type=int, choices=[0], metavar="0", help="serve nothing, as with kube-scheduler"
    )
    group.add_argument(
        "-v", "--v", dest="verbosity", type=int, default=0, metavar="N", help="2 logs every decision (default: 0)"
    )
    group.add_argument(
        "--logging-format", choices=["text", "json"], default="text", help="format of the log (default: text)"
    )


def start_logging(arguments: Namespace) -> None:
    from moorage.live.logs import configure_logging

    configure_logging(arguments.verbosity, as_json=arguments.logging_format == "json")


def address(arguments: Namespace) -> Address | None:
    from moorage.live.service import Address

    if arguments.secure_port == 0 and not arguments.listen:
        return None
    host, port = arguments.listen or (
        _DEFAULT_HOST if arguments.bind_address is None else arguments.bind_address,
        _DEFAULT_PORT,
    )
    return Address(host, port, tuple(arguments.page_host))


def election(arguments: Namespace, configured: LeaderElection) -> LeaderElection:
    """The flags, laid over the configuration."""
    from msgspec.structs import asdict

    fields = [field.replace("-", "_") for field in _ELECTION_FIELDS]
    given = {"leader_elect": arguments.leader_elect} | {
        each: getattr(arguments, f"leader_elect_{each}") for each in fields
    }
    try:
        return type(configured)(
            **asdict(configured) | {name: value for name, value in given.items() if value is not None}
        )
    except ValueError as error:
        raise InputError(f"leader election: {error}") from None
