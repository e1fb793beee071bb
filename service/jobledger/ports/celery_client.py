"""The requests that jobledger makes of a monitored Celery app, through the app's broker."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from jobledger.model.reported.celery_sends import Message


class QueueLength(NamedTuple):
    """What a broker knows of one queue."""

    # Without those that workers hold.
    messages: int
    # None on Redis, which does not know them.
    consumers: int | None


class CeleryClient(Protocol):
    """A client of the monitored app's broker and workers.

    Calls may overlap, and none waits for another. Each ends within seconds, or raises
    `BrokerUnavailable`.
    """

    async def measure(self, queues: Sequence[str]) -> dict[str, QueueLength]:
        """The length of each of these queues that the broker has.

        It is called often, so it alone keeps its connection, until the client's monitor is closed.
        """

    async def ask(
        self,
        workers: Sequence[str] | None,
        commands: Mapping[str, Mapping[str, Any]],
        seconds: float,
    ) -> dict[str, dict[str, Any]]:
        """Sends Celery's commands, each with its arguments, to these workers or else to all.

        Returns the answers that come within `seconds`, by worker and then by command.
        """

    async def tell(self, worker: str, command: str) -> None:
        """Sends one worker a command that has no answer."""

    async def missing_queues(self, names: set[str]) -> set[str]:
        """Those of the queues for which the broker would drop or refuse a message."""

    async def send(self, messages: Mapping[str, Message]) -> None:
        """Publishes tasks, by their ids. If it raises, any of them may have been published."""

    async def revoke(self, task_id: str) -> None:
        """Tells every worker to drop the task, and to end it if it runs."""
