"""`after` and `start_by`, with the test as the worker and the sweep."""

import asyncio

import pytest

from jobledger.ledger.flow import dependencies
from jobledger.ledger.flow.rescue import rescue
from jobledger.ledger.reported.ingest import ingest_celery
from jobledger.ledger.runs.cancel import cancel
from jobledger.ledger.runs.delete import delete
from jobledger.ledger.runs.submit import rerun
from jobledger.ledger.upkeep.prune import prune
from jobledger.model.errors import Invalid, TooLarge
from jobledger.model.lifecycle import Outcome
from jobledger.model.times import later
from tests.callers import ANN
from tests.inprocess import start
from tests.ledger.flow.holding import add, end, ids, records, start_all, wake
from tests.stores import on_sqlite

SUCCESS, FAILURE = Outcome("succeeded"), Outcome("error")


async def report(ledger, type):
    event = {"type": type, "uuid": "task 1", "hostname": "w", "timestamp": ledger.clock() / 1e6}
    assert (await ingest_celery(ledger, [event])).accepted == 1


async def test_a_fan_in_starts_when_the_last_has_succeeded_and_leaves_no_record(
    new_ledger, monkeypatch
):
    monkeypatch.setattr(dependencies, "_AT_ONCE", 2)
    ledger, other = await new_ledger(), await new_ledger()
    parts = [await add(ledger) for _ in range(5)]
    await start_all(ledger)
    await end(ledger, parts[3], SUCCESS)
    whole = await add(ledger, after=[*ids(parts), parts[0].id])

    # One ends before the sweep, one during it, and one after.
    await end(ledger, parts[4], SUCCESS)
    await asyncio.gather(wake(ledger, other), end(other, parts[2], SUCCESS))
    await end(ledger, parts[0], SUCCESS)
    assert await start_all(ledger) == []
    assert (await ledger.get(whole.id)).awaiting.left == 1
    await end(ledger, parts[1], SUCCESS)
    assert ids(await start_all(ledger)) == [whole.id]
    assert await records(ledger, "waiter") == []


async def test_a_prune_removes_the_waiters_of_runs_that_no_longer_wait(ledger):
    first = await add(ledger)
    canceled, deleted, waiting = [await add(ledger, after=[first.id]) for _ in range(3)]
    await start_all(ledger)
    for run in (canceled, deleted):
        await cancel(ledger, run.id, ANN)
    await delete(ledger, deleted.id, ANN)

    await prune(ledger, dry_run=True)
    assert len(await records(ledger, "waiter")) == 3
    await prune(ledger)
    assert len(await records(ledger, "waiter")) == 1

    await end(ledger, first, SUCCESS)
    assert ids(await start_all(ledger)) == [waiting.id]


@on_sqlite
async def test_more_runs_than_fit_a_page_can_wait_for_one(ledger):
    first = await add(ledger)
    waiting = await asyncio.gather(*(add(ledger, after=[first.id]) for _ in range(250)))

    await end(ledger, *await start_all(ledger), SUCCESS)

    assert set(ids(await start_all(ledger))) == set(ids(waiting))


async def test_a_failure_cancels_the_chain_at_once_and_is_named(ledger):
    slow, failing = await add(ledger), await add(ledger)
    second = await add(ledger, after=ids([slow, failing]))
    third = await add(ledger, after=[second.id])
    cleanup = await add(ledger, after=[third.id], after_failure="run")
    await start_all(ledger)

    await end(ledger, failing, FAILURE)

    assert ids(await start_all(ledger)) == [cleanup.id]
    second, third = await ledger.get(second.id), await ledger.get(third.id)
    assert (second.state, second.reason, third.state) == ("canceled", "dependency", "canceled")
    assert second.error.message == f"it waited for run {failing.id}, which failed"
    assert third.error.message == f"it waited for run {second.id}, which was canceled"


@on_sqlite
async def test_a_run_that_had_already_failed_cancels_the_new_one(ledger):
    failed = await cancel(ledger, (await add(ledger)).id, ANN)

    run = await add(ledger, after=[failed.id])

    assert await start_all(ledger) == []
    assert (await ledger.get(run.id)).reason == "dependency"


@on_sqlite
async def test_a_success_counts_although_it_is_deleted_before_the_sweep(ledger):
    first = await add(ledger)
    second = await add(ledger, after=[first.id], key="k")
    await start_all(ledger)

    await delete(ledger, (await end(ledger, first, SUCCESS)).id, ANN)

    assert ids(await start_all(ledger)) == [second.id]
    assert (await add(ledger, after=[first.id], key="k")).id == second.id


@on_sqlite
async def test_a_run_waits_for_a_celery_task_by_its_own_id(ledger, clock):
    await report(ledger, "task-started")
    run = await add(ledger, after=["task 1"])
    assert await start_all(ledger) == []

    await report(ledger, "task-succeeded")

    assert ids(await start_all(ledger)) == [run.id]


@on_sqlite
async def test_a_task_that_is_pruned_unfinished_leaves_nobody_waiting(ledger, clock):
    await report(ledger, "task-started")
    run = await add(ledger, after=["task 1"])
    await wake(ledger)

    clock.advance(days=2)
    await prune(ledger, event_days=1)
    await wake(ledger)

    assert (await ledger.get(run.id)).error.message.endswith("which is gone")


@on_sqlite
async def test_an_unknown_id_and_too_many_are_refused(ledger):
    known = await add(ledger)
    with pytest.raises(Invalid, match='after: there is no run "nope"'):
        await add(ledger, after=[known.id, "nope"])
    with pytest.raises(TooLarge, match="10,001 runs"):
        await add(ledger, after=[known.id] * 10_001)


async def test_start_by_cancels_only_a_run_that_has_not_started(ledger, clock):
    deadline = later(clock(), 10)
    first = await add(ledger, start_by=deadline)
    held = await add(ledger, start_by=deadline, after=[first.id])
    await start_all(ledger)
    queued = await add(ledger, start_by=deadline)

    clock.advance(11)
    await wake(ledger)

    found = [await ledger.get(run.id) for run in (first, held, queued)]
    expected = [("running", None), ("canceled", "expired"), ("canceled", "expired")]
    assert [(run.state, run.reason) for run in found] == expected
    assert {run.alarm_at for run in found} == {None}


@on_sqlite
async def test_a_run_that_was_claimed_too_late_expires_although_its_worker_died(new_ledger, clock):
    ledger = await new_ledger(job_options={"add": {"retry_lost": True}})
    run = await add(ledger, start_by=later(clock(), 10))
    clock.advance(11)
    await start(ledger)

    clock.advance(30)
    await rescue(ledger, clock())

    run = await ledger.get(run.id)
    assert (run.state, run.reason) == ("canceled", "expired")


@on_sqlite
async def test_a_rerun_does_not_wait_again_for_runs_that_had_ended(ledger):
    first = await add(ledger)
    second = await add(ledger, after=[first.id])
    await end(ledger, *await start_all(ledger), SUCCESS)
    await end(ledger, *await start_all(ledger), FAILURE)
    await delete(ledger, first.id, ANN)

    again = await rerun(ledger, second.id, ANN)

    assert [(it.id, it.after) for it in await start_all(ledger)] == [(again.id, second.after)]


@on_sqlite
async def test_a_rerun_of_a_run_that_never_started_waits_as_that_did(ledger):
    first = await add(ledger)
    second = await cancel(ledger, (await add(ledger, after=[first.id])).id, ANN)

    await rerun(ledger, second.id, ANN)

    assert ids(await start_all(ledger)) == [first.id]
