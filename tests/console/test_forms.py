import re
from datetime import datetime
from zoneinfo import ZoneInfo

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

    console.field("ratio").fill("1e999")
    console.button("Run").click()
    expect(console.field("ratio")).to_have_accessible_description(re.compile("must be finite"))
    console.open("jobs/add")
    console.field("a").fill("1")
    console.page.get_by_text("Start time, labels").click()
    for label, text, error in (
        ("Run-once key", "manifest:a", "prefix"),
        ("Wait for runs", "nothing", "nothing"),
    ):
        console.field(label).fill(text)
        console.button("Run").click()
        expect(console.field(label)).to_have_accessible_description(re.compile(error))
        console.field(label).clear()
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
    whole = console.field("Parameters")
    expect(whole).to_have_accessible_description(re.compile('did you mean "account"'))
    whole.fill('{"account": 2, "speed": "fast", "ids": [3]}')
    console.button("Back to the fields").click()
    expect(console.field("account")).to_have_value("2")
    console.button("Edit as JSON").click()
    expect(whole).to_have_value(re.compile(r'"speed": "fast",\s+"ids": \[\s+3'))
    console.field("Parameters").fill('{"account": 1, "title": "", "ratio": 1.0, "note": null}')
    console.button("Back to the fields").click()
    expect(whole).to_have_accessible_description(re.compile("No field can hold what title, note"))
    console.button("Run").click()

    run = console.service.status(console.await_run("succeeded"))
    assert run["result"]["password_length"] == len("hunter2")
    expect(console.card("Parameters").locator("pre")).to_have_text(
        '{ "account": 1, "title": "", "ratio": 1.0, "note": null, "password": "**********" }'
    )


def test_a_decimal_keeps_its_digits_and_secrets_in_lists_and_models_stay_hidden(console):
    console.open("jobs/pay")
    console.field("amount").fill("99999999999999.99")
    console.field("keys").fill("hunter3, b")
    console.field("login").fill('{"password": "hunter44"}')
    console.button("Run").click()
    example = re.compile(re.escape('Write it like ["text","text"]'))
    expect(console.field("keys")).to_have_accessible_description(example)
    console.button("Edit as JSON").click()

    assert "hunter" not in console.main.inner_html() + console.field("Parameters").input_value()
    for name in ("keys", "login"):
        expect(console.field(name)).to_have_attribute("type", "password")
    console.button("Show keys").click()
    expect(console.field("keys")).to_have_attribute("type", "text")
    console.field("keys").fill('["abc"]')
    console.button("Run").click()

    run = console.service.status(console.await_run("succeeded"))
    assert run["result"] == {"amount": "99999999999999.99", "lengths": [3, 8]}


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


def test_the_same_values_after_a_lost_answer_and_another_page_give_a_new_run(console):
    console.open("jobs/add")
    console.field("a").fill("1")
    console.proxy.loses_answers = True
    console.button("Run").click()
    expect(console.page.get_by_role("alert")).to_contain_text("status 502")
    console.proxy.loses_answers = False
    [lost] = console.runs()
    console.link("Workers").click()
    expect(console.card("Queues")).to_be_visible()
    console.page.go_back()

    console.button("Run").click()

    assert console.await_run("succeeded") != lost["id"]


def test_a_used_key_is_refused_in_local_time_and_a_stale_dialog_releases_nothing(console):
    def use():
        run_id = console.service.http.post("/v1/runs?wait=60", json=request).json()["id"]
        return console.service.status(run_id)

    request = {"job": "add", "params": {"a": 1}, "once": "by/hand"}
    used = datetime.fromisoformat(use()["created_at"]).astimezone(ZoneInfo("Asia/Kolkata"))
    console.open("jobs/add")
    console.field("a").fill("1")
    console.page.get_by_text("Start time, labels").click()
    console.field("Run-once key").fill("by/hand")
    console.button("Run").click()
    expect(console.page.get_by_role("alert")).to_contain_text(f"on {used:%Y-%m-%d %H:%M:%S} (")
    console.link("View its key").click()
    console.button("Release by/hand").press("Enter")
    console.service.http.post("/v1/guards/release", json={"key": "by/hand", "reason": "first"})
    later = use()

    console.field("Reason").fill("second")
    console.confirm("Release")

    expect(console.dialog.get_by_role("alert")).to_contain_text(later["id"])
    expect(console.row("by/hand")).to_contain_text(re.compile(r"Released by \w+ on 2.*: first"))
    assert not console.service.get("/v1/guards", key="by/hand")["items"][0]["released"]


def test_a_refusal_links_to_the_run_that_is_in_the_way(console, gate):
    request = {"job": "hold_exclusive", "params": {"folder": str(gate.folder)}, "once": "held"}
    holder = console.service.http.post("/v1/runs", json=request).json()["id"]
    console.open("manifest?key=held")
    expect(console.row("held")).to_contain_text("no outcome yet")
    expect(console.button("Release held")).to_have_count(0)
    console.open("jobs/hold_exclusive")
    console.field("folder").fill(gate.folder)

    console.button("Run").click()
    console.link("View that run").click()

    assert console.await_run("running") == holder
