"""The members of a fleet, read from dumps or from live clusters."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from moorage.api.documents import Document, Ref, with_namespace
from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.fleet.decide.member import Member
from moorage.fleet.decide.sites import nodes_of_pool, site_from_nodes
from moorage.fleet.formats.hub import Hub, filled_in
from moorage.fleet.formats.model import Site
from moorage.fleet.offline.holdings import Holdings
from moorage.manifests import Manifests
from moorage.manifests.documents import to_plain
from moorage.planning.inputs import Input
from moorage.planning.world import InputWorld
from moorage.plugins.registry import Settings
from moorage.simulation.driver import Simulation
from moorage.state.traits import TraitsInterner

MemberSource = Input | Callable[[], Input]
"""A function stands for a live cluster. If it fails, the member is unknown."""
_READ_AT_ONCE = 16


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
    simulation.remove_preempted()
    simulation.finish()
    return as_member(world, settings, seed, traits), world.warnings


def as_member(world: InputWorld, settings: Settings, seed: int, traits: TraitsInterner | None = None) -> Member:
    has_plugins = bool(settings.plugins)
    return Member(world.engine, world.prepared, seed, traits or TraitsInterner(), has_user_plugins=has_plugins)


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
            return Holdings(source if isinstance(source, Input) else source(), placed)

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
