"""`POST /v1/runs` over 32 connections."""

import asyncio
import json
import re
import sys
import time
from functools import partial

import uvloop
from joserfc.jwk import RSAKey

from benchmarks.lab import STORES, release, wait_for
from benchmarks.results import Peer, compared
from tests.servers.oidc import KeyPublisher
from tests.servers.ports import HOST, ReservedPort, is_listening

_CONNECTIONS = 32
_BODY = json.dumps({"job": "plain_mark", "params": {"path": "never/executed"}})
_TOKEN = {"name": "bench", "secret": "a-token-for-the-benchmark", "scopes": ["run"]}


def submit(lab, rounds):
    for kind, store in STORES.items():
        peers = [release(ours := partial(_ours, lab, kind))]
        if kind != "sqlite":
            peers.insert(0, Peer("a bare FastAPI route", partial(_bare, lab, kind), 0.8))
        yield from compared(rounds, f"`POST /v1/runs`, {store}", "requests/s", ours, *peers)


def jwt(lab, rounds):
    """A submit with a JWT beside one with a token, on the store that adds least to either."""
    issuer = lab.stack.enter_context(KeyPublisher())
    issuer.keys = [RSAKey.generate_key(2048, auto_kid=True)]
    role = {"claim": {"groups": "growth"}, "scopes": ["run"]}
    oidc = {"issuer": issuer.url, "audience": "jobledger", "roles": [role]}
    claims = {"groups": ["growth"], "exp": time.time() + 86_400}
    # Each connection is another caller, as each pod or person would be.
    jwts = [issuer.sign(claims | {"sub": f"caller {n}"}) for n in range(_CONNECTIONS)]

    def microseconds(bearers):
        return 1e6 / _ours(lab, "redis", bearers, tokens=[_TOKEN], oidc=oidc)

    peer = Peer("with a token", partial(microseconds, [_TOKEN["secret"]]), 1.1)
    ours = partial(microseconds, jwts)
    yield from compared(3 * rounds, "`POST /v1/runs` with a JWT, Redis", "µs", ours, peer)


def _ours(lab, kind, bearers=(None,), **settings):
    with lab.launcher(lab.address(kind)) as launcher:
        port = int(launcher.serve("--no-worker", **settings).url.rpartition(":")[2])
        return _rate(lab, port, bearers)


def _bare(lab, kind):
    port = ReservedPort()
    lab.stack.callback(port.release)
    server = ("-m", "uvicorn", "bare_route:app", "--port", port.number, "--no-access-log")
    with lab.process(sys.executable, *server, URL=getattr(lab, kind).url):
        wait_for(lambda: is_listening(port.number), 60)
        return _rate(lab, port.number)


def _rate(lab, port, bearers=(None,)):
    uvloop.run(_send(port, 20, bearers))
    each, start = lab.size(4000) // _CONNECTIONS, time.perf_counter()
    uvloop.run(_send(port, each, bearers))
    return each * _CONNECTIONS / (time.perf_counter() - start)


def _request(bearer):
    authorization = f"Authorization: Bearer {bearer}\r\n" if bearer else ""
    return (
        f"POST /v1/runs HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
        f"{authorization}Content-Length: {len(_BODY)}\r\n\r\n{_BODY}"
    ).encode()


async def _send(port, each, bearers):
    async def connection(request):
        reader, writer = await asyncio.open_connection(HOST, port)
        for _ in range(each):
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            if not head.startswith(b"HTTP/1.1 202"):
                raise RuntimeError(head + body)
        writer.close()

    requests = [_request(bearers[n % len(bearers)]) for n in range(_CONNECTIONS)]
    await asyncio.gather(*map(connection, requests))
