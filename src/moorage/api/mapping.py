"""Plain JSON with references to an object's fields in it, as a file of kinds writes its pod sets.

`parse` checks it once and gives an `Expression`, which a `Reading` of each object turns into plain JSON. A reference
to an absent field gives None, and that leaves out the field or the item that holds it.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import msgspec

from moorage.api.documents import Body
from moorage.api.suggestions import did_you_mean

Path = tuple[str | int, ...]
Expression = Callable[["Reading"], Any]

_OPERATORS = ("$base", "$else", "$for", "$then", "$when")
_TEXT = r'"(?:[^"\\]|\\.)*"'
_REFERENCE = re.compile(rf'\$\(((?:{_TEXT}|[^()"])*)\)')
_CHOICE = re.compile(rf'((?:{_TEXT}|[^|"])*)(\||$)')
_PATH = re.compile(rf"[A-Za-z_]\w*(?:\.[\w-]+|\[{_TEXT}\])*")
_STEP = re.compile(rf"({_TEXT})|([\w-]+)")
_COMPARISON = re.compile(r"(.*?)(==|!=)(.*)", re.DOTALL)
_LOOP = re.compile(r"\s*([A-Za-z_]\w*)\s+in\s(.*)", re.DOTALL)
_MAPS_OF_TEXT = frozenset({"annotations", "labels", "matchLabels", "nodeSelector", "selector"})
_MOST_TURNS = 10_000


class MappingError(ValueError):
    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}")
        self.field, self.cause = field, cause


class Read(NamedTuple):
    source: Path
    place: tuple[str, ...] | None
    """The keys under which it stands in the result. None if it only decided something, or became part of a text."""
    value: Any


class Reading:
    """Of one object. It notes which of its fields were read."""

    def __init__(self, fields: Body, constants: Mapping[str, Any]) -> None:
        self.reads: list[Read] = []
        self.turns = 0
        self.names: dict[str, tuple[Path, Any]] = {name: ((name,), value) for name, value in fields.items()}
        """Each with where the object has it, if it does."""
        self.names |= {name: ((), value) for name, value in constants.items()}

    def look_up(self, steps: list[str], place: tuple[str, ...] | None) -> Any:
        source, value = self.names[steps[0]]
        for step in steps[1:]:
            value = value.get(step) if isinstance(value, dict) else None
        if source:
            self.reads.append(Read((*source, *steps[1:]), place, value))
        return value


def dotted(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def parse(given: Any, path: Path, names: Collection[str]) -> Expression:
    """`names` are those with which a reference may begin. Raises MappingError, as the expression may too."""
    if isinstance(given, str):
        return _text(given, path, names)
    if isinstance(given, list):
        items = [parse(each, (*path, index), names) for index, each in enumerate(given)]
        return lambda reading: _spliced([each(reading) for each in items])
    return _map(given, path, names) if isinstance(given, dict) else lambda _: given


def outline(given: Any) -> Any:
    """Only the keys that it spells out, so that they can be checked without an object."""
    if isinstance(given, list):
        return _spliced([outline(each) for each in given])
    if not isinstance(given, dict):
        return None
    if "$then" in given:
        return outline(given["$then"]) or outline(given.get("$else"))
    own = {key: outline(value) for key, value in given.items() if key not in _OPERATORS and value is not None}
    base = outline(given.get("$base"))
    return base | own if isinstance(base, dict) else own


def constants(given: Any) -> Any:
    """The part that is the same for every object, or None."""
    if isinstance(given, list):
        return [value for each in given if (value := constants(each)) is not None]
    if not isinstance(given, dict):
        return None if isinstance(given, str) and "$(" in given else given
    kept = {
        key: value for key, each in given.items() if key not in _OPERATORS and (value := constants(each)) is not None
    }
    return kept if kept or not given else None


def laid_over(base: Any, top: Any) -> Any:
    """Maps are merged, and any other value is replaced."""
    if not (isinstance(base, dict) and isinstance(top, dict)):
        return base if top is None else top
    return base | {key: laid_over(base.get(key), value) for key, value in top.items()}


def conditions(given: Any, path: Path, names: Collection[str]) -> list[tuple[str, Expression]]:
    """From one or a list of them, each with its text."""
    listed = given if isinstance(given, list) else [given]
    return [(each, _condition(each, path, names)) for each in listed]


def _condition(given: Any, path: Path, names: Collection[str]) -> Expression:
    if not isinstance(given, str):
        raise MappingError(dotted(path), 'expected a condition, such as spec.mode == "fast"')
    if not (match := _COMPARISON.fullmatch(given)):
        field = _choices(given, path, names, None)
        return lambda reading: (value := field(reading)) is not None and value is not False
    left, right = (_choices(match[side], path, names, None) for side in (1, 3))
    return lambda reading: (left(reading) == right(reading)) == (match[2] == "==")


def _spliced(values: list[Any]) -> list[Any]:
    return [each for value in values for each in (value if isinstance(value, list) else [value]) if each is not None]


def _map(given: Body, path: Path, names: Collection[str]) -> Expression:
    for key in given:
        if key.startswith("$") and key not in _OPERATORS:
            raise MappingError(dotted((*path, key)), f"unknown operator{did_you_mean(key, _OPERATORS)}")
    if "$for" in given:
        return _loop(given, path, names)
    fields = {key: parse(value, (*path, key), names) for key, value in given.items() if key != "$when"}
    base, then, otherwise = (fields.pop(key, lambda _: None) for key in ("$base", "$then", "$else"))
    if "$then" in given and (fields or "$base" in given):
        raise MappingError(dotted((*path, "$then")), "it gives the whole value, so no field may stand beside it")
    if "$else" in given and "$when" not in given:
        raise MappingError(dotted((*path, "$else")), "there is no $when beside it")
    tests = conditions(given.get("$when", []), (*path, "$when"), names)

    def evaluate(reading: Reading) -> Any:
        if not all(test(reading) for _, test in tests):
            return otherwise(reading)
        if "$then" in given:
            return then(reading)
        if not isinstance(start := base(reading), dict | None):
            return start  # Its type is then refused, with the field that it came from.
        kept = {key: value for key, value in (start or {}).items() if given.get(key, True) is not None}
        own = {key: value for key, field in fields.items() if (value := field(reading)) is not None}
        # An empty selector means something, so a map that only absent fields have left empty is absent itself.
        return laid_over(kept, own) if own or start is not None or not given else None

    return evaluate


def _loop(given: Body, path: Path, names: Collection[str]) -> Expression:
    where = (*path, "$for")
    if not isinstance(given["$for"], str) or not (match := _LOOP.fullmatch(given["$for"])):
        raise MappingError(dotted(where), "expected NAME in PATH, such as pool in spec.pools")
    if not isinstance(path[-1], int):
        raise MappingError(dotted(where), "only an item of a list can be repeated")
    name, over = match[1], _choices(match[2], where, names, None)
    body = _map({key: value for key, value in given.items() if key != "$for"}, path, {*names, name})

    def evaluate(reading: Reading) -> list[Any]:
        outer, before, value, results = reading.names, len(reading.reads), over(reading), []
        source = reading.reads[-1].source if len(reading.reads) > before else ()
        items = range(value) if type(value) is int and value >= 0 else [] if value is None else value
        if not isinstance(items, list | range):
            raise MappingError(match[2].strip(), "expected a list or a count")
        reading.turns += len(items[: _MOST_TURNS + 1])
        if reading.turns > _MOST_TURNS:
            raise MappingError(match[2].strip(), f"the limit is {_MOST_TURNS:,}")
        for index, item in enumerate(items):
            reading.names = outer | {name: ((*source, index) if source and items is value else (), item)}
            results.append(body(reading))
        reading.names = outer
        return _spliced(results)

    return evaluate


def _text(given: str, path: Path, names: Collection[str]) -> Expression:
    if whole := _REFERENCE.fullmatch(given):
        place = tuple(key for key in path if isinstance(key, str) and key not in _OPERATORS)
        field = _choices(whole[1], path, names, place)
        if _MAPS_OF_TEXT.isdisjoint(place[-2:-1]):
            return field
        return lambda reading: str(value) if type(value := field(reading)) is int else value
    pieces = _REFERENCE.split(given)
    if any("$(" in each for each in pieces[::2]):
        raise MappingError(dotted(path), f"a $( is not closed in {given!r}")
    parts = {each: _choices(each, path, names, None) for each in pieces[1::2]}

    def spelt(reference: str, reading: Reading) -> str:
        if type(value := parts[reference](reading)) not in (str, int):
            raise MappingError(reference, "missing" if value is None else "expected text or a whole number")
        return str(value)

    return lambda reading: _REFERENCE.sub(lambda match: spelt(match[1], reading), given)


def _choices(given: str, path: Path, names: Collection[str], place: tuple[str, ...] | None) -> Expression:
    """Such as `spec.size | 1`, of which the first that is neither absent nor empty text counts."""
    options, position, goes_on = [], 0, True
    while goes_on:
        if not (match := _CHOICE.match(given, position)):
            raise MappingError(dotted(path), f"a quote is not closed in {given!r}")
        options.append(_option(match[1].strip(), path, names, place))
        position, goes_on = match.end(), bool(match[2])
    return lambda reading: next((value for each in options if (value := each(reading)) not in (None, "")), None)


def _option(given: str, path: Path, names: Collection[str], place: tuple[str, ...] | None) -> Expression:
    try:
        if not _PATH.fullmatch(given) or given in ("true", "false", "null"):
            constant = msgspec.json.decode(given)
            return lambda _: constant
        steps = [word or msgspec.json.decode(text) for text, word in _STEP.findall(given)]
    except ValueError:
        raise MappingError(dotted(path), f"{given!r} is neither a path such as spec.size nor a value in JSON") from None
    if steps[0] not in names:
        advice = f"a path begins with {' or '.join(sorted(names))}, and a text needs double quotes"
        raise MappingError(dotted(path), f"{steps[0]!r} is not known: {advice}")
    return lambda reading: reading.look_up(steps, place)
