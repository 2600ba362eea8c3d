"""What the framework asks of every plugin, built in or adapted from a user's.

PreFilter and PreScore are where a plugin looks at the pod. They return a Filter or a Scorer that holds all it needs to
judge nodes, or None if the plugin has nothing to say about this pod. For built-in plugins that happens once for each
shape, so they may read only what is in the shape, and the pod's volumes.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import msgspec

from moorage.api.config.model import ProfileConfig
from moorage.framework.filters import Filter, Scorer
from moorage.framework.pacing import Paced
from moorage.framework.plugin import SKIP, ApiClient, Refusal, Skip, Wait
from moorage.framework.preemption.victims import Preemption, VictimSearch
from moorage.state.changes import Cause
from moorage.state.pods import Allocation, DeviceChoice, PodRecord
from moorage.state.storage import VolumeChoice
from moorage.state.views import ClusterView

if TYPE_CHECKING:
    from moorage.state.devices.devices import Preference


class Setup(NamedTuple):
    cluster: ClusterView
    profile: ProfileConfig


class Binding(msgspec.Struct, frozen=True, gc=False):
    pod: PodRecord
    node: str
    allocations: Sequence[Allocation] = ()
    annotations: Mapping[str, str] | None = None
    """The API server copies these onto the pod as it binds it."""

    @property
    def volumes(self) -> list[VolumeChoice]:
        return [each for each in self.allocations if isinstance(each, VolumeChoice)]

    @property
    def devices(self) -> list[DeviceChoice]:
        return [each for each in self.allocations if isinstance(each, DeviceChoice)]


class PluginError(Exception):
    """A user's plugin raised, or answered with something unusable. It fails one attempt and nothing else."""


class InternalPlugin:
    """A plugin, as the framework sees it. The framework knows none by name: each declares what must be known of it."""

    name: str
    preempts: ClassVar[bool] = False
    """Whether its PostFilter evicts by the victim policy, so that a gang may be given room in the same way."""
    binds_every_pod: ClassVar[bool] = False
    """Whether its Bind never skips. It then goes last, or the binders after it would be dead."""
    prepares_only_allocations: ClassVar[bool] = False
    """Whether its PreBind has nothing to do for a pod that was allocated nothing."""
    wakes_on: ClassVar[Cause] = Cause.NONE
    """What can help a pod that it rejected, besides changes to nodes and pods: those follow from its filter."""
    reads_only_rules: ClassVar[bool] = False
    """Whether its PreFilter and PreScore read neither the pod's requests nor its volumes, so pods that differ only in
    those can share their answers."""
    judges_only_allocations: ClassVar[bool] = False
    """Whether its PreFilter and PreScore have nothing to say of a pod without volumes or devices."""
    allocates_devices: ClassVar[bool] = False
    """A profile without such a plugin refuses the pods that ask for devices."""

    patience_seconds: float = 0
    """How long a binding may wait for `is_prepared`."""

    def __init__(self, setup: Setup) -> None:
        self.cluster = setup.cluster

    def meet(self, scoring: Sequence["InternalPlugin"]) -> None:
        """Is told which plugins score in its profile."""

    def pre_enqueue(self, pod: PodRecord) -> Refusal | None:
        return None

    def queue_sort(self, pod: PodRecord) -> tuple[float, ...]:
        return ()

    def pre_filter(self, pod: PodRecord) -> Filter | Refusal | None:
        return None

    def room_key(self, pod: PodRecord) -> Hashable | None:
        """What its filter reads of a pod that allocates nothing, which lets room be counted without a judge.

        None if pods on the nodes can bound this one's room otherwise than by their requests, or if that is not known.
        """
        return None

    def fault(self, pod: PodRecord, filters: Sequence[Filter]) -> str:
        """From one that allocates devices: an error on some node that ends the attempt on all of them."""
        return ""

    def post_filter(self, pod: PodRecord, search: VictimSearch) -> Paced[Preemption | None]:
        raise NotImplementedError

    def pre_score(self, pod: PodRecord) -> Scorer | None:
        return None

    def prefer_devices(self, pod: PodRecord, row: int) -> "Preference | None":
        """From one that scores: which of the node's devices the pod should get first."""
        return None

    def allocate(self, pod: PodRecord, row: int) -> Sequence[Allocation]:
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
