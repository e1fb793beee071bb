"""Upgrades a store: raises its format, then rewrites the older runs that the new indexes need.

Both phases run beside live traffic. A record in the store says how far the second has come, so a
killed upgrade goes on from there.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from jobledger.ledger.core import audit
from jobledger.ledger.core.conflicts import Conflicts
from jobledger.ledger.core.formats import TRUSTED_SECONDS
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep
from jobledger.ledger.core.views import View
from jobledger.ledger.core.workers import list_workers
from jobledger.model.changes import Change, Record, RecordWrite
from jobledger.model.errors import Conflict
from jobledger.model.indexes import Index, Position, Span
from jobledger.model.run import Run
from jobledger.model.timeline import revise
from jobledger.model.upgrades import UPGRADE_KEY, needs_rewriting, read_upgrade, upgrade_change
from jobledger.model.workers import WorkerStatus, refuse_while_live
from jobledger.ports.schema import FORMAT_VERSION

# By then every process has read the new format, and its last write in the old one has landed or
# timed out. A run that was written after the sweep had passed would stay out of the indexes.
SETTLE_SECONDS = TRUSTED_SECONDS + 7
# With the size limit of a run, this bounds the memory.
BATCH = 250

# Told the name of a phase and how many runs it has examined.
Progress = Callable[[str, int], None]
WAITING = "waiting for every process to see the new format"


@dataclass(slots=True)
class Upgraded(View):
    """The report of an upgrade."""

    dry_run: bool
    from_format: int
    to_format: int
    old_workers: list[str]
    """Live workers of an older version. Only a dry run gets past them."""
    examined: int = 0
    rewritten: int = 0


async def upgrade(
    ledger: Ledger,
    *,
    old_stopped: bool,
    dry_run: bool = False,
    progress: Progress = lambda *_: None,
) -> Upgraded:
    """Raises the store's format and indexes its older runs. A dry run only counts them."""
    await ledger.store_format.refresh()
    old = await _old_workers(ledger)
    report = Upgraded(dry_run, ledger.format, FORMAT_VERSION, [worker.name for worker in old])
    if ledger.format == FORMAT_VERSION and ledger.indexes_built:
        return report
    if dry_run:
        record = await ledger.record(UPGRADE_KEY)
        async for _ in _stale_runs(ledger, read_upgrade(record) if record else None, report):
            progress("counting", report.examined)
        return report
    advice = f"they would damage records of format {FORMAT_VERSION}. Stop or replace them"
    refuse_while_live(old, ledger.clock(), "workers of the older jobledger are live", advice)
    if ledger.format < FORMAT_VERSION:
        _require_confirmation(old_stopped)
        await ledger.commit(upgrade_change(None, ledger.clock(), None))
        await ledger.store.set_format(FORMAT_VERSION)
        await ledger.store_format.refresh()
    conflicts, last = Conflicts(), None
    while record := await ledger.record(UPGRADE_KEY):
        if record == last:
            # No other process has moved it on, so trying again may never help.
            await conflicts.retry("the upgrade's progress")
        await _rewrite_from(ledger, last := record, report, progress)
    await ledger.store_format.refresh()
    return report


async def _rewrite_from(
    ledger: Ledger, record: Record, report: Upgraded, progress: Progress
) -> None:
    """Sweeps to the end and removes `record`. Returns early if another process changes it."""
    if (start := read_upgrade(record)) is None:
        progress(WAITING, report.examined)
        await asyncio.sleep(SETTLE_SECONDS)
    async for runs, reached in _stale_runs(ledger, start, report):
        await asyncio.gather(*(ledger.update(run, _rewritten, suppress_rules=True) for run in runs))
        change = upgrade_change(record, ledger.clock(), reached)
        if not await ledger.commit(change):
            return
        record = change.records[0].after or record
        progress("indexing", report.examined)
    noted = audit.entry(
        ledger, audit.local_user(), "store.upgrade", detail={"format": ledger.format}
    )
    await ledger.commit(Change(records=(RecordWrite(record, None),)) + noted)


async def _stale_runs(
    ledger: Ledger, after: Position | None, report: Upgraded
) -> AsyncIterator[tuple[list[Run], Position]]:
    """Each batch's runs that need rewriting, and where the batch ends. It counts into `report`."""
    async for entries in sweep(ledger, Index("created"), Span(BATCH, after)):
        runs = await ledger.store.get_runs([entry.id for entry in entries], ledger.clock())
        stale = [run for run in runs if run and needs_rewriting(run)]
        report.examined += len(entries)
        report.rewritten += len(stale)
        yield stale, entries[-1].position


def _rewritten(run: Run) -> Run | None:
    """The ledger writes any new version of a run in the store's format."""
    return revise(run) if needs_rewriting(run) else None


async def _old_workers(ledger: Ledger) -> list[WorkerStatus]:
    return [
        worker
        for worker in await list_workers(ledger)
        if worker.is_live(ledger.clock()) and worker.format < FORMAT_VERSION
    ]


def _require_confirmation(old_stopped: bool) -> None:
    if not old_stopped:
        raise Conflict(
            "confirmation_needed",
            "after the upgrade the older jobledger cannot use this store, and one of its processes "
            "that has no worker cannot be seen from here: make sure that none is left, "
            "then pass --old-stopped",
        )
