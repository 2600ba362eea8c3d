"""The tree of queues as it stands, and what a plan does to it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from moorage.api.queues import TRANSLATORS
from moorage.api.queues.model import QueueKey
from moorage.config.settings import ConfigPath, PluginSources
from moorage.engine.engine import Engine
from moorage.planning.inputs import Input
from moorage.planning.network import in_display_units
from moorage.planning.results import PlannedQueue, QueueAccount, QueueStanding, QueueTree, WaitingWork
from moorage.planning.world import InputWorld, configured_world
from moorage.simulation.store import Store
from moorage.state.pods import PodRecord, Work

if TYPE_CHECKING:
    from moorage.engine.quota.answers import QueueReport
    from moorage.queues.dialect import Figures
    from moorage.state.queues.tree import Queue

_MOST_EXAMINED = 10
"""In each queue's line. Each costs a search for victims."""


def queue_tree(
    source: Input, /, *, config: ConfigPath = None, preset: str | None = None, plugins: PluginSources = ()
) -> QueueTree:
    """Every queue with its quota, its use and its waiting work, as the input stands. Nothing is placed."""
    return queue_tree_of(configured_world(source, config, preset, plugins))


def queue_tree_of(world: InputWorld) -> QueueTree:
    engine = world.engine
    engine.restore_holds()
    return QueueTree([_standing(engine, each) for each in depth_first(engine.queue_report())], world.warnings)


def depth_first(reports: Iterable["QueueReport"]) -> list["QueueReport"]:
    return sorted(reports, key=lambda each: [member.key for member in reversed(each.queue.path)])


def accounts_of(figures: Iterable["Figures"]) -> list[QueueAccount]:
    """Without those in which it has neither quota nor a limit, unless there are no others."""
    every = list(figures)
    stated = [each for each in every if each.entitled or each.reserved or each.used or each.ceiling is not None]
    return [_account(each) for each in stated or every]


def _account(figures: "Figures") -> QueueAccount:
    flavor, resource = figures.account

    def shown(amount: int | None) -> float | None:
        return None if amount is None else in_display_units(resource, amount)

    over = 0 if figures.ceiling is None else max(0, figures.used - figures.ceiling)
    used, borrowed, reserved, excess = (
        in_display_units(resource, each) for each in (figures.used, figures.borrowed, figures.reserved, over)
    )
    quota, ceiling = shown(figures.entitled), shown(figures.ceiling)
    return QueueAccount(flavor or None, resource, used, quota, borrowed, ceiling, reserved, excess)


def _standing(engine: Engine, report: "QueueReport") -> QueueStanding:
    queue = report.queue
    waiting = [_waiting(engine, work, place < _MOST_EXAMINED) for place, work in enumerate(report.waiting)]
    return QueueStanding(
        queue.name,
        queue.key.kind,
        queue.key.project,
        queue.parent.name if queue.parent else None,
        len(queue.path) - 1,
        queue.spec.stop.value,
        queue.problem or None,
        accounts_of(report.figures),
        report.running,
        waiting,
    )


def _waiting(engine: Engine, work: Work, is_examined: bool) -> WaitingWork:
    pods = [pod for pod in work.pods if not pod.node]
    waiting = WaitingWork(
        work.key.namespace, f"{work.key.kind}/{work.key.name}", work.priority, len(pods), _needs(engine, pods)
    )
    if is_examined:
        standing = engine.examine_work(work)
        waiting.would_start, waiting.message = not standing.reason, standing.reason or None
        waiting.evicts = works_of(standing.victims)
    return waiting


def _needs(engine: Engine, pods: Sequence[PodRecord]) -> dict[str, float]:
    assert engine.cluster.queues
    total: dict[str, int] = {}
    for pod in pods:
        for resource, amount in engine.cluster.queues.requests_of(pod).items():
            total[resource] = total.get(resource, 0) + amount
    return {resource: in_display_units(resource, amount) for resource, amount in total.items() if resource != "pods"}


def work_path(work: Work) -> str:
    return f"{work.key.namespace}/{work.key.kind}/{work.key.name}"


def works_of(pods: Iterable[PodRecord]) -> list[str]:
    return list(dict.fromkeys(work_path(pod.work) if pod.work else f"{pod.namespace}/Pod/{pod.name}" for pod in pods))


def planned_queues(world: InputWorld, store: Store) -> Iterator[PlannedQueue]:
    """Those that a manifest changes, whose work the plan starts, evicts or leaves waiting, or that end over quota."""
    engine, edited = world.engine, _edited(world)
    started = defaultdict["Queue", dict[str, None]](dict)
    for name, planned in store.decisions.items():
        if planned.node and (pod := engine.pods.get(name)) and pod.work:
            started[pod.work.queue][work_path(pod.work)] = None
    evicted: dict[QueueKey, dict[str, None]] = {}
    for work in store.evicted_works:
        evicted.setdefault(work.queue.key, {})[work_path(work)] = None
    for report in depth_first(engine.queue_report()):
        key, accounts = report.queue.key, accounts_of(report.figures)
        fates = (
            list(started.get(report.queue, ())),
            list(evicted.get(key, ())),
            [work_path(each) for each in report.waiting],
        )
        if key in edited or any(fates) or any(each.over for each in accounts):
            yield PlannedQueue(key.name, key.kind, key in edited, accounts, *fates)


def _edited(world: InputWorld) -> set[QueueKey]:
    """A queue that was written by hand beside its nodes stands for a cluster's own."""
    manifests, edited = world.manifests, set[QueueKey]()
    is_handmade = manifests.is_handmade
    for kind, translate in TRANSLATORS.items():
        for each in world.prepared.inventory.all(kind):
            spec, earlier = translate(each), manifests.earlier(each)
            if translate(earlier[0]) != spec if earlier else each.is_new and not is_handmade:
                edited.add(spec.key)
    return edited
