"""Brokers as people set them up, and their URLs as people paste them."""

from urllib.parse import urlsplit

import amqp
import pytest

from jobledger.model.errors import ConfigError
from jobledger.ports.engine import Delivery
from jobledger_adapters.celery import engine_app
from jobledger_adapters.celery.engine import open_engine
from tests.adapters.celery.test_consuming import LANE, Intake, until
from tests.servers.ports import HOST, ReservedPort
from tests.stores import on_sqlite


@pytest.fixture
def unused_port():
    port = ReservedPort()
    yield port.number
    port.release()


async def deliver(url, prefix, intakes):
    engine = await open_engine(url, prefix)
    try:
        for intake in intakes:
            await engine.depth(intake.lanes[0])
            await engine.publish(intake.lanes[0], [Delivery("a", 1), Delivery("b", 1)])
        async with engine.consuming("test", intakes):
            await until(lambda: all(len(it.spent) == 2 and not it.failure for it in intakes))
    finally:
        await engine.close()


@on_sqlite
async def test_quorum_queues_deliver(rabbitmq_url, address, monkeypatch):
    declare = amqp.Channel.queue_declare

    def default_to_quorum(channel, **named):
        """What a virtual host with that default does, unseen by Celery."""
        if named.get("durable") and not named.get("auto_delete"):
            named["arguments"] = {"x-queue-type": "quorum"}
        return declare(channel, **named)

    monkeypatch.setattr(amqp.Channel, "queue_declare", default_to_quorum)
    single, shared = Intake(), Intake()
    single.lanes, shared.lanes = [LANE], ["shared:default"]
    await deliver(rabbitmq_url, address.prefix, [single, shared])


@on_sqlite
async def test_a_list_of_nodes_works_while_the_first_is_down(rabbitmq_url, address, unused_port):
    down = rabbitmq_url.replace(f":{urlsplit(rabbitmq_url).port}", f":{unused_port}")
    await deliver(f"py{down};py{rabbitmq_url}\n", address.prefix, [Intake()])


async def test_a_worker_that_cannot_reach_its_broker_says_so(unused_port):
    intake = Intake()
    engine = await open_engine(f"amqp://user:hunter2@{HOST}:{unused_port}//", "prefix")
    async with engine.consuming("test", [intake]):
        await until(lambda: intake.failure)
    await engine.close()
    assert intake.failure.startswith(f"the broker at {HOST}:{unused_port}: ")
    assert "hunter2" not in intake.failure


@pytest.mark.parametrize(
    ("url", "meaning"),
    [
        ("pyamqp://guest@localhost//", ("amqp", "localhost", "guest", "/")),
        ("librabbitmq://me:pw@localhost/shop", ("amqp", "localhost", "me", "shop")),
        ("amqp://", ("amqp", "localhost", None, "/")),
        (" AMQP://me:p;w@localhost:5672/%2F?heartbeat=30\r\n", ("amqp", "localhost", "me", "/")),
        ("redis://:pw@/3", ("redis", "localhost", None, "3")),
        ("rediss://localhost/0?ssl_cert_reqs=required", ("redis", "localhost", None, "0")),
    ],
)
def test_a_url_means_what_it_does_to_celery(url, meaning):
    with engine_app.Broker(url, "prefix").app().connection_for_read() as it:
        assert (it.transport.driver_type, it.hostname, it.userid, it.virtual_host) == meaning


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("amqp://me:hunter2@localhost//?connection_attempts=3", 'option "connection_attempts"'),
        ("amqps://me:hunter2@localhost;amqps://localhost", "works only with amqp://"),
        ("amqp://me:1?hunter2=@localhost", "percent-encode the password"),
    ],
)
def test_a_url_that_cannot_work_is_refused_with_its_cause(url, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        engine_app.Broker(url, "prefix")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("sentinel://localhost", {}, "add master_name to celery_transport_options"),
        ("sentinel://localhost", None, "for the engine"),
        ("redis://localhost", {"global_key_prefix": "a"}, 'did you mean "global_keyprefix"'),
        ("redis://localhost", {"priority_steps": "0,1"}, "priority_steps"),
        ("redis://localhost", {"sentinel_kwargs": "hunter2"}, "sentinel_kwargs"),
        ("amqp://localhost", {"sep": ":"}, "only for Redis"),
    ],
)
def test_transport_options_that_cannot_work_are_refused_with_their_cause(url, options, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        engine_app.Broker(url, "prefix", options)
    assert "hunter2" not in str(raised.value)
