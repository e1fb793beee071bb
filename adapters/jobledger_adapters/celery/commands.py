"""Sends Celery's remote control commands to workers, and collects their answers.

It speaks the protocol of `app.control`, which itself retries for ever while the broker is down,
and has no limit on the time that all answers may take together.
"""

import json
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from kombu import Exchange, Producer, Queue

from jobledger.model import limits

_POLL_SECONDS = 0.025
_UNREADABLE = {"error": 'its answers are not JSON: set task_serializer = "json" in the app'}


class Commands:
    """Publishes commands to the app's control exchange. Its calls block."""

    def __init__(self, namespace: str) -> None:
        transient: dict[str, Any] = {"durable": False, "delivery_mode": "transient"}
        self.exchange = Exchange(f"{namespace}.pidbox", "fanout", **transient)
        self._replies = Exchange(f"reply.{namespace}.pidbox", "direct", **transient)

    def tell(
        self,
        channel: Any,
        method: str,
        arguments: Mapping[str, object],
        workers: Sequence[str] | None = None,
        **more: object,
    ) -> None:
        """Sends a command to these workers, or else to all, and waits for no answer."""
        Producer(channel, self.exchange).publish(
            {"method": method, "arguments": arguments, "destination": workers, **more},
            serializer="json",
            headers={"clock": 1, "expires": 0},
        )

    def ask(
        self,
        channel: Any,
        workers: Sequence[str] | None,
        commands: Mapping[str, Mapping[str, object]],
        seconds: float,
    ) -> dict[str, dict[str, Any]]:
        """Sends the commands. Returns the answers that come in time, by worker and command."""
        key = str(uuid.uuid4())
        name = f"{key}.{self._replies.name}"
        queue = Queue(name, self._replies, key, channel, durable=False, exclusive=True)
        queue.declare()
        for method, arguments in commands.items():
            reply_to = {"exchange": self._replies.name, "routing_key": key}
            self.tell(channel, method, arguments, workers, reply_to=reply_to, ticket=method)
        answers: dict[str, dict[str, Any]] = {}
        deadline = time.monotonic() + seconds
        while not workers or any(len(answers.get(it, ())) < len(commands) for it in workers):
            # A consumer on Redis would take up to a second to stop.
            if (message := queue.get(no_ack=True)) is not None:
                for worker, answer in _answers_in(message, workers).items():
                    answers.setdefault(worker, {})[str(message.headers.get("ticket"))] = answer
            elif time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            else:
                break
        queue.delete()
        return answers


def _answers_in(message: Any, workers: Sequence[str] | None) -> dict[str, Any]:
    """The body is parsed here and never by kombu, which would unpickle if a message said so."""
    if message.content_type != "application/json":
        # Only the body names the sender.
        return {workers[0]: _UNREADABLE} if workers and len(workers) == 1 else {}
    try:
        parsed = json.loads(message.body) if len(message.body) <= limits.BODY_BYTES else None
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}
