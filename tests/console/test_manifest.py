import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.driving import TOKENS

pytestmark = [pytest.mark.servers, pytest.mark.slow]


@pytest.fixture
def console(new_console, tmp_path):
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps([{"id": "fix-1", "job": "chatter", "params": {"lines": 2}}]))
    console = new_console(manifest=manifest, tokens=TOKENS)
    console.open("manifest")
    return console


def test_an_entry_offers_run_then_its_logs_then_only_who_ran_it(console):
    entry = console.card("Manifest").locator("tbody tr")
    console.sign_in("runner")
    console.button("Run").click()
    expect(console.dialog).to_contain_text('"lines": 2')
    console.button("Not now").click()
    assert console.runs() == []

    console.button("Run").click()
    console.confirm("Run once")
    run_id = console.await_run("succeeded")
    expect(console.button("Rerun")).to_have_count(0)
    console.link("Manifest").click()
    console.link("View logs").click()
    expect(console.log).to_have_text(["line 1", "line 2"])

    console.service.http.delete(f"/v1/runs/{run_id}").raise_for_status()
    console.link("Manifest").click()
    [guard] = console.service.get("/v1/guards")["items"]
    expect(entry).to_contain_text("succeededRun by runner on")
    expect(entry).to_contain_text("Its history is gone.")
    expect(entry.locator("time")).to_have_attribute("datetime", guard["created_at"])
    expect(entry.locator(".actions")).to_be_empty()


def test_the_loser_of_a_race_is_told_and_a_release_still_shows_after_the_next_run(console):
    console.sign_in("admin")
    console.button("Run").click()
    console.service.http.post("/v1/manifest/fix-1/run?wait=60").raise_for_status()

    console.confirm("Run once")
    expect(console.dialog.get_by_role("alert")).to_contain_text("fix-1")
    console.button("Not now").click()
    console.button("Release").click()
    console.field("Reason").fill("it ran too early")
    console.confirm("Release")

    console.button("Run").click()
    console.confirm("Run once")
    console.await_run("succeeded")
    console.open("manifest")

    released = re.compile(r"Released by admin on 2\d+-.*: it ran too early")
    expect(console.card("Manifest")).to_contain_text(released)
    assert len(console.runs()) == 2


def test_a_lost_answer_hides_no_later_run_and_a_stale_dialog_does_not_release_it(console):
    def release():
        body = {"key": "manifest:fix-1", "reason": "by someone else"}
        console.service.http.post("/v1/guards/release", json=body).raise_for_status()

    console.sign_in("admin")
    console.button("Run").click()
    console.proxy.loses_answers = True
    console.confirm("Run once")
    expect(console.dialog.get_by_role("alert")).to_contain_text("may have been carried out")
    console.proxy.loses_answers = False
    console.button("Not now").click()
    [lost] = console.runs()
    console.service.finished(lost["id"])
    release()
    console.link("Errors").click()
    console.link("Manifest").click()
    console.button("Run").click()
    console.confirm("Run once")
    assert console.await_run("succeeded") != lost["id"]

    console.open("manifest")
    console.button("Release").click()
    release()
    later = console.service.http.post("/v1/manifest/fix-1/run?wait=60").json()
    console.field("Reason").fill("too late")
    console.confirm("Release")

    expect(console.dialog.get_by_role("alert")).to_contain_text(later["id"])
    assert not console.service.get("/v1/guards")["items"][0]["released"]
