"""What the framework asks of every plugin, built in or adapted from a user's.

PreFilter and PreScore are where a plugin looks at the pod. They return a Filter or a Scorer that holds all it needs to
judge nodes, or None if the plugin has nothing to say about this pod. For built-in plugins that happens once for each
shape, so they may read only what is in the shape, and the pod's volumes.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, ClassVar, NamedTuple, cast

import msgspec
import numpy as np

from moorage.api.config import ProfileConfig
from moorage.framework.pacing import Paced
from moorage.framework.plugin import SKIP, ApiClient, Refusal, Rejection, Room, Skip, Wait
from moorage.state.arithmetic import ON_COLUMNS, Arithmetic, Values
from moorage.state.arrays import Mask, Numbers, Rows, count_rows
from moorage.state.changes import Cause
from moorage.state.pods import PodRecord
from moorage.state.storage import VolumeChoice
from moorage.state.views import ClusterView

if TYPE_CHECKING:
    from moorage.framework.victims import Preemption, VictimSearch

MAX_SCORE = 100


class Reach(IntEnum):
    """What a verdict on one node depends on. The framework caches all but the last, under the `key`."""

    NODE = 0
    """The node object."""
    ROW = 1
    """The node's load: its resources, and the requests and ports of its pods."""
    CLUSTER = 2
    """Anything, such as other nodes' pods, or which other nodes are feasible."""


class Filter:
    plugin = ""
    reach = Reach.CLUSTER
    key: Hashable = None
    reports_every_reason = False
    """Upstream's message counts only a plugin's first reason on each node, with two exceptions."""
    needs: Mapping[str, int] = {}
    """Resources that must be free on the node, which lets preemption rule nodes out without a trial."""
    named_nodes: Mask | None = None
    """The only nodes that upstream would try. Its message words the others differently."""

    def reject(self, rows: Rows) -> Iterable[Rejection]:
        raise NotImplementedError

    def passes(self, row: int) -> bool:
        return not any(each.nodes[0] for each in self.reject(slice(row, row + 1)))

    def room(self, rows: Rows) -> Room:
        if self.reach is Reach.CLUSTER:
            return Room(np.inf, exact=False)
        return Room(self.unlimited_where_passing(rows), exact=self.reach is Reach.NODE)

    def room_with_help(self, rows: Rows) -> Room:
        """A bound that still holds after pods that it `welcomes` have been placed."""
        return Room(np.inf, exact=False)

    def notices(self, other: PodRecord) -> bool:
        """Whether the other pod's coming or going could change a verdict. Asked of filters that reach the cluster."""
        return True

    def welcomes(self, other: PodRecord) -> bool:
        """Whether the other pod's arrival could make a rejected node pass."""
        return self.notices(other)

    def is_idle(self) -> bool:
        """Whether it rejects nothing at present. As upstream, it is then not asked about nominated pods either."""
        return False

    def details(self, row: int) -> Iterable[str]:
        """Why this node fails, in figures. Each completes a sentence that begins with the node's name."""
        return [f"fails {self.plugin}: {each.reason}" for each in self.reject(slice(row, row + 1)) if each.nodes[0]]

    def unlimited_where_passing(self, rows: Rows) -> Numbers:
        copies = np.full(count_rows(rows), np.inf)
        for rejection in self.reject(rows):
            copies[rejection.nodes] = 0
        return copies


class FixedFilter(Filter):
    """Rejections that are worked out for all nodes at once, and that no pod's coming or going changes.

    Without a key they belong to one pod, and are kept out of the caches.
    """

    def __init__(self, key: Hashable, rejections: Sequence[Rejection], details: Callable[[int], Iterable[str]]) -> None:
        self.key, self.reach = key, Reach.CLUSTER if key is None else Reach.NODE
        self.is_exact = True
        self._rejections, self._details = rejections, details

    def reject(self, rows: Rows) -> Iterable[Rejection]:
        return [Rejection(each.nodes[rows], each.reason, resolvable=False) for each in self._rejections]

    def room(self, rows: Rows) -> Room:
        return Room(self.unlimited_where_passing(rows), self.is_exact)

    def notices(self, other: PodRecord) -> bool:
        return False

    def details(self, row: int) -> Iterable[str]:
        return self._details(row)


class Scorer:
    plugin = ""
    weight = 1
    reach = Reach.CLUSTER
    key: Hashable = None

    def score(self, rows: Rows) -> Numbers:
        """A new float64 array of whole numbers from 0 to 100. If it reaches the cluster, all rows are feasible."""
        return cast("Numbers", self.formula(rows, ON_COLUMNS))

    def formula(self, rows: Rows | int, math: Arithmetic) -> Values:
        """In place of `score`, from a scorer whose reach is the row."""
        raise NotImplementedError


class FixedScorer(Scorer):
    """Final scores that depend on the node objects alone."""

    reach = Reach.NODE

    def __init__(self, key: Hashable, scores: Numbers) -> None:
        self.key, self._scores = key, scores

    def score(self, rows: Rows) -> Numbers:
        return np.array(self._scores[rows], np.float64)


class Setup(NamedTuple):
    cluster: ClusterView
    profile: ProfileConfig


class Binding(msgspec.Struct, frozen=True, gc=False):
    pod: PodRecord
    node: str
    volumes: Sequence[VolumeChoice] = ()
    annotations: Mapping[str, str] | None = None
    """The API server copies these onto the pod as it binds it."""


class PluginError(Exception):
    """A user's plugin raised, or answered with something unusable. It fails one attempt and nothing else."""


class InternalPlugin:
    name: str
    wakes_on: ClassVar[Cause] = Cause.NONE
    """What can help a pod that it rejected, besides changes to nodes and pods: those follow from its filter."""
    reads_only_rules: ClassVar[bool] = False
    """Whether its PreFilter and PreScore read neither the pod's requests nor its volumes, so pods that differ only in
    those can share their answers."""

    patience_seconds: float = 0
    """How long a binding may wait for `is_prepared`."""

    def __init__(self, setup: Setup) -> None:
        self.cluster = setup.cluster

    def pre_enqueue(self, pod: PodRecord) -> Refusal | None:
        return None

    def queue_sort(self, pod: PodRecord) -> tuple[float, ...]:
        return ()

    def pre_filter(self, pod: PodRecord) -> Filter | Refusal | None:
        return None

    def post_filter(self, pod: PodRecord, search: "VictimSearch") -> "Paced[Preemption | None]":
        raise NotImplementedError

    def pre_score(self, pod: PodRecord) -> Scorer | None:
        return None

    def choose_volumes(self, pod: PodRecord, row: int) -> Sequence[VolumeChoice]:
        """The part of Reserve that the state records, and that a trial can therefore roll back."""
        return ()

    def reserve(self, binding: Binding) -> Refusal | None:
        return None

    def unreserve(self, binding: Binding) -> None:
        return None

    def permit(self, binding: Binding) -> Refusal | Wait | None:
        return None

    async def pre_bind(self, binding: Binding, api: ApiClient) -> None:
        return None

    def is_prepared(self, binding: Binding) -> bool:
        """Whether others have done what `pre_bind` asked of them. It is asked again when the pod's storage changes."""
        return True

    async def bind(self, binding: Binding, api: ApiClient) -> Skip | None:
        return SKIP

    async def post_bind(self, binding: Binding, api: ApiClient) -> None:
        return None
