"""The sentence with which a pending pod's status says where room is held for it, and for members yet to come.

A nomination would say the same, but a node autoscaler adds nothing for a nominated pod, and a pod that does not exist
has no status. The sentence is part of the PodScheduled message, so the binding takes it away.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

_FIRMLY = " from every priority"
_SEAT = r"[a-z0-9.-]+ on [a-z0-9.-]+"
_SENTENCE = re.compile(rf" Room is held({_FIRMLY})? for ({_SEAT}(?:, {_SEAT})*)\.\Z")


class HeldRoom(NamedTuple):
    nodes: Mapping[str, str] = {}
    """By the name of the pod."""
    is_firm: bool = False

    def appended_to(self, message: str) -> str:
        seats = ", ".join(f"{pod} on {node}" for pod, node in self.nodes.items())
        return f"{message} Room is held{_FIRMLY if self.is_firm else ''} for {seats}." if seats else message


def split_held_room(message: str) -> tuple[str, HeldRoom]:
    """The message without the sentence, and what the sentence says."""
    if (match := _SENTENCE.search(message)) is None:
        return message, HeldRoom()
    seats = (seat.partition(" on ") for seat in match[2].split(", "))
    return message[: match.start()], HeldRoom({pod: node for pod, _, node in seats}, bool(match[1]))
