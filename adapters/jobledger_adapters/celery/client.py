"""Makes requests of a monitored Celery app, each in a thread and on a connection of its own."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from jobledger.model.reported.celery_sends import Message
from jobledger.ports.celery_client import QueueLength
from jobledger.ports.monitor import AppSettings
from jobledger_adapters.celery import queue_lengths, sending
from jobledger_adapters.celery.commands import Commands
from jobledger_adapters.celery.engine_app import TIMEOUT_SECONDS, Broker

T = TypeVar("T")

# Threads start only as they are needed. Most of them wait for a worker's answer.
_THREADS = 64
_CALL_SECONDS = 2 * TIMEOUT_SECONDS


class Client:
    """Implements `CeleryClient` with a bare Celery app, which knows none of the tasks."""

    def __init__(self, broker: Broker, settings: AppSettings, store_prefix: str) -> None:
        self.broker = broker
        self._store_prefix = store_prefix
        self.app = broker.app()
        self.app.conf.update(event_exchange=settings.event_exchange)
        self.commands = Commands(settings.control_exchange)
        self._threads = ThreadPoolExecutor(_THREADS, "jobledger-celery")
        self._kept: deque[Any] = deque()

    async def measure(self, queues: Sequence[str]) -> dict[str, QueueLength]:
        return await self.call(lambda it: queue_lengths.measure(it, queues), keep=True)

    async def ask(
        self,
        workers: Sequence[str] | None,
        commands: Mapping[str, Mapping[str, Any]],
        seconds: float,
    ) -> dict[str, dict[str, Any]]:
        ask = self.commands.ask
        return await self.call(lambda it: ask(it.default_channel, workers, commands, seconds))

    async def tell(self, worker: str, command: str) -> None:
        await self.call(lambda it: self.commands.tell(it.default_channel, command, {}, [worker]))

    async def missing_queues(self, names: set[str]) -> set[str]:
        return await self.call(lambda it: sending.missing_queues(it, names, self._store_prefix))

    async def send(self, messages: Mapping[str, Message]) -> None:
        await self.call(lambda it: sending.publish(self.app, it, messages))

    async def revoke(self, task_id: str) -> None:
        arguments = {"task_id": task_id, "terminate": True, "signal": "SIGTERM"}
        await self.call(lambda it: self.commands.tell(it.default_channel, "revoke", arguments))

    def close(self) -> None:
        """Closes the kept connection. It blocks."""
        while self._kept:
            _release(self._kept.pop())

    async def call(self, use: Callable[[Any], T], *, keep: bool = False) -> T:
        """Runs `use`, which may block, with a new kombu connection. Any error is the broker's.

        Turn off kombu's retries in `use`, since they go on for ever while the broker is down.
        Calls with `keep` pass their connection on, so the first after an outage fails.
        """
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                return await asyncio.wrap_future(self._threads.submit(self._call, use, keep))
        except Exception as error:
            raise self.broker.unavailable(error) from error

    def connection(self, **options: object) -> Any:
        """Makes a connection, not yet open, whose reads and writes have time limits."""
        waits = {"read_timeout": TIMEOUT_SECONDS, "write_timeout": TIMEOUT_SECONDS}
        return self.app.connection_for_write(transport_options=waits | options, heartbeat=0)

    def _call(self, use: Callable[[Any], T], keep: bool) -> T:
        # A publish to RabbitMQ then returns only once the broker has taken the message.
        connection = (
            self._kept.pop() if keep and self._kept else self.connection(confirm_publish=True)
        )
        try:
            self.broker.connect(connection)
            result = use(connection)
        except Exception:
            # Unlike `release`, this does not wait for a broker that has stopped answering.
            connection.collect(socket_timeout=TIMEOUT_SECONDS)
            raise
        (self._kept.append if keep else _release)(connection)
        return result


def _release(connection: Any) -> None:
    with contextlib.suppress(Exception):
        connection.release()
