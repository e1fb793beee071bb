"""Publishes tasks to a monitored app's queues. Its calls block."""

from collections.abc import Collection, Mapping
from typing import Any

from amqp.exceptions import AccessRefused, NotFound, ResourceLocked
from kombu import Producer
from redis import ResponseError

from jobledger.model.reported.celery_sends import Message
from jobledger.model.times import to_datetime

_PERSISTENT = 2
_KOMBU_KEYS = ("unacked", "unacked_index", "unacked_mutex")
_CELERY_PREFIXES = ("_kombu.", "celery-task-meta-", "celery-taskset-meta-", "chord-unlock-")


def missing_queues(connection: Any, names: Collection[str], store_prefix: str) -> set[str]:
    """The names that no message can be sent to. One such message would fail its whole batch."""
    if connection.transport.driver_type == "amqp":
        return {name for name in names if not _is_amqp_queue(connection, name)}
    return {name for name in names if not _is_redis_queue(connection, name, store_prefix)}


def _is_amqp_queue(connection: Any, name: str) -> bool:
    try:
        with connection.channel() as channel:
            channel.queue_declare(name, passive=True)
    except (NotFound, ResourceLocked, AccessRefused):
        return False
    return True


def _is_redis_queue(connection: Any, name: str, store_prefix: str) -> bool:
    """Redis makes a list for any name, unless the key holds something else.

    A list in the place of a key of kombu, the result backend or the store would break its owner.
    """
    if name in _KOMBU_KEYS or name.startswith((*_CELERY_PREFIXES, f"{{{store_prefix}}}:")):
        return False
    try:
        connection.default_channel.client.llen(name)
    except ResponseError as error:
        if "WRONGTYPE" in str(error):
            return False
        raise
    return True


def publish(app: Any, connection: Any, messages: Mapping[str, Message]) -> None:
    """Sends each message straight to its queue, under its task id.

    `app.send_task` would declare the queue without the app's arguments for it, and have RabbitMQ
    drop an expired task with no event.
    """
    producer = Producer(connection.default_channel)
    for task_id, it in messages.items():
        eta, expires = (
            None if time is None else to_datetime(time) for time in (it.eta, it.expires)
        )
        headers, properties, body, _ = app.amqp.as_task_v2(
            task_id, it.task, tuple(it.args), it.kwargs, eta=eta, expires=expires
        )
        # The task's own setting then applies.
        del headers["ignore_result"]
        producer.publish(
            body,
            routing_key=it.queue,
            serializer="json",
            headers=headers,
            priority=it.priority or 0,
            delivery_mode=_PERSISTENT,
            **properties,
        )
