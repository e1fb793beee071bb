import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console.driving import event

pytestmark = [pytest.mark.servers, pytest.mark.slow]


def test_a_log_that_is_still_loading_shows_its_end_says_so_and_downloads_whole(console):
    page, held = console.page, []
    page.route(re.compile(r"/logs\?after=\d+&limit="), lambda route: held.append(route))
    console.open(f"runs/{console.service.run('chatter', lines=1250)['id']}")
    expect(console.card("Log")).to_contain_text("1,000 lines so far")
    expect(page.get_by_text("line 1250", exact=True)).to_be_in_viewport()

    with page.expect_download() as saving:
        console.button("Download").click()

    mark, *saved = Path(saving.value.path()).read_text().splitlines()
    assert mark.startswith("[50 lines dropped")
    assert [int(line.split()[-1]) for line in saved] == list(range(51, 1251))
    held[0].continue_()
    expect(console.card("Log")).to_contain_text("1,200 lines")
    expect(page.get_by_text("line 1250", exact=True)).to_be_in_viewport()


def test_the_filter_matches_what_is_shown_and_clearing_it_shows_the_match_in_its_place(console):
    page, field = console.page, console.field("Filter lines")
    console.open(f"runs/{console.service.run('chatter', lines=200)['id']}")
    expect(console.log).to_have_count(200)
    field.fill(page.locator(".level").first.get_attribute("title"))
    expect(console.card("Log")).to_contain_text("0 of 200 lines")
    field.clear()
    expect(page.get_by_text("line 200", exact=True)).to_be_in_viewport()

    field.fill("LINE 7")
    page.reload()
    expect(console.log).to_have_text([f"line {n}" for n in (7, *range(70, 80))])
    page.get_by_text("line 72", exact=True).click()

    expect(field).to_have_value("")
    expect(page.get_by_text("line 69", exact=True)).to_be_in_viewport()
    console.button("Go to the end").click()
    expect(page.get_by_text("line 200", exact=True)).to_be_in_viewport()


def test_a_run_of_two_days_has_dates_and_its_colours_are_no_raw_codes(console):
    first, last = "2020-01-31T10:00:00Z", "2020-02-01T10:00:00Z"
    console.report(event("started", "long", timestamp=first))
    texts = {first: "\x1b[1;31mred\x1b[0m plain\x1b[K", last: "\x1b[38;5;31mother"}
    lines = [{"time": time, "message": text} for time, text in texts.items()]
    console.service.http.post("/v1/runs/long/logs", json={"lines": lines}).raise_for_status()
    console.report(event("succeeded", "long", timestamp=last))

    console.open("runs/long")

    expect(console.log).to_have_text(["red plain", "other"])
    expect(console.log.locator(".red.bold")).to_have_text("red")
    marks = console.page.locator(".lines > div").evaluate_all("it => it.map(n => n.dataset.mark)")
    assert marks == ["2020-01-31", "2020-02-01"]
    expect(console.card("Timeline").locator(".day")).to_have_text(marks)


def test_a_coloured_error_has_no_raw_codes_on_any_page(console):
    run_id = console.service.run("shout", text="\x1b[31mno\x1b[0m disk")["id"]

    for address, card in {
        f"runs/{run_id}": "Timeline",
        "runs": "Runs",
        "errors?job=shout": "Error groups",
    }.items():
        console.open(address)
        expect(console.card(card)).to_contain_text("no disk")
