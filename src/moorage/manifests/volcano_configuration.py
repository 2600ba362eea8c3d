"""The configuration of Volcano's scheduler, which has no kind and lies in a ConfigMap."""

from collections.abc import Iterator

import msgspec

from moorage.api.documents import map_at
from moorage.api.queues.volcano import VolcanoConfiguration
from moorage.manifests.config_maps import HOMES
from moorage.manifests.documents import JsonDocument, split_documents, text_at, to_plain

_KEY = HOMES[VolcanoConfiguration].key
# A cluster has one, so of several the later is laid over the earlier.
_HEADER = {
    "apiVersion": VolcanoConfiguration.api_version,
    "kind": VolcanoConfiguration.kind,
}


def volcano_configurations_in(config_map: bytes, location: str) -> Iterator[JsonDocument]:
    if _KEY.encode() in config_map and isinstance(text := map_at(to_plain(config_map), "data").get(_KEY), str):
        source = f"{location}: ConfigMap {text_at(config_map, 'metadata', 'name')}, {_KEY}"
        for each in split_documents(text.encode(errors="replace"), source):
            fields = map_at(msgspec.json.decode(each.json))
            read = {name: fields[name] for name in ("actions", "tiers") if name in fields}
            if read:
                metadata = {"name": "volcano", "uid": text_at(config_map, "metadata", "uid")}
                yield JsonDocument(msgspec.json.encode(_HEADER | read | {"metadata": metadata}), source)
