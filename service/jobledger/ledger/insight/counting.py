"""The sweep that counts finished runs into the rollups, each exactly once.

A batch is first written into the progress record, on condition that nobody else has changed that.
Only then is it added to the rollups, by whichever replica finds it there. So replicas may sweep at
once, and die at any point.
"""

import asyncio
from collections.abc import Sequence

from msgspec import Raw
from msgspec.structs import replace

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep, sweep_records
from jobledger.ledger.insight import rollups
from jobledger.model.changes import Change, Record, RecordWrite
from jobledger.model.indexes import Index, Span, Summary
from jobledger.model.limits import BATCH_ITEMS
from jobledger.model.times import SECOND
from jobledger.model.trends.endings import (
    INDEX_DELAY,
    Ending,
    Failure,
    counts_from_index,
    ending_of,
    expires_early,
    read_follow_up,
)
from jobledger.model.trends.progress import (
    PROGRESS_KEY,
    RECHECK,
    Progress,
    Stretch,
    progress_write,
    read_progress,
    read_receipt,
    receipt_write,
)
from jobledger.model.trends.rollups import OTHER

# With the longest names and messages, a batch still fits the smallest record of any store.
BATCH = 200
# While more runs than this end in a second, counting waits for up to LONGEST_DEFERRAL.
BUSY_RUNS = 200
LONGEST_DEFERRAL = 60 * SECOND
PAUSE_SECONDS = 1

_FINISHED = Index("finished")
# Parameters and results can be large, and are let go after each read.
_RUNS_PER_READ = 100
# One record may tell of several runs.
_RECORDS_PER_READ = 70


class Counter:
    """Counts finished runs in the background of a `serve` process."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._counted_at = ledger.clock()
        lag = ledger.metrics.gauge("trend_lag_seconds", "How far trends may be behind the runs.")
        lag.set_function(lambda: (ledger.clock() - self._counted_at) / SECOND)

    async def run_pass(self) -> None:
        ledger, now = self._ledger, self._ledger.clock()
        if ledger.format > 1:
            if now - self._counted_at < LONGEST_DEFERRAL and await self._is_busy(now):
                return
            await count_runs(ledger)
        self._counted_at = now

    def pause(self) -> float:
        return max(PAUSE_SECONDS, self._ledger.store.idle_poll_seconds)

    async def _is_busy(self, now: int) -> bool:
        store, last_second = self._ledger.store, Span(BUSY_RUNS, since=now - SECOND, until=now)
        if len(await store.scan_runs(_FINISHED, last_second)) == BUSY_RUNS:
            return True
        # The index has a reported run at its sender's time, which in a backlog is long past.
        records = await store.scan_records("ending", last_second)
        return sum(read_follow_up(it.body).runs for it in records) >= BUSY_RUNS


async def count_runs(ledger: Ledger) -> None:
    """Counts every run that ended more than `INDEX_DELAY` ago."""
    now = ledger.clock()
    while await count_batch(ledger, now):
        pass


async def count_batch(ledger: Ledger, now: int) -> bool:
    """Counts one batch. False if there was nothing left to do as of `now`."""
    record = await ledger.record(PROGRESS_KEY)
    progress = read_progress(record)
    if progress.entries or progress.used:
        await _finish(ledger, record, progress)
        return True
    step = _Step(ledger, record, progress, now)
    if due := [it for it in progress.stretches if it.due_at <= now]:
        await step.count_stretch(min(due, key=lambda it: it.due_at))
        return True
    newest = Stretch(progress.reached + 1, now - INDEX_DELAY)
    if newest.since <= newest.until and await step.count_stretch(newest):
        return True
    return await step.count_follow_ups()


async def oldest_uncounted(ledger: Ledger) -> int | None:
    """Roughly since when a finished run has waited to be counted. None if none does."""
    progress = read_progress(await ledger.record(PROGRESS_KEY))
    newest = Span(BATCH_ITEMS, since=progress.reached + 1)
    times = [it.time for it in await ledger.store.scan_runs(_FINISHED, newest) if _may_count(it)]
    times += (it.time for it in await ledger.store.scan_records("ending", Span(BATCH_ITEMS)))
    times += (it.until for it in progress.stretches if not it.due_at)
    return min(times, default=None)


async def _finish(ledger: Ledger, record: Record | None, progress: Progress) -> None:
    await rollups.add(ledger, progress.batch, progress.entries)
    await asyncio.gather(*(ledger.remove(Record(*it, 1, Raw())) for it in progress.used))
    done = progress_write(record, replace(progress, entries=(), used=()))
    await ledger.commit(Change(records=(done,)))


class _Step:
    """Makes one batch. If another replica was first, it is dropped."""

    def __init__(self, ledger: Ledger, record: Record | None, progress: Progress, now: int) -> None:
        self._ledger = ledger
        self._record = record
        self._progress = progress
        self._now = now

    async def count_follow_ups(self) -> bool:
        records, endings = await self._follow_ups(), list[tuple[Ending, int]]()
        for it in (read_follow_up(record.body) for record in reversed(records)):
            steps = (it.old, -1), (it.new, 1), *((ending, 1) for ending in it.more)
            endings += [(ending, n) for ending, n in steps if ending]
        if records:
            await self._commit(self._progress, endings, records)
        return bool(records)

    async def count_stretch(self, stretch: Stretch) -> bool:
        """Counts what the stretch's receipt lacks. False for a new stretch that holds nothing."""
        ledger, progress = self._ledger, self._progress
        is_new = stretch not in progress.stretches
        if is_new and not await self._holds_anything(stretch):
            return False
        others = [it for it in progress.stretches if it != stretch]
        receipt = None if is_new else await ledger.record(stretch.receipt_key)
        counted = read_receipt(receipt.body) if receipt else set()
        entries = await self._uncounted(stretch, counted)
        is_whole = len(entries) < BATCH
        if not is_whole and receipt is None and entries[0].time > (cut := entries[-1].time):
            # So that a receipt stays small. The index is read newest first.
            others.append(Stretch(stretch.since, cut))
            stretch, is_whole = Stretch(cut + 1, stretch.until), True
            entries = [it for it in entries if it.time > cut]
        endings = await self._endings(entries)
        # Only after the runs, since a run that has vanished has left one of these.
        span = Span(BATCH, since=stretch.since, until=stretch.until)
        deletions = await ledger.store.scan_records("deletion", span)
        for record in deletions:
            if (ending := read_follow_up(record.body).new) and ending.run_id not in counted:
                endings[ending.run_id] = ending
        if len(deletions) == BATCH:
            # The record of a run that has vanished may be among those that were not read.
            is_whole, endings = False, {id: it for id, it in endings.items() if it}
        writes = [RecordWrite(receipt, None)] if receipt else []
        if not is_whole or self._now < stretch.until + RECHECK:
            others.append(replace(stretch, due_at=stretch.until + RECHECK if is_whole else 0))
            writes = [receipt_write(receipt, stretch, {*counted, *endings})]
        reached = max(progress.reached, stretch.until)
        after = replace(progress, reached=reached, stretches=tuple(others))
        await self._commit(after, [(it, 1) for it in endings.values() if it], deletions, writes)
        return True

    async def _follow_ups(self) -> list[Record]:
        """The newest `ending` records, of no more than a batch of runs."""
        found, room = list[Record](), BATCH
        span = Span(_RECORDS_PER_READ, until=self._now)
        async for records in sweep_records(self._ledger, "ending", span):
            for record in records:
                if (room := room - read_follow_up(record.body).runs) < 0 and found:
                    return found
                found.append(record)
        return found

    async def _holds_anything(self, stretch: Stretch) -> bool:
        store, span = self._ledger.store, Span(1, since=stretch.since, until=stretch.until)
        return bool(
            await store.scan_runs(_FINISHED, span) or await store.scan_records("deletion", span)
        )

    async def _uncounted(self, stretch: Stretch, counted: set[str]) -> list[Summary]:
        found: list[Summary] = []
        span = Span(BATCH + 1, since=stretch.since, until=stretch.until)
        async for entries in sweep(self._ledger, _FINISHED, span):
            found += (it for it in entries if it.id not in counted and _may_count(it))
            if len(found) >= BATCH:
                break
        return found[:BATCH]

    async def _endings(self, entries: Sequence[Summary]) -> dict[str, Ending | None]:
        """By run, what to count: None for one that is counted in another way, or not at all."""
        endings: dict[str, Ending | None] = {}
        for first in range(0, len(entries), _RUNS_PER_READ):
            some = entries[first : first + _RUNS_PER_READ]
            # At time 0, a run that has expired is still read if the store has kept its body.
            runs = await self._ledger.store.get_runs([it.id for it in some], 0)
            for entry, run in zip(some, runs, strict=True):
                if run is not None:
                    endings[run.id] = ending_of(run) if counts_from_index(run) else None
                else:
                    endings[entry.id] = self._ending_without_run(entry)
        return endings

    def _ending_without_run(self, entry: Summary) -> Ending | None:
        """The outcome from the index entry alone, for a run that expired before it was counted."""
        if entry.expires_at is None or entry.expires_at > self._ledger.clock():
            return None
        failure = Failure(OTHER, OTHER, "") if entry.state == "failed" else None
        return Ending(entry.id, entry.job, entry.time, entry.state, failure=failure)

    async def _commit(
        self,
        progress: Progress,
        endings: Sequence[tuple[Ending, int]],
        used: Sequence[Record],
        writes: Sequence[RecordWrite] = (),
    ) -> None:
        progress = replace(
            progress,
            # From the clock, so that the numbers still rise if this record is ever lost.
            batch=max(progress.batch + 1, self._now),
            entries=await rollups.entries_for(self._ledger, endings),
            used=tuple((it.kind, it.id, it.time) for it in used),
        )
        write = progress_write(self._record, progress)
        if await self._ledger.commit(Change(records=(write, *writes))) and (endings or used):
            await _finish(self._ledger, write.after, progress)


def _may_count(entry: Summary) -> bool:
    """False for reported, deleted and short-lived runs, which follow-up records count."""
    return entry.origin != "reported" and not expires_early(entry.time, entry.expires_at)
