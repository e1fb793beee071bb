import asyncio

import pytest

from jobledger.ledger.core import logs
from jobledger.ledger.flow.rescue import Rescuer, rescue
from jobledger.model import lifecycle
from jobledger.model.errors import StoreUnavailable
from jobledger.model.logs import log_line
from jobledger.model.times import later
from jobledger.worker.claiming import Claimer
from jobledger.worker.executor import Executor
from tests.callers import ANN
from tests.inprocess import start, submit
from tests.stores import on_sqlite


async def test_a_lease_holds_to_its_last_microsecond_and_two_rescuers_end_it_once(
    api, ledger, new_ledger, clock
):
    await submit(api)
    [run] = await start(ledger)
    clock.advance(29.999999)
    assert await rescue(ledger, clock()) == 0

    clock.advance(0.000001)
    counts = await asyncio.gather(rescue(ledger, clock()), rescue(await new_ledger(), clock()))

    assert sorted(counts) == [0, 1]
    assert (await ledger.get(run.id)).reason == "worker_lost"
    [late] = logs.appends(run, [log_line(clock(), "INFO", "job", "late", 1)], owner=run.owner)
    assert not await ledger.append_log(late)
    assert await ledger.write(run, lifecycle.renew(run, later(clock(), 30), None)) is None
    assert len((await logs.read(ledger, ANN, run.id, 0, 10)).items) == 1


@on_sqlite
async def test_a_rescue_reaches_more_runs_than_one_batch(api, ledger, clock):
    for _ in range(2):
        await api.post("/v1/runs/batch", json={"runs": [{"job": "echo"}] * 600})
        await start(ledger)
    clock.advance(30)

    assert await rescue(ledger, clock()) == 1200


@on_sqlite
async def test_after_an_outage_rescue_waits_one_lease(api, ledger, clock, monkeypatch):
    rescuer = Rescuer(ledger)

    async def passes(count):
        rescued = []
        for _ in range(count):
            rescued.append(await rescuer.run_pass())
            clock.advance(10)
        return rescued

    async def down(*_):
        raise StoreUnavailable("down")

    await passes(5)
    await submit(api)
    await start(ledger)
    assert await passes(3) == [0, 0, 0]
    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        patch.setattr(ledger.store, "scan_runs", down)
        await rescuer.run_pass()

    assert await passes(4) == [0, 0, 0, 1]


@on_sqlite
async def test_runs_of_a_claim_whose_answer_was_lost_are_executed_all_the_same(
    new_ledger, api, clock, monkeypatch
):
    ledger = await new_ledger(concurrency=1)
    claim, answers_lost = ledger.store.claim, []

    async def lose_the_first_answer(*arguments):
        runs = await claim(*arguments)
        if runs and not answers_lost:
            answers_lost.append(runs)
            raise StoreUnavailable("no answer")
        return runs

    monkeypatch.setattr(ledger.store, "claim", lose_the_first_answer)
    executor = Executor(ledger)
    claimer = Claimer(ledger, executor)
    executor.open()
    claimer.open()
    try:
        answer = await api.post("/v1/runs?wait=60", json={"job": "add", "params": {"a": 1}})
    finally:
        await claimer.close()
        await executor.close()

    assert len(answers_lost) == 1
    assert (answer.json()["result"], answer.json()["attempt"]) == (2, 1)
