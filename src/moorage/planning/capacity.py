"""How many more replicas of a workload fit once the plan is carried out."""

from collections.abc import Iterator
from itertools import chain, count, islice

from msgspec import Struct
from msgspec.structs import replace

from moorage.api.errors import InputError
from moorage.api.findings import Code, Finding, path_of
from moorage.api.gangs.coscheduling import CoschedulingGroup
from moorage.api.gangs.model import GangSpec
from moorage.api.gangs.volcano import PodGroup
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.capacity.counter import capacity
from moorage.capacity.creator import Creator
from moorage.framework.internal_plugin import PluginError
from moorage.framework.preemption.policy import policy_for
from moorage.gangs.roles import Context
from moorage.planning.inputs import Input
from moorage.planning.plan import setbacks
from moorage.planning.targets import find_workload
from moorage.planning.world import InputWorld, Outcome
from moorage.simulation.claims import Claims
from moorage.workloads.errors import FieldError
from moorage.workloads.kinds import kind_of, pod_makers
from moorage.workloads.kinds.making import pod_made_from
from moorage.workloads.replicas import Replica, Replicas, joined

_MOST_PODS, _MOST_WITH_CLAIMS = 20_000, 1_000
"""Where pods must be placed one by one, counting stops here."""


class Shortage(Struct):
    reason: str
    nodes: int


class Headroom(Struct):
    kind: str
    namespace: str
    name: str
    more: int
    message: str
    size: int = 1
    """Pods in each of what is counted."""
    at_least: bool = False
    """Counting stopped before the room ran out."""
    shortages: list[Shortage] = []
    """What keeps the next pod off the nodes that suit it, the commonest first."""
    notes: list[str] = []
    warnings: list[str] = []
    findings: list[Finding] = []


def workload_to_count(source: Input, target: str) -> Object:
    types = (*pod_makers(), *source._manifests.kinds.values())
    makers = [each for each in source._manifests.objects if isinstance(each, types)]
    return find_workload(makers, target, source._namespace, "workload or pod")


def headroom(outcome: Outcome, workload: Object, required: int = 0) -> Headroom:
    """Counting never stops short of `required` while there is room."""
    meta = workload.metadata
    # As its controller completes it, such as with a borrowed template.
    workload = outcome.world.prepared.inventory.find(type(workload), meta.namespace, meta.name) or workload
    warnings = [*outcome.plan.warnings, *setbacks(outcome.plan)]
    result = Headroom(workload.kind, meta.namespace, meta.name, 0, "", warnings=warnings)
    refusals = (why for each, why in outcome.world.prepared.refused_objects if path_of(each) == path_of(workload))
    if refusal := next(refusals, ""):
        result.message = refusal
    elif kind_of(workload).is_per_node:
        result.message = f"a {workload.kind} has one pod for each node, so only more nodes give it more"
    else:
        try:
            _count(outcome.world, workload, required, result)
        except FieldError as error:
            raise InputError(f"{outcome.world.manifests.origin(workload)}: {error}") from None
        except PluginError as error:
            raise InputError(str(error)) from None
    if pending := [pod for pod in outcome.plan.pods if pod.node is None]:
        own = sum((pod.namespace, pod.workload) == (meta.namespace, f"{workload.kind}/{meta.name}") for pod in pending)
        result.notes.append(
            f"Pending after the plan, and not counted: {own:,} of its pods, {len(pending) - own:,} of others."
        )
    if result.more < required:
        message = f"there is room for {result.more:,} more, of the {required:,} required: {result.message}"
        result.findings.append(Finding(Code.SHORT, path_of(workload), message))
    result.findings += outcome.plan.findings
    return result


def _count(world: InputWorld, workload: Object, required: int, result: Headroom) -> None:
    Claims(world).bind_chosen()
    replicas, spec = _further_replicas(world, workload)
    if (first := next(replicas, None)) is None or (spec and spec.problem):
        raise InputError(f"{world.manifests.origin(workload)}: {(spec and spec.problem) or 'it has no pods to place'}")
    result.size = len(first.pods)
    context = world.context_for(first.pods[0].spec.scheduler_name)
    creator = Creator(context.cluster, world.prepared)
    limit = max(required, 2, (_MOST_WITH_CLAIMS if first.claims else _MOST_PODS) // result.size)
    found = capacity(context, creator, chain([first], replicas), limit, spec, world.gate_for(workload))
    result.more, result.message = found.copies, found.reason
    result.shortages = [Shortage(*each) for each in found.blockers.items()]
    if found.devices:
        result.notes.append(f"By then, {found.devices}.")
    if not found.reason:
        result.at_least, result.message = True, f"counting stopped at {found.copies:,}; --check N counts up to N"
    elif not found.is_refused:
        if spec or result.size > 1:
            result.message = f"the next group {found.reason}"
        if lower := _preemptible(world, context, creator, first):
            result.notes.append(
                f"Nothing is preempted in this count. More may fit by evicting pods of lower priority ({lower:,})."
            )


def _preemptible(world: InputWorld, context: Context, creator: Creator, replica: Replica) -> int:
    with context.cluster.trial():
        copy = creator.create(replica)
    if isinstance(copy, str) or not context.profile.preempts or not (pod := next(iter(copy))).may_preempt:
        return 0
    policy = policy_for([pod])
    return sum(bool(other.node) and policy.allows(other) for other in world.engine.pods.values())


def _further_replicas(world: InputWorld, workload: Object) -> tuple[Iterator[Replica], GangSpec | None]:
    """What cannot be scaled, or is one gang, is counted in copies of the whole."""
    if isinstance(workload, Pod):
        unbound = Pod(workload.metadata, replace(workload.spec, node_name=""))
        return (each for copy in _renamed(unbound) for each in Replicas(copy)), None
    groups = [each for each in world.prepared.objects if isinstance(each, PodGroup | CoschedulingGroup)]
    groups = [each for each in groups if each.metadata.namespace == workload.metadata.namespace]
    kind = kind_of(workload)
    workload = workload if kind.count_field else kind.restarted(workload)
    lent = _lender(world, workload)
    replicas = Replicas(workload, [*groups, *lent])
    if not kind.count_field:
        copies = (each for copy in _renamed(workload) for each in Replicas(copy, lent))
        return copies if any(replicas) else iter(()), replicas.gang
    taken = world.engine.pods.keys() | world.unmade.keys()
    revision = _running_revision(world, workload)
    further = (_labelled(each, revision) for each in replicas if each.pods[0].key not in taken)
    if replicas.is_one_gang:
        size = max(1, kind.count(workload))
        return (joined(list(islice(further, size))) for _ in count()), replicas.gang
    return further, replicas.gang


def _lender(world: InputWorld, workload: Object) -> list[Object]:
    """For a workload that has no template of its own. Raises InputError."""
    kind = kind_of(workload)
    if kind.templates(workload) or (named := kind.lender(workload)) is None:
        return []
    model, name = named
    if found := world.prepared.inventory.find(model, workload.metadata.namespace if model.namespaced else "", name):
        return [found]
    raise InputError(f"{world.manifests.origin(workload)}: its {model.kind} {name} is not in the input")


def _renamed(workload: Object) -> Iterator[Object]:
    meta = replace(workload.metadata, uid="", deletion_timestamp=None)
    return (replace(workload, metadata=replace(meta, name=f"{meta.name}-copy-{number}")) for number in count(1))


def _running_revision(world: InputWorld, workload: Object) -> dict[str, str]:
    """The controller's own hash of today's template, by which `matchLabelKeys` joins new pods with those that run."""
    kind, namespace = kind_of(workload), workload.metadata.namespace
    selector, key = kind.selector(workload), kind.revision_label
    if selector is None or not key:
        return {}
    own = [
        pod
        for pod in world.pods.values()
        if pod.metadata.namespace == namespace and selector.matches(pod.metadata.labels)
    ]
    sibling = pod_made_from(kind.templates(workload)[0], own)
    labels = sibling.metadata.labels if sibling else {}
    return {key: labels[key]} if key in labels else {}


def _labelled(replica: Replica, labels: dict[str, str]) -> Replica:
    if not labels:
        return replica
    pods = [replace(pod, metadata=replace(pod.metadata, labels=pod.metadata.labels | labels)) for pod in replica.pods]
    return Replica(pods, replica.claims)
