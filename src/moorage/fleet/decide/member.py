"""A member cluster, asked what its nodes can really take."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.devices import ResourceClaim, ResourceClaimTemplate
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod, PodSpec
from moorage.api.selectors import Selector
from moorage.api.storage import PersistentVolumeClaim
from moorage.capacity.copies import MANY, Judges, TrackedReplica, most_copies
from moorage.capacity.counter import fill
from moorage.capacity.creator import Creator
from moorage.fleet.decide.stock import Meter
from moorage.gangs.roles import Context
from moorage.simulation.world import World
from moorage.state.pods import PodRecord
from moorage.state.traits import TraitsInterner
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import LabelIndex
from moorage.workloads.kinds import kind_of
from moorage.workloads.kinds.making import is_active
from moorage.workloads.replicas import Replica, Replicas, joined


class Wish(NamedTuple):
    """A workload as this member would get it, after overrides."""

    replicas: Replicas
    claims: Sequence[PersistentVolumeClaim] = ()
    """Those that come with it from the hub."""
    device_claims: Sequence[ResourceClaim | ResourceClaimTemplate] = ()
    """Likewise."""


class Estimate(NamedTuple):
    room: int
    """An upper bound on its share, the replicas that run included."""
    requests: Mapping[str, int]
    """Of one replica."""
    obstacle: str = ""
    """Why not one more fits, if none does."""


class Resized(NamedTuple):
    share: int
    """Less than was asked if no more fit."""
    pods: list[PodRecord]
    """Those that were placed for it."""
    obstacle: str = ""


class _Running(NamedTuple):
    share: int
    replicas: list[list[PodRecord]]


class Member:
    """It changes its engine only in trials, and a committed one uses up room for later workloads."""

    def __init__(self, world: World, seed: int, traits: TraitsInterner, *, has_user_plugins: bool) -> None:
        """The world has placed what it could of its pending pods.

        Members share `traits`, so that a workload's template is analysed once for the whole fleet.
        """
        engine, prepared = world.engine, world.prepared
        self._engine, self._prepared, self._stored, self._seed = engine, prepared, world.pods, seed
        # A user's plugin may read anything of a pod, so no verdict on one pod holds for another.
        self._may_reuse_verdicts = not has_user_plugins
        self.cluster, self._gate_for = engine.cluster, world.gate_for
        self._creator = Creator(engine.cluster, prepared, traits)
        self._removed: set[str] = set()
        self._with_own_lender: dict[Replicas, Replicas] = {}

    def as_made_here(self, wish: Wish) -> Wish:
        """A workload that takes its pods from another object takes them from the member's."""
        own = self._own_replicas(wish.replicas)
        return wish if own is wish.replicas or isinstance(own, str) else wish._replace(replicas=own)

    def estimate(self, wish: Wish) -> Estimate:
        own = self._own_replicas(wish.replicas)
        if isinstance(own, str) and self._existing(wish.replicas.workload) is None:
            return Estimate(0, {}, own)
        wish = self.as_made_here(wish)
        workload, kind, gang = wish.replicas.workload, wish.replicas.kind, wish.replicas.gang
        if kind.is_per_node:
            return Estimate(1, {})
        ceiling = MANY if kind.count_field else 1
        with self.cluster.trial():
            self._creator.add_device_claims(wish.device_claims)
            running = self._make_way(workload)
            replica = next(self._lacking(wish.replicas, running), None)
            if replica is None:
                return Estimate(ceiling, {})  # It makes no pods, as a suspended Job.
            with self.cluster.trial():
                copy = self._creator.create(joined([replica], wish.claims))
                if isinstance(copy, str):
                    return Estimate(running.share, {}, copy)
                if gang and gang.problem:
                    return Estimate(running.share, _requests(copy), gang.problem)
                # A flavor may open nodes that the pod alone could not use, so only the proof bounds queued work.
                is_queued = (gate := self._gate_for(workload)) is not None and gate.concerns(copy)
                more = MANY if is_queued else self._most_copies(wish, replica, copy)
            obstacle = "" if more and not is_queued else self._fill(wish, [[replica]]).obstacle
            more = 0 if obstacle else more
        return Estimate(min(running.share + more, ceiling), _requests(copy), obstacle)

    def unknown_injection(self, pod: Pod) -> str:
        return self._prepared.admission.unknown_injection(pod)

    def resize(self, wish: Wish, share: int) -> Resized:
        """Place or remove pods until the workload has this share. Call it within a trial."""
        wish, workload = self.as_made_here(wish), wish.replicas.workload
        self._creator.add_device_claims(wish.device_claims if share else ())
        if wish.replicas.kind.is_per_node and share and self._existing(workload) is None:
            return self._add_daemons(wish)
        running = self._make_way(workload)
        if share <= running.share:
            self._remove(pod for pods in running.replicas[share:] for pod in pods)
            return Resized(share, [])
        lacking = list(islice(self._lacking(wish.replicas, running), share - running.share))
        batches = [lacking] if wish.replicas.is_one_gang and lacking else [[each] for each in lacking]
        self._creator.add_owners(each for each in wish.replicas.owners if self._existing(each) is None)
        added = self._fill(wish, batches)
        return added._replace(share=running.share + added.share if added.obstacle else share)

    def _fill(self, wish: Wish, batches: Sequence[Sequence[Replica]]) -> Resized:
        """The replicas of a batch are placed together or not at all. The share is in batches."""
        if not batches:
            return Resized(0, [])
        context, gang = self._context(batches[0][0]), wish.replicas.gang
        with Meter(self.cluster) as meter:
            replicas = meter.over(joined(batch, wish.claims) for batch in batches)
            judges: Judges | None = {} if self._may_reuse_verdicts else None
            gate = self._gate_for(wish.replicas.workload)
            count, pods, reason, unplaced = fill(context, self._creator, replicas, gang, judges, gate)
        if meter.overdrawn:
            return Resized(count - 1, pods, meter.overdrawn)
        if unplaced and (gang or len(unplaced.pods) > 1):
            reason = f"the group of {unplaced.pods[0].metadata.name} {reason}"
        return Resized(count, pods, reason)

    def _most_copies(self, wish: Wish, replica: Replica, copy: TrackedReplica) -> int:
        context, gang = self._context(replica), wish.replicas.gang
        count = most_copies(context, copy, gang)
        # The next replica has other claims, which may lead to other nodes.
        return MANY if count and replica.claims else count

    def _own_replicas(self, replicas: Replicas) -> Replicas | str:
        """Or why they cannot be made here."""
        if (named := replicas.kind.lender(replicas.workload)) is None:
            return replicas
        (model, name), inventory = named, self._prepared.inventory
        lender = inventory.find(model, replicas.workload.metadata.namespace if model.namespaced else "", name)
        if lender is None or lender.unreadable:
            # A member that shows none of the kind may only have been read without it.
            is_lacking = lender is None and inventory.all(model) and not replicas.lent
            return f"it has no {model.kind} {name}" if is_lacking else replicas
        if replicas not in self._with_own_lender:
            try:
                self._with_own_lender[replicas] = replicas.with_lender(lender)
            except FieldError as error:
                return str(error)
        return self._with_own_lender[replicas]

    def _existing(self, workload: Object) -> Object | None:
        return self._prepared.inventory.find(type(workload), workload.metadata.namespace, workload.metadata.name)

    def _make_way(self, workload: Object) -> "_Running":
        """The replicas that run and can stay. Those of another template, or in part, leave their nodes."""
        existing = self._existing(workload)
        if existing is None:
            return _Running(0, [])
        kind = kind_of(workload)
        is_alike = footprint(existing) == footprint(workload) and kind.extent(existing) == kind.extent(workload)
        may_stay = is_alike or kind.is_per_node
        replicas, whole = self._pods_by_replica(existing), []
        for pods in replicas:
            placed = [pod for pod in pods if pod and pod.node]
            if may_stay and (len(placed) == len(pods) or kind.is_per_node):
                whole.append(placed)
            else:
                self._remove(filter(None, pods))
        # A Job near its end has fewer pods than its parallelism, and needs no room for the rest.
        present, broken = kind.count(existing), len(replicas) - len(whole)
        count = min(present, max(len(whole), present - broken)) if may_stay else 0
        return _Running(count, whole)

    def _remove(self, pods: Iterable[PodRecord]) -> None:
        """They give back their room, and their quota, which a pod without a node holds too."""
        admission = self._prepared.admission
        for pod in pods:
            if pod.node:
                self.cluster.unplace(pod)
            if pod.key not in self._removed:
                self._removed.add(pod.key)
                stored = self._stored[pod.key]
                admission.release(stored)
                self.cluster.on_rollback(partial(self._removed.remove, pod.key))
                self.cluster.on_rollback(partial(admission.restore, stored))

    def _pods_by_replica(self, existing: Object) -> list[list[PodRecord | None]]:
        """In the order of their ordinals. None stands for a pod that the member refused."""
        kind = kind_of(existing)
        selector = kind.selector(existing)
        sources = [existing] if selector is None else self._selected(existing.metadata.namespace, selector)
        groups: dict[str, list[PodRecord | None]] = {}
        for source in sources:
            if isinstance(source, Pod) and is_active(source) and kind.owns(existing, source, self._prepared.inventory):
                groups.setdefault(kind.replica_of(source) if kind.count_field else "", []).append(
                    self._engine.pods.get(source.key)
                )
        return [groups[name] for name in sorted(groups, key=lambda name: (len(name), name))]

    @staticmethod
    def _lacking(replicas: Replicas, running: "_Running") -> Iterator[Replica]:
        keys = {pod.key for pods in running.replicas for pod in pods}
        return (replica for replica in replicas if replica.pods[0].key not in keys)

    def _add_daemons(self, wish: Wish) -> Resized:
        """A DaemonSet is there however many of its pods fit, but those that do use up room."""
        placed: list[PodRecord] = []
        for replica in Replicas(wish.replicas.workload, nodes=self._prepared.inventory.all(Node)):
            for pod in replica.pods:
                one = Replica([pod], list(wish.claims))
                placed += fill(self._context(one), self._creator, [one], None).pods
        return Resized(1, placed)

    def _context(self, replica: Replica) -> Context:
        return Context(self.cluster, self._engine.profile_for(replica.pods[0].spec.scheduler_name), self._seed)

    def _selected(self, namespace: str, selector: Selector) -> Iterable[Pod]:
        given = self._prepared.inventory.selected(namespace, selector)
        return {each.key: each for each in (*given, *self._new_pods.select(namespace, selector))}.values()

    @cached_property
    def _new_pods(self) -> LabelIndex[Pod]:
        made = (each for each in self._prepared.objects if type(each) is Pod and each.is_new)
        return LabelIndex([*made, *(each.pod for each in self._prepared.refused)])


@contextmanager
def trials(members: Iterable[Member]) -> Iterator[Callable[[], None]]:
    """One trial in each. Yields the function that commits them all."""
    clusters = [member.cluster for member in members]
    with ExitStack() as stack:
        opened = [stack.enter_context(cluster.trial()) for cluster in clusters]

        def commit() -> None:
            for trial in opened:
                trial.commit()

        yield commit
    for cluster, trial in zip(clusters, opened, strict=True):
        if trial.is_committed and not cluster.is_in_trial:
            cluster.tidy()


def _requests(copy: TrackedReplica) -> Mapping[str, int]:
    first, *others = (pod.traits.demand.requests for pod in copy)
    return sum(map(Counter, others), Counter(first)) if others else first


def footprint(workload: Object) -> list[PodSpec | int]:
    """What of a workload decides where its pods fit. A new image moves nothing."""
    kind = kind_of(workload)
    size, specs = kind.size(workload), [each.spec for each in kind.templates(workload)]
    plain = (
        replace(
            spec,
            containers=tuple(replace(each, image="") for each in spec.containers),
            init_containers=tuple(replace(each, image="") for each in spec.init_containers),
        )
        for spec in specs
    )
    return [size] if isinstance(workload, Pod) else [size, *plain]
