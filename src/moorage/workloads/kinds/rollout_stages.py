"""An Argo Rollout's strategy, as the numbers of new and old pods that its controller goes through."""

from collections.abc import Iterator
from typing import NamedTuple

from moorage.api.controllers import BlueGreen, Canary, CanaryScale, CanaryStep, RolloutSpec
from moorage.workloads.errors import FieldError


class Stage(NamedTuple):
    """It is over when there are just so many pods, and the new ones are ready."""

    new: int
    old: int
    is_paced: bool = False
    """Whether `maxSurge` and `maxUnavailable` bound the way there."""
    awaits_old: bool = False


def stages(spec: RolloutSpec, surge: int, first_step: int | None) -> list[Stage]:
    """From the step with this index, or with no steps at all. A pause ends, and an analysis succeeds."""
    if spec.strategy.blue_green and not spec.strategy.canary:
        return list(_blue_green(spec.strategy.blue_green, spec.replicas, has_preview=first_step is not None))
    canary = spec.strategy.canary or Canary()
    return list(_canary(canary, spec.replicas, surge, len(canary.steps) if first_step is None else first_step))


def manual_pause(spec: RolloutSpec, first_step: int) -> str | None:
    """Where it first waits for somebody to promote it."""
    if canary := spec.strategy.canary:
        waits = (index for index, step in enumerate(canary.steps) if step.pause and step.pause.duration is None)
        return next((f"at spec.strategy.canary.steps[{index}]" for index in waits if index >= first_step), None)
    blue_green = spec.strategy.blue_green
    return "at its preview" if blue_green and not blue_green.auto_promotion_enabled else None


def _blue_green(strategy: BlueGreen, replicas: int, *, has_preview: bool) -> Iterator[Stage]:
    if has_preview and strategy.preview_replica_count is not None:
        yield Stage(strategy.preview_replica_count, replicas)
    yield Stage(replicas, replicas)
    yield Stage(replicas, 0)


def _canary(canary: Canary, replicas: int, surge: int, first_step: int) -> Iterator[Stage]:
    routing = canary.traffic_routing
    whole = routing.max_traffic_weight if routing else 100
    weight, scale = 0, None
    for index, step in enumerate((*canary.steps, CanaryStep(set_weight=whole))):
        before = weight
        if step.set_weight is not None:
            weight = step.set_weight
            if weight > whole:
                raise FieldError(f"spec.strategy.canary.steps[{index}].setWeight", f"may not be above {whole}")
        if step.set_canary_scale:
            if routing is None:
                raise FieldError(f"spec.strategy.canary.steps[{index}].setCanaryScale", "needs trafficRouting")
            scale = None if step.set_canary_scale.match_traffic_weight else step.set_canary_scale
        if index == len(canary.steps):
            scale = None
        elif index < first_step:
            continue
        if routing:
            # The old pods serve their share of the traffic until the new ones are ready to take it.
            yield _routed(canary, replicas, whole, weight, scale, min(before, weight))
            stage = _routed(canary, replicas, whole, weight, scale, weight)
        else:
            stage = _nearest(replicas, weight, may_surge=surge > 0)
        yield stage
        if step.experiment:
            new, old = (
                sum(each.replicas for each in step.experiment.templates if each.spec_ref == side)
                for side in ("canary", "stable")
            )
            yield Stage(stage.new + new, stage.old + old, awaits_old=old > 0)
            yield Stage(stage.new, stage.old)
    yield Stage(replicas, 0, is_paced=routing is None)


def _routed(canary: Canary, replicas: int, whole: int, weight: int, scale: CanaryScale | None, traffic: int) -> Stage:
    def share(part: int) -> int:
        return max(0, -(-replicas * part // whole))

    def at_least_minimum(pods: int) -> int:
        return pods and max(pods, min(canary.min_pods_per_replica_set, replicas))

    if scale and scale.replicas is not None:
        new, weight = scale.replicas, 0
    else:
        weight = scale.weight if scale and scale.weight is not None else weight
        new = at_least_minimum(share(weight))
    if not canary.dynamic_stable_scale:
        return Stage(new, replicas)
    return Stage(at_least_minimum(new), at_least_minimum(share(whole - min(weight, traffic))))


def _nearest(replicas: int, weight: int, *, may_surge: bool) -> Stage:
    """Without a router the pods are the weights. One more is used if that comes closer, and half a pod rounds up."""
    down, up = replicas * weight // 100, -(-replicas * weight // 100)
    may_empty = weight in (0, 100) or (replicas == 1 and not may_surge)
    splits = []
    for total in (replicas, replicas + 1) if may_surge else (replicas,):
        if up < total or may_empty:
            splits.append((up, total))
        if total * weight % 100 != 50 and (down or may_empty):
            splits.append((down, total))
    if not (replicas and splits):
        return Stage(0, replicas, is_paced=True)
    new, total = min(splits, key=lambda split: abs(split[0] * 100 / split[1] - weight))
    return Stage(new, total - new, is_paced=True)
