"""The volume controller and the provisioners, for the claims that a simulation makes or that its pods use."""

from collections.abc import Container, Iterable, Sequence

from msgspec.structs import replace

from moorage.api.meta import Labels
from moorage.api.node import HOSTNAME, ZONE
from moorage.api.selectors import NodeSelector, NodeSelectorRequirement, NodeSelectorTerm
from moorage.api.storage import (
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    StorageStatus,
    VolumeNodeAffinity,
    is_free,
)
from moorage.engine.events import Deleted, Upserted
from moorage.framework.internal_plugin import Binding
from moorage.simulation.world import World
from moorage.state.storage import VolumeChoice
from moorage.workloads.volumes import BoundClaims, bound_claim, bound_volume, provisioned

Stored = PersistentVolume | PersistentVolumeClaim


class Claims:
    def __init__(self, world: World) -> None:
        self._world, self._cluster, self._storage = world, world.engine.cluster, world.engine.cluster.storage
        self._admission = world.prepared.admission
        self._chosen = world.chosen_volumes
        self._unplaced = world.unplaced_claims
        self.journal: list[tuple[Stored | None, Stored]] | None = None
        """Each object before and after a change, if those are to be taken back."""
        self._keys_by_class: dict[str, Sequence[str] | None] = {}

    def create(self, claims: Iterable[PersistentVolumeClaim]) -> str:
        """Each replaces any of its name. Stops at the first that is refused, and returns why."""
        for claim in claims:
            if earlier := self._storage.claims.get(claim.key):
                if earlier.class_name not in self._storage.classes:
                    continue  # The input does not say what a new one would be like.
                self._admission.release_claim(earlier)
            if refusal := self._admission.admit_claim(claim):
                if earlier:
                    self._admission.restore_claim(earlier)
                return refusal.message(claim.metadata.name)
            self._store_new(claim)
        return ""

    def note(self, binding: Binding) -> None:
        self._chosen += binding.volumes
        for claim in filter(None, (self._storage.claims.get(use.key) for use in binding.pod.volume_claims)):
            if claim.key in self._unplaced:
                self._unplaced.remove(claim.key)
                self._chosen.append(VolumeChoice(claim, None, binding.node))

    def is_any_chosen(self, keys: Container[str]) -> bool:
        return any(each.claim.key in keys for each in self._chosen)

    def bind_chosen(self) -> None:
        """It can wait until a pod leaves, or another wants the claim."""
        chosen, self._chosen[:] = self._chosen[:], []
        for given, existing, node in chosen:
            claim = self._storage.claims[given.key]
            if given.spec.volume_name:
                self._confine(claim, node)
            elif not claim.spec.volume_name:
                volume = bound_volume(existing, claim) if existing else self._provision(claim, node)
                self._put(volume)
                self._put(bound_claim(claim, volume.key))

    def take_back(self) -> None:
        while self.journal:
            before, after = self.journal.pop()
            self._world.engine.handle(Upserted(before) if before else Deleted(after))
            if isinstance(after, PersistentVolumeClaim):
                self._admission.release_claim(after)
            if isinstance(before, PersistentVolumeClaim):
                self._admission.restore_claim(before)

    def _store_new(self, claim: PersistentVolumeClaim) -> None:
        volumes = self._storage.volumes
        storage_class = self._storage.classes.get(claim.class_name)
        waits = storage_class is not None and storage_class.volume_binding_mode == "WaitForFirstConsumer"
        free = [] if waits and not claim.spec.volume_name else [each for each in volumes.values() if is_free(each)]
        outcome = BoundClaims(self._world.prepared.inventory, [claim], free)
        claim = outcome.claims[claim.key]
        self._unplaced.update(outcome.provisioned)
        if volume := outcome.volumes.get(claim.spec.volume_name):
            self._put(volume)
        if claim.metadata.controller:
            self._forget_volume_of(claim)
        self._put(claim)

    def _forget_volume_of(self, claim: PersistentVolumeClaim) -> None:
        """An earlier claim of its name had a volume, which must not pass for one that is reserved for this claim."""
        earlier = self._storage.claims.get(claim.key)
        name = earlier.spec.volume_name if earlier else ""
        if name != claim.spec.volume_name and (volume := self._storage.volumes.get(name)):
            self._put(replace(volume, spec=replace(volume.spec, claim_ref=None), status=StorageStatus("Released")))

    def _put(self, source: Stored) -> None:
        if self.journal is not None:
            table = self._storage.volumes if isinstance(source, PersistentVolume) else self._storage.claims
            self.journal.append((table.get(source.key), source))
        self._world.engine.handle(Upserted(source))

    def _provision(self, claim: PersistentVolumeClaim, node: str) -> PersistentVolume:
        storage_class = self._storage.classes[claim.class_name]
        keys = self._topology_keys(storage_class, node)
        if keys is None:
            # As with most drivers: a share reaches every node, and a disk its zone.
            is_share = "ReadWriteMany" in claim.spec.access_modes
            keys = () if is_share else (ZONE if ZONE in self._labels(node) else HOSTNAME,)
        return provisioned(claim, storage_class, self._reach(node, keys), self._storage.volumes)

    def _confine(self, claim: PersistentVolumeClaim, node: str) -> None:
        """The provisioner is taken to have chosen where the first pod went."""
        volume, keys = (
            self._storage.volumes[claim.spec.volume_name],
            self._topology_keys(self._storage.classes[claim.class_name], node),
        )
        if reach := self._reach(node, keys or ()):
            self._put(replace(volume, spec=replace(volume.spec, node_affinity=VolumeNodeAffinity(reach))))

    def _reach(self, node: str, keys: Sequence[str]) -> NodeSelector | None:
        labels = self._labels(node)
        where = tuple(NodeSelectorRequirement(key, "In", (labels[key],)) for key in keys if key in labels)
        return NodeSelector((NodeSelectorTerm(where),)) if where else None

    def _labels(self, node: str) -> Labels:
        return self._cluster.nodes.records[self._cluster.nodes.row_of[node]].labels

    def _topology_keys(self, storage_class: StorageClass, node: str) -> Sequence[str] | None:
        """What the driver reports on the node; or else what the class, or a volume that it has made, is confined by."""
        csi_node = self._storage.csi_nodes.get(node)
        for driver in csi_node.spec.drivers if csi_node else ():
            if driver.name == storage_class.provisioner:
                return driver.topology_keys or ()
        if storage_class.key not in self._keys_by_class:
            self._keys_by_class[storage_class.key] = self._keys_in_input(storage_class)
        return self._keys_by_class[storage_class.key]

    def _keys_in_input(self, storage_class: StorageClass) -> Sequence[str] | None:
        for volume in self._world.prepared.inventory.all(PersistentVolume):
            if volume.class_name == storage_class.key and volume.spec.claim_ref:
                reach = volume.spec.node_affinity.required
                terms = reach.node_selector_terms[:1] if reach else ()
                return [each.key for term in terms for each in term.match_expressions]
        allowed = storage_class.allowed_topologies
        return sorted({each.key for term in allowed for each in term.match_label_expressions}) or None
