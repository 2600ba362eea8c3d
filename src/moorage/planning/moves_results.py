"""What `moorage moves` answers. The field names are those of the JSON output."""

from collections.abc import Sequence

from msgspec import Struct, field

from moorage.moves.model import Move
from moorage.moves.scene import Scene

_HOUR = 3600


class PlannedMove(Struct, gc=False):
    """The pod is evicted, and its controller's replacement lands on the target."""

    namespace: str
    name: str
    source: str = field(name="from")
    target: str = field(name="to")
    gang: str | None = None
    """Its members are next to each other, and move at once."""
    lost_gpu_hours: float = 0
    """Its GPUs times its run time, if it saves nothing."""


class Landing(Struct, gc=False):
    namespace: str
    name: str
    node: str


class Blocker(Struct, gc=False):
    """Why a node is not emptied."""

    node: str
    pod: str | None
    """`namespace/name`, unless the cause is the node's own."""
    message: str


class Saving(Struct):
    nodes: int
    """Before any goes."""
    lower_bound: float
    """No nodes that hold all the pods are fewer, or with prices cost less by the hour."""
    hourly_cost: float | None = None
    """Before any goes. With `hourly_saving`, None unless prices are given."""
    hourly_saving: float | None = None


class Wave(Struct):
    added: list[str]
    """The new nodes that come before its moves."""
    moves: int
    """How many of the answer's moves, which are in the order of the waves."""
    emptied: list[str]
    added_after: list[str]
    """The new nodes that come once the emptied ones have gone."""
    blocked: list[Blocker]


class Moves(Struct):
    moves: list[PlannedMove]
    """In the order in which they can be made."""
    emptied: list[str]
    optimal: bool
    """It is proved that no answer is better, or that there is none."""
    message: str | None
    found: bool
    """Whether all that was asked for holds after the moves."""
    warnings: list[str]
    placed: list[Landing] = []
    """Where the pods that waited then go."""
    saving: Saving | None = None
    waves: list[Wave] = []
    blocked: list[Blocker] = []
    """For each node that a shrink must keep whatever the room, the first cause."""


def planned_moves(scene: Scene, moves: Sequence[Move]) -> list[PlannedMove]:
    """Ask before they are made."""
    return [
        PlannedMove(
            pod.namespace,
            pod.name,
            source,
            target,
            pod.gang.key.name if pod.gang else None,
            round(scene.gpus(pod) * scene.run_time(pod) / _HOUR, 3),
        )
        for pod, source, target in moves
    ]
