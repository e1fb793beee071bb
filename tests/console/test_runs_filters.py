import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.console.driving import event

pytestmark = [pytest.mark.servers, pytest.mark.slow]


def test_a_tab_or_a_click_after_typing_keeps_both_the_filter_and_the_action(console):
    page = console.page
    console.report(event("failed", "a"), event("succeeded", "b"), event("failed", "c", job="other"))
    console.open()
    expect(console.rows).to_have_count(3)

    console.field("Job").press_sequentially("other")
    page.keyboard.press("Tab")
    page.keyboard.type("12")
    expect(console.rows).to_have_count(1)
    expect(console.field("Search")).to_have_value("12")
    console.field("Search").clear()
    console.field("Job").fill("backup")
    page.get_by_role("link", name=re.compile("^failed")).click()

    expect(page).to_have_url(re.compile(r"#/runs\?job=backup&state=failed$"))
    expect(console.rows.get_by_role("link")).to_have_attribute("href", "#/runs/a")
    expect(console.link("failed 1")).to_be_focused()


def test_a_filter_means_what_it_shows_or_is_refused_in_plain_words(console):
    console.report(event("failed", "a"), event("succeeded", "b"), event("started", "c"))
    console.open("runs?state=failed&state=succeeded")
    expect(console.rows).to_have_count(2)
    with console.page.expect_request(re.compile(r"/v1/runs\?.*since=2030-01-01T12")):
        console.open("runs?since=2030-01-01T12:00")
    expect(console.field("Period")).to_contain_text("2030-01-01 17:30:00 to …")

    wrong = {"since=yesterday": "Since: ", "last=5y": "one of 15m", "stat=failed": "unknown name"}
    for query, words in wrong.items():
        console.open(f"runs?{query}")
        expect(console.card("Runs")).to_contain_text(words)
        expect(console.main).not_to_contain_text("NaN")
    console.open()
    console.field("Label").fill("team")
    console.page.keyboard.press("Enter")
    expect(console.card("Runs")).to_contain_text('"team" is not name=value, such as team=data')
    console.page.go_back()
    expect(console.rows).to_have_count(3)


def test_a_phone_shows_why_a_run_failed_and_how_far_one_is(console, gate):
    console.page.set_viewport_size({"width": 375, "height": 700})
    console.service.run("fail", message="no disk")
    console.service.submit("hold", folder=gate.folder)

    console.open()

    expect(console.rows.get_by_text("1 of 2")).to_be_in_viewport(ratio=1)
    console.page.mouse.wheel(0, 700)
    expect(console.rows.get_by_text("ValueError: no disk")).to_be_in_viewport(ratio=1)


def test_a_start_in_almost_two_hours_does_not_read_as_one(console):
    start = datetime.now(UTC) + timedelta(hours=1, minutes=55)
    console.service.http.post("/v1/runs", json={"job": "pid", "run_at": start.isoformat()})

    console.open()

    expect(console.rows).to_contain_text(re.compile(r"starts in 1 h 5\d min"))
