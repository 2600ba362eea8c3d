"""Label selectors and node selectors: as written in objects and after kubectl's `-l`, and in a form for matching."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

import msgspec

from moorage.api.meta import Labels, Model
from moorage.api.names import is_label_value, is_qualified_name

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_BLANKS = " \t\r\n"
_GAP, _WORD = f"[{_BLANKS}]", f"[^{_BLANKS}!=<>(),]"
_REQUIREMENT = re.compile(
    rf"""{_GAP}*+(?:
        !{_GAP}*+(?P<absent>{_WORD}++)
      | (?P<key>{_WORD}++) (?:
            {_GAP}*+(?P<sign>==|=|!=|<|>){_GAP}*+(?P<value>{_WORD}*+)
          | {_GAP}++(?P<word>in|notin){_GAP}*+\((?P<values>[^()]*+)\)
        )?
    ){_GAP}*+(?:,(?!\Z)|\Z)""",
    re.VERBOSE,
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt", None: "Exists"}


def as_integer(text: str) -> int | None:
    """Read a label value as the Gt and Lt operators do."""
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


class Requirement(NamedTuple):
    key: str
    operator: str
    values: frozenset[str] = frozenset()

    def accepts(self, value: str | None) -> bool:
        """Judge the label's value, which is None when the label is absent."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        number, bound = as_integer(value or ""), as_integer(min(self.values))
        if number is None or bound is None:
            return False
        return number > bound if self.operator == "Gt" else number < bound

    def __str__(self) -> str:
        values = sorted(self.values)
        match self.operator, values:
            case "Exists", _:
                return self.key
            case "DoesNotExist", _:
                return f"!{self.key}"
            case operator, [value]:
                return self.key + {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[operator] + value
        return f"{self.key} {self.operator.lower()} ({','.join(values)})"


class Selector(frozenset[Requirement]):
    """Requirements that must all hold. The empty selector matches everything."""

    __slots__ = ()

    @classmethod
    def of_labels(cls, labels: Mapping[str, str]) -> "Selector":
        return cls(Requirement(key, "In", frozenset([value])) for key, value in labels.items())

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.accepts(labels.get(requirement.key)) for requirement in self)

    def __str__(self) -> str:
        return ",".join(sorted(map(str, self)))


EVERYTHING = Selector()
NOTHING = Selector([Requirement("", "In")])


class NodeSelectorRequirement(Model, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.operator in ("In", "NotIn") and not self.values:
            raise ValueError(f"operator {self.operator} needs values")
        if self.operator in ("Exists", "DoesNotExist") and self.values:
            raise ValueError(f"operator {self.operator} takes no values")
        if self.operator in ("Gt", "Lt") and len(self.values) != 1:
            raise ValueError(f"operator {self.operator} takes exactly one value")

    def compile(self) -> Requirement:
        return Requirement(self.key, self.operator, frozenset(self.values))


class LabelSelectorRequirement(NodeSelectorRequirement, frozen=True):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]


class LabelSelector(Model, frozen=True):
    match_labels: Labels = {}
    match_expressions: tuple[LabelSelectorRequirement, ...] = ()


def compile_selector(selector: LabelSelector | None) -> Selector:
    """An absent selector matches nothing, and an empty one everything."""
    if selector is None:
        return NOTHING
    expressions = (expression.compile() for expression in selector.match_expressions)
    return Selector(Selector.of_labels(selector.match_labels).union(expressions))


class NodeSelectorTerm(Model, frozen=True):
    match_expressions: tuple[NodeSelectorRequirement, ...] = ()
    match_fields: tuple[NodeSelectorRequirement, ...] = ()

    def __post_init__(self) -> None:
        for field in self.match_fields:
            if field.key != "metadata.name" or field.operator not in ("In", "NotIn") or len(field.values) != 1:
                raise ValueError("matchFields takes only metadata.name, with In or NotIn and one value")

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """Judge one node. An empty term matches nothing."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.compile().accepts(labels.get(each.key)) for each in self.match_expressions)
            and all(each.compile().accepts(name) for each in self.match_fields)
        )

    def __str__(self) -> str:
        return ",".join(str(each.compile()) for each in self.match_expressions + self.match_fields)


class NodeSelector(Model, frozen=True):
    """Terms of which one must hold. Hashable."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)

    def __str__(self) -> str:
        return " or ".join(map(str, self.node_selector_terms))


Weight = Annotated[int, msgspec.Meta(ge=1, le=100)]


class PreferredSchedulingTerm(Model, frozen=True):
    weight: Weight
    preference: NodeSelectorTerm = NodeSelectorTerm()


REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Model, frozen=True):
    required: NodeSelector | None = msgspec.field(default=None, name=REQUIRED)
    preferred: tuple[PreferredSchedulingTerm, ...] = msgspec.field(default=(), name=PREFERRED)


def parse_selector(text: str) -> Selector:
    """As kubectl's `-l` takes it. Raises ValueError. An empty text is refused, because it would select everything."""
    requirements, position = list[Requirement](), 0
    while position < len(text) or not requirements:
        if (found := _REQUIREMENT.match(text, position)) is None:
            raise ValueError(f"expected KEY, !KEY, KEY=VALUE, KEY!=VALUE or KEY in (A,B) at {text[position:]!r}")
        listed = found["values"].split(",") if found["word"] else [found["value"]] if found["sign"] else []
        operator = "DoesNotExist" if found["absent"] else _OPERATORS[found["sign"] or found["word"]]
        requirements.append(_checked(found["absent"] or found["key"], operator, listed))
        position = found.end()
    return Selector(requirements)


def _checked(key: str, operator: str, listed: list[str]) -> Requirement:
    """Negated, a key or value that no label can have would select everything."""
    if not is_qualified_name(key):
        raise ValueError(f"{key!r} cannot be a label's key")
    values = [each.strip(_BLANKS) for each in listed]
    for value in values:
        if not is_label_value(value):
            raise ValueError(f"{value!r} cannot be a label's value")
        if operator in ("Gt", "Lt") and as_integer(value) is None:
            raise ValueError(f"< and > need a whole number of 64 bits, not {value!r}")
    return Requirement(key, operator, frozenset(values))
