"""The route `/mcp`. It admits a request as any route does, and then hands it to the SDK."""

import asyncio
from functools import cache
from importlib import import_module
from typing import Any

from fastapi import Response

from jobledger.api import bodies
from jobledger.api.routing import ApiRequest, routes
from jobledger.model.errors import NotFound

group = routes("mcp")


@group.add("POST", "/mcp", "any", None, include_in_schema=False)
async def serve_mcp(request: ApiRequest) -> Response:
    """Answers one MCP message. Each tool checks the scope that it needs."""
    request.content = await bodies.read(request, request.memory)
    content_type = request.headers.get("content-type", "")
    request.parsed = await bodies.parse(
        request.content, content_type, request.memory, keep_digits=True
    )
    # In a thread, since the import takes long enough to delay leases and other requests.
    exchange: Response = (await asyncio.to_thread(_server)).Exchange(request)
    return exchange


@cache
def _server() -> Any:
    try:
        return import_module("jobledger.api.mcp.server")
    except ModuleNotFoundError as error:
        detail = f"/mcp needs the package {error.name}: install jobledger[mcp]"
        raise NotFound("mcp_not_installed", detail) from None
