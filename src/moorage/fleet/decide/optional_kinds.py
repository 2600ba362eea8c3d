"""The kinds of which a member is asked nothing until one is placed. It need neither serve nor grant them."""

from moorage.api.devices import DEVICE_KINDS, ResourceClaimTemplate
from moorage.api.kinds import group_of, is_built_in
from moorage.api.meta import Object
from moorage.api.queues import QUEUE_KINDS
from moorage.workloads.kinds import room_types

# Without these a member's room would be wrong for any workload. Of the others, the pods say enough.
_NEEDED_GROUPS = frozenset(
    {"batch.volcano.sh", "scheduling.volcano.sh", "topology.volcano.sh"}
    | {"kueue.x-k8s.io", "leaderworkerset.x-k8s.io", "scheduling.x-k8s.io"}
)
DISPENSABLE: tuple[type[Object], ...] = (*QUEUE_KINDS, *DEVICE_KINDS, ResourceClaimTemplate)
"""A member that forbids its queues is judged by its nodes, and one that forbids its devices has no room for claims."""


def is_optional(group: str) -> bool:
    return not is_built_in(group) and group not in _NEEDED_GROUPS


def needed_types() -> list[type[Object]]:
    """Nothing is known of a member until it has listed these."""
    return [each for each in room_types() if not is_optional(group_of(each.api_version)) and each not in DISPENSABLE]
