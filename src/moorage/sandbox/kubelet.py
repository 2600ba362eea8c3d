"""One kubelet for every simulated node. It runs nothing, and writes the status that a real one would."""

import time
from datetime import datetime

from moorage.api.documents import Body
from moorage.api.durations import duration_seconds
from moorage.api.pod import Pod
from moorage.kube.client import Client
from moorage.kube.timestamps import time_now
from moorage.sandbox.controller import delete, patch
from moorage.workloads.kinds import controller_named

START_DELAY = "sandbox.moorage.dev/start-delay"
RUN_TIME = "sandbox.moorage.dev/run-time"
STOP_DELAY = "sandbox.moorage.dev/stop-delay"
BROKEN_TAG = "broken"
_JOB_SECONDS = 10.0
_FINISHED = ("Succeeded", "Failed")
_ENDED_BY_SIGTERM = 143


async def tend_pod(client: Client, pod: Body) -> float | None:
    """Move a bound pod one step along its life. All state is in the pod, so the kubelet may start at any time."""
    try:
        durations, mistake = _durations(pod), ""
    except ValueError as error:
        durations, mistake = {}, str(error)
    phase = pod["status"]["phase"]
    if "deletionTimestamp" in pod["metadata"]:
        return await _terminate(client, pod, durations.get(STOP_DELAY, 0))
    if phase == "Running":
        return await _finish(client, pod, durations.get(RUN_TIME))
    if phase in _FINISHED:
        return None
    if mistake:
        await _wait(client, pod, {"reason": "InvalidAnnotation", "message": mistake})
        return None
    if image := _broken_image(pod):
        await _wait(client, pod, {"reason": "ImagePullBackOff", "message": f"{image}: this tag never starts here"})
        return None
    return await _start(client, pod, durations.get(START_DELAY, 0))


def running_status(pod: Body, start_time: str | None = None) -> Body:
    status = _status(pod, "Running", {"running": {"startedAt": time_now()}})
    return status | {"startTime": start_time or status["startTime"]}


def _durations(pod: Body) -> dict[str, float]:
    metadata = pod["metadata"]
    of_job = any(controller_named(owner["kind"]).runs_once for owner in metadata.get("ownerReferences", ()))
    durations = {RUN_TIME: _JOB_SECONDS} if of_job else {}
    for name in (START_DELAY, RUN_TIME, STOP_DELAY):
        if (text := metadata.get("annotations", {}).get(name)) is not None:
            try:
                durations[name] = duration_seconds(text)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
    return durations


def _broken_image(pod: Body) -> str | None:
    containers = (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
    return next((each["image"] for each in containers if each["image"].endswith(f":{BROKEN_TAG}")), None)


async def _start(client: Client, pod: Body, delay: float) -> float | None:
    if (left := _seconds_until(pod["status"].get("startTime"), delay)) > 0:
        await _wait(client, pod, {"reason": "ContainerCreating"})
        return left
    await _report(client, pod, running_status(pod))
    return None


async def _wait(client: Client, pod: Body, why: Body) -> None:
    if _container_state(pod).get("waiting") != why:
        await _report(client, pod, _status(pod, "Pending", {"waiting": why}))


async def _finish(client: Client, pod: Body, run_time: float | None) -> float | None:
    if run_time is None or _restarts(pod):
        return None
    started = _container_state(pod).get("running", {}).get("startedAt") or pod["metadata"]["creationTimestamp"]
    if (left := _seconds_until(started, run_time)) > 0:
        return left
    await _report(client, pod, _exited(pod, 0))
    return None


async def _terminate(client: Client, pod: Body, delay: float) -> float | None:
    grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
    if pod["status"]["phase"] not in _FINISHED:
        # The timestamp is when the grace period ends.
        if (left := _seconds_until(pod["metadata"]["deletionTimestamp"], min(delay, grace) - grace)) > 0:
            return left
        # A Job keeps its pod by a finalizer until it sees a last phase, and must not count this one as done.
        await _report(client, pod, _exited(pod, 0 if _restarts(pod) else _ENDED_BY_SIGTERM))
    elif grace:
        await delete(client, Pod, pod)
    return None


async def _report(client: Client, pod: Body, status: Body) -> None:
    await patch(client, Pod, pod, {"status": status}, "/status")


def _exited(pod: Body, code: int) -> Body:
    started = _container_state(pod).get("running", {}).get("startedAt")
    return _status(pod, "Failed" if code else "Succeeded", _terminated(code, started))


def _terminated(code: int, started: str | None) -> Body:
    times = {"startedAt": started or time_now(), "finishedAt": time_now()}
    return {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed", **times}}


def _status(pod: Body, phase: str, state: Body) -> Body:
    running, started = phase == "Running", phase != "Pending"
    init_state = _terminated(0, None) if started else state
    conditions = {"Initialized": started, "ContainersReady": running, "Ready": running}
    return {
        "phase": phase,
        "startTime": pod["status"].get("startTime") or time_now(),
        "conditions": [
            {"type": name, "status": str(holds), "lastTransitionTime": time_now()} for name, holds in conditions.items()
        ],
        "containerStatuses": [_container_status(each, state, running) for each in pod["spec"]["containers"]],
        "initContainerStatuses": [
            _container_status(each, state, running)
            if each.get("restartPolicy") == "Always"
            else _container_status(each, init_state, started)
            for each in pod["spec"].get("initContainers", ())
        ],
    }


def _container_status(container: Body, state: Body, ready: bool) -> Body:
    identity = {"name": container["name"], "image": container["image"], "imageID": ""}
    return identity | {"state": state, "ready": ready, "started": "running" in state, "restartCount": 0}


def _container_state(pod: Body) -> Body:
    statuses = pod["status"].get("containerStatuses")
    return statuses[0].get("state", {}) if statuses else {}


def _restarts(pod: Body) -> bool:
    return bool(pod["spec"]["restartPolicy"] == "Always")


def _seconds_until(timestamp: str | None, offset: float) -> float:
    """No timestamp means now."""
    return offset + (datetime.fromisoformat(timestamp).timestamp() - time.time() if timestamp else 0)
