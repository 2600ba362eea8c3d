"""Karmada's OverridePolicy and ClusterOverridePolicy."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

import yaml

from moorage.api.documents import Body, Document, Warn, maps_in
from moorage.api.meta import Model
from moorage.fleet.formats.karmada import ClusterAffinity, ResourceSelector
from moorage.fleet.formats.model import Override
from moorage.fleet.formats.patches import patched, value_at

_Operator = Literal["add", "remove", "replace"]
_IMAGE = re.compile(r"(?:(?P<Registry>localhost|[^/]*[.:][^/]*)/)?(?P<Repository>[^:@]*)(?P<Tag>[:@].*)?", re.S)


class _Predicate(Model, frozen=True):
    path: str


class _ImageOverrider(Model, frozen=True):
    component: Literal["Registry", "Repository", "Tag"]
    operator: _Operator
    value: str = ""
    predicate: _Predicate | None = None

    def apply(self, body: Body) -> None:
        if self.predicate:
            _rewrite_text(body, self.predicate.path, self._changed)
            return
        for container in _containers(body):
            container["image"] = self._changed(container.get("image") or "")

    def _changed(self, image: str) -> str:
        match = _IMAGE.fullmatch(image)
        parts = match.groupdict("") if match else {}
        old = parts[self.component].removeprefix(":").removeprefix("@")
        new = parts[self.component] = {"add": old + self.value, "replace": self.value, "remove": ""}[self.operator]
        if self.component == "Tag" and new:
            parts["Tag"] = ("@" if new.startswith("sha256:") else ":") + new
        return "/".join(filter(None, (parts["Registry"], parts["Repository"]))) + parts["Tag"]


class _ListOverrider(Model, frozen=True):
    container_name: str
    operator: Literal["add", "remove"]
    value: tuple[str, ...] = ()

    def apply(self, body: Body, field: str) -> None:
        for container in _containers(body):
            if container.get("name") == self.container_name:
                old = container.get(field) or []
                container[field] = (
                    [*old, *self.value] if self.operator == "add" else [each for each in old if each not in self.value]
                )


class _MapOverrider(Model, frozen=True):
    operator: _Operator
    value: dict[str, str] = {}

    def apply(self, body: Body, field: str) -> None:
        entries = body["metadata"].get(field) or {}
        for key, value in self.value.items():
            if self.operator == "remove":
                entries.pop(key, None)
            elif self.operator == "add" or key in entries:
                entries[key] = value
        if entries:
            body["metadata"][field] = entries


class _InnerPatch(Model, frozen=True):
    sub_path: str
    operator: _Operator
    value: Any = None


class _FieldOverrider(Model, frozen=True):
    field_path: str
    json: tuple[_InnerPatch, ...] = ()
    yaml: tuple[_InnerPatch, ...] = ()

    def __post_init__(self) -> None:
        if self.json and self.yaml:
            raise ValueError("give json or yaml, not both")

    def apply(self, body: Body) -> None:
        if self.json or self.yaml:
            _rewrite_text(body, self.field_path, self._changed)

    def _changed(self, text: str) -> str:
        try:
            inner = json.loads(text) if self.json else yaml.safe_load(text)
        except (ValueError, yaml.YAMLError):
            raise ValueError(f"{self.field_path} does not hold {'JSON' if self.json else 'YAML'}") from None
        for each in self.json or self.yaml:
            inner = patched(inner, each.operator, each.sub_path, each.value)
        if self.json:
            return json.dumps(inner, separators=(",", ":"), ensure_ascii=False)
        return yaml.safe_dump(inner, allow_unicode=True, sort_keys=False)


class _Plaintext(Model, frozen=True):
    path: str
    operator: _Operator
    value: Any = None


class _Overriders(Model, frozen=True):
    image_overrider: tuple[_ImageOverrider, ...] = ()
    command_overrider: tuple[_ListOverrider, ...] = ()
    args_overrider: tuple[_ListOverrider, ...] = ()
    labels_overrider: tuple[_MapOverrider, ...] = ()
    annotations_overrider: tuple[_MapOverrider, ...] = ()
    field_overrider: tuple[_FieldOverrider, ...] = ()
    plaintext: tuple[_Plaintext, ...] = ()

    def apply(self, body: Body) -> Body:
        for image in self.image_overrider:
            image.apply(body)
        by_field: dict[str, tuple[_ListOverrider | _MapOverrider, ...]] = {
            "command": self.command_overrider,
            "args": self.args_overrider,
            "labels": self.labels_overrider,
            "annotations": self.annotations_overrider,
        }
        for field, overriders in by_field.items():
            for overrider in overriders:
                overrider.apply(body, field)
        for inner in self.field_overrider:
            inner.apply(body)
        for each in self.plaintext:
            body = patched(body, each.operator, each.path, each.value)
        return body


class _Rule(Model, frozen=True):
    target_cluster: ClusterAffinity = ClusterAffinity()
    overriders: _Overriders = _Overriders()

    def compile(self, origin: str) -> Override:
        sets_replicas = any(each.path == "/spec/replicas" for each in self.overriders.plaintext)
        return Override(origin, self.target_cluster.compile(), self.overriders.apply, sets_replicas)


class _OverrideSpec(_Rule, frozen=True):
    resource_selectors: tuple[ResourceSelector, ...] = ()
    override_rules: tuple[_Rule, ...] = ()

    def __post_init__(self) -> None:
        if self.override_rules and _Rule(self.target_cluster, self.overriders) != _Rule():
            raise ValueError("give overrideRules, or targetCluster and overriders, not both")


def _rewrite_text(body: Body, path: str, change: Callable[[str], str]) -> None:
    if not isinstance(text := value_at(body, path), str):
        raise ValueError(f"{path} does not hold text")
    patched(body, "replace", path, change(text))


def _containers(body: Body) -> Iterator[Body]:
    for each in list(maps_in(body.get("spec"))):
        if isinstance(containers := each.get("containers"), list):
            yield from (container for container in containers if isinstance(container, dict))


class OverridePolicy:
    def __init__(self, document: Document, warn: Warn) -> None:
        spec, self._ref = document.read("spec", _OverrideSpec, warn=warn), document.ref
        self._targets = [each.compile() for each in spec.resource_selectors]
        self.overrides = [rule.compile(document.origin) for rule in spec.override_rules or (spec,)]

    def turn(self, document: Document) -> tuple[bool, int, str] | None:
        """When it applies to the object: cluster-wide first, then the vaguer first, then by name. None for never."""
        specificity = max((target.specificity(document) for target in self._targets), default=0)
        if (self._targets and not specificity) or self._ref.namespace not in ("", document.ref.namespace):
            return None
        return bool(self._ref.namespace), specificity, self._ref.name
