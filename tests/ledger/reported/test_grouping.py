"""A backlog's runs are written several to a change, with the same outcome as one by one."""

import asyncio
from collections import Counter

from jobledger.ledger.insight import counting
from jobledger.ledger.reported.grouping import GROUP_RUNS
from jobledger.ledger.reported.ingest import ingest_celery
from jobledger.model.indexes import Span
from tests.ledger.insight.test_trends import totals
from tests.ledger.reported.sending import task


def tasks(kind, at, ids, **fields):
    return [task(kind, at, uuid=id, **fields) for id in ids]


async def test_grouped_runs_are_all_stored_and_counted_once(ledger, clock, monkeypatch):
    monkeypatch.setattr(counting, "BATCH", 2 * GROUP_RUNS + 1)
    ids = [f"t{n}" for n in range(7 * GROUP_RUNS)]
    known, failing = ids[::2], ids[:3]
    await ingest_celery(ledger, tasks("started", 1, known))

    batch = tasks("received", 0, ids, name="shop.pay") + tasks("succeeded", 2, ids)
    assert (await ingest_celery(ledger, batch)).run_ids == ids
    assert len(await ledger.store.scan_records("ending", Span(100))) == 8
    await ingest_celery(ledger, tasks("failed", 3, failing, exception="E('late')"))

    runs = await ledger.readable(ids)
    assert Counter((it.job, it.state, it.started_at is not None) for it in runs) == {
        ("shop.pay", "succeeded", True): 26,
        ("shop.pay", "succeeded", False): 27,
        ("shop.pay", "failed", True): 2,
        ("shop.pay", "failed", False): 1,
    }
    assert await totals(ledger, clock) == (53, 3)
    assert await ledger.store.scan_records("ending", Span(1)) == []


async def test_the_widest_group_fits_a_change(ledger, clock):
    """Each run gets another name, outcome and time, and so a follow-up record of its own."""
    ids = [f"t{n}" for n in range(GROUP_RUNS)]
    await ingest_celery(ledger, tasks("revoked", 1, ids))

    batch = tasks("received", 0, ids, name="shop.pay") + tasks("succeeded", 2, ids)
    await ingest_celery(ledger, batch)

    assert await totals(ledger, clock, job="shop.pay") == (GROUP_RUNS, 0)


async def test_a_run_that_another_replica_wrote_costs_its_group_no_event(new_ledger, clock):
    one, other = await new_ledger(), await new_ledger()
    ids = [f"t{n}" for n in range(2 * GROUP_RUNS)]

    await asyncio.gather(
        ingest_celery(one, tasks("succeeded", 2, ids)),
        ingest_celery(other, tasks("started", 1, ids[::5])),
    )

    runs = await one.readable(ids)
    assert [it.id for it in runs if it.state == "succeeded"] == ids
    assert [it.id for it in runs if it.started_at] == ids[::5]
    assert await totals(one, clock) == (len(ids), 0)
