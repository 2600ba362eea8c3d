"""The API server's treatment of a new pod.

In the server's order: defaults, LimitRange defaults, priority, default tolerations, RuntimeClass, `matchLabelKeys`,
validation, LimitRange bounds and ResourceQuota. All but `matchLabelKeys` and the quotas' totals depend on the
namespace and the spec alone, so they are done once for the pods that share a spec.
"""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.pod import Pod, PodSpec
from moorage.api.policy import LimitRange, LimitRangeItem, Namespace, RuntimeClass
from moorage.workloads.admission import defaults, label_keys, limit_ranges
from moorage.workloads.admission.classes import Priorities, with_runtime_class
from moorage.workloads.admission.quotas import Charge, Quotas
from moorage.workloads.admission.validation import validate
from moorage.workloads.errors import NotAdmitted
from moorage.workloads.inventory import Inventory


class _Verdict(NamedTuple):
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
        self._verdicts: dict[tuple[str, int], _Verdict] = {}
        self._label_keys = label_keys.Merger()

    def admit(self, pod: Pod) -> Pod | NotAdmitted:
        """The pod as the server would store it, now counted against its quotas."""
        key = (pod.metadata.namespace, id(pod.spec))
        verdict = self._verdicts.get(key)
        if verdict is None:
            verdict = self._verdicts[key] = self._judge(key[0], pod.spec)
        _, spec, has_label_keys, charges = verdict
        if isinstance(spec, NotAdmitted):
            return spec
        try:
            if has_label_keys:
                spec = self._label_keys.merge(spec, pod.metadata.labels)
            if charges:
                self._quotas.take(charges, pod)
        except NotAdmitted as refusal:
            return refusal.with_traceback(None)
        return Pod(pod.metadata, spec, pod.status)

    def refund(self, pod: Pod) -> None:
        """Take a pod that `admit` was given, and accepted, off its quotas again."""
        for charge in self._verdicts[pod.metadata.namespace, id(pod.spec)].charges:
            charge.used.subtract(charge.due_from(pod))

    def release(self, stored: Pod) -> None:
        """Take a pod that is deleted off its quotas."""
        self._quotas.release(stored)

    def restore(self, stored: Pod) -> None:
        """Undo `release`."""
        self._quotas.count(stored)

    def _judge(self, namespace: str, given: PodSpec) -> _Verdict:
        limits = self._limits.get(namespace)
        try:
            if namespace in self._closing:
                raise NotAdmitted(
                    f"unable to create new content in namespace {namespace} because it is being terminated"
                )
            spec = defaults.with_defaults(given)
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
            return _Verdict(given, spec, bool(label_keys.named_by(spec)), self._quotas.charges(namespace, spec))
        except NotAdmitted as refusal:
            return _Verdict(given, refusal.with_traceback(None))
