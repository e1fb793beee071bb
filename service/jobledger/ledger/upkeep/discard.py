"""Removes a run or a small record that cannot be decoded. It refuses any that can."""

from collections.abc import AsyncIterator, Iterable
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from jobledger.ledger.core import audit, paging
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep_records
from jobledger.ledger.upkeep.lost_wakeups import lost_wakeups
from jobledger.model import guards, lifecycle, limits, text
from jobledger.model.changes import RECORD_KINDS, Change, Record, RecordKey, RecordWrite, RunWrite
from jobledger.model.errors import Conflict, NotFound
from jobledger.model.holds import limit_hold
from jobledger.model.ids import is_id
from jobledger.model.indexes import Index, Span
from jobledger.model.permits import read_permits
from jobledger.model.rows import CHANGE_ROWS
from jobledger.model.run import PRIORITIES, Run
from jobledger.model.unreadable import Unreadable
from jobledger.model.wakeups import PermitReturned, PermitWanted, RunEnded, Wakeup, wakeup_record

# A record's write takes two rows, and so does the audit entry.
_AT_ONCE = CHANGE_ROWS // 2 - 1


async def discard(ledger: Ledger, id: str) -> str:
    """Removes the unreadable run or small record with this id, and returns its kind."""
    if is_id(id):
        [run] = await ledger.set_aside.get_runs([id], ledger.clock())
        if isinstance(run, Unreadable):
            await _discard_run(ledger, run)
            return run.kind
        # A prune misses an expired run whose index entry is damaged.
        if await ledger.store.purge([id], ledger.clock()):
            return "run"
        keys = [RecordKey(kind, id) for kind in RECORD_KINDS]
        for record in filter(None, await ledger.store.get_records(keys)):
            if isinstance(ledger.set_aside.check_record(record), Unreadable):
                await _discard_record(ledger, record)
                return record.kind
    raise NotFound(
        "record_not_found",
        f'no run or small record with the id "{text.name(id)}" is unreadable, so nothing was '
        "removed: `jobledger doctor --read-all` names those that are",
    )


async def _discard_record(ledger: Ledger, record: Record) -> None:
    """Removes a small record, and wakes the held runs that may have depended on it."""
    wakeups: Iterable[Wakeup] = ()
    if record.kind == "permits":
        wakeups = await _permits_wanted(ledger, record.id)
    elif record.kind in ("wakeup", "waiter"):
        wakeups = await lost_wakeups(ledger)
    writes = [RecordWrite(await _as_listed(ledger, record), None)]
    writes += [RecordWrite(None, wakeup_record(it, ledger.clock(), record.id)) for it in wakeups]
    # The removal comes first, since a waiter is written anew under the same id.
    await _commit(ledger, record.kind, record.id, Change(records=tuple(writes[:_AT_ONCE])))
    for first in range(_AT_ONCE, len(writes), _AT_ONCE):
        await ledger.commit(Change(records=tuple(writes[first : first + _AT_ONCE])))


async def _discard_run(ledger: Ledger, run: Unreadable) -> None:
    """Expires a stand-in that has the stored version, and then purges it with its log."""
    stand_in = Run(run.id, "unreadable", "api", run.time, "failed", run.revision)
    records = tuple([write async for write in _ending_records(ledger, run)])
    if ledger.format > 1:
        wakeups = [wakeup async for wakeup in _wakeups(ledger, run)]
        records += tuple(RecordWrite(None, wakeup_record(it, ledger.clock())) for it in wakeups)
    await _commit(
        ledger, "run", run.id, Change((RunWrite(stand_in, lifecycle.expire(stand_in)),), records)
    )
    await ledger.store.purge([run.id], ledger.clock())


async def _ending_records(ledger: Ledger, run: Unreadable) -> AsyncIterator[RecordWrite]:
    """Frees the run's lock, and closes its guard as failed so that it can be released."""
    created = Span(limits.BATCH_ITEMS, since=run.time, until=run.time)
    async for records in sweep_records(ledger, "lock", created):
        for record in records:
            if guards.read_lock(record).run_id == run.id:
                yield RecordWrite(record, None)
    async for records in sweep_records(ledger, "guard", created):
        for record in records:
            if (guard := guards.read_guard(record)).run_id == run.id and guard.outcome is None:
                closed = replace(guard, outcome="failed", finished_at=ledger.clock())
                yield RecordWrite(record, guards.guard_record(closed))


async def _wakeups(ledger: Ledger, run: Unreadable) -> AsyncIterator[Wakeup]:
    """Tells the runs that wait for it that it is gone, and returns its permit."""
    yield RunEnded(run.id, run.time, None)
    async for records in sweep_records(ledger, "permits"):
        for record in records:
            permits = read_permits(record)
            for name in permits.out:
                if name.startswith(f"{run.id} "):
                    yield PermitReturned(permits.job, record.id, name, None)


async def _permits_wanted(ledger: Ledger, limit_key: str) -> list[Wakeup]:
    """Wakes the runs that are held for this key, since only its record knew that they wait."""
    wakeups: list[Wakeup] = []
    for priority in PRIORITIES:
        lane = Index("due", limit_hold(limit_key, priority).lane)
        for first in await ledger.store.scan_runs(lane, Span(1)):
            wakeups.append(PermitWanted(first.job, limit_key, priority))
    return wakeups


async def _as_listed(ledger: Ledger, record: Record) -> Record:
    """A record that has lost its time too gets it back from the list of its kind."""
    if not record.time:
        scan = partial(ledger.raw_store.scan_records, record.kind)
        async for records in paging.batches(scan, attrgetter("position"), Span(limits.BATCH_ITEMS)):
            if listed := [it for it in records if it.id == record.id]:
                return replace(record, time=listed[0].time)
    return record


async def _commit(ledger: Ledger, kind: str, id: str, change: Change) -> None:
    change += audit.entry(ledger, audit.local_user(), "record.discard", id, detail={"kind": kind})
    if await ledger.store.commit([change], ledger.clock()) != [True]:
        raise Conflict(
            "record_unreadable",
            f"{id} changed just now, or the store has lost its version too. If a second try fails, "
            "copy everything else to a new prefix with `jobledger migrate`",
        )
