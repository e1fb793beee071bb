"""Moving a deployment between stores."""

import tracemalloc

import pytest
from msgspec import Raw
from msgspec.structs import replace

from jobledger.ledger.flow.schedule import Scheduler
from jobledger.ledger.history import stream
from jobledger.ledger.history.locations import opened
from jobledger.ledger.history.migrate import migrate
from jobledger.model import lifecycle
from jobledger.model.changes import RECORD_KINDS, Record
from jobledger.model.errors import ConfigError, Conflict
from jobledger.model.run import Policy
from jobledger.model.times import DAY, SECOND
from jobledger.model.workers import WorkerStatus, worker_record
from tests.inprocess import api_of, start
from tests.ledger.history import sample
from tests.ledger.history.sample import place
from tests.ports import samples
from tests.ports.samples import NOW, append, finished, log_of, put, record
from tests.stores import on_sqlite


def now():
    return NOW


async def everything(store, clock=now):
    return [item async for item in stream.of_store(store, clock)]


@pytest.fixture
async def other(new_address):
    """A second deployment, on SQLite: its address and its store."""
    address = new_address("sqlite")
    store = await address.open()
    yield place(address), store
    await store.close()


@on_sqlite
@pytest.mark.servers
async def test_ring_through_every_store_and_a_backup_changes_no_answer(
    address, new_address, new_ledger, clock, tmp_path
):
    first = await new_ledger(**sample.SETTINGS)
    await sample.fill(first, clock)
    unused = set(RECORD_KINDS) - {
        it.kind for it in await everything(first.store, clock) if isinstance(it, Record)
    }
    bodies = {
        "permits": b'{"job":"add"}',
        "wakeup": b'{"type":"JobHeld","job":"add"}',
        "pause": b'{"kind":"queue","name":"mail","pause":{"by":"ann","time":1}}',
        "digest": b'{"rule":"r","group":null,"identity":"i","count":1,"first_at":1,"last_at":1,'
        b'"last":{"summary":"","placeholders":{}}}',
        "receipt": b"[]",
        "send": b'{"run_id":"a"}',
        "monitor": b'{"name":"backup","since":1,"checked_until":1}',
        "audit": b'{"by":"ops","action":"run.delete"}',
        "waiter": b'["a","b",1,0]',
    }
    await put(first.store, *(record("any", kind=it, body=bodies.get(it, b"{}")) for it in unused))
    expected, held = await sample.answers(first), await everything(first.store, clock)
    assert {it.kind for it in held if isinstance(it, Record)} == set(RECORD_KINDS)

    source = place(address)
    for kind in ("redis", "postgres", "azure", "file", "sqlite"):
        stop = None if kind == "file" else new_address(kind)
        target = place(stop) if stop else tmp_path / "ring.jsonl"
        done = await migrate(source, target, clock)
        assert (done.after.counts.total(), done.after.differences) == (len(held), 0)
        if stop:
            ledger = await new_ledger(store=stop.url, store_prefix=stop.prefix, **sample.SETTINGS)
            assert await sample.answers(ledger) == expected, kind
            assert await ledger.store.tally() == await first.store.tally()
        source = target
    assert await everything(ledger.store, clock) == held
    assert await everything(first.store, clock) == held


@on_sqlite
async def test_target_goes_on_where_the_source_stopped(address, new_address, new_ledger, clock):
    first = await new_ledger(**sample.SETTINGS)
    began = clock.now / SECOND
    await sample.fill(first, clock)
    target = new_address("sqlite")
    await migrate(place(address), place(target), clock)
    ledger = await new_ledger(store=target.url, store_prefix=target.prefix, **sample.SETTINGS)
    api, runs = api_of(ledger), await first.store.tally()

    assert (await api.post("/v1/manifest/fix-1/run")).json()["code"] == "already_ran"
    busy = await api.post("/v1/runs", json={"job": "hold_exclusive", "params": {"folder": "."}})
    assert busy.json()["code"] == "job_busy"
    assert (await sample.post(api, "/v1/events", events=sample.events(began)))["duplicates"] == 3
    assert (await api.post("/v1/runs", **sample.IDEMPOTENT)).is_success
    await Scheduler(ledger).run_pass()
    assert await ledger.store.tally() == runs

    started = await start(ledger)
    assert sorted(run.job for run in started) == ["add", "add", "flaky", "leak"]
    assert any(b"hunter2" in bytes(run.params) for run in started)


async def test_long_log_keeps_its_numbers_and_dropped_count(address, store, other):
    source, origin = other
    await put(origin, finished("a", policy=Policy(max_log_lines=1200)), finished("b"))
    for first in (1, 1001):
        await origin.append_logs([append("a", range(first, first + 1000), cap=1200)], NOW)

    await migrate(source, place(address), now)

    assert await log_of(store, "a", after=1998) == (800, 2000, {1999: "1999", 2000: "2000"})
    assert await everything(store) == await everything(origin)


@pytest.mark.parametrize("address", ["redis"], indirect=True)
@pytest.mark.servers
async def test_redis_gets_the_remaining_ttl(address, other):
    source, origin = other
    await put(origin, finished("a"))
    await origin.append_logs([append("a", ["kept"])], NOW)

    await migrate(source, place(address), lambda: NOW + 89 * DAY)

    raw = samples.raw(address)
    async with raw.connect(address) as client:
        for key in ("run:a", "log:a"):
            assert 86_000 < await client.ttl(raw.key(address, key)) <= 86_400


@on_sqlite
@pytest.mark.parametrize("ticks", range(1, 16))
async def test_run_that_expires_at_any_moment_is_no_difference(address, store, other, ticks):
    await put(store, finished("a", once="key"))
    await store.append_logs([append("a", ["one", "two"])], NOW)
    times = iter([samples.EXPIRY - 1] * ticks)

    done = await migrate(place(address), other[0], lambda: next(times, samples.EXPIRY))

    assert done.after.differences == 0
    assert done.after.counts["guards", "same"] == 1


@on_sqlite
@pytest.mark.slow
async def test_memory_does_not_hold_the_history(address, store, other, tmp_path):
    text = Raw(b'"%s"' % (b"x" * 5000))
    for batch in range(6):
        ids = [f"{batch}-{n}" for n in range(1000)]
        await put(store, *(finished(id, params=text) for id in ids[:500]))
        await store.append_events([samples.event(id, data=text) for id in ids])
    history_bytes = 9000 * len(text)

    tracemalloc.start()
    try:
        await migrate(place(address), tmp_path / "backup.jsonl", now)
        done = await migrate(tmp_path / "backup.jsonl", other[0], now)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert (done.after.counts.total(), done.after.differences) == (9000, 0)
    assert peak < history_bytes / 3


@on_sqlite
async def test_copy_that_stopped_within_a_log_is_continued(address, store, other):
    target, partial = other
    await put(store, finished("a"), finished("b"), finished("c"))
    await store.append_logs([append(id, "vwxyz", skipped=10) for id in "abc"], NOW)
    await put(partial, finished("c"), finished("b"))
    await partial.append_logs([append("c", "vw", skipped=10)], NOW)

    done = await migrate(place(address), target, now)

    assert done.before.counts["log_lines", "missing"] == 13
    assert done.after.differences == 0
    assert await everything(partial) == await everything(store)


@on_sqlite
async def test_what_the_target_holds_is_reported_and_never_replaced(address, store, other):
    target, used = other
    waiting = samples.queued("changed", once="key")
    await put(store, waiting, finished("clash"), finished("log"))
    await store.append_logs([append(id, "abc") for id in ("changed", "clash", "log")], NOW)
    await put(used, lifecycle.cancel(waiting, NOW, "me"), finished("clash", at=NOW - 1))
    await put(used, finished("log"))
    await used.append_logs([append("log", "z", skipped=5)], NOW)
    held = await everything(used)

    foreseen = (await migrate(place(address), target, now, dry_run=True)).before
    done = await migrate(place(address), target, now)

    assert "run changed is not the same on both sides" in foreseen.first_differences
    assert await everything(used) == held
    assert {
        'the guard "key" is not the same on both sides',
        "run changed is not the same on both sides",
        "run clash is only in the source",
        "run clash is only in the target",
        "line 1 of the log of run log is only in the source",
        "line 6 of the log of run log is only in the target",
    } <= set(done.after.first_differences)


@on_sqlite
@pytest.mark.parametrize("side", ["source", "target"])
async def test_live_worker_is_refused_until_its_heartbeat_runs_out(address, store, other, side):
    worker = WorkerStatus("busy-1", "jobledger", NOW, NOW, NOW + 30 * SECOND)
    stopped = replace(worker, name="gone", departure="stopped")
    await put(store, finished("a"))
    await put(
        store if side == "source" else other[1],
        *(worker_record(it, None) for it in (worker, stopped)),
    )

    with pytest.raises(Conflict, match=rf"workers are live on the {side} \(busy-1\)"):
        await migrate(place(address), other[0], now)
    assert await samples.get(other[1], "a") is None

    await migrate(place(address), other[0], lambda: worker.silent_at)
    assert await samples.get(other[1], "a") is not None


async def test_neither_a_mistyped_source_nor_a_dry_run_creates_a_store(address, other):
    real, store = other
    await put(store, finished("a"))

    with pytest.raises(ConfigError, match=f'no deployment with the prefix "{address.prefix}"'):
        await migrate(place(address), real, now)
    done = await migrate(real, place(address), now, dry_run=True)

    assert (done.before.counts["runs", "missing"], done.after) == (1, None)
    async with opened(place(address), create=False) as absent:
        assert absent is None
    await migrate(real, place(address), now)
    async with opened(place(address), create=False) as present:
        assert await samples.get(present, "a") is not None


@pytest.mark.parametrize("address", ["azure"], indirect=True)
@pytest.mark.servers
async def test_source_and_target_may_have_different_azure_credentials(
    address, store, new_address, azure_proxy, azurite, monkeypatch
):
    await put(store, finished("a"))
    target = new_address("azure")
    monkeypatch.setenv("SOURCE_AZURE_STORAGE_CONNECTION_STRING", azurite.connection_string)
    usage = azure_proxy.count()

    done = await migrate(place(address), place(target), now, dry_run=True)

    assert done.before.counts["runs", "missing"] == 1
    # Only the look for the target went through its own connection.
    assert usage.requests == 1
