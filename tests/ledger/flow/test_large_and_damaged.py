"""Held runs go on although they are large, or although a record beside them is damaged."""

import base64
import random

import pytest
from msgspec import Raw, json

from jobledger.ledger.flow.rescue import Rescuer
from jobledger.ledger.flow.waking import Waker
from jobledger.ledger.upkeep.discard import discard
from jobledger.model import lifecycle, limits
from jobledger.model.lifecycle import Outcome
from jobledger.model.permits import limits_key
from tests.inprocess import start
from tests.ledger.flow.holding import add, end, ids, records, start_all, wake, with_options
from tests.ports.samples import raw
from tests.stores import on_sqlite

SUCCESS = Outcome("succeeded")


def incompressible(size):
    return Raw(json.encode(base64.b85encode(random.randbytes(size * 4 // 5 - 8)).decode()))


async def test_the_largest_runs_get_their_permits_together(new_ledger, clock):
    ledger = await with_options(new_ledger, max_running=8)
    due = clock() + 60_000_000
    params = incompressible(limits.PARAMS_BYTES)
    runs = [await add(ledger, run_at=due) for _ in range(8)]
    for run in runs:
        await ledger.write(run, lifecycle.revise(run, params=params, masked_params=params))

    clock.advance(60)
    await wake(ledger)

    assert set(ids(await start_all(ledger))) == set(ids(runs))


@on_sqlite
async def test_a_damaged_waiting_run_holds_up_no_other_and_goes_on_once_repaired(ledger, address):
    first = await add(ledger)
    damaged, whole = [await add(ledger, after=[first.id]) for _ in range(2)]
    await start_all(ledger)
    await raw(address).damage(address, "run", damaged.id, lambda body: b"?" + body)

    await end(ledger, first, SUCCESS)
    for _ in range(2):
        await Waker(ledger).run_pass()

    assert (await ledger.get(whole.id)).awaiting is None
    assert await records(ledger, "waiter") == []
    await raw(address).damage(address, "run", damaged.id, lambda body: body[1:])
    assert set(ids(await start_all(ledger))) == {damaged.id, whole.id}


@on_sqlite
async def test_a_damaged_running_run_delays_no_rescue(new_ledger, address, clock):
    ledger = await new_ledger(lease_seconds=120)
    damaged, whole = await add(ledger), await add(ledger)
    await start(ledger)
    await raw(address).damage(address, "run", damaged.id, lambda body: b"?" + body)

    rescuer = Rescuer(ledger)
    for _ in range(7):
        await rescuer.run_pass()
        clock.advance(rescuer.interval)

    assert (await ledger.get(whole.id)).reason == "worker_lost"


@on_sqlite
async def test_a_process_replaces_damaged_limits_when_it_starts(new_ledger, address):
    await with_options(new_ledger, max_running=1)
    await raw(address).damage(address, "record", limits_key("add").id, lambda _: b"?")

    ledger = await with_options(new_ledger, max_running=1)

    first, *_ = [await add(ledger) for _ in range(3)]
    assert ids(await start_all(ledger)) == [first.id]


@on_sqlite
async def test_held_runs_go_on_when_their_damaged_permits_are_discarded(new_ledger, address):
    ledger = await with_options(new_ledger, max_running=1)
    first, second = await add(ledger), await add(ledger)
    await start_all(ledger)
    await raw(address).damage(address, "record", first.limit_key, lambda _: b"?")

    assert await discard(ledger, first.limit_key) == "permits"
    await end(ledger, first, SUCCESS)

    assert ids(await start_all(ledger)) == [second.id]


async def discard_all(ledger, address, kind):
    found = await records(ledger, kind)
    assert found
    for record in found:
        await raw(address).damage(address, "record", record.id, lambda _: b"?")
    for record in found:
        assert await discard(ledger, record.id) == kind


async def test_runs_go_on_when_a_damaged_waiter_is_discarded(ledger, address):
    first = await add(ledger)
    # More than one change can wake.
    waiting = [await add(ledger, after=[first.id]) for _ in range(50)]
    await start_all(ledger)
    [waiter, *_] = await records(ledger, "waiter")
    await raw(address).damage(address, "record", waiter.id, lambda _: b"?")

    assert await discard(ledger, waiter.id) == "waiter"
    assert await start_all(ledger) == []
    await end(ledger, first, SUCCESS)

    assert set(ids(await start_all(ledger))) == set(ids(waiting))


@on_sqlite
@pytest.mark.parametrize("hold", ["after", "limit"])
@pytest.mark.parametrize("lost", ["its own", "that of the end"])
async def test_a_held_run_goes_on_when_a_damaged_wakeup_is_discarded(
    new_ledger, address, hold, lost
):
    ledger = await with_options(new_ledger, **({"max_running": 1} if hold == "limit" else {}))
    first = await add(ledger)
    await start_all(ledger)
    held = await add(ledger, after=[first.id] if hold == "after" else ())

    if lost == "its own":
        await discard_all(ledger, address, "wakeup")
    assert await start_all(ledger) == []
    await end(ledger, first, SUCCESS)
    if lost == "that of the end":
        await discard_all(ledger, address, "wakeup")

    ledger.clock.advance(1)
    assert ids(await start_all(ledger)) == [held.id]
