"""What a queue's status should say, in each project's own fields."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from moorage.api.documents import Body
from moorage.api.meta import Object
from moorage.api.quantity import format_quantity
from moorage.api.queues import kueue
from moorage.api.queues.model import Account, QueueKey, Stop
from moorage.engine.quota.answers import QueueReport
from moorage.live.queue_statuses import Subject
from moorage.state.pods import Work
from moorage.state.queues.tree import Queue


def statuses(
    reports: Sequence[QueueReport],
    kinds: Mapping[tuple[str, str], type[Object]],
    local_queues: Iterable[kueue.LocalQueue],
) -> Iterator[tuple[Subject, Body]]:
    """`kinds` has the type of each project and kind."""
    by_key = {report.queue.key: report for report in reports}
    for key, report in by_key.items():
        if not report.queue.is_implied and (status := _status(key, report)):
            yield (kinds[key.project, key.kind], key.name), status
    running = _by_local_queue(work for report in reports for work in report.queue.running)
    waiting = _by_local_queue(work for report in reports for work in report.waiting)
    for local in local_queues:
        behind = by_key.get(kueue.cluster_queue(local.spec.cluster_queue))
        status = _local_queue(local, behind and behind.queue, running.get(local.key, []), waiting.get(local.key, []))
        yield (kueue.LocalQueue, local.key), status


def _status(key: QueueKey, report: QueueReport) -> Body | None:
    queue = report.queue
    if key.project == "volcano":
        # `state` is how a queue is closed, so it is only read.
        return {"allocated": _resources(queue.allocated), "pending": len(report.waiting), "running": report.running}
    if key.project == "kai":
        return {
            "allocated": _resources(queue.allocated),
            "allocatedNonPreemptible": _resources(queue.protected),
            "requested": {name: _quantity(name, amount) for name, amount in queue.demand.items() if amount},
            "childQueues": [child.name for child in queue.children],
        }
    if key.kind != kueue.ClusterQueue.kind:
        return None
    usage = _usage(queue, {each.account: {"total": each.used, "borrowed": each.borrowed} for each in report.figures})
    return _of_kueue(report.running, len(report.waiting), usage, _inactivity(queue))


def _local_queue(local: kueue.LocalQueue, queue: Queue | None, running: list[Work], waiting: list[Work]) -> Body:
    used = Counter[Account]()
    for work in running:
        used.update(work.usage)
    if queue is None:
        return _of_kueue(0, 0, [], ("ClusterQueueDoesNotExist", f"there is no ClusterQueue {local.spec.cluster_queue}"))
    inactivity = _inactivity(queue)
    if local.spec.stop_policy != "None":
        inactivity = "Stopped", "it is stopped"
    elif inactivity:
        inactivity = "ClusterQueueIsInactive", inactivity[1]
    usage = _usage(queue, {account: {"total": used[account]} for account in queue.spec.quotas})
    return _of_kueue(len(running), len(waiting), usage, inactivity)


def _of_kueue(running: int, waiting: int, usage: list[Body], inactivity: tuple[str, str] | None) -> Body:
    reason, message = inactivity or ("Ready", "Moorage admits its work")
    return {
        "admittedWorkloads": running,
        "reservingWorkloads": running,
        "pendingWorkloads": waiting,
        "flavorsUsage": usage,
        "flavorsReservation": usage,
        "conditions": [{"type": "Active", "status": str(not inactivity), "reason": reason, "message": message}],
    }


def _inactivity(queue: Queue) -> tuple[str, str] | None:
    if queue.problem:
        return "Invalid", queue.problem
    return None if queue.spec.stop is Stop.OPEN else ("Stopped", f"{queue.key} is stopped")


def _usage(queue: Queue, figures: Mapping[Account, Mapping[str, int]]) -> list[Body]:
    flavors: dict[str, list[Body]] = {}
    for account in queue.spec.quotas:
        amounts = {field: _quantity(account.resource, amount) for field, amount in figures.get(account, {}).items()}
        flavors.setdefault(account.flavor, []).append({"name": account.resource, **amounts})
    return [{"name": name, "resources": resources} for name, resources in flavors.items()]


def _by_local_queue(works: Iterable[Work]) -> dict[str, list[Work]]:
    found: dict[str, list[Work]] = {}
    for work in works:
        found.setdefault(f"{work.key.namespace}/{work.terms.local_queue}", []).append(work)
    return found


def _resources(amounts: Mapping[Account, int]) -> dict[str, str]:
    return {each.resource: _quantity(each.resource, amount) for each, amount in amounts.items() if amount}


def _quantity(resource: str, amount: int) -> str:
    return format_quantity(amount if resource == "cpu" else round(amount * 1000))
