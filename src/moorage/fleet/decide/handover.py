"""New before old: which members wait before they give up replicas, and for what."""

from collections.abc import Mapping

from moorage.api.documents import Body

ASKED = "moorage.dev/asked"
"""On a copy: the whole workload's count when the copy was last written."""


def is_move(before: Mapping[str, int], shares: Mapping[str, int]) -> bool:
    """Then the members that shrink wait until the replicas that stay are ready."""
    return any(share > before.get(name, 0) for name, share in shares.items())


def needed_ready(share: int, replicas: int, *, is_autoscaled: bool) -> int:
    """In a member that stays, whose copy has so many replicas. An autoscaler may never ask for its whole share."""
    return min(share, max(1, replicas)) if is_autoscaled else share


def with_asked(body: Body, asked: int) -> Body:
    """For a copy whose controller deletes claims, so that a later scale-down can be told from any other reduction."""
    meta = body["metadata"]
    return body | {"metadata": meta | {"annotations": (meta.get("annotations") or {}) | {ASKED: str(asked)}}}


def must_keep_claims(copy: Body, replicas: int, staying: int, asked: int, *, is_moving: bool) -> bool:
    """Whether a copy's retention policy is overruled as it shrinks, because the loss is the fleet's doing.

    Only a scale-down is the user's, and only as far as the count is known to have fallen. The deletion of a copy is not
    one, and nor is what a change of strategy takes away.
    """
    before = str((copy["metadata"].get("annotations") or {}).get(ASKED))
    fallen = int(before) - asked if before.isdecimal() else 0
    return (staying < replicas and (is_moving or replicas - staying > fallen)) or not staying
