"""What is wrong with a set of queues. Each fault begins with its field."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from moorage.api.meta import Object
from moorage.api.queues import TRANSLATORS, kueue
from moorage.api.queues.model import Flavor, QueueKey, QueueSpec

DEEPEST = 64
_NAMED_OF_A_CYCLE = 8


class Fault(NamedTuple):
    message: str
    is_in_parent: bool = False
    """The queue cannot be put under its parent."""


def faults_in(specs: Mapping[QueueKey, QueueSpec], flavors: Mapping[str, Flavor]) -> dict[QueueKey, Fault]:
    faults = {
        key: Fault(message)
        for key, spec in specs.items()
        if (message := spec.problem or next(_missing_flavors(spec, flavors), ""))
    }
    for key, why in _without_parents(specs):
        faults[key] = Fault(f"{specs[key].parent_field}: {why}", is_in_parent=True)
    return faults


def faulty_objects(objects: Sequence[Object]) -> Iterator[tuple[Object, str]]:
    described = [(each, TRANSLATORS[type(each)](each)) for each in objects if type(each) in TRANSLATORS]
    flavors = {each.key: kueue.flavor_of(each) for each in objects if isinstance(each, kueue.ResourceFlavor)}
    faults = faults_in({spec.key: spec for _, spec in described}, flavors)
    return ((each, faults[spec.key].message) for each, spec in described if spec.key in faults)


def _missing_flavors(spec: QueueSpec, flavors: Mapping[str, Flavor]) -> Iterator[str]:
    for number, group in enumerate(spec.groups):
        for place, name in enumerate(group.flavors):
            field = f"spec.resourceGroups[{number}].flavors[{place}].name"
            if name not in flavors:
                yield f"{field}: there is no ResourceFlavor {name}"
            elif problem := flavors[name].problem:
                yield f"{field}: Moorage cannot read ResourceFlavor {name}: {problem}"


def _without_parents(specs: Mapping[QueueKey, QueueSpec]) -> Iterator[tuple[QueueKey, str]]:
    """Once these are made roots, the rest is a forest that is shallow enough to recurse in."""
    depths: dict[QueueKey | None, int] = {}
    for start in specs:
        trail: list[QueueKey] = []
        above: QueueKey | None = start
        while above and above in specs and above not in depths:
            depths[above] = 0
            trail.append(above)
            above = specs[above].parent
        if above and above in trail:
            cycle = trail[(first := trail.index(above)) :]
            del trail[first:]
            for place, key in enumerate(cycle):
                names = [cycle[(place + step) % len(cycle)].name for step in range(min(len(cycle), _NAMED_OF_A_CYCLE))]
                yield key, f"a cycle: {' > '.join(names)} > {'... > ' * (len(cycle) > len(names))}{key.name}"
        for key in reversed(trail):
            spec = specs[key]
            if spec.parent and spec.needs_parent and spec.parent not in specs:
                yield key, f"there is no {spec.parent}"
            elif (depth := depths.get(spec.parent, 0) + 1) > DEEPEST:
                yield key, f"the tree is more than {DEEPEST} deep"
            else:
                depths[key] = depth
