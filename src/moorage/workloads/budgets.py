"""The status that the disruption controller would give a PodDisruptionBudget."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from moorage.api.meta import is_true
from moorage.api.pod import Pod
from moorage.api.policy import BudgetStatus, PodDisruptionBudget
from moorage.api.selectors import compile_selector
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory, LabelIndex
from moorage.workloads.kinds import NO_WORKLOAD, controller_named, kind_of
from moorage.workloads.kinds.making import is_active

_PERCENTAGE = re.compile(r"(100|[0-9]{1,2})%")


def with_status(budget: PodDisruptionBudget, index: LabelIndex[Pod], inventory: Inventory) -> PodDisruptionBudget:
    spec = budget.spec
    pods = index.select(budget.metadata.namespace, compile_selector(spec.selector))
    if spec.max_unavailable is not None:
        if spec.min_available is not None:
            raise FieldError("spec", "minAvailable and maxUnavailable cannot both be set")
        expected = _scale(pods, inventory)
        desired = max(0, expected - _number(spec.max_unavailable, expected, "spec.maxUnavailable"))
    elif spec.min_available is not None:
        expected = len(pods) if isinstance(spec.min_available, int) else _scale(pods, inventory)
        desired = _number(spec.min_available, expected, "spec.minAvailable")
    else:
        expected = desired = 0
    healthy = sum(map(is_healthy, pods))
    return replace(budget, status=BudgetStatus(max(0, healthy - desired) if expected else 0, {}, healthy, desired))


def is_healthy(pod: Pod) -> bool:
    """A hand-written pod has no conditions, and is taken to be ready once it has a node."""
    conditions = pod.status.conditions
    return is_active(pod) and (is_true(conditions, "Ready") if conditions else bool(pod.spec.node_name))


def _number(value: int | str, total: int, field: str) -> int:
    if isinstance(value, int) and value >= 0:
        return value
    if isinstance(value, str) and (match := _PERCENTAGE.fullmatch(value)):
        return -(-total * int(match[1]) // 100)
    raise FieldError(field, f"{value!r} is neither a count nor a percentage from 0% to 100%")


def _scale(pods: Sequence[Pod], inventory: Inventory) -> int:
    """The replicas that the pods' controllers ask for; 0 if one has no scale, since the budget then allows nothing."""
    scales: dict[int, int] = {}
    unknown = 0
    for pod in pods:
        owner, reference = inventory.owner_of(pod), pod.metadata.controller
        if owner and (parent := inventory.owner_of(owner)) and kind_of(parent).revisions is type(owner):
            owner = parent
        kind = kind_of(owner) if owner else NO_WORKLOAD
        if owner and kind.has_scale and kind.count_field and not kind.group_label:
            scales[id(owner)] = kind.count(owner)
        elif reference is not None:
            if not controller_named(reference.kind).has_scale:
                return 0
            # The controller is not in the input, or counts groups, so its pods are the best evidence of its scale.
            unknown += is_active(pod)
    return sum(scales.values()) + unknown
