"""Executes the runs that an engine has started, whichever engine that is."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Mapping

from msgspec.structs import replace

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep
from jobledger.ledger.core.loops import repeat
from jobledger.ledger.core.workers import update_worker
from jobledger.model import text
from jobledger.model.errors import StoreUnavailable
from jobledger.model.indexes import CANCEL, Index
from jobledger.model.run import Claim, Run
from jobledger.model.times import later
from jobledger.model.workers import (
    CANNOT_CONSUME,
    CANNOT_START_CHILD,
    SECRET_KEY_MISSING,
    UNKNOWN_JOBS,
    Problem,
    WorkerStatus,
)
from jobledger.ports.schema import FORMAT_VERSION
from jobledger.worker.attempt import Attempt
from jobledger.worker.pacing import Pacer
from jobledger.worker.supply import Supply, supplies

log = logging.getLogger("jobledger.worker")

_TICK_SECONDS = 0.1
_CANCEL_POLL_SECONDS = 0.5
_STATUS_SECONDS = 1
# For the outcomes of attempts that outlast the grace period.
_LAST_WRITES_SECONDS = 5
# With the last writes and requests, within the 30 s that a supervisor adds to the grace period.
_LONGEST_CLEANUP_SECONDS = 15


class Executor:
    """Runs one worker: its pools of children, the attempts in them, and its heartbeat."""

    def __init__(self, ledger: Ledger) -> None:
        jobs = ledger.deployment.catalog.jobs.values()
        # Never the same twice, so that a restarted worker cannot pass for its former self.
        self.name = text.name(f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}")
        self.queues = ledger.settings.queue or tuple(sorted({job.options.queue for job in jobs}))
        self.supplies = supplies(ledger, self.queues)
        self._pools = [supply.pool for supply in self.supplies]
        self._ledger = ledger
        self._pacer = Pacer()
        self._attempts: dict[asyncio.Task[None], Attempt] = {}
        self._loops: list[asyncio.Task[None]] = []
        self._started_at = ledger.clock()
        self._last_claim_at = 0
        self._draining = False
        # Set once a heartbeat finds the request in the worker's record.
        self.drain_asked = asyncio.Event()
        self._recorded: WorkerStatus | None = None

    @property
    def started(self) -> bool:
        """Whether a child has ever become ready."""
        return any(pool.started for pool in self._pools)

    def problems(self) -> tuple[Problem, ...]:
        """What keeps this worker from taking runs now."""
        unknown = sorted({job for supply in self.supplies for job in supply.unknown_jobs})
        found = {
            CANNOT_START_CHILD: next((it.failure for it in self._pools if it.failure), None),
            CANNOT_CONSUME: next((it.failure for it in self.supplies if it.failure), None),
        }
        if unknown:
            found[UNKNOWN_JOBS] = (
                f"runs wait for jobs that this worker lacks ({', '.join(unknown[:10])}): "
                "start a worker that has them, or cancel the runs"
            )
        if keys := sorted({key for supply in self.supplies for key in supply.missing_keys}):
            found[SECRET_KEY_MISSING] = (
                f"runs wait that are sealed with keys that this worker lacks ({', '.join(keys)}): "
                "add those to its secret_keys, or cancel the runs"
            )
        return tuple(Problem.of(code, message) for code, message in found.items() if message)

    def open(self) -> None:
        self._loop = asyncio.get_running_loop()
        for pool in self._pools:
            pool.open()
        beat_seconds = min(_STATUS_SECONDS, self._ledger.settings.lease_seconds / 12)
        self._loops = [
            asyncio.create_task(loop)
            for loop in (
                repeat("supervising attempts", self._tick, _TICK_SECONDS),
                repeat("looking for cancels", self._look_for_cancels, _CANCEL_POLL_SECONDS),
                repeat("the worker's heartbeat", self._beat, beat_seconds),
            )
        ]

    def drain(self) -> None:
        """Has each attempt stop at its next checkpoint, if any. Start no attempts afterwards."""
        self._draining = True
        for attempt in self._attempts.values():
            attempt.suspend()

    async def close(self) -> None:
        """Stops the attempts: at a checkpoint, else by a signal, else by a kill.

        The signal comes after the grace period. Start no attempts meanwhile.
        """
        self.drain()
        settings = self._ledger.settings
        grace = settings.shutdown_grace_seconds
        try:
            if self._attempts:
                log.info("waiting up to %g s for %d running jobs", grace, len(self._attempts))
                await asyncio.wait(self._attempts, timeout=grace)
            if self._attempts:
                cause = f"the worker shut down, and the job outlasted {grace:g} s"
                cleanup = min(settings.cancel_grace_seconds, _LONGEST_CLEANUP_SECONDS)
                for attempt in self._attempts.values():
                    attempt.interrupt(cause, cleanup)
                await asyncio.wait(self._attempts, timeout=cleanup + _LAST_WRITES_SECONDS)
        finally:
            tasks = [*self._loops, *self._attempts]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            for pool in self._pools:
                await pool.close()
        try:
            status = replace(self._status(), departure="stopped")
            await update_worker(self._ledger, self.name, lambda _: status)
        except StoreUnavailable as error:
            log.warning("the worker could not record that it stopped: %s", error)

    def new_claim(self) -> Claim:
        """A claim by this worker. Each has its own time, which tells its runs from another's."""
        self._pacer.lull()
        now = self._last_claim_at = max(self._ledger.clock(), self._last_claim_at + 1)
        return Claim(self.name, now, later(now, self._ledger.settings.lease_seconds))

    def execute(self, run: Run, supply: Supply) -> asyncio.Task[None]:
        """Takes a run that one of `new_claim` has started. The task ends with its last write."""
        job = self._ledger.deployment.catalog.jobs[run.job] if supply.admits_run(run) else None
        pool, attempt = supply.pool, Attempt(self._ledger, run, job)
        # With a name and a loop, it need not make up the one or look for the other.
        task = asyncio.Task(
            attempt.execute(pool, pool.take(), self._pacer), loop=self._loop, name=run.id
        )
        self._attempts[task] = attempt
        task.add_done_callback(self._forget)
        return task

    def set_levels(self, levels: Mapping[str, int]) -> None:
        for pool in self._pools:
            pool.set_levels(levels)

    def _forget(self, task: asyncio.Task[None]) -> None:
        attempt = self._attempts.pop(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            log.error("run %s is left to be rescued", attempt.run.id, exc_info=error)

    async def _tick(self) -> None:
        now = asyncio.get_running_loop().time()
        for attempt in self._attempts.values():
            attempt.tick(now)

    async def _look_for_cancels(self) -> None:
        if not self._attempts:
            return
        async for entries in sweep(self._ledger, Index("due", CANCEL)):
            asked = {entry.id for entry in entries}
            for attempt in self._attempts.values():
                if attempt.run.id in asked:
                    attempt.cancel()

    async def _beat(self) -> None:
        """Records the worker's status when it has changed, and at every third of a lease."""
        status, last = self._status(), self._recorded
        if last is not None:
            due_at = later(last.last_heartbeat, self._ledger.settings.lease_seconds / 3)
            unchanged = replace(
                status, last_heartbeat=last.last_heartbeat, silent_at=last.silent_at
            )
            if unchanged == last and status.last_heartbeat < due_at:
                return
        await update_worker(self._ledger, self.name, self._next_status)
        self._recorded = status

    def _next_status(self, stored: WorkerStatus | None) -> WorkerStatus:
        if stored is not None and stored.drain_asked:
            self.drain_asked.set()
        return self._status()

    def _status(self) -> WorkerStatus:
        settings, now = self._ledger.settings, self._ledger.clock()
        return WorkerStatus(
            self.name,
            "jobledger",
            self._started_at,
            now,
            later(now, settings.lease_seconds),
            queues=self.queues,
            concurrency=settings.concurrency,
            running=len(self._attempts),
            draining=self._draining,
            problems=self.problems(),
            format=FORMAT_VERSION,
            sources=self._sources(),
        )

    def _sources(self) -> dict[str, str]:
        """The source digest of each job that needs approval, from the pool that executes it."""
        return {
            name: digest
            for name, job in self._ledger.deployment.catalog.jobs.items()
            if job.options.approval
            for pool in self._pools
            if pool.shared == job.options.shared and (digest := pool.source_digests.get(name))
        }
