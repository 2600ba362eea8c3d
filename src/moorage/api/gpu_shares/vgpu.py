"""Volcano's and HAMi's vGPUs. A node registers its cards in an annotation, and a container asks by resources."""

from collections.abc import Iterator, Mapping
from fractions import Fraction

import msgspec

from moorage.api.gpu_shares.model import (
    ALL_CORES,
    HAMI,
    VOLCANO,
    Card,
    CardFilter,
    Holding,
    Share,
    Sharing,
    is_yes,
    listed,
    whole_number,
)
from moorage.api.gpu_shares.names import (
    AVOID_TYPES,
    CARD_POLICY,
    CORDON,
    GROUP_POLICY,
    HAMI_ALONE,
    NUMA_BIND,
    OF_HAMI,
    OF_VOLCANO,
    USE_TYPES,
    Names,
)
from moorage.api.meta import Count
from moorage.api.pod import Container, Pod
from moorage.api.quantity import scheduling_units

UNREADABLE = "unreadable"
_SOFTWARE_MODE = "hami-core"
_GROUP_NAMES = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")


class _Registered(msgspec.Struct):
    """HAMi leaves out what is zero or false."""

    id: str
    count: Count = 0
    devmem: Count = 0
    devcore: Count = 0
    type: str = ""
    numa: int = 0
    mode: str = ""
    health: bool = False


# Nodes


def cards(annotations: Mapping[str, str]) -> tuple[Card, ...]:
    """A register that cannot be read stands for one card that takes nothing, and says why."""
    found: list[Card] = []
    for project, names, read in ((VOLCANO, OF_VOLCANO, _volcano_cards), (HAMI, OF_HAMI, _hami_cards)):
        if names.register in annotations:
            try:
                found += list(read(annotations))
            except (ValueError, RecursionError) as error:
                found.append(
                    Card(UNREADABLE, project, 0, fault=f"the annotation {names.register} is unreadable: {error}")
                )
    return tuple({(card.project, card.name): card for card in found}.values())


def _volcano_cards(annotations: Mapping[str, str]) -> Iterator[Card]:
    for name, slots, memory, its_type, health, mode, *_ in _entries(annotations[OF_VOLCANO.register], 6):
        mode = "mig" if mode == "mig" else _SOFTWARE_MODE
        fault = _fault(mode, is_healthy=is_yes(health))
        yield Card(name, VOLCANO, _number(memory), _number(slots), ALL_CORES, its_type, mode, 0, fault)


def _hami_cards(annotations: Mapping[str, str]) -> Iterator[Card]:
    text, cordoned = annotations[OF_HAMI.register], listed(annotations.get(CORDON, ""))
    is_json = text.lstrip().startswith("[")
    for each in msgspec.json.decode(text, type=list[_Registered]) if is_json else _older_hami_cards(text):
        mode = each.mode or _SOFTWARE_MODE
        fault = "cordoned" if each.id in cordoned else _fault(mode, is_healthy=each.health)
        yield Card(each.id, HAMI, each.devmem, each.count, each.devcore, each.type, mode, each.numa, fault)


def _older_hami_cards(text: str) -> Iterator[_Registered]:
    for name, slots, memory, cores, its_type, numa, health, *more in _entries(text, 7):
        figures = _number(slots), _number(memory), _number(cores)
        mode = more[1] if len(more) > 1 else ""
        yield _Registered(name, *figures, its_type, whole_number(numa) or 0, mode, is_yes(health))


def _fault(mode: str, *, is_healthy: bool) -> str:
    if mode == "mig":
        return "Moorage does not read the geometries of cards in MIG mode"
    return "" if is_healthy else "unhealthy"


def _entries(text: str, fields: int) -> Iterator[list[str]]:
    for entry in filter(None, text.strip().split(":")):
        if len(parts := entry.split(",")) < fields:
            raise ValueError(f"{entry[:80]!r} has {len(parts)} of {fields} fields")
        yield parts


def _number(text: str) -> int:
    if (number := whole_number(text)) is None:
        raise ValueError(f"{text[:80]!r} is not a whole number")
    return number


# Pods


def volcano_sharing(pod: Pod) -> Sharing | None:
    shares = tuple(filter(None, map(_volcano_share, pod.spec.containers)))
    if not shares:
        return None
    given = pod.metadata.annotations
    accepted = _card_filter(given, OF_VOLCANO)
    apart = _group_of(pod) if given.get(GROUP_POLICY) == "spread" else ""
    return Sharing(VOLCANO, shares, accepted._replace(other_than_types=()) if accepted.types else accepted, apart=apart)


def _group_of(pod: Pod) -> str:
    """Volcano makes a PodGroup for each controller whose pods name none."""
    meta = pod.metadata
    if name := next(filter(None, map(meta.annotations.get, _GROUP_NAMES)), None):
        return f"{meta.namespace}/{name}"
    return f"{meta.namespace}/{owner.kind}/{owner.name}" if (owner := meta.controller) else ""


def _volcano_share(container: Container) -> Share | None:
    asked, names = _asked(container), OF_VOLCANO
    if not (count := asked.get(names.number, int(names.memory in asked))):
        return None
    memory, cores = asked.get(names.memory, 0), asked.get(names.cores, 0)
    percent = asked.get(names.percentage, 0 if memory else 100)
    memory = 0 if names.percentage in asked else memory
    return Share(container.name, count, memory, Fraction(percent, 100), cores, cores == ALL_CORES)


def hami_sharing(pod: Pod) -> Sharing | None:
    """Also of a pod that requests only `nvidia.com/gpu`, which on HAMi's nodes takes whole cards."""
    spec, given = pod.spec, pod.metadata.annotations
    lasting = (*(each for each in spec.init_containers if each.is_sidecar), *spec.containers)
    shares = list(filter(None, map(_hami_share, lasting)))
    passing = filter(None, (_hami_share(each) for each in spec.init_containers if not each.is_sidecar))
    shares = _able_to_start(shares, list(passing))
    if not shares:
        return None
    if "mutex" in listed(given.get(CARD_POLICY, "")):
        shares = [each._replace(is_exclusive=True) for each in shares]
    fault = f"HAMi refuses {OF_HAMI.percentage} above 100" if any(each.portion > 1 for each in shares) else ""
    is_plain = all(_asked(each).keys().isdisjoint(HAMI_ALONE) for each in spec.init_containers + spec.containers)
    accepted, in_one_numa_node = _card_filter(given, OF_HAMI), is_yes(given.get(NUMA_BIND, ""))
    return Sharing(HAMI, tuple(shares), accepted, in_one_numa_node, is_plain, fault)


def _able_to_start(lasting: list[Share], passing: list[Share]) -> list[Share]:
    """An init container's cards stay charged to the pod, and serve the containers after it. So shares take the peak."""
    for init in passing:
        alike = (place for place, each in enumerate(lasting) if bool(each.portion) == bool(init.portion))
        if (place := next(alike, None)) is not None:
            share = lasting[place]
            lasting[place] = Share(
                share.container,
                max(share.cards, init.cards),
                max(share.memory, init.memory),
                max(share.portion, init.portion),
                max(share.cores, init.cores),
                share.is_exclusive or init.is_exclusive,
            )
        elif lasting and init.portion == 1:
            lasting[0] = init._replace(cards=max(init.cards, lasting[0].cards), cores=max(init.cores, lasting[0].cores))
        elif not any(each.portion == 1 and each.cards >= init.cards for each in lasting):
            lasting.append(init)
    return lasting


def _hami_share(container: Container) -> Share | None:
    asked, names = _asked(container), OF_HAMI
    if not (count := asked.get(names.number, int(any(map(asked.__contains__, HAMI_ALONE))))):
        return None
    memory, percent = asked.get(names.memory, 0), asked.get(names.percentage)
    wants_all = names.memory not in asked if percent is None else percent == 100
    cores = min(asked.get(names.cores, ALL_CORES if wants_all else 0), ALL_CORES)
    return Share(
        container.name, count, memory, Fraction(0 if memory else percent or 100, 100), cores, cores == ALL_CORES
    )


def _asked(container: Container) -> dict[str, int]:
    return scheduling_units(container.resources.requests | container.resources.limits)


def _card_filter(annotations: Mapping[str, str], names: Names) -> CardFilter:
    keys = (USE_TYPES, AVOID_TYPES, names.use, names.avoid, names.mode)
    return CardFilter(*(listed(annotations.get(key, "")) for key in keys))


def holdings(pod: Pod, project: str) -> tuple[Holding, ...]:
    """None if the record cannot be read: the pod then counts by what it asks."""
    text = pod.metadata.annotations.get((OF_VOLCANO if project == VOLCANO else OF_HAMI).assigned, "")
    try:
        by_container = [list(map(_holding, _entries(each, 4))) for each in text.split(";")]
    except ValueError:
        return ()
    first = pod.spec.init_containers
    # Older versions of HAMi list no init containers. A record of its own ends with a separator.
    if project == VOLCANO or len(by_container) <= len(first) + len(pod.spec.containers):
        first = ()
    passing = {place for place, each in enumerate(first) if not each.is_sidecar}
    held = [each for place, some in enumerate(by_container) if place not in passing for each in some]
    for init in (each for place in sorted(passing) for each in by_container[place]):
        same = [each for each in held if each.card == init.card]
        memory, cores = init.memory - sum(each.memory for each in same), init.cores - sum(each.cores for each in same)
        if same:
            held[held.index(same[0])] = Holding(
                init.card, same[0].memory + max(memory, 0), same[0].cores + max(cores, 0)
            )
        else:
            held.append(init)
    return tuple(held)


def _holding(fields: list[str]) -> Holding:
    """A MIG instance is named after its card, as in GPU-a[1-2]."""
    return Holding(fields[0].partition("[")[0], _number(fields[2]), _number(fields[3]))
