"""The requests that jobledger makes of a monitored Celery app, through the app's broker."""

from typing import Protocol


class CeleryClient(Protocol):
    """A client of the monitored app's broker and workers.

    Calls may overlap, and none waits for another. Each ends within seconds, or raises
    `BrokerUnavailable`. The client holds no connection between calls, so it needs no closing.
    """

    async def revoke(self, task_id: str) -> None:
        """Tells every worker to drop the task, and to end it if it runs."""
