"""A version of a workload: its template and the ConfigMaps that it names, as each member gets them.

It never holds a Secret, nor an override itself, which may be about one.
"""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from functools import partial

import msgspec

from moorage.api.documents import Body, Catalogue, Document, Ref
from moorage.api.errors import InputError
from moorage.api.meta import Model
from moorage.fleet.control.copies import digest, without_counts, workload_kind
from moorage.fleet.decide.companions import Companions
from moorage.fleet.decide.workloads import Workload
from moorage.fleet.formats.hub import Hub, overridden
from moorage.fleet.formats.model import Override, Site, SiteFilter

CONFIG_MAP = ("", "ConfigMap")
AS_WRITTEN = ""
"""In place of a member's name: without any overrides."""
_MOST_BYTES = 32 << 20


class Version(Model, frozen=True):
    members: dict[str, tuple[str, ...]]
    """The digests of each member's objects."""
    bodies: dict[str, Body]
    """By digest, and without counts."""
    needs: tuple[Ref, ...] = ()
    """All that goes with it, by name."""
    has_config_maps: bool = True
    """False if they were too large to record."""

    @classmethod
    def of(cls, workload: Workload, hub: Hub, sites: Iterable[Site]) -> "Version":
        """Raises InputError."""
        members, bodies, needs = {}, dict[str, Body](), set[Ref]()
        for site in (None, *sites):
            needed = workload.dependencies(site)
            config = sorted((each for each in needed if each.ref[:2] == CONFIG_MAP), key=lambda each: each.ref)
            documents = [workload.document, *config]
            own = (overridden(each.body, hub.overrides_of(each), site) if site else each.body for each in documents)
            by_digest = {digest(body): body for body in map(without_counts, own)}
            members[site.name if site else AS_WRITTEN] = tuple(by_digest)
            bodies |= by_digest
            needs.update(each.ref for each in needed)
        return cls(members, bodies, tuple(sorted(needs)))

    @classmethod
    def unpacked(cls, text: str, workload: Ref) -> "Version | None":
        """None for whatever `packed` did not write for this workload."""
        try:
            version = msgspec.json.decode(zlib.decompressobj().decompress(b64decode(text), _MOST_BYTES), type=cls)
            documents = {key: Document(body) for key, body in version.bodies.items()}
            for each in documents.values():
                each.check_metadata()
            own = {
                key for key, each in documents.items() if each.ref == workload and isinstance(each.body["spec"], dict)
            }
            config = {key for key, each in documents.items() if each.ref[:3] == (*CONFIG_MAP, workload.namespace)}
            listed = (version.members[AS_WRITTEN], *version.members.values())
            is_sound = all(first in own and config.issuperset(others) for first, *others in listed)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError, zlib.error, InputError):
            return None
        return version if is_sound and documents.keys() == own | config else None

    def packed(self) -> str:
        return b64encode(zlib.compress(msgspec.json.encode(self, order="sorted"))).decode()

    def filled_in(self, earlier: "Version", members: Collection[str]) -> "Version":
        """With what was known earlier of those members that cannot be seen now."""
        absent = {name: each for name, each in earlier.members.items() if name in members and name not in self.members}
        if not absent or earlier.members[AS_WRITTEN] != self.members[AS_WRITTEN]:
            return self
        bodies = {each: earlier.bodies[each] for digests in absent.values() for each in digests}
        return Version(self.members | absent, self.bodies | bodies, tuple(sorted({*self.needs, *earlier.needs})))

    def without_config_maps(self) -> "Version":
        members = {name: digests[:1] for name, digests in self.members.items()}
        return Version(members, {own: self.bodies[own] for (own,) in members.values()}, self.needs, False)

    def for_member(self, name: str, newest: "Version") -> tuple[str, ...] | None:
        """A member that came later counts as one that has the same overrides today. None if there is no such one."""
        if name in self.members:
            return self.members[name]
        today = newest.members.get(name)
        alike = [each for other, each in self.members.items() if other and today and newest.members.get(other) == today]
        return min(alike, key=lambda each: each != self.members[AS_WRITTEN], default=None)

    def differs_in(self, name: str, newest: "Version") -> bool:
        own, today = self.for_member(name, newest), newest.members.get(name)
        if not (own and today):
            own, today = self.members[AS_WRITTEN], newest.members[AS_WRITTEN]
        return own != (today if self.has_config_maps else today[:1])


class EarlierHub(Hub):
    """Today's hub, but with an earlier version of one workload. Its count is today's."""

    def __init__(self, today: Hub, workload: Document, version: Version, newest: Version, sites: Mapping[str, Site]):
        super().__init__((), today.policies, today.kinds)
        self._today, self._pinned = today, dict[Ref, list[Override]]()
        self.objects = Catalogue(today.objects)
        for body in (*version.bodies.values(), *map(version.bodies.__getitem__, version.members[AS_WRITTEN])):
            self.objects[Document(body).ref] = Document(body)
        self.objects[workload.ref] = workload._replace(
            body=_counted_like(workload.body, self.objects[workload.ref].body)
        )
        overrides, known = today.overrides_of(workload), set()
        sets_replicas = any(each.sets_replicas for each in overrides)
        for name, site in sites.items():
            for body in map(version.bodies.__getitem__, version.for_member(name, newest) or ()):
                known.add(name)
                ref = Document(body).ref
                own = _counted_like(overridden(workload.body, overrides, site), body) if ref == workload.ref else body
                only_there = SiteFilter(frozenset([name]))
                override = Override("the last good template", only_there, partial(_instead, own), sets_replicas)
                self._pinned.setdefault(ref, []).append(override)
        self._strangers = SiteFilter(exclude=frozenset(known))

    def overrides_of(self, document: Document) -> list[Override]:
        overrides = self._today.overrides_of(document)
        if document.ref not in self._pinned:
            return overrides
        limited = (msgspec.structs.replace(each, sites=each.sites.both(self._strangers)) for each in overrides)
        return [*limited, *self._pinned[document.ref]]


def versioned(workload: Ref, contents: Mapping[Ref, Body]) -> list[Ref]:
    """Of a member's objects, the workload and the ConfigMaps that it names."""
    if workload not in contents:
        return []
    objects = Catalogue({ref: Document(body) for ref, body in contents.items() if ref[:2] == CONFIG_MAP})
    return [workload, *(each.ref for each in Companions(Document(contents[workload]), objects).all())]


def is_another_version(before: Body, after: Body) -> bool:
    return without_counts(before) != without_counts(after)


def _instead(body: Body, _: Body) -> Body:
    return deepcopy(body)


def _counted_like(counted: Body, body: Body) -> Body:
    kind = workload_kind(body)
    fields = (kind.count_field, kind.completions_field, kind.suspend_field) if kind.count_field else ()
    return body | {"spec": body["spec"] | {key: value for key, value in counted["spec"].items() if key in fields}}
