"""The consumer, pass by pass, on real brokers."""

import contextlib
from urllib.parse import urlsplit

import pytest
from celery import Celery
from celery.events import get_exchange

from jobledger.ledger.reported.coverage import HeartbeatCoverage
from jobledger.ledger.reported.monitor import Consumer
from jobledger.model.errors import StoreUnavailable
from jobledger.ports.engine import BrokerUnavailable
from jobledger.ports.monitor import AppSettings
from jobledger_adapters.celery import monitor as adapter
from tests.servers.relay import Relay
from tests.stores import on_sqlite

pytestmark = [pytest.mark.servers, on_sqlite]

PASSES = 240


@contextlib.asynccontextmanager
async def subscribed(ledger, url):
    monitor = adapter.open_monitor(url, ledger.settings.store_prefix, AppSettings())
    try:
        # The broker's first answer shows that the subscription stands.
        while not (await monitor.receive()).caught_up:
            pass
        yield monitor
    finally:
        await monitor.close()


@contextlib.asynccontextmanager
async def consuming(ledger, url):
    async with subscribed(ledger, url) as monitor:
        yield Consumer(ledger, monitor, HeartbeatCoverage(ledger.clock, 30))


def emit(url, task_id):
    with Celery(broker=url, set_as_current=False) as app, app.events.default_dispatcher() as events:
        events.send("task-started", uuid=task_id)


async def passes(consumer, until=None):
    for _ in range(PASSES):
        await consumer.run_pass()
        if until is not None and await until():
            return
    pytest.fail("the consumer never got there")


@contextlib.contextmanager
def store_down(ledger, monkeypatch):
    async def fail(*_):
        raise StoreUnavailable("down")

    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        patch.setattr(ledger.store, "commit", fail)
        yield


@pytest.mark.parametrize("broker", ["redis_url", "rabbitmq_url"])
async def test_batch_is_kept_through_a_store_outage(ledger, request, monkeypatch, broker):
    url = request.getfixturevalue(broker)
    async with consuming(ledger, url) as consumer:
        emit(url, "t1")
        with store_down(ledger, monkeypatch):
            await passes(consumer)
        await passes(consumer, lambda: ledger.find("t1"))


@pytest.mark.parametrize("broker", ["redis_url", "rabbitmq_url"])
async def test_backlog_comes_in_order_and_a_batch_at_a_time(ledger, request, broker):
    url, sent = request.getfixturevalue(broker), list(range(3 * adapter.BATCH_EVENTS))
    async with subscribed(ledger, url) as monitor:
        with Celery(broker=url, set_as_current=False).connection_for_write() as connection:
            producer = connection.Producer(exchange=get_exchange(connection))
            for first in range(0, len(sent), 100):
                producer.publish(sent[first : first + 100], routing_key="task.multi")
        batches = []
        while sum(map(len, batches)) < len(sent):
            batches.append((await monitor.receive()).events)
            await monitor.acknowledge()
    assert [event for batch in batches for event in batch] == sent
    assert max(map(len, batches)) <= adapter.BATCH_EVENTS


async def test_rabbitmq_keeps_a_batch_until_it_is_stored(ledger, rabbitmq_url, monkeypatch):
    async def events_waiting():
        monitor = adapter.open_monitor(rabbitmq_url, ledger.settings.store_prefix, AppSettings())
        emit(rabbitmq_url, "last")
        ids = []
        while "last" not in ids:
            ids += [event["uuid"] for event in (await monitor.receive()).events]
        await monitor.acknowledge()
        await monitor.close()
        return ids[:-1]

    async with consuming(ledger, rabbitmq_url) as consumer:
        emit(rabbitmq_url, "stored")
        await passes(consumer, lambda: ledger.find("stored"))
        emit(rabbitmq_url, "unstored")
        with store_down(ledger, monkeypatch):
            await passes(consumer)
    assert await events_waiting() == ["unstored"]


@pytest.mark.slow
async def test_connection_that_goes_dead_silently_is_noticed(ledger, redis_url, monkeypatch):
    port = urlsplit(redis_url).port
    with Relay(port) as relay:
        async with consuming(ledger, redis_url.replace(f":{port}", f":{relay.port}")) as consumer:
            monkeypatch.setattr(adapter, "_DEAF_SECONDS", 0.5)
            relay.stall()
            with pytest.raises(BrokerUnavailable):
                await passes(consumer)
            relay.restore()
