"""What a balancer or a proxy may do on the wire, and a real API server cannot be made to."""

import asyncio
import base64
import gzip
import json
import re
import ssl
from contextlib import aclosing, asynccontextmanager, closing, suppress
from types import SimpleNamespace

import pytest
import uvloop

from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.connection import Connection
from moorage.kube.exchange import Socket
from moorage.sandbox.certificates import Authority
from tests.kube.running import until

HANG_UP = object()
ZIPPED = "Content-Encoding: gzip\r\n"


def whole(body=b"hello", more="", status="200 OK"):
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n{more}\r\n".encode() + body


def chunked(*pieces, more=""):
    head = f"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n{more}\r\n".encode()
    return [head, *(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)]


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return lambda test: request.param(asyncio.wait_for(test(), 30))


@pytest.fixture
def scripted(tmp_path):
    """A server that answers each request with the next list of pieces, and a client of it."""

    @asynccontextmanager
    async def start(*replies, cluster=lambda port: {"server": f"http://127.0.0.1:{port}"}, user=None, tls=None):
        script, seen = iter(replies), SimpleNamespace(requests=[], sockets=[], closed=0)

        async def serve(reader, writer):
            seen.sockets.append(writer)
            with closing(writer), suppress(asyncio.IncompleteReadError, OSError):
                while not writer.is_closing():
                    head = await reader.readuntil(b"\r\n\r\n")
                    length = re.search(rb"Content-Length: (\d+)", head)
                    seen.requests.append(head + await reader.readexactly(int(length[1]) if length else 0))
                    for piece in next(script):
                        writer.close() if piece is HANG_UP else writer.write(piece)
                        await asyncio.sleep(0)
            seen.closed += 1

        async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
            config = {
                "current-context": "main",
                "contexts": [{"name": "main", "context": {"cluster": "main", "user": "main"}}],
                "clusters": [{"name": "main", "cluster": cluster(server.sockets[0].getsockname()[1])}],
                "users": [{"name": "main", "user": user or {}}],
            }
            (tmp_path / "config").write_text(json.dumps(config))
            async with Client(Connection.load(str(tmp_path / "config"))) as client:
                yield client, seen
            await until(lambda: seen.closed == len(seen.sockets))

    return start


READABLE = {
    "a byte at a time": ([bytes([each]) for each in whole()], 1),
    "chunks": (chunked(b"he", b"llo", b""), 1),
    "gzip": ([whole(gzip.compress(b"he") + gzip.compress(b"llo"), ZIPPED)], 1),
    "an interim reply": ([b"HTTP/1.1 103 Early Hints\r\nContent-Encoding: gzip\r\n\r\n", whole()], 1),
    "ended by closing": ([b"HTTP/1.1 200 OK\r\n\r\nhe", b"llo", HANG_UP], 2),
    "not to be kept": ([whole(more="Connection: close\r\n")], 2),
    "followed by a reply to nothing": ([whole() + whole(b"stray")], 2),
}


@pytest.mark.parametrize(("reply", "sockets"), READABLE.values(), ids=READABLE)
def test_a_reply_is_read_and_only_a_sound_socket_is_used_again(run, scripted, reply, sockets):
    @run
    async def _():
        async with scripted(reply, [whole(b"next")]) as (client, seen):
            assert [await client.request("POST", "/", b"{}") for _ in range(2)] == [b"hello", b"next"]
            assert len(seen.sockets) == sockets


BROKEN = {
    "not HTTP": ([b"SSH-2.0\r\n"], "malformed"),
    "short": ([whole()[:-1], HANG_UP], "closed the connection"),
    "no last chunk": ([*chunked(b"hello"), HANG_UP], "closed the connection"),
    "not gzip": ([whole(more=ZIPPED)], "malformed"),
    "short gzip": ([whole(gzip.compress(b"hello")[:-4], ZIPPED)], "cut short"),
    "endless headers": ([b"HTTP/1.1 200 OK\r\nLong: " + b"a" * (2 << 20)], "too long"),
}


@pytest.mark.parametrize(("reply", "message"), BROKEN.values(), ids=BROKEN)
def test_a_broken_reply_is_no_answer(run, scripted, reply, message):
    @run
    async def _():
        async with scripted(reply, [whole()]) as (client, _):
            with pytest.raises(Unreachable, match=message):
                await client.request("GET", "/")
            assert await client.request("GET", "/") == b"hello"


@pytest.mark.parametrize(("method", "tries"), [("GET", 2), ("PUT", 2), ("DELETE", 2), ("POST", 1), ("PATCH", 1)])
def test_only_what_is_safe_to_repeat_is_sent_again_and_only_once(run, scripted, method, tries):
    @run
    async def _():
        async with scripted([HANG_UP], [HANG_UP], [whole()]) as (client, seen):
            with pytest.raises(Unreachable):
                await client.request(method, "/")
            assert len(seen.requests) == tries


def test_a_socket_that_the_server_closed_while_idle_is_not_used(run, scripted):
    @run
    async def _():
        async with scripted([whole()], [whole()]) as (client, seen):
            await client.request("POST", "/")
            seen.sockets[0].write_eof()
            await until(lambda: seen.closed)
            assert await client.request("POST", "/") == b"hello"


def test_the_reply_to_a_cancelled_request_reaches_no_other(run, scripted):
    @run
    async def _():
        async with scripted([], [whole()]) as (client, seen):
            abandoned = asyncio.create_task(client.request("POST", "/"))
            await until(lambda: seen.requests)
            abandoned.cancel()
            await until(lambda: seen.closed)
            assert await client.request("POST", "/") == b"hello"


@pytest.mark.parametrize("earlier_seconds", [0.5, 300])
def test_each_request_on_a_socket_has_its_own_time_limit(run, scripted, earlier_seconds):
    @run
    async def _():
        async with scripted([whole()], [whole()], []) as (client, _):
            await client.request("GET", "/")
            await client.request("GET", "/", seconds=earlier_seconds)
            started = asyncio.get_running_loop().time()
            with pytest.raises(Unreachable, match="timed out"):
                await client.request("GET", "/", seconds=0.6)
            assert asyncio.get_running_loop().time() - started > 0.55


def test_a_redirect_is_not_followed_and_head_has_no_body(run, scripted):
    @run
    async def _():
        async with scripted([whole(b"", "Location: /b\r\n", "302 Found")], [whole()[:-5]]) as (client, _):
            with pytest.raises(ApiError, match="302 Found"):
                await client.request("GET", "/a")
            assert await client.request("HEAD", "/a") == b""


def test_a_long_stream_arrives_whole_to_a_slow_reader_and_frees_its_socket(run, scripted):
    lines = [b"%d" % number * 2000 for number in range(500)]

    @run
    async def _():
        async with scripted(chunked(*(line + b"\n" for line in lines), b""), [whole()]) as (client, seen):
            read = []
            async for batch in client.stream("/", 30):
                read += batch
                await asyncio.sleep(0.01)
            assert read == lines
            assert (await client.request("GET", "/"), len(seen.sockets)) == (b"hello", 1)


def test_a_stream_that_is_left_or_falls_silent_is_closed(run, scripted):
    @run
    async def _():
        async with scripted(chunked(b"a\nb"), [whole()], chunked()) as (client, seen):
            async with aclosing(client.stream("/", 30)) as batches:
                assert await anext(batches) == [b"a"]
            await client.request("GET", "/")  # So that the time cannot run out before there is a socket.
            with pytest.raises(Unreachable, match="timed out"):
                await anext(client.stream("/", 0.05))
            await until(lambda: seen.closed == 2)


def test_a_path_follows_the_servers_own_and_stays_on_its_line(run, scripted):
    @run
    async def _():
        async with scripted([whole()], cluster=lambda port: {"server": f"http://127.0.0.1:{port}/k8s/"}) as (api, seen):
            await api.request("GET", "/a b\r\né?c=%3D")
            assert seen.requests[0].startswith(b"GET /k8s/a%20b%0D%0A%C3%A9?c=%3D HTTP/1.1\r\n")


def test_a_proxy_relays_to_a_server_without_tls(run, scripted):
    def cluster(port):
        return {"server": f"http://localhost:{port}", "proxy-url": f"http://me:p%40ss@127.0.0.1:{port}"}

    @run
    async def _():
        async with scripted([whole()], cluster=cluster) as (client, seen):
            await client.request("GET", "/a")
            assert seen.requests[0].startswith(b"GET http://localhost:")
            assert b"Proxy-Authorization: Basic " + base64.b64encode(b"me:p@ss") in seen.requests[0]


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue("server"))
    return context


def test_a_new_client_certificate_gets_new_sockets(run, scripted, authority, tls):
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(authority.certificate)
    files, renewed = authority.issue("old"), authority.issue("new")
    user = {"client-certificate": str(files[0]), "client-key": str(files[1])}

    def cluster(port):
        return {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(authority.certificate)}

    @run
    async def _():
        async with scripted([whole(status="401 No")], [whole()], cluster=cluster, user=user, tls=tls) as (client, seen):
            for file, new in zip(files, renewed, strict=True):
                new.replace(file)
            assert await client.request("GET", "/") == b"hello"
            assert (("commonName", "new"),) in seen.sockets[1].get_extra_info("peercert")["subject"]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_tls_runs_through_a_tunnel(run, scripted, authority, tls, scheme):
    async def pipe(reader, writer):
        with closing(writer), suppress(OSError):
            while chunk := await reader.read(65536):
                writer.write(chunk)

    async def tunnel(reader, writer):
        port = re.match(rb"CONNECT 127.0.0.1:(\d+) ", await reader.readuntil(b"\r\n\r\n"))[1]
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(port))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    @run
    async def _():
        async with await asyncio.start_server(tunnel, "127.0.0.1", 0, ssl=tls if scheme == "https" else None) as proxy:

            def cluster(port):
                return {
                    "server": f"https://127.0.0.1:{port}",
                    "certificate-authority": str(authority.certificate),
                    "proxy-url": f"{scheme}://127.0.0.1:{proxy.sockets[0].getsockname()[1]}",
                }

            async with scripted([whole()], [whole(b"next")], cluster=cluster, tls=tls) as (client, seen):
                assert [await client.request("GET", "/") for _ in range(2)] == [b"hello", b"next"]
                assert len(seen.sockets) == 1


def test_the_guard_is_asked_as_the_request_leaves_not_as_it_is_made(run, scripted):
    def refuse():
        raise PermissionLost

    class PermissionLost(Exception):
        pass

    async def test():
        async with scripted([whole()], [whole()]) as (client, seen):
            allowed = True
            client.guard = lambda: allowed or refuse()
            await client.request("POST", "/first")
            writing = asyncio.create_task(client.request("POST", "/second"))
            await asyncio.sleep(0)
            allowed = False
            with pytest.raises(PermissionLost):
                await writing
            assert len(seen.requests) == 1

    run(test)


def test_a_socket_that_is_lost_before_the_handshake_fails_at_once_and_quietly(run, scripted, monkeypatch, caplog):
    made = Socket.connection_made

    def made_and_lost(self, transport):
        made(self, transport)
        transport.abort()

    monkeypatch.setattr(Socket, "connection_made", made_and_lost)

    async def test():
        async with scripted(cluster=lambda port: {"server": f"https://127.0.0.1:{port}"}) as (client, _):
            with pytest.raises(Unreachable, match="connection reset"):
                await client.request("GET", "/", seconds=5)

    run(test)
    assert not caplog.records
