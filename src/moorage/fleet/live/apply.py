"""Applies one plan to live members."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import asdict

from moorage.fleet.decide.once import has_one_home
from moorage.fleet.decide.rendering import Contents, Renderer
from moorage.fleet.decide.selection import Selection
from moorage.fleet.formats.model import Conduct
from moorage.fleet.live.apply_changes import Changes
from moorage.fleet.live.apply_reading import read_members, require_all_read
from moorage.fleet.live.apply_writing import carry_out
from moorage.fleet.live.writer import require_distinct
from moorage.fleet.offline.plan import FleetPlanning, read_hub
from moorage.fleet.offline.results import AppliedPlan
from moorage.kube.cluster import read_cluster
from moorage.kube.connection import Connection
from moorage.planning.inputs import Input


class FleetApply:
    """Reads and plans as it is built, and writes nothing. Raises InputError. `options` are FleetPlanning's."""

    def __init__(self, source: Input, connections: Mapping[str, Connection], fleet: str, **options: Any) -> None:
        require_distinct(connections)
        self._connections, hub = connections, read_hub(source)
        require_all_read(dict.fromkeys(sorted(hub.sites.keys() - connections.keys()), "no flag gives its kubeconfig"))
        selection = Selection(hub)
        documents = {ref: each.document for ref, each in selection.workloads.items()} | selection.settling
        versions = {ref: each.body["apiVersion"] for ref, each in documents.items()}
        everywhere = dict.fromkeys(connections, versions)
        self._copies = asyncio.run(read_members(connections, everywhere))
        members = {name: partial(_read, each) for name, each in connections.items()}
        self._planning = FleetPlanning(source, members, skips_suspended=True, given=self._copies, **options)
        self._require_one_view()
        self._changes = self._find_changes(fleet)
        steps = sorted(self._changes.steps, key=lambda step: (step.change.waits, step.change.cluster, step.stage))
        changes = self._changes.refusals + [step.change for step in steps]
        self.result = AppliedPlan(**asdict(self._planning.result()), changes=changes)
        self.result.warnings += self._changes.warnings

    def carry_out(self, timeout_seconds: float) -> None:
        """Records in `result` how each change went. If any is refused, none is made."""
        if not self._changes.refusals:
            asyncio.run(carry_out(self._changes, self._connections, timeout_seconds))

    def _require_one_view(self) -> None:
        """The plan comes from lists, which leave out what may not be listed."""
        members = self._planning.members
        require_all_read(members.unknown)
        require_all_read({name: each.doubt for name, each in members.holdings.items() if each.doubt})
        for name, copies in self._copies.items():
            for ref in self._planning.planner.workloads:
                if (ref in copies) != members.holdings[name].has(ref):
                    require_all_read({name: f"{ref} has just come or gone, or its kind may not be listed"})

    def _find_changes(self, fleet: str) -> Changes:
        contents, warnings = self._render(lambda conduct: not conduct.is_suspended)
        claimed, _ = self._render(lambda conduct: conduct.take_over and not conduct.is_suspended)
        planner = self._planning.planner
        decisions = [each for each in planner.decisions.values() if not each.workload.policy.conduct.is_suspended]
        autoscalers = {
            each.workload.autoscaler[0].ref: each.workload.autoscaler[0].body["apiVersion"]
            for each in decisions
            if each.workload.autoscaler
        }
        others = {
            name: {ref: body["apiVersion"] for ref, body in bodies.items() if ref not in planner.workloads}
            for name, bodies in contents.items()
        }
        single = [each for each in planner.copied() if has_one_home(each.document.ref, each.policy)]
        single = [each for each in single if not each.policy.conduct.is_suspended]
        anywhere = autoscalers | {each.document.ref: each.document.body["apiVersion"] for each in single}
        to_read = {name: versions | anywhere for name, versions in others.items()}
        for name, found in asyncio.run(read_members(self._connections, to_read)).items():
            self._copies[name].update(found)
        changes = Changes(fleet, self._copies, self._planning.members.holdings)
        for each in single:
            changes.remove_all_but(each)
        changes.warnings += warnings
        policies = [each.policy for each in planner.workloads.values()] + [each.policy for each in planner.copied()]
        for ref in dict.fromkeys(each.ref for each in policies if each.conduct.is_suspended):
            changes.warnings.append(f"{ref} is suspended, so nothing is written for it")
        for name, versions in others.items():
            for ref in (ref for ref in versions if ref not in autoscalers):
                changes.add_object(name, contents[name][ref], take_over=ref in claimed[name])
        for decision in decisions:
            changes.add_workload(decision, contents)
        return changes

    def _render(self, is_chosen: Callable[[Conduct], bool]) -> tuple[dict[str, Contents], list[str]]:
        """What some of the policies send to each member, and warnings."""
        planner = self._planning.planner
        renderer = Renderer(self._planning.hub, self._planning.members.sites, with_secrets=True)
        decisions = [each for each in planner.decisions.values() if is_chosen(each.workload.policy.conduct)]
        copied = [each for each in planner.copied() if is_chosen(each.policy.conduct)]
        return renderer.everything(decisions, copied), renderer.warnings


def _read(connection: Connection) -> Input:
    return Input(read_cluster(connection), connection.namespace or "default", connection=connection)
