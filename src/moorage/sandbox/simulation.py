"""Runs the simulated kubelet, provisioner and LWS controller against a control plane, on a thread of their own."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from moorage.api.documents import Body
from moorage.api.gangs.lws import NAME, LeaderWorkerSet
from moorage.api.pod import Pod
from moorage.api.storage import PersistentVolume, PersistentVolumeClaim
from moorage.kube.client import Client
from moorage.kube.connection import Connection
from moorage.sandbox.controller import ObjectController, OwnerController
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.kubelet import tend_pod
from moorage.sandbox.lws_controller import LwsController
from moorage.sandbox.provisioner import provision, reclaim

_PAUSED_POLL_SECONDS = 0.1


def administrator(plane: ControlPlane) -> Client:
    return Client(Connection.load(str(plane.kubeconfig), None))


@contextmanager
def simulate(plane: ControlPlane, kubelet_paused: threading.Event | None = None) -> Iterator[Future[None]]:
    """Within the block, bound pods run, claims of a class like `DEFAULT_CLASS` get volumes, and LWSs get pods.

    While `kubelet_paused` is set, no pod starts, finishes or ends.
    The future is done early only if the simulation failed. Leaving the block then raises its error.
    """
    stop: Future[None] = Future()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(asyncio.run, _run(plane, stop, kubelet_paused or threading.Event()))
        try:
            yield running
        finally:
            if stop.set_running_or_notify_cancel():
                stop.set_result(None)
    running.result()


async def _run(plane: ControlPlane, stop: Future[None], kubelet_paused: threading.Event) -> None:
    async def kubelet(client: Client, pod: Body) -> float | None:
        if kubelet_paused.is_set():
            return _PAUSED_POLL_SECONDS
        return await tend_pod(client, pod)

    async with administrator(plane) as client, asyncio.TaskGroup() as group:
        controllers = (
            ObjectController(client, Pod, kubelet, "spec.nodeName!="),
            ObjectController(client, PersistentVolumeClaim, provision),
            ObjectController(client, PersistentVolume, reclaim),
            OwnerController(client, LeaderWorkerSet, LwsController().reconcile, NAME),
        )
        tasks = [group.create_task(each.run()) for each in controllers]
        await asyncio.wrap_future(stop)
        for task in tasks:
            task.cancel()
