"""Puts `launch` on the Celery engine, and looks into its broker."""

import contextlib
from functools import partial

import pytest
from celery import Celery
from kombu import Queue

from jobledger.model.indexes import start_lane
from tests.processes import eventually

BROKERS = [pytest.param(kind, marks=pytest.mark.servers) for kind in ("rabbitmq", "redis")]

on_rabbitmq = pytest.mark.parametrize("broker", BROKERS[:1], indirect=True)


class Broker:
    """Knows only the names that docs/how-to/scale.md gives, and uses a plain Celery app."""

    def __init__(self, url, prefix):
        self.url = url
        self.settings = {"engine": "celery", "broker_url": url}
        self.queue = f"jobledger.{prefix}.{start_lane('default')}"
        self.app = Celery(broker=url, set_as_current=False)

    def close(self):
        self.app.close()

    @contextlib.contextmanager
    def channel(self):
        with self.app.connection_for_write() as connection:
            yield connection.default_channel

    def declare(self):
        with self.channel() as channel:
            return channel.queue_declare(self.queue, durable=True, auto_delete=False)

    def depth(self):
        return self.declare().message_count

    def purge(self):
        with self.channel() as channel:
            return channel.queue_purge(self.queue)

    def take(self, count):
        with self.channel() as channel:
            get = partial(Queue(self.queue)(channel).get, no_ack=True, accept=["json"])
            return [eventually(get, "a message") for _ in range(count)]

    def send(self, *args):
        with self.app.connection_for_write() as connection:
            self.app.send_task("jobledger.attempt", args, queue=self.queue, connection=connection)


@pytest.fixture(params=BROKERS)
def broker(request, launch):
    url = request.getfixturevalue(f"{request.param}_url")
    with contextlib.closing(Broker(url, launch.address.prefix)) as opened:
        launch.settings |= opened.settings
        yield opened
