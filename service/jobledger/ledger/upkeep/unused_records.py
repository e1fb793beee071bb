"""Finds the small records that a prune may delete, since nothing uses them any more."""

from collections import defaultdict
from collections.abc import AsyncIterator

from jobledger.ledger.core import paging
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep_records
from jobledger.ledger.insight.rollups import oldest_kept
from jobledger.model import alerts, limits, roster
from jobledger.model.changes import Record, RecordKind
from jobledger.model.indexes import Span
from jobledger.model.reported.celery_sends import read_unsent
from jobledger.model.run import Run
from jobledger.model.times import DAY
from jobledger.model.trends.progress import PROGRESS_KEY, read_progress
from jobledger.model.waiters import read_waiter

# Long enough for a quarterly job to recover at its next run.
_FAILING_FOR = 100 * DAY


async def positions(ledger: Ledger, now: int) -> AsyncIterator[list[Record]]:
    """Finds the positions of schedules that no replica has run for a long time.

    Age counts up to the roster's last write, so no outage makes a position look unused.
    """
    if (latest := await ledger.record(roster.KEY)) is not None:
        in_use = roster.listed(latest)
        async for records in sweep_records(ledger, "schedule", _long_before(min(latest.time, now))):
            yield [record for record in records if record.id not in in_use]
    # A monitor that is in use rewrites its position daily.
    async for records in sweep_records(ledger, "monitor", _long_before(now)):
        yield list(records)


async def cooldowns(ledger: Ledger, now: int) -> AsyncIterator[list[Record]]:
    """Finds automations' old records. A configured rule keeps its cooldown, count and digests."""
    rules = {rule.name for rule in ledger.settings.automations}
    in_use = {key(rule) for rule in rules for key in (alerts.cooldown_key, alerts.tally_key)}
    async for records in sweep_records(ledger, "cooldown", _long_before(now)):
        yield [it for it in records if it.key not in in_use and alerts.read_cooldown(it).end <= now]
    async for records in sweep_records(ledger, "suppressed", _long_before(now)):
        yield [it for it in records if it.key not in in_use]
    grouped = {rule.name for rule in ledger.settings.automations if rule.group_by is not None}
    async for records in sweep_records(ledger, "digest", _long_before(now)):
        yield [it for it in records if alerts.read_digest(it).rule not in grouped]
    long_ago = Span(limits.BATCH_ITEMS, until=max(now - _FAILING_FOR, 0))
    async for records in sweep_records(ledger, "failing", long_ago):
        yield list(records)


async def trends(ledger: Ledger, now: int) -> AsyncIterator[list[Record]]:
    """Rollups that have left their window, and notes of deleted runs that were already counted."""
    ends: dict[RecordKind, int] = {
        step: start - 1 for step, start in oldest_kept(ledger, now).items()
    }
    ends["deletion"] = read_progress(await ledger.record(PROGRESS_KEY)).settled
    for kind, end in ends.items():
        if end >= 0:
            async for records in sweep_records(ledger, kind, Span(paging.SLICE, until=end)):
                yield list(records)


async def left_by_runs(ledger: Ledger, now: int) -> AsyncIterator[list[Record]]:
    """Finds the records that have outlasted what their run needed them for."""
    # A request to send a Celery task stays if no replica sends.
    async for records in sweep_records(ledger, "send"):
        runs = await ledger.set_aside.get_runs([read_unsent(it).run_id for it in records], now)
        yield [record for record, run in zip(records, runs, strict=True) if run is None]
    # A waiter stays if the store fails just as the awaited run ends, or if that run never ends.
    async for records in sweep_records(ledger, "waiter"):
        by_run: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            by_run[read_waiter(record).run_id].append(record)
        ids = list(by_run)
        for first in range(0, len(ids), paging.SLICE):
            some = ids[first : first + paging.SLICE]
            yield [
                record
                for id, run in zip(some, await ledger.set_aside.get_runs(some, now), strict=True)
                if run is None or (isinstance(run, Run) and run.awaiting is None)
                for record in by_run[id]
            ]


def _long_before(time: int) -> Span:
    return Span(limits.BATCH_ITEMS, until=max(time - roster.UNUSED_FOR, 0))
