"""Runs a `serve` or `worker` process: binds its socket, handles signals and shuts it down."""

import asyncio
import contextlib
import gc
import ipaddress
import logging
import signal
import socket
from typing import Any

import uvloop

from jobledger.config import deployment as deployments
from jobledger.config.deployment import Deployment
from jobledger.config.settings import Settings, load_settings
from jobledger.host import logging as service_log
from jobledger.host.running import Role, Service, running
from jobledger.integrations import observers
from jobledger.model.errors import ConfigError

log = logging.getLogger("jobledger")


def run(role: Role, **flags: Any) -> None:
    settings = load_settings(**flags)
    service_log.configure(settings.log_format)
    deployment = deployments.load(settings)
    if observers.uses_sentry():
        from jobledger.integrations import sentry

        sentry.protect_service()
    if role == "worker" and not deployment.catalog.jobs:
        raise ConfigError("a worker needs jobs: give --jobs, or command jobs in the config file")
    port = settings.port if role == "serve" else settings.metrics_port
    # Before the worker starts, so that a port in use costs no run.
    listener = None if port is None else _listen(settings, port, role)
    with contextlib.suppress(asyncio.CancelledError):
        uvloop.run(_live(deployment, role, listener))


async def _live(deployment: Deployment, role: Role, listener: socket.socket | None) -> None:
    stopping, task = asyncio.Event(), asyncio.current_task()

    def on_signal() -> None:
        if stopping.is_set() and task is not None:
            task.cancel()
        stopping.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)

    async def started() -> Service:
        return service

    api: contextlib.AbstractAsyncContextManager[None] = contextlib.nullcontext()
    if listener is not None:
        # Imported here, so that a worker without a port does not load the web framework.
        from jobledger.api import app, operations, server

        groups = app.GROUPS if role == "serve" else (operations.group,)
        api = server.serving(app.build_app(deployment.settings, started, groups), listener)

    async with running(deployment, role) as service, api:
        # What start-up made lives for ever, and collections that skip it are much shorter.
        gc.freeze()
        await stopping.wait()
        log.info("stopping; another signal stops at once")
        # The API answers meanwhile, so that callers see the last runs end.
        await service.drain()


def _listen(settings: Settings, port: int, role: Role) -> socket.socket:
    host = settings.host
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        exposed = not ipaddress.ip_address(address[0]).is_loopback
        if exposed and role == "serve" and not (settings.authenticates or settings.allow_anonymous):
            raise ConfigError(
                f"on {host}, anyone who reaches the port could run jobs: "
                "set tokens or [oidc], or pass --allow-anonymous"
            )
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot listen on {host} port {port}: {error}") from None
