"""A fleet's plan, the changes that apply it, and its status, for people."""

from collections.abc import Iterator, Mapping, Sequence

from moorage.api.findings import Code, Finding, object_path
from moorage.api.quantity import GIBIBYTE, format_amount
from moorage.fleet.decide.stock import STORAGE
from moorage.fleet.offline.results import (
    FleetPlan,
    FleetStatus,
    MemberChange,
    MemberStatus,
    PlannedWorkload,
    StorageUsage,
    Usage,
)
from moorage.report.text import Line, counted, grouped, left_out, paragraphs, some, table

_MAX_WORKLOADS, _MAX_NAMES, _MAX_REASONS, _MAX_TITLES = 40, 6, 4, 3
_STYLES = {"refuse": "red", "delete": "yellow"}


def fleet_plan_report(plan: FleetPlan, *, wide: bool) -> Iterator[Line]:
    limit = None if wide else _MAX_WORKLOADS
    shown = sorted(plan.workloads, key=lambda each: not each.message)[:limit]
    overview = [*_shares(shown, wide), *left_out(plan.workloads, limit, "workload")] if shown else []
    alike = grouped(shown, lambda each: tuple(_explanation(each, wide)))
    details = [[_heading(workloads, wide), *lines] for lines, workloads in alike.items() if lines]
    return paragraphs([overview, *details, _copied(plan, wide), _pods(plan) if wide else [], _summary(plan)])


def _shares(workloads: list[PlannedWorkload], wide: bool) -> Iterator[Line]:
    header = ("NAMESPACE", "WORKLOAD", "CLUSTERS", "COST/H", "LATENCY MEAN/WORST", "SURVIVE")
    rows = [(_workload_cells(each, wide), "red" if each.message else "none") for each in workloads]
    return table(header, rows, numeric=(3, 4, 5))


def _workload_cells(workload: PlannedWorkload, wide: bool) -> list[str]:
    shares = [_share(name, workload) for name in sorted(workload.clusters.keys() | workload.previous.keys())]
    mean, worst = workload.mean_latency_ms, workload.worst_latency_ms
    return [
        workload.namespace,
        f"{workload.kind}/{workload.name}",
        _names(shares, wide) or "<none>",
        _cost(workload.hourly_cost),
        "-" if mean is None else f"{mean:.0f}/{worst:.0f} ms",
        f"{workload.survivors} of {sum(workload.clusters.values())}" if workload.clusters else "-",
    ]


def _share(name: str, workload: PlannedWorkload) -> str:
    before, after = workload.previous.get(name, 0), workload.clusters.get(name, 0)
    return f"{name} {before}->{after}" if workload.previous and before != after else f"{name} {after}"


def _heading(workloads: Sequence[PlannedWorkload], wide: bool) -> Line:
    titles = [f"{each.kind} {each.namespace}/{each.name}" for each in workloads]
    return Line(some(titles, None if wide else _MAX_TITLES), "bold red" if workloads[0].message else "bold")


def _explanation(workload: PlannedWorkload, wide: bool) -> Iterator[Line]:
    reasons = grouped(workload.passed_over, workload.passed_over.__getitem__)
    if workload.message:
        yield Line(f"  {workload.message}", "red")
    yield from (Line(f"  {note}") for note in workload.notes)
    limit = None if wide else _MAX_REASONS
    for reason in sorted(reasons, key=lambda reason: -len(reasons[reason]))[:limit]:
        yield Line(f"  not in {_names(reasons[reason], wide)}: {reason}")
    yield from left_out(reasons, limit, "reason")


def _copied(plan: FleetPlan, wide: bool) -> Iterator[Line]:
    for clusters, objects in grouped(plan.objects, lambda each: tuple(each.clusters)).items():
        names = _names([f"{each.kind}/{each.name}" for each in objects], wide)
        yield Line(f"Copied to {_names(clusters, wide) or 'no cluster'}: {names}")
    for each in plan.objects:
        if each.message:
            yield Line(f"{each.kind} {'/'.join(filter(None, (each.namespace, each.name)))}: {each.message}", "red")
    if plan.unplanned:
        yield Line(f"Not planned: {_names(plan.unplanned, wide)}", "yellow")


def _pods(plan: FleetPlan) -> Iterator[Line]:
    rows = [
        ((pod.namespace, pod.name, pod.cluster or "<none>", pod.node or "<pending>"), "none" if pod.node else "red")
        for pod in plan.pods
    ]
    if rows:
        yield from table(("NAMESPACE", "POD", "CLUSTER", "NODE"), rows)


def _summary(plan: FleetPlan) -> Iterator[Line]:
    summary, states = plan.summary, grouped(plan.members, plan.members.__getitem__)
    fleet = f"{counted(len(states.get('ready', ())), 'cluster')} with {counted(summary.nodes, 'node')}"
    fleet += f", of which {summary.added_nodes:,} added" if summary.added_nodes else ""
    parts = [f"{counted(summary.placed, 'new pod')} placed, {summary.pending:,} pending, in {fleet}"]
    if short := sum(bool(each.message) for each in plan.workloads):
        parts.append(f"{counted(short, 'workload')} not as asked")
    parts += [f"{state}: {some(states[state], _MAX_NAMES)}" for state in ("lost", "unknown") if state in states]
    yield Line(f"{'; '.join(parts)}.", "bold" if plan.findings else "bold green")


def fleet_status_report(status: FleetStatus) -> Iterator[Line]:
    return paragraphs([_member_table(status), _resource_table(status), _missing_prices(status)])


def _member_table(status: FleetStatus) -> Iterator[Line]:
    header = ("CLUSTER", "STATE", "PROVIDER", "REGION", "NODES", "COST/H", "LARGEST POD THAT FITS")
    rows = [(_member_cells(each), "none" if _state(each) == "ready" else "yellow") for each in status.members]
    nodes = sum(each.nodes or 0 for each in status.members)
    rows.append((["(fleet)", "", "", "", f"{nodes:,}", _cost(status.hourly_cost), ""], "bold"))
    return table(header, rows, numeric=(4, 5))


def _state(member: MemberStatus) -> str:
    return "no usable node" if member.node_trouble else member.state


def _member_cells(member: MemberStatus) -> list[str]:
    return [
        member.name,
        _state(member),
        member.provider or "-",
        member.region or "-",
        "?" if member.nodes is None else f"{member.nodes:,}",
        _cost(member.hourly_cost),
        _size(member.largest_pod),
    ]


def _resource_table(status: FleetStatus) -> Iterator[Line]:
    rows = [row for each in status.members for row in _usages(each.name, {**each.resources, **each.storage}, "none")]
    rows += _usages("(fleet)", {**status.resources, **status.storage}, "bold")
    if rows:
        yield from table(("CLUSTER", "RESOURCE", "TOTAL", "USED", "FREE", "AVAILABLE"), rows, numeric=(2, 3, 4, 5))


def _missing_prices(status: FleetStatus) -> Iterator[Line]:
    unpriced = {each.name: ", ".join(each.unpriced) for each in status.members if each.unpriced}
    for resources, names in grouped(unpriced, unpriced.__getitem__).items():
        yield Line(f"No cost for {some(names, _MAX_NAMES)}: a Cluster's spec.prices must give {resources}.", "dim")


def _usages(cluster: str, resources: Mapping[str, Usage | StorageUsage], style: str) -> Iterator[tuple[list[str], str]]:
    for name, usage in resources.items():
        if usage.total is None or usage.free is None:
            yield [cluster, name, "?", _amount(name, usage.used), "?", "?"], style
        elif usage.total or usage.used:
            amounts = [_amount(name, amount) for amount in (usage.total, usage.used, usage.free)]
            yield [cluster, name, *amounts, f"{usage.available:.0%}"], style


def _amount(resource: str, amount: float) -> str:
    if resource == "cpu":
        return f"{amount:,.3f}".rstrip("0").rstrip(".")
    resource = STORAGE if resource.partition("/")[0] == STORAGE else resource
    if resource in ("memory", "ephemeral-storage", STORAGE) and amount >= GIBIBYTE:
        # One unit down a column, whatever the exact amounts would be written in.
        return f"{amount / GIBIBYTE:,.1f}".removesuffix(".0") + "Gi"
    return format_amount(resource, int(amount))


def _size(pod: Mapping[str, float] | None) -> str:
    return ", ".join(f"{_amount(name, amount)} {name}" for name, amount in (pod or {}).items() if amount) or "-"


def _names(names: Sequence[str], wide: bool) -> str:
    return some(names, None if wide else _MAX_NAMES)


def _cost(cost: float | None) -> str:
    return "-" if cost is None else f"{cost:,.2f}" if cost >= 0.1 else f"{cost:.4f}"


def changes_report(changes: Sequence[MemberChange]) -> Iterator[Line]:
    """Never shortened: it is what a person approves."""
    rows = [
        (
            [each.cluster, each.namespace or "-", f"{each.kind}/{each.name}", _words(each)],
            _STYLES.get(each.action, "none"),
        )
        for each in changes
    ]
    if rows:
        yield from table(("CLUSTER", "NAMESPACE", "OBJECT", "CHANGE"), rows)


def problems(changes: Sequence[MemberChange]) -> Iterator[Finding]:
    for each in changes:
        title = f"{each.kind} {each.namespace}/{each.name}" if each.namespace else f"{each.kind} {each.name}"
        verb = {"failed": f"could not {each.action}", "skipped": f"did not {each.action}"}.get(each.state)
        if verb := "refused" if each.action == "refuse" else verb:
            about = object_path(each.namespace, each.kind, each.name)
            yield Finding(Code.REFUSED, about, f"cluster {each.cluster}: {verb} {title}: {each.message}")


def outcome(changes: Sequence[MemberChange], *, is_dry_run: bool) -> Line:
    if not changes:
        return Line("Nothing to change.")
    if refused := sum(each.action == "refuse" for each in changes):
        return Line(f"{counted(refused, 'change')} refused, so nothing was written.", "red")
    if is_dry_run:
        return Line(f"{counted(len(changes), 'change')} to make. This is a dry run, so nothing was written.")
    done = sum(each.state == "done" for each in changes)
    return Line(f"{done:,} of {counted(len(changes), 'change')} made.", "none" if done == len(changes) else "red")


def _words(change: MemberChange) -> str:
    if change.action == "refuse":
        return f"refused: {change.message}"
    words: str = change.action
    if change.action == "create" and change.replicas is not None:
        words += f" with {change.replicas}"
    elif change.replicas not in (None, change.previous):
        words += f"{'' if change.action == 'scale' else ', scale'} {change.previous} -> {change.replicas}"
    if change.message:
        words += f" ({change.message})"
    return f"{words}, once the replicas that stay are ready" if change.waits else words
