"""What a plugin makes of one pod: a Filter or a Scorer, which holds all that it needs to judge nodes."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, cast

import numpy as np

from moorage.framework.conditions import Condition, Favourites
from moorage.framework.plugin import Rejection, Room
from moorage.state.arithmetic import ON_COLUMNS, Arithmetic, Values
from moorage.state.arrays import Mask, Numbers, Rows, count_rows
from moorage.state.loads import Addition
from moorage.state.pods import PodRecord
from moorage.state.traits import PodMatcher

MAX_SCORE = 100
REJECTED = -np.inf
"""The total of a node that a filter rejects."""


class Reach(IntEnum):
    """What a verdict on one node depends on. The framework caches all but the last, under the `key`."""

    NODE = 0
    """The node object."""
    ROW = 1
    """The node's load: its resources, and the requests and ports of its pods."""
    CLUSTER = 2
    """Anything, such as other nodes' pods, or which other nodes are feasible."""


WITH_VOLUMES = object()
"""Among the keys of crowds, it stands for every pod that has volumes."""


class Interest(NamedTuple):
    """All that could change a filter's verdicts, besides a node's coming or going and its plugin's `wakes_on`."""

    pods: Sequence[PodMatcher] = ()
    crowds: Collection[Hashable] = ()
    """Keys. Every pod that the filter `notices` is in one of these, or is selected by one of `pods`."""
    labels: Collection[str] | None = ()
    """The labels of nodes that it reads. None if that is not known."""
    taints: bool = False
    """Whether one node's taints bear on another's verdict."""


class Filter:
    plugin = ""
    place = 0
    """Its plugin's, in the profile's order."""
    reach = Reach.CLUSTER
    key: Hashable = None
    reports_every_reason = False
    """Upstream's message counts only a plugin's first reason on each node, with two exceptions."""
    needs: Mapping[str, int] = {}
    """Resources that must be free on the node, which lets preemption rule nodes out without a trial."""
    named_nodes: Mask | None = None
    """The only nodes that upstream would try. Its message words the others differently."""
    judges_nodes_apart = False
    """Although it reaches the cluster, no other node, nor any pod that leaves one, bears on a node's verdict."""
    minds_every_hold = False
    """A pod that it `notices` counts against all nodes while room is held for it, and not only against that one."""

    def gauged(self) -> Mapping[str, int]:
        """As `needs`, by `Gauge`. These do not decide, though: a node that has them free may still fail."""
        return {}

    def reject(self, rows: Rows) -> Iterable[Rejection]:
        raise NotImplementedError

    def passes(self, row: int) -> bool:
        return not any(each.nodes[0] for each in self.reject(slice(row, row + 1)))

    def conditions(self) -> Sequence[Condition] | None:
        """From a filter that reaches the cluster: a node passes just if it meets these. None if it cannot be put so."""
        return None

    def additions(self) -> Sequence[Addition] | None:
        """From a filter whose reach is the row, if its verdict follows from these sums as the pod would leave them."""
        return None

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

    def awaited(self) -> Sequence[PodMatcher] | None:
        """One of these selects every pod that it `welcomes`. None if that is not known."""
        return None

    def interest(self) -> Interest | None:
        """What a pod that it rejected is filed under while it waits. None if that could be anything."""
        return None

    def is_idle(self) -> bool:
        """Whether it rejects nothing at present. As upstream, it is then not asked about nominated pods either."""
        return False

    def details(self, row: int) -> Iterable[str]:
        """Why this node fails, in figures. Each completes a sentence that begins with the node's name."""
        return [f"fails {self.plugin}: {each.reason}" for each in self.reject(slice(row, row + 1)) if each.nodes[0]]

    def distances(self) -> Numbers | float:
        """For ordering near misses: by row, how far a node is from passing. Lacking all of one resource is 1."""
        return 0

    def unlimited_where_passing(self, rows: Rows) -> Numbers:
        copies = np.full(count_rows(rows), np.inf)
        for rejection in self.reject(rows):
            copies[rejection.nodes] = 0
        return copies


class FixedFilter(Filter):
    """Rejections that are worked out for all nodes at once, and that no pod's coming or going changes.

    Without a key they belong to one pod, and are kept out of the caches.
    """

    judges_nodes_apart = True

    def __init__(
        self,
        key: Hashable,
        rejections: Sequence[Rejection],
        details: Callable[[int], Iterable[str]],
        labels: Collection[str] | None = None,
    ) -> None:
        self.key, self.reach = key, Reach.CLUSTER if key is None else Reach.NODE
        self.is_exact = True
        self._rejections, self._details, self._labels = rejections, details, labels

    def reject(self, rows: Rows) -> Iterable[Rejection]:
        return [Rejection(each.nodes[rows], each.reason, resolvable=False) for each in self._rejections]

    def room(self, rows: Rows) -> Room:
        return Room(self.unlimited_where_passing(rows), self.is_exact)

    def notices(self, other: PodRecord) -> bool:
        return False

    def awaited(self) -> Sequence[PodMatcher]:
        return ()

    def interest(self) -> Interest:
        return Interest(labels=self._labels)

    def details(self, row: int) -> Iterable[str]:
        return self._details(row)


class Scorer:
    plugin = ""
    place = 0
    weight = 1
    reach = Reach.CLUSTER
    key: Hashable = None

    def score(self, rows: Rows) -> Numbers:
        """A new float64 array of whole numbers from 0 to 100. If it reaches the cluster, all rows are feasible."""
        return cast("Numbers", self.formula(rows, ON_COLUMNS))

    def formula(self, rows: Rows | int, math: Arithmetic) -> Values:
        """In place of `score`, from a scorer whose reach is the row."""
        raise NotImplementedError

    def additions(self) -> Sequence[Addition] | None:
        """As a filter's."""
        return None

    def ceiling(self) -> Numbers | None:
        """From a scorer whose reach is the row, if it has a cheaper way than `score`.

        Whole numbers in float32 for all nodes, none below the node's score and nearly all equal to it. The array is the
        caller's to change, until this plugin is next asked for a ceiling.
        """
        return None

    def favourites(self) -> Favourites | None:
        """From a scorer that reaches the cluster; None if it cannot tell."""
        return None


class FixedScorer(Scorer):
    """Final scores that depend on the node objects alone."""

    reach = Reach.NODE

    def __init__(self, key: Hashable, scores: Numbers) -> None:
        self.key, self._scores = key, scores

    def score(self, rows: Rows) -> Numbers:
        return np.array(self._scores[rows], np.float64)
