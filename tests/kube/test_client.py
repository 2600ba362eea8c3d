import asyncio
import gc
import json

import pytest
import uvloop

from moorage.kube.client import MOST_IN_FLIGHT, ApiError, Client, Unreachable
from moorage.kube.connection import Connection
from tests.kube.running import on_a_loop, until
from tests.support.builders import document

pytestmark = pytest.mark.cluster
MAPS = "/api/v1/namespaces/default/configmaps"


class Stopped(Exception):
    pass


def stop():
    raise Stopped


@pytest.fixture(autouse=True)
def _existing(cluster):
    cluster.create(document("v1", "ConfigMap", "old", data={"a": "1"}))


@on_a_loop
async def test_a_patch_merges(connection):
    async with Client(connection) as client:
        assert (await client.call("PATCH", f"{MAPS}/old", {"data": {"b": "2"}}))["data"] == {"a": "1", "b": "2"}


@on_a_loop
async def test_a_refusal_carries_the_servers_words(connection):
    async with Client(connection) as client:
        with pytest.raises(ApiError, match=r'^configmaps "absent" not found \(404 NotFound\)$') as caught:
            await client.request("GET", f"{MAPS}/absent")
        assert not caught.value.is_transient
        with pytest.raises(ApiError, match="page not found"):
            await client.request("GET", "/apis/absent.test/v1/things")


@pytest.mark.parametrize(
    ("status", "retry_after", "tries"),
    [(429, 0, 11), (503, 0, 11), (500, None, 1), (409, 0, 1)],
    ids=["429 is retried", "5xx is retried", "but only with Retry-After", "and nothing else is"],
)
@on_a_loop
async def test_retries(connection, proxy, status, retry_after, tries):
    rule = proxy.answer("POST", MAPS, status, retry_after=retry_after, count=None)
    async with Client(connection) as client:
        with pytest.raises(ApiError) as caught:
            await client.call("POST", MAPS, {})
    assert (caught.value.status, rule.hits) == (status, tries)


@on_a_loop
async def test_a_post_whose_reply_is_lost_is_not_sent_again(connection, proxy):
    proxy.lose_reply("POST", MAPS)
    async with Client(connection) as client:
        await client.request("GET", MAPS)
        with pytest.raises(Unreachable):
            await client.call("POST", MAPS, {"metadata": {"name": "new"}})
    assert [request.status for request in proxy.seen("POST", MAPS)] == [201]


@on_a_loop
async def test_a_request_times_out(connection, proxy):
    proxy.hold("GET", MAPS)
    async with Client(connection) as client:
        with pytest.raises(Unreachable, match="timed out"):
            await client.request("GET", MAPS, seconds=0.1)


@pytest.mark.parametrize("fault", ["Retry-After", "a cut connection"])
@on_a_loop
async def test_the_guard_is_asked_before_each_try(connection, proxy, cluster, fault):
    rule = proxy.answer("DELETE", MAPS, 429, retry_after=0) if fault == "Retry-After" else proxy.drop("DELETE", MAPS)
    async with Client(connection) as client:
        await client.request("GET", MAPS)
        client.guard = lambda: rule.hits and stop()
        with pytest.raises(Stopped):
            await client.request("DELETE", f"{MAPS}/old")
        assert await client.request("GET", f"{MAPS}/old")


@on_a_loop
async def test_only_urgent_requests_pass_a_full_queue_and_the_guard_comes_after_it(connection, proxy):
    held = proxy.hold("GET", "/version", count=None)
    async with Client(connection) as client:
        reads = asyncio.gather(*(client.request("GET", "/version") for _ in range(MOST_IN_FLIGHT)))
        await until(lambda: held.hits == MOST_IN_FLIGHT)
        client.guard = lambda: None
        queued = asyncio.create_task(client.request("DELETE", f"{MAPS}/old"))
        await client.request("GET", MAPS, urgent=True)
        client.guard = stop
        await client.request("PATCH", f"{MAPS}/old", b"{}", urgent=True)
        held.release()
        await reads
        with pytest.raises(Stopped):
            await queued
    assert not proxy.seen("DELETE", MAPS)


@on_a_loop
async def test_the_rate_limit_lets_a_burst_and_urgent_requests_through(connection):
    async with Client(connection, qps=0.001, burst=3) as client:
        for _ in range(3):
            await client.request("GET", MAPS)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.request("GET", MAPS), 0.2)
        assert await client.request("GET", MAPS, urgent=True)


@pytest.mark.parametrize("data", [{"pin": 271828}, "271828", {"pin": {"inner": "271828"}}], ids=str)
@on_a_loop
async def test_the_refusal_of_a_secret_does_not_quote_it(connection, data):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": data}
    path, body = "/api/v1/namespaces/default/secrets/s?fieldManager=test", json.dumps(secret).encode()
    async with Client(connection) as client:
        with pytest.raises(ApiError, match=r"\.data(\.pin)?: expected") as caught:
            await client.request("PATCH", path, body, content_type="application/apply-patch+yaml")
    assert "271828" not in str(caught.value)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_request_that_is_cancelled_while_it_connects_leaves_nothing_to_log(cluster, run):
    direct, complaints = Connection.load(str(cluster.plane.kubeconfig)), []

    async def cancel_at_every_moment():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context))
        for turns in range(200):
            async with Client(direct) as client:
                request = asyncio.create_task(client.request("GET", "/version"))
                for _ in range(turns % 20):
                    await asyncio.sleep(0 if turns < 160 else 0.001)
                request.cancel()
                await asyncio.wait([request])
        await asyncio.sleep(0.05)
        gc.collect()

    run(cancel_at_every_moment())
    assert complaints == []
