"""An explanation for people: the best nodes with their scores, what blocks the others, and the nearest misses."""

from collections.abc import Iterator

from moorage.planning.results import ExplainedPod, Explanation, NearMiss, NodeVerdict
from moorage.report.gangs import gang_explanation
from moorage.report.queues import work_explanation
from moorage.report.text import MAX_NAMES, Line, counted, grouped, indented, left_out, paragraphs, some, table

MAX_PODS = 10
MAX_BEST_NODES = 5
MAX_BLOCKER_GROUPS = 8
WIDTH = 100


def explain_report(explanation: Explanation, *, wide: bool = False) -> Iterator[Line]:
    """With `wide`, every pod and every node is shown."""
    if not explanation.pods and not explanation.gangs:
        return iter([Line("Nothing to explain: no pod is pending.")])
    limit = None if wide else MAX_PODS
    # When the list is cut, the pods that stay pending are the ones to keep.
    pods = sorted(explanation.pods, key=lambda pod: pod.message is None)
    blocks = [paragraphs(_blocks(pod, wide)) for pod in pods[:limit]]
    gangs = sorted(explanation.gangs, key=lambda gang: gang.message is None)
    gang_blocks = [gang_explanation(gang, wide) for gang in gangs[:limit]]
    works = [*(work_explanation(work, wide) for work in explanation.works[:limit])]
    works.append(left_out(explanation.works, limit, "workload"))
    return paragraphs([*works, *gang_blocks, left_out(gangs, limit, "gang"), *blocks, left_out(pods, limit, "pod")])


def _blocks(pod: ExplainedPod, wide: bool) -> list[Iterator[Line]]:
    feasible = [node for node in pod.nodes if node.feasible]
    blocked = [node for node in pod.nodes if not node.feasible]
    return [
        _record(pod),
        _verdict(pod, len(feasible)),
        indented(_scores(feasible, pod.node, wide)),
        indented(_blockers(blocked, wide)),
        indented(_nearest(pod.nearest)),
    ]


def _record(pod: ExplainedPod) -> Iterator[Line]:
    if (recorded := pod.recorded) is None:
        return
    yield Line(f"{pod.namespace}/{pod.name}, as the cluster records it:", "bold")
    yield Line(f"  Scheduler:     {recorded.scheduler_name}")
    yield Line(f"  Gates:         {', '.join(recorded.gates) or 'none'}")
    if recorded.nominated_node:
        yield Line(f"  Nominated:     {recorded.nominated_node}")
    if (condition := recorded.condition) is None:
        yield Line("  PodScheduled:  not recorded")
        return
    yield Line(f"  PodScheduled:  {', '.join(filter(None, (condition.status, condition.reason)))}")
    if condition.message:
        yield Line(f"    {condition.message}")


def _verdict(pod: ExplainedPod, feasible: int) -> Iterator[Line]:
    name = f"{pod.namespace}/{pod.name}"
    if pod.message is None:
        fit = f"it fits on {feasible:,} of {counted(len(pod.nodes), 'node')}"
        yield Line(f"{name}{' alone' if pod.gang else ''} would go to {pod.node}; {fit}.", "bold green")
    else:
        yield Line(f"{name} cannot be placed as things stand.", "bold red")
        yield Line(f"  {pod.message}")
    if pod.recorded and pod.recorded.disagreement:
        yield Line(f"  {pod.recorded.disagreement}", "yellow")
    for note in pod.notes:
        yield Line(f"  Note: {note}", "yellow")


def _scores(feasible: list[NodeVerdict], chosen: str | None, wide: bool) -> Iterator[Line]:
    if not feasible:
        return
    ranked = sorted(feasible, key=lambda node: (node.name != chosen, -(node.total or 0), node.name))
    names = [f"* {node.name}" if node.name == chosen else node.name for node in ranked]
    plugins = sorted({plugin for node in feasible for plugin in node.scores})
    header = ["TOTAL", *plugins]

    def figures(node: NodeVerdict) -> list[str]:
        return [str(node.total or 0), *(str(node.scores.get(plugin, 0)) for plugin in plugins)]

    if wide:
        rows = (([name, *figures(node)], "none") for name, node in zip(names, ranked, strict=True))
        yield from table(["NODE", *header], rows, numeric=range(1, len(header) + 1))
        return

    # Plugins' names are long and there may be many, so they take the rows, and the best nodes the columns.
    shown = _columns_that_fit(names, WIDTH - 2 - max(map(len, ["SCORE", *plugins])))
    total, *by_plugin = zip(header, *map(figures, ranked[:shown]), strict=True)
    # A plugin that gives every node the same score decides nothing.
    styles = ["dim" if len({node.scores.get(plugin, 0) for node in feasible}) == 1 else "none" for plugin in plugins]
    body = [*zip(by_plugin, styles, strict=True), (total, "bold")]
    yield from table(["SCORE", *names[:shown]], body, numeric=range(1, shown + 1))
    yield from left_out(feasible, shown, "feasible node")


def _columns_that_fit(names: list[str], width: int) -> int:
    """At least two, since one node's scores say little without another's."""
    count = min(len(names), MAX_BEST_NODES)
    while count > 2 and sum(len(name) + 2 for name in names[:count]) > width:
        count -= 1
    return count


def _blockers(blocked: list[NodeVerdict], wide: bool) -> Iterator[Line]:
    groups = grouped(blocked, lambda node: frozenset(node.reasons))
    # A pod that was refused before any node was judged has no blockers to list.
    groups.pop(frozenset(), None)
    if not groups:
        return
    limit, names = (None, None) if wide else (MAX_BLOCKER_GROUPS, MAX_NAMES)
    yield Line("Blocked", "bold")
    for nodes in sorted(groups.values(), key=lambda nodes: (-len(nodes), len(nodes[0].reasons)))[:limit]:
        yield Line(f"  {counted(len(nodes), 'node')}: {some(sorted(node.name for node in nodes), names)}")
        for reason in nodes[0].reasons:
            yield Line(f"    - {reason}", "red")
    yield from left_out(groups, limit, "group")


def _nearest(misses: list[NearMiss]) -> Iterator[Line]:
    if not misses:
        return
    yield Line("Nearest misses", "bold")
    for miss in misses:
        match miss.details:
            case [detail] if detail.startswith("lacks "):
                yield Line(f"  {miss.node} lacks only {detail.removeprefix('lacks ')}")
            case details:
                yield Line(f"  {miss.node} {'; '.join(details)}")
