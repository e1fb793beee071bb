"""Secrets are encrypted in the store and in backups, and keys can be rotated."""

import json
import os

import pytest
from msgspec import Raw
from msgspec.structs import replace

from jobledger.config.settings import load_settings
from jobledger.host.formats import refuse_new_features
from jobledger.ledger.core.ledger import system_clock
from jobledger.ledger.flow.inbox import InboxMover
from jobledger.ledger.flow.schedule import Scheduler
from jobledger.ledger.history.locations import Address as Place
from jobledger.ledger.history.migrate import migrate
from jobledger.ledger.insight.doctor import check_up
from jobledger.ledger.runs.children import Children
from jobledger.ledger.runs.submit import Request
from jobledger.ledger.upkeep.reseal import reseal
from jobledger.model import lifecycle, limits
from jobledger.model.approvals import draft_preview
from jobledger.model.errors import ConfigError, Conflict
from jobledger.model.run import Run
from jobledger.model.sealing import key_ids, read_sealed
from jobledger.model.timeline import revise
from tests.inprocess import all_pages
from tests.ledger.flow.test_previews import Always
from tests.ports import samples
from tests.stores import on_sqlite
from tests.worker import secret_jobs
from tests.worker.test_checkpoints import Site, value
from tests.worker.test_rollouts import finished, until

OLD, NEW = "old-" * 8, "new-" * 8
SECRET = "hunter2-swordfish"


@pytest.fixture
def clock():
    return system_clock


@pytest.fixture
def new_site(new_ledger):
    async def make(*keys, **settings):
        own = {"jobs": [secret_jobs.__file__], "concurrency": 1, "secret_keys": keys}
        return Site(await new_ledger(**(own | settings)))

    return make


async def warnings(site):
    return {it.code: it.message for it in (await check_up(site.ledger)).warnings}


@pytest.mark.slow
async def test_no_origin_of_a_run_leaves_its_secret_in_the_store_or_a_backup(
    new_site, address, tmp_path
):
    params = {"password": SECRET}
    manifest, schedules = tmp_path / "manifest.json", tmp_path / "schedules.yaml"
    manifest.write_text(json.dumps([{"id": "fix", "job": "connect", "params": params}]))
    schedules.write_text(
        json.dumps(
            {"s": {"task": "connect", "schedule": {"interval": {"seconds": 1}}, "kwargs": params}}
        )
    )
    rule = {"name": "r", "on": "run.succeeded", "match": {"job": "plain"}, "job": "connect"}
    site = await new_site(
        OLD, manifest=manifest, schedules=schedules, automations=[rule | {"params": params}]
    )
    api, ledger, scheduler = site.api, site.ledger, Scheduler(site.ledger)

    async def scheduled():
        await scheduler.run_pass()
        return await all_pages(api, "/v1/runs", origin="schedule")

    await until(scheduled)
    async with site.worker():
        await api.post("/v1/manifest/fix/run", headers={"Idempotency-Key": "k"})
        largest = await site.run("connect", **params, note="x" * (limits.PARAMS_BYTES - 100))
        await api.post(f"/v1/runs/{largest.id}/rerun")
        parent, _ = await site.run("fans_out", **params), await site.run("plain")
        ids = [it["id"] for it in await all_pages(api, "/v1/runs", job="connect")]
        runs = await finished(ledger, *ids)
        children = await finished(ledger, *value(parent.result))

    assert {it.origin for it in runs} == {"api", "manifest", "schedule", "automation", "child"}
    assert {value(it.result) for it in runs if it.origin != "child"} == {len(SECRET)}
    assert [value(it.result) - len(SECRET) for it in children] == [2, 3, 1]
    assert sum(it.origin == "child" for it in runs) == 3
    backup = tmp_path / "backup.jsonl"
    await migrate(Place(address.url, address.prefix), backup, system_clock)
    for held in (await samples.raw(address).contents(address), backup.read_bytes()):
        assert b"**********" in held
        assert SECRET.encode() not in held
    assert "secrets_in_clear" not in await warnings(site)


@on_sqlite
async def test_no_stored_hash_depends_on_a_secret(new_site):
    site, key = await new_site(OLD), {"Idempotency-Key": "k"}

    async def ask(password):
        body = {"job": "connect", "params": {"password": password}}
        return (await site.api.post("/v1/runs", json=body, headers=key)).json()

    first = await ask("1234")
    assert (await ask("1234"))["id"] == first["id"]
    assert (await ask("1235"))["code"] == "idempotency_key_reused"
    stored = await site.ledger.get(first["id"])
    assert site.ledger.keyring.opened(stored).fingerprint not in stored.fingerprint

    preview = await site.ledger.write(None, lifecycle.enqueue(draft_preview(stored, "preview", 1)))
    assert value(site.ledger.keyring.opened(preview).params) == {"password": "1234"}
    plain = await site.ledger.get(await site.submit("plain"))
    assert (plain.params, key_ids(plain)) == (Raw(b"{}"), set())


@on_sqlite
@pytest.mark.slow
async def test_a_worker_without_the_key_leaves_the_run_to_one_that_has_it(new_site):
    keyed, other = await new_site(NEW, OLD), await new_site(OLD)
    [key, _] = keyed.ledger.keyring.ids
    sealed = await keyed.submit("connect", password=SECRET)

    async with other.worker() as worker:
        assert (await other.run("connect", password="behind it")).state == "succeeded"
        [problem] = worker.problems()
        waiting = (await other.api.get(f"/v1/runs/{sealed}")).json()
        assert (waiting["state"], waiting["attempt"]) == ("queued", 0)
        assert f"has the secret key {key}" in waiting["waiting_for"]["detail"]
        assert (problem.code, key in problem.message) == ("secret_key_missing", True)

        async with keyed.worker():
            [done] = await finished(keyed.ledger, sealed)

    assert (value(done.result), done.attempt) == (len(SECRET), 1)
    assert "rerun" not in (await other.api.get(f"/v1/runs/{sealed}")).json()["actions"]
    refused = await other.api.post(f"/v1/runs/{sealed}/rerun")
    assert refused.json()["code"] == "secret_key_missing"


@on_sqlite
@pytest.mark.slow
async def test_a_sealed_checkpoint_is_no_false_progress_and_damage_fails_the_run(new_site):
    site = await new_site(OLD)
    damaged = await site.ledger.get(await site.submit("connect", password=SECRET))
    params = read_sealed(damaged.params)._replace(ciphertext="AAAA" * 8).stored
    await site.ledger.write(damaged, revise(damaged, params=params))

    async with site.worker():
        stuck = await site.run("never_gets_on", password=SECRET)
        [damaged] = await finished(site.ledger, damaged.id)

    assert (stuck.state, stuck.attempt) == ("failed", 2)
    assert (damaged.state, damaged.error.type) == ("failed", "secret_damaged")


async def test_reseal_frees_old_keys_and_seals_what_was_in_clear(new_site, address):
    bare, old, both, new = [await new_site(*it) for it in ((), (OLD,), (NEW, OLD), (NEW,))]
    ids = [await it.submit("connect", password=SECRET) for it in (bare, old, new)]
    await old.submit("connect", password=SECRET, note="stored apart " * 200)
    await bare.submit("plain")
    new_id, old_id = both.ledger.keyring.ids
    assert "set secret_keys" in (await warnings(bare))["secrets_in_clear"]
    assert old_id in (await warnings(new))["secret_key_missing"]
    assert SECRET.encode() in await samples.raw(address).contents(address)

    counted = await reseal(both.ledger, dry_run=True)
    lacking = await reseal(new.ledger)
    done = await reseal(both.ledger)

    assert (counted.found, counted.left) == ({"none": 1, old_id: 2, new_id: 1}, 3)
    assert [(it.resealed, it.left) for it in (lacking, done)] == [(1, 2), (2, 0)]
    assert (await reseal(new.ledger, dry_run=True)).found == {new_id: 4}
    assert not any("secret" in code for code in await warnings(new))
    assert SECRET.encode() not in await samples.raw(address).contents(address)
    for id in ids:
        assert (
            value(new.ledger.keyring.opened(await new.ledger.get(id)).params)["password"] == SECRET
        )


@on_sqlite
async def test_a_childs_id_depends_on_no_secret_and_outlasts_a_rotation(new_site):
    old, both, new = [(await new_site(*it)).ledger for it in ((OLD,), (NEW, OLD), (NEW,))]
    parent = Run("parent", "fans_out", "api", 1, masked_checkpoint=Raw(b'"**********"'))

    async def children(ledger, *passwords, checkpoint=b'"1234"'):
        attempt, saved = Children(ledger), replace(parent, checkpoint=Raw(checkpoint))
        asked = [Request("connect", {"password": it}) for it in passwords]
        return [(await attempt.submit(saved, it, Always())).id for it in asked]

    a, b, other_a = await children(old, "a", "b", "a")
    await reseal(both)
    assert await children(new, "b", "a", "a") == [b, a, other_a]

    for id in (a, b, other_a):
        run = await new.get(id)
        await new.write(run, revise(run, expires_at=1))
    assert await children(new, "x", "y", checkpoint=b'"5678"') == [a, b]


@pytest.mark.servers
@pytest.mark.parametrize("address", ["postgres"], indirect=True)
async def test_a_secret_that_sql_put_in_the_inbox_is_sealed_when_it_is_moved(new_site, address):
    ledger, raw = (await new_site(OLD)).ledger, samples.raw(address)
    async with raw.connect(address.url) as db:
        for params in ({"password": SECRET}, {"password": SECRET, "refused": 1}):
            await db.execute(f"SELECT {address.prefix}.submit('connect', $1)", json.dumps(params))

    assert await InboxMover(ledger, ledger.store.inbox).run_pass() == 2
    assert SECRET.encode() not in await raw.contents(address)


@on_sqlite
async def test_keys_need_format_2(format_1, new_site):
    with pytest.raises(Conflict, match="secret_keys"):
        refuse_new_features((await new_site(OLD)).ledger)


@pytest.mark.parametrize("given", ["short", json.dumps([OLD])])
def test_a_weak_or_misread_key_is_refused_and_not_shown(given, monkeypatch):
    monkeypatch.setenv("JOBLEDGER_SECRET_KEYS", given)
    with pytest.raises(ConfigError, match="openssl rand") as refusal:
        load_settings(config=os.devnull)
    assert given not in str(refusal.value)
