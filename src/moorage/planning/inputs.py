"""The objects that a question is asked about."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from moorage.manifests import Manifests, manifests_from, read_manifests
from moorage.manifests.kind_files import read_kinds

if TYPE_CHECKING:
    from moorage.kube.connection import Connection


class Input:
    """A cluster and the manifests laid over it. Asking questions never changes it."""

    def __init__(
        self,
        manifests: Manifests,
        namespace: str,
        fetch_config_map: Callable[[str, str], Mapping[str, Any]] | None = None,
        connection: "Connection | None" = None,
    ) -> None:
        self._manifests = manifests
        self._connection = connection
        self._namespace = namespace
        self._fetch_config_map = fetch_config_map


def load(
    *paths: str | os.PathLike[str],
    recursive: bool = False,
    namespace: str | None = None,
    objects: Iterable[Mapping[str, Any]] = (),
    live: bool = False,
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    kinds: Sequence[str | os.PathLike[str]] = (),
) -> Input:
    """Read files, folders or "-", then lay `objects` over them. Raises InputError.

    With `live`, `kubeconfig` or `context`, all of that is laid over a cluster, whose context gives the default
    `namespace`. Reading one runs an event loop, so from a coroutine use `asyncio.to_thread`.

    `kinds` are files that describe the pods of custom resources. They hold for this input alone.
    """
    taught = read_kinds([kinds] if isinstance(kinds, str | os.PathLike) else kinds)
    manifests, fetch_config_map, connection = Manifests(kinds=taught), None, None
    if live or kubeconfig is not None or context is not None:
        from moorage.kube.cluster import config_map_fetcher, read_cluster
        from moorage.kube.connection import Connection

        connection = Connection.load(None if kubeconfig is None else os.fspath(kubeconfig), context)
        manifests, fetch_config_map = read_cluster(connection, taught), config_map_fetcher(connection)
        namespace = namespace or connection.namespace
    namespace = namespace or "default"
    if paths:
        manifests = read_manifests(paths, recursive=recursive, namespace=namespace, base=manifests)
    if objects:
        manifests = manifests_from(objects, source="objects", namespace=namespace, base=manifests)
    if manifests.any_replaced:
        from moorage.planning.snapshot import restore_template_annotations

        restore_template_annotations(manifests)
    return Input(manifests, namespace, fetch_config_map, connection)
