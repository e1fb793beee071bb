"""The Manifest, Schedules and Workers pages of one service that has a past, and many of each."""

import asyncio
import contextlib
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from jobledger.config import deployment
from jobledger.config.settings import Settings
from jobledger.ledger.core.ledger import open_ledger
from jobledger.ledger.flow.schedule import Scheduler
from jobledger.model.changes import Change, RecordWrite
from jobledger.model.workers import WorkerStatus, worker_record
from tests.console.conftest import proxied
from tests.inprocess import JOBS, Clock, api_of, finish, start
from tests.processes import Launcher, cli, eventually
from tests.stores import Address

pytestmark = [pytest.mark.servers, pytest.mark.slow]

RULES = [{"name": name, "on": "run.failed", "job": "pid"} for name in ("page", "mail")]


def configure(folder, value, many):
    def schedule(when, a=0):
        return {"task": "add", "kwargs": {"a": a}, "schedule": when}

    monday_the_first = {"minute": 0, "hour": 0, "day_of_month": 1, "day_of_week": 1}
    schedules = {
        "weekly": schedule({"interval": {"weeks": 1}}, a=71),
        "either": schedule({"cron": "0 0 1 * 1"}, a=72),
        "both": schedule({"cron": monday_the_first}),
    }
    entries = [{"id": f"fix-{n}", "job": "add", "params": {"a": value}} for n in range(many)]
    files = {"manifest": folder / "manifest.json", "schedules": folder / "schedules.yaml"}
    files["manifest"].write_text(json.dumps(entries))
    files["schedules"].write_text(json.dumps(schedules))
    return files


async def leave_a_past(address, folder, many):
    """In 2020 an entry ran with other values, schedules began, and workers came and went."""
    clock = Clock()
    clock.advance(days=-3653)
    store = {"store": address.url, "store_prefix": address.prefix}
    settings = Settings(config=os.devnull, jobs=[JOBS], **store, **configure(folder, 1, 1))
    async with open_ledger(deployment.load(settings), clock) as ledger:
        (await api_of(ledger).post("/v1/manifest/fix-0/run")).raise_for_status()
        await finish(ledger, *await start(ledger))
        await Scheduler(ledger).run_pass()
        now = clock()
        gone = [
            WorkerStatus(f"w{n:05}", "jobledger", now, now, now, "stopped") for n in range(many)
        ]
        changes = [Change(records=(RecordWrite(None, worker_record(it, None)),)) for it in gone]
        await ledger.store.commit(changes, now)


@contextlib.contextmanager
def service_with_a_past(folder, many):
    address = Address("sqlite", f"sqlite:///{folder}/past.db")
    # Playwright has this thread's event loop.
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, leave_a_past(address, folder, many)).result()
    with contextlib.closing(Launcher(address, folder)) as launcher:
        files = configure(folder, 2, many)
        yield launcher.serve(
            **files, automations=RULES, queue="default", heartbeat_retention_days=0
        )


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with service_with_a_past(tmp_path_factory.mktemp("past"), many=120) as service:
        yield service


@pytest.fixture
def console(page, service):
    with proxied(page, service) as console:
        yield console


def test_an_edited_entry_says_that_its_values_have_not_run(console):
    entries = console.card("Manifest").locator("tbody tr")
    console.open("manifest")

    expect(entries).to_have_count(50)
    expect(entries.first).to_contain_text("a=2Changed since it ran")
    expect(entries.nth(1)).not_to_contain_text("Changed")
    console.field("Filter entries").fill("fix-119")
    expect(entries).to_have_count(1)


def test_a_schedule_reads_whole_on_a_phone_and_each_link_lists_its_own_runs(console):
    console.page.set_viewport_size({"width": 375, "height": 700})
    console.service.run("fail", message="fires both rules")
    eventually(lambda: len(console.runs(origin="schedule")) >= 3, "the missed ticks")
    console.open("schedules")
    weekly = console.card("Schedules").locator("tbody tr").first

    expect(weekly).to_contain_text("a=71")
    seen = weekly.inner_text()
    assert re.search(r"a=71.*every 7 d.* ago.*Skipped \d+ ticks.*missed.*:30:00\s+in ", seen, re.S)
    expect(console.row("a=72")).to_contain_text("match either the day of the month or")
    expect(console.row("match both")).to_be_visible()
    assert console.page.evaluate("document.documentElement.scrollWidth") == 375
    table = cli("schedules", env={"JOBLEDGER_URL": console.service.url}).stdout
    assert re.search(r"both .*day fields: both.*\(missed\)", table)
    for name in ("weekly", "page"):
        console.open("schedules")
        console.link(name).press("Enter")
        expect(console.rows).to_have_count(1)


def test_workers_are_paged_and_filtered_and_a_queue_without_one_is_flagged(console):
    workers = console.card("Workers").locator("tbody tr")
    console.service.submit("report")
    console.open("workers")

    expect(console.main).to_contain_text("1 online, 120 offline.")
    expect(console.main).to_contain_text(
        "No worker takes the queue reports, which has 1 waiting run. "
        "Start one: jobledger worker --jobs MODULE --queue reports"
    )
    expect(workers).to_have_count(50)
    console.button("Next").press("Enter")
    expect(workers.first).to_contain_text("w00049")
    console.button("Previous").press("Enter")
    expect(workers.first).to_contain_text("online")
    console.field("Filter workers").press_sequentially("w0011")
    expect(workers).to_have_count(10)
    expect(console.field("Filter workers")).to_be_focused()


def test_a_workers_load_follows_its_queues_running_count(console, gate):
    console.open("workers")
    run_id = console.service.submit("hold", folder=gate.folder)

    expect(console.card("Workers").locator("tbody tr").first).to_contain_text("1 of ")
    running = console.card("Queues").locator("tbody tr").first.locator("[data-title=Running]")
    expect(running).to_have_text("1")
    console.service.http.post(f"/v1/runs/{run_id}/cancel")
