"""One cluster's nodes, pods and gangs, as the page wants them."""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping

from moorage.api.findings import Finding
from moorage.api.held_room import split_held_room
from moorage.api.meta import find_condition
from moorage.api.pod import Pod
from moorage.engine.engine import Engine
from moorage.engine.units import Stage
from moorage.gangs.status import status_of
from moorage.planning.free_devices import counts_by_driver
from moorage.planning.network import accelerators, closure_of, in_display_units, open_nodes, supply_of
from moorage.report.findings import verdict
from moorage.report.page.model import (
    Check,
    DrawnCluster,
    DrawnDevice,
    DrawnGang,
    DrawnKind,
    DrawnLevel,
    DrawnNode,
    Figure,
    NodeState,
    Picture,
    Waiting,
)
from moorage.state.arrays import Numbers
from moorage.state.cluster import Cluster
from moorage.state.pods import Gang, PodRecord

_ABSENT = ("lost", "addable")


def drawn(cluster: Cluster, new: Collection[str] = (), states: Mapping[str, NodeState] = {}) -> DrawnCluster:
    """`new` has the keys of the pods that a plan placed."""
    drawing = Drawing(cluster, new, states)
    for _ in drawing.steps():
        pass
    return drawing.result


def by_reason(pods: Iterable[tuple[str, str]]) -> list[Waiting]:
    """From pods' keys with their reasons. The commonest reason comes first."""
    groups: dict[str, list[str]] = {}
    for key, reason in pods:
        groups.setdefault(reason, []).append(key)
    return sorted((Waiting(*each) for each in groups.items()), key=lambda each: -len(each.pods))


def header(picture: Picture, nodes: int, pending: int, *between: Figure) -> list[Figure]:
    """Only the count of pods is the picture's own; no result has it."""
    pods = sum(len(node.pods) for each in picture.clusters for node in each.nodes if node.state not in _ABSENT)
    return [counted(nodes, "node"), counted(pods, "pod"), *between, Figure(pending, "pending", is_bad=pending > 0)]


def check_of(findings: list[Finding]) -> Check:
    return Check(f"The check {verdict(findings)}", sorted(findings, key=lambda each: each.accepted))


def counted(count: int, noun: str) -> Figure:
    return Figure(count, noun if count == 1 else f"{noun}s")


def unless_zero(counts: Mapping[str, int], *, is_bad: bool = False) -> list[Figure]:
    return [Figure(count, label, is_bad) for label, count in counts.items() if count]


class Drawing:
    """Notes at once what is where. The slow part comes in `steps`, between which the cluster may change."""

    def __init__(self, cluster: Cluster, new: Collection[str] = (), states: Mapping[str, NodeState] = {}) -> None:
        self._cluster, self._new, self._states = cluster, new, states
        self._nodes = [(node, tuple(cluster.pods_on(node.name))) for node in cluster.nodes.records]
        self._gangs = list(cluster.gangs.by_key.values())
        self._held = {node for node, pods in cluster.holds.items() if any(pod.gang for pod in pods)}
        self._texts: dict[str, int] = {}
        self._kinds: dict[object, int] = {}
        self.result = result = DrawnCluster()
        count = len(cluster.nodes)
        for level in reversed(cluster.topology.levels[1:-1] if count else []):
            if size := level.domains.size:
                titles = [level.title(each) for each in range(size)]
                result.levels.append(DrawnLevel(level.noun, titles, level.domains.ids.tolist()))
        result.devices = accelerators(cluster)
        for name in dict.fromkeys(["cpu", "memory", *result.devices, *sorted(cluster.resources.columns)]):
            if (supply := supply_of(cluster, name)).allocatable.any():
                result.requested[name] = _amounts(name, supply.requested)
                result.allocatable[name] = _amounts(name, supply.allocatable)
                result.free[name] = _amounts(name, supply.free)
        for driver, counts in counts_by_driver(cluster).items():
            result.devices.append(driver)
            result.requested[driver] = _amounts(driver, counts.held)
            result.allocatable[driver] = _amounts(driver, counts.listed)
            result.free[driver] = _amounts(driver, counts.free * open_nodes(cluster))

    def steps(self) -> Iterator[None]:
        result = self.result
        for node, pods in self._nodes:
            closure = closure_of(node)
            state = self._states.get(node.name) or closure or ("held" if node.name in self._held else "")
            is_room = not closure and state not in _ABSENT
            labels = [self._text(f"{key}={value}") for key, value in node.labels.items()]
            taints = [self._text(str(taint)) for taint in node.taints]
            seated = [(pod.name, self._kind(pod), int(pod.key in self._new)) for pod in pods if not pod.is_expected]
            result.nodes.append(DrawnNode(node.name, state, labels, taints, seated, is_room, self._devices(node.name)))
            yield
        result.texts = list(self._texts)
        for gang in self._gangs:
            if gang.seats:
                result.gangs.append(self._gang(gang))
            yield

    def _devices(self, node: str) -> list[DrawnDevice]:
        cluster = self._cluster
        if cluster.devices is None or (row := cluster.nodes.row_of.get(node)) is None:
            return []
        from moorage.report.page.devices import drawn_devices

        return list(drawn_devices(cluster.devices, row, list(cluster.pods_on(node)), self._text))

    def _text(self, text: str) -> int:
        return self._texts.setdefault(text, len(self._texts))

    def _kind(self, pod: PodRecord) -> int:
        key = pod.namespace, pod.owner, pod.priority, id(pod.traits)
        if key not in self._kinds:
            self._kinds[key] = len(self._kinds)
            requests = {name: in_display_units(name, each) for name, each in pod.traits.demand.requests.items()}
            self.result.kinds.append(DrawnKind(pod.namespace, "/".join(pod.owner or ()), pod.priority, requests))
        return self._kinds[key]

    def _gang(self, gang: Gang) -> DrawnGang:
        status = status_of(self._cluster, gang)
        notes = [each for each in (status.message, status.violation and f"It {status.violation}.") if each]
        nodes = sorted({pod.node for pod in gang.placed} | {pod.held_on for pod in gang.seats if pod.held_on})
        name, where = f"{gang.key.namespace}/{gang.key.name}", (status.tier, status.domain, status.level)
        return DrawnGang(name, status.is_whole, status.placed, status.pending, *where, notes, nodes)


def _amounts(resource: str, column: Numbers) -> list[float]:
    amounts: list[float] = (column / 1000).tolist() if resource == "cpu" else list(map(int, column.tolist()))
    return amounts


def draw_running(engine: Engine, picture: Picture) -> Iterator[None]:
    """Fills the picture in short steps, between which the engine may go on."""
    drawing, units = Drawing(engine.cluster), list(engine.units.items())
    unplaced = (pod.source for pod in engine.pods.values() if not pod.node and pod.source and not pod.is_expected)
    others = sum(pod.spec.scheduler_name not in engine.profiles for pod in unplaced)
    yield from drawing.steps()
    waiting = []
    for key, unit in units:
        pod = engine.pods.get(key)
        if pod and pod.source and not pod.node and not pod.is_expected:
            waiting.append((key, (unit.stage is Stage.GATED and unit.gate) or recorded_reason(pod.source)))
        yield
    yield from draw_queues(engine, picture)
    picture.clusters, picture.pending = [drawing.result], by_reason(waiting)
    picture.figures = header(picture, len(drawing.result.nodes), len(waiting))
    picture.scope = (
        f"Pods on nodes are those of every scheduler. Pending are only those for {' or '.join(engine.profiles)}"
        + (f", and not the {others:,} for other schedulers." if others else ".")
    )


def draw_queues(engine: Engine, picture: Picture) -> Generator[None, None, None]:
    if engine.cluster.queues:
        from moorage.report.page.queues import drawn_queues

        for queue in drawn_queues(engine):
            picture.queues.append(queue)
            yield


def recorded_reason(pod: Pod) -> str:
    """What its scheduler wrote in its status, which a standby knows as well as the leader."""
    condition = find_condition(pod.status.conditions, "PodScheduled")
    return (condition and split_held_room(condition.message)[0]) or "It has not been tried yet."
