"""What `kubectl delete` and then the garbage collector would remove from an input, and what is lost with it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.compute_domains import ComputeDomain
from moorage.api.controllers import implied_owner
from moorage.api.decoding import decode
from moorage.api.devices import ResourceClaim, ResourceClaimTemplate
from moorage.api.documents import DEFINITION, NAMESPACE, Ref, is_cluster_scoped, ref_of
from moorage.api.errors import InputError
from moorage.api.findings import Code, Finding, object_path, path_of
from moorage.api.kinds import group_of, is_built_in
from moorage.api.meta import Object, OwnerReference
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.storage import PersistentVolume, PersistentVolumeClaim
from moorage.manifests import Manifests, Other, read_manifests
from moorage.manifests.documents import text_at
from moorage.planning.creations import credited_quotas
from moorage.planning.data_loss import claims_deleted, data_lost
from moorage.planning.doubts import reading_doubts
from moorage.planning.inputs import Input
from moorage.workloads.device_claims import releases
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import KINDS
from moorage.workloads.kinds.reconciler import stand_in

Paths = Sequence[str | os.PathLike[str]]
_CLAIM, _VOLUME = ("", PersistentVolumeClaim.kind), ("", PersistentVolume.kind)
_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)


class Deletion(NamedTuple):
    before: Manifests
    removed: list[str]
    """The keys of the running pods that go."""
    findings: list[Finding]


def after_deleting(
    source: Input, paths: Paths, previous: Paths = (), *, recursive: bool = False
) -> tuple[Input, Deletion]:
    """The input without the objects that `paths` name, and all that goes with them. Raises InputError.

    Of the `previous` manifests, those are deleted that no manifest in the input gives.
    """
    read = partial(read_manifests, recursive=recursive, namespace=source._namespace)
    insisted = read(paths, base=Manifests(kinds=source._manifests.kinds))
    named = read(previous, base=insisted)
    collector = _Collector(source._manifests, named, insisted, source._namespace)
    left = collector.left()
    findings = [each for each in reading_doubts(named) if each.code in (Code.EMPTY, Code.UNREAD)]
    deletion = Deletion(source._manifests, collector.running_pods(), [*collector.harm(), *findings])
    return Input(left, source._namespace, source._fetch_config_map, source._connection), deletion


class _Collector:
    def __init__(self, manifests: Manifests, named: Manifests, insisted: Manifests, namespace: str) -> None:
        self._manifests, self._named, self._namespace = manifests, named, namespace
        self._objects = {ref_of(each): each for each in manifests.objects}
        self._others = {self._ref_of_other(each): each for each in manifests.others}
        for each in insisted.objects:
            if (obj := self._objects.get(ref_of(each))) and manifests.is_applied(obj) and not obj.is_new:
                raise InputError(f"{manifests.origin(obj)}: it is both applied with -f and deleted with --delete")
        self._inventory = Inventory(manifests.objects)
        self._is_handmade = manifests.is_handmade
        self._asked = self._refs_in(insisted)
        self._asked += (ref for ref in self._refs_in(named) if not self._is_applied(ref))
        self._owners = {ref: each.metadata.owner_references for ref, each in self._objects.items()}
        self._owners |= {ref: _owners_of(each) for ref, each in self._others.items()}
        self._gone: dict[Ref, Ref] = {}
        """Each object that goes, and the one that was named for it to."""
        self._collect()

    def left(self) -> Manifests:
        inventory, instead = self._inventory, dict[int, Object | None]()
        for ref, cause in self._gone.items():
            if (obj := self._objects.get(ref)) is None:
                continue
            instead[id(obj)] = None
            if isinstance(obj, Pod):
                # A controller that is in the input makes the pod again by itself.
                if self._is_replaced(obj) and inventory.owner_of(obj) is None and cause[:2] != NAMESPACE:
                    instead[id(obj)] = stand_in(obj).pod
            elif self._is_in_use(obj):
                instead[id(obj)] = replace(obj, metadata=replace(obj.metadata, deletion_timestamp=_LONG_AGO))
        self._release_devices(instead)
        objects = [each for each in self._manifests.objects if id(each) in instead]
        # A claim that is still in use goes on counting.
        freed = [each for each in objects if instead[id(each)] is None or isinstance(each, Pod)]
        others = [each for ref, each in self._others.items() if ref in self._gone]
        left = self._manifests.changed({**credited_quotas(self._manifests, freed, others), **instead}, others)
        left.deleted |= {(type(each), each.key) for each in self._named.objects if ref_of(each) in self._gone}
        causes = {cause for ref, cause in self._gone.items() if ref in self._objects}
        absent = (ref for ref in map(ref_of, self._named.objects) if ref not in causes and ref not in self._objects)
        left.warnings += (f"{each} is to be deleted, and is not in the input" for each in absent)
        return left

    def _release_devices(self, instead: dict[int, Object | None]) -> None:
        """A finalizer keeps a deleted claim, and so its devices, for as long as it is reserved."""
        released = releases(self._pods_gone, self._inventory)
        for claim in self._inventory.all(ResourceClaim):
            left = released.get(id(claim), claim)
            if id(claim) in instead and left and left.status.reserved_for:
                instead[id(claim)] = replace(left, metadata=replace(left.metadata, deletion_timestamp=_LONG_AGO))
            elif left is not claim:
                instead.setdefault(id(claim), left)

    def running_pods(self) -> list[str]:
        return [pod.key for pod in self._pods_gone if pod.spec.node_name and not pod.is_finished]

    def harm(self) -> Iterator[Finding]:
        unplanned = {self._ref_of_other(each) for each in self._named.unplanned}
        for ref, cause in self._gone.items():
            about, obj = object_path(ref.namespace, ref.kind, ref.name), self._objects.get(ref)
            how = "it is deleted" if ref == cause else f"it is deleted with {cause}"
            if ref[:2] in (_CLAIM, _VOLUME) and self._holds_data(obj) and (loss := data_lost(obj, self._manifests)):
                yield Finding(Code.DATA_LOST, about, f"{how}, {loss}")
            elif ref != cause and self._is_applied(ref) and not self._is_handmade:
                yield Finding(Code.REFUSED, about, f"a manifest gives it, but {how}")
            elif ref[:2] == DEFINITION:
                yield Finding(Code.DATA_LOST, about, f"{how}, and with it every object of that kind")
            elif ref in unplanned:
                yield Finding(Code.UNPLANNED, about, f"{how}, and Moorage cannot tell what its operator removes")
            elif isinstance(obj, Pod) and ref != cause and not self._owners[ref] and not obj.is_finished:
                yield Finding(Code.POD_LOST, path_of(obj), f"{how} and has no controller, so nothing makes it again")

    def _refs_in(self, manifests: Manifests) -> list[Ref]:
        return [*map(ref_of, manifests.objects), *map(self._ref_of_other, manifests.others)]

    def _is_applied(self, ref: Ref) -> bool:
        if obj := self._objects.get(ref):
            return self._manifests.is_applied(obj)
        return ref in self._others and not text_at(self._others[ref].raw, "metadata", "uid")

    def _collect(self) -> None:
        dependents: dict[Ref, list[Ref]] = defaultdict(list)
        for ref, owners in self._owners.items():
            for owner in owners:
                for each in _may_be(owner, ref.namespace):
                    dependents[each].append(ref)
        self._gone = {ref: ref for ref in self._asked if ref.name}
        queue = list(self._gone)
        for ref in queue:
            orphans = (each for each in dependents[ref] if not self._has_an_owner(each))
            for each in (*orphans, *self._contents(ref)):
                if each not in self._gone:
                    self._gone[each] = self._gone[ref]
                    queue.append(each)

    def _has_an_owner(self, ref: Ref) -> bool:
        return any(self._gone.keys().isdisjoint(_may_be(owner, ref.namespace)) for owner in self._owners[ref])

    def _contents(self, ref: Ref) -> Iterator[Ref]:
        """What goes with an object without naming it as an owner."""
        yield from self._unlisted_revisions.get(ref, ())
        if ref[:2] == NAMESPACE:
            yield from (each for each in self._owners if each.namespace == ref.name)
            yield from (each for each in self._users if each.namespace == ref.name)
        elif ref[:2] == ("", Node.kind):
            yield from (ref_of(pod) for pod in self._pods if pod.spec.node_name == ref.name)
        elif ref[:2] == (group_of(ComputeDomain.api_version), ComputeDomain.kind):
            yield from self._channel_template(ref)
        elif ref[:2] == DEFINITION:
            definitions = (each.raw for each in self._named.others if self._ref_of_other(each) == ref)
            kinds = {(ref.name.partition(".")[2], text_at(raw, "spec", "names", "kind")) for raw in definitions}
            yield from (each for each in self._owners if each[:2] in kinds)
        elif ref[:2] in KINDS and ref.kind != Pod.kind:
            yield from self._claims_not_retained(ref)
            yield from self._pods_behind_a_gap(ref)

    def _channel_template(self, ref: Ref) -> Iterator[Ref]:
        """Its controller removes it. A snapshot has the template but not the ComputeDomain, so both are asked."""
        for manifests in (self._manifests, self._named):
            if isinstance(domain := manifests.find(ComputeDomain, f"{ref.namespace}/{ref.name}"), ComputeDomain):
                name = domain.spec.channel.resource_claim_template.name
                if template := self._inventory.find(ResourceClaimTemplate, ref.namespace, name):
                    yield ref_of(template)

    def _pods_behind_a_gap(self, ref: Ref) -> Iterator[Ref]:
        """Its labels tell whose a pod is where the input lacks what is between them, such as a JobSet's Job."""
        label = KINDS[ref[:2]].name_label
        for pod in self._inventory.labelled(ref.namespace, label, ref.name) if label else ():
            owner = pod.metadata.controller
            if owner and is_built_in(group_of(owner.api_version)) and self._inventory.owner_of(pod) is None:
                yield ref_of(pod)

    def _claims_not_retained(self, ref: Ref) -> Iterator[Ref]:
        """A snapshot does not keep the policy, and a fragment does not give it, so both are asked."""
        for manifests in (self._manifests, self._named):
            found = manifests.find(KINDS[ref[:2]].model, f"{ref.namespace}/{ref.name}")
            for prefix in claims_deleted(found, "whenDeleted", manifests) if found else ():
                name = re.compile(re.escape(f"{prefix}{ref.name}-") + "[0-9]+")
                claims = (each for each in (*self._objects, *self._users) if each[:3] == (*_CLAIM, ref.namespace))
                yield from (each for each in claims if name.fullmatch(each.name))

    def _holds_data(self, obj: Object | None) -> bool:
        if not isinstance(obj, PersistentVolumeClaim):
            return True
        is_ephemeral = (owner := obj.metadata.controller) is not None and owner.kind == Pod.kind
        return not is_ephemeral and bool(
            obj.spec.volume_name or obj.status.phase == "Bound" or ref_of(obj) in self._users
        )

    def _is_replaced(self, pod: Pod) -> bool:
        ref = ref_of(pod)
        if self._gone[ref][:2] in KINDS and self._gone[ref].kind != Pod.kind:
            return False  # It goes with its workload.
        with_its_node = pod.stays_with_its_node and self._gone[ref].kind == Node.kind
        return self._has_an_owner(ref) and not (with_its_node or pod.is_finished or _is_final(pod))

    def _is_in_use(self, obj: Object) -> bool:
        """A finalizer then keeps it, though no new pod may use it."""
        if isinstance(obj, PersistentVolume) and (claim := obj.spec.claim_ref):
            ref = Ref(*_CLAIM, claim.namespace, claim.name)
            return ref in self._objects and (ref not in self._gone or self._is_in_use(self._objects[ref]))
        return any(pod not in self._gone for pod in self._users.get(ref_of(obj), ()))

    def _ref_of_other(self, other: Other) -> Ref:
        is_global = is_cluster_scoped(other.api_version, other.kind, other.namespace)
        namespace = "" if is_global else other.namespace or self._namespace
        return Ref(group_of(other.api_version), other.kind, namespace, other.name)

    @cached_property
    def _pods(self) -> list[Pod]:
        return [each for each in self._manifests.objects if type(each) is Pod]

    @cached_property
    def _pods_gone(self) -> list[Pod]:
        return [pod for pod in self._pods if ref_of(pod) in self._gone]

    @cached_property
    def _users(self) -> dict[Ref, list[Ref]]:
        """The pods that use each claim, which need not be in the input."""
        users: dict[Ref, list[Ref]] = {}
        for pod in self._pods:
            for volume in pod.spec.volumes if pod.spec.node_name and not pod.is_finished else ():
                if use := volume.persistent_volume_claim:
                    users.setdefault(Ref(*_CLAIM, pod.metadata.namespace, use.claim_name), []).append(ref_of(pod))
        return users

    @cached_property
    def _unlisted_revisions(self) -> dict[Ref, list[Ref]]:
        """By Deployment, the ReplicaSets that its pods name and the input lacks."""
        found: dict[Ref, list[Ref]] = {}
        for pod in self._pods:
            if (owner := pod.metadata.controller) and (above := implied_owner(pod)):
                revision, workload = (_may_be(each, pod.metadata.namespace)[0] for each in (owner, above))
                if revision not in self._objects:
                    found.setdefault(workload, []).append(revision)
        return found


def _is_final(pod: Pod) -> bool:
    """No controller makes another for it. One that is terminating has been replaced before."""
    owner = pod.metadata.controller
    return owner is None or owner.kind == Node.kind or pod.metadata.deletion_timestamp is not None


def _may_be(owner: OwnerReference, namespace: str) -> tuple[Ref, Ref]:
    """An owner is in its dependent's namespace, or in none."""
    group = group_of(owner.api_version)
    return Ref(group, owner.kind, namespace, owner.name), Ref(group, owner.kind, "", owner.name)


def _owners_of(other: Other) -> tuple[OwnerReference, ...]:
    with suppress(ValueError):
        return decode(other.raw, Object).metadata.owner_references
    return ()
