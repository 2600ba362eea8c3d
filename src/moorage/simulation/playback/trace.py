"""The jobs of a trace, whatever file they came from."""

from datetime import datetime

from msgspec import Struct

from moorage.api.pod import PodTemplate


class Template(Struct, frozen=True, eq=False):
    """Of a job that was recorded with its pods. Equal ones are made once, so they compare by identity."""

    namespace: str
    pod: PodTemplate


class Ask(Struct, frozen=True, gc=False):
    """What a job wants. The amounts are for all its pods together, in scheduling units."""

    gpus: int = 0
    cpu: int = 0
    memory: int = 0
    pods: int = 0
    """0 for as few as the largest node allows."""
    tier: int | str | None = None
    """A number, or the name of a level."""
    queue: str = ""
    priority: int | str | None = None
    """A value, or the name of a class."""
    template: Template | None = None
    """It takes the place of the amounts."""


class TraceJob(Struct, frozen=True, gc=False):
    name: str
    submit: float
    duration: float
    ask: Ask
    estimate: float | None = None
    where: str = ""
    """Its file and line."""


class Trace(Struct):
    jobs: list[TraceJob]
    warnings: list[str]
    began: datetime | None = None
    """The date of second 0, if the file gave dates."""
