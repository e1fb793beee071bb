"""Requests are billed and rows are rationed. docs/reference/stores/azure.md states these counts."""

from contextlib import contextmanager
from dataclasses import astuple

import pytest
from msgspec.structs import replace

from jobledger.model import lifecycle
from jobledger.model.indexes import Index, Span
from jobledger.model.rows import rows_of
from jobledger.model.run import Policy
from jobledger.model.terms import parent_term
from tests.ports.samples import (
    CLAIM,
    EXPIRY,
    LANE,
    NOW,
    append,
    create,
    event,
    finish,
    finished,
    get,
    put,
    queued,
    running,
    update,
)


@pytest.fixture
def costs(azure_proxy):
    @contextmanager
    def check(requests, read, written):
        usage = azure_proxy.count()
        yield
        assert astuple(usage) == (requests, read, written)

    return check


async def test_each_step_of_a_run_has_its_stated_cost(store, costs):
    with costs(1, read=0, written=0):
        assert await store.claim([LANE], 10, CLAIM) == []
    with costs(1, read=0, written=6):
        await put(store, queued("a"))
    with costs(3, read=2, written=8):
        [run] = await store.claim([LANE], 10, CLAIM)
    renewed = lifecycle.renew(run, CLAIM.lease_until + 1, None)
    with costs(1, read=0, written=4):
        assert await store.commit([update(run, renewed)], NOW) == [True]
    with costs(1, read=0, written=3):
        assert await store.append_logs([append("a", range(100), cap=100)], NOW) == [True]
    with costs(2, read=1, written=4):
        assert await store.append_logs([append("a", range(100), cap=100)], NOW) == [True]
    with costs(1, read=0, written=9):
        assert await store.commit([update(renewed, finish(renewed))], NOW) == [True]
    with costs(1, read=1, written=0):
        assert await get(store, "a") == finish(renewed)
    with costs(2, read=2, written=0):
        assert len((await store.read_logs("a", 0, 1000, NOW)).lines) == 100
    with costs(2, read=1, written=8):
        assert await store.purge(["a"], EXPIRY) == 1


async def test_guard_adds_two_rows(store, costs):
    with costs(1, read=0, written=8):
        await put(store, queued("a", once="key"))


async def test_run_that_another_process_wrote_is_read_first(store, replica, costs):
    await put(replica, running("a"))
    with costs(2, read=1, written=9):
        assert await store.commit([update(running("a"), finished("a"))], NOW) == [True]


async def test_batch_shares_transactions(store, costs):
    with costs(6, read=0, written=506):
        await put(store, *(queued(f"run-{n}") for n in range(100)))


async def test_rivals_in_a_batch_are_refused_without_a_request_each(store, costs):
    rivals = [create(queued(f"run-{n}", once="key")) for n in range(20)]
    with costs(1, read=0, written=8):
        assert await store.commit(rivals, NOW) == [True] + [False] * 19


async def test_appends_of_a_batch_to_one_log_share_a_row(store, costs):
    await put(store, running("a"))
    with costs(1, read=0, written=3):
        assert await store.append_logs([append("a", "x") for _ in range(50)], NOW) == [True] * 50


async def test_each_step_of_an_event_has_its_stated_cost(store, costs):
    with costs(1, read=0, written=5):
        assert await store.append_events([event("a", run_id="run")]) == [True]
    with costs(2, read=1, written=5):
        assert await store.prune_events("events", NOW, 100) == 1


@pytest.mark.slow
async def test_newest_50_of_many_are_found_by_reading_50_rows(address, store, costs, full_size):
    keep, count = Policy(retention_days=0), 5000 if full_size else 1100
    runs = [finish(running(f"run-{n:04}", policy=keep), at=NOW + count - n) for n in range(count)]
    # A writer folds its counters in the background, until it is closed.
    writer = await address.open()
    for start in range(0, len(runs), 1000):
        await put(writer, *runs[start : start + 1000])
    await writer.close()
    assert await get(store, runs[-1].id) == runs[-1]

    with costs(1, read=50, written=0):
        newest = await store.scan_runs(Index("finished"), Span(50))
    assert [entry.id for entry in newest] == [run.id for run in runs[:50]]
    with costs(50, read=50, written=0):
        assert await store.get_runs([entry.id for entry in newest], NOW) == runs[:50]
    with costs(1, read=1000, written=0):
        page = await store.scan_runs(Index("finished"), Span(1000, newest[-1].position))
    assert [entry.id for entry in page] == [run.id for run in runs[50:1050]]


async def test_term_costs_a_row_when_it_comes_and_goes_and_none_between(store, costs):
    with costs(1, read=0, written=6 + 3):
        await put(store, queued("a", format=2, labels={"a": "1", "b": "2"}, parent_id="p"))
    with costs(3, read=2, written=8):
        [run] = await store.claim([LANE], 10, CLAIM)
    with costs(1, read=0, written=9):
        await store.commit([update(run, finish(run))], NOW)
    with costs(2, read=2, written=0):
        assert len(await store.scan_runs(Index("term", parent_term("p")), Span(50))) == 1
    with costs(1, read=0, written=7 + 3):
        assert await store.purge(["a"], EXPIRY) == 1


async def test_model_counts_the_rows_that_a_change_writes(store, azure_proxy):
    old = queued("a", labels=dict.fromkeys("abcdefghij", ""), once="key", parent_id="p")
    await put(store, old)
    started = replace(lifecycle.start(old, CLAIM), format=2)
    for change in (
        update(old, started),
        update(started, replace(finish(started), labels={"z": ""})),
        create(queued("b", format=2, policy=Policy(exclusive=True), labels={"a": ""})),
    ):
        usage = azure_proxy.count()
        assert await store.commit([change], NOW) == [True]
        # The count leaves room for the trends' record that the ledger may add to a finished run.
        room = 2 * change.runs[0].after.finished
        assert astuple(usage)[2] == rows_of(change) - room + 1
