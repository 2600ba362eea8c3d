"""ReplicaSets and ReplicationControllers: a number of interchangeable pods."""

from collections import Counter
from collections.abc import Sequence

from moorage.api.controllers import ReplicaSet, ReplicationController
from moorage.api.pod import Pod
from moorage.api.selectors import LabelSelector, Selector, as_integer
from moorage.workloads.changes import Wanted, WorkloadEdit
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import WorkloadKind
from moorage.workloads.kinds.making import PodMaker, Shortfall, checked_selector, is_active, is_unready
from moorage.workloads.kinds.reconciler import Reconciler

_COST = "controller.kubernetes.io/pod-deletion-cost"


class _Reconciler(Reconciler[ReplicaSet | ReplicationController]):
    def successor(self, pod: Pod) -> Wanted:
        """It has no revisions, so whatever made the pod, today's template makes the next."""
        return self.remade(pod, PodMaker(self.workload, self.templates[0]).make(pod.metadata.name))


class ReplicaSetKind(WorkloadKind[ReplicaSet]):
    model = ReplicaSet
    has_fixed_selector = True
    reconciler = _Reconciler
    short_names = ("rs",)
    revised_fields = ("template",)

    def reconcile(self, workload: ReplicaSet, inventory: Inventory) -> Shortfall:
        return _reconcile(workload, workload.spec.selector, inventory)


class ReplicationControllerKind(WorkloadKind[ReplicationController]):
    model = ReplicationController
    reconciler = _Reconciler
    short_names = ("rc",)
    may_have_gangs = False

    def selector(self, workload: ReplicationController) -> Selector:
        return Selector.of_labels(_selected(workload))

    def reconcile(self, workload: ReplicationController, inventory: Inventory) -> Shortfall:
        return _reconcile(workload, LabelSelector(_selected(workload)), inventory)


def _selected(controller: ReplicationController) -> dict[str, str]:
    return controller.spec.selector or controller.spec.template.metadata.labels


def _reconcile(
    owner: ReplicaSet | ReplicationController, selector: LabelSelector | None, inventory: Inventory
) -> Shortfall:
    template = owner.spec.template
    pods = [pod for pod in inventory.claim(owner, Pod, checked_selector(selector, template)) if is_active(pod)]
    lacking = owner.spec.replicas - len(pods)
    if lacking <= 0:
        return Shortfall(change=WorkloadEdit(owner, pods, first_to_go(pods)[:-lacking]) if lacking else None)
    return Shortfall(lacking, PodMaker(owner, template).replicas(lacking, inventory))


def rank(pod: Pod, neighbours: int) -> tuple[int, int, float, str]:
    """Among ready pods: the cheapest, then those with the most siblings on their node, then the youngest."""
    meta = pod.metadata
    created = meta.creation_timestamp.timestamp() if meta.creation_timestamp else float("inf")
    return as_integer(meta.annotations.get(_COST, "")) or 0, -neighbours, -created, meta.name


def first_to_go(pods: Sequence[Pod], *, spreads: bool = True) -> list[Pod]:
    """A controller that `spreads` takes pods from the nodes that have the most of them."""
    crowd = Counter(pod.spec.node_name for pod in pods if spreads)
    return sorted(
        pods,
        key=lambda pod: (
            bool(pod.spec.node_name),
            pod.status.phase != "Pending",
            not is_unready(pod),
            rank(pod, crowd[pod.spec.node_name]),
        ),
    )
