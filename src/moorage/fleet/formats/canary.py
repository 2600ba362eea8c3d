"""What a policy says about the steps of a roll-out."""

from typing import Annotated

import msgspec

from moorage.api.meta import Model


class Condition(Model, frozen=True):
    """Holds if every value that the query gives is within the bounds."""

    query: Annotated[str, msgspec.Meta(min_length=1, max_length=4096)]
    """PromQL. Within its strings, $cluster stands for the member that is judged."""
    min: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise ValueError("a condition needs min or max")
        if self.min is not None and self.max is not None and not self.min <= self.max:
            raise ValueError("max is less than min")


class Check(Model, frozen=True):
    """What must follow once the members of a step have the new template ready."""

    pause_seconds: Annotated[float, msgspec.Meta(ge=0, le=1e7)] = 0
    condition: Condition | None = None
    """It is asked after the pause."""


class CanaryStep(Check, frozen=True):
    """One step in which only the canary has the new template."""

    traffic: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None
    """The fraction of the traffic that the canary gets, at most its fraction of the ready replicas."""


class Canary(Model, frozen=True):
    """A new template is tried in one member first. If a step fails, the last good template is put back."""

    steps: Annotated[tuple[CanaryStep, ...], msgspec.Meta(min_length=1, max_length=20)] = (CanaryStep(),)
    cluster: str = ""
    """By default, the member with the smallest share."""
    rest: Check = Check()
    """For the other members, which follow all at once or one at a time, as `rollout` says."""
