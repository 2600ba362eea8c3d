"""The Bundle, which keeps templates on an ordinary cluster from running there."""

from moorage.api.documents import Body, Document, is_cluster_scoped, with_namespace
from moorage.api.errors import InputError
from moorage.api.meta import Model

GROUP = "moorage.dev"
API_VERSION = f"{GROUP}/v1alpha1"
"""Of all Moorage's own kinds."""


class BundleSpec(Model, frozen=True):
    objects: tuple[Body, ...] = ()


def unwrap(bundle: Document) -> list[Document]:
    """Its objects, all in its own namespace. Raises InputError."""
    namespace, documents = bundle.ref.namespace, []
    for number, body in enumerate(bundle.read("spec", BundleSpec, strict=True).objects):
        where, meta = f"{bundle.origin}: spec.objects[{number}]", body.get("metadata")
        meta = meta if isinstance(meta, dict) else {}
        identity = {"apiVersion": body.get("apiVersion"), "kind": body.get("kind"), "metadata.name": meta.get("name")}
        for field, value in identity.items():
            if not value or not isinstance(value, str):
                raise InputError(f"{where}.{field}: missing")
        given = meta.get("namespace")
        if is_cluster_scoped(body["apiVersion"], body["kind"], given) or (given or namespace) != namespace:
            raise InputError(f"{where}: a Bundle holds only objects of its own namespace, {namespace}")
        if Document(body).ref[:2] in (bundle.ref[:2], ("", "List")):
            raise InputError(f"{where}: a Bundle cannot hold a {body['kind']}")
        documents.append(with_namespace(Document(body, where), namespace))
    return documents
