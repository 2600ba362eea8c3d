"""The input, indexed by kind, name, owner and label."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Generic, TypeVar, cast

from moorage.api.controllers import implied_owner
from moorage.api.kinds import group_of
from moorage.api.meta import Object, OwnerReference
from moorage.api.pod import Pod
from moorage.api.selectors import Selector
from moorage.workloads.changes import History

T = TypeVar("T", bound=Object)
Identity = tuple[str, str, str, str]  # apiVersion, kind, namespace, name


class LabelIndex(Generic[T]):
    """Finds the objects that a selector matches without visiting the others."""

    def __init__(self, objects: Iterable[T]) -> None:
        self._by_namespace: dict[str, list[T]] = defaultdict(list)
        self._by_label: dict[tuple[str, str, str | None], list[T]] = defaultdict(list)
        for each in objects:
            namespace = each.metadata.namespace
            self._by_namespace[namespace].append(each)
            for key, value in each.metadata.labels.items():
                self._by_label[namespace, key, value].append(each)
                self._by_label[namespace, key, None].append(each)

    def select(self, namespace: str, selector: Selector) -> list[T]:
        if not (everything := self._by_namespace[namespace]):
            return []
        choices = [[everything]]
        for key, operator, values in sorted(selector, key=str):
            if operator == "In":
                choices.append([self._by_label[namespace, key, value] for value in sorted(values)])
            elif operator == "Exists":
                choices.append([self._by_label[namespace, key, None]])
        narrowest = min(choices, key=lambda groups: sum(map(len, groups)))
        return [each for group in narrowest for each in group if selector.matches(each.metadata.labels)]


class Inventory:
    """Each index is built on first use, so an input of bare pods pays for none."""

    def __init__(self, objects: Sequence[Object], history: History | None = None) -> None:
        self.history = history
        self._by_kind: dict[type[Object], list[Object]] = defaultdict(list)
        for each in objects:
            self._by_kind[type(each)].append(each)
        self._by_name: dict[type[Object], dict[tuple[str, str], Object]] = {}
        self._claimable: dict[type[Object], tuple[dict[Identity, list[Object]], LabelIndex[Object]]] = {}
        self._adopters: dict[Identity, Object] = {}
        self._generated_names: set[tuple[str, str]] = set()
        self._newest: dict[str, dict[str | None, list[Pod]]] = {}

    def over(self, objects: Sequence[Object]) -> "Inventory":
        """With these in place of the given ones."""
        return Inventory(objects, self.history)

    def given(self, kind: type[T]) -> list[T]:
        """Those on which admission and the controllers are to act. Only in an `Excerpt` are there others."""
        return cast("list[T]", self._by_kind.get(kind, []))

    def all(self, kind: type[T]) -> list[T]:
        return self.given(kind)

    @property
    def types(self) -> Iterable[type[Object]]:
        return self._by_kind.keys()

    def find(self, kind: type[T], namespace: str, name: str) -> T | None:
        if kind not in self._by_name:
            self._by_name[kind] = {(each.metadata.namespace, each.metadata.name): each for each in self.given(kind)}
        return cast("T | None", self._by_name[kind].get((namespace, name)))

    def labelled(self, namespace: str, key: str, value: str) -> list[Pod]:
        return self.selected(namespace, Selector.of_labels({key: value}))

    def selected(self, namespace: str, selector: Selector) -> list[Pod]:
        return self._pods.select(namespace, selector)

    def pod_names(self, namespace: str, prefix: str) -> Iterator[str]:
        """Unused names. The letter in the suffix keeps them clear of every StatefulSet's."""
        for number in count():
            name = f"{prefix}-p{number}"
            if (namespace, name) not in self._generated_names and self.find(Pod, namespace, name) is None:
                self._generated_names.add((namespace, name))
                yield name

    def claim(self, owner: Object, kind: type[T], selector: Selector) -> list[T]:
        """What `owner` controls, and the orphans that it selects. An orphan goes to the first who asks."""
        claimed = list(self.owned_by(owner, kind))
        for orphan in self._orphans(kind, owner.metadata.namespace, selector):
            above = implied_owner(orphan)
            may_adopt = above is None or (above.api_version, above.kind) == (owner.api_version, owner.kind)
            if may_adopt and self._adopters.setdefault(identity(orphan), owner) is owner:
                claimed.append(orphan)
        return claimed

    def owned_by(self, owner: Object, kind: type[T]) -> list[T]:
        """What names it as its controller."""
        dependents, _ = self._claimable.get(kind) or self._index(kind)
        return cast("list[T]", dependents.get(identity(owner), []))

    def owner_of(self, dependent: Object) -> Object | None:
        """The object in the input that controls `dependent`, or has adopted it."""
        return self._referenced_owner(dependent) or self._adopters.get(identity(dependent))

    def is_owned_by(self, pod: Pod, workload: Object) -> bool:
        """Directly or not. Labels cannot tell: a canary's pods often match the selector of its release too."""
        return any(identity(each) == identity(workload) for each in self.lineage(pod))

    def lineage(self, pod: Pod) -> list[Object]:
        """The pod, its owner, and so on."""
        chain: list[Object] = [pod]
        while (owner := self.owner_of(chain[-1])) is not None and not any(owner is each for each in chain):
            chain.append(owner)
        return chain

    def workload_of(self, pod: Pod) -> str | None:
        """`Kind/name` of the pod's topmost owner, whether or not that is in the input."""
        if pod.metadata.controller is None:
            return None
        top = self.lineage(pod)[-1]
        reference = top.metadata.controller
        if reference is None:
            return f"{top.kind}/{top.metadata.name}"
        above = implied_owner(top)
        reference = above if above and above.name else reference
        return f"{reference.kind}/{reference.name}"

    def newest_siblings(self, pod: Pod) -> list[Pod]:
        """As `newest`, of the stored pods of its workload."""
        namespace = pod.metadata.namespace
        if namespace not in self._stored:
            return []
        if namespace not in self._newest:
            by_workload = self._newest[namespace] = {}
            for each in newest(self._stored[namespace]):
                by_workload.setdefault(self.workload_of(each), []).append(each)
            by_workload.pop(None, None)
        return self._newest[namespace].get(self.workload_of(pod), [])

    def newest_with(self, namespace: str, containers: Container[str]) -> list[Pod]:
        """As `newest`, of the stored pods that have any of these containers."""
        pods = self._stored.get(namespace, ())
        return newest(
            pod for pod in pods for each in pod.spec.containers + pod.spec.init_containers if each.name in containers
        )

    @cached_property
    def _stored(self) -> dict[str, list[Pod]]:
        found: dict[str, list[Pod]] = defaultdict(list)
        for pod in self.given(Pod):
            if (meta := pod.metadata).uid:
                found[meta.namespace].append(pod)
        return found

    def _orphans(self, kind: type[T], namespace: str, selector: Selector) -> list[T]:
        _, orphans = self._claimable.get(kind) or self._index(kind)
        return cast("list[T]", orphans.select(namespace, selector))

    def _referenced_owner(self, dependent: Object) -> Object | None:
        reference, namespace = dependent.metadata.controller, dependent.metadata.namespace
        if reference is None:
            return None
        owner = self._find_referenced(reference, namespace)
        if owner is None:
            above = implied_owner(dependent)
            return self._find_referenced(above, namespace) if above else None
        # Another uid means an earlier object of the same name.
        return owner if owner.is_new or reference.uid in ("", owner.metadata.uid) else None

    def _find_referenced(self, reference: OwnerReference, namespace: str) -> Object | None:
        if (named := (reference.api_version, reference.kind)) not in self._kinds:
            self._kinds[named] = self._kind_named(reference)
        kind = self._kinds[named]
        return self.find(kind, namespace, reference.name) if kind else None

    @cached_property
    def _pods(self) -> LabelIndex[Pod]:
        return LabelIndex(self.given(Pod))

    @cached_property
    def _kinds(self) -> dict[tuple[str, str], type[Object] | None]:
        return {(kind.api_version, kind.kind): kind for kind in self.types}

    def _kind_named(self, reference: OwnerReference) -> type[Object] | None:
        """For a reference with another version of the group, or none."""
        for kind in self.types:
            if kind.kind == reference.kind and (
                not reference.api_version or group_of(reference.api_version) == group_of(kind.api_version)
            ):
                return kind
        return None

    def _index(self, kind: type[Object]) -> tuple[dict[Identity, list[Object]], LabelIndex[Object]]:
        """The objects of a kind by their owners, and its orphans."""
        dependents: dict[Identity, list[Object]] = defaultdict(list)
        for each in self.given(kind):
            if (owner := self._referenced_owner(each)) is not None:
                dependents[identity(owner)].append(each)
        self._claimable[kind] = dependents, LabelIndex(filter(self._is_orphan, self.given(kind)))
        return self._claimable[kind]

    def _is_orphan(self, dependent: Object) -> bool:
        """It has no controller, or an absent one whose name does not tell the workload above it."""
        reference = dependent.metadata.controller
        if reference is None:
            return True
        above, named = implied_owner(dependent), OwnerReference(kind=reference.kind, name=reference.name)
        return bool(above and not above.name and not self._find_referenced(named, dependent.metadata.namespace))


def newest(pods: Iterable[Pod]) -> list[Pod]:
    """One for each controller and number of containers, since a group's leader and its workers may differ.

    The newest of all comes first.
    """
    found: dict[Hashable, Pod] = {}
    for pod in pods:
        key = pod.metadata.controller or pod.metadata.name, len(pod.spec.containers)
        if key not in found or _age(pod) < _age(found[key]):
            found[key] = pod
    return sorted(found.values(), key=_age)


def _age(pod: Pod) -> float:
    created = pod.metadata.creation_timestamp
    return -created.timestamp() if created else 0


def controller_reference(owner: Object) -> tuple[OwnerReference]:
    return (OwnerReference(owner.api_version, owner.kind, owner.metadata.name, owner.metadata.uid, controller=True),)


def identity(obj: Object) -> Identity:
    return obj.api_version, obj.kind, obj.metadata.namespace, obj.metadata.name
