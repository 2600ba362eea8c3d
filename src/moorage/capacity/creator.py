"""Pods that exist only for a question: created as the API server would, and taken back without a trace."""

from collections.abc import Iterable, Sequence
from functools import partial

from moorage.api.devices import ResourceClaim, ResourceClaimTemplate
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.policy import ResourceQuota
from moorage.api.storage import PersistentVolumeClaim
from moorage.capacity.copies import TrackedReplica
from moorage.state.cluster import Cluster
from moorage.state.traits import TraitsInterner
from moorage.workloads import Prepared
from moorage.workloads.errors import NotAdmitted
from moorage.workloads.replicas import Replica
from moorage.workloads.volumes import BoundClaims


class Creator:
    """Use it within the cluster's trial, which then also takes back the new pods, their claims and their quota."""

    def __init__(
        self, cluster: Cluster, prepared: Prepared | None = None, traits: TraitsInterner | None = None
    ) -> None:
        """Without `prepared`, the pods have been through admission already and their claims are in the cluster."""
        self._cluster, self._prepared, self._traits = cluster, prepared, traits

    def add_owners(self, owners: Iterable[Object]) -> None:
        for owner in owners:
            if self._cluster.apply(owner):
                self._cluster.on_rollback(partial(self._cluster.apply, owner, present=False))

    def add_device_claims(self, sources: Iterable[ResourceClaim | ResourceClaimTemplate]) -> None:
        """One that the cluster has already stays, since neither kind's spec can be changed."""
        cluster = self._cluster
        for source in sources:
            claims = cluster.open_devices().claims
            if isinstance(source, ResourceClaimTemplate):
                is_there = source.key in claims.templates
            else:
                is_there = source.key in claims.by_key and claims.by_key[source.key].source is not None
            if not is_there:
                cluster.apply(source)
                cluster.on_rollback(partial(cluster.apply, source, present=False))

    def create(self, replica: Replica) -> TrackedReplica | str:
        """Put its pods through admission and into the state, unplaced. Or why they would be refused."""
        admitted = replica.pods
        if self._prepared:
            if new := [claim for claim in replica.claims if claim.key not in self._cluster.storage.claims]:
                if refusal := self._admit_claims(self._prepared, new):
                    return refusal
                self._add_claims(self._prepared, new)
            if isinstance(verdict := self._admit(self._prepared, replica.pods), str):
                return verdict
            admitted = verdict
        return self.track(admitted)

    def track(self, admitted: Sequence[Pod]) -> TrackedReplica:
        cluster, traits, copy = self._cluster, self._traits, {}
        for source in admitted:
            pod = cluster.track(source, traits.of(source) if traits else None)
            copy[pod] = source
            self._cluster.on_rollback(partial(cluster.forget, pod))
        return copy

    def charge(self, replica: Replica, times: int) -> int:
        """Charge quotas for up to this many replicas like it, without creating any. Returns how many they allow."""
        prepared, namespace = self._prepared, replica.pods[0].metadata.namespace
        if prepared and any(each.metadata.namespace == namespace for each in prepared.inventory.all(ResourceQuota)):
            for number in range(times):
                with self._cluster.trial() as trial:
                    if isinstance(self._admit(prepared, replica.pods), str):
                        return number
                    trial.commit()
        return times

    def _admit(self, prepared: Prepared, sources: Sequence[Pod]) -> list[Pod] | str:
        pods = []
        for source in sources:
            admitted = prepared.admission.admit(source)
            if isinstance(admitted, NotAdmitted):
                return admitted.message(source.metadata.name)
            self._cluster.on_rollback(partial(prepared.admission.refund, source))
            pods.append(admitted)
        return pods

    def _admit_claims(self, prepared: Prepared, claims: Sequence[PersistentVolumeClaim]) -> str:
        """Why one of them would be refused, if one would."""
        for claim in claims:
            if refusal := prepared.admission.admit_claim(claim):
                return refusal.message(claim.metadata.name)
            if claim.is_new:
                self._cluster.on_rollback(partial(prepared.admission.release_claim, claim))
        return ""

    def _add_claims(self, prepared: Prepared, claims: Sequence[PersistentVolumeClaim]) -> None:
        cluster = self._cluster
        storage = BoundClaims(prepared.inventory, claims, cluster.storage.volumes.values())
        for claim in storage.claims.values():
            for source in filter(None, (claim, storage.volumes.get(claim.spec.volume_name))):
                before = None if source is claim else cluster.storage.volumes.get(source.key)
                cluster.apply(source)
                self._cluster.on_rollback(partial(cluster.apply, before or source, present=before is not None))
