"""A member with the rights of an earlier release, which did not cover queues."""

import asyncio
import json
import time

import pytest

from moorage.fleet.control.events import Heard, Listed
from moorage.fleet.live.link import Ends, Link
from moorage.install.fleet import FLEET, member_objects
from moorage.kube.connection import Connection
from moorage.sandbox.controlplane import ControlPlane
from tests.support.cluster import Cluster
from tests.support.live_queues import install

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


async def kinds_listed_when_ready(kubeconfig):
    events = asyncio.Queue()
    ends = Ends(events.put_nowait, lambda *_: None, time.monotonic, None, 60, lambda _: "")
    running = asyncio.create_task(Link("eu", lambda: Connection.load(str(kubeconfig), None), ends).run())
    listed = set()
    async with asyncio.timeout(90):
        while not isinstance(event := await events.get(), Heard) or event.unlisted:
            listed |= {event.kind.kind} if isinstance(event, Listed) else set()
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    return listed


def test_it_is_ready_without_the_kinds_that_it_forbids():
    objects = member_objects()
    for rule in (rule for each in objects for rule in each.get("rules", ())):
        rule["resources"] = [each for each in rule["resources"] if each != "clusterqueues"]
    with ControlPlane() as plane:
        install(Cluster(plane))
        plane.kubectl("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        token = plane.kubectl("create", "token", FLEET, "-n", "kube-system").strip()

        listed = asyncio.run(kinds_listed_when_ready(plane.write_kubeconfig("fleet", {"token": token})))

    assert listed & {"Pod", "LocalQueue", "ClusterQueue"} == {"Pod", "LocalQueue"}
