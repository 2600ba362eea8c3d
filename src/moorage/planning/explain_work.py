"""Where work stands in its queue, and what it would take to start it."""

from collections.abc import Iterable

from moorage.engine.quota.answers import WorkStanding
from moorage.planning.expected_start import Forecast
from moorage.planning.network import in_display_units
from moorage.planning.queues import work_path, works_of
from moorage.planning.results import Borrowing, ExplainedGang, ExplainedPod, ExplainedWork
from moorage.queues.flavoring import Flavoring
from moorage.simulation.world import World
from moorage.state.pods import Gang, Work
from moorage.state.queues.queues import Queues

_MOST_WORKS = 50
"""Each costs a search for victims."""


class QueueVerdicts:
    """On the works of some pods. Those pods get their flavors, so that the nodes are then judged as the queue would."""

    def __init__(self, world: World, queues: Queues, keys: Iterable[str], forecast: Forecast | None) -> None:
        self._engine = engine = world.engine
        works = list(dict.fromkeys(pod.work for key in keys if (pod := engine.pods.get(key)) and pod.work))
        standings = [engine.examine_work(work) for work in works[:_MOST_WORKS]]
        self.works = {each.work: _explained(each) for each in standings}
        for work, told in self.works.items():
            told.expected_start = forecast.of_work(work) if forecast and told.message else None
        flavoring = Flavoring(queues)
        for each in standings:
            flavoring.give([pod for pod in each.work.pods if not pod.node], each.flavors)
        if len(works) > len(standings):
            world.warnings.append(
                f"only {len(standings)} of {len(works):,} workloads are judged in their queues; name one"
            )

    def overrule(self, explained: ExplainedPod) -> None:
        """To fit on a node is not enough."""
        pod = self._engine.pods.get(f"{explained.namespace}/{explained.name}")
        if not (pod and pod.work and not pod.node and (verdict := self.works.get(pod.work))):
            return
        if verdict.message:
            explained.node, explained.message = None, verdict.message
        elif verdict.evicts and (node := verdict.nodes.get(pod.name)):
            explained.node, explained.message = None, explained.message or "its queue must first evict other work"
            explained.notes.append(f"Once its queue has made room, it would go to {node}.")

    def overrule_gang(self, gang: Gang, explained: ExplainedGang) -> None:
        pending = [pod for pod in gang.seats if not pod.node]
        work: Work | None = pending[0].work if pending else None
        if work and (verdict := self.works.get(work)) and (verdict.message or (verdict.evicts and explained.nodes)):
            explained.message = verdict.message or f"gang {gang.key} must wait until its queue has evicted other work."
            explained.nodes, explained.pods_pending, explained.pods_placed = {}, len(pending), len(gang.placed)
            if not gang.placed:
                explained.placed, explained.tier, explained.domain, explained.level = False, None, None, None


def _explained(standing: WorkStanding) -> ExplainedWork:
    work, key = standing.work, standing.work.key
    explained = ExplainedWork(key.namespace, f"{key.kind}/{key.name}", work.queue.name, work.priority)
    explained.flavors = sorted({name for each in standing.flavors.values() for name in each.values()} - {""})
    explained.nodes = {pod.partition("/")[2]: node for pod, node in standing.nodes.items()}
    if all(pod.node for pod in work.pods):
        return explained
    explained.place, explained.waiting = standing.place, standing.place + standing.behind
    explained.ahead, explained.message = [work_path(each) for each in standing.ahead], standing.reason or None
    explained.evicts = works_of(standing.victims)
    explained.borrowers = [
        Borrowing(each.queue.name, flavor or None, resource, in_display_units(resource, amount))
        for each in standing.borrowers
        for (flavor, resource), amount in each.amounts.items()
    ]
    return explained
