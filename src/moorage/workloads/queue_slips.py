"""Likely mistakes in queues, and in the work that names them, which a plan would otherwise pass over in silence."""

from collections.abc import Iterable, Iterator

from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.queues.kai import KaiQueue
from moorage.api.queues.kueue import ClusterQueue, LocalQueue, WorkloadPriorityClass
from moorage.api.queues.marks import KUEUE_PRIORITY, KUEUE_QUEUE
from moorage.api.queues.volcano import VolcanoQueue
from moorage.api.suggestions import did_you_mean
from moorage.workloads.changes import is_as_stored
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import kinds_in
from moorage.workloads.queued import Submissions


def queue_slips(inventory: Inventory) -> Iterator[str]:
    if LocalQueue in inventory.types or ClusterQueue in inventory.types:
        yield from _lending_beyond_quota(inventory)
        yield from _unknown_names(inventory)
    if inventory.all(VolcanoQueue):
        yield from _unknown_resources(inventory)
    yield from _quotas_without_limits(inventory)


def missing_priority_class(work: Object, inventory: Inventory) -> str:
    """Kueue makes no Workload for work that names a class which does not exist."""
    name = work.metadata.labels.get(KUEUE_PRIORITY)
    if not name or inventory.find(WorkloadPriorityClass, "", name):
        return ""
    hint = did_you_mean(name, (each.key for each in inventory.all(WorkloadPriorityClass)))
    return f"WorkloadPriorityClass {name} is not in the input{hint}, and Kueue admits nothing whose class is missing"


def _unknown_names(inventory: Inventory) -> Iterator[str]:
    """Each once, with the first to name it."""
    submissions, first = Submissions(inventory), dict[str, Object]()
    for work in (each for kind in kinds_in(inventory) for each in inventory.given(kind.model)):
        if KUEUE_QUEUE not in work.metadata.labels or is_as_stored(work, inventory.history):
            continue
        if missing := submissions.missing_queue(work):
            first.setdefault(f"{missing} is not in the input, so its quota is not applied", work)
        elif missing := missing_priority_class(work, inventory):
            first.setdefault(missing, work)
    return (f"{work.kind} {work.key}: {slip}" for slip, work in first.items())


def _lending_beyond_quota(inventory: Inventory) -> Iterator[str]:
    """Cutting a quota and forgetting its limit is the usual way to get one."""
    for queue in inventory.given(ClusterQueue):
        for flavor in (each for group in queue.spec.resource_groups for each in group.flavors):
            for quota in flavor.resources:
                if quota.lending_limit is not None and quota.lending_limit > quota.nominal_quota:
                    yield (
                        f"ClusterQueue {queue.key}: the lendingLimit of {quota.name} in flavor {flavor.name} is above "
                        "its nominalQuota, which Kueue's webhook refuses"
                    )


def _quotas_without_limits(inventory: Inventory) -> Iterator[str]:
    for queue in inventory.given(KaiQueue):
        given = queue.spec.resources
        for name, terms in (("gpu", given.gpu), ("cpu", given.cpu), ("memory", given.memory)):
            if terms.quota and not terms.limit:
                field = f"Queue {queue.key}: spec.resources.{name}.limit"
                yield f"{field} is 0 or left out, so none of its quota can be used; write -1 for no limit"


def _unknown_resources(inventory: Inventory) -> Iterator[str]:
    """A name with a domain may be that of devices whose nodes are yet to come."""
    offered = {name for node in inventory.all(Node) for name in node.status.allocatable}
    for queue in inventory.given(VolcanoQueue) if offered else ():
        spec = queue.spec
        fields = {"capability": spec.capability, "deserved": spec.deserved, "guarantee": spec.guarantee.resource}
        for field, amounts in fields.items():
            for name in amounts:
                if name not in offered and "/" not in name and not name.startswith(("ephemeral-", "hugepages-")):
                    hint = _meant_resource(name, sorted(offered))
                    yield f"Queue {queue.key}: spec.{field}: no node has {name}{hint}, so that entry has no effect"


def _meant_resource(name: str, offered: Iterable[str]) -> str:
    by_short_name = {each.rpartition("/")[2]: each for each in offered}
    return f" (did you mean {by_short_name[name]}?)" if name in by_short_name else did_you_mean(name, by_short_name)
