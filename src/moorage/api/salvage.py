"""What is left of a stored object that cannot be decoded.

Nobody can be asked to correct it first, and leaving it out would give a running pod's room away. So the parts that
cannot be read are cut out, and where that could let more through, the strictest value stands in. The rest is marked
`unreadable`, for those who must not act on half an object.
"""

import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from moorage.api.decoding import convert, located, normalised, shallow
from moorage.api.meta import UNREADABLE, Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.quantity import LARGEST, ResourceList, format_quantity, parse_quantity
from moorage.api.topology import HyperNode

Kind = TypeVar("Kind", bound=Object)
_Path = list[str | int]
_STEP = re.compile(r"\[(\d+)\]|(\w+)")
_LONGEST_CAUSE = 300
_FINE_CUTS = 64
"""Each cut decodes the object again. After this many, whole fields of the spec go."""
_UNKNOWN = format_quantity(LARGEST)
_HOLDS_AMOUNTS = re.compile(r"spec(\.(containers|initContainers)(\.\d+)?)?(\.resources)?(\.requests|\.overhead)?")


def salvage(json: bytes | msgspec.Raw, kind: type[Kind], error: Exception) -> Kind:
    """The JSON is that of a map. `error` is what decoding it raised."""
    document: Any = normalised(msgspec.json.Decoder(float_hook=float).decode(shallow(json)))
    cuts, has_lost_amounts = 0, False
    while True:
        try:
            rest = convert(document, kind)
            break
        except msgspec.ValidationError as refusal:
            path = _path_in(refusal)[: None if cuts < _FINE_CUTS else 2]
        cuts += 1
        if not path:
            document = {"metadata": document.get("metadata")}
        elif not (kind is Pod and _mend_amounts(document, path)):
            del _at(document, path[:-1])[path[-1]]
            has_lost_amounts |= bool(_HOLDS_AMOUNTS.fullmatch(".".join(map(str, path))))
    annotations = rest.metadata.annotations | {UNREADABLE: _cause(error)}
    changes = _strictest(rest, has_lost_amounts)
    return replace(rest, metadata=replace(rest.metadata, annotations=annotations), **changes)


def _cause(error: Exception) -> str:
    what, place = located(error)
    return (f"{place}: {what}" if place else what)[:_LONGEST_CAUSE]


def _path_in(error: msgspec.ValidationError) -> _Path:
    """msgspec does not name a map's key, so that path ends at the map."""
    return [name or int(index) for index, name in _STEP.findall(located(error)[1].partition("[...]")[0])]


def _at(document: Any, path: _Path) -> Any:
    for step in path:
        document = document[step]
    return document


def _mend_amounts(document: Any, path: _Path) -> bool:
    """Returns whether the path was one to a pod's amounts, which can now be read."""
    holder, field = _at(document, path[:-1]), path[-1]
    if field == "restartPolicy":
        holder[field] = "Always"  # A sidecar holds the most.
    elif field in ("requests", "limits", "overhead", "allocatedResources") and isinstance(holder[field], dict):
        # What the status lacks, the spec still says. A limit counts only where there is no request.
        stand_in = _UNKNOWN if path[0] == "spec" else "0"
        holder[field] = {name: each if _is_quantity(each) else stand_in for name, each in holder[field].items()}
    else:
        return False
    return True


def _is_quantity(value: object) -> bool:
    with suppress(ValueError):
        parse_quantity(value)
        return True
    return False


def _strictest(rest: Object, has_lost_amounts: bool) -> dict[str, Any]:
    match rest:
        case Pod() if has_lost_amounts:
            return {"spec": replace(rest.spec, overhead=ResourceList(cpu=LARGEST, memory=LARGEST))}
        case Node():
            # Some pods tolerate a cordon.
            status = replace(rest.status, allocatable=ResourceList(rest.allocatable, pods=0))
            return {"spec": replace(rest.spec, unschedulable=True), "status": status}
        case HyperNode():
            # Were it absent, node labels might come to define the tiers.
            return {"spec": replace(rest.spec, members=())}
    return {}
