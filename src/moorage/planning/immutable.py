"""Updates that the API server refuses, because they change a field that is fixed once the object exists."""

from collections.abc import Iterator

from moorage.api.controllers import DaemonSet, Deployment, Job, ReplicaSet, StatefulSet
from moorage.api.findings import Code, Finding, path_of
from moorage.api.meta import Object
from moorage.api.storage import ClaimSpec, PersistentVolumeClaim
from moorage.manifests import Manifests


def refused_updates(manifests: Manifests) -> Iterator[Finding]:
    for stored, updated in manifests.updates():
        before, after = dict(_fixed_fields(stored)), dict(_fixed_fields(updated))
        # A trimmed dump may lack what every stored object has.
        if changed := [field for field, value in before.items() if value is not None and after[field] != value]:
            message = f"{', '.join(changed)} cannot be changed, unless the {stored.kind} is deleted and made again"
            yield Finding(Code.REFUSED, path_of(updated), f"{manifests.location(updated)}: {message}")


def _fixed_fields(obj: Object) -> Iterator[tuple[str, object]]:
    """As far as scheduling reads them, so that a snapshot gives the same answer as a dump."""
    if isinstance(obj, Deployment | ReplicaSet | DaemonSet | StatefulSet):
        yield "spec.selector", obj.spec.selector
    if isinstance(obj, StatefulSet):
        yield "spec.podManagementPolicy", obj.spec.pod_management_policy
        claims = [(each.metadata.name, *_kind_of_disk(each.spec)) for each in obj.spec.volume_claim_templates]
        yield "spec.volumeClaimTemplates", claims
    elif isinstance(obj, Job):
        pod = obj.spec.template.spec
        containers = [(each.name, each.image, each.resources) for each in pod.containers + pod.init_containers]
        yield "spec.template", containers or None
        yield "spec.completionMode", obj.spec.completion_mode
    elif isinstance(obj, PersistentVolumeClaim):
        yield "spec.storageClassName", obj.spec.storage_class_name
        yield "spec.accessModes", obj.spec.access_modes or None


def _kind_of_disk(claim: ClaimSpec) -> tuple[object, ...]:
    return claim.storage_class_name, claim.access_modes, claim.resources
