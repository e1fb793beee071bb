"""Runs that wait, pause and go on, as the API shows them."""

import itertools

import pytest
from msgspec import Raw

from jobledger.ledger.core.views import moment
from jobledger.ledger.flow import pauses
from jobledger.model import lifecycle, limits
from jobledger.model.lifecycle import Outcome
from jobledger.model.run import Progress
from jobledger.model.text import NULL, exact_json
from jobledger.model.times import SECOND
from tests.callers import ANN
from tests.inprocess import all_pages, api_of, finish, start, submit
from tests.ledger.flow.holding import end, start_all, wake, with_options
from tests.stores import on_sqlite

REQUESTS = {
    "cancel": ("POST", "/cancel", None),
    "pause": ("POST", "/pause", None),
    "resume": ("POST", "/resume", None),
    "rerun": ("POST", "/rerun", None),
    "rerun_from_checkpoint": ("POST", "/rerun", {"from_checkpoint": True}),
    "delete": ("DELETE", "", None),
}


def soon(clock, seconds=60):
    return moment(clock() + seconds * SECOND).isoformat().replace("+00:00", "Z")


async def act(api, run_id, action):
    method, path, body = REQUESTS[action]
    return await api.request(method, f"/v1/runs/{run_id}{path}", json=body)


async def get(api, run_id):
    return (await api.get(f"/v1/runs/{run_id}")).json()


async def save(ledger, run, value, masked=NULL, progress=None):
    return await ledger.update(
        run, lambda it: lifecycle.save(it, exact_json(value), masked, it.due_at, progress)
    )


async def test_every_waiting_run_says_why_and_the_list_filters_by_it(new_ledger, clock):
    ledger = await with_options(new_ledger, max_running=1)
    api = api_of(ledger)
    runs = {"worker": await submit(api)}
    runs["limit"] = await submit(api, priority="high")
    runs["time"] = await submit(api, run_at=soon(clock), start_by=soon(clock, 90))
    runs["runs"] = await submit(api, after=[runs["worker"]["id"], runs["time"]["id"]])
    path = f"/v1/runs/{(await submit(api))['id']}/pause"
    runs["resume"] = (await api.post(path, json={"reason": "not on a Friday"})).json()

    assert {kind: run["waiting_for"]["kind"] for kind, run in runs.items()} == {
        kind: kind for kind in runs
    }
    for kind, run in runs.items():
        assert await all_pages(api, "/v1/runs", waiting_for=kind, limit=1) == [run]
    assert runs["time"]["waiting_for"]["until"] == soon(clock)
    assert (runs["time"]["start_by"], runs["limit"]["priority"]) == (soon(clock, 90), "high")
    assert runs["resume"]["waiting_for"]["detail"] == "paused by anonymous: not on a Friday"
    assert runs["resume"]["pause"]["time"] == soon(clock, 0)


@on_sqlite
@pytest.mark.parametrize(("kind", "name"), [("queue", "default"), ("job", "add")])
async def test_a_run_names_the_pause_of_its_queue_or_job(api, ledger, kind, name):
    id = (await submit(api))["id"]
    await pauses.pause(ledger, kind, name, ANN, "failover")

    [run] = await all_pages(api, "/v1/runs", waiting_for="resume")

    assert run["waiting_for"]["detail"] == f'{kind} "{name}" was paused by ann: failover'
    await pauses.resume(ledger, kind, name, ANN)
    assert (await get(api, id))["waiting_for"]["kind"] == "worker"


@on_sqlite
async def test_a_running_run_shows_its_pause_checkpoint_and_time_left(api, ledger):
    await submit(api)
    [run] = await start(ledger)
    await save(ledger, run, {"key": "hunter2"}, Raw(b'{"key":"***"}'), Progress(40, 100, 2))

    asked = (await act(api, run.id, "pause")).json()
    await end(ledger, run, Outcome("suspended"))
    held = await get(api, run.id)
    resumed = (await api.post(f"/v1/runs/{run.id}/resume", json={"reason": "go"})).json()

    assert (asked["state"], asked["waiting_for"], asked["seconds_left"]) == ("running", None, 30)
    assert (asked["pause"]["by"], asked["checkpoint"]) == ("anonymous", {"key": "***"})
    assert (held["waiting_for"]["kind"], held["seconds_left"]) == ("resume", None)
    assert (resumed["waiting_for"]["kind"], resumed["pause"]) == ("worker", None)
    assert (await all_pages(api, f"/v1/runs/{run.id}/timeline"))[-1]["detail"] == "resumed: go"


@on_sqlite
@pytest.mark.parametrize("exclusive", [False, True])
async def test_an_action_is_offered_exactly_if_it_would_change_something(new_ledger, exclusive):
    ledger = await new_ledger(job_options={"add": {"exclusive": exclusive}})
    api, offered = api_of(ledger), set()
    stages = ("queued", "paused", "running", "canceling", "error", "succeeded")
    for n, (stage, once, action) in enumerate(itertools.product(stages, (False, True), REQUESTS)):
        id = (await submit(api, once=f"key {n}" if once else None))["id"]
        if stage not in ("queued", "paused"):
            run = await save(ledger, *await start(ledger), 7)
        if stage in ("paused", "canceling"):
            await act(api, id, "pause" if stage == "paused" else "cancel")
        if stage in ("error", "succeeded"):
            await finish(ledger, run, stage)
        before = await get(api, id)

        answer = await act(api, id, action)

        changed = answer.status_code == 204 or (answer.is_success and answer.json() != before)
        assert changed == (action in before["actions"]), (stage, once, action, answer.text)
        offered.update(before["actions"])
        for left in await all_pages(api, "/v1/runs", state=["queued", "running"]):
            await end(ledger, await ledger.get(left["id"]), Outcome("succeeded"))
    assert offered == set(REQUESTS)


@on_sqlite
async def test_a_reader_is_offered_nothing_and_only_an_admin_may_delete(new_ledger):
    scopes = {"reader": ["read"], "runner": ["read", "run"], "admin": ["admin"]}
    tokens = [{"name": name, "secret": name * 4, "scopes": it} for name, it in scopes.items()]
    ledger = await new_ledger(tokens=tokens)
    apis = {it: api_of(ledger, headers={"Authorization": f"Bearer {it * 4}"}) for it in scopes}
    await submit(apis["runner"])
    run = await finish(ledger, *await start(ledger))

    offered = {name: (await get(api, run.id))["actions"] for name, api in apis.items()}

    assert offered == {"reader": [], "runner": ["rerun"], "admin": ["rerun", "delete"]}


async def test_a_run_once_run_goes_on_from_its_checkpoint_once_its_guard_is_released(api, ledger):
    await submit(api, once="fix")
    old = await finish(ledger, await save(ledger, *await start(ledger), 7), "error")
    refused = await act(api, old.id, "rerun_from_checkpoint")
    await api.post("/v1/guards/release", json={"key": "fix", "reason": "mended"})
    offered = (await get(api, old.id))["actions"]

    new = (await act(api, old.id, "rerun_from_checkpoint")).json()

    assert (refused.json()["code"], offered) == ("already_ran", ["rerun_from_checkpoint", "delete"])
    assert (new["checkpoint"], new["parent_id"]) == (7, old.id)
    assert (await get(api, old.id))["actions"] == ["delete"]


@on_sqlite
async def test_what_a_run_waits_for_is_listed_in_pages_with_its_states(api, ledger):
    ids = [(await submit(api))["id"] for _ in range(30)]
    batch = [{"job": "add", "params": {"a": 1}, "after": it} for it in (ids, ["nope"], [1])]
    waits, unknown, wrong = (await api.post("/v1/runs/batch", json={"runs": batch})).json()["items"]
    for run in await start(ledger, 2):
        await finish(ledger, run)
    await wake(ledger)
    await act(api, ids[0], "delete")

    listed = await all_pages(api, f"/v1/runs/{waits['run']['id']}/after", limit=28)

    assert [it["id"] for it in listed] == ids
    assert [it["state"] for it in listed] == [None, "succeeded", *["queued"] * 28]
    run = await get(api, waits["run"]["id"])
    assert (run["after_count"], run["waiting_for"]["detail"][:12]) == (30, "28 of the 30")
    assert (unknown["error"]["code"], wrong["status"]) == ("unknown_run", 422)
    assert await all_pages(api, f"/v1/runs/{ids[1]}/after") == []


@on_sqlite
async def test_a_long_timeline_says_where_it_dropped_how_many_entries(api, ledger):
    id = (await submit(api))["id"]
    for _ in range(110):
        await end(ledger, *await start(ledger), Outcome("snoozed", delay=0))

    page = (await api.get(f"/v1/runs/{id}/timeline")).json()

    gaps = {n: it["dropped_before"] for n, it in enumerate(page["items"]) if it["dropped_before"]}
    assert (len(page["items"]), page["dropped"], gaps) == (limits.TIMELINE_ENTRIES, 21, {10: 21})


@on_sqlite
async def test_metrics_count_suspensions_apart_from_retries_and_a_pause_is_no_wait(
    api, ledger, clock
):
    id = (await submit(api))["id"]
    await act(api, id, "pause")
    clock.advance(days=1)
    await act(api, id, "resume")
    clock.advance(2)
    for ending in ("snoozed", "suspended"):
        await end(ledger, *await start_all(ledger), Outcome(ending))
    [run] = await start(ledger)
    await act(api, id, "pause")
    await end(ledger, run, Outcome("suspended"))
    await act(api, id, "resume")
    await finish(ledger, *await start(ledger))

    def sample(name, **labels):
        labels["job_name"] = "add"
        return ledger.metrics.registry.get_sample_value(f"jobledger_{name}", labels)

    causes = ("snooze", "shutdown", "pause")
    assert [sample("suspensions_total", cause=it) for it in causes] == [1, 1, 1]
    assert (sample("run_pauses_total"), sample("retries_total")) == (2, 0)
    assert (sample("wait_seconds_count"), sample("wait_seconds_sum")) == (1, 2)


@on_sqlite
async def test_a_format_1_store_refuses_each_of_these_and_offers_none(format_1, api, clock):
    run = await submit(api)
    fields = {"priority": "high", "after": [run["id"]], "start_by": soon(clock)}
    bodies = [{"job": "add", "params": {"a": 1}, name: it} for name, it in fields.items()]

    answers = [await api.post("/v1/runs", json=body) for body in bodies]
    answers += [
        await act(api, run["id"], it) for it in ("pause", "resume", "rerun_from_checkpoint")
    ]

    assert {(it.status_code, it.json()["code"]) for it in answers} == {(409, "upgrade_needed")}
    assert [it["actions"] for it in await all_pages(api, "/v1/runs")] == [["cancel", "rerun"]]
