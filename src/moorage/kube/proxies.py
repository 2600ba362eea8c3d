"""Which proxy a request goes through, by the rules of Go's HTTP client, and how to pass a SOCKS one."""

import base64
import os
import re
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from moorage.api.errors import InputError

_SOCKS = ("socks5", "socks5h")
"""To Go they are the same: the proxy resolves the name."""
_SOCKS_PORT = 1080
_HOST_AND_PORT = re.compile(r"(?:\[([^]]*)]|([^:]*)):([^:]*)")


def parse_url(text: str) -> URL:
    """An empty URL in place of an error, whose message could quote a password."""
    try:
        url = URL(text)
        return url if url.host and url.port != 0 else URL()
    except ValueError:
        return URL()


def parse_proxy(text: str, what: str) -> URL:
    url = parse_url(text)
    if url.scheme not in ("http", "https", *_SOCKS):
        raise InputError(f"{what}: expected an http://, https:// or socks5:// address")
    return url.with_port(url.port or _SOCKS_PORT)


def proxy_from_environment(target: URL) -> URL | None:
    """Go ignores a value that it cannot read. That would go round the proxy unnoticed, so here it is an error."""
    name, proxy = _variable(f"{target.scheme}_proxy")
    if not proxy or _is_direct(target):
        return None
    return parse_proxy(proxy if "://" in proxy else f"http://{proxy}", name)


def basic_auth(user: str | None, password: str | None) -> str:
    """A header's value."""
    return "Basic " + base64.b64encode(f"{user or ''}:{password or ''}".encode()).decode()


def is_socks(proxy: URL) -> bool:
    return proxy.scheme in _SOCKS


async def connect_through_socks(proxy: URL, target: URL) -> socket.socket:
    """Raises OSError."""
    from python_socks import ProxyConnectionError, ProxyError, ProxyType
    from python_socks.async_.asyncio import Proxy

    assert proxy.raw_host and proxy.port and target.raw_host and target.port
    hop = Proxy(ProxyType.SOCKS5, proxy.raw_host, proxy.port, proxy.user, proxy.password, rdns=True)
    try:
        return await hop.connect(target.raw_host, target.port)
    except ProxyConnectionError as error:
        raise (error.__cause__ or error) from None
    except ProxyError as error:
        raise OSError(str(error)) from None
    except ValueError:
        raise OSError("SOCKS cannot carry this host name, user name or password") from None


def _variable(name: str) -> tuple[str, str]:
    name = name.upper() if os.environ.get(name.upper()) else name
    return name, os.environ.get(name, "")


def _is_direct(target: URL) -> bool:
    host = target.raw_host or ""
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    rules = (each.strip().lower() for each in _variable("no_proxy")[1].split(","))
    return any(_exempts(rule, host, address, target.port) for rule in rules)


def _exempts(rule: str, host: str, address: IPv4Address | IPv6Address | None, port: int | None) -> bool:
    if rule == "*":
        return True
    if "/" in rule:
        try:
            return address is not None and address in ip_network(rule, strict=False)
        except ValueError:
            return False
    if parts := _HOST_AND_PORT.fullmatch(rule):
        if parts[3] not in ("", str(port)):
            return False
        rule = parts[1] or parts[2]
    if not rule:
        return False
    if address:
        return address == _address(rule)
    if rule.startswith((".", "*.")):
        return host.endswith(rule.removeprefix("*"))
    return host == rule or host.endswith(f".{rule}")


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
