"""Lets held runs go on: acts on wake-ups, on rate limits that have room again, and on alarms.

Any number of replicas may sweep at once, since every step is conditional and can be repeated.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep, sweep_records
from jobledger.ledger.flow import approvals, dependencies, descendants, digests, limits, pauses
from jobledger.model import lifecycle
from jobledger.model.changes import Record
from jobledger.model.indexes import ALARM, Index, Span
from jobledger.model.limits import BATCH_ITEMS
from jobledger.model.permits import read_permits
from jobledger.model.run import Run
from jobledger.model.times import MAX_TIME, later
from jobledger.model.unreadable import Unreadable
from jobledger.model.wakeups import (
    ApprovalWanted,
    CancelFamily,
    JobHeld,
    LimitsChanged,
    PermitReturned,
    PermitWanted,
    RunEnded,
    Suppressed,
    WaitBegan,
    Wakeup,
    read_wakeup,
)

# Each makes several calls, and a store's time limit includes the wait for a connection.
_GROUPS_AT_ONCE = 100
_LEFT_TO_WRITER_SECONDS = 0.2
# A wake-up gets its time before it is written.
_WRITE_SECONDS = 1


class Waker:
    """The background loop that lets held runs go on."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._poll_seconds = ledger.store.idle_poll_seconds
        self._poll_at = 0
        # Whether a wake-up that this process wrote may be left.
        self._has_own = True

    async def follow(self) -> None:
        """Makes a pass, and then waits until there may be more to do."""
        ledger = self._ledger
        if ledger.format > 1:
            await self.run_pass()
        self._has_own |= await ledger.wakeups.wait(self._poll_seconds)

    async def run_pass(self) -> None:
        ledger, now = self._ledger, self._ledger.clock()
        failures: list[BaseException] = []
        # The process that writes a wake-up acts on it at once, and a second would only conflict.
        until = MAX_TIME if self._has_own else later(now, -_LEFT_TO_WRITER_SECONDS)
        self._has_own = False
        async for records in sweep_records(ledger, "wakeup", Span(BATCH_ITEMS, until=until)):
            failures += await _each(partial(self._act, group) for group in _groups(records))
        if not (failures or self._has_own):
            ledger.wakeups.swept_until = later(now, -_WRITE_SECONDS)
        if ledger.wakeups.take_due(now) or now >= self._poll_at:
            self._poll_at = later(now, self._poll_seconds / 2)
            due = Span(BATCH_ITEMS, until=now)
            async for records in sweep_records(ledger, "permits", due):
                failures += await _each(partial(self._look_at_key, it) for it in records)
            async for entries in sweep(ledger, Index("due", ALARM), due):
                failures += await _each(partial(self._sound_alarm, it.id) for it in entries)
            failures += await _each([partial(digests.send_digests, ledger, now)])
        if failures:
            raise failures[0]

    async def _act(self, group: list[tuple[Record, Any]]) -> None:
        """Acts on wake-ups that belong together, and removes them once that is done."""
        ledger, wakeups = self._ledger, [wakeup for _, wakeup in group]
        done = True
        match wakeups[0]:
            case PermitWanted(job, limit_key) | PermitReturned(job, limit_key):
                spent = [record for record, _ in group]
                if await limits.admit(ledger, job, limit_key, wakeups, spent=spent):
                    return
                done = False
            case LimitsChanged(job):
                done = await limits.apply_changed_limits(ledger, job)
            case WaitBegan() as began:
                await dependencies.begin_wait(ledger, began)
            case RunEnded():
                await dependencies.end_waits(ledger, wakeups)
            case JobHeld(job):
                done = await pauses.release_held_runs(ledger, job)
            case ApprovalWanted(run_id):
                await approvals.follow_approval(ledger, run_id)
            case CancelFamily() as family:
                await descendants.cancel_family(ledger, family)
            case Suppressed():
                await digests.count_suppressed(ledger, group)
                return
        if done:
            await asyncio.gather(*(ledger.remove(record) for record, _ in group))
        else:
            self._has_own = True
            ledger.wakeups.expect(later(ledger.clock(), 0.01))

    async def _look_at_key(self, record: Record) -> None:
        await limits.admit(self._ledger, read_permits(record).job, record.id)

    async def _sound_alarm(self, run_id: str) -> None:
        ledger = self._ledger

        def decide(run: Run) -> Run | None:
            now = ledger.clock()
            is_due = run.alarm_at is not None and run.alarm_at <= now
            return lifecycle.sound_alarm(run, now) if is_due else None

        await ledger.update(await ledger.find_readable(run_id), decide)


def _groups(records: Sequence[Record]) -> list[list[tuple[Record, Wakeup]]]:
    groups: dict[object, list[tuple[Record, Wakeup]]] = defaultdict(list)
    for record in records:
        key: object = (wakeup := read_wakeup(record))
        if isinstance(wakeup, PermitWanted | PermitReturned):
            key = wakeup.limit_key
        elif isinstance(wakeup, RunEnded):
            key = RunEnded
        elif isinstance(wakeup, Suppressed):
            key = Suppressed, wakeup.rule
        groups[key].append((record, wakeup))
    return list(groups.values())


async def _each(steps: Iterable[Callable[[], Awaitable[None]]]) -> list[BaseException]:
    """Takes all the steps, and gives the failures, so that one failure starves no other step."""
    left, failures = deque(steps), list[BaseException]()

    async def take_turns() -> None:
        while left:
            try:
                await left.popleft()()
            except Unreadable:
                # The record has been logged. Its wake-up stays until it is repaired or discarded.
                continue
            except Exception as error:
                failures.append(error)

    await asyncio.gather(*(take_turns() for _ in range(min(len(left), _GROUPS_AT_ONCE))))
    return failures
