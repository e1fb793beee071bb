"""Signing in at a real OpenID provider, through two replicas that take requests in turn."""

import itertools
import json
import re
import time

import pytest
from joserfc import jwt
from playwright.sync_api import expect

from tests.console.driving import TOKENS
from tests.servers.oidc import Provider

pytestmark = [pytest.mark.servers, pytest.mark.slow]

PEOPLE = {"ada": {"realm_access": {"roles": ["ops"]}}, "guest": {"groups": ["visitors"]}}
ROLES = [{"claim": {"realm_access": {"roles": "ops"}}, "scopes": ["admin"]}]
KEY = "jobledger sign-on /jobs/"


@pytest.fixture
def provider():
    with Provider(PEOPLE) as provider:
        yield provider


class InTurn:
    """Stands for the proxy's upstream address, and gives another replica for each request."""

    def __init__(self, *replicas):
        self._urls = itertools.cycle(it.url for it in replicas)

    def __add__(self, path):
        return next(self._urls) + path


def log_in(page, name, button="Continue"):
    page.get_by_label("Login").fill(name)
    page.get_by_role("button", name=button).click()


def test_a_person_signs_in_and_loses_nothing_when_the_session_ends(new_console, launch, provider):
    launch.settings |= {
        "oidc": provider.oidc | {"roles": ROLES},
        "tokens": TOKENS,
        "no_worker": True,
    }
    console = new_console()
    console.proxy.upstream = InTurn(console.service, launch.serve())
    page, sign_on = console.page, console.button("Sign in with 127.0.0.1")

    def let_the_token_expire():
        claims = {"iss": provider.url, "aud": "jobledger", "sub": "ada", "exp": time.time() - 60}
        token = jwt.encode({"alg": "RS256", "kid": provider.key.kid}, claims, provider.key)
        page.evaluate(
            """async ([key, token]) => {
              localStorage[key] = JSON.stringify({ ...JSON.parse(localStorage[key]), token });
              (await import("./console/shell/session.js")).session.token = token;
            }""",
            [KEY, token],
        )

    console.open("jobs/add")
    sign_on.click()
    log_in(page, "", "Refuse")
    expect(page.get_by_role("alert")).to_contain_text("access_denied")
    console.link("Try again").click()
    log_in(page, "guest")
    expect(page.get_by_role("alert")).to_contain_text('"guest" has no rights here')
    page.context.clear_cookies()
    console.link("Try again").click()
    log_in(page, "ada")
    expect(page).to_have_url(f"{console.url}#/jobs/add")
    expect(page.locator("#bar .caller")).to_have_text("ada")

    # The refresh token renews the session unseen, however many requests are refused at once.
    console.field("a").fill("41")
    before = json.loads(page.evaluate("key => localStorage[key]", KEY))["refresh_token"]
    let_the_token_expire()
    page.evaluate(
        """async () => {
          const { call } = await import("./console/shell/api.js");
          await Promise.all([1, 2, 3].map(() => call("POST", "v1/jobs/echo/pause")));
        }"""
    )
    assert before not in page.evaluate("key => localStorage[key]", KEY)

    # Once the provider has forgotten the session, a window of its own signs in again.
    provider.kill()
    provider.start()
    let_the_token_expire()
    console.button("Run").click()
    with page.expect_popup() as opened:
        sign_on.click()
    with opened.value.expect_event("close"):
        log_in(opened.value, "ada")
    expect(console.field("a")).to_have_value("41")
    console.button("Run").click()
    run = console.service.status(console.await_run("queued"))
    assert (run["created_by"], run["params"], len(console.runs())) == ("ada", {"a": 41}, 1)

    tab = page.context.new_page()
    tab.goto(f"{console.url}#/audit")
    expect(tab.locator("tbody tr")).to_have_text([re.compile(r"ada\s*job\.pause\s*echo")])
    console.button("Sign out").click()
    expect(tab.get_by_role("main")).to_contain_text("You signed out in another tab")

    # A link with someone else's code signs nobody in.
    tab.goto(f"{console.url}console/sign-on.html?code=x&state=y")
    expect(tab.get_by_role("alert")).to_contain_text("did not begin in this tab")
    assert tab.evaluate("key => localStorage.getItem(key)", KEY) is None
