"""A hub without nodes, its members and their fleet controller, which reaches each through a relay that can be cut."""

import asyncio
import http.client
import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from math import asin, cos, dist, radians, sin
from pathlib import Path
from typing import Any, NamedTuple

from moorage.api.documents import Body
from moorage.api.node import GPU
from moorage.kube.client import ApiError, Unreachable
from moorage.sandbox.binaries import kubernetes_binaries
from moorage.sandbox.cluster import Sandbox, SchedulerProcess, start_controllers, start_sandbox
from moorage.sandbox.contents import Contents
from moorage.sandbox.controlplane import HOST, ControlPlane, is_answered, kubeconfig_of
from moorage.sandbox.errors import SandboxError
from moorage.sandbox.lws_crd import CRDS, install_lws_crd
from moorage.sandbox.relay import Relay
from moorage.sandbox.simulation import administrator
from moorage.sandbox.switchboard import KUBECONFIG_NAME

_BASE_PRICES = {"cpu": 0.04, "memory": 0.005, GPU: 2.5}
_EARTH_DIAMETER_KM = 12_742
_KM_PER_MS = 70
_LOCAL_MS = 2
HUB = "hub"
# Enough for service accounts, RBAC, owners and the deletion of a namespace. None of them makes a pod.
_CONTROLLERS = (
    "namespace-controller",
    "garbage-collector-controller",
    "serviceaccount-controller",
    "serviceaccount-token-controller",
    "clusterrole-aggregation-controller",
    "persistentvolumeclaim-protection-controller",
)
LOG = "moorage-fleet"
_SERVING = re.compile(rb"serving\W+address\W+[\d.]+:(\d+)\D")


class Region(NamedTuple):
    """Where a member pretends to be. Prices are made up, and round trips follow from distance."""

    member: str
    name: str
    provider: str
    relative_price: float
    latitude: float
    longitude: float


REGIONS = (
    Region("eu", "eu-west-1", "aws", 1.0, 53, -6),
    Region("us", "us-east-1", "aws", 0.8, 39, -77),
    Region("asia", "asia-southeast1", "gcp", 1.2, 1, 104),
    Region("brazil", "brazilsouth", "azure", 1.4, -24, -47),
    Region("australia", "australia-southeast1", "gcp", 1.3, -34, 151),
    Region("africa", "southafricanorth", "azure", 1.25, -26, 28),
    Region("india", "ap-south-1", "aws", 0.9, 19, 73),
    Region("japan", "asia-northeast1", "gcp", 1.1, 36, 140),
)


def cluster_object(region: Region, fleet: Sequence[Region]) -> dict[str, Any]:
    spec = {
        "provider": region.provider,
        "region": region.name,
        "prices": {name: round(price * region.relative_price, 5) for name, price in _BASE_PRICES.items()},
        "latencyMs": {other.name: _round_trip_ms(region, other) for other in fleet},
    }
    return {"apiVersion": "moorage.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": region.member}, "spec": spec}


def _round_trip_ms(one: Region, other: Region) -> int:
    kilometres = _EARTH_DIAMETER_KM * asin(dist(_on_unit_sphere(one), _on_unit_sphere(other)) / 2)
    return _LOCAL_MS + round(kilometres / _KM_PER_MS)


def _on_unit_sphere(region: Region) -> tuple[float, float, float]:
    north, east = radians(region.latitude), radians(region.longitude)
    return cos(north) * cos(east), cos(north) * sin(east), sin(north)


class Fleet:
    """`clusters` and `relays` go by name, the hub first. `kubeconfig` has a direct context for each cluster."""

    def __init__(self, regions: Sequence[Region], clusters: Mapping[str, Sandbox], relays: Mapping[str, Relay]) -> None:
        self.regions, self.clusters, self.relays = regions, clusters, relays
        self.hub = clusters[HUB]
        self.members = [each.member for each in regions]
        self.kubeconfig = self._write_contexts()

    def relayed_kubeconfig(self, name: str, user: str = "relayed", token: str | None = None) -> Path:
        """One that reaches the cluster through its relay, by default as the administrator."""
        plane = self.clusters[name].plane
        return plane.write_kubeconfig(user, {"token": token or plane.token}, self.relays[name].url)

    def cluster_objects(self) -> list[Body]:
        return [cluster_object(each, self.regions) for each in self.regions]

    def register_members(self) -> None:
        listed = {"apiVersion": "v1", "kind": "List", "items": self.cluster_objects()}
        self.hub.plane.kubectl("apply", "-f", "-", stdin=json.dumps(listed))

    def check(self) -> None:
        """Raises SandboxError if a part of any cluster has ended."""
        for name, cluster in self.clusters.items():
            with _blaming(name):
                cluster.check()

    def _write_contexts(self) -> Path:
        contexts = {name: each.plane.access({"token": each.plane.token}) for name, each in self.clusters.items()}
        path = self.hub.plane.folder / KUBECONFIG_NAME
        path.write_text(kubeconfig_of(contexts))
        return path


@contextmanager
def start_fleet(
    members: Mapping[Region, Contents], scheduler: SchedulerProcess | None, crds: Sequence[Body] = ()
) -> Iterator[Fleet]:
    """Starts all at once, and yields when the hub serves `crds` and every member can run a pod."""
    kubernetes_binaries()
    starts = {HUB: start_hub(crds)} | {each.member: start_sandbox(members[each], scheduler) for each in members}
    with ExitStack() as stack:

        def enter(name: str, start: AbstractContextManager[Sandbox]) -> Sandbox:
            with _blaming(name):
                return stack.enter_context(start)

        # Leaving the pool waits for every start, so after a failure the stack still ends all that did start.
        with ThreadPoolExecutor(len(starts)) as pool:
            clusters = dict(zip(starts, pool.map(enter, starts, starts.values()), strict=True))
        relays = {name: stack.enter_context(Relay(each.plane.port)) for name, each in clusters.items()}
        yield Fleet(list(members), clusters, relays)


@contextmanager
def _blaming(cluster: str) -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        raise SandboxError(f"{cluster}: {error}") from error


@contextmanager
def start_hub(crds: Sequence[Body]) -> Iterator[Sandbox]:
    """Yields once it serves `crds` and LeaderWorkerSets."""
    with ControlPlane() as plane:
        # The garbage collector is slow to notice kinds that appear after it has started.
        try:
            asyncio.run(_define(plane, crds))
        except Unreachable:
            raise plane.failure("kube-apiserver", "stopped answering") from None
        except ApiError as error:
            raise SandboxError(f"The API server refuses a CRD: {error}") from None
        hub = Sandbox(plane, start_controllers(plane, _CONTROLLERS))
        hub.wait_for_controllers()
        specs = [each["spec"] for each in crds]
        paths = [f"/apis/{each['group']}/{each['versions'][0]['name']}/{each['names']['plural']}" for each in specs]
        hub.wait_for("kube-apiserver", lambda: all(map(plane.answers, paths)))
        yield hub


async def _define(plane: ControlPlane, crds: Sequence[Body]) -> None:
    async with administrator(plane) as client:
        for each in crds:
            await client.call("POST", CRDS, each)
        await install_lws_crd(client)


def start_fleet_controller(fleet: Fleet, failover_seconds: int) -> None:
    """Returns once it is ready. From then on, `fleet.check` notices its end."""
    flags = [
        f"--kubeconfig={fleet.relayed_kubeconfig(HUB)}",
        *(f"--member={name}={fleet.relayed_kubeconfig(name)}" for name in fleet.members),
        f"--failover-after={failover_seconds}",
        # There is one copy, and after `--restore hub` it need not wait for a Lease.
        "--no-leader-elect",
        f"--listen={HOST}:0",
    ]
    hub = fleet.hub
    hub.children[LOG] = hub.plane.spawn(LOG, sys.executable, "-m", "moorage", "fleet", "run", *flags)
    hub.wait_for(LOG, lambda: _is_ready(hub.plane.log(LOG).read_bytes()))


def _is_ready(log: bytes) -> bool:
    serving = _SERVING.search(log)
    return serving is not None and is_answered(http.client.HTTPConnection(HOST, int(serving[1]), timeout=5), "/readyz")
