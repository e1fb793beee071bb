"""A run that needs approval starts only after someone else has approved what it will execute."""

import hashlib
import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from jobledger.config.tokens import Caller, Grant
from jobledger.host.approvers import require_identities
from jobledger.host.formats import refuse_new_features
from jobledger.ledger.core.workers import update_worker
from jobledger.ledger.flow.approvals import source_holds
from jobledger.ledger.flow.schedule import Scheduler
from jobledger.ledger.runs import approve, submit
from jobledger.ledger.runs.cancel import cancel
from jobledger.ledger.runs.children import Children
from jobledger.ledger.runs.submit import Request
from jobledger.ledger.runs.take_guard import take
from jobledger.model import approvals, lifecycle
from jobledger.model.errors import ConfigError, Refusal
from jobledger.model.reported import run_events
from jobledger.model.text import NULL, exact_json
from jobledger.model.times import DAY
from jobledger.model.workers import WorkerStatus
from jobledger.worker.bulk_runner import BulkRunner
from tests.adapters.postgres.raw import connect
from tests.api.teams import mcp_client, use
from tests.inprocess import all_pages, api_of, finish
from tests.inprocess import submit as post_run
from tests.ledger.flow.holding import end, ids, start_all, wake
from tests.ledger.flow.test_inbox import Application, mover_of
from tests.ledger.flow.test_previews import JOBS, Always
from tests.stores import on_sqlite

TOKENS = [
    {"name": name, "secret": name * 8, "scopes": ["admin"], "approves": approves}
    for name, approves in {"ann": ["*"], "bob": ["*"], "cat": ["*"], "dan": []}.items()
]
RIGHTS = Grant(frozenset({"read", "run"}), approves=("*",))
ANN, BOB = Caller.named("ann", RIGHTS), Caller.named("bob", RIGHTS)


@pytest.fixture
def careful(new_ledger):
    return lambda **settings: new_ledger(jobs=JOBS, tokens=TOKENS, **settings)


def clients(ledger):
    return [api_of(ledger, headers={"Authorization": f"Bearer {it['secret']}"}) for it in TOKENS]


async def get(api, id):
    return (await api.get(f"/v1/runs/{id}")).json()


async def approving(api, run, **body):
    body = {"digest": run["approval"]["digest"]} | body
    answer = await api.post(f"/v1/runs/{run['id']}/approve", json=body)
    return answer.status_code, answer.json().get("code")


async def waiting(api):
    return await all_pages(api, "/v1/runs", waiting_for="approval")


async def approved(ledger, run, caller=BOB):
    run = await ledger.get(run.id)
    return await approve.approve(ledger, run.id, caller, approvals.digest_of(run, run.approval))


async def meets(ledger, run, source):
    """Plays a worker with this source that has claimed the run. True if it may execute it."""
    holds = await source_holds(ledger, ledger.deployment.catalog.get(run.job), run, source)
    if holds:
        now = ledger.clock()
        await ledger.update(run, lambda it: lifecycle.hand_back(it, now, now, **holds))
    return not holds


async def test_a_run_waits_with_its_preview_until_someone_else_approves_it(careful):
    ledger = await careful()
    ann, bob, _, dan = clients(ledger)
    run = await post_run(ann, "fix", {"n": 1, "password": "hunter2"})
    source = hashlib.sha256(Path(JOBS[0]).read_bytes()).hexdigest()
    assert (run["waiting_for"]["kind"], run["approval"]["source_digest"]) == ("approval", source)

    [preview] = await start_all(ledger)
    assert (preview.id, preview.preview) == (run["approval"]["preview_id"], True)
    assert json.loads(bytes(preview.params)) == {"n": 1, "password": "hunter2"}
    assert "hunter2" not in str(await get(bob, preview.id))
    await finish(ledger, preview)
    assert await start_all(ledger) == []

    for api, offered in ((ann, {"reject"}), (bob, {"approve", "reject"}), (dan, set())):
        [listed] = await waiting(api)
        assert {"approve", "reject"} & set(listed["actions"]) == offered
    assert await approving(ann, run) == (403, "own_request")
    assert await approving(dan, run) == (403, "not_approver")
    other = await post_run(ann, "drop", {"n": 1})
    assert await approving(bob, run, digest=other["approval"]["digest"]) == (409, "digest_changed")
    for _ in range(2):
        assert await approving(bob, run, reason="looks right") == (200, None)

    assert ids(await start_all(ledger)) == [run["id"]]
    assert [it["id"] for it in await waiting(bob)] == [other["id"]]
    _, entry, _ = await all_pages(bob, f"/v1/runs/{run['id']}/timeline")
    detail = f"approved with the source {source[:12]}: looks right"
    assert (entry["by"], entry["detail"]) == ("bob", detail)
    assert (await bob.post(f"/v1/runs/{run['id']}/reject")).json()[
        "code"
    ] == "not_awaiting_approval"
    for event in ("requested", "approved"):
        labels = {"job_name": "fix", "event": event}
        assert ledger.metrics.registry.get_sample_value("jobledger_approvals_total", labels) == 1


async def test_rejecting_cancels_the_run_and_its_preview_and_releases_the_guard(careful):
    ledger = await careful()
    ann, bob, _, dan = clients(ledger)
    run = await post_run(ann, "fix", once="k")
    await wake(ledger)
    path = f"/v1/runs/{run['id']}/reject"
    assert (await dan.post(path)).status_code == 403
    for _ in range(2):
        shown = (await bob.post(path, json={"reason": "not today"})).json()
        assert (shown["state"], shown["reason"]) == ("canceled", "rejected")
    assert [shown["approval"][it] for it in ("status", "by")] == ["rejected", "bob"]
    assert await start_all(ledger) == await waiting(bob) == []
    assert await approving(bob, run) == (409, "run_finished")

    again = await post_run(ann, "fix", once="k")
    assert (await ann.delete(f"/v1/runs/{run['id']}")).status_code == 204
    [guard] = await all_pages(ann, "/v1/guards")
    [release] = guard["releases"]
    assert (guard["run_id"], guard["released"]) == (again["id"], False)
    assert (release["by"], release["reason"]) == ("bob", "rejected: not today")


@on_sqlite
async def test_a_waiting_run_that_is_canceled_or_expires_takes_its_preview_along(careful, clock):
    ledger = await careful(job_options={"fix": {"exclusive": False}})
    canceled = await submit.submit(ledger, Request("fix"), ANN)
    expired = await submit.submit(ledger, Request("fix", start_by=clock() + DAY), ANN)
    await wake(ledger)

    await cancel(ledger, canceled.id, BOB)
    clock.advance(days=2)

    assert await start_all(ledger) == []
    previews = [await ledger.get(approvals.preview_id(it)) for it in (canceled, expired)]
    assert [it.canceled_by for it in previews] == ["bob", "jobledger"]


@on_sqlite
async def test_no_way_of_submitting_gets_round_approval_or_hides_who_asked(
    careful, tmp_path, clock
):
    (manifest := tmp_path / "m.json").write_text('[{"id": "d-1", "job": "drop"}]')
    (schedules := tmp_path / "s.yaml").write_text("s: {task: drop, schedule: {cron: {minute: 0}}}")
    rules = [
        {"name": "each", "on": "run.failed", "job": "drop"},
        {"name": "some", "on": "run.failed", "job": "drop", "cooldown_seconds": 9, "group_by": []},
        {"name": "tell", "on": "run.awaiting_approval", "job": "plain"},
    ]
    ledger = await careful(
        manifest=manifest,
        schedules=schedules,
        automations=rules,
        job_options={"drop": {"adhoc": True}},
    )
    ann, bob, cat, _ = apis = clients(ledger)
    seen = set()

    async def may_approve():
        """For each run that has begun to wait, the tokens that are offered its approval."""
        await wake(ledger)
        found = {it["id"]: "" for it in await waiting(ann) if it["id"] not in seen}
        seen.update(found)
        for id in found:
            for api, token in zip(apis, TOKENS, strict=True):
                found[id] += token["name"][0] * ("approve" in (await get(api, id))["actions"])
        return sorted(found.values())

    async def fail(api):
        id = (await post_run(api, "plain"))["id"]
        [run] = [it for it in await start_all(ledger) if it.id == id]
        await Children(ledger).submit(run, Request("drop"), Always())
        await finish(ledger, run, "error")

    await ann.post("/v1/manifest/d-1/run")
    assert await may_approve() == ["bc"]
    await fail(ann)
    assert await may_approve() == ["bc"] * 3, "a child, and two rules' runs"
    await fail(ann)
    await fail(bob)
    assert await may_approve() == ["ac", "ac", "bc", "bc"]
    clock.advance(20)
    assert await may_approve() == ["c"], "the digest of both their triggers"

    old = await post_run(ann, "drop", labels={"old": "1"})
    await cat.post(f"/v1/runs/{old['id']}/reject")
    bulk = {"action": "rerun", "filter": {"label": ["old=1"]}}
    assert (await bob.post("/v1/runs/bulk", json=bulk)).status_code == 202
    for task in await BulkRunner(ledger).run_pass():
        await task
    assert await may_approve() == ["c"]
    await cat.post(f"/v1/runs/{old['id']}/rerun")
    assert await may_approve() == ["b"]

    scheduler = Scheduler(ledger)
    await scheduler.run_pass()
    clock.advance(3600)
    await scheduler.run_pass()
    assert await may_approve() == ["abc"]
    assert {it.job for it in await start_all(ledger)} == {"plain"}
    told = await all_pages(ann, "/v1/runs", label="automation=tell")
    assert sorted(it["parent_id"] for it in told) == sorted({*seen, old["id"]})


@on_sqlite
async def test_people_who_sign_in_are_told_apart_by_subject_and_not_by_name(careful):
    ledger = await careful()
    asker, namesake, renamed = (
        Caller.signed_in(name, "https://id.example", subject, RIGHTS)
        for name, subject in (("Kim", "1"), ("Kim", "2"), ("Kim Lee", "1"))
    )
    await submit.submit(ledger, Request("plain"), asker)
    [parent] = await start_all(ledger)
    child = await Children(ledger).submit(parent, Request("drop"), Always())
    with pytest.raises(Refusal, match="someone else must approve"):
        await approved(ledger, child, renamed)
    assert (await approved(ledger, child, namesake)).approval.decision.by == "Kim"


@on_sqlite
async def test_who_asked_is_passed_on_by_a_taken_guard_and_by_a_rules_celery_task(careful):
    rule = {"name": "tell", "on": "run.failed", "task": "shop.alert"}
    celery = {"celery_send": ["shop.*"], "celery_events": "memory://"}
    ledger = await careful(automations=[rule], **celery)
    asker = Caller.signed_in("Kim", "https://id.example", "1", RIGHTS)
    start = run_events.read("run.started", "r", ledger.clock(), job="x")
    await take(ledger, "key", start, asker)

    ann = clients(ledger)[0]
    await ann.post("/v1/events", json={"events": [{"type": "run.failed", "run_id": "r"}]})

    [task] = await all_pages(ann, "/v1/runs", job="shop.alert")
    assert approvals.askers_of(await ledger.get(task["id"])) == (asker.identity,)


async def test_a_changed_source_makes_even_a_resumed_run_wait_again(careful):
    rule = {"name": "tell", "on": "run.awaiting_approval", "job": "plain"}
    ledger = await careful(automations=[rule], job_options={"plain": {"queue": "alerts"}})
    bob = clients(ledger)[1]
    run = await approved(ledger, await submit.submit(ledger, Request("fix"), ANN))
    seen = await get(bob, run.id)
    [run] = await start_all(ledger)
    assert await meets(ledger, run, run.approval.source)
    await ledger.update(run, lambda it: lifecycle.save(it, exact_json(7), NULL, it.due_at, None))
    await end(ledger, run, lifecycle.Outcome("suspended"))

    assert not await meets(ledger, *await start_all(ledger), "new")
    [again] = await waiting(bob)
    assert (again["attempt"], again["approval"]["source_digest"]) == (1, "new")
    assert "source has changed" in again["waiting_for"]["detail"]
    assert await approving(bob, seen) == (409, "digest_changed")
    assert len(await all_pages(bob, "/v1/runs", label="automation=tell")) == 2

    # One more deploy comes before the preview: the request follows what the approver will see.
    [preview] = await start_all(ledger)
    assert (preview.id, bytes(preview.checkpoint)) == (again["approval"]["preview_id"], b"7")
    assert await meets(ledger, preview, "newer")
    assert await approving(bob, again) == (409, "digest_changed")
    await approved(ledger, run)
    assert await meets(ledger, *await start_all(ledger), "newer")


@on_sqlite
async def test_during_a_rollout_a_run_is_left_to_a_worker_with_the_approved_source(careful, clock):
    ledger = await careful()
    run = await approved(ledger, await submit.submit(ledger, Request("drop"), ANN))
    other = WorkerStatus("w2", "jobledger", clock(), clock(), clock() + DAY, queues=("default",))
    other = replace(other, sources={"drop": run.approval.source})
    await update_worker(ledger, "w2", lambda _: other)
    assert not await meets(ledger, *await start_all(ledger), "another")
    assert (await ledger.get(run.id)).approval == run.approval
    assert await start_all(ledger) == []

    clock.advance(1)
    await update_worker(ledger, "w2", lambda _: replace(other, draining=True))
    assert not await meets(ledger, *await start_all(ledger), "another")
    assert (await ledger.get(run.id)).awaits_approval


@on_sqlite
async def test_a_run_from_before_its_job_needed_approval_waits_too(careful):
    run = await submit.submit(await careful(), Request("plain"), ANN)
    ledger = await careful(job_options={"plain": {"approval": True}})
    assert not await meets(ledger, *await start_all(ledger), "s")
    assert await start_all(ledger) == []
    with pytest.raises(Refusal, match="someone else must approve"):
        await approved(ledger, run, ANN)
    await approved(ledger, run)
    assert await meets(ledger, *await start_all(ledger), "s")


@on_sqlite
async def test_approval_needs_identities_and_format_2(new_ledger, address):
    await (await address.open(format=1)).close()
    ledger = await new_ledger(jobs=JOBS)
    with pytest.raises(ConfigError, match='job "fix" needs approval, and all callers are anon'):
        require_identities(ledger.deployment)
    with pytest.raises(Refusal, match='the option preview of job "fix"'):
        refuse_new_features(ledger)
    for body in ({"job": "drop"}, {"job": "tidy", "preview": True}):
        answer = await api_of(ledger).post("/v1/runs", json=body)
        assert (answer.status_code, answer.json()["code"]) == (409, "upgrade_needed")


@on_sqlite
async def test_the_start_warns_of_a_job_that_nobody_may_approve(new_ledger, caplog):
    blind = TOKENS[0] | {"scopes": ["run"]}
    role = {"claim": {"sub": "*"}, "scopes": ["read"], "approves": ["fix"]}
    oidc = {"issuer": "http://127.0.0.1", "audience": "jobledger", "roles": [role]}

    require_identities((await new_ledger(jobs=JOBS, tokens=[blind], oidc=oidc)).deployment)

    assert 'job "drop" needs approval, and nobody may' in caplog.text
    assert 'job "fix"' not in caplog.text


@on_sqlite
async def test_mcp_marks_previews_and_shows_a_waiting_run_but_cannot_decide_on_it(careful):
    ledger = await careful()
    ann, bob, *_ = clients(ledger)
    async with mcp_client(ann) as asker, mcp_client(bob) as approver:
        assert (await use(asker, "submit_run", job="fix", preview=True))["preview"] is True
        id = (await use(asker, "submit_run", job="drop"))["id"]
        rows = (await use(approver, "find_runs"))["items"]
        assert {it["job"]: it.get("preview") for it in rows} == {"fix": True, "drop": None}
        [row] = (await use(approver, "find_runs", waiting_for="approval"))["items"]
        run = await use(approver, "get_run", id=row["id"])
        assert (run["id"], run["approval"]["status"]) == (id, "waiting")
        assert {"approve", "reject"}.isdisjoint(run["actions"])
        assert "code" in await use(approver, "act_on_run", id=id, action="approve")
    assert (await ledger.get(id)).awaits_approval


@pytest.mark.servers
@pytest.mark.parametrize("address", ["postgres"], indirect=True)
async def test_a_submit_in_a_transaction_waits_too_and_can_be_a_preview(careful, address):
    ledger = await careful()
    async with connect(address.url) as db:
        app = Application(db, address.prefix)
        real, preview = await app.submit("drop", "{}"), await app.submit("fix", "{}", preview=True)
        forged = await app.submit("drop", "{}", approval=None, askers=["name:cat"])
    await mover_of(ledger).run_pass()
    [started] = await start_all(ledger)
    assert (started.id, started.preview) == (preview, True)
    assert (await ledger.get(forged)).reason == "refused"
    await approved(ledger, await ledger.get(real))
    assert ids(await start_all(ledger)) == [real]
