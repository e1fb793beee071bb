"""Walks every route and MCP tool as one team's admin, beside another team's things.

A new route or tool needs one line in `ROUTES` or `TOOLS`, with TEAM for the name of a team.
"""

import json
from typing import NamedTuple

import pytest
from fastapi.routing import iter_route_contexts

from jobledger.api.app import build_app
from jobledger.api.mcp import server
from jobledger.api.routing import SCOPE_KEY
from tests.api import teams
from tests.api.teams import FOREIGN, OWN, TEAMS, add_run, api_for
from tests.stores import on_sqlite

pytestmark = on_sqlite


class Case(NamedTuple):
    kind: str
    # The path's parameter, and the body or the tool's arguments.
    name: str
    body: dict


def lists(**body):
    """The answer names the caller's team, and not the other."""
    return Case("lists", "", body)


def hides(target="", /, **body):
    """The other team's thing answers as one that does not exist, and the caller's own does not."""
    return Case("hides", target, body)


def refused(target="", /, **body):
    """It cannot be limited to jobs."""
    return Case("refused", target, body)


def jobless():
    """It tells nothing of any job, and changes nothing of one."""
    return Case("jobless", "", {})


# Spelt much like the other team, so that both get the same "did you mean".
MISSING = "payroln"
JOB, FAILED, QUEUED, REPORTED = "TEAM.job", "TEAM-failed", "TEAM-queued", "TEAM-reported"
EVENT = {"type": "run.started", "run_id": REPORTED}
ROUTES = {
    "list_runs": lists(),
    "list_events": lists(),
    "list_manifest": lists(),
    "list_guards": lists(),
    "list_errors": lists(),
    "list_jobs": lists(),
    "list_schedules": lists(),
    "list_monitors": lists(),
    "list_automations": lists(),
    "list_queues": lists(),
    "list_pauses": lists(),
    "list_audit": lists(),
    "get_overview": lists(),
    "get_stats": lists(),
    "get_metrics": lists(),
    "get_identity": lists(),
    "get_trend": hides(job=JOB),
    "get_run": hides(FAILED),
    "get_timeline": hides(FAILED),
    "get_logs": hides(FAILED),
    "stream_logs": hides(FAILED),
    "list_awaited_runs": hides(FAILED),
    "count_related_runs": hides(FAILED),
    "get_family": hides(REPORTED),
    "list_sendable": lists(),
    "send_task": hides(task="TEAM.task"),
    "start_bulk_action": hides(action="rerun", filter={"job": JOB}, dry_run=True),
    "submit_run": hides(job=JOB),
    "submit_runs": hides(runs=[{"job": f"{OWN}.job", "after": [QUEUED]}]),
    "run_manifest_entry": hides("TEAM"),
    "preview_entry": hides("TEAM"),
    "approve_run": hides(QUEUED, digest="d"),
    "reject_run": hides(QUEUED),
    "rerun": hides(FAILED),
    "pause_run": hides(QUEUED),
    "resume_run": hides(QUEUED),
    "cancel_run": hides(QUEUED),
    "delete_run": hides("TEAM-old"),
    "report_events": hides(events=[EVENT]),
    "report_celery_events": hides(events=[{"type": "task-started", "uuid": REPORTED}]),
    "append_logs": hides(REPORTED, lines=[{"message": "hello"}]),
    "send_heartbeat": hides(REPORTED),
    "take_key": hides(key="taken", job=JOB),
    "release_guard": hides(key="TEAM-once", reason="again"),
    "resume_job": hides(JOB),
    "pause_job": hides(JOB),
    "pause_schedule": hides("TEAM"),
    "resume_schedule": hides("TEAM"),
    "pause_automation": hides("TEAM"),
    "resume_automation": hides("TEAM"),
    "pause_queue": refused(OWN),
    "resume_queue": refused(OWN),
    "list_workers": refused(),
    "get_worker": refused("w"),
    "control_worker": refused("w", command="drain"),
    "prune_store": refused(),
    "backfill_runtimes": refused(),
    "serve_mcp": jobless(),
}
# The teams' jobs have neither previews nor approval.
OWN_REFUSALS = {
    "preview_entry": "no_preview",
    "approve_run": "not_approver",
    "reject_run": "not_approver",
}
TOOLS = {
    "get_overview": lists(),
    "list_errors": lists(),
    "find_runs": lists(),
    "list_jobs": lists(),
    "list_queues": lists(),
    "get_trend": hides(job=JOB),
    "get_run": hides(id=FAILED),
    "get_logs": hides(id=FAILED),
    "count_bulk_action": hides(action="rerun", filter={"job": JOB}),
    "start_bulk_action": lists(action="cancel", filter={}, as_of="2040-01-01T00:00:00Z"),
    "submit_run": hides(job=JOB),
    "send_task": hides(task="TEAM.task"),
    "act_on_run": hides(id=QUEUED, action="cancel"),
    "set_paused": hides(kind="job", name=JOB, paused=False),
    "list_workers": refused(),
    "control_worker": refused(name="w", command="drain"),
}


@pytest.fixture
async def ledger(new_ledger, tmp_path):
    ledger = await teams.two_teams(new_ledger, tmp_path)
    root = api_for(ledger, "root")
    for team in TEAMS:
        await add_run(ledger, team, f"{team}-failed")
        await add_run(ledger, team, f"{team}-old", once=f"{team}-once")
        await teams.fail_all(ledger, team)
        await add_run(ledger, team, f"{team}-queued")
        event = {"type": "run.started", "run_id": f"{team}-reported", "job": f"{team}.job"}
        assert (await root.post("/v1/events", json={"events": [event]})).json()["accepted"]
        for path in (f"jobs/{team}.job", f"queues/{team}", f"schedules/{team}"):
            assert (await root.post(f"/v1/{path}/pause")).is_success
    await teams.count(ledger)
    return ledger


async def walk(ledger, cases, ask):
    """`ask` takes a route's or a tool's name, the path's parameter and the body, and gives text."""

    async def about(team, name, case):
        body = json.loads(json.dumps(case.body).replace("TEAM", team))
        return await ask(name, case.name.replace("TEAM", team), body)

    before = await foreign_things(ledger)
    for name, case in cases.items():
        own = await about(OWN, name, case)
        assert FOREIGN not in own, name
        assert ("all_jobs_needed" in own) == (case.kind == "refused"), (name, own)
        assert OWN in own or case.kind != "lists", (name, own)
        if case.kind == "hides":
            foreign, missing = [await about(it, name, case) for it in (FOREIGN, MISSING)]
            assert foreign == missing.replace(MISSING, FOREIGN), name
            assert own != missing.replace(MISSING, OWN), (name, own)
            assert OWN_REFUSALS[name] in own if name in OWN_REFUSALS else '"code"' not in own, own
    assert await foreign_things(ledger) == before


async def foreign_things(ledger):
    paths = "runs", "guards", "pauses", "events", "audit", f"runs/{FOREIGN}-reported/logs"
    return [(await api_for(ledger, FOREIGN).get(f"/v1/{it}")).json()["items"] for it in paths]


async def test_no_route_shows_or_touches_another_teams_things(ledger):
    routes = {
        it.name: it
        for it in iter_route_contexts(build_app(ledger.settings, None).routes)
        if (getattr(it, "openapi_extra", None) or {}).get(SCOPE_KEY, "public") != "public"
    }
    assert set(routes) == set(ROUTES), "give each route a line in ROUTES"
    api = api_for(ledger, OWN)

    async def ask(name, target, body):
        [method], (start, brace, rest) = routes[name].methods, routes[name].path.partition("{")
        path = start + (target + rest.partition("}")[2] if brace else "")
        sent = {"params": body} if method == "GET" else {"json": body or None}
        return (await api.request(method, path, **sent)).text

    await walk(ledger, ROUTES, ask)


async def test_no_tool_shows_or_touches_another_teams_things(ledger):
    assert set(server.TOOLS) == set(TOOLS), "give each tool a line in TOOLS"
    async with teams.mcp_client(api_for(ledger, OWN)) as client:

        async def ask(name, _, arguments):
            return json.dumps(await teams.use(client, name, **arguments))

        await walk(ledger, TOOLS, ask)
