import re

import pytest
from playwright.sync_api import expect

from tests.console.driving import event

pytestmark = [pytest.mark.servers, pytest.mark.slow]


def test_the_list_starts_empty_and_then_shows_runs_live_and_newest_first(console, gate):
    console.open()
    expect(console.main).to_contain_text("No runs yet")
    # A trend has no origins, so this chart is of the list's own runs.
    console.open("runs?origin=api")

    console.service.run("fail", message="no disk")
    console.service.submit("hold", folder=gate.folder)

    expect(console.rows).to_have_text(
        [re.compile("runninghold1 of 2"), re.compile("failedfailValueError: no disk")]
    )
    chart = console.page.get_by_role("figure").get_by_role("group")
    expect(chart).to_have_accessible_name("1 failed, 1 unfinished")
    gate.open()
    expect(chart).to_have_accessible_name("1 failed, 1 succeeded")
    console.open()
    expect(console.link("succeeded 1")).to_be_visible()


def test_filters_live_in_the_address(console):
    page, labels = console.page, {"team": "a&b=c #1"}
    console.service.run("fail")
    console.report(
        event("failed", "wanted", labels=labels),
        event("failed", "unlabelled"),
        event("failed", "other-job", job="restore", labels=labels),
        event("succeeded", "other-state", labels=labels),
    )
    console.open()
    expect(console.rows).to_have_count(5)

    console.link("failed 4").click()
    expect(console.rows).to_have_count(4)
    console.field("Origin").select_option("reported")
    expect(console.rows).to_have_count(3)
    for name, text, left in (("Job", "backup", 2), ("Label", "team=a&b=c #1", 1)):
        console.field(name).fill(text)
        page.keyboard.press("Enter")
        expect(console.rows).to_have_count(left)
    page.reload()

    expect(console.rows.get_by_role("link")).to_have_attribute("href", "#/runs/wanted")
    expect(console.field("Job")).to_have_value("backup")
    page.go_back()
    expect(console.rows).to_have_count(2)
    console.open("runs?until=2001-01-01T00:00:00Z")
    expect(console.main).to_contain_text("No run matches these filters")
    console.open("runs?state=broken")
    expect(console.main).to_contain_text("These filters do not work")
    console.link("Clear the filters").click()
    expect(console.rows).to_have_count(5)


def test_older_pages_hold_every_run_once_and_the_chart_says_where_it_stops(console):
    console.report(*(event("succeeded", f"r{n}", job=f"j{n % 7}") for n in range(520)))
    wanted = [f"#/runs/{run['id']}" for run in console.runs(job="j0", limit=1000)]
    hrefs = "links => links.map(link => link.getAttribute('href'))"
    console.open("runs?origin=reported")
    expect(console.page.get_by_role("figure")).to_contain_text("The newest 500 runs")

    console.open("runs?job=j0")
    expect(console.page.get_by_role("figure")).to_contain_text("75 succeeded")
    expect(console.rows).to_have_count(50)
    seen = console.rows.get_by_role("link").evaluate_all(hrefs)
    console.link("Older").click()
    expect(console.rows).to_have_count(25)
    seen += console.rows.get_by_role("link").evaluate_all(hrefs)

    assert seen == wanted
    expect(console.link("Older")).to_have_count(0)


def test_short_pages_are_followed_until_the_list_is_full(console):
    console.report(*(event("succeeded", f"r{n}") for n in range(12)))
    # What the API does when a scan spends its budget.
    console.page.route(
        "**/v1/runs?*",
        lambda route: route.continue_(url=re.sub(r"limit=\d+", "limit=5", route.request.url)),
    )

    console.open()

    expect(console.rows).to_have_count(12)


def test_a_bar_of_the_chart_leads_to_exactly_its_runs(console):
    console.service.run("fail")
    console.open("runs?last=24h&origin=api")

    console.page.get_by_role("figure").locator("a[href]").click()

    expect(console.page).to_have_url(re.compile(r"#/runs\?origin=api&since=.*&until="))
    expect(console.rows).to_have_text([re.compile("failedfail")])


def test_the_keyboard_reaches_a_run_and_updates_keep_the_focus(console):
    press = console.page.keyboard.press
    console.report(event("failed", "older", job="older"))
    console.report(event("failed", "newer", job="newer"))
    console.open("jobs")
    expect(console.link("add")).to_be_visible()

    press("2")
    expect(console.rows).to_have_count(2)
    for key in "jjkj":
        press(key)
    console.report(event("failed", "newest"))
    expect(console.rows).to_have_count(3)
    expect(console.link("older")).to_be_focused()
    press("Enter")

    assert console.await_run("failed") == "older"
    press("/")
    press("2")
    expect(console.field("Filter lines")).to_have_value("2")
    press("Escape")
    press("?")
    expect(console.dialog).to_contain_text("Next or previous row")


def test_a_paused_list_holds_still_until_it_is_resumed(console):
    console.report(event("failed", "first"))
    console.page.clock.install()
    console.open()
    expect(console.rows).to_have_count(1)

    console.button("Live").click()
    console.report(event("failed", "second"))
    asked = []
    console.page.on("request", asked.append)
    console.page.clock.run_for(60_000)

    assert (asked, console.rows.count()) == ([], 1)
    console.button("Paused").click()
    expect(console.rows).to_have_count(2)


def test_an_outage_is_shown_over_the_last_data_and_heals_by_itself(console):
    outage = console.page.locator("#outage")
    console.report(event("failed", "before"))
    console.open()
    expect(console.rows).to_have_count(1)

    console.proxy.loses_answers = True
    expect(outage).to_contain_text("status 502")
    expect(console.rows).to_have_count(1)
    console.report(event("failed", "during"))
    console.proxy.loses_answers = False

    expect(console.rows).to_have_count(2)
    expect(outage).to_be_empty()
