"""The kept store and backup of format 2 give their recorded answers, and their work goes on."""

import json
import shutil

import pytest

from jobledger.ledger.history.locations import Address
from jobledger.ledger.history.migrate import migrate
from jobledger.model.text import parse_json
from tests.compatibility.comparing import narrowed
from tests.inprocess import all_pages, finish
from tests.ledger.flow.holding import start_all
from tests.ledger.history.sample import place, post
from tests.ledger.history.sample_2 import FOLDER, LARGE, SETTINGS, answers, api_as
from tests.stores import on_sqlite

KEPT = json.loads((FOLDER / "answers.json").read_text())


@pytest.fixture(autouse=True)
def _at_the_recorded_time(clock):
    clock.now = KEPT["now"]


async def check(ledger):
    assert narrowed(await answers(ledger), KEPT["answers"]) == KEPT["answers"]

    started = {run.job: run for run in await start_all(ledger)}
    assert started.keys() == {"leak", "pid", "flaky"}
    assert parse_json(ledger.keyring.opened(started["leak"]).params) == {"password": "hunter2"}
    assert started["flaky"].preview

    api = api_as("bob", ledger)
    [holder] = await all_pages(api, "/v1/runs", job="add", state="running")
    [asked] = await all_pages(api, "/v1/runs", waiting_for="approval")
    await finish(ledger, await ledger.get(holder["id"]))
    await post(api, f"/v1/runs/{asked['id']}/approve", digest=asked["approval"]["digest"])

    add, echo, flaky = sorted(await start_all(ledger), key=lambda it: it.job)
    assert (add.priority, flaky.id) == ("normal", asked["id"])
    assert parse_json(echo.params) == {"value": LARGE}


@on_sqlite
async def test_the_kept_database_gives_the_recorded_answers(new_ledger, tmp_path):
    kept = Address(f"sqlite:///{shutil.copy(FOLDER / 'jobledger.db', tmp_path)}", "jobledger")

    await check(await new_ledger(store=kept.url, store_prefix=kept.prefix, **SETTINGS))


async def test_the_kept_backup_restores_and_gives_the_recorded_answers(address, new_ledger, clock):
    done = await migrate(FOLDER / "backup.jsonl", place(address), clock)

    assert done.after.differences == 0
    await check(await new_ledger(**SETTINGS))
