"""The findings that say no: what a plan leaves undone, and what it destroys."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from moorage.api.errors import InputError
from moorage.api.findings import Code, Finding, object_path, path_of
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.planning.creations import missing_namespaces, over_quota
from moorage.planning.data_loss import scaled_away
from moorage.planning.immutable import refused_updates
from moorage.planning.results import Plan, Summary
from moorage.planning.world import InputWorld, Outcome
from moorage.simulation.results import MENDING, Casualty, PlannedPod
from moorage.workloads.inventory import LabelIndex
from moorage.workloads.kinds import kind_of, kinds_in

_HARMS = {"bare-pod": Code.POD_LOST, "local-volume": Code.DATA_LOST, "toleration": Code.NEVER_REPLACED}
# A gang is whole again once its replacements run, and those that do not are pending.
_PASSING_HARMS = ("gang", MENDING)


def failures_of(outcome: Outcome, plan_of_dump: Callable[[], Plan]) -> Iterator[Finding]:
    """`plan_of_dump` plans the cluster without the manifests. It is asked only if a failure may be an old one."""
    plan, world = outcome
    before = _Before(world, plan_of_dump) if plan.overlaid else None
    pending = [pod for pod in plan.pods if pod.node is None and not (before and pod.already_pending)]
    ousted = {key for pod in plan.pods if pod.already_pending for key in pod.victims} if pending else set()
    for about, pods in by_owner(pending).items():
        if not (before and before.lacked(about, len(pods), is_evicted=not ousted.isdisjoint(map(_key, pods)))):
            yield Finding(Code.PENDING, about, f"{first_of(pods)} cannot run: {pods[0].message}")
    for each in plan.rollouts:
        about = object_path(each.namespace, each.kind, each.name)
        if each.stalled and not (before and before.stalled(about)):
            progress = f"{each.updated:,} of {each.replicas:,} updated"
            yield Finding(Code.STALLED, about, f"its roll-out stalls with {progress}: {each.message}")
    for claim, message in world.prepared.refused_claims:
        # The pods of one that a controller would have made are pending.
        if world.manifests.find(type(claim), claim.key):
            yield Finding(Code.REFUSED, path_of(claim), message)
    for obj, message in world.prepared.refused_objects:
        if not before or world.manifests.is_applied(obj):
            yield Finding(Code.REFUSED, path_of(obj), message)
    yield from over_quota(world.manifests, world.prepared.inventory, world.namespace)
    yield from missing_namespaces(world.manifests, world.prepared.inventory)
    yield from refused_updates(world.manifests)
    if plan.removed:
        made_again = {f"{pod.namespace}/{pod.name}" for pod in plan.pods}
        yield from scaled_away([key for key in plan.removed if key not in made_again], world.manifests)
    if plan.disruption:
        yield from _of_casualties(plan.disruption.blocked, world, lambda _: Code.BLOCKED, "stays on {}:")
        yield from harms(plan.disruption.harmed, world)
    for key, why in world.tainted_out.items():
        if (pod_out := world.pods[key]).metadata.controller is None and not (before and before.was_tainted_out(key)):
            yield Finding(Code.POD_LOST, path_of(pod_out), f"{why}, and no controller makes it again")
    theirs = {key for pod in plan.pods if before and pod.already_pending for key in pod.victims} if plan.harmed else ()
    yield from harms((each for each in plan.harmed if f"{each.namespace}/{each.name}" not in theirs), world)
    for pod in plan.pods:
        if pod.victims and not (before and pod.already_pending):
            yield from preempted_for_good(pod.victims, f"{pod.namespace}/{pod.name}", world)


def harms(harmed: Iterable[Casualty], world: InputWorld) -> Iterator[Finding]:
    lasting = (each for each in harmed if each.cause not in _PASSING_HARMS)
    return _of_casualties(lasting, world, lambda cause: _HARMS.get(cause, Code.HARMED), "on {}")


def by_owner(pods: Iterable[PlannedPod]) -> dict[str, list[PlannedPod]]:
    groups: dict[str, list[PlannedPod]] = {}
    for pod in pods:
        groups.setdefault(f"{pod.namespace}/{pod.workload or f'Pod/{pod.name}'}", []).append(pod)
    return groups


def owner_path(pod: Pod, world: InputWorld) -> str:
    return f"{pod.metadata.namespace}/{world.prepared.workload_of(pod) or f'Pod/{pod.metadata.name}'}"


def first_of(pods: Sequence[PlannedPod | Casualty]) -> str:
    return pods[0].name + (f" (and {len(pods) - 1:,} more)" if pods[1:] else "")


def _of_casualties(
    casualties: Iterable[Casualty], world: InputWorld, code_of: Callable[[str], Code], place: str
) -> Iterator[Finding]:
    groups: dict[tuple[Code, str], list[Casualty]] = {}
    for each in casualties:
        pod = _pod(f"{each.namespace}/{each.name}", world)
        about = owner_path(pod, world) if pod else object_path(each.namespace, Pod.kind, each.name)
        groups.setdefault((code_of(each.cause), about), []).append(each)
    for (code, about), alike in groups.items():
        yield Finding(code, about, f"{first_of(alike)} {place.format(alike[0].node)} {alike[0].message}")


def preempted_for_good(victims: Iterable[str], preemptor: str, world: InputWorld) -> Iterator[Finding]:
    for key in victims:
        if (pod := _pod(key, world)) and pod.spec.node_name and pod.metadata.controller is None:
            message = f"it is preempted for {preemptor} and has no controller, so nothing makes it again"
            yield Finding(Code.POD_LOST, path_of(pod), message)


def _key(pod: PlannedPod) -> str:
    return f"{pod.namespace}/{pod.name}"


def _pod(key: str, world: InputWorld) -> Pod | None:
    given = world.manifests.find(Pod, key)
    return given if isinstance(given, Pod) else world.pods.get(key)


class _Before:
    """What was wrong already. A second plan costs as much as the first, so most questions are settled without one."""

    def __init__(self, world: InputWorld, plan_of_dump: Callable[[], Plan]) -> None:
        self._world, self._manifests, self._plan_of_dump = world, world.manifests, plan_of_dump

    def lacked(self, about: str, count: int, *, is_evicted: bool) -> bool:
        """Whether the workload could not have had that many of its pods anyway. `is_evicted` by what was pending."""
        stored = self._stored.get(about)
        return stored is not None and (is_evicted or self._may_lack_pods(stored)) and count <= self._lacking[about]

    def stalled(self, about: str) -> bool:
        stored = self._stored.get(about)
        if stored is None or self._manifests.earlier(stored):
            return False
        stalled = (each for each in self._plan.rollouts if each.stalled)
        return any(object_path(each.namespace, each.kind, each.name) == about for each in stalled)

    def was_tainted_out(self, key: str) -> bool:
        return any(each.startswith(f"Pod {key} is evicted: ") for each in self._plan.warnings)

    def _may_lack_pods(self, workload: Object) -> bool:
        kind = kind_of(workload)
        if kind.count_field is None or (selector := kind.selector(workload)) is None:
            return True
        wanted = kind.count(workload) * kind.size(workload)
        return len(self._live_pods.select(workload.metadata.namespace, selector)) < wanted

    @cached_property
    def _stored(self) -> dict[str, Object]:
        """The dump's workloads, as it had them."""
        inventory, earlier = self._world.prepared.inventory, self._manifests.earlier
        given = (each for kind in kinds_in(inventory) if kind.model is not Pod for each in inventory.all(kind.model))
        dumped = ((earlier(each) or (each,))[0] for each in given)
        return {path_of(each): each for each in dumped if not each.is_new}

    @cached_property
    def _live_pods(self) -> LabelIndex[Pod]:
        pods = (each for each in self._manifests.objects if type(each) is Pod and not each.is_new)
        return LabelIndex(pod for pod in pods if not pod.is_finished and not pod.metadata.deletion_timestamp)

    @cached_property
    def _lacking(self) -> Counter[str]:
        pending = (pod for pod in self._plan.pods if pod.node is None and not pod.already_pending)
        return Counter({about: len(pods) for about, pods in by_owner(pending).items()})

    @cached_property
    def _plan(self) -> Plan:
        try:
            return self._plan_of_dump()
        except InputError:  # The manifests mend the dump, so nothing is known to have been wrong before.
            return Plan(Summary(0, 0, 0, 0), [], [])
