"""The hub's objects, matched with their policies."""

from collections import Counter
from functools import cached_property

from moorage.api.documents import Document, Ref
from moorage.fleet.decide.once import may_make_pods
from moorage.fleet.decide.workloads import Workload, makes_pods
from moorage.fleet.formats.hub import Hub
from moorage.fleet.formats.model import Policy
from moorage.workloads.kinds import (
    kind_for,
)


class PolicySelection:
    def __init__(self, hub: Hub) -> None:
        self.workloads: dict[Ref, Workload] = {}
        self.unselected: list[Document] = []
        """Workloads that no policy selects."""
        self.others: dict[Ref, tuple[Document, Policy]] = {}
        """What the policies select besides workloads and what is divided with them."""
        for ref, document in hub.objects.items():
            policy = hub.policy_of(document)
            if not makes_pods(document):
                self.others |= {ref: (document, policy)} if policy else {}
            elif document.metadata.get("ownerReferences"):
                continue  # Its owner makes it in each member.
            elif policy:
                self.workloads[ref] = Workload(hub, document, policy)
            else:
                self.unselected.append(document)
        budgets = Counter(each.ref for workload in self.workloads.values() for each in workload.budgets)
        self.has_shared_budget = any(count > 1 for count in budgets.values())
        self.divided = {*budgets, *(each.autoscaler[0].ref for each in self.workloads.values() if each.autoscaler)}
        """The workloads' autoscalers and disruption budgets."""
        for ref in self.divided:
            self.others.pop(ref, None)

    @cached_property
    def settling(self) -> dict[Ref, Document]:
        """Those of the `others` that stay where they are once a member has them."""
        others = self.others.items()
        return {ref: each for ref, (each, _) in others if kind_for(ref[:2]).runs or may_make_pods(each)}

    @cached_property
    def applications(self) -> list[list[Workload]]:
        """In the input's order, except that what a workload keeps near to or apart from comes before it."""
        groups: dict[Ref, list[Workload]] = {}
        group_of = {ref: each.policy.ref if each.policy.together else ref for ref, each in self.workloads.items()}
        for ref, workload in self.workloads.items():
            groups.setdefault(group_of[ref], []).append(workload)
        order: dict[Ref, None] = {}

        def visit(key: Ref, path: frozenset[Ref]) -> None:
            others = (group_of.get(other) for relation in groups[key][0].policy.relations for other in relation.others)
            for other in others:
                if other is not None and other not in order and other not in path:
                    visit(other, path | {other})
            order[key] = None

        for key in groups:
            visit(key, frozenset([key]))
        return [groups[key] for key in order]
