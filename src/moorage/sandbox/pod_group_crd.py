"""A small CRD for Volcano's PodGroup, so that a sandbox takes gangs of plain pods and shows those of its sets."""

from moorage.api.documents import Body
from moorage.api.gangs.volcano import PodGroup
from moorage.kube.client import Client
from moorage.sandbox.crds import crd_of
from moorage.sandbox.lws_crd import CRDS, wait_until_accepted


def _open(**properties: object) -> Body:
    return {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "properties": properties}


def _definition() -> Body:
    count = {"type": "integer", "format": "int32", "minimum": 0}
    topology = {
        "mode": {"type": "string", "enum": ["hard", "soft"], "default": "hard"},
        "highestTierAllowed": count,
        "highestTierName": {"type": "string"},
    }
    spec = _open(minMember=count, networkTopology={"type": "object", "properties": topology})
    columns = (
        ("Status", "string", ".status.phase"),
        ("MinMember", "integer", ".spec.minMember"),
        ("Running", "integer", ".status.running"),
    )
    # As upstream, it has no status subresource.
    return crd_of(PodGroup, "pg", {"type": "object", "properties": {"spec": spec, "status": _open()}}, columns)


async def install_pod_group_crd(client: Client) -> None:
    """Returns when PodGroups are served."""
    await client.call("POST", CRDS, _definition())
    await wait_until_accepted(client, PodGroup, {})
