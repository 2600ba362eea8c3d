"""Moorage's own CRDs. Their schemas come from the types that read the objects, so the two cannot drift apart."""

import ast
import inspect
import itertools
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import inspect as types

from moorage.api.bundle import API_VERSION, GROUP, BundleSpec
from moorage.api.quantity import ResourceList
from moorage.api.selectors import LabelSelectorRequirement
from moorage.fleet.formats.canary import Condition
from moorage.fleet.formats.measured import Measured, Total
from moorage.fleet.formats.native import ClusterSpec, PlacementPolicySpec, ReplicaBounds, SpreadSpec
from moorage.fleet.formats.status import ClusterStatus, PlacementSpec, PlacementStatus

PLURALS = {
    "Cluster": "clusters",
    "PlacementPolicy": "placementpolicies",
    "Placement": "placements",
    "Bundle": "bundles",
}

_FEWEST = "(has(self.fewestClusters) && self.fewestClusters)"
# Each type's `__post_init__`, in CEL: its message, and what must hold.
_RULES: dict[type, dict[str, str]] = {
    LabelSelectorRequirement: {
        "operators In and NotIn need values, and the others take none": (
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
        ),
    },
    ReplicaBounds: {
        "maxReplicas is less than minReplicas": (
            "!has(self.maxReplicas) || !has(self.minReplicas) || self.maxReplicas >= self.minReplicas"
        ),
    },
    Condition: {
        "a condition needs min or max": "has(self.min) || has(self.max)",
        "max is less than min": "!has(self.min) || !has(self.max) || self.max >= self.min",
    },
    Total: {"maxReplicas is less than minReplicas": "!has(self.minReplicas) || self.maxReplicas >= self.minReplicas"},
    Measured: {
        "give demand or latency": "has(self.demand) || has(self.latency)",
        "total follows the measured demand, so give demand too": "!has(self.total) || has(self.demand)",
    },
    SpreadSpec: {
        "maxGroups is less than minGroups": (
            "!has(self.maxGroups) || !has(self.minGroups) || self.maxGroups >= self.minGroups"
        ),
        "give by or byLabel, not both": (
            "!has(self.byLabel) || self.byLabel == '' || !has(self.by) || self.by == 'cluster'"
        ),
    },
    PlacementPolicySpec: {
        "alpha is required with strategy Hybrid, and allowed only with it": (
            "(has(self.strategy) && self.strategy == 'Hybrid') == has(self.alpha)"
        ),
        "give only one of weights, fewestClusters and minimize": (
            f"[has(self.weights), {_FEWEST}, has(self.minimize)].filter(given, given).size() <= 1"
        ),
        "strategy Replicate divides nothing, so it takes no weights, fewestClusters or groups": (
            "!has(self.strategy) || self.strategy != 'Replicate'"
            f" || !(has(self.weights) || {_FEWEST} || has(self.groups) && size(self.groups) > 0)"
        ),
        "mirror needs a mesh to mirror traffic: Istio or GatewayAPI": (
            "!has(self.mirror) || has(self.mesh) && self.mesh in ['Istio', 'GatewayAPI']"
        ),
        "canary.steps.traffic needs a mesh to weigh traffic: Istio or GatewayAPI": (
            "!has(self.canary) || !has(self.canary.steps) || !self.canary.steps.exists(step, has(step.traffic))"
            " || has(self.mesh) && self.mesh in ['Istio', 'GatewayAPI']"
        ),
        "weights needs one that is above 0": "!has(self.weights) || self.weights.exists(key, self.weights[key] > 0.0)",
        "minimize needs one of cost, latency, slowness and risk above 0": "!has(self.minimize)"
        + "".join(
            f" || has(self.minimize.{term}) && self.minimize.{term} > 0.0"
            for term in ("cost", "latency", "slowness", "risk")
        ),
        "demand is required with slo.latencyMs and with minimize.latency": (
            "!(has(self.slo) && has(self.slo.latencyMs)"
            " || has(self.minimize) && has(self.minimize.latency) && self.minimize.latency > 0.0)"
            " || has(self.demand) && self.demand.exists(place, self.demand[place] > 0.0)"
        ),
        "demand is required with measured: it names the places, and holds until they are measured": (
            "!has(self.measured) || has(self.demand) && self.demand.exists(place, self.demand[place] > 0.0)"
        ),
        "strategy Replicate divides nothing, so it takes no measured.total": (
            "!has(self.strategy) || self.strategy != 'Replicate' || !has(self.measured) || !has(self.measured.total)"
        ),
    },
}
Schema = dict[str, Any]

_QUANTITY = {
    "x-kubernetes-int-or-string": True,
    "minimum": 0,
    "pattern": r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+|[KMGTPE]i|[numkMGTPE])?$",
}


def crds() -> list[Schema]:
    """Cluster, PlacementPolicy, Placement and Bundle."""
    message = _column("Message", ".status.message", wide=True)
    return [
        _crd(
            "Cluster",
            "A member of the fleet: where it is, what it costs, and how it is doing.",
            {"spec": ClusterSpec, "status": ClusterStatus},
            [
                _column("Health", ".status.health"),
                _column("Region", ".spec.region"),
                _column("Nodes", ".status.nodes", "integer"),
                _column("Free-CPU", ".status.resources.cpu.free"),
                _column("Free-Memory", ".status.resources.memory.free"),
                _column("Free-GPUs", r".status.resources.nvidia\.com/gpu.free"),
                message,
            ],
        ),
        _crd(
            "PlacementPolicy",
            "Which clusters some workloads of this namespace go to, and how their replicas are divided.",
            {"spec": PlacementPolicySpec},
            [_column("Strategy", ".spec.strategy")],
        ),
        _crd(
            "Placement",
            "Where one workload runs, and why. Moorage writes it.",
            {"spec": PlacementSpec, "status": PlacementStatus},
            [*(_column(each.title(), f".status.{each}") for each in ("shares", "ready", "reason")), message],
        ),
        _crd("Bundle", "Objects for the fleet to place, kept from running on the hub.", {"spec": BundleSpec}, []),
    ]


def _crd(kind: str, description: str, parts: dict[str, type], columns: Sequence[Schema]) -> Schema:
    properties = {name: _schema(types.type_info(type_)) for name, type_ in parts.items()}
    schema: Schema = {"type": "object", "description": description, "properties": properties}
    if "required" in properties["spec"]:
        schema["required"] = ["spec"]
    version = {
        "name": API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        # A Placement has none, so that one write records a decision whole.
        **({"subresources": {"status": {}}} if kind == "Cluster" else {}),
        "additionalPrinterColumns": [*columns, _column("Age", ".metadata.creationTimestamp", "date")],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURALS[kind]}.{GROUP}", "labels": {"app.kubernetes.io/name": "moorage"}},
        "spec": {
            "group": GROUP,
            "scope": "Cluster" if kind == "Cluster" else "Namespaced",
            "names": {"kind": kind, "plural": PLURALS[kind]},
            "versions": [version],
        },
    }


def _column(name: str, path: str, type_: str = "string", *, wide: bool = False) -> Schema:
    return {"name": name, "type": type_, "jsonPath": path, **({"priority": 1} if wide else {})}


def _schema(info: types.Type) -> Schema:
    """Defaults are left out: the server would write them into each object, which would then differ from its file."""
    match info:
        case types.StructType():
            return _struct_schema(info)
        case types.UnionType(types=(only, types.NoneType())):
            # The server drops a null, and an absent field reads as None.
            return _schema(only)
        case types.VarTupleType():
            return _given(
                type="array", items=_schema(info.item_type), minItems=info.min_length, maxItems=info.max_length
            )
        case types.DictType(value_type=types.AnyType()):
            return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        case types.DictType():
            return {"type": "object", "additionalProperties": _schema(info.value_type)}
        case types.BoolType():
            return {"type": "boolean"}
        case types.StrType():
            return _given(type="string", minLength=info.min_length, maxLength=info.max_length, pattern=info.pattern)
        case types.LiteralType(values=values) if all(isinstance(each, str) for each in values):
            return {"type": "string", "enum": list(values)}
        case types.DateTimeType():
            return {"type": "string", "format": "date-time"}
        case types.IntType() | types.FloatType():
            return _given(
                type="integer" if isinstance(info, types.IntType) else "number",
                minimum=info.ge if info.gt is None else info.gt,
                exclusiveMinimum=info.gt is not None or None,
                maximum=info.le if info.lt is None else info.lt,
                exclusiveMaximum=info.lt is not None or None,
            )
        case types.CustomType() if info.cls is ResourceList:
            return {"type": "object", "additionalProperties": dict(_QUANTITY)}
    raise TypeError(f"no structural schema for {info}")


def _struct_schema(info: types.StructType) -> Schema:
    said = _field_docstrings(info.cls)
    fields = {each.encode_name: _schema(each.type) | _given(description=said.get(each.name)) for each in info.fields}
    required = [each.encode_name for each in info.fields if each.required]
    schema = _given(type="object", description=_text(info.cls.__doc__), required=required or None, properties=fields)
    rules = [{"rule": rule, "message": message} for message, rule in _RULES.get(info.cls, {}).items()]
    return schema | {"x-kubernetes-validations": rules} if rules else schema


def _given(**fields: object) -> Schema:
    return {name: value for name, value in fields.items() if value is not None}


def _text(docstring: str | None) -> str | None:
    return " ".join(docstring.split()) if docstring else None


def _field_docstrings(struct: type) -> dict[str, str | None]:
    """Python keeps no string that follows a field, so they are read from the source."""
    said = {}
    for pair in itertools.pairwise(_class_bodies(inspect.getfile(struct)).get(struct.__name__, ())):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(docstring))):
                said[name] = _text(docstring)
    return said


@cache
def _class_bodies(path: str) -> dict[str, list[ast.stmt]]:
    module = ast.parse(Path(path).read_bytes())
    return {each.name: each.body for each in module.body if isinstance(each, ast.ClassDef)}
