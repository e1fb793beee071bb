import re

import pytest
from playwright.sync_api import expect

pytestmark = [pytest.mark.servers, pytest.mark.slow]

LARGEST = 2**63 - 1


def test_every_kind_of_field_sends_its_value_and_blanks_are_left_out(console):
    console.open("jobs")
    console.field("Filter jobs").fill("an account")
    console.card("Jobs").get_by_text("Exports an account.").click()
    typed = {"account": " 7 ", "title": " 42 ", "ids": "[1,\n2]", "window": '{"days": 3}'}
    for name, text in {**typed, "password": "hunter2"}.items():
        console.field(name).fill(text)
    console.field("verify").select_option("false")
    console.field("speed").select_option("fast")
    expect(console.field("password")).to_have_attribute("type", "password")
    console.page.get_by_text("Start time, labels").click()
    console.field("Labels").fill("team = data\r\n\n\turl=a=b\n")
    console.field("Not before").fill("2020-02-01T01:30")

    console.button("Run").click()

    run = console.service.status(console.await_run("succeeded"))
    assert run["params"] == {
        "account": 7,
        "title": " 42 ",
        "verify": False,
        "speed": "fast",
        "ids": [1, 2],
        "window": {"days": 3},
        "password": "**********",
    }
    assert run["result"]["password_length"] == len("hunter2")
    assert run["labels"] == {"team": "data", "url": "a=b"}
    assert run["run_at"] == "2020-01-31T20:00:00Z"


def test_errors_stand_beside_their_fields_and_nothing_typed_is_lost(console):
    console.open("jobs/export")
    console.field("ids").fill("[1,")
    console.button("Run").click()
    expect(console.field("ids")).to_have_accessible_description(re.compile("is not JSON"))

    for name, text in {"ids": '[1, "x"]', "ratio": "half", "window": "{}", "title": "kept"}.items():
        console.field(name).fill(text)
    console.button("Run").click()

    errors = {
        "account": "Whose data. At least 1. is required",
        "ratio": "valid number",
        "ids": "^1: .*valid integer",
        "window": "^days: is required",
    }
    for name, error in errors.items():
        expect(console.field(name)).to_have_accessible_description(re.compile(error))
    expect(console.field("account")).to_be_focused()
    expect(console.field("title")).to_have_value("kept")
    assert console.runs() == []


def test_a_64_bit_integer_keeps_its_digits_in_forms_pages_and_reruns(console):
    sent = {"account": LARGEST, "shard": 2**53 + 1, "ids": [-LARGEST]}
    console.open("jobs/export")
    console.field("account").fill(str(LARGEST))
    console.field("shard").select_option(label=str(2**53 + 1))
    console.field("ids").fill(f"[-{LARGEST}]")

    console.button("Run").click()
    first = console.await_run("succeeded")
    console.button("Rerun").click()
    console.confirm("Run again")
    console.await_run("succeeded", other_than=first)

    assert [run["params"] for run in console.runs()] == [sent, sent]
    expect(console.card("Parameters")).to_contain_text(f"-{LARGEST}")
    expect(console.card("Result")).to_contain_text(f'"account": {LARGEST},')
    console.open()
    expect(console.rows.first).to_contain_text(f"account={LARGEST} ")


def test_the_json_editor_starts_from_the_fields_and_says_what_they_cannot(console):
    console.open("jobs/export")
    console.field("account").fill(str(LARGEST))
    console.field("password").fill("hunter2")
    console.button("Edit as JSON").click()
    expect(console.field("Parameters")).to_have_value(f'{{\n  "account": {LARGEST}\n}}')

    console.field("Parameters").fill('{"acount": 1}')
    console.button("Run").click()
    expect(console.page.get_by_role("alert")).to_contain_text('did you mean "account"')
    console.field("Parameters").fill('{"account": 1, "title": "", "ratio": 1.0, "note": null}')
    console.button("Run").click()

    console.await_run("succeeded")
    expect(console.card("Parameters").locator("pre")).to_have_text(
        '{ "account": 1, "title": "", "ratio": 1.0, "note": null }'
    )


def test_submitting_again_after_a_lost_answer_gives_one_run(console):
    console.open("jobs/add")
    console.field("a").fill("1")
    console.proxy.loses_answers = True
    console.button("Run").click()
    expect(console.page.get_by_role("alert")).to_contain_text("status 502")

    console.proxy.loses_answers = False
    console.button("Run").click()

    shown = console.await_run("succeeded")
    assert [run["id"] for run in console.runs()] == [shown]


def test_a_refusal_links_to_the_run_that_is_in_the_way(console, gate):
    holder = console.service.submit("hold_exclusive", folder=gate.folder)
    console.open("jobs/hold_exclusive")
    console.field("folder").fill(gate.folder)

    console.button("Run").click()
    console.link("View that run").click()

    assert console.await_run("running") == holder
