"""The objects that were read, and where each came from."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from moorage.api.devices import ResourceClaim, ResourceClaimTemplate
from moorage.api.findings import Finding
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.storage import PersistentVolumeClaim
from moorage.api.taught import TaughtKinds
from moorage.manifests.documents import Json, text_at


class Other(NamedTuple):
    """An object of a kind that does not affect placement. Its namespace is as written, since its scope is unknown."""

    api_version: str
    kind: str
    namespace: str
    name: str
    raw: bytes
    location: str
    is_stored: bool = False
    """A cluster has it as it is here, so any pods that it makes are in the dump."""
    exists: bool = False
    """It comes from a cluster, or is laid over one that does."""


class Manifests:
    """Objects in input order. One that was given again stays where it first stood."""

    def __init__(self, base: "Manifests | None" = None, kinds: TaughtKinds | None = None) -> None:
        self.kinds: TaughtKinds = kinds or (base.kinds if base else {})
        """The custom resources that it, and all that is laid over it, reads as workloads."""
        self.objects: list[Object] = list(base.objects) if base else []
        self.warnings: list[str] = list(base.warnings) if base else []
        # What could change an answer, and was not understood or not read.
        self.doubts: list[Finding] = list(base.doubts) if base else []
        self.files: list[str] = list(base.files) if base else []
        self.folders: list[str] = list(base.folders) if base else []
        self.others: list[Other] = list(base.others) if base else []
        # Those of `others` that would make pods, which a plan therefore leaves out.
        self.unplanned: list[Other] = list(base.unplanned) if base else []
        # Whether some object was given again, and laid over the first.
        self.any_replaced: bool = base.any_replaced if base else False
        self.any_deleted: bool = base.any_deleted if base else False
        # The type and key of each object that is to be deleted, whether or not the input had it.
        self.deleted: set[tuple[type[Object], str]] = set(base.deleted) if base else set()
        # Parallel to `objects`: a record for each would cost a tenth of the reading time.
        self._locations: list[str] = list(base._locations) if base else []
        self._raws: list[bytes | None] = list(base._raws) if base else []
        self._earlier: dict[int, tuple[Object, bytes | None]] = dict(base._earlier) if base else {}
        self.edited_pods: dict[str, Pod] = dict(base.edited_pods) if base else {}
        """By key, as they were stored, the pods that a manifest is laid over."""
        self._laid_over: set[tuple[type[Object], str]] = set(base._laid_over) if base else set()
        self._positions: defaultdict[type[Object], dict[str, int]] = defaultdict(dict)
        if base:
            self._positions.update((kind, dict(positions)) for kind, positions in base._positions.items())

    def find(self, kind: type[Object], key: str) -> Object | None:
        position = self._positions[kind].get(key)
        return None if position is None else self.objects[position]

    def origin(self, obj: Object) -> str:
        """Such as `app.yaml:12: Deployment default/web`. An object that was not read has no file and line."""
        position = self._positions[type(obj)].get(obj.key)
        name = f"{obj.kind} {obj.key}"
        return name if position is None else f"{self._locations[position]}: {name}"

    def location(self, obj: Object) -> str:
        return self._locations[self._positions[type(obj)][obj.key]]

    def raw(self, obj: Object) -> bytes | None:
        """The whole JSON, with the fields that scheduling does not read. Not kept for a pod that has a node."""
        position = self._positions[type(obj)].get(obj.key)
        return None if position is None else self._raws[position]

    def earlier(self, obj: Object) -> tuple[Object, bytes | None] | None:
        """The object and its JSON before anything was laid over it; None if nothing was."""
        return self._earlier.get(self._positions[type(obj)].get(obj.key, -1)) if self._earlier else None

    def updates(self) -> Iterator[tuple[Object, bytes | None, Object]]:
        """Each stored object that a file changes in place, its JSON, and what it becomes."""
        for stored, raw in (*self._earlier.values(), *((pod, None) for pod in self.edited_pods.values())):
            updated = self.find(type(stored), stored.key)
            if updated and not (stored.is_new or stored.unreadable) and stored.metadata.uid == updated.metadata.uid:
                yield stored, raw, updated

    @property
    def is_overlaid(self) -> bool:
        """Whether there are manifests, and not only a dump or a cluster."""
        if self.any_replaced or self.any_deleted or any(each.is_new and each.namespaced for each in self.objects):
            return True
        # What a server makes up when asked, such as a pod's metrics, has no uid either.
        others = (each for each in self.others if each.name and each.kind != "ComponentStatus")
        if any(not any(text_at(each.raw, "metadata", key) for key in ("uid", "creationTimestamp")) for each in others):
            return True
        return not self.is_handmade and any(each.is_new and type(each) is not Node for each in self.objects)

    @property
    def is_handmade(self) -> bool:
        """Whether no node comes from a cluster, so that what has no uid may stand for what a cluster has."""
        return all(each.is_new for each in self.objects if type(each) is Node)

    def as_dumped(self) -> "Manifests":
        """The cluster before any manifest was laid over it.

        Nodes and claims that were written by hand stand for a cluster's, so its pods do not go without them.
        """
        dump = Manifests(kinds=self.kinds)
        dump.others = [each for each in self.others if text_at(each.raw, "metadata", "uid")]
        is_handmade, claims = self.is_handmade, (PersistentVolumeClaim, ResourceClaim, ResourceClaimTemplate)
        for position, now in enumerate(self.objects):
            obj, raw = self._earlier.get(position, (now, self._raws[position]))
            if not obj.is_new or (is_handmade and (not obj.namespaced or type(obj) in claims)):
                dump.add(obj, raw or b"", self._locations[position])
        return dump

    def changed(self, instead: Mapping[int, Object | None], gone: Collection[Other]) -> "Manifests":
        """A copy with other objects or none `instead` of those with these ids, and without some of the `others`."""
        copy, dropped = Manifests(self), set(gone)
        copy.objects, copy._locations, copy._raws, copy._earlier, copy.any_deleted = [], [], [], {}, True
        copy._positions.clear()
        for position, each in enumerate(self.objects):
            if (obj := instead.get(id(each), each)) is not None:
                if position in self._earlier:
                    copy._earlier[len(copy.objects)] = self._earlier[position]
                copy.add(obj, self._raws[position] or b"", self._locations[position])
        copy.others = [each for each in self.others if each not in dropped]
        copy.unplanned = [each for each in self.unplanned if each not in dropped]
        return copy

    def is_applied(self, obj: Object) -> bool:
        """Whether a manifest gives it."""
        return obj.is_new or (type(obj), obj.key) in self._laid_over

    def add(self, obj: Object, json: Json, location: str) -> bool:
        """Add the object, unless there is one of its kind and name already."""
        count = len(self.objects)
        if self._positions[type(obj)].setdefault(obj.key, count) != count:
            return False
        self.objects.append(obj)
        self._locations.append(location)
        self._raws.append(_worth_keeping(obj, json))
        return True

    def replace(self, obj: Object, json: Json, location: str, *, is_later_dump: bool = False) -> None:
        position = self._positions[type(obj)][obj.key]
        if is_later_dump:
            self._earlier.pop(position, None)
        elif type(obj) is not Pod:
            self._earlier.setdefault(position, (self.objects[position], self._raws[position]))
        if not is_later_dump:
            self._laid_over.add((type(obj), obj.key))
        self.any_replaced = True
        self.objects[position] = obj
        self._locations[position] = location
        self._raws[position] = _worth_keeping(obj, json)


def _worth_keeping(obj: Object, json: Json) -> bytes | None:
    return None if type(obj) is Pod and obj.spec.node_name else bytes(json)
