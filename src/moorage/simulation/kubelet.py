"""What a node does with a pod that it is given: admit it, and attach its disks."""

from collections.abc import Iterator

from moorage.api.pod import Pod
from moorage.api.storage import PersistentVolume
from moorage.simulation.world import World
from moorage.state.marks import claim_mark, port_clashes, port_marks
from moorage.state.pods import NOWHERE, PodRecord


class Kubelet:
    """It is asked about a pod that is on its node already, and changes nothing."""

    def __init__(self, world: World) -> None:
        self._world, self._cluster = world, world.engine.cluster

    def refusal(self, pod: PodRecord, source: Pod) -> str:
        """For a pod that named its node, and so has not met the scheduler. Empty if it is admitted."""
        if pod.row == NOWHERE:
            return f"names node {pod.node}, which does not exist"
        if pod.node in self._world.lost:
            return f"names node {pod.node}, which is lost"
        if entry := self._unallocated_claim(pod, source):
            cause = f"claim {entry} waits for the scheduler, which nodeName bypasses"
            return f"names node {pod.node}, and cannot start: {cause}"
        reason = next(self._objections(pod, source), "")
        return reason and f"names node {pod.node}, whose kubelet refuses it: {reason}"

    def obstacle(self, pod: PodRecord, *, was_scheduled: bool) -> str:
        """Why its volumes cannot be mounted. Empty if they can."""
        storage = self._cluster.storage
        for claim in filter(None, (storage.claims.get(use.key) for use in pod.volume_claims)):
            volume, kind = storage.volumes.get(claim.spec.volume_name), storage.classes.get(claim.class_name)
            if volume and (holder := self._holder(pod, claim.key, volume)):
                cause = f"Multi-Attach error for volume {volume.key}, which {holder.name} uses on {holder.node}"
            elif was_scheduled or pod.row == NOWHERE:
                continue
            elif (
                volume and not self._cluster.nodes.matching(volume.spec.node_affinity.required, by_name=False)[pod.row]
            ):
                cause = f"that node cannot reach volume {volume.key}"
            elif (
                kind
                and kind.volume_binding_mode == "WaitForFirstConsumer"
                and not (claim.spec.volume_name or storage.selected_node(claim) or any(storage.reserved_for(claim)))
            ):
                cause = f"claim {claim.metadata.name} waits for the scheduler, which nodeName bypasses"
            else:
                continue
            return f"is bound to {pod.node}, and cannot start: {cause}"
        return ""

    def _unallocated_claim(self, pod: PodRecord, source: Pod) -> str:
        """The first of its device claims that neither the input nor a scheduled pod has had allocated."""
        if not source.spec.resource_claims or (devices := self._cluster.devices) is None:
            return ""
        claims, pods = devices.claims.of_pod.get(pod, {}), self._world.pods
        for entry in source.spec.resource_claims:
            claim = claims.get(entry.name)
            if claim and claim.shown is None and all(pods[each.key].spec.node_name for each in claim.placed):
                return entry.name
        return ""

    def _objections(self, pod: PodRecord, source: Pod) -> Iterator[str]:
        cluster, spec = self._cluster, source.spec
        node, required = cluster.nodes.records[pod.row], spec.affinity.node_affinity.required
        for name in pod.traits.demand.requests:
            if cluster.resources.of(name).exact_free[pod.row] < 0:
                yield f"OutOf{name}"
        if not spec.node_selector.items() <= node.labels.items() or (
            required and not required.matches(node.name, node.labels)
        ):
            yield "NodeAffinity"
        if clashes := {mark for port in pod.traits.ports for mark in port_clashes(port)}:
            ports = (port for other in cluster.pods_on(pod.node) if other is not pod for port in other.traits.ports)
            if any(not clashes.isdisjoint(port_marks(port)) for port in ports):
                yield "NodePorts"
        if not pod.stays_with_its_node or source.is_daemon:
            for taint in node.taints:
                if taint.effect == "NoExecute" and not taint.tolerated_by(spec.tolerations):
                    yield "TaintToleration"

    def _holder(self, pod: PodRecord, claim: str, volume: PersistentVolume) -> PodRecord | None:
        """The pod for which the disk is attached to another node."""
        cluster = self._cluster
        rows = cluster.census.rows_marked(claim_mark(claim))
        if len(rows) < 2 or not self._attaches_to_one_node(volume):
            return None
        others = (other for row in rows if row != pod.row for other in cluster.pods_on(cluster.nodes.names[row]))
        for other in others:
            uses = any(use.key == claim for use in other.volume_claims)
            if uses and not other.is_terminating and other.key not in self._world.stuck:
                return other
        return None

    def _attaches_to_one_node(self, volume: PersistentVolume) -> bool:
        spec = volume.spec
        if not spec.access_modes or {"ReadWriteMany", "ReadOnlyMany"}.intersection(spec.access_modes):
            return False
        if spec.csi is None:
            return spec.is_disk
        driver = self._cluster.storage.drivers.get(spec.csi.driver)
        return driver is None or driver.spec.attach_required
