"""The queues of a cluster: the tree, its works and their charges, kept in step with the objects and the pods."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from moorage.api.devices import DeviceClass, ResourceClaim, ResourceClaimTemplate
from moorage.api.gangs.model import GangKey
from moorage.api.meta import Object
from moorage.api.pod import PodResourceClaim
from moorage.api.queues import TRANSLATORS, kueue, marks, volcano
from moorage.api.queues.model import (
    ONE_POOL,
    Amounts,
    Assignment,
    Flavor,
    QueueKey,
    QueueSpec,
    Stop,
    account_of,
)
from moorage.state.cache import BoundedCache
from moorage.state.census import Census
from moorage.state.nodes import NodeTable
from moorage.state.owners import Owners
from moorage.state.pods import Charge, Gang, PodRecord, Purpose, Work, WorkKey
from moorage.state.queues.device_quota import (
    Surcharge,
    device_capacity,
    surcharge_of,
    surcharge_of_template,
    with_surcharge,
)
from moorage.state.queues.membership import Belonging, Directory, Lineage
from moorage.state.queues.origins import with_origin
from moorage.state.queues.templates import charged_requests
from moorage.state.queues.tree import Queue, link
from moorage.state.seats import NEVER
from moorage.state.traits import Traits

if TYPE_CHECKING:
    from moorage.state.devices.devices import Devices
    from moorage.state.queues.share_quota import CardSizes

K = TypeVar("K")
V = TypeVar("V")
_RESERVATION = Purpose.RESERVATION
_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Queues:
    """A pod is charged while it has a node, or a hold other than a reservation. Only the Cluster tells it of those.

    Changes of objects are only noted, so that a thousand cost one pass. Nothing here is to be read while `is_stale`.
    """

    def __init__(
        self, nodes: NodeTable, census: Census, owners: Owners, on_rollback: Callable[[Callable[[], object]], None]
    ) -> None:
        self.members: dict[QueueKey, Queue] = {}
        """Parents before their children."""
        self.flavors: dict[str, Flavor] = {}
        self.configuration = kueue.KueueConfiguration()
        self.works: dict[tuple[WorkKey, Queue], Work] = {}
        self.version = 0
        """Rises when the tree is linked anew."""
        self.demand_version = 0
        """Rises with it, and when a pod comes or goes."""
        self.is_stale = True
        self.spares_inherited = False
        """Whether all work that another has started is spared."""
        self.is_inherited: Callable[[PodRecord, Queue], bool] | None = None
        """In a plan, where only the input can tell."""
        self.directory = Directory(owners)
        self.nodes = nodes
        self.devices: Devices | None = None
        self.surcharges: dict[PodRecord, Surcharge] = {}
        """Of the pods whose devices cost quota."""
        self._census, self._on_rollback = census, on_rollback
        self.now: float | None = None
        """None where no time passes."""
        self.awaited = NEVER
        """The earliest moment for which `has_come` has said no. Whoever waits for it sets it back."""
        self._latest_seen = 0.0
        self._volcano: volcano.VolcanoConfiguration | None = None
        self._card_sizes: CardSizes | None = None
        """None until a pod's charge has depended on them."""
        self._may_cards_differ = False
        self._capacity: dict[str, int] = {}
        self._is_capacity_stale = True
        self._specs: dict[QueueKey, QueueSpec] = {}
        self._is_tree_stale = self._may_all_move = True
        self._amounts: BoundedCache[Hashable, Amounts] = BoundedCache(4096)
        self._obstacles: dict[tuple[Queue, str, str], str] = {}
        self._may_move: dict[PodRecord, None] = {}
        self._known: dict[PodRecord, tuple[Lineage, Belonging | None]] = {}
        self._readers: dict[WorkKey, dict[PodRecord, None]] = {}

    # Objects

    def put(self, source: Object, *, present: bool) -> None:
        if translate := TRANSLATORS.get(type(source)):
            spec = translate(source)
            self._may_all_move |= present != (spec.key in self._specs)
            if _store(self._specs, spec.key, spec if present else None):
                self._is_tree_stale = self.is_stale = True
        elif isinstance(source, kueue.ResourceFlavor):
            if _store(self.flavors, source.key, kueue.flavor_of(source) if present else None):
                self._is_tree_stale = self.is_stale = True
        elif isinstance(source, kueue.Workload):
            for key in self.directory.workloads.put(source, present=present):
                self.note_owner(key)
        elif isinstance(source, kueue.KueueConfiguration):
            self.configuration = source if present else kueue.KueueConfiguration()
            self._is_tree_stale = self.is_stale = True
            self._may_all_move |= self.devices is not None
        elif isinstance(source, volcano.VolcanoConfiguration):
            self._volcano = source if present else None
            self._is_tree_stale = self.is_stale = True
        elif self._put_name(source, present=present):
            self._is_tree_stale = self._may_all_move = self.is_stale = True

    def _put_name(self, source: Object, *, present: bool) -> bool:
        if isinstance(source, kueue.WorkloadPriorityClass):
            return _store(self.directory.priorities, source.key, source.value if present else None)
        assert isinstance(source, kueue.LocalQueue)
        made = source.metadata.creation_timestamp
        entry = kueue.entrance_of(source), made.timestamp() if made else NEVER
        return _store(self.directory.entrances, source.key, entry if present else None)

    def note_owner(self, key: WorkKey) -> None:
        for pod in self._readers.get(key, ()):
            self.note_pod(pod)

    def note_pod(self, pod: PodRecord) -> None:
        self._may_move[pod], self.is_stale = None, True

    def note_node(self) -> None:
        self._is_capacity_stale = True
        if self._card_sizes:
            self._may_cards_differ = self.is_stale = True

    def note_devices(self, source: Object) -> None:
        """The cluster's devices have taken in this object, or its removal."""
        if not isinstance(source, ResourceClaim | ResourceClaimTemplate):
            self._is_capacity_stale = self.is_stale = True
            self._may_all_move |= isinstance(source, DeviceClass)
        elif self.devices:
            for pod in self.devices.claims.pods_that_read(source):
                if pod in self._known:
                    self.note_pod(pod)

    def surcharge_for(self, work: Work, traits: Traits, claims: Sequence[PodResourceClaim]) -> Surcharge:
        """For a pod that a work in one of Kueue's queues has yet to make."""
        if self.devices is None:
            return ()
        return surcharge_of_template(
            self.devices, work.key.namespace, traits.demand.requests, claims, self.configuration.resources
        )

    def requests_of(self, pod: PodRecord) -> dict[str, int]:
        """Its requests, with its devices among them."""
        requests = pod.traits.demand.requests
        return with_surcharge(requests, self.surcharges[pod]) if pod in self.surcharges else requests

    @property
    def capacity(self) -> Mapping[str, int]:
        """What the nodes that are up have in all. It stays the same object while it is equal."""
        if self._is_capacity_stale:
            totals: dict[str, int] = {}
            nodes = enumerate(self.nodes.records)
            up = {row: node.allocatable for row, node in nodes if not any(each.key in _DOWN for each in node.taints)}
            for offered in (*up.values(), device_capacity(self.devices, up) if self.devices else {}):
                for resource, amount in offered.items():
                    totals[resource] = totals.get(resource, 0) + amount
            self._capacity, self._is_capacity_stale = self._capacity if totals == self._capacity else totals, False
        return self._capacity

    def has_come(self, moment: float) -> bool:
        """Where no time passes, it is as late as the last pod in a queue was made or started."""
        if moment == NEVER or moment <= (self._latest_seen if self.now is None else self.now):
            return True
        self.awaited = min(self.awaited, moment)
        return False

    def note_namespace(self) -> None:
        self._is_tree_stale = self.is_stale = True

    def refresh(self, pods: Iterable[PodRecord]) -> list[PodRecord]:
        """Take in what was noted. Returns those of all the cluster's `pods` that must `join` again."""
        if self._is_tree_stale:
            self._relink()
        if self._may_cards_differ:
            before, self._card_sizes, self._may_cards_differ = self._card_sizes, None, False
            self._may_all_move |= before != self._sizes_of_cards()
        doubtful = dict.fromkeys((*pods, *self._known)) if self._may_all_move else self._may_move
        self._may_move, self._may_all_move, self._is_tree_stale, self.is_stale = {}, False, False, False
        return [pod for pod in doubtful if self._look_up(pod) != self._known.get(pod)]

    def _relink(self) -> None:
        specs = {key: spec for key, spec in self._specs.items() if key.project != "volcano"}
        of_volcano = (spec for key, spec in self._specs.items() if key.project == "volcano")
        specs |= {spec.key: spec for spec in volcano.in_force(of_volcano, self._volcano)}
        self.directory.members = self.members = link(specs, self.flavors, self.members)
        projects = {key.project for key in specs}
        in_use = "volcano" in projects, "kai" in projects
        self._may_all_move |= in_use != (self.directory.has_volcano, self.directory.has_kai)
        self.directory.has_volcano, self.directory.has_kai = in_use
        self._obstacles.clear()
        self.version += 1
        self.demand_version += 1
        for work in self.works.values():
            charged, work.charges, work.usage = list(work.charges), {}, {}
            for pod in work.pods:
                work.queue.add_demand(self.requests_of(pod), 1)
            for pod in charged:
                self.recharge(pod)

    # Pods

    def join(self, pod: PodRecord) -> GangKey | None:
        """After it has joined the gang that its own marks name. Returns another that it is to join, if it has none."""
        known = lineage, belonging = self._look_up(pod)
        before = pod.work
        if pod in self._known:
            self.leave(pod)
        self._known[pod] = known
        for key in lineage:
            self._readers.setdefault(key, {})[pod] = None
        if belonging is None:
            return None
        key, queue = belonging.work, belonging.queue
        if (work := self.works.get(place := (key, queue))) is None:
            is_same = before is not None and (before.key, before.queue) == place
            work = self.works[place] = before if before and is_same else Work(key, queue)
            queue.works[work] = None
        pod.work = work
        if self.now is None and (seen := belonging.terms.created if pod.started == NEVER else pod.started) != NEVER:
            self._latest_seen = max(self._latest_seen, seen)
        work.add(pod, belonging.pod_set, belonging.terms)
        if belonging.surcharge:
            self.surcharges[pod] = belonging.surcharge
        queue.add_demand(self.requests_of(pod), 1)
        self.demand_version += 1
        if pod.node or pod.hold:
            self.recharge(pod)
        return belonging.gang

    def leave(self, pod: PodRecord) -> None:
        if (known := self._known.pop(pod, None)) is None:
            return
        self._may_move.pop(pod, None)
        for key in known[0]:
            del self._readers[key][pod]
            if not self._readers[key]:
                del self._readers[key]
        if (work := pod.work) and known[1]:
            _uncharge(work, pod)
            work.remove(pod, known[1].terms)
            work.queue.add_demand(self.requests_of(pod), -1)
            self.surcharges.pop(pod, None)
            self.demand_version += 1
            pod.work = None
            if not work.pods:
                del self.works[work.key, work.queue], work.queue.works[work]

    def gang_made_for(self, pod: PodRecord) -> Gang | None:
        """Its gang, if it has that only because of its queue."""
        _, belonging = self._known.get(pod, (None, None))
        return pod.gang if belonging and belonging.gang else None

    def _look_up(self, pod: PodRecord) -> tuple[Lineage, Belonging | None]:
        gang = None if pod.gang and self.gang_made_for(pod) else pod.gang
        lineage = self.directory.lineage(pod, gang)
        belonging = self.directory.belonging(pod, gang, lineage)
        if belonging and (self.spares_inherited or (self.is_inherited and self.is_inherited(pod, belonging.queue))):
            belonging = with_origin(pod, belonging)
        if belonging and self.devices:
            rules = self.configuration.resources if belonging.queue.project == "kueue" else None
            if surcharge := surcharge_of(self.devices, pod, rules):
                belonging = replace(belonging, surcharge=surcharge)
        if belonging and pod.traits.sharing:
            from moorage.state.queues.share_quota import share_surcharge

            more = share_surcharge(pod.traits, belonging.queue.project, self._sizes_of_cards)
            belonging = replace(belonging, surcharge=belonging.surcharge + more)
        return lineage, belonging

    def _sizes_of_cards(self) -> "CardSizes":
        if self._card_sizes is None:
            from moorage.state.queues.share_quota import card_sizes

            self._card_sizes = card_sizes(self.nodes.records)
        return self._card_sizes

    # Charges

    def admit(self, work: Work, flavors: Assignment, now: float) -> None:
        """Say in which flavors its pods are to be charged, before they are placed. A trial takes it back."""
        self._on_rollback(partial(_restore, work, work.flavors, work.admitted_at))
        if not work.charges:
            work.admitted_at = now
        work.flavors = {**work.flavors, **flavors} if work.flavors else flavors

    def recharge(self, pod: PodRecord) -> None:
        work = pod.work
        assert work
        if pod in work.charges:
            _uncharge(work, pod)
        node = pod.node or (pod.hold.node if pod.hold and pod.hold.purpose is not _RESERVATION else "")
        if not node:
            return
        amounts = self._amounts_at(work, pod, node)
        is_protected = work.terms.is_protected and self._is_protected(pod)
        work.charges[pod] = Charge(amounts, is_protected)
        work.usage = _sum(work.usage, amounts, 1) if work.usage else amounts
        work.queue.charge(amounts, is_protected=is_protected)
        work.queue.running[work] = None
        if work.kept and len(work.charges) == 1:
            _count_kept(work, 1)

    def keep(self, work: Work, amounts: Amounts) -> None:
        """Say what it keeps for the pods that it has lost. A trial takes it back."""
        self._on_rollback(partial(_keep, work, work.kept))
        _keep(work, amounts)

    def _is_protected(self, pod: PodRecord) -> bool:
        _, belonging = self._known[pod]
        return belonging is not None and belonging.terms.is_protected

    def _amounts_at(self, work: Work, pod: PodRecord, node: str) -> Amounts:
        """Replicas share one table, as long as neither their nodes nor their marks have a say in it."""
        queue = work.queue
        given = work.flavors.get(work.pods[pod]) if work.flavors and pod.source is not None else None
        if queue.project == "kueue" and not given:
            return self.amounts(work, pod, self._flavors_at(work, pod, node))
        key: Hashable = (pod.traits, queue.spec.groups, work.key.kind, *given.items()) if given else pod.traits
        if pod in self.surcharges:
            key = key, self.surcharges[pod]
        if (amounts := self._amounts.get(key)) is None:
            flavors = self._flavors_at(work, pod, node)
            amounts = self.amounts(work, pod, flavors)
            if len(flavors) == len(given or ()):
                self._amounts.keep(key, amounts)
        return amounts

    def amounts(self, work: Work, pod: PodRecord, flavors: Mapping[str, str]) -> Amounts:
        """What the pod costs with these flavors, by resource. In Kueue, a resource that has none costs nothing."""
        if work.queue.project != "kueue":
            return {account_of(ONE_POOL, resource): amount for resource, amount in self.requests_of(pod).items()}
        requests = with_surcharge(charged_requests(work, pod.traits.demand), self.surcharges.get(pod, ()))
        return {account_of(flavors[each], each): amount for each, amount in requests.items() if each in flavors}

    def request(self, work: Work, pods: Iterable[PodRecord], flavors: Assignment) -> Amounts:
        """What these pods of it would be charged."""
        request: Amounts = {}
        for pod in pods:
            for account, amount in self.amounts(work, pod, flavors.get(work.pods[pod], {})).items():
                request[account] = request.get(account, 0) + amount
        return request

    def flavors_of(self, pod: PodRecord) -> dict[str, str]:
        """By resource. Empty unless it is charged in a queue that has flavors."""
        charge = pod.work.charges.get(pod) if pod.work else None
        return {resource: flavor for flavor, resource in charge.amounts if flavor} if charge else {}

    def marks_for(self, pod: PodRecord) -> dict[str, str]:
        """The annotations to bind it with, from which its charge can be rebuilt."""
        if pod.work is None or pod.work.terms.admission:
            return {}
        flavors = self.flavors_of(pod)
        written = {marks.FLAVORS: marks.write_flavors(flavors)} if flavors else {}
        return {marks.ADMITTED_TO: pod.work.queue.name, **written}

    @contextmanager
    def without(self, works: Sequence[Work]) -> Iterator[None]:
        """The accounts as if these were gone. No pod may be placed or removed meanwhile."""
        for work in works:
            work.suppose(-1)
        try:
            yield
        finally:
            for work in works:
                work.suppose(1)

    def obstacle_to(self, work: Work) -> str:
        """Why it cannot start, whatever the quota. Empty if nothing of that kind stands in its way."""
        key = work.queue, work.key.namespace, work.terms.local_queue
        if (obstacle := self._obstacles.get(key)) is None:
            obstacle = self._obstacles[key] = self._obstacle_in(*key)
        return obstacle or ("" if work.terms.is_active else "its Workload is deactivated")

    def any_drains(self) -> bool:
        stops = [each.stop for each, _ in self.directory.entrances.values()]
        return Stop.DRAIN in stops or any(each.spec.stop is Stop.DRAIN for each in self.members.values())

    def drained_by(self, work: Work) -> str:
        """Its ClusterQueue or LocalQueue, if that says HoldAndDrain."""
        if work.queue.spec.stop is Stop.DRAIN:
            return str(work.queue.key)
        found = self.directory.entrances.get(name := f"{work.key.namespace}/{work.terms.local_queue}")
        return f"LocalQueue {name}" if found and found[0].stop is Stop.DRAIN else ""

    def draining_works(self) -> list[tuple[Work, str]]:
        """Those that are charged, each with what it is `drained_by`."""
        entrances = (each for each, _ in self.directory.entrances.values())
        is_local = any(each.stop is Stop.DRAIN for each in entrances)
        queues = (each for each in self.members.values() if is_local or each.spec.stop is Stop.DRAIN)
        return [(work, source) for queue in queues for work in queue.running if (source := self.drained_by(work))]

    def _obstacle_in(self, queue: Queue, namespace: str, local_queue: str) -> str:
        if queue.problem:
            return queue.problem
        if found := self.directory.entrances.get(f"{namespace}/{local_queue}"):
            if problem := found[0].problem:
                return f"LocalQueue {namespace}/{local_queue}: {problem}"
            if found[0].stop is not Stop.OPEN:
                return f"LocalQueue {namespace}/{local_queue} is stopped"
        for member in queue.path:
            if member.spec.stop is not Stop.OPEN:
                return f"{member.key} is stopped"
        if queue.children:
            return f"{queue.key} has queues below it, so it holds no work of its own"
        if not queue.spec.namespaces.matches(self._census.namespace_labels(namespace)):
            return f"the namespaceSelector of {queue.key} does not select namespace {namespace}"
        return ""

    def _flavors_at(self, work: Work, pod: PodRecord, node: str) -> Mapping[str, str]:
        groups, pod_set, requests = work.queue.spec.groups, work.pods[pod], self.requests_of(pod)
        if work.queue.project != "kueue":
            return {}
        known = work.flavors.get(pod_set, {})
        if pod.source is None or not known:
            granted = work.terms.admission.flavors if work.terms.admission else {}
            written = marks.read_flavors(pod.marks.get(marks.FLAVORS, "")) if pod.source is None else {}
            known = granted.get(pod_set) or (len(granted) == 1 and next(iter(granted.values()))) or written or known
        for group in groups:
            if group.flavors and any(each in requests and each not in known for each in group.resources):
                flavor = next((known[each] for each in group.resources if each in known), "")
                known = {**dict.fromkeys(group.resources, flavor or self._flavor_of_node(group.flavors, node)), **known}
        return known

    def _flavor_of_node(self, names: Sequence[str], node: str) -> str:
        """The one that describes it most closely, or else the first."""
        row = self.nodes.row_of.get(node)
        labels = {} if row is None else self.nodes.records[row].labels

        def closeness(name: str) -> int:
            flavor = self.flavors.get(name)
            return len(flavor.node_labels) if flavor and flavor.node_labels.items() <= labels.items() else -1

        return max(names, key=closeness)


def _store(table: dict[K, V], key: K, value: V | None) -> bool:
    """Returns whether that changed it."""
    before = table.pop(key, None)
    if value is not None:
        table[key] = value
    return before != value


def _restore(work: Work, flavors: Assignment, admitted_at: float | None) -> None:
    work.flavors, work.admitted_at = flavors, admitted_at


def _keep(work: Work, amounts: Amounts) -> None:
    if work.charges:
        _count_kept(work, -1)
    work.kept = amounts
    if work.charges:
        _count_kept(work, 1)


def _count_kept(work: Work, times: int) -> None:
    work.usage = _sum(work.usage, work.kept, times)
    work.queue.charge(work.kept, times)


def _uncharge(work: Work, pod: PodRecord) -> None:
    if charge := work.charges.pop(pod, None):
        work.queue.charge(charge.amounts, -1, is_protected=charge.is_protected)
        work.usage = _sum(work.usage, charge.amounts, -1) if work.charges else {}
        if not work.charges:
            del work.queue.running[work]
            if work.kept:
                work.queue.charge(work.kept, -1)


def _sum(usage: Amounts, amounts: Amounts, times: int) -> Amounts:
    total = usage.copy()
    for account, amount in amounts.items():
        if both := total.get(account, 0) + amount * times:
            total[account] = both
        else:
            total.pop(account, None)
    return total
