"""Sets `spec.networkTopology` on a manifest, for programs that write their own."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Literal

from moorage.api.decoding import convert_strictly
from moorage.api.errors import InputError
from moorage.api.gangs.lws import LeaderWorkerSet
from moorage.api.gangs.model import NetworkTopology
from moorage.api.gangs.volcano import PodGroup, VolcanoJob

_KINDS = [(each.api_version, each.kind) for each in (LeaderWorkerSet, PodGroup, VolcanoJob)]


def with_network_topology(
    manifest: Mapping[str, Any], /, *, mode: Literal["hard", "soft"] = "hard", highest_tier_allowed: int = 1
) -> dict[str, Any]:
    """A copy of a LeaderWorkerSet, or of Volcano's PodGroup or Job, that asks for this topology. Raises InputError."""
    if not isinstance(manifest, Mapping):
        raise InputError(f"expected a manifest as a mapping, got {type(manifest).__name__}")
    copy = deepcopy(dict(manifest))
    version, kind, metadata, spec = map(copy.get, ("apiVersion", "kind", "metadata", "spec"))
    name = metadata.get("name") if isinstance(metadata, Mapping) else None
    origin = f"{kind or 'the manifest'} {name or ''}".rstrip()
    if (version, kind) not in _KINDS:
        known = ", ".join(f"{each_kind} of {each_version}" for each_version, each_kind in _KINDS)
        raise InputError(f"{origin}: only these kinds have spec.networkTopology: {known}")
    if not isinstance(spec, Mapping | None):
        raise InputError(f"{origin}: spec: expected a mapping")
    given = {"mode": mode, "highestTierAllowed": highest_tier_allowed}
    try:
        topology = convert_strictly(given, NetworkTopology, "spec.networkTopology")
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    field = {"mode": topology.mode, "highestTierAllowed": topology.highest_tier_allowed}
    stated = {key: value for key, value in field.items() if value is not None}
    return copy | {"spec": {**(spec or {}), "networkTopology": stated}}
