"""One Service in one member, as each mesh's renderer sees it."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from moorage.api.documents import Body, Document, Ref
from moorage.api.errors import InputError
from moorage.api.kinds import group_of
from moorage.api.meta import Labels, Model
from moorage.fleet.decide.decision import Decision
from moorage.fleet.formats.hub import Hub
from moorage.fleet.formats.model import Site

MADE_FOR = "moorage.dev/made-for"
"""On an object that exists only while a policy asks for it: the name of its Service."""
_LONGEST_NAME = 63
_OPAQUE = {"tcp", "tls", "https", "mongo", "mysql", "redis", "kubernetes.io/wss"}


class Port(Model, frozen=True):
    port: int
    name: str = ""
    target_port: int | str = 0
    protocol: str = "TCP"
    app_protocol: str = ""

    @property
    def may_be_http(self) -> bool:
        """Unless it is declared otherwise, by `appProtocol` or by a name such as `tcp-db`."""
        return self.protocol == "TCP" and (self.app_protocol or self.name.partition("-")[0]).lower() not in _OPAQUE


class ExposedSpec(Model, frozen=True):
    selector: Labels = {}
    ports: tuple[Port, ...] = ()
    type: str = "ClusterIP"
    cluster_ip: str = msgspec.field(default="", name="clusterIP")
    publish_not_ready_addresses: bool = False

    @property
    def is_headless(self) -> bool:
        return self.cluster_ip == "None"

    @property
    def tcp_ports(self) -> list[Port]:
        return [each for each in self.ports if each.protocol == "TCP"]


class Exposure(NamedTuple):
    service: Document
    """As the member gets it."""
    member: str
    decisions: Sequence[Decision]
    """Of the workloads that the Service selects."""
    sites: Mapping[str, Site]
    hub: Hub
    copy_of: Callable[[Document], Body]
    """One of the hub's objects, as the member gets it."""
    warn: Callable[[str], None]

    @property
    def spec(self) -> ExposedSpec:
        return self.service.read("spec", ExposedSpec)

    @property
    def serving(self) -> list[str]:
        return sorted({name for each in self.decisions for name in each.shares})

    @property
    def serves(self) -> bool:
        """A member that has no replicas only calls."""
        return any(self.member in each.shares for each in self.decisions)

    @property
    def is_steered(self) -> bool:
        """Whether single members get addresses. They keep them between roll-outs, so a step waits for nothing."""
        is_asked = any(each.split or each.workload.policy.steers_traffic for each in self.decisions)
        # The callers of a headless Service pick a pod themselves.
        return is_asked and not self.spec.is_headless and bool(self.spec.tcp_ports)

    def name_with(self, suffix: str) -> str:
        return label_of(self.service.ref.name, suffix)

    def beside(self, api_version: str, kind: str, name: str) -> Body:
        """An object in the Service's namespace: the user's if there is one, so that their fields survive."""
        ref = Ref(group_of(api_version), kind, self.service.ref.namespace, name)
        bare = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": ref.namespace}}
        return self.copy_of(self.hub.objects[ref]) if ref in self.hub.objects else bare

    def made(self, api_version: str, kind: str, name: str, **fields: object) -> Body:
        """An object that is wholly Moorage's."""
        ref = Ref(group_of(api_version), kind, self.service.ref.namespace, name)
        if ref in self.hub.objects:
            raise InputError(f"{self.hub.objects[ref].origin}: the mesh of {self.service.ref} needs that name")
        meta = {"name": name, "namespace": ref.namespace, "annotations": {MADE_FOR: self.service.ref.name}}
        return {"apiVersion": api_version, "kind": kind, "metadata": meta, **fields}

    def marked(self, field: str, marks: Mapping[str, str]) -> Body:
        """The Service with these labels or annotations, unless the user gave them other values."""
        meta = self.service.metadata
        return self.service.body | {"metadata": {**meta, field: {**marks, **(meta.get(field) or {})}}}


def label_of(*words: str) -> str:
    """A DNS label. Where the words must be cut or changed, a digest keeps it apart from others."""
    name = "-".join(filter(None, words))
    plain = re.sub("[^a-z0-9-]", "-", name.lower())
    if plain == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{plain[: _LONGEST_NAME - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def inside(fields: Body, key: str) -> Body:
    """The map under this key, which is made if there is none."""
    if not isinstance(fields.get(key), dict):
        fields[key] = {}
    found: Body = fields[key]
    return found
