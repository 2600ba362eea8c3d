"""Finds nodes that can reach a pod's bound volumes, and that can get volumes for its unbound claims."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from moorage.api.config.arguments import VolumeBindingArgs
from moorage.api.selectors import Requirement
from moorage.api.storage import SELECTED_NODE, PersistentVolume, PersistentVolumeClaim, allowed_nodes, is_compatible
from moorage.framework.filters import Filter, FixedFilter
from moorage.framework.internal_plugin import Binding, InternalPlugin, PluginError, Setup
from moorage.framework.plugin import ApiClient, Refusal, Rejection
from moorage.plugins.volume_restrictions import missing_claim
from moorage.state.arrays import Indexes, Mask
from moorage.state.changes import Cause
from moorage.state.pods import ClaimUse, PodRecord
from moorage.state.storage import VolumeChoice
from moorage.state.views import ClusterView

_OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_SPACE = "node(s) did not have enough free storage"
_LOST = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
_PROVISION = -1


class _Fitting:
    """For every node at once: which volume each claim would get there, or why it would get none."""

    def __init__(self, cluster: ClusterView, claims: Sequence[PersistentVolumeClaim]) -> None:
        self._cluster, self._storage = cluster, cluster.storage
        self.faults: list[tuple[str, Mask, str]] = []
        """Upstream's reason, the nodes, and our own words for it."""
        self._picks: list[tuple[PersistentVolumeClaim, Sequence[PersistentVolume], Indexes]] = []
        self._check_bound([claim for claim in claims if claim.is_bound])
        self._fit_unbound([claim for claim in claims if not claim.is_bound])

    def choices(self, row: int) -> list[VolumeChoice]:
        node = self._cluster.node(row).name
        by_claim = {
            claim.key: VolumeChoice(claim, None if picks[row] == _PROVISION else volumes[picks[row]], node)
            for claim, volumes, picks in reversed(self._picks)
        }
        return list(by_claim.values())

    def _fault(self, reason: str, nodes: Mask, detail: str, undecided: Mask) -> None:
        """Upstream stops at a node's first fault, among the bound claims and again among the others."""
        self.faults.append((reason, nodes & undecided, detail))
        undecided &= ~nodes

    def _reach(self, volume: PersistentVolume) -> Mask:
        return self._cluster.matching(volume.spec.node_affinity.required, by_name=False)

    def _check_bound(self, claims: list[PersistentVolumeClaim]) -> None:
        undecided = np.ones(self._cluster.node_count, bool)
        for claim in claims:
            volume = self._storage.volumes.get(claim.spec.volume_name)
            if volume is None:
                self._fault(_LOST, undecided.copy(), f"cannot mount {claim.key}, whose volume is gone", undecided)
            elif where := volume.spec.node_affinity.required:
                self._fault(
                    _OUT_OF_REACH, ~self._reach(volume), f"cannot reach volume {volume.key} (on {where})", undecided
                )

    def _fit_unbound(self, claims: list[PersistentVolumeClaim]) -> None:
        undecided = np.ones(self._cluster.node_count, bool)
        unselected, taken = [], dict[str, list[Indexes]]()
        for claim in claims:
            if (node := self._storage.selected_node(claim)) is None:
                unselected.append(claim)
                continue
            elsewhere = self._cluster.by_name().accepted_by(Requirement("", "NotIn", frozenset([node])))
            self._fault(_NO_VOLUME, elsewhere, f"is not {node}, for which {claim.key} is being provisioned", undecided)
            self._picks.append((claim, (), np.full(len(undecided), _PROVISION)))
        for claim in sorted(unselected, key=lambda claim: claim.size):
            self._picks.append((claim, *self._existing(claim, taken.setdefault(claim.class_name, []))))
        for claim, _, picks in self._picks:
            needed = picks == _PROVISION
            storage_class = self._storage.classes[claim.class_name]
            possible = self._cluster.matching(allowed_nodes(storage_class)) & storage_class.can_provision
            self._fault(
                _NO_VOLUME, needed & ~possible, f"has no volume of class {claim.class_name} for {claim.key}", undecided
            )
            driver = self._storage.drivers.get(storage_class.provisioner)
            if driver and driver.spec.storage_capacity and "storage" in claim.spec.resources.requests:
                detail = f"has too little storage of class {claim.class_name} left for {claim.key}"
                self._fault(_NO_SPACE, needed & ~self._with_capacity(claim), detail, undecided)

    def _existing(
        self, claim: PersistentVolumeClaim, taken: list[Indexes]
    ) -> tuple[Sequence[PersistentVolume], Indexes]:
        for volume in self._storage.reserved_for(claim):
            if is_compatible(volume, claim):
                return [volume], np.where(self._reach(volume), 0, _PROVISION)
        pool = self._storage.pool(claim.class_name)
        if pool is None:
            return (), np.full(self._cluster.node_count, _PROVISION)
        taken.append(best := pool.best_for(claim, taken))
        return pool.volumes, np.where(best == pool.none, _PROVISION, best)

    def _with_capacity(self, claim: PersistentVolumeClaim) -> Mask:
        return self._storage.largest_provisionable(claim.class_name) >= claim.size // 1000


class _HasVolumes(FixedFilter):
    reports_every_reason = True

    def __init__(self, fitting: _Fitting, *, all_bound: bool) -> None:
        by_reason: dict[str, Mask] = {}
        for reason, nodes, _ in fitting.faults:
            by_reason[reason] = nodes | by_reason.get(reason, False)

        def details(row: int) -> Iterator[str]:
            return (detail for _, nodes, detail in fitting.faults if nodes[row])

        super().__init__(None, [Rejection(nodes, reason) for reason, nodes in by_reason.items()], details)
        self.is_exact = all_bound


class VolumeBinding(InternalPlugin):
    name = "VolumeBinding"
    judges_only_allocations = True
    prepares_only_allocations = True
    wakes_on = Cause.CLAIM | Cause.STORAGE

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.patience_seconds = setup.profile.args(VolumeBindingArgs).bind_timeout_seconds

    def room_key(self, pod: PodRecord) -> Hashable | None:
        return ()

    def pre_filter(self, pod: PodRecord) -> Filter | Refusal | None:
        if not pod.volume_claims:
            return None
        for use in pod.volume_claims:
            if refusal := self._unusable(pod, use):
                return refusal
        claims = [self.cluster.storage.claims[use.key] for use in pod.volume_claims]
        if not all(claim.is_bound or self._waits_for_pod(claim) for claim in claims):
            return Refusal("pod has unbound immediate PersistentVolumeClaims")
        return _HasVolumes(_Fitting(self.cluster, claims), all_bound=all(claim.is_bound for claim in claims))

    def allocate(self, pod: PodRecord, row: int) -> Sequence[VolumeChoice]:
        claims = (self.cluster.storage.claims.get(use.key) for use in pod.volume_claims)
        waiting = [claim for claim in claims if claim and self._waits_for_pod(claim)]
        return _Fitting(self.cluster, waiting).choices(row) if waiting else ()

    async def pre_bind(self, binding: Binding, api: ApiClient) -> None:
        """Tell the volume controller and the provisioners what was chosen."""
        for claim, volume, node in binding.volumes:
            meta = claim.metadata
            if volume is None and meta.annotations.get(SELECTED_NODE) != node:
                change = {"metadata": {"resourceVersion": meta.resource_version, "annotations": {SELECTED_NODE: node}}}
                await api.call(
                    "PATCH", f"/api/v1/namespaces/{meta.namespace}/persistentvolumeclaims/{meta.name}", change
                )
            elif volume is not None and volume.spec.claim_ref is None:
                await api.call("PATCH", f"/api/v1/persistentvolumes/{volume.key}", _reservation(volume, claim))

    def is_prepared(self, binding: Binding) -> bool:
        return all(self._is_done(choice) for choice in binding.volumes)

    def _is_done(self, choice: VolumeChoice) -> bool:
        storage, key = self.cluster.storage, choice.claim.key
        claim = storage.claims.get(key)
        row = self.cluster.by_name().numbers.get(choice.node)
        if claim is None or row is None:
            raise PluginError(f"binding volumes: claim {key} or node {choice.node} was deleted")
        if claim.is_bound and (volume := storage.volumes.get(claim.spec.volume_name)):
            if not self.cluster.matching(volume.spec.node_affinity.required, by_name=False)[row]:
                raise PluginError(f"binding volumes: node {choice.node} cannot reach volume {volume.key}")
            return True
        if choice.volume is None and not claim.spec.volume_name and storage.selected_node(claim) != choice.node:
            # Removing the annotation is how a provisioner asks for another node.
            raise PluginError(f'binding volumes: provisioning failed for PVC "{claim.metadata.name}"')
        return False

    def _waits_for_pod(self, claim: PersistentVolumeClaim) -> bool:
        storage_class = self.cluster.storage.classes.get(claim.class_name)
        delayed = storage_class is not None and storage_class.volume_binding_mode == "WaitForFirstConsumer"
        return delayed and not claim.spec.volume_name

    def _unusable(self, pod: PodRecord, use: ClaimUse) -> Refusal | None:
        claim, name = self.cluster.storage.claims.get(use.key), use.key.partition("/")[2]
        if claim is None and use.ephemeral:
            return Refusal(f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{name}"')
        if claim is None:
            return missing_claim(use.key)
        if claim.status.phase == "Lost":
            return Refusal(
                f'persistentvolumeclaim "{name}" bound to non-existent persistentvolume "{claim.spec.volume_name}"'
            )
        if claim.metadata.deletion_timestamp:
            return Refusal(f'persistentvolumeclaim "{name}" is being deleted')
        owner = claim.metadata.controller
        if use.ephemeral and not (owner and owner.name == pod.name and pod.uid in ("", owner.uid)):
            return Refusal(f"PVC {use.key} was not created for pod {pod.key} (pod is not owner)")
        return None


def _reservation(volume: PersistentVolume, claim: PersistentVolumeClaim) -> dict[str, object]:
    meta = claim.metadata
    reference = {
        "apiVersion": "v1",
        "kind": claim.kind,
        "namespace": meta.namespace,
        "name": meta.name,
        "uid": meta.uid,
    }
    # The version makes the write fail if someone else has taken the volume meanwhile.
    metadata = {
        "resourceVersion": volume.metadata.resource_version,
        "annotations": {"pv.kubernetes.io/bound-by-controller": "yes"},
    }
    return {"metadata": metadata, "spec": {"claimRef": reference}}
