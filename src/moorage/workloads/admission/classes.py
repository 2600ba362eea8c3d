"""What a pod takes from its PriorityClass and its RuntimeClass."""

from collections.abc import Mapping

from msgspec.structs import replace

from moorage.api.meta import ObjectMeta
from moorage.api.pod import PodSpec, PreemptionPolicy
from moorage.api.policy import PriorityClass, RuntimeClass
from moorage.workloads.errors import NotAdmitted
from moorage.workloads.inventory import Inventory
from moorage.workloads.missing_classes import gone_class

_BUILT_IN = (
    PriorityClass(ObjectMeta(name="system-cluster-critical"), 2_000_000_000),
    PriorityClass(ObjectMeta(name="system-node-critical"), 2_000_001_000),
)
_HIGHEST_USER_PRIORITY = 1_000_000_000


class Priorities:
    def __init__(self, inventory: Inventory, warnings: list[str]) -> None:
        self._classes = {each.metadata.name: each for each in _BUILT_IN}
        default: PriorityClass | None = None
        for each in sorted(inventory.all(PriorityClass), key=lambda each: each.is_new):
            name = each.metadata.name
            if each.is_new and each.global_default and default is not None:
                warnings.append(f"PriorityClass {name} would be refused: {default.key} is already the global default")
            elif each.is_new and each.value > _HIGHEST_USER_PRIORITY and name not in self._classes:
                warnings.append(f"PriorityClass {name} would be refused: its value is above {_HIGHEST_USER_PRIORITY}")
            else:
                self._classes[name] = each
                if each.global_default and (default is None or each.value < default.value):
                    default = each
        self._classes[""] = default or PriorityClass()

    def resolve(self, spec: PodSpec) -> tuple[str, int, PreemptionPolicy]:
        """The pod's class name, priority and preemption policy."""
        found = self._classes.get(spec.priority_class_name)
        if found is None:
            raise _no_priority_class(spec)
        if spec.priority not in (None, found.value):
            raise _disagreement(f"integer value of priority ({spec.priority})", found.value)
        if spec.preemption_policy not in (None, found.preemption_policy):
            raise _disagreement(f"string value of PreemptionPolicy ({spec.preemption_policy})", found.preemption_policy)
        return found.metadata.name, found.value, found.preemption_policy


def require_classes(stored: PodSpec, inventory: Inventory) -> None:
    """Raises NotAdmitted if a class that a stored pod names is known to be gone."""
    if kind := gone_class(stored, inventory):
        raise _no_priority_class(stored) if kind is PriorityClass else _no_runtime_class(stored)


def _no_priority_class(spec: PodSpec) -> NotAdmitted:
    return NotAdmitted(f"no PriorityClass with name {spec.priority_class_name} was found")


def _no_runtime_class(spec: PodSpec) -> NotAdmitted:
    return NotAdmitted(f'pod rejected: RuntimeClass "{spec.runtime_class_name}" not found')


def _disagreement(given: str, computed: object) -> NotAdmitted:
    return NotAdmitted(
        f"the {given} must not be provided in pod spec; "
        f"priority admission controller computed {computed} from the given PriorityClass name"
    )


def with_runtime_class(spec: PodSpec, classes: Mapping[str, RuntimeClass]) -> PodSpec:
    found = classes.get(spec.runtime_class_name) if spec.runtime_class_name else RuntimeClass()
    if found is None:
        raise _no_runtime_class(spec)
    overhead, scheduling = found.overhead.pod_fixed, found.scheduling
    if spec.overhead and not overhead:
        raise NotAdmitted("pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead")
    if spec.overhead and spec.overhead != overhead:
        raise NotAdmitted("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead")
    for key, value in scheduling.node_selector.items():
        if (own := spec.node_selector.get(key, value)) != value:
            raise NotAdmitted(
                f"conflict: runtimeClass.scheduling.nodeSelector[{key}] = {value}; pod.spec.nodeSelector[{key}] = {own}"
            )
    return replace(
        spec,
        overhead=overhead,
        node_selector=spec.node_selector | scheduling.node_selector,
        tolerations=spec.tolerations + tuple(each for each in scheduling.tolerations if each not in spec.tolerations),
    )
