"""A limit's line keeps its order, and moves on, in the cases that need two things at once."""

from jobledger.ledger.flow.limits import admit
from jobledger.ledger.runs.cancel import cancel
from jobledger.model.lifecycle import Outcome, sound_alarm
from jobledger.model.times import SECOND
from jobledger.model.wakeups import read_wakeup
from tests.callers import ANN
from tests.inprocess import api_of
from tests.ledger.flow.holding import add, end, ids, records, start_all, wake, with_options
from tests.ports.samples import raw
from tests.stores import on_sqlite


@on_sqlite
async def test_a_run_from_a_replica_whose_clock_is_ahead_is_not_forgotten(new_ledger, clock):
    ledger, ahead = [await with_options(new_ledger, max_running=2) for _ in "ab"]
    first = await add(ledger)
    clock.advance(1)
    second = await add(ahead)
    ledger.clock = lambda: clock() - SECOND // 2
    assert ids(await start_all(ledger)) == [first.id]

    clock.advance(1)

    assert ids(await start_all(ledger)) == [second.id]


@on_sqlite
async def test_an_unreadable_run_does_not_hold_up_its_line(new_ledger, address):
    ledger = await with_options(new_ledger, max_running=1)
    first, bad, last = [await add(ledger) for _ in range(3)]
    await raw(address).damage(address, "run", bad.id, lambda _: b"{")
    await start_all(ledger)

    await end(ledger, first, Outcome("succeeded"))

    assert ids(await start_all(ledger)) == [last.id]


@on_sqlite
async def test_a_new_run_does_not_pass_one_that_the_sweep_has_yet_to_hear_of(new_ledger, clock):
    ledger = await with_options(new_ledger, max_running=1)
    first = await add(ledger)
    await start_all(ledger)
    await end(ledger, first, Outcome("succeeded"))
    returned = [read_wakeup(it) for it in await records(ledger, "wakeup")]
    second = await add(ledger)
    await admit(ledger, "add", first.limit_key, returned)
    # However long the sweep stays away.
    clock.advance(3600)

    await add(ledger)

    assert ids(await start_all(ledger)) == [second.id]


@on_sqlite
async def test_a_new_run_does_not_pass_an_old_one_that_has_just_got_in_line(new_ledger, clock):
    ledger = await with_options(new_ledger, max_running=1)
    old = await add(ledger, run_at=clock() + 3600 * SECOND)
    await wake(ledger)
    clock.advance(3599)
    await wake(ledger)
    clock.advance(2)
    await ledger.update(await ledger.get(old.id), lambda it: sound_alarm(it, clock()))

    await add(ledger)

    assert ids(await start_all(ledger)) == [old.id]


@on_sqlite
async def test_a_line_that_changes_after_it_was_read_ahead_keeps_its_order(new_ledger):
    ledger = await with_options(new_ledger, max_running=1)
    line, order = [await add(ledger) for _ in range(8)], []
    for turn in range(8):
        [run] = await start_all(ledger)
        order.append(run.id)
        if turn == 1:
            await cancel(ledger, line.pop(2).id, ANN)
        if turn == 3:
            line.insert(4, await add(ledger, priority="high"))
        await end(ledger, run, Outcome("succeeded"))
    assert order == ids(line)


async def test_the_runs_of_one_batch_start_in_its_order(new_ledger):
    ledger = await with_options(new_ledger, max_running=1)
    await wake(ledger)
    runs = [{"job": "add", "params": {"a": n}} for n in range(5)]
    answer = await api_of(ledger).post("/v1/runs/batch", json={"runs": runs})

    for item in answer.json()["items"]:
        started = await start_all(ledger)
        assert ids(started) == [item["run"]["id"]]
        await end(ledger, started[0], Outcome("succeeded"))
