"""KAI's Queue, and what it says in Moorage's model."""

from collections.abc import Callable, Iterator
from typing import Annotated, NamedTuple, SupportsFloat, cast

import msgspec

from moorage.api.durations import duration_seconds
from moorage.api.meta import Int32, Model, Object
from moorage.api.queues.model import ONE_POOL, QueueKey, QueueSpec, Quota, account_of

GPUS = ("nvidia.com/gpu", "amd.com/gpu")
UNLIMITED = 2**62
"""Stands for a quota of -1."""
_MEGABYTE = 10**6
_PARTS_OF_A_GPU = 2**30
Amount = Annotated[float, msgspec.Meta(ge=-1, le=1e18)]


class Terms(Model, frozen=True):
    quota: Amount = 0
    limit: Amount = 0
    over_quota_weight: Annotated[float, msgspec.Meta(ge=0, le=1e18)] = 0


class TermsByResource(Model, frozen=True):
    gpu: Terms = Terms()
    cpu: Terms = Terms()
    memory: Terms = Terms()


class KaiQueueSpec(Model, frozen=True):
    parent_queue: str = ""
    resources: TermsByResource = TermsByResource()
    priority: Int32 = 100
    preempt_min_runtime: str | None = None
    reclaim_min_runtime: str | None = None


class KaiQueue(Object, frozen=True):
    api_version, kind, plural, namespaced = "scheduling.run.ai/v2", "Queue", "queues", False

    spec: KaiQueueSpec = KaiQueueSpec()


class KaiPolicy(NamedTuple):
    """A Queue's `QueueSpec.policy`. Where a minimum run time is None, its parent's holds."""

    created: float = 0
    seconds_before_preemption: float | None = None
    seconds_before_reclaim: float | None = None


ROOT = QueueKey("kai", "Cluster", "cluster")
"""KAI has no such object: its top queues share the nodes."""


def key_of(name: str) -> QueueKey:
    return QueueKey("kai", KaiQueue.kind, name)


def spec_of(source: KaiQueue) -> QueueSpec:
    spec, made = source.spec, source.metadata.creation_timestamp
    given = spec.resources
    quotas = dict.fromkeys(GPUS, _quota(given.gpu, in_gpus)) | {
        "cpu": _quota(given.cpu),
        "memory": _quota(given.memory, lambda megabytes: int(megabytes * _MEGABYTE)),
    }
    fault = next(_faults(spec), "")
    runtimes = () if fault else (spec.preempt_min_runtime, spec.reclaim_min_runtime)
    seconds = (None if text is None else duration_seconds(text) for text in runtimes)
    return QueueSpec(
        key_of(source.key),
        key_of(spec.parent_queue) if spec.parent_queue else ROOT,
        needs_parent=bool(spec.parent_queue),
        quotas={account_of(ONE_POOL, name): quota for name, quota in quotas.items()},
        priority=spec.priority,
        policy=KaiPolicy(made.timestamp() if made else 0, *seconds),
        problem=source.unreadable or fault,
        parent_field="spec.parentQueue",
    )


def in_gpus(amount: SupportsFloat) -> int:
    """Accounts hold whole numbers, except for a part of a GPU. That is rounded down to where floats add up exactly."""
    number = float(amount)
    return int(number) if number.is_integer() else cast("int", int(number * _PARTS_OF_A_GPU) / _PARTS_OF_A_GPU)


def _quota(terms: Terms, counted: Callable[[float], int] = int) -> Quota:
    quota, limit = (None if each < 0 else min(counted(each), UNLIMITED) for each in (terms.quota, terms.limit))
    return Quota(UNLIMITED if quota is None else quota, ceiling=limit, weight=terms.over_quota_weight)


def _faults(spec: KaiQueueSpec) -> Iterator[str]:
    for field, text in (
        ("preemptMinRuntime", spec.preempt_min_runtime),
        ("reclaimMinRuntime", spec.reclaim_min_runtime),
    ):
        try:
            duration_seconds("0" if text is None else text)
        except ValueError as error:
            yield f"spec.{field}: {error}"


def policy_of(spec: QueueSpec) -> KaiPolicy:
    return spec.policy if isinstance(spec.policy, KaiPolicy) else KaiPolicy()
