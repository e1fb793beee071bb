"""`POST /v1/runs` over 32 connections."""

import asyncio
import json
import re
import sys
import time
from functools import partial

import uvloop

from benchmarks.lab import STORES, release, wait_for
from benchmarks.results import Peer, compared
from tests.servers.ports import HOST, ReservedPort, is_listening

_CONNECTIONS = 32
_BODY = json.dumps({"job": "plain_mark", "params": {"path": "never/executed"}})
_REQUEST = (
    f"POST /v1/runs HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
    f"Content-Length: {len(_BODY)}\r\n\r\n{_BODY}"
).encode()


def submit(lab, rounds):
    for kind, store in STORES.items():
        peers = [release(ours := partial(_ours, lab, kind))]
        if kind != "sqlite":
            peers.insert(0, Peer("a bare FastAPI route", partial(_bare, lab, kind), 0.8))
        yield from compared(rounds, f"`POST /v1/runs`, {store}", "requests/s", ours, *peers)


def _ours(lab, kind):
    with lab.launcher(lab.address(kind)) as launcher:
        return _rate(lab, int(launcher.serve("--no-worker").url.rpartition(":")[2]))


def _bare(lab, kind):
    port = ReservedPort()
    lab.stack.callback(port.release)
    server = ("-m", "uvicorn", "bare_route:app", "--port", port.number, "--no-access-log")
    with lab.process(sys.executable, *server, URL=getattr(lab, kind).url):
        wait_for(lambda: is_listening(port.number), 60)
        return _rate(lab, port.number)


def _rate(lab, port):
    uvloop.run(_send(port, 20))
    each, start = lab.size(6400) // _CONNECTIONS, time.perf_counter()
    uvloop.run(_send(port, each))
    return each * _CONNECTIONS / (time.perf_counter() - start)


async def _send(port, each):
    async def connection():
        reader, writer = await asyncio.open_connection(HOST, port)
        for _ in range(each):
            writer.write(_REQUEST)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            if not head.startswith(b"HTTP/1.1 202"):
                raise RuntimeError(head + body)
        writer.close()

    await asyncio.gather(*(connection() for _ in range(_CONNECTIONS)))
