"""Users' plugins in a live run."""

import pytest

from tests.support.builders import node
from tests.support.cluster import wait_until
from tests.support.live import ALONE, assert_sound, condition, create, node_of, pod, wait_bound, wait_rejected

pytestmark = pytest.mark.cluster

BREAKS = """
from moorage import SKIP, Plugin

class Breaks(Plugin):
    def _check(self, pod, hook):
        if pod.labels.get("breaks") == hook:
            raise KeyError(hook)

    def filter(self, pod, nodes):
        self._check(pod, "filter")
        return ()

    def reserve(self, pod, node):
        self._check(pod, "reserve")

    def permit(self, pod, node):
        self._check(pod, "permit")

    async def pre_bind(self, pod, node, api):
        self._check(pod, "pre_bind")

    async def bind(self, pod, node, api):
        self._check(pod, "bind")
        return SKIP

    async def post_bind(self, pod, node, api):
        self._check(pod, "post_bind")
"""

BINDS = """
from moorage import Plugin

class Binds(Plugin):
    async def _mark(self, pod, api, hook):
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
        node = (await api.call("GET", path))["spec"].get("nodeName", "")
        await api.call("PATCH", f"{path}/status", {"metadata": {"annotations": {hook: node}}})

    async def pre_bind(self, pod, node, api):
        await api.sleep(0.01)
        await self._mark(pod, api, "pre-bind")

    async def bind(self, pod, node, api):
        metadata = {"name": pod.name, "uid": pod.uid, "annotations": {"bind": node}}
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/binding"
        await api.call("POST", path, {"metadata": metadata, "target": {"name": node}})

    async def post_bind(self, pod, node, api):
        await self._mark(pod, api, "post-bind")
"""

DAWDLES = """
import time
from moorage import Plugin

class Dawdles(Plugin):
    def filter(self, pod, nodes):
        time.sleep(0.02)
        return ()
"""

PAIRS = """
from moorage import Plugin, Wait

class Pairs(Plugin):
    reserved = set()

    def reserve(self, pod, node):
        self.reserved.add(pod.name)

    def unreserve(self, pod, node):
        self.reserved.discard(pod.name)

    def permit(self, pod, node):
        if "partner" in pod.labels and pod.labels["partner"] not in self.reserved:
            return Wait(float(pod.labels["patience"]))
"""


@pytest.fixture
def start(moorage, tmp_path):
    def with_plugin(source, **options):
        (path := tmp_path / "plugin.py").write_text(source)
        return moorage.start(ALONE, "--plugin", path, **options)

    return with_plugin


def test_a_plugin_that_raises_fails_that_pods_attempt_and_nothing_else(cluster, start):
    hooks = ["filter", "reserve", "permit", "pre_bind", "bind"]
    create(cluster, node("n0", "8"), pod("healthy"), pod("late", labels={"breaks": "post_bind"}))
    create(cluster, *(pod(hook.replace("_", "-"), labels={"breaks": hook}) for hook in hooks))
    process = start(BREAKS)
    for hook in hooks:
        wait_rejected(cluster, hook.replace("_", "-"), "SchedulerError", f"plugin Breaks failed in {hook}: KeyError")
    assert wait_bound(cluster, "healthy") == wait_bound(cluster, "late") == "n0"
    process.wait_for_log("a PostBind plugin failed")
    for hook in hooks:
        cluster.patch("Pod", hook.replace("_", "-"), {"metadata": {"labels": None}})
    assert_sound(cluster)


def test_statuses_trickle_while_there_are_pods_to_decide(cluster, proxy, start):
    large = [f"large-{number:02}" for number in range(20)]
    create(cluster, node("n0", "1"), *(pod(name, "2") for name in large), pod("small"))
    unanswered = proxy.hold("PATCH", "/status$", count=None)
    start(DAWDLES, proxy=proxy)
    wait_bound(cluster, "small")
    unanswered.release()
    for name in large:
        wait_rejected(cluster, name)
    assert [each.method for each in proxy.seen("PATCH|POST", "/(status|binding)$")].index("POST") == 1


def test_binding_hooks_run_in_order_and_reach_the_api(cluster, start):
    create(cluster, node("n0"), pod("a"))
    start(BINDS)
    wait_until(lambda: "post-bind" in cluster.get("Pod", "a")["metadata"].get("annotations", {}))
    assert cluster.get("Pod", "a")["metadata"]["annotations"] == {"pre-bind": "", "bind": "n0", "post-bind": "n0"}


def test_a_plugins_unanswered_bind_keeps_its_room_too(cluster, proxy, start):
    create(cluster, node("n0", "1"), pod("first"), pod("second"))
    unanswered = proxy.drop("POST", "/first/binding$", count=None)
    start(BINDS, proxy=proxy)
    wait_until(lambda: unanswered.hits >= 2 or node_of(cluster, "second"))
    unanswered.release()
    assert node_of(cluster, "second") is None
    assert_sound(cluster)


def test_a_pod_waits_at_permit_with_its_room_until_allowed_or_timed_out(cluster, start):
    create(cluster, node("n0", "4"), pod("left", "2", labels={"partner": "right", "patience": "600"}))
    create(cluster, pod("lonely", labels={"partner": "nobody", "patience": "0.2"}), pod("wide", "3"))
    start(PAIRS)
    wait_rejected(cluster, "lonely", saying="timed out waiting for a permit")
    wait_rejected(cluster, "wide", saying="Insufficient cpu")
    assert not condition(cluster.get("Pod", "left"))
    cluster.delete("Pod", "lonely")
    create(cluster, pod("right"))
    assert wait_bound(cluster, "left") == wait_bound(cluster, "right") == "n0"
    assert_sound(cluster)
