"""What pods' owners say of queues and of nodes. It is kept also while there are no queues, which may come last."""

from collections.abc import Mapping

import msgspec

from moorage.api.disruption import template_names_node
from moorage.api.gangs import kueue, volcano
from moorage.api.meta import Object
from moorage.api.queues.marks import marks_in
from moorage.api.queues.owner_kinds import matters_without_marks, volcano_queue_of
from moorage.state.pods import WorkKey
from moorage.state.seats import NEVER


class Owner(msgspec.Struct, frozen=True, gc=False):
    marks: Mapping[str, str]
    """From its labels and its annotations."""
    uid: str = ""
    created: float = NEVER
    controller: WorkKey | None = None
    starts_several: bool = False
    names_node: bool = False
    """Its template does, so no scheduler places its pods."""


class Owners(dict[WorkKey, Owner]):
    def put(self, source: Object, *, present: bool) -> WorkKey | None:
        """Returns its key if this changes anything."""
        meta = source.metadata
        key = WorkKey(source.kind, meta.namespace, meta.name)
        before, after = self.pop(key, None), _owner(source) if present else None
        if after:
            self[key] = after
        return None if before == after else key


def _owner(source: Object) -> Owner | None:
    meta, controller = source.metadata, source.metadata.controller
    marks = {**marks_in(meta.annotations), **marks_in(meta.labels)}
    if queue := volcano_queue_of(source):
        marks[volcano.QUEUE_NAME] = queue
    names_node = template_names_node(source)
    if not marks and not names_node and not matters_without_marks(source):
        return None
    created = meta.creation_timestamp.timestamp() if meta.creation_timestamp else NEVER
    above = WorkKey(controller.kind, meta.namespace, controller.name) if controller else None
    return Owner(marks, meta.uid, created, above, kueue.starts_several(source), names_node)
