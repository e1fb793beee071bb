"""Pausing queues, jobs, schedules and automations, without a worker."""

import pytest

from jobledger.ledger.flow import pauses
from jobledger.ledger.flow.late_holds import late_holds
from jobledger.ledger.flow.schedule import Scheduler
from jobledger.ledger.insight.doctor import check_up
from jobledger.model import lifecycle
from tests.callers import ANN
from tests.inprocess import all_pages, api_of, finish, start, submit
from tests.ledger.flow.holding import add, ids, records, start_all, wake, with_options
from tests.stores import on_sqlite


async def meet(ledger, runs):
    """Plays a worker that has claimed these runs. Gives those that it would execute."""
    executed = []
    for run in runs:
        if holds := await late_holds(ledger, ledger.deployment.catalog.jobs[run.job], run):
            await ledger.write(
                run, lifecycle.hand_back(run, ledger.clock(), run.created_at, **holds)
            )
        else:
            executed.append(run)
    return executed


async def test_a_pause_says_who_and_why_on_every_replica_and_after_a_restart(
    api, new_ledger, clock
):
    other = api_of(await new_ledger())
    await submit(api, priority="low")
    answer = await api.post("/v1/queues/default/pause", json={"reason": "lag"})
    clock.advance(5)
    again = await other.post("/v1/queues/default/pause")

    paused = answer.json()["paused"]
    assert (paused["since"], paused["reason"]) == ("2030-01-01T00:00:00Z", "lag")
    assert again.json() == answer.json()
    assert (await other.get("/v1/queues")).json()["items"][0] == {
        "kind": "jobledger",
        "measured_at": None,
        "problem": None,
        "unserved": True,
        "name": "default",
        "engine": "local",
        "waiting": 1,
        "running": 0,
        "oldest_seconds": 5,
        "workers": 0,
        "paused": paused,
    }
    restarted = await new_ledger()
    assert restarted.pauses.of("queue", "default").by == paused["by"]
    assert [it.reason for it in (await check_up(restarted)).paused] == ["lag"]
    gauge = 'jobledger_paused_timestamp_seconds{kind="queue",name="default"}'
    assert gauge in (await other.get("/metrics")).text

    assert (await other.post("/v1/queues/default/resume")).json()["paused"] is None
    assert (await api.get("/v1/pauses")).json() == {"items": []}
    assert gauge not in (await api.get("/metrics")).text


@on_sqlite
@pytest.mark.parametrize("kind", ["queue", "job", "schedule", "automation"])
async def test_an_unknown_name_is_refused(api, kind):
    for action in ("pause", "resume"):
        answer = await api.post(f"/v1/{kind}s/no%2Fsuch%00/{action}")
        assert (answer.status_code, answer.json()["code"]) == (404, f"{kind}_not_found")


@on_sqlite
async def test_what_was_removed_while_paused_can_be_resumed(new_ledger, api):
    old = await new_ledger(automations=[{"name": "alert", "on": "run.failed", "job": "echo"}])
    await pauses.pause(old, "automation", "alert", ANN)

    assert (await api.post("/v1/automations/alert/resume")).status_code == 200
    assert await records(old, "pause") == []


@on_sqlite
async def test_format_1_refuses_a_pause(format_1, api):
    answer = await api.post("/v1/jobs/add/pause")
    assert (answer.status_code, answer.json()["code"]) == (409, "upgrade_needed")


async def test_a_paused_jobs_runs_are_held_and_return_in_their_order(ledger, monkeypatch):
    monkeypatch.setattr(pauses, "_MOST_IN_A_PASS", 2)
    await pauses.pause(ledger, "job", "add", ANN)
    runs = [await add(ledger) for _ in range(5)]
    *early, late = await start_all(ledger)
    assert await meet(ledger, early) == []
    assert await start_all(ledger) == []

    await pauses.resume(ledger, "job", "add", ANN)
    await wake(ledger)
    # A worker that had decided before the resume.
    now = ledger.clock()
    await ledger.write(late, lifecycle.hand_back(late, now, late.created_at, job_paused=True))
    ledger.clock.advance(1)

    started = await meet(ledger, await start_all(ledger))
    assert (ids(started), {run.attempt for run in started}) == (ids(runs), {1})


@on_sqlite
async def test_a_worker_that_has_not_heard_of_the_resume_holds_no_run(ledger, new_ledger):
    await pauses.pause(ledger, "job", "add", ANN)
    worker = await new_ledger()
    await pauses.resume(ledger, "job", "add", ANN)
    run = await add(ledger)
    assert ids(await meet(worker, await start_all(worker))) == [run.id]


@on_sqlite
async def test_a_changed_limit_by_reaches_the_runs_that_wait(new_ledger):
    old = await with_options(new_ledger, max_running=1, limit_by="a")
    runs = [await add(old, a, b=0) for a in (1, 2, 3)]
    ledger = await with_options(new_ledger, max_running=1, limit_by="b")
    ledger.clock.advance(1)

    assert await meet(ledger, await start_all(ledger)) == []
    for run in runs:
        [started] = await meet(ledger, await start_all(ledger))
        assert (started.id, started.attempt) == (run.id, 1)
        await finish(ledger, started)
    await wake(ledger)
    assert await records(ledger, "permits") == []


@on_sqlite
@pytest.mark.parametrize(
    ("catch_up", "hours"), [("skip", []), ("latest", ["03"]), ("all", ["01", "02", "03"])]
)
async def test_a_resumed_schedule_follows_its_catch_up(
    new_ledger, clock, tmp_path, catch_up, hours
):
    path = tmp_path / "schedules.yaml"
    options = f"catch_up: {catch_up}, overlap: allow"
    path.write_text(f"a/b: {{task: echo, schedule: {{cron: 0 * * * *}}, {options}}}")
    ledger = await new_ledger(schedules=path)
    # The scheduler's replica does not poll, as if it were frozen between its passes.
    api, scheduler = api_of(ledger), Scheduler(await new_ledger(schedules=path))
    await scheduler.run_pass()
    assert (await api.post("/v1/schedules/a%2Fb/pause")).status_code == 200
    for _ in range(3):
        clock.advance(3600)
        await scheduler.run_pass()
    assert await all_pages(api, "/v1/runs") == []

    await api.post("/v1/schedules/a%2Fb/resume")
    clock.advance(2)
    await scheduler.run_pass()
    assert sorted(run["run_at"][11:13] for run in await all_pages(api, "/v1/runs")) == hours


@on_sqlite
async def test_a_paused_rule_fires_only_for_what_happens_after_its_resume(new_ledger):
    ledger = await new_ledger(automations=[{"name": "alert", "on": "run.failed", "job": "echo"}])
    api = api_of(ledger)
    for action in ("pause", "resume"):
        await api.post(f"/v1/automations/alert/{action}")
        run = await submit(api)
        await finish(ledger, *await start(ledger), "error")

    [firing] = await all_pages(api, "/v1/runs", origin="automation")
    assert firing["parent_id"] == run["id"]


@on_sqlite
async def test_the_list_of_jobs_shows_priority_limits_and_back_off(new_ledger):
    options = {
        "priority": "low",
        "max_running": 2,
        "max_rate": "10/s",
        "limit_by": ["a"],
        "retry_backoff": 1.5,
    }
    api = api_of(await new_ledger(job_options={"add": options}))
    [job] = [it for it in (await api.get("/v1/jobs")).json()["items"] if it["name"] == "add"]
    assert options.items() <= job.items()
