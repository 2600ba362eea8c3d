"""What teaches an API server `spec.networkTopology` on a LeaderWorkerSet, and the annotations that stand in for it."""

from moorage.api.documents import Body
from moorage.api.gangs.lws import TIER_ZERO, LeaderWorkerSet
from moorage.api.gangs.volcano import TOPOLOGY_MODE, TOPOLOGY_TIER
from moorage.api.kinds import group_of

_GROUP = group_of(LeaderWorkerSet.api_version)
LWS_CRD = f"{LeaderWorkerSet.plural}.{_GROUP}"
_ANNOTATED = (
    "metadata",
    "spec.leaderWorkerTemplate.leaderTemplate.metadata",
    "spec.leaderWorkerTemplate.workerTemplate.metadata",
)


def lws_patch() -> list[Body]:
    """A JSON patch for the CRD named `LWS_CRD`. Applying it twice is the same as once."""
    mode = {
        "description": "hard waits until a group fits within highestTierAllowed; soft goes on up to the whole cluster.",
        "type": "string",
        "enum": ["hard", "soft"],
        "default": "hard",
    }
    tier = {
        "description": "The widest domain that a group may span: 0 is one node, 1 a rack, 2 a zone, and so on.",
        "type": "integer",
        "format": "int32",
        "minimum": 0,
        "default": 1,
    }
    field = {
        "description": "How close together Moorage places the pods of each group.",
        "type": "object",
        "properties": {"mode": mode, "highestTierAllowed": tier},
    }
    version = "/spec/versions/0"
    return [
        # A patch can name a version only by its place, so it fails rather than change another one.
        {"op": "test", "path": f"{version}/name", "value": LeaderWorkerSet.api_version.rpartition("/")[2]},
        {
            "op": "add",
            "path": f"{version}/schema/openAPIV3Schema/properties/spec/properties/networkTopology",
            "value": field,
        },
    ]


def annotation_policy() -> Body:
    """The spec of a ValidatingAdmissionPolicy that fails for the values which the field's schema refuses."""
    rules = ((TOPOLOGY_MODE, "hard|soft", "hard or soft"), (TOPOLOGY_TIER, "[+]?[0-9]{1,18}", "0 or more"))
    return _policy(
        {
            f"{place}.annotations[{key}]: expected {expected}": (
                f"{_annotation(place, key)}.optMap(value, value.matches('^({pattern})$')).orValue(true)"
            )
            for place in _ANNOTATED
            for key, pattern, expected in rules
        }
    )


def tier_zero_policy() -> Body:
    """The spec of a ValidatingAdmissionPolicy that fails for tier 0."""
    checks = {
        f"spec.networkTopology.highestTierAllowed: {TIER_ZERO}": (
            "object.?spec.?networkTopology.?highestTierAllowed.orValue(1) != 0"
        )
    }
    for place in _ANNOTATED:
        is_zero = f"{_annotation(place, TOPOLOGY_TIER)}.orValue('').matches('^[+]?0+$')"
        checks[f"{place}.annotations[{TOPOLOGY_TIER}]: {TIER_ZERO}"] = f"!{is_zero}"
    return _policy(checks)


def _annotation(place: str, key: str) -> str:
    return f"object.?{place.replace('.', '.?')}.?annotations[?'{key}']"


def _policy(checks: dict[str, str]) -> Body:
    """`checks` has a CEL expression for each message."""
    resources = {
        "apiGroups": [_GROUP],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": [LeaderWorkerSet.plural],
    }
    # An object that is older than the policy must still be able to lose its finalizers.
    is_edited = (
        "oldObject == null || object.?spec != oldObject.?spec"
        " || object.metadata.?annotations != oldObject.metadata.?annotations"
    )
    return {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [resources]},
        "matchConditions": [{"name": "is-edited", "expression": is_edited}],
        "validations": [{"expression": expression, "message": message} for message, expression in checks.items()],
    }
