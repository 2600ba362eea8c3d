"""What `explain` is asked about: a pod, a gang, or a workload of any kind."""

from collections.abc import Iterator
from typing import NamedTuple

from moorage.api.controllers import implied_owner
from moorage.api.errors import InputError
from moorage.api.meta import Object, OwnerReference
from moorage.api.pod import Pod
from moorage.planning.inputs import Input
from moorage.planning.targets import kind_and_name, means_kind, narrowed, pending_pods_hint
from moorage.planning.world import InputWorld
from moorage.state.pods import Gang
from moorage.workloads.expansion import Expansion
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import KINDS, kind_of

_QUEUE_WORDS = ("queue", "clusterqueue", "cq", "localqueue", "lq", "cohort")


class Subjects(NamedTuple):
    pods: list[str]
    gangs: list[Gang]
    note: str = ""


def with_next_run(source: Input, target: str | None) -> list[Object]:
    """The input's objects, and if the target runs on a schedule and has no pods now, the run that it starts next."""
    manifests, (word, _, name) = source._manifests, (target or "").partition("/")
    scheduled = [
        (each.metadata.namespace, each.metadata.name, each)
        for kind in KINDS.values()
        if kind.runs and means_kind(word, kind.model.api_version, kind.model.kind)
        for each in manifests.objects
        if type(each) is kind.model
    ]
    for parent in narrowed(scheduled, name, source._namespace, scheduled[0][2].kind if scheduled else ""):
        expansion = Expansion(manifests.objects, Inventory(manifests.objects), manifests.origin)
        if not _is_running(expansion.inventory, parent):
            expansion.run([(parent, kind_of(parent).next_run)])
            return list(expansion.objects)
    return manifests.objects


def _is_running(inventory: Inventory, parent: Object) -> bool:
    return any(not pod.is_finished and inventory.is_owned_by(pod, parent) for pod in inventory.all(Pod))


def find_subjects(world: InputWorld, target: str, namespace: str) -> Subjects:
    """A pod goes before a gang of the same name, and a gang before a workload. Raises InputError."""
    pods = world.pods | {each.pod.key: each.pod for each in world.prepared.refused}
    kinds, name = kind_and_name(target)
    named = [(pod.metadata.namespace, pod.metadata.name, key) for key, pod in pods.items()]
    # A namespace may be called what a kind is, such as "job", so the whole target is tried too.
    if found := (Pod in kinds and narrowed(named, name, namespace, "pod")) or narrowed(named, target, namespace, "pod"):
        return Subjects(found, [])
    every = list(world.engine.cluster.gangs.by_key.values())
    word, _, rest = target.partition("/")
    is_gang = word in ("gang", "gangs") and bool(rest)
    if not kinds:
        titles = [(gang.key.namespace, own, gang) for gang in every for own in {gang.key.name, gang.key.owner}]
        if gangs := narrowed(titles, rest if is_gang else target, namespace, "gang"):
            return Subjects([], gangs)
    if rest and word.lower().removesuffix("s") in _QUEUE_WORDS:
        raise InputError(f"{target} is a queue, which `moorage queues` shows; name a pod, a gang or a workload here")
    if Pod not in kinds and (subjects := _of_workload(world, pods, rest if is_gang else target, namespace)):
        return subjects
    if is_gang:
        hint = f". Gangs include {', '.join(str(gang.key) for gang in every[:5])}" if every else ""
        raise InputError(f"there is no gang of {target} in the input{hint}")
    what = f"pod {name}" if Pod in kinds else target if kinds else f"pod or workload {target}"
    raise InputError(f"there is no {what} in the input{pending_pods_hint(world.engine.units, name)}")


def _of_workload(world: InputWorld, pods: dict[str, Pod], target: str, namespace: str) -> Subjects | None:
    word, _, rest = target.partition("/")
    name = target.rpartition("/")[2]
    owned: list[tuple[str, OwnerReference, str | None]] = [
        (pod.metadata.namespace, owner, key) for key, pod in pods.items() for owner in _owners(world, pod)
    ]
    owned += ((each.metadata.namespace, _reference_to(each), None) for each in world.manifests.objects)
    owned += (
        (each.namespace or namespace, OwnerReference(each.api_version, each.kind, each.name), None)
        for each in world.manifests.unplanned
    )
    owned = [each for each in owned if each[1].name == name and each[1].kind != "Pod"]
    of_kind = [(space, name, key) for space, owner, key in owned if means_kind(word, owner.api_version, owner.kind)]
    found = narrowed(of_kind, rest, namespace, "workload")
    if not found and not kind_and_name(target)[0]:
        found = narrowed([(space, name, key) for space, _, key in owned if key], target, namespace, "workload")
    if not found:
        return None
    keys = [key for key in dict.fromkeys(found) if key and world.has(key)]
    if not keys:
        is_unplanned = any(
            each.name == name and means_kind(word, each.api_version, each.kind) for each in world.manifests.unplanned
        )
        why = "Moorage cannot tell which pods it would make" if is_unplanned else "it needs none now"
        raise InputError(f"{target} has no unfinished pod in the input, and {why}")
    return _worth_explaining(world, [pods[key] for key in keys], target)


def _worth_explaining(world: InputWorld, pods: list[Pod], target: str) -> Subjects:
    """Members stand for their gangs. Pods that run are all alike, so one is shown only if there is nothing else."""
    records = world.engine.pods
    gang_of = {pod.key: record.gang for pod in pods if (record := records.get(pod.key)) and record.gang}
    lone = [pod for pod in pods if pod.key not in gang_of]
    if (waiting := [pod.key for pod in lone if pod.status.phase != "Running"]) or gang_of:
        return Subjects(waiting, list(dict.fromkeys(gang_of.values())))
    return Subjects([lone[0].key], [], f"No pod of {target} is pending; this is one of {len(lone):,}.")


def _owners(world: InputWorld, pod: Pod) -> Iterator[OwnerReference]:
    """All the way up, whether or not they are in the input, and what describes its gang."""
    if (record := world.engine.pods.get(pod.key)) and (gang := record.gang):
        key = gang.key
        yield from (OwnerReference(key.kind.api_version, key.kind.kind, name) for name in (key.name, key.owner))
    chain: list[Object] = [pod]
    while (owner := world.prepared.inventory.owner_of(chain[-1])) and not any(owner is each for each in chain):
        chain.append(owner)
    yield from map(_reference_to, chain[1:])
    yield from (each.metadata.controller for each in chain if each.metadata.controller)
    if (above := implied_owner(chain[-1])) and above.name:
        yield above


def _reference_to(owner: Object) -> OwnerReference:
    return OwnerReference(owner.api_version, owner.kind, owner.metadata.name)
