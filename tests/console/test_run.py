import re

import pytest
from playwright.sync_api import expect

from tests.console.driving import event
from tests.console.test_pages import deployment

pytestmark = [pytest.mark.servers, pytest.mark.slow]


def test_the_log_is_live_and_says_how_many_lines_were_dropped(console, gate):
    console.open(f"runs/{console.service.submit('burst', folder=gate.folder)}")
    expect(console.log).to_have_text(["line 1", "line 2", "line 3"])
    expect(console.main.get_by_role("meter")).to_have_accessible_name("3 of 12")
    expect(console.card("Log")).not_to_contain_text("dropped")

    gate.open()

    expect(console.log).to_have_text([f"line {n}" for n in range(8, 13)])
    expect(console.card("Log")).to_contain_text("7 earlier lines dropped")
    expect(console.card("Result")).to_contain_text('"done"')
    expect(console.card("Timeline").locator("strong")).to_have_text(
        ["queued", "running", "succeeded"]
    )


def test_a_failed_run_shows_its_traceback_and_can_be_rerun_and_deleted(console):
    first = console.service.run("fail", message="no disk")["id"]
    console.open(f"runs/{first}")
    expect(console.card("Error")).to_contain_text(re.compile("Traceback.*no disk", re.DOTALL))
    expect(console.button("Cancel")).to_have_count(0)

    console.button("Rerun").click()
    console.confirm("Run again")
    second = console.await_run("failed", other_than=first)
    assert console.service.status(second)["parent_id"] == first
    console.button("Delete").click()
    console.confirm("Delete the run")

    expect(console.rows).to_have_count(1)
    console.open(f"runs/{second}")
    expect(console.main).to_contain_text("Not found")


def test_cancel_takes_a_confirmation_that_enter_alone_does_not_give(console, gate):
    run_id = console.service.submit("hold", folder=gate.folder)
    gate.await_pids()
    console.open(f"runs/{run_id}")

    console.button("Cancel").click()
    console.page.keyboard.press("Enter")
    expect(console.dialog).to_have_count(0)
    assert console.service.status(run_id)["cancel_requested"] is False
    console.button("Cancel").click()
    console.confirm("Cancel the run")

    console.await_run("canceled")
    expect(console.card("Timeline").locator("strong")).to_have_text(
        ["queued", "running", "cancel requested", "canceled"]
    )
    expect(console.main.locator(".failure")).to_have_count(0)


def test_a_manifest_run_offers_no_rerun_but_leads_to_its_entry(new_console, tmp_path):
    console = new_console(**deployment(tmp_path, "hello"))
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    headers = {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"}
    run = console.service.http.post("/v1/manifest/fix-1/run", headers=headers).json()
    console.open(f"runs/{run['id']}")
    console.await_run("succeeded")
    expect(console.card("Details")).to_contain_text(f"Trace{trace}")
    expect(console.button("Rerun")).to_have_count(0)

    console.link("fix-1").click()

    expect(console.card("Manifest")).to_contain_text("fix-1")


def test_a_reported_run_shows_local_times_and_offers_no_pause_or_rerun(console):
    console.report(event("started", "a:b@c", timestamp="2020-01-31T20:00:00Z"))
    console.open("runs/a%3Ab%40c")
    expect(console.card("Details")).to_contain_text("Started2020-02-01 01:30:00")
    expect(console.main.locator(".heading").get_by_role("button")).to_have_text(["Cancel"])

    console.report(event("succeeded", "a:b@c", timestamp="2020-01-31T21:05:00Z"))

    expect(console.card("Details")).to_contain_text("Took1 h 5 min")
    expect(console.main.locator(".heading").get_by_role("button")).to_have_text(["Delete"])
