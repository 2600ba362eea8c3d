"""What the fleet decides for one workload."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from moorage.fleet.decide.claims import Claims
from moorage.fleet.decide.problem import Shares
from moorage.fleet.decide.programme import Routing
from moorage.fleet.decide.workloads import Workload
from moorage.fleet.formats.traffic import Split


class Anchor(NamedTuple):
    """The data of a workload that may not start afresh."""

    claims: Claims
    homes: frozenset[str]
    """The members that run it, or have volumes from when they did."""
    dormant: Mapping[str, int]
    """How many replicas beyond its share would find their volumes in each member."""


class Situation(NamedTuple):
    present: Mapping[str, int]
    """Its share in each member that has one."""
    after_loss: bool = False
    """Then whatever fits is placed."""
    pinned: Mapping[str, int] = {}
    """Shares that cannot change, such as a silent member's. They are not in `present`, and the rest is divided."""
    refused: Mapping[str, str] = {}
    """Why each of these members may not have it, whatever the policy says."""
    floors: Mapping[str, int] = {}
    ceilings: Mapping[str, int] = {}
    has_started: bool = False
    """It runs once, and its work has been given out: each member in `present` keeps it, and no other gets it."""
    lost: Mapping[str, int] = {}
    """The shares that are to be placed elsewhere."""
    unplaced: Mapping[str, int] = {}
    """Shares that were lost earlier, and have not all found room since."""
    stuck: tuple[str, ...] = ()
    """The lost members whose shares may not be."""
    anchor: Anchor | None = None


class PlacedPod(NamedTuple):
    cluster: str
    name: str
    node: str
    devices: Sequence[str] = ()


class Figures(NamedTuple):
    hourly_cost: float | None = None
    routing: Routing | None = None
    survivors: int = 0
    """The replicas that are left after the loss of the largest cluster."""


class Decision(NamedTuple):
    workload: Workload
    shares: Shares
    """Without zeros, and with those that are pinned."""
    replicas: int
    """How many were to be placed."""
    message: str = ""
    """The shortfall, if the request is not met in full."""
    missing: Mapping[str | None, int] = {}
    """The replicas that found no place, by the cluster that should have had them if there is one."""
    pods: Sequence[PlacedPod] = ()
    allowed: Sequence[str] = ()
    passed_over: Mapping[str, str] = {}
    """Why each other cluster got nothing."""
    notes: Sequence[str] = ()
    figures: Figures = Figures()
    displaced: Mapping[str, int] = {}
    """Of an anchored workload, the replicas that each member would lose although they are still asked for."""
    split: Split | None = None
    """Overrides the routing, while a roll-out tries a version on a part of the traffic."""
    failing: frozenset[str] = frozenset()
    """The members whose replicas have all failed."""

    @property
    def served(self) -> Shares:
        """The shares that traffic follows. If all have failed, there is nowhere better to send it."""
        return {name: share for name, share in self.shares.items() if name not in self.failing} or self.shares
