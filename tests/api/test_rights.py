import pytest

from jobledger.config.tokens import ALL_SCOPES, Caller, Grant
from jobledger.ledger.core import listing, paging
from jobledger.ledger.core.paging import PageRequest
from jobledger.ledger.flow import schedule
from jobledger.ledger.insight import rules, trends
from jobledger.ledger.runs import actions, cancel, guards, submit
from jobledger.model.builtin import BULK_JOB
from jobledger.model.errors import Forbidden
from jobledger.model.ids import idempotent_id, job_key
from jobledger.model.reported.report import UNKNOWN_JOB
from jobledger.model.trends.rollups import OTHER
from jobledger.worker.bulk_runner import BulkRunner
from tests.api import teams
from tests.api.teams import FOREIGN, OWN, TEAMS, add_run, api_for
from tests.inprocess import all_pages
from tests.ledger.flow.holding import wake
from tests.stores import on_sqlite


@pytest.fixture
async def ledger(new_ledger, tmp_path):
    return await teams.two_teams(new_ledger, tmp_path)


@pytest.fixture
def api(ledger):
    return api_for(ledger, OWN)


async def post(api, path, headers=None, **body):
    return (await api.post(path, json=body or None, headers=headers)).json()


@on_sqlite
async def test_grants_add_up_without_widening_each_other(ledger):
    grants = Grant(frozenset({"read"})), Grant(frozenset({"run"}), (f"{OWN}.*",))
    caller = Caller.signed_in("ann", "https://id.example", "1", *grants)
    own, foreign = [await add_run(ledger, team) for team in TEAMS]

    assert "cancel" in (await actions.show(ledger, caller, own)).actions
    assert not (await actions.show(ledger, caller, foreign)).actions
    with pytest.raises(Forbidden, match=f'lacks the scope "run" on the job "{FOREIGN}.job"'):
        await cancel.cancel(ledger, foreign.id, caller)
    with pytest.raises(Forbidden):
        await submit.submit(ledger, submit.Request(foreign.job), caller)


@on_sqlite
async def test_lists_say_job_by_job_what_the_caller_may_do(ledger):
    grants = Grant(frozenset({"read"})), Grant(ALL_SCOPES, (f"{OWN}.*",))
    caller, root = Caller.named("ann", *grants), api_for(ledger, "root")
    assert [it.actions for it in await guards.list_manifest(ledger, caller)] == [["run"], []]
    for team in TEAMS:
        await post(root, f"/v1/manifest/{team}/run")
        await teams.fail_all(ledger, team)
    jobs = f"{OWN}.task", f"{OWN}.elsewhere", f"{FOREIGN}.task"
    events = [{"type": "run.failed", "run_id": it, "job": it} for it in jobs]
    await post(root, "/v1/events", events=events)
    await teams.count(ledger)

    assert [it.actions for it in await guards.list_manifest(ledger, caller)] == [["release"], []]
    used = (await guards.list_guards(ledger, caller, PageRequest(limit=2))).items
    releasable = {it.job: (await guards.show(ledger, caller, it)).can_release for it in used}
    assert releasable == {f"{OWN}.job": True, f"{FOREIGN}.job": False}
    for listed in (schedule.list_schedules, rules.list_rules):
        assert [it.can_pause for it in await listed(ledger, caller)] == [True, False]
    groups = (await trends.error_groups(ledger, caller)).items
    assert len(groups) == 5
    assert {it.job for it in groups if it.can_rerun} == {f"{OWN}.job", f"{OWN}.task"}
    for name, allowed in (("reader", False), (OWN, True)):
        job = (await api_for(ledger, name).get("/v1/jobs")).json()["items"][0]
        assert (job["can_run"], job["can_pause"]) == (allowed, allowed)


async def test_a_list_of_few_jobs_equals_a_filtered_list_and_reads_no_foreign_entry(
    ledger, api, monkeypatch
):
    root = api_for(ledger, "root")
    for n in range(12):
        ledger.clock.advance(1)
        jobs = [f"{OWN}.{n % 2}", *[f"{FOREIGN}.x"] * (3 if n % 2 else 4)]
        ending = "run.failed" if n % 3 else "run.succeeded"
        events = [{"type": ending, "run_id": f"{n}-{m}", "job": it} for m, it in enumerate(jobs)]
        await post(root, "/v1/events", events=events)

    for query in ({}, {"state": "failed"}, {"order": "finished"}, {"job": f"{FOREIGN}.x"}):
        everything = await all_pages(root, "/v1/runs", **query)
        own = [it["id"] for it in everything if it["job"].startswith(OWN)]
        assert [it["id"] for it in await all_pages(api, "/v1/runs", limit=5, **query)] == own

    scan, scanned = ledger.store.scan_runs, []
    monkeypatch.setattr(ledger.store, "scan_runs", lambda *it: scanned.append(it[0]) or scan(*it))
    caller = Caller.named("ann", Grant(frozenset({"read"}), (f"{OWN}.*",)))
    await listing.list_runs(ledger, caller, listing.Filter(), "created", PageRequest())
    assert sorted(it.key for it in scanned) == [f"{OWN}.0", f"{OWN}.1"]


@on_sqlite
async def test_counts_and_trends_add_up_only_the_callers_jobs(ledger, api):
    for team in (FOREIGN, FOREIGN, OWN):
        await add_run(ledger, team)
        await teams.fail_all(ledger, team)
    event = {"type": "run.succeeded", "run_id": "r", "job": f"{OWN}.elsewhere"}
    await post(api, "/v1/events", events=[event])
    await teams.count(ledger)

    [point] = (await api.get("/v1/trends")).json()["items"]
    assert (point["failed"], point["succeeded"]) == (1, 1)
    assert point["seconds"] is not None
    assert sum((await api.get("/v1/stats")).json()["states"].values()) == 2
    assert (await api.get("/v1/runs")).json()["scanned"] == 2


@on_sqlite
async def test_foreign_relatives_of_a_run_are_neither_shown_nor_canceled(ledger, api):
    earlier = await add_run(ledger, FOREIGN)
    parent = await add_run(ledger, OWN, after=[earlier.id])
    own, foreign = [await add_run(ledger, it, None, "child", parent.id) for it in TEAMS]

    path = f"/v1/runs/{parent.id}"
    assert await all_pages(api, f"{path}/after") == [{"id": earlier.id, "job": None, "state": None}]
    counts = (await api.get(f"{path}/counts")).json()
    assert (counts["children"]["queued"], counts["after"]["gone"]) == (1, 1)
    assert [it["id"] for it in await all_pages(api, "/v1/runs", parent_id=parent.id)] == [own.id]

    await post(api, f"{path}/cancel", children=True)
    await wake(ledger)
    assert [(await ledger.get(it.id)).state for it in (own, foreign)] == ["canceled", "queued"]


@on_sqlite
async def test_a_bulk_action_stays_within_its_authors_jobs_and_belongs_to_its_author(ledger, api):
    own, foreign = [await add_run(ledger, team) for team in TEAMS]
    started = await post(api, "/v1/runs/bulk", action="cancel", filter={})
    for task in await BulkRunner(ledger).run_pass():
        await task

    path, other = f"/v1/runs/{started['id']}", api_for(ledger, FOREIGN)
    assert (await api.get(path)).json()["result"] == {"count": 1, "skipped": {}}
    assert [(await ledger.get(it.id)).state for it in (own, foreign)] == ["canceled", "queued"]
    assert [it["id"] for it in await all_pages(api, "/v1/runs")] == [started["id"], own.id]
    assert [it["id"] for it in await all_pages(other, "/v1/runs")] == [foreign.id]
    assert (await other.get(path)).status_code == 404


@on_sqlite
async def test_idempotency_keys_are_a_teams_own_and_once_keys_are_everyones(ledger, api):
    async def sent(name, team, key):
        key = {"Idempotency-Key": key}
        return (await post(api_for(ledger, name), "/v1/runs", key, job=f"{team}.job"))["id"]

    assert await sent("root", OWN, "k") == idempotent_id("k")
    ids = [await sent(team, team, "k") for team in (OWN, OWN, FOREIGN)]
    assert ids[0] == ids[1] and len({*ids, idempotent_id("k")}) == 3
    predictable = job_key(f"{OWN}.job", "k")
    assert await sent(FOREIGN, FOREIGN, predictable) != idempotent_id(predictable)
    assert await sent(OWN, OWN, predictable) == idempotent_id(predictable)

    used = await add_run(ledger, FOREIGN, once="fix")
    for refusal in (
        await post(api, "/v1/runs", job=f"{OWN}.job", once="fix"),
        await post(api, "/v1/guards/take", job=f"{OWN}.job", key="fix", run_id=used.id),
    ):
        assert (refusal["code"], refusal["guard"], refusal["run_id"]) == ("already_ran", None, None)
        assert FOREIGN not in refusal["detail"]


@on_sqlite
async def test_a_reporter_can_neither_take_over_a_run_nor_give_one_away(ledger, api):
    def event(type, run_id, team=None):
        return {"type": type, "run_id": run_id, "job": team and f"{team}.job"}

    await post(api_for(ledger, FOREIGN), "/v1/events", events=[event("run.started", "f", FOREIGN)])
    events = [
        event("run.succeeded", "o"),
        event("run.started", "o", OWN),
        event("run.failed", "f", OWN),
        event("run.failed", "o", FOREIGN),
        event("run.started", "nameless"),
    ]
    outcome = await post(api, "/v1/events", events=events)

    assert ([it["index"] for it in outcome["rejected"]], outcome["run_ids"]) == ([2, 3, 4], ["o"])
    assert [(await ledger.get(id)).state for id in "of"] == ["succeeded", "running"]
    assert [it["run_id"] for it in await all_pages(api, "/v1/events")] == ["o", "o"]


@on_sqlite
async def test_a_token_without_read_gets_its_own_values_and_nobody_elses(ledger):
    api = api_for(ledger, "runner")
    theirs = await add_run(ledger, FOREIGN)
    mine = await post(api, "/v1/runs", job=theirs.job, params={"value": "mine"})

    for id, params in ((theirs.id, {}), (mine["id"], {"value": "mine"})):
        canceled = await post(api, f"/v1/runs/{id}/cancel")
        again = await post(api, f"/v1/runs/{id}/rerun")
        for run in (canceled, again, await post(api, f"/v1/runs/{again['id']}/cancel")):
            assert (run["params"], run["labels"]) == (params, {})
    for guess in ({"q": f'"{FOREIGN}"'}, {"label": [f"team={FOREIGN}"]}):
        search = {"action": "delete", "filter": guess, "dry_run": True}
        assert (await post(api_for(ledger, "root"), "/v1/runs/bulk", **search))["count"] == 2
        found = await post(api, "/v1/runs/bulk", **search | {"action": "rerun"})
        assert (found["count"], found["skipped"]) == (0, {})


async def test_a_team_cannot_read_a_deleted_runs_events_by_reusing_its_id(ledger, api):
    other = api_for(ledger, FOREIGN)

    async def start(api, team):
        event = {"type": "run.started", "run_id": "nightly", "job": f"{team}.job"}
        return await post(api, "/v1/events", events=[event])

    await start(other, FOREIGN)
    end = {"type": "run.succeeded", "run_id": "nightly", "data": {"result": "salaries"}}
    await post(other, "/v1/events", events=[end])
    assert (await other.delete("/v1/runs/nightly")).is_success

    assert [it["code"] for it in (await start(api, OWN))["rejected"]] == ["job_not_allowed"]
    taken = await post(api, "/v1/guards/take", key="k", job=f"{OWN}.job", run_id="nightly")
    assert taken["code"] == "run_exists"
    assert await all_pages(api, "/v1/events") == []
    assert (await start(other, FOREIGN))["run_ids"] == ["nightly"]


@on_sqlite
async def test_a_team_cannot_speak_for_a_worker_by_naming_its_own_task(ledger, api):
    task = {"uuid": "t", "name": f"{OWN}.job", "hostname": "celery@shared"}
    events = [task | {"type": type} for type in ("task-started", "worker-online")]

    outcome = await post(api, "/v1/events/celery", events=events)

    assert [it["index"] for it in outcome["rejected"]] == [1]
    assert (await api_for(ledger, "root").get("/v1/workers")).json()["items"] == []


async def test_a_list_for_one_run_in_a_hundred_reads_a_bounded_number_of_entries(
    ledger, api, monkeypatch
):
    jobs = [f"{FOREIGN}.x" if n % 100 else f"{OWN}.{n // 100 % 2}" for n in range(300)]
    events = [{"type": "run.failed", "run_id": str(n), "job": it} for n, it in enumerate(jobs)]
    await post(api_for(ledger, "root"), "/v1/events", events=events)
    scan, read = ledger.store.scan_runs, []

    async def counting(*asked):
        read.extend(entries := await scan(*asked))
        return entries

    async def page(**query):
        read.clear()
        return (await api.get("/v1/runs", params={"limit": 2, **query})).json()

    monkeypatch.setattr(ledger.store, "scan_runs", counting)
    monkeypatch.setattr(paging, "SCAN_BUDGET", 50)
    for query in ({}, {"state": "failed"}):
        assert ([it["id"] for it in (await page(**query))["items"]], len(read)) == (
            ["200", "100"],
            3,
        )
    # No job has an index in this order, so the page ends with the budget.
    assert (await page(order="finished"))["next_cursor"] and len(read) == 3 + 12 + 48
    assert (await page(job=f"{FOREIGN}.x"), read) == (await page(job="none"), [])


def test_no_pattern_fits_a_name_that_mixes_teams():
    caller = Caller.named("ann", Grant(frozenset({"read"}), ("*bulk*", "[!p]*")))

    assert caller.may("read", "send_bulk_mail")
    assert not any(map(caller.knows, (BULK_JOB, OTHER, UNKNOWN_JOB)))
