"""The pictures of one cluster: after a plan, for an explanation, and as it stands."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from moorage.api.node import Node
from moorage.framework.internal_plugin import PluginError
from moorage.framework.pacing import finish
from moorage.planning.deletion import Deletion
from moorage.planning.explain import allowed_levels, judged, room_by_tier
from moorage.planning.results import (
    ExplainedGang,
    ExplainedPod,
    Explanation,
    Network,
    NodeVerdict,
    Plan,
    PlannedGang,
    PodShape,
    TierRoom,
)
from moorage.planning.world import InputWorld, Outcome
from moorage.report.page.drawing import by_reason, check_of, draw_queues, drawn, header, unless_zero
from moorage.report.page.model import DrawnCluster, Figure, JudgedPod, NodeState, Picture, Remark, Scores
from moorage.report.page.moves import moves_of
from moorage.report.queues import work_explanation
from moorage.report.text import MAX_NAMES, some
from moorage.simulation.results import PlannedPod
from moorage.state.pods import Gang

_MOST_VERDICTS = 60_000
"""Pods times nodes. It keeps the scores to about 2 MB of the page, and to a fraction of a second in a plan."""
_MOST_JUDGED = 200
_MOST_WAITING_GANGS = 50


def plan_picture(outcome: Outcome, deletion: Deletion | None = None) -> Picture:
    plan, world = outcome
    picture = Picture("plan", "The cluster as the plan leaves it", [], warnings=plan.warnings)
    picture.pending = by_reason((_key(pod), pod.message or "") for pod in plan.pods if not pod.node)
    picture.check, picture.remarks = check_of(plan.findings), list(_remarks(plan))
    _score_planned(picture, plan, world)
    given = {each.key for each in world.manifests.objects if type(each) is Node}
    states: dict[str, NodeState] = {name: "added" for name in world.engine.cluster.nodes.names if name not in given}
    if plan.disruption:
        states |= dict.fromkeys(plan.disruption.drained, "drained")
        states |= dict.fromkeys(plan.disruption.undrained, "undrained")
        states |= dict.fromkeys(plan.disruption.lost, "lost")
    picture.clusters = [drawn(world.engine.cluster, {_key(pod) for pod in plan.pods if pod.node}, states)]
    picture.clusters[0].moves = list(moves_of(outcome, deletion))
    _draw_gangs(picture.clusters[0], plan.gangs)
    _mark_nearest_domains(picture.clusters[0], world)
    finish(draw_queues(world.engine, picture))
    picture.figures = header(picture, plan.summary.nodes, plan.summary.pending, *_figures(plan))
    return picture


def explain_picture(explanation: Explanation, world: InputWorld) -> Picture:
    cluster = drawn(world.engine.cluster)
    picture = Picture("explain", "The cluster as it stands. Pending are the pods that fit nowhere", [cluster])
    picture.warnings = explanation.warnings
    explained = {_key(gang): gang for gang in explanation.gangs}
    picture.about_scores = "Each pod is judged alone against the input. Scores are normalised and weighted."
    table, waiting = _ScoreTable(picture, len(cluster.nodes)), dict(_members_left_out(explanation, world))
    for pod in explanation.pods:
        node, message = pod.node, pod.message
        if (gang := explained.get(f"{pod.namespace}/{pod.gang}")) and _key(pod) in world.engine.units:
            node = gang.nodes.get(pod.name)
            message = None if node else gang.message or message
        if message and not _is_bound(world, pod):
            waiting[_key(pod)] = message
        picture.judged.append(JudgedPod(_key(pod), node, _notes(pod), table.add(pod.nodes), _near_misses(pod)))
    picture.pending, picture.figures = by_reason(waiting.items()), header(picture, len(cluster.nodes), len(waiting))
    _draw_gangs(cluster, explanation.gangs)
    for each in cluster.gangs:
        if gang := explained.get(each.name):
            each.notes, each.nodes = list(_gang_notes(gang)), sorted({*each.nodes, *gang.nodes.values()})
    _mark_nearest_domains(cluster, world)
    finish(draw_queues(world.engine, picture))
    for work in explanation.works:
        first, *rest = (line.text.strip() for line in work_explanation(work, wide=False))
        picture.remarks.append(
            Remark("In line", first, " · ".join(rest), bool(work.message), sorted({*work.nodes.values()}))
        )
    return picture


def _is_bound(world: InputWorld, pod: ExplainedPod) -> bool:
    record = world.engine.pods.get(_key(pod))
    return record is not None and bool(record.node)


def _members_left_out(explanation: Explanation, world: InputWorld) -> Iterator[tuple[str, str]]:
    explained = {_key(gang): gang for gang in explanation.gangs}
    for gang in world.engine.cluster.gangs.by_key.values():
        if verdict := explained.get(str(gang.key)):
            for pod in gang.seats:
                if not (pod.node or pod.is_expected or pod.name in verdict.nodes):
                    yield pod.key, verdict.message or ""


def _draw_gangs(cluster: DrawnCluster, gangs: Sequence[PlannedGang]) -> None:
    """Those that the result speaks of are shown as it has them."""
    by_name = {_key(gang): gang for gang in gangs}
    for each in cluster.gangs:
        if gang := by_name.get(each.name):
            each.is_whole, each.tier, each.domain, each.level = gang.placed, gang.tier, gang.domain, gang.level
            each.placed, each.pending = gang.pods_placed, gang.pods_pending
            each.notes = list(dict.fromkeys(filter(None, (gang.message, *each.notes))))


def _mark_nearest_domains(cluster: DrawnCluster, world: InputWorld) -> None:
    gangs = {str(gang.key): gang for gang in world.engine.cluster.gangs.by_key.values()}
    for each in [each for each in cluster.gangs if not each.is_whole][:_MOST_WAITING_GANGS]:
        with suppress(PluginError):  # Its pods' reasons tell of it.
            each.nearest = _nearest_domain(world, gangs[each.name])


def _nearest_domain(world: InputWorld, gang: Gang) -> list[tuple[str, str]]:
    """Of the widest tier that the gang may use. The whole cluster is no place to point at."""
    cluster, (shapes, tiers) = world.engine.cluster, room_by_tier(world, gang)
    widest = next((tier for tier in reversed(tiers) if tier.allowed), None)
    if widest is None or not widest.best or (level := allowed_levels(world, gang)[-1]).is_cluster:
        return []
    place = next(each for each in range(level.domains.size) if level.title(each) == widest.best[0].name)
    room = _room_in_best(widest, shapes)
    return [(name, room) for name, own in zip(cluster.nodes.names, level.domains.id_list, strict=True) if own == place]


def topology_picture(network: Network, world: InputWorld) -> Picture:
    picture = Picture("topology", "The cluster as it stands", [drawn(world.engine.cluster)], warnings=network.warnings)
    reason = "It has no node in the input. `moorage plan` says where it would go."
    picture.pending = by_reason((key, reason) for key in world.engine.units)
    finish(draw_queues(world.engine, picture))
    root = network.cluster
    closed = unless_zero({"cordoned": root.cordoned, "unready": root.unready})
    picture.figures = header(picture, root.nodes, len(world.engine.units), *closed)
    picture.remarks = [
        Remark("Outside the topology", f"In no {tier.level}", tier.why_outside or "", nodes=tier.outside)
        for tier in {each.tier: each for each in network.tiers}.values()
        if tier.outside and tier.domains
    ]
    return picture


def _key(each: PlannedPod | ExplainedPod | PlannedGang) -> str:
    return f"{each.namespace}/{each.name}"


def _figures(plan: Plan) -> list[Figure]:
    summary, disruption = plan.summary, plan.disruption
    nodes = {"added": summary.added_nodes, "lost": len(disruption.lost) if disruption else 0}
    pods = {"evicted": summary.evicted, "removed": len(plan.removed)}
    blocked = len(disruption.blocked) if disruption else 0
    stuck = {"blocking": blocked, "stalled": sum(each.stalled for each in plan.rollouts)}
    return [Figure(summary.placed, "placed"), *unless_zero(pods | nodes), *unless_zero(stuck, is_bad=True)]


def _remarks(plan: Plan) -> Iterator[Remark]:
    if disruption := plan.disruption:
        section = "Drain and loss"
        fates = {"Drained": disruption.drained, "Cannot be drained": disruption.undrained, "Lost": disruption.lost}
        for title, nodes in fates.items():
            if nodes:
                yield Remark(section, title, some(nodes, MAX_NAMES), nodes is disruption.undrained, nodes)
        for verb, casualties in (("blocks the drain", disruption.blocked), ("is harmed", disruption.harmed)):
            for pod in casualties:
                yield Remark(section, f"{pod.namespace}/{pod.name} {verb}", pod.message, True, [pod.node])
    for each in plan.rollouts:
        how = "Stalls at" if each.stalled else "Ends after"
        text = f"{how} step {each.steps}, with {each.updated} of {each.replicas} updated. {each.message or ''}"
        yield Remark("Roll-outs", f"{each.kind} {each.namespace}/{each.name}", text.strip(), each.stalled)
    for planned in plan.pods:
        if planned.victims:
            nodes = [planned.node] if planned.node else []
            yield Remark("Preemption", _key(planned), f"Evicts {', '.join(planned.victims)}", nodes=nodes)


def _score_planned(picture: Picture, plan: Plan, world: InputWorld) -> None:
    """The engine keeps no scores, so some pods are judged again: first one of each workload, the pending before all."""
    count = len(world.engine.cluster.nodes)
    pods = sorted((pod for pod in plan.pods if _key(pod) in world.engine.pods), key=lambda pod: bool(pod.node))
    firsts: dict[object, PlannedPod] = {}
    for pod in pods:
        firsts.setdefault((pod.namespace, pod.workload or pod.name, pod.node is None), pod)
    table = _ScoreTable(picture, count)
    chosen = list({_key(pod): pod for pod in (*firsts.values(), *pods)}.items())[: table.room]
    for key, pod in chosen:
        explained = judged(world, world.pods[key])
        notes = [pod.message] if pod.message else []
        picture.judged.append(JudgedPod(key, pod.node, notes, table.add(explained.nodes), _near_misses(explained)))
    picture.about_scores = (
        "Each pod is judged again after the plan, alone, with all the others in place. These are not the scores at the"
        " moment of its decision, so its own node need not be the best."
    )
    if len(chosen) < len(pods):
        picture.about_scores += f" This page has {len(chosen):,} of {len(pods):,} pods; `moorage explain` has any."


def _near_misses(pod: ExplainedPod) -> list[tuple[str, str]]:
    return [(each.node, "; ".join(each.details)) for each in pod.nearest if each.details]


def _notes(pod: ExplainedPod) -> list[str]:
    disagreement = pod.recorded.disagreement if pod.recorded else None
    return [each for each in (pod.message, *pod.notes, disagreement) if each]


def _gang_notes(gang: ExplainedGang) -> Iterator[str]:
    yield "As it would stand if it alone were placed now."
    yield from filter(None, (gang.message, *gang.notes))
    for tier in gang.tiers:
        if tier.best:
            yield f"Tier {tier.tier}{'' if tier.allowed else ', not allowed'}: {_room_in_best(tier, gang.shapes)}."


def _room_in_best(tier: TierRoom, shapes: list[PodShape]) -> str:
    room, needs = " + ".join(map(str, tier.best[0].room)), " + ".join(str(shape.pods) for shape in shapes)
    return f"{tier.level} {tier.best[0].name} has room for {room} of {needs} pods"


class _ScoreTable:
    """Replicas are judged alike, and share their scores."""

    def __init__(self, picture: Picture, nodes: int) -> None:
        self.room = max(1, min(_MOST_JUDGED, _MOST_VERDICTS // max(nodes, 1)))
        self._scores, self._known = picture.scores, dict[bytes, int]()

    def add(self, nodes: Sequence[NodeVerdict]) -> int | None:
        if not nodes:
            return None
        key = msgspec.msgpack.encode(nodes)
        if key not in self._known and len(self._known) < self.room:
            self._known[key] = len(self._scores)
            self._scores.append(_scores(nodes))
        return self._known.get(key)


def _scores(nodes: Sequence[NodeVerdict]) -> Scores:
    distinct: dict[tuple[int | None, tuple[int, ...], tuple[str, ...]], int] = {}
    by_node = [
        distinct.setdefault((node.total, tuple(node.scores.values()), tuple(node.reasons)), len(distinct))
        for node in nodes
    ]
    plugins = next((list(node.scores) for node in nodes if node.feasible), [])
    return Scores(plugins, [(total, list(scores), list(reasons)) for total, scores, reasons in distinct], by_node)
