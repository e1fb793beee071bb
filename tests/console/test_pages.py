"""What holds on every page, and the pages that only show."""

import json
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.console.driving import SECTIONS, event

pytestmark = [pytest.mark.servers, pytest.mark.slow]

MARKUP = """<script>window.injected = true</script><img src=x onerror="window.injected = true">"""


def deployment(folder, text):
    """Settings that put `text` on every page."""
    manifest, schedules = folder / "manifest.json", folder / "schedules.yaml"
    manifest.write_text(json.dumps([{"id": "fix-1", "job": "echo", "params": {"value": text}}]))
    yearly = {"task": "shout", "kwargs": {"text": text}, "schedule": {"cron": "0 0 1 1 *"}}
    schedules.write_text(json.dumps({"new-year": yearly}))
    return {"manifest": manifest, "schedules": schedules}


def pages_that_show(console, text):
    failed = console.service.run("shout", text=text)["id"]
    data = {"params": {text: text}, "result": text}
    console.report(event("succeeded", "odd", job=text, worker=text, labels={"x": text}, data=data))
    filtered = f"runs?job={quote(text, safe='')}&label=x%3D{quote(text, safe='')}"
    runs = ["runs", filtered, f"runs/{failed}", "runs/odd"]
    return [*runs, "jobs/shout", "manifest", "schedules", "overview"]


def visit(console, address):
    console.page.goto("about:blank")
    console.open(address)
    expect(console.main.get_by_role("heading", level=1)).to_be_visible()


def test_markup_in_a_job_name_parameter_or_log_line_stays_text(new_console, tmp_path):
    console = new_console(**deployment(tmp_path, MARKUP))
    addresses = pages_that_show(console, MARKUP)

    for address in [*addresses, "jobs"]:
        visit(console, address)
        expect(console.main).to_contain_text("<script>window.injected = true</script>")
        assert console.main.locator("script, img").count() == 0, address
        assert console.page.evaluate("window.injected") is None, address
    visit(console, "runs/odd")
    expect(console.main.locator("h1")).to_have_text(f"{MARKUP}succeeded")
    visit(console, addresses[2])
    expect(console.log.first).to_have_text(MARKUP)


def test_no_page_is_wider_than_a_phone_even_with_long_words(new_console, tmp_path):
    word = "W" * 150
    console = new_console(**deployment(tmp_path, word))
    console.page.set_viewport_size({"width": 360, "height": 700})

    for address in [*pages_that_show(console, word), "jobs", "jobs/export", "workers", "storage"]:
        visit(console, address)
        expect(console.main.locator(".loading")).to_have_count(0)
        assert console.page.evaluate("document.documentElement.scrollWidth") == 360, address


def test_an_empty_service_says_what_to_do_on_each_page(new_console):
    console = new_console(jobs="", no_worker=True)
    advice = ("jobledger run JOB", "--jobs", "--manifest", "jobledger worker", "--schedules", "0 B")
    wrong = {"nowhere": "no such page", "jobs/%": 'no job "%"', "runs/a%2Fb": "Not found"}

    for address, text in (dict(zip(SECTIONS, advice, strict=True)) | wrong).items():
        console.open(address)
        expect(console.main).to_contain_text(text)


def test_a_job_that_runs_elsewhere_is_listed_and_has_a_page_with_nothing_to_run(console):
    console.report(event("failed", "mail-1", job="mail.send"))
    console.open("jobs")

    expect(console.row("mail.send")).to_contain_text("elsewhere")
    console.link("mail.send").click()

    expect(console.card("Latest runs")).to_contain_text("failed")
    expect(console.card("Trend")).to_be_visible()
    expect(console.card("New run")).to_have_count(0)


def test_workers_queues_schedules_and_automations_are_listed(new_console, launch, tmp_path):
    rule = {"name": "on-failure", "on": "run.failed", "match": {"job": "x*"}, "job": "pid"}
    rule |= {"cooldown_seconds": 59, "group_by": ["job"]}
    console = new_console(**deployment(tmp_path, "hello"), automations=[rule], queue="default")
    console.service.submit("report")
    worker = launch.worker(queue="default")
    console.open("workers")
    expect(console.row(worker.name)).to_contain_text("online")

    worker.stop()

    expect(console.row(worker.name)).to_contain_text("stopped")
    waiting = console.card("Queues").get_by_role("row").filter(has_text="reports")
    expect(waiting.get_by_role("cell").nth(1)).to_have_text("1")
    console.open("schedules")
    expect(console.row("new-year")).to_contain_text(re.compile(r'text="hello".*0 0 1 1 \*.*in \d'))
    expect(console.row("on-failure")).to_contain_text('run.failedjob="x*"pid')
    expect(console.row("on-failure")).to_contain_text(re.compile(r"by job.*0"))
    console.service.http.post("/v1/schedules/new-year/pause").raise_for_status()
    expect(console.row("new-year")).to_contain_text("when resumed")


def test_the_theme_follows_the_system_until_one_is_chosen(console):
    body, light, dark = console.page.locator("body"), "rgb(245, 246, 248)", "rgb(15, 18, 24)"
    console.open()
    expect(body).to_have_css("background-color", light)
    console.page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)

    console.button("Theme: system").click()
    console.page.reload()

    expect(body).to_have_css("background-color", light)
