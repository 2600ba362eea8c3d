"""A plan for people: workloads or pods, then gangs, then evictions, then what stays pending and why, then roll-outs."""

from collections import Counter
from collections.abc import Iterator

from moorage.planning.results import Plan
from moorage.report.disruption import disruption_blocks
from moorage.report.gangs import gang_table
from moorage.report.text import MAX_NAMES, Line, counted, grouped, left_out, paragraphs, some, table
from moorage.simulation.results import PlannedPod, Rollout
from moorage.workloads.kinds import controller_named

MAX_WORKLOADS = 40
MAX_EVICTIONS = 10
MAX_REASONS = 10
MAX_BARE_PODS = 5
"""A namespace with more pods that belong to no workload gets one row for them all."""
MAX_ROLLOUTS = 20


def plan_report(plan: Plan, *, wide: bool = False) -> Iterator[Line]:
    """With `wide`, pods take the place of workloads, and no list is cut."""
    changes = [
        _queues(plan, wide),
        rollout_lines(plan, wide),
        *(disruption_blocks(plan.disruption, wide) if plan.disruption else ()),
    ]
    if not plan.pods:
        nothing = Line(f"Nothing to plan: no pod needs a node ({counted(plan.summary.nodes, 'node')}).")
        is_eventful = plan.disruption or plan.rollouts or plan.removed or plan.summary.added_nodes
        return paragraphs(
            [unplanned_lines(plan.unplanned, wide), *changes, [_summary(plan) if is_eventful else nothing]]
        )
    overview = _pods(plan.pods) if wide else _workloads(plan.pods)
    details = [_evictions(plan.pods, wide), _pending(plan.pods, wide), unplanned_lines(plan.unplanned, wide)]
    return paragraphs([overview, gang_table(plan.gangs, wide), *details, *changes, [_summary(plan)]])


def _queues(plan: Plan, wide: bool) -> Iterator[Line]:
    if plan.queues:
        from moorage.report.queues import planned_queue_blocks

        yield from planned_queue_blocks(plan.queues, wide)


def _pods(pods: list[PlannedPod]) -> Iterator[Line]:
    header = ["NAMESPACE", "POD", "WORKLOAD", "NODE", *["DEVICES"] * any(pod.devices for pod in pods)]

    def cells(pod: PlannedPod) -> list[str]:
        where = [pod.node or "<pending>", _devices(pod.devices) or "-"]
        return [pod.namespace, pod.name, pod.workload or "<none>", *where][: len(header)]

    return table(header, ((cells(pod), "none" if pod.node else "red") for pod in pods))


def _devices(devices: list[str]) -> str:
    """Those of one pool share its name."""
    by_pool = grouped((each.rpartition("/") for each in devices), lambda parts: parts[0])
    return " ".join(f"{pool}/{','.join(parts[2] for parts in own)}" for pool, own in by_pool.items())


def _workloads(pods: list[PlannedPod]) -> Iterator[Line]:
    bare = Counter(pod.namespace for pod in pods if pod.workload is None)

    def row_of(pod: PlannedPod) -> tuple[str, str]:
        folded = bare[pod.namespace] > MAX_BARE_PODS
        return pod.namespace, pod.workload or ("(bare pods)" if folded else f"Pod/{pod.name}")

    workloads = grouped(pods, row_of)
    # When the table is cut, the rows with pending pods are the ones to keep.
    kept = sorted(workloads, key=lambda row: (all(pod.node for pod in workloads[row]), row))[:MAX_WORKLOADS]
    has_devices = any(pod.devices for pod in pods)
    rows = (_workload_row(*row, workloads[row], has_devices) for row in sorted(kept))
    header = ("NAMESPACE", "WORKLOAD", "PLACED", "PENDING", *["DEVICES"] * has_devices, "NODES")
    yield from table(header, rows, numeric=range(2, len(header) - 1))
    yield from left_out(workloads, MAX_WORKLOADS, "workload")


def _workload_row(
    namespace: str, workload: str, pods: list[PlannedPod], has_devices: bool
) -> tuple[tuple[str, ...], str]:
    nodes = Counter(pod.node for pod in pods if pod.node)
    pending = len(pods) - nodes.total()
    names = ", ".join(node if nodes[node] == 1 else f"{node} ({nodes[node]})" for node in sorted(nodes))
    where = names if len(nodes) == 1 or len(names) <= 40 else counted(len(nodes), "node")
    counts = [nodes.total(), pending, *[len({each for pod in pods for each in pod.devices})] * has_devices]
    return (namespace, workload, *(f"{each:,}" for each in counts), where or "-"), "red" if pending else "none"


def _evictions(pods: list[PlannedPod], wide: bool) -> Iterator[Line]:
    preemptors = [pod for pod in pods if pod.victims]
    if not preemptors:
        return
    limit, names = (None, None) if wide else (MAX_EVICTIONS, MAX_NAMES)
    yield Line("Evicted", "bold yellow")
    for pod in preemptors[:limit]:
        place = f" on {pod.node}" if pod.node else ""
        yield Line(f"  {some(pod.victims, names)}, to make room for {pod.namespace}/{pod.name}{place}")
    yield from left_out(preemptors, limit, "preemption")


def _pending(pods: list[PlannedPod], wide: bool) -> Iterator[Line]:
    reasons = grouped((pod for pod in pods if pod.node is None), lambda pod: (pod.already_pending, pod.message))
    if not reasons:
        return
    limit = None if wide else MAX_REASONS
    yield Line("Pending", "bold red")
    # The pods that the manifests bring come first, then the largest groups.
    for already, message in sorted(reasons, key=lambda reason: (reason[0], -len(reasons[reason])))[:limit]:
        names = [f"{pod.namespace}/{pod.name}" for pod in reasons[already, message]]
        yield Line(f"  {some(names, None if wide else MAX_NAMES)}{' (already pending)' if already else ''}", "bold")
        yield Line(f"    {message}")
    yield from left_out(reasons, limit, "reason")


def unplanned_lines(unplanned: list[str], wide: bool) -> Iterator[Line]:
    if unplanned:
        yield Line("Not planned", "bold yellow")
        yield Line(f"  {some(unplanned, None if wide else MAX_NAMES)}")


def _summary(plan: Plan) -> Line:
    summary = plan.summary
    added = f", of which {summary.added_nodes:,} added" if summary.added_nodes else ""
    return Line(
        f"{counted(summary.placed, 'pod')} placed, {summary.pending:,} pending, {summary.evicted:,} evicted, "
        f"in a cluster of {counted(summary.nodes, 'node')}{added}.",
        "bold" if summary.pending else "bold green",
    )


def rollout_lines(plan: Plan, wide: bool) -> Iterator[Line]:
    if plan.rollouts:
        limit = None if wide else MAX_ROLLOUTS
        yield Line("Roll-outs", "bold")
        for rollout in sorted(plan.rollouts, key=lambda each: not each.stalled)[:limit]:
            yield Line(f"  {_headline(rollout)}", "bold red" if rollout.stalled else "none")
            if rollout.message:
                yield Line(f"    {rollout.message}")
        yield from left_out(plan.rollouts, limit, "roll-out")
    if plan.removed:
        if plan.rollouts:
            yield Line()
        yield Line("Removed", "bold")
        yield Line(f"  {some(plan.removed, None if wide else MAX_NAMES)}")


def _headline(rollout: Rollout) -> str:
    if rollout.stalled:
        ending = f"stalls at step {rollout.steps:,}"
    elif rollout.message and not rollout.steps:
        ending = "does not start"
    else:
        ending = f"{'stops after' if rollout.message else 'finishes in'} {counted(rollout.steps, 'step')}"
    kind = controller_named(rollout.kind)
    total = counted(rollout.replicas, kind.rolled_unit or ("group" if kind.group_label else "pod"))
    return f"{rollout.kind} {rollout.namespace}/{rollout.name} {ending}, with {rollout.updated:,} of {total} updated"
