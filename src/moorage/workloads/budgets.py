"""The status that the disruption controller would give a PodDisruptionBudget."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.meta import is_true
from moorage.api.pod import Pod
from moorage.api.policy import BudgetSpec, BudgetStatus, PodDisruptionBudget
from moorage.api.selectors import compile_selector
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory, LabelIndex
from moorage.workloads.kinds import NO_WORKLOAD, controller_named, controller_of, kind_of
from moorage.workloads.kinds.making import is_active

_PERCENTAGE = re.compile(r"(100|[0-9]{1,2})%")


class Scale(NamedTuple):
    pods: int
    """What the controllers ask for; 0 if one has no scale, since a budget that needs it then allows nothing."""
    is_known: bool
    """Whether they are all in the input."""


def is_status_stale(budget: PodDisruptionBudget, inventory: Inventory) -> bool:
    """Whether it has none, or a file has changed the spec that its status was for."""
    earlier = inventory.history.earlier(budget) if inventory.history else None
    return budget.status is None or (isinstance(earlier, PodDisruptionBudget) and earlier.spec != budget.spec)


def with_status(budget: PodDisruptionBudget, index: LabelIndex[Pod], inventory: Inventory) -> PodDisruptionBudget:
    pods = index.select(budget.metadata.namespace, compile_selector(budget.spec.selector))
    scale = scale_of(((pod, 1) for pod in pods), inventory)
    return replace(budget, status=status_for(budget.spec, len(pods), scale.pods, sum(map(is_healthy, pods))))


def status_for(spec: BudgetSpec, pods: int, scale: int, healthy: int) -> BudgetStatus:
    """Raises FieldError for a spec that the API server would refuse."""
    if spec.max_unavailable is not None:
        if spec.min_available is not None:
            raise FieldError("spec", "minAvailable and maxUnavailable cannot both be set")
        expected = scale
        desired = max(0, expected - _number(spec.max_unavailable, expected, "spec.maxUnavailable"))
    elif spec.min_available is not None:
        expected = pods if isinstance(spec.min_available, int) else scale
        desired = _number(spec.min_available, expected, "spec.minAvailable")
    else:
        expected = desired = 0
    return BudgetStatus(max(0, healthy - desired) if expected else 0, {}, healthy, desired)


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


def scale_of(groups: Iterable[tuple[Pod, int]], inventory: Inventory) -> Scale:
    """Each pod stands for that many of its controller."""
    scales: dict[int, int] = {}
    counted, is_known, has_scale = 0, True, True
    for pod, count in groups:
        owner, reference = controller_of(pod, inventory), pod.metadata.controller
        if owner and (parent := inventory.owner_of(owner)) and kind_of(parent).revisions is type(owner):
            owner = parent
        kind = kind_of(owner) if owner else NO_WORKLOAD
        if owner and kind.has_scale and kind.count_field and not kind.group_label:
            scales[id(owner)] = kind.count(owner)
        elif reference is not None:
            has_scale &= controller_named(reference.kind).has_scale and kind.has_scale
            is_known &= owner is not None
            # The controller is not in the input, or counts groups, so its pods are the best evidence of its scale.
            counted += count * is_active(pod)
    return Scale(sum(scales.values()) + counted if has_scale else 0, is_known)
