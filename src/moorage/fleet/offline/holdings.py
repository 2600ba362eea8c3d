"""What a member's dump, or its live objects, show of the hub's objects."""

from collections.abc import Collection
from functools import cached_property, partial

import msgspec

from moorage.api.documents import Body, Document, Ref, with_namespace
from moorage.api.errors import InputError
from moorage.api.kinds import group_of
from moorage.api.meta import Object
from moorage.api.storage import PersistentVolumeClaim
from moorage.fleet.control.copies import Copy
from moorage.fleet.decide.situation import Holding, State
from moorage.fleet.decide.workloads import AutoscalerSpec
from moorage.fleet.formats.model import Site
from moorage.manifests.documents import to_plain
from moorage.planning.inputs import Input
from moorage.workloads.kinds import (
    KINDS,
    find_type,
    kind_for,
    kind_of,
)


class _Autoscaler(Object, frozen=True):
    api_version, kind, plural = "autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"


class Holdings:
    """Raises InputError if a live member might have one of the `placed` that run on a schedule, and does not say."""

    def __init__(self, source: Input, placed: Collection[Ref]) -> None:
        self.source, self._manifests = source, source._manifests
        self._listed: list[Document] = []
        for key, kind in KINDS.items():
            self._listed += self._list(kind.model, [ref for ref in placed if ref[:2] == key and kind.runs])
        self.doubt = ""
        """Why its own autoscalers are unknown."""
        try:
            self._listed += self._list(_Autoscaler, [ref for ref in placed if not kind_for(ref[:2]).runs])
        except InputError as error:
            self.doubt = str(error)

    def find(self, ref: Ref) -> Object | None:
        kind = find_type(f"{ref.group}/", ref.kind)
        return self._manifests.find(kind, f"{ref.namespace}/{ref.name}".lstrip("/")) if kind else None

    def has(self, ref: Ref) -> bool:
        return self.find(ref) is not None or ref in self._others

    def is_autoscaled(self, ref: Ref) -> bool:
        return any(each.scales(ref) for each in self._autoscalers.get(ref.namespace, ()))

    def of(self, ref: Ref, site: Site, state: State) -> Holding:
        holding = Holding(site, state, partial(self._find_claim, ref.namespace))
        if (found := self.find(ref)) is None:
            return holding
        copy = self._body(found)
        is_finished = Copy(copy).is_finished if copy else getattr(found, "is_finished", False)
        return holding._replace(
            share=kind_of(found).count(found), copy=copy, is_finished=is_finished, is_autoscaled=self.is_autoscaled(ref)
        )

    def _body(self, found: Object) -> Body | None:
        raw = self._manifests.raw(found)
        return to_plain(raw) | {"apiVersion": found.api_version, "kind": found.kind} if raw else None

    def _find_claim(self, namespace: str, name: str) -> PersistentVolumeClaim | None:
        found = self._manifests.find(PersistentVolumeClaim, f"{namespace}/{name}")
        return found if isinstance(found, PersistentVolumeClaim) else None

    def _list(self, kind: type[Object], refs: Collection[Ref]) -> list[Document]:
        if self.source._connection is None or not refs:
            return []
        from moorage.kube.cluster import read_kind

        items = read_kind(self.source._connection, kind, sorted({ref.namespace for ref in refs}))
        return [
            Document(msgspec.json.decode(each) | {"apiVersion": kind.api_version, "kind": kind.kind}) for each in items
        ]

    @cached_property
    def _others(self) -> set[Ref]:
        dumped = self._manifests.others
        refs = {Ref(group_of(each.api_version), each.kind, each.namespace or "default", each.name) for each in dumped}
        return refs | {each.ref for each in self._listed}

    @cached_property
    def _autoscalers(self) -> dict[str, list[AutoscalerSpec]]:
        key = group_of(_Autoscaler.api_version), _Autoscaler.kind
        dumped = (
            Document(to_plain(each.raw) | {"apiVersion": each.api_version, "kind": each.kind}, each.location)
            for each in self._manifests.others
            if (group_of(each.api_version), each.kind) == key
        )
        found: dict[str, list[AutoscalerSpec]] = {}
        for document in (*self._listed, *(with_namespace(each, "default") for each in dumped)):
            if document.ref[:2] == key:
                found.setdefault(document.ref.namespace, []).append(document.read("spec", AutoscalerSpec))
        return found
