"""A request can name what its sender saw, and is refused if that has changed."""

import json

import pytest

from tests.inprocess import all_pages, api_of, finish, start, submit
from tests.stores import on_sqlite


async def run_to_end(api, ledger, **fields):
    run = await submit(api, **fields)
    await finish(ledger, *await start(ledger))
    return run["id"]


def release(api, **fields):
    return api.post("/v1/guards/release", json={"key": "k", "reason": "too early", **fields})


@on_sqlite
async def test_a_release_that_names_an_earlier_run_leaves_the_later_one_guarded(api, ledger):
    first = await run_to_end(api, ledger, once="k")
    assert (await release(api, run_id=first)).json()["released"]
    second = await run_to_end(api, ledger, once="k")

    refused = await release(api, run_id=first)

    assert (refused.status_code, refused.json()["code"]) == (409, "guard_changed")
    assert refused.json()["run_id"] == second
    [guard] = await all_pages(api, "/v1/guards", key="k")
    assert (guard["released"], len(guard["releases"])) == (False, 1)
    assert await all_pages(api, "/v1/guards", key="other") == []


@pytest.fixture
def deploy(new_ledger, tmp_path):
    async def with_params(params):
        manifest = tmp_path / "manifest.json"
        manifest.write_text(json.dumps([{"id": "fix", "job": "add", "params": params}]))
        ledger = await new_ledger(manifest=manifest)
        return ledger, api_of(ledger)

    return with_params


async def entry_of(api):
    return (await api.get("/v1/manifest")).json()["items"][0]


async def test_an_edited_entry_says_so_even_when_its_run_is_gone(deploy):
    ledger, api = await deploy({"a": 1, "b": 2})
    assert (await entry_of(api))["changed"] is None
    run_id = (await api.post("/v1/manifest/fix/run")).json()["id"]
    assert not (await entry_of(api))["can_release"]
    await finish(ledger, *await start(ledger))
    (await api.delete(f"/v1/runs/{run_id}")).raise_for_status()

    reordered = await entry_of((await deploy({"b": 2, "a": 1}))[1])
    edited = await entry_of((await deploy({"a": 1, "b": 3}))[1])

    assert (reordered["changed"], edited["changed"], edited["can_release"]) == (False, True, True)


@on_sqlite
async def test_in_format_1_only_the_kept_run_tells_that_an_entry_changed(address, deploy):
    await (await address.open(format=1)).close()
    ledger, api = await deploy({"a": 1})
    run_id = (await api.post("/v1/manifest/fix/run")).json()["id"]
    await finish(ledger, *await start(ledger))
    _, api = await deploy({"a": 2})

    assert (await entry_of(api))["changed"] is True
    await api.delete(f"/v1/runs/{run_id}")
    assert (await entry_of(api))["changed"] is None


@on_sqlite
async def test_an_entry_does_not_run_with_other_values_than_its_caller_saw(deploy):
    seen = await entry_of((await deploy({"a": 1}))[1])
    _, api = await deploy({"a": 2})

    refused = await api.post("/v1/manifest/fix/run", params={"version": seen["version"]})

    assert (refused.status_code, refused.json()["code"]) == (409, "entry_changed")
    present = {"version": (await entry_of(api))["version"]}
    assert (await api.post("/v1/manifest/fix/run", params=present)).status_code == 202


async def test_a_prune_with_a_cutoff_deletes_what_its_dry_run_counted(api, ledger, clock):
    await run_to_end(api, ledger)
    clock.advance(days=2)
    younger = await run_to_end(api, ledger)
    preview = (await api.post("/v1/prune", json={"dry_run": True, "run_days": 1})).json()
    # Past its job's own retention too.
    clock.advance(days=100)

    def prune(**fields):
        return api.post("/v1/prune", json={"run_days": 1, "cutoff": preview["cutoff"], **fields})

    assert (await prune(run_days=0.5)).json()["code"] == "windows_changed"
    assert (await prune(cutoff="yesterday")).json()["errors"][0]["field"] == "cutoff"
    assert (await prune()).json()["deleted"] == preview["deleted"]
    assert preview["deleted"]["runs"] == 1
    assert await ledger.store.purge([younger], clock()) == 1
