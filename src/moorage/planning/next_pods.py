"""Workloads that run today, and whose next pod the API server would refuse because of what the manifests change."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice

from msgspec.structs import replace

from moorage.api.errors import InputError
from moorage.api.findings import Code, Finding, path_of
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.policy import LimitRange, PriorityClass, ResourceQuota, RuntimeClass
from moorage.planning.failures import owner_path
from moorage.planning.world import InputWorld, Outcome
from moorage.simulation.store import Store
from moorage.workloads.admission import Admission
from moorage.workloads.changes import Wanted
from moorage.workloads.device_claims import why_unclaimable
from moorage.workloads.errors import FieldError, NotAdmitted
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import KINDS, controller_of, kind_of
from moorage.workloads.kinds.contract import Podless
from moorage.workloads.kinds.reconciler import stand_in
from moorage.workloads.kinds.runs import is_due

_MOST_PODS_OF_A_RUN = 10_000


def refused_next_pods(outcome: Outcome, outcome_of_dump: Callable[[], Outcome]) -> Iterator[Finding]:
    """`outcome_of_dump` is asked only if something is refused, to tell whether it was before."""
    namespaces = _namespaces_at_stake(outcome)
    if not namespaces or not (refusals := _refusals(outcome.world, namespaces)):
        return
    try:
        earlier = _refusals(outcome_of_dump().world, namespaces)
    except InputError:  # The manifests mend the dump, so nothing is known to have been wrong before.
        earlier = {}
    yield from (Finding(Code.PENDING, about, why) for about, why in refusals.items() if about not in earlier)


def _namespaces_at_stake(outcome: Outcome) -> set[str]:
    plan, world = outcome
    if not plan.overlaid:
        return set()
    manifests, inventory = world.manifests, world.prepared.inventory
    classes = (*inventory.all(PriorityClass), *inventory.all(RuntimeClass))
    if manifests.any_deleted or any(map(manifests.is_applied, classes)):
        return {each.metadata.namespace for each in manifests.objects}
    quotas = inventory.all(ResourceQuota)
    changed = {each.metadata.namespace for each in (*quotas, *inventory.all(LimitRange)) if manifests.is_applied(each)}
    # New pods may use up a quota that stays as it is.
    limited = {each.metadata.namespace for each in quotas}
    return changed | (limited and limited.intersection(pod.namespace for pod in plan.pods))


def _refusals(world: InputWorld, namespaces: Collection[str]) -> dict[str, str]:
    """By workload. Each is tried alone, in the cluster as the plan leaves it."""
    admission, refusals = world.prepared.admission, dict[str, str]()
    pods = [pod for key, pod in world.pods.items() if pod.metadata.namespace in namespaces and key in world.engine.pods]
    for pod, successor in _successors(world, pods):
        unclaimable = why_unclaimable(successor.pod, world.prepared.inventory)
        if refusal := _refusal(admission, [pod], [successor]) or unclaimable:
            refusals[owner_path(pod, world)] = f"{pod.metadata.name} could not be replaced: {refusal}"
    if starters := [each for each in _idle_starters(world.prepared.inventory) if each.metadata.namespace in namespaces]:
        running: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            running[owner_path(pod, world)].append(pod)
        for starter in starters:
            if refusal := _refusal(admission, running[path_of(starter)], _next_run(starter)):
                refusals[path_of(starter)] = f"its next run would be refused: {refusal}"
    return refusals


def _successors(world: InputWorld, pods: Iterable[Pod]) -> Iterator[tuple[Pod, Wanted]]:
    """For one stored pod of each sort that a controller has. The new ones have just been admitted."""
    inventory, store, seen = world.prepared.inventory, Store(world), set[object]()
    for pod in pods:
        meta, owner = pod.metadata, pod.metadata.controller
        if pod.is_new or pod.unreadable or meta.deletion_timestamp or owner is None or owner.kind == "Node":
            continue
        sort = meta.namespace, owner.kind, owner.name, *((each.name, each.image) for each in pod.spec.containers)
        if sort in seen:
            continue
        seen.add(sort)
        workload = controller_of(pod, inventory)
        if workload is None or workload.unreadable:
            yield pod, stand_in(pod)
        elif not workload.metadata.deletion_timestamp:
            kind = kind_of(workload)
            reconciler = kind.reconciler(workload, kind.templates(workload), inventory, store, None)
            ends_with_it = kind.runs_once and not reconciler.only_replaces([pod])
            if not ends_with_it and (successor := reconciler.successor(pod)):
                yield pod, successor


def _idle_starters(inventory: Inventory) -> Iterator[Object]:
    """Those that start Jobs, and for which the plan has started none."""
    starters = (each for kind in KINDS.values() if isinstance(kind, Podless) for each in inventory.all(kind.model))
    return (each for each in starters if not (each.metadata.deletion_timestamp or is_due(each, inventory)))


def _next_run(starter: Object) -> list[Wanted]:
    fresh = replace(starter, metadata=replace(starter.metadata, uid=""))
    try:
        jobs = kind_of(fresh).expand(fresh, Inventory([fresh]))
        made = (each for job in jobs for each in kind_of(job).reconcile(job, Inventory([job])).objects)
        return [Wanted(each) for each in islice(made, _MOST_PODS_OF_A_RUN) if isinstance(each, Pod)]
    except FieldError:  # No file has touched it, so it could not run before either.
        return []


def _refusal(admission: Admission, leaving: Sequence[Pod], coming: Sequence[Wanted]) -> str | None:
    """The quotas are left as they were."""
    with ExitStack() as undo:
        for pod in leaving:
            admission.release(pod)
            undo.callback(admission.restore, pod)
        for each in coming:
            admitted = admission.readmit(each.pod) if each.is_copy else admission.admit(each.pod)
            if isinstance(admitted, NotAdmitted):
                return admitted.message(each.pod.metadata.name)
            undo.callback(admission.release, admitted)
    return None
