"""The planner, told what `fleet apply` may not move, so that no other workload counts on its room."""

from collections.abc import Mapping, Sequence

from moorage.fleet.control.copies import runs_once
from moorage.fleet.decision import Decision, Situation
from moorage.fleet.planner import Planner, Survey
from moorage.fleet.selection import Selection
from moorage.fleet.webster import webster
from moorage.fleet.workloads import Workload
from moorage.live.fleet.apply_reading import Holdings


class ApplyPlanner(Planner):
    def __init__(self, holdings: Mapping[str, Holdings], selection: Selection, survey: Survey) -> None:
        self._holdings, self._as_read = holdings, survey
        super().__init__(selection, survey._replace(situation_of=self._situation_of))

    def decide(self, application: Sequence[Workload]) -> None:
        if not (policy := application[0].policy).conduct.is_suspended:
            super().decide(application)
            return
        for workload in application:
            present = dict(self._as_read.situation_of(workload).present)
            notes = [f"{policy.ref} is suspended; the present shares are kept"]
            self.decisions[workload.ref] = Decision(workload, present, sum(present.values()), notes=notes)

    def _situation_of(self, workload: Workload) -> Situation:
        copies = {name: each.copies.get(workload.ref) for name, each in self._holdings.items()}
        if runs_once(workload.ref[:2]) and any(copies.values()):
            return Situation({name: each.replicas for name, each in copies.items() if each}, has_started=True)
        return self._without_local_autoscaling(workload)

    def _without_local_autoscaling(self, workload: Workload) -> Situation:
        """Else what one member's own autoscaler adds would be taken from the others, and what it removes given them."""
        situation = self._as_read.situation_of(workload)
        present = situation.present
        scaled = {name: count for name, count in present.items() if workload.ref in self._holdings[name].autoscaled}
        if not scaled or workload.autoscaler or workload.policy.strategy != "Divide":
            return situation
        rest = workload.replicas - sum(count for name, count in present.items() if name not in scaled)
        shares = webster(max(0, rest - len(scaled)), scaled, given=dict.fromkeys(scaled, 1))
        return situation._replace(present={**present, **shares})
