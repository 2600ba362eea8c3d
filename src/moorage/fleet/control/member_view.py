"""What has been seen of one member."""

from collections.abc import Callable, Iterator
from functools import partial

from moorage.api.autoscalers import AutoscalerSpec
from moorage.api.documents import Body, Document, Ref, ref_of
from moorage.api.kinds import group_of
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.selectors import Selector
from moorage.api.taught import Taught
from moorage.fleet.control.copies import Copy
from moorage.fleet.control.events import Kind
from moorage.fleet.control.taught import TaughtCopy
from moorage.fleet.decide.engine import MemberEngine
from moorage.fleet.decide.nodes import NodeTally
from moorage.fleet.decide.sites import site_from_nodes
from moorage.fleet.formats.model import Site
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import kind_of, room_types

AUTOSCALER = Kind("autoscaling/v2", "HorizontalPodAutoscaler")
NewEngine = Callable[[], MemberEngine]
_REST_SECONDS = 2


class MemberView:
    """A member's watched objects. Only for a kind in `served` does a missing object mean that there is none."""

    def __init__(self, name: str, new_engine: NewEngine) -> None:
        self._name, self._room_types = name, frozenset(room_types())
        self._new_engine, self._next_rest = new_engine, 0.0
        self.changes = 0
        """Grows whenever its room may have changed."""
        self._site: Site | None = None
        self.reset()

    def reset(self) -> None:
        self.served: dict[tuple[str, str], bool] = {}
        """For each kind that has been listed, whether the member has it."""
        self.objects: dict[Ref, Object] = {}
        self.engine = self._new_engine()
        self.nodes = NodeTally()
        self._copies: dict[Ref, Copy] = {}
        self._taught: dict[str, set[Ref]] = {}
        """By namespace, the copies whose pods speak for them."""
        self._autoscalers: dict[str, dict[str, AutoscalerSpec]] = {}
        self._waiting: dict[str, dict[str, float]] = {}
        """By namespace and name, since when each pod has been without a node."""
        self._nodes_changed = True

    def see(self, source: Object, body: Body | None, now: float) -> Ref:
        ref = ref_of(source)
        if isinstance(source, Node):
            self.nodes.see(source)
            before = self.objects.get(ref)
            self._nodes_changed |= before is None or before.metadata.labels != source.metadata.labels
        elif isinstance(source, Pod) and not source.spec.node_name and not source.spec.scheduling_gates:
            self._waiting.setdefault(ref.namespace, {}).setdefault(ref.name, now)
        elif isinstance(source, Pod):
            _discard(self._waiting, ref)
        elif body and ref[:2] == AUTOSCALER.key:
            self._autoscalers.setdefault(ref.namespace, {})[ref.name] = Document(body).read("spec", AutoscalerSpec)
        self.objects[ref] = source
        self._feed(source, present=True)
        if body and isinstance(source, Taught) and not source.derived.unmet:
            self._copies[ref] = TaughtCopy(body, source, partial(self._pods_matching, ref.namespace))
            self._taught.setdefault(ref.namespace, set()).add(ref)
        elif body:
            self._copies[ref] = Copy(body)
        else:
            self._copies.pop(ref, None)
        return ref

    def forget(self, source: Object) -> Ref:
        ref = ref_of(source)
        self.objects.pop(ref, None)
        self._copies.pop(ref, None)
        self._feed(source, present=False)
        self._nodes_changed |= isinstance(source, Node)
        if isinstance(source, Node):
            self.nodes.forget(source)
        elif isinstance(source, Pod):
            _discard(self._waiting, ref)
        elif ref[:2] == AUTOSCALER.key:
            _discard(self._autoscalers, ref)
        elif ref in (held := self._taught.get(ref.namespace, set())):
            held.remove(ref)
            if not held:
                del self._taught[ref.namespace]
        return ref

    def rest(self, now: float) -> None:
        """Now and then, so that no decision finds much to catch up with."""
        if now >= self._next_rest:
            self._next_rest = now + _REST_SECONDS
            self.engine.rest()

    def site(self, *, is_listed: bool) -> Site:
        """What its nodes say of it, or said when they were last all known."""
        if is_listed and self._nodes_changed:
            nodes = [each for each in self.engine.catalogue.by_type.under(Node) if isinstance(each, Node)]
            self._site, self._nodes_changed = site_from_nodes(self._name, nodes), False
        return self._site or Site(self._name)

    def room_objects(self) -> dict[Ref, Object]:
        return {ref: each for ref, each in self.objects.items() if self._takes_room(each)}

    def copy(self, ref: Ref) -> Copy | None:
        """Whoever's it is."""
        if ref in self._copies or (source := self.objects.get(ref)) is None:
            return self._copies.get(ref)
        meta = {"namespace": ref.namespace, "name": ref.name, "uid": source.metadata.uid}
        kind = kind_of(source)
        return Copy(
            {
                "apiVersion": source.api_version,
                "kind": source.kind,
                "metadata": meta | {"resourceVersion": source.metadata.resource_version},
                "spec": {kind.count_field: kind.count(source)} if kind.count_field else {},
            }
        )

    def is_autoscaled(self, ref: Ref) -> bool:
        return any(each.scales(ref) for each in self._autoscalers.get(ref.namespace, {}).values())

    def may_speak_for_a_copy(self, ref: Ref) -> bool:
        return ref.namespace in self._taught and ref[:2] == ("", "Pod")

    def is_newly_waiting(self, ref: Ref, now: float) -> bool:
        return ref[:2] == ("", "Pod") and self._waiting.get(ref.namespace, {}).get(ref.name) == now

    def waiting_since(self, ref: Ref) -> Iterator[float]:
        """For each replica of the workload that has a pod without a node."""
        source, groups = self.objects.get(ref), dict[str, float]()
        selector = kind_of(source).selector(source) if source else None
        for name, since in self._waiting.get(ref.namespace, {}).items() if selector else ():
            pod = self.objects[Ref("", "Pod", ref.namespace, name)]
            assert isinstance(pod, Pod)
            if source and selector and selector.matches(pod.metadata.labels) and self._owns(source, pod):
                groups.setdefault(kind_of(source).replica_of(pod), since)
        return iter(groups.values())

    def _feed(self, source: Object, *, present: bool) -> None:
        if self._takes_room(source):
            self.changes += 1
            self.engine.observe(source, present=present)

    def _takes_room(self, source: Object) -> bool:
        return type(source) in self._room_types or isinstance(source, Taught)

    def _pods_matching(self, namespace: str, selector: Selector) -> Iterator[Pod]:
        return (each for each in self.engine.catalogue.selected(Pod, namespace, selector) if isinstance(each, Pod))

    def _owns(self, workload: Object, pod: Pod) -> bool:
        if (owner := pod.metadata.controller) is None:
            return True  # Its controller is about to adopt it.
        between = self.objects.get(Ref(group_of(owner.api_version), owner.kind, pod.metadata.namespace, owner.name))
        return kind_of(workload).owns(workload, pod, Inventory([workload, between] if between else [workload]))


def _discard(by_namespace: "dict[str, dict[str, float]] | dict[str, dict[str, AutoscalerSpec]]", ref: Ref) -> None:
    if (names := by_namespace.get(ref.namespace)) is not None:
        names.pop(ref.name, None)
        if not names:
            del by_namespace[ref.namespace]
