"""Two teams on one ledger. A team's things are named after it, so a leak shows as a word."""

import contextlib
import json

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from jobledger.ledger.core import logs
from jobledger.ledger.insight.counting import count_runs
from jobledger.ledger.runs import submit
from jobledger.ledger.runs.accept import accept
from jobledger.model.indexes import start_lane
from jobledger.model.logs import log_line
from jobledger.model.run import Claim
from jobledger.model.times import later
from tests.inprocess import api_of, finish

TEAMS = OWN, FOREIGN = "growth", "payroll"
TOKENS = [
    {"name": name, "secret": f"secret-of-the-{name}", "scopes": scopes, "jobs": jobs}
    for name, scopes, jobs in (
        ("root", ["admin"], ["*"]),
        ("runner", ["run"], ["*"]),
        ("reader", ["read"], ["*"]),
        *((team, ["admin"], [f"{team}.*"]) for team in TEAMS),
    )
]
_MODULE = """
from jobledger import job

@job(name="{team}.job", queue="{team}", adhoc=True)
def {team}(value: str = ""): ...
"""


def bearer(name):
    return {"Authorization": f"Bearer secret-of-the-{name}"}


def api_for(ledger, name):
    return api_of(ledger, headers=bearer(name))


async def two_teams(new_ledger, folder):
    """Each team has a job, a queue, a manifest entry, a schedule, a rule and a monitor."""
    module, manifest, schedules = (folder / it for it in ("teams_jobs.py", "m.yaml", "s.yaml"))
    module.write_text("".join(_MODULE.format(team=team) for team in TEAMS))
    manifest.write_text(json.dumps([{"id": it, "job": f"{it}.job"} for it in TEAMS]))
    hourly = {"cron": "0 * * * *"}
    schedules.write_text(
        json.dumps({it: {"task": f"{it}.job", "schedule": hourly} for it in TEAMS})
    )
    rules = [
        {"name": it, "on": "run.failed", "match": {"job": "x"}, "job": f"{it}.job"} for it in TEAMS
    ]
    return await new_ledger(
        jobs=[str(module)],
        manifest=manifest,
        schedules=schedules,
        automations=rules,
        monitors={f"{it}.job": hourly for it in TEAMS},
        tokens=TOKENS,
        celery_send=[f"{it}.task" for it in TEAMS],
    )


async def add_run(ledger, team, id=None, origin="api", parent_id=None, **asked):
    ledger.clock.advance(0.001)
    request = submit.Request(f"{team}.job", {"value": team}, labels={"team": team}, **asked)
    job = ledger.deployment.catalog.get(request.job)
    draft = submit.draft_request(ledger, job, request, origin, team, id=id, parent_id=parent_id)
    return await accept(ledger, draft)


async def fail_all(ledger, team):
    """Fails each of the team's waiting runs, after one line of log."""
    now = ledger.clock()
    for run in await ledger.store.claim([start_lane(team)], 1000, Claim("w", now, later(now, 30))):
        await logs.append(ledger, run, [log_line(now, "INFO", "job", f"{team} at work", 1)])
        await finish(ledger, run, "error")


async def count(ledger):
    ledger.clock.advance(60)
    await count_runs(ledger)


@contextlib.asynccontextmanager
async def mcp_client(api, **options):
    """The SDK's client, on the same app and with the same token as `api`."""
    transport = httpx2.ASGITransport(api._transport.app)
    async with httpx2.AsyncClient(transport=transport, headers=dict(api.headers)) as http:
        connection = streamable_http_client("http://127.0.0.1/mcp", http_client=http)
        async with Client(connection, **options) as client:
            yield client


async def use(client, tool, /, **arguments):
    """What a tool answers. That of a refusal has a `code`."""
    result = await client.call_tool(tool, arguments)
    answer = json.loads(result.content[0].text)
    assert result.is_error == ("code" in answer), answer
    return answer
