"""Trends and error groups count every finished run once, whatever becomes of it."""

import asyncio
import contextlib
import itertools
import math
import random

import pytest
from msgspec import Raw
from msgspec.structs import replace

from jobledger.ledger.history.locations import Address
from jobledger.ledger.history.migrate import migrate
from jobledger.ledger.insight import counting, doctor
from jobledger.ledger.insight.counting import Counter, count_runs
from jobledger.ledger.insight.trends import error_groups, trend
from jobledger.ledger.reported.ingest import ingest_celery
from jobledger.ledger.runs.delete import delete
from jobledger.ledger.upkeep import upgrade as upgrading
from jobledger.ledger.upkeep.prune import prune
from jobledger.model import effects, lifecycle
from jobledger.model.changes import Change, RecordWrite
from jobledger.model.errors import Invalid, StoreUnavailable
from jobledger.model.indexes import Span
from jobledger.model.lifecycle import Outcome
from jobledger.model.run import Claim, Error, Policy, Run
from jobledger.model.times import DAY, SECOND
from jobledger.model.trends.sketch import Sketch
from tests.callers import ANN
from tests.inprocess import Clock
from tests.stores import on_sqlite

START = Clock().now
SPANS = {"minute": 4000 * SECOND, "hour": 4000 * SECOND, "day": 3 * DAY}
_ids = itertools.count()


async def begun(ledger, job="add", seconds=2, days=None):
    """A running run that waited for one second, and started `seconds` ago."""
    at = ledger.clock() - seconds * SECOND
    draft = Run(f"r{next(_ids)}", job, "api", at - SECOND, policy=Policy(retention_days=days))
    return await ledger.write(None, lifecycle.start(lifecycle.enqueue(draft), Claim("w", at, at)))


def settled(run, now, error=None):
    outcome = Outcome("error", error=Error("E", error)) if error else Outcome("succeeded")
    return lifecycle.settle(run, outcome, now, "w", 0)


async def ended(ledger, error=None, **options):
    run = await begun(ledger, **options)
    return await ledger.write(run, settled(run, ledger.clock(), error))


async def report(ledger, clock, task, kind, ago=0, **fields):
    event = {"type": f"task-{kind}", "uuid": task, "timestamp": clock() / SECOND - ago}
    assert (await ingest_celery(ledger, [event | fields])).accepted == 1


async def totals(ledger, clock=None, job=None, step="day"):
    """Succeeded and failed. With a clock, it first counts."""
    if clock:
        clock.advance(2)
        await count_runs(ledger)
    # On Azure each period is a request.
    points = (await trend(ledger, ANN, job, ledger.clock() - SPANS[step], None, step)).items
    return sum(it.succeeded for it in points), sum(it.failed for it in points)


async def groups(ledger, since=START - DAY, **query):
    found = await error_groups(ledger, ANN, since=since, **query)
    return [(it.job, it.message, it.count) for it in found.items]


async def leftovers(ledger):
    kinds = "ending", "deletion", "receipt"
    return [it for kind in kinds for it in await ledger.store.scan_records(kind, Span(10))]


async def test_runs_are_summed_by_job_step_and_cause_and_outlive_themselves(ledger, clock):
    first = await ended(ledger, "user 17 not found", seconds=10)
    await ended(ledger, "disk full", job="other")
    clock.advance(3600)
    last = await ended(ledger, "user 99 not found")
    await ended(ledger, seconds=4)
    assert await leftovers(ledger) == []

    for step in ("minute", "hour", "day"):
        assert await totals(ledger, clock, step=step) == (1, 3)
    assert await totals(ledger, job="add") == (1, 2)
    clock.advance(days=1)
    await count_runs(ledger)
    assert (await prune(ledger, run_days=0.5)).deleted.runs == 4

    [day] = (await trend(ledger, ANN, "add", step="day")).items
    assert (day.seconds.p50, day.seconds.max) == (pytest.approx(4, rel=0.02), 10)
    assert day.wait_seconds.p95 == pytest.approx(1, rel=0.02)
    users, _ = (await error_groups(ledger, ANN, since=START)).items
    assert (users.id, users.run_id, users.count) == (first.error_group, last.id, 2)
    assert (users.last_at - users.first_at).total_seconds() == 3600
    assert await groups(ledger, since=first.finished_at + 60 * SECOND) == [
        ("add", "user 99 not found", 1)
    ]
    assert await groups(ledger, until=first.finished_at, job="other") == [("other", "disk full", 1)]
    assert await leftovers(ledger) == []


async def test_late_deleted_and_expired_runs_count_once(ledger, clock):
    before = await ended(ledger)
    await delete(ledger, before.id, ANN)
    after, slow, slower, stale = await ended(ledger), *[await begun(ledger) for _ in range(3)]
    under_way = [settled(it, clock()) for it in (slow, slower, stale)]
    await ended(ledger, "short-lived", days=1e-9)
    assert await totals(ledger, clock) == (2, 1)

    await delete(ledger, after.id, ANN)
    # Two writes that were sent in time and land behind the sweep, and one that is sent late.
    landing = list(map(effects.change, (slow, slower), under_way))
    assert all(await ledger.store.commit(landing, clock()))
    await delete(ledger, slower.id, ANN)
    await ledger.write(stale, under_way[2])
    assert await totals(ledger, clock) == (3, 1)

    await ended(ledger, days=1)
    clock.advance(days=2)
    await prune(ledger)
    clock.advance(600)
    assert (await totals(ledger, clock), await leftovers(ledger)) == ((6, 1), [])


@on_sqlite
async def test_run_whose_body_expired_unread_is_counted_from_its_entry(ledger, clock, monkeypatch):
    await ended(ledger, "boom", days=1)
    clock.advance(days=2)
    read = ledger.store.get_runs
    # As in Redis, where the server itself drops the body.
    monkeypatch.setattr(ledger.store, "get_runs", lambda ids, _: read(ids, clock()))
    assert await totals(ledger, clock) == (0, 1)
    assert [it.id for it in (await error_groups(ledger, ANN, since=0)).items] == ["(other)"]


async def test_corrected_report_moves_its_count(ledger, clock):
    await report(ledger, clock, "t", "failed", ago=100, exception="KeyError('a')")
    assert await totals(ledger, clock, "(unknown)") == (0, 1)

    await report(ledger, clock, "t", "received", ago=1100, name="sync")
    await report(ledger, clock, "t", "started", ago=1000)
    assert await totals(ledger, clock, "(unknown)") == (0, 0)
    assert await groups(ledger) == [("sync", "a", 1)]

    await report(ledger, clock, "t", "succeeded", ago=80)
    await delete(ledger, "t", ANN)
    assert (await totals(ledger, clock), await groups(ledger)) == ((1, 0), [])
    [point] = (await trend(ledger, ANN, "sync", START - 300 * SECOND)).items
    assert point.seconds.max == pytest.approx(922, rel=0.02)


async def test_replicas_that_race_and_die_count_exactly(new_ledger, clock, monkeypatch, address):
    monkeypatch.setattr(counting, "BATCH", 3)
    ledger, other, chance = await new_ledger(), await new_ledger(), random.Random(1)

    def dying(commit):
        async def call(change):
            landed = chance.random() > 0.03 and await commit(change)
            if not landed or chance.random() < 0.03:
                raise StoreUnavailable("killed before or after a write")
            return landed

        return call

    async def count(replica):
        with contextlib.suppress(StoreUnavailable):
            await count_runs(replica)

    other.commit = dying(other.commit)
    rounds = 1 if address.kind == "azure" else 3
    for round in range(rounds):
        runs = await asyncio.gather(*(ended(ledger, job=f"j{n % 2}") for n in range(8)))
        for _ in range(4):
            clock.advance(0.001)
            await ended(ledger, "boom")
        await report(ledger, clock, f"t{round}", "succeeded")
        clock.advance(2)
        await count(other)
        deleting = (delete(ledger, it.id, ANN) for it in runs[:4])
        await asyncio.gather(count(other), count(ledger), *deleting)
    clock.advance(600)
    await count_runs(ledger)
    await prune(ledger)

    assert await totals(ledger) == await totals(ledger, step="hour") == (9 * rounds, 4 * rounds)
    assert (await groups(ledger), await leftovers(ledger)) == ([("add", "boom", 4 * rounds)], [])


@on_sqlite
async def test_jobs_and_groups_beyond_their_limits_are_other(new_ledger, clock):
    ledger = await new_ledger(trend_jobs=1, error_groups=1)
    for job, error in (("x", "a"), ("x", "b"), ("y", "c"), ("z", "d"), ("add", None), ("x", "a")):
        await ended(ledger, error, job=job)
        await totals(ledger, clock)

    found = [await totals(ledger, job=it) for it in ("x", "y", "(other)", "add", None)]
    assert found == [(0, 3), (0, 0), (0, 2), (1, 0), (1, 5)]
    items = (await error_groups(ledger, ANN)).items
    assert {(it.job, it.id == "(other)", it.count) for it in items} == {
        ("x", False, 2),
        ("x", True, 1),
        ("(other)", True, 2),
    }


@on_sqlite
async def test_prune_removes_each_step_after_its_window(ledger, clock):
    await ended(ledger, "boom")
    for days, kept in ((1, 3), (2, 2), (90, 1), (730, 0)):
        clock.advance(days=days)
        await count_runs(ledger)
        await prune(ledger)
        steps = [await ledger.store.scan_records(it, Span(9)) for it in ("day", "hour", "minute")]
        assert list(map(bool, steps)) == [n < kept for n in range(3)]
        assert len(await groups(ledger, since=clock() - 900 * DAY)) == bool(kept)
    await report(ledger, clock, "too old", "failed", ago=800 * 86_400)
    await count_runs(ledger)
    assert (await prune(ledger)).deleted.trends == 0


@on_sqlite
@pytest.mark.usefixtures("format_1")
async def test_upgrade_counts_old_runs_and_migrate_carries_on(
    ledger, new_ledger, address, new_address, clock, monkeypatch
):
    monkeypatch.setattr(upgrading, "SETTLE_SECONDS", 0)
    old = await ended(ledger, "boom")
    await ended(ledger)
    await report(ledger, clock, "t", "succeeded")
    assert (old.error_group, await leftovers(ledger)) == (None, [])

    await upgrading.upgrade(ledger, old_stopped=True)
    assert await totals(ledger, clock) == (2, 1)
    assert (await ledger.get(old.id)).error_group == (await error_groups(ledger, ANN)).items[0].id

    await ended(ledger)
    await report(ledger, clock, "u", "succeeded")
    target = new_address("sqlite")
    await migrate(*(Address(it.url, it.prefix) for it in (address, target)), clock)
    moved = await new_ledger(store=target.url, store_prefix=target.prefix)
    clock.advance(600)
    assert await totals(moved, clock) == (4, 1)


@on_sqlite
async def test_counting_waits_while_workers_are_busy_but_not_for_ever(ledger, clock, monkeypatch):
    monkeypatch.setattr(counting, "BUSY_RUNS", 1)
    counter, seen = Counter(ledger), []
    for _ in range(3):
        clock.advance(25)
        await ended(ledger)
        await counter.run_pass()
        lag = ledger.metrics.registry.get_sample_value("jobledger_trend_lag_seconds")
        seen.append(((await totals(ledger))[0], lag))
    assert seen == [(0, 25), (0, 50), (2, 0)]


@on_sqlite
async def test_counting_waits_while_a_backlog_of_events_is_stored(ledger, clock, monkeypatch):
    monkeypatch.setattr(counting, "BUSY_RUNS", 1)
    counter, seen = Counter(ledger), []
    await report(ledger, clock, "t1", "succeeded", ago=60)
    for _ in range(2):
        await counter.run_pass()
        seen.append((await totals(ledger))[0])
        clock.advance(2)
    assert seen == [0, 1]


@on_sqlite
async def test_doctor_warns_of_uncounted_runs_and_takes_no_rollup_for_a_guard(
    ledger, clock, monkeypatch
):
    async def warnings():
        return [it.code for it in (await doctor.check_up(ledger)).warnings]

    monkeypatch.setattr(doctor, "MANY_RECORDS", 3)
    await ended(ledger)
    clock.advance(700)
    assert await warnings() == ["trends_behind"]
    await count_runs(ledger)
    assert await warnings() == []


@on_sqlite
async def test_doctor_projects_the_growth_of_guards_and_not_of_rollups(ledger, clock):
    await ledger.write(None, lifecycle.enqueue(Run("g", "add", "api", clock(), once="key")))
    await ended(ledger)
    await totals(ledger, clock)
    clock.advance(days=1)

    records = (await doctor.check_up(ledger)).kinds[-1]

    assert records.usage.rows > 5
    assert records.rows_per_day == pytest.approx(1, rel=0.01)
    assert records.projected_rows == records.usage.rows + 365


@on_sqlite
async def test_errors_up_to_now_read_one_rollup_a_day_while_the_clock_moves(ledger, monkeypatch):
    midnight, asked, read = START - START % DAY, [], ledger.store.get_records
    monkeypatch.setattr(ledger, "clock", itertools.count(midnight + DAY - 90 * SECOND).__next__)
    monkeypatch.setattr(ledger.store, "get_records", lambda keys: asked.extend(keys) or read(keys))

    await error_groups(ledger, ANN, since=midnight - DAY)

    assert [key.kind for key in asked] == ["day", "day"]


@on_sqlite
async def test_errors_of_too_many_periods_are_refused(new_ledger):
    with pytest.raises(Invalid, match="5000 periods"):
        await error_groups(await new_ledger(trend_hour_days=0), ANN, since=0)


@on_sqlite
async def test_damaged_rollup_stops_no_other(ledger, clock):
    await ended(ledger)
    await totals(ledger, clock)
    for record in await ledger.store.scan_records("hour", Span(9)):
        damaged = replace(record, revision=9, body=Raw(b'{"states":1}'))
        assert await ledger.commit(Change(records=(RecordWrite(record, damaged),)))
    await ended(ledger)
    assert await totals(ledger, clock) == (2, 0)
    assert {it.kind for it in ledger.set_aside.found} == {"hour"}


def test_merged_percentiles_are_within_two_percent():
    chance, merged, values = random.Random(1), Sketch(), []
    for scale in (3, 12, 20):
        part = Sketch()
        for value in [0, *(round(chance.lognormvariate(scale, 1)) for _ in range(333))]:
            part.add(value, 1)
            values.append(value)
        merged.merge(part)
    merged.add(10**13, 1)
    merged.add(10**13, -1)
    shares = [n / 100 for n in range(1, 101)]
    exact = [sorted(values)[math.ceil(it * len(values)) - 1] for it in shares]
    assert merged.percentiles(*shares) == pytest.approx(exact, rel=0.02)
