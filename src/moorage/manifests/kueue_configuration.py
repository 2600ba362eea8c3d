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
    return msgspec.json.encode(to_plain(json) | {"metadata": {"name": "kueue"}})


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
                    yield each
