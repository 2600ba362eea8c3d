"""The whole state, and the only ways to change it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING

from msgspec.structs import replace

from moorage.api.controllers import Selecting
from moorage.api.devices import DEVICE_KINDS, ResourceClaimTemplate
from moorage.api.gpu_shares.names import REGISTERS
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.policy import Namespace, PodDisruptionBudget
from moorage.api.queues import CONFIGURATIONS, QUEUE_KINDS
from moorage.api.storage import PersistentVolumeClaim
from moorage.api.topology import HyperNode, KueueTopology
from moorage.state.attachments import Attachments
from moorage.state.budgets import Budget, Budgets
from moorage.state.census import Census
from moorage.state.changes import Cause, Change
from moorage.state.deadlines import Deadlines
from moorage.state.gangs import Gangs
from moorage.state.nodes import NodeTable
from moorage.state.owners import Owners
from moorage.state.placed import PlacedPods
from moorage.state.pods import NOWHERE, Allocation, Hold, Holder, PodRecord, Purpose, record_pod
from moorage.state.resources import ResourceTable
from moorage.state.rowlog import RowLog
from moorage.state.seats import NEVER
from moorage.state.shapes import Shapes
from moorage.state.storage import Storage, StorageObject, VolumeChoice
from moorage.state.topology import Topology
from moorage.state.traits import Traits, TraitsInterner

if TYPE_CHECKING:
    from moorage.state.devices.devices import Devices
    from moorage.state.devices.shares import Shares
    from moorage.state.queues.queues import Queues

_OF_DEVICES = frozenset({*DEVICE_KINDS, ResourceClaimTemplate})
_OF_QUEUES = frozenset({*QUEUE_KINDS, *CONFIGURATIONS})
_FEW_TALLIES = 64
_TALLY_CELLS = 4_000_000
Undo = Callable[[], object]
Spots = dict[PodRecord, tuple[str, Sequence[Allocation]]]


class Cluster:
    """Nodes, pods and all that placement reads, as columns that always agree with the pods' records.

    Placements with their allocations, holds and spent budgets can be tried and rolled back. Objects cannot, unless
    whoever changes them says how, with `on_rollback`.
    """

    def __init__(
        self, topology_labels: Sequence[str] = (), *, live: bool = False, has_hami_extender: bool = False
    ) -> None:
        self.nodes = NodeTable()
        self.topology = Topology(self.nodes, topology_labels)
        self.gangs = Gangs()
        self.owners = Owners()
        self.deadlines = Deadlines()
        self.queues: Queues | None = None
        """None until an object of queues has come."""
        self.devices: Devices | None = None
        """None until an object of devices has come, or a pod that claims some."""
        self._shares: Shares | None = None
        """None until a node registers vGPUs or a pod wants a share. Live there are none to count."""
        self._live = live
        self.resources = ResourceTable()
        self.census = Census()
        self.shapes = Shapes(self.census)
        self.placed = PlacedPods()
        self.budgets = Budgets()
        self.storage = Storage(self.nodes)
        self.attachments = Attachments(self.nodes, self.storage, self.census, self.pods_on)
        self.log = RowLog()
        self.holds: dict[str, dict[PodRecord, None]] = {}
        """By node name, the pending pods for which room is kept there. Each one's `hold` says why, and since when."""
        self.reserved_for: dict[PodRecord, None] = {}
        """Those of them whose hold is a reservation."""
        self.reservations_version = 0
        self.lent = frozenset[Holder]()
        """Those whose reservations do not count against the pods that are being judged."""
        self.withheld: dict[PodRecord, None] = {}
        self.epoch = 0
        """Rises when something that was read of the nodes changes, so masks and tallies must be asked for again."""
        self.load_epoch = 0
        """Rises with it when that includes the verdicts on loads, as when a node comes, goes or changes its size."""
        self._has_new_storage = False
        self._traits = TraitsInterner(live=live, has_hami_extender=has_hami_extender)
        self._pods_on: dict[str, dict[PodRecord, None]] = {}
        self._unlisted: list[PodRecord] = []
        """Placed, and not yet in `_pods_on`. Few cycles ask which pods a node has."""
        self._undo: list[Undo] | None = None

    # Objects other than pods

    def apply(self, source: Object, *, present: bool = True) -> Change | None:
        """Add, update or remove an object. Returns None if that cannot help any waiting pod."""
        changed = False
        if isinstance(source, Node):
            changed = self._put_node(source) if present else self._remove_node(source.key)
            if self._shares or not (self._live or REGISTERS.isdisjoint(source.metadata.annotations)):
                self._open_shares().put_node(source, present=present)
            if changed and self.devices:
                self.devices.note_nodes(source.key)
            if changed and self.queues:
                self.queues.note_node()
                # A pod's flavor may be known only from its node.
                for pod in (*self.pods_on(source.key), *self.holds.get(source.key, ())):
                    self._recharge(pod)
            return Change(Cause.NODE, source.key) if changed else None
        if isinstance(source, StorageObject):
            before, self._has_new_storage = self.storage.put(source, present=present), True
            self.attachments.follow(before, source if present else None)
            if not isinstance(source, PersistentVolumeClaim):
                return Change(Cause.STORAGE)
            # A claim that goes, or gets its volume, can free an assumed volume or an attachment for other pods.
            frees = isinstance(before, PersistentVolumeClaim) and (not present or before.spec != source.spec)
            return Change(Cause.CLAIM | Cause.STORAGE if frees else Cause.CLAIM, claim=source.key)
        if isinstance(source, HyperNode | KueueTopology):
            return Change(Cause.TOPOLOGY) if self.topology.put(source, present=present) else None
        if type(source) in _OF_DEVICES:
            self.open_devices().put(source, present=present)
            if self.queues:
                self.queues.note_devices(source)
            return None
        if type(source) in _OF_QUEUES:
            (self.queues or self._open_queues()).put(source, present=present)
            return None
        if source.namespaced and (owner := self.owners.put(source, present=present)) and self.queues:
            self.queues.note_owner(owner)
        if isinstance(source, Selecting):
            changed = self.shapes.put(source) if present else self.shapes.remove(source)
        elif isinstance(source, Namespace):
            if changed := self.census.set_namespace_labels(source.key, source.metadata.labels if present else None):
                self._begin_epoch()
                if self.queues:
                    self.queues.note_namespace()
        elif isinstance(source, PodDisruptionBudget):
            self.budgets.put(source) if present else self.budgets.remove(source.key)
        return Change(Cause.SELECTORS) if changed else None

    def device_names(self, pod: PodRecord) -> list[str]:
        """`driver/pool/device` of each that it has been given."""
        if self.devices is None:
            return []
        from moorage.state.devices.devices import names_of

        return names_of(self.devices.of_pod(pod))

    def open_devices(self) -> "Devices":
        if self.devices is None:
            from moorage.state.devices.devices import Devices, Host

            host = Host(
                self.nodes,
                self.resources,
                self.log,
                self._begin_epoch,
                lambda: self.is_in_trial,
                self.on_rollback,
                self.placed.refresh,
            )
            self.devices = Devices(host, awaits_controller=self._live)
            self.shapes.ask_of = self.devices.ask_of
            if self.queues:
                self.queues.devices = self.devices
            self._begin_epoch()  # Judges were made for a cluster without devices.
        return self.devices

    def tidy(self) -> None:
        """Free the tallies or columns if there are too many; those in use are soon rebuilt. Not within a cycle."""
        tallies = self.census.tally_count
        if tallies > _FEW_TALLIES and tallies * (len(self.nodes) + 500) > _TALLY_CELLS:
            self.census.forget_selections()
            self._begin_epoch(of_loads=True)
        if self.nodes.is_cluttered:
            self.nodes.forget_columns()
            self._begin_epoch(of_loads=True)

    def index_ahead(self) -> None:
        """For a scheduler with time to spare: make the passes over pods and volumes that a pod would else wait for."""
        self._list_pods()
        if self._has_new_storage:
            self._has_new_storage = False
            self.storage.index_classes()
            if self.storage.csi_nodes and self.storage.claims and not self.attachments.is_counted:
                self.attachments.catch_up()

    # Pods

    def track(self, pod: Pod, traits: Traits | None = None) -> PodRecord:
        """Make a record that can be placed. It must be given to `forget` in the end."""
        record = record_pod(pod, traits or self._traits.of(pod), self.census)
        if self.devices or record.device_claims:
            self.open_devices().join(record)
        if (sharing := record.traits.sharing) and not self._live:
            self._open_shares().join(record, pod, sharing)
        if record.owner:
            self.deadlines.join(record)
        return record

    def forget(self, pod: PodRecord) -> None:
        self.release(pod)
        self.gangs.leave(pod)
        if pod.node:
            self.unplace(pod)
        if self.queues:
            self.queues.leave(pod)
        if self.devices:
            self.devices.leave(pod)
        if pod.owner:
            self.deadlines.leave(pod)
        self.placed.forget(pod)
        for crowd in pod.crowds:
            self.census.leave(crowd)

    def pods_on(self, node: str) -> Collection[PodRecord]:
        """Ask again after a placement."""
        if self._unlisted:
            self._list_pods()
        return self._pods_on.get(node, ())

    def place(self, pod: PodRecord, node: str, allocations: Sequence[Allocation] = ()) -> None:
        """A pod on a node that is not known is charged to it when the node appears.

        A pending pod that brings no choice of devices takes those that it would get there, or else all it could use.
        """
        self.place_at(pod, node, self.nodes.row_of.get(node, NOWHERE), allocations)

    def place_at(self, pod: PodRecord, node: str, row: int, allocations: Sequence[Allocation]) -> None:
        """As `place`, for a caller that knows the node's row."""
        pod.node, pod.row = node, row
        self._unlisted.append(pod)
        self._charge(pod, 1)
        if pod.work:
            self._recharge(pod)
        if allocations:
            pod.allocations = allocations
            for each in allocations:
                if isinstance(each, VolumeChoice):
                    self.storage.take(each, pod.key)
        if self.devices:
            self.devices.take(pod)
        if self._undo is not None:
            self._undo.append(partial(self.unplace, pod))

    def unplace(self, pod: PodRecord) -> None:
        node, freed = pod.node, pod.allocations
        if freed:
            freed = [each for each in freed if not isinstance(each, VolumeChoice) or self.storage.free(each, pod.key)]
            pod.allocations = ()
        if self.devices:
            self.devices.free(pod)
        self._charge(pod, -1)
        if self._unlisted and self._unlisted[-1] is pod:
            self._unlisted.pop()
        else:
            self._list_pods()
            _discard(self._pods_on, node, pod)
        pod.node, pod.row = "", NOWHERE
        if pod.work:
            self._recharge(pod)
        if self._undo is not None:
            self._undo.append(partial(self.place, pod, node, freed))

    def lift(self, pods: Iterable[PodRecord]) -> Spots:
        """Unplace these. Returns what `place` needs to put each back."""
        spots = {pod: (pod.node, pod.allocations) for pod in pods}
        for pod in spots:
            self.unplace(pod)
        return spots

    def settle(self, pod: PodRecord) -> None:
        """It is bound, so what it was allocated outlasts it. Its claims' news may still be on the way."""
        pod.allocations = self.devices.unshown(pod) if self.devices and pod.allocations else ()

    def set_started(self, pod: PodRecord, started: float) -> None:
        pod.started = started
        self.placed.refresh(pod)
        if pod.terms.seconds < NEVER:
            self._log_node(pod.node)

    def set_bound_at(self, pod: PodRecord, moment: float) -> None:
        pod.bound_at = moment
        self.placed.note_run_time(pod)
        self._log_node(pod.node)

    def hold(self, pod: PodRecord, hold: Hold) -> None:
        """Keep room for a pending pod against pods of its own priority and below."""
        self.release(pod)
        pod.hold = hold
        self.holds.setdefault(hold.node, {})[pod] = None
        if hold.purpose is Purpose.RESERVATION:
            self.reserved_for[pod] = None
            self.reservations_version += 1
        self._log_node(hold.node)
        self._recharge(pod)
        self.on_rollback(partial(self.release, pod))

    def hold_all(self, holds: Mapping[PodRecord, Hold]) -> None:
        for pod, hold in holds.items():
            self.hold(pod, hold)

    def release(self, pod: PodRecord) -> None:
        if hold := pod.hold:
            pod.hold = None
            _discard(self.holds, hold.node, pod)
            if hold.purpose is Purpose.RESERVATION:
                del self.reserved_for[pod]
                self.reservations_version += 1
            self._log_node(hold.node)
            self._recharge(pod)
            self.on_rollback(partial(self.hold, pod, hold))

    def withhold(self, pod: PodRecord, *, waits: bool) -> None:
        """Mark a placed pod as one whose bind waits for its gang, or as one that waits no longer."""
        pod.is_withheld = waits
        if waits:
            self.withheld[pod] = None
        else:
            del self.withheld[pod]
        self._log_node(pod.node)

    def spend(self, budget: Budget, pod: PodRecord) -> None:
        if pod.key not in budget.spent_on:
            budget.spent_on.add(pod.key)
            self.on_rollback(partial(budget.spent_on.discard, pod.key))

    def refund(self, pod: PodRecord) -> None:
        """An evicted pod has a node again."""
        for budget in self.budgets.covering(pod):
            if pod.key in budget.spent_on:
                budget.spent_on.remove(pod.key)
                self.on_rollback(partial(budget.spent_on.add, pod.key))

    def trial(self) -> "Trial":
        """Changes made within `with cluster.trial():` are rolled back at its end, unless it is committed."""
        return Trial(self)

    @property
    def is_in_trial(self) -> bool:
        return self._undo is not None

    def on_rollback(self, undo: Undo) -> None:
        """Say how to take back a change that was just made. Outside a trial it stays."""
        if self._undo is not None:
            self._undo.append(undo)

    # Internals

    def _open_queues(self) -> "Queues":
        from moorage.state.queues.queues import Queues

        self.queues = Queues(self.nodes, self.census, self.owners, self.on_rollback)
        self.queues.devices = self.devices
        return self.queues

    def _open_shares(self) -> "Shares":
        if self._shares is None:
            from moorage.state.devices.shares import Shares

            self._shares = Shares(self.open_devices(), self.nodes, self.pods_on)
        return self._shares

    def _recharge(self, pod: PodRecord) -> None:
        if pod.work and self.queues:
            self.queues.recharge(pod)

    def _charge(self, pod: PodRecord, pods: int) -> None:
        row = pod.row
        if row == NOWHERE:
            return
        self.resources.charge(row, pod.traits, pods)
        for crowd in pod.crowds:
            crowd.add(row, pods)
        self.placed.note(pod, pods)
        self.log.append(row)
        if pod.allocates:
            self.attachments.doubt([row])

    def _list_pods(self) -> None:
        for pod in self._unlisted:
            try:
                self._pods_on[pod.node][pod] = None
            except KeyError:
                self._pods_on[pod.node] = {pod: None}
        self._unlisted.clear()

    def _log_node(self, node: str) -> None:
        if node in self.nodes.row_of:
            self.log.append(self.nodes.row_of[node])

    def _move_pods(self, node: str, row: int) -> None:
        for pod in self.pods_on(node):
            self._charge(pod, -1)
            pod.row = row
            self._charge(pod, 1)

    def _put_node(self, node: Node) -> bool:
        record = self.nodes.describe(node)
        row = self.nodes.row_of.get(record.name)
        before = None if row is None else self.nodes.records[row]
        if record == before:
            return False
        is_resized = before is None or before.allocatable != record.allocatable
        if self.nodes.put(record):
            self._begin_epoch(of_loads=is_resized)
        row = self.nodes.row_of[record.name]
        if is_resized:
            self.resources.set_allocatable(row, before.allocatable if before else {}, record.allocatable)
        if before is None:
            self._move_pods(record.name, row)
            self.attachments.doubt([row])
        elif replace(before, images=record.images) == record:
            return False
        return True

    def _remove_node(self, name: str) -> bool:
        row = self.nodes.row_of.get(name)
        if row is None:
            return False
        gone, last = self.nodes.records[row], self.nodes.records[-1]
        self._move_pods(name, NOWHERE)
        if last is not gone:
            self._move_pods(last.name, row)
            if self.devices:
                self.devices.note_nodes(last.name)
            self.resources.set_allocatable(row, gone.allocatable, last.allocatable)
        self.resources.set_allocatable(len(self.nodes) - 1, last.allocatable, {})
        self.nodes.remove(name)
        self.resources.forget_unused()
        self.attachments.doubt([row, len(self.nodes)])
        if not self.nodes:
            self.nodes.forget_columns()
            self.census.forget_selections()
            self.attachments.forget_counts()
        self._begin_epoch(of_loads=True)
        return True

    def _begin_epoch(self, *, of_loads: bool = False) -> None:
        """Columns, crowds and the state of volumes all outlive it, so what it voids is remade without a loop."""
        self.epoch += 1
        self.load_epoch += of_loads
        self.nodes.forget_derived()
        self.census.forget_tallies(but_over=self.nodes.partitions())


class Trial:
    """Trials nest. Rollback replays inverse operations through the ordinary path, so no cache needs its own undo."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.is_committed = False

    def __enter__(self) -> "Trial":
        self._outer, self._log_end = self._cluster._undo, self._cluster.log.end
        self._undo: list[Undo] = []
        self._cluster._undo = self._undo
        return self

    def commit(self) -> None:
        self.is_committed = True

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not self.is_committed:
            self._cluster._undo = None
            for undo in reversed(self._undo):
                undo()
            self._cluster.log.rewind(self._log_end)
        elif self._outer is not None:
            self._outer += self._undo
        self._cluster._undo = self._outer


def _discard(index: dict[str, dict[PodRecord, None]], node: str, pod: PodRecord) -> None:
    del index[node][pod]
    if not index[node]:
        del index[node]
