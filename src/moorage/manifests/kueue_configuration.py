"""Kueue's Configuration, which has no name, and usually lies in a ConfigMap."""

import re
from collections.abc import Iterator

import msgspec

from moorage.api.documents import map_at
from moorage.api.kinds import group_of
from moorage.api.queues.kueue import KueueConfiguration
from moorage.manifests.documents import Json, JsonDocument, split_documents, text_at, to_plain

_GROUP = group_of(KueueConfiguration.api_version)
# A ConfigMap may hold any text, and only what starts like this is parsed.
_DECLARES_IT = re.compile(rf"""^(\{{\s*"|\s*"|)apiVersion"?:\s*["']?{re.escape(_GROUP)}/""", re.MULTILINE)


def named(json: Json) -> bytes:
    """A cluster has one, so of several the later is laid over the earlier."""
    fields = to_plain(json)
    if fields.get("apiVersion") in KueueConfiguration.also_served and (fair := map_at(fields, "fairSharing")):
        fair.setdefault("enable", False)
    return msgspec.json.encode(fields | {"metadata": {"name": "kueue", "uid": text_at(json, "metadata", "uid")}})


def configurations_in(config_map: bytes, location: str) -> Iterator[JsonDocument]:
    if _GROUP.encode() not in config_map:
        return
    for key, text in map_at(to_plain(config_map), "data").items():
        if isinstance(text, str) and _DECLARES_IT.search(text):
            source = f"{location}: ConfigMap {text_at(config_map, 'metadata', 'name')}, {key}"
            for each in split_documents(text.encode(errors="replace"), source):
                if (group_of(text_at(each.json, "apiVersion")), text_at(each.json, "kind")) == (
                    _GROUP,
                    "Configuration",
                ):
                    stored = {"metadata": {"uid": text_at(config_map, "metadata", "uid")}}
                    yield each._replace(json=msgspec.json.encode(to_plain(each.json) | stored))
