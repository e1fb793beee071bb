"""Reads how many messages wait in a broker's queues, and changes nothing there."""

from collections.abc import Sequence
from typing import Any

from jobledger.ports.celery_client import QueueLength

# AMQP's limit on a queue's name.
_NAME_BYTES = 255


def measure(connection: Any, names: Sequence[str]) -> dict[str, QueueLength]:
    """Blocks. Leaves out each name that the broker has no queue for."""
    amqp = connection.transport.driver_type == "amqp"
    channel, found = connection.default_channel, {}
    for name in names:
        if len(name.encode()) > _NAME_BYTES:
            continue
        try:
            # On Redis a declaration only adds up the queue's priority lists. A passive one would
            # look for them without `global_keyprefix`.
            _, messages, consumers = channel.queue_declare(name, passive=amqp)
        except connection.channel_errors:
            # py-amqp reopens the channel.
            continue
        found[name] = QueueLength(messages, consumers if amqp else None)
    return found
