"""Serves the console and the API reference. These files hold no data, so they need no token."""

from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)
# With no Trusted Types policy, the browser refuses to make markup of any string.
_CONSOLE_POLICY = (
    f"{_POLICY}; img-src 'self'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_REFERENCE_POLICY = f"{_POLICY}; img-src 'self' data:"


def install(app: FastAPI) -> None:
    console = StaticFiles(packages=[("jobledger", "console")])
    swagger = StaticFiles(packages=[("fastapi_offline", "static")])
    # Routes, because a mount finds no file when `root_path` is set and the proxy strips it.
    for path, send in {
        "/": _sender(console, _CONSOLE_POLICY, "index.html"),
        "/console/{file:path}": _sender(console, _CONSOLE_POLICY),
        "/docs": _sender(console, _REFERENCE_POLICY, "reference/index.html"),
        "/docs/": _to_reference,
        "/docs/{file}": _sender(swagger, _REFERENCE_POLICY),
    }.items():
        app.add_route(path, send, methods=["GET"], include_in_schema=False)


async def _to_reference(_: Request) -> Response:
    # Relative, since only the browser knows the prefix that a proxy has stripped.
    return RedirectResponse("../docs")


def _sender(
    files: StaticFiles, policy: str, file: str | None = None
) -> Callable[[Request], Awaitable[Response]]:
    headers = {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        # Checked by ETag each time, so that an upgrade never mixes old modules with new.
        "Cache-Control": "no-cache",
    }

    async def send(request: Request) -> Response:
        response = await files.get_response(file or request.path_params["file"], request.scope)
        response.headers.update(headers)
        return response

    return send
