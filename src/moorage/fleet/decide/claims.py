"""The claims that hold a workload's data, as its spec names them."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import NamedTuple

from moorage.api.documents import Body, map_at, maps_in
from moorage.api.storage import PersistentVolumeClaim

FindClaim = Callable[[str], PersistentVolumeClaim | None]
"""By name, in one member and the workload's namespace."""
_RETENTION = "persistentVolumeClaimRetentionPolicy"


class Claims(NamedTuple):
    """A generic ephemeral volume's is not among them: it never outlives its pod."""

    shared: frozenset[str] = frozenset()
    """Those that every replica mounts."""
    prefixes: frozenset[str] = frozenset()
    """Of those that each replica has to itself. Its ordinal follows, and in a group perhaps the worker's."""
    first_ordinal: int = 0

    def __bool__(self) -> bool:
        return bool(self.shared or self.prefixes)

    def __str__(self) -> str:
        return ", ".join(sorted([*self.shared, *(f"{each}N" for each in self.prefixes)]))

    def has_shared(self, find: FindClaim) -> bool:
        return any(_has_volume(find(name)) for name in self.shared)

    def replicas_with_data(self, find: FindClaim) -> int:
        """How many replicas would find a volume of their own, whether or not they run."""
        ordinals = enumerate(count(self.first_ordinal))
        return next(n for n, ordinal in ordinals if not any(_has_volume(find(f"{p}{ordinal}")) for p in self.prefixes))

    def replica_of(self, name: str) -> int | None:
        """Whose own claim this is, counting from 0."""
        found = (re.fullmatch(rf"{re.escape(each)}(\d+)(-\d+)?", name) for each in self.prefixes)
        return next((int(each[1]) - self.first_ordinal for each in found if each), None)


def claims_of(versions: Iterable[Body]) -> Claims:
    """Of one object, whichever of these versions runs."""
    shared, prefixes, first = set[str](), set[str](), 0
    for body in versions:
        for fields in maps_in(body.get("spec")):
            names = map_at(fields, "persistentVolumeClaim").get("claimName"), fields.get("volumeClaimName")
            shared.update(each for each in names if each and isinstance(each, str))
            if isinstance(templates := fields.get("volumeClaimTemplates"), list):
                stems = (map_at(each, "metadata").get("name") for each in templates)
                prefixes.update(f"{stem}-{body['metadata']['name']}-" for stem in stems)
        first = start if isinstance(start := map_at(body, "spec", "ordinals").get("start"), int) else first
    return Claims(frozenset(shared), frozenset(prefixes), first)


def deletes_claims(body: Body) -> bool:
    """Whether its controller has claims deleted with their replicas."""
    return any("Delete" in each[_RETENTION].values() for each in _retaining(body))


def retain_claims(body: Body) -> None:
    for fields in _retaining(body):
        fields[_RETENTION] = {"whenDeleted": "Retain", "whenScaled": "Retain"}


def endangered(copy: Body, staying: int, claims: Iterable[PersistentVolumeClaim]) -> Iterator[PersistentVolumeClaim]:
    """Those of its namespace that the garbage collector may take when only so many replicas stay."""
    own, is_deleting, uid = claims_of([copy]), deletes_claims(copy), copy["metadata"].get("uid")
    for claim in claims:
        owners, replica = claim.metadata.owner_references, own.replica_of(claim.metadata.name)
        is_owned = not staying and any(each.uid == uid for each in owners)
        is_leaving = replica is not None and (replica >= staying or not staying)
        if (is_owned or (is_leaving and (is_deleting or owners))) and all(each.kind != "Namespace" for each in owners):
            yield claim


def _retaining(body: Body) -> list[Body]:
    return [each for each in maps_in(body.get("spec")) if isinstance(each.get(_RETENTION), dict)]


def _has_volume(claim: PersistentVolumeClaim | None) -> bool:
    return claim is not None and bool(claim.spec.volume_name) and not claim.metadata.deletion_timestamp
