"""Receives an existing Celery app's events from RabbitMQ or Redis."""

import asyncio
import contextlib
import json
import secrets
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec
from celery.events.event import get_exchange
from kombu import Consumer, Queue

from jobledger.model import limits
from jobledger.model.errors import ConfigError
from jobledger.ports.monitor import AppSettings, Monitor, ReceivedEvents
from jobledger_adapters.celery.client import Client
from jobledger_adapters.celery.engine_app import TIMEOUT_SECONDS, Broker

T = TypeVar("T")

# Past either, RabbitMQ drops the oldest events, so a monitor that is gone cannot fill the broker.
_BACKLOG = {"x-max-length": 1_000_000, "x-max-length-bytes": 256 * limits.MIB}
# Several of the store's batches, so that ingest can overlap them.
BATCH_EVENTS = 5 * limits.BATCH_ITEMS
# The next batch is on its way while one is being stored.
_PREFETCH = BATCH_EVENTS + limits.BATCH_ITEMS
_ENABLE_SECONDS = 2
_DEAF_SECONDS = 10
_IDLE_SECONDS = 0.25
_LULL_SECONDS = 0.002


def open_monitor(url: str, prefix: str, settings: AppSettings) -> Monitor:
    try:
        broker = Broker(url, prefix, settings.transport_options)
    except ConfigError as error:
        raise ConfigError(str(error).replace("broker_url", "celery_events")) from None
    return CeleryMonitor(Client(broker, settings, prefix), f"jobledger.{prefix}.celery-events")


class CeleryMonitor:
    def __init__(self, client: Client, queue: str) -> None:
        self.client = client
        self._broker = client.broker
        self._queue = queue
        # Celery's calls block, and a connection belongs to one thread.
        self._thread = ThreadPoolExecutor(1, "jobledger-monitor")
        self._connection: Any = None
        self._subscription: _Subscription | None = None

    async def receive(self) -> ReceivedEvents:
        def receive(connection: Any) -> ReceivedEvents:
            if self._subscription is None:
                self._subscription = _Subscription(self.client, connection, self._queue)
            return self._subscription.receive()

        return await self._call(receive)

    async def acknowledge(self) -> None:
        if (
            subscription := self._subscription
        ) is not None and subscription.unacknowledged is not None:
            await self._call(lambda _: subscription.acknowledge())

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._release)
        self._thread.shutdown(wait=False)

    async def _call(self, use: Callable[[Any], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._use, use)

    def _use(self, use: Callable[[Any], T]) -> T:
        try:
            if self._connection is None:
                self._connection = self.client.connection()
                self._broker.connect(self._connection)
            return use(self._connection)
        # Any error, since kombu also trips over what strangers publish, and then needs a new start.
        except Exception as error:
            self._drop()
            raise self._broker.unavailable(error) from error

    def _release(self) -> None:
        self.client.close()
        with contextlib.suppress(Exception):
            self._connection.release()
        self._drop()

    def _drop(self) -> None:
        connection, self._connection, self._subscription = self._connection, None, None
        with contextlib.suppress(Exception):
            connection.collect(socket_timeout=TIMEOUT_SECONDS)


class _Subscription:
    def __init__(self, client: Client, connection: Any, name: str) -> None:
        self._commands = client.commands
        self._connection = connection
        self._channel = channel = connection.default_channel
        self._durable = durable = connection.transport.driver_type == "amqp"
        # One read from Redis brings its whole backlog, which waits here to be cut into batches.
        self._unread: deque[Any] = deque()
        self._enable_at = 0.0
        self._silent_seconds = 0.0
        self._queue_added = False
        # The tag of the last message that is not acknowledged.
        self.unacknowledged: int | None = None
        exchange = get_exchange(connection, client.app.conf.event_exchange)
        queue = Queue(name, exchange, "#", queue_arguments=_BACKLOG)
        # Every command to workers arrives here. Our own tell a quiet app from a dead connection.
        # Redis keeps the name of every queue that was ever bound, so there it is always the same.
        echo_name = f"{name}.{secrets.token_hex(8) if durable else 'echo'}"
        echo = Queue(
            echo_name, self._commands.exchange, durable=False, exclusive=durable, auto_delete=True
        )
        if durable:
            channel.basic_qos(0, _PREFETCH, False)
        Consumer(channel, [queue], no_ack=not durable, on_message=self._unread.append).consume()
        Consumer(channel, [echo], no_ack=True, on_message=self._overhear).consume()

    def receive(self) -> ReceivedEvents:
        events, caught_up = self._batch()
        queue_added, self._queue_added = self._queue_added, False
        return ReceivedEvents(events, caught_up, queue_added)

    def _overhear(self, message: Any) -> None:
        self._queue_added |= any(
            isinstance(it, dict) and it.get("method") == "add_consumer" for it in _items_of(message)
        )

    def _batch(self) -> tuple[list[object], bool]:
        if not self._unread and not self._listen():
            return [], False
        events: list[object] = []
        size = 0
        while len(events) < BATCH_EVENTS and size < limits.BODY_BYTES:
            if self._unread:
                message = self._unread.popleft()
                if self._durable:
                    self.unacknowledged = message.delivery_tag
                events += _items_of(message)
                size += len(message.body or b"")
            elif not self._drain(_LULL_SECONDS):
                return events, True
        return events, False

    def acknowledge(self) -> None:
        self._channel.basic_ack(self.unacknowledged, multiple=True)
        self.unacknowledged = None

    def _listen(self) -> bool:
        """Whether anything came."""
        if time.monotonic() >= self._enable_at:
            # Again and again, since a worker that starts later has its task events off.
            self._commands.tell(self._channel, "enable_events", {})
            self._enable_at = time.monotonic() + _ENABLE_SECONDS
        heard = self._drain(_IDLE_SECONDS)
        self._silent_seconds = 0 if heard else self._silent_seconds + _IDLE_SECONDS
        if self._silent_seconds >= _DEAF_SECONDS:
            raise TimeoutError(f"nothing came back for {_DEAF_SECONDS} s")
        return heard

    def _drain(self, seconds: float) -> bool:
        try:
            self._connection.drain_events(timeout=seconds)
        except TimeoutError:
            return False
        return True


def _items_of(message: Any) -> list[object]:
    """The body is parsed here and never by kombu, which would unpickle if a message said so."""
    body, parsed = message.body or b"", None
    if message.content_type == "application/json" and len(body) <= limits.BODY_BYTES:
        with contextlib.suppress(ValueError, RecursionError):
            try:
                parsed = msgspec.json.decode(body)
            except msgspec.DecodeError:
                # Celery also writes NaN and lone surrogates, which only this slower one reads.
                parsed = json.loads(body)
    return parsed if isinstance(parsed, list) else [parsed]
