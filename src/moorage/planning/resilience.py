"""The loss of each node, rack or zone in turn.

A loss is played on the engine as `plan --lose` plays it, and then taken back. To taint a node would void the engine's
caches, at a cost that grows with the cluster, so the profiles only suppose the taints. Cheaper still is a trial that
sees whether the pods simply find other nodes, as most do, and where there is room to spare it need not even place them.
"""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from moorage.api.errors import InputError
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.suggestions import did_you_mean
from moorage.capacity.creator import Creator
from moorage.engine.events import Deleted, Upserted
from moorage.planning.plan import Question, setbacks
from moorage.planning.spare_room import surely_fit
from moorage.planning.world import Outcome
from moorage.plugins.taint_toleration import TaintToleration, as_if_tainted
from moorage.simulation.casualties import Casualties, tolerates_loss
from moorage.simulation.claims import Claims
from moorage.simulation.disruption import TAINTS_OF_LOSS, lose, unreachable
from moorage.simulation.driver import Simulation
from moorage.simulation.results import MENDING, Casualty, PlannedPod
from moorage.state.arrays import Mask
from moorage.state.pods import NOWHERE, PodRecord
from moorage.state.topology import Level
from moorage.workloads.changes import Wanted
from moorage.workloads.errors import NotAdmitted


class Loss(Struct):
    level: str
    domain: str
    nodes: int
    displaced: int
    """The pods that leave them."""
    stranded: list[PlannedPod]
    """The pods that then find no node, be they displaced or preempted for one that was."""
    preempted: list[str]
    harmed: list[Casualty]


class Tried(Struct):
    level: str
    domains: int
    stranding: int
    """How many of them leave pods stranded."""


class Resilience(Struct):
    levels: list[Tried]
    losses: list[Loss]
    """Those that strand, preempt or harm a pod: by level, and the worst first."""
    warnings: list[str]


class _Domain(NamedTuple):
    level: str
    title: str
    rows: list[int]


def resilience(
    question: Question, outcome: Outcome, by: Sequence[str] = (), only: Container[tuple[str, str]] | None = None
) -> Resilience:
    """Of the cluster as the plan leaves it. Raises InputError.

    `by` names levels of the topology, or node labels. `only` holds the level and domain of each loss to try.
    """
    if not outcome.plan.summary.nodes:
        raise InputError("the input holds no Node to lose: add a dump, such as `kubectl get nodes,pods -A -o json`")
    outage, warnings = _Outage(question, outcome), [*outcome.plan.warnings, *setbacks(outcome.plan)]
    if pending := outcome.plan.summary.pending:
        warnings.append(f"{pending:,} pod(s) are pending before any loss, and are left out")
    levels = levels_to_lose(outcome, by)
    by_level = [[each for each in _domains(level) if only is None or each[:2] in only] for level in levels]
    all_losses = iter(outage.losses(list(chain(*by_level))))
    tried, losses = [], list[Loss]()
    for level, domains in zip(levels, by_level, strict=True):
        found = list(islice(all_losses, len(domains)))
        found.sort(key=lambda each: (-len(each.stranded), -len(each.preempted), -len(each.harmed), each.domain))
        tried.append(Tried(level.noun, len(found), sum(bool(each.stranded) for each in found)))
        losses += (each for each in found if each.stranded or each.preempted or each.harmed)
        if outside := int(level.domains.missing.sum()):
            warnings.append(f"{outside:,} node(s) are in no {level.noun}")
    return Resilience(tried, losses, warnings)


def levels_to_lose(outcome: Outcome, by: Sequence[str], flag: str = "--by") -> list[Level]:
    cluster = outcome.world.engine.cluster
    levels = [each for level in cluster.topology.levels[:-1] for each in cluster.topology.apart(level)]
    if not by:
        # To lose the only zone is to lose the cluster, which says nothing.
        return [each for each in levels if each.tier == 0 or each.domains.size > 1]
    known = {name: each for each in levels for name in (each.name, each.noun) if name}
    chosen = {}
    for name in by:
        level = known.get(name) or cluster.topology.of_label(name)
        if not level.domains.size and level.tier:
            labels = {key for node in cluster.nodes.records for key in node.labels}
            hint = "" if name in known else did_you_mean(name, [*known, *labels])
            raise InputError(f"{flag} {name}: no node has the label {level.label}{hint}")
        chosen[level.noun, level.label] = level
    return list(chosen.values())


def _domains(level: Level) -> list[_Domain]:
    rows: dict[int, list[int]] = {}
    for row, number in enumerate(level.domains.id_list):
        rows.setdefault(number, []).append(row)
    rows.pop(level.domains.size, None)
    return [_Domain(level.noun, level.title(number), own) for number, own in rows.items()]


class _Outage:
    def __init__(self, question: Question, outcome: Outcome) -> None:
        self._world, self._engine, self._seed = outcome.world, outcome.world.engine, question.seed
        self._cluster, self._progress = self._engine.cluster, question.progress
        self._has_user_plugins = bool(question.settings.plugins)
        self._nodes = {each.key: each for each in self._world.prepared.objects if type(each) is Node}
        self._make_real()
        self._simulation = Simulation(self._world)
        self._simulation.store.remember()
        self._simulation.mend_gangs()
        self._claim_users = Counter(use.key for pod in self._engine.pods.values() for use in pod.volume_claims)
        self._pods = dict(self._world.pods)
        self._order = {key: number for number, key in enumerate(self._pods)}
        self._was_short_of_room = False

    def losses(self, domains: Sequence[_Domain]) -> list[Loss]:
        """In the order given. Those that need real taints come last, since each voids the caches that others share."""
        found: dict[int, Loss] = {}
        for way in (self._without_tainting, self._by_tainting):
            for number, domain in enumerate(domains):
                if number not in found and (loss := way(domain)):
                    found[number] = loss
                    if self._progress:
                        self._progress(len(found), len(domains))
        return [found[number] for number in range(len(domains))]

    def _without_tainting(self, domain: _Domain) -> Loss | None:
        """None if anything but the taints' own filter would have read them."""
        names, pods = self._struck(domain)
        if self._has_user_plugins or any(_spreads_by_taints(self._pods[pod.key]) for pod in pods):
            return None
        lost = np.zeros(len(self._cluster.nodes), bool)
        lost[domain.rows] = True
        # After a loss that left too little room, the next one's trial would most likely be in vain.
        if not self._was_short_of_room and self._simply_move(pods, ~lost):
            casualties = Casualties(self._world, names)
            for pod in pods:
                casualties.note(pod)
            return Loss(domain.level, domain.title, len(names), len(pods), [], [], casualties.all())
        store = self._simulation.store
        with self._supposing_taints(lost):
            loss = self._played(domain, names, pods)
            judged = (self._world.pods.get(key) for key in chain(store.decisions, store.evicted))
            is_sound = not any(pod and _spreads_by_taints(pod) for pod in judged)
            self._simulation.take_back(self._order)
        self._simulation.settle()
        self._was_short_of_room = bool(loss.stranded or loss.preempted)
        return loss if is_sound else None

    @contextmanager
    def _supposing_taints(self, lost: Mask) -> Iterator[None]:
        filter_for = as_if_tainted(lost, TAINTS_OF_LOSS)
        with ExitStack() as stack:
            for profile in self._engine.profiles.values():
                stack.enter_context(profile.supposing(TaintToleration.name, filter_for))
            yield

    def _by_tainting(self, domain: _Domain) -> Loss:
        names, pods = self._struck(domain)
        for name in names:
            self._engine.handle(Upserted(unreachable(self._nodes[name])))
        loss = self._played(domain, names, pods)
        self._simulation.take_back(self._order)
        for name in names:
            self._engine.handle(Upserted(self._nodes[name]))
        self._simulation.settle()
        return loss

    def _played(self, domain: _Domain, names: set[str], pods: Sequence[PodRecord]) -> Loss:
        simulation, store, casualties = self._simulation, self._simulation.store, Casualties(self._world, names)
        lose(names, pods, self._world, simulation, casualties)
        simulation.finish()
        stranded = [each for each in store.decisions.values() if each.node is None]
        harmed = [*casualties.all(), *simulation.controllers.harmed]
        moved = {f"{each.namespace}/{each.name}" for each in harmed if each.cause == MENDING}
        preempted = sorted(store.evicted - {pod.key for pod in pods} - moved)
        return Loss(domain.level, domain.title, len(names), len(pods), stranded, preempted, harmed)

    def _struck(self, domain: _Domain) -> tuple[set[str], list[PodRecord]]:
        """Its nodes, and in the input's order the pods that would leave them."""
        names = {self._cluster.nodes.names[row] for row in domain.rows}
        there = (pod for name in names for pod in self._cluster.pods_on(name) if not pod.is_terminating)
        pods = (pod for pod in there if not pod.stays_with_its_node)
        return names, sorted(pods, key=lambda pod: self._order[pod.key])

    def _simply_move(self, pods: Sequence[PodRecord], elsewhere: Mask) -> bool:
        """Whether each is made again at once, and finds a node at its first try. False too if a trial cannot tell."""
        cluster, sources = self._cluster, [self._pods[pod.key] for pod in pods]
        if any(pod.gang or pod.work or self._has_fickle_volumes(pod) for pod in pods):
            return False
        if any(map(tolerates_loss, sources)) or (wanted := self._simulation.controllers.successors(sources)) is None:
            return False
        with cluster.trial():
            if (successors := self._exchanged(pods, wanted)) is None:
                return False
            profile_for = self._engine.profile_for
            profiles = {pod: profile_for(source.spec.scheduler_name) for pod, source in successors.items()}
            judged = ((pod, profile.judge(pod)) for pod, profile in profiles.items())
            if not surely_fit(cluster, judged, elsewhere):
                cluster.lift(pods)
                for pod, profile in sorted(profiles.items(), key=lambda pair: -pair[0].priority):
                    if (row := profile.judge(pod).choose(pod, self._seed, elsewhere)) == NOWHERE:
                        return False
                    profile.assume(pod, row)
        cluster.tidy()
        return True

    def _exchanged(self, pods: Sequence[PodRecord], wanted: Sequence[Wanted | None]) -> dict[PodRecord, Pod] | None:
        """Within a trial, admit the pods' successors in their stead. None unless all those need only a node."""
        cluster, admission, successors = self._cluster, self._world.prepared.admission, dict[PodRecord, Pod]()
        for pod in pods:
            admission.release(self._pods[pod.key])
            cluster.on_rollback(partial(admission.restore, self._pods[pod.key]))
        is_last = self._simulation.controllers.is_replaced_last
        for pod, each in sorted(zip(pods, wanted, strict=True), key=lambda pair: is_last(pair[0].key)):
            if each is None:
                continue
            admitted = admission.readmit(each.pod) if each.is_copy else admission.admit(each.pod)
            if isinstance(admitted, NotAdmitted):
                return None
            cluster.on_rollback(partial(admission.release, admitted))
            spec = admitted.spec
            if spec.node_name or spec.scheduling_gates or (admitted is not each.pod and _minds_the_taint(admitted)):
                return None
            successors |= {pod: admitted} if admitted is each.pod else Creator(cluster).track([admitted])
        return successors

    def _has_fickle_volumes(self, pod: PodRecord) -> bool:
        """A claim that is made anew with the pod, or one that others use, and that may then be attached elsewhere."""
        return any(use.ephemeral or self._claim_users[use.key] > 1 for use in pod.volume_claims)

    def _make_real(self) -> None:
        """What the plan placed is bound, and what it could not is gone."""
        world, engine = self._world, self._engine
        Claims(world).bind_chosen()
        for key in list(engine.units):
            source, node = world.pods[key], engine.pods[key].node
            world.pods[key] = source = replace(source, spec=replace(source.spec, node_name=node))
            self._engine.handle(Upserted(source) if node else Deleted(source))
        world.unmade.clear()


def _minds_the_taint(pod: Pod) -> bool:
    return tolerates_loss(pod) or _spreads_by_taints(pod)


def _spreads_by_taints(pod: Pod) -> bool:
    rules = pod.spec.topology_spread_constraints
    return bool(rules) and any(each.node_taints_policy == "Honor" for each in rules)
