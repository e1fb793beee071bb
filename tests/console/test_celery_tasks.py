import secrets

import pytest
from playwright.sync_api import expect

from tests.console.driving import event

pytestmark = [pytest.mark.servers, pytest.mark.slow]


def test_a_task_is_sent_shown_with_its_family_and_rerun(new_console, redis_url):
    rule = {"name": "tell", "on": "run.failed", "match": {"job": "backup"}, "task": "shop.tell"}
    rule |= {"options": {"queue": secrets.token_hex(4)}}
    console = new_console(celery_events=redis_url, celery_send="shop.*", automations=[rule])
    queue = secrets.token_hex(4)

    console.open("send")
    console.field("Name").fill("bank.add")
    console.field("Arguments").fill("[1,")
    console.button("Send").click()
    expect(console.card("Task")).to_contain_text("Write it like [1, 2]")
    console.field("Arguments").fill("[1, 12345678901234567890]")
    console.field("Queue").fill(queue)
    console.button("Send").click()
    expect(console.card("Task")).to_contain_text("add it to the setting celery_send")
    console.field("Name").fill("shop.add")
    console.button("Send").click()
    console.await_run("queued")
    [run] = console.runs(queue=queue)
    assert run["params"] == {"args": [1, 12345678901234567890], "kwargs": {}}

    sent = {"type": "task-sent", "root_id": run["id"], "parent_id": run["id"]}
    member = sent | {"name": "shop.<b>", "jobledger": {"group": "g", "chord": "sum"}}
    events = [member | {"uuid": "a"}, member | {"uuid": "b"}, sent | {"uuid": "sum", "name": "sum"}]
    console.service.http.post("/v1/events/celery", json={"events": events})
    expect(console.card("Family").locator("tbody tr")).to_contain_text(
        ["1queuedshop.addthis run", *["2queuedshop.<b>chord"] * 2, "3queuedsumcallback"]
    )

    console.button("Rerun").click()
    console.confirm("Run again")
    console.await_run("queued", other_than=run["id"])
    assert [it["params"] for it in console.runs(queue=queue)] == [run["params"]] * 2

    console.report(event("failed", "fires-the-rule"))
    console.open("schedules")
    console.link("tell").click()
    expect(console.rows).to_contain_text(["shop.tell"])
