"""CPU time per request of `api/routing.py`, beside the same checks as FastAPI dependencies.

Both apps are called directly, with no socket and no store, so that only the routing differs.
"""

import json
import os
import time
from functools import partial
from types import SimpleNamespace
from typing import Annotated

import uvloop
from fastapi import Depends, FastAPI, Request

from benchmarks.results import Row, interleaved
from jobledger.api import memory
from jobledger.api.access import Tokens
from jobledger.api.queries import IdempotencyKey, Wait
from jobledger.api.routing import ApiRequest, answer, routes
from jobledger.api.submitting import RunRequest
from jobledger.config.settings import Settings

_BODY = json.dumps({"job": "export", "params": {"customer": 7}}).encode()
_SERVICE = SimpleNamespace(ledger=None)


def routing(lab, rounds):
    apps = _with_route(), _with_dependencies()
    for method in ("POST", "GET"):
        measures = [partial(_cpu, app, method, lab.size(10_000)) for app in apps]
        ours, theirs = interleaved(rounds, *measures)
        yield Row(f"routing a {method}", "µs of CPU", ours, "FastAPI's dependencies", theirs, 1)


def _app():
    async def service():
        return _SERVICE

    app = FastAPI()
    app.state.service, app.state.tokens = service, Tokens(Settings(config=os.devnull), service)
    memory.install(app)
    return app


def _with_route():
    app, group = _app(), routes("runs")

    @group.add("POST", "/runs", "run", None)
    async def post(
        request: ApiRequest, body: RunRequest, wait: Wait = 0, key: IdempotencyKey = None
    ):
        return answer(body.job)

    @group.add("GET", "/runs", "read", None)
    async def get(request: ApiRequest, wait: Wait = 0):
        return answer(wait)

    app.router.routes += group.router.routes
    return app


def _with_dependencies():
    """It has none of the limits on a body, for which a dependency comes too late."""
    app = _app()

    async def caller(request: Request):
        await request.scope[memory.SCOPE_KEY].wait_for(0)
        return await request.app.state.tokens.admit(request.headers, "run")

    async def ledger(request: Request):
        return (await request.app.state.service()).ledger

    Caller, Ledger = Annotated[object, Depends(caller)], Annotated[object, Depends(ledger)]

    @app.post("/runs")
    async def post(
        by: Caller, on: Ledger, body: RunRequest, wait: Wait = 0, key: IdempotencyKey = None
    ):
        return answer(body.job)

    @app.get("/runs")
    async def get(by: Caller, on: Ledger, wait: Wait = 0):
        return answer(wait)

    return app


def _cpu(app, method, count):
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(_BODY))]
    scope = {"type": "http", "method": method, "path": "/runs", "query_string": b""}

    async def receive():
        return {"type": "http.request", "body": _BODY}

    async def send(message):
        if message.get("status", 200) != 200:
            raise RuntimeError(message)

    async def call(times):
        for _ in range(times):
            await app({**scope, "headers": headers}, receive, send)

    uvloop.run(call(100))
    start = time.process_time()
    uvloop.run(call(count))
    return (time.process_time() - start) / count * 1e6
