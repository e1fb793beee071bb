"""The audit list: what leaves an entry, who sees it, and how long it stays."""

from jobledger.ledger.upkeep import upgrade
from jobledger.ledger.upkeep.prune import prune
from jobledger.model.errors import StoreUnavailable
from tests.inprocess import all_pages, api_of, finish, start, submit
from tests.stores import on_sqlite

TOKENS = [
    {"name": "ops", "secret": "secret-of-the-ops", "scopes": ["admin"]},
    {"name": "team", "secret": "secret-of-the-team", "scopes": ["admin"], "jobs": ["add"]},
]


def as_caller(ledger, name):
    return api_of(ledger, headers={"Authorization": f"Bearer secret-of-the-{name}"})


async def actions(api, **query):
    return [it["action"] for it in await all_pages(api, "/v1/audit", limit=2, **query)]


async def test_each_action_leaves_one_entry_for_those_who_may_see_it(new_ledger, clock):
    ledger = await new_ledger(tokens=TOKENS)
    ops, team = as_caller(ledger, "ops"), as_caller(ledger, "team")
    run = await submit(ops, once="key")
    assert (await ops.delete(f"/v1/runs/{run['id']}")).status_code == 409
    await finish(ledger, *await start(ledger))
    bulk = {"action": "delete", "filter": {"state": ["failed"]}}
    for _ in range(2):
        await team.post("/v1/guards/release", json={"key": "key", "reason": "too early"})
        await team.delete(f"/v1/runs/{run['id']}")
        await team.post("/v1/jobs/add/pause", json={"reason": "a bad deploy"})
        await ops.post("/v1/queues/default/pause")
        deleting = await ops.post("/v1/runs/bulk", json=bulk, headers={"Idempotency-Key": "k"})
    for _ in range(2):
        await ops.post("/v1/queues/default/resume")
    await ops.post("/v1/runs/bulk", json=bulk | {"dry_run": True})
    await ops.post("/v1/runs/bulk", json=bulk | {"action": "rerun"})
    await ops.post("/v1/prune", json={"dry_run": True})
    await ops.post("/v1/prune", json={"run_days": 3})
    await prune(ledger)

    entries = await all_pages(ops, "/v1/audit", limit=3)
    assert [tuple(it.values())[2:] for it in reversed(entries)] == [
        (
            "team",
            "guard.release",
            "key",
            "add",
            "too early",
            {"run_id": run["id"], "outcome": "succeeded"},
        ),
        ("team", "run.delete", run["id"], "add", None, {"state": "succeeded", "created_by": "ops"}),
        ("team", "job.pause", "add", "add", "a bad deploy", {}),
        ("ops", "queue.pause", "default", None, None, {}),
        (
            "ops",
            "run.bulk_delete",
            deleting.json()["id"],
            None,
            None,
            {"filter": {"states": ["failed"]}},
        ),
        ("ops", "queue.resume", "default", None, None, {}),
        ("ops", "store.prune", None, None, None, {"run_days": 3, "deleted": {}}),
    ]
    assert await actions(team) == await actions(ops, by="team")
    assert await actions(ops, action="queue") == ["queue.resume", "queue.pause"]

    clock.advance(days=364)
    await ops.post("/v1/jobs/add/resume")
    clock.advance(days=1)
    assert (await prune(ledger)).deleted.audit == 7
    assert await actions(ops) == ["job.resume"]


@on_sqlite
async def test_a_bulk_delete_is_not_listed_under_a_job_that_it_cannot_reach(new_ledger):
    ledger = await new_ledger(tokens=TOKENS)
    for job in ("echo", "add"):
        bulk = {"action": "delete", "filter": {"job": job}}
        await as_caller(ledger, "team").post("/v1/runs/bulk", json=bulk)

    entries = await all_pages(as_caller(ledger, "ops"), "/v1/audit")
    assert [it["job"] for it in entries] == ["add", None]


@on_sqlite
async def test_a_prune_that_fails_is_on_record(api, ledger, monkeypatch):
    async def fail(*_):
        raise StoreUnavailable("it went away")

    with monkeypatch.context() as patch:
        patch.setattr(ledger.store, "scan_runs", fail)
        assert (await api.post("/v1/prune")).status_code == 503

    [entry] = await all_pages(api, "/v1/audit")
    assert (entry["by"], entry["detail"]) == ("anonymous", {"deleted": {}, "error": "it went away"})


@on_sqlite
async def test_the_list_begins_with_the_upgrade(format_1, api, ledger, monkeypatch):
    monkeypatch.setattr(upgrade, "SETTLE_SECONDS", 0)
    run = await submit(api)
    await finish(ledger, *await start(ledger))
    assert (await api.delete(f"/v1/runs/{run['id']}")).status_code == 204
    assert (await api.post("/v1/prune")).status_code == 200

    for _ in range(2):
        await upgrade.upgrade(ledger, old_stopped=True)

    assert await actions(api) == ["store.upgrade"]
