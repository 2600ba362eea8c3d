"""The room that a waiting gang lacks, in terms that a node autoscaler knows: pods, node selectors and pod affinity."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage.api.pod import Pod
from moorage.gangs.placement import GangPlacer
from moorage.gangs.search import Part
from moorage.state.pods import PodRecord


class Closeness(NamedTuple):
    """The pods that have the same one must share the value of a node label."""

    number: int
    label: str
    value: str = ""
    """That of the members which have nodes already."""


class WantedPod(NamedTuple):
    pod: Pod
    closeness: tuple[Closeness, ...]
    """The gang's own, and then those of its ever smaller parts."""
    copies: int = 1


def wanted_room(placement: GangPlacer, unmade: int) -> list[WantedPod]:
    """For its minimum, if new nodes could help. `unmade` more are like the last pod that is expected."""
    demands, profile = placement.demands, placement.context.profile
    if demands.lack() and not unmade:
        return []
    part = demands.part(demands.minimum(demands.batches))
    if any(profile.judge(pod).refusal for pod in part.pods):
        return []
    last = next((pod for pod in reversed(part.pods) if pod.is_expected), None)
    return [
        WantedPod(pod.source, closeness, 1 + unmade * (pod is last))
        for pod, closeness in _with_closeness(placement, part, (), [])
        if pod.source
    ]


def _with_closeness(
    placement: GangPlacer, part: Part, outer: tuple[Closeness, ...], found: list[Closeness]
) -> Iterator[tuple[PodRecord, tuple[Closeness, ...]]]:
    if part.pods and (label := _label(placement, part.levels[-1].labels, part.pods[0])):
        nodes = placement.context.cluster.nodes.records
        found.append(Closeness(len(found), label, nodes[part.anchors[0]].labels.get(label, "") if part.anchors else ""))
        outer = (*outer, found[-1])
    for child in () if part.may_dissolve else part.children:
        yield from _with_closeness(placement, child, outer, found)
    yield from ((pod, outer) for pod in (part.pods if part.may_dissolve else part.loose))


def _label(placement: GangPlacer, labels: Sequence[str], pod: PodRecord) -> str:
    """Where pools name a level differently, the name on most of the nodes that suit the pod."""
    if len(labels) < 2:
        return "".join(labels)
    nodes, suited = placement.context.cluster.nodes, placement.context.profile.judge(pod).could_ever_pass()
    return max(labels, key=lambda label: int((suited & ~nodes.by_label(label).missing).sum()))
