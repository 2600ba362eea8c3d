"""From objects as given to objects as a scheduler would find them.

1. Let autoscalers and schedules act. Then count what each workload lacks, and stop if that is too many pods.
2. Admit the pods that were given, then make and admit those that are lacking. Quotas fill in that order.
3. Bind claims and compute disruption budgets, which need all of the above.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from moorage.api.devices import VERSION as DEVICES
from moorage.api.devices import ResourceClaim, ResourceClaimTemplate, ResourceSlice
from moorage.api.errors import InputError
from moorage.api.meta import UNREADABLE, Object
from moorage.api.pod import Pod
from moorage.api.policy import NAMESPACE_NAME, Namespace, PodDisruptionBudget, ResourceQuota
from moorage.api.run_times import unreadable_run_time
from moorage.api.storage import PersistentVolume, PersistentVolumeClaim
from moorage.workloads import budgets
from moorage.workloads.admission import Admission
from moorage.workloads.admission.device_validation import invalidity
from moorage.workloads.admission.object_counts import ObjectAdmission
from moorage.workloads.bad_queues import check_queues
from moorage.workloads.changes import History, WorkloadEdit, is_as_stored
from moorage.workloads.device_claims import with_claims_released
from moorage.workloads.errors import FieldError, NotAdmitted
from moorage.workloads.expansion import Expansion, Origin
from moorage.workloads.gang_notes import gang_notes
from moorage.workloads.gpu_share_notes import unusable_cards
from moorage.workloads.inventory import Inventory, LabelIndex
from moorage.workloads.kinds import kind_of, kinds_in
from moorage.workloads.kinds.making import Shortfall, is_active
from moorage.workloads.volumes import BoundClaims, ephemeral_claims

MAX_PODS = 1_000_000


class Refused(NamedTuple):
    pod: Pod
    message: str


class Prepared(Struct, frozen=True):
    # In input order. What a workload makes follows the workload, and a claim comes before the pod it was made for.
    objects: list[Object]
    # Pods that admission would refuse. They are not in `objects`.
    refused: list[Refused]
    # By key, pods that their controllers do not make yet. They are among the above, as they would be if made now.
    deferred: dict[str, Refused]
    # "Deployment/web" for any of its pods, and None for a bare pod.
    workload_of: Callable[[Pod], str | None]
    warnings: list[str]
    # The objects as given, and the API server as they left it, for those who add more.
    inventory: Inventory
    admission: Admission
    # The workloads that have pods to delete or to replace.
    changes: list[WorkloadEdit]
    # Claims that admission would refuse, or not let grow, each with the reason.
    refused_claims: list[tuple[PersistentVolumeClaim, str]]
    # The keys of the claims that count as provisioned at once.
    provisioned: Collection[str]
    # Workloads whose pods cannot be worked out, each with the reason.
    unplanned: list[tuple[Object, str]]
    # What a quota on objects keeps out, or keeps from making its first revision, each with the reason.
    refused_objects: list[tuple[Object, str]]
    # What is suspended or gated until its queue admits it, as it was given.
    submitted: Sequence[Object] = ()


def _kind_and_key(obj: Object) -> str:
    return f"{obj.kind} {obj.key}"


def prepare(objects: Sequence[Object], origin: Origin = _kind_and_key, history: History | None = None) -> Prepared:
    """`objects` have their namespaces and no duplicates. `origin` names one of them in an InputError."""
    return prepare_in(Inventory(objects, history), objects, origin)


def restless(inventory: Inventory, workloads: Sequence[Object]) -> list[Object]:
    """Those of its given workloads for which `prepare_in` would make or change anything. Raises InputError."""
    expansion = Expansion(workloads, inventory, _kind_and_key)
    expansion.run_all()
    shortfalls, _ = _shortfalls(expansion.inventory, _kind_and_key)
    resting = {id(each) for each in expansion.objects} - {id(each) for each in expansion.makers.values()}
    resting -= {key for key, each in shortfalls.items() if each.pods or next(iter(each.objects), None)}
    return [each for each in workloads if id(each) not in resting]


def prepare_in(inventory: Inventory, objects: Sequence[Object], origin: Origin = _kind_and_key) -> Prepared:
    """As `prepare`. `objects` are those that the inventory was given."""
    counts = ObjectAdmission(objects, inventory.all(ResourceQuota))
    if (admitted := counts.admitted(objects)) is not objects:
        inventory = inventory.over(admitted)
    expansion = Expansion(admitted, inventory, origin)
    expansion.run_all()
    objects, inventory, origin = counts.admitted(expansion.objects), expansion.inventory, expansion.origin
    if objects is not expansion.objects:
        inventory = inventory.over(objects)
    shortfalls, broken = _shortfalls(inventory, origin)
    if broken:
        objects = [broken.get(id(each), each) for each in objects]
        inventory = inventory.over(objects)
        shortfalls, _ = _shortfalls(inventory, origin)
    warnings = [*check_queues(objects, inventory, origin), *gang_notes(inventory), *unusable_cards(inventory)]
    warnings += (f"{_kind_and_key(each)}: not planned, because {each.unreadable}" for each in broken.values())
    warnings += (f"{origin(each)}: not planned, because {why}" for each, why in expansion.unplanned)
    admission = Admission(inventory, warnings)
    creator = _Creator(inventory, admission)

    prepared: list[Object] = []
    for obj in objects:
        if type(obj) is Pod:
            if fault := unreadable_run_time(obj):
                _refuse_run_time(obj, fault, inventory, origin, warnings)
            creator.add_pod(obj, prepared)
        elif type(obj) is PersistentVolumeClaim:
            creator.add_given_claim(obj, prepared)
        elif obj.api_version == DEVICES and obj.is_new and (fault := invalidity(obj)):
            counts.refused.append((obj, f"{origin(obj)} is invalid: {fault}"))
            if type(obj) is ResourceSlice:  # Like a Node, one that is written by hand describes what is there.
                prepared.append(obj)
        elif (
            isinstance(obj, ResourceClaim | ResourceClaimTemplate)
            and obj.is_new
            and (refusal := admission.admit_device_claim(obj))
        ):
            counts.refused.append((obj, refusal.message(obj.metadata.name)))
        else:
            prepared.append(obj)

    deferred: dict[str, Refused] = {}
    changes: list[WorkloadEdit] = []
    if shortfalls:
        given, prepared = prepared, []
        for obj in given:
            prepared.append(obj)
            if (shortfall := shortfalls.get(id(obj))) is not None:
                if change := shortfall.change:
                    changes.append(change)
                fault = None
                for made in _within_quota(obj, shortfall, counts, inventory):
                    if type(made) is Pod and not fault and (fault := unreadable_run_time(made)):
                        _refuse_run_time(obj, f"its pods' {fault}", inventory, origin, warnings)
                    creator.add_generated(made, prepared)
                    if change and type(made) is Pod:
                        change.pods.append(made)
                    if type(made) is Pod and shortfall.deferred and (why := shortfall.deferred.get(made.key)):
                        deferred[made.key] = Refused(made, why)
                warnings += (f"{_kind_and_key(obj)}: {warning}" for warning in shortfall.warnings)
        if creator.superseded:
            prepared = [obj for obj in prepared if not (type(obj) is Pod and creator.is_superseded(obj))]

    storage = BoundClaims(inventory, list(creator.claims.values()), inventory.given(PersistentVolume))
    warnings += storage.notes()
    refused_claims = list(creator.refused_claims.values())
    warnings += (
        f"{origin(claim)}: {message}"
        for claim, message in refused_claims
        if inventory.find(type(claim), claim.metadata.namespace, claim.metadata.name)
    )
    warnings += (why if why.startswith(origin(each)) else f"{origin(each)}: {why}" for each, why in counts.refused)
    settled = list(_settled(creator.without_ended_claims(prepared), storage, inventory, origin))
    return Prepared(
        settled,
        creator.refused,
        deferred,
        inventory.workload_of,
        warnings,
        inventory,
        admission,
        changes,
        refused_claims,
        storage.provisioned.keys(),
        expansion.unplanned,
        counts.refused,
        expansion.submitted,
    )


def _refuse_run_time(obj: Object, fault: str, inventory: Inventory, origin: Origin, warnings: list[str]) -> None:
    if not is_as_stored(obj, inventory.history):
        raise InputError(f"{origin(obj)}: {fault}")
    warnings.append(f"{origin(obj)}: {fault}, so it counts as none")


def _within_quota(
    workload: Object, shortfall: Shortfall, counts: ObjectAdmission, inventory: Inventory
) -> Iterator[Object]:
    """What its controller makes, less a revision that is refused and that revision's pods."""
    kind, refused = kind_of(workload), ""
    for made in shortfall.objects:
        meta = made.metadata
        if type(made) is kind.revisions and (why := _refused_revision(made, kind.revision_label, counts, inventory)):
            refused = meta.name
            if update := shortfall.change and shortfall.change.update:
                update.held, update.is_refused = update.held or why, not update.held
            else:
                counts.refused.append((workload, why))
        elif not (refused and meta.controller and meta.controller.name == refused):
            yield made


def _refused_revision(revision: Object, label: str, counts: ObjectAdmission, inventory: Inventory) -> str:
    """One that has pods exists already, even if the input leaves it out."""
    meta = revision.metadata
    is_limited = inventory.all(ResourceQuota) and not inventory.labelled(meta.namespace, label, meta.labels[label])
    return counts.refusal(revision) if is_limited else ""


@contextmanager
def _blaming(obj: Object, origin: Origin) -> Iterator[None]:
    try:
        yield
    except FieldError as error:
        raise InputError(f"{origin(obj)}: {error}") from None


def _shortfalls(inventory: Inventory, origin: Origin) -> tuple[dict[int, Shortfall], dict[int, Object]]:
    """By the id of the workload. With them come the stored ones that their controllers refuse, marked as unreadable.

    Operators check much that no API server does, and one team's mistake must not stop everyone's plans.
    """
    pods = inventory.given(Pod)
    total = len(pods)
    if total > MAX_PODS:
        raise InputError(f"{origin(pods[MAX_PODS])}: the input has {total:,} pods; the limit is {MAX_PODS:,}")
    shortfalls, broken = {}, {}
    present = [kind for kind in kinds_in(inventory) if kind.model is not Pod]
    for kind in present:
        for workload in inventory.given(kind.model):
            if workload.metadata.deletion_timestamp is not None or workload.unreadable:
                continue
            if any(each.manages(workload, inventory) for each in present):
                continue
            with _blaming(workload, origin):
                try:
                    shortfall = shortfalls[id(workload)] = kind.reconcile(workload, inventory)
                except FieldError as error:
                    if not is_as_stored(workload, inventory.history):
                        raise
                    broken[id(workload)] = _unreadable(workload, str(error))
                    continue
                total += shortfall.pods
                if total > MAX_PODS:
                    cause = f"would bring the number of pods to {total:,}; the limit is {MAX_PODS:,}"
                    raise FieldError(f"spec.{kind.count_field or kind.pods_path[0]}", cause)
    return shortfalls, broken


def _unreadable(workload: Object, why: str) -> Object:
    meta = workload.metadata
    return replace(workload, metadata=replace(meta, annotations=meta.annotations | {UNREADABLE: why}))


class _Creator:
    """Puts objects through the API server, and appends to `into` what it would store."""

    def __init__(self, inventory: Inventory, admission: Admission) -> None:
        self._inventory = inventory
        self._admission = admission
        self.refused: list[Refused] = []
        self.claims: dict[str, PersistentVolumeClaim] = {}
        self.refused_claims: dict[str, tuple[PersistentVolumeClaim, str]] = {}
        # Why a controller could not make a claim. It then does not make the pod that follows.
        self._setback = ""
        # The finished and terminating pods whose names a StatefulSet has used again.
        self.superseded: set[str] = set()

    def add_pod(self, pod: Pod, into: list[Object]) -> None:
        is_new = pod.is_new
        if is_new:
            admitted = self._admission.admit(pod)
            if isinstance(admitted, NotAdmitted):
                self.refused.append(Refused(pod, admitted.message(pod.metadata.name)))
                return
            pod = admitted
        elif pod.spec.resource_claims and (refusal := self._admission.admit_awaited_claims(pod)):
            self.refused.append(Refused(pod, refusal.message(pod.metadata.name)))
            return
        # An existing pod on a node has its claims already, even if the input leaves them out.
        if pod.spec.volumes and (is_new or not pod.spec.node_name) and not pod.is_finished:
            for claim in ephemeral_claims(pod):
                self._add_claim(claim, into)
        into.append(pod)

    def add_generated(self, obj: Object, into: list[Object]) -> None:
        if type(obj) is Pod and (earlier := self._inventory.find(Pod, obj.metadata.namespace, obj.metadata.name)):
            self.superseded.add(obj.key)
            if not earlier.is_finished:
                self._admission.release(earlier)
        if type(obj) is Pod and self._setback:
            self.refused.append(Refused(obj, self._setback))
            self._setback = ""
        elif type(obj) is Pod:
            self.add_pod(obj, into)
        elif type(obj) is PersistentVolumeClaim:
            self._add_claim(obj, into)
            if obj.key in self.refused_claims and obj.key not in self.claims:
                self._setback = self._setback or self.refused_claims[obj.key][1]
        else:
            into.append(obj)

    def is_superseded(self, pod: Pod) -> bool:
        return not is_active(pod) and pod.key in self.superseded

    def without_ended_claims(self, objects: Sequence[Object]) -> Sequence[Object]:
        """A dump may be taken before the devices of a pod that has ended are released."""
        pods = self._inventory.given(Pod) if ResourceClaim in self._inventory.types else ()
        ended = [pod for pod in pods if pod.is_finished or self.is_superseded(pod)]
        return with_claims_released(objects, ended, self._inventory)

    def _add_claim(self, claim: PersistentVolumeClaim, into: list[Object]) -> None:
        given = self._inventory.find(PersistentVolumeClaim, claim.metadata.namespace, claim.metadata.name)
        if given is None and claim.key not in self.claims:
            self.add_given_claim(claim, into)

    def add_given_claim(self, claim: PersistentVolumeClaim, into: list[Object]) -> None:
        if refusal := self._admission.admit_claim(claim):
            self.refused_claims[claim.key] = claim, refusal.message(claim.metadata.name)
        if not (refusal and claim.is_new):
            self.claims[claim.key] = claim
            into.append(claim)


def _settled(objects: Sequence[Object], storage: BoundClaims, inventory: Inventory, origin: Origin) -> Iterator[Object]:
    pods: LabelIndex[Pod] | None = None
    for obj in objects:
        if type(obj) is Pod:
            yield obj
        elif type(obj) is PersistentVolume:
            yield storage.volumes[obj.key]
        elif type(obj) is PersistentVolumeClaim:
            if obj.key in storage.provisioned:
                yield storage.provisioned[obj.key]
            yield storage.claims[obj.key]
        elif type(obj) is PodDisruptionBudget and budgets.is_status_stale(obj, inventory):
            pods = pods or LabelIndex(each for each in objects if type(each) is Pod)
            with _blaming(obj, origin):
                budget = budgets.with_status(obj, pods, inventory)
            yield budget
        elif type(obj) is Namespace and obj.is_new:
            yield Namespace(replace(obj.metadata, labels=obj.metadata.labels | {NAMESPACE_NAME: obj.key}))
        else:
            yield obj
