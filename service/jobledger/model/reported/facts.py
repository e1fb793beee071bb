"""What an event says about its run, whichever dialect it came in."""

from typing import Any, Final, Literal

from msgspec import Raw, Struct

from jobledger.model import limits, text
from jobledger.model.errors import Invalid
from jobledger.model.ids import is_id
from jobledger.model.reported.celery_calls import Call
from jobledger.model.reported.events import Event
from jobledger.model.run import Error
from jobledger.model.text import NULL

Step = Literal[
    "queued", "started", "retrying", "succeeded", "failed", "canceled", "discarded", "lost"
]

# The label that holds a sender's id for a run, where that could not be the run's own.
SENDER_ID: Final = "sender_id"
# Parameters and a result, each at its limit, with room to spare; it fits a row of any store.
DATA_BYTES: Final = 640 * limits.KIB


class Fact(Struct, gc=False):
    """What one event says about its run: the step that it took, and its details."""

    step: Step
    # Fields of the run that the event has a value for.
    fields: dict[str, Any]
    labels: dict[str, str] | None = None
    result: Raw = NULL
    error: Error | None = None
    reason: str = "error"
    # How many attempts are known to have come before.
    retries: int = 0
    # The process that started the attempt.
    pid: int | None = None
    # Of an end that the service inferred: the key of the event that started the attempt.
    start: str | None = None
    # Of a failure that a monitor declared, which any reported outcome replaces.
    presumed: bool = False
    # Of a start: its sender will send heartbeats.
    heartbeats: bool = False
    # Of a Celery task: what goes with its `params`. Those of a higher rank replace any others.
    call: Call | None = None
    rank: int = 0
    # The run's queue unless an event names one, after how sure that is: 0 or 1.
    implied_queue: tuple[int, str] | None = None


class ParsedEvent(Struct, gc=False):
    """An event that is fit to store, with its data parsed."""

    event: Event
    data: dict[str, Any]
    # None if its type builds no run.
    fact: Fact | None


def sender_labels(sent_id: str) -> dict[str, str]:
    return {} if is_id(sent_id) else {SENDER_ID: text.storable(sent_id, limits.KEY_BYTES)}


def error_of(kind: str, message: str, traceback: str | None) -> Error:
    if traceback is not None:
        traceback = text.storable(traceback, limits.ERROR_BYTES, keep_end=True)
    return Error(text.name(kind), text.storable(message, limits.ERROR_BYTES), traceback)


def bad_event(detail: str) -> Invalid:
    return Invalid("invalid_event", detail)


def check_size(data: Raw) -> Raw:
    if len(data) > DATA_BYTES:
        raise bad_event(f"the data takes {len(data)} bytes, and the limit is {DATA_BYTES}")
    return data
