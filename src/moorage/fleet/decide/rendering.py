"""From decisions to the objects that each member should have."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from moorage.api.autoscalers import AutoscalerSpec
from moorage.api.documents import BUDGET, NAMESPACE, RBAC, ROLE_BINDING, SECRET, Body, Document, Ref
from moorage.api.errors import InputError
from moorage.api.policy import BudgetSpec
from moorage.fleet.decide.claims import deletes_claims
from moorage.fleet.decide.cleaning import cleaned
from moorage.fleet.decide.companions import Companions, read_binding
from moorage.fleet.decide.decision import Decision
from moorage.fleet.decide.handover import with_asked
from moorage.fleet.decide.meshes import Exposure, exposing, is_route, services_reached, steer
from moorage.fleet.decide.planner import Copied
from moorage.fleet.decide.webster import webster
from moorage.fleet.formats.hub import Hub, overridden
from moorage.fleet.formats.model import Site
from moorage.fleet.formats.traffic import Mesh
from moorage.workloads import MAX_PODS

Contents = dict[Ref, Body]

_BUILT_IN_NAMESPACES = {"", "default", "kube-system", "kube-public", "kube-node-lease"}
# Pruning a namespace would delete whatever else is in it.
_NEVER_PRUNE = {"argocd.argoproj.io/sync-options": "Prune=false", "kustomize.toolkit.fluxcd.io/prune": "disabled"}


class Renderer:
    """Works on copies: the hub's objects are never changed."""

    def __init__(self, hub: Hub, sites: Mapping[str, Site], *, with_secrets: bool) -> None:
        self._hub, self._sites, self._with_secrets = hub, sites, with_secrets
        self._withheld: set[Ref] = set()
        self.warnings: list[str] = []

    def everything(self, decisions: Iterable[Decision], copies: Collection[Copied]) -> dict[str, Contents]:
        """By member. Raises InputError when an override or a mesh cannot be applied."""
        placed = [each for each in decisions if each.shares]
        behind = _behind(placed)
        self.warnings += (caveat for decision in placed for caveat in _caveats(decision))
        self.warnings += self._rights_left_behind(placed, copies)
        contents = {member: self._contents(member, copies, placed, behind) for member in self._sites}
        routes = [each for each in copies if is_route(each.document.ref)]
        for member, each in contents.items():
            self._steer(member, each, routes, behind)
        if names := ", ".join(f"{ref.namespace}/{ref.name}" for ref in sorted(self._withheld)):
            self.warnings.append(f"Secrets are left out unless you ask with --secrets: {names}")
        return contents

    def one(self, decision: Decision, others: Iterable[Decision]) -> dict[str, Contents]:
        """What one workload needs. The `others` count where they share a Service or a budget with it."""
        own = {each.ref for each in decision.workload.selected_by} if decision.shares else set()
        placed = sorted((each for each in (decision, *others) if each.shares), key=lambda each: each.workload.ref)
        behind = {ref: each for ref, each in _behind(placed).items() if ref in own}
        return {member: self._contents(member, (), [decision], behind) for member in self._sites}

    def route(self, copied: Copied, decisions: Iterable[Decision]) -> dict[str, Contents]:
        """One of the user's routes, with the weights and mirrors of the workloads that it leads to."""
        contents = {member: self._contents(member, [copied], (), {}) for member in self._sites}
        behind = _behind(sorted((each for each in decisions if each.shares), key=lambda each: each.workload.ref))
        for member, each in contents.items():
            self._steer(member, each, [copied], behind)
        return contents

    def _contents(
        self, member: str, copies: Iterable[Copied], decisions: Iterable[Decision], behind: Mapping[Ref, list[Decision]]
    ) -> Contents:
        """`behind` has the workloads that each Service and each disruption budget selects."""
        here = [each for each in decisions if member in each.shares]
        plain = [each.document for each in copies if member in each.clusters]
        plain += [document for each in plain for document in self._needed_by(each, member)]
        plain += [document for each in here for document in each.workload.dependencies(self._sites[member])]
        bodies = [self._own(document, member) for document in plain if self._is_written(document.ref)]
        bodies += [body for each in here for body in self._scaled(each, member)]
        namespaces = set()
        for ref, selected in behind.items():
            serves = any(member in each.shares for each in selected)
            if ref[:2] == BUDGET:
                bodies += [self._budget(self._hub.objects[ref], selected, member)] if serves else []
            elif mesh := _mesh_in(member, ref, selected):
                bodies += exposing(mesh, self._exposure(ref, selected, member))
                namespaces.add(ref.namespace)  # Even a member that only calls needs it.
        # A later version of an object wins: a Service with its mesh's marks, or a budget's part.
        contents = {Document(body).ref: body for body in bodies}
        for name in sorted(namespaces.union(ref.namespace for ref in contents) - _BUILT_IN_NAMESPACES):
            ref, meta = Ref("", "Namespace", "", name), {"name": name, "annotations": _NEVER_PRUNE}
            bare = Document({"apiVersion": "v1", "kind": "Namespace", "metadata": meta})
            contents[ref] = self._own(self._hub.objects.get(ref, bare), member)
        return contents

    def _needed_by(self, copied: Document, member: str) -> list[Document]:
        """Its pods are not planned, as a CronJob's, but they need the same as any."""
        body = overridden(copied.body, self._hub.overrides_of(copied), self._sites[member])
        companions = Companions(copied._replace(body=body), self._hub.objects)
        return companions.all() if companions.has_pods else []

    def _is_written(self, ref: Ref) -> bool:
        if ref[:2] == SECRET and not self._with_secrets:
            self._withheld.add(ref)
            return False
        return not _is_made_by_each_cluster(ref)

    def _own(self, document: Document, member: str) -> Body:
        """The member's copy. It is cleaned first, so that an override can set what a server would assign."""
        body = overridden(cleaned(document.body), self._hub.overrides_of(document), self._sites[member])
        return body | {"metadata": {key: value for key, value in body["metadata"].items() if value}}

    def _scaled(self, decision: Decision, member: str) -> Iterator[Body]:
        workload = decision.workload
        body, field = self._own(workload.document, member), workload.kind.count_field
        if field and workload.autoscaler:
            body["spec"].pop(field, None)
            autoscaler = self._own(workload.autoscaler[0], member)
            own_limits = Document(autoscaler, workload.autoscaler[0].location).read("spec", AutoscalerSpec)
            autoscaler["spec"] |= _limits(decision, own_limits, member, self._sites)
            yield autoscaler
        elif field:
            spec, work = body["spec"], workload.kind.completions_field
            spec[field] = decision.shares[member]
            if work and spec.get(work) is not None and workload.policy.strategy != "Replicate":
                spec[work] = divide_completions(spec[work], decision.shares)[member]
            body = with_asked(body, workload.replicas) if deletes_claims(body) else body
        yield body

    def _budget(self, budget: Document, selected: Sequence[Decision], member: str) -> Body:
        body = self._own(budget, member)
        body["spec"] |= budget_in(member, budget._replace(body=body).read("spec", BudgetSpec), selected)
        return body

    def _rights_left_behind(self, decisions: Iterable[Decision], copies: Iterable[Copied]) -> Iterator[str]:
        """A namespace's policy must not grant rights beyond that namespace."""
        copied, kinds = {each.document.ref for each in copies}, (ROLE_BINDING, (RBAC, "ClusterRoleBinding"))
        bindings = [each for ref, each in self._hub.objects.items() if ref[:2] in kinds and ref not in copied]
        accounts = {account for each in decisions if bindings for account in each.workload.companions.accounts()}
        for each in bindings:
            for account in sorted(read_binding(each).accounts & accounts):
                if account.namespace != each.ref.namespace:
                    yield f"{each.ref} gives {account} rights outside its namespace, so it needs a policy of its own"

    def _steer(
        self, member: str, contents: Contents, routes: Iterable[Copied], behind: Mapping[Ref, list[Decision]]
    ) -> None:
        is_meshed = any(each.workload.policy.mesh for selected in behind.values() for each in selected)
        for route in (each.document for each in routes if is_meshed and each.document.ref in contents):
            copy = route._replace(body=contents[route.ref])
            for ref in sorted(services_reached(copy) & behind.keys()):
                if mesh := _mesh_in(member, ref, behind[ref]):
                    steer(mesh, self._exposure(ref, behind[ref], member), copy)

    def _exposure(self, ref: Ref, decisions: Sequence[Decision], member: str) -> Exposure:
        copy_of, service = partial(self._own, member=member), self._hub.objects[ref]
        own = service._replace(body=copy_of(service))
        return Exposure(own, member, decisions, self._sites, self._hub, copy_of, self._warn_once)

    def _warn_once(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)


def is_stand_in(body: Body) -> bool:
    """Whether it is the Namespace that is made up when the input has none. It must not replace a real one."""
    meta = body["metadata"]
    return Document(body).ref[:2] == NAMESPACE and meta.get("annotations") == _NEVER_PRUNE and not meta.get("labels")


def _behind(decisions: Iterable[Decision]) -> dict[Ref, list[Decision]]:
    behind: dict[Ref, list[Decision]] = {}
    for decision in decisions:
        for selecting in decision.workload.selected_by:
            behind.setdefault(selecting.ref, []).append(decision)
    return behind


def _is_made_by_each_cluster(ref: Ref) -> bool:
    return ref in (Ref("", "Service", "default", "kubernetes"), Ref("", "ConfigMap", ref.namespace, "kube-root-ca.crt"))


def _mesh_in(member: str, service: Ref, decisions: Sequence[Decision]) -> Mesh | None:
    """None too in a member that neither serves nor may."""
    policies = {policy.mesh: policy.ref for each in decisions if (policy := each.workload.policy).mesh}
    if len(policies) > 1:
        named = " and ".join(f"{ref} names {mesh}" for mesh, ref in policies.items())
        raise InputError(f"{service} can be in only one mesh, but in spec.mesh {named}")
    is_reached = any(member in each.shares or member in each.allowed for each in decisions)
    return next(iter(policies), None) if is_reached else None


def _limits(decision: Decision, limits: AutoscalerSpec, member: str, sites: Mapping[str, Site]) -> Body:
    """A member's part of an autoscaler's limits, within the policy's bounds for that member."""
    policy, shares = decision.workload.policy, decision.shares
    bounds = {name: [each for each in policy.bounds if each.sites.matches(sites[name])] for name in shares}
    # An autoscaler may not go below one replica, unless it was written to.
    floors = {name: max([min(1, limits.min_replicas), *(each.least for each in bounds[name])]) for name in shares}
    ceilings = {name: min([MAX_PODS, *(each.most for each in bounds[name] if each.most)]) for name in shares}
    among = {member: shares[member]} if policy.strategy == "Replicate" else shares
    # Hybrid runs more than the workload asks for, and its limits grow in the same proportion.
    scale = max(1, sum(shares.values()) / decision.replicas) if policy.strategy == "Hybrid" else 1

    def divided(total: int, given: Mapping[str, int]) -> dict[str, int]:
        return webster(min(round(total * scale), MAX_PODS) - sum(given[name] for name in among), among, ceilings, given)

    least = divided(limits.min_replicas, floors)
    most = divided(limits.max_replicas, {name: max(1, each) for name, each in least.items()})
    return {"minReplicas": least[member], "maxReplicas": most[member]}


def divide_completions(completions: int, shares: Mapping[str, int]) -> dict[str, int]:
    """No cluster has fewer completions than pods, or it would not use its share."""
    return webster(completions - sum(shares.values()), shares, given=shares)


def _caveats(decision: Decision) -> Iterator[str]:
    workload, policy = decision.workload, decision.workload.policy
    if policy.mesh and not workload.services:
        yield f"{policy.ref} names the mesh {policy.mesh}, but no Service in the input selects {workload.ref}"
    if policy.mirror and workload.services and policy.mirror.cluster not in decision.shares:
        yield f"{workload.ref} has no replicas in {policy.mirror.cluster}, so nothing is mirrored"
    is_split = len(decision.shares) > 1 and policy.strategy != "Replicate"
    if is_split and workload.kind.is_indexed(workload.source):
        yield f"{workload.ref} is Indexed and divided: each cluster counts its indexes from 0"


def budget_in(member: str, budget: BudgetSpec, selected: Sequence[Decision]) -> dict[str, int]:
    """The fields that change. A percentage divides itself, and under Replicate each member has the whole."""
    if all(each.workload.policy.strategy == "Replicate" for each in selected):
        return {}
    pods, asked = Counter[str](), 0
    for decision in selected:
        size = decision.workload.kind.size(decision.workload.source)
        pods.update({name: share * size for name, share in decision.shares.items()})
        # Only Hybrid is meant to run more than is asked. Otherwise that is the surplus of a move.
        is_grown = decision.workload.policy.strategy == "Hybrid"
        asked += size * (max(1, decision.replicas) if is_grown else sum(decision.shares.values()))
    scale, counts = max(1, pods.total() / asked), {}
    if isinstance(budget.min_available, int):
        counts["minAvailable"] = _kept(min(math.ceil(budget.min_available * scale), MAX_PODS), pods)[member]
    if isinstance(budget.max_unavailable, int) and budget.max_unavailable > 0:
        # A member that may lose no pod could never drain a node.
        total = min(round(budget.max_unavailable * scale), MAX_PODS)
        counts["maxUnavailable"] = webster(total - len(pods), pods, given=dict.fromkeys(pods, 1))[member]
    return counts


def _kept(total: int, pods: Counter[str]) -> dict[str, int]:
    """As many members as can be have a pod to spare."""
    parts: dict[str, int] = {}
    for most in ({name: count - 1 for name, count in pods.items()}, pods, None):
        parts = webster(total - sum(parts.values()), pods, most, parts)
    return parts
