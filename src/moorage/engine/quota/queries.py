"""Answers about queues and their work. They change nothing."""

from collections import Counter

from moorage.api.queues.model import Amounts
from moorage.engine.quota.admission import Admission, work_of
from moorage.engine.quota.answers import Borrower, QueueReport, WorkStanding
from moorage.engine.quota.turn import Turn
from moorage.engine.quota.verdict import unheld, weigh
from moorage.engine.quota.wording import held_up, lacking_nodes, why_no_nodes, without_nodes
from moorage.engine.units import Stage, Unit
from moorage.framework.pacing import finish
from moorage.state.pods import Work
from moorage.state.queues.tree import Queue


def queue_report(admission: Admission) -> list[QueueReport]:
    """Parents come before their children."""
    reports = []
    for queue in admission.means.queues.members.values():
        dialect, waiting = admission.dialects[queue.key.project], _waiting_in(admission, queue)
        pods = [pod for work in waiting for pod in work.pods if not pod.node]
        wanted = Counter[str]()
        for pod in pods:
            wanted.update(admission.means.queues.requests_of(pod))
        reports.append(
            QueueReport(
                queue,
                dialect.figures(queue),
                0 if queue.problem else dialect.share(queue),
                running=sum(any(pod.node for pod in work.charges) for work in queue.running),
                waiting=list(waiting),
                waiting_pods=len(pods),
                wanted=wanted,
                waiting_since=min((unit.queued_at for unit in waiting.values()), default=None),
                admitted=admission.admitted[queue],
                evicted=admission.evicted[queue],
            )
        )
    return reports


def examine_work(admission: Admission, work: Work) -> WorkStanding:
    waiting = _waiting_in(admission, work.queue)
    line = list(waiting)
    ahead = line[: line.index(work)] if work in waiting else []
    behind = len(line) - len(ahead) - 1 if work in waiting else 0
    standing = WorkStanding(work, ahead, behind, _borrowers(admission, work), {}, {}, (), "")
    if (unit := waiting.get(work)) is None or work_of(unit) is None:
        flavors = {work.pods[pod]: admission.means.queues.flavors_of(pod) for pod in work.charges}
        return standing._replace(flavors=flavors, nodes={pod.key: pod.node for pod in work.charges if pod.node})
    turn = admission.turn(unit, work)
    if reason := _obstacle(turn):
        return standing._replace(reason=reason)
    if work.queue.spec.is_strict and not turn.nominated and not turn.is_resumed:
        rivals = (admission.turn(waiting[each], each) for each in ahead)
        if any(not (each.nominated or each.is_resumed or _obstacle(each)) for each in rivals):
            return standing._replace(reason=held_up(work))
    with unheld(turn):
        offers, found, leaving, _ = weigh(turn)
        if found:
            nodes = {pod.key: node for pod, node in found.nodes.items()}
            victims = [*found.victims, *(pod for pod in leaving if pod.node in turn.nominated.values())]
            return standing._replace(flavors=found.offer.way.flavors, nodes=nodes, victims=victims)
        if offer := next((each for each in offers if not each.way.victims), None):
            with turn.taking(offer):
                reason = f"{lacking_nodes(turn, offer)}: {why_no_nodes(turn, offer)}"
            return standing._replace(flavors=offer.way.flavors, reason=reason)
        return standing._replace(reason=without_nodes(turn, offers[0]) if offers else turn.why_no_offer())


def _obstacle(turn: Turn) -> str:
    unit, gang = turn.unit, turn.unit.gang
    if unit.stage is Stage.GATED:
        return unit.gate
    if gang:
        gangs = turn.means.gangs()
        if reason := gangs.obstacle(unit, gang) or finish(gangs.make_stand_ins(unit, gang)):
            return f"gang {gang.key} {reason}"
        if lack := gang.quorum([*gang.placed, *unit.pods]).lack():
            return f"gang {gang.key} has {lack} that it needs"
    return turn.obstacle()


def _waiting_in(admission: Admission, queue: Queue) -> dict[Work, Unit]:
    """In order, each with its foremost unit."""
    units = admission.means.cache.units
    found = {(unit, work) for work in queue.works for pod in work.pods if not pod.node and (unit := units.get(pod.key))}
    waiting: dict[Work, Unit] = {}
    for unit, work in sorted(found, key=lambda pair: (admission.place_of(*pair), pair[1].key)):
        waiting.setdefault(work, unit)
    return waiting


def _borrowers(admission: Admission, work: Work) -> list[Borrower]:
    wanted = {resource for pod in work.pods for resource in admission.means.queues.requests_of(pod)} - {"pods"}
    dialect, borrowers = admission.dialects[work.queue.key.project], []
    for queue in admission.means.queues.members.values():
        if queue.running and queue is not work.queue and queue.root is work.queue.root:
            rows = dialect.figures(queue)
            amounts: Amounts = {
                row.account: row.borrowed for row in rows if row.borrowed and row.account.resource in wanted
            }
            borrowers += [Borrower(queue, amounts)] if amounts else []
    return borrowers
