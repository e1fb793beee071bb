from tests.inprocess import all_pages, finish, start, submit


async def test_the_timeline_says_who_caused_each_transition(api, ledger, clock):
    run = await submit(api)
    await finish(ledger, *await start(ledger, worker="first"), "retry")
    clock.advance(15)
    await finish(ledger, *await start(ledger, worker="second"))

    entries = await all_pages(api, f"/v1/runs/{run['id']}/timeline", limit=2)

    assert [(e["state"], e["attempt"], e["by"], e["detail"]) for e in entries] == [
        ("queued", 0, "api", None),
        ("running", 1, "first", None),
        ("retrying", 1, "first", "ValueError: boom"),
        ("running", 2, "second", None),
        ("succeeded", 2, "second", None),
    ]


async def test_a_retry_waits_for_its_delay_and_the_sixth_failure_is_final(api, ledger, clock):
    await submit(api)
    run = await finish(ledger, *await start(ledger), "retry")
    clock.advance(14.9)
    assert await start(ledger) == []

    while run.state == "retrying":
        clock.advance(30)
        run = await finish(ledger, *await start(ledger), "retry")

    assert (run.state, run.reason, run.attempt) == ("failed", "error", 6)


async def test_only_a_finished_run_can_be_deleted(api, ledger):
    path = f"/v1/runs/{(await submit(api))['id']}"
    refused = await api.delete(path)
    await finish(ledger, *await start(ledger))

    assert (refused.status_code, refused.json()["code"]) == (409, "run_unfinished")
    assert (await api.delete(path)).status_code == 204
    assert (await api.get(path)).json()["code"] == "run_not_found"
    assert (await api.delete(path)).status_code == 404
    assert await ledger.store.tally() == {}


async def test_a_waiting_run_is_canceled_at_once_and_never_starts(api, ledger):
    path = f"/v1/runs/{(await submit(api))['id']}/cancel"

    first, second = (await api.post(path)).json(), (await api.post(path)).json()

    assert (first["state"], first["cancel_requested"]) == ("canceled", True)
    assert second == first
    assert await start(ledger) == []


async def test_a_cancel_after_success_leaves_the_run_succeeded(api, ledger):
    path = f"/v1/runs/{(await submit(api))['id']}"
    await finish(ledger, *await start(ledger))

    late = await api.post(f"{path}/cancel")

    assert (late.status_code, late.json()["code"]) == (409, "run_finished")
    assert (await api.get(path)).json()["state"] == "succeeded"


async def test_a_run_that_was_asked_to_stop_is_not_retried(api, ledger):
    path = f"/v1/runs/{(await submit(api))['id']}"
    [running] = await start(ledger)

    asked = (await api.post(f"{path}/cancel")).json()

    assert (asked["state"], asked["cancel_requested"]) == ("running", True)
    assert (await finish(ledger, running, "retry")).state == "canceled"


async def test_an_id_that_no_run_could_have_is_not_found(api):
    for id in ("%00", "é", "a'b", "x" * 2000):
        assert (await api.get(f"/v1/runs/{id}")).status_code == 404
