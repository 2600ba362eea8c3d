"""One self-contained page for every command that draws a cluster or a fleet."""

from __future__ import annotations

from typing import TYPE_CHECKING

from moorage.report.page.document import document, encoded

if TYPE_CHECKING:
    from moorage.fleet.offline.plan import FleetPlanning
    from moorage.fleet.offline.results import FleetPlan
    from moorage.planning.plan import Outcome
    from moorage.planning.results import Explanation, Network
    from moorage.simulation.world import World


def plan_page(outcome: Outcome) -> str:
    from moorage.report.page.pictures import plan_picture

    return document(encoded(plan_picture(outcome)))


def explain_page(explanation: Explanation, world: World) -> str:
    from moorage.report.page.pictures import explain_picture

    return document(encoded(explain_picture(explanation, world)))


def topology_page(network: Network, world: World) -> str:
    from moorage.report.page.pictures import topology_picture

    return document(encoded(topology_picture(network, world)))


def fleet_page(plan: FleetPlan, planning: FleetPlanning) -> str:
    from moorage.fleet.report.picture import fleet_picture

    return document(encoded(fleet_picture(plan, planning)))
