"""A record that cannot be decoded harms no other, is never taken for absent, and can be removed."""

import pytest

from jobledger.ledger.core import logs
from jobledger.ledger.core.set_aside import LOST_LINE
from jobledger.ledger.core.workers import list_workers, update_worker
from jobledger.ledger.flow.rescue import rescue
from jobledger.ledger.flow.schedule import Scheduler
from jobledger.ledger.history.locations import Address
from jobledger.ledger.history.migrate import migrate
from jobledger.ledger.insight.doctor import check_up
from jobledger.ledger.upkeep.discard import discard
from jobledger.ledger.upkeep.prune import prune
from jobledger.model.errors import NotFound
from jobledger.model.guards import guard_key
from jobledger.model.indexes import Index, Span
from jobledger.model.run import Policy
from jobledger.model.workers import WorkerStatus, worker_key
from tests.callers import ANN
from tests.inprocess import all_pages, api_of, finish, start, submit
from tests.ledger.flow.holding import add, start_all, wake, with_options
from tests.ports.samples import LANE, finished, line, put, queued, raw
from tests.stores import STORES, on_sqlite


def garbage(_):
    return b"\x1e\0\xff{ not\njson"


def unknown_origin(body):
    return body.replace(b'"origin":"api"', b'"origin":"tomorrow"')


@pytest.fixture
def damage(address):
    return lambda what, id, edit=garbage: raw(address).damage(address, what, id, edit)


async def submit_in_order(api, clock, count, **fields):
    ids = []
    for _ in range(count):
        clock.advance(1)
        ids.append((await submit(api, **fields))["id"])
    return ids


async def listed(api, path="/v1/runs", field="id", **query):
    return [it[field] for it in await all_pages(api, path, limit=1, **query)]


async def named_by_doctor(ledger, **options):
    warnings = (await check_up(ledger, **options)).warnings
    return [it.message for it in warnings if it.code == "unreadable"]


async def test_unreadable_runs_hold_up_no_claim_list_or_sweep(ledger, api, clock, damage, address):
    ids = await submit_in_order(api, clock, 5, labels={"team": "a"})
    for id, edit in zip(ids, (garbage, unknown_origin, lambda _: b""), strict=False):
        await damage("run", id, edit)

    assert await listed(api) == await listed(api, label="team=a") == [ids[4], ids[3]]
    # The head of the lane is what the Celery engine publishes.
    [head] = await ledger.store.scan_runs(Index("due", LANE), Span(1))
    assert head.id == ids[3]
    assert [run.id for run in await start(ledger, 1) + await start(ledger, 1)] == ids[3:]
    clock.advance(days=1)
    assert await rescue(ledger, clock()) == 2
    clock.advance(days=100)
    assert (await prune(ledger)).deleted.runs == 2

    answer = await api.get(f"/v1/runs/{ids[1]}")
    assert (answer.status_code, answer.json()["code"]) == (409, "record_unreadable")
    assert "'tomorrow'" in answer.json()["detail"]
    assert 'jobledger_unreadable_reads_total{kind="run"}' in (await api.get("/metrics")).text
    warnings = await named_by_doctor(ledger)
    assert [sum(f"jobledger discard {id}" in it for it in warnings) for id in ids[:3]] == [1, 1, 1]
    assert (await damage("run", ids[1])).count(b"tomorrow") == 1

    assert [await discard(ledger, id) for id in ids[:3]] == ["run"] * 3
    assert await raw(address).leftovers(address) == []


async def test_unreadable_run_keeps_its_key_guard_and_lock_until_discarded(ledger, api, damage):
    body, key = {"job": "add", "params": {"a": 1}}, {"Idempotency-Key": "k"}
    repeated = (await api.post("/v1/runs", json=body, headers=key)).json()["id"]
    guarded = queued("guarded", ledger.clock(), once="once", policy=Policy(exclusive=True))
    await put(ledger.store, guarded)
    with pytest.raises(NotFound, match="nothing was removed"):
        await discard(ledger, "guarded")
    original = await damage("run", repeated)
    await damage("run", "guarded")

    assert (await api.post("/v1/runs", json=body, headers=key)).json()[
        "code"
    ] == "record_unreadable"
    await damage("run", repeated, lambda _: original)
    assert (await api.post("/v1/runs", json=body, headers=key)).json()["id"] == repeated

    await discard(ledger, "guarded")
    refusal = (await api.post("/v1/runs", json=body | {"once": "once"})).json()
    assert (refusal["code"], refusal["guard"]["outcome"]) == ("already_ran", "failed")
    assert await ledger.store.scan_records("lock", Span(1)) == []


@on_sqlite
async def test_discarding_a_run_lets_go_of_those_that_wait_for_it(new_ledger, damage):
    ledger = await with_options(new_ledger, max_running=1)
    bad, next_in_line = await add(ledger), await add(ledger)
    dependent = await add(ledger, after=[bad.id])
    await wake(ledger)
    await damage("run", bad.id)

    await discard(ledger, bad.id)

    assert [run.id for run in await start_all(ledger)] == [next_in_line.id]
    assert (await ledger.get(dependent.id)).reason == "dependency"


@on_sqlite
async def test_prune_keeps_the_guard_of_an_unreadable_run(new_ledger, clock, damage):
    ledger = await new_ledger(guard_retention_days=1, run_retention_days=1)
    await put(ledger.store, queued("a", clock(), once="key", policy=Policy(retention_days=0)))
    await finish(ledger, *await start(ledger))
    await damage("run", "a")
    clock.advance(days=2)
    assert (await prune(ledger)).deleted.guards == 0


@pytest.mark.parametrize("edit", [garbage, lambda it: it.replace(b"succeeded", b"postponed")])
async def test_unreadable_guard_still_refuses_a_second_run(new_ledger, clock, damage, edit):
    ledger = await new_ledger(guard_retention_days=1)
    api = api_of(ledger)
    for key in "abc":
        await submit_in_order(api, clock, 1, once=key)
    for run in await start(ledger):
        await finish(ledger, run)
    await damage("record", guard_key("c").id, edit)

    assert await listed(api, "/v1/guards", "key") == ["b", "a"]
    clock.advance(days=100)
    assert (await prune(ledger)).deleted.guards == 2
    again = await api.post("/v1/runs", json={"job": "add", "params": {"a": 1}, "once": "c"})
    assert (again.status_code, again.json()["code"]) == (409, "record_unreadable")
    [warning] = await named_by_doctor(ledger)
    assert "its key cannot run" in warning

    assert await discard(ledger, guard_key("c").id) == "guard"
    await submit(api, once="c")
    assert await listed(api, "/v1/guards", "key") == ["c"]
    assert await named_by_doctor(ledger) == []


@on_sqlite
async def test_unreadable_worker_or_schedule_stops_only_itself(new_ledger, clock, damage, tmp_path):
    file = tmp_path / "schedules.yaml"
    entry = "{}: {{task: add, kwargs: {{a: 1}}, schedule: {{interval: {{minutes: 1}}}}}}\n"
    file.write_text(entry.format("a") + entry.format("b"))
    ledger = await new_ledger(schedules=file)
    api, scheduler = api_of(ledger), Scheduler(ledger)
    await scheduler.run_pass()
    records = await ledger.store.scan_records("schedule", Span(2))
    await damage("record", next(it.id for it in records if b'"a"' in bytes(it.body)))
    clock.advance(60)
    await scheduler.run_pass()
    assert await listed(api, field="labels") == [{"schedule": "b"}]
    assert scheduler.pause() > 0
    schedules = (await api.get("/v1/schedules")).json()["items"]
    assert [it["last_run_id"] is None for it in schedules] == [True, False]

    for name in "aba":
        status = WorkerStatus(name, "jobledger", 0, clock(), clock())
        await update_worker(ledger, name, lambda _, status=status: status)
        await damage("record", worker_key("a").id)
    assert [worker.name for worker in await list_workers(ledger)] == ["b"]


async def test_unreadable_events_lines_and_entries_are_passed_over(ledger, api, clock, damage):
    sent = [{"type": "run.started", "run_id": id, "job": "j", "id": id} for id in "xyz"]
    assert (await api.post("/v1/events", json={"events": sent})).json()["accepted"] == 3
    keys = await listed(api, "/v1/events", "key")
    await damage("event", keys[0])
    await damage("run", "x")
    assert await listed(api, "/v1/events", "key") == keys[1:]
    ended = [{"type": "run.succeeded", "run_id": id} for id in "xy"]
    assert (await api.post("/v1/events", json={"events": ended})).json()["run_ids"] == ["y"]

    [id] = await submit_in_order(api, clock, 1, labels={"team": "a"})
    for message in ("one", "two"):
        await logs.append(ledger, await ledger.get(id), [line(message)])
    await damage("log", id)
    await damage("entry", id)
    assert [it.message for it in (await logs.read(ledger, ANN, id, 0, 10)).items] == [
        LOST_LINE,
        "two",
    ]
    assert await listed(api, label="team=a") == await listed(api, state="queued") == [id]
    assert [run.id for run in await start(ledger)] == [id]

    warnings = " ".join(await named_by_doctor(ledger, read_all=True))
    assert all(name in warnings for name in (f"event {keys[0]}", f"log {id}", "run x"))


@on_sqlite
async def test_expired_run_with_a_damaged_entry_can_be_discarded(ledger, damage, address):
    await put(ledger.store, finished("a"))
    await damage("entry", "a")
    [warning] = await named_by_doctor(ledger)
    assert "jobledger discard a" in warning
    assert await discard(ledger, "a") == "run"
    assert await raw(address).leftovers(address) == []


@pytest.mark.parametrize("address", [STORES[1], STORES[3]], indirect=True)
async def test_run_with_a_damaged_head_is_set_aside(ledger, api, clock, damage):
    bad, good = await submit_in_order(api, clock, 2)
    await damage("head", bad)
    assert [run.id for run in await start(ledger)] == await listed(api) == [good]
    assert (await api.post(f"/v1/runs/{bad}/cancel")).json()["code"] == "record_unreadable"
    assert await ledger.store.purge([bad], clock()) == 0
    assert len(await named_by_doctor(ledger)) == 1


@on_sqlite
async def test_backup_holds_the_rest_and_names_what_it_lacks(api, clock, damage, address, tmp_path):
    bad, good = await submit_in_order(api, clock, 2)
    await damage("run", bad)
    done = await migrate(Address(address.url, address.prefix), tmp_path / "all.jsonl", clock)
    assert [it.id for it in done.unreadable] == [bad]
    assert good in (tmp_path / "all.jsonl").read_text()
