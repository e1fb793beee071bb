"""Priorities, limits and pauses, with real workers on each engine."""

import asyncio
import os
from itertools import pairwise
from pathlib import Path

import pytest

from jobledger.config import deployment
from jobledger.config.settings import Settings
from jobledger.ledger.core.ledger import open_ledger
from jobledger.ledger.flow.pauses import pause, resume
from jobledger.ledger.runs.submit import Request, submit
from jobledger.model.holds import hold_of
from tests.callers import ANN
from tests.processes import PATIENCE, is_alive

pytestmark = pytest.mark.slow

JOBS = str(Path(__file__).parent / "turn_jobs.py")


class Desk:
    """Submits to the workers' store from the test's own process, and reads what the jobs note."""

    def __init__(self, ledger, folder):
        self.ledger = ledger
        self._folder = folder

    async def submit(self, job, priority=None, **params):
        request = Request(job, {"folder": str(self._folder), **params}, priority=priority)
        return (await submit(self.ledger, request, ANN, None)).id

    async def until(self, run_id, condition):
        async with asyncio.timeout(PATIENCE):
            while not condition(run := await self.ledger.get(run_id)):
                await asyncio.sleep(0.05)
        return run

    async def finished(self, *ids):
        return [await self.until(it, lambda run: run.finished) for it in ids]

    async def notes(self, count):
        path = self._folder / "notes"
        path.touch()
        async with asyncio.timeout(PATIENCE):
            while len(lines := path.read_text().splitlines()) < count:
                await asyncio.sleep(0.05)
        return lines


@pytest.fixture
async def desk(engine, launch, address, tmp_path):
    launch.settings["jobs"] = JOBS
    own = {"store": address.url, "store_prefix": address.prefix, "jobs": [JOBS]}
    async with open_ledger(deployment.load(Settings(config=os.devnull, **own))) as ledger:
        yield Desk(ledger, tmp_path)


async def test_paused_runs_wait_and_then_start_by_priority_and_age(desk, launch):
    ledger = desk.ledger
    await pause(ledger, "queue", "mail", ANN)
    await pause(ledger, "job", "note", ANN)
    order = ["low", "normal", "high", "low", "high", "normal"]
    mails = [await desk.submit("mail", it, text=f"{it} {n}") for n, it in enumerate(order)]
    notes = [await desk.submit("note", text=f"note {n}") for n in range(3)]
    launch.worker()

    # The worker has gone past the older runs of the paused queue.
    held = [await desk.until(it, lambda run: run.job_paused) for it in notes]
    assert {(run.state, run.attempt, len(run.timeline)) for run in held} == {("queued", 0, 1)}
    assert await desk.notes(0) == []

    await resume(ledger, "job", "note", ANN)
    assert [run.attempt for run in await desk.finished(*notes)] == [1, 1, 1]
    assert await desk.notes(0) == ["note 0", "note 1", "note 2"]

    await resume(ledger, "queue", "mail", ANN)
    await desk.finished(*mails)
    expected = ["high 2", "high 4", "normal 1", "normal 5", "low 0", "low 3"]
    assert (await desk.notes(0))[3:] == expected


async def test_a_new_limit_holds_older_runs_over_two_workers_and_a_kill(desk, launch, tmp_path):
    # Submitted while the job has no limit.
    first, second, third = [await desk.submit("export", customer="a") for _ in range(3)]
    other = await desk.submit("export", customer="b")
    options = {"export": {"max_running": 1, "limit_by": "customer"}}
    launch.settings |= {"job_options": options, "concurrency": 2, "lease_seconds": 6}
    workers = {it.name: it for it in (launch.worker(), launch.worker())}

    pids = dict(line.split() for line in await desk.notes(2))
    assert set(pids) == {"a", "b"}
    for it in (first, second, third):
        await desk.until(it, lambda run: run.limit_key and (run.permit or hold_of(run)))
    runs = [await desk.ledger.get(it) for it in (first, second, third)]
    [running] = [run for run in runs if run.state == "running"]

    workers[running.worker].kill()
    count = 3
    while sum(line.startswith("a") for line in await desk.notes(count)) < 2:
        count += 1
    assert not is_alive(int(pids["a"]))
    (tmp_path / "go").touch()

    *of_a, _ = done = await desk.finished(first, second, third, other)
    assert {run.state for run in done} == {"succeeded"}
    assert sorted(run.attempt for run in of_a) == [1, 1, 2]
    attempts = sorted(
        (began.time, ended.time)
        for run in of_a
        for began, ended in pairwise(run.timeline)
        if began.state == "running"
    )
    assert len(attempts) == 4
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(attempts))
