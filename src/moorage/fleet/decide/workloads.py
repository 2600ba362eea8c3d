"""The hub's objects, matched with their policies, and what goes with each workload."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

from moorage.api.autoscalers import AutoscalerSpec
from moorage.api.decoding import convert_naming_fields
from moorage.api.devices import ResourceClaim, ResourceClaimTemplate
from moorage.api.documents import Body, Document, Ref
from moorage.api.errors import InputError
from moorage.api.kinds import group_of
from moorage.api.meta import Object
from moorage.api.storage import PersistentVolumeClaim
from moorage.api.taught import Taught
from moorage.fleet.decide.companions import Companions
from moorage.fleet.decide.member import Wish
from moorage.fleet.decide.once import may_make_pods
from moorage.fleet.formats.hub import Hub, overridden
from moorage.fleet.formats.model import Policy, Site
from moorage.workloads import MAX_PODS
from moorage.workloads.errors import FieldError
from moorage.workloads.kinds import NO_WORKLOAD, find_type, kind_for, kind_of, room_types
from moorage.workloads.replicas import Replicas

AUTOSCALING = ("autoscaling", "HorizontalPodAutoscaler")


def read_autoscaler(document: Document) -> AutoscalerSpec:
    return document.read("spec", AutoscalerSpec)


def typed(document: Document, taught: type[Taught] | None = None) -> Object | None:
    """None for a kind that does not affect a member's room. Raises InputError."""
    kind = taught or find_type(document.body["apiVersion"], document.body["kind"])
    try:
        return convert_naming_fields(document.body, kind) if kind and (taught or kind in room_types()) else None
    except InputError as error:
        raise InputError(f"{document.origin}: {error}") from None


def makes_pods(document: Document) -> bool:
    return (kind := kind_for(document.ref[:2])) is not NO_WORKLOAD and not kind.runs


class Lender(NamedTuple):
    model: type[Object]
    ref: Ref


class Workload:
    """Its methods raise InputError for what the API server would refuse."""

    def __init__(self, hub: Hub, document: Document, policy: Policy) -> None:
        self.ref, self.document, self.policy, self._hub = document.ref, document, policy, hub
        self.written_policy = policy
        self._taught = hub.taught(document)
        self.kind = kind_of(self._taught) if self._taught else kind_for(self.ref[:2])
        self._overrides = hub.overrides_of(document)
        self._wishes: dict[tuple[int, ...], Wish] = {}

    @property
    def follows_total(self) -> bool:
        return bool(self.policy.measured and self.policy.measured.total)

    def follow(self, policy: Policy) -> None:
        """The written policy, with measurements in it."""
        self.policy = policy
        vars(self).pop("replicas", None)

    @cached_property
    def source(self) -> Object:
        source = typed(self.document, self._taught)
        assert source is not None
        return source

    @cached_property
    def replicas(self) -> int:
        """As it asks, or as its policy does for it."""
        count = self.kind.count(self.source) if self.policy.replicas is None else self.policy.replicas
        if count > MAX_PODS:
            raise InputError(f"{self.document.origin}: spec.{self.kind.count_field}: the limit is {MAX_PODS:,}")
        return count

    @cached_property
    def autoscaler(self) -> tuple[Document, AutoscalerSpec] | None:
        autoscalers = self._hub.objects.read_all(AUTOSCALING, self.ref.namespace, read_autoscaler)
        return next(((document, spec) for document, spec in autoscalers if spec.scales(self.ref)), None)

    def body_for(self, site: Site) -> Body:
        return overridden(self.document.body, self._overrides, site)

    def wish(self, site: Site | None = None) -> Wish:
        """Sites to which the same overrides apply share one, and with it the pods that have been made."""
        key = tuple(number for number, each in enumerate(self._overrides) if site and each.sites.matches(site))
        if key not in self._wishes:
            source = (
                typed(self.document._replace(body=self.body_for(site)), self._taught) if site and key else self.source
            )
            needed = list(filter(None, map(typed, self.dependencies(site))))
            assert source is not None
            try:
                replicas = Replicas(source, [*needed, *self._lent_by_hub()])
            except FieldError as error:
                raise InputError(f"{self.document.origin}: {error}") from None
            volumes = [each for each in needed if isinstance(each, PersistentVolumeClaim)]
            devices = [each for each in needed if isinstance(each, ResourceClaim | ResourceClaimTemplate)]
            self._wishes[key] = Wish(replicas, volumes, devices)
        return self._wishes[key]

    @cached_property
    def lender(self) -> Lender | None:
        """The object from which its pods are made, if that is another."""
        if (named := self.kind.lender(self.source)) is None:
            return None
        model, name = named
        namespace = self.ref.namespace if model.namespaced else ""
        return Lender(model, Ref(group_of(model.api_version), model.kind, namespace, name))

    def _lent_by_hub(self) -> list[Object]:
        found = self._hub.objects.get(self.lender.ref) if self.lender else None
        return list(filter(None, [typed(found)])) if found else []

    @cached_property
    def companions(self) -> Companions:
        return Companions(self.document, self._hub.objects)

    @cached_property
    def services(self) -> list[Document]:
        return self.companions.services()

    @cached_property
    def budgets(self) -> list[Document]:
        return self.companions.budgets()

    @property
    def selected_by(self) -> list[Document]:
        """What a member gets of these depends on the shares of every workload that they select."""
        return self.services + self.budgets

    def dependencies(self, site: Site | None = None) -> list[Document]:
        """Its companions on the hub, after the site's overrides."""
        body = self.body_for(site) if site else self.document.body
        if body is self.document.body:
            return self._own_dependencies
        changed = Companions(self.document._replace(body=body), self._hub.objects).all()
        return list({each.ref: each for each in (*changed, *self.services)}.values())

    @cached_property
    def _own_dependencies(self) -> list[Document]:
        return self.companions.all()


class PolicySelection:
    def __init__(self, hub: Hub) -> None:
        self.workloads: dict[Ref, Workload] = {}
        self.unselected: list[Document] = []
        """Workloads that no policy selects."""
        self.others: dict[Ref, tuple[Document, Policy]] = {}
        """What the policies select besides workloads and what is divided with them."""
        for ref, document in hub.objects.items():
            policy = hub.policy_of(document)
            if not (makes_pods(document) or hub.taught(document)):
                self.others |= {ref: (document, policy)} if policy else {}
            elif document.metadata.get("ownerReferences"):
                continue  # Its owner makes it in each member.
            elif policy:
                self.workloads[ref] = Workload(hub, document, policy)
            else:
                self.unselected.append(document)
        budgets = Counter(each.ref for workload in self.workloads.values() for each in workload.budgets)
        self.has_shared_budget = any(count > 1 for count in budgets.values())
        self.divided = {*budgets, *(each.autoscaler[0].ref for each in self.workloads.values() if each.autoscaler)}
        """The workloads' autoscalers and disruption budgets."""
        for ref in self.divided:
            self.others.pop(ref, None)

    @cached_property
    def settling(self) -> dict[Ref, Document]:
        """Those of the `others` that stay where they are once a member has them."""
        others = self.others.items()
        return {ref: each for ref, (each, _) in others if kind_for(ref[:2]).runs or may_make_pods(each)}

    @cached_property
    def applications(self) -> list[list[Workload]]:
        """In the input's order, except that what a workload keeps near to or apart from comes before it."""
        groups: dict[Ref, list[Workload]] = {}
        group_of = {ref: each.policy.ref if each.policy.together else ref for ref, each in self.workloads.items()}
        for ref, workload in self.workloads.items():
            groups.setdefault(group_of[ref], []).append(workload)
        order: dict[Ref, None] = {}

        def visit(key: Ref, path: frozenset[Ref]) -> None:
            others = (group_of.get(other) for relation in groups[key][0].policy.relations for other in relation.others)
            for other in others:
                if other is not None and other not in order and other not in path:
                    visit(other, path | {other})
            order[key] = None

        for key in groups:
            visit(key, frozenset([key]))
        return [groups[key] for key in order]
