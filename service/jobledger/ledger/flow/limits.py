"""Enforces `max_running` and `max_rate`: lets held runs into their start lanes as permits allow."""

import asyncio
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Raw, json
from msgspec.structs import replace

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep_records
from jobledger.model import codec, effects, lifecycle, limits
from jobledger.model.changes import Change, Record, RecordWrite
from jobledger.model.holds import hold_of, limit_hold
from jobledger.model.indexes import Index, Span
from jobledger.model.permits import (
    Limits,
    Permits,
    limits_key,
    permits_key,
    permits_write,
    read_limits,
    read_permits,
    with_permit,
)
from jobledger.model.run import PRIORITIES, WAITING, Priority, Run
from jobledger.model.times import later
from jobledger.model.unreadable import read_or
from jobledger.model.wakeups import (
    LimitsChanged,
    PermitReturned,
    PermitWanted,
    permit_name,
    wakeup_record,
)

# The key's record takes one place in the change.
_AT_ONCE = limits.RUNS_PER_CHANGE - 1
# A key with more to do than this goes on in the next pass, so that it holds up no other.
_MOST_IN_A_PASS = 200
# How many more entries a scan reads than it needs now.
_AHEAD = 20


class _Line(NamedTuple):
    """The runs that get a permit now, and what is behind them."""

    runs: deque[Run]
    # For each priority that has more, when the next of those is due.
    left: dict[Priority, int]
    upcoming: tuple[str, ...]


async def publish_limits(ledger: Ledger) -> None:
    """Stores this process's limits for each of its jobs, where they differ from the store's."""

    async def publish(job: str, wanted: Limits) -> None:
        # A damaged record is replaced, so that it keeps no process from starting.
        before = await ledger.raw_record(key := limits_key(job))
        if (read_or(None, before, Limits) if before else Limits()) == wanted:
            return
        now = ledger.clock()
        revision = before.revision + 1 if before else 1
        after = Record(*key, now, revision, Raw(json.encode(wanted)))
        writes = (
            RecordWrite(before, None if wanted == Limits() else after),
            RecordWrite(None, wakeup_record(LimitsChanged(job), now, str(revision))),
        )
        # If this conflicts, a process that started at the same moment has set them.
        await ledger.commit(Change(records=writes))

    jobs = ledger.deployment.catalog.jobs.values()
    await asyncio.gather(*(publish(job.name, job.options.limits()) for job in jobs))


async def apply_changed_limits(ledger: Ledger, job: str) -> bool:
    """Takes back the permits with which no attempt has started, and grants them anew."""

    def take_back(run: Run) -> Run | None:
        waits = run.state in WAITING and run.permit is not None
        return lifecycle.requeue(run, ledger.clock()) if waits else None

    done = True
    async for records in sweep_records(ledger, "permits"):
        for record in records:
            if (permits := read_permits(record)).job == job:
                holders = await _holders(ledger, permits)
                await asyncio.gather(*(ledger.update(run, take_back) for run in holders))
                done &= await admit(ledger, job, record.id, fence=True)
    return done


async def admit(
    ledger: Ledger,
    job: str,
    limit_key: str,
    news: Sequence[PermitWanted | PermitReturned] = (),
    *,
    spent: Sequence[Record] = (),
    fence: bool = False,
) -> bool:
    """Records the news of one key, and grants what permits its limits allow, in order.

    False if it must be done again, since another replica wrote first. Otherwise it has removed
    `spent`, the wake-ups that brought the news. With `fence`, the key's record is written even if
    nothing changes, so that a replica which decided earlier must look again.
    """
    # That replica may not have seen the run, and be about to record that none waits.
    fence = fence or any(isinstance(it, PermitWanted) for it in news)
    record, stored = await ledger.records(permits_key(limit_key), limits_key(job))
    limit, now = read_limits(stored), ledger.clock()
    permits = _with_news(read_permits(record) if record else Permits(job), news)
    if permits.waiting and permits.at(now, limit.rate).room_in_rate(limit) <= 0:
        permits = await _with_known_starts(ledger, permits)
    permits = permits.at(now, limit.rate)
    room = min(permits.room_to_run(limit), permits.room_in_rate(limit))
    most = max(0, min(room, _MOST_IN_A_PASS))
    runs, left, upcoming = await _next_in_line(ledger, limit_key, permits, most, now)
    permits = replace(permits, upcoming=())
    while True:
        part = _take_one_change(runs)
        granted = [with_permit(lifecycle.revise(run)) for run in part]
        permits = permits.granted(granted)
        if not runs:
            permits = replace(permits, waiting=tuple(left), upcoming=upcoming)
        has_room = min(permits.room_to_run(limit), permits.room_in_rate(limit)) > 0
        look_at = permits.look_at(now, limit)
        if permits.waiting and has_room:
            look_at = now if runs else min(left.values())
        write = permits_write(limit_key, record, permits, now, look_at)
        if not part and not (fence and record) and _changes_nothing(write):
            break
        writes = [write]
        # A wake-up takes less room in a change than a run does.
        if not runs and len(part) + len(spent) <= _AT_ONCE:
            writes += [RecordWrite(it, None) for it in spent]
            spent = ()
        change = sum(map(effects.change, part, granted), Change(records=tuple(writes)))
        if not await ledger.commit(change):
            return False
        if not runs:
            ledger.wakeups.expect(look_at)
            break
        record = write.after
    if spent:
        await asyncio.gather(*map(ledger.remove, spent))
    return True


def _take_one_change(runs: deque[Run]) -> list[Run]:
    """Removes from the head of `runs` as many as one atomic change can rewrite."""
    part, size = list[Run](), 0
    while runs and len(part) < _AT_ONCE:
        size += len(codec.encode(runs[0]))
        if part and size > limits.RUN_BYTES_PER_CHANGE:
            break
        part.append(runs.popleft())
    return part


def _with_news(permits: Permits, news: Sequence[PermitWanted | PermitReturned]) -> Permits:
    wanted = set(permits.waiting)
    for it in news:
        if isinstance(it, PermitWanted):
            wanted.add(it.priority)
            # The new run may come before those.
            permits = replace(permits, upcoming=())
        else:
            permits = permits.returned(it.permit, it.started_at)
    return replace(permits, waiting=tuple(it for it in PRIORITIES if it in wanted))


async def _with_known_starts(ledger: Ledger, permits: Permits) -> Permits:
    """A claim writes nothing here, so the start of an attempt that still runs is read from it."""
    for run in await _holders(ledger, permits):
        if run.state == "running" and (time := run.attempt_started_at) is not None:
            permits = permits.started(permit_name(run), time)
    return permits


async def _holders(ledger: Ledger, permits: Permits) -> list[Run]:
    """The runs whose permits are not known to have been used."""
    ids = [name.partition(" ")[0] for name in permits.not_started]
    return await ledger.readable(ids)


async def _next_in_line(
    ledger: Ledger, limit_key: str, permits: Permits, most: int, now: int
) -> _Line:
    """Up to `most` due runs.

    A run that is due by its writer's clock has no alarm, so one that is due soon is not forgotten.
    """

    async def read(ids: Iterable[str]) -> list[Run]:
        found = await ledger.readable(ids)
        held = (run for run in found if hold_of(run) == limit_hold(limit_key, run.priority))
        return [run for run in held if (run.due_at or 0) <= now]

    left = dict.fromkeys(permits.waiting, now)
    if most < len(permits.upcoming) and len(known := await read(permits.upcoming[:most])) == most:
        return _Line(deque(known), left, permits.upcoming[most:])
    runs: deque[Run] = deque()
    soon = later(now, ledger.settings.lease_seconds / 3)
    for priority in permits.waiting:
        lane, after = Index("due", limit_hold(limit_key, priority).lane), None
        # Again only if some were unreadable, or had moved on.
        while (wanted := most - len(runs)) > 0:
            entries = await ledger.store.scan_runs(lane, Span(wanted + _AHEAD, after, until=soon))
            due = [entry for entry in entries[:wanted] if entry.time <= now]
            runs += await read(entry.id for entry in due)
            if not (rest := entries[len(due) :]):
                del left[priority]
                break
            if rest[0].time > now:
                left[priority] = rest[0].time
                break
            if len(runs) == most:
                return _Line(runs, left, tuple(it.id for it in rest if it.time <= now))
            after = due[-1].position
    return _Line(runs, left, ())


def _changes_nothing(write: RecordWrite) -> bool:
    if write.before is None or write.after is None:
        return write.before is write.after
    return (write.before.time, write.before.body) == (write.after.time, write.after.body)
