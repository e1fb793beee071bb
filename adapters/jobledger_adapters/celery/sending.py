"""Publishes tasks to a monitored app's queues. Its calls block."""

from collections.abc import Collection, Mapping
from typing import Any

from amqp.exceptions import NotFound
from kombu import Producer

from jobledger.model.reported.celery_sends import Message
from jobledger.model.times import to_datetime

_PERSISTENT = 2


def missing_queues(connection: Any, names: Collection[str]) -> set[str]:
    """RabbitMQ drops a message for a queue that it lacks. Redis makes a list for any name."""
    missing = set()
    for name in names if connection.transport.driver_type == "amqp" else ():
        try:
            with connection.channel() as channel:
                channel.queue_declare(name, passive=True)
        except NotFound:
            missing.add(name)
    return missing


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
