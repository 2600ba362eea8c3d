"""The API server's treatment of a new pod or claim.

For a pod: defaults, what webhooks add, LimitRange defaults, priority, default tolerations, RuntimeClass,
`matchLabelKeys`, validation, LimitRange bounds and ResourceQuota. All but `matchLabelKeys` and the quotas' totals are
done once for the pods that share a spec.
"""

from collections import defaultdict
from collections.abc import Hashable

from msgspec import Struct
from msgspec.structs import replace

from moorage.api.devices import ResourceClaim, ResourceClaimTemplate
from moorage.api.pod import Pod, PodSpec
from moorage.api.policy import LimitRange, LimitRangeItem, Namespace, RuntimeClass
from moorage.api.storage import PersistentVolumeClaim, StorageClass
from moorage.workloads.admission import defaults, device_claims, label_keys, limit_ranges
from moorage.workloads.admission.classes import Priorities, require_classes, with_runtime_class
from moorage.workloads.admission.injection import Injection
from moorage.workloads.admission.quotas import Charge, Quotas, stored_claim
from moorage.workloads.admission.validation import validate
from moorage.workloads.errors import NotAdmitted
from moorage.workloads.inventory import Inventory
from moorage.workloads.volumes import default_class, with_class


class _Verdict(Struct, gc=False):
    given: PodSpec  # held so that its id is not reused
    admitted: PodSpec | NotAdmitted
    has_label_keys: bool = False
    charges: tuple[Charge, ...] = ()


class Admission:
    def __init__(self, inventory: Inventory, warnings: list[str]) -> None:
        self._closing = {each.metadata.name for each in inventory.all(Namespace) if each.metadata.deletion_timestamp}
        self._limits: dict[str, list[LimitRangeItem]] = defaultdict(list)
        for limit_range in inventory.all(LimitRange):
            self._limits[limit_range.metadata.namespace] += map(limit_ranges.completed, limit_range.spec.limits)
        self._priorities = Priorities(inventory, warnings)
        self._runtime_classes = {each.metadata.name: each for each in inventory.all(RuntimeClass)}
        self._quotas = Quotas(inventory)
        self._verdicts: dict[Hashable, _Verdict] = {}
        self._inventory, self._injection = inventory, Injection(inventory)
        self._storage_class = default_class(inventory.all(StorageClass))
        self._label_keys = label_keys.Merger()

    def admit(self, pod: Pod) -> Pod | NotAdmitted:
        """The pod as the server would store it, now counted against its quotas."""
        key = self._key(pod)
        verdict = self._verdicts.get(key)
        if verdict is None:
            verdict = self._verdicts[key] = self._judge(pod)
        spec = verdict.admitted
        if isinstance(spec, NotAdmitted):
            return spec
        try:
            if verdict.has_label_keys:
                spec = self._label_keys.merge(spec, pod.metadata.labels)
            if verdict.charges:
                self._quotas.take(verdict.charges, pod)
        except NotAdmitted as refusal:
            return refusal.with_traceback(None)
        return Pod(pod.metadata, spec, pod.status)

    def readmit(self, copy: Pod) -> Pod | NotAdmitted:
        """As `admit`, for a copy of a stored pod. It has what its classes and webhooks gave that one."""
        namespace, spec = copy.metadata.namespace, copy.spec
        try:
            self._require_open(namespace)
            require_classes(spec, self._inventory)
            device_claims.check_templates(namespace, spec, self._inventory)
            if limits := self._limits.get(namespace):
                spec = limit_ranges.with_defaults(spec, limits)
                validate(spec)
                limit_ranges.check(spec, limits)
            self._quotas.take(self._quotas.charges(namespace, spec), copy)
        except NotAdmitted as refusal:
            return refusal.with_traceback(None)
        return copy if spec is copy.spec else Pod(copy.metadata, spec)

    def refusal_to_replace(self, *stored: Pod) -> NotAdmitted | None:
        """The first that their copies would meet once all these pods were deleted. No quota is left changed."""
        for pod in stored:
            self.release(pod)
        copies = [self.readmit(pod) for pod in stored]
        for copy in copies:
            if not isinstance(copy, NotAdmitted):
                self.release(copy)
        for pod in stored:
            self.restore(pod)
        return next((copy for copy in copies if isinstance(copy, NotAdmitted)), None)

    def refund(self, pod: Pod) -> None:
        """Take a pod that `admit` was given, and accepted, off its quotas again."""
        for charge in self._verdicts[self._key(pod)].charges:
            charge.used.subtract(charge.due_from(pod))
        self._quotas.release_own_claims(pod)

    def release(self, stored: Pod) -> None:
        """Take a pod that is deleted off its quotas."""
        self._quotas.release(stored)

    def restore(self, stored: Pod) -> None:
        """Undo `release`."""
        self._quotas.count(stored)

    def unknown_injection(self, pod: Pod) -> str:
        """For a new pod: what a webhook will add that `admit` cannot, for want of its size. Empty if nothing."""
        return self._injection.unknown(pod)

    def admit_claim(self, claim: PersistentVolumeClaim) -> NotAdmitted | None:
        """Count it against its quotas, or say why not. A stored claim is judged only if a file has enlarged it."""
        namespace = claim.metadata.namespace
        before = None if claim.is_new else stored_claim(claim, self._inventory)
        if before is not None and claim.size <= before.size:
            return None
        try:
            if before is None:
                self._require_open(namespace)
            limit_ranges.check_claim(claim, self._limits.get(namespace, ()))
            self._quotas.take_claim(with_class(claim, self._storage_class), before)
        except NotAdmitted as refusal:
            return NotAdmitted(str(refusal), plural=claim.plural)
        return None

    def release_claim(self, claim: PersistentVolumeClaim) -> None:
        """Take a claim that is deleted off its quotas."""
        self._quotas.release_claim(with_class(claim, self._storage_class))

    def restore_claim(self, claim: PersistentVolumeClaim) -> None:
        """Undo `release_claim`."""
        self._quotas.count_claim(with_class(claim, self._storage_class))

    def admit_device_claim(self, new: ResourceClaim | ResourceClaimTemplate) -> NotAdmitted | None:
        """Count a claim against its quotas, or say why it or a template is refused."""
        try:
            device_claims.check_admin_access(new, self._inventory)
            if isinstance(new, ResourceClaim):
                self._quotas.take_device_claim(new)
        except NotAdmitted as refusal:
            return NotAdmitted(str(refusal), plural=new.plural)
        return None

    def admit_awaited_claims(self, stored: Pod) -> NotAdmitted | None:
        """Those that a controller has yet to make for it. If they are refused, the pod is off its quotas."""
        if device_claims.awaits_claims(stored):
            try:
                device_claims.check_templates(stored.metadata.namespace, stored.spec, self._inventory)
                self._quotas.take_own_claims(stored)
            except NotAdmitted as refusal:
                self._quotas.release(stored, with_claims=False)
                return refusal.with_traceback(None)
        return None

    def _key(self, pod: Pod) -> Hashable:
        return pod.metadata.namespace, id(pod.spec), self._injection.marks(pod)

    def _require_open(self, namespace: str) -> None:
        if namespace in self._closing:
            raise NotAdmitted(f"unable to create new content in namespace {namespace} because it is being terminated")

    def _judge(self, pod: Pod) -> _Verdict:
        namespace, given = pod.metadata.namespace, pod.spec
        limits = self._limits.get(namespace)
        try:
            self._require_open(namespace)
            spec = self._injection.added_to(defaults.with_defaults(given), pod, has_limit_ranges=bool(limits))
            if limits:
                spec = limit_ranges.with_defaults(spec, limits)
            class_name, priority, policy = self._priorities.resolve(spec)
            spec = replace(
                spec,
                priority_class_name=class_name,
                priority=priority,
                preemption_policy=policy,
                tolerations=defaults.with_default_tolerations(spec.tolerations),
            )
            if spec.runtime_class_name or spec.overhead:
                spec = with_runtime_class(spec, self._runtime_classes)
            validate(spec)
            if limits:
                limit_ranges.check(spec, limits)
            if spec.resource_claims:
                device_claims.check_templates(namespace, spec, self._inventory)
            return _Verdict(given, spec, bool(label_keys.named_by(spec)), self._quotas.charges(namespace, spec))
        except NotAdmitted as refusal:
            return _Verdict(given, refusal.with_traceback(None))
