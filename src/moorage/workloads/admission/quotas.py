"""ResourceQuotas on pods' requests, limits and number, on claims' storage and number, and on devices."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from moorage.api.devices import ResourceClaim
from moorage.api.names import is_extended
from moorage.api.pod import Pod, PodSpec
from moorage.api.policy import ResourceQuota, ScopeRequirement
from moorage.api.quantity import format_quantity
from moorage.api.requests import pod_requests
from moorage.api.selectors import Requirement
from moorage.api.storage import PersistentVolumeClaim
from moorage.workloads.admission.device_claims import awaits_claims, claim_usage, usage_of_own_claims
from moorage.workloads.admission.label_keys import affinity_terms
from moorage.workloads.admission.limit_ranges import pod_limits
from moorage.workloads.device_claims import made_for
from moorage.workloads.errors import NotAdmitted
from moorage.workloads.inventory import Inventory

ONE = 1000
# A quota on one of these obliges every container to state it.
_MANDATORY = ("cpu", "limits.cpu", "limits.memory", "memory", "requests.cpu", "requests.memory")


class Charge(NamedTuple):
    quota: ResourceQuota
    used: Counter[str]  # the quota's running total, shared by all its charges
    amounts: dict[str, int]

    def due_from(self, pod: Pod) -> dict[str, int]:
        """A finished pod counts only as an object."""
        if not pod.is_finished:
            return self.amounts
        return {name: amount for name, amount in self.amounts.items() if name == "count/pods"}


class Quotas:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._ledgers: dict[str, list[tuple[ResourceQuota, Counter[str]]]] = defaultdict(list)
        for quota in inventory.all(ResourceQuota):
            self._ledgers[quota.metadata.namespace].append((quota, Counter()))
        if self._ledgers:
            for claim in inventory.given(PersistentVolumeClaim):
                if not claim.is_new:
                    self.count_claim(stored_claim(claim, inventory))
            stored = [pod for pod in inventory.given(Pod) if not pod.is_new]
            self._count_device_claims(stored)
            self._count(stored)

    def used(self, quota: ResourceQuota) -> Counter[str]:
        return next(used for each, used in self._ledgers[quota.metadata.namespace] if each is quota)

    def charges(self, namespace: str, spec: PodSpec) -> tuple[Charge, ...]:
        """What each such pod costs. Raises NotAdmitted if the spec leaves out something that a quota limits."""
        if namespace not in self._ledgers:
            return ()
        charges = self._charges(namespace, spec)
        for charge in charges:
            _require_figures(charge.quota, spec)
        return charges

    def take(self, charges: Sequence[Charge], pod: Pod) -> None:
        """Pay every charge, or raise NotAdmitted and pay none."""
        pay([charge._replace(amounts=charge.due_from(pod)) for charge in charges] if pod.is_finished else charges)
        if pod.spec.resource_claims:
            try:
                self.take_own_claims(pod)
            except NotAdmitted:
                for charge in charges:
                    charge.used.subtract(charge.due_from(pod))
                raise

    def take_own_claims(self, pod: Pod) -> None:
        """As `take`, for the device claims that are made from its templates."""
        pay(self._own_claims(pod), ResourceClaim.plural)

    def release_own_claims(self, pod: Pod) -> None:
        for charge in self._own_claims(pod):
            charge.used.subtract(charge.amounts)

    def take_device_claim(self, claim: ResourceClaim) -> None:
        pay(self._device_charges(claim.metadata.namespace, claim_usage(claim, self._inventory)), claim.plural)

    def take_claim(self, claim: PersistentVolumeClaim, before: PersistentVolumeClaim | None) -> None:
        """As `take`. A claim that was stored `before` pays for its growth."""
        usage = _claim_usage(claim) - (_claim_usage(before) if before else Counter())
        pay(self._claim_charges(claim, usage))

    def release_claim(self, claim: PersistentVolumeClaim) -> None:
        for charge in self._claim_charges(claim, _claim_usage(claim)):
            charge.used.subtract(charge.amounts)

    def count_claim(self, claim: PersistentVolumeClaim) -> None:
        for charge in self._claim_charges(claim, _claim_usage(claim)):
            charge.used.update(charge.amounts)

    def release(self, pod: Pod, *, with_claims: bool = True) -> None:
        if pod.metadata.namespace in self._ledgers:
            for charge in self._charges(pod.metadata.namespace, pod.spec):
                charge.used.subtract(charge.due_from(pod))
            if with_claims:
                self.release_own_claims(pod)

    def count(self, pod: Pod, *, with_claims: bool = True) -> None:
        """Charge for a pod that exists, whether or not that exceeds a quota."""
        if pod.metadata.namespace in self._ledgers:
            for charge in self._charges(pod.metadata.namespace, pod.spec):
                charge.used.update(charge.due_from(pod))
            for charge in self._own_claims(pod) if with_claims else ():
                charge.used.update(charge.amounts)

    def _count_device_claims(self, pods: Sequence[Pod]) -> None:
        """The stored ones for which none of these pods pays."""
        claims = [each for each in self._inventory.given(ResourceClaim) if not each.is_new]
        live = (pod for pod in pods if not pod.is_finished) if claims else ()
        paid = {f"{pod.metadata.namespace}/{name}" for pod in live for name in made_for(pod).values()}
        for claim in claims:
            if claim.key not in paid:
                for charge in self._device_charges(claim.metadata.namespace, claim_usage(claim, self._inventory)):
                    charge.used.update(charge.amounts)

    def _own_claims(self, pod: Pod) -> list[Charge]:
        if not pod.spec.resource_claims or pod.metadata.namespace not in self._ledgers:
            return []
        return self._device_charges(pod.metadata.namespace, usage_of_own_claims(pod, self._inventory))

    def _device_charges(self, namespace: str, usage: Mapping[str, int]) -> list[Charge]:
        return [
            Charge(quota, used, {name: ONE * usage[name] for name in quota.spec.hard if usage.get(name)})
            for quota, used in self._ledgers.get(namespace, ())
            if not _scopes(quota)
        ]

    def _count(self, existing: Iterable[Pod]) -> None:
        for pod in existing:
            self.count(pod, with_claims=not awaits_claims(pod))
        for ledgers in self._ledgers.values():
            for quota, used in ledgers:
                for name, amount in quota.status.used.items() if quota.status else ():
                    used[name] = amount

    def _charges(self, namespace: str, spec: PodSpec) -> tuple[Charge, ...]:
        usage = _usage(spec)
        return tuple(
            Charge(quota, used, {name: usage[name] for name in quota.spec.hard if usage.get(name)})
            for quota, used in self._ledgers[namespace]
            if _covers(quota, spec)
        )

    def _claim_charges(self, claim: PersistentVolumeClaim, usage: Mapping[str, int]) -> list[Charge]:
        return [
            Charge(quota, used, {name: usage[name] for name in quota.spec.hard if usage.get(name)})
            for quota, used in self._ledgers.get(claim.metadata.namespace, ())
            if all(
                scope.scope_name == "VolumeAttributesClass" and _accepts(scope, claim.spec.volume_attributes_class_name)
                for scope in _scopes(quota)
            )
        ]


def stored_claim(claim: PersistentVolumeClaim, inventory: Inventory) -> PersistentVolumeClaim:
    """Before a file resized it."""
    earlier = inventory.history.earlier(claim) if inventory.history else None
    return earlier if isinstance(earlier, PersistentVolumeClaim) else claim


def pay(charges: Sequence[Charge], plural: str = Pod.plural) -> None:
    for quota, used, due in charges:
        hard = quota.spec.hard
        if over := sorted(name for name, amount in due.items() if used[name] + amount > hard[name]):
            raise NotAdmitted(
                f"exceeded quota: {quota.metadata.name}, requested: {_figures(over, due)}, "
                f"used: {_figures(over, used)}, limited: {_figures(over, hard)}",
                plural=plural,
            )
    for _, used, due in charges:
        used.update(due)


def _claim_usage(claim: PersistentVolumeClaim) -> Counter[str]:
    usage = {claim.plural: ONE, "requests.storage": claim.size}
    by_class = {f"{claim.class_name}.storageclass.storage.k8s.io/{name}": amount for name, amount in usage.items()}
    return Counter(usage | by_class | {f"count/{claim.plural}": ONE})


def _figures(names: Iterable[str], amounts: Mapping[str, int]) -> str:
    return ",".join(f"{name}={format_quantity(amounts[name])}" for name in names)


def _usage(spec: PodSpec) -> dict[str, int]:
    usage = {"pods": ONE, "count/pods": ONE}
    for name, amount in pod_requests(spec).items():
        usage[f"requests.{name}"] = amount
        if not is_extended(name):
            usage[name] = amount
    for name, amount in pod_limits(spec).items():
        if amount and name in ("cpu", "memory", "ephemeral-storage"):
            usage[f"limits.{name}"] = amount + spec.overhead.get(name, 0)
    return usage


def _require_figures(quota: ResourceQuota, spec: PodSpec) -> None:
    if spec.resources.requests or spec.resources.limits:
        return
    missing = []
    for name in _MANDATORY:
        if name in quota.spec.hard:
            side, _, resource = name.rpartition(".")
            silent = sorted(
                container.name
                for container in spec.containers + spec.init_containers
                if resource not in (container.resources.limits if side == "limits" else container.resources.requests)
            )
            if silent:
                missing.append(f"{name} for: {','.join(silent)}")
    if missing:
        raise NotAdmitted(f"failed quota: {quota.metadata.name}: must specify {'; '.join(missing)}")


def _scopes(quota: ResourceQuota) -> tuple[ScopeRequirement, ...]:
    return (
        *(ScopeRequirement(name, "Exists") for name in quota.spec.scopes),
        *quota.spec.scope_selector.match_expressions,
    )


def _covers(quota: ResourceQuota, spec: PodSpec) -> bool:
    return all(_in_scope(scope, spec) for scope in _scopes(quota))


def _accepts(scope: ScopeRequirement, class_name: str) -> bool:
    return Requirement("", scope.operator, frozenset(scope.values)).accepts(class_name or None)


def _in_scope(scope: ScopeRequirement, spec: PodSpec) -> bool:
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            return (spec.active_deadline_seconds is not None) == (scope.scope_name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            return _is_best_effort(spec) == (scope.scope_name == "BestEffort")
        case "PriorityClass":
            return _accepts(scope, spec.priority_class_name)
        case "CrossNamespacePodAffinity":
            return any(term.namespaces or term.namespace_selector is not None for term in affinity_terms(spec))
    return False


def _is_best_effort(spec: PodSpec) -> bool:
    stated = (spec.resources, *(container.resources for container in spec.containers + spec.init_containers))
    return not any(each.requests.get(name) or each.limits.get(name) for each in stated for name in ("cpu", "memory"))
