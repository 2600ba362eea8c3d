"""The most that an expression can cost, worked out before it runs, in the API server's units.

The runtime bounds only the turns of loops, and one short expression can double a text forty times. Like the API
server, this takes every device to be as large as it may be. It follows that server's prices, erring below them so as
to accept what it has stored, except that it also charges for the copies which this runtime makes.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorage.devices.cel.syntax import Form, Node

LIMIT = 1_000_000
_ENDLESS = 2**64
_NUMERAL = 24
_LONGEST_FIGURE = 1400
"""What `format` can make of one number."""


class _Size(NamedTuple):
    length: int = 1
    item: "_Size | None" = None
    """Of a list's or a map's values."""
    key: "_Size | None" = None

    @property
    def weight(self) -> int:
        """All that it holds, at any depth."""
        return min(_ENDLESS, self.length * (self.item.weight if self.item else 1))

    @property
    def inner(self) -> "_Size":
        return self.item or self  # An attribute may be a list of texts.


_ONE = _Size()
_Scope = Mapping[str, _Size]
_DEVICE = {
    "device.driver": _Size(63),
    "device.attributes": _Size(32, _Size(32, _Size(64), _Size(32)), _Size(63)),
    "device.capacity": _Size(32, _Size(32, _ONE, _Size(32)), _Size(63)),
    "device.allowMultipleAllocations": _ONE,
}
_NUMBERS = frozenset({"bool", "int", "uint", "double", "time", "type", "null_type"})
_FREE = frozenset({"_&&_", "_||_", "_?_:_"})
_LOOKUPS = frozenset({"_[_]", "_[?_]", "_?._", "first", "last", "min", "max"})
_CHOICES = frozenset({"_?_:_", "or", "orValue"})
_COMPARISONS = frozenset({"_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "startsWith", "endsWith"})
_QUADRATIC = frozenset({"distinct", "sort", "@sortByAssociatedKeys"})
_FLAT = frozenset({"size", "dyn", "type", "value", "hasValue", "optional.of", "optional.ofNonZeroValue"})


def worst_cost(root: Node) -> int:
    return _estimate(root, _DEVICE)[0]


def _estimate(node: Node, scope: _Scope) -> tuple[int, _Size]:
    if node.form is Form.CONSTANT:
        return 0, _Size(max(1, len(node.value))) if isinstance(node.value, str | bytes) else _ONE
    if node.form is Form.NAME:
        return 1, scope.get(node.name, _ONE)
    if node.form is Form.LOOP:
        return _loop(node, scope)
    estimates = [_estimate(each, scope) for each in node.parts]
    costs, sizes = [each[0] for each in estimates], [each[1] for each in estimates]
    if node.form is Form.SELECT:
        is_of_device = node.parts[0].type == "device"
        price, size = 0, _DEVICE.get(f"device.{node.name}", _ONE) if is_of_device else sizes[0].inner
    elif node.form is Form.LIST:
        price, size = 10, _Size(len(sizes), _largest(sizes))
    elif node.form is Form.MAP:
        price, size = 30, _Size(len(sizes) // 2, _largest(sizes[1::2]), _largest(sizes[::2]))
    else:
        price, size = 0 if node.name in _FREE else _price(node, sizes), _result(node, sizes)
        if node.name == "_?_:_":
            costs = [costs[0], max(costs[1:])]
    size = _ONE if node.type in _NUMBERS else size._replace(length=min(size.length, _ENDLESS))
    return min(_ENDLESS, sum(costs) + price), size


def _loop(node: Node, scope: _Scope) -> tuple[int, _Size]:
    (range_cost, over), (start_cost, start) = (_estimate(each, scope) for each in node.parts[:2])
    accumulator, *variables = node.variables
    values = [over.key or over.inner] if len(variables) == 1 else [over.key or _ONE, over.inner]
    inside = {**scope, **dict(zip(variables, values, strict=True)), accumulator: start}
    (test_cost, _), (step_cost, step) = (_estimate(each, inside) for each in node.parts[2:4])
    # A macro's accumulator starts empty, and each turn adds as much as the first.
    end = step._replace(length=step.length * over.length) if over.length and step.item else start
    if over.length and node.parts[1].form is Form.MAP:
        step_cost += end.weight // 100  # Each turn copies the map.
    result_cost, result = _estimate(node.parts[4], {**scope, accumulator: end})
    return min(_ENDLESS, range_cost + start_cost + over.length * (test_cost + step_cost) + result_cost), result


def _largest(sizes: Iterable[_Size | None]) -> _Size:
    known = [each for each in sizes if each]
    items, keys = [each.item for each in known], [each.key for each in known]
    length = max((each.length for each in known), default=1)
    return _Size(length, _largest(items) if any(items) else None, _largest(keys) if any(keys) else None)


def _result(call: Node, sizes: list[_Size]) -> _Size:
    first = sizes[0] if sizes else _ONE
    match call.name:
        case name if name in _LOOKUPS:
            return first.inner
        case name if name in _CHOICES:
            return _largest(sizes[-2:])
        case "_+_":
            return _largest(sizes)._replace(length=first.length + sizes[1].length)
        case "lists.range":
            given = call.parts[0].value
            return _Size(given if isinstance(given, int) else _ENDLESS, _ONE)
        case "replace":
            is_known = isinstance(call.parts[1].value, str)
            return _Size(first.length + (first.length // (sizes[1].length if is_known else 1)) * (sizes[2].length - 1))
        case "split" | "findAll":
            return _Size(first.length, first)
        case "join":
            return _Size(first.weight + first.length * sum(each.length for each in sizes[1:]))
        case "flatten":
            depth = call.parts[1].value if len(sizes) == 2 else 1
            return _flattened(first, depth if isinstance(depth, int) else _ENDLESS)
        case "format":
            return _Size(first.length + _LONGEST_FIGURE * sizes[1].length + _NUMERAL * sizes[1].weight)
        case "strings.quote":
            return _Size(2 * first.length + 2)
        case "string":
            return _Size(max(first.length, _NUMERAL))
        case "cel.@mapInsert":
            added = _Size(1, sizes[2], sizes[1]) if len(sizes) == 3 else sizes[1]
            return _largest([first, added])._replace(length=first.length + added.length)
    return first


def _flattened(size: _Size, depth: int) -> _Size:
    if depth and size.item and size.item.item:
        return _flattened(_Size(size.length * size.item.length, size.item.item), depth - 1)
    return size


def _price(call: Node, sizes: list[_Size]) -> int:
    first, second, *_ = (*sizes, _ONE, _ONE)
    match call.name:
        case name if name in _FLAT or (name in _LOOKUPS | _CHOICES and name not in ("min", "max")):
            work = 1
        case name if name in _COMPARISONS:
            work = min(first.weight, second.weight) // 10
        case "@in":
            is_map = call.parts[1].type == "map"
            work = 1 if is_map else second.length * max(1, min(first.weight, second.inner.weight) // 100)
        case "contains":
            work = first.length * second.length // 100
        case "matches" | "find" | "findAll":
            work = first.length * second.length // 40
        case "sets.contains" | "sets.intersects" | "sets.equivalent":
            work = first.length * second.length * max(1, min(first.inner.weight, second.inner.weight) // 100)
        case name if name in _QUADRATIC:
            work = first.length**2 * max(1, first.inner.weight // 100)
        case "lists.range" | "flatten":
            work = _result(call, sizes).length
        case "_+_":
            work = (first.length + second.length) // 10
        case "replace" | "join" | "format":
            work = _result(call, sizes).length // 10
        case "cel.@mapInsert":
            work = second.length if len(sizes) == 2 else 1
        case _:
            work = max(first.weight // 10, first.length if first.item else 0) + second.weight // 10
    return max(1, work)
