"""Interns the sorts of devices.

Real devices all differ, if only by a UUID, and no verdict could then be shared between two. So an attribute with very
many values is left out of the sorts, until a selector or a constraint comes that reads it. Even then most
claims only ask whether it is a certain text, so a sort also has an *outline*, which leaves such texts out.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from weakref import WeakValueDictionary

from moorage.api import devices as api
from moorage.devices.model import Sort
from moorage.devices.translation import sort_of
from moorage.state.cache import BoundedCache

_MANY_VALUES = 64


class Sorts:
    def __init__(self) -> None:
        self._values: dict[tuple[str, str], set[api.DeviceAttribute]] = {}
        self._left_out: dict[str, set[str]] = {}
        """By driver, as its slices spell them."""
        self._varied: dict[str, set[str]] = {}
        """By driver, those with very many values, with their domains."""
        self.outlined: set[str] = set()
        """The attributes that any outline has left out, without their domains."""
        self._read: set[str] | None = set()
        """Without their domains. None stands for all."""
        self._by_description: BoundedCache[Hashable, Sort] = BoundedCache(4096)
        self._interned: WeakValueDictionary[object, Sort] = WeakValueDictionary()

    @property
    def leave_any_out(self) -> bool:
        return any(self._left_out.values())

    def note(self, driver: str, devices: Sequence[api.Device]) -> None:
        for device in devices:
            for name, value in device.attributes.items():
                if len(values := self._values.setdefault((driver, name), set())) <= _MANY_VALUES:
                    values.add(value)
                    if len(values) > _MANY_VALUES:
                        self._varied.setdefault(driver, set()).add(api.qualified(name, driver))
                        if not self._is_read(name):
                            self._left_out.setdefault(driver, set()).add(name)

    def read(self, names: Collection[str] | None) -> bool:
        """Have sorts tell these attributes, or all. Returns whether those made so far lack one."""
        self._read = None if names is None or self._read is None else self._read.union(names)
        before = self._left_out
        self._left_out = {driver: {each for each in own if not self._is_read(each)} for driver, own in before.items()}
        return self._left_out != before

    def of(self, driver: str, device: api.Device, taints: Sequence[api.DeviceTaint]) -> Sort:
        """`taints` are those that rules add."""
        left_out, shared = self._left_out.get(driver, ()), device.allow_multiple_allocations
        attributes = tuple([each for each in device.attributes.items() if each[0] not in left_out])
        key = (driver, attributes, tuple(device.capacity.items()), shared, device.taints, *taints)
        if (sort := self._by_description.get(key)) is None:
            told = api.Device(
                "", dict(attributes), device.capacity, taints=device.taints, allow_multiple_allocations=shared
            )
            sort = sort_of(driver, told, taints)
            sort = self._by_description.keep(key, self._interned.setdefault(sort.key(), sort))
        return sort

    def outline(self, sort: Sort) -> tuple[Hashable, Collection[str]]:
        """What stands for the sort but for its texts that have very many values, and those texts."""
        varied = self._varied.get(sort.driver, ())
        texts = {name: value for name in varied if isinstance(value := sort.attributes.get(name), str)}
        if not texts:
            return sort, ()
        self.outlined.update(name.rpartition("/")[2] for name in texts)
        rest = replace(sort, attributes={name: value for name, value in sort.attributes.items() if name not in texts})
        return (self._interned.setdefault(rest.key(), rest), frozenset(texts)), texts.values()

    def _is_read(self, name: str) -> bool:
        return self._read is None or name.rpartition("/")[2] in self._read
