"""What extenders answer. Go reads field names in any case, so extenders write them in every case."""

from typing import Any, TypeVar

import msgspec

Reply = TypeVar("Reply")
_UNREAD = frozenset({"spec", "status", "labels", "annotations", "managedfields"})
_KEYED_BY_NODE = frozenset({"failednodes", "failedandunresolvablenodes", "nodenametometavictims"})


class Answer(msgspec.Struct):
    error: str | None = None


class _Metadata(msgspec.Struct):
    name: str


class _Node(msgspec.Struct):
    metadata: _Metadata


class _NodeList(msgspec.Struct):
    items: list[_Node] | None = None


class Filtered(Answer):
    nodes: _NodeList | None = None
    nodenames: list[str] | None = None
    failednodes: dict[str, str] | None = None
    failedandunresolvablenodes: dict[str, str] | None = None

    @property
    def names(self) -> list[str]:
        return self.nodenames or [each.metadata.name for each in (self.nodes and self.nodes.items) or ()]


class _Priority(msgspec.Struct):
    host: str = ""
    score: int = 0


Priorities = list[_Priority]


class _Victim(msgspec.Struct):
    uid: str


class _Victims(msgspec.Struct):
    pods: list[_Victim] | None = None
    numpdbviolations: int = 0


class Reviewed(Answer):
    nodenametometavictims: dict[str, _Victims] | None = None


def read(body: bytes, reply_type: type[Reply]) -> Reply:
    """Raises ValueError for a reply that cannot be read, or that reports an error."""
    reply = msgspec.convert(_lowered(msgspec.json.decode(body)), reply_type)
    if isinstance(reply, Answer) and reply.error:
        raise ValueError(reply.error)
    return reply


def _lowered(value: Any, field: str = "") -> Any:
    if field in _UNREAD or not isinstance(value, (list, dict)):
        return value
    if isinstance(value, list):
        return [_lowered(each) for each in value]
    if field in _KEYED_BY_NODE:
        return {node: _lowered(each) for node, each in value.items()}
    return {name.lower(): _lowered(each, name.lower()) for name, each in value.items()}
