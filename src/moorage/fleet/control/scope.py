"""One namespace of the hub: which of its objects are placed, held or gone."""

from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from moorage.api.documents import Ref
from moorage.fleet.control import foreign
from moorage.fleet.control.copies import digest
from moorage.fleet.control.events import Kind
from moorage.fleet.control.hub_view import BUNDLE, HubView, Template, holder_of, hub_of, is_placing
from moorage.fleet.control.placements import placement_ref
from moorage.fleet.control.subject import Subject, name_of
from moorage.fleet.decide.member import footprint
from moorage.fleet.decide.meshes import is_route, kinds_read
from moorage.fleet.decide.once import refusal
from moorage.fleet.decide.sites import Sites
from moorage.fleet.decide.workloads import PolicySelection, Workload, makes_pods
from moorage.fleet.formats.status import Basis, PlacementSpec
from moorage.workloads.replicas import Replicas

_NOT_ABOUT_SHARES = (
    "measured",
    "demand",
    "mesh",
    "mirror",
    "failover",
    "rebalance",
    "rollout",
    "canary",
    "suspension",
    "preserveResourcesOnDeletion",
)


class NamespaceScope:
    def __init__(self, namespace: str, view: HubView) -> None:
        self.namespace, self._view = namespace, view
        self.subjects: dict[Ref, Subject] = {}
        self._templates: dict[Ref, Template] = {}

    def refresh(self, changed: Collection[Ref] | None) -> set[Ref]:
        """Returns the subjects that these changes concern. None stands for any change. Call it first."""
        before = self._templates
        self._templates = templates = self._view.templates(self.namespace)
        self.hub = hub_of(templates.values(), self._view.taught)
        self.selection = selection = PolicySelection(self.hub)
        self.has_mesh = any(each.mesh for each in self.hub.policies)
        is_related = any(each.relations or each.together for each in self.hub.policies)
        self._is_entangled = self.has_mesh or is_related or selection.has_shared_budget
        placed = {ref: (each.document, each.policy) for ref, each in selection.workloads.items()} | selection.others
        for ref, (source, _) in placed.items():
            if ref.namespace == self.namespace and ref not in self.subjects:
                self.subjects[ref] = Subject(PlacementSpec(name_of(source)))

        def concerns_only_its_own(ref: Ref) -> bool:
            template = templates.get(ref) or before.get(ref)
            return template is not None and (is_placing(ref) or makes_pods(template.document))

        is_narrow = changed is not None and all(map(concerns_only_its_own, changed))
        touched = set()
        for ref, subject in self.subjects.items():
            document, policy = placed.get(ref, (None, None))
            is_same = subject.document is document and subject.policy is policy and ref not in (changed or ())
            if not (is_narrow and is_same):
                subject.document, subject.policy, subject.workload = document, policy, selection.workloads.get(ref)
                subject.request, subject.rendered_from = "", None
                subject.tried_on = -1  # A claim's class, or a Cluster's storage, may be what a shortfall waited for.
                touched.add(ref)
        return touched

    def with_entangled(self, refs: set[Ref]) -> list[Subject]:
        """These subjects, and those whose shares or objects may follow theirs."""
        followers = self.subjects if self._is_entangled else self.selection.others
        wanted = refs.union(followers) if self._is_entangled or refs & self.selection.workloads.keys() else refs
        # A route is rendered from the workloads that it leads to.
        return sorted(
            (each for ref, each in self.subjects.items() if ref in wanted), key=lambda each: is_route(each.ref)
        )

    def classify(self, subject: Subject) -> None:
        view, spec, template = self._view, subject.spec, self._templates.get(subject.ref)
        was_deleting = subject.is_deleting
        bundle = Ref(*BUNDLE.key, self.namespace, spec.bundle)
        sources = bundle, subject.ref, *foreign.sources_of(subject.policy or spec.policy)
        subject.hold = next(filter(None, map(view.broken.get, sources)), "")
        is_another = bool(template and subject.runs_once and spec.uid and template.uid != spec.uid)
        subject.is_deleting = self.namespace in view.ending_namespaces or (
            not subject.hold and (template is None or is_another)
        )
        if subject.ref in self.selection.divided:
            # It goes with its workload, whose Placement takes over the copies.
            subject.spec, subject.is_deleting = replace(spec, leaves_copies=True), True
        elif subject.is_deleting:
            # Only a kind that has been listed can be seen to lack an object.
            is_known = view.served.get(holder_of(spec))
            subject.is_deleting = bool(is_known or self.namespace in view.ending_namespaces)
            subject.hold = "" if subject.is_deleting else f"the hub has not listed its {holder_of(spec)[1]}s"
        elif template and not subject.hold:
            subject.hold = self._obstacle(subject)
        if subject.is_active and template and subject.policy:
            policy = name_of(self._templates[subject.policy.ref].document)
            leaves_copies = subject.conduct.leaves_copies
            subject.spec = PlacementSpec(
                name_of(template.document), template.uid, template.bundle, policy, leaves_copies
            )
        if subject.is_deleting and not was_deleting:
            subject.basis = Basis()
        elif was_deleting and subject.hold and (recorded := view.recorded.get(placement_ref(subject.ref))):
            # Its kind was being uninstalled, so the deletion was never recorded, and the shares stand.
            stored = Subject.recorded_in(recorded.placement)
            subject.entries, subject.basis = stored.entries, stored.basis

    def request_of(self, workload: Workload, sites: Sites) -> str:
        """A digest of all that the shares depend on, of the workload and its policy. Raises InputError."""
        spec = self._templates[workload.policy.ref].document.body.get("spec", {})
        rules = {key: value for key, value in spec.items() if key not in _NOT_ABOUT_SHARES}
        if shaping := foreign.sources_of(workload.policy):
            found = filter(None, map(self._templates.get, shaping))
            rules = {each.document.ref.kind: each.document.body.get("spec", {}) | {"template": None} for each in found}
        wishes = {id(wish): wish for wish in map(workload.wish, (None, *sites.by_name.values()))}
        variants = {digest(_plain(_needs(each.replicas))) for each in wishes.values()}
        counts: object = workload.autoscaler[1] if workload.autoscaler else workload.replicas
        # A total that follows the load is no new request, which could move every replica at once.
        counts = None if workload.follows_total else counts
        # An override may give one member a count of its own.
        overridden = [each.origin for each in self.hub.overrides_of(workload.document) if each.sets_replicas]
        own_counts = [workload.body_for(site)["spec"].get("replicas") for site in sites.by_name.values() if overridden]
        return digest([rules, sorted(variants), counts, own_counts])

    def _obstacle(self, subject: Subject) -> str:
        broken_policy = subject.spec.policy and self._view.broken.get(subject.spec.policy.ref)
        if why := broken_policy or self._view.obstacle(self.namespace):
            return why
        if subject.policy is None:
            return "no policy selects it, so its copies are left as they are"
        for kind in (Kind(*each) for each in kinds_read(subject.policy) if subject.workload):
            if kind.key not in self._view.served:
                return f"the hub has not listed its {kind.kind}s"
        if subject.document and not subject.workload and (why := refusal(subject.document, subject.policy)):
            return why
        return f"{subject.policy.ref} suspends dispatching" if subject.conduct.is_suspended else ""


def _needs(replicas: Replicas) -> list[object]:
    """A gang that runs once is placed for the pods that it cannot start without, which its description gives."""
    workload, kind, gang = replicas.workload, replicas.kind, replicas.gang
    return [footprint(workload), gang, *(() if gang and kind.runs_once else kind.extent(workload))]


def _plain(value: object) -> object:
    return msgspec.to_builtins(value, enc_hook=str, order="sorted")
