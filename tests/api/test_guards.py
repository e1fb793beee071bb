import asyncio
import json
from collections import Counter

import pytest

from jobledger.model.changes import Change, RecordWrite
from jobledger.model.guards import guard_key, lock_key
from tests.inprocess import all_pages, api_of, finish, start, submit
from tests.stores import on_sqlite

ONCE = {"job": "add", "params": {"a": 1}, "once": "fix/17 é"}
EXCLUSIVE = {"job": "hold_exclusive", "params": {"folder": "x"}}


@pytest.fixture
def manifest(tmp_path):
    path = tmp_path / "manifest.json"
    path.write_text(json.dumps([{"id": "fix/1 é", "job_type": "add", "params": {"a": 2**63 - 1}}]))
    return path


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/runs", ONCE | {"job": "echo", "params": {}}),
        ("/v1/runs", EXCLUSIVE),
        ("/v1/manifest/fix/1 é/run", None),
    ],
    ids=["once", "exclusive", "manifest"],
)
async def test_twenty_racing_calls_over_two_replicas_start_one_run(
    new_ledger, manifest, path, body
):
    apis = [api_of(await new_ledger(manifest=manifest)) for _ in range(2)]

    answers = await asyncio.gather(*(apis[n % 2].post(path, json=body) for n in range(20)))

    [run] = await all_pages(apis[0], "/v1/runs")
    assert Counter(answer.status_code for answer in answers) == {202: 1, 409: 19}
    assert {a.json()["run_id"] for a in answers if a.status_code == 409} == {run["id"]}


async def test_a_refused_request_spends_neither_guard_nor_lock(api):
    bad = await api.post("/v1/runs", json=EXCLUSIVE | {"params": {}, "once": "a"})
    await submit(api, **EXCLUSIVE, once="a")
    busy = await api.post("/v1/runs", json=EXCLUSIVE | {"once": "b"})

    assert (bad.status_code, busy.json()["code"]) == (422, "job_busy")
    assert [guard["key"] for guard in await all_pages(api, "/v1/guards")] == ["a"]


@pytest.mark.parametrize("ending", ["succeeded", "error", "worker_lost"])
async def test_any_ending_frees_the_lock(api, ledger, ending):
    await submit(api, **EXCLUSIVE)
    await finish(ledger, *await start(ledger), ending)

    assert (await api.post("/v1/runs", json=EXCLUSIVE)).status_code == 202


async def test_a_guard_outlives_failure_cancellation_and_deletion(api, ledger):
    failed = await submit(api, once="failed")
    await finish(ledger, *await start(ledger), "error")
    canceled = await submit(api, once="canceled")
    await api.post(f"/v1/runs/{canceled['id']}/cancel")
    assert (await api.post(f"/v1/runs/{failed['id']}/rerun")).json()["code"] == "guarded_run"

    for run in (failed, canceled):
        assert (await api.delete(f"/v1/runs/{run['id']}")).status_code == 204

    for key, run in (("failed", failed), ("canceled", canceled)):
        again = await api.post("/v1/runs", json=ONCE | {"once": key})
        assert (again.status_code, again.json()["code"]) == (409, "already_ran")
        guard = again.json()["guard"]
        assert (guard["key"], guard["run_id"], guard["outcome"]) == (key, run["id"], key)


async def test_a_manifest_entry_cannot_run_again_after_its_history_has_expired(
    new_ledger, manifest, clock
):
    ledger = await new_ledger(manifest=manifest)
    api = api_of(ledger)
    [fresh] = (await api.get("/v1/manifest")).json()["items"]
    run = (await api.post("/v1/manifest/fix/1 é/run")).json()
    await finish(ledger, *await start(ledger))
    clock.advance(days=400)
    assert await ledger.store.purge([run["id"]], clock()) == 1

    [entry] = (await api.get("/v1/manifest")).json()["items"]

    unused = {"can_run": True, "guard": None, "changed": None, "can_release": False}
    assert fresh == entry | unused | {"actions": ["run"]}
    assert entry["actions"] == ["release"]
    assert (run["origin"], run["params"]) == ("manifest", {"a": 2**63 - 1})
    assert (entry["can_run"], entry["run"]) == (False, None)
    assert (entry["guard"]["key"], entry["guard"]["outcome"]) == ("manifest:fix/1 é", "succeeded")
    assert (await api.post("/v1/manifest/fix/1 é/run")).status_code == 409


async def test_a_release_allows_exactly_one_more_run_and_stays_on_record(api, ledger):
    release = {"key": ONCE["once"], "reason": "wrong database"}
    assert (await api.post("/v1/guards/release", json=release)).status_code == 404
    first = await submit(api, **ONCE)
    assert (await api.post("/v1/guards/release", json=release)).json()["code"] == "run_unfinished"
    assert not (await all_pages(api, "/v1/guards"))[0]["can_release"]
    await finish(ledger, *await start(ledger), "error")
    assert (await all_pages(api, "/v1/guards"))[0]["can_release"]

    for _ in range(2):
        assert (await api.post("/v1/guards/release", json=release)).json()["released"]
    answers = await asyncio.gather(*(api.post("/v1/runs", json=ONCE) for _ in range(4)))
    second = await finish(ledger, *await start(ledger))

    assert sorted(answer.status_code for answer in answers) == [202, 409, 409, 409]
    [guard] = await all_pages(api, "/v1/guards")
    assert (guard["run_id"], guard["outcome"], guard["released"]) == (second.id, "succeeded", False)
    assert [(r["run_id"], r["outcome"], r["reason"]) for r in guard["releases"]] == [
        (first["id"], "failed", "wrong database")
    ]


@on_sqlite
async def test_a_job_that_the_manifest_names_runs_only_through_it(new_ledger, manifest):
    closed = api_of(await new_ledger(manifest=manifest))
    opened = api_of(await new_ledger(manifest=manifest, job_options={"add": {"adhoc": True}}))
    earlier = await submit(opened)

    assert (await closed.post("/v1/runs", json=ONCE)).json()["code"] == "job_not_adhoc"
    assert (await closed.post(f"/v1/runs/{earlier['id']}/rerun")).json()["code"] == "job_not_adhoc"
    unknown = await closed.post("/v1/manifest/fix/2/run")
    assert (unknown.status_code, unknown.json()["code"]) == (404, "entry_not_found")


@on_sqlite
async def test_a_run_finishes_and_restores_its_guard_if_the_store_lost_its_records(api, ledger):
    await submit(api, **EXCLUSIVE, once="k")
    lost = await ledger.store.get_records([guard_key("k"), lock_key("hold_exclusive")])
    await ledger.commit(Change(records=tuple(RecordWrite(record, None) for record in lost)))

    assert (await finish(ledger, *await start(ledger))).state == "succeeded"
    assert [guard["outcome"] for guard in await all_pages(api, "/v1/guards")] == ["succeeded"]


@on_sqlite
async def test_a_guard_whose_unfinished_run_is_gone_can_be_released(api, clock):
    await api.post("/v1/guards/take", json={"key": "k", "job": "migrate"})
    clock.advance(days=400)
    await api.post("/v1/prune", json={"event_days": 1})
    assert await all_pages(api, "/v1/runs") == []

    [guard] = await all_pages(api, "/v1/guards")

    assert (guard["outcome"], guard["can_release"]) == (None, True)
    assert (await api.post("/v1/guards/release", json={"key": "k", "reason": "lost"})).is_success
