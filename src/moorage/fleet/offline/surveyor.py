"""What the fleet controller asks of a member's objects, answered by the code of `fleet plan` and `fleet status`."""

from collections.abc import Sequence

from moorage.api.meta import Object
from moorage.api.quantity import GIBIBYTE
from moorage.fleet.control.clusters import Measured
from moorage.fleet.decide.engine import MemberEngine
from moorage.fleet.decide.member import Member
from moorage.fleet.formats.model import Site
from moorage.fleet.formats.status import Quantities
from moorage.fleet.offline.members import as_member
from moorage.fleet.offline.status import member_status
from moorage.manifests import Manifests
from moorage.manifests.templates import Templates
from moorage.planning.inputs import Input
from moorage.planning.world import InputWorld
from moorage.plugins.registry import Settings
from moorage.state.cluster import Cluster


class Surveyor:
    def __init__(self, settings: Settings, seed: int) -> None:
        self._settings, self._seed, self._nothing = settings, seed, Input(Manifests(), "default")

    def engine(self) -> MemberEngine:
        return MemberEngine(self._settings, self._seed, Templates(self._nothing._manifests))

    def as_it_stands(self, objects: Sequence[Object]) -> Member:
        """Its pending pods stay pending."""
        return as_member(InputWorld(self._nothing, self._settings, self._seed, [], objects), self._settings, self._seed)

    def measure(self, cluster: Cluster) -> Measured:
        status = member_status(Site(""), cluster)
        resources = {
            name: Quantities(*(_quantity(name, amount) for amount in (each.total, each.used, each.free)))
            for name, each in status.resources.items()
        }
        return Measured(status.nodes, resources)


def _quantity(resource: str, amount: float) -> str:
    """Rounded, for people, and so that the status does not change with every small pod."""
    unit, suffix = (GIBIBYTE, "Gi") if resource in ("memory", "ephemeral-storage") else (1, "")
    return f"{amount / unit:.1f}".removesuffix(".0") + suffix
