"""What a Celery worker's events say about it, and about the tasks that it started."""

from collections.abc import Sequence
from itertools import groupby
from typing import Final

from msgspec.structs import replace

from jobledger.model.reported.celery_events import count
from jobledger.model.reported.facts import ParsedEvent
from jobledger.model.reported.report import Start
from jobledger.model.times import SECOND, clamp
from jobledger.model.workers import Process, WorkerStatus

TYPES: Final = frozenset({"worker-online", "worker-heartbeat", "worker-offline"})

_MISSED_HEARTBEATS: Final = 3
_LONGEST_INTERVAL_SECONDS: Final = 3600


def stretches(parsed_events: Sequence[ParsedEvent]) -> list[list[ParsedEvent]]:
    """One worker's events, oldest first, cut so that each departure gets a write of its own."""
    ordered = sorted(parsed_events, key=_sent_at)
    return [list(it) for _, it in groupby(ordered, lambda it: it.event.type == "worker-offline")]


def fold(
    worker: WorkerStatus | None,
    parsed_events: Sequence[ParsedEvent],
    lease_seconds: float,
    monitored: bool,
) -> WorkerStatus | None:
    """The worker after a stretch of its events, or None if they are no news."""
    after = worker
    if worker is None or worker.kind == "celery":
        for parsed in parsed_events:
            if after is None or after.process is None or _sent_at(parsed) > after.process.seen:
                after = _hear(after, parsed, lease_seconds, monitored)
            elif _is_fresh_start(parsed) and _sent_at(parsed) > after.process.restarted_at:
                after = _restarted(after, after.process, parsed)
    return None if after is worker else after


def has_lost(worker: WorkerStatus, start: Start, gone: bool) -> bool:
    """Whether the process that began this attempt is known to be gone."""
    if (process := worker.process) is None:
        return False
    if start.time < process.restarted_at:
        return True
    if worker.departure is not None:
        # A later start shows that it is back, and its heartbeat has yet to arrive.
        return gone and start.time <= process.seen + process.patience
    # Two live workers under one name take turns, so neither pid ever holds it for long.
    replaced = None not in (start.pid, process.pid) and start.pid != process.pid
    return replaced and start.time < process.pid_since <= process.seen - process.patience


def _sent_at(parsed: ParsedEvent) -> int:
    return parsed.event.time if parsed.event.timestamp is None else parsed.event.timestamp


def _is_fresh_start(parsed: ParsedEvent) -> bool:
    """A worker also says `worker-online` when it regains its broker, with its tasks still going."""
    return parsed.event.type == "worker-online" and not parsed.data.get("active")


def _restarted(worker: WorkerStatus, process: Process, parsed: ParsedEvent) -> WorkerStatus:
    process = replace(process, restarted_at=_sent_at(parsed))
    return replace(worker, started_at=parsed.event.time, process=process)


def _hear(
    worker: WorkerStatus | None, parsed: ParsedEvent, lease_seconds: float, monitored: bool
) -> WorkerStatus:
    event, data, sent_at = parsed.event, parsed.data, _sent_at(parsed)
    interval = data.get("freq")
    if not isinstance(interval, int | float) or not 0 < interval <= _LONGEST_INTERVAL_SECONDS:
        interval = 0
    patience = clamp(max(lease_seconds, _MISSED_HEARTBEATS * interval) * SECOND)
    pid, processed = count(data.get("pid")), count(data.get("processed"))
    old = worker.process if worker and worker.process else Process(0, 0, pid, sent_at)
    started_at = worker.started_at if worker and pid == old.pid else event.time
    restarted_at = old.restarted_at
    if _is_fresh_start(parsed):
        started_at, restarted_at = event.time, sent_at
    elif pid == old.pid and processed is not None and processed < old.processed:
        # In a container the pid never changes, so only the count betrays an unheard restart.
        started_at, restarted_at = event.time, old.seen
    pid_since = old.pid_since if pid == old.pid else sent_at
    return WorkerStatus(
        event.worker or "",
        "celery",
        started_at,
        event.time,
        # By our clock, so that neither a backlog nor the worker's own clock counts against it.
        clamp(event.received_at + patience),
        "stopped" if event.type == "worker-offline" else None,
        # No event has these two. They come from asking the worker.
        queues=worker.queues if worker else (),
        concurrency=worker.concurrency if worker else None,
        running=count(data.get("active")),
        process=Process(sent_at, patience, pid, pid_since, processed or 0, restarted_at, monitored),
    )
