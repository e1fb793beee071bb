"""Builds the ASGI app from the routes and middleware."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from jobledger.api import (
    approvals,
    audit,
    bulk,
    celery_tasks,
    events,
    guards,
    logs,
    lookups,
    memory,
    openapi,
    operations,
    pages,
    pauses,
    problems,
    runs,
    sign_on,
    submitting,
    trends,
    upkeep,
    workers,
)
from jobledger.api.access import SameOrigin, Tokens
from jobledger.api.mcp import route as mcp
from jobledger.api.routing import Routes
from jobledger.config import deployment as deployments
from jobledger.config.deployment import Deployment
from jobledger.config.settings import Settings, load_settings
from jobledger.host.running import Service, running

GROUPS = (
    submitting.group,
    bulk.group,
    runs.group,
    celery_tasks.group,
    logs.group,
    events.group,
    guards.group,
    upkeep.group,
    audit.group,
    trends.group,
    lookups.group,
    workers.group,
    approvals.group,
    pauses.group,
    sign_on.group,
    mcp.group,
    operations.group,
)


def create_app(settings: Settings | None = None) -> FastAPI:
    """Creates the API app, with its worker and background loops.

    They start with the app's lifespan. A mounted app gets none unless its host passes it on, and
    then they start at its first request.
    """
    deployment = deployments.load(settings or load_settings())
    starter = _Starter(deployment)
    app = build_app(deployment.settings, starter.service)
    app.router.lifespan_context = starter.lifespan
    return app


def build_app(
    settings: Settings, service: Callable[[], Awaitable[Service]], groups: Sequence[Routes] = GROUPS
) -> FastAPI:
    app = FastAPI(
        title="jobledger",
        version=version("jobledger"),
        summary="Runs jobs and keeps a bounded, truthful record of every run.",
        description=openapi.DESCRIPTION,
        root_path=settings.root_path.rstrip("/"),
        openapi_url="/openapi.json" if groups is GROUPS else None,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.service = service
    app.state.tokens = Tokens(settings, service)
    problems.install(app)
    openapi.install(app)
    for group in groups:
        # `include_router` would compile every route again, during the first requests.
        app.router.routes += group.router.routes
    if groups is GROUPS:
        pages.install(app)
    memory.install(app)
    app.add_middleware(SameOrigin, settings=settings)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=[
                "Authorization",
                "Idempotency-Key",
                "Last-Event-ID",
                "MCP-Method",
                "MCP-Name",
                "MCP-Protocol-Version",
                "traceparent",
                "tracestate",
            ],
            expose_headers=["Retry-After"],
        )
    return app


class _Starter:
    """Starts the service once, at the app's lifespan or else at its first request."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._service: Service | None = None
        self._stack = AsyncExitStack()
        self._starting = asyncio.Lock()

    async def service(self) -> Service:
        if self._service is None:
            async with self._starting:
                if self._service is None:
                    started = running(self._deployment, "serve")
                    self._service = await self._stack.enter_async_context(started)
        return self._service

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        try:
            await self.service()
            yield
        finally:
            await self._stack.aclose()
            self._service = None
