"""What Moorage needs to know of a kind of workload."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from moorage.api.kinds import group_of
from moorage.api.meta import Labels, Object
from moorage.api.pod import Pod, PodTemplate
from moorage.api.selectors import Selector, compile_selector
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.making import Shortfall
from moorage.workloads.kinds.reconciler import Reconciler

W = TypeVar("W", bound=Object)
Fields = Mapping[str, Any]
ENDLESS = 2**31 - 1


class Runs(NamedTuple):
    kind: "WorkloadKind[Any]"
    field: str
    """Of the spec. It holds a run's metadata and spec."""


class Release(NamedTuple):
    workload: Object
    """As it would be if it held nothing back."""
    when: str
    """Follows "once"."""


class Fixed(NamedTuple):
    """The fields that no update may change, by their paths. A last part of `*` stands for every field there."""

    paths: tuple[str, ...] = ()
    but: tuple[str, ...] = ()
    once_set: tuple[str, ...] = ()
    defaults: Mapping[str, Fields] = {}
    """What a server fills into them, pod templates apart, by the name of the field that holds it."""


class WorkloadKind(ABC, Generic[W]):
    """One kind of workload. Whatever depends on the kind is asked here, so a new kind is one subclass, registered.

    A kind has no state, and changes no object but plain JSON that it is given to change. Only `model` and `reconcile`
    are required: the defaults describe a spec with `replicas`, a `selector` and a `template`.

    A *replica* is what the workload counts and what the fleet divides: a pod, a group of pods, or all of them.
    """

    # Its names.

    model: type[W]
    """The typed object, which says where the API server keeps it."""
    short_names: ClassVar[tuple[str, ...]] = ()
    """kubectl's. Messages use the first."""

    @property
    def key(self) -> tuple[str, str]:
        return group_of(self.model.api_version), self.model.kind

    is_known_to_fleet: ClassVar[bool] = True
    """Otherwise the fleet copies it like any custom resource, and its members need grant no right to it."""

    # Its replicas.

    count_field: ClassVar[str | None] = "replicas"
    """The field of its spec that counts them. Without one, the whole workload is a single replica."""
    group_label: ClassVar[str] = ""
    """If a replica is a group of pods: the label on which they agree. Each group is then a gang of its own."""
    is_per_node: ClassVar[bool] = False
    """Whether it has a pod for each node, so that it can be neither scaled nor divided."""
    has_scale: ClassVar[bool] = True
    """Whether a disruption budget can learn how many pods it should have."""

    def count(self, workload: W) -> int:
        """How many should run at once."""
        return int(getattr(_spec(workload), self.count_field)) if self.count_field else 1

    def size(self, workload: W) -> int:
        """The pods in a group, or else 1."""
        return 1

    def with_count(self, workload: W, count: int) -> W:
        if self.count_field is None:
            return workload
        return replace(workload, spec=replace(_spec(workload), **{self.count_field: count}))

    def endless(self, workload: W) -> W:
        """As a new object that asks for as many replicas as anyone could want."""
        fresh = replace(workload, metadata=replace(workload.metadata, uid="", deletion_timestamp=None))
        return self.with_count(fresh, ENDLESS)

    # Its pods.

    pods_path: ClassVar[tuple[str, ...]] = ("template", "spec", "containers")
    """Where its spec says what they run. A manifest without it is a fragment."""
    name_label: ClassVar[str] = ""
    """A label that only its controller sets, to its name. It proves whose a pod is, whatever owns the pod."""
    default_scheduler: ClassVar[str] = ""
    """If its spec has a `schedulerName` of its own: what that is by default."""

    def extent(self, workload: W) -> Sequence[object]:
        """What else than its count and templates says how large a replica is, such as its workers. Only compared."""
        return ()

    def templates(self, workload: W) -> list[PodTemplate]:
        """One for each pod set."""
        return [_spec(workload).template]

    def selector(self, workload: W) -> Selector | None:
        if self.name_label:
            return Selector.of_labels({self.name_label: workload.metadata.name})
        return compile_selector(_spec(workload).selector)

    def added_labels(self, name: str) -> list[Labels]:
        """Each set that its controller may add to a pod, of the labels that selectors are known to name."""
        return [{self.name_label: name} if self.name_label else {}]

    def owns(self, workload: W, pod: Pod, inventory: Inventory) -> bool:
        """For a pod that its selector matches."""
        return bool(self.name_label) or inventory.is_owned_by(pod, workload)

    def replica_of(self, pod: Pod) -> str:
        """Its group, or else its own key."""
        return pod.metadata.labels.get(self.group_label, pod.key)

    # Its gangs. A pod's gang and rank are read from the pod, by `api.gangs`: live, its owner may be out of reach.

    may_have_gangs: ClassVar[bool] = True
    topology_in: ClassVar[Literal["field", "annotation", None]] = None
    """Where to confine its gangs: in `spec.networkTopology`, or by Kueue's annotation on its template."""

    def queue(self, workload: W) -> str:
        """The one that its spec names."""
        return ""

    # Its controller.

    reconciler: ClassVar[type[Reconciler[Any]]] = Reconciler
    """What it does after `reconcile`, as its pods leave or become ready."""
    rolls_out: ClassVar[bool] = False
    """Whether it replaces its pods when a template changes."""
    rolled_unit: ClassVar[str] = ""
    """What a roll-out counts, if that is neither pods nor groups."""
    revised_fields: ClassVar[tuple[str, ...]] = ()
    """The fields of its spec that make a revision."""
    defaults: ClassVar[dict[str, dict[str, Any]]] = {}
    """What a server fills into those, pod templates apart, by the name of the field that holds it."""
    revision_label: ClassVar[str] = ""
    """The label by which the pods of its one template tell their revision."""
    revisions: ClassVar[type[Object] | None] = None
    """The kind in whose `spec.template` it keeps each revision. Those objects own its pods."""

    def compared(self, before: Fields, after: Fields) -> tuple[Fields, Fields]:
        """Of two specs as plain JSON, the parts in which a difference makes a new revision."""
        old, new = ({key: spec.get(key) for key in self.revised_fields} for spec in (before, after))
        return old, new

    @property
    def expands(self) -> bool:
        return type(self).expand is not WorkloadKind.expand

    def expand(self, workload: W, inventory: Inventory) -> Sequence[Object]:
        """The workloads that its controller makes or edits, itself among them, before any of them is reconciled.

        Raises FieldError as `reconcile` does, and Unplannable if the input lacks something that it refers to.
        """
        return ()

    @property
    def may_hold_back(self) -> bool:
        return type(self).released is not WorkloadKind.released

    def released(self, workload: W, inventory: Inventory, *, is_midway: bool) -> Release | None:
        """None unless it keeps its template from being tried. `is_midway` if its roll-out stops short in the plan."""
        return None

    def lender(self, workload: W) -> tuple[type[Object], str] | None:
        """The kind and name of the object whose template it uses, if that is another."""
        return None

    @abstractmethod
    def reconcile(self, workload: W, inventory: Inventory) -> Shortfall:
        """What its controller would do now: the pods to create, each after its claims, and those to delete or replace.

        The objects come lazily and in the order of their replicas, since a count may be `ENDLESS`. Admission is the
        caller's, and a `Roller` of the kind's own paces a replacement.

        Raises FieldError for a workload that the API server would refuse.
        """

    def manages(self, other: Object, inventory: Inventory) -> bool:
        """Whether a workload of this kind makes the pods of `other`, which is then not reconciled."""
        return type(other) is self.revisions and type(inventory.owner_of(other)) is self.model

    # Work that ends.

    runs_once: ClassVar[bool] = False
    """Whether a second copy would do its work again."""
    completions_field: ClassVar[str | None] = None
    """The field of its spec that says how much work there is. It is divided with the count, and cannot change."""
    suspend_field: ClassVar[str | None] = None
    runs: ClassVar[Runs | None] = None
    """What it starts on a schedule. Such a kind has no pods of its own."""

    def next_run(self, workload: W, inventory: Inventory) -> Sequence[Object]:
        """As `expand`, once its schedule next says so."""
        return ()

    def is_indexed(self, workload: W) -> bool:
        """Whether its work is numbered from 0, so that two copies would take the same numbers."""
        return False

    def resumed(self, workload: W) -> W:
        """As its queue leaves it on admitting it. Only for a kind with a `suspend_field`."""
        return replace(workload, spec=replace(_spec(workload), **{str(self.suspend_field): False}))

    def restarted(self, workload: W) -> W:
        """As if it had not run yet, and were let run."""
        return workload

    # What a server has stored of it. This is plain JSON, of which the typed object reads only a part.

    is_completed_by_server: ClassVar[bool] = False
    """Whether others write into its spec, so that what a manifest omits says nothing."""

    has_fixed_selector: ClassVar[bool] = False

    def fixed_fields(self, stored: W, updated: W) -> Fixed:
        return Fixed(("spec.selector",) if self.has_fixed_selector else ())

    def scales_itself(self, spec: Fields) -> bool:
        """Whether it has an autoscaler of its own, which edits its spec."""
        return False

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        """How many of its `count` replicas are, as its controller last said."""
        return min(count, int(status.get("readyReplicas", 0)))

    def is_updated(self, count: int, status: Fields) -> bool:
        """Whether every pod runs today's template."""
        return not self.rolls_out or status.get("updatedReplicas", 0) >= max(count, status.get("replicas", 0))

    def has_ended(self, status: Fields) -> bool:
        return False

    def claims_deleted(self, workload: W, spec: Fields, when: Literal["whenDeleted", "whenScaled"]) -> list[str]:
        """How the names begin of the claims that then go with its pods. Each ends in its pod's name."""
        return []

    def drop_generated(self, body: dict[str, Any]) -> None:
        """Remove what the server wrote and another server would refuse."""

    def make_valid(self, workload: W, body: dict[str, Any]) -> None:
        """`body` has only the fields of the model. Add what a server insists on."""


class Podless(WorkloadKind[Object]):
    """An object that has no pods of its own. It is one thing, and is ready once it exists."""

    model, count_field, may_have_gangs = Object, None, False

    def templates(self, workload: Object) -> list[PodTemplate]:
        return []

    def selector(self, workload: Object) -> None:
        return None

    def reconcile(self, workload: Object, inventory: Inventory) -> Shortfall:
        return Shortfall()

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        return 1


def _spec(workload: Any) -> Any:
    return workload.spec
