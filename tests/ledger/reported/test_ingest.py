import asyncio
import json

import pytest
from msgspec.structs import replace

from jobledger.ledger.reported.ingest import ingest_celery
from jobledger.model import lifecycle, limits
from jobledger.model.errors import StoreUnavailable
from jobledger.model.run import Container
from jobledger.model.times import SECOND
from tests.inprocess import all_pages, api_of, submit
from tests.ledger.reported.sending import (
    EARLIER,
    event,
    items,
    read,
    send,
    send_celery,
    task,
    worker,
)
from tests.stores import on_sqlite


async def test_reported_run_is_in_the_same_lists_and_routes(api):
    executed = await submit(api)
    answer = await send(
        api,
        event("queued", 0, job="backup", labels={"db": "a"}, data={"params": {"n": 2**63 - 1}}),
        event("started", 1, worker="host-1", data={"parent_id": "p/1"}),
        event("retrying", 2, data={"error": "busy"}),
        event("started", 4, worker="host-2"),
        {"type": "checkpoint", "run_id": "r1", "timestamp": EARLIER + 5},
        event("succeeded", 6, data={"result": {"rows": 3}}),
    )
    assert answer == {"accepted": 6, "duplicates": 0, "rejected": [], "run_ids": ["r1"]}
    run = await read(api, "runs/r1")
    expected = {
        "job": "backup",
        "origin": "reported",
        "state": "succeeded",
        "attempt": 2,
        "worker": "host-2",
        "params": {"n": 2**63 - 1},
        "result": {"rows": 3},
        "error": None,
        "labels": {"db": "a"},
        "created_at": "2029-12-31T23:43:20Z",
        "started_at": "2029-12-31T23:43:21Z",
        "finished_at": "2029-12-31T23:43:26Z",
        "expires_at": None,
    }
    assert {name: run[name] for name in expected} == expected
    assert run["parent_id"].startswith("x-")
    assert [it["id"] for it in await items(api, "runs")] == [executed["id"], "r1"]
    assert await items(api, "runs", job="backup", state="succeeded", label="db=a") == [run]
    timeline = await all_pages(api, "/v1/runs/r1/timeline", limit=4)
    assert [(it["type"], it["state"], it["by"], it["detail"]) for it in timeline] == [
        ("run.queued", "queued", None, None),
        ("run.started", "running", "host-1", None),
        ("run.retrying", "retrying", None, "Error: busy"),
        ("run.started", "running", "host-2", None),
        ("checkpoint", None, None, None),
        ("run.succeeded", "succeeded", None, None),
    ]
    assert (await api.post("/v1/runs/r1/rerun")).status_code == 409


async def test_duplicate_adds_no_row_and_changes_nothing(api, ledger, clock):
    batch = [event("started", 0), event("retrying", None, id="e2"), event("started", 5000)]
    await send(api, *batch)
    before = await ledger.get("r1")
    clock.advance(60)
    answer = await send(api, *batch, event("succeeded", 9, id="e2"))
    assert (answer["accepted"], answer["duplicates"], answer["run_ids"]) == (0, 4, ["r1"])
    assert await ledger.get("r1") == before
    assert len(await items(api, "events")) == 3
    counted = ledger.metrics.registry.get_sample_value
    assert counted("jobledger_events_total", {"outcome": "accepted"}) == 3
    assert counted("jobledger_events_total", {"outcome": "duplicate"}) == 4


@on_sqlite
async def test_event_without_id_or_timestamp_is_always_new_and_keeps_its_place(api):
    steps = ["queued", "started", "retrying", "started"]
    await send(api, *(event(step, None) for step in steps))
    assert (await read(api, "runs/r1"))["state"] == "running"
    assert [it["type"][4:] for it in await items(api, "runs/r1/timeline")] == steps
    assert (await send(api, event("queued", None)))["accepted"] == 1


@on_sqlite
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("text", "valid dictionary"),
        ({"type": "run.started"}, "run_id: is required"),
        (event("started", timestamp="noon"), "timestamp"),
        (event("started", timestamp="9999-01-01T00:00:00Z"), "before the year 2255"),
        (event("started", jobs="x"), "jobs: unknown name"),
        (event("started", labels={"a": "x" * 5000}), "labels take"),
        (event("started", data={"params": "x" * 300_000}), "data.params"),
        (event("started", data={"other": "x" * 700_000}), "the data takes"),
        (event("started", data={"other": "x" * 2_000_000}), "the data takes 20000"),
        (event("started", data={"kubernetes": {"namespace": "a"}}), "kubernetes.selector"),
    ],
)
async def test_bad_event_is_rejected_alone(api, bad, cause):
    answer = await send(api, event("queued", run_id="a"), bad, event("queued", run_id="b"))
    [rejection] = answer["rejected"]
    assert rejection["index"] == 1
    assert cause in rejection["detail"]
    assert (answer["accepted"], answer["run_ids"]) == (2, ["a", "b"])


@on_sqlite
async def test_bad_celery_events_are_rejected_alone(api):
    bad = [7, {}, {"type": "task-failed"}, task("sent", timestamp="x"), {"type": "worker-online"}]
    answer = await send_celery(api, *bad, task("started"))
    causes = [it["detail"].partition(":")[0] for it in answer["rejected"]]
    assert causes == ["an event is a JSON object", "type", "uuid", "timestamp", "hostname"]
    assert answer["accepted"] == 1


@on_sqlite
async def test_batch_past_the_limit_is_refused(api):
    answer = await api.post("/v1/events", json={"events": [event("queued")] * 1001})
    assert answer.status_code == 413


@on_sqlite
async def test_executed_run_takes_no_events_and_no_lines(api):
    run = await submit(api)
    answer = await send(api, event("succeeded", run_id=run["id"]))
    assert "executed by jobledger" in answer["rejected"][0]["detail"]
    assert await read(api, f"runs/{run['id']}") == run
    assert await items(api, "events") == []
    refused = await api.post(f"/v1/runs/{run['id']}/logs", json={"lines": [{"message": "x"}]})
    assert (refused.status_code, refused.json()["code"]) == (409, "run_not_reported")


async def test_concurrent_batches_about_one_run_lose_nothing(api, new_ledger):
    replicas = [api, api_of(await new_ledger())]
    await asyncio.gather(
        *(send(replicas[n % 2], event("started", n, labels={f"l{n}": "x"})) for n in range(8))
    )
    run = await read(api, "runs/r1")
    assert (run["attempt"], len(run["labels"])) == (8, 8)


@on_sqlite
async def test_repeat_makes_up_for_a_failure_between_storing_and_folding(api, ledger, monkeypatch):
    async def fail(*_):
        raise StoreUnavailable("gone")

    batch = [event("started", 0), event("failed", None, id="e2")]
    with monkeypatch.context() as patch:
        patch.setattr(ledger.store, "commit", fail)
        assert (await api.post("/v1/events", json={"events": batch})).status_code == 503
    assert (await send(api, *batch))["duplicates"] == 2
    run = await read(api, "runs/r1")
    assert (run["state"], run["started_at"]) == ("failed", "2029-12-31T23:43:20Z")


async def test_any_task_id_is_kept_and_reachable(api):
    ids = ["a/b?c#d", "..", "", "é" * 400, "nul\0", "\ud800", "plain-1"]
    body = json.dumps({"events": [task("received", uuid=id, name="t") for id in ids]})
    headers = {"content-type": "application/json"}
    answer = (await api.post("/v1/events/celery", content=body, headers=headers)).json()
    runs = [await read(api, f"runs/{id}") for id in answer["run_ids"]]
    assert len(runs) == len(ids)
    assert (runs[0]["labels"], runs[-1]["id"]) == ({"sender_id": "a/b?c#d"}, "plain-1")
    [found] = await items(api, "events", run_id="a/b?c#d")
    assert (found["run_id"], found["data"]["uuid"]) == (runs[0]["id"], "a/b?c#d")


async def test_oversized_or_unstorable_outcome_is_cut_and_lands(api):
    error = {"type": "E", "message": "\0" + "m" * 200_000, "traceback": "t" * 200_000 + "END"}
    await send(api, event("failed", data={"error": error, "result": "r" * 400_000}))
    await send_celery(api, task("failed", exception="E('x')", traceback="t" * 900_000 + "END"))
    for id in ("t1", "r1"):
        run = await read(api, f"runs/{id}")
        assert run["error"]["traceback"].endswith("END")
        assert len(run["error"]["traceback"]) <= limits.ERROR_BYTES
    assert run["error"]["message"].startswith("\\x00mmm")
    assert run["result"].endswith("bytes]")


async def test_events_are_filtered_and_paged_across_streams(api):
    beats = [worker("heartbeat", n, hostname=f"celery@{'ab'[n % 2]}") for n in (1, 2, 5)]
    await send_celery(api, task("started", 0), task("failed", 3), task("sent", 4, "t2"), *beats)

    async def listed(**query):
        events = await all_pages(api, "/v1/events", limit=2, **query)
        return [it["data"]["timestamp"] - EARLIER for it in events]

    assert await listed() == [5, 4, 3, 2, 1, 0]
    assert await listed(run_id="t1") == [3, 0]
    assert await listed(worker="celery@b") == [5, 1]
    assert await listed(type="task-failed") == [3]
    assert await listed(type="worker-heartbeat", worker="celery@a") == [2]
    assert await listed(since="2029-12-31T23:43:22Z", until="2029-12-31T23:43:24Z") == [4, 3, 2]


@on_sqlite
async def test_other_types_build_no_run_but_keep_one_alive(api, ledger):
    note = {"type": "note", "run_id": "r1", "timestamp": EARLIER}
    assert (await send(api, note))["run_ids"] == []
    await send(api, event("started", 1))
    await send(api, note | {"timestamp": EARLIER + 9})
    assert (await ledger.get("r1")).last_event_at == (EARLIER + 9) * SECOND


@on_sqlite
async def test_future_event_is_listed_and_retained_by_its_arrival(api, ledger, clock):
    await send(api, event("started", 10**6))
    run = await ledger.get("r1")
    assert run.created_at == run.last_event_at == clock.now


async def test_id_held_by_an_expired_run_is_taken_over(api, ledger):
    await send(api, event("succeeded", job="old"))
    await ledger.update(await ledger.get("r1"), lifecycle.expire)
    await send(api, event("started", 5, job="new"))
    run = await read(api, "runs/r1")
    assert (run["job"], run["state"]) == ("new", "running")


@on_sqlite
async def test_later_event_keeps_what_backfill_filled_in(api, ledger):
    pods = {"kubernetes": {"namespace": "jobs", "selector": "job-name=x"}}
    await send(api, event("succeeded", 1, data=pods))
    run = await ledger.get("r1")
    assert (run.runtime.source, run.runtime.locator) == ("kubernetes", pods["kubernetes"])
    filled = replace(run.runtime, status="filled", containers=(Container("main", 1, 2),))
    await ledger.update(run, lambda it: lifecycle.revise(it, runtime=filled))
    await send(api, event("succeeded", 2, data=pods))
    assert (await ledger.get("r1")).runtime == filled


@on_sqlite
async def test_history_keeps_its_own_times_and_registers_no_worker(api, ledger):
    then = (EARLIER + 50) * SECOND
    history = [task("started", 0), task("succeeded", timestamp=None), worker("heartbeat")]
    await ingest_celery(ledger, history, suppress_rules=True, received_at=then)
    run = await ledger.get("t1")
    assert (run.created_at, run.finished_at) == (EARLIER * SECOND, then)
    assert await items(api, "workers") == []


@on_sqlite
async def test_events_of_the_celery_engine_are_ignored(api):
    own = [task("sent", uuid="jobledger-attempt-1"), worker("online", hostname="jobledger@x")]
    assert (await send_celery(api, *own))["rejected"] == []
    assert await items(api, "events") == await items(api, "workers") == []


async def test_reported_log_keeps_the_newest_lines(api):
    lines = [{"message": f"line {n}\0", "level": "warning"} for n in range(550)]
    assert (await api.post("/v1/runs/r1/logs", json={"lines": lines})).status_code == 404
    await send(api, event("started"))
    for part in (lines[:300], [], lines[300:]):
        answer = await api.post("/v1/runs/r1/logs", json={"lines": part})
        assert answer.json() == {"accepted": len(part)}
    log = await read(api, "runs/r1/logs")
    assert (log["dropped"], len(log["items"])) == (50, 500)
    first = log["items"][0]
    assert (first["message"], first["level"], first["attempt"]) == ("line 50\\x00", "WARNING", 1)


@on_sqlite
@pytest.mark.parametrize("path", ["events", "events/celery", "runs/r1/logs"])
async def test_writing_needs_the_report_scope(new_ledger, path):
    token = {"name": "ui", "secret": "s" * 32, "scopes": ["read", "run"]}
    api = api_of(await new_ledger(tokens=[token]), headers={"authorization": f"Bearer {'s' * 32}"})
    assert (await api.post(f"/v1/{path}", json={})).status_code == 403


async def test_backlog_gives_the_same_runs_when_its_slices_overlap(ledger, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_ITEMS", 4)
    ids = [f"t{n}" for n in range(5)]
    kinds = "received", "started", "succeeded"
    sent = [task(kind, at, id) for at, kind in enumerate(kinds) for id in ids]
    outcome = await ingest_celery(ledger, [*sent, "no event", *sent])
    assert (outcome.accepted, outcome.duplicates, outcome.run_ids) == (15, 15, ids)
    assert [it.index for it in outcome.rejected] == [15]
    runs = await ledger.readable(ids)
    assert [(it.state, it.started_at) for it in runs] == [("succeeded", (EARLIER + 1) * SECOND)] * 5
