"""Removes what has expired or left its window, in batches.

Every write is conditional and leaves a state from which any later pass goes on, so passes may
overlap or be killed.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from functools import partial
from typing import Literal, TypeVar

from jobledger.ledger.core import audit, paging
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep, sweep_records
from jobledger.ledger.core.retention import Windows
from jobledger.ledger.core.views import View
from jobledger.ledger.insight.counting import count_runs
from jobledger.ledger.insight.storage import forget_storage
from jobledger.ledger.upkeep import cutoffs, unused_records
from jobledger.model import lifecycle, limits
from jobledger.model.changes import Change, Record, RecordWrite
from jobledger.model.guards import read_guard
from jobledger.model.indexes import (
    AUTOMATION_WINDOW,
    EXPIRE,
    REPORTED_WINDOW,
    UNSTAMPED_WINDOW,
    Index,
    Position,
    Span,
    Summary,
    index_entries,
)
from jobledger.model.reported.events import EventIndex, Stream
from jobledger.model.run import Run, expired
from jobledger.model.times import DAY, MAX_TIME, SECOND, days_later, later
from jobledger.model.workers import read_worker

T = TypeVar("T")
Kind = Literal[
    "runs", "events", "heartbeats", "guards", "workers", "schedules", "cooldowns", "trends", "audit"
]

# Runs and small records go by commits, behind which requests and lease renewals queue.
_COMMITS_AT_ONCE = 100
_FINISHED = Index("finished")


@dataclass(slots=True)
class Deleted(View):
    """How many records of each kind a prune removed."""

    runs: int = 0
    """Of every origin, each with its log and timeline."""
    events: int = 0
    heartbeats: int = 0
    guards: int = 0
    workers: int = 0
    """Records of workers that are offline."""
    schedules: int = 0
    """Positions of schedules and monitors that were removed or changed."""
    cooldowns: int = 0
    """Cooldowns of automations that were removed."""
    trends: int = 0
    """Records of trends and error groups."""
    audit: int = 0
    """Entries of the audit list."""

    @property
    def total(self) -> int:
        return sum(astuple(self))


@dataclass(slots=True)
class Pruned(View):
    """The report of one prune."""

    dry_run: bool
    complete: bool
    """False if the time ran out while more was left: call again."""
    deleted: Deleted
    """In a dry run, what would be deleted."""
    unfinished_runs: int
    """How many of those runs are reported ones whose end was never reported."""
    cutoff: str
    """Give it to the next prune, and that leaves whatever has grown old enough since this one."""


class _OutOfTime(Exception):
    """Ends a pass that has used up its time."""


async def prune(
    ledger: Ledger,
    *,
    dry_run: bool = False,
    event_days: float | None = None,
    run_days: float | None = None,
    cutoff: str | None = None,
    seconds: float | None = None,
    progress: Callable[[int], None] = lambda _: None,
    by: str | None = None,
) -> Pruned:
    """Makes one pass. `run_days` applies to every finished executed run, whatever its TTL.

    `by` is who asked for it, for the audit list. The service's own timer gives none. With the
    `cutoff` of an earlier pass, ages are measured from the time of that one.
    """
    windows = Windows.of(ledger.settings)
    if event_days is not None:
        windows = replace(windows, event_retention_days=event_days)
    deadline = MAX_TIME if seconds is None else later(ledger.clock(), seconds)
    now = ledger.clock()
    if cutoff is not None:
        now = min(now, cutoffs.time_of(cutoff, windows, run_days))
    cutoff = cutoffs.cutoff_of(now, windows, run_days)
    one = _Pass(ledger, dry_run, now, deadline, progress)
    asked = _without_blanks({"event_days": event_days, "run_days": run_days})
    noted = audit.entry(ledger, by, "store.prune", detail=asked) if by and not dry_run else Change()
    async with audit.recording(ledger, noted) as outcome:
        try:
            await one.run(windows, run_days)
        except _OutOfTime:
            return Pruned(dry_run, False, one.deleted, one.unfinished_runs, cutoff)
        finally:
            outcome["deleted"] = _without_blanks(asdict(one.deleted))
            if not dry_run:
                forget_storage(ledger)
    if not dry_run:
        ledger.metrics.last_sweep.labels("prune").set(ledger.clock() / SECOND)
    return Pruned(dry_run, True, one.deleted, one.unfinished_runs, cutoff)


class _Pass:
    """One prune: it goes through the kinds of record, and removes each in batches."""

    def __init__(
        self,
        ledger: Ledger,
        dry_run: bool,
        now: int,
        deadline: int,
        progress: Callable[[int], None],
    ) -> None:
        self.deleted = Deleted()
        self.unfinished_runs = 0
        self._ledger = ledger
        self._store = ledger.store
        self._dry_run = dry_run
        self._deadline = deadline
        self._progress = progress
        self._now = now
        self._batch = ledger.settings.retention_batch_size
        if deadline < MAX_TIME:
            # The time is checked only between batches, and a large one can take Azure a minute.
            self._batch = min(self._batch, limits.BATCH_ITEMS)
        # The index of each run window that is on, and the time up to which its entries go.
        self._cutoffs: dict[Index, int] = {}

    async def run(self, windows: Windows, run_days: float | None) -> None:
        executed = Index("due", UNSTAMPED_WINDOW) if run_days is None else _FINISHED
        for index, days in (
            (executed, run_days or windows.run_retention_days),
            (Index("due", AUTOMATION_WINDOW), windows.automation_run_retention_days),
            (Index("due", REPORTED_WINDOW), windows.event_retention_days),
        ):
            if (cutoff := self._cutoff(days)) is not None:
                self._cutoffs[index] = cutoff
        # Runs go first, so that no reported run is ever shown without its latest event.
        await self._expired_runs()
        for index in self._cutoffs:
            await self._runs_in_window(index)
        if (cutoff := self._cutoff(windows.event_retention_days)) is not None:
            await self._events("events", cutoff)
        if (cutoff := self._cutoff(windows.heartbeat_retention_days)) is not None:
            await self._events("heartbeats", cutoff)
            await self._workers(cutoff)
        if (cutoff := self._cutoff(windows.guard_retention_days)) is not None:
            await self._guards(cutoff)
        if (cutoff := self._cutoff(windows.audit_retention_days)) is not None:
            await self._unused("audit", sweep_records(self._ledger, "audit", _until(cutoff)))
        await self._unused("schedules", unused_records.positions(self._ledger, self._now))
        await self._unused("cooldowns", unused_records.cooldowns(self._ledger, self._now))
        await self._unused("trends", unused_records.trends(self._ledger, self._now))
        if not self._dry_run:
            # They are parts of runs, which have been counted.
            async for records in unused_records.left_by_runs(self._ledger, self._now):
                for some in self._in_batches(records):
                    await self._delete(some)

    def _cutoff(self, days: float) -> int | None:
        """None for a window that is off, or so long that nothing can have left it."""
        return days_later(self._now, -days) if 0 < days <= self._now / DAY else None

    async def _expired_runs(self) -> None:
        must_count = self._ledger.format > 1 and not self._dry_run
        async for entries in sweep(self._ledger, Index("due", EXPIRE), _until(self._now)):
            if must_count and any(entry.time for entry in entries):
                # Trends must have a run whose TTL has ended, even if no service was up to count it.
                await count_runs(self._ledger)
                must_count = False
            for ids in self._in_batches([entry.id for entry in entries]):
                await self._remove("runs", ids, self._purge)

    async def _runs_in_window(self, index: Index) -> None:
        async for entries in sweep(self._ledger, index, _until(self._cutoffs[index])):
            ids = [
                it.id
                for it in entries
                if not expired(it.expires_at, self._now) and _is_subject(it, index)
            ]
            for some in self._in_batches(ids):
                runs = await self._store.get_runs(some, self._now)
                doomed = [run for run in runs if run and self._window_left(run) == index]
                await self._remove("runs", doomed, self._expire)
                self.unfinished_runs += sum(not run.finished for run in doomed)

    def _window_left(self, run: Run) -> Index | None:
        """The first window that the run has left, so that a dry run counts it only once."""
        times = index_entries(run)
        for index, cutoff in self._cutoffs.items():
            if index in times and times[index] <= cutoff and _is_subject(run, index):
                return index
        return None

    async def _expire(self, runs: Sequence[Run]) -> int:
        def decide(run: Run) -> Run | None:
            # An event that arrived since the run was read keeps it.
            return lifecycle.expire(run) if self._window_left(run) else None

        await asyncio.gather(
            *(self._ledger.update(run, decide, suppress_rules=True) for run in runs)
        )
        # A crash here leaves invisible runs in the expire lane, where the next pass starts.
        return await self._purge([run.id for run in runs])

    async def _purge(self, ids: Sequence[str]) -> int:
        return await self._store.purge(ids, self._ledger.clock())

    async def _events(self, stream: Stream, cutoff: int) -> None:
        scan = partial(self._store.scan_events, EventIndex("stream", stream))
        if self._dry_run:
            pages = paging.batches(scan, lambda it: Position(it.time, it.key), _until(cutoff))
            async for events in pages:
                self._check_time()
                self._count(stream, len(events))
            return
        removed = self._batch
        while removed == self._batch and await scan(Span(1, until=cutoff)):
            self._check_time()
            removed = await self._store.prune_events(stream, cutoff, self._batch)
            self._count(stream, removed)

    async def _workers(self, cutoff: int) -> None:
        async for records in sweep_records(self._ledger, "worker", _until(cutoff)):
            # One that is only silent stays until it is declared lost, which fires its rules.
            offline = [record for record in records if read_worker(record).departure]
            for some in self._in_batches(offline):
                await self._remove("workers", some, self._delete)

    async def _guards(self, cutoff: int) -> None:
        # A guard is listed by its run's creation, which is no later than its finish.
        async for records in sweep_records(self._ledger, "guard", _until(cutoff)):
            old = [
                (record, guard)
                for record in records
                if (guard := read_guard(record)).outcome is not None
                and (guard.finished_at or guard.created_at) <= cutoff
            ]
            for some in self._in_batches(old):
                ids = [guard.run_id for _, guard in some]
                runs = await self._ledger.set_aside.get_runs(ids, self._now)
                doomed = [
                    record
                    for (record, _), run in zip(some, runs, strict=True)
                    if run is None
                    or (self._dry_run and isinstance(run, Run) and self._window_left(run))
                ]
                await self._remove("guards", doomed, self._delete)

    async def _unused(self, kind: Kind, pages: AsyncIterator[Sequence[Record]]) -> None:
        async for records in pages:
            for some in self._in_batches(records):
                await self._remove(kind, some, self._delete)

    async def _delete(self, records: Sequence[Record]) -> int:
        changes = [Change(records=(RecordWrite(record, None),)) for record in records]
        return sum(await self._store.commit(changes, self._now))

    def _in_batches(self, items: Sequence[T]) -> list[Sequence[T]]:
        size = min(self._batch, _COMMITS_AT_ONCE)
        return [items[first : first + size] for first in range(0, len(items), size)]

    async def _remove(
        self, kind: Kind, items: Sequence[T], remove: Callable[[Sequence[T]], Awaitable[int]]
    ) -> None:
        if items:
            self._check_time()
            self._count(kind, len(items) if self._dry_run else await remove(items))

    def _check_time(self) -> None:
        """Only a pass that has achieved something gives up, or what it must skip could stop all."""
        if self._ledger.clock() >= self._deadline and self.deleted.total:
            raise _OutOfTime

    def _count(self, kind: Kind, count: int) -> None:
        setattr(self.deleted, kind, getattr(self.deleted, kind) + count)
        self._progress(self.deleted.total)
        if not self._dry_run:
            self._ledger.metrics.pruned.labels(kind).inc(count)


def _without_blanks(numbers: dict[str, float | None]) -> dict[str, float]:
    return {name: number for name, number in numbers.items() if number}


def _until(time: int) -> Span:
    return Span(limits.BATCH_ITEMS, until=time)


def _is_subject(run: Run | Summary, index: Index) -> bool:
    """The finished index also lists reported runs, which go only with their events."""
    return index != _FINISHED or run.origin != "reported"
