"""The Workers pages beside a real Celery app."""

import contextlib

import pytest
from playwright.sync_api import expect

from tests.ledger.reported.celery_rig import Shop
from tests.servers.redis import Redis

pytestmark = [pytest.mark.servers, pytest.mark.slow]


def test_queues_and_workers_are_shown_and_commanded(new_console, tmp_path):
    with Redis() as broker, contextlib.closing(Shop(broker.url, tmp_path)) as shop:
        console = new_console(celery_events=broker.url, celery_queues="mail", concurrency=1)
        page = console.page
        shop.worker("-E")
        for priority in (0, 9):
            shop.send("add", 1, 1, queue="mail", priority=priority)
        shop.send("export", 600)

        console.open("workers")
        mail = console.card("Celery queues").get_by_role("row").filter(has_text="mail")
        expect(mail.get_by_role("cell")).to_have_text(["mail", "2", "0", "none"])
        expect(page.get_by_text("celery -A APP worker -Q mail")).to_be_visible()

        console.link(shop.hostname).click()
        expect(console.card("Active")).to_contain_text("shop.export")
        console.button("Add queue").click()
        console.field("Queue").fill("mail")
        console.confirm("Add queue")
        expect(console.card("Reserved").get_by_role("link", name="shop.add")).to_have_count(2)

        console.button("Rate limit: shop.refund").click()
        console.field("Rate").fill("10/day")
        console.confirm("Rate limit")
        expect(console.dialog).to_contain_text("such as 10/s")
        console.field("Rate").fill("10/m")
        console.confirm("Rate limit")
        expect(console.row("shop.refund")).to_contain_text("10/m")

        broker.kill()
        expect(console.main.get_by_role("status")).to_contain_text("broker")
        console.open("workers")
        expect(console.card("Celery queues")).to_contain_text("Cannot measure them")

        [own] = [it for it in console.service.get("/v1/workers")["items"] if it["kind"] != "celery"]
        console.link(own["name"]).click()
        console.button("Drain").click()
        console.confirm("Drain")
        expect(console.card("Status")).to_contain_text("draining")
