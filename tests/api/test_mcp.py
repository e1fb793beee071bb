import json
import sys

import pytest

from jobledger.api.mcp import route
from jobledger.ledger.core import logs
from jobledger.model.logs import log_line
from jobledger.worker.bulk_runner import BulkRunner
from tests.api import teams
from tests.api.teams import FOREIGN, OWN, add_run, api_for, mcp_client, use
from tests.deploy.test_observability import samples
from tests.inprocess import api_of
from tests.stores import on_sqlite
from tests.worker.test_problems import beat

pytestmark = on_sqlite

LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@pytest.fixture
async def ledger(new_ledger, tmp_path):
    return await teams.two_teams(new_ledger, tmp_path)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_incident_is_worked_from_what_is_failing_to_a_bulk_rerun(ledger, mode):
    for team in (*[OWN] * 5, FOREIGN):
        await add_run(ledger, team)
        await teams.fail_all(ledger, team)
    await teams.count(ledger)

    async with mcp_client(api_for(ledger, OWN), mode=mode) as client:
        [group] = (await use(client, "get_overview"))["failing"]
        assert (group["job"], group["count"]) == (f"{OWN}.job", 5)
        assert (await use(client, "list_errors"))["items"][0]["id"] == group["id"]
        assert (await use(client, "get_trend", job=group["job"]))["items"][0]["failed"] == 5
        example = await use(client, "get_run", id=group["run_id"])
        assert (example["error"]["message"], example["timeline"][-1]["state"]) == ("boom", "failed")
        [line] = (await use(client, "get_logs", id=example["id"]))["items"]
        assert line["message"] == f"{OWN} at work"

        wanted = {"error_group": group["id"]}
        first = await use(client, "find_runs", limit=3, **wanted)
        rest = await use(client, "find_runs", cursor=first["next_cursor"], **wanted)
        assert (len(first["items"]), len(rest["items"]), "next_cursor" in rest) == (3, 2, False)

        tried = await use(client, "act_on_run", id=example["id"], action="rerun")
        assert (tried["state"], tried["created_by"]) == ("queued", OWN)
        plan = {"action": "rerun", "filter": wanted}
        counted = await use(client, "count_bulk_action", **plan)
        assert (counted["count"], counted["skipped"]) == (4, {"already_rerun": 1})
        assert "as_of: is required" in (await use(client, "start_bulk_action", **plan))["detail"]
        started = await use(client, "start_bulk_action", as_of=counted["as_of"], **plan)
        for task in await BulkRunner(ledger).run_pass():
            await task
        assert (await use(client, "get_run", id=started["id"]))["result"]["count"] == 4
        [queue] = (await use(client, "list_queues"))["items"]
        assert (queue["name"], queue["waiting"]) == (OWN, 5)


async def test_tools_say_whether_they_change_things_and_need_their_scope(ledger):
    async with mcp_client(api_for(ledger, "root")) as client:
        tools = (await client.list_tools()).tools
    changing = {it.name for it in tools if not it.annotations.read_only_hint}
    assert changing == {it.name for it in tools if it.annotations.destructive_hint}
    reading = ("get_", "list_", "find_", "count_")
    assert changing == {it.name for it in tools if not it.name.startswith(reading)}

    async with mcp_client(api_for(ledger, "reader")) as client:
        assert not changing & {it.name for it in (await client.list_tools()).tools}
        assert (await use(client, "submit_run", job=f"{OWN}.job"))["code"] == "scope_missing"
        assert "find_runs" in (await use(client, "find_run"))["detail"]
    run = await add_run(ledger, OWN)
    async with mcp_client(api_for(ledger, "runner")) as client:
        assert (await use(client, "get_run", id=run.id))["code"] == "scope_missing"
        assert (await use(client, "act_on_run", id=run.id, action="delete"))["status"] == 403
        assert (await use(client, "act_on_run", id=run.id, action="cancel"))["params"] == {}


async def test_a_celery_task_is_sent_once_for_its_key(ledger):
    async with mcp_client(api_for(ledger, OWN)) as client:
        [task] = (await use(client, "list_jobs"))["celery_tasks"]
        asked = {"task": task, "args": [1], "idempotency_key": "k"}
        first, again = [await use(client, "send_task", **asked) for _ in range(2)]
    assert (first["job"], first["created_by"], first["id"]) == (f"{OWN}.task", OWN, again["id"])


async def test_a_worker_is_listed_and_drained(ledger):
    await beat(ledger, "w1")
    async with mcp_client(api_for(ledger, "root")) as client:
        assert [it["name"] for it in (await use(client, "list_workers"))["items"]] == ["w1"]
        [command] = (await use(client, "list_workers", name="w1"))["commands"]
        assert "code" not in await use(client, "control_worker", name="w1", command=command)
    [entry] = (await api_for(ledger, "root").get("/v1/audit")).json()["items"]
    assert (entry["by"], entry["target"]) == ("root", "w1")


async def test_token_origin_and_host_are_checked_as_for_any_route(ledger, new_ledger):
    async def code(api, **headers):
        return (await api.post("/mcp", json=LIST, headers=headers)).json()["code"]

    assert await code(api_of(ledger)) == "token_required"
    assert await code(api_for(ledger, "root"), Origin="http://else.example") == "origin_not_allowed"
    assert await code(api_of(await new_ledger()), Host="else.example") == "host_not_allowed"


async def test_answers_stay_small_and_lists_go_on_from_their_cursor(ledger):
    async with mcp_client(api_for(ledger, "root")) as client:
        asked = {"job": f"{OWN}.job", "params": {"value": "x" * 50_000}, "idempotency_key": "k"}
        shown = await use(client, "submit_run", **asked)
        assert len(json.dumps(shown)) < 5000 and "characters cut" in shown["params"]
        assert (await use(client, "submit_run", **asked))["id"] == shown["id"]

        lines = [log_line(0, "INFO", "job", f"{n} " + "y" * 2000, 1) for n in range(1, 121)]
        await logs.append(ledger, await ledger.get(shown["id"]), lines)
        end = await use(client, "get_logs", id=shown["id"])
        assert [it["seq"] for it in end["items"]] == list(range(71, 121))
        assert len(json.dumps(end)) < 35_000
        assert (await use(client, "get_logs", id=shown["id"], after=0, limit=3))["next_after"] == 3

        first = await use(client, "list_jobs", limit=1)
        [second] = (await use(client, "list_jobs", cursor=first["next_cursor"]))["items"]
        schema = (await use(client, "list_jobs", name=second["name"]))["params_schema"]
        assert (second["name"], list(schema["properties"])) == (f"{FOREIGN}.job", ["value"])


async def test_without_the_extra_the_refusal_says_what_to_install(ledger, monkeypatch):
    monkeypatch.delitem(sys.modules, "jobledger.api.mcp.server", raising=False)
    monkeypatch.setitem(sys.modules, "mcp", None)
    route._server.cache_clear()

    answer = await api_for(ledger, "root").post("/mcp", json=LIST)

    assert answer.status_code == 404 and "install jobledger[mcp]" in answer.json()["detail"]


async def test_calls_refusals_and_audit_entries_are_counted(ledger):
    team = api_for(ledger, OWN)
    async with mcp_client(team) as client:
        for _ in range(2):
            await use(client, "set_paused", kind="job", name=f"{OWN}.job", paused=True)
        await use(client, "invented")
    await team.post("/v1/prune")

    found = samples(await api_for(ledger, "root").get("/metrics"))
    assert found["mcp_calls_total", "answered", "set_paused"] == 2
    assert found["mcp_calls_total", "refused", "(other)"] == 1
    assert found["forbidden_total", "all_jobs_needed"] == 1
