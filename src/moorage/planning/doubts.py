"""The findings that say Moorage does not know: input that could change the answer was not understood, or not read."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from moorage.api.findings import Code, Finding, object_path, path_of
from moorage.api.gangs import kueue
from moorage.api.kinds import group_of, is_built_in
from moorage.api.node import Node
from moorage.api.pod import DEFAULT_SCHEDULER, Pod
from moorage.api.queues.kai import KaiQueue
from moorage.api.queues.kueue import ClusterQueue, LocalQueue
from moorage.api.queues.volcano import VolcanoQueue
from moorage.api.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from moorage.api.suggestions import did_you_mean
from moorage.manifests import Manifests, Other
from moorage.manifests.documents import text_at
from moorage.manifests.files import unread_subfolders
from moorage.planning.device_doubts import unlisted_claims
from moorage.planning.failures import by_owner
from moorage.planning.injection_doubts import injection_doubts
from moorage.planning.inputs import Input
from moorage.planning.world import InputWorld, Outcome
from moorage.plugins.registry import Settings
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import KINDS, find_type
from moorage.workloads.kinds.contract import WorkloadKind
from moorage.workloads.queue_notes import missing_queues
from moorage.workloads.queue_slips import missing_priority_class
from moorage.workloads.queued import Submissions, is_suspended

# Whatever of these cannot be read is taken at its worst, so it can make a plan fail but never pass.
_TAKEN_AT_WORST: tuple[type, ...] = (Pod, Node, PersistentVolume, PersistentVolumeClaim, StorageClass)


def doubts_of(source: Input, settings: Settings, outcome: Outcome) -> Iterator[Finding]:
    manifests, overlaid = source._manifests, outcome.plan.overlaid
    yield from reading_doubts(manifests)
    yield from unplanned((each for each in manifests.unplanned if not each.is_stored), source._namespace)
    for each, why in outcome.world.prepared.unplanned:
        if manifests.is_applied(each):
            yield Finding(Code.UNPLANNED, path_of(each), f"{manifests.location(each)}: {why}")
    yield from unreadable(manifests, overlaid=overlaid)
    yield from uncalled_extenders(settings)
    yield from {each.object: each for each in _unknown_queues(outcome.world)}.values()
    yield from _missing_queues(outcome.world)
    yield from _unknown_schedulers(outcome, settings)
    yield from unlisted_claims(outcome.world.prepared.inventory)
    yield from injection_doubts(outcome.world)


def reading_doubts(manifests: Manifests, read_elsewhere: Iterable[str] = ()) -> Iterator[Finding]:
    yield from manifests.doubts
    read = [*manifests.files, *read_elsewhere]
    for folder in dict.fromkeys(manifests.folders):
        for subfolder in unread_subfolders(folder, read):
            yield Finding(Code.UNREAD, subfolder, "this subfolder was not read: give it with -f, or add -R")


def unplanned(others: Iterable[Other], namespace: str) -> Iterator[Finding]:
    for each in others:
        name = each.name or text_at(each.raw, "metadata", "generateName")
        message = f"{each.location}: {each.api_version} {each.kind} may make pods, and Moorage cannot tell which"
        if not (find_type(each.api_version, each.kind) or is_built_in(group_of(each.api_version))):
            message += "; --kinds FILE can describe them"
        yield Finding(Code.UNPLANNED, object_path(each.namespace or namespace, each.kind, name), message)


def unreadable(manifests: Manifests, *, overlaid: bool) -> Iterator[Finding]:
    """Under manifests, only those that they touch or that could hide a failure of theirs."""
    harmless: tuple[type, ...] = (*_TAKEN_AT_WORST, *(kind.model for kind in KINDS.values())) if overlaid else ()
    for each in manifests.objects:
        if each.metadata.annotations and each.unreadable:  # noqa: SIM102 - the first test is for speed
            if not isinstance(each, harmless) or manifests.earlier(each):
                yield Finding(Code.UNREADABLE, path_of(each), f"{manifests.location(each)}: {each.unreadable}")


def uncalled_extenders(settings: Settings) -> Iterator[Finding]:
    for each in settings.configuration.extenders:
        message = "it is not called when planning, and could change where pods go"
        yield Finding(Code.UNSUPPORTED, f"Extender/{each.name}", message)


def left_to_a_queue(hub: Manifests, members: Mapping[str, Manifests]) -> Iterator[Finding]:
    """Suspended work that a fleet places by a member's nodes alone, since that member shows no queue for it."""
    waiting = [each for each in hub.objects if kueue.QUEUE_NAME in each.metadata.labels and is_suspended(each)]
    known = {name: Submissions(Inventory(each.objects)) for name, each in members.items()} if waiting else {}
    for each in filter(hub.is_applied, waiting):
        lacks = ((name, missing) for name, member in known.items() if (missing := member.missing_queue(each)))
        if first := next(lacks, None):
            message = f"cluster {first[0]} shows no {first[1]}, so its quota is not known"
            yield Finding(Code.UNPLANNED, path_of(each), message)


def _unknown_queues(world: InputWorld) -> Iterator[Finding]:
    """Such work is planned on the nodes alone. Unless it is suspended, a cluster without Kueue would do the same."""
    manifests, inventory = world.manifests, world.prepared.inventory
    submissions, submitted = Submissions(inventory), world.prepared.submitted
    has_kueue = LocalQueue in inventory.types or ClusterQueue in inventory.types
    for each in (*manifests.objects, *submitted) if has_kueue else submitted:
        is_queued = kueue.QUEUE_NAME in each.metadata.labels and manifests.is_applied(each)
        if is_queued and (missing := submissions.missing_queue(each)):
            yield Finding(Code.UNPLANNED, path_of(each), f"{missing} is not in the input, so its quota is not known")
        elif is_queued and (missing := missing_priority_class(each, inventory)):
            yield Finding(Code.UNPLANNED, path_of(each), missing)


def _missing_queues(world: InputWorld) -> Iterator[Finding]:
    """Of Volcano's and KAI's. Where the input has no queue of that project at all, a warning is enough."""
    manifests, inventory = world.manifests, world.prepared.inventory
    if present := [kind for kind in (VolcanoQueue, KaiQueue) if inventory.all(kind)]:
        for each, project, queue in missing_queues(filter(manifests.is_applied, manifests.objects), inventory):
            if project in present:
                message = f"Queue {queue} is not in the input, so its quota is not known"
                yield Finding(Code.UNPLANNED, path_of(each), message)


class Schedulers:
    """A plan lets its first profile stand in for any scheduler, but a pod waits for ever for one that does not run."""

    def __init__(self, cluster: Manifests, settings: Settings, kinds: Iterable[WorkloadKind[Any]]) -> None:
        """One of the `kinds` that has a scheduler of its own is installed with it."""
        self._cluster = cluster
        self._named = {DEFAULT_SCHEDULER, *(each.scheduler_name for each in settings.configuration.profiles)}
        self._named.update(filter(None, (kind.default_scheduler for kind in kinds)))

    def doubt(self, name: str) -> str:
        if name in self._named or name in self._at_work:
            return ""
        hint = did_you_mean(name, sorted(self._named | self._at_work))
        return f"neither the configuration nor any running pod names the scheduler {name}{hint}"

    @cached_property
    def _at_work(self) -> set[str]:
        placed = (each for each in self._cluster.objects if type(each) is Pod and each.spec.node_name)
        return {pod.spec.scheduler_name for pod in placed if not pod.is_new or pod.status.phase}


def _unknown_schedulers(outcome: Outcome, settings: Settings) -> Iterator[Finding]:
    plan, world = outcome
    kinds = (kind for kind in KINDS.values() if world.prepared.inventory.all(kind.model))
    schedulers = Schedulers(world.manifests, settings, kinds)
    names = {pod.spec.scheduler_name for pod in world.pods.values()}
    if not (doubts := {name: doubt for name in names if (doubt := schedulers.doubt(name))}):
        return
    for about, planned in by_owner(pod for pod in plan.pods if not (pod.already_pending and plan.overlaid)).items():
        pods = filter(None, (world.pods.get(f"{each.namespace}/{each.name}") for each in planned))
        for name in sorted(doubts.keys() & {pod.spec.scheduler_name for pod in pods}):
            yield Finding(Code.UNKNOWN_SCHEDULER, about, doubts[name])
