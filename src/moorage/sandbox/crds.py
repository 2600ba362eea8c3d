"""The frame that the sandbox's CRDs for other projects' kinds share."""

from collections.abc import Iterable

from moorage.api.documents import Body
from moorage.api.meta import Object

ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_AGE = ("Age", "date", ".metadata.creationTimestamp")


def crd_of(
    kind: type[Object], short_name: str, schema: Body, columns: Iterable[tuple[str, str, str]], **more: object
) -> Body:
    """Of one version, to which `more` is added. A column is its name, its type and its path."""
    group, version_name = kind.api_version.split("/")
    printed = [{"name": name, "type": type_, "jsonPath": path} for name, type_, path in (*columns, _AGE)]
    version = {
        "name": version_name,
        "served": True,
        "storage": True,
        "additionalPrinterColumns": printed,
        "schema": {"openAPIV3Schema": schema},
        **more,
    }
    names = {"kind": kind.kind, "plural": kind.plural, "shortNames": [short_name] if short_name else []}
    scope = "Namespaced" if kind.namespaced else "Cluster"
    return {
        "metadata": {"name": f"{kind.plural}.{group}"},
        "spec": {"group": group, "scope": scope, "names": names, "versions": [version]},
    }
