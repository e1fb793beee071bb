"""Doctor, prune, migrate and backup, on a store with held runs and checkpoints."""

from jobledger.ledger.flow import pauses
from jobledger.ledger.history.migrate import migrate
from jobledger.ledger.insight.doctor import check_up
from jobledger.model.lifecycle import Outcome
from tests.api.test_holds import act, get, save, soon
from tests.callers import ANN
from tests.inprocess import all_pages, api_of, finish, start, submit
from tests.ledger.flow.holding import end, ids, records, start_all, wake, with_options
from tests.ledger.history.sample import place
from tests.stores import on_sqlite


@on_sqlite
async def test_doctor_asks_for_a_worker_only_if_one_could_take_a_run(api, ledger):
    async def asks():
        return "no_worker" in [it.code for it in (await check_up(ledger)).warnings]

    first = await submit(api, priority="low")
    await submit(api, after=[first["id"]])
    await act(api, first["id"], "pause")
    assert not await asks()
    await act(api, first["id"], "resume")
    assert await asks()
    for paused in (("queue", "default"), ("job", "add")):
        await pauses.pause(ledger, *paused, ANN)
        assert not await asks()
        await pauses.resume(ledger, *paused, ANN)


async def test_held_runs_go_on_after_a_prune_a_backup_and_a_restore(
    address, new_address, new_ledger, clock, tmp_path
):
    old = await with_options(new_ledger, max_running=1)
    api = api_of(old)
    await submit(api)
    failed = await finish(old, await save(old, *await start_all(old), "row 5"), "error")
    await submit(api)
    paused = await save(old, *await start_all(old), "row 7")
    await act(api, paused.id, "pause")
    await end(old, paused, Outcome("suspended"))
    await wake(old)
    permitted, limited = await submit(api), await submit(api)
    follower = await submit(api, after=[paused.id], priority="high")
    late = await submit(api, after=[follower["id"]], start_by=soon(clock))
    await wake(old)
    await api.post("/v1/prune", json={})
    before = await all_pages(api, "/v1/runs")
    target = new_address(address.kind)

    await migrate(place(address), tmp_path / "backup.jsonl", clock)
    await migrate(tmp_path / "backup.jsonl", place(target), clock)

    options = {"add": {"max_running": 1}}
    new = await new_ledger(store=target.url, store_prefix=target.prefix, job_options=options)
    api = api_of(new)
    assert await all_pages(api, "/v1/runs") == before
    clock.advance(61)
    await act(api, paused.id, "resume")
    started = []
    while runs := await start_all(new):
        [run] = runs
        started.append(await finish(new, run))
    assert ids(started) == [permitted["id"], limited["id"], paused.id, follower["id"]]
    assert bytes(started[2].checkpoint) == b'"row 7"'
    assert (await get(api, late["id"]))["reason"] == "expired"
    assert (await act(api, failed.id, "rerun_from_checkpoint")).json()["checkpoint"] == "row 5"


@on_sqlite
async def test_prune_keeps_a_paused_run_and_removes_a_finished_one_with_its_checkpoint(
    api, ledger, clock
):
    await submit(api)
    await finish(ledger, await save(ledger, *await start(ledger), "gone"), "error")
    await submit(api)
    kept = await save(ledger, *await start(ledger), "kept")
    await act(api, kept.id, "pause")
    await end(ledger, kept, Outcome("suspended"))
    follower = await submit(api, after=[kept.id])
    await wake(ledger)
    clock.advance(days=400)

    assert (await api.post("/v1/prune", json={})).json()["deleted"]["runs"] == 1

    assert (await act(api, kept.id, "resume")).json()["checkpoint"] == "kept"
    await finish(ledger, *await start_all(ledger))
    assert ids(await start_all(ledger)) == [follower["id"]]
    assert await records(ledger, "waiter") == []
