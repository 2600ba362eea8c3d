"""One expression: checked, priced, rewritten for the runtime, and run on a device."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from enum import Enum, auto

from cel_expr_python import cel

from moorage.devices.cel import cost, library
from moorage.devices.cel.environment import PREFIX, checking, running
from moorage.devices.cel.syntax import TRUE, Form, Node, read_checked, text_constant, write_parsed
from moorage.devices.model import Attribute, Sort, Version

_LONGEST = 10 * 1024
_FIELDS = ("driver", "attributes", "capacity", "allowMultipleAllocations")
_PRIMITIVES = frozenset({"bool", "int", "uint", "double", "string", "bytes"})
_LOOKUPS = ("_[_]", "_[?_]", "_?._")
_HAS_FIELD = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\bhas\s*\(\s*device\s*\.\s*(\w+)\s*\)""")
_STATUS = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$")
# The runtime's errors, in the words of the one that Kubernetes uses.
_WORDING = {
    r"Key not found in map ?: ?\"?(.*?)\"?": r"no such key: \1",
    r"No matching overloads found.*": library.NO_OVERLOAD,
    r"divide by zero": "division by zero",
    r"Index error: index=(-?\d+).*": r"index out of bounds: \1",
    r"invalid regular expression: (.*)": r"error parsing regexp: \1",
    r"Applying SELECT to non-message type": "no such key",
    r"Iteration budget exceeded": "operation cancelled: actual cost limit exceeded",
}


class _Level(Enum):
    """The parts of a device that hold more than one value."""

    DEVICE = auto()
    DOMAINS = auto()
    NAMES = auto()


class Program:
    """Raises ValueError, both for an expression that the API server would refuse and for one that fails on a device."""

    def __init__(self, expression: str) -> None:
        tree = _checked(expression)
        self._names: set[str] = set()
        self._reads_all = False
        self._literals: set[str] = set()
        self._open_reads: list[tuple[Node, str]] = []
        rewritten, _ = self._rewrite(tree, {"device": _Level.DEVICE})
        if cost.worst_cost(tree) > cost.LIMIT:
            raise ValueError("too complex, exceeds cost limit")
        try:
            self._runnable = running().deserialize(write_parsed(rewritten))
        except RuntimeError as error:
            raise ValueError(_complaint(error)) from None
        self.names = None if self._reads_all else frozenset(self._names)
        """The attributes and capacities that it can read, without their domains. None stands for all."""
        self.literals = frozenset(self._literals)
        """The texts with which it compares an attribute for equality."""
        self.examined = None if self._reads_all else frozenset(name for _, name in self._open_reads)
        """Those of `names` with whose values it does anything else."""

    def accepts(self, sort: Sort) -> bool:
        try:
            result = self._runnable.eval(data={"device": self._device(sort)})
        except RuntimeError as error:
            raise ValueError(_reworded(str(error))) from None
        if result.type() == cel.Type.BOOL:
            return bool(result.value())
        if result.type() == cel.Type.ERROR:
            raise ValueError(_reworded(str(result.value())))
        raise ValueError(f"CEL result of type {result.type().name().lower()} could not be converted to bool")

    def _device(self, sort: Sort) -> dict[str, object]:
        attributes: dict[str, dict[str, object]] = {}
        capacity: dict[str, dict[str, object]] = {}
        for full_name, attribute in sort.attributes.items():
            domain, _, name = full_name.rpartition("/")
            if self.names is None or name in self.names:
                attributes.setdefault(domain, {})[name] = _plain(attribute)
        for each in sort.capacity:
            domain, _, name = each.name.rpartition("/")
            capacity.setdefault(domain or sort.driver, {})[name] = library.quantity_of(each.value)
        return dict(zip(_FIELDS, (sort.driver, attributes, capacity, sort.shared), strict=True))

    def _rewrite(self, node: Node, scope: Mapping[str, _Level | None]) -> tuple[Node, _Level | None]:
        """The node for the runtime, and the part of the device that it stands for. Notes what is read."""
        rewritten, level = self._replacement(node, scope)
        rewritten.type = "device" if level is _Level.DEVICE else node.type
        return rewritten, level

    def _replacement(self, node: Node, scope: Mapping[str, _Level | None]) -> tuple[Node, _Level | None]:
        if node.form is Form.NAME:
            variable, _, field = node.name.partition(".")
            if variable == "device" and field:
                return self._look_up(Node(Form.SELECT, field, [Node(Form.NAME, variable)]), scope[variable], field)
            return node, scope.get(node.name)  # Not a copy: the price depends on which names are the device.
        if node.form is Form.LOOP:
            return self._rewrite_loop(node, scope), None
        rewritten = [self._rewrite(each, scope) for each in node.parts]
        node, levels = replace(node, parts=[each for each, _ in rewritten]), [level for _, level in rewritten]
        if node.form is Form.SELECT:
            return self._look_up(node, levels[0], node.name)
        if node.form is Form.CALL and node.name in _LOOKUPS and not levels[1]:
            return self._look_up(node, levels[0], node.parts[1].value)
        if node.name == "@in" and levels == [None, _Level.NAMES] and isinstance(node.parts[0].value, str):
            self._names.add(node.parts[0].value)
        elif any(levels):
            self._reads_all = True
        if node.form is not Form.CALL:
            return node, None
        self._note_comparison(node)
        return _plain_call(node), None

    def _note_comparison(self, call: Node) -> None:
        if call.name in ("_==_", "_!=_"):
            sides = [(one, [other]) for one, other in (call.parts, call.parts[::-1])]
        elif call.name == "@in" and call.parts[1].form is Form.LIST:
            sides = [(call.parts[0], call.parts[1].parts)]
        else:
            return
        for read, others in sides:
            texts = [each.value for each in others if isinstance(each.value, str)]
            if len(texts) == len(others) and any(each is read for each, _ in self._open_reads):
                self._open_reads = [each for each in self._open_reads if each[0] is not read]
                self._literals.update(texts)

    def _rewrite_loop(self, node: Node, scope: Mapping[str, _Level | None]) -> Node:
        (over, level), (start, bound) = (self._rewrite(each, scope) for each in node.parts[:2])
        inside: dict[str, _Level | None] = {**scope, **dict.fromkeys(node.variables), node.variables[0]: bound}
        rest = [self._rewrite(each, inside) for each in node.parts[2:4]]
        result, result_level = self._rewrite(node.parts[4], {**scope, node.variables[0]: bound})
        self._reads_all |= bool(level or result_level)
        return replace(node, parts=[over, start, *(each for each, _ in rest), result])

    def _look_up(self, node: Node, level: _Level | None, key: object) -> tuple[Node, _Level | None]:
        is_optional = node.form is Form.CALL and node.name != "_[_]"
        if level is _Level.DEVICE:
            if key not in _FIELDS:
                raise ValueError(f"compilation failed: undefined field {key!r}; a device has {', '.join(_FIELDS)}")
            self._reads_all |= is_optional
            return node, _Level.DOMAINS if key in _FIELDS[1:3] and not (node.is_test or is_optional) else None
        if level is _Level.NAMES:
            self._reads_all |= not isinstance(key, str)
            self._names.add(str(key))
            if not node.is_test:
                self._open_reads.append((node, str(key)))
        if level is not _Level.DOMAINS:
            return node, None
        # Every domain exists, and one that the device knows nothing of is empty.
        found = replace(node, form=Form.CALL, name="_[?_]", parts=[node.parts[0], _key_of(node)], is_test=False)
        names = Node(Form.CALL, "orValue", [found, Node(Form.MAP)], is_member=True)
        if is_optional or node.is_test:
            self._reads_all = True
            return replace(TRUE) if node.is_test else Node(Form.CALL, "optional.of", [names]), None
        return names, _Level.NAMES


def _key_of(lookup: Node) -> Node:
    return text_constant(lookup.name) if lookup.form is Form.SELECT else lookup.parts[1]


def _checked(expression: str) -> Node:
    if len(expression.encode(errors="replace")) > _LONGEST:
        raise ValueError(f"may not be more than {_LONGEST} bytes")
    try:
        tree = read_checked(checking().compile(_HAS_FIELD.sub(_hidden, expression)).serialize())
    except (RuntimeError, TypeError) as error:
        raise ValueError(_complaint(error)) from None
    for fault in _faults_of_literals(tree):
        raise ValueError(f"compilation failed: {fault}")
    if tree.type not in ("bool", "dyn"):
        raise ValueError(f"must evaluate to bool or the unknown type, not {tree.type}")
    return tree


def _complaint(error: Exception) -> str:
    """On one line. The runtime follows each error with the source and a caret, and may give one error twice."""
    lines = (each for each in _STATUS.sub("", str(error)).splitlines() if not each.startswith(" | "))
    return f"compilation failed: {'; '.join(dict.fromkeys(lines))}"


def _hidden(match: re.Match[str]) -> str:
    """The checker takes `has(device.driver)` for the variable of that name, unless the device is hidden from it."""
    return f"has(dyn(device).{match[1]})" if match[1] in _FIELDS else match[0]


def _faults_of_literals(tree: Node) -> Iterator[str]:
    formatted = {id(each) for call in tree.walk() if call.name == "format" for each in call.walk()}
    for node in tree.walk():
        if node.form in (Form.LIST, Form.MAP) and id(node) not in formatted:
            for entries in (node.parts,) if node.form is Form.LIST else (node.parts[::2], node.parts[1::2]):
                types = list(dict.fromkeys(each.type for each in entries if each.type in _PRIMITIVES))
                if len(types) > 1:
                    yield f"expected type '{types[0]}' but found '{types[1]}'"
        if node.form is Form.MAP and node.name:
            yield f"messages such as {node.name} are not supported"
        if node.form is Form.CALL and node.name in ("matches", "find", "findAll"):
            try:
                library.pattern_of(pattern if isinstance(pattern := node.parts[1].value, str) else "")
            except ValueError as error:
                yield f"invalid {node.name} argument: {error}"


def _plain_call(call: Node) -> Node:
    if call.name in library.FUNCTIONS or call.name in library.HELPERS:
        computed = _library_call(call.name, *call.parts)
        if call.name in library.GIVE_OPTIONALS:
            return Node(Form.CALL, "optional.ofNonZeroValue", [computed])
        return Node(Form.CALL, "uint", [computed]) if call.type == "uint" else computed
    if call.name == "string" and call.parts[0].type in (library.IP, library.CIDR):
        return _library_call("text", *call.parts)
    if call.name == "_==_" and call.parts[0].type == "dyn" and call.parts[1].type in _PRIMITIVES:
        return replace(call, parts=[_library_call("notSemver", call.parts[0]), call.parts[1]])
    if call.name == "_==_" and call.parts[0].type == library.SEMVER:
        return replace(call, parts=[call.parts[0], _library_call("semverOnly", call.parts[1])])
    if call.name in ("optional.unwrap", "unwrapOpt"):
        return _present_values(call.parts[0])
    return call


def _present_values(optionals: Node) -> Node:
    found, each = Node(Form.NAME, "@found"), Node(Form.NAME, "@each")
    step = Node(Form.CALL, "_+_", [found, Node(Form.LIST, parts=[each], optional=(0,))])
    return Node(Form.LOOP, parts=[optionals, Node(Form.LIST), TRUE, step, found], variables=(found.name, each.name))


def _library_call(name: str, *arguments: Node) -> Node:
    return Node(Form.CALL, PREFIX + name, [Node(Form.LIST, parts=list(arguments))])


def _plain(attribute: Attribute) -> object:
    if isinstance(attribute, tuple):
        return [_plain(each) for each in attribute]
    return library.semver_of(attribute.text) if isinstance(attribute, Version) else attribute


def _reworded(message: str) -> str:
    message = _STATUS.sub("", message)
    for pattern, wording in _WORDING.items():
        if match := re.fullmatch(pattern, message, re.DOTALL):
            return match.expand(wording)
    return message
