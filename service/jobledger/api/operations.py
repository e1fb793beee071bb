"""Routes for probes and for Prometheus."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Literal

from fastapi import Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from jobledger.api import problems
from jobledger.api.routing import ApiRequest, answer, routes
from jobledger.host.running import Service
from jobledger.ledger.core import views
from jobledger.ledger.insight import stats
from jobledger.model.errors import StoreUnavailable
from jobledger.model.indexes import LEASE, Index, Span

group = routes("operations")

# Well within a scraper's patience, so that a silent store costs only the queues' figures.
_MEASURE_SECONDS = 4


@dataclass(slots=True)
class Health(views.View):
    status: Literal["ok"]


@dataclass(slots=True)
class Readiness(Health):
    problems: list[str]
    """The codes of problems that leave it ready. `GET /v1/workers` explains them."""


@group.add("GET", "/healthz", "public", Health)
async def check_health() -> Response:
    """Liveness probe. It does not ask the store, so an outage restarts nothing."""
    return answer(Health("ok"))


@group.add("GET", "/readyz", "public", Readiness, problems=(503,))
async def check_ready(request: ApiRequest) -> Response:
    """Readiness probe: whether the process can do its work."""
    service: Service = await request.app.state.service()
    if service.draining:
        return problems.respond(problems.problem(503, "shutting_down", "the service is stopping"))
    await service.ledger.store.scan_runs(Index("due", LEASE), Span(1))
    await service.ledger.store_format.check_writable()
    if reasons := service.health.unready():
        detail = f"the worker takes no runs ({', '.join(reasons)}): see its log"
        return problems.respond(problems.problem(503, "worker_not_ready", detail))
    return answer(Readiness("ok", service.health.problems()))


@group.add("GET", "/metrics", "read", None, response_class=PlainTextResponse)
async def get_metrics(request: ApiRequest) -> Response:
    """This process's metrics, and the depth of each queue, in Prometheus's text format.

    A caller that is limited to some jobs gets only the series of those jobs.
    """
    (await request.app.state.service()).health.measure()
    with contextlib.suppress(StoreUnavailable, TimeoutError):
        async with asyncio.timeout(_MEASURE_SECONDS):
            await stats.measure_queues(request.ledger)
    visible = request.ledger.metrics.visible_to(request.caller)
    return Response(generate_latest(visible), media_type=CONTENT_TYPE_LATEST)
