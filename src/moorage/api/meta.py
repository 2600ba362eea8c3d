"""What every Kubernetes object has."""

from datetime import datetime
from typing import Annotated, ClassVar

import msgspec

Timestamp = Annotated[datetime, msgspec.Meta(tz=True)]
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Labels = dict[str, str]
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
UNREADABLE = "moorage.dev/unreadable"
"""Marks what was salvaged of an object. It is never written to a cluster."""


class Model(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """A part of an object. Instances are shared freely, so neither they nor their dicts are ever changed."""


class OwnerReference(Model, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Condition(Model, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class ObjectMeta(Model, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: Labels = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: Timestamp | None = None
    deletion_timestamp: Timestamp | None = None

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Object(Model, frozen=True):
    """A whole object. The class variables say where the API server keeps its kind."""

    api_version: ClassVar[str]
    kind: ClassVar[str]
    plural: ClassVar[str]
    namespaced: ClassVar[bool] = True
    also_served: ClassVar[tuple[str, ...]] = ()
    """Other versions, in which the fields that are read are the same. A server is asked for them in this order."""

    metadata: ObjectMeta = ObjectMeta()

    @property
    def key(self) -> str:
        """`namespace/name`, or the name alone for a cluster-scoped kind."""
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if self.namespaced else meta.name

    @property
    def is_new(self) -> bool:
        """An object without a uid has not been through an API server."""
        return not self.metadata.uid

    @property
    def unreadable(self) -> str:
        """What could not be read, if this is only what was salvaged of an object."""
        return self.metadata.annotations.get(UNREADABLE, "")


def find_condition(conditions: tuple[Condition, ...], type_: str) -> Condition | None:
    for condition in conditions:
        if condition.type == type_:
            return condition
    return None


def is_true(conditions: tuple[Condition, ...], type_: str) -> bool:
    for condition in conditions:  # noqa: SIM110 - this is asked of every pod, and `any` takes four times as long
        if condition.type == type_ and condition.status == "True":
            return True
    return False
