"""Moorage's own model of a gang. Nothing past the translators knows which project's objects described it."""

from collections.abc import Callable, Mapping
from reprlib import repr as shown
from typing import Literal, NamedTuple

from moorage.api.meta import Count, Labels, Model, Object
from moorage.api.pod import Pod, PodSpec
from moorage.api.selectors import EVERYTHING, Selector, as_integer

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
RANKS_PER_LEADER = 100_000
"""A leader's rank is a multiple of this, and its followers have the next ones."""


class Confinement(Model, frozen=True):
    """The pods take the lowest tier at which they fit. If it is `hard`, they stop at the tier or the level."""

    hard: bool
    tier: int | None = None
    level: str = ""
    """A node label, or the name of a tier of HyperNodes."""


class NetworkTopology(Model, frozen=True):
    """The field of that name in Volcano's objects and in a LeaderWorkerSet."""

    mode: Literal["hard", "soft"] = "hard"
    highest_tier_allowed: Count | None = None
    highest_tier_name: str = ""

    def __post_init__(self) -> None:
        if self.highest_tier_name and self.highest_tier_allowed is not None:
            raise ValueError("give highestTierAllowed or highestTierName, not both")

    def confinement(self, default_tier: int | None = None) -> Confinement:
        unstated = self.highest_tier_allowed is None and not self.highest_tier_name
        return Confinement(
            self.mode == "hard", default_tier if unstated else self.highest_tier_allowed, self.highest_tier_name
        )


class SubgroupRule(Model, frozen=True):
    """Splits some of a gang's pods into subgroups, each of which is placed whole, inside the gang's domain."""

    name: str
    size: int
    selector: Selector = EVERYTHING
    keys: tuple[str, ...] = ()
    """Pods with equal values of these labels form a subgroup."""
    at_least: int = 0
    confinement: Confinement | None = None
    shared_label: str = ""

    def group_of(self, labels: Mapping[str, str]) -> tuple[str, ...] | None:
        if not self.selector.matches(labels) or not all(key in labels for key in self.keys):
            return None
        return tuple(labels[key] for key in self.keys)


class Followers(Model, frozen=True):
    """The members that are created only after their leader has a node."""

    make: Callable[[int], Pod]
    """From a rank, the pod as its controller would send it."""
    leader_template: PodSpec
    """Whatever else the leader has was added by admission."""
    revision_label: str
    """Pods that agree on it were made from the same templates."""
    role_label: str = ""
    sizes: dict[str, int] = {}
    """Where there are several leaders: by role, the pods that each makes up with its followers."""


class GangSpec(Model, frozen=True):
    minimum: int
    role_minimums: dict[str, int] = {}
    confinement: Confinement | None = None
    shared_label: str = ""
    """A node label of which all the pods' nodes must have the same value."""
    subgroups: tuple[SubgroupRule, ...] = ()
    family: Labels = {}
    """The labels of the other replicas of the same workload, which should be on other nodes."""
    followers: Followers | None = None
    problem: str = ""
    """Why the gang cannot be placed as it is written."""
    spares_preempt: bool = False
    """Its pods above the minimum are wanted as much as lone pods are, and so may evict too."""
    remaining: int | None = None
    """The most pods that its controller will still run, where that may be fewer than the minimum."""
    eventual: int = 0
    """How many members there will be, where some may come only after others run. It then needs only those present."""
    is_one_pod_set: bool = False
    """Its leader is made from the same template as the others."""
    is_divided: bool = False
    """Its members ask for a topology that `confinement` does not cover: that of a pod set, or of its slices."""
    has_later_stage: bool = False
    """Pods that are made only once these run will have to share a domain with them."""
    latecomer: tuple[str, PodSpec] | None = None
    """The role and template of a pod that is made only once the others are ready."""

    def ranks_led_by(self, rank: int, labels: Mapping[str, str]) -> range:
        """Of the members that are created only after this one has a node."""
        if (followers := self.followers) is None or rank % RANKS_PER_LEADER:
            return range(0)
        size = followers.sizes.get(labels.get(followers.role_label, ""), 0) if followers.sizes else self.minimum
        return range(rank + 1, rank + min(size, RANKS_PER_LEADER))


class GangKey(NamedTuple):
    kind: type[Object]
    """The kind of the object that describes the gang; Pod if the members alone do."""
    namespace: str
    owner: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Membership(Model, frozen=True):
    gang: GangKey
    rank: int
    role: str = ""
    stated: GangSpec | None = None
    """What the pod itself says of its gang."""
    has_leader: bool = False
    """Whether a leader is made first, and decides what the others are like."""
    job_set: str = ""
    """The JobSet that made it, whose stage limits what the gang can wait for."""

    @property
    def is_leader(self) -> bool:
        return self.has_leader and not self.rank % RANKS_PER_LEADER


def rank_of(pod: Pod, *keys: str) -> int:
    """From the first of these labels that holds a number, else from the end of the pod's name."""
    texts = (*(pod.metadata.labels.get(key, "") for key in keys), pod.metadata.name.rpartition("-")[2].lstrip("p"))
    return next((rank for text in texts if (rank := as_integer(text)) is not None), 0)


def positive(annotations: Mapping[str, str], key: str) -> int:
    """Raises ValueError, naming the key."""
    number = as_integer(annotations.get(key, ""))
    if number is None or number < 1:
        raise ValueError(f"annotation {key}: expected a number of at least 1, got {shown(annotations.get(key, ''))}")
    return number
