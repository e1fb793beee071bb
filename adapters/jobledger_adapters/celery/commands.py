"""Sends Celery's remote control commands to workers.

It speaks the protocol of `app.control`, which itself retries for ever while the broker is down.
"""

from collections.abc import Mapping
from typing import Any

from kombu import Exchange, Producer


class Commands:
    """Publishes commands to the app's control exchange. Its calls block."""

    def __init__(self, namespace: str) -> None:
        self.exchange = Exchange(
            f"{namespace}.pidbox", "fanout", durable=False, delivery_mode="transient"
        )

    def tell(self, channel: Any, method: str, arguments: Mapping[str, object]) -> None:
        """Sends a command to every worker, and asks for no answer."""
        Producer(channel, self.exchange).publish(
            {"method": method, "arguments": arguments, "destination": None},
            serializer="json",
            headers={"clock": 1, "expires": 0},
        )
