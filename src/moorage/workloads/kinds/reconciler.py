"""How a controller answers what happens to its pods, once `WorkloadKind.reconcile` has made those that it lacked."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from msgspec.structs import replace

from moorage.api.meta import Object
from moorage.api.pod import Pod, PodTemplate
from moorage.workloads.changes import Pods, Wanted, WorkloadEdit
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.making import PodMaker, is_made_from
from moorage.workloads.missing_classes import are_classes_left_out

W = TypeVar("W", bound=Object)
_KUEUE = "kueue.x-k8s.io/"


class Reconciler(Generic[W]):
    """One workload's controller. It reads and writes only `pods`, and is called only when some of its own changed.

    This one suits interchangeable pods: each that leaves is made again at once, from the workload's template.
    """

    def __init__(
        self, workload: W, templates: Sequence[PodTemplate], inventory: Inventory, pods: Pods, edit: WorkloadEdit | None
    ) -> None:
        self.workload, self.templates, self.inventory, self.pods = workload, templates, inventory, pods
        self.surplus = edit.surplus if edit else []
        self.update = edit.update if edit else None
        self.outdated = self.update.outdated if self.update else set[str]()

    def scale_down(self) -> None:
        self.pods.delete([pod.key for pod in self.surplus])

    def lose(self, pod: Pod) -> str | None:
        """It was evicted, preempted or lost with its node. Returns what that does to the workload for good."""
        if wanted := self.successor(pod):
            self.pods.add(wanted)
        return None

    def sync(self) -> str | None:
        """Do what had to wait. Returns the key of the pod whose readiness would let it do more."""
        return None

    def conclude(self) -> str | None:
        """Nothing more will change. Returns a warning about what it has left undone."""
        return None

    def replaces_last(self) -> bool:
        """Whether it makes a successor only in `sync`, and so after those that others make at once."""
        return False

    def only_replaces(self, pods: Sequence[Pod]) -> bool:
        """Whether losing these together would make the successor of each, and do nothing else."""
        return True

    def successor(self, pod: Pod) -> Wanted | None:
        """The pod that takes its place and its name."""
        template = self.templates[0]
        if len(self.templates) > 1 or pod.key in self.outdated or not is_made_from(template, pod):
            return stand_in(pod, template)
        return self.remade(pod, PodMaker(self.workload, template).make(pod.metadata.name))

    def remade(self, pod: Pod, fresh: Pod) -> Wanted:
        """`fresh`, with the labels and annotations that others gave `pod`, and past the gates that Kueue lifts."""
        old, new = pod.metadata, fresh.metadata
        if pod.key not in self.outdated:
            if are_classes_left_out(pod.spec, self.inventory):
                return stand_in(pod, PodTemplate(new, fresh.spec))
            new = replace(new, labels=old.labels | new.labels, annotations=old.annotations | new.annotations)
        metadata = replace(new, name=old.name, owner_references=old.owner_references or new.owner_references)
        if gates := fresh.spec.scheduling_gates:
            kept = tuple(each for each in gates if not each.name.startswith(_KUEUE))
            return Wanted(Pod(metadata, replace(fresh.spec, scheduling_gates=kept)))
        return Wanted(Pod(metadata, fresh.spec))

    def renew(self, wanted: Wanted) -> None:
        """Add a successor. One that is made from today's template needs no roll-out."""
        if not wanted.is_copy:
            self.outdated.discard(wanted.pod.key)
        self.pods.add(wanted)


def stand_in(pod: Pod, like: PodTemplate | None = None) -> Wanted:
    """A copy, where the input lacks the template that made the pod. `like` is a later one of the same workload."""
    metadata = replace(pod.metadata, uid="", creation_timestamp=None)
    node = pod.spec.node_name if like and like.spec.node_name == pod.spec.node_name else ""
    return Wanted(Pod(metadata, replace(pod.spec, node_name=node)), is_copy=True)
