"""The broker of a monitored Celery app, from which its events are received."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from jobledger.ports.celery_client import CeleryClient


class AppSettings(NamedTuple):
    """The monitored app's own settings that decide where its messages are in the broker."""

    transport_options: Mapping[str, Any] = {}
    event_exchange: str = "celeryev"
    control_exchange: str = "celery"


class ReceivedEvents(NamedTuple):
    """A batch of events from the broker, and whether it had no more."""

    # Each is parsed JSON, or None for a message that is not JSON.
    events: list[object]
    # The broker was heard from just now, and held nothing more.
    caught_up: bool
    # Since the last batch, someone has told a worker to consume from another queue.
    queue_added: bool = False


class Monitor(Protocol):
    """A connection to the monitored app's broker, which receives events.

    Calls do not overlap. They connect if need be, and raise `BrokerUnavailable`.
    """

    @property
    def client(self) -> CeleryClient:
        """Makes all other requests of the app. It does not use this connection."""

    async def receive(self) -> ReceivedEvents:
        """The next batch, or an empty one within a second. Nothing is read between calls."""

    async def acknowledge(self) -> None:
        """Lets the broker forget all that was received."""

    async def close(self) -> None: ...


# The entry point in the group `jobledger.monitors`. It takes the broker's URL, `store_prefix`
# and the app's settings, raises ConfigError for a bad one, and does not connect yet.
OpenMonitor = Callable[[str, str, AppSettings], Monitor]
