"""What the shell gives every page: its place, its own requests, and warnings of stale data."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.driving import TOKENS, event
from tests.processes import eventually

pytestmark = [pytest.mark.servers, pytest.mark.slow]

STORED = "JSON.stringify([location.href, history.state, {...localStorage}, {...sessionStorage}])"


def hold_back(page, pattern):
    """Keeps the matching requests unanswered, in the list that it returns."""
    held = []
    page.route(pattern, lambda route: held.append(route))
    return held


def first(page, held):
    # Playwright calls a route's handler only while it is being asked something.
    return eventually(lambda: page.title() and held, "a request")[0]


def test_back_and_reload_return_to_the_same_row_of_a_paused_page(console):
    page = console.page
    console.report(*(event("succeeded", f"r{n}") for n in range(150)))
    console.open()
    for number in (1, 2):
        top = console.rows.first.get_by_role("link").get_attribute("href")
        console.link("Older").click()
        expect(console.rows.first.get_by_role("link")).not_to_have_attribute("href", top)
        assert page.url.count("cursor=") == number
    console.link("Newer").click()
    expect(console.rows.first.get_by_role("link")).to_have_attribute("href", top)
    console.button("Live").click()
    row = console.rows.nth(42)
    row.scroll_into_view_if_needed()
    scroll = eventually(lambda: page.evaluate("history.state.scroll"), "the scroll to be noted")

    row.get_by_text("reported").click()
    console.await_run("succeeded")
    page.go_back()

    expect(row.get_by_role("link")).to_be_focused()
    assert page.evaluate("scrollY") == scroll
    expect(console.button("Paused")).to_be_attached()
    page.reload()
    eventually(lambda: page.evaluate("scrollY") == scroll, "the same scroll position")
    expect(console.main).to_contain_text(re.compile(r"As of \d{4}.*Paused"))


def test_back_restores_a_refused_form_whose_secret_was_never_stored(console):
    page = console.page
    console.open("jobs/export")
    console.field("password").fill("hunter2")
    console.button("Run").click()
    expect(console.field("account")).to_have_accessible_description(re.compile("is required"))
    console.link("Errors").click()
    console.field("Period").focus()
    console.field("Period").select_option("7d")
    expect(page).to_have_url(re.compile("last=7d"))
    expect(console.field("Period")).to_be_focused()

    page.go_back()
    expect(console.field("Period")).to_have_value("24h")
    page.go_back()

    expect(console.field("password")).to_have_value("hunter2")
    expect(console.field("account")).to_have_accessible_description(re.compile("is required"))
    assert "hunter2" not in page.evaluate(STORED)


def test_a_late_answer_is_told_of_and_takes_over_no_page(console):
    page, toasts = console.page, console.page.locator("#toasts")
    run_id = console.service.run("pid")["id"]
    console.open(f"runs/{run_id}")
    held = hold_back(page, "**/rerun")
    console.button("Rerun").click()
    console.confirm("Run again")
    expect(console.dialog).to_contain_text("Closing this does not stop it")
    console.confirm("Close")
    first(page, held).continue_()
    expect(toasts).to_contain_text("Done: Run pid again.")
    assert page.url.endswith(run_id)

    console.open("jobs/add")
    held = hold_back(page, "**/v1/runs")
    console.field("a").fill("1")
    console.button("Run").click()
    console.link("Errors").click()
    expect(console.main.locator("h1")).to_have_text("Errors")
    first(page, held).continue_()

    [run] = eventually(lambda: page.title() and console.runs(job="add"))
    expect(toasts.locator(f"a[href='#/runs/{run['id']}']")).to_be_visible()
    assert page.url.endswith("#/errors")


def test_back_and_reload_keep_the_filter_of_the_jobs(console):
    jobs = console.card("Jobs").locator("tbody tr")
    console.open("jobs")
    console.field("Filter jobs").fill("an account")
    console.link("export").press("Enter")
    expect(console.field("account")).to_be_visible()

    console.page.go_back()

    expect(console.link("export")).to_be_focused()
    expect(jobs).to_have_count(1)
    console.page.reload()
    expect(console.field("Filter jobs")).to_have_value("an account")
    expect(jobs).to_have_count(1)


def test_a_silent_service_and_a_gateways_404_give_a_warning_that_clears(console):
    page, outage = console.page, console.page.locator("#outage")
    console.report(event("succeeded", "old"))
    page.clock.install()
    console.open("runs/old")
    expect(console.card("Log")).to_contain_text("0 lines")

    held = hold_back(page, "**/v1/**")
    page.clock.run_for(4500)
    first(page, held)
    page.clock.run_for(5500)
    assert "slow to answer" in outage.inner_text()
    for route in held:
        route.fulfill(status=404, json={"message": "no Route matched"})
    page.unroute_all()
    expect(outage).to_contain_text("A proxy answered with status 404")
    page.clock.run_for(3000)

    expect(outage).to_be_empty()
    expect(console.card("Details")).to_be_visible()


def test_input_outlasts_a_refused_token_but_no_tab_outlasts_a_sign_out(new_console):
    console = new_console(tokens=TOKENS, no_worker=True)
    page = console.page
    console.open("jobs/export")
    console.sign_in("admin")
    console.field("password").fill("hunter2")
    console.field("account").fill("1")
    console.proxy.loses_answers = True
    console.button("Run").click()
    expect(console.card("New run")).to_contain_text("may have been carried out")
    console.proxy.loses_answers = False
    # Only the submit is refused, so that no poll meets the refusal first.
    rotated = {"Authorization": "Bearer a-token-that-was-rotated"}
    page.route("**/v1/runs", lambda it: it.continue_(headers=it.request.headers | rotated), times=1)
    console.button("Run").click()
    expect(console.main).to_contain_text("no longer accepts your sign-in")
    console.sign_in("admin")
    expect(console.field("password")).to_have_value("hunter2")
    console.button("Run").click()
    shown = console.await_run("queued")
    assert [run["id"] for run in console.runs()] == [shown]
    page.go_back()
    console.field("password").fill("hunter2")

    tabs = [page.context.new_page() for _ in range(2)]
    for tab in tabs:
        tab.goto(console.url)
        tab.get_by_label("Token").fill("secret-of-the-admin")
        tab.keyboard.press("Enter")
        expect(tab.get_by_role("button", name="Sign out")).to_be_visible()
    away, other = tabs
    away.goto("about:blank")
    other.get_by_role("button", name="Sign out").click()

    expect(console.main).to_contain_text("You signed out in another tab")
    away.go_back()
    expect(away.get_by_label("Token")).to_be_visible()
    console.sign_in("admin")
    expect(console.field("password")).to_have_value("")
    for tab in tabs:
        tab.close()


def test_a_phone_reaches_every_section_through_more(console):
    console.page.set_viewport_size({"width": 375, "height": 700})
    console.open()
    bar = console.page.get_by_role("navigation", name="Sections")
    expect(bar.get_by_role("link")).to_have_count(4)

    bar.get_by_text("More").press("Enter")
    assert bar.get_by_role("link").count() == len(console.sections())
    console.link("Storage").click()

    expect(console.main.locator("h1")).to_have_text("Storage")
    expect(bar.get_by_role("link")).to_have_count(4)
