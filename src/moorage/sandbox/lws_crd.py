"""A small CRD for LeaderWorkerSet: upstream's names and defaults, extended the way that a user extends upstream's."""

import asyncio
import time

import msgspec

from moorage.api.documents import Body
from moorage.api.gangs.lws import LeaderWorkerSet
from moorage.api.meta import Object
from moorage.install.lws_field import LWS_CRD, lws_patch
from moorage.install.scheduler import admission_policies
from moorage.kube.client import ApiError, Client
from moorage.kube.discovery import collection_path
from moorage.sandbox.crds import ANYTHING, crd_of
from moorage.sandbox.errors import SandboxError

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_START_SECONDS = 60


def _fields(*required: str, **properties: object) -> Body:
    return {"type": "object", "required": required, "properties": properties}


def _choice(default: str, *others: str) -> Body:
    return {"type": "string", "default": default, "enum": [default, *others]}


def _number(minimum: int, **more: int) -> Body:
    return {"type": "integer", "format": "int32", "minimum": minimum, **more}


def _definition() -> Body:
    templates = _fields(
        "workerTemplate",
        workerTemplate=ANYTHING,
        leaderTemplate=ANYTHING,
        size=_number(1, default=1),
        restartPolicy=_choice("RecreateGroupOnPodRestart", "RecreateGroupAfterStart", "None", "Default"),
        subGroupPolicy=_fields(
            "subGroupSize", subGroupSize=_number(1), subGroupPolicyType=_choice("LeaderWorker", "LeaderExcluded")
        ),
        volumeClaimTemplates={"type": "array", "items": ANYTHING},
        persistentVolumeClaimRetentionPolicy=ANYTHING,
    )
    spec = _fields(
        "leaderWorkerTemplate",
        leaderWorkerTemplate=templates,
        replicas=_number(0, default=1),
        startupPolicy=_choice("LeaderCreated", "LeaderReady"),
        rolloutStrategy=ANYTHING,
        networkConfig=ANYTHING,
    )
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.hpaPodSelector",
    }
    columns = (
        ("Ready", "integer", ".status.readyReplicas"),
        ("Desired", "integer", ".spec.replicas"),
        ("Up-to-date", "integer", ".status.updatedReplicas"),
    )
    schema = _fields("spec", spec=spec, status=ANYTHING)
    return crd_of(LeaderWorkerSet, "lws", schema, columns, subresources={"status": {}, "scale": scale})


async def install_lws_crd(client: Client) -> None:
    await client.call("POST", CRDS, _definition())
    await add_network_topology(client)


async def add_network_topology(client: Client) -> None:
    """Applies the patch and the policies of `moorage install`, and returns when the field is accepted."""
    for each in admission_policies():
        plural = "validatingadmissionpolicybindings" if "policyName" in each["spec"] else "validatingadmissionpolicies"
        await client.call("POST", f"/apis/{each['apiVersion']}/{plural}", each)
    patch = msgspec.json.encode(lws_patch())
    await client.request("PATCH", f"{CRDS}/{LWS_CRD}", patch, content_type="application/json-patch+json")
    spec: Body = {"leaderWorkerTemplate": {"workerTemplate": {}}, "networkTopology": {}}
    await wait_until_accepted(client, LeaderWorkerSet, spec)


async def wait_until_accepted(client: Client, kind: type[Object], spec: Body) -> None:
    probe = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"generateName": "probe-"}, "spec": spec}
    dry_run = f"{collection_path(kind, 'default')}?dryRun=All&fieldValidation=Strict"
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            await client.call("POST", dry_run, probe)
            return
        except ApiError as error:
            if time.monotonic() > deadline:
                raise SandboxError(f"The API server does not serve {kind.kind}s: {error}") from None
        await asyncio.sleep(0.05)
