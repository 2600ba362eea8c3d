"""Events about policies that name something in vain, and would otherwise do nothing in silence."""

from collections.abc import Collection, Iterable, Iterator

from moorage.api.documents import Document
from moorage.fleet.control.hub_view import BUNDLE, HubView, Remark, Template, hub_of
from moorage.fleet.control.writes import Note

_PATIENCE_SECONDS = 5
"""A policy often arrives just before its workload."""


class LooseEnds:
    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._told: dict[str, set[str]] = {}

    def remarks(self, hub: HubView, changed: Iterable[str], members: Collection[str], now: float) -> Iterator[Remark]:
        """`changed` are namespaces."""
        self._due |= dict.fromkeys(filter(hub.has_policies, changed), now + _PATIENCE_SECONDS)
        for namespace in [name for name, due in self._due.items() if due <= now]:
            del self._due[namespace]
            templates, told = hub.templates(namespace), self._told.pop(namespace, set())
            for ref, text in hub_of(templates.values()).loose_ends(members, "on the hub"):
                if ref.namespace and ref.namespace == namespace:
                    self._told.setdefault(namespace, set()).add(text)
                    if text not in told:
                        yield Remark(_as_stored(templates[ref]), Note("Unmatched", text, is_warning=True))


def _as_stored(template: Template) -> Document:
    """The hub's object that is or holds the template."""
    body = template.document.body
    meta = body["metadata"] | {"uid": template.uid}
    if template.bundle:
        body, meta = {"apiVersion": BUNDLE.api_version, "kind": BUNDLE.kind}, meta | {"name": template.bundle}
    return Document(body | {"metadata": meta})
