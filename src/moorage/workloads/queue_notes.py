"""Volcano's and KAI's queues that work names and the input lacks, and what their objects ask for in vain."""

from collections.abc import Iterable, Iterator

from moorage.api.gangs.volcano import PodGroup
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.queues.kai import KaiQueue
from moorage.api.queues.marks import KAI_QUEUE, VOLCANO_QUEUE
from moorage.api.queues.volcano import VolcanoConfiguration, VolcanoQueue
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import kind_of


def missing_queues(sources: Iterable[Object], inventory: Inventory) -> Iterator[tuple[Object, type[Object], str]]:
    """Each once, with the first to name it. Both projects make their default queues themselves, without limits."""
    seen: set[tuple[type[Object], str]] = {(VolcanoQueue, "default"), (KaiQueue, "default-queue")}
    for source in sources:
        for kind, name in _queues_named(source):
            if name and (kind, name) not in seen:
                seen.add((kind, name))
                if inventory.find(kind, "", name) is None:
                    yield source, kind, name


def _queues_named(source: Object) -> Iterator[tuple[type[Object], str]]:
    if isinstance(source, PodGroup):
        yield VolcanoQueue, source.spec.queue
        return
    metas = [source.metadata]
    if type(source) is not Pod:
        metas += (each.metadata for each in kind_of(source).templates(source))
        yield VolcanoQueue, kind_of(source).queue(source)
    for meta in metas:
        if name := meta.labels.get(KAI_QUEUE):
            yield KaiQueue, name
        for key in VOLCANO_QUEUE:
            if name := meta.annotations.get(key) or meta.labels.get(key):
                yield VolcanoQueue, name


def unhonoured_in_queues(inventory: Inventory) -> Iterator[str]:
    if steered := next((each for each in inventory.given(VolcanoQueue) if each.spec.affinity), None):
        yield f"Queue {steered.key}: spec.affinity is ignored; its pods may go to any group of nodes"
    plugins = (
        plugin for each in inventory.given(VolcanoConfiguration) for tier in each.tiers for plugin in tier.plugins
    )
    if any(plugin.arguments.get("ancestorReclaimLevel") for plugin in plugins):
        yield "volcano-scheduler.conf: ancestorReclaimLevel is ignored; reclaim goes by what the leaves deserve"
