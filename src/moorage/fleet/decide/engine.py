"""A member's long-lived engine, fed by its watches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.engine.engine import Engine
from moorage.engine.events import Deleted, Event, Succeeded, Upserted
from moorage.fleet.decide.member import Member
from moorage.fleet.decide.sites import nodes_of_pool
from moorage.fleet.formats.model import Site
from moorage.plugins.registry import Settings
from moorage.simulation.driver import Simulation
from moorage.simulation.unrest import Unrest
from moorage.simulation.world import World
from moorage.state.traits import TraitsInterner
from moorage.workloads import Prepared
from moorage.workloads.catalogue import Catalogue, Key, in_order, key_of
from moorage.workloads.changes import History
from moorage.workloads.kinds import controller_of, kind_of
from moorage.workloads.preparation import prepare_in


class MemberEngine:
    """It holds what was observed, less the pods that have no node.

    Whatever is only expected is laid over that for one question, and then taken back. So a promise is never matched
    with the pods that it becomes, and leaves nothing behind if they never come.
    """

    def __init__(self, settings: Settings, seed: int, history: History | None) -> None:
        self.catalogue = Catalogue()
        self._unrest = Unrest(self.catalogue, history)
        self._engine = _Engine(settings, seed, self.catalogue)
        self.cluster = self._engine.cluster
        self._seed, self._traits, self._has_user_plugins = seed, TraitsInterner(), bool(settings.plugins)

    def observe(self, source: Object, *, present: bool = True) -> None:
        key, after = key_of(source), source if present else None
        before = self.catalogue.put(key, after)
        self._unrest.note(key, before, after)
        self._engine.show(before, after)

    def rest(self) -> None:
        """Do now what the next question would have to wait for."""
        self._unrest.sift()
        self._engine.rest()
        self.cluster.index_ahead()

    @contextmanager
    def expecting(self, promised: Sequence[Object], site: Site) -> Iterator[Member]:
        """The member once it has these objects and the site's pools, and its controllers and scheduler have acted.

        That costs what there is to act on, whatever the member's size. Nothing may be observed meanwhile, and nothing
        that is done to the member lasts. Raises InputError.
        """
        addable = [node for pool in site.node_pools for node in nodes_of_pool(pool)]
        excerpt, given = self._unrest.excerpt([*promised, *addable])
        prepared = prepare_in(excerpt, given)
        with self._engine.supposing():
            world = _World(prepared, given, self._engine, self._seed, self.catalogue)
            simulation = Simulation(world)
            simulation.start()
            simulation.finish()
            with self.cluster.trial():
                yield Member(world, self._seed, self._traits, has_user_plugins=self._has_user_plugins)


class _Engine(Engine):
    """Takes back whatever it was told while `supposing`, by showing those objects again as the catalogue has them."""

    def __init__(self, settings: Settings, seed: int, catalogue: Catalogue) -> None:
        super().__init__(settings, seed=seed)
        self._catalogue = catalogue
        self._supposed: dict[Key, Object] = {}

    def show(self, before: Object | None, after: Object | None) -> None:
        handle = super().handle
        is_shown = after is not None and _is_settled(after)
        if isinstance(before, Pod):
            is_same = after is not None and is_shown and after.metadata.uid == before.metadata.uid
            if before.status.phase == "Succeeded":
                handle(Succeeded(before, present=False))
            elif not is_same:
                handle(Deleted(before))
        elif before is not None and after is None:
            handle(Deleted(before))
        if after is not None and is_shown:
            handle(Upserted(after))

    def handle(self, event: Event, now: float = 0) -> None:
        if isinstance(event, Upserted | Deleted):
            source, key = event.source, key_of(event.source)
            is_as_shown = key not in self._supposed and self._catalogue.get(key) is source and _is_settled(source)
            if is_as_shown and isinstance(event, Upserted):
                return
            self._supposed[key] = source
        super().handle(event, now)

    @contextmanager
    def supposing(self) -> Iterator[None]:
        try:
            yield
        finally:
            supposed, self._supposed = self._supposed, {}
            # Pods go first and come back last, since they hold nodes and volumes.
            pods = [key for key in supposed if key[0] is Pod]
            for key in reversed(pods):
                self.show(supposed.pop(key), None)
            for key in reversed(supposed):
                self.show(supposed[key], self._catalogue.get(key))
            for stored in filter(None, map(self._catalogue.get, pods)):
                self.show(None, stored)
                if record := self.pods.get(stored.key):
                    self.cluster.refund(record)
            self._cache.forget_foreseen()
            self.rest()

    def rest(self) -> None:
        """No pod waits, so a step only drops what was noted for those that might."""
        while self.step(0) is not None:
            pass
        self.cluster.tidy()


def _is_settled(source: Object) -> bool:
    return not isinstance(source, Pod) or bool(source.spec.node_name)


class _Pods(dict[str, Pod]):
    """A stored pod joins the world when something happens to it, such as an eviction."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def __missing__(self, key: str) -> Pod:
        namespace, _, name = key.partition("/")
        if not isinstance(pod := self._catalogue.get((Pod, namespace, name)), Pod):
            raise KeyError(key)
        return pod

    def __contains__(self, key: object) -> bool:
        namespace, _, name = str(key).partition("/")
        return super().__contains__(key) or self._catalogue.get((Pod, namespace, name)) is not None


class _World(World):
    """An excerpt, loaded into an engine that has all the rest."""

    def __init__(
        self, prepared: Prepared, given: Sequence[Object], engine: Engine, seed: int, catalogue: Catalogue
    ) -> None:
        kept = {id(each) for each in prepared.objects if type(each) is Pod}
        for each in given:
            if type(each) is Pod and id(each) not in kept and not each.is_new:
                engine.handle(Deleted(each))  # A new pod takes its name.
        self._load(prepared, engine, seed, _Pods(catalogue))

    def keys_of(self, workload: Object) -> dict[str, None]:
        inventory, selector = self.prepared.inventory, kind_of(workload).selector(workload)
        stored = in_order(inventory.selected(workload.metadata.namespace, selector)) if selector else ()
        own = {each.key: None for each in stored if controller_of(each, inventory) is workload}
        return own | super().keys_of(workload)
