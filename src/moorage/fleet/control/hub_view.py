"""What has been seen of the hub: templates by namespace, and what Moorage has recorded there."""

import base64
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce
from typing import NamedTuple

from moorage.api import devices
from moorage.api.autoscalers import AutoscalerSpec
from moorage.api.bundle import API_VERSION, unwrap
from moorage.api.decoding import convert_naming_fields
from moorage.api.documents import NAMESPACE, RBAC, SECRET, Document, Ref, annotation
from moorage.api.errors import InputError
from moorage.api.gangs import coscheduling, volcano
from moorage.api.taught import TaughtKinds
from moorage.fleet.control import foreign
from moorage.fleet.control.copies import FLEET_LABEL
from moorage.fleet.control.events import Kind
from moorage.fleet.control.member_view import AUTOSCALER
from moorage.fleet.control.pruning import restored
from moorage.fleet.control.trial import MARKS
from moorage.fleet.control.writes import Note
from moorage.fleet.decide.cleaning import cleaned
from moorage.fleet.decide.companions import check_companion
from moorage.fleet.decide.meshes import is_rendered, kinds_read
from moorage.fleet.decide.workloads import makes_pods, typed
from moorage.fleet.formats import native
from moorage.fleet.formats.hub import SITES, Hub, filled_in
from moorage.fleet.formats.membership import MEMBER_LABEL, TOKEN_SECONDS
from moorage.fleet.formats.model import Policy, Site
from moorage.fleet.formats.status import Placement, PlacementSpec

CLUSTER, POLICY, PLACEMENT, BUNDLE = (
    Kind(API_VERSION, kind) for kind in ("Cluster", "PlacementPolicy", "Placement", "Bundle")
)
_KARMADA = "policy.karmada.io/v1alpha1"
_PLACING = (POLICY, Kind(_KARMADA, "PropagationPolicy"), Kind(_KARMADA, "ClusterPropagationPolicy"))
_OVERRIDING = (Kind(_KARMADA, "OverridePolicy"), Kind(_KARMADA, "ClusterOverridePolicy"))
HUB_KINDS = (
    CLUSTER,
    PLACEMENT,
    BUNDLE,
    *_PLACING,
    *_OVERRIDING,
    *foreign.FOREIGN_KINDS,
    AUTOSCALER,
    Kind("policy/v1", "PodDisruptionBudget"),
    Kind("networking.k8s.io/v1", "NetworkPolicy"),
    Kind(f"{RBAC}/v1", "Role"),
    Kind(f"{RBAC}/v1", "RoleBinding"),
    *(Kind(each.api_version, each.kind) for each in (volcano.PodGroup, coscheduling.CoschedulingGroup)),
    *(Kind(each.api_version, each.kind) for each in (devices.ResourceClaim, devices.ResourceClaimTemplate)),
    *(
        Kind("v1", kind)
        for kind in ("Namespace", "ConfigMap", "Secret", "ServiceAccount", "PersistentVolumeClaim", "Service")
    ),
)
"""Watched from the start. Any other kind is watched once a policy names it."""
_PLACING_KEYS, _OVERRIDING_KEYS = ({each.key for each in kinds} for kinds in (_PLACING, _OVERRIDING))
_DESCRIBING_KEYS = [CLUSTER.key, *(each.key for each in foreign.DESCRIPTIONS)]
_NEVER_BUNDLED = ("apps.clusternet.io", "clusters.clusternet.io", "kubefed.io")
_PATIENCE_SECONDS = 5
"""A policy often arrives just before its workload."""


class StoredPlacement(NamedTuple):
    placement: Placement
    version: str
    uid: str
    is_leaving: bool
    marks: Mapping[str, str] = {}
    """The annotations about its roll-out."""


class Template(NamedTuple):
    document: Document
    """Without what the hub's server assigned, so it is decided as its file would be."""
    uid: str
    bundle: str = ""
    policy: Policy | None = None
    """The document translated, if it is one."""
    is_wrapped: bool = False
    """Whether it is the template of one of KubeFed's objects."""


class Remark(NamedTuple):
    """An event about one of the user's objects."""

    about: Document
    note: Note


class HubView:
    """The hub's objects, translated. Whatever changes one notes it in `changed`, until the roster takes that."""

    def __init__(self, taught: TaughtKinds | None = None) -> None:
        self.taught = taught
        self.served: dict[tuple[str, str], bool] = {}
        self.recorded: dict[Ref, StoredPlacement] = {}
        """By the Placement's own name."""
        self.clusters: dict[str, Document] = {}
        self.sites: dict[str, Site] = {}
        self.broken: dict[Ref, str] = {}
        """What is wrong with each object that cannot be read. Its last readable version, if any, still counts."""
        self.ending_namespaces: set[str] = set()
        self.remarks: list[Remark] = []
        self.changed: dict[str, set[Ref]] = {}
        """By namespace, since the controller last looked."""
        self._by_source: dict[str, dict[Ref, list[Template]]] = {}
        """By namespace, the templates that each of the hub's objects holds."""
        self._named_kinds: dict[Ref, set[Kind]] = {}
        self._reach: dict[Ref, Collection[str]] = {}
        """For each Subscription, the namespaces under which it is filed."""
        self._descriptions: dict[str, dict[Ref, Site]] = {}
        """By member, what each object says of it."""
        self._tokens: dict[Ref, Document] = {}
        """The Secrets that `fleet join` made. They are no templates, so no policy sends one member another's token."""

    def see(self, document: Document) -> None:
        ref, is_leaving = document.ref, bool(document.metadata.get("deletionTimestamp"))
        if ref[:2] == PLACEMENT.key:
            self._record(document, is_leaving)
        elif ref[:2] == NAMESPACE and is_leaving:
            self.ending_namespaces.add(ref.name)
            self.changed.setdefault(ref.name, set()).add(ref)
        elif ref[:2] in _DESCRIBING_KEYS[1:]:
            self._take_description(document)
        elif is_leaving or (document.metadata.get("ownerReferences") and makes_pods(document)):
            self.forget(ref)
        elif FLEET_LABEL in document.labels and is_rendered(document):
            self.forget(ref)  # The hub is a member too, and this is not the user's.
        elif ref[:2] == SECRET and MEMBER_LABEL in document.labels and annotation(document.body, TOKEN_SECONDS):
            self.forget(ref)
            self._tokens[ref] = document
        else:
            self._tokens.pop(ref, None)
            self._take(document)

    def forget(self, ref: Ref) -> None:
        self.recorded.pop(ref, None)
        self._tokens.pop(ref, None)
        self._named_kinds.pop(ref, None)
        if self.broken.pop(ref, None):
            self.changed.setdefault(ref.namespace, set()).add(ref)
        if ref[:2] == CLUSTER.key:
            self.clusters.pop(ref.name, None)
        elif ref[:2] == NAMESPACE:
            self.ending_namespaces.discard(ref.name)
        if ref[:2] in _DESCRIBING_KEYS:
            self._describe(ref, None)
        self._replace(ref, {})

    def namespaces(self) -> list[str]:
        return list(self._by_source)

    def templates(self, namespace: str) -> dict[Ref, Template]:
        """The namespace's own, after what holds for all. Of two with one name, the one outside a Bundle counts."""
        everywhere = (
            each
            for ref, held in self._by_source.get("", {}).items()
            if ref[:2] in _PLACING_KEYS | _OVERRIDING_KEYS or ref == Ref("", "Namespace", "", namespace)
            for each in held
        )
        own = (each for held in self._by_source.get(namespace, {}).values() for each in held)
        ordered = sorted(own, key=lambda each: (each.is_wrapped, not each.bundle, each.bundle))
        return {each.document.ref: each for each in (*everywhere, *ordered)}

    def obstacle(self, namespace: str) -> str:
        """Without one of its overrides, nothing in a namespace can be rendered."""
        for ref, why in self.broken.items():
            if ref.namespace in ("", namespace) and ref[:2] in _OVERRIDING_KEYS:
                return why
        return ""

    def has_policies(self, namespace: str) -> bool:
        is_reached = any(namespace in each for each in self._reach.values())
        return is_reached or any(ref.namespace in ("", namespace) for ref in self._named_kinds)

    def has_broken_bundle(self, namespace: str) -> bool:
        return any(ref[:3] == (*BUNDLE.key, namespace) for ref in self.broken)

    def can_do_without(self, kind: Kind) -> bool:
        """A kind that may not be listed, so long as nothing that was placed can have come from it."""
        placements = [each.placement for each in self.recorded.values()]
        if kind in foreign.FOREIGN_KINDS:
            policies = (each.spec.policy for each in placements)
            return not any(each and each.ref.group.endswith(_NEVER_BUNDLED) for each in policies)
        placed = (name for each in placements for name in (each.spec.workload, *each.status.objects))
        group = kind.key[0]
        return group in (RBAC, devices.GROUP) and not any(each.ref.group == group for each in placed)

    def kinds(self) -> set[Kind]:
        placed = (each.placement.spec for each in self.recorded.values())
        plain = {
            Kind(spec.workload.api_version, spec.workload.kind)
            for spec in placed
            if holder_of(spec) == spec.workload.ref[:2]
        }
        return plain.union(*self._named_kinds.values())

    def kubeconfigs(self) -> Iterator[tuple[str, bytes | str]]:
        """For each Cluster, what its Secret holds, or why there is nothing."""
        for name, cluster in self.clusters.items():
            if cluster.ref in self.broken:
                yield name, self.broken[cluster.ref]
            elif (key := cluster.read("spec", native.ClusterSpec).kubeconfig_secret) is None:
                yield name, "it has no credentials: give --member, or spec.kubeconfigSecret"
            else:
                ref = Ref("", "Secret", key.namespace, key.name)
                held = self._by_source.get(ref.namespace, {}).get(ref)
                secret = held[0].document if held else self._tokens.get(ref)
                encoded = (secret.body.get("data") or {}).get(key.key) if secret else None
                yield name, base64.b64decode(encoded) if encoded else f"there is no {ref} with the key {key.key}"

    def joined_secret(self, name: str) -> Document | None:
        """Of a Cluster that can be read, the Secret whose token is to be renewed."""
        key = self.clusters[name].read("spec", native.ClusterSpec).kubeconfig_secret
        return self._tokens.get(Ref(*SECRET, key.namespace, key.name)) if key else None

    def _record(self, document: Document, is_leaving: bool) -> None:
        meta = document.metadata
        try:
            placement = convert_naming_fields(restored(document), Placement)
        except InputError as error:
            self.remarks.append(Remark(document, Note("Invalid", f"{document.origin}: {error}", is_warning=True)))
        else:
            marks = {key: text for key, text in (meta.get("annotations") or {}).items() if key in MARKS}
            stored = StoredPlacement(placement, meta["resourceVersion"], meta["uid"], is_leaving, marks)
            self.recorded[document.ref] = stored

    def _take(self, document: Document) -> None:
        ref, uid = document.ref, document.metadata["uid"]
        if ref[:2] == CLUSTER.key:
            self.clusters[ref.name] = document
        try:
            if ref[:2] == BUNDLE.key:
                templates = [Template(_placeable(each), uid, ref.name) for each in unwrap(document)]
            else:
                templates = [Template(Document(cleaned(document.body)), uid)]
            before = self._by_source.get(ref.namespace, {}).get(ref, [])
            if ref not in self.broken and [each[:2] for each in templates] == [
                each[:2] for each in before if not each.is_wrapped
            ]:
                return
            hub = Hub((each.document for each in templates), kinds=self.taught)
            for each in hub.objects.values():
                hub.taught(each)
            wrapped = [
                Template(_placeable(each) if each.ref.namespace else each, uid, is_wrapped=True)
                for each in hub.objects.values()
                if foreign.is_wrapper(ref)
            ]
        except InputError as error:
            self._refuse(document, error)
            return
        if self.broken.pop(ref, None):
            self.changed.setdefault(ref.namespace, set()).add(ref)
        self.remarks += (Remark(document, Note("NotHonoured", each, is_warning=True)) for each in hub.warnings)
        if ref[:2] == CLUSTER.key:
            self._describe(ref, hub.sites[ref.name])
        named = {Kind(each.api_version, each.kind) for policy in hub.policies for each in policy.targets}
        named |= {Kind(*each) for policy in hub.policies for each in kinds_read(policy)}
        if named or wrapped or ref[:2] == foreign.PREFERENCE.key:
            self._named_kinds[ref] = named
        policies = {each.ref: each for each in hub.policies}
        filed = {
            ref.namespace: [*(each._replace(policy=policies.get(each.document.ref)) for each in templates), *wrapped]
        }
        unplaced = [
            (each.document.ref.kind, each.document.ref.name) for each in wrapped if not each.document.ref.namespace
        ]
        if ref[:2] == foreign.SUBSCRIPTION.key:
            filed = {
                name: [templates[0]._replace(policy=each)] for name, each in foreign.by_namespace(policies[ref]).items()
            }
            unplaced = [(each.kind, each.name) for each in policies[ref].targets if not each.namespace]
        self.remarks += (
            Remark(document, Note("NotHonoured", each, is_warning=True)) for each in foreign.out_of_reach(ref, unplaced)
        )
        self._replace(ref, filed)

    def _take_description(self, document: Document) -> None:
        """It is read as it is stored, since its status has the member's region and health."""
        try:
            document.check_metadata()
            self._describe(document.ref, SITES[document.ref[:2]](document))
            self.broken.pop(document.ref, None)
        except InputError as error:
            self._refuse(document, error)

    def _describe(self, source: Ref, site: Site | None) -> None:
        said = self._descriptions.pop(source.name, {})
        said.pop(source, None)
        self.sites.pop(source.name, None)
        if said := said | ({source: site} if site else {}):
            order = sorted(said, key=lambda each: (_DESCRIBING_KEYS.index(each[:2]), each))
            self._descriptions[source.name], self.sites[source.name] = (
                said,
                reduce(filled_in, (said[each] for each in order)),
            )

    def _refuse(self, document: Document, error: InputError) -> None:
        ref = document.ref
        if self.broken.get(ref) != str(error):
            self.remarks.append(Remark(document, Note("Invalid", str(error), is_warning=True)))
            self.changed.setdefault(ref.namespace, set()).add(ref)
        self.broken[ref] = str(error)

    def _replace(self, source: Ref, filed: Mapping[str, list[Template]]) -> None:
        """By namespace. Only a Subscription is filed under others than its own."""
        for namespace in dict.fromkeys((source.namespace, *self._reach.pop(source, ()), *filed)):
            self._file(source, namespace, filed.get(namespace, []))
        if filed and source[:2] == foreign.SUBSCRIPTION.key:
            self._reach[source] = list(filed)

    def _file(self, source: Ref, home: str, templates: list[Template]) -> None:
        held = self._by_source.setdefault(home, {})
        before = held.pop(source, [])
        if templates:
            held[source] = templates
        elif not held:
            del self._by_source[home]
        changed = [each for each in before if each not in templates] + [
            each for each in templates if each not in before
        ]
        for ref in (each.document.ref for each in changed):
            # Of all that is cluster-scoped, only a Namespace concerns just one namespace.
            for namespace in ("", ref.name) if ref[:2] == NAMESPACE else (ref.namespace and home,):
                self.changed.setdefault(namespace, set()).add(ref)


def hub_of(templates: Collection[Template], taught: TaughtKinds | None = None) -> Hub:
    plain = (each.document for each in templates if each.policy is None)
    return Hub(plain, (each.policy for each in templates if each.policy), taught)


def holder_of(spec: PlacementSpec) -> tuple[str, str]:
    """The kind of the hub's object that is or holds what a Placement places."""
    if spec.policy and foreign.is_wrapper(spec.policy.ref):
        return spec.policy.ref[:2]
    return BUNDLE.key if spec.bundle else spec.workload.ref[:2]


def is_placing(ref: Ref) -> bool:
    return ref[:2] in _PLACING_KEYS


def concerns_every_namespace(ref: Ref) -> bool:
    return not ref.namespace and ref[:2] in _PLACING_KEYS | _OVERRIDING_KEYS


def _placeable(document: Document) -> Document:
    if document.ref.group.endswith(_NEVER_BUNDLED):
        raise InputError(f"{document.origin}: `fleet run` reads this kind only outside a Bundle")
    # No API server has checked what a Bundle holds.
    document.check_metadata()
    check_companion(document)
    if document.ref[:2] == AUTOSCALER.key:
        document.read("spec", AutoscalerSpec)
    elif document.ref[:2] == SECRET:
        for field in ("data", "stringData"):
            document.read(field, dict[str, str])
    if typed(document) and not isinstance(document.body.get("spec"), dict):
        raise InputError(f"{document.origin}: spec: missing")
    return Document(cleaned(document.body), document.location.rpartition(":")[0])


class LooseEnds:
    """Events about policies that name something in vain, and would otherwise do nothing in silence."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._told: dict[str, set[str]] = {}

    def remarks(self, hub: HubView, changed: Iterable[str], members: Collection[str], now: float) -> Iterator[Remark]:
        """`changed` are namespaces."""
        self._due |= dict.fromkeys(filter(hub.has_policies, changed), now + _PATIENCE_SECONDS)
        for namespace in [name for name, due in self._due.items() if due <= now]:
            del self._due[namespace]
            templates, told = hub.templates(namespace), self._told.pop(namespace, set())
            for ref, text in hub_of(templates.values()).loose_ends(members, "on the hub"):
                if ref.namespace:
                    self._told.setdefault(namespace, set()).add(text)
                    if text not in told:
                        yield Remark(_as_stored(templates[ref]), Note("Unmatched", text, is_warning=True))


def _as_stored(template: Template) -> Document:
    """The hub's object that is or holds the template."""
    body = template.document.body
    meta = body["metadata"] | {"uid": template.uid}
    if template.bundle:
        body, meta = {"apiVersion": BUNDLE.api_version, "kind": BUNDLE.kind}, meta | {"name": template.bundle}
    return Document(body | {"metadata": meta})
