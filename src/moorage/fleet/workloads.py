"""A hub object that a policy places, and what goes with it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from moorage.api.config.strict import convert_naming_fields
from moorage.api.controllers import Job
from moorage.api.errors import InputError
from moorage.api.fleet.documents import Body, Document, Ref, maps_in
from moorage.api.fleet.hub import Hub, overridden
from moorage.api.fleet.model import Policy, Site
from moorage.api.gangs import coscheduling, lws, volcano
from moorage.api.kinds import find_kind, group_of
from moorage.api.meta import Count, Model, Object
from moorage.api.pod import Positive
from moorage.api.storage import PersistentVolumeClaim
from moorage.fleet.member import Wish
from moorage.workloads import MAX_PODS
from moorage.workloads.errors import FieldError
from moorage.workloads.replicas import POD_MAKERS, Replicas, count_field, replica_count, templates_of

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


class _ScaleTarget(Model, frozen=True):
    kind: str
    name: str
    api_version: str = ""


class AutoscalerSpec(Model, frozen=True):
    scale_target_ref: _ScaleTarget
    max_replicas: Positive
    min_replicas: Count = 1

    def __post_init__(self) -> None:
        if self.max_replicas < self.min_replicas:
            raise ValueError("maxReplicas is less than minReplicas")

    def within_limits(self, replicas: int) -> int:
        """At least one, so that there is something to divide."""
        return max(1, self.min_replicas, min(self.max_replicas, replicas))

    def scales(self, ref: Ref) -> bool:
        target = self.scale_target_ref
        return (target.kind, target.name) == (ref.kind, ref.name) and group_of(target.api_version) in ("", ref.group)


def typed(document: Document) -> Object | None:
    """None for a kind that does not affect placement. Raises InputError."""
    kind = find_kind(document.body["apiVersion"], document.body["kind"])
    try:
        return convert_naming_fields(document.body, kind) if kind else None
    except InputError as error:
        raise InputError(f"{document.origin}: {error}") from None


def makes_pods(document: Document) -> bool:
    return find_kind(document.body["apiVersion"], document.body["kind"]) in POD_MAKERS


class Workload:
    """Its methods raise InputError for what the API server would refuse."""

    def __init__(self, hub: Hub, document: Document, policy: Policy) -> None:
        self.ref, self.document, self.policy, self._hub = document.ref, document, policy, hub
        self._overrides = hub.overrides_of(document)
        self._wishes: dict[tuple[int, ...], Wish] = {}

    @cached_property
    def source(self) -> Object:
        source = typed(self.document)
        assert source is not None
        return source

    @cached_property
    def replicas(self) -> int:
        """As it asks, or as its policy does for it."""
        count = replica_count(self.source) if self.policy.replicas is None else self.policy.replicas
        if count > MAX_PODS:
            raise InputError(f"{self.document.origin}: spec.{count_field(self.source)}: the limit is {MAX_PODS:,}")
        return count

    @cached_property
    def autoscaler(self) -> tuple[Document, AutoscalerSpec] | None:
        for document in self._hub.of_kind("autoscaling", "HorizontalPodAutoscaler", self.ref.namespace):
            if (spec := document.read("spec", AutoscalerSpec)).scales(self.ref):
                return document, spec
        return None

    def body_for(self, site: Site) -> Body:
        return overridden(self.document.body, self._overrides, site)

    def wish(self, site: Site | None = None) -> Wish:
        """Sites to which the same overrides apply share one, and with it the pods that have been made."""
        key = tuple(number for number, each in enumerate(self._overrides) if site and each.sites.matches(site))
        if key not in self._wishes:
            source = typed(self.document._replace(body=self.body_for(site))) if site and key else self.source
            needed = list(filter(None, map(typed, self.dependencies(site))))
            assert source is not None
            try:
                replicas = Replicas(source, needed)
            except FieldError as error:
                raise InputError(f"{self.document.origin}: {error}") from None
            self._wishes[key] = Wish(replicas, [each for each in needed if isinstance(each, PersistentVolumeClaim)])
        return self._wishes[key]

    @cached_property
    def services(self) -> list[Document]:
        """Those that select its pods, and a StatefulSet's governing one."""
        governing = (self.document.body.get("spec") or {}).get("serviceName")
        services = self._hub.of_kind("", "Service", self.ref.namespace)
        return [each for each in services if each.ref.name == governing or self._is_selected_by(each)]

    def dependencies(self, site: Site | None = None) -> list[Document]:
        """Those on the hub, of what its pods name after the site's overrides and the Services that select them."""
        namespace, spec = self.ref.namespace, (self.body_for(site) if site else self.document.body).get("spec")
        accounts = self._on_hub(_service_accounts(spec, namespace))
        named = _named_in([spec, *(each.body for each in accounts)], namespace)
        return [*accounts, *self._on_hub([*named, *self._pod_groups()]), *self.services]

    def _on_hub(self, refs: Iterable[Ref]) -> list[Document]:
        return [self._hub.objects[ref] for ref in dict.fromkeys(refs) if ref in self._hub.objects]

    def _is_selected_by(self, service: Document) -> bool:
        selector = (service.body.get("spec") or {}).get("selector") or {}
        return bool(selector) and any(selector.items() <= labels.items() for labels in self._pod_labels)

    @cached_property
    def _pod_labels(self) -> list[Mapping[str, str]]:
        """Each template's, with those that its controller adds and that Services are known to select."""
        added: dict[str, str] = {}
        if isinstance(self.source, lws.LeaderWorkerSet):
            added = {lws.NAME: self.ref.name, lws.WORKER_INDEX: "0"}
        elif isinstance(self.source, volcano.VolcanoJob):
            added = {volcano.JOB_NAME: self.ref.name}
        elif isinstance(self.source, Job):
            added = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), self.ref.name)
        return [{**template.metadata.labels, **added} for template in templates_of(self.source)]

    def _pod_groups(self) -> Iterator[Ref]:
        for meta in (template.metadata for template in templates_of(self.source)):
            for kind, name in (
                (volcano.PodGroup, meta.annotations.get(volcano.GROUP_NAME)),
                (coscheduling.CoschedulingGroup, meta.labels.get(coscheduling.GROUP_LABEL)),
            ):
                if name:
                    yield Ref(group_of(kind.api_version), kind.kind, self.ref.namespace, name)


def _service_accounts(spec: object, namespace: str) -> Iterator[Ref]:
    for fields in maps_in(spec):
        name = fields.get("serviceAccountName") or fields.get("serviceAccount")
        if isinstance(name, str) and name != "default":
            yield Ref("", "ServiceAccount", namespace, name)


def _named_in(value: object, namespace: str) -> Iterator[Ref]:
    """The ConfigMaps, Secrets and claims that some JSON refers to, at any depth."""
    for fields in maps_in(value):
        for holder, name_field, kind in _REFERENCES:
            for reference in maps_in(fields.get(holder)):
                if isinstance(name := reference.get(name_field), str):
                    yield Ref("", kind, namespace, name)
