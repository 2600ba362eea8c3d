"""The picture of a fleet as its controller sees it."""

from typing import NamedTuple

from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.fleet.control.controller import FleetController
from moorage.fleet.decide.attempt import Attempt
from moorage.fleet.decide.decision import Situation
from moorage.fleet.decide.measuring import described as described_load
from moorage.fleet.decide.member import Member
from moorage.fleet.decide.sites import Matrix, Sites
from moorage.fleet.decide.stock import Amounts, storage_amounts
from moorage.fleet.decide.workloads import Workload
from moorage.fleet.formats.model import Site
from moorage.fleet.formats.status import PlacementStatus
from moorage.fleet.offline.surveyor import Surveyor
from moorage.fleet.report.picture import cluster_figures, cost_figure, described
from moorage.report.page.drawing import by_reason, drawn, header, recorded_reason
from moorage.report.page.model import DrawnCluster, DrawnWorkload, Picture


class _SeenMember(NamedTuple):
    site: Site
    health: str
    why: str
    objects: list[Object] | None
    """None if it cannot be seen."""


class FleetSighting:
    """Made between two of the controller's steps, and quickly. The slow `picture` no longer reads the controller."""

    def __init__(self, controller: FleetController) -> None:
        observed, healths = controller.observed, controller.observed.healths
        self._has_hub = controller.has_hub
        self._members = {}
        for name, site in observed.sites().items():
            objects = list(observed.members[name].room_objects().values()) if healths.is_reachable(name) else None
            health, why = observed.shown_health(name)
            state = "without usable nodes" if health == "NoNodes" else health.lower()
            self._members[name] = _SeenMember(site, state, why, objects)
        workloads = {each.ref: each.workload for each in controller.subjects()}
        placements = {each.placement.spec.workload.ref: each.placement for each in observed.hub.recorded.values()}
        self._placed = [(ref, placements[ref].status, workloads.get(ref)) for ref in sorted(placements)]

    def picture(self, surveyor: Surveyor, latency: Matrix) -> Picture:
        picture = Picture("fleet run", "The fleet now, read-only", [])
        picture.scope = "It counts every pod of the members that can be reached, whoever placed it."
        if not self._has_hub:
            picture.caption = "The fleet, with the hub as it was last seen"
            picture.warnings.append("The hub cannot be reached: the shares are the last that were seen.")
        members, waiting = {}, list[tuple[str, str]]()
        for name, (site, health, why, objects) in self._members.items():
            cluster, storage = DrawnCluster(), dict[str, Amounts]()
            if objects is not None:
                try:
                    members[name] = surveyor.as_it_stands(objects)
                    cluster, storage = (
                        drawn(members[name].cluster),
                        storage_amounts(members[name].cluster, site.storage),
                    )
                except InputError as error:
                    picture.warnings.append(f"cluster {name}: {error}")
                pods = (each for each in objects if type(each) is Pod and not (each.spec.node_name or each.is_finished))
                waiting += ((f"{name}: {pod.key}", recorded_reason(pod)) for pod in pods)
            picture.clusters.append(described(cluster, site, health, why, storage))
        sites = Sites({name: each.site for name, each in self._members.items()}, latency)
        for ref, status, workload in self._placed:
            picture.workloads.append(row := _workload(f"{ref.kind} {ref.namespace}/{ref.name}", status))
            if workload:
                _add_figures(row, workload, sites, members)
        picture.workloads.sort(key=lambda each: not each.problem)
        nodes, picture.pending = sum(len(each.nodes) for each in picture.clusters), by_reason(waiting)
        totals = header(picture, nodes, len(waiting), *cost_figure(picture.workloads))
        picture.figures = [*cluster_figures(picture.clusters), *totals]
        return picture


def _workload(name: str, status: PlacementStatus) -> DrawnWorkload:
    shares = [(each.name, each.replicas, f"{each.ready} ready") for each in status.clusters]
    state = f"{status.reason}: {status.message}" if status.message else status.reason
    is_well = status.reason in ("Settled", "Progressing", "Moving", "Deleting")
    notes = [each for each in (state if is_well else "", status.basis.cause) if each]
    notes += [f"measured: {described_load(status.basis.measured)}"] if status.basis.measured else []
    return DrawnWorkload(name, shares, "" if is_well else state, notes)


def _add_figures(row: DrawnWorkload, workload: Workload, sites: Sites, members: dict[str, Member]) -> None:
    """The planner's own, for the present shares. There are none while a member with a share cannot be seen."""
    shares = {name: replicas for name, replicas, _ in row.shares if replicas}
    if not shares or not shares.keys() <= members.keys():
        return
    try:
        attempt = Attempt(workload, Situation(shares), sites, members.__getitem__, dict.fromkeys(shares, 0), {})
        figures = attempt.figures(shares)
    except InputError as error:
        row.notes.append(str(error))
        return
    row.hourly_cost = figures.hourly_cost
    if figures.routing:
        row.mean_latency_ms, row.worst_latency_ms = figures.routing.mean_ms, figures.routing.worst_ms
