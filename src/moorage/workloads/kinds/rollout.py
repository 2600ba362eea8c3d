"""Argo's Rollouts: Deployments with strategies of their own, whose template may be another workload's."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from moorage.api.controllers import ROLLOUT_HASH, Canary, Deployment, ReplicaSet, Rollout
from moorage.api.meta import Object
from moorage.api.pod import PodTemplate
from moorage.workloads.changes import Pace, pace
from moorage.workloads.errors import Unplannable
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.deployment import DeploymentKind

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
        if self.keeps_old_until_ready(workload):
            return Pace(workload.spec.replicas, 0)
        canary = workload.spec.strategy.canary or Canary()
        return pace(canary.max_surge, canary.max_unavailable, workload.spec.replicas, "spec.strategy.canary")

    def keeps_old_until_ready(self, workload: Any) -> bool:
        strategy = workload.spec.strategy
        if canary := strategy.canary:
            return canary.traffic_routing is not None and not canary.dynamic_stable_scale
        return strategy.blue_green is not None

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
