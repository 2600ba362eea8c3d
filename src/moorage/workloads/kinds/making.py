"""What `reconcile` returns, and the steps that the kinds share."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec

from moorage.api.meta import Labels, Object, ObjectMeta, is_true
from moorage.api.pod import Pod, PodSpec, PodTemplate
from moorage.api.selectors import LabelSelector, Selector, compile_selector
from moorage.workloads.changes import WorkloadEdit
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory, controller_reference

REVISION_HASH = "controller-revision-hash"


class Shortfall(msgspec.Struct):
    """What a workload lacks. `objects` is lazy, so that `pods` can be refused before any is made."""

    pods: int = 0
    objects: Iterable[Object] = ()
    warnings: list[str] = []
    # By key, why its controller does not make some of those pods yet. Each is here by the time that `objects` gives it.
    deferred: dict[str, str] = {}
    change: WorkloadEdit | None = None


def checked_selector(selector: LabelSelector | None, template: PodTemplate) -> Selector:
    """Raises FieldError for a selector or template that the API server would refuse."""
    if not template.spec.containers:
        raise FieldError("spec.template.spec.containers", "at least one container is required")
    if selector is None or not (compiled := compile_selector(selector)):
        raise FieldError("spec.selector", "is required, and must not be empty")
    if not compiled.matches(template.metadata.labels):
        raise FieldError("spec.selector", f"{compiled} does not match spec.template.metadata.labels")
    return compiled


def is_active(pod: Pod) -> bool:
    return not pod.is_finished and pod.metadata.deletion_timestamp is None


def is_unready(pod: Pod) -> bool:
    """A hand-written pod has no conditions, and is taken to be ready once it has a node."""
    return bool(pod.spec.node_name and pod.status.conditions) and not is_true(pod.status.conditions, "Ready")


def holds(status: Mapping[str, Any], condition: str) -> bool:
    return any((each.get("type"), each.get("status")) == (condition, "True") for each in status.get("conditions") or ())


def stable_hash(value: object) -> str:
    return f"{zlib.crc32(msgspec.json.encode(value, order='deterministic')):08x}"


def pod_made_from(template: PodTemplate, pods: Iterable[Pod]) -> Pod | None:
    return next((pod for pod in pods if is_made_from(template, pod)), None)


def is_made_from(template: PodTemplate, pod: Pod) -> bool:
    """Admission and webhooks add to a pod, so it may have more than its template."""
    asked, spec = template.spec, pod.spec
    actual = {container.name: container for container in spec.containers + spec.init_containers}
    return (
        template.metadata.labels.items() <= pod.metadata.labels.items()
        and asked.node_selector.items() <= spec.node_selector.items()
        # A DaemonSet's controller replaces the node affinity.
        and (pod.is_daemon or asked.affinity.node_affinity.required in (None, spec.affinity.node_affinity.required))
        and asked.priority_class_name in ("", spec.priority_class_name)
        and all(
            (container := actual.get(wanted.name)) is not None
            and wanted.image == container.image
            and wanted.resources.requests.items() <= container.resources.requests.items()
            and wanted.resources.limits.items() <= container.resources.limits.items()
            for wanted in asked.containers + asked.init_containers
        )
        and (not (rules := _rules(asked)) or rules <= _rules(spec))
    )


def _rules(spec: PodSpec) -> set[tuple[object, ...]]:
    """Less the selectors, which admission rewrites."""
    return {
        *(("toleration", each.key, each.value, each.effect) for each in spec.tolerations),
        *((each.when_unsatisfiable, each.topology_key, each.max_skew) for each in spec.topology_spread_constraints),
        *(("near", each.topology_key) for each in spec.affinity.pod_affinity.required),
        *(("far", each.topology_key) for each in spec.affinity.pod_anti_affinity.required),
    }


class PodMaker:
    """Makes a controller's pods. They share the template's spec and labels unless given their own."""

    def __init__(self, owner: Object, template: PodTemplate, added_labels: Labels | None = None) -> None:
        self._owner = owner.metadata
        self._references = controller_reference(owner)
        self._template = template
        self._labels = template.metadata.labels | (added_labels or {})

    def make(self, name: str, spec: PodSpec | None = None, own_labels: Labels | None = None) -> Pod:
        metadata = ObjectMeta(
            name=name,
            namespace=self._owner.namespace,
            labels=self._labels | own_labels if own_labels else self._labels,
            annotations=self._template.metadata.annotations,
            owner_references=self._references,
        )
        return Pod(metadata, spec or self._template.spec)

    def replicas(self, count: int, inventory: Inventory) -> Iterator[Pod]:
        return map(self.make, islice(inventory.pod_names(self._owner.namespace, self._owner.name), count))
