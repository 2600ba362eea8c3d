"""Device classes, and whether their selectors and a request's accept a sort of device."""

from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from moorage.api.devices import CLASS_RESOURCE_PREFIX, DeviceClass, DeviceSelector
from moorage.devices.model import Claim, Option, SelectorFailure, Sort
from moorage.state.cache import BoundedCache
from moorage.state.devices import cards
from moorage.state.devices.claims import Spec

_USUAL_RESOURCES = {"gpu.nvidia.com": "nvidia.com/gpu"}
"""An API server before 1.36 drops a class's `extendedResourceName`."""


class Sight(NamedTuple):
    """What some claims can tell of the attributes that are texts."""

    literals: set[str]
    """A text that is none of these is like any other to them, unless its attribute is `examined`."""
    examined: set[str]
    """Without their domains."""


class Classes:
    def __init__(self) -> None:
        self.by_name: dict[str, DeviceClass] = {}
        self.by_resource: dict[str, str] = {}
        """The class that provides each extended resource."""
        self._verdicts: BoundedCache[str, WeakKeyDictionary[Sort, bool | str]] = BoundedCache(1024)

    def put(self, source: DeviceClass, *, present: bool) -> bool:
        """Returns whether anything changed. Half of a class might select the wrong devices, so it counts as none."""
        before = self.by_name.pop(source.key, None)
        if present := present and not source.unreadable:
            self.by_name[source.key] = source
        self.by_resource = {CLASS_RESOURCE_PREFIX + name: name for name in self.by_name}
        for each in sorted(sorted(self.by_name.values(), key=lambda each: each.key, reverse=True), key=_age):
            if each.spec.extended_resource_name:
                self.by_resource[each.spec.extended_resource_name] = each.key
        return (before.spec if before else None) != (source.spec if present else None)

    def resource_of(self, name: str) -> str:
        """The resource for which people take a class's devices, if there is one."""
        known = self.by_name.get(name)
        return (known.spec.extended_resource_name if known else "") or _USUAL_RESOURCES.get(name, "")

    def missing(self, specs: Iterable[Spec]) -> str:
        """In upstream's words, why these claims cannot be allocated anywhere."""
        for spec in specs:
            for request in spec.devices.requests:
                if not request.alternatives:
                    return f"request {request.name}: unknown request type"
                for name, wanted in request.alternatives:
                    if wanted.device_class_name not in self.by_name:
                        return f"request {name}: device class {wanted.device_class_name} does not exist"
                    if wanted.derived_attributes:
                        return f"request {name}: derivedAttributes are not supported by Moorage"
        return ""

    def matches(self, option: Option, sort: Sort) -> bool | SelectorFailure:
        if (of_cards := cards.matches(option, sort)) is not None:
            return of_cards
        if (device_class := self.by_name.get(option.device_class)) is None:
            return False
        of_class = [each.expression for each in device_class.spec.selectors]
        for owner, expressions in ((option.device_class, of_class), ("", option.selectors)):
            for number, expression in enumerate(expressions):
                if (verdict := self._evaluate(expression, sort)) is not True:
                    return verdict is not False and SelectorFailure(f"selector #{number}: {verdict}", owner)
        return True

    def attributes_read(self) -> set[str] | None:
        return _read_by(one for each in self.by_name.values() for one in each.spec.selectors)

    def sight_of(self, claims: Iterable[Claim]) -> Sight | None:
        """None if they might examine any attribute."""
        from moorage.devices.selectors import comparisons_of

        sight, expressions = Sight(set(), set()), list[str]()
        for claim in claims:
            sight.examined.update(each.attribute.rpartition("/")[2] for each in claim.constraints)
            for option in (each for request in claim.requests for each in request.options):
                if option.device_class not in cards.CLASSES.values() and option.device_class in self.by_name:
                    expressions += (each.expression for each in self.by_name[option.device_class].spec.selectors)
                    expressions += option.selectors
        for literals, examined in map(comparisons_of, expressions):
            if examined is None:
                return None
            sight.literals.update(literals)
            sight.examined.update(examined)
        return sight

    def _evaluate(self, expression: str, sort: Sort) -> bool | str:
        """Once for each sort. A string says why it failed."""
        known = self._verdicts.get(expression)
        if known is None:
            known = self._verdicts.keep(expression, WeakKeyDictionary())
        if (verdict := known.get(sort)) is None:
            from moorage.devices.selectors import evaluate

            verdict = known[sort] = evaluate(expression, sort)
        return verdict


def attributes_read_by(spec: Spec) -> set[str] | None:
    """Their names have no domains, and None stands for all."""
    wanted = [each for request in spec.devices.requests for _, each in request.alternatives]
    in_cel = [each for each in wanted if each.device_class_name not in cards.CLASSES.values()]
    names = _read_by(one for each in in_cel for one in each.selectors)
    compared = [each.match_attribute or each.distinct_attribute for each in spec.devices.constraints]
    return None if names is None else names.union(each.rpartition("/")[2] for each in compared)


def _read_by(selectors: Iterable[DeviceSelector]) -> set[str] | None:
    names = set[str]()
    for each in selectors:
        from moorage.devices.selectors import names_read_by

        if (read := names_read_by(each.expression)) is None:
            return None
        names |= read
    return names


def _age(each: DeviceClass) -> float:
    """Of two classes for one resource the newer counts, and then the first by name."""
    created = each.metadata.creation_timestamp
    return created.timestamp() if created else float("inf")
