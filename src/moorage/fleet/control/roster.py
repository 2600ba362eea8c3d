"""The subjects, and which of them need another look."""

import math
from collections.abc import Iterator
from contextlib import suppress

from moorage.api.documents import Ref
from moorage.api.errors import InputError
from moorage.fleet.control.events import Kind
from moorage.fleet.control.hub_view import concerns_every_namespace
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.placements import placement_ref
from moorage.fleet.control.scope import NamespaceScope
from moorage.fleet.control.subject import Subject
from moorage.fleet.control.trial import RolloutTrial
from moorage.fleet.control.writes import HUB, Write


class Roster:
    """A step visits only the subjects that are `due`, so whatever may concern one must touch it or set its timer."""

    def __init__(self, observed: Observed) -> None:
        self._observed = observed
        self._scopes: dict[str, NamespaceScope] = {}
        self.users: dict[Ref, dict[Subject, None]] = {}
        """For each object in a member, the subjects that want it or have listed it."""
        self.readers: dict[str, set[Subject]] = {}
        """By query."""
        self._queries: dict[Subject, set[str]] = {}
        self._used: dict[Subject, dict[Ref, Kind]] = {}
        self._by_placement: dict[Ref, Subject] = {}
        self._touched: set[Ref] = set()
        self._touched_placements: set[Ref] = set()
        self._must_refresh = True

    def subjects(self) -> Iterator[Subject]:
        return (subject for scope in self._scopes.values() for subject in scope.subjects.values())

    def kinds(self) -> set[Kind]:
        return {kind for used in self._used.values() for kind in used.values()}

    def touch(self, cluster: str, ref: Ref) -> None:
        if cluster != HUB:
            self._touched.update(each.ref for each in self.users.get(ref, ()))
        elif ref in self._by_placement:
            self._touched.add(self._by_placement[ref].ref)
        elif ref in self._observed.hub.recorded:
            self._touched_placements.add(ref)

    def written(self, write: Write) -> None:
        if write.cluster == HUB and (subject := self._by_placement.get(write.ref)):
            del subject.notes[: len(write.notes)]
        self.touch(write.cluster, write.ref)

    def touch_unready(self, namespace: str, member: str) -> None:
        for subject in self._scopes[namespace].subjects.values() if namespace in self._scopes else ():
            if (entry := subject.entries.get(member)) and entry.ready < entry.replicas and subject.wake_at == math.inf:
                self._touched.add(subject.ref)

    def touch_namespace(self, namespace: str) -> None:
        self._touched.update(self._scopes[namespace].subjects if namespace in self._scopes else ())

    def touch_readers(self, query: str) -> None:
        self._touched.update(each.ref for each in self.readers.get(query, ()))

    def touch_all(self) -> None:
        self._touched.update(each.ref for each in self.subjects())

    def refresh_all(self) -> None:
        self._must_refresh = True

    def next_timer(self, now: float) -> float:
        return now if self._touched else min((each.wake_at for each in self.subjects()), default=math.inf)

    def due(self, now: float) -> list[tuple[NamespaceScope, list[Subject]]]:
        hub = self._observed.hub
        changed: dict[str, set[Ref] | None] = dict(hub.changed)
        hub.changed = {}
        if self._must_refresh or any(map(concerns_every_namespace, changed.get("") or ())):
            changed = dict.fromkeys((*changed, *self._scopes, *hub.namespaces()))
        self._must_refresh = False
        for recorded in filter(None, map(hub.recorded.get, sorted(self._touched_placements))):
            subject = Subject.recorded_in(recorded.placement)
            # A Placement that someone else wrote could name any object. Under our name it can name only its own.
            if hub.recorded.get(placement_ref(subject.ref)) is recorded and subject.is_within_its_namespace:
                subject.trial = RolloutTrial.recorded_in(recorded.marks, subject.ref)
                self._scope(subject.ref.namespace).subjects.setdefault(subject.ref, subject)
                changed[subject.ref.namespace] = None
        self._touched_placements.clear()
        for namespace, refs in changed.items():
            if namespace in self._scopes or hub.has_policies(namespace):
                self._touched |= self._scope(namespace).refresh(refs)
        self._touched.update(each.ref for each in self.subjects() if each.wake_at <= now)
        by_namespace: dict[str, set[Ref]] = {}
        for ref in self._touched:
            by_namespace.setdefault(ref.namespace, set()).add(ref)
        self._touched = set()
        self._scopes = {name: scope for name, scope in sorted(self._scopes.items()) if scope.subjects}
        return [
            (scope, scope.with_entangled(by_namespace[name]))
            for name, scope in self._scopes.items()
            if name in by_namespace
        ]

    def index(self, subject: Subject) -> None:
        used = {ref: Kind(each.api_version, each.kind) for ref, each in subject.objects.items()}
        used[subject.ref] = Kind(subject.spec.workload.api_version, subject.ref.kind)
        used |= _lender_of(subject)
        for contents in (subject.wanted or {}).values():
            used |= {ref: Kind(body["apiVersion"], ref.kind) for ref, body in contents.items() if ref not in used}
        if subject not in self._used:
            self._by_placement[placement_ref(subject.ref)] = subject
        self._use(subject, used)
        self._read(subject, set(subject.queries))

    def drop(self, subject: Subject) -> None:
        self._use(subject, {})
        self._read(subject, set())
        del self._used[subject], self._by_placement[placement_ref(subject.ref)]
        scope = self._scopes[subject.ref.namespace]
        del scope.subjects[subject.ref]
        if subject.is_deleting and subject.document and scope.namespace not in self._observed.hub.ending_namespaces:
            # Another object of its name has been waiting for it to go.
            self._observed.hub.changed.setdefault(scope.namespace, set()).add(subject.ref)
            self._touched.add(subject.ref)

    def _use(self, subject: Subject, used: dict[Ref, Kind]) -> None:
        for ref in self._used.get(subject, {}).keys() - used.keys():
            del self.users[ref][subject]
            if not self.users[ref]:
                del self.users[ref]
        for ref in used:
            self.users.setdefault(ref, {})[subject] = None
        self._used[subject] = used

    def _read(self, subject: Subject, queries: set[str]) -> None:
        for query in self._queries.pop(subject, set()) - queries:
            self.readers[query].remove(subject)
            if not self.readers[query]:
                del self.readers[query]
        for query in queries:
            self.readers.setdefault(query, set()).add(subject)
            self._queries[subject] = queries

    def _scope(self, namespace: str) -> NamespaceScope:
        if namespace not in self._scopes:
            self._scopes[namespace] = NamespaceScope(namespace, self._observed.hub)
        return self._scopes[namespace]


def _lender_of(subject: Subject) -> dict[Ref, Kind]:
    """The object from which each member makes its pods, if that is another."""
    with suppress(InputError):  # It is reported when the subject is decided.
        if subject.workload and (lender := subject.workload.lender):
            return {lender.ref: Kind(lender.model.api_version, lender.model.kind)}
    return {}
