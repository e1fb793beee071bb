"""The `local` engine: a worker claims runs from the store, never more than it can start."""

import asyncio

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep
from jobledger.ledger.core.loops import FailureLog
from jobledger.model import limits
from jobledger.model.indexes import LEASE, Index, Span
from jobledger.model.times import later
from jobledger.worker.executor import Executor
from jobledger.worker.supply import Supply

_FIRST_POLL_SECONDS = 0.05
_RETRY_SECONDS = 0.5
_GATHER_SECONDS = 0.001


class Claimer:
    """Claims the next due runs whenever slots are free, and gives them to the executor."""

    def __init__(self, ledger: Ledger, executor: Executor) -> None:
        self._ledger = ledger
        self._executor = executor
        self._pause = _FIRST_POLL_SECONDS
        self._nudges: list[asyncio.Event] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._claiming: set[asyncio.Task[None]] = set()
        self._closing = False

    def open(self) -> None:
        loops = map(self._fill, self._executor.supplies)
        self._tasks = [asyncio.create_task(loop) for loop in (*loops, self._listen())]

    async def close(self) -> None:
        """Lets a claim under way finish, since its runs are already this worker's."""
        self._closing = True
        for task in set(self._tasks) - self._claiming:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _listen(self) -> None:
        store = self._ledger.store
        while True:
            await store.wait(self._pause)
            self._pause = min(self._pause * 2, store.idle_poll_seconds)
            for nudge in self._nudges:
                nudge.set()
            await asyncio.sleep(0)

    async def _fill(self, supply: Supply) -> None:
        task, nudge = asyncio.current_task(), asyncio.Event()
        assert task is not None
        self._nudges.append(nudge)
        unconfirmed = UnconfirmedClaims(self._ledger, self._executor, supply)
        pool, failures = supply.pool, FailureLog("claiming runs")
        while not self._closing:
            wanted = min(await supply.room(), limits.BATCH_ITEMS)
            nudge.clear()
            self._claiming.add(task)
            try:
                claimed = await self._claim(supply, wanted, unconfirmed)
                supply.failure = None
                failures.clear()
            except Exception as error:
                supply.failure = f"claiming runs fails: {error}"
                failures.report(error)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            finally:
                self._claiming.discard(task)
            if claimed:
                self._pause = _FIRST_POLL_SECONDS
            if self._closing:
                return
            if claimed < wanted:
                await nudge.wait()
            else:
                # Under a backlog of short jobs, one claim can then serve all the children.
                await pool.free_slots(gather=_GATHER_SECONDS)

    async def _claim(self, supply: Supply, wanted: int, unconfirmed: "UnconfirmedClaims") -> int:
        if unconfirmed.leases and (adopted := await unconfirmed.adopt()):
            return max(adopted, wanted)
        await self._ledger.pauses.catch_up()
        claim = self._executor.new_claim()
        try:
            runs = await self._ledger.store.claim(supply.lanes, wanted, claim)
        except Exception:
            unconfirmed.add(claim.lease_until)
            raise
        for run in runs:
            self._executor.execute(run, supply)
        return len(runs)


class UnconfirmedClaims:
    """Finds and executes the runs of claims that got no answer, but may have landed.

    Those runs would otherwise end as `worker_lost` without ever executing.
    """

    def __init__(self, ledger: Ledger, executor: Executor, supply: Supply) -> None:
        self._supply = supply
        self._ledger = ledger
        self._executor = executor
        # A claim is known by the end of its lease.
        self.leases: set[int] = set()
        self._adopted: set[tuple[str, int]] = set()
        self._look_at = 0
        self._forget_at: int | None = None

    def add(self, lease_until: int) -> None:
        self.leases.add(lease_until)
        self._look_at, self._forget_at = 0, None

    async def adopt(self) -> int:
        ledger = self._ledger
        if ledger.clock() < self._look_at:
            return 0
        found = 0
        span = Span(limits.BATCH_ITEMS, since=min(self.leases), until=max(self.leases))
        async for entries in sweep(ledger, Index("due", LEASE), span):
            ids = [entry.id for entry in entries if entry.time in self.leases]
            for run in await ledger.store.get_runs(ids, ledger.clock()):
                if run is None or run.worker != self._executor.name or run.owner is None:
                    continue
                if run.due_at in self.leases and (run.id, run.attempt) not in self._adopted:
                    self._adopted.add((run.id, run.attempt))
                    self._executor.execute(run, self._supply)
                    found += 1
        # A request that was held up on the way may still land, so keep looking for one lease.
        now = ledger.clock()
        self._look_at = later(now, _RETRY_SECONDS)
        self._forget_at = self._forget_at or later(now, ledger.settings.lease_seconds)
        if now >= self._forget_at:
            self.leases.clear()
            self._adopted.clear()
        return found
