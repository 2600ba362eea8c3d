"""The hub's objects, sorted into clusters, policies and the things that those policies place."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import deepcopy
from functools import cached_property

from msgspec.structs import asdict, replace

from moorage.api.bundle import API_VERSION, GROUP
from moorage.api.decoding import convert_naming_fields
from moorage.api.documents import NAMESPACE, Body, Catalogue, Document, Ref, Warn
from moorage.api.errors import InputError
from moorage.api.suggestions import did_you_mean
from moorage.api.taught import Taught, TaughtKinds
from moorage.fleet.formats import cluster_profile, clusternet, karmada, kubefed, native
from moorage.fleet.formats.karmada_overrides import OverridePolicy
from moorage.fleet.formats.model import Override, Policy, Site

# Where several describe one cluster, an earlier kind's values win.
SITES: dict[tuple[str, str], Callable[[Document], Site]] = {
    (GROUP, "Cluster"): native.site,
    ("cluster.karmada.io", "Cluster"): karmada.site,
    ("clusters.clusternet.io", "ManagedCluster"): clusternet.site,
    ("core.kubefed.io", "KubeFedCluster"): kubefed.site,
    ("multicluster.x-k8s.io", "ClusterProfile"): cluster_profile.site,
}
_POLICIES: dict[tuple[str, str], Callable[[Document, Warn], Policy]] = {
    (GROUP, "PlacementPolicy"): lambda document, _: native.policy(document),
    ("policy.karmada.io", "PropagationPolicy"): karmada.policy,
    ("policy.karmada.io", "ClusterPropagationPolicy"): karmada.policy,
    ("apps.clusternet.io", "Subscription"): clusternet.policy,
}
_OVERRIDES = {("policy.karmada.io", "OverridePolicy"), ("policy.karmada.io", "ClusterOverridePolicy")}
_POLICY_GROUPS = {
    "apps.clusternet.io",
    *(f"{each}.karmada.io" for each in ("policy", "apps", "autoscaling", "networking")),
}
"""Their objects are instructions to a hub, and never something to place."""
_SYSTEM_NAMESPACE = re.compile("kube-.*|karmada-(system|cluster|es-.*)")


class Hub:
    """Raises InputError for an object that cannot be read."""

    def __init__(
        self, documents: Iterable[Document], policies: Iterable[Policy] = (), kinds: TaughtKinds | None = None
    ) -> None:
        """`policies` have been translated already."""
        self.kinds = kinds or {}
        self.sites: dict[str, Site] = {}
        self.objects = Catalogue()
        """Workloads, and whatever else could be placed."""
        self.warnings: list[str] = []
        self.policies = list(policies)
        self._override_policies: list[OverridePolicy] = []
        self._federated: dict[Ref, kubefed.Federated] = {}
        by_ref = {each.ref: each for each in documents}
        order = {kind: number for number, kind in enumerate(SITES)}
        for document in sorted(by_ref.values(), key=lambda each: order.get(each.ref[:2], len(order))):
            self._add(document)
        self._unwrap_federated(by_ref)
        self.warnings += self._overruled_replicas()

    @cached_property
    def _policies_naming(self) -> dict[tuple[str, str], list[Policy]]:
        """By kind and name; the name is empty for those that select by labels, or a whole kind."""
        naming: dict[tuple[str, str], list[Policy]] = {}
        for policy in self.policies:
            for target in policy.targets:
                naming.setdefault((target.kind, target.name), []).append(policy)
        return naming

    def taught(self, document: Document) -> type[Taught] | None:
        """Its type, if a file of kinds describes this object."""
        kind = self.kinds.get((document.body["apiVersion"], document.body["kind"]))
        return kind if kind and not convert_naming_fields(document.body, kind).derived.unmet else None

    def policy_of(self, document: Document) -> Policy | None:
        if federated := self._federated.get(document.ref):
            return federated.policy
        ref, naming = document.ref, self._policies_naming
        named = {each.ref: each for name in (ref.name, "") for each in naming.get((ref.kind, name), ())}
        fits = {each.ref: fit for each in named.values() if (fit := _fit(each, document))}
        rivals = [named[each] for each in fits]
        rivals.sort(key=lambda each: (each.precedence, -fits[each.ref], each.ref))
        if owner := next((each for each in rivals if each.owns(document)), None):
            # Karmada's claim binds only Karmada's policies.
            usurpers = (each for each in rivals if each.preempts or each.ref.group != owner.ref.group)
            return next((each for each in usurpers if each.precedence < owner.precedence), owner)
        return rivals[0] if rivals else None

    def loose_ends(self, clusters: Collection[str], where: str = "in the input") -> Iterator[tuple[Ref, str]]:
        """Warnings about the objects and clusters that policies name in vain, each with its policy."""
        named: dict[tuple[str, str], list[Document]] = {}
        for ref, document in self.objects.items():
            for name in (ref.name, ""):
                named.setdefault((ref.kind, name), []).append(document)
        for policy in self.policies:
            candidates = {id(each): named.get((each.kind, each.name), []) for each in policy.targets}
            if not any(_fit(policy, each) for found in candidates.values() for each in found):
                yield policy.ref, f"{policy.ref} selects nothing {where}"
                continue
            for target in policy.targets:
                if target.name and not any(map(target.specificity, candidates[id(target)])):
                    yield policy.ref, f"{policy.ref} names {target.kind} {target.name}, which is not {where}"
        yield from ((ref, f"{text} {where}") for ref, text in self._strays.items())
        for policy in (*self.policies, *(each.policy for each in self._federated.values())):
            if strangers := sorted(policy.named_clusters().difference(clusters)):
                yield policy.ref, f"{policy.ref} names clusters that are not in the fleet: {', '.join(strangers)}"

    def overrides_of(self, document: Document) -> list[Override]:
        turns = [(turn, each) for each in self._override_policies if (turn := each.turn(document))]
        own = self._federated[document.ref].overrides if document.ref in self._federated else []
        return own + [override for _, each in sorted(turns, key=lambda pair: pair[0]) for override in each.overrides]

    def _add(self, document: Document) -> None:
        ref, warn = document.ref, self.warnings.append
        document.check_metadata()
        if ref.group == GROUP and document.body["apiVersion"] != API_VERSION:
            raise InputError(f"{document.origin}: apiVersion: expected {API_VERSION}")
        if translate := SITES.get(ref[:2]):
            site = translate(document)
            self.sites[site.name] = filled_in(self.sites.get(site.name, site), site)
        elif ref[:2] in _POLICIES:
            self.policies.append(_POLICIES[ref[:2]](document, warn))
        elif ref[:2] in _OVERRIDES:
            self._override_policies.append(OverridePolicy(document, warn))
        elif ref.group in _POLICY_GROUPS:
            known = [kind for group, kind in (*_POLICIES, *_OVERRIDES) if group == ref.group]
            warn(f"{document.origin} is not honoured{did_you_mean(ref.kind, known)}")
        elif ref[:2] == (GROUP, "Placement"):
            return  # A dump of a hub holds the controller's results, which are no input.
        elif ref.group == GROUP:
            raise InputError(f"{document.origin}: kind: expected Cluster, PlacementPolicy or Bundle")
        elif ref.group not in (kubefed.TYPES_GROUP, kubefed.SCHEDULING_GROUP):
            self.objects[ref] = document

    def _unwrap_federated(self, by_ref: dict[Ref, Document]) -> None:
        preferences = {
            kubefed.target_of(each): each for ref, each in by_ref.items() if ref.group == kubefed.SCHEDULING_GROUP
        }
        for ref, wrapper in by_ref.items():
            if ref.group == kubefed.TYPES_GROUP:
                namespace = by_ref.get(Ref(ref.group, "FederatedNamespace", ref.namespace, ref.namespace))
                federated = kubefed.unwrap(wrapper, namespace, preferences.pop(ref, None), self.warnings.append)
                federated.document.check_metadata()
                self.objects[federated.document.ref] = federated.document
                self._federated[federated.document.ref] = federated
        self._strays = {each.ref: f"{each.origin}: its target {ref} is not" for ref, each in preferences.items()}

    def _overruled_replicas(self) -> Iterator[str]:
        if not any(each.sets_replicas for policy in self._override_policies for each in policy.overrides):
            return
        for ref, document in self.objects.items():
            origins = dict.fromkeys(each.origin for each in self.overrides_of(document) if each.sets_replicas)
            if origins and (policy := self.policy_of(document)) and policy.strategy != "Replicate":
                for origin in origins:
                    yield f"{origin}: /spec/replicas is not honoured for {ref}, because {policy.ref} divides them"


def _fit(policy: Policy, document: Document) -> int:
    """Each cluster has its own system objects, so a policy gets one only by name, or by labels within its namespace."""
    fit, ref = policy.specificity(document), document.ref
    if not fit or not _SYSTEM_NAMESPACE.fullmatch(ref.name if ref[:2] == NAMESPACE else ref.namespace):
        return fit
    meant = (
        each for each in policy.targets if each.name or (each.selector and (each.namespace or policy.ref.namespace))
    )
    return max((each.specificity(document) for each in meant), default=0)


def filled_in(site: Site, other: Site) -> Site:
    """What the site leaves unsaid is taken from the other."""
    said = {field: value for field, value in asdict(site).items() if value}
    merged = {"labels": other.labels | site.labels, "taints": tuple(dict.fromkeys(site.taints + other.taints))}
    return replace(other, **said | merged)


def overridden(body: Body, overrides: Iterable[Override], site: Site) -> Body:
    """The same object if no override applies, else a changed copy. Raises InputError."""
    applying = [each for each in overrides if each.sites.matches(site)]
    result = deepcopy(body) if applying else body
    for override in applying:
        try:
            result = override.apply(result)
            if _identity(result) != _identity(body):
                raise ValueError("the apiVersion, kind, namespace and name cannot be overridden")
        except ValueError as error:
            raise InputError(f"{override.origin}: for {Document(body).ref} in {site.name}: {error}") from None
    return result


def _identity(body: object) -> tuple[object, ...]:
    """A patch can put anything anywhere, so nothing about the shape is taken for granted."""
    if not isinstance(body, dict) or not isinstance(meta := body.get("metadata"), dict):
        return ()
    return body.get("apiVersion"), body.get("kind"), meta.get("namespace"), meta.get("name")
