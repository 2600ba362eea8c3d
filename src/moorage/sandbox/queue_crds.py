"""Small CRDs for Kueue's, Volcano's and KAI's queues, so that they can be tried in a sandbox. They check nothing."""

import asyncio

from moorage.api.documents import Body
from moorage.api.meta import Object
from moorage.api.queues import QUEUE_KINDS, kueue
from moorage.kube.client import Client
from moorage.sandbox.crds import ANYTHING, crd_of
from moorage.sandbox.lws_crd import CRDS, wait_until_accepted

_COUNTS = ("Pending", "integer", ".status.pendingWorkloads"), ("Admitted", "integer", ".status.admittedWorkloads")
_SHOWN: dict[type[Object], tuple[str, tuple[tuple[str, str, str], ...]]] = {
    kueue.ClusterQueue: ("cq", (("Cohort", "string", ".spec.cohortName"), *_COUNTS)),
    kueue.LocalQueue: ("lq", (("ClusterQueue", "string", ".spec.clusterQueue"), *_COUNTS)),
    kueue.ResourceFlavor: ("rf", ()),
}
# Only Kueue itself makes Workloads.
_KINDS = [kind for kind in QUEUE_KINDS if kind is not kueue.Workload]


def _definition(kind: type[Object]) -> Body:
    short_name, columns = _SHOWN.get(kind, ("", ()))
    crd = crd_of(kind, short_name, ANYTHING, columns, subresources={"status": {}})
    [newest] = versions = crd["spec"]["versions"]
    versions += [newest | {"name": each.partition("/")[2], "storage": False} for each in kind.also_served]
    return crd


async def install_queue_crds(client: Client) -> None:
    """Returns when they are served."""
    await asyncio.gather(*(client.call("POST", CRDS, _definition(kind)) for kind in _KINDS))
    await asyncio.gather(*(wait_until_accepted(client, kind, {}) for kind in _KINDS))
