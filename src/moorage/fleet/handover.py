"""New before old: which members wait before they give up replicas, and for what."""

from collections.abc import Mapping


def is_move(before: Mapping[str, int], shares: Mapping[str, int]) -> bool:
    """Then the members that shrink wait until the replicas that stay are ready."""
    return any(share > before.get(name, 0) for name, share in shares.items())


def needed_ready(share: int, replicas: int, *, is_autoscaled: bool) -> int:
    """In a member that stays, whose copy has so many replicas. An autoscaler may never ask for its whole share."""
    return min(share, max(1, replicas)) if is_autoscaled else share


def must_keep_claims(replicas: int, staying: int, asked: int, *, is_moving: bool) -> bool:
    """Whether a copy's retention policy is overruled as it shrinks, because the loss is the fleet's doing.

    Only a scale-down is the user's. The deletion of a copy is not one, and nor is the division of a copy that runs all
    the replicas that are still asked for.
    """
    return (staying < replicas and (is_moving or replicas == asked)) or not staying
