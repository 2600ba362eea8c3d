"""The server behind the probes, the metrics and the page."""

import asyncio
import subprocess
import sys
from contextlib import closing

import aiohttp
import pytest

from moorage.live import http_server
from moorage.live.http_server import Response, serving
from tests.kube.running import on_a_loop

LARGE = bytes(range(256)) * 40_000


async def host(request):
    return Response(request.headers.get("host", "none").encode())


async def large(_):
    return Response(LARGE)


async def broken(_):
    raise OSError("a secret")


ROUTES = {"/host": host, "/large": large, "/broken": broken}


async def exchange(*pieces, hangs_up=False):
    async with serving(ROUTES, "127.0.0.1", 0) as (address,):
        reader, writer = await asyncio.open_connection(*address)
        with closing(writer):
            for piece in pieces:
                writer.write(piece)
                await asyncio.sleep(0)
            if hangs_up:
                writer.write_eof()
            return await reader.read()


ASKED = b"GET /host HTTP/1.1\r\nhOsT: here\r\n\r\n"
CASES = {
    "a request": ([ASKED], 200, b"here"),
    "a byte at a time": ([bytes([each]) for each in ASKED], 200, b"here"),
    "a query": ([ASKED.replace(b"/host", b"/host?verbose")], 200, b"here"),
    "HTTP/1.0": ([b"GET /host HTTP/1.0\r\n\r\n"], 200, b"none"),
    "an offer of HTTP/2": ([ASKED[:-2], b"Connection: Upgrade\r\nUpgrade: h2c\r\n\r\n"], 200, b"here"),
    "HEAD": ([ASKED.replace(b"GET", b"HEAD")], 200, b""),
    "another path": ([ASKED.replace(b"/host", b"/other")], 404, b"Not Found"),
    "a POST": ([b"POST /host HTTP/1.1\r\nContent-Length: 300000\r\n\r\n", bytes(300_000)], 405, b"Method Not Allowed"),
    "a handler that fails": ([ASKED.replace(b"/host", b"/broken")], 500, b"Internal Server Error"),
    "two hosts": ([ASKED[:-2], b"Host: there\r\n\r\n"], 400, b"Bad Request"),
    "too long a head": ([ASKED[:-2], b"Cookie: " + b"x" * 100_000], 400, b"Bad Request"),
    "TLS": ([b"\x16\x03\x01\x02\x00"], 400, b"Bad Request"),
}


@pytest.mark.parametrize(("pieces", "status", "body"), CASES.values(), ids=list(CASES))
@on_a_loop
async def test_answers(pieces, status, body):
    head, _, rest = (await exchange(*pieces)).partition(b"\r\n\r\n")
    assert (int(head.split()[1]), rest) == (status, body)


@on_a_loop
async def test_a_large_answer_is_whole_also_for_a_client_that_has_finished_writing():
    assert (await exchange(ASKED.replace(b"/host", b"/large"), hangs_up=True)).endswith(b"\r\n\r\n" + LARGE)


@on_a_loop
async def test_a_client_that_never_finishes_asking_is_dropped(monkeypatch):
    monkeypatch.setattr(http_server, "_CLIENT_SECONDS", 0.05)
    assert await exchange(b"GET /ho") == b""


@on_a_loop
async def test_a_client_that_keeps_connections_can_ask_again():
    async with serving(ROUTES, "127.0.0.1", 0) as ((_, port),), aiohttp.ClientSession() as session:
        for _ in range(2):
            assert await (await session.get(f"http://127.0.0.1:{port}/large")).read() == LARGE


def test_only_extenders_load_aiohttp():
    check = "import sys, moorage.live.scheduler; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
