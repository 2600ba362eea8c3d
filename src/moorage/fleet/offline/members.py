"""The members of a fleet, read from dumps or from live clusters, and what each has of the hub's objects."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import msgspec

from moorage.api.autoscalers import AutoscalerSpec, HorizontalPodAutoscaler
from moorage.api.documents import Body, Document, Ref, with_namespace
from moorage.api.errors import InputError
from moorage.api.findings import Code
from moorage.api.kinds import group_of
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.storage import PersistentVolumeClaim
from moorage.api.taught import Taught
from moorage.fleet.control.copies import Copy
from moorage.fleet.decide.member import Member
from moorage.fleet.decide.optional_kinds import is_optional
from moorage.fleet.decide.sites import nodes_of_pool, site_from_nodes
from moorage.fleet.decide.situation import Holding, State
from moorage.fleet.formats.hub import Hub, filled_in
from moorage.fleet.formats.model import Site
from moorage.manifests import Manifests, Other
from moorage.manifests.documents import to_plain
from moorage.planning.inputs import Input
from moorage.planning.world import InputWorld
from moorage.plugins.registry import Settings
from moorage.simulation.driver import Simulation
from moorage.state.traits import TraitsInterner
from moorage.workloads.kinds import KINDS, NO_WORKLOAD, find_type, kind_for, kind_of, known_types, room_types

MemberSource = Input | Callable[[], Input]
"""A function stands for a live cluster. If it fails, the member is unknown."""
_READ_AT_ONCE = 16


def _is_described(obj: Object) -> bool:
    return isinstance(obj, Taught) and not obj.derived.unmet


def as_fleet_reads(source: Input) -> Input:
    """The fleet plans no run of a schedule and no autoscaler's minimum, so those kinds go among the `others`."""
    given, counted = source._manifests, set(room_types())
    if not (copied := [each for each in given.objects if type(each) not in counted and not _is_described(each)]):
        return source
    manifests = given.changed(dict.fromkeys(map(id, copied)), ())
    for each in copied:
        meta, raw, is_stored = each.metadata, given.raw(each) or b"{}", not given.is_applied(each)
        other = Other(each.api_version, each.kind, meta.namespace, meta.name, raw, given.location(each), is_stored)
        manifests.others.append(other)
        if (kind := kind_of(each)) is not NO_WORKLOAD:
            manifests.unplanned.append(other)
            why = "its pods come only on its schedule" if kind.runs else "the fleet cannot count its pods"
            manifests.warnings += [] if is_stored else [f"{given.origin(each)}: not planned, because {why}"]
    return Input(manifests, source._namespace, source._fetch_config_map, source._connection)


def _without_needless_doubts(member: Input, placed: Collection[Ref]) -> Input:
    """A member need not let an optional kind be listed unless one is placed."""
    optional = {each.kind for each in known_types() if is_optional(group_of(each.api_version))}
    needless = {(Code.UNREAD, name) for name in optional - {ref.kind for ref in placed}}
    if not any((each.code, each.object) in needless for each in member._manifests.doubts):
        return member
    manifests = Manifests(member._manifests)
    manifests.doubts = [each for each in manifests.doubts if (each.code, each.object) not in needless]
    return Input(manifests, member._namespace, member._fetch_config_map, member._connection)


class Holdings:
    """Raises InputError if a live member might have one of the `placed` that run on a schedule, and does not say."""

    def __init__(self, source: Input, placed: Collection[Ref]) -> None:
        self.source = _without_needless_doubts(as_fleet_reads(source), placed)
        self._manifests = self.source._manifests
        self._listed: list[Document] = []
        for key, kind in KINDS.items():
            self._listed += self._list(kind.model, [ref for ref in placed if ref[:2] == key and kind.runs])
        self._lacking: dict[tuple[str, str], str] = {}
        """Why a live member cannot be given each of these kinds."""
        for key in sorted({ref[:2] for ref in placed if is_optional(ref.group)}):
            try:
                self._list(self._taught(key) or kind_for(key).model, [ref for ref in placed if ref[:2] == key])
            except InputError as error:
                self._lacking[key] = str(error)
        self.doubt = ""
        """Why its own autoscalers are unknown."""
        try:
            self._listed += self._list(HorizontalPodAutoscaler, [ref for ref in placed if not kind_for(ref[:2]).runs])
        except InputError as error:
            self.doubt = str(error)

    def find(self, ref: Ref) -> Object | None:
        kind = self._taught(ref[:2]) or find_type(f"{ref.group}/", ref.kind)
        return self._manifests.find(kind, f"{ref.namespace}/{ref.name}".lstrip("/")) if kind else None

    def has(self, ref: Ref) -> bool:
        return self.find(ref) is not None or ref in self._others

    def is_autoscaled(self, ref: Ref) -> bool:
        return any(each.scales(ref) for each in self._autoscalers.get(ref.namespace, ()))

    def of(self, ref: Ref, site: Site, state: State) -> Holding:
        holding = Holding(site, state, partial(self._find_claim, ref.namespace))
        if (found := self.find(ref)) is None:
            return holding._replace(refusal=self._lacking.get(ref[:2], ""))
        copy = self._body(found)
        is_finished = Copy(copy).is_finished if copy else getattr(found, "is_finished", False)
        return holding._replace(
            share=kind_of(found).count(found), copy=copy, is_finished=is_finished, is_autoscaled=self.is_autoscaled(ref)
        )

    def _taught(self, key: tuple[str, str]) -> type[Object] | None:
        return next((each for each in self._manifests.kinds.values() if kind_of(each).key == key), None)

    def _body(self, found: Object) -> Body | None:
        raw = self._manifests.raw(found)
        if not raw:
            return None
        body: Body = to_plain(raw)
        version = body["apiVersion"] if body.get("apiVersion") in found.also_served else found.api_version
        return body | {"apiVersion": version, "kind": found.kind}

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
        key = group_of(HorizontalPodAutoscaler.api_version), HorizontalPodAutoscaler.kind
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


def hub_documents(manifests: Manifests, namespace: str) -> Iterator[Document]:
    for source in manifests.objects:
        if (raw := manifests.raw(source)) is not None:
            body = {"apiVersion": source.api_version, "kind": source.kind} | to_plain(raw)
            yield with_namespace(Document(body, manifests.location(source)), source.metadata.namespace)
    for other in manifests.others:
        body = {"apiVersion": other.api_version, "kind": other.kind} | to_plain(other.raw)
        if other.name:
            yield with_namespace(Document(body, other.location), namespace)


def settled_member(
    source: Input,
    site: Site,
    settings: Settings,
    seed: int,
    traits: TraitsInterner | None = None,
    objects: Sequence[Object] = (),
) -> tuple[Member, list[str]]:
    """The member once its own scheduler has placed what is pending, and the warnings about its objects."""
    addable = [node for pool in site.node_pools for node in nodes_of_pool(pool)]
    world = InputWorld(source, settings, seed, [], [*source._manifests.objects, *objects, *addable])
    simulation = Simulation(world)
    simulation.start()
    simulation.finish()
    return as_member(world, settings, seed, traits), world.warnings


def as_member(world: InputWorld, settings: Settings, seed: int, traits: TraitsInterner | None = None) -> Member:
    has_plugins = bool(settings.plugins)
    return Member(world, seed, traits or TraitsInterner(), has_user_plugins=has_plugins)


class Members:
    def __init__(
        self, sources: Mapping[str, MemberSource], hub: Hub, settings: Settings, seed: int, placed: Collection[Ref] = ()
    ) -> None:
        """`placed` are the hub's workloads and CronJobs."""
        self.warnings: list[str] = []
        self.inputs: dict[str, Input] = {}
        self.unknown = dict.fromkeys(sorted(hub.sites.keys() - sources.keys()), "no dump or context was given for it")
        """Why each member that could not be read could not."""
        self.holdings: dict[str, Holdings] = {}

        def read(source: MemberSource) -> Holdings:
            loaded = source if isinstance(source, Input) else source()
            if loaded._manifests.kinds != hub.kinds:
                raise InputError("it was not loaded with the same files of kinds as the workloads")
            return Holdings(loaded, placed)

        with ThreadPoolExecutor(_READ_AT_ONCE) as pool:
            for name, reading in {name: pool.submit(read, source) for name, source in sources.items()}.items():
                try:
                    self.holdings[name] = reading.result()
                    self.inputs[name] = self.holdings[name].source
                except InputError as error:
                    self.unknown[name] = str(error)
        self.sites = {name: self._site(name, hub) for name in sorted({*sources, *hub.sites})}
        self._settings, self._seed, self._traits = settings, seed, TraitsInterner()
        self._built: dict[str, Member] = {}

    def member(self, name: str) -> Member:
        """Built when it is first needed: a policy may allow only a few of many."""
        if name not in self._built:
            try:
                self._built[name], warnings = settled_member(
                    self.inputs[name], self.sites[name], self._settings, self._seed, self._traits
                )
            except InputError as error:
                raise InputError(f"cluster {name}: {error}") from None
            self.warnings += (f"cluster {name}: {warning}" for warning in warnings)
        return self._built[name]

    def holders_of(self, ref: Ref) -> Collection[str]:
        return [name for name, each in self.holdings.items() if each.has(ref)]

    def nodes_of(self, name: str) -> list[Node]:
        return (
            [each for each in self.inputs[name]._manifests.objects if type(each) is Node] if name in self.inputs else []
        )

    def _site(self, name: str, hub: Hub) -> Site:
        observed = site_from_nodes(name, self.nodes_of(name))
        return filled_in(hub.sites[name], observed) if name in hub.sites else observed
