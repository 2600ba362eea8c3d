"""Argo's Rollouts: Deployments with strategies of their own, whose template may be another workload's."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from moorage.api.controllers import ROLLOUT_HASH, Canary, Deployment, ReplicaSet, Rollout
from moorage.api.meta import Object
from moorage.api.pod import PodTemplate
from moorage.workloads.changes import Pace, Pods, Update, WorkloadEdit, pace
from moorage.workloads.errors import Unplannable
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.deployment import DeploymentKind, Trader
from moorage.workloads.kinds.rollout_stages import Stage, manual_pause, stages

_LENDERS = {each.kind: each for each in (Deployment, ReplicaSet)}


class RolloutKind(DeploymentKind):
    """Its spec has every field that a Deployment's controller reads, but for the strategy."""

    model: Any = Rollout
    has_fixed_selector = False
    short_names = ("ro",)
    is_known_to_fleet = False
    may_have_gangs = False
    revision_label = ROLLOUT_HASH

    def pace(self, workload: Any) -> Pace:
        strategy = workload.spec.strategy
        canary = strategy.canary or Canary()
        if canary.traffic_routing or (strategy.blue_green and not strategy.canary):
            return Pace(workload.spec.replicas, 0)
        return pace(canary.max_surge, canary.max_unavailable, workload.spec.replicas, "spec.strategy.canary")

    def direct(self, workload: Any, update: Update, owner: ReplicaSet, inventory: Inventory) -> list[str]:
        first = _first_step(workload, owner, inventory)
        update.roller = partial(_Roller, stages(workload.spec, update.pace.surge, first))
        pause = None if first is None or update.held else manual_pause(workload.spec, first)
        return [f"it waits {pause} until it is promoted; the plan shows what follows that"] if pause else []

    def lender(self, workload: Any) -> tuple[type[Object], str] | None:
        reference = workload.spec.workload_ref
        return (_LENDERS[reference.kind], reference.name) if reference and reference.kind in _LENDERS else None

    def expand(self, workload: Any, inventory: Inventory) -> Sequence[Object]:
        spec, reference, named = workload.spec, workload.spec.workload_ref, self.lender(workload)
        lender: Any = named and inventory.find(named[0], workload.metadata.namespace, named[1])
        if lender:
            spec = replace(spec, template=lender.spec.template, selector=spec.selector or lender.spec.selector)
        if running := _running_revision(workload, inventory):
            spec = replace(spec, template=_unhashed(running.spec.template))
            if spec.selector is None and (selector := running.spec.selector):
                labels = {key: value for key, value in selector.match_labels.items() if key != ROLLOUT_HASH}
                spec = replace(spec, selector=replace(selector, match_labels=labels))
        elif reference and not lender:
            raise Unplannable(f"its template is that of {reference.kind} {reference.name}, which is not in the input")
        resolved = replace(workload, spec=spec)
        # With `onsuccess`, the lender's pods hold their room until the Rollout has all of its own.
        if lender and (
            reference.scale_down == "progressively" or (reference.scale_down == "onsuccess" and lender.is_new)
        ):
            return [resolved, replace(lender, spec=replace(lender.spec, replicas=0))]
        return [resolved]


class _Roller(Trader):
    def __init__(self, course: list[Stage], change: WorkloadEdit, update: Update, pods: Pods) -> None:
        super().__init__(change, update, pods)
        self._ahead = course[::-1]

    def act(self) -> None:
        while self._ahead:
            stage = self._ahead[-1]
            self._approach(stage)
            is_waiting = self.awaited or (stage.awaits_old and self.ailing)
            if is_waiting or (len(self.new), len(self.old)) != (stage.new, stage.old):
                return
            self._ahead.pop()

    def _approach(self, stage: Stage) -> None:
        excess_old, excess_new = len(self.old) - stage.old, len(self.new) - stage.new
        ceiling = stage.new + stage.old
        if stage.is_paced:
            surge, unavailable = self.update.pace
            ceiling, floor = self.replicas + surge, self.replicas - unavailable
            # The side that shrinks counts in full, and the other only as far as it is ready.
            if excess_new > 0:
                excess_new = min(excess_new, len(self.new) + len(self.old) - len(self.ailing) - floor)
            excess_old = min(excess_old, len(self.old) + self.updated() - floor)
        self.shed(excess_old)
        if excess_new > 0:
            for slot in sorted(self.new, key=lambda slot: slot not in self.awaited)[:excess_new]:
                self.withdraw(slot)
        for _ in range(min(stage.old, ceiling - len(self.new)) - len(self.old)):
            self.restore()
        self.grow(min(stage.new, ceiling - len(self.old)) - len(self.new))


def _first_step(rollout: Rollout, target: ReplicaSet, inventory: Inventory) -> int | None:
    """None on the way back to the stable revision, which skips them all. Another template or other steps start anew."""
    status, digest = rollout.status, target.spec.template.metadata.labels.get(ROLLOUT_HASH)
    if digest == status.stable_hash:
        return None
    earlier = inventory.history.earlier(rollout) if inventory.history else None
    before, after = (
        each.spec.strategy.canary or Canary()
        for each in (earlier if isinstance(earlier, Rollout) else rollout, rollout)
    )
    return status.current_step_index if digest == status.current_pod_hash and before.steps == after.steps else 0


def _running_revision(rollout: Rollout, inventory: Inventory) -> ReplicaSet | None:
    """Unless a file changes the template. The controller adds labels and affinity to it, which are no change."""
    status, history = rollout.status, inventory.history
    digest = status.stable_hash if status.abort else status.current_pod_hash
    if not digest or (history and history.is_edited(rollout)):
        return None
    own = inventory.owned_by(rollout, ReplicaSet)
    return next((each for each in own if each.spec.template.metadata.labels.get(ROLLOUT_HASH) == digest), None)


def _unhashed(template: PodTemplate) -> PodTemplate:
    labels = {key: value for key, value in template.metadata.labels.items() if key != ROLLOUT_HASH}
    return replace(template, metadata=replace(template.metadata, labels=labels))
