"""`ctx.submit` and `ctx.after`, with real children of a worker."""

import pytest

from jobledger import Context
from jobledger.jobs.requests import ChildOptions, SubmitChild
from jobledger.ledger.runs.cancel import cancel
from jobledger.ledger.runs.delete import delete
from jobledger.model.text import exact_json
from jobledger.worker.answering import Answerer
from jobledger.worker.lease import Lease
from jobledger.worker.log_buffer import LogBuffer
from jobledger.worker.masking import NO_SECRETS
from tests.callers import ANN
from tests.inprocess import all_pages, finish, start, submit
from tests.ledger.flow.holding import wake
from tests.processes import eventually
from tests.stores import on_sqlite
from tests.worker import family_jobs
from tests.worker.test_checkpoints import Site, value
from tests.worker.test_rollouts import finished

pytestmark = pytest.mark.slow


@pytest.fixture
async def site(new_ledger):
    return Site(await new_ledger(jobs=[family_jobs.__file__], concurrency=1))


async def children_of(api, run_id):
    return await all_pages(api, "/v1/runs", parent_id=run_id, origin="child")


def test_a_plain_context_checks_a_submit_and_stores_nothing():
    ctx = Context()
    part = ctx.submit(family_jobs.export, 7, "2030-01")
    assert ctx.using(after=part).submit(family_jobs.publish, 7).job == "publish"
    assert list(ctx.after) == []
    with pytest.raises(TypeError, match='bad arguments for job "export"'):
        ctx.submit(family_jobs.export, 7)


def test_a_year_is_exported_once_and_published_although_its_parent_is_killed(launch, engine):
    launch.settings |= {"jobs": family_jobs.__file__, "lease_seconds": 3}
    if launch.address.kind == "azure":
        launch.settings["lease_seconds"] = 6
    replica, doomed = launch.serve("--no-worker"), launch.worker()
    parent = replica.submit("export_year", customer=7)
    eventually((launch.folder / "stalled").exists, "the parent to submit seven months")
    doomed.kill()
    launch.worker()

    assert replica.finished(parent)["attempt"] == 2
    last, *parts = replica.get("/v1/runs", parent_id=parent, origin="child")["items"]
    assert replica.finished(last["id"])["result"] == [f"7/{it}.csv" for it in family_jobs.MONTHS]
    assert [it["params"]["month"] for it in parts] == family_jobs.MONTHS[::-1]


@on_sqlite
async def test_a_job_submits_children_reads_them_in_order_and_is_told_of_refusals(site):
    api, ledger = site.api, site.ledger
    async with site.worker():
        repeats = await site.run("repeats")
        refused = await site.run("is_refused")
        parent = await site.run("fans_out", count=60)
        last = value(parent.result)
        ids = value((await ledger.get(last)).after)
        await finished(ledger, *ids)
        await api.post(f"/v1/runs/{last}/pause")
        await wake(ledger)
        await delete(ledger, ids[1], ANN)
        await api.post(f"/v1/runs/{last}/resume")
        [gathered] = await finished(ledger, last)

    words = sorted(it["params"]["word"] for it in await children_of(api, repeats.id))
    assert (repeats.attempt, words) == (3, ["a", "a", "a", "a", "b", "b"])
    codes = ["unknown_job", "invalid_params", "already_ran", "unknown_run"]
    assert value(refused.result) == codes + ["TypeError"] * 5
    assert len(await children_of(api, refused.id)) == 1
    assert (gathered.labels, gathered.priority) == ({"step": "last"}, "high")
    seen = value(gathered.result)
    assert seen["results"][1:] == [None, *map(str, range(58, -1, -1))]
    assert (seen["params"]["word"], seen["last"]) == ("key", "succeeded")
    assert "hunter2" not in str(seen)


@on_sqlite
async def test_a_submit_on_format_1_names_the_upgrade(format_1, site):
    async with site.worker():
        run = await site.run("fans_out", count=1)
    assert "ctx.submit" in run.error.message
    assert "jobledger upgrade" in run.error.message


@pytest.mark.parametrize("news", ["canceled", "lost"])
async def test_an_attempt_that_has_not_heard_of_its_end_submits_nothing(ledger, api, news):
    await submit(api)
    [run] = await start(ledger)
    lease = Lease(ledger, run, LogBuffer(ledger, run, NO_SECRETS), lambda: None)
    answerer, answers = Answerer(ledger, lease, NO_SECRETS, lambda: False), []

    async def ask():
        answerer.take(SubmitChild("add", exact_json({"a": 1}), ChildOptions()), answers.append)
        await answerer.finish()

    await ask()
    await (cancel(ledger, run.id, ANN) if news == "canceled" else finish(ledger, run, "error"))
    await ask()

    assert [it.refusal and it.refusal[0] for it in answers] == [None, "attempt_ended"]
    assert [it["id"] for it in await children_of(api, run.id)] == [answers[0].parsed()]
