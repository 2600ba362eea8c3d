"""What goes with a workload: the objects that its pods name, and those that select its pods or their account.

All is read from plain JSON, so it holds for any kind that has pod templates. Its functions raise InputError.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from moorage.api import devices
from moorage.api.controllers import ServiceSpec
from moorage.api.documents import BUDGET, NETWORK_POLICY, ROLE, ROLE_BINDING, SERVICE, Catalogue, Document, Ref, maps_in
from moorage.api.gangs import coscheduling, volcano
from moorage.api.kinds import group_of
from moorage.api.meta import Model
from moorage.api.policy import BudgetSpec
from moorage.api.selectors import NOTHING, LabelSelector, Selector, compile_selector
from moorage.workloads.kinds import NO_WORKLOAD, kind_for

# The field that holds a reference, the field there that holds the name, and the kind that it names.
_REFERENCES = (
    ("configMap", "name", "ConfigMap"),
    ("configMapRef", "name", "ConfigMap"),
    ("configMapKeyRef", "name", "ConfigMap"),
    ("secret", "secretName", "Secret"),
    ("secret", "name", "Secret"),
    ("secretRef", "name", "Secret"),
    ("secretKeyRef", "name", "Secret"),
    ("nodePublishSecretRef", "name", "Secret"),
    ("azureFile", "secretName", "Secret"),
    ("imagePullSecrets", "name", "Secret"),
    ("persistentVolumeClaim", "claimName", "PersistentVolumeClaim"),
)
_DEVICE_CLAIMS = (
    ("resourceClaimTemplateName", devices.ResourceClaimTemplate.kind),
    ("resourceClaimName", devices.ResourceClaim.kind),
)
_ACCOUNT = ("serviceAccountName", "serviceAccount")


class _NetworkPolicySpec(Model, frozen=True):
    pod_selector: LabelSelector | None = None


class _Named(Model, frozen=True):
    kind: str = ""
    name: str = ""
    namespace: str = ""


class Grant(NamedTuple):
    accounts: frozenset[Ref]
    role: Ref | None
    """None for a ClusterRole, which is each member's own."""


def read_binding(document: Document) -> Grant:
    """Of a RoleBinding or a ClusterRoleBinding."""
    namespace, accounts = document.ref.namespace, set()
    for each in document.read("subjects", tuple[_Named, ...]) if document.body.get("subjects") else ():
        match each.kind, each.name.split(":"):
            case "ServiceAccount", _:
                accounts.add(Ref("", "ServiceAccount", each.namespace or namespace, each.name))
            case "User", ["system", "serviceaccount", home, name]:
                accounts.add(Ref("", "ServiceAccount", home, name))
    role = document.read("roleRef", _Named)
    return Grant(frozenset(accounts), Ref(*ROLE, namespace, role.name) if role.kind == "Role" else None)


def _service_selector(document: Document) -> Selector:
    labels = document.read("spec", ServiceSpec).selector
    return Selector.of_labels(labels) if labels else NOTHING


def _network_policy_selector(document: Document) -> Selector:
    return compile_selector(document.read("spec", _NetworkPolicySpec).pod_selector or LabelSelector())


_SELECTORS: dict[tuple[str, str], Callable[[Document], Selector]] = {
    SERVICE: _service_selector,
    NETWORK_POLICY: _network_policy_selector,
    BUDGET: lambda each: compile_selector(each.read("spec", BudgetSpec).selector),
}


def check_companion(document: Document) -> None:
    """So that a malformed one is reported on itself, and not on each workload beside it."""
    if read := {**_SELECTORS, ROLE_BINDING: read_binding}.get(document.ref[:2]):
        read(document)


class Companions:
    """Those among `objects`. None is outside the workload's namespace."""

    def __init__(self, workload: Document, objects: Catalogue) -> None:
        self._workload, self._objects, self._namespace = workload, objects, workload.ref.namespace
        self._templates = [
            Document(each)
            for each in maps_in(workload.body)
            if isinstance(spec := each.get("spec"), dict) and "containers" in spec
            if isinstance(each.get("metadata") or {}, dict)
        ]
        added = kind_for(workload.ref[:2]).added_labels(workload.ref.name)
        self._pod_labels = [_texts(template.labels) | each for template in self._templates for each in added]

    @property
    def has_pods(self) -> bool:
        return bool(self._templates)

    def all(self) -> list[Document]:
        accounts = self._among([each for each in self.accounts() if each.name != "default"])
        named = _named_in([self._workload.body.get("spec"), *(each.body for each in accounts)], self._namespace)
        found = self._among([*named, *self._pod_groups(), *self._rights()])
        return [*accounts, *found, *self.services(), *self._selecting(NETWORK_POLICY), *self.budgets()]

    def services(self) -> list[Document]:
        """Those that select its pods, and a StatefulSet's governing one."""
        spec, selecting = self._workload.body.get("spec"), self._selecting(SERVICE)
        governing = spec.get("serviceName") if isinstance(spec, dict) else None
        named = [Ref(*SERVICE, self._namespace, governing)] if isinstance(governing, str) else []
        return self._among([*(each.ref for each in selecting), *named])

    def budgets(self) -> list[Document]:
        return self._selecting(BUDGET)

    def accounts(self) -> list[Ref]:
        specs = [each.body["spec"] for each in self._templates]
        if not specs and kind_for(self._workload.ref[:2]) is not NO_WORKLOAD:
            # It has no templates, and names its account among the fields from which its operator makes them.
            specs = [each for each in maps_in(self._workload.body.get("spec")) if not each.keys().isdisjoint(_ACCOUNT)]
        names = (spec.get("serviceAccountName") or spec.get("serviceAccount") or "default" for spec in specs)
        return [Ref("", "ServiceAccount", self._namespace, name) for name in names if isinstance(name, str)]

    def _rights(self) -> Iterator[Ref]:
        accounts = self.accounts()
        for document, binding in self._objects.read_all(ROLE_BINDING, self._namespace, read_binding):
            if not binding.accounts.isdisjoint(accounts):
                yield from filter(None, (binding.role, document.ref))

    def _selecting(self, kind: tuple[str, str]) -> list[Document]:
        selectors = self._objects.read_all(kind, self._namespace, _SELECTORS[kind])
        return [document for document, selector in selectors if any(map(selector.matches, self._pod_labels))]

    def _pod_groups(self) -> Iterator[Ref]:
        for template in self._templates:
            for kind, name in (
                (volcano.PodGroup, _texts(template.metadata.get("annotations")).get(volcano.GROUP_NAME)),
                (coscheduling.CoschedulingGroup, _texts(template.labels).get(coscheduling.GROUP_LABEL)),
            ):
                if name:
                    yield Ref(group_of(kind.api_version), kind.kind, self._namespace, name)

    def _among(self, refs: list[Ref]) -> list[Document]:
        return [self._objects[ref] for ref in dict.fromkeys(refs) if ref in self._objects]


def _texts(marks: object) -> dict[str, str]:
    """Nothing has checked the templates of an unknown kind."""
    return {key: text for key, text in marks.items() if isinstance(text, str)} if isinstance(marks, Mapping) else {}


def _named_in(value: object, namespace: str) -> Iterator[Ref]:
    """The ConfigMaps, Secrets and claims that some JSON refers to, at any depth."""
    for fields in maps_in(value):
        for holder, name_field, kind in _REFERENCES:
            for reference in maps_in(fields.get(holder)):
                if isinstance(name := reference.get(name_field), str):
                    yield Ref("", kind, namespace, name)
        for reference in maps_in(fields.get("resourceClaims")):
            for name_field, kind in _DEVICE_CLAIMS:
                if isinstance(name := reference.get(name_field), str):
                    yield Ref(devices.GROUP, kind, namespace, name)
