"""Builds the run of a Celery task that jobledger sends, and the record that asks for its message.

The two are written in one change, so a crash cannot leave a run whose message nobody will send.
"""

from typing import Any, Final, NamedTuple

from msgspec import Raw, json
from msgspec.structs import replace

from jobledger.model import text
from jobledger.model.changes import Change, Record, RecordWrite
from jobledger.model.errors import Invalid, TooLarge
from jobledger.model.reported import celery_calls, celery_events
from jobledger.model.reported.celery_calls import Call
from jobledger.model.reported.events import Event, dedupe_key
from jobledger.model.reported.facts import SENDER_ID, Fact, ParsedEvent
from jobledger.model.reported.report import fold, report_of
from jobledger.model.run import Policy, Run, Stored

# Celery's own default.
DEFAULT_QUEUE: Final = "celery"
# They describe one message, and do not hold for its rerun.
_NOT_INHERITED: Final = (SENDER_ID, celery_calls.ROOT, celery_calls.GROUP, celery_calls.CHORD)


class Message(NamedTuple):
    """A Celery task to send."""

    task: str
    args: list[Any]
    kwargs: dict[str, Any]
    queue: str = DEFAULT_QUEUE
    eta: int | None = None
    expires: int | None = None
    priority: int | None = None


class Unsent(Stored, frozen=True):
    """The body of a `send` record: this run's message is not known to have reached the broker."""

    run_id: str
    # A replica began to publish it at the record's time. Nobody may try again.
    begun: bool = False


def params_of(args: list[Any], kwargs: dict[str, Any]) -> Raw:
    """A task's arguments as its run's `params`. Raises a Refusal if they cannot be sent."""
    try:
        params = text.exact_json({"args": args, "kwargs": kwargs})
    except (ValueError, TypeError) as error:
        raise Invalid("invalid_params", f"a task's arguments must be JSON: {error}") from None
    if len(params) > (most := celery_calls.ARGUMENTS_BYTES):
        detail = f"the arguments take {len(params)} bytes, and the limit is {most}"
        raise TooLarge("params_too_large", detail)
    return params


def draft(message: Message, id: str, now: int, policy: Policy, labels: dict[str, str]) -> Run:
    """Builds the message's run, which is not yet stored. Its id is the task's."""
    params = params_of(message.args, message.kwargs)
    fields = {"job": message.task, "queue": message.queue, "params": params}
    call = Call(None, message.priority, message.expires)
    fact = Fact("queued", fields, labels, call=call, rank=celery_calls.BY_SENDER)
    folded = fold(None, [ParsedEvent(sent_event(id, message.task, now), {}, fact)], policy=policy)
    assert folded is not None
    return replace(folded[0], run_at=message.eta)


def repeat(old: Run) -> tuple[Message, dict[str, str]]:
    """The message and the labels of a run's rerun, which has no delay or expiry."""
    labels = {name: it for name, it in old.labels.items() if name not in _NOT_INHERITED}
    return message_of(old)._replace(eta=None, expires=None), labels


def message_of(run: Run) -> Message:
    """The message of a run whose arguments are exact."""
    call, params = report_of(run).call or Call(), text.parse_json(run.params)
    return Message(
        *(run.job, params["args"], params["kwargs"], run.queue),
        *(run.run_at, call.expires, call.priority),
    )


def sent_event(run_id: str, task: str, now: int) -> Event:
    """The `task-sent` of the run's timeline. It has no arguments, since the app may hide some."""
    return Event(
        *(dedupe_key(None, "task-sent", run_id, None, now), now, "task-sent", now),
        source=celery_events.SOURCE,
        timestamp=now,
        run_id=run_id,
        job=task,
        data=text.exact_json({"type": "task-sent", "uuid": run_id, "name": task}),
    )


def to_send(run: Run) -> Change:
    """The write that goes with that of a new run from `draft`."""
    key = text.digest(run.id, str(run.created_at))
    body = Raw(json.encode(Unsent(run.id)))
    record = Record("send", key, run.created_at, 1, body)
    return Change(records=(RecordWrite(None, record),))


def begun(record: Record, now: int) -> Record:
    body = json.encode(replace(read_unsent(record), begun=True))
    return replace(record, time=now, revision=record.revision + 1, body=Raw(body))


def read_unsent(record: Record) -> Unsent:
    return json.decode(record.body, type=Unsent)
