"""A preview leaves no trace but its own record."""

import json
from pathlib import Path

import pytest

from jobledger import Context, job, testing
from jobledger.ledger.reported.expected_runs import started_runs
from jobledger.ledger.runs.children import Children
from jobledger.ledger.runs.submit import Request
from jobledger.model.changes import Change
from jobledger.model.errors import ConfigError, Refusal
from jobledger.model.trends.endings import ending_of
from tests.inprocess import all_pages, api_of, finish, start, submit
from tests.ledger.flow import careful_jobs
from tests.ledger.flow.holding import ids, records, start_all
from tests.stores import on_sqlite

JOBS = [careful_jobs.__file__]


class Always:
    """The condition of a parent that still owns its run."""

    def change(self):
        return Change()

    async def tried(self, change, *, landed):
        pass


async def test_a_preview_spends_no_guard_takes_no_lock_and_needs_no_approval(new_ledger, tmp_path):
    manifest = Path(tmp_path, "manifest.json")
    manifest.write_text(json.dumps([{"id": "t-1", "job": "tidy"}]))
    ledger = await new_ledger(jobs=JOBS, manifest=manifest)
    api = api_of(ledger)
    previews = [
        await submit(api, "fix", preview=True, once="k"),
        (await api.post("/v1/manifest/t-1/preview")).json(),
    ]
    assert await records(ledger, "guard") == await records(ledger, "lock") == []
    assert [(it["preview"], it["approval"]) for it in previews] == [(True, None)] * 2
    assert set(ids(await start_all(ledger))) == {it["id"] for it in previews}

    real = (await api.post("/v1/manifest/t-1/run")).json()
    [entry] = await all_entries(api)
    assert (real["preview"], entry["can_run"], entry["can_preview"]) == (False, False, True)
    assert (await api.post("/v1/manifest/t-1/preview")).status_code == 202
    assert [it["id"] for it in await all_pages(api, "/v1/runs", preview="false")] == [real["id"]]
    assert len(await all_pages(api, "/v1/runs", preview="true")) == 3


async def all_entries(api):
    return (await api.get("/v1/manifest")).json()["items"]


@on_sqlite
async def test_a_preview_fires_no_rule_and_counts_for_no_trend_monitor_or_metric(new_ledger):
    rules = [{"name": on, "on": f"run.{on}", "job": "plain"} for on in ("queued", "failed")]
    ledger = await new_ledger(jobs=JOBS, automations=rules)
    api = api_of(ledger)
    await submit(api, "tidy", preview=True)
    failed = await finish(ledger, *await start(ledger), "error")

    [shown] = await all_pages(api, "/v1/runs")
    assert (shown["state"], shown["error_group"]) == ("failed", None)
    assert ending_of(failed) is None
    assert await records(ledger, "ending") == []
    assert [it async for it in started_runs(ledger, "tidy")] == []
    value, labels = (
        ledger.metrics.registry.get_sample_value,
        {"job_name": "tidy", "state": "failed"},
    )
    assert value("jobledger_previews_total", labels) == 1
    assert value("jobledger_runs_finished_total", labels | {"reason": "error"}) == 0


@on_sqlite
async def test_only_a_preview_follows_from_a_preview(new_ledger):
    ledger = await new_ledger(jobs=JOBS)
    api = api_of(ledger)
    id = (await submit(api, "tidy", preview=True))["id"]
    [parent] = await start(ledger)
    child = await Children(ledger).submit(parent, Request("fix", once="k"), Always())
    assert (child.preview, child.approval, child.once) == (True, None, None)
    with pytest.raises(Refusal, match='job "plain" has no preview'):
        await Children(ledger).submit(parent, Request("plain"), Always())
    await finish(ledger, parent)
    assert (await api.post(f"/v1/runs/{id}/rerun")).json()["preview"] is True

    await submit(api, "tidy", preview=True, after=[id])
    for body, code in (({"after": [id]}, "after_preview"), ({"preview": True}, "no_preview")):
        answer = await api.post("/v1/runs", json={"job": "plain", **body})
        assert (answer.status_code, answer.json()["code"]) == (422, code)

    async def with_key(preview):
        body = {"job": "tidy", "preview": preview}
        return await api.post("/v1/runs", json=body, headers={"Idempotency-Key": "k"})

    assert (await with_key(True)).status_code == 202
    assert (await with_key(False)).json()["code"] == "idempotency_key_reused"


@on_sqlite
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"job_options": {"plain": {"preview": True}}}, "must read ctx.preview"),
        ({"defaults": {"preview": True}}, "preview is no default"),
        (
            {"automations": [{"name": "a", "on": "run.awaiting_approval", "job": "drop"}]},
            "needs approval itself",
        ),
    ],
)
async def test_settings_that_cannot_work_are_refused_at_start(new_ledger, settings, message):
    with pytest.raises(ConfigError, match=message):
        await new_ledger(jobs=JOBS, **settings)


@job(preview=True)
def careless_parent(ctx: Context) -> None:
    ctx.submit(careful_jobs.drop)


def test_a_test_can_run_a_preview():
    previewing = testing.using(preview=True)
    assert previewing.run(careful_jobs.fix).result == "would fix"
    assert testing.run(careful_jobs.fix).result == "fixed"
    assert careful_jobs.fix(Context(preview=True)) == "would fix"
    assert "has no preview" in previewing.run(careless_parent).error.message
    with pytest.raises(Refusal, match="has no preview"):
        previewing.run(careful_jobs.plain)
