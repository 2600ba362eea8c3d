"""Updates that the API server refuses, because they change a field that is fixed once the object exists."""

from collections.abc import Iterator

from moorage.api.findings import Code, Finding, path_of
from moorage.api.meta import Object
from moorage.api.storage import PersistentVolumeClaim
from moorage.manifests import Manifests
from moorage.workloads.kinds import kind_of


def refused_updates(manifests: Manifests) -> Iterator[Finding]:
    for stored, updated in manifests.updates():
        before, after = _fixed_fields(stored), _fixed_fields(updated)
        # A trimmed dump may lack what every stored object has.
        if changed := [field for field, value in before.items() if value is not None and after[field] != value]:
            message = f"{', '.join(changed)} cannot be changed, unless the {stored.kind} is deleted and made again"
            yield Finding(Code.REFUSED, path_of(updated), f"{manifests.location(updated)}: {message}")


def _fixed_fields(obj: Object) -> dict[str, object]:
    """As far as scheduling reads them, so that a snapshot gives the same answer as a dump."""
    if isinstance(obj, PersistentVolumeClaim):
        return {"spec.storageClassName": obj.spec.storage_class_name, "spec.accessModes": obj.spec.access_modes or None}
    return kind_of(obj).fixed_fields(obj)
