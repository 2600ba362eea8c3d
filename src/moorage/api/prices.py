"""Prices by the hour: of a core, a GiB or a device, or of a whole node."""

import math
from collections.abc import Iterable, Mapping

from moorage.api.errors import InputError
from moorage.api.quantity import GIBIBYTE
from moorage.api.suggestions import did_you_mean

_INSTANCE_TYPES = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")


def priced_unit(resource: str) -> int:
    """The scheduling units in a core, a GiB or a device."""
    if resource == "cpu":
        return 1000
    return GIBIBYTE if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-") else 1


def node_prices(
    given: Mapping[str, float], nodes: Iterable[tuple[str, Mapping[str, str], Mapping[str, int]]]
) -> dict[str, float]:
    """By name, for the nodes that have one. Each comes as its name, labels and allocatable. Raises InputError.

    A node's price is the first that is given of: its name, one of its labels as KEY=VALUE, its instance type, and the
    sum over its resources.
    """
    for key, price in given.items():
        if not 0 <= price < math.inf:
            raise InputError(f"the price of {key} must be a number, and at least 0")
    prices, known, of_labels = dict[str, float](), set[str](), [key for key in given if "=" in key]
    for name, labels, allocatable in nodes:
        matching = [key for key in of_labels if labels.get(key.partition("=")[0]) == key.partition("=")[2]]
        keys = [name, *matching, *(labels[each] for each in _INSTANCE_TYPES if each in labels)]
        known.update(keys, allocatable)
        if whole := [given[key] for key in keys if key in given]:
            prices[name] = whole[0]
        elif parts := [given[key] * amount / priced_unit(key) for key, amount in allocatable.items() if key in given]:
            prices[name] = sum(parts)
    for key in given:
        if key not in known:
            what = "no node has that name, label, instance type or resource"
            raise InputError(f"the price of {key}: {what}{did_you_mean(key, sorted(known))}")
    return prices
