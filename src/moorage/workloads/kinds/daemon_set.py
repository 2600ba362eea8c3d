"""DaemonSets: a pod for each eligible node, whether or not it has room."""

from msgspec.structs import replace

from moorage.api.controllers import DaemonSet, DaemonSetStrategy
from moorage.api.node import UNREACHABLE, Node, Toleration
from moorage.api.pod import Pod, PodSpec
from moorage.api.selectors import NodeSelector, NodeSelectorRequirement, NodeSelectorTerm
from moorage.workloads.changes import (
    LEFT_MIDWAY,
    ON_DELETE,
    Pods,
    Roller,
    Update,
    Wanted,
    WorkloadEdit,
    is_edited,
    is_steered,
    pace,
)
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import Fields, Release, WorkloadKind
from moorage.workloads.kinds.making import (
    REVISION_HASH,
    PodMaker,
    Shortfall,
    checked_selector,
    is_active,
    is_made_from,
    pod_made_from,
    stable_hash,
)
from moorage.workloads.kinds.reconciler import Reconciler

_GENERATION = "pod-template-generation"
_TOLERATIONS = (
    Toleration("node.kubernetes.io/not-ready", "Exists", effect="NoExecute"),
    Toleration("node.kubernetes.io/unreachable", "Exists", effect="NoExecute"),
    Toleration("node.kubernetes.io/disk-pressure", "Exists", effect="NoSchedule"),
    Toleration("node.kubernetes.io/memory-pressure", "Exists", effect="NoSchedule"),
    Toleration("node.kubernetes.io/pid-pressure", "Exists", effect="NoSchedule"),
    Toleration("node.kubernetes.io/unschedulable", "Exists", effect="NoSchedule"),
)
_ANY_NO_SCHEDULE = Toleration("", "Exists", effect="NoSchedule")
_NO_NETWORK = Toleration("node.kubernetes.io/network-unavailable", "Exists", effect="NoSchedule")


class _Reconciler(Reconciler[DaemonSet]):
    def lose(self, pod: Pod) -> None:
        if wanted := self.successor(pod):
            self.renew(wanted)

    def successor(self, pod: Pod) -> Wanted | None:
        template, node = self.workload.spec.template, self.inventory.find(Node, "", _target(pod.spec))
        spec = _with_tolerations(template.spec)
        if node is None or not _is_eligible(node, spec):
            return None
        labels = {REVISION_HASH: stable_hash(template)} if pod.key in self.outdated else {}
        return self.remade(pod, PodMaker(self.workload, template, labels).make("", _pinned(spec, node.key)))


class DaemonSetKind(WorkloadKind[DaemonSet]):
    model = DaemonSet
    has_fixed_selector = True
    reconciler = _Reconciler
    short_names = ("ds",)
    count_field = None
    is_per_node = True
    has_scale = False
    may_have_gangs = False
    rolls_out = True
    revised_fields = ("template",)
    revision_label = REVISION_HASH

    def reconcile(self, workload: DaemonSet, inventory: Inventory) -> Shortfall:
        meta, template = workload.metadata, workload.spec.template
        claimed = inventory.claim(workload, Pod, checked_selector(workload.spec.selector, template))
        # The controller replaces a finished pod at once, but waits for a terminating one to go.
        pods = [pod for pod in claimed if not pod.is_finished]
        outdated = _outdated(workload, pods, inventory)
        # Where today's template differs, the pod that follows is part of the change, whatever the strategy.
        leaving = [pod for pod in pods if pod.key in outdated and _is_leaving(pod, inventory)]
        gone = {pod.key for pod in leaving}
        served = {_target(pod.spec) for pod in pods if pod.key not in gone}
        spec = _with_tolerations(template.spec)
        nodes = [node for node in inventory.all(Node) if node.metadata.name not in served and _is_eligible(node, spec)]

        active = [pod for pod in pods if is_active(pod)]
        sibling = pod_made_from(template, (pod for pod in pods if pod.key not in outdated))
        outdated &= {pod.key for pod in active}
        inherited = sibling.metadata.labels if sibling else {}
        labels = {
            REVISION_HASH: inherited.get(REVISION_HASH) or stable_hash(template),
            _GENERATION: inherited.get(_GENERATION, "1"),
        }
        maker = PodMaker(workload, template, labels)

        def make(node: str) -> Pod:
            return maker.make(next(inventory.pod_names(meta.namespace, f"{meta.name}-{node}")), _pinned(spec, node))

        shortfall = Shortfall(len(nodes), (make(node.metadata.name) for node in nodes))
        if outdated:
            eligible = {node.metadata.name for node in inventory.all(Node) if _is_eligible(node, spec)}
            strategy, path = workload.spec.update_strategy, "spec.updateStrategy.rollingUpdate"
            limits, held = strategy.rolling_update, ON_DELETE if strategy.type == "OnDelete" else None
            speed = pace(limits.max_surge, limits.max_unavailable, len(eligible), path, round_up=True)
            # A NoSchedule taint spares a pod only until its turn comes.
            spared = replace(spec, tolerations=(*spec.tolerations, _ANY_NO_SCHEDULE)) if held else spec
            unwanted = {node.metadata.name for node in inventory.all(Node) if not _is_eligible(node, spared)}
            surplus = [pod for pod in active if pod.key in outdated and _target(pod.spec) in unwanted]
            update = Update(outdated, lambda node: [make(node)], speed, _Roller, lambda pod: _target(pod.spec), held)
            shortfall.change = WorkloadEdit(workload, active, [*leaving, *surplus], update)
        elif leaving:
            shortfall.change = WorkloadEdit(workload, active, leaving)
        elif pods and sibling is None:
            shortfall.warnings.append(LEFT_MIDWAY)
        return shortfall

    def released(self, workload: DaemonSet, inventory: Inventory, *, is_midway: bool) -> Release | None:
        if not is_midway or workload.spec.update_strategy.type != "OnDelete":
            return None
        one_by_one = replace(workload.spec, update_strategy=DaemonSetStrategy())
        return Release(replace(workload, spec=one_by_one), "its pods are deleted")

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        return int("observedGeneration" in status and status["numberReady"] >= status["desiredNumberScheduled"])

    def is_updated(self, count: int, status: Fields) -> bool:
        return bool(status.get("updatedNumberScheduled", 0) >= status.get("desiredNumberScheduled", 0))


def _is_leaving(pod: Pod, inventory: Inventory) -> bool:
    """A terminating pod goes only when its kubelet says that it has stopped."""
    node = inventory.find(Node, "", pod.spec.node_name) if pod.metadata.deletion_timestamp else None
    return not is_active(pod) and not (node and UNREACHABLE in node.spec.taints)


def _outdated(daemon_set: DaemonSet, pods: list[Pod], inventory: Inventory) -> set[str]:
    if is_edited(daemon_set, pods, inventory.history):
        return {pod.key for pod in pods}
    if is_steered(daemon_set, inventory.history, "update_strategy"):
        return {pod.key for pod in pods if not is_made_from(daemon_set.spec.template, pod)}
    return set()


def _with_tolerations(spec: PodSpec) -> PodSpec:
    added = (*_TOLERATIONS, _NO_NETWORK) if spec.host_network else _TOLERATIONS
    # Where the template has one of these with a time limit, the limit is lifted.
    own = [
        lasting if (lasting := replace(each, toleration_seconds=None)) in added else each for each in spec.tolerations
    ]
    return replace(spec, tolerations=(*own, *(each for each in added if each not in own)))


def _is_eligible(node: Node, spec: PodSpec) -> bool:
    name, labels = node.metadata.name, node.metadata.labels
    required = spec.affinity.node_affinity.required
    return (
        spec.node_name in ("", name)
        and spec.node_selector.items() <= labels.items()
        and (required is None or required.matches(name, labels))
        and all(
            taint.effect == "PreferNoSchedule" or taint.tolerated_by(spec.tolerations) for taint in node.spec.taints
        )
    )


def _pinned(spec: PodSpec, node: str) -> PodSpec:
    term = NodeSelectorTerm(match_fields=(NodeSelectorRequirement("metadata.name", "In", (node,)),))
    node_affinity = replace(spec.affinity.node_affinity, required=NodeSelector((term,)))
    return replace(spec, affinity=replace(spec.affinity, node_affinity=node_affinity))


def _target(spec: PodSpec) -> str:
    """The node that a daemon pod is on, or is pinned to."""
    required = spec.affinity.node_affinity.required
    if spec.node_name or required is None:
        return spec.node_name
    fields = (field for term in required.node_selector_terms for field in term.match_fields)
    return next((field.values[0] for field in fields if field.operator == "In"), "")


class _Roller(Roller):
    """Replaces pods node by node. With a surge, a node's old pod stays until the new one is ready."""

    def __init__(self, change: WorkloadEdit, update: Update, pods: Pods) -> None:
        super().__init__(change, update, pods)
        self.replicas = len(self.old.keys() | self.new.keys())
        self._due = dict.fromkeys(sorted(self.old.keys() - self.new.keys(), reverse=True))
        self._relieved: list[str] = []

    def renewed(self, slot: str) -> None:
        self._due.pop(slot, None)

    def became_ready(self, slot: str) -> None:
        self._relieved.append(slot)

    def act(self) -> None:
        surge, unavailable = self.update.pace
        while self._relieved:
            if (node := self._relieved.pop()) in self.old:
                self.retire(node)
        # A pod that is not ready is replaced at once, whatever the limits.
        for node in list(self.ailing):
            self.retire(node)
            if node in self._due:
                del self._due[node]
                self.launch(node)
        allowed = surge - sum(node in self.old for node in self.awaited) if surge else unavailable - len(self.awaited)
        for _ in range(min(allowed, len(self._due))):
            node, _ = self._due.popitem()
            if not surge:
                self.retire(node)
            self.launch(node)
