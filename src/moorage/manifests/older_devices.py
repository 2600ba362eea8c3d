"""Device objects of `v1beta1`, which nests a device's fields and does not nest a request's, in today's shape."""

import msgspec

from moorage.api import devices
from moorage.api.documents import map_at, maps_among
from moorage.manifests.documents import Json, to_plain

OLDER_DEVICES = f"{devices.GROUP}/v1beta1"


def in_current_shape(json: Json) -> bytes:
    """What is malformed is left for decoding to refuse."""
    body = to_plain(json)
    spec = map_at(body, "spec")
    for device in maps_among(spec.get("devices")):
        if isinstance(device.get("basic"), dict):
            device.update(device.pop("basic"))
    for request in maps_among((map_at(spec, "devices") or map_at(spec, "spec", "devices")).get("requests")):
        if not request.get("firstAvailable") and "exactly" not in request:
            request["exactly"] = {key: request.pop(key) for key in list(request) if key != "name"}
    return msgspec.json.encode(body | {"apiVersion": devices.VERSION})
