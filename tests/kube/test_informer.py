import asyncio
import json
import random
from contextlib import asynccontextmanager, suppress
from typing import Literal

import pytest

from moorage.api.devices import DeviceTaintRule
from moorage.api.kinds import group_of, is_built_in
from moorage.api.meta import Object
from moorage.kube import informer as informers
from moorage.kube.client import ApiError, Client
from moorage.kube.connection import Connection
from moorage.kube.informer import Informer, list_objects
from moorage.workloads.kinds import known_types
from tests.kube.running import in_background, on_a_loop, until, without_rights
from tests.support.builders import document
from tests.support.cluster import ApiError as Refusal
from tests.support.proxy import LIST, WATCH

pytestmark = pytest.mark.cluster


class Map(Object, frozen=True):
    api_version, kind, plural = "v1", "ConfigMap", "configmaps"
    data: dict[Literal["value"], str] = {}


class Widget(Object, frozen=True):
    api_version, kind, plural = "moorage.test/v1", "Widget", "widgets"
    also_served = ("moorage.test/v1beta1",)


class Mirror:
    """What an informer has delivered. It also checks what must hold for every delivery."""

    def __init__(self):
        self.objects, self.history = {}, []

    def upsert(self, source, raw):
        known = self.objects.get(source.metadata.name)
        assert json.loads(bytes(raw))["metadata"]["uid"] == source.metadata.uid
        if known:
            assert known.metadata.uid == source.metadata.uid
            assert int(known.metadata.resource_version) < int(source.metadata.resource_version)
        self.objects[source.metadata.name] = source
        self.history.append(f"+{source.metadata.name}")

    def delete(self, source):
        known = self.objects.pop(source.metadata.name)
        assert (known.key, known.metadata.uid) == (source.key, source.metadata.uid)
        self.history.append(f"-{source.metadata.name}")

    @property
    def values(self):
        return {name: source.data.get("value") for name, source in self.objects.items()}


@asynccontextmanager
async def mirroring(connection, kind=Map, **options):
    mirror = Mirror()
    async with Client(connection) as client:
        selector = "metadata.namespace=default"
        mirror.informer = Informer(client, kind, mirror.upsert, mirror.delete, field_selector=selector, **options)
        async with in_background(mirror.informer.run()):
            yield mirror


def create(cluster, *names, value="1", labels=None):
    for name in names:
        cluster.create(document("v1", "ConfigMap", name, labels=labels, data={"value": value}))


def change(cluster, name, **data):
    cluster.patch("ConfigMap", name, {"data": data})


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch):
    monkeypatch.setattr(informers, "PAGE_SIZE", 3)
    monkeypatch.setattr(informers, "_PAGES_WORTH_LISTING", 1)


@on_a_loop
async def test_every_built_in_kind_is_served_at_its_path(connection):
    async with Client(connection) as client:
        names = [
            json.loads(item)["metadata"]["name"]
            for kind in known_types()
            if is_built_in(group_of(kind.api_version)) and kind is not DeviceTaintRule  # Alpha in 1.34.
            for item in await list_objects(client, kind, namespace="default")
        ]
        assert {"kube-system", "system-node-critical"} <= set(names)
        with pytest.raises(ApiError, match="404"):
            await list_objects(client, Widget)


@on_a_loop
async def test_a_selector_on_the_namespace_loses_no_page(cluster, connection):
    create(cluster, *"wxyz")
    async with Client(connection) as client:
        items = await list_objects(client, Map, field_selector="metadata.namespace=default")
    assert [json.loads(item)["metadata"]["name"] for item in items] == list("wxyz")


@on_a_loop
async def test_a_list_whose_pages_keep_expiring_is_made_in_one_piece(cluster, connection, proxy):
    create(cluster, *"wxyz")
    rule = proxy.answer("GET", "continue=", 410, count=None)
    async with Client(connection) as client:
        items = await list_objects(client, Map, namespace="default")
    assert ([json.loads(item)["metadata"]["name"] for item in items], rule.hits) == (list("wxyz"), 1)


@on_a_loop
async def test_a_server_that_is_behind_what_was_seen_is_listed_again(cluster, connection, proxy, caplog):
    bookmark = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": str(10**12)}}}
    async with mirroring(connection, watch_seconds=1) as mirror:
        await until(lambda: proxy.send_event(bookmark))
        create(cluster, "a")
        await until(lambda: mirror.history == ["+a"])
    assert "gone back in time" in caplog.text


@on_a_loop
async def test_an_event_of_an_unknown_type_is_no_deletion(cluster, connection, proxy):
    create(cluster, "a")
    async with mirroring(connection, watch_seconds=1) as mirror:
        await until(lambda: proxy.send_event({"type": "NOVEL", "object": cluster.get("ConfigMap", "a")}))
        create(cluster, "b")
        await until(lambda: "+b" in mirror.history)
    assert mirror.history == ["+a", "+b"]


@on_a_loop
async def test_pages_are_followed_by_changes_of_any_size(cluster, connection, proxy):
    create(cluster, *"abcd")
    async with mirroring(connection) as mirror:
        await mirror.informer.synced.wait()
        assert (mirror.history, len(proxy.seen("GET", LIST))) == (["+a", "+b", "+c", "+d"], 2)
        change(cluster, "a", value="é\n" * 300_000)
        cluster.delete("ConfigMap", "b")
        await until(lambda: mirror.history[4:] == ["+a", "-b"])
        assert mirror.values["a"] == "é\n" * 300_000


@on_a_loop
async def test_leaving_the_selector_is_a_deletion(cluster, connection):
    create(cluster, "in", labels={"app": "x"})
    create(cluster, "out")
    async with mirroring(connection, label_selector="app in (x, y)") as mirror:
        await mirror.informer.synced.wait()
        cluster.patch("ConfigMap", "in", {"metadata": {"labels": None}})
        await until(lambda: mirror.history == ["+in", "-in"])


@on_a_loop
async def test_an_expired_page_starts_the_list_again(cluster, connection, proxy):
    create(cluster, *"abcd")
    rule = proxy.answer("GET", "continue=", 410)
    async with mirroring(connection) as mirror:
        await mirror.informer.synced.wait()
    assert (mirror.history, rule.hits) == (["+a", "+b", "+c", "+d"], 1)


@pytest.mark.parametrize("form", ["event", "status"])
@on_a_loop
async def test_after_410_only_the_differences_are_delivered(cluster, connection, proxy, form):
    create(cluster, "changed", "deleted", "reused", "same")
    async with mirroring(connection) as mirror:
        await until(proxy.stall_watches)
        change(cluster, "changed", value="2")
        cluster.delete("ConfigMap", "deleted")
        cluster.delete("ConfigMap", "reused")
        create(cluster, "reused")
        if form == "event":
            proxy.expire_watches()
        else:
            proxy.answer("GET", WATCH, 410)
            proxy.cut_watches()
        await until(lambda: "-deleted" in mirror.history)
    assert mirror.history[4:] == ["+changed", "-reused", "+reused", "-deleted"]


@pytest.mark.parametrize("fault", ["cut", "silent"])
@on_a_loop
async def test_a_broken_watch_is_resumed_without_a_list(cluster, connection, proxy, fault):
    async with mirroring(connection, watch_seconds=1) as mirror:
        await until(proxy.cut_watches if fault == "cut" else proxy.stall_watches)
        create(cluster, "a")
        await until(lambda: mirror.history == ["+a"])
    assert len(proxy.seen("GET", LIST)) == 1


@on_a_loop
async def test_a_failing_server_is_not_hammered(connection, proxy):
    rule = proxy.answer("GET", WATCH, 410, count=None)
    async with mirroring(connection):
        await until(lambda: rule.hits)
        await asyncio.sleep(0.5)
    assert rule.hits <= 3


@pytest.mark.parametrize("others", ["", "bcde"], ids=["few objects", "many objects and no bookmark"])
@on_a_loop
async def test_catching_up_passes_a_dead_watch(cluster, connection, proxy, others):
    create(cluster, "a", *others)
    async with mirroring(connection) as mirror:
        await until(proxy.stall_watches)
        change(cluster, "a", value="2")
        cluster.create(document("v1", "Secret", "moves-the-servers-version"))
        await mirror.informer.catch_up()
        assert mirror.values["a"] == "2"


@on_a_loop
async def test_catching_up_with_many_objects_takes_a_bookmark_instead_of_a_list(cluster, connection, proxy):
    create(cluster, *"abcde")
    async with mirroring(connection, label_selector="!hidden") as mirror:
        await until(proxy.stall_watches)
        proxy.requests.clear()
        change(cluster, "a", value="2")
        cluster.create(document("v1", "Secret", "moves-the-servers-version"))
        caught_up = asyncio.create_task(mirror.informer.catch_up())
        await until(lambda: mirror.values["a"] == "2")
        assert not caught_up.done()
        create(cluster, "moves-the-bookmark", labels={"hidden": "yes"})
        await caught_up
    assert not proxy.seen("GET", "limit=3")


@on_a_loop
async def test_an_unreadable_object_affects_only_itself(cluster, connection, caplog):
    create(cluster, "a", "b")
    change(cluster, "b", unknown="1")
    async with mirroring(connection) as mirror:
        await mirror.informer.synced.wait()
        change(cluster, "a", value="2", unknown="1")
        change(cluster, "a", value="3")
        create(cluster, "c")
        await until(lambda: "c" in mirror.objects)
        await mirror.informer.catch_up()
        assert {name for name, each in mirror.objects.items() if each.unreadable} == {"a", "b"}
        cluster.delete("ConfigMap", "a")
        change(cluster, "b", unknown=None)
        await until(lambda: mirror.values == {"b": "1", "c": "1"})
    reports = [record for record in caplog.records if record.levelname == "ERROR"]
    assert [record.object for record in reports] == ["default/b", "default/a"]
    assert reports[0].cause.startswith("data")


@on_a_loop
async def test_a_missing_permission_is_named_and_not_taken_for_an_empty_list(control_plane, caplog):
    async with mirroring(without_rights(control_plane)) as mirror:
        await until(lambda: caplog.text.count("missing permission to list and watch configmaps") >= 2)
        assert not mirror.informer.synced.is_set()


@on_a_loop
async def test_an_api_may_come_change_its_version_and_go(cluster, connection):
    schema = {"openAPIV3Schema": {"type": "object"}}
    old, new = ({"name": name, "served": True, "storage": True, "schema": schema} for name in ("v1beta1", "v1"))
    spec = {
        "group": "moorage.test",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [old],
    }
    kind, name = "CustomResourceDefinition", "widgets.moorage.test"

    def widget(version, name):
        return document(f"moorage.test/{version}", "Widget", name)

    def is_created(body):
        with suppress(Refusal):
            return cluster.call("POST", "/apis/moorage.test/v1/namespaces/default/widgets", body)
        return False

    async with mirroring(connection, Widget) as mirror:
        await mirror.informer.synced.wait()
        cluster.create(document("apiextensions.k8s.io/v1", kind, name, spec=spec))
        await until(lambda: "Established" in str(cluster.get(kind, name)["status"]["conditions"]))
        cluster.call("POST", "/apis/moorage.test/v1beta1/namespaces/default/widgets", widget("v1beta1", "a"))
        await until(lambda: mirror.history == ["+a"])
        cluster.patch(kind, name, {"spec": {"versions": [old | {"served": False, "storage": False}, new]}})
        await until(lambda: is_created(widget("v1", "b")))
        await until(lambda: mirror.history == ["+a", "+b"])
        cluster.delete(kind, name)
        await until(lambda: cluster.get(kind, name) is None)
        await mirror.informer.catch_up()
        assert sorted(mirror.history) == ["+a", "+b", "-a", "-b"]


@on_a_loop
async def test_it_outlasts_a_restart_of_the_server(own_cluster):
    create(own_cluster, "a")
    async with mirroring(Connection.load(str(own_cluster.plane.kubeconfig))) as mirror:
        await mirror.informer.synced.wait()
        own_cluster.plane.restart_api_server()
        own_cluster.delete("ConfigMap", "a")
        create(own_cluster, "b")
        await until(lambda: mirror.values == {"b": "1"})


@pytest.mark.parametrize("seed", range(2))
@on_a_loop
async def test_whatever_the_faults_it_ends_up_with_what_the_server_has(cluster, connection, proxy, seed):
    chance, expected = random.Random(seed), {}
    async with mirroring(connection) as mirror:
        for step in map(str, range(60)):
            name = chance.choice("abcdef")
            if name not in expected:
                create(cluster, name, value=step)
            elif chance.random() < 0.5:
                change(cluster, name, value=step)
            else:
                cluster.delete("ConfigMap", name)
                del expected[name]
                continue
            expected[name] = step
            if chance.random() < 0.3:
                chance.choice([proxy.cut_watches, proxy.stall_watches, proxy.expire_watches])()
            await asyncio.sleep(0.005)
        create(cluster, "last")
        await mirror.informer.catch_up()
        assert mirror.values == expected | {"last": "1"}
