"""A hub drops the status fields that its CRD lacks, so the newer ones of a Placement's basis are an annotation too.

Without it, a controller that is newer than the CRD would write them for ever, and forget them at each restart.
"""

import msgspec

from moorage.api.documents import Body, Document

_ANNOTATION = "moorage.dev/basis"
_IN_EVERY_CRD = frozenset(("request", "market", "allowed", "cause", "shortfall", "rebalancedAt"))


def with_spare_basis(placement: Body) -> Body:
    """`placement` has no metadata yet."""
    newer = {key: value for key, value in _basis(placement).items() if key not in _IN_EVERY_CRD}
    notes = {_ANNOTATION: msgspec.json.encode(newer, order="sorted").decode()} if newer else {}
    return placement | {"metadata": {"annotations": notes}}


def with_whole_fields(patch: Body, placement: Body) -> Body:
    """A CRD that has just been upgraded would refuse a part of a field that it had dropped."""
    changed, basis = _basis(patch), _basis(placement)
    whole = {key: _filled(value, basis.get(key)) for key, value in changed.items()}
    return patch | {"status": patch["status"] | {"basis": whole}} if whole else patch


def restored(placement: Document) -> Body:
    try:
        newer = msgspec.json.decode((placement.metadata.get("annotations") or {}).get(_ANNOTATION, "{}"), type=dict)
    except (msgspec.DecodeError, RecursionError):
        newer = {}
    body = placement.body
    return body | {"status": body["status"] | {"basis": _basis(body) | newer}} if newer and _basis(body) else body


def _basis(placement: Body) -> Body:
    status = placement.get("status")
    basis = status.get("basis") if isinstance(status, dict) else None
    return basis if isinstance(basis, dict) else {}


def _filled(change: object, value: object) -> object:
    if isinstance(change, dict) and isinstance(value, dict):
        return value | {key: _filled(each, value.get(key)) for key, each in change.items()}
    return change
