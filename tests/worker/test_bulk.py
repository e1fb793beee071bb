"""Bulk actions, executed in this process as a `serve` process would."""

import asyncio
import copy
import itertools
import json

import pytest

from jobledger.config.tokens import Caller, Grant
from jobledger.ledger.core.listing import Filter
from jobledger.ledger.flow.rescue import rescue
from jobledger.ledger.runs import bulk
from jobledger.model.errors import StoreUnavailable
from jobledger.ports.store import needs_room
from jobledger.worker.bulk_runner import BulkRunner
from tests.inprocess import all_pages, api_of, finish, start, submit
from tests.stores import on_sqlite

FAILED = {"state": ["failed"]}
MAY_RUN = Caller.named("ops", Grant(frozenset({"run"})))


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(bulk, "BATCH_RUNS", 3)


async def failures(api, ledger, count, **fields):
    ids = [(await submit(api, **fields))["id"] for _ in range(count)]
    for run in await start(ledger):
        await finish(ledger, run, "error")
    return ids


async def ask(api, action, wanted, headers=None, **fields):
    body = {"action": action, "filter": wanted, **fields}
    answer = await api.post("/v1/runs/bulk", json=body, headers=headers)
    assert answer.status_code == (200 if fields.get("dry_run") else 202), answer.text
    return answer.json()


async def executed(api, ledger, run):
    await asyncio.gather(*await BulkRunner(ledger).run_pass())
    return await shown(api, run["id"])


async def shown(api, run_id):
    return (await api.get(f"/v1/runs/{run_id}")).json()


async def parents(api):
    return sorted(it["parent_id"] for it in await all_pages(api, "/v1/runs") if it["parent_id"])


def before_each_batch(monkeypatch, hook):
    """Calls `hook` with the batch's number, between reading its runs and changing them."""
    original, numbers = bulk.Execution.__init__, itertools.count(1)

    def hooked(self, *arguments):
        original(self, *arguments)
        plain = copy.copy(self.selection)

        async def batch(cursor):
            found = await plain.batch(cursor)
            await hook(next(numbers))
            return found

        self.selection.count, self.selection.batch = plain.count, batch

    monkeypatch.setattr(bulk.Execution, "__init__", hooked)


async def test_rerun_acts_once_on_each_run_and_logs_what_it_skips(api, ledger):
    ids = await failures(api, ledger, 5)
    (guarded,) = await failures(api, ledger, 1, once="only")
    single = (await api.post(f"/v1/runs/{ids[0]}/rerun")).json()
    assert (await shown(api, ids[0]))["rerun_id"] == single["id"]

    counted = await ask(api, "rerun", FAILED, dry_run=True)
    assert (counted["count"], counted["skipped"]) == (4, {"already_rerun": 1, "guarded_run": 1})
    assert await parents(api) == [ids[0]]

    run = await executed(api, ledger, await ask(api, "rerun", FAILED))
    assert run["result"] == {"count": 4, "skipped": counted["skipped"]}
    assert run["progress"] == {"done": 6, "total": 6}
    assert run["actions"] == ["delete"]
    assert await parents(api) == ids
    log = (await api.get(f"/v1/runs/{run['id']}/logs")).text
    assert f"skipped {guarded} (guarded_run)" in log
    assert f"already rerun as {single['id']}" in log
    assert (await ask(api, "rerun", FAILED, dry_run=True))["count"] == 0
    labels = {"action": "rerun", "outcome": "done"}
    assert ledger.metrics.registry.get_sample_value("jobledger_bulk_runs_total", labels) == 4


async def test_cancel_and_delete_leave_other_runs_and_guards(api, ledger):
    await failures(api, ledger, 1, once="only", labels={"team": "a"})
    for _ in range(3):
        await submit(api, labels={"team": "a"})
    other = await submit(api)
    team = {"label": ["team=a"]}

    run = await executed(api, ledger, await ask(api, "cancel", team))
    assert run["result"] == {"count": 3, "skipped": {}}
    await submit(api, labels={"team": "a"})
    run = await executed(api, ledger, await ask(api, "delete", team))
    assert run["result"] == {"count": 4, "skipped": {"run_unfinished": 1}}

    assert (await shown(api, other["id"]))["state"] == "queued"
    assert sum(n for it, n in (await ledger.store.tally()).items() if it.job == "add") == 2
    assert [it["key"] for it in await all_pages(api, "/v1/guards")] == ["only"]


@on_sqlite
async def test_confirmed_count_leaves_out_runs_that_came_or_failed_later(api, ledger, clock):
    ids = await failures(api, ledger, 2)
    await submit(api)
    counted = await ask(api, "rerun", FAILED, dry_run=True)
    clock.advance(1)
    await failures(api, ledger, 1)

    run = await executed(api, ledger, await ask(api, "rerun", FAILED, as_of=counted["as_of"]))

    assert counted["count"] == run["result"]["count"] == 2
    assert await parents(api) == ids


@on_sqlite
async def test_empty_filter_spares_the_bulk_run_and_later_runs(api, ledger, clock):
    await submit(api)
    run = await ask(api, "cancel", {})
    clock.advance(1)
    later = await submit(api)

    assert [it["name"] for it in (await api.get("/v1/overview")).json()["unserved"]] == ["default"]
    assert (await executed(api, ledger, run))["result"] == {"count": 1, "skipped": {}}
    assert (await shown(api, later["id"]))["state"] == "queued"


@on_sqlite
async def test_run_that_changes_after_it_was_read_is_skipped(api, ledger, monkeypatch):
    await submit(api)
    before_each_batch(monkeypatch, lambda _: start(ledger))

    run = await executed(api, ledger, await ask(api, "cancel", {"state": ["queued"]}))

    assert run["result"] == {"count": 0, "skipped": {"run_changed": 1}}


async def test_two_bulk_reruns_at_once_rerun_each_run_once(api, ledger):
    ids = await failures(api, ledger, 4)
    first, second = await ask(api, "rerun", FAILED), await ask(api, "rerun", FAILED)

    first, second = await executed(api, ledger, first), await shown(api, second["id"])

    assert first["result"]["count"] + second["result"]["count"] == 4
    assert await parents(api) == ids


@on_sqlite
async def test_pause_shutdown_and_cancel_stop_it_after_a_batch(api, ledger, monkeypatch):
    await failures(api, ledger, 10)
    run, runner, closing = await ask(api, "rerun", FAILED), BulkRunner(ledger), []
    path = f"/v1/runs/{run['id']}"

    async def interfere(number):
        if number == 2:
            closing.append(asyncio.create_task(runner.close()))
        else:
            await api.post(f"{path}/pause" if number == 1 else f"{path}/cancel")

    before_each_batch(monkeypatch, interfere)
    run = await executed(api, ledger, run)
    assert (run["waiting_for"]["kind"], run["progress"]) == ("resume", {"done": 3, "total": 10})
    assert await runner.run_pass() == []

    await api.post(f"{path}/resume")
    await asyncio.gather(*await runner.run_pass())
    await closing[0]
    run = await shown(api, run["id"])
    assert (run["state"], run["progress"]["done"]) == ("queued", 6)

    assert (await executed(api, ledger, run))["state"] == "canceled"
    assert len(await parents(api)) == 9


async def test_crash_between_a_batch_and_its_checkpoint_repeats_nothing(
    api, ledger, clock, monkeypatch
):
    ids = await failures(api, ledger, 5)
    run = await ask(api, "rerun", FAILED)

    async def die(*_):
        raise asyncio.CancelledError

    with monkeypatch.context() as patch:
        patch.setattr(bulk.Execution, "end_batch", die)
        await asyncio.wait(await BulkRunner(ledger).run_pass())
    assert len(await parents(api)) == 3
    clock.advance(ledger.settings.lease_seconds + 1)
    assert await rescue(ledger, clock()) == 1
    clock.advance(2)

    assert (await executed(api, ledger, run))["result"] == {"count": 5, "skipped": {}}
    assert await parents(api) == ids


@on_sqlite
async def test_rerun_whose_answer_is_lost_is_made_and_counted_once(api, ledger, monkeypatch):
    ids = await failures(api, ledger, 2)
    run, commit, lost = await ask(api, "rerun", FAILED), ledger.store.commit, []

    async def unanswered(changes, now):
        landed = await commit(changes, now)
        if len(changes[0].runs) == 2 and not lost:
            lost.extend(changes)
            raise StoreUnavailable("no answer")
        return landed

    monkeypatch.setattr(ledger.store, "commit", unanswered)

    assert (await executed(api, ledger, run))["result"] == {"count": 2, "skipped": {}}
    assert await parents(api) == ids
    # A store that is nearly full refuses reruns as it does other new runs.
    assert needs_room(lost[0])


@on_sqlite
async def test_it_acts_in_its_authors_name_and_with_no_more_rights(new_ledger):
    token = {"name": "ops", "secret": "secret-of-the-ops", "scopes": ["read", "run"]}
    ledger = await new_ledger(tokens=[token])
    api = api_of(ledger, headers={"Authorization": f"Bearer {token['secret']}"})
    await failures(api, ledger, 1)

    refused = await api.post("/v1/runs/bulk", json={"action": "delete", "filter": {}})
    assert (refused.status_code, refused.json()["code"]) == (403, "scope_missing")
    key = {"Idempotency-Key": "incident-1"}
    run = await ask(api, "rerun", FAILED, key)
    assert (await ask(api, "rerun", FAILED, key))["id"] == run["id"]
    await executed(api, ledger, run)
    assert {it["created_by"] for it in await all_pages(api, "/v1/runs")} == {"ops"}

    author = Caller.named("ops", *MAY_RUN.grants, Grant(frozenset({"admin"}), ("other",)))
    started = await bulk.start(ledger, bulk.Plan("delete", Filter(job="add"), author))
    run = await executed(api, ledger, {"id": started.id})
    assert run["result"] == {"count": 0, "skipped": {"not_allowed": 2}}


@on_sqlite
async def test_count_that_runs_out_of_time_goes_on_from_its_cursor(api, ledger, clock):
    await failures(api, ledger, 5)
    selection = bulk.Selection(ledger, bulk.Plan("rerun", Filter(), MAY_RUN), clock())
    first = await selection.count(seconds=0)

    rest = await ask(api, "rerun", {}, dry_run=True, cursor=first.next_cursor)

    assert (first.count, rest["count"], rest["next_cursor"]) == (3, 2, None)


@on_sqlite
async def test_mistaken_request_is_refused_and_stores_nothing(api):
    for body in (
        {"action": "rerun"},
        {"action": "pause", "filter": {}},
        {"action": "delete", "filter": {"jobs": "add"}},
        {"action": "delete", "filter": {"job": "\ud800"}},
        {"action": "delete", "filter": {"q": ""}},
        {"action": "delete", "filter": {}, "cursor": "x"},
        {"action": "delete", "filter": {"since": "2031-01-01", "until": "2030-01-01"}},
    ):
        headers = {"Content-Type": "application/json"}
        answer = await api.post("/v1/runs/bulk", content=json.dumps(body), headers=headers)
        assert answer.status_code in (400, 422), body
    assert await all_pages(api, "/v1/runs") == []


@on_sqlite
async def test_format_1_refuses_bulk_actions_and_notes_no_rerun(address, new_ledger):
    await (await address.open(format=1)).close()
    api = api_of(ledger := await new_ledger())
    (old,) = await failures(api, ledger, 1)

    answer = await api.post("/v1/runs/bulk", json={"action": "rerun", "filter": {}})

    assert (answer.status_code, answer.json()["code"]) == (409, "upgrade_needed")
    assert (await api.post(f"/v1/runs/{old}/rerun")).status_code == 202
    assert (await shown(api, old))["rerun_id"] is None
    overview = (await api.get("/v1/overview")).json()
    assert (overview["failing"], overview["waiting"][0]["count"]) == (None, 1)
