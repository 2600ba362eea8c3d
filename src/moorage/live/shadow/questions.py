"""Asks the engine what it would do with pods, and leaves it with the cluster as it really is."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.gangs.model import GangKey
from moorage.api.pod import Pod, PodStatus
from moorage.engine.actions import Preempt, Reject
from moorage.engine.engine import Engine
from moorage.engine.events import Deleted, PreemptionFailed, Upserted
from moorage.engine.units import Stage
from moorage.framework.internal_plugin import PluginError
from moorage.framework.pacing import Paced
from moorage.gangs.status import GangStatus, status_of

_LATER = 1
"""Pods come at 0, and are decided once a gang has had its time to gather. The clock goes no further, so nothing is
ever reserved or given up."""


class Answer(NamedTuple):
    """For a pod alone, or for the members of one gang."""

    pods: list[Pod]
    gang: GangStatus | None
    nodes: list[str]
    """Of the pods that would be bound."""
    awaits_volumes: bool
    victims: list[str]
    message: str
    """Why any would wait. With no nodes either, they are gated or await a permit."""


def decide(engine: Engine, pods: Collection[Pod]) -> Paced[list[Answer]]:
    """What the engine would do if these pods, and no others, were waiting. Those that are bound count as not."""
    preemptions: dict[str, Preempt] = {}
    messages: dict[str, str] = {}
    with _waiting(engine, pods):
        try:
            while (actions := engine.step(_LATER)) is not None:
                for action in actions:
                    if isinstance(action, Reject):
                        messages[action.pod.key] = action.message
                    elif isinstance(action, Preempt):
                        earlier = preemptions[action.pod.key].victims if action.pod.key in preemptions else ()
                        preemptions[action.pod.key] = replace(action, victims=[*earlier, *action.victims])
                yield
            units: dict[GangKey | str, list[Pod]] = {}
            for pod in pods:
                if record := engine.pods.get(pod.key):  # Its success may have come by the other watch.
                    units.setdefault(record.gang.key if record.gang else pod.key, []).append(pod)
            return [_answer(engine, each, preemptions, messages) for each in units.values()]
        finally:
            for each in preemptions.values():
                engine.handle(PreemptionFailed(each.pod, [victim.key for victim in each.victims]))


def objection(engine: Engine, bound: Pod) -> str:
    """Why the pod may not be on its node. Room that Moorage would hold there is no reason: nobody else knows of it."""
    cluster, node = engine.cluster, bound.spec.node_name
    with _waiting(engine, [bound]):
        pod, row = engine.pods.get(bound.key), cluster.nodes.row_of.get(node)
        if pod is None or row is None:
            return ""
        if gate := engine.units[pod.key].gate:
            return gate
        cluster.tidy()
        with cluster.trial():
            for holder in list(cluster.holds.get(node, ())):
                cluster.release(holder)
            try:
                judge = engine.profile_for(bound.spec.scheduler_name).judge(pod)
                if judge.refusal:
                    return str(judge.refusal[1])
                rejection = None if judge.passes(row) else judge.first_rejection(row)
            except PluginError as error:
                return str(error)
            return rejection.reason if rejection else ""


@contextmanager
def _waiting(engine: Engine, pods: Collection[Pod]) -> Iterator[None]:
    try:
        for pod in pods:
            if pod.spec.node_name:
                engine.handle(Deleted(pod))
                engine.handle(Upserted(_unbound(pod)))
            else:
                engine.handle(Upserted(pod))
        yield
    finally:
        for pod in pods:
            engine.handle(Deleted(pod))
            if pod.spec.node_name:
                engine.handle(Upserted(pod))


def _unbound(pod: Pod) -> Pod:
    """Its status still names the claims that were made for it."""
    status = PodStatus(
        resource_claim_statuses=pod.status.resource_claim_statuses,
        extended_resource_claim_status=pod.status.extended_resource_claim_status,
    )
    return replace(pod, spec=replace(pod.spec, node_name=""), status=status)


def _answer(engine: Engine, pods: list[Pod], preemptions: dict[str, Preempt], messages: dict[str, str]) -> Answer:
    records = [engine.pods[pod.key] for pod in pods]
    placed = [pod for pod in records if pod.node and engine.units[pod.key].stage is not Stage.PERMIT]
    victims = (victim for pod in pods if pod.key in preemptions for victim in preemptions[pod.key].victims)
    return Answer(
        pods,
        status_of(engine.cluster, gang) if (gang := records[0].gang) else None,
        [pod.node for pod in placed],
        any(pod.allocations for pod in placed),
        sorted({victim.key for victim in victims if not victim.is_terminating}),
        next((messages[pod.key] for pod in records if not pod.node and pod.key in messages), ""),
    )
