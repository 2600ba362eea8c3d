"""A cluster's stored objects, indexed as they change, and an inventory that acts on only a few of them."""

from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar, cast

from moorage.api.controllers import implied_owner
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.selectors import Selector
from moorage.workloads.admission.additions import container_names
from moorage.workloads.admission.injection import SIDECARS
from moorage.workloads.changes import History
from moorage.workloads.inventory import Inventory, T, identity, newest

Key = tuple[type[Object], str, str]
"""The type, the namespace and the name."""
Heading = TypeVar("Heading")


def key_of(source: Object) -> Key:
    return type(source), source.metadata.namespace, source.metadata.name


def in_order(objects: Iterable[T]) -> list[T]:
    """As a dump lists them, so that nothing depends on the order in which they arrived."""
    return sorted(objects, key=lambda each: (each.kind, each.metadata.namespace, each.metadata.name))


class _Index(dict[Heading, dict[Key, Object]], Generic[Heading]):
    """No heading outlasts its last object."""

    def file(self, heading: Heading, key: Key, source: Object | None) -> None:
        if source is not None:
            self.setdefault(heading, {})[key] = source
        elif (filed := self.get(heading)) is not None:
            filed.pop(key, None)
            if not filed:
                del self[heading]

    def under(self, heading: Heading) -> Collection[Object]:
        return self[heading].values() if heading in self else ()


class Catalogue:
    def __init__(self) -> None:
        self.by_type = _Index[type[Object]]()
        self._by_namespace = _Index[tuple[type[Object], str]]()
        self._by_label = _Index[tuple[type[Object], str, str, str]]()
        self._by_owner = _Index[tuple[str, str, str]]()
        self._broods: dict[str, _Index[Hashable]] = {}
        """By namespace, the pods that have a sidecar, grouped by controller and containers."""
        self._newest: dict[tuple[str, Hashable], Pod] = {}

    def get(self, key: Key) -> Object | None:
        filed = self.by_type.get(key[0])
        return filed.get(key) if filed else None

    def put(self, key: Key, source: Object | None) -> Object | None:
        """None removes it. Returns what it replaces."""
        if (before := self.get(key)) is not None:
            self._file(key, before, None)
        if source is not None:
            self._file(key, source, source)
        return before

    def in_namespace(self, namespace: str) -> Iterator[Object]:
        return (each for kind in self.by_type for each in self._by_namespace.under((kind, namespace)))

    def selected(self, kind: type[Object], namespace: str, selector: Selector) -> list[Object]:
        choices = [[self._by_namespace.under((kind, namespace))]]
        for label, operator, values in selector:
            if operator == "In":
                choices.append([self._by_label.under((kind, namespace, label, value)) for value in values])
        narrowest = min(choices, key=lambda groups: sum(map(len, groups)))
        return [each for group in narrowest for each in group if selector.matches(each.metadata.labels)]

    def dependents(self, namespace: str, kind: str, name: str) -> Collection[Object]:
        """Those that name it as their controller, or whose controller is named after it."""
        return self._by_owner.under((namespace, kind, name))

    def newest_with_sidecars(self, namespace: str) -> Iterator[Pod]:
        for brood, pods in self._broods.get(namespace, {}).items():
            if (namespace, brood) not in self._newest:
                self._newest[namespace, brood] = newest(cast("list[Pod]", in_order(pods.values())))[0]
            yield self._newest[namespace, brood]

    def _file(self, key: Key, described: Object, source: Object | None) -> None:
        kind, meta, namespace = key[0], described.metadata, key[1]
        self.by_type.file(kind, key, source)
        if not kind.namespaced:
            return
        self._by_namespace.file((kind, namespace), key, source)
        for label, value in meta.labels.items():
            self._by_label.file((kind, namespace, label, value), key, source)
        for owner in filter(None, (meta.controller, implied_owner(described))):
            self._by_owner.file((namespace, owner.kind, owner.name), key, source)
        if isinstance(described, Pod) and not SIDECARS.keys().isdisjoint(names := container_names(described.spec)):
            brood = meta.controller or meta.name, len(described.spec.containers), frozenset(names)
            self._broods.setdefault(namespace, _Index()).file(brood, key, source)
            self._newest.pop((namespace, brood), None)
            if not self._broods[namespace]:
                del self._broods[namespace]


class Excerpt(Inventory):
    """The given objects, laid over a catalogue. Only `all` visits more of that than it is asked about."""

    def __init__(self, objects: Sequence[Object], history: History | None, catalogue: Catalogue) -> None:
        super().__init__(objects, history)
        self._catalogue = catalogue
        self._own = Catalogue()
        """Those of the given objects that are not as stored."""
        for each in objects:
            if catalogue.get(key := key_of(each)) is not each:
                self._own.put(key, each)

    def over(self, objects: Sequence[Object]) -> "Excerpt":
        return Excerpt(objects, self.history, self._catalogue)

    @property
    def types(self) -> Iterable[type[Object]]:
        return dict.fromkeys((*self._catalogue.by_type, *self._own.by_type))

    def in_adoptions(self, workloads: Iterable[Object]) -> list[Object]:
        """Those that have claimed an orphan, or been claimed as one."""
        adopters = set(map(key_of, self._adopters.values()))
        return [each for each in workloads if key_of(each) in adopters or identity(each) in self._adopters]

    def all(self, kind: type[T]) -> list[T]:
        return self._merged(kind, self._catalogue.by_type.under(kind), self._own.by_type.under(kind))

    def find(self, kind: type[T], namespace: str, name: str) -> T | None:
        return cast("T | None", self._own.get(key := (kind, namespace, name)) or self._catalogue.get(key))

    def selected(self, namespace: str, selector: Selector) -> list[Pod]:
        return self._selected(Pod, namespace, selector)

    def owned_by(self, owner: Object, kind: type[T]) -> list[T]:
        named = owner.metadata.namespace, owner.kind, owner.metadata.name
        candidates = self._merged(kind, self._catalogue.dependents(*named), self._own.dependents(*named))
        return [each for each in candidates if (up := self._referenced_owner(each)) and key_of(up) == key_of(owner)]

    def newest_siblings(self, pod: Pod) -> list[Pod]:
        namespace, workload = pod.metadata.namespace, self.workload_of(pod) or ""
        kind, _, name = workload.partition("/")
        owners, found = [(kind, name), *((each[1], each[3]) for each in self._adopters)], dict[Key, Object]()
        while owners:
            for each in self._catalogue.dependents(namespace, *owners.pop()):
                if (key := key_of(each)) not in found:
                    found[key] = each
                    owners.append((each.kind, each.metadata.name))
        pods = in_order(each for each in found.values() if isinstance(each, Pod))
        return [each for each in newest(pods) if self.workload_of(each) == workload]

    def newest_with(self, namespace: str, containers: Container[str]) -> list[Pod]:
        """Only for sidecars."""
        pods = self._catalogue.newest_with_sidecars(namespace)
        return newest(in_order(pod for pod in pods if any(name in containers for name in container_names(pod.spec))))

    def _orphans(self, kind: type[T], namespace: str, selector: Selector) -> list[T]:
        return list(filter(self._is_orphan, self._selected(kind, namespace, selector)))

    def _selected(self, kind: type[T], namespace: str, selector: Selector) -> list[T]:
        return self._merged(kind, *(each.selected(kind, namespace, selector) for each in (self._catalogue, self._own)))

    def _merged(self, kind: type[T], stored: Iterable[Object], own: Iterable[Object]) -> list[T]:
        if replaced := self._own.by_type.get(kind):
            stored = (each for each in stored if key_of(each) not in replaced)
        return cast("list[T]", in_order(each for each in (*stored, *own) if type(each) is kind))
