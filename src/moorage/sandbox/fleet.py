"""A hub and its members, each reachable directly and through a relay that can be cut."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from moorage.sandbox.binaries import kubernetes_binaries
from moorage.sandbox.cluster import Sandbox, start_sandbox
from moorage.sandbox.contents import Contents
from moorage.sandbox.controller import Document
from moorage.sandbox.controlplane import kubeconfig_of
from moorage.sandbox.errors import SandboxError
from moorage.sandbox.hub import start_hub
from moorage.sandbox.regions import Region, cluster_object
from moorage.sandbox.relay import Relay
from moorage.sandbox.scheduler import Scheduler
from moorage.sandbox.switchboard import KUBECONFIG_NAME

HUB = "hub"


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

    def cluster_objects(self) -> list[Document]:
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
    members: Mapping[Region, Contents], scheduler: Scheduler | None, crds: Sequence[Document] = ()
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
