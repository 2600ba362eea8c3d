"""The picture of a fleet's plan."""

from collections import Counter
from collections.abc import Iterator, Mapping

from moorage.api.quantity import format_amount
from moorage.fleet.decide.sites import pool_nodes
from moorage.fleet.decide.stock import STORAGE, Amounts, storage_amounts
from moorage.fleet.formats.model import Site
from moorage.fleet.offline.plan import FleetPlanning
from moorage.fleet.offline.results import FleetPlan, PlannedWorkload
from moorage.report.page.drawing import by_reason, check_of, counted, drawn, header, unless_zero
from moorage.report.page.model import DrawnCluster, DrawnGang, DrawnWorkload, Figure, NodeState, Picture, Remark


def fleet_picture(plan: FleetPlan, planning: FleetPlanning) -> Picture:
    new: dict[str | None, set[str]] = {}
    for pod in plan.pods:
        if pod.node:
            new.setdefault(pod.cluster, set()).add(f"{pod.namespace}/{pod.name}")
    clusters = {name: _member(planning, name, state, new.get(name, set())) for name, state in plan.members.items()}
    for gang, nodes in planning.gangs():
        name, gangs = f"{gang.namespace}/{gang.name}", clusters[gang.cluster].gangs
        gangs[:] = [each for each in gangs if each.name != name]
        gangs.append(
            DrawnGang(name, True, gang.pods_placed, 0, gang.tier, gang.domain, gang.level, [], sorted(set(nodes)))
        )
    picture = Picture("fleet plan", "The fleet as the plan leaves it", list(clusters.values()), warnings=plan.warnings)
    picture.workloads = [_workload(each) for each in sorted(plan.workloads, key=lambda each: not each.message)]
    summary, short = plan.summary, sum(bool(each.message) for each in plan.workloads)
    figures = [Figure(summary.placed, "placed"), *unless_zero({"added": summary.added_nodes})]
    figures += [*cost_figure(picture.workloads), *unless_zero({"not as asked": short}, is_bad=True)]
    picture.figures = [*cluster_figures(picture.clusters), *header(picture, summary.nodes, summary.pending, *figures)]
    picture.pending = by_reason((f"{pod.namespace}/{pod.name}", pod.message or "") for pod in plan.pods if not pod.node)
    picture.check = check_of(plan.findings)
    picture.remarks += (
        Remark("Not as asked", f"{each.kind} {'/'.join(filter(None, (each.namespace, each.name)))}", each.message, True)
        for each in plan.objects
        if each.message
    )
    picture.remarks += _moves_between_clusters(plan.workloads)
    return picture


def _moves_between_clusters(workloads: list[PlannedWorkload]) -> Iterator[Remark]:
    """A replica has no name that it keeps in another cluster, so they are counted."""
    for each in workloads:
        before, after = Counter(each.previous), Counter(each.clusters)
        if before - after and after - before:
            leave = ", ".join(f"{count:,} from {name}" for name, count in (before - after).items())
            arrive = ", ".join(f"{count:,} to {name}" for name, count in (after - before).items())
            yield Remark("Moves between clusters", _title(each), f"{leave} → {arrive}")


def _title(workload: PlannedWorkload) -> str:
    return f"{workload.kind} {workload.namespace}/{workload.name}"


def cluster_figures(clusters: list[DrawnCluster]) -> list[Figure]:
    """Those that are ready, and then the others by their state."""
    states = Counter(each.state for each in clusters)
    return [counted(states.pop("", 0), "cluster"), *unless_zero(states, is_bad=True)]


def cost_figure(workloads: list[DrawnWorkload]) -> Iterator[Figure]:
    """A sum that lacked some workload's cost would mislead."""
    costs = [each.hourly_cost for each in workloads if any(share for _, share, _ in each.shares)]
    if costs and None not in costs:
        yield Figure(round(sum(filter(None, costs)), 2), "cost an hour")


def described(
    cluster: DrawnCluster, site: Site, state: str, why: str = "", storage: Mapping[str, Amounts] = {}
) -> DrawnCluster:
    cluster.name, cluster.state = site.name, "" if state == "ready" else state
    cluster.facts = [each for each in (site.provider, site.region, why) if each]
    for name, (used, free) in storage.items():
        left = "" if free is None else f", {format_amount(STORAGE, free)} free"
        cluster.facts.append(f"{name} {format_amount(STORAGE, used)} used{left}")
    return cluster


def _member(planning: FleetPlanning, name: str, state: str, new: set[str]) -> DrawnCluster:
    members, site = planning.members, planning.members.sites[name]
    if name in members.unknown:
        return described(DrawnCluster(), site, state, members.unknown[name])
    cluster = members.member(name).cluster
    states: dict[str, NodeState] = {node: "added" if used else "addable" for node, used in pool_nodes(cluster).items()}
    if state == "lost":
        states = dict.fromkeys(cluster.nodes.names, "lost")
    return described(drawn(cluster, new, states), site, state, storage=storage_amounts(cluster, site.storage))


def _workload(workload: PlannedWorkload) -> DrawnWorkload:
    shares = []
    for name in sorted(workload.clusters.keys() | workload.previous.keys()):
        before, after = workload.previous.get(name, 0), workload.clusters.get(name, 0)
        shares.append((name, after, f"was {before}" if workload.previous and before != after else ""))
    notes = [*workload.notes, *(f"Not in {name}: {why}" for name, why in workload.passed_over.items())]
    for place, flows in workload.routing.items():
        notes.append(f"Traffic from {place}: {', '.join(f'{part:.0%} to {name}' for name, part in flows.items())}")
    if workload.clusters:
        total = sum(workload.clusters.values())
        notes.append(f"{workload.survivors} of {total} survive the loss of its largest cluster")
    figures = workload.hourly_cost, workload.mean_latency_ms, workload.worst_latency_ms
    return DrawnWorkload(_title(workload), shares, workload.message or "", notes, *figures)
