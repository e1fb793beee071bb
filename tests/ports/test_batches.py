"""Batches of the largest size, which stores split or send as one."""

from functools import partial

import pytest

from jobledger.model import lifecycle, limits
from jobledger.model.indexes import Index, Span
from jobledger.model.reported.events import EventIndex
from tests.ports.samples import (
    CLAIM,
    EXPIRY,
    LANE,
    NOW,
    append,
    create,
    event,
    finish,
    ids_in,
    position_of,
    put,
    queued,
    raw,
    record,
    update,
    walk,
)

pytestmark = pytest.mark.slow

SIZE = limits.BATCH_ITEMS


async def test_full_batch_of_runs_goes_through_its_life(store, address, full_size):
    # Azure's SDK is slow to encode rows, and 200 runs already take several transactions each step.
    size = 200 if address.kind == "azure" and not full_size else SIZE
    runs = [queued(f"run-{n:04}") for n in range(size)]
    ids = [run.id for run in runs]
    taken = queued(ids[size // 2], labels={"came": "first"})
    await put(store, taken)
    assert await store.commit(list(map(create, runs)), NOW) == [id != taken.id for id in ids]
    runs[size // 2] = taken

    claimed = await store.claim([LANE], size, CLAIM)
    assert claimed == [lifecycle.start(run, CLAIM) for run in runs]
    appends = [append(run.id, "x", owner=run.owner) for run in claimed]
    assert await store.append_logs(appends, NOW) == [True] * size
    assert await store.commit([update(run, finish(run)) for run in claimed], NOW) == [True] * size
    assert await store.get_runs(ids, NOW) == list(map(finish, claimed))
    assert await ids_in(store, Index("finished")) == ids[::-1]

    assert await store.purge(ids, EXPIRY) == size
    assert await raw(address).leftovers(address) == []


async def test_a_large_batch_keeps_texts_that_look_like_an_arrays_syntax(store):
    jobs = ["NULL", "a,b", "{x}", '"', "\\", "'", " ", "\x1e", "é😀"] * 2
    runs = [queued(f"run-{n:02}", job=job) for n, job in enumerate(jobs)]

    assert all(await store.commit(list(map(create, runs)), NOW))

    assert await store.get_runs([run.id for run in runs], NOW) == runs
    assert [it.job for it in await store.scan_runs(Index("created"), Span(SIZE))] == jobs[::-1]


async def test_prune_goes_beyond_one_batch_of_events(store):
    events = [event(str(n), NOW + n % 7) for n in range(SIZE + 10)]
    assert await store.append_events(events[:20]) == [True] * 20
    assert await store.append_events(events[10:]) == [False] * 10 + [True] * (SIZE - 10)
    found = await walk(partial(store.scan_events, EventIndex("stream", "events")), Span(SIZE))
    assert found == sorted(events, key=position_of, reverse=True)
    assert await store.prune_events("events", EXPIRY, SIZE + 5) == SIZE + 5
    assert await store.prune_events("events", EXPIRY, SIZE + 5) == 5


async def test_full_batch_of_records(store):
    records = [record(str(n), NOW - n) for n in range(SIZE)]
    await put(store, *records)
    assert await store.get_records([one.key for one in records]) == records
    assert await store.scan_records("worker", Span(SIZE)) == records
