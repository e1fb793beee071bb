"""Runs that wait, pause and go on, and searches that take long."""

import pytest
from playwright.sync_api import expect

pytestmark = [pytest.mark.servers, pytest.mark.slow]


def test_a_run_shows_why_it_waits_and_is_paused_resumed_and_rerun_from_its_checkpoint(
    console, gate
):
    console.open("jobs/copy_rows")
    console.field("folder").fill(str(gate.folder))
    console.page.get_by_text("Start time, labels").click()
    console.field("Priority").select_option("high")
    console.button("Run").click()
    first = console.await_run("running")
    expect(console.card("Checkpoint")).to_contain_text('"id": 9007199254740993')
    expect(console.card("Details")).to_contain_text("Priorityhigh")
    expect(console.main.locator(".progress")).to_contain_text("left")
    follower = {"job": "add", "params": {"a": 1}, "after": [first]}
    follower = console.service.http.post("/v1/runs", json=follower).json()["id"]

    console.button("Pause").click()
    console.field("Reason").fill("replica <b>lag</b>")
    console.confirm("Pause the run")
    console.await_run("paused")
    expect(console.button("Resume")).to_be_focused()
    expect(console.main.locator(".standing")).to_contain_text("anonymous: replica <b>lag</b>")
    console.open(f"runs/{follower}")
    expect(console.card("Waits for")).to_contain_text(first)
    console.open("runs")
    console.field("Waiting for").select_option("resume")
    expect(console.rows).to_have_count(1)
    console.link("copy_rows").click()
    console.button("Resume").click()
    console.confirm("Resume the run")
    console.await_run("running")
    expect(console.button("Pause")).to_be_focused()
    console.button("Cancel").click()
    console.confirm("Cancel the run")
    console.await_run("canceled")
    gate.open()
    console.button("Rerun from checkpoint").click()
    console.confirm("Go on")

    second = console.await_run("succeeded", other_than=first)
    assert console.service.status(second)["result"] == console.service.status(first)["checkpoint"]


def test_a_search_follows_its_cursor_shows_how_far_it_is_and_can_be_stopped(console):
    console.service.run("fail", message="No Disk")
    console.service.run("add", a=1)
    far = {
        "items": [],
        "next_cursor": "on",
        "scanned": 20_000,
        "scanned_to": "2030-01-01T00:00:00Z",
    }
    # Stands for a history too long to search: every page is empty, and has a cursor.
    console.page.route("**/v1/runs?*", lambda it: it.fulfill(json=far))

    console.open("runs?q=no+disk")
    expect(console.card("Runs")).to_contain_text("000 runs searched, back to 2030-01-01 05:30:00")
    expect(console.card("Runs")).not_to_contain_text("No run")
    console.button("Stop").click()

    expect(console.card("Runs")).to_contain_text("Older runs have yet to be searched")
    console.page.unroute_all(behavior="wait")
    console.button("Paused").click()
    expect(console.rows).to_contain_text(["No Disk"])
    expect(console.rows).to_have_count(1)
