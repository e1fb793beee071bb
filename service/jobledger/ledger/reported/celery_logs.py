"""Appends the log lines that Celery workers publish to their tasks' runs.

On Redis every replica hears every event. So each event is first stored without its lines, and only
the replica that was first to do that appends them.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from jobledger.config.tokens import Caller
from jobledger.ledger.core import logs
from jobledger.ledger.core.ledger import Ledger
from jobledger.model import text
from jobledger.model.ids import foreign_id
from jobledger.model.logs import log_line
from jobledger.model.reported import celery_events
from jobledger.model.reported.celery_calls import LOG_EVENT
from jobledger.model.reported.events import Event, dedupe_key
from jobledger.model.reported.facts import bad_event
from jobledger.model.times import MAX_TIME, SECOND

_Count = Annotated[int, Meta(ge=0, lt=2**30)]
_Seconds = Annotated[float, Meta(ge=0, lt=MAX_TIME // SECOND)]


class _Lines(Struct):
    """Consecutive lines of one attempt: the time, level, logger and message of each."""

    uuid: str
    name: str
    retries: _Count
    # How many came before these, and were dropped by the worker.
    skipped: _Count
    lines: list[tuple[_Seconds, str, str, str]]


class LogEvent(Struct):
    """What one process of a worker sent at once."""

    id: str
    hostname: str
    logs: list[_Lines]


def is_log(sent: object) -> bool:
    return isinstance(sent, dict) and sent.get("type") == LOG_EVENT


def read(sent: object) -> LogEvent:
    """Raises Invalid."""
    try:
        return msgspec.convert(sent, LogEvent)
    except msgspec.ValidationError as error:
        raise bad_event(f"{LOG_EVENT}: {error}") from None


async def append(
    ledger: Ledger,
    caller: Caller,
    events: Sequence[LogEvent],
    ingest: Callable[[Sequence[object]], Awaitable[object]],
) -> int:
    """Appends the lines of the events that are new, and says how many events those are.

    Lines may overtake a task's other events. `ingest` then creates its run.
    """
    names = {it.uuid: it.name for event in events for it in event.logs}
    found = await asyncio.gather(*(ledger.find_readable(foreign_id(it)) for it in names))
    missing = [id for id, run in zip(names, found, strict=True) if run is None]
    await ingest([{"type": "task-logged", "uuid": id, "name": names[id]} for id in missing])
    added = await ledger.store.append_events([_receipt(it, ledger.clock()) for it in events])
    by_task: dict[str, list[_Lines]] = defaultdict(list)
    for event, new in zip(events, added, strict=True):
        for part in event.logs if new else ():
            by_task[part.uuid].append(part)
    await asyncio.gather(*(_append(ledger, caller, id, parts) for id, parts in by_task.items()))
    return sum(added)


def _receipt(event: LogEvent, now: int) -> Event:
    """It is kept as briefly as heartbeats are."""
    key = dedupe_key(text.digest(LOG_EVENT, event.id), LOG_EVENT, None, None, None)
    worker = text.name(event.hostname)
    return Event(key, now, LOG_EVENT, now, "heartbeats", celery_events.SOURCE, worker=worker)


async def _append(ledger: Ledger, caller: Caller, task_id: str, parts: list[_Lines]) -> None:
    run = await ledger.find_readable(foreign_id(task_id))
    if run is None or run.executed or not caller.may("report", run.job):
        return
    for part in parts:
        lines = [
            log_line(round(seconds * SECOND), level, logger, message, part.retries + 1)
            for seconds, level, logger, message in part.lines
        ]
        for piece in logs.appends(run, lines, part.skipped):
            await ledger.append_log(piece)
