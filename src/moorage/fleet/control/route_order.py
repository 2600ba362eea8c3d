"""Orders the writes of a mesh's objects, so that no route leads to a subset or an import that is not there."""

from collections.abc import Collection, Iterator

from moorage.api.documents import Body, Document, Ref
from moorage.fleet.control.copies import marked
from moorage.fleet.control.observed import Observed
from moorage.fleet.decide.meshes import gateway, is_route, istio, made_for


class RouteOrder:
    """`listed` are the objects that some subject lists. All is judged by what the members are seen to hold."""

    def __init__(self, observed: Observed, listed: Collection[Ref]) -> None:
        self._observed, self._listed = observed, listed

    def awaited(self, member: str, route: Body) -> str:
        """What must be written before the route is; empty if nothing."""
        document = Document(route)
        if document.ref[:2] == istio.ROUTE:
            needed = istio.subsets_used(document)
            rules = self._copies(member, document.ref, istio.RULE) if needed else ()
            missing = needed.difference(*(istio.subsets_of(each.body) for each in rules))
            return f"subset {min(missing)[1]}" if missing else ""
        for export in sorted(each for each in gateway.exports_used(document) if each in self._listed):
            if not any(self._observed.members[name].copy(export) for name in self._observed.members):
                return str(export)
        return ""

    def keeping_subsets(self, member: str, rule: Body) -> Body:
        """A DestinationRule gets back the subsets that it is about to lose and that routes still use."""
        if (ref := Document(rule).ref)[:2] != istio.RULE:
            return rule
        copy, wanted = self._observed.own(member, ref), istio.subsets_of(rule)
        lost = {key: each for key, each in istio.subsets_of(copy.body).items() if key not in wanted} if copy else {}
        used = self._subsets_used(member, ref) if lost else set()
        if not (kept := [each for key, each in lost.items() if key in used]):
            return rule
        spec = rule["spec"] | {"subsets": [*(rule["spec"].get("subsets") or ()), *kept]}
        return marked(rule | {"spec": spec}, self._observed.fleet)

    def is_in_use(self, member: str, body: Body) -> bool:
        """Whether a route still leads to it."""
        ref = Document(body).ref
        if ref[:2] == istio.RULE:
            return bool((subsets := istio.subsets_of(body)) and subsets.keys() & self._subsets_used(member, ref))
        if is_route(ref) or not made_for(body):
            return False
        # A member that is silent cannot be waited for.
        members = filter(self._observed.healths.is_reachable, self._observed.members)
        routes = (each for name in members for kind in gateway.ROUTES for each in self._copies(name, ref, kind))
        return any(export.name == ref.name for each in routes for export in gateway.exports_used(each))

    def _subsets_used(self, member: str, near: Ref) -> set[tuple[str, str]]:
        return {key for each in self._copies(member, near, istio.ROUTE) for key in istio.subsets_used(each)}

    def _copies(self, member: str, near: Ref, kind: tuple[str, str]) -> Iterator[Document]:
        for ref in self._listed:
            if ref[:3] == (*kind, near.namespace) and (copy := self._observed.own(member, ref)):
                yield Document(copy.body)
