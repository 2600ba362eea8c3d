"""One self-contained page for every command that draws a cluster or a fleet."""

from __future__ import annotations

from typing import TYPE_CHECKING

from moorage.report.page.document import document, encoded

if TYPE_CHECKING:
    from moorage.planning.results import Explanation, Network
    from moorage.planning.world import InputWorld, Outcome


def plan_page(outcome: Outcome) -> str:
    from moorage.report.page.pictures import plan_picture

    return document(encoded(plan_picture(outcome)))


def explain_page(explanation: Explanation, world: InputWorld) -> str:
    from moorage.report.page.pictures import explain_picture

    return document(encoded(explain_picture(explanation, world)))


def topology_page(network: Network, world: InputWorld) -> str:
    from moorage.report.page.pictures import topology_picture

    return document(encoded(topology_picture(network, world)))
