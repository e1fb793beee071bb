"""Claims single runs by id, as a broker's messages or a `Picker` name them.

A repeated or outdated message therefore does nothing.
"""

import asyncio
import contextlib

from jobledger.ledger.core.ledger import Ledger
from jobledger.model import lifecycle
from jobledger.model.errors import StoreUnavailable
from jobledger.model.ids import is_id
from jobledger.model.indexes import awaits_start
from jobledger.model.run import Run
from jobledger.model.times import later
from jobledger.model.unreadable import Unreadable
from jobledger.ports.engine import Delivery
from jobledger.worker.executor import Executor
from jobledger.worker.process import Child
from jobledger.worker.supply import Supply

# A broker sends no more while a worker holds a message for each slot. RabbitMQ ends a channel
# that holds one for 30 minutes, so a long attempt lets go of its message.
_HOLD_SECONDS = 600
# After this long without a free slot, the message is better off with another worker.
_SLOT_SECONDS = 1
_RETRY_SECONDS = 0.25


class PoolIntake:
    """Starts the runs that it is given, in the free slots of one supply."""

    def __init__(self, ledger: Ledger, executor: Executor, supply: Supply) -> None:
        self.supply = supply
        self.lanes = supply.broker_lanes
        self.slots = supply.pool.slots
        self._ledger = ledger
        self._executor = executor
        self._pool = supply.pool
        self._closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def close(self) -> None:
        """Starts no more attempts, and lets go of the messages of those that run."""
        self._closed.set_result(None)

    def report(self, failure: str | None) -> None:
        self.supply.failure = failure

    async def room(self) -> None:
        await self.supply.room()

    async def take(self, delivery: Delivery) -> bool:
        backed_off = self.supply.backed_off
        if backed_off.is_set() or (slot := await self._reserve()) is None:
            return False
        attempt = await self._start(slot, delivery.run_id, delivery.attempt)
        if attempt is None:
            # If this is the run that made the supply back off, another worker needs its message.
            return not backed_off.is_set()
        ends = (attempt, self._closed)
        await asyncio.wait(ends, timeout=_HOLD_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        return True

    async def pick(self, run_id: str) -> None:
        """Starts the run's next attempt, if it still waits and a slot is free."""
        if (slot := await self._reserve()) is not None:
            await self._start(slot, run_id, None)

    async def _reserve(self) -> Child | None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SLOT_SECONDS):
                while not self._closed.done():
                    if (slot := self._pool.take()) is not None:
                        return slot
                    await self._pool.free_slots()
        return None

    async def _start(
        self, slot: Child, run_id: str, attempt: int | None
    ) -> asyncio.Task[None] | None:
        try:
            run = await self._claim(run_id, attempt)
        finally:
            # The executor takes it again before anything else can.
            self._pool.give_back(slot)
        return None if run is None else self._executor.execute(run, self.supply)

    async def _claim(self, run_id: str, attempt: int | None) -> Run | None:
        ledger, name = self._ledger, self._executor.name
        # A claim is known by the end of its lease, also when its commit got no answer.
        leases: set[int] = set()

        def decide(run: Run) -> Run | None:
            # The dispatcher's clock may be a third of a lease ahead.
            horizon = later(ledger.clock(), ledger.settings.lease_seconds / 3)
            is_next = awaits_start(run) and attempt in (None, run.attempt + 1)
            is_due = is_next and (run.due_at or 0) <= horizon
            if (
                not is_due
                or ledger.pauses.of("queue", run.queue)
                or not self.supply.admits_run(run)
            ):
                return None
            claim = self._executor.new_claim()
            leases.add(claim.lease_until)
            return lifecycle.start(run, claim)

        while is_id(run_id):
            try:
                if self.supply.has_paused_queue:
                    # The message may have been sent because the pause has just ended.
                    await ledger.pauses.refresh()
                else:
                    await ledger.pauses.catch_up()
                run = await ledger.update(await ledger.find(run_id), decide)
            except Unreadable:
                break
            except StoreUnavailable:
                if self._closed.done():
                    break
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            owned = run and run.owner and run.worker == name and run.due_at in leases
            return run if owned else None
        return None


def intakes(ledger: Ledger, executor: Executor) -> list[PoolIntake]:
    return [PoolIntake(ledger, executor, supply) for supply in executor.supplies]
