"""Files of kinds, which say what pods a custom resource makes."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, cast

import msgspec

from moorage.api import mapping
from moorage.api.decoding import convert, convert_strictly
from moorage.api.documents import Body
from moorage.api.errors import InputError
from moorage.api.kinds import group_of
from moorage.api.meta import Model
from moorage.api.suggestions import closest, did_you_mean
from moorage.api.taught import NAMES, POD, Lesson, PodSet, Taught
from moorage.manifests.causes import describe
from moorage.manifests.documents import read_documents, to_plain
from moorage.manifests.spelling import SpellingCheck
from moorage.workloads.kinds import find_type

_SYNTAX = {
    "apiVersion": (re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)+/[a-z0-9]+"), "example.com/v1"),
    "kind": (re.compile(r"[A-Za-z][A-Za-z0-9-]*"), "Database"),
}
_POD_SET_FIELDS = tuple(each.encode_name for each in msgspec.structs.fields(PodSet))
_SLIP = 0.87
"""Stricter than elsewhere, since the kind's other fields are unknown: `walStorage` is no slip for `storage`."""


class _Entry(Model, frozen=True):
    api_version: str
    kind: str
    pod_sets: list[Body]
    plural: str = ""
    requires: list[str] | str = []


def read_kinds(paths: Iterable[str | os.PathLike[str]]) -> dict[tuple[str, str], type[Taught]]:
    """By apiVersion and kind. Raises InputError."""
    kinds: dict[tuple[str, str], type[Taught]] = {}
    for path in dict.fromkeys(os.fspath(each) for each in paths):
        documents = [(location, each) for location, each in read_documents(path) if each is not None]
        if not documents:
            raise InputError(f"{path}: there are no kinds in it")
        for location, document in documents:
            name = document.get("kind") if isinstance(document, dict) else None
            try:
                kind = _taught(msgspec.json.encode(document), location)
                if earlier := kinds.get((kind.api_version, kind.kind)):
                    raise InputError(f"kind: it is described already, at {earlier.lesson.location}")
            except (InputError, mapping.MappingError) as error:
                raise InputError(f"{location}: {f'{name}: ' if isinstance(name, str) else ''}{error}") from None
            kinds[kind.api_version, kind.kind] = kind
    return kinds


def misspellings(pod_sets: Iterable[Any]) -> Iterator[str]:
    """Of the fields that were meant to affect placement."""
    check = SpellingCheck(PodSet)
    yield from dict.fromkeys(mistake for each in pod_sets for mistake in check.mistakes(msgspec.json.encode(each)))


def near_misses(obj: Taught) -> Iterator[str]:
    """The fields that its lesson does not read, and that look like one which it sought in vain."""
    sources = dict.fromkeys(each.source for each in obj.derived.reads if each.source[0] == "spec")
    sought = {source[:length] for source in sources for length in range(2, len(source) + 1)}
    for *parent, key in sorted(sought, key=mapping.dotted):
        value: Any = obj.spec
        for step in parent[1:]:
            value = value[step] if isinstance(step, int) and isinstance(value, list) else _field(value, step)
        if isinstance(value, dict) and isinstance(key, str) and key not in value:
            unread = tuple(each for each in value if (*parent, each) not in sought)
            if slip := closest(key, unread, _SLIP):
                yield f"{mapping.dotted((*parent, slip))}: not read; did you mean {key}?"


def _field(value: Any, key: str | int) -> Any:
    return value.get(key) if isinstance(value, dict) else None


@lru_cache(maxsize=256)
def _taught(json: bytes, location: str) -> type[Taught]:
    """The same words give the same type, so that a fleet's members and its hub can compare their objects."""
    document = to_plain(json)
    if not isinstance(document, dict):
        raise InputError("expected a map with apiVersion, kind and podSets; put `---` between two kinds")
    if "metadata" in document and "podSets" not in document:
        raise InputError("podSets: missing; this looks like a manifest, which goes with -f")
    entry = convert_strictly(document, _Entry)
    for field, (syntax, example) in _SYNTAX.items():
        if not syntax.fullmatch(document[field]):
            raise InputError(f"{field}: expected a custom resource's, such as {example}; got {document[field]!r}")
    if find_type(entry.api_version, entry.kind) or group_of(entry.api_version) == "moorage.dev":
        raise InputError("kind: Moorage knows it already")
    if not entry.pod_sets:
        raise InputError("podSets: there must be at least one")
    pod_sets = [_checked(each, f"podSets[{index}]") for index, each in enumerate(document["podSets"])]
    lesson = Lesson(
        location,
        mapping.parse(pod_sets, ("podSets",), NAMES),
        mapping.conditions(entry.requires, ("requires",), NAMES),
    )
    _check_constants(pod_sets)
    plural = entry.plural or re.sub("(?<=[^aeiou])y$", "ie", re.sub("(s|x|ch|sh)$", r"\1e", entry.kind.lower())) + "s"
    where = {"api_version": entry.api_version, "kind": entry.kind, "plural": plural, "lesson": lesson}
    return cast(type[Taught], msgspec.defstruct(entry.kind, [], bases=(Taught,), namespace=where, frozen=True))


def _check_constants(pod_sets: list[Body]) -> None:
    """A wrong value that depends on no object is the file's fault, so it is found without one."""
    for index, each in enumerate(pod_sets):
        given = {"selector": {"any": "label"}, "count": 1} | (mapping.constants(each) or {})
        try:
            convert(given, PodSet)
        except msgspec.ValidationError as error:
            if "missing required field" not in str(error):
                cause = describe(error, msgspec.json.encode(given), PodSet)
                raise InputError(f"podSets[{index}].{cause}") from None


def _checked(pod_set: Body | None, path: str) -> Body:
    """An omitted count is spelt out, so that only one whose reference finds nothing is missing later."""
    given = mapping.outline(pod_set)
    if pod_set is None or not isinstance(given, dict) or "$then" in pod_set:
        raise InputError(f"{path}: expected a pod set")
    for key in given.keys() - _POD_SET_FIELDS:
        hint = did_you_mean(key, _POD_SET_FIELDS) or f" (the fields are {', '.join(_POD_SET_FIELDS)})"
        raise InputError(f"{path}.{key}: unknown field{hint}")
    if "selector" not in given:
        raise InputError(f"{path}.selector: missing; give labels by which its running pods are known")
    if "template" not in given and "resources" not in given:
        raise InputError(f"{path}: give a template, or resources")
    for mistake in misspellings([given]):
        raise InputError(f"{path}.{mistake.replace(', ignored', '')}")
    for field in ("count", "firstOrdinal"):
        if isinstance(text := pod_set.get(field), str) and "$(" not in text:
            raise InputError(f"{path}.{field}: expected a number, or a reference such as $(spec.size); got {text!r}")
    claims = pod_set.get("claims")
    for index, claim in enumerate(claims if isinstance(claims, list) else ()):
        if isinstance(claim, dict) and "name" in claim and POD not in str(claim["name"]):
            raise InputError(f"{path}.claims[{index}].name: it must hold {POD}, since each pod has its own")
    return pod_set if "count" in given else pod_set | {"count": 1}
