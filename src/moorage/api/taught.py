"""Custom resources whose pods a file of kinds describes.

Each such kind is a subclass of `Taught` that carries its own lesson. Nothing is registered, so what one input has been
taught is unknown to any other.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec

from moorage.api.decoding import convert, located
from moorage.api.documents import Body, map_at
from moorage.api.mapping import Expression, MappingError, Read, Reading, dotted, laid_over
from moorage.api.meta import Count, Labels, Model, Object
from moorage.api.pod import PodTemplate, Resources
from moorage.api.storage import ClaimSpec

POD = "$(pod)"
"""Stands for the pod's name in that of its claim."""
NAMES = ("metadata", "spec", "status", "pod")
MAIN = "main"
"""The container of a pod set that gives only resources."""


class Claim(Model, frozen=True):
    name: str
    spec: ClaimSpec


class PodSet(Model, frozen=True):
    selector: Annotated[Labels, msgspec.Meta(min_length=1)]
    count: Count
    template: PodTemplate = PodTemplate()
    resources: Resources = Resources()
    name: str = ""
    first_ordinal: Count = 0
    claims: tuple[Claim, ...] = ()


class Lesson(NamedTuple):
    location: str
    pod_sets: Expression
    requirements: Sequence[tuple[str, Expression]]


class Derived(NamedTuple):
    """What its lesson makes of an object."""

    reads: list[Read]
    pod_sets: tuple[PodSet, ...] = ()
    plain: Sequence[Any] = ()
    """The pod sets with the fields that scheduling does not read."""
    fault: MappingError | None = None
    unmet: str = ""
    """A requirement of the lesson's."""


class Taught(Object, frozen=True, gc=True, dict=True):
    lesson: ClassVar[Lesson]

    spec: Body = {}
    status: Body = {}

    @cached_property
    def derived(self) -> Derived:
        meta = self.metadata
        metadata = {key: getattr(meta, key) for key in ("name", "namespace", "labels", "annotations")}
        reading = Reading({"metadata": metadata, "spec": self.spec, "status": self.status}, {"pod": POD})
        try:
            if unmet := next((text for text, holds in self.lesson.requirements if not holds(reading)), ""):
                return Derived(reading.reads, unmet=unmet)
            plain = list(map(_completed, self.lesson.pod_sets(reading)))
            return Derived(reading.reads, _typed(plain, reading.reads), plain)
        except MappingError as error:
            return Derived(reading.reads, fault=error)


TaughtKinds = Mapping[tuple[str, str], type[Taught]]
"""By apiVersion and kind. Another version may have other fields, so it stays unknown."""


def _completed(pod_set: Body) -> Body:
    """Its template gets the selector's labels and the resources, and one container of each name."""
    if not isinstance(pod_set, dict) or not isinstance(pod_set.get("template", {}), dict):
        return pod_set
    spec = dict(map_at(pod_set, "template", "spec"))
    for field in ("containers", "initContainers"):
        if isinstance(listed := spec.get(field), list) and all(isinstance(each, dict) for each in listed):
            by_name: dict[str, Body] = {}
            for each in listed:
                name = str(each.get("name", ""))
                by_name[name] = laid_over(by_name.get(name), each)
            spec[field] = list(by_name.values())
    if isinstance(containers := spec.get("containers", []), list) and ("resources" in pod_set or not containers):
        first = laid_over(containers[0] if containers else {"name": MAIN}, {"resources": pod_set.get("resources")})
        spec["containers"] = [first, *containers[1:]]
    added = {"template": {"metadata": {"labels": map_at(pod_set, "selector")}, "spec": spec}}
    return dict(laid_over(pod_set, added))


def _typed(plain: list[Body], reads: list[Read]) -> tuple[PodSet, ...]:
    if any("count" not in each for each in plain if isinstance(each, dict)):
        absent = (dotted(each.source) for each in reads if each.place == ("podSets", "count") and each.value is None)
        raise MappingError(next(absent, "count"), "missing, and the count has no default")
    try:
        return convert(plain, tuple[PodSet, ...])
    except msgspec.ValidationError as error:
        cause, field = located(error)
        place = ("podSets", *re.findall(r"[A-Za-z]\w*", field))
        sources = {dotted(each.source): None for each in reads if _may_have_filled(each, place)}
        origin = f", from {' or '.join(sources)}" if sources else ""
        raise MappingError(f"podSets{field}{origin}", cause.replace("`", "")) from None


def _may_have_filled(read: Read, place: tuple[str, ...]) -> bool:
    return read.value is not None and read.place is not None and read.place == place[: len(read.place)]
