"""Ends the attempts of workers that stopped renewing their leases."""

import asyncio
import logging
import random

from jobledger.ledger.core import logs
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep
from jobledger.ledger.core.workers import mark_silent_workers
from jobledger.ledger.reported import heartbeats
from jobledger.model import lifecycle, limits
from jobledger.model.errors import StoreUnavailable
from jobledger.model.indexes import LEASE, Index, Span
from jobledger.model.lifecycle import Outcome
from jobledger.model.logs import log_line
from jobledger.model.run import Error, Run
from jobledger.model.times import later

log = logging.getLogger("jobledger.rescue")

_LANE = Index("due", LEASE)


class Rescuer:
    """Ends attempts whose lease has run out, and marks silent workers as lost.

    It does so only once the store has taken reads and writes for a whole lease, so that after an
    outage live owners renew first. Reported runs renew through the API, so only a process that
    serves it can tell that their senders are silent.
    """

    def __init__(self, ledger: Ledger, *, serves_api: bool = False) -> None:
        self._ledger = ledger
        self._serves_api = serves_api
        self._lease = ledger.settings.lease_seconds
        self.interval = self._lease / 6
        self._answered_at: int | None = None
        self._trusted_from = 0
        self._workers_since = 0

    async def run_pass(self) -> int:
        ledger, last, self._answered_at = self._ledger, self._answered_at, None
        asked_at = ledger.clock()
        await self._check_store(asked_at)
        now = ledger.clock()
        # A stalled store or a suspended host keeps owners from renewing just as an outage does.
        if last is None or now > later(asked_at, self._lease / 3) or now > later(last, self._lease):
            self._trusted_from = later(now, self._lease)
        rescued = 0
        if now >= self._trusted_from:
            rescued = await rescue(ledger, asked_at, reported=self._serves_api)
            self._workers_since = await mark_silent_workers(ledger, self._workers_since)
        self._answered_at = ledger.clock()
        return rescued

    async def _check_store(self, now: int) -> None:
        """Raises or stalls if the store keeps owners from renewing their leases.

        An owner renews with two thirds of its lease left. If one has not by half, rewriting its
        run unchanged tells a dead owner from a locked table or a store that refuses writes.
        """
        ledger = self._ledger
        overdue = Span(1, until=later(now, self._lease / 2))
        for entry in await ledger.store.scan_runs(_LANE, overdue):
            if (run := await ledger.find_readable(entry.id)) is not None:
                await ledger.write(run, lifecycle.revise(run), suppress_rules=True)


async def rescue(ledger: Ledger, until: int, *, reported: bool = False) -> int:
    """Ends every attempt whose lease ran out by `until`, and says how many."""
    rescued = 0
    async for entries in sweep(ledger, _LANE, Span(limits.BATCH_ITEMS, until=until)):
        ids = [entry.id for entry in entries if reported or entry.origin != "reported"]
        runs = await ledger.store.get_runs(ids, ledger.clock())
        outcomes = await asyncio.gather(
            *(_end(ledger, run, until) for run in runs if run is not None), return_exceptions=True
        )
        for outcome in outcomes:
            if isinstance(outcome, StoreUnavailable):
                raise outcome
            if isinstance(outcome, BaseException):
                log.error("a run could not be rescued", exc_info=outcome)
        rescued += outcomes.count(True)
    return rescued


async def _end(ledger: Ledger, stale: Run, until: int) -> bool:
    if not stale.executed:
        return await heartbeats.end_silent(ledger, stale, until)
    error = Error("WorkerLost", f"worker {stale.worker} stopped renewing its lease")
    ended = False

    def decide(run: Run) -> Run | None:
        nonlocal ended
        ended = run.owner is not None and run.owner == stale.owner and (run.due_at or 0) <= until
        if not ended:
            return None
        outcome = Outcome("worker_lost", error=error)
        return lifecycle.settle(run, outcome, ledger.clock(), "rescue", random.random())

    run = await ledger.update(stale, decide)
    if run is None or not ended:
        return False
    log.warning("run %s of %s: %s; it is now %s", run.id, run.job, error.message, run.state)
    message = f"{error.type}: {error.message}"
    await logs.append(
        ledger, run, [log_line(ledger.clock(), "ERROR", "jobledger", message, stale.attempt)]
    )
    return True
