"""Starts and stops all that a process runs beside its HTTP server: its worker and its loops."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Literal

from jobledger.config.deployment import Deployment
from jobledger.host import approvers, engines, formats, live_levels, monitoring, sign_on, upkeep
from jobledger.host.health import Health
from jobledger.ledger.core import pauses
from jobledger.ledger.core.formats import POLL_SECONDS
from jobledger.ledger.core.ledger import Ledger, open_ledger
from jobledger.ledger.core.loops import Loop, repeat
from jobledger.ledger.flow import inbox
from jobledger.ledger.flow.limits import publish_limits
from jobledger.ledger.flow.rescue import Rescuer
from jobledger.ledger.flow.schedule import Scheduler
from jobledger.ledger.flow.waking import Waker
from jobledger.ledger.insight.doctor import unsafe_settings
from jobledger.worker.bulk_runner import BulkRunner
from jobledger.worker.executor import Executor

log = logging.getLogger("jobledger")

Role = Literal["serve", "worker"]


class Service:
    """The worker and the background loops of one process."""

    def __init__(self, ledger: Ledger, role: Role) -> None:
        self.ledger = ledger
        self.draining = False
        self._role = role
        self._executor: Executor | None = None
        if ledger.deployment.catalog.jobs and (role == "worker" or not ledger.settings.no_worker):
            self._executor = Executor(ledger)
        self.verifier, self.sessions = sign_on.set_up(ledger) if role == "serve" else (None, None)
        self.health = Health(ledger, self._executor, serves_api=role == "serve")
        self._worker = AsyncExitStack()
        self._loops: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        formats.refuse_new_features(self.ledger)
        if self._role == "serve":
            approvers.require_identities(self.ledger.deployment)
        if self.ledger.format > 1:
            await publish_limits(self.ledger)
        for warning in unsafe_settings(await self.ledger.store.inspect()):
            if not self.ledger.settings.acknowledges(warning.name):
                log.warning("%s [%s]", warning.message, warning.name)
        for loop in self._background():
            self._loops.append(asyncio.create_task(loop))
        await self._worker.enter_async_context(engines.working(self.ledger, self._executor))
        # Not in a worker, which may lack the manifest that decides what may be rerun.
        if self._role == "serve":
            bulk_runner = BulkRunner(self.ledger)
            bulk_runner.open()
            self._worker.push_async_callback(bulk_runner.close)
        if (executor := self._executor) is not None:
            log.info(
                "worker %s takes %d runs at a time from: %s",
                executor.name,
                self.ledger.settings.concurrency,
                ", ".join(executor.queues),
            )

    async def drain(self) -> None:
        """Stops the worker, letting its jobs finish, and then ends every long poll."""
        self.draining = True
        try:
            await self._worker.aclose()
        finally:
            self.ledger.watchers.close()

    async def stop(self) -> None:
        try:
            await self.drain()
        finally:
            for loop in self._loops:
                loop.cancel()
            await asyncio.gather(*self._loops, return_exceptions=True)

    def _background(self) -> Iterator[Loop]:
        ledger, settings = self.ledger, self.ledger.settings
        yield repeat("reading the format", formats.FormatFollower(ledger).run_pass, POLL_SECONDS)
        yield repeat("reading pauses", ledger.pauses.refresh, pauses.POLL_SECONDS)
        if settings.log_levels is not None:
            levels = live_levels.LiveLevels(settings.log_levels, self._set_children_levels)
            yield repeat("reading log levels", levels.run_pass, live_levels.POLL_SECONDS)
        yield repeat("checking the store", self.health.check_store, settings.lease_seconds / 3)
        rescuer = Rescuer(ledger, serves_api=self._role == "serve")
        yield repeat("rescuing lost runs", rescuer.run_pass, rescuer.interval)
        yield repeat("waking held runs", Waker(ledger).follow, 0)
        if self._role == "worker":
            return
        if self.verifier is not None:
            yield from sign_on.loops(self.verifier)
        # Also with an empty file, so that the roster shows which schedules were taken out.
        if settings.schedules is not None:
            scheduler = Scheduler(ledger)
            yield repeat("firing schedules", scheduler.run_pass, scheduler.pause)
        # Not in a worker, which may lack the manifest that keeps a job from being ad hoc.
        yield from inbox.loops(ledger)
        yield from upkeep.loops(ledger)
        yield from monitoring.loops(ledger)

    def _set_children_levels(self, levels: Mapping[str, int]) -> None:
        if self._executor is not None:
            self._executor.set_levels(levels)


@asynccontextmanager
async def running(deployment: Deployment, role: Role) -> AsyncIterator[Service]:
    async with open_ledger(deployment) as ledger:
        service = Service(ledger, role)
        try:
            await service.start()
            yield service
        finally:
            await service.stop()
