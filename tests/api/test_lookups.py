"""What the lists of workers, queues and schedules tell an operator."""

import json

import pytest

from jobledger.ledger.core.workers import update_worker
from jobledger.ledger.flow.schedule import Scheduler
from jobledger.model.times import DAY
from jobledger.model.workers import WorkerStatus
from tests.inprocess import all_pages, api_of, finish, start, submit
from tests.stores import on_sqlite

pytestmark = on_sqlite


async def register(ledger, name, **fields):
    now = ledger.clock()
    worker = WorkerStatus(name, "jobledger", now, now, now + DAY, **fields)
    await update_worker(ledger, name, lambda _: worker)


async def test_workers_come_in_pages_with_totals_and_all_at_once_without_a_limit(api, ledger):
    for name in "bdf":
        await register(ledger, f"é {name}", queues=("Mail",))
    for name in "ace":
        await register(ledger, name, departure="stopped")

    whole = (await api.get("/v1/workers")).json()
    first = (await api.get("/v1/workers?limit=2&q=mail")).json()

    assert [it["name"][-1] for it in whole["items"]] == list("bdface")
    assert await all_pages(api, "/v1/workers", limit=2) == whole["items"]
    assert (first["items"], first["online"], first["offline"]) == (whole["items"][:2], 3, 3)
    assert len(await all_pages(api, "/v1/workers", limit=2, q="mail")) == 3
    assert (await api.get("/v1/workers?cursor=x")).json()["code"] == "invalid_cursor"


async def test_a_queue_with_waiting_runs_is_unserved_once_its_only_worker_drains(api, ledger):
    async def unserved():
        queues = (await api.get("/v1/queues")).json()["items"]
        return [it["name"] for it in queues if it["unserved"]]

    await submit(api)
    await register(ledger, "w", queues=("default",))
    assert await unserved() == []

    await register(ledger, "w", queues=("default",), draining=True)

    assert await unserved() == ["default"]


@pytest.fixture
def scheduled(new_ledger, tmp_path):
    async def make(schedule, **options):
        entry = {"task": "add", "kwargs": {"a": 1}, "schedule": schedule, **options}
        (path := tmp_path / "schedules.yaml").write_text(json.dumps({"often": entry}))
        ledger = await new_ledger(schedules=path)
        scheduler = Scheduler(ledger)

        async def after(**time):
            ledger.clock.advance(**time)
            await scheduler.run_pass()
            return (await api_of(ledger).get("/v1/schedules")).json()["items"][0]

        await after()
        return ledger, after

    return make


async def test_a_schedule_counts_each_tick_that_got_no_run_and_says_why(scheduled):
    ledger, after = await scheduled({"cron": "*/10 * * * *"})
    assert (await after(seconds=600))["skipped"] is None

    assert (await after(seconds=600))["skipped"] == {
        "count": 1,
        "at_least": False,
        "last_tick": "2030-01-01T00:20:00Z",
        "reason": "overlap",
    }
    await finish(ledger, *await start(ledger))
    late = await after(seconds=3 * 600 + 90)

    assert late["last_tick"] == "2030-01-01T00:50:00Z"
    assert list(late["skipped"].values()) == [3, False, "2030-01-01T00:40:00Z", "missed"]
    assert (await after(days=365))["skipped"]["at_least"]


async def test_ticks_that_wait_to_be_caught_up_are_not_skipped(scheduled):
    _, after = await scheduled({"interval": {"minutes": 10}}, catch_up="all")

    seen = await after(seconds=102 * 600 + 90)

    assert (seen["pending_ticks"], seen["skipped"]["count"]) == (99, 2)


@pytest.mark.parametrize(
    ("cron", "days_match"),
    [
        ("0 0 1 * *", None),
        ("0 0 1 * 1", "either"),
        ("0 0 */2 * 1", "both"),
        ({"minute": 0, "hour": 0, "day_of_month": 1, "day_of_week": 1}, "both"),
    ],
)
async def test_a_schedule_says_how_its_two_day_fields_combine(scheduled, cron, days_match):
    _, after = await scheduled({"cron": cron})

    assert (await after())["days_match"] == days_match
