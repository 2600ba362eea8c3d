"""Whole objects as plain JSON. The fleet copies objects to other clusters, so it may lose no field."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from moorage.api.decoding import convert_naming_fields, convert_strictly, unknown_fields
from moorage.api.errors import InputError
from moorage.api.kinds import group_of
from moorage.api.meta import Labels, Model, Object

T = TypeVar("T")
Body = dict[str, Any]
Warn = Callable[[str], None]
# A group and a kind, as a Ref begins.
NAMESPACE, SECRET, SERVICE = ("", "Namespace"), ("", "Secret"), ("", "Service")
DEFINITION = ("apiextensions.k8s.io", "CustomResourceDefinition")
BUDGET, NETWORK_POLICY = ("policy", "PodDisruptionBudget"), ("networking.k8s.io", "NetworkPolicy")
RBAC = "rbac.authorization.k8s.io"
ROLE, ROLE_BINDING = (RBAC, "Role"), (RBAC, "RoleBinding")
_CLUSTER_SCOPED = {
    "": {"Namespace", "Node", "PersistentVolume"},
    "admissionregistration.k8s.io": {
        f"{verb}{kind}"
        for verb in ("Validating", "Mutating")
        for kind in ("WebhookConfiguration", "AdmissionPolicy", "AdmissionPolicyBinding")
    },
    "apiextensions.k8s.io": {"CustomResourceDefinition"},
    "apiregistration.k8s.io": {"APIService"},
    "networking.k8s.io": {"IngressClass"},
    "node.k8s.io": {"RuntimeClass"},
    RBAC: {"ClusterRole", "ClusterRoleBinding"},
    "scheduling.k8s.io": {"PriorityClass"},
    "storage.k8s.io": {"StorageClass", "CSIDriver"},
    "moorage.dev": {"Cluster"},
    "cluster.karmada.io": {"Cluster"},
    "policy.karmada.io": {"ClusterPropagationPolicy", "ClusterOverridePolicy"},
    "types.kubefed.io": {"FederatedClusterRole", "FederatedClusterRoleBinding"},
    # Charts often give these a namespace, which a server ignores.
    "cert-manager.io": {"ClusterIssuer"},
    "external-secrets.io": {"ClusterSecretStore", "ClusterExternalSecret"},
    "kueue.x-k8s.io": {"ClusterQueue", "Cohort", "ResourceFlavor", "WorkloadPriorityClass"},
    "kyverno.io": {"ClusterPolicy"},
}


class Ref(NamedTuple):
    group: str
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


def ref_of(source: Object) -> Ref:
    return Ref(group_of(source.api_version), source.kind, source.metadata.namespace, source.metadata.name)


class _Marks(Model, frozen=True):
    labels: Labels = {}
    annotations: Labels = {}


class Document(NamedTuple):
    body: Body
    """Never changed. It has `apiVersion`, `kind` and a `metadata.name`."""
    location: str = ""

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self.body.get("metadata") or {}

    @property
    def labels(self) -> Mapping[str, str]:
        return self.metadata.get("labels") or {}

    def check_metadata(self) -> None:
        """An unquoted `true` or `1` would match no selector, so it is an InputError here as it is on a server."""
        self.read("metadata", _Marks)

    @property
    def ref(self) -> Ref:
        meta = self.metadata
        return Ref(
            group_of(self.body["apiVersion"]), self.body["kind"], meta.get("namespace") or "", meta.get("name") or ""
        )

    @property
    def origin(self) -> str:
        return f"{self.location}: {self.ref}" if self.location else str(self.ref)

    def read(self, field: str, type_: type[T], *, strict: bool = False, warn: Warn | None = None) -> T:
        """One top-level field, typed. A field that the type lacks is an error if `strict`, else named to `warn`."""
        value = self.body.get(field) or {}
        try:
            typed = (convert_strictly if strict else convert_naming_fields)(value, type_, field)
        except InputError as error:
            raise InputError(f"{self.origin}: {error}") from None
        if warn is not None:
            for path, hint in unknown_fields(value, type_, field):
                warn(f"{self.origin}: {path} is not honoured{hint}")
        return typed


class Catalogue(dict[Ref, Document]):
    """Objects by their full name. It must not change once it has been searched."""

    def read_all(
        self, kind: tuple[str, str], namespace: str, read: Callable[[Document], T]
    ) -> list[tuple[Document, T]]:
        """The namespace's objects of a kind, each with what `read` makes of it. Each is read once."""
        key = (*kind, namespace)
        if (key, read) not in self._read:
            self._read[key, read] = [(each, read(each)) for each in self._by_kind.get(key, ())]
        return self._read[key, read]

    @cached_property
    def _read(self) -> dict[object, list[tuple[Document, Any]]]:
        return {}

    @cached_property
    def _by_kind(self) -> dict[tuple[str, str, str], list[Document]]:
        by_kind: dict[tuple[str, str, str], list[Document]] = {}
        for ref, document in self.items():
            by_kind.setdefault(ref[:3], []).append(document)
        return by_kind


def map_at(value: Any, *path: str) -> Body:
    """The map at this path, or an empty one if anything else is there."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def annotation(body: Body, key: str) -> str:
    return str((body["metadata"].get("annotations") or {}).get(key, ""))


def maps_among(items: object) -> list[Body]:
    """The maps in a list, or none if it is anything else."""
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []


def maps_in(value: Any) -> Iterator[Body]:
    """Every map in some JSON, at any depth."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from maps_in(each)


def is_cluster_scoped(api_version: str, kind: str, namespace: object = "") -> bool:
    """A file need not say. A custom kind named like `ClusterIssuer` is taken to be, unless it has a `namespace`."""
    if kind in _CLUSTER_SCOPED.get(group_of(api_version), ()):
        return True
    return not namespace and kind.startswith("Cluster") and kind != "Cluster"


def with_namespace(document: Document, default: str) -> Document:
    meta = {key: value for key, value in document.metadata.items() if key != "namespace"}
    if not is_cluster_scoped(document.body["apiVersion"], document.body["kind"], document.metadata.get("namespace")):
        meta["namespace"] = document.metadata.get("namespace") or default
    return document._replace(body=document.body | {"metadata": meta})
