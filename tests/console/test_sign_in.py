import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.driving import TOKENS

pytestmark = [pytest.mark.servers, pytest.mark.slow]


def test_signing_in_keeps_the_address_and_the_token_stays_in_its_tab(new_console):
    console = new_console(tokens=TOKENS)
    page = console.page
    console.open(f"runs/{console.service.run('chatter', lines=1)['id']}")
    for wrong, error in (("stranger", "does not know"), ("réader", "only ASCII")):
        console.sign_in(wrong)
        expect(console.field("Token")).to_have_accessible_description(re.compile(error))

    console.sign_in("reader")
    expect(console.log).to_have_text(["line 1"])
    page.reload()
    expect(console.log).to_have_text(["line 1"])
    assert page.evaluate("localStorage.length") == 0

    console.button("Sign out").click()
    page.reload()
    expect(console.field("Token")).to_be_visible()


def test_a_remembered_token_serves_a_new_tab_until_it_is_revoked(new_console, launch):
    console = new_console(tokens=TOKENS)
    console.open()
    console.field("Stay signed in on this device").check()
    console.sign_in("reader")
    expect(console.main).to_contain_text("No runs yet")

    tab = console.page.context.new_page()
    tab.goto(console.url)
    expect(tab.get_by_role("main")).to_contain_text("No run has failed")
    console.proxy.upstream = launch.serve(tokens=TOKENS[1:]).url

    expect(tab.get_by_label("Token")).to_be_visible()
    assert tab.evaluate("localStorage.length") == 0
    tab.close()


def test_each_token_is_offered_only_what_its_scopes_allow(new_console, tmp_path):
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps([{"id": "fix-1", "job": "pid"}]))
    team = {"name": "team", "secret": "secret-of-the-team", "scopes": ["admin"], "jobs": ["add"]}
    console = new_console(tokens=[*TOKENS, team], manifest=manifest, queue="default")
    pages = {
        f"runs/{console.service.run('add', a=1)['id']}": "succeeded",
        f"runs/{console.service.submit('report')}": "reports",
        "jobs/add": "Policy",
        "manifest": "fix-1",
        "storage": "run_retention_days",
    }
    running = {"Rerun", "Cancel", "Pause", "Run", "Edit as JSON"}
    upkeep = {"Delete", "Preview", "Backfill", "Dry run"}
    console.open()

    for name, allowed in {"reader": set(), "runner": running, "admin": running | upkeep}.items():
        console.sign_in(name)
        offered = set()
        for address, loaded in pages.items():
            console.open(address)
            expect(console.main).to_contain_text(loaded)
            offered.update(console.main.get_by_role("button").all_inner_texts())
        assert offered - {"Download", "Used keys"} == allowed, name
        console.button("Sign out").click()

    console.service.http.post("/v1/jobs/add/pause").raise_for_status()
    console.service.http.post("/v1/queues/default/pause").raise_for_status()
    console.sign_in("team")
    expect(console.card("Sizes")).to_be_visible()
    expect(console.main.get_by_role("button")).to_have_count(0)
    console.open("workers")
    expect(console.card("Queues")).to_contain_text("default")
    expect(console.main.get_by_role("button")).to_have_text(["Resume"])
    expect(console.button("Resume the job add")).to_be_visible()

    console.open("runs")
    expect(console.link("all 1")).to_be_visible()
    console.button("Sign out").click()
    console.page.route("**/v1/stats", lambda it: it.abort())
    console.sign_in("reader")
    expect(console.rows).to_have_count(2)
    expect(console.link("all")).to_be_visible()
    console.button("Sign out").click()
    console.sign_in("reporter")
    expect(console.main).to_contain_text('lacks the scope "read"')


def test_a_single_sign_on_proxy_needs_no_sign_in(new_console):
    token = {**TOKENS[-1], "trust_user_header": True}
    console = new_console(tokens=[token], trusted_user_header="X-User")
    console.proxy.added_headers = {"Authorization": f"Bearer {token['secret']}", "X-User": "oncall"}

    console.open("jobs/pid")
    console.button("Run").click()

    assert console.service.status(console.await_run("succeeded"))["created_by"] == "oncall"
    expect(console.page.get_by_role("banner")).to_contain_text("oncall")
    expect(console.button("Sign out")).to_have_count(0)
