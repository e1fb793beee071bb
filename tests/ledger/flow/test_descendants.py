from functools import partial

import pytest

from jobledger.ledger.runs import submit
from jobledger.ledger.runs.accept import accept
from jobledger.ledger.runs.cancel import cancel
from jobledger.ledger.runs.children import count_related
from jobledger.model.errors import Conflict, StoreUnavailable
from tests.callers import ANN, BOB
from tests.inprocess import finish, start
from tests.ledger.flow.holding import add, wake
from tests.stores import on_sqlite


async def child_of(ledger, parent, origin="child"):
    job, request = ledger.deployment.catalog.get("add"), submit.Request("add", {"a": 1})
    draft = submit.draft_request(ledger, job, request, origin, "ann", parent_id=parent.id)
    return await accept(ledger, draft)


async def test_a_cancel_reaches_all_descendants_of_a_finished_run_and_no_other(ledger, monkeypatch):
    monkeypatch.setattr("jobledger.ledger.flow.descendants._AT_ONCE", 2)
    under = partial(child_of, ledger)
    parent = await add(ledger)
    done, busy = await under(parent), await under(parent)
    for run in await start(ledger):
        if run.id != busy.id:
            await finish(ledger, run)
    waiting = [await under(it) for it in (parent, parent, parent, done, busy)]
    waiting.append(await under(waiting[-1]))
    others = [await submit.rerun(ledger, done.id, ANN), await under(parent, "automation")]

    assert (await cancel(ledger, parent.id, BOB, children=True)).state == "succeeded"
    await wake(ledger)

    for run in waiting:
        assert (await ledger.get(run.id)).state == "canceled"
    assert (await ledger.get(busy.id)).canceled_by == "bob"
    assert [(await ledger.get(it.id)).state for it in others] == ["queued", "queued"]
    counts = (await count_related(ledger, ANN, parent.id)).children
    assert {it: n for it, n in counts.items() if n} == {"succeeded": 1, "running": 1, "canceled": 3}


@on_sqlite
async def test_another_replica_finishes_a_cancel_that_broke_off(ledger, new_ledger, monkeypatch):
    async def fail(*_):
        raise StoreUnavailable("gone")

    child = await child_of(ledger, parent := await add(ledger))
    monkeypatch.setattr(ledger, "update", fail)
    with pytest.raises(StoreUnavailable):
        await cancel(ledger, parent.id, BOB, children=True)

    await wake(await new_ledger())

    assert [(await ledger.get(it.id)).state for it in (parent, child)] == ["canceled", "canceled"]


@on_sqlite
async def test_format_1_refuses_to_cancel_children(format_1, ledger):
    run = await add(ledger)
    with pytest.raises(Conflict, match="jobledger upgrade"):
        await cancel(ledger, run.id, BOB, children=True)
