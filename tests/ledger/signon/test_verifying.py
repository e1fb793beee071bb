"""JWTs at the API: which are accepted, what their claims allow, rotation and outages."""

import asyncio
import base64
import json
import os

import pytest
from joserfc import jwk

from jobledger.config.settings import load_settings
from jobledger.ledger.insight.doctor import check_up
from jobledger.model.errors import ConfigError, IssuerUnavailable
from jobledger.model.times import SECOND
from tests.inprocess import api_of, submit
from tests.ledger.flow import careful_jobs
from tests.servers.oidc import KeyPublisher, new_key
from tests.stores import on_sqlite

ADMIN = {"name": "admin", "secret": "secret-of-the-admin", "scopes": ["admin"]}
ROLES = [
    {"claim": {"groups": "growth [EU]"}, "scopes": ["read", "run"], "jobs": ["add"]},
    {"claim": {"realm_access": {"roles": ["ops", "sre"]}}, "scopes": ["admin"]},
    {"claim": {"email": "*@example.com"}, "scopes": ["read"], "jobs": ["echo"]},
    {"claim": {"resource_access.jobledger.roles": "viewer", "mfa": True}, "scopes": ["read"]},
]
OPS = {"realm_access": {"roles": ["user", "sre"]}}


@pytest.fixture
def people():
    with KeyPublisher() as issuer:
        yield issuer


@pytest.fixture
def cluster():
    with KeyPublisher() as issuer:
        yield issuer


@pytest.fixture
def settings(people, cluster):
    role = {"claim": {"kubernetes.io": {"namespace": "shop"}}, "scopes": ["report"]}
    other = {"issuer": cluster.url, "audience": "jobs", "roles": [role], "algorithms": ["ES256"]}
    oidc = {"issuer": people.url, "audience": "jobledger", "roles": ROLES, "other_issuers": [other]}
    return {"oidc": oidc, "tokens": [ADMIN]}


@pytest.fixture
async def ledger(new_ledger, settings):
    return await new_ledger(**settings)


@pytest.fixture
def token(people, clock):
    def sign(claims=OPS, key=None, issuer=people, **header):
        return issuer.sign({"exp": clock() // SECOND + 600} | claims, key, **header)

    return sign


async def me(api, token):
    """The caller, or else the code of the refusal."""
    answer = (await api.get("/v1/me", headers={"Authorization": f"Bearer {token}"})).json()
    return answer.get("code", answer)


async def works(api, token):
    return isinstance(await me(api, token), dict)


@on_sqlite
async def test_claims_give_the_grants_of_every_role_that_fits(api, token, cluster):
    async def grants(claims, **options):
        caller = await me(api, token(claims, **options))
        return caller if isinstance(caller, str) else [it["jobs"] for it in caller["grants"]]

    viewer = {"resource_access": {"jobledger": {"roles": ["viewer"]}}}
    pod = {"aud": ["jobs"], "kubernetes.io": {"namespace": "shop"}}
    assert await grants({"groups": ["x", "growth [EU]"], "email": "a@example.com"}) == [
        ["add"],
        ["echo"],
    ]
    assert await grants({"groups": "growth [EU]"}) == [["add"]]
    assert await grants(OPS) == await grants(viewer | {"mfa": True}) == [["*"]]
    assert await grants(pod, issuer=cluster) == [["*"]]
    for claims in (
        {"groups": ["growth E", "growth"]},
        {"email": "a@example.com", "email_verified": False},
        viewer,
        viewer | {"mfa": 1},
        {"realm_access": "sre"},
        pod | {"aud": "jobledger"},
    ):
        assert await grants(claims) == "no_role", claims
    assert await grants(OPS | {"aud": "jobs"}, issuer=cluster) == "no_role"


@on_sqlite
async def test_a_jwt_acts_under_its_name_and_within_its_rights(api, token):
    claims = {"groups": ["growth [EU]"], "preferred_username": "ada"}
    api.headers["Authorization"] = f"Bearer {token(claims)}"

    run = await api.post("/v1/runs", json={"job": "add", "params": {"a": 1}})
    refused = await api.delete(f"/v1/runs/{run.json()['id']}")

    assert (run.json()["created_by"], refused.json()["code"]) == ("ada", "scope_missing")
    assert (await me(api, ADMIN["secret"]))["name"] == "admin"


@on_sqlite
async def test_without_read_a_caller_sees_its_own_values_and_no_namesakes(
    new_ledger, settings, token
):
    oidc = settings["oidc"] | {"roles": [{"claim": {"sub": "*"}, "scopes": ["run"]}]}
    ledger = await new_ledger(oidc=oidc, tokens=[ADMIN | {"scopes": ["run"]}])
    jwts = [token({"sub": sub, "preferred_username": "admin"}) for sub in "12"]
    apis = [
        api_of(ledger, headers={"Authorization": f"Bearer {it}"}) for it in (ADMIN["secret"], *jwts)
    ]
    runs = [await submit(api) for api in apis]

    search = {"action": "rerun", "filter": {"q": "add"}, "dry_run": True}
    for api, own in zip(apis, runs, strict=True):
        for run in runs:
            canceled = (await api.post(f"/v1/runs/{run['id']}/cancel")).json()
            assert canceled["params"] == ({"a": 1} if run is own else {})
        assert (await api.post("/v1/runs/bulk", json=search)).json()["count"] == 1


@on_sqlite
async def test_approval_goes_by_subject_and_not_by_name(new_ledger, settings, token):
    roles = [{"claim": {"sub": "*"}, "scopes": ["read", "run"], "approves": ["*"]}]
    oidc = settings["oidc"] | {"roles": roles}
    api = api_of(await new_ledger(oidc=oidc, jobs=[careful_jobs.__file__]))

    async def post(path, body, sub, name):
        bearer = token({"sub": sub, "preferred_username": name})
        return await api.post(path, json=body, headers={"Authorization": f"Bearer {bearer}"})

    run = (await post("/v1/runs", {"job": "drop"}, "1", "ada")).json()
    approve = f"/v1/runs/{run['id']}/approve", {"digest": run["approval"]["digest"]}

    assert (await post(*approve, "1", "renamed")).status_code == 403
    assert (await post(*approve, "2", "ada")).status_code == 200


@on_sqlite
async def test_jwts_work_on_a_store_of_format_1(format_1, api, token):
    api.headers["Authorization"] = f"Bearer {token()}"

    assert (await submit(api))["created_by"] == "someone"


@on_sqlite
async def test_mcp_takes_a_jwt(api, token):
    async def tools(claims):
        headers = {"Authorization": f"Bearer {token(claims)}", "Accept": "application/json"}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        answer = await api.post("/mcp", json=body, headers=headers)
        return {it["name"] for it in answer.json()["result"]["tools"]}

    assert set() < await tools({"email": "a@example.com"}) < await tools(OPS)


@on_sqlite
async def test_oidc_alone_ends_anonymous_access(new_ledger, settings, token):
    api = api_of(await new_ledger(oidc=settings["oidc"]), headers={"Host": "jobs.example.com"})

    assert (await api.get("/v1/runs")).json()["code"] == "token_required"
    assert await works(api, token())
    assert (await api.get("/v1/sign-on")).json() == {"issuer": None, "takes_tokens": False}
    start = await api.post("/v1/sign-on/start", json={"redirect_uri": "http://127.0.0.1/"})
    assert start.json()["code"] == "sign_on_off"
    huge = await api.post("/v1/sign-on/renew", json={"refresh_token": "x" * 100_000})
    assert huge.status_code == 413


@on_sqlite
async def test_a_token_is_refused_unless_every_check_passes(api, token, people, cluster, clock):
    def encoded(value):
        return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")

    head, body, signature = token().split(".")
    rsa = jwk.RSAKey.generate_key(2048, auto_kid=True)
    people.keys.append(rsa)
    cluster.keys.append(rsa)
    now = clock() // SECOND
    refused = {
        "another issuer": token(OPS | {"iss": "http://127.0.0.1"}),
        "another issuer's key": token(OPS, cluster.keys[0]),
        "another audience": token(OPS | {"aud": ["billing"]}),
        "no audience": token(OPS | {"aud": None}),
        "no expiry": token(OPS | {"exp": None}),
        "an expiry that is no number": token(OPS | {"exp": float("nan")}),
        "no subject": token(OPS | {"sub": None}),
        "not yet valid": token(OPS | {"nbf": now + 60}),
        "a shared key": token(OPS, jwk.OctKey.generate_key(auto_kid=True)),
        "an algorithm that is not listed": token({"aud": "jobs"}, rsa, cluster),
        "no algorithm": f"{encoded({'alg': 'none'})}.{body}.",
        "changed claims": f"{head}.{token(OPS | {'sub': 'other'}).split('.')[1]}.{signature}",
    }
    for why, it in refused.items():
        assert await me(api, it) == "token_invalid", why
    for it in ("nonsense", "a.b.c", f"{head}.{encoded([])}.x", f"{encoded([])}.{body}.x"):
        assert await me(api, it) == "token_unknown", it
    assert await works(api, token(OPS | {"nbf": now + 20}, rsa, nonce="n", x5c=["A" * 2000]))

    assert await works(api, good := token())
    clock.advance(631)
    assert await me(api, good) == "token_expired"


@on_sqlite
async def test_rotation_is_followed_with_few_requests(api, token, people, clock):
    old = token()
    assert all(await asyncio.gather(*(works(api, old) for _ in range(5))))
    assert people.key_requests == 1

    clock.advance(5)
    people.keys = [new_key()]
    assert await works(api, token())
    assert await me(api, old) == "token_invalid"
    for _ in range(10):
        assert await me(api, token(OPS, new_key())) == "token_invalid"
    assert people.key_requests == 2


async def test_known_keys_outlast_an_outage_and_a_restart(
    api, new_ledger, settings, token, people, cluster, clock
):
    assert await works(api, token())
    people.is_down = cluster.is_down = True
    clock.advance(days=6)
    restarted = api_of(ledger := await new_ledger(**settings))
    with pytest.raises(IssuerUnavailable, match="answers 502"):
        await restarted.service.verifier.keys[people.url].refresh()

    assert await works(restarted, token())
    assert await works(restarted, ADMIN["secret"])
    assert await me(restarted, token({"aud": "jobs"}, issuer=cluster)) == "issuer_unavailable"
    sample = ledger.metrics.registry.get_sample_value
    assert sample("jobledger_issuer_up", {"issuer": people.url}) == 0
    assert {it.name for it in (await check_up(ledger)).warnings} >= {
        f"issuer_down:{it.url}" for it in (people, cluster)
    }

    clock.advance(days=2)
    assert await me(restarted, token()) == "issuer_unavailable"
    people.is_down = False
    clock.advance(5)
    assert await works(restarted, token())


@on_sqlite
async def test_doctor_names_an_issuer_that_is_spelt_differently(new_ledger, settings, people):
    ledger = await new_ledger(oidc=settings["oidc"] | {"issuer": f"{people.url}/"})

    [warning] = (await check_up(ledger)).warnings

    assert f'it calls itself "{people.url}": set issuer to exactly that' in warning.message


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"audience": None}, "audience is required"),
        ({"issuer": "id.example"}, "must be an address"),
        ({"algorithms": ["HS256"]}, "algorithms"),
        ({"roles": [{"claim": {}, "scopes": ["read"]}]}, 'write { sub = "*" }'),
        ({"clientid": "x"}, 'did you mean "client_id"'),
    ],
)
def test_an_unsafe_or_misspelt_table_is_refused(change, complaint):
    table = {"issuer": "https://id.example", "audience": "jobledger", "roles": ROLES}
    with pytest.raises(ConfigError) as refusal:
        load_settings(config=os.devnull, oidc=table | change)
    assert complaint in str(refusal.value)
