"""The three-way merge: what is given is set, what was applied before and is now omitted goes, and the rest stays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from moorage.api.documents import Body, map_at


class Rules(NamedTuple):
    keys: Mapping[str, str]
    """For each list that is merged, by its name, the field that identifies an entry. Other lists are replaced."""
    unions: frozenset[str] = frozenset()
    """Maps, and lists of them, that keep only the fields that are given."""
    drops_whole_maps: bool = False
    """Whether a map that is omitted also takes with it what others wrote there."""


_BY_NAME = dict.fromkeys(("containers", "initContainers", "volumes"), "name")
INFERRED = Rules(_BY_NAME)
"""Where what was applied before is only a guess."""
STRATEGIC = Rules(
    _BY_NAME
    | dict.fromkeys(("env", "imagePullSecrets", "resourceClaims", "schedulingGates"), "name")
    | {"ports": "containerPort", "volumeMounts": "mountPath", "volumeDevices": "devicePath", "hostAliases": "ip"}
    | {"topologySpreadConstraints": "topologyKey", "ownerReferences": "uid"},
    frozenset({"strategy", "volumes", "resourceClaims"}),
    drops_whole_maps=True,
)
"""kubectl's, for Kubernetes' own kinds."""
CUSTOM = Rules({}, drops_whole_maps=True)
"""kubectl's, for custom resources."""


def merge(applied: Body, old: Body, new: Body, rules: Rules = INFERRED, name: str = "") -> Body:
    """`name` is that of the field that holds these maps."""
    merged = {}
    for key, value in old.items():
        if key in new or (key not in applied and not (new and name in rules.unions)):
            merged[key] = value
        elif (
            isinstance(value, dict) and not rules.drops_whole_maps and (rest := merge(map_at(applied, key), value, {}))
        ):
            merged[key] = rest
    for key, value in new.items():
        if value is None and key in old:
            del merged[key]
        elif isinstance(value, dict):
            merged[key] = merge(map_at(applied, key), map_at(old, key), value, rules, key)
        elif key in rules.keys and isinstance(value, list):
            merged[key] = _merge_list(applied.get(key), old.get(key), value, rules, key)
        else:
            merged[key] = value
    return merged


def _merge_list(applied: Any, old: Any, new: list[Any], rules: Rules, name: str) -> list[Any]:
    before, current, given = (_by_key(each, rules.keys[name]) for each in (applied, old, new))
    if len(given) != len(new) or not (new or rules.drops_whole_maps):
        return new
    # What others added keeps its place among the entries that were there, as far as their new order allows.
    place = {key: index for index, key in enumerate(current)}
    theirs = [key for key in current if key not in given and key not in before]
    # The server counts a new entry that fills the gap of a dropped one as the last.
    dropped, added = len(current.keys() & before.keys() - given.keys()), [key for key in given if key not in current]
    place |= dict.fromkeys(added[:dropped], len(current))
    merged = []
    for key, entry in given.items():
        while theirs and place[theirs[0]] < place.get(key, -1):
            merged.append(current[theirs.pop(0)])
        merged.append(merge(before.get(key, {}), current.get(key, {}), entry, rules, name))
    return merged + [current[key] for key in theirs]


def _by_key(entries: Any, field: str) -> dict[str | int, Body]:
    if not isinstance(entries, list):
        return {}
    return {each[field]: each for each in entries if isinstance(each, dict) and isinstance(each.get(field), str | int)}
