"""What admission and the volume controllers do to claims and volumes before any pod is scheduled."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

from msgspec.structs import replace

from moorage.api.meta import ObjectMeta
from moorage.api.pod import Pod
from moorage.api.selectors import NodeSelector
from moorage.api.storage import (
    BETA_CLASS,
    BIND_COMPLETED,
    ClaimReference,
    CsiSource,
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeSpec,
    StorageClass,
    StorageStatus,
    VolumeNodeAffinity,
    allowed_nodes,
    is_compatible,
    is_free,
    is_reserved_for,
    suits,
)
from moorage.workloads.inventory import Inventory, controller_reference

_DEFAULT_MARKS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
_AVAILABLE, _BOUND = StorageStatus("Available"), StorageStatus("Bound")


def ephemeral_claims(pod: Pod) -> Iterator[PersistentVolumeClaim]:
    for volume in pod.spec.volumes:
        if volume.ephemeral is not None:
            template = volume.ephemeral.volume_claim_template
            metadata = ObjectMeta(
                name=f"{pod.metadata.name}-{volume.name}",
                namespace=pod.metadata.namespace,
                labels=template.metadata.labels,
                annotations=template.metadata.annotations,
                owner_references=controller_reference(pod),
            )
            yield PersistentVolumeClaim(metadata, template.spec)


class BoundClaims:
    """Binds the claims that do not wait for a pod. `volumes` and `claims` hold the outcome, by key."""

    def __init__(
        self, inventory: Inventory, claims: Sequence[PersistentVolumeClaim], volumes: Iterable[PersistentVolume]
    ) -> None:
        self._classes = {each.key: each for each in inventory.all(StorageClass)}
        self.volumes = {
            each.key: replace(each, status=_AVAILABLE) if each.is_new and not each.status.phase else each
            for each in volumes
        }
        default = default_class(inventory.all(StorageClass))
        self.claims = {claim.key: with_class(claim, default) for claim in claims}
        self.provisioned: dict[str, PersistentVolume] = {}  # by the claim's key

        for claim in self.claims.values():
            if claim.spec.volume_name:
                self._bind_named(claim)
        self._reserved: dict[str, list[PersistentVolume]] = defaultdict(list)
        # Class, then access modes, to free volumes from the smallest up.
        self._free: dict[str, dict[frozenset[str], list[PersistentVolume]]] = defaultdict(dict)
        for volume in sorted(self.volumes.values(), key=lambda each: (each.size, each.key)):
            if (reference := volume.spec.claim_ref) is not None:
                self._reserved[f"{reference.namespace}/{reference.name}"].append(volume)
            elif is_free(volume):
                self._free[volume.class_name].setdefault(frozenset(volume.spec.access_modes), []).append(volume)
        for claim in self.claims.values():
            if not claim.spec.volume_name and not claim.status.phase:
                self._bind_unnamed(claim)

    def notes(self) -> Iterator[str]:
        for name, claims in Counter(volume.class_name for volume in self.provisioned.values()).items():
            where = "within its allowedTopologies" if self._classes[name].allowed_topologies else "for every node"
            yield (
                f"StorageClass {name} binds immediately: {claims} new claim(s) count as provisioned {where}, "
                "though the provisioner may choose one zone"
            )

    def _bind_named(self, claim: PersistentVolumeClaim) -> None:
        volume = self.volumes.get(claim.spec.volume_name)
        said_bound = claim.is_new and claim.status.phase == "Bound"
        if claim.status.phase and not said_bound:
            return
        if said_bound:
            self._mark_bound(claim, claim.spec.volume_name)
        if volume is None:
            return
        unclaimed = volume.spec.claim_ref is None
        # A claim that names its volume is not held to its selector.
        if is_reserved_for(volume, claim) or (
            unclaimed and (said_bound or suits(volume, replace(claim, spec=replace(claim.spec, selector=None))))
        ):
            self._bind(claim, volume)

    def _bind_unnamed(self, claim: PersistentVolumeClaim) -> None:
        storage_class = self._classes.get(claim.class_name)
        if storage_class is not None and storage_class.volume_binding_mode == "WaitForFirstConsumer":
            return
        volume = self._reserved_volume(claim) or self._take_smallest(claim)
        if volume is not None:
            self._bind(claim, volume)
        elif claim.is_new and storage_class is not None and storage_class.can_provision:
            volume = provisioned(claim, storage_class, allowed_nodes(storage_class), self.volumes)
            self.volumes[volume.key] = self.provisioned[claim.key] = volume
            self._mark_bound(claim, volume.key)

    def _reserved_volume(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        modes = set(claim.spec.access_modes)
        for volume in self._reserved.get(claim.key, ()):
            if is_reserved_for(volume, claim) and is_compatible(volume, claim) and modes <= {*volume.spec.access_modes}:
                return volume
        return None

    def _take_smallest(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """The controller spares versatile volumes: it tries those with the fewest access modes first."""
        by_modes = self._free[claim.class_name]
        for modes in sorted(filter(frozenset(claim.spec.access_modes).issubset, by_modes), key=len):
            volumes = by_modes[modes]
            for index in range(bisect_left(volumes, claim.size, key=lambda each: each.size), len(volumes)):
                if suits(volumes[index], claim):
                    return volumes.pop(index)
        return None

    def _bind(self, claim: PersistentVolumeClaim, volume: PersistentVolume) -> None:
        self.volumes[volume.key] = bound_volume(volume, claim)
        self._mark_bound(claim, volume.key)

    def _mark_bound(self, claim: PersistentVolumeClaim, volume_name: str) -> None:
        self.claims[claim.key] = bound_claim(claim, volume_name)


def provisioned(
    claim: PersistentVolumeClaim, storage_class: StorageClass, reach: NodeSelector | None, taken: Container[str]
) -> PersistentVolume:
    """A new volume for the claim, under a name that is not `taken`."""
    name = _name_for(_reference(claim))
    while name in taken:
        name += "-new"
    spec = PersistentVolumeSpec(
        capacity=claim.spec.resources.requests,
        access_modes=claim.spec.access_modes,
        claim_ref=_reference(claim),
        storage_class_name=storage_class.key,
        volume_mode=claim.spec.volume_mode,
        volume_attributes_class_name=claim.spec.volume_attributes_class_name,
        node_affinity=VolumeNodeAffinity(reach),
        csi=CsiSource(storage_class.provisioner, name),
    )
    return PersistentVolume(ObjectMeta(name=name), spec, _BOUND)


def is_supposed(volume: PersistentVolume) -> bool:
    """Whether `provisioned` made it, so that no driver knows of it yet."""
    claim = volume.spec.claim_ref
    return volume.is_new and claim is not None and volume.key.startswith(_name_for(claim))


def _name_for(claim: ClaimReference) -> str:
    return f"pvc-{claim.namespace}.{claim.name}"


def bound_volume(volume: PersistentVolume, claim: PersistentVolumeClaim) -> PersistentVolume:
    return replace(volume, spec=replace(volume.spec, claim_ref=_reference(claim)), status=_BOUND)


def bound_claim(claim: PersistentVolumeClaim, volume_name: str) -> PersistentVolumeClaim:
    metadata = replace(claim.metadata, annotations=claim.metadata.annotations | {BIND_COMPLETED: "yes"})
    return PersistentVolumeClaim(metadata, replace(claim.spec, volume_name=volume_name), _BOUND)


def _reference(claim: PersistentVolumeClaim) -> ClaimReference:
    return ClaimReference(claim.metadata.namespace, claim.metadata.name, claim.metadata.uid)


def default_class(classes: Sequence[StorageClass]) -> StorageClass | None:
    """The newest, then the first by name. One without a creation time is yet to be created."""

    def age(each: StorageClass) -> tuple[float, str]:
        created = each.metadata.creation_timestamp
        return -created.timestamp() if created else float("-inf"), each.key

    marked = (each for each in classes if "true" in map(each.metadata.annotations.get, _DEFAULT_MARKS))
    return min(marked, key=age, default=None)


def with_class(claim: PersistentVolumeClaim, default: StorageClass | None) -> PersistentVolumeClaim:
    if default is None or claim.spec.storage_class_name is not None or BETA_CLASS in claim.metadata.annotations:
        return claim
    if claim.is_new or (default.is_new and not claim.spec.volume_name):
        return replace(claim, spec=replace(claim.spec, storage_class_name=default.key))
    return claim
