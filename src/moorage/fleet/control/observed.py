"""All that the controller knows of the hub and the members, apart from its own intentions."""

from moorage.api.documents import Ref
from moorage.fleet.control.copies import Copy
from moorage.fleet.control.health import Healths
from moorage.fleet.control.hub_view import CLUSTER, HubView
from moorage.fleet.control.member_view import MemberView
from moorage.fleet.control.pending import Pending
from moorage.fleet.formats.hub import filled_in
from moorage.fleet.formats.model import Site


class Observed:
    def __init__(self, fleet: str, grace: float) -> None:
        self.fleet = fleet
        self.hub = HubView()
        self.members: dict[str, MemberView] = {}
        self.healths = Healths(grace)
        self.pending = Pending()

    def sites(self) -> dict[str, Site]:
        sites = {}
        for name, view in self.members.items():
            observed = view.site(is_listed=self.healths.is_reachable(name))
            sites[name] = filled_in(self.hub.sites[name], observed) if name in self.hub.sites else observed
        return sites

    def can_see(self, member: str, ref: Ref) -> bool:
        """Whether an object that is not in the cache is really not there."""
        return self.healths.is_reachable(member) and ref[:2] in self.members[member].served

    def unusable(self, member: str) -> str:
        """Why its shares cannot change; empty if they can."""
        health = self.healths.of(member)
        if health != "Ready":
            return f"is {health.lower()}: {self.healths.why(member)}"
        broken = self.hub.broken.get(Ref(*CLUSTER.key, "", member))
        return f"cannot be used: {broken}" if broken else ""

    def own(self, member: str, ref: Ref) -> Copy | None:
        copy = self.members[member].copy(ref)
        return copy if copy and copy.fleet == self.fleet else None

    def is_steady(self, member: str, ref: Ref) -> bool:
        """Whether the cache shows the object with every write of ours."""
        return self.can_see(member, ref) and (member, ref) not in self.pending
