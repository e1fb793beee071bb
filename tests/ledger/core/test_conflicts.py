"""Writes that conflict: with many other writers, and for ever."""

import asyncio

import pytest
from msgspec.structs import replace

from jobledger.ledger.core import conflicts
from jobledger.ledger.core.workers import update_worker
from jobledger.ledger.flow.schedule import Scheduler
from jobledger.ledger.runs import cancel, guards
from jobledger.model import lifecycle
from jobledger.model.errors import StoreRefused
from jobledger.model.workers import WorkerStatus
from tests.callers import ANN
from tests.inprocess import api_of, submit
from tests.ledger.reported.sending import event
from tests.stores import on_sqlite

pytestmark = on_sqlite


async def test_each_of_many_writers_of_one_run_gets_its_turn(ledger, api):
    run = await ledger.get((await submit(api))["id"])

    def label(name):
        return lambda it: replace(lifecycle.revise(it), labels={**it.labels, name: ""})

    await asyncio.gather(*(ledger.update(run, label(str(n))) for n in range(50)))
    assert len((await ledger.get(run.id)).labels) == 50


async def test_no_write_is_repeated_for_ever(new_ledger, tmp_path, monkeypatch):
    (path := tmp_path / "schedules.yaml").write_text(
        "often: {task: echo, schedule: {cron: 0 * * * *}}"
    )
    ledger = await new_ledger(schedules=path)
    api = api_of(ledger)
    waiting, guarded = await submit(api), await submit(api, once="key")
    await cancel.cancel(ledger, guarded["id"], ANN)

    async def refuse(changes, now):
        return [False] * len(changes)

    monkeypatch.setattr(ledger.store, "commit", refuse)
    monkeypatch.setattr(conflicts, "MOST_TRIES", 3)
    worker = WorkerStatus("w", "jobledger", 0, 0, 0)
    for what, write in {
        f"run {waiting['id']}": cancel.cancel(ledger, waiting["id"], ANN),
        'the guard "key"': guards.release(ledger, "key", "again", ANN),
        'the schedule "often"': Scheduler(ledger).run_pass(),
        'the worker "w"': update_worker(ledger, "w", lambda _: worker),
    }.items():
        with pytest.raises(StoreRefused, match=f"3 writes of {what} in a row"):
            await write
    for path, body in {
        "/v1/runs": {"job": "add", "params": {"a": 1}},
        "/v1/events": {"events": [event("started")]},
    }.items():
        assert (await api.post(path, json=body)).json()["code"] == "store_refused"
