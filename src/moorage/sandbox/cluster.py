"""A whole sandbox: a control plane with its controllers, simulated nodes and a scheduler."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from moorage.api.config.writing import to_v1
from moorage.api.pod import DEFAULT_SCHEDULER, Pod
from moorage.api.storage import StorageClass
from moorage.config.settings import load_settings, named
from moorage.kube.client import Unreachable
from moorage.manifests.files import is_file
from moorage.sandbox.contents import NOT_FOR_RESTORED_PODS, Contents, fill
from moorage.sandbox.controller import create
from moorage.sandbox.controlplane import HOST, ControlPlane
from moorage.sandbox.errors import SandboxError
from moorage.sandbox.lws_crd import install_lws_crd
from moorage.sandbox.pod_group_crd import install_pod_group_crd
from moorage.sandbox.provisioner import DEFAULT_CLASS
from moorage.sandbox.queue_crds import install_queue_crds
from moorage.sandbox.simulation import administrator, simulate

LOG = "moorage"
# With nobody to judge their health, nodes stay as they are and need no heartbeats, however many they are.
_CONTROLLERS = ("*", "-node-lifecycle-controller", "-ttl-controller", "-persistentvolume-attach-detach-controller")
_NO_NODE_LIFECYCLE = ("TaintNodesByCondition",)
_START_SECONDS = 300
_POLL_SECONDS = 0.1


class SchedulerProcess:
    """Checks its settings at once, so that a mistake costs no control plane. Raises InputError."""

    def __init__(
        self, *, name: str | None, config: str | None, preset: str | None, plugins: Sequence[str], seed: int
    ) -> None:
        settings, self.warnings = load_settings(config, preset, plugins)
        self._configuration = to_v1(named(settings.configuration, name), settings.enabled_everywhere)
        profiles = self._configuration["profiles"]
        self.names: list[str] = [profile["schedulerName"] for profile in profiles]
        self.replaces_volcano = not name and self.names == [DEFAULT_SCHEDULER]
        if self.replaces_volcano:
            self.names.append("moorage")
            self._configuration["profiles"] = [
                profiles[0] | {"schedulerName": each} for each in (*self.names, "volcano")
            ]
        # The process starts in the control plane's folder.
        sources = [Path(each).absolute() if is_file(each) else each for each in plugins]
        self._flags = [f"--seed={seed}", *(f"--plugin={each}" for each in sources)]
        if len(self.names) == 1:
            self._flags.append(f"--scheduler-name={self.names[0]}")

    def start(self, plane: ControlPlane) -> subprocess.Popen[bytes]:
        # A configuration taken from a real cluster may name that cluster's kubeconfig.
        connection = self._configuration.get("clientConnection", {}) | {"kubeconfig": str(plane.kubeconfig)}
        path = plane.folder / "moorage.json"
        path.write_text(json.dumps(self._configuration | {"clientConnection": connection}))
        flags = [f"--kubeconfig={plane.kubeconfig}", f"--config={path}", "--no-leader-elect", f"--listen={HOST}:0"]
        return plane.spawn(LOG, sys.executable, "-m", "moorage", "run", *flags, *self._flags)

    def is_scheduling(self, plane: ControlPlane) -> bool:
        return b"msg=scheduling" in plane.log(LOG).read_bytes()


class Sandbox:
    """`children` are the processes that must stay alive, by the names of their logs."""

    def __init__(self, plane: ControlPlane, children: dict[str, subprocess.Popen[bytes]]) -> None:
        self.plane = plane
        self.children = children
        self.kubelet_paused = threading.Event()
        self.simulation: Future[None] | None = None

    def check(self) -> None:
        """Raises SandboxError if a part has ended."""
        for name, child in self.children.items():
            if (status := child.poll()) is not None:
                how = f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"
                raise self.plane.failure(name, how)
        if self.simulation and self.simulation.done():
            raise SandboxError("The simulated nodes stopped.") from self.simulation.exception()

    def wait_for(self, name: str, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            self.check()
            if time.monotonic() > deadline:
                raise self.plane.failure(name)
            time.sleep(_POLL_SECONDS)

    def wait_for_controllers(self) -> None:
        # Pods are refused until their service account is there.
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        self.wait_for("kube-controller-manager", lambda: self.plane.answers(account))


def start_controllers(plane: ControlPlane, controllers: Sequence[str]) -> dict[str, subprocess.Popen[bytes]]:
    """Returns all of the control plane's processes."""
    manager = plane.start_controller_manager(controllers)
    return {"etcd": plane.etcd, "kube-apiserver": plane.api_server, "kube-controller-manager": manager}


@contextmanager
def start_sandbox(contents: Contents, scheduler: SchedulerProcess | None) -> Iterator[Sandbox]:
    """Yields once a pod can be created and scheduled."""
    restoring = NOT_FOR_RESTORED_PODS if contents.of(Pod) else ()
    with ControlPlane(disable_admission=(*_NO_NODE_LIFECYCLE, *restoring)) as plane:
        try:
            asyncio.run(_furnish(plane, contents))
        except Unreachable:
            raise plane.failure("kube-apiserver", "stopped answering") from None
        if restoring:
            plane.disable_admission = _NO_NODE_LIFECYCLE
            plane.restart_api_server()
        sandbox = Sandbox(plane, start_controllers(plane, _CONTROLLERS))
        if scheduler:
            sandbox.children[LOG] = scheduler.start(plane)
        with simulate(plane, sandbox.kubelet_paused) as sandbox.simulation:
            sandbox.wait_for_controllers()
            if scheduler:
                sandbox.wait_for(LOG, lambda: scheduler.is_scheduling(plane))
            yield sandbox


async def _furnish(plane: ControlPlane, contents: Contents) -> None:
    async with administrator(plane) as client:
        await create(client, StorageClass, DEFAULT_CLASS)
        await install_pod_group_crd(client)
        await install_queue_crds(client)
        await install_lws_crd(client)
        await fill(client, contents)
