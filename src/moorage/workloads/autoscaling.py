"""The count to which an autoscaler brings its target, whatever the load."""

from collections.abc import Iterator

from moorage.api.autoscalers import KEDA_PAUSED, KEDA_PAUSED_AT, HorizontalPodAutoscaler, ScaledObject, ScaleTarget
from moorage.api.meta import Object
from moorage.api.selectors import as_integer
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import KINDS, kind_of


def scaled_by(autoscaler: Object, inventory: Inventory) -> Iterator[Object]:
    """Its target, if that is in the input and its count changes. Raises FieldError."""
    if isinstance(autoscaler, ScaledObject):
        given = autoscaler.spec.scale_target_ref
        if target := _target(autoscaler, ScaleTarget(given.kind, given.name, given.api_version), inventory):
            yield from _with_count(target, _keda_count(autoscaler, target, inventory))
    # One that KEDA made has the limits that its ScaledObject had before any file changed them.
    elif isinstance(autoscaler, HorizontalPodAutoscaler) and autoscaler.spec and not inventory.owner_of(autoscaler):
        target = _target(autoscaler, autoscaler.spec.scale_target_ref, inventory)
        # A target at 0 has been switched off, and stays so.
        if target and (count := _count(target)):
            yield from _with_count(target, autoscaler.spec.within_limits(count))


def _keda_count(scaler: ScaledObject, target: Object, inventory: Inventory) -> int:
    spec, annotations, count = scaler.spec, scaler.metadata.annotations, _count(target)
    if KEDA_PAUSED_AT in annotations:
        if (pinned := as_integer(annotations[KEDA_PAUSED_AT])) is None or pinned < 0:
            raise FieldError(f"metadata.annotations[{KEDA_PAUSED_AT}]", f"{annotations[KEDA_PAUSED_AT]!r} is no count")
        return pinned
    if annotations.get(KEDA_PAUSED, "false").lower() != "false":
        return count
    rests_at = spec.min_replica_count if spec.idle_replica_count is None else spec.idle_replica_count
    if count == rests_at == 0 and not (_is_touched(scaler, inventory) or _is_touched(target, inventory)):
        return 0  # It is idle in the dump, and no file concerns it.
    return max(1, spec.min_replica_count, min(spec.max_replica_count, count))


def _is_touched(obj: Object, inventory: Inventory) -> bool:
    earlier = inventory.history.earlier(obj) if inventory.history else None
    return obj.is_new or (earlier is not None and getattr(earlier, "spec") != getattr(obj, "spec"))  # noqa: B009


def _target(autoscaler: Object, reference: ScaleTarget, inventory: Inventory) -> Object | None:
    for key, kind in KINDS.items():
        if kind.has_scale and kind.count_field and reference.is_of_kind(*key):
            found: Object | None = inventory.find(kind.model, autoscaler.metadata.namespace, reference.name)
            return found
    return None


def _count(target: Object) -> int:
    return kind_of(target).count(target)


def _with_count(target: Object, count: int) -> Iterator[Object]:
    if count != _count(target):
        yield kind_of(target).with_count(target, count)
