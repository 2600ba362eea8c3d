"""Pods that exist only for a question: created as the API server would, and taken back without a trace."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.policy import ResourceQuota
from moorage.api.storage import PersistentVolumeClaim
from moorage.capacity.copies import TrackedReplica
from moorage.state.cluster import Cluster, Trial
from moorage.state.pods import record_pod
from moorage.state.traits import TraitsInterner
from moorage.workloads import Prepared
from moorage.workloads.errors import Refusal
from moorage.workloads.replicas import Replica
from moorage.workloads.volumes import Storage


class Creator:
    def __init__(
        self, cluster: Cluster, prepared: Prepared | None = None, traits: TraitsInterner | None = None
    ) -> None:
        """Without `prepared`, the pods have been through admission already and their claims are in the cluster."""
        self._cluster, self._prepared, self._traits = cluster, prepared, traits
        self._undo: list[Callable[[], object]] = []
        self._open_trials = 0

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """The cluster's trial, which here also takes back new pods, their claims and their quota."""
        mark, trial = self.mark(), self._cluster.trial()
        self._open_trials += 1
        try:
            with trial:
                yield trial
        finally:
            self._open_trials -= 1
            if not trial.is_committed:
                self.undo_to(mark)
            elif not self._open_trials:
                self._undo.clear()
                self._cluster.tidy()

    def mark(self) -> int:
        return len(self._undo)

    def on_undo(self, action: Callable[[], object]) -> None:
        """For a change of the caller's own that a trial must take back too."""
        self._undo.append(action)

    def undo_to(self, mark: int) -> None:
        """Take back what was created since the mark. None of it may be placed."""
        while len(self._undo) > mark:
            self._undo.pop()()

    def add_owners(self, owners: Iterable[Object]) -> None:
        for owner in owners:
            if self._cluster.apply(owner):
                self._undo.append(partial(self._cluster.apply, owner, present=False))

    def create(self, replica: Replica) -> TrackedReplica | str:
        """Put its pods through admission and into the state, unplaced. Or why they would be refused."""
        admitted = replica.pods
        if self._prepared:
            if new := [claim for claim in replica.claims if claim.key not in self._cluster.storage.claims]:
                self._add_claims(self._prepared, new)
            if isinstance(verdict := self._admit(self._prepared, replica.pods), str):
                return verdict
            admitted = verdict
        return self.track(admitted)

    def track(self, admitted: Sequence[Pod]) -> TrackedReplica:
        cluster, traits, copy = self._cluster, self._traits, {}
        for source in admitted:
            pod = record_pod(source, traits.of(source), cluster.census) if traits else cluster.track(source)
            copy[pod] = source
            self._undo.append(partial(cluster.forget, pod))
        return copy

    def charge(self, replica: Replica, times: int) -> int:
        """Charge quotas for up to this many replicas like it, without creating any. Returns how many they allow."""
        prepared, namespace = self._prepared, replica.pods[0].metadata.namespace
        if prepared and any(each.metadata.namespace == namespace for each in prepared.inventory.all(ResourceQuota)):
            for number in range(times):
                mark = self.mark()
                if isinstance(self._admit(prepared, replica.pods), str):
                    self.undo_to(mark)
                    return number
        return times

    def _admit(self, prepared: Prepared, sources: Sequence[Pod]) -> list[Pod] | str:
        pods = []
        for source in sources:
            admitted = prepared.admission.admit(source)
            if isinstance(admitted, Refusal):
                return admitted.message(source.metadata.name)
            self._undo.append(partial(prepared.admission.refund, source))
            pods.append(admitted)
        return pods

    def _add_claims(self, prepared: Prepared, claims: Sequence[PersistentVolumeClaim]) -> None:
        cluster = self._cluster
        storage = Storage(prepared.inventory, claims, cluster.storage.volumes.values())
        for claim in storage.claims.values():
            for source in filter(None, (claim, storage.volumes.get(claim.spec.volume_name))):
                before = None if source is claim else cluster.storage.volumes.get(source.key)
                cluster.apply(source)
                self._undo.append(partial(cluster.apply, before or source, present=before is not None))
