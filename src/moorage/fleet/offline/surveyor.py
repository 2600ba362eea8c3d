"""What the fleet controller asks of a member's objects, answered by the code of `fleet plan` and `fleet status`."""

from collections.abc import Sequence

from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.fleet.control.clusters import Measured
from moorage.fleet.decide.engine import MemberEngine
from moorage.fleet.decide.member import Member
from moorage.fleet.formats.model import Site
from moorage.fleet.formats.status import Quantities
from moorage.fleet.offline.members import as_member, settled_member
from moorage.fleet.offline.status import member_status
from moorage.manifests import Manifests
from moorage.manifests.templates import Templates
from moorage.planning.inputs import Input
from moorage.planning.world import InputWorld
from moorage.plugins.registry import Settings
from moorage.state.traits import TraitsInterner

_GIBIBYTE = 2**30


class Surveyor:
    def __init__(self, settings: Settings, seed: int) -> None:
        self._settings, self._seed, self._nothing = settings, seed, Input(Manifests(), "default")
        self._traits = TraitsInterner()

    def engine(self) -> MemberEngine:
        return MemberEngine(self._settings, self._seed, self._traits, Templates(self._nothing._manifests))

    def settle(self, objects: Sequence[Object], site: Site) -> Member:
        return settled_member(self._nothing, site, self._settings, self._seed, objects=objects)[0]

    def as_it_stands(self, objects: Sequence[Object]) -> Member:
        """Its pending pods stay pending."""
        return as_member(self._world(objects), self._settings, self._seed)

    def measure(self, objects: Sequence[Object]) -> Measured:
        placed = [each for each in objects if isinstance(each, Node) or (isinstance(each, Pod) and each.spec.node_name)]
        try:
            world = self._world(placed)
        except InputError:
            return Measured()
        status = member_status(Site(""), world.engine.cluster)
        resources = {
            name: Quantities(*(_quantity(name, amount) for amount in (each.total, each.used, each.free)))
            for name, each in status.resources.items()
        }
        return Measured(status.nodes, resources)

    def _world(self, objects: Sequence[Object]) -> InputWorld:
        return InputWorld(self._nothing, self._settings, self._seed, [], objects)


def _quantity(resource: str, amount: float) -> str:
    """Rounded, for people, and so that the status does not change with every small pod."""
    unit, suffix = (_GIBIBYTE, "Gi") if resource in ("memory", "ephemeral-storage") else (1, "")
    return f"{amount / unit:.1f}".removesuffix(".0") + suffix
