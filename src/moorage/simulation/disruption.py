"""Draining nodes, which asks the disruption budgets, and losing them, which asks nobody."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.api.node import CORDON, UNREACHABLE, Node, Taint
from moorage.api.selectors import parse_selector
from moorage.api.suggestions import did_you_mean
from moorage.simulation.budgets import Account, Budgets
from moorage.simulation.casualties import Casualties, tolerates_loss
from moorage.simulation.driver import Simulation
from moorage.simulation.results import Casualty, Disruption
from moorage.simulation.store import Store
from moorage.simulation.world import World
from moorage.state.pods import PodRecord
from moorage.workloads.new_nodes import COPY_OF

TAINTS_OF_LOSS = (replace(UNREACHABLE, effect="NoSchedule"), UNREACHABLE)


def cordoned(node: Node) -> Node:
    return replace(node, spec=replace(_with_taints(node, CORDON).spec, unschedulable=True))


def unreachable(node: Node) -> Node:
    return _with_taints(node, *TAINTS_OF_LOSS)


def _with_taints(node: Node, *taints: Taint) -> Node:
    return replace(node, spec=replace(node.spec, taints=tuple(dict.fromkeys((*node.spec.taints, *taints)))))


class Disrupter:
    """Raises InputError for a name or a selector that fits no node. A node that is both drained and lost is lost."""

    def __init__(self, objects: Sequence[Object], drain: Sequence[str], lose: Sequence[str]) -> None:
        nodes = {each.key: each for each in objects if type(each) is Node}
        self._lost = {name for text in lose for name in named_nodes("--lose", text, nodes)}
        # Added nodes have the labels of the one that they copy, which is often the one that they replace.
        given = {name: node for name, node in nodes.items() if COPY_OF not in node.metadata.annotations}
        for text in drain:
            if text.removeprefix("node/") in nodes.keys() - given.keys():
                raise InputError(f"--drain {text}: that node comes from --add-nodes; add one fewer instead")
        self._drained = {name for text in drain for name in named_nodes("--drain", text, given)} - self._lost
        changed = {name: unreachable(nodes[name]) for name in self._lost}
        changed |= {name: cordoned(nodes[name]) for name in self._drained}
        self.objects = [changed.get(each.key, each) if type(each) is Node else each for each in objects]

    def strike(self, world: World, simulation: Simulation) -> None:
        simulation.mend_gangs()
        self._casualties = Casualties(world, self._lost | self._drained)
        # What the plan itself puts on a drained node tolerates the cordon, and is not evicted again.
        self._to_drain = _pods_on(world, self._drained)
        lose(self._lost, _pods_on(world, self._lost), world, simulation, self._casualties)

    def drain(self, world: World, simulation: Simulation) -> Disruption:
        """Like kubectl, it keeps asking: a budget refills when a replacement is ready."""
        store, lines = simulation.store, dict[_Guard, deque[PodRecord]]()
        for pod in self._to_drain:
            if pod.node:
                lines.setdefault(_guard_of(pod, world, store), deque()).append(pod)
        places = {guard: place for place, guard in enumerate(lines)}
        guards_of = defaultdict[Account, list[_Guard]](list)
        for guard in lines:
            for account in guard.budgets:
                guards_of[account].append(guard)
        is_moving, due = bool(lines), set(lines)
        while is_moving:
            is_moving = False
            for guard in sorted(due, key=places.__getitem__):
                is_moving |= self._evict_allowed(lines[guard], guard, store)
            store.budgets.publish()
            simulation.settle()
            # A budget gives the same answer until one of its pods changes.
            due = {guard for account in store.budgets.recounted() for guard in guards_of[account]}
        missing = _first_missing(world, store) if any(lines.values()) else {}
        blocked = [each for guard, pods in lines.items() for each in _blocked(pods, guard.budgets, missing, world)]
        undrained = {each.node for each in blocked}
        for pod in self._to_drain:
            if not pod.node and pod.key in store.evicted:
                self._casualties.note_successor(pod.key)
        harmed = [*self._casualties.all(), *simulation.controllers.harmed]
        return Disruption(sorted(self._drained - undrained), sorted(self._lost), blocked, harmed, sorted(undrained))

    def _evict_allowed(self, pods: deque[PodRecord], guard: "_Guard", store: Store) -> bool:
        """From the front of the line. Returns whether any went."""
        has_moved = False
        while pods and (not pods[0].node or guard.lets_one_go(store.budgets)):
            # One that has no node was preempted or deleted in the meantime.
            if (pod := pods.popleft()).node:
                self._casualties.note(pod)
                store.evict(pod.key)
                has_moved = True
        return has_moved


def lose(
    nodes: Collection[str], pods: Sequence[PodRecord], world: World, simulation: Simulation, casualties: Casualties
) -> None:
    """`pods` are those on the nodes that could leave."""
    store = simulation.store
    store.lose(nodes)
    for pod in pods:
        source = world.pods[pod.key]
        if casualties.has_controller(source) and tolerates_loss(source):
            casualties.note_stuck(pod)
        else:
            casualties.note(pod)
            store.evict(pod.key)
    if nodes:
        simulation.controllers.answer_evictions()
        store.budgets.publish()


def _pods_on(world: World, nodes: Collection[str]) -> list[PodRecord]:
    """In the input's order."""
    return [
        pod
        for pod in world.engine.pods.values()
        if pod.node in nodes and not pod.is_terminating and not pod.stays_with_its_node
    ]


class _Guard(NamedTuple):
    """All that the eviction API's answer depends on, of the pod."""

    budgets: tuple[Account, ...]
    is_healthy: bool

    def lets_one_go(self, budgets: Budgets) -> bool:
        if len(self.budgets) != 1:
            return not self.budgets
        status, policy = budgets.status(self.budgets[0]), self.budgets[0].budget.spec.unhealthy_pod_eviction_policy
        if not self.is_healthy and (policy == "AlwaysAllow" or status.current_healthy >= status.desired_healthy > 0):
            return True
        return status.disruptions_allowed > 0


def _guard_of(pod: PodRecord, world: World, store: Store) -> _Guard:
    is_pending = world.pods[pod.key].status.phase == "Pending" or pod.key in world.stuck
    budgets = () if is_pending else tuple(store.budgets.covering(pod.key))
    return _Guard(budgets, all(pod.key in each.healthy for each in budgets))


def _first_missing(world: World, store: Store) -> dict[Account, str]:
    """For each budget, the key of the first of its pods that was evicted and is not ready again."""
    missing: dict[Account, str] = {}
    for key in sorted(store.evicted):
        for account in store.budgets.selecting(world.pods[key]):
            if key not in account.healthy:
                missing.setdefault(account, key)
    return missing


def _blocked(
    pods: Collection[PodRecord], budgets: Sequence[Account], missing: Mapping[Account, str], world: World
) -> Iterator[Casualty]:
    if not pods:
        return
    names = " and ".join(each.key for each in budgets)
    if len(budgets) > 1:
        why = f"the budgets {names} all select it, and the eviction API refuses a pod that has more than one"
    elif gone := missing.get(budgets[0]):
        fate = "finds no node" if gone in world.engine.pods and not world.node_of(gone) else "is not replaced"
        why = f"the budget {names} allows no more disruptions, because {gone} {fate}"
    else:
        why = f"the budget {names} allows no disruption"
    yield from (Casualty(pod.namespace, pod.name, pod.node, "budget", why) for pod in pods if pod.node)


def named_nodes(flag: str, text: str, nodes: dict[str, Node]) -> list[str]:
    """By a name or a label selector. Raises InputError if there is none."""
    if not text.strip():
        raise InputError(f"{flag} is empty: give a node's name or a label selector")
    if not nodes:
        raise InputError(f"{flag} {text}: the input holds no Node")
    name = text.removeprefix("node/")
    if name in nodes:
        return [name]
    if all(each in nodes for each in name.split(",")):
        raise InputError(f"{flag} {text}: give one node at a time, and repeat {flag}")
    try:
        selector = parse_selector(text)
    except ValueError as error:
        raise InputError(f"{flag} {text}: neither a node's name nor a label selector: {error}") from None
    if found := [name for name, node in nodes.items() if selector.matches(node.metadata.labels)]:
        return found
    if len(selector) == 1 and next(iter(selector)).operator == "Exists":
        raise InputError(f"{flag} {text}: no node has that name or label{did_you_mean(name, nodes)}")
    keys = {key for node in nodes.values() for key in node.metadata.labels}
    unknown = next((each.key for each in sorted(selector) if each.key not in keys), None)
    hint = did_you_mean(unknown, keys) if unknown else ""
    raise InputError(f"{flag} {text}: no node has such labels{hint}")
