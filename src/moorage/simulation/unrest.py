"""Which of a cluster's stored objects its controllers and its scheduler have yet to deal with."""

from collections.abc import Iterable, Iterator, Sequence

from moorage.api.controllers import implied_owner
from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.policy import ResourceQuota
from moorage.api.storage import PersistentVolume, PersistentVolumeClaim
from moorage.state.selector_index import SelectorIndex
from moorage.workloads.catalogue import Catalogue, Excerpt, Key, in_order, key_of
from moorage.workloads.changes import History
from moorage.workloads.kinds import NO_WORKLOAD, kind_of
from moorage.workloads.preparation import restless


class Unrest:
    """Preparing its `excerpt` makes and binds the same as preparing the whole catalogue would.

    A change stirs the workloads that it may concern, and they are in every excerpt until `sift` finds them at rest.
    """

    def __init__(self, catalogue: Catalogue, history: History | None) -> None:
        self._catalogue, self._history = catalogue, history
        self._workloads: dict[tuple[str, str, str], dict[Key, None]] = {}
        """By what an owner's reference says: the namespace, the kind and the name."""
        self._selectors: SelectorIndex[Key] = SelectorIndex()
        self._borrowers: set[Key] = set()
        self._per_node: set[Key] = set()
        self._stirred: set[Key] = set()
        self._restless: set[Key] = set()
        self._unfinished: set[Key] = set()
        """Objects other than workloads."""

    def note(self, key: Key, before: Object | None, after: Object | None) -> None:
        """The catalogue has taken in this change."""
        if after is not None and _is_unfinished(after):
            self._unfinished.add(key)
        else:
            self._unfinished.discard(key)
        if key[0] is Node:
            if not (isinstance(before, Node) and isinstance(after, Node) and _suit_alike(before, after)):
                self._stirred |= self._per_node
        elif key[0] is Pod or self._enrol(key, after):
            for each in filter(None, (before, after)):
                self._stirred.update(self._above(each), self._selectors.candidates(key[1], each.metadata.labels))

    def sift(self) -> None:
        if not self._stirred:
            return
        workloads = in_order(self._families(self._stirred).values())
        excerpt = Excerpt(workloads, self._history, self._catalogue)
        try:
            # Whose an orphan is, an inventory knows only once the adopter has been reconciled.
            found = [*restless(excerpt, workloads), *excerpt.in_adoptions(workloads)]
        except InputError:
            found = workloads  # Whoever prepares them is told why.
        self._restless = self._restless.difference(map(key_of, workloads)).union(map(key_of, found))
        self._stirred.clear()

    def excerpt(self, added: Sequence[Object]) -> tuple[Excerpt, list[Object]]:
        """With the objects that it was given. `added` take the place of stored ones of their names."""
        self.sift()
        catalogue, keys = self._catalogue, self._restless | self._borrowers | set(map(key_of, added))
        objects = self._families(keys | self._per_node if any(type(each) is Node for each in added) else keys)
        for each in filter(None, map(catalogue.get, self._unfinished)):
            related: Iterable[Object | None] = ()
            if isinstance(each, ResourceQuota):
                related = catalogue.in_namespace(each.metadata.namespace)
            elif isinstance(each, PersistentVolumeClaim):
                related = [catalogue.get((PersistentVolume, "", each.spec.volume_name))]
            objects |= {key_of(one): one for one in (each, *related) if one}
        given = in_order((objects | {key_of(each): each for each in added}).values())
        return Excerpt(given, self._history, catalogue), given

    def _enrol(self, key: Key, source: Object | None) -> bool:
        """Returns whether it is of a kind of workload."""
        if (kind := kind_of(key[0])) is NO_WORKLOAD:
            return False
        named = key[1], key[0].kind, key[2]
        self._selectors.discard(key)
        for keys in (self._borrowers, self._per_node, self._stirred, self._restless):
            keys.discard(key)
        if source is None:
            self._workloads.get(named, {}).pop(key, None)
            if not self._workloads.get(named):
                self._workloads.pop(named, None)
            self._stirred.update(self._below(key))
            return True
        self._workloads.setdefault(named, {})[key] = None
        self._stirred.add(key)
        if not source.unreadable:
            if selector := kind.selector(source):
                self._selectors.add(key, selector, key[1])
            if kind.lender(source):
                self._borrowers.add(key)
            if kind.is_per_node:
                self._per_node.add(key)
        return True

    def _families(self, keys: Iterable[Key]) -> dict[Key, Object]:
        """These stored workloads, with all that own them, may adopt them or are owned by them."""
        found, due = dict[Key, Object](), list(keys)
        while due:
            if (key := due.pop()) not in found and (each := self._catalogue.get(key)):
                found[key] = each
                due += (*self._above(each), *self._below(key))
                if each.metadata.controller is None and type(each) is not Pod:
                    due += self._selectors.candidates(key[1], each.metadata.labels)
        return found

    def _above(self, source: Object) -> Iterator[Key]:
        for owner in filter(None, (source.metadata.controller, implied_owner(source))):
            yield from self._workloads.get((source.metadata.namespace, owner.kind, owner.name), ())

    def _below(self, key: Key) -> Iterator[Key]:
        for each in self._catalogue.dependents(key[1], key[0].kind, key[2]):
            if type(each) is not Pod and kind_of(each) is not NO_WORKLOAD:
                yield key_of(each)


def _suit_alike(one: Node, other: Node) -> bool:
    return one.metadata.labels == other.metadata.labels and one.spec == other.spec


def _is_unfinished(source: Object) -> bool:
    if isinstance(source, Pod):
        return not source.is_finished and bool(source.metadata.deletion_timestamp or not source.spec.node_name)
    if isinstance(source, PersistentVolumeClaim):
        return not source.status.phase
    if isinstance(source, PersistentVolume):
        return source.status.phase != "Bound"
    if isinstance(source, ResourceQuota):
        # What its status does not say must be counted.
        return source.status is None or not source.spec.hard.keys() <= source.status.used.keys()
    return False
