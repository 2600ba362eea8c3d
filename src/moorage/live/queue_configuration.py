"""Follows the ConfigMap that says how a project shares quota, where its own installation puts that."""

import logging
from collections.abc import Callable

import msgspec

from moorage.api.decoding import decode
from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.api.queues import CONFIG_MAPS, kueue, volcano
from moorage.api.queues.model import Project
from moorage.kube.client import Client
from moorage.live.queue_informer import QueueInformer

log = logging.getLogger(__name__)


class _ConfigMap(Object, frozen=True):
    api_version, kind, plural = "v1", "ConfigMap", "configmaps"


def configuration_informer(
    client: Client,
    project: Project,
    upserted: Callable[[Object, bytes], None],
    deleted: Callable[[Object], None],
    on_standing: Callable[[], None],
) -> QueueInformer:
    """The callbacks get the configuration. One that cannot be read leaves the last in force."""
    namespace, name = CONFIG_MAPS[project]
    in_force: list[Object] = []

    def put(_: Object, json: bytes) -> None:
        try:
            found = _read(project, bytes(json), f"namespace {namespace}")
        except (InputError, msgspec.DecodeError, ValueError, RecursionError) as error:
            log.error("cannot read a configuration of queues", extra={"object": f"{namespace}/{name}", "cause": error})
            return
        remove(_)
        in_force.extend(found[-1:])
        for each in in_force:
            upserted(each, b"")

    def remove(_: Object) -> None:
        while in_force:
            deleted(in_force.pop())

    selector = f"metadata.namespace={namespace},metadata.name={name}"
    return QueueInformer(client, _ConfigMap, put, remove, on_standing, field_selector=selector)


def _read(project: Project, config_map: bytes, location: str) -> list[Object]:
    from moorage.manifests.kueue_configuration import configurations_in, named
    from moorage.manifests.volcano_configuration import volcano_configurations_in

    if project == "kueue":
        return [decode(named(each.json), kueue.KueueConfiguration) for each in configurations_in(config_map, location)]
    return [decode(each.json, volcano.VolcanoConfiguration) for each in volcano_configurations_in(config_map, location)]
