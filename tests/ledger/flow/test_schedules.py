import asyncio
from datetime import datetime

import pytest

from jobledger.host.running import Service
from jobledger.ledger.flow.schedule import Scheduler
from jobledger.model import roster
from tests.inprocess import all_pages, finish, start, submit
from tests.processes import eventually
from tests.stores import on_sqlite
from tests.worker.test_rollouts import until


@pytest.fixture
def new_scheduler(new_ledger, tmp_path):
    """A replica with one schedule, by default on the hour, that has made its first pass."""

    async def make(*options, cron="0 * * * *", task="task: echo", name="hourly"):
        path = tmp_path / "schedules.yaml"
        path.write_text(f"{name}: {{{', '.join([task, f'schedule: {{cron: {cron}}}', *options])}}}")
        scheduler = Scheduler(await new_ledger(schedules=path))
        await scheduler.run_pass()
        return scheduler

    return make


async def fired(api):
    """The ticks that got a run, oldest first."""
    runs = await all_pages(api, "/v1/runs", origin="schedule", limit=1000)
    return sorted(run["run_at"][8:16] for run in runs)


async def test_replicas_fire_a_tick_once_even_if_its_run_is_long_gone(
    new_scheduler, api, ledger, clock
):
    *racers, late = [await new_scheduler() for _ in range(3)]
    clock.advance(3599.999)
    await late.run_pass()
    assert await fired(api) == []
    clock.advance(0.001)

    await asyncio.gather(*(scheduler.run_pass() for scheduler in racers))

    [run] = await all_pages(api, "/v1/runs")
    assert (run["run_at"], run["labels"]) == ("2030-01-01T01:00:00Z", {"schedule": "hourly"})
    await finish(ledger, *await start(ledger))
    await api.delete(f"/v1/runs/{run['id']}")
    await late.run_pass()
    assert await fired(api) == []


@pytest.mark.parametrize(
    ("catch_up", "expected"),
    [("latest", ["01T03:00"]), ("skip", []), ("all", ["01T01:00", "01T02:00", "01T03:00"])],
)
async def test_catch_up_decides_after_an_outage(new_scheduler, api, clock, catch_up, expected):
    options = f"catch_up: {catch_up}", "overlap: allow"
    await new_scheduler(*options)
    clock.advance(3.5 * 3600)

    restarted = await new_scheduler(*options)

    assert await fired(api) == expected
    clock.advance(1801)
    await restarted.run_pass()
    assert await fired(api) == [*expected, "01T04:00"]


@on_sqlite
async def test_catching_up_on_all_is_capped_at_the_newest_hundred(new_scheduler, api, clock):
    scheduler = await new_scheduler("catch_up: all", "overlap: allow", cron="'* * * * *'")
    clock.advance(days=3650 + 2)

    await scheduler.run_pass()

    runs = await all_pages(api, "/v1/runs", limit=1000)
    assert len(runs) == 100
    assert min(run["run_at"] for run in runs) == "2039-12-31T22:21:00Z"


async def test_a_tick_is_skipped_while_the_last_run_is_unfinished(
    new_scheduler, api, ledger, clock
):
    scheduler = await new_scheduler()
    for hour in (1, 2, 3):
        clock.advance(3600)
        await scheduler.run_pass()
        if hour == 2:
            await finish(ledger, *await start(ledger))
            await scheduler.run_pass()

    assert await fired(api) == ["01T01:00", "01T03:00"]


@on_sqlite
async def test_missed_ticks_that_may_not_overlap_run_in_turn(new_scheduler, api, ledger, clock):
    scheduler = await new_scheduler("catch_up: all")
    clock.advance(3.5 * 3600)

    for _ in range(3):
        await scheduler.run_pass()
        [only] = await start(ledger)
        await finish(ledger, only)
        clock.advance(1)

    assert await fired(api) == ["01T01:00", "01T02:00", "01T03:00"]


@on_sqlite
async def test_a_tick_of_an_exclusive_job_that_is_busy_is_skipped(new_scheduler, api, clock):
    scheduler = await new_scheduler("overlap: allow", task="task: hold_exclusive, args: [x]")
    await submit(api, "hold_exclusive", {"folder": "x"})
    clock.advance(3600)

    await scheduler.run_pass()

    assert await fired(api) == []


@on_sqlite
async def test_two_timings_of_one_schedule_share_a_tick_during_a_rollout(new_scheduler, api, clock):
    old, new = await new_scheduler(), await new_scheduler(cron="0 1 * * *")
    clock.advance(3600)

    await old.run_pass()
    await new.run_pass()

    assert await fired(api) == ["01T01:00"]


@pytest.mark.parametrize(
    "meanwhile", [{"cron": "0 0 1 6 *"}, {"name": "another", "cron": "0 0 1 6 *"}]
)
async def test_a_schedule_that_comes_back_starts_from_now(new_scheduler, api, clock, meanwhile):
    options = "catch_up: all", "overlap: allow"
    await new_scheduler(*options)
    await new_scheduler(*options, **meanwhile)
    clock.advance(days=9)

    await new_scheduler(*options)

    assert await fired(api) == []
    clock.advance(2.5 * 3600)
    await new_scheduler(*options)
    assert await fired(api) == ["10T01:00", "10T02:00"]


@on_sqlite
async def test_the_only_schedule_starts_from_now_when_it_returns_to_the_file(
    new_scheduler, new_ledger, api, clock, tmp_path
):
    await new_scheduler()
    (tmp_path / "empty.yaml").write_text("# hourly: ...")
    ledger = await new_ledger(schedules=tmp_path / "empty.yaml", no_worker=True)
    service = Service(ledger, "serve")
    before = await ledger.record(roster.KEY)

    async def has_written_the_roster():
        return await ledger.record(roster.KEY) != before

    await service.start()
    try:
        await until(has_written_the_roster)
    finally:
        await service.stop()
    clock.advance(days=9)
    await new_scheduler()

    assert await fired(api) == []


@pytest.mark.slow
def test_two_services_fire_each_tick_once_and_show_the_last_and_the_next(launch):
    (launch.folder / "s.yaml").write_text("often: {task: echo, schedule: {interval: {seconds: 1}}}")
    service, _ = (launch.serve("--schedules", "s.yaml") for _ in range(2))
    first = len(service.get("/v1/runs")["items"])

    eventually(lambda: len(service.get("/v1/runs", state="succeeded")["items"]) > first + 1)

    [shown] = service.get("/v1/schedules")["items"]
    runs = service.get("/v1/runs")["items"]
    assert len({run["run_at"] for run in runs}) == len(runs)
    assert (shown["last_run_id"], shown["last_tick"]) in {(r["id"], r["run_at"]) for r in runs}
    assert datetime.fromisoformat(shown["next_tick"]) > datetime.fromisoformat(shown["last_tick"])
