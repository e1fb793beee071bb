import re

import pytest
from fastapi.routing import iter_route_contexts

from jobledger.api.app import build_app
from tests.inprocess import all_pages, api_of, finish, start, submit
from tests.stores import on_sqlite

pytestmark = on_sqlite

SCOPES = ("read", "run", "report", "admin")
TOKENS = [
    *({"name": s, "secret": f"secret-of-the-{s}", "scopes": [s]} for s in SCOPES),
    {"name": "sso", "secret": "secret-of-the-sso", "scopes": ["admin"], "trust_user_header": True},
]
PUBLIC = {"/", "/docs", "/openapi.json", "/healthz", "/readyz"}
# Of the routes that change something.
NEEDS = {
    "run": {"submit_run", "submit_runs", "rerun", "run_manifest_entry", "cancel_run"}
    | {"pause_run", "resume_run", "start_bulk_action", "take_key", "preview_entry", "send_task"},
    # And `approves` for the run's job.
    "read": {"approve_run", "reject_run"},
    "admin": {"delete_run", "release_guard", "prune_store", "backfill_runtimes"}
    | {"control_worker"}
    | {
        f"{action}_{kind}"
        for action in ("pause", "resume")
        for kind in ("queue", "job", "schedule", "automation")
    },
}


def bearer(name):
    return {"Authorization": f"Bearer secret-of-the-{name}"}


@pytest.fixture
async def guarded(new_ledger):
    return api_of(await new_ledger(tokens=TOKENS, trusted_user_header="X-Forwarded-User"))


async def test_every_route_but_the_public_ones_needs_its_scope(guarded, ledger):
    walked = set()
    for route in iter_route_contexts(build_app(ledger.settings, None).routes):
        if route.path in PUBLIC or route.path.startswith(("/console", "/docs/", "/v1/sign-on")):
            continue
        [method] = route.methods
        path = re.sub(r"\{.+?\}", "x", route.path)
        changes = next((s for s, names in NEEDS.items() if route.name in names), "report")
        needed = "read" if method == "GET" else changes
        assert (await guarded.request(method, path)).status_code == 401, route.path
        for scope in SCOPES:
            answer = await guarded.request(method, path, headers=bearer(scope))
            allowed = scope in (needed, "admin") or path in ("/v1/me", "/mcp")
            assert (answer.status_code not in (401, 403)) == allowed, (route.name, scope)
        walked.add(route.name)

    assert walked > NEEDS["run"] | NEEDS["admin"]


@pytest.mark.parametrize(
    "header", [b"Bearer secret-of-the-rea", b"Bearer", b"Basic secret-of-the-read", b"Bearer \xff"]
)
async def test_a_wrong_token_is_refused_before_the_body_is_looked_at(guarded, header):
    answer = await guarded.post("/v1/runs", content="{", headers={b"Authorization": header})

    assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")


async def test_probes_need_no_token(guarded):
    for path in ("/healthz", "/readyz"):
        assert (await guarded.get(path)).json()["status"] == "ok"


async def test_only_a_trusted_token_may_name_its_user(guarded, api, ledger):
    user = {b"X-Forwarded-User": "zoë@example.com".encode()}
    body = {"job": "echo", "once": "k"}

    named = (await guarded.post("/v1/runs", json=body, headers=bearer("sso") | user)).json()
    await guarded.post(f"/v1/runs/{named['id']}/cancel", headers=bearer("run") | user)
    release = {"key": "k", "reason": "again"}
    await guarded.post("/v1/guards/release", json=release, headers=bearer("sso"))

    timeline = await all_pages(api, f"/v1/runs/{named['id']}/timeline")
    [guard] = await all_pages(api, "/v1/guards")
    assert named["created_by"] == guard["created_by"] == "zoë@example.com"
    assert [entry["by"] for entry in timeline] == ["zoë@example.com", "run"]
    assert guard["releases"][0]["by"] == "sso"
    me = await guarded.get("/v1/me", headers=bearer("run") | user)
    grant = {"scopes": ["run"], "jobs": ["*"], "approves": []}
    assert me.json() == {"name": "run", "scopes": ["run"], "grants": [grant]}


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Origin": "http://127.0.0.1"}, None),
        ({"Host": "localhost:8080", "Origin": "http://localhost:8080"}, None),
        ({"Host": "[::1]:8080"}, None),
        ({"Host": "jobs.internal.example"}, None),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, None),
        ({"Origin": "https://elsewhere.example"}, "origin_not_allowed"),
        ({"Origin": "http://127.0.0.1:3000", "Sec-Fetch-Site": "same-site"}, "origin_not_allowed"),
        ({"Origin": "null"}, "origin_not_allowed"),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, "host_not_allowed"),
        ({"Host": "127.0.0.1.rebound.example"}, "host_not_allowed"),
    ],
)
async def test_without_tokens_another_sites_page_cannot_drive_it(new_ledger, headers, code):
    api = api_of(await new_ledger(allowed_hosts=["*.internal.example"]))

    answer = await api.post("/v1/runs", json={"job": "echo"}, headers=headers)

    assert answer.json().get("code") == code
    assert "Access-Control-Allow-Origin" not in answer.headers
    assert len(await all_pages(api, "/v1/runs")) == (code is None)


async def test_cors_admits_the_origins_that_are_set(new_ledger):
    api = api_of(await new_ledger(cors_origins=["https://ui.example"]))
    asking = {"Access-Control-Request-Method": "POST"}
    asking["Access-Control-Request-Headers"] = (
        "authorization,content-type,idempotency-key,traceparent,tracestate"
    )

    for origin, admitted in (("https://ui.example", True), ("https://other.example", False)):
        preflight = await api.options("/v1/runs", headers=asking | {"Origin": origin})
        answer = await api.get("/v1/runs", headers={"Origin": origin})
        assert preflight.is_success == answer.is_success == admitted
        assert (answer.headers.get("Access-Control-Allow-Origin") == origin) == admitted


async def test_a_secret_parameter_is_in_no_answer(api, ledger):
    secret = "hunter2-hunter2"
    run = await submit(api, "leak", {"password": secret})
    [started] = await start(ledger)
    await finish(ledger, started)
    answers = [
        await api.get("/v1/runs"),
        await api.post(f"/v1/runs/{run['id']}/rerun"),
        await api.post("/v1/runs", json={"job": "leak", "params": {"password": [secret]}}),
        await api.post("/v1/runs", json={"job": "leak", "params": {"pasword": secret}}),
        await api.post("/v1/runs", json={"params": {"password": secret}}),
    ]

    assert run["params"] == {"password": "**********"}
    assert [answer.status_code for answer in answers] == [200, 202, 422, 422, 422]
    assert not any(secret in answer.text for answer in answers)
    assert [secret.encode() in bytes(again.params) for again in await start(ledger)] == [True]
