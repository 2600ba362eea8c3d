"""Volcano's Queue and its scheduler's configuration, and what they say in Moorage's model."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from moorage.api.meta import Count, Int32, Model, Object
from moorage.api.quantity import NO_RESOURCES, ResourceList, scheduling_units
from moorage.api.queues.model import ONE_POOL, QueueKey, QueueSpec, Quota, Stop, account_of

Plugin = Literal["proportion", "capacity"]


class Guarantee(Model, frozen=True):
    resource: ResourceList = NO_RESOURCES


class VolcanoQueueSpec(Model, frozen=True):
    weight: Count = 1
    deserved: ResourceList = NO_RESOURCES
    guarantee: Guarantee = Guarantee()
    capability: ResourceList = NO_RESOURCES
    parent: str = ""
    reclaimable: bool = True
    priority: Int32 = 0
    affinity: dict[str, Any] = {}


class VolcanoQueueStatus(Model, frozen=True):
    state: str = ""


class VolcanoQueue(Object, frozen=True):
    api_version, kind, plural, namespaced = "scheduling.volcano.sh/v1beta1", "Queue", "queues", False

    spec: VolcanoQueueSpec = VolcanoQueueSpec()
    status: VolcanoQueueStatus = VolcanoQueueStatus()


class ListedPlugin(Model, frozen=True):
    name: str = ""
    enable_hierarchy: bool = False
    arguments: dict[str, Any] = {}


class Tier(Model, frozen=True):
    plugins: tuple[ListedPlugin, ...] = ()


class VolcanoConfiguration(Object, frozen=True):
    """No server has this kind: it is the file `volcano-scheduler.conf`, which lies in a ConfigMap."""

    api_version, kind, plural, namespaced = VolcanoQueue.api_version, "SchedulerConfiguration", "configurations", False

    actions: str = ""
    tiers: tuple[Tier, ...] = ()


class Rules(NamedTuple):
    """What holds for all queues."""

    plugin: Plugin = "proportion"
    is_hierarchical: bool = False
    reclaims: bool = True


class VolcanoPolicy(NamedTuple):
    """A Queue's `QueueSpec.policy`."""

    is_reclaimable: bool = True
    created: float = 0
    rules: Rules = Rules()


def key_of(name: str) -> QueueKey:
    return QueueKey("volcano", VolcanoQueue.kind, name)


ROOT, DEFAULT = key_of("root"), key_of("default")


def spec_of(source: VolcanoQueue) -> QueueSpec:
    spec, key, made = source.spec, key_of(source.key), source.metadata.creation_timestamp
    deserved, guarantee, capability = map(scheduling_units, (spec.deserved, spec.guarantee.resource, spec.capability))
    # Volcano cannot tell these two from unstated when they are 0.
    capability = {name: most for name, most in capability.items() if most or name not in ("cpu", "memory")}
    quotas = {
        account_of(ONE_POOL, name): Quota(
            deserved.get(name, 0), guarantee=guarantee.get(name, 0), ceiling=capability.get(name)
        )
        for name in {**deserved, **guarantee, **capability}
        if name != "pods"
    }
    parent = None if key == ROOT else key_of(spec.parent or ROOT.name)
    return QueueSpec(
        key,
        parent,
        needs_parent=parent != ROOT,
        quotas=quotas,
        weight=spec.weight or 1,
        priority=spec.priority,
        # A queue has no state until Volcano's controller has seen it.
        stop=Stop.OPEN if source.status.state in ("", "Open") else Stop.HOLD,
        policy=VolcanoPolicy(spec.reclaimable, made.timestamp() if made else 0),
        problem=source.unreadable,
    )


def policy_of(spec: QueueSpec) -> VolcanoPolicy:
    return spec.policy if isinstance(spec.policy, VolcanoPolicy) else VolcanoPolicy()


def in_force(specs: Iterable[QueueSpec], configuration: VolcanoConfiguration | None) -> list[QueueSpec]:
    """All of Volcano's queues as its scheduler would read them. None, if they would limit nobody."""
    by_key = {spec.key: spec for spec in specs}
    if all(map(_is_as_installed, by_key.values())):
        return []
    root = by_key.pop(ROOT, QueueSpec(ROOT))
    rules = _configured(configuration) if configuration else _inferred(list(by_key.values()))
    if rules is None:
        return []
    if not rules.is_hierarchical:
        root, by_key = QueueSpec(ROOT), {key: replace(spec, parent=ROOT) for key, spec in by_key.items()}
    return [replace(spec, policy=policy_of(spec)._replace(rules=rules)) for spec in (root, *by_key.values())]


def _is_as_installed(spec: QueueSpec) -> bool:
    # Some releases keep the cluster's totals in the root.
    return spec.key == ROOT or (spec.key == DEFAULT and not (spec.quotas or spec.problem) and spec.stop is Stop.OPEN)


def _configured(configuration: VolcanoConfiguration) -> Rules | None:
    plugins = {plugin.name: plugin for tier in configuration.tiers for plugin in tier.plugins}
    reclaims = not {"reclaim", "gangreclaim"}.isdisjoint(map(str.strip, configuration.actions.split(",")))
    if "capacity" in plugins:
        return Rules("capacity", plugins["capacity"].enable_hierarchy, reclaims)
    return Rules("proportion", False, reclaims) if "proportion" in plugins else None


def _inferred(specs: list[QueueSpec]) -> Rules:
    """Only `capacity` reads `parent` and `deserved`."""
    is_hierarchical = any(spec.parent != ROOT for spec in specs)
    is_deserving = any(quota.nominal for spec in specs for quota in spec.quotas.values())
    return Rules("capacity" if is_hierarchical or is_deserving else "proportion", is_hierarchical)
