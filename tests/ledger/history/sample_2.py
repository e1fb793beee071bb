"""A small deployment with the records that format 2 adds, and all that the API says about it.

`python -m tests.ledger.history.sample_2` writes FOLDER. Never run it once format 2 is released.
"""

import asyncio
import json
import os
import shutil
from pathlib import Path

from msgspec import Raw

from jobledger.config import deployment
from jobledger.config.settings import Settings
from jobledger.ledger.core.ledger import open_ledger
from jobledger.ledger.flow.limits import publish_limits
from jobledger.ledger.history.locations import Address
from jobledger.ledger.history.migrate import migrate
from jobledger.ledger.insight.counting import count_runs
from jobledger.ledger.runs.children import Children
from jobledger.ledger.runs.submit import Request
from jobledger.model import lifecycle
from jobledger.model.text import NULL
from tests.inprocess import JOBS, Clock, all_pages, api_of, finish, submit
from tests.ledger.flow.holding import start_all, wake
from tests.ledger.flow.test_previews import Always
from tests.ledger.history.sample import post

FOLDER = Path(__file__).parent / "format_2"
SETTINGS = {
    "jobs": [JOBS],
    "secret_keys": ["0123456789abcdef" * 4],
    "tokens": [
        {"name": it, "secret": f"the-secret-of-{it}-alone", "scopes": ["admin"], "approves": ["*"]}
        for it in ("ann", "bob")
    ],
    "job_options": {
        "add": {"max_running": 1, "max_rate": "10/m", "limit_by": "a"},
        "flaky": {"preview": True, "approval": True},
    },
    "automations": [
        {"name": "alert", "on": "run.failed", "job": "report", "cooldown_seconds": 3600}
        | {"group_by": ["job"]}
    ],
}
# Large enough to be stored apart from its run.
LARGE = "x" * 9000


def api_as(name, ledger):
    return api_of(ledger, headers={"Authorization": f"Bearer the-secret-of-{name}-alone"})


async def fill(ledger, clock):
    api = api_as("ann", ledger)

    async def ask(job, params, **fields):
        clock.advance(1)
        return (await submit(api, job, params, **fields))["id"]

    await publish_limits(ledger)
    for ending in ("error", "error", "succeeded"):
        deleted = await ask("fail", {}, labels={"team": "data"})
        await finish(ledger, *await start_all(ledger), ending)
    clock.advance(600)
    await count_runs(ledger)
    assert (await api.delete(f"/v1/runs/{deleted}")).is_success

    holder = await ask("add", {"a": 1})
    [running] = await start_all(ledger)
    saved = lifecycle.save(running, Raw(b'{"row":7}'), NULL, running.due_at, None)
    await Children(ledger).submit(await ledger.write(running, saved), Request("pid"), Always())
    await ask("add", {"a": 1}, priority="low")
    await ask("echo", {"value": LARGE}, after=[holder], start_by="2031-01-01T00:00:00Z")
    await ask("leak", {"password": "hunter2"}, priority="high")
    await ask("flaky", {"failures": 0})
    await post(api, f"/v1/runs/{await ask('nap', {'seconds': 0})}/pause", reason="not yet")
    await post(api, "/v1/queues/reports/pause", reason="until Monday")
    await wake(ledger)
    # These leave a wake-up and a follow-up that no sweep has read.
    await ask("add", {"a": 1})
    await post(api, "/v1/events", events=[{"type": "run.succeeded", "run_id": "e", "job": "etl"}])


async def answers(ledger):
    api = api_as("ann", ledger)
    found = {it: await all_pages(api, f"/v1/{it}") for it in ("runs", "audit")}
    found["labelled"] = [it["id"] for it in await all_pages(api, "/v1/runs", label="team=data")]
    paths = [f"runs/{it['id']}/{part}" for it in found["runs"] for part in ("timeline", "counts")]
    for path in ("pauses", "errors", "trends?job=fail", "automations", *paths):
        answer = await api.get(f"/v1/{path}")
        assert answer.status_code == 200, answer.text
        found[path] = answer.json()
    return found


async def write():
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    clock, url = Clock(), f"sqlite:///{FOLDER}/jobledger.db"
    settings = Settings(config=os.devnull, store=url, **SETTINGS)
    async with open_ledger(deployment.load(settings), clock) as ledger:
        await fill(ledger, clock)
        kept = {"now": clock.now, "answers": await answers(ledger)}
    await migrate(Address(url, "jobledger"), FOLDER / "backup.jsonl", clock)
    (FOLDER / "answers.json").write_text(json.dumps(kept) + "\n")


if __name__ == "__main__":
    asyncio.run(write())
