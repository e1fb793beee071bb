"""Checks the monitors: reports ticks that got no run, and runs that take too long.

Reports have ids that follow from their cause, so any number of replicas make each only once.
"""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from msgspec import Raw, json
from msgspec.structs import replace

from jobledger.config.monitors import MonitorTable
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep
from jobledger.ledger.reported.coverage import HeartbeatCoverage, SharedCoverage
from jobledger.ledger.reported.ingest import note
from jobledger.model import monitors, text
from jobledger.model.changes import Change, Record, RecordKey, RecordWrite
from jobledger.model.indexes import Index, Span
from jobledger.model.monitors import Expectation, MonitorState, Tick
from jobledger.model.reported import celery_events, run_events
from jobledger.model.reported.events import EventIndex
from jobledger.model.run import Run, expired
from jobledger.model.times import DAY, MAX_TIME, SECOND, later, to_datetime
from jobledger.model.unreadable import Unreadable

_LONGEST_PAUSE_SECONDS = 5
_ENTRIES_AT_ONCE = 20
# A tick that nobody checked within this time had no monitor: it was out of the settings.
_ON_TIME = 60 * SECOND


@dataclass(frozen=True)
class JobMonitor:
    """One `[monitors.NAME]` table, with what follows from it."""

    name: str
    job: str
    table: MonitorTable
    expected: Expectation

    @property
    def key(self) -> RecordKey:
        """The key of its stored state. A changed job or timing starts afresh, with a new key."""
        parts = self.name, self.job, str(self.table.timing), self.table.timezone
        return RecordKey("monitor", text.digest(*parts))


def configured(ledger: Ledger) -> list[JobMonitor]:
    return [
        JobMonitor(text.name(name), text.name(it.job or name), it, Expectation(it.timing))
        for name, it in ledger.settings.monitors.items()
    ]


async def started_runs(
    ledger: Ledger, job: str, since: int = 0, until: int = MAX_TIME
) -> AsyncIterator[Run]:
    """The job's runs, newest first, without previews, monitors' reports and unstarted runs."""
    span = Span(_ENTRIES_AT_ONCE, since=since, until=until)
    async for entries in sweep(ledger, Index("job", job), span):
        now = ledger.clock()
        ids = [
            it.id for it in entries if not (monitors.is_report(it) or expired(it.expires_at, now))
        ]
        for id in ids:
            run = await ledger.find_readable(id)
            if run is None or run.preview or run.reason == "rejected":
                continue
            if run.state != "queued" or run.started_at is not None:
                yield run


class MonitorChecker:
    """Checks every monitor in each pass. Any number of replicas may run one."""

    def __init__(self, ledger: Ledger, broker: HeartbeatCoverage) -> None:
        self._ledger = ledger
        self._monitors = configured(ledger)
        self._coverage = SharedCoverage(ledger, broker)
        self.interval = min(ledger.settings.lease_seconds / 6, _LONGEST_PAUSE_SECONDS)
        # Executed runs that are overdue and reported, and still run.
        self._reported: set[str] = set()

    async def run_pass(self) -> None:
        await self._coverage.confirm()
        # Not read again, so that time which passes in a stall of the store counts against nobody.
        now = self._ledger.clock()
        states = await asyncio.gather(*(self._check_ticks(it, now) for it in self._monitors))
        limited = [
            (monitor, state)
            for monitor, state in zip(self._monitors, states, strict=True)
            if state is not None and monitor.table.max_seconds
        ]
        if limited:
            await self._check_running(limited, now)

    async def _check_ticks(self, monitor: JobMonitor, now: int) -> MonitorState | None:
        ledger, expected = self._ledger, monitor.expected
        try:
            before = await ledger.record(monitor.key)
        except Unreadable:
            return None
        old = state = read_state(before) if before else MonitorState(monitor.name, now, now)
        if expected.next_tick(state.checked_until) <= now:
            due_by = later(now, -monitor.table.grace_seconds)
            state = replace(state, checked_until=expected.skip_old(state.checked_until, due_by))
            while (moved := await self._check_next(monitor, state, now)) is not None:
                state = moved
        # At least daily, which tells a prune that the record is in use.
        if before is None or state != old or now > before.time + DAY:
            revision = before.revision + 1 if before else 1
            after = Record(*monitor.key, now, revision, Raw(json.encode(state)))
            # After a conflict, the next pass goes on from what the other replica wrote.
            await ledger.commit(Change(records=(RecordWrite(before, after),)))
        return state

    async def _check_next(
        self, monitor: JobMonitor, state: MonitorState, now: int
    ) -> MonitorState | None:
        """The state after the next tick, or None if it is too early to judge that."""
        expected = monitor.expected
        if (time := expected.next_tick(state.checked_until)) > now:
            return None
        checked_until, deadline = time, later(time, monitor.table.grace_seconds)
        runs = started_runs(self._ledger, monitor.job, *expected.window(time, min(now, deadline)))
        if run := await anext(runs, None):
            tick, checked_until = Tick(time, run.id), expected.checked_until(time, run.created_at)
        elif now < deadline:
            return None
        elif now > deadline + _ON_TIME or time < await self._watched_since(monitor):
            tick = Tick(time)
        else:
            tick = Tick(time, monitors.missed_id(monitor.name, time), missed=True)
            detail = (
                f"no run started within {monitor.table.grace_seconds:g} s of its time, "
                f"{to_datetime(time):%Y-%m-%d %H:%M:%S} UTC"
            )
            await self._report(monitor, run_events.MISSED, tick.run_id or "", detail)
        ticks = (*state.ticks, tick)[-monitors.RECENT_TICKS :]
        return replace(state, checked_until=checked_until, ticks=ticks)

    async def _watched_since(self, monitor: JobMonitor) -> int:
        """Since when the job's reports could arrive: through the broker, if its last run's did."""
        events = []
        if last := await anext(started_runs(self._ledger, monitor.job), None):
            span = Span(_ENTRIES_AT_ONCE)
            events = await self._ledger.store.scan_events(EventIndex("run", last.id), span)
        from_celery = any(event.source == celery_events.SOURCE for event in events)
        return self._coverage.since(through_broker=from_celery)

    async def _check_running(
        self, limited: list[tuple[JobMonitor, MonitorState]], now: int
    ) -> None:
        running = set()
        async for entries in sweep(self._ledger, Index("state", "running")):
            running |= {entry.id for entry in entries}
            for monitor, state in limited:
                latest = later(now, -(monitor.table.max_seconds or 0))
                for it in entries:
                    is_old = it.job == monitor.job and state.since <= it.time <= latest
                    if is_old and it.id not in self._reported:
                        await self._check_run(monitor, it.id, latest, now)
        self._reported &= running

    async def _check_run(self, monitor: JobMonitor, id: str, latest: int, now: int) -> None:
        """Reports the run as overdue if it started by `latest`."""
        run = await self._ledger.find_readable(id)
        if run is None or run.preview or run.state != "running" or (run.started_at or 0) > latest:
            return
        # Without a lease to show that it lives, it may have ended unheard during an outage.
        if (run.due_at or 0) <= now and await self._watched_since(monitor) > latest:
            return
        detail = f"the run has taken more than {monitor.table.max_seconds:g} s"
        if run.executed:
            await self._report(monitor, run_events.OVERDUE, monitors.overdue_id(id), detail, run)
            self._reported.add(id)
        else:
            event = run_events.own(run_events.OVERDUE, run, now, f"monitor:{monitor.name}", detail)
            await note(self._ledger, run, event)

    async def _report(
        self, monitor: JobMonitor, type: str, id: str, detail: str, about: Run | None = None
    ) -> None:
        """Records a failed run of the monitor's job."""
        ledger, now = self._ledger, self._ledger.clock()
        data = {"by": f"monitor:{monitor.name}", "detail": detail}
        event = run_events.read(
            *(type, id, now),
            id=id,
            job=monitor.job,
            timestamp=now,
            labels={monitors.LABEL: monitor.name},
            data=data | ({"parent_id": about.id} if about else {}),
            source=run_events.SERVICE,
        )
        await note(ledger, await ledger.find_readable(id), event)


def read_state(record: Record) -> MonitorState:
    return json.decode(record.body, type=MonitorState)
