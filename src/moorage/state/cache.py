"""A cache with a bound, for a process that runs for months."""

from collections import OrderedDict
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class BoundedCache(OrderedDict[Key, Value]):
    """Forgets the oldest entry first, so that a hit is a plain look-up."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def keep(self, key: Key, value: Value) -> Value:
        if len(self) >= self.limit:
            self.popitem(last=False)
        self[key] = value
        return value


class Sightings(set[int]):
    """Which numbers have come lately."""

    def is_first(self, mark: int, remembered: int) -> bool:
        if mark in self:
            return False
        if len(self) >= remembered:
            self.clear()
        self.add(mark)
        return True


class WaryCache(BoundedCache[Key, Value]):
    """Keeps a value only when its key comes a second time, so that one-off pods do not push out what others share."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._seen = Sightings()

    def keep(self, key: Key, value: Value) -> Value:
        return value if self._seen.is_first(hash(key), 4 * self.limit) else super().keep(key, value)
