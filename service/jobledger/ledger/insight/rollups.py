"""Reads rollups, and adds a batch of endings to them. Adding one twice does no harm."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import TypeVar

from msgspec import json

from jobledger.ledger.core.conflicts import Conflicts
from jobledger.ledger.core.ledger import Ledger
from jobledger.model.changes import Change, Record
from jobledger.model.limits import BATCH_ITEMS
from jobledger.model.times import days_later
from jobledger.model.trends.endings import Ending
from jobledger.model.trends.rollups import (
    OTHER,
    STEPS,
    Entry,
    Place,
    Rollup,
    Step,
    Totals,
    failures_by_place,
    floor,
    outcomes_by_place,
    rollup_write,
)
from jobledger.model.unreadable import DECODE_ERRORS

T = TypeVar("T", bound=Totals)

# Requests and lease renewals queue behind these commits.
_WRITES_AT_ONCE = 100


def oldest_kept(ledger: Ledger, now: int | None = None) -> dict[Step, int]:
    """For each step, the start of the oldest period that is kept."""
    it, now = ledger.settings, now or ledger.clock()
    windows = it.trend_minute_days, it.trend_hour_days, it.trend_day_days
    return {
        step: floor(days_later(now, -days), step) if days else 0
        for step, days in zip(STEPS, windows, strict=True)
    }


async def read(ledger: Ledger, places: Sequence[Place], shape: type[T]) -> list[tuple[Place, T]]:
    """Those of the rollups that exist and can be read."""
    found = []
    for first in range(0, len(places), BATCH_ITEMS):
        some = places[first : first + BATCH_ITEMS]
        records = await ledger.store.get_records([place.key for place in some])
        for place, record in zip(some, records, strict=True):
            if record and (rollup := _decoded(ledger, record, shape)):
                found.append((place, rollup))
    return found


async def entries_for(ledger: Ledger, endings: Sequence[tuple[Ending, int]]) -> tuple[Entry, ...]:
    """Decides which jobs have rollups of their own: each day's first, and all configured ones."""
    days: dict[int, dict[str, None]] = {}
    for ending, _ in endings:
        days.setdefault(floor(ending.time, "day"), {})[ending.job] = None
    oldest = floor(min(oldest_kept(ledger).values()), "day")
    days = {day: jobs for day, jobs in days.items() if day >= oldest}
    listed: dict[int, Collection[str]] = {}

    def admit(day: int, rollup: Rollup) -> bool:
        jobs = listed[day] = dict.fromkeys(rollup.jobs)
        for job in days[day]:
            if len(jobs) < ledger.settings.trend_jobs or job in ledger.deployment.catalog.jobs:
                jobs[job] = None
        had, rollup.jobs = len(rollup.jobs), list(jobs)
        return len(jobs) > had

    await _update_all(ledger, ((Place("day", it, "jobs"), partial(admit, it)) for it in days))
    return tuple(
        Entry(it, count, it.job if it.job in listed.get(floor(it.time, "day"), ()) else OTHER)
        for it, count in endings
    )


async def add(ledger: Ledger, batch: int, entries: Sequence[Entry]) -> None:
    """Adds the entries to each rollup that lacks this batch."""
    outcomes, failures = outcomes_by_place(entries), failures_by_place(entries)

    def add_to(place: Place, rollup: Rollup) -> bool:
        if rollup.batch >= batch:
            return False
        rollup.batch = batch
        if place in outcomes:
            rollup.merge(outcomes[place])
            rollup.update_spreads()
        for entry, failure in failures.get(place, ()):
            rollup.add_failure(entry, failure, ledger.settings.error_groups)
        return True

    oldest = oldest_kept(ledger)
    places = (it for it in (*outcomes, *failures) if it.start >= oldest[it.step])
    await _update_all(ledger, ((it, partial(add_to, it)) for it in places))


async def _update_all(
    ledger: Ledger, edits: Iterable[tuple[Place, Callable[[Rollup], bool]]]
) -> None:
    """An edit changes a rollup in place, and says whether it did. An unreadable one is left."""
    waiting, conflicts = list(edits), Conflicts()
    while waiting:
        some, waiting = waiting[:_WRITES_AT_ONCE], waiting[_WRITES_AT_ONCE:]
        records = await ledger.store.get_records([place.key for place, _ in some])
        writes = {
            (place, edit): rollup_write(place, record, rollup)
            for (place, edit), record in zip(some, records, strict=True)
            if (rollup := _decoded(ledger, record, Rollup) if record else Rollup()) and edit(rollup)
        }
        landed = await asyncio.gather(*(ledger.commit(Change((), (it,))) for it in writes.values()))
        if lost := [edit for edit, won in zip(writes, landed, strict=True) if not won]:
            await conflicts.retry("a trend's rollup")
            waiting += lost


def _decoded(ledger: Ledger, record: Record, shape: type[T]) -> T | None:
    try:
        return json.decode(record.body, type=shape)
    except DECODE_ERRORS:
        ledger.set_aside.check_record(record)
        return None
