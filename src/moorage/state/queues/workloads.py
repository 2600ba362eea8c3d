"""Kueue's Workloads, filed by their names and by their owners."""

from collections.abc import Iterable
from typing import NamedTuple

from moorage.api.queues import kueue
from moorage.api.queues.model import Admission
from moorage.state.pods import WorkKey
from moorage.state.seats import NEVER


class Record(NamedTuple):
    """All that is read of a Workload, so that most changes of its status leave it equal."""

    key: WorkKey
    owners: dict[WorkKey, str]
    """With their uids."""
    local_queue: str
    priority: int | None
    created: float
    is_active: bool
    admission: Admission | None


class Workloads:
    def __init__(self) -> None:
        self._filed: dict[WorkKey, dict[WorkKey, Record]] = {}

    def __bool__(self) -> bool:
        return bool(self._filed)

    def put(self, source: kueue.Workload, *, present: bool) -> Iterable[WorkKey]:
        """Returns the keys under which something else is now found."""
        key = WorkKey(source.kind, source.metadata.namespace, source.metadata.name)
        before = self.find(key)
        after = _record(key, source) if present and source.since("Finished") is None else None
        if before == after:
            return ()
        gone, come = ((key, *each.owners) if each else () for each in (before, after))
        for each in gone:
            del self._filed[each][key]
            if not self._filed[each]:
                del self._filed[each]
        for each in come:
            assert after
            self._filed.setdefault(each, {})[key] = after
        return (*gone, *come)

    def find(self, key: WorkKey, uid: str = "") -> Record | None:
        """By its own key or an owner's. One that is left over from an earlier owner of the same name does not count."""
        filed = self._filed.get(key)
        if not filed:
            return None
        own = (each for each in filed.values() if not uid or each.owners.get(key, "") in ("", uid))
        return max(own, key=lambda each: (each.admission is not None, each.created, each.key), default=None)


def _record(key: WorkKey, source: kueue.Workload) -> Record:
    meta, spec = source.metadata, source.spec
    owners = {WorkKey(each.kind, meta.namespace, each.name): each.uid for each in meta.owner_references}
    owners.pop(key, None)
    created = meta.creation_timestamp.timestamp() if meta.creation_timestamp else NEVER
    return Record(key, owners, spec.queue_name, spec.priority, created, spec.active, kueue.admission_of(source))
