"""Chooses runs from the store one by one, while a lane holds runs that this worker cannot execute.

Those keep their place for a worker that can, and the runs behind them still start.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from msgspec.structs import replace

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep
from jobledger.ledger.core.loops import FailureLog
from jobledger.ledger.insight.secret_runs import among
from jobledger.model import lifecycle, limits
from jobledger.model.errors import StoreUnavailable
from jobledger.model.indexes import Index, Position, Span, Summary, awaits_start, rank_of
from jobledger.model.run import Run
from jobledger.model.times import later
from jobledger.worker.intake import PoolIntake

_LEAST_PAUSE_SECONDS = 0.25
# A run that became due this lately may yet be joined by an older one, whose commit is under way.
_SETTLED_SECONDS = 1


@contextlib.asynccontextmanager
async def picking(ledger: Ledger, intake: PoolIntake) -> AsyncIterator[None]:
    """Picks runs whenever the intake's supply has backed off. Close the intake before leaving."""
    picker = Picker(ledger, intake)
    with contextlib.suppress(StoreUnavailable):
        await picker.look_ahead()
    following = asyncio.create_task(picker.follow())
    try:
        yield
    finally:
        following.cancel()
        await asyncio.gather(following, picker.starting, return_exceptions=True)


class Picker:
    """Reads a supply's lanes in order, and starts the first runs that its pool can execute."""

    def __init__(self, ledger: Ledger, intake: PoolIntake) -> None:
        self._ledger = ledger
        self._intake = intake
        self._supply = intake.supply
        # For each lane, the end of the runs at its head that are left to other workers.
        self._skipped: dict[str, Position] = {}
        self._reread_at = 0
        # The starts under way. They are never cut short, since one may have landed.
        self.starting: asyncio.Future[list[None]] = asyncio.gather()

    async def look_ahead(self) -> None:
        """Backs off before the first claim, if a lane starts with runs that call for it."""
        span = Span(limits.BATCH_ITEMS, until=self._ledger.clock())
        for lane in self._supply.lanes:
            for entry in await self._ledger.store.scan_runs(Index("due", lane), span):
                self._supply.admits(entry.job)

    async def follow(self) -> None:
        failures = FailureLog("picking runs")
        while True:
            await self._supply.backed_off.wait()
            try:
                picked = await self.run_pass()
                failures.clear()
            except Exception as error:
                picked = 0
                failures.report(error)
            if not picked:
                await asyncio.sleep(max(_LEAST_PAUSE_SECONDS, self._ledger.store.idle_poll_seconds))

    async def run_pass(self) -> int:
        """Waits for a free slot, and says how many runs it tried to start."""
        wanted = await self._supply.pool.free_slots()
        now = self._ledger.clock()
        if rereads := now >= self._reread_at:
            self._skipped.clear()
            self._reread_at = later(now, self._ledger.settings.lease_seconds / 3)
        found = [
            (rank_of(lane), entry.position)
            for lane in self._supply.lanes
            for entry in await self._oldest(lane, wanted)
        ]
        picked = [position for _, position in sorted(found)[:wanted]]
        self.starting = asyncio.gather(*(self._intake.pick(it.id) for it in picked))
        await asyncio.shield(self.starting)
        if rereads:
            self._supply.resume_if_due()
        return len(picked)

    async def _oldest(self, lane: str, wanted: int) -> list[Summary]:
        ledger, now = self._ledger, self._ledger.clock()
        found: list[Summary] = []
        span = Span(limits.BATCH_ITEMS, after=self._skipped.get(lane), until=now)
        async for entries in sweep(ledger, Index("due", lane), span):
            no_longer_shared = []
            sealed = await self._sealed_to_us(entries) if self._supply.missing_keys else ()
            for entry in entries:
                if entry.id not in sealed and self._supply.admits(entry.job):
                    found.append(entry)
                elif entry.id not in sealed and entry.job in ledger.deployment.catalog.jobs:
                    no_longer_shared.append(entry.id)
                elif not found and entry.time < later(now, -_SETTLED_SECONDS):
                    self._skipped[lane] = entry.position
            runs = await ledger.readable(no_longer_shared)
            await asyncio.gather(*(ledger.update(run, _unshare) for run in runs))
            if len(found) >= wanted:
                break
        return found

    async def _sealed_to_us(self, entries: Sequence[Summary]) -> set[str]:
        """The ids of the runs whose key this worker lacks, which no index entry tells."""
        ledger, admits = self._ledger, self._supply.admits_run
        return {
            run.id
            async for run in among(ledger, entries)
            if ledger.keyring.lacks(run) and not admits(run)
        }


def _unshare(run: Run) -> Run | None:
    """Moves a waiting run to its queue's ordinary lane, with the same due time."""
    if not awaits_start(run) or not run.policy.shared:
        return None
    return lifecycle.revise(run, policy=replace(run.policy, shared=False))
