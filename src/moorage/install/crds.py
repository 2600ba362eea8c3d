"""Moorage's own CRDs. Their schemas come from the types that read the objects, so the two cannot drift apart."""

from collections.abc import Sequence

from moorage.api.bundle import API_VERSION, GROUP, BundleSpec
from moorage.api.selectors import LabelSelectorRequirement
from moorage.fleet.formats.native import ClusterSpec, PlacementPolicySpec, ReplicaBounds, SpreadSpec
from moorage.fleet.formats.status import ClusterStatus, PlacementSpec, PlacementStatus
from moorage.install.schemas import Schema, schema_of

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
    },
}
_VALIDATIONS = {
    type_: {"x-kubernetes-validations": [{"rule": rule, "message": message} for message, rule in rules.items()]}
    for type_, rules in _RULES.items()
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
    properties = {name: schema_of(type_, _VALIDATIONS) for name, type_ in parts.items()}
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
