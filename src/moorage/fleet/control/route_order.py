"""Orders the writes of a mesh's objects, so that no route leads to a subset or an import that is not there."""

from collections.abc import Collection

from moorage.api.documents import Body, Document, Ref
from moorage.fleet.control.copies import marked
from moorage.fleet.control.observed import Observed
from moorage.fleet.decide.meshes import gateway, is_route, istio, made_for


class RouteOrder:
    """`listed` are the objects that some subject lists. What is not seen with all our writes may hold anything."""

    def __init__(self, observed: Observed, listed: Collection[Ref]) -> None:
        self._observed, self._listed = observed, listed

    def awaited(self, member: str, route: Body) -> str:
        """What must be written before the route is; empty if nothing."""
        observed, ref = self._observed, Document(route).ref
        if ref[:2] == istio.ROUTE:
            needed = istio.subsets_used(route)
            rules = self._held(member, ref.namespace, [istio.RULE]) if needed else None
            missing = needed.difference(*map(istio.subsets_of, rules or ()))
            return f"subset {min(missing)[1]}" if missing else ""
        for export in sorted(each for each in gateway.exports_used(route) if each in self._listed):
            if not any(observed.members[name].copy(export) for name in observed.members):
                return str(export)
        return ""

    def keeping_subsets(self, member: str, rule: Body) -> Body:
        """A DestinationRule gets back the subsets that it is about to lose and that routes still use."""
        if (ref := Document(rule).ref)[:2] != istio.RULE or (copy := self._observed.own(member, ref)) is None:
            return rule
        had, wanted = istio.subsets_of(copy.body), istio.subsets_of(rule)
        if not (kept := self._in_use(member, ref.namespace, had.keys() - wanted.keys())):
            return rule
        subsets = [*(rule["spec"].get("subsets") or ()), *(had[key] for key in sorted(kept))]
        return marked(rule | {"spec": rule["spec"] | {"subsets": subsets}}, self._observed.fleet)

    def is_in_use(self, member: str, body: Body) -> bool:
        """Whether a route may still lead to it."""
        ref = Document(body).ref
        if ref[:2] == istio.RULE:
            return bool(self._in_use(member, ref.namespace, set(istio.subsets_of(body))))
        if is_route(ref) or not made_for(body):
            return False
        # A member that is silent cannot be waited for.
        for name in filter(self._observed.healths.is_reachable, self._observed.members):
            routes = self._held(name, ref.namespace, gateway.ROUTES)
            if routes is None or any(each.name == ref.name for one in routes for each in gateway.exports_used(one)):
                return True
        return False

    def _in_use(self, member: str, namespace: str, subsets: set[tuple[str, str]]) -> set[tuple[str, str]]:
        routes = self._held(member, namespace, [istio.ROUTE]) if subsets else None
        return subsets if routes is None else subsets & set().union(*map(istio.subsets_used, routes))

    def _held(self, member: str, namespace: str, kinds: Collection[tuple[str, str]]) -> list[Body] | None:
        """Our copies of these kinds; None while one cannot be seen as it is."""
        refs = [ref for ref in self._listed if ref.namespace == namespace and ref[:2] in kinds]
        if not all(self._observed.is_steady(member, ref) for ref in refs):
            return None
        return [copy.body for ref in refs if (copy := self._observed.own(member, ref))]
