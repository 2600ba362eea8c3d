"""Cards and shares of them, in the terms that KAI, Volcano and HAMi have in common."""

import re
from fractions import Fraction
from typing import NamedTuple

KAI, VOLCANO, HAMI = "KAI", "Volcano", "HAMi"
ALL_CORES = 100
_WHOLE_NUMBER = re.compile(r"\+?[0-9]{1,18}")


class Card(NamedTuple):
    name: str
    project: str
    memory: int
    """In MiB."""
    slots: int = 2**31
    """How many containers may share it."""
    cores: int = ALL_CORES
    type: str = ""
    mode: str = ""
    numa: int = 0
    fault: str = ""
    """Why it takes no new share."""


class Share(NamedTuple):
    """What one container wants of each of so many `cards`."""

    container: str
    cards: int
    memory: int = 0
    portion: Fraction = Fraction(0)
    """Of the card's memory, in place of `memory`."""
    cores: int = 0
    is_exclusive: bool = False


class CardFilter(NamedTuple):
    """Which cards a pod accepts. An empty list rules nothing out."""

    types: tuple[str, ...] = ()
    other_than_types: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    other_than_names: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()

    def accepts(self, name: str, its_type: str, mode: str) -> bool:
        its_type = its_type.upper()
        return (
            (not self.types or any(each.upper() in its_type for each in self.types))
            and not any(each.upper() in its_type for each in self.other_than_types)
            and (not self.names or name in self.names)
            and name not in self.other_than_names
            and (not self.modes or mode in self.modes)
        )


class Sharing(NamedTuple):
    """All that a pod wants. Replicas have equal ones."""

    project: str
    shares: tuple[Share, ...] = ()
    cards: CardFilter = CardFilter()
    in_one_numa_node: bool = False
    is_plain: bool = False
    """It requests only `nvidia.com/gpu`, so in a cluster without HAMi its annotations mean nothing."""
    fault: str = ""
    """Why the pod can be placed nowhere, naming the field."""
    apart: str = ""
    """Its group, if no two of that may be on one card."""


class Holding(NamedTuple):
    """What a running pod has of one card, as its own scheduler recorded it."""

    card: str
    memory: int | Fraction
    cores: int


def whole_number(text: str) -> int | None:
    return int(text) if _WHOLE_NUMBER.fullmatch(text) else None


def is_yes(text: str) -> bool:
    return text in ("1", "t", "T", "true", "True", "TRUE")


def listed(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))
