"""The functions that Kubernetes adds to CEL. Each raises ValueError where upstream's gives an error.

A value of one of Kubernetes' types is a map of one entry, from the type's name to a canonical text. So the runtime's
own equality is right for it, and it has no order.
"""

import ipaddress
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from itertools import islice, pairwise
from math import ceil
from typing import Any
from urllib.parse import SplitResult, parse_qs, quote, urlsplit

import re2

from moorage.api import versions
from moorage.api.names import DNS_LABEL, DNS_SUBDOMAIN, is_label_value, is_qualified_name

QUANTITY, SEMVER, URL, IP, CIDR = "kubernetes.Quantity", "kubernetes.Semver", "kubernetes.URL", "net.IP", "net.CIDR"
FORMAT = "kubernetes.NamedFormat"
NO_OVERLOAD = "no such overload"

Opaque = dict[str, str]
_Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_Prefix = ipaddress.IPv4Interface | ipaddress.IPv6Interface

_NANO = 10**9
_QUANTITY = re.compile(r"([+-]?)([0-9]{0,200})(?:\.([0-9]{0,200}))?(?:[eE]([+-]?[0-9]{1,3})|([KMGTPE]i|[numkMGTPE]))?")
_QUANTITY_PATTERN = "^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$"
_UNITS = {unit: Fraction(1000) ** power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)} | {
    f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)
}
_LARGEST = 2**63 - 1
_QUIET = re2.Options()
_QUIET.log_errors = False


def quantity_of(thousandths: int) -> Opaque:
    return {QUANTITY: str(thousandths * 10**6)}


def semver_of(text: str, normalise: bool = False) -> Opaque:
    text = versions.normalised(text) if normalise else text
    versions.precedence(text)
    return {SEMVER: text.partition("+")[0]}


def pattern_of(text: str) -> Any:
    try:
        return re2.compile(text, _QUIET)
    except re2.error as error:
        cause = error.args[0]
        raise ValueError(f"error parsing regexp: {cause.decode() if isinstance(cause, bytes) else cause}") from None


def _text(value: object, kind: str) -> str:
    if not isinstance(value, dict) or kind not in value:
        raise ValueError(NO_OVERLOAD)
    return str(value[kind])


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(NO_OVERLOAD)
    return value


def _parses(parse: Callable[..., object]) -> Callable[..., bool]:
    def check(text: object, *options: object) -> bool:
        _string(text)
        with suppress(ValueError):
            parse(text, *options)
            return True
        return False

    return check


def _quantity(text: object) -> Opaque:
    match = _QUANTITY.fullmatch(_string(text))
    if not match or not text:
        if text and re.match(_QUANTITY_PATTERN, _string(text)):
            raise ValueError("unable to parse quantity's suffix")
        raise ValueError(f"quantities must match the regular expression '{_QUANTITY_PATTERN}'")
    sign, whole, fraction, exponent, unit = match.groups("")
    amount = int(whole + fraction or 0) * Fraction(10) ** (int(exponent or 0) - len(fraction)) * _UNITS[unit]
    nanos = ceil((min(amount, Fraction(_LARGEST)) if unit.endswith("i") else amount) * _NANO)
    return {QUANTITY: str(-nanos if sign == "-" else nanos)}


def _nanos(value: object) -> int:
    return int(_text(value, QUANTITY))


def _addend(value: object) -> int:
    return value * _NANO if type(value) is int else _nanos(value)


def _is_integer(value: object) -> bool:
    return _nanos(value) % _NANO == 0 and abs(_nanos(value)) <= _LARGEST * _NANO


def _as_integer(value: object) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return _nanos(value) // _NANO


def _as_float(value: object) -> float:
    with suppress(OverflowError):
        return _nanos(value) / _NANO
    return float("inf" if _nanos(value) > 0 else "-inf")


def _compare(first: object, second: object) -> int:
    left: Any
    right: Any
    if isinstance(first, dict) and SEMVER in first:
        left, right = (versions.precedence(_text(each, SEMVER)) for each in (first, second))
    else:
        left, right = _nanos(first), _nanos(second)
    return int(left > right) - int(left < right)


def _not_semver(value: object) -> object:
    """Upstream's versions refuse to be compared with anything else, so `version == '1.2.3'` fails."""
    if isinstance(value, dict) and SEMVER in value:
        raise ValueError(NO_OVERLOAD)
    return value


def _semver_only(value: object) -> object:
    _text(value, SEMVER)
    return value


def _is_same(first: object, second: object) -> bool:
    return first == second and isinstance(first, bool) == isinstance(second, bool)


def _ordered(items: object) -> list[Any]:
    if not isinstance(items, list) or any(isinstance(each, dict | list) for each in items):
        raise ValueError(NO_OVERLOAD)
    return items


def _extreme(choose: Callable[[list[Any]], object]) -> Callable[[object], object]:
    def pick(items: object) -> object:
        if not _ordered(items):
            raise ValueError(f"{choose.__name__} called on empty list")
        return choose(_ordered(items))

    return pick


def _sum(items: object) -> object:
    first, *others = _ordered(items) or [0]
    total = sum(others, first)
    if isinstance(total, int) and not -_LARGEST - 1 <= total <= _LARGEST:
        raise ValueError("integer overflow")
    return total


def _index_of(within: object, item: object, offset: int | None = None, *, last: bool = False) -> int:
    if isinstance(within, list):
        places = [index for index, each in enumerate(within) if _is_same(each, item)] or [-1]
        return places[-1 if last else 0]
    text, part = _string(within), _string(item)
    if offset is None:
        return text.rfind(part) if last else text.find(part)
    if offset < 0:
        raise ValueError(f"index out of range: {offset}")
    if not part:
        return min(offset, len(text))
    return -1 if offset >= len(text) else text.rfind(part, 0, offset + len(part)) if last else text.find(part, offset)


def _inserted(entries: dict[Any, Any], *added: Any) -> dict[Any, Any]:
    more = {added[0]: added[1]} if len(added) == 2 else added[0]
    for key in entries.keys() & more:
        raise ValueError(f"insert failed: key {key} already exists")
    return {**entries, **more}


def _find_all(text: object, pattern: object, limit: int = -1) -> list[str]:
    found, end = [], -1
    for match in islice(pattern_of(_string(pattern)).finditer(_string(text)), 2 * len(_string(text)) + 2):
        if match.end() > end:  # Go skips an empty match that adjoins the one before.
            found.append(match.group())
        end = match.end()
    return found if limit < 0 else found[:limit]


def _url(text: object) -> Opaque:
    parts = urlsplit(_string(text))
    is_bad = re.search(r"[\x00-\x1f\x7f]|^ |^[^?]*%(?![0-9A-Fa-f]{2})", _string(text)) or " " in parts.netloc
    if is_bad or not (parts.scheme or _string(text).startswith("/")):
        raise ValueError(f'URL parse error during conversion from string: parse "{text}": invalid URI for request')
    return {URL: _string(text)}


def _parts(url: object) -> SplitResult:
    return urlsplit(_text(url, URL))


def _host(url: object) -> str:
    return _parts(url).netloc.rpartition("@")[2]


def _host_and_port(url: object) -> tuple[str, str]:
    host, colon, port = _host(url).rpartition(":")
    return (host.strip("[]"), port) if colon and "]" not in port else (_host(url).strip("[]"), "")


def _parse_address(text: object) -> _Address:
    with suppress(ValueError):
        address = ipaddress.ip_address(text if isinstance(text, str) else _text(text, IP))
        if address.version == 4 or not (address.scope_id or address.ipv4_mapped):
            return address
    raise ValueError(f'IP Address "{text}" parse error during conversion from string')


def _parse_prefix(text: object) -> _Prefix:
    address, _, length = (text if isinstance(text, str) else _text(text, CIDR)).partition("/")
    with suppress(ValueError):
        if re.fullmatch("0|[1-9][0-9]{0,2}", length):
            return ipaddress.ip_interface(f"{_parse_address(address)}/{length}")
    raise ValueError(f'network address parse error during conversion from string: "{text}"')


def _ip(value: object) -> Opaque:
    return {IP: str(_parse_address(value) if isinstance(value, str) else _parse_prefix(value).ip)}


def _is_link_local_multicast(value: object) -> bool:
    packed = _parse_address(value).packed
    return packed[:3] == b"\xe0\0\0" if len(packed) == 4 else packed[0] == 255 and packed[1] & 15 == 2


def _is_global_unicast(value: object) -> bool:
    ip = _parse_address(value)
    return not (ip.is_unspecified or ip.is_loopback or ip.is_multicast or ip.is_link_local or ip.packed == b"\xff" * 4)


def _contains_cidr(outer: object, inner: object) -> bool:
    network, other = _parse_prefix(outer).network, _parse_prefix(inner).network
    return other.network_address in network and other.prefixlen >= network.prefixlen


def _converts(convert: Callable[[str], object], syntax: str) -> Callable[[str], object]:
    return lambda text: re.fullmatch(syntax, text) and _parses(convert)(text)


def _name(syntax: str, longest: int, *, is_prefix: bool = False) -> Callable[[str], object]:
    def check(text: str) -> object:
        whole = re.sub(r".-\Z", "a", text) if is_prefix else text
        return len(whole) <= longest and re.fullmatch(syntax, whole)

    return check


_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_NAMES = {
    "dns1123Label": (DNS_LABEL, 63),
    "dns1123Subdomain": (DNS_SUBDOMAIN, 253),
    "dns1035Label": (f"(?=[a-z]){DNS_LABEL}", 63),
}
_FORMATS: dict[str, Callable[[str], object]] = {
    **{name: _name(*rule) for name, rule in _NAMES.items()},
    **{f"{name}Prefix": _name(*rule, is_prefix=True) for name, rule in _NAMES.items()},
    "qualifiedName": is_qualified_name,
    "labelValue": is_label_value,
    "uri": _parses(_url),
    "uuid": re.compile("(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}").fullmatch,
    "byte": re.compile("(?=.)([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}(==|[A-Za-z0-9+/]=))?").fullmatch,
    "date": _converts(datetime.fromisoformat, _DATE),
    "datetime": _converts(datetime.fromisoformat, rf"{_DATE}T[0-9:]{{8}}(\.[0-9]+)?(Z|[+-][0-9:]{{5}})"),
}


def _complaints(named: object, text: object) -> list[str]:
    name = _text(named, FORMAT)
    return [] if _FORMATS[name](_string(text)) else [f"it is not a valid {name}"]


_Q, _V = QUANTITY, SEMVER
_COMPARABLE = ("int", "uint", "double", "bool", "duration", "timestamp", "string", "bytes")


def _of_both(result: str) -> str:
    return f"{_Q}:({_Q}){result} {_V}:({_V}){result}"


FUNCTIONS: dict[str, tuple[str, Callable[..., object]]] = {
    "quantity": (f"(string){_Q}", _quantity),
    "isQuantity": ("(string)bool", _parses(_quantity)),
    "sign": (f"({_Q})int", lambda value: _compare(value, quantity_of(0))),
    "isInteger": (f"{_Q}:()bool", _is_integer),
    "asInteger": (f"{_Q}:()int", _as_integer),
    "asApproximateFloat": (f"{_Q}:()double", _as_float),
    "add": (f"{_Q}:({_Q}){_Q} {_Q}:(int){_Q}", lambda a, b: {QUANTITY: str(_nanos(a) + _addend(b))}),
    "sub": (f"{_Q}:({_Q}){_Q} {_Q}:(int){_Q}", lambda a, b: {QUANTITY: str(_nanos(a) - _addend(b))}),
    "compareTo": (_of_both("int"), _compare),
    "isGreaterThan": (_of_both("bool"), lambda a, b: _compare(a, b) > 0),
    "isLessThan": (_of_both("bool"), lambda a, b: _compare(a, b) < 0),
    "semver": (f"(string){_V} (string,bool){_V}", lambda text, *flag: semver_of(_string(text), *flag)),
    "isSemver": ("(string)bool (string,bool)bool", _parses(semver_of)),
    "major": (f"{_V}:()int", lambda value: versions.precedence(_text(value, SEMVER)).major),
    "minor": (f"{_V}:()int", lambda value: versions.precedence(_text(value, SEMVER)).minor),
    "patch": (f"{_V}:()int", lambda value: versions.precedence(_text(value, SEMVER)).patch),
    "isSorted": (
        " ".join(f"[{each}]:()bool" for each in _COMPARABLE),
        lambda items: all(first <= second for first, second in pairwise(_ordered(items))),
    ),
    "sum": (" ".join(f"[{each}]:(){each}" for each in ("int", "uint", "double", "duration")), _sum),
    "min": (" ".join(f"[{each}]:(){each}" for each in _COMPARABLE), _extreme(min)),
    "max": (" ".join(f"[{each}]:(){each}" for each in _COMPARABLE), _extreme(max)),
    "indexOf": ("[T]:(T)int string:(string)int string:(string,int)int", _index_of),
    "lastIndexOf": (
        "[T]:(T)int string:(string)int string:(string,int)int",
        lambda *arguments: _index_of(*arguments, last=True),
    ),
    "includes": (
        "dyn:(dyn)bool",
        lambda value, item: _index_of(value if isinstance(value, list) else [value], item) >= 0,
    ),
    "find": ("string:(string)string", lambda text, pattern: "".join(_find_all(text, pattern, 1))),
    "findAll": ("string:(string)[string] string:(string,int)[string]", _find_all),
    "url": (f"(string){URL}", _url),
    "isURL": ("(string)bool", _parses(_url)),
    "getScheme": (f"{URL}:()string", lambda url: _parts(url).scheme),
    "getHost": (f"{URL}:()string", _host),
    "getHostname": (f"{URL}:()string", lambda url: _host_and_port(url)[0]),
    "getPort": (f"{URL}:()string", lambda url: _host_and_port(url)[1]),
    "getEscapedPath": (f"{URL}:()string", lambda url: quote(_parts(url).path, safe="/%!$&'()*+,;=:@[]")),
    "getQuery": (f"{URL}:()dyn", lambda url: parse_qs(_parts(url).query, keep_blank_values=True)),
    "ip": (f"(string){IP} {CIDR}:(){IP}", _ip),
    "isIP": ("(string)bool", _parses(_parse_address)),
    "ip.isCanonical": ("(string)bool", lambda text: str(_parse_address(_string(text))) == text),
    "family": (f"{IP}:()int", lambda ip: _parse_address(ip).version),
    "isUnspecified": (f"{IP}:()bool", lambda ip: _parse_address(ip).is_unspecified),
    "isLoopback": (f"{IP}:()bool", lambda ip: _parse_address(ip).is_loopback),
    "isLinkLocalUnicast": (f"{IP}:()bool", lambda ip: _parse_address(ip).is_link_local),
    "isLinkLocalMulticast": (f"{IP}:()bool", _is_link_local_multicast),
    "isGlobalUnicast": (f"{IP}:()bool", _is_global_unicast),
    "cidr": (f"(string){CIDR}", lambda text: {CIDR: str(_parse_prefix(_string(text)))}),
    "isCIDR": ("(string)bool", _parses(_parse_prefix)),
    "containsIP": (
        f"{CIDR}:(string)bool {CIDR}:({IP})bool",
        lambda cidr, ip: _parse_address(ip) in _parse_prefix(cidr).network,
    ),
    "containsCIDR": (f"{CIDR}:(string)bool {CIDR}:({CIDR})bool", _contains_cidr),
    "prefixLength": (f"{CIDR}:()int", lambda cidr: _parse_prefix(cidr).network.prefixlen),
    "masked": (f"{CIDR}:(){CIDR}", lambda cidr: {CIDR: str(_parse_prefix(cidr).network)}),
    **{f"format.{name}": (f"(){FORMAT}", {FORMAT: name}.copy) for name in _FORMATS},
    "format.named": ("(string)dyn", lambda name: {FORMAT: name} if _string(name) in _FORMATS else {}),
    "validate": (f"{FORMAT}:(string)dyn", _complaints),
}
"""Each function's overloads, as `receiver:(arguments)result`, and what computes them all. `[T]` is a list."""
GIVE_OPTIONALS = ("format.named", "validate")
"""No Python value is an optional, so these give an empty one for none."""

HELPERS: dict[str, Callable[..., object]] = {
    "notSemver": _not_semver,
    "semverOnly": _semver_only,
    "cel.@mapInsert": _inserted,
    "text": lambda value: next(iter(value.values())),
}
"""Only a macro or a rewritten tree calls these."""
