"""Fires schedules. A tick's run and the schedule's new position are one conditional write."""

import asyncio
import logging
from dataclasses import dataclass
from datetime import datetime

from msgspec import Raw, json
from msgspec.structs import replace

from jobledger.config import schedules
from jobledger.config.celery_tasks import TaskCall
from jobledger.config.tokens import Caller
from jobledger.ledger.core import drafts, views
from jobledger.ledger.core.conflicts import Conflicts
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.runs.submit import draft
from jobledger.model import lifecycle, roster, text
from jobledger.model.changes import Change, Record, RecordKey, RecordWrite
from jobledger.model.guards import lock_key
from jobledger.model.ids import derived_id
from jobledger.model.reported.celery_sends import to_send
from jobledger.model.schedule_state import ScheduleState, Skipped
from jobledger.model.ticks import newest_ticks
from jobledger.model.times import MAX_TIME, SECOND
from jobledger.model.unreadable import Unreadable

log = logging.getLogger("jobledger.schedules")

# A tick that nobody fired within this time was missed, and `catch_up` decides.
ON_TIME = 60 * SECOND
MOST_CAUGHT_UP = 100
_MOST_COUNTED = 1000
_ROSTER_INTERVAL = 3600 * SECOND
_REPAIR_INTERVAL = 60 * SECOND


@dataclass(slots=True)
class SkippedTicks(views.View):
    """The ticks that got no run, since the schedule has had its present timing."""

    count: int
    at_least: bool
    """Whether there were more: a gap's ticks are counted only up to about 1,000."""
    last_tick: datetime
    reason: str
    """Why the last one got none: overlap, missed or paused. More may be added."""


@dataclass(slots=True)
class Schedule(views.View):
    """A schedule, with its last and its next tick."""

    name: str
    job: str
    params: views.Json
    schedule: str
    timezone: str
    catch_up: schedules.CatchUp
    overlap: schedules.Overlap
    last_tick: datetime | None
    """The latest tick that got a run."""
    last_run_id: str | None
    next_tick: datetime | None
    days_match: str | None
    """If a cron restricts both day fields, whether a day must match `both` or `either`."""
    pending_ticks: int
    """How many missed ticks are still to get their run."""
    skipped: SkippedTicks | None
    """Null if none was, and in a store of format 1."""
    can_pause: bool
    """Whether this caller has the right to pause and resume it."""


class Scheduler:
    """Submits a run for each tick that is due. Any number of replicas may run one."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # Until then a schedule costs the store nothing.
        self._look_at = {schedule.name: 0 for schedule in ledger.deployment.schedules}
        self._by_id = {_key(schedule).id: schedule for schedule in ledger.deployment.schedules}
        self._started = False
        self._enter_roster_at = 0

    async def run_pass(self) -> None:
        now = self._ledger.clock()
        if now >= self._enter_roster_at:
            await self._enter_roster(now)
        due = [it for it in self._ledger.deployment.schedules if self._look_at[it.name] <= now]
        outcomes = await asyncio.gather(*map(self._look, due), return_exceptions=True)
        if failure := next(filter(None, outcomes), None):
            raise failure

    def pause(self) -> float:
        """The seconds until the next pass: at most one, since the clock can jump."""
        look_at = min(self._look_at.values(), default=MAX_TIME)
        return max(0, min(look_at - self._ledger.clock(), SECOND)) / SECOND

    async def _enter_roster(self, now: int) -> None:
        before = await self._ledger.record(roster.KEY)
        if not self._started:
            returning = roster.was_left_out(before, self._by_id)
            await asyncio.gather(*(self._start_afresh(self._by_id[id], now) for id in returning))
            self._started = True
        if await self._ledger.commit(Change(records=(roster.enter(before, self._by_id, now),))):
            self._enter_roster_at = now + _ROSTER_INTERVAL

    async def _start_afresh(self, schedule: schedules.Schedule, now: int) -> None:
        """Drops the ticks of the time in which the schedule was removed, or had another timing."""
        if (before := await _position(self._ledger, schedule)) is not None:
            old = _read(before)
            new = replace(old, seen_until=max(now, old.seen_until), pending_ticks=())
            # It fails only if another replica has just moved the position, which does as well.
            await self._ledger.commit(_moved(schedule, before, new))

    async def _look(self, schedule: schedules.Schedule) -> None:
        ledger, conflicts = self._ledger, Conflicts()
        try:
            record = await ledger.record(_key(schedule))
            while (look_at := await self._advance(schedule, record)) is None:
                stale, record = record, await ledger.record(_key(schedule))
                if record == stale:
                    await conflicts.retry(f'the schedule "{schedule.name}"')
        except Unreadable:
            # Without its position, its last run or its lock, it cannot tell whether it may fire.
            look_at = ledger.clock() + _REPAIR_INTERVAL
        self._look_at[schedule.name] = look_at

    async def _advance(self, schedule: schedules.Schedule, before: Record | None) -> int | None:
        """Makes one write and gives None, or says when there will be more to do."""
        ledger, now = self._ledger, self._ledger.clock()
        if before is None:
            await ledger.commit(_moved(schedule, None, ScheduleState(schedule.name, now)))
            return None
        old = _read(before)
        most = MOST_CAUGHT_UP if schedule.catch_up == "all" else 1
        ticks = newest_ticks(schedule.timing, old.seen_until, now, most)
        if not ticks and not old.pending_ticks:
            return next(schedule.timing.after(old.seen_until), MAX_TIME)
        await ledger.pauses.catch_up()
        paused = ledger.pauses.of("schedule", schedule.name) is not None
        if paused and schedule.catch_up != "skip":
            # Its position stays, so that these ticks count as missed once it is resumed.
            return now + SECOND
        busy = paused or await self._is_busy(schedule, old)
        if not ticks and busy:
            return now + SECOND
        pending = (*old.pending_ticks, *_to_fire(schedule, ticks, now, busy))[-MOST_CAUGHT_UP:]
        new = replace(old, seen_until=max(now, old.seen_until), pending_ticks=pending)
        if ticks and ledger.format > 1:
            new = replace(new, skipped=_skipped(schedule, old, ticks, pending, now, paused))
        if busy or not pending:
            if await ledger.commit(_moved(schedule, before, new)) and pending == old.pending_ticks:
                cause = "a run is still unfinished" if busy else "it was missed"
                cause = "it is paused" if paused else cause
                log.info('schedule "%s" skips a tick: %s', schedule.name, cause)
        else:
            await self._fire(schedule, before, new)
        return None

    async def _is_busy(self, schedule: schedules.Schedule, state: ScheduleState) -> bool:
        job = schedule.job
        if not isinstance(job, TaskCall) and job.options.exclusive:
            return await self._ledger.record(lock_key(job.name)) is not None
        if schedule.overlap == "allow" or state.last_run_id is None:
            return False
        last = await self._ledger.find(state.last_run_id)
        return last is not None and not last.finished

    async def _fire(self, schedule: schedules.Schedule, before: Record, new: ScheduleState) -> None:
        ledger, tick = self._ledger, new.pending_ticks[0]
        id = derived_id("schedule", schedule.name, str(tick))
        moved = _moved(
            schedule,
            before,
            replace(new, pending_ticks=new.pending_ticks[1:], last_tick=tick, last_run_id=id),
        )
        job, by, labels = schedule.job, f"schedule:{schedule.name}", {"schedule": schedule.name}
        if isinstance(job, TaskCall):
            now = ledger.clock()
            run = drafts.draft_task(
                ledger.settings, job.message(now), by, now, id=id, labels=labels
            )
            also = moved + to_send(run)
        else:
            run = draft(
                ledger, job, schedule.params, "schedule", by, id=id, run_at=tick, labels=labels
            )
            run, also = lifecycle.enqueue(run), moved
        if await ledger.write(None, run, also=also):
            return
        # During a rollout, a replica with another timing for this name may have had the tick.
        if await ledger.find(id) or await ledger.store.purge([id], ledger.clock()):
            await ledger.commit(moved)


async def list_schedules(ledger: Ledger, caller: Caller) -> list[Schedule]:
    """Lists the schedules of the jobs that the caller may read, with their last and next ticks."""
    visible = [it for it in ledger.deployment.schedules if caller.may("read", it.job.name)]
    return await asyncio.gather(*(_view(ledger, caller, it) for it in visible))


async def _view(ledger: Ledger, caller: Caller, it: schedules.Schedule) -> Schedule:
    record = await _position(ledger, it)
    state = _read(record) if record else ScheduleState(it.name, 0)
    return Schedule(
        it.name,
        it.job.name,
        it.params.shown,
        str(it.timing),
        it.timezone,
        it.catch_up,
        it.overlap,
        views.moment(state.last_tick),
        state.last_run_id,
        views.moment(next(it.timing.after(ledger.clock()), None)),
        it.timing.days_match,
        len(state.pending_ticks),
        SkippedTicks(skip.count, skip.at_least, views.moment(skip.last_tick), skip.reason)
        if (skip := state.skipped)
        else None,
        can_pause=caller.may("admin", it.job.name),
    )


async def _position(ledger: Ledger, schedule: schedules.Schedule) -> Record | None:
    """None also if it is unreadable, for callers that then leave it alone."""
    try:
        return await ledger.record(_key(schedule))
    except Unreadable:
        return None


def _to_fire(schedule: schedules.Schedule, ticks: list[int], now: int, busy: bool) -> list[int]:
    missed = [tick for tick in ticks if now - tick > ON_TIME]
    if busy:
        return missed if schedule.catch_up == "all" else []
    return ticks[len(missed) :] if schedule.catch_up == "skip" else ticks


def _skipped(
    schedule: schedules.Schedule,
    old: ScheduleState,
    ticks: list[int],
    pending: tuple[int, ...],
    now: int,
    paused: bool,
) -> Skipped | None:
    """Adds to the schedule's count the ticks that have become due and are not `pending`."""
    earlier = newest_ticks(schedule.timing, old.seen_until, ticks[0] - 1, _MOST_COUNTED)
    if not (dropped := {*old.pending_ticks, *earlier, *ticks} - {*pending}):
        return old.skipped
    last, so_far = max(dropped), old.skipped or Skipped(0, 0, "")
    # A tick that is on time, and has no later one to give way to, is dropped only for an overlap.
    overlaps = last == ticks[-1] and now - last <= ON_TIME
    reason = "paused" if paused else "overlap" if overlaps else "missed"
    at_least = so_far.at_least or len(earlier) == _MOST_COUNTED
    return Skipped(so_far.count + len(dropped), last, reason, at_least)


def _key(schedule: schedules.Schedule) -> RecordKey:
    """A changed timing starts afresh, so that it catches up on no tick from before the change."""
    return RecordKey(
        "schedule", text.digest(schedule.name, str(schedule.timing), schedule.timezone)
    )


def _read(record: Record) -> ScheduleState:
    return json.decode(record.body, type=ScheduleState)


def _moved(schedule: schedules.Schedule, before: Record | None, state: ScheduleState) -> Change:
    revision = before.revision + 1 if before else 1
    after = Record(*_key(schedule), state.seen_until, revision, Raw(json.encode(state)))
    return Change(records=(RecordWrite(before, after),))
