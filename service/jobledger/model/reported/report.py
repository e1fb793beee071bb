"""Folds events into a reported run.

Every part of the state is a minimum, a maximum or a bounded set, so neither the order of events
nor a repeat can change what comes out. Large values are kept once, on the run: the state holds
only which event each came from.
"""

from collections.abc import Sequence
from typing import Any, Final

from msgspec import Raw, Struct, field, json
from msgspec.structs import replace

from jobledger.model import limits
from jobledger.model.reported.celery_calls import Call
from jobledger.model.reported.events import Event
from jobledger.model.reported.facts import SENDER_ID, Fact, ParsedEvent
from jobledger.model.run import Error, Policy, Run, State
from jobledger.model.text import NULL
from jobledger.model.times import MAX_TIME, SECOND

UNKNOWN_JOB: Final = "(unknown)"
MOST_LABELS: Final = 100

# An event's time and the start of its key.
Stamp = tuple[int, str]

# Success and failure say what became of the work, so they beat the rest whatever the times.
_TIER: Final = {"discarded": 0, "canceled": 1, "failed": 2, "succeeded": 2}
_PRESUMED: Final = -1
_KEY_DIGITS: Final = 12


class Start(Struct, order=True, array_like=True, gc=False):
    """The start of a reported attempt. Of two, the later one sorts last."""

    time: int
    key: str
    dated: bool
    worker: str | None
    pid: int | None


class End(Struct, order=True, array_like=True, gc=False):
    """A reported outcome. Of two, the one that counts sorts last."""

    tier: int
    # The sender's time. Without one, arrival must not decide.
    sent_at: int
    # Of two at one time, `succeeded` sorts last.
    step: str
    key: str
    time: int
    reason: str


class Report(Struct, omit_defaults=True, gc=False):
    """The fold's state, which `Run.report` holds. It is stored: add fields, and change none."""

    sources: dict[str, Stamp] = {}
    labels: dict[str, tuple[int, str, str]] = {}
    # The smallest keys of the events that began an attempt, and of those that put one back.
    starts: tuple[str, ...] = ()
    retries: tuple[str, ...] = ()
    known_retries: int = 0
    first_start: int | None = None
    start: Start | None = None
    retry: Stamp | None = None
    retry_error: Error | None = None
    end: End | None = None
    # The start whose worker is gone, and when that was noticed.
    lost: Stamp | None = None
    # The state in which an import left the run. It fires no rule for as long as that lasts.
    rules_suppressed_in: State | None = field(default=None, name="hushed")
    # The start whose worker went idle without reporting an outcome, and when that was noticed.
    unreported: Stamp | None = None
    # Of a Celery task whose `params` are more than Celery's reprs.
    call: Call | None = None


_decode = json.Decoder(Report).decode
_encode = json.Encoder().encode
_POLICY = Policy()


def report_of(run: Run) -> Report:
    return Report() if run.report == NULL else _decode(run.report)


def fold(
    run: Run | None,
    parsed_events: Sequence[ParsedEvent],
    *,
    suppress_rules: bool = False,
    policy: Policy = _POLICY,
    lease_until: int | None = None,
) -> tuple[Run, bool] | None:
    """The run's next version, and whether it may fire rules. None if there is nothing to write.

    `lease_until` is the first lease of a run whose start announces heartbeats.
    """
    report = Report() if run is None else report_of(run)
    fields: dict[str, Any] = {}
    latest, builds = 0, False
    for parsed in parsed_events:
        latest = max(latest, parsed.event.time)
        if parsed.fact is not None:
            builds = True
            _absorb(report, fields, parsed.event, parsed.fact)
    if run is not None:
        base = run
    elif builds:
        created_at = min([parsed.event.time for parsed in parsed_events])
        id = parsed_events[0].event.run_id or ""
        base = Run(id, UNKNOWN_JOB, "reported", created_at, revision=0, policy=policy)
    else:
        return None
    if builds:
        _conclude(report, fields, base)
    state = fields.get("state", base.state)
    if state != "running":
        fields["due_at"] = None
    elif base.due_at is None and any(it.fact and it.fact.heartbeats for it in parsed_events):
        fields["due_at"] = lease_until
    if suppress_rules and run is None:
        report.rules_suppressed_in = state
    elif state != base.state:
        report.rules_suppressed_in = state if suppress_rules else None
    fields["report"] = Raw(_encode(report))
    fields["last_event_at"] = max(latest, base.last_event_at or 0)
    if run is not None and replace(run, **fields) == run:
        return None
    return replace(
        base, revision=base.revision + 1, **fields
    ), not suppress_rules and not report.rules_suppressed_in


def _absorb(report: Report, fields: dict[str, Any], event: Event, fact: Fact) -> None:
    time = event.time if event.timestamp is None else event.timestamp
    key = event.key[:_KEY_DIGITS]
    stamp, sources, step = (time, key), report.sources, fact.step
    for name, value in fact.fields.items():
        ranked = (time + fact.rank * MAX_TIME, key) if name == "params" else stamp
        if name not in sources or ranked > sources[name]:
            sources[name] = ranked
            fields[name] = value
            if name == "params":
                report.call = fact.call
    # As a stamp, it is earlier than that of any event.
    if (implied := fact.implied_queue) and ("queue" not in sources or implied > sources["queue"]):
        sources["queue"], fields["queue"] = implied, implied[1]
    if fact.labels:
        _label(report, stamp, fact.labels)
    if fact.retries > report.known_retries:
        report.known_retries = fact.retries
    if step == "started":
        report.starts = _with(report.starts, key)
        if report.first_start is None or time < report.first_start:
            report.first_start = time
        if report.start is None or stamp > (report.start.time, report.start.key):
            report.start = Start(time, key, event.timestamp is not None, event.worker, fact.pid)
    elif step == "retrying":
        report.retries = _with(report.retries, key)
        if report.retry is None or stamp > report.retry:
            report.retry, report.retry_error = stamp, fact.error
    elif step == "lost":
        lost = (time, fact.start or "")
        report.lost = max(report.lost or lost, lost)
    elif fact.start is not None:
        noticed = (time, fact.start)
        report.unreported = max(report.unreported or noticed, noticed)
    elif step != "queued":
        sent_at = MAX_TIME if event.timestamp is None else time
        end = End(
            _PRESUMED if fact.presumed else _TIER[step], sent_at, step, key, time, fact.reason
        )
        if report.end is None or end > report.end:
            report.end = end
            fields["result"], fields["error"] = fact.result, fact.error


def _with(keys: tuple[str, ...], key: str) -> tuple[str, ...]:
    return tuple(sorted({*keys, key})[: limits.RETRIES + 1]) if keys else (key,)


def _label(report: Report, stamp: Stamp, labels: dict[str, str]) -> None:
    held = dict(report.labels)
    for name, value in labels.items():
        if name not in held or (*stamp, value) > held[name]:
            held[name] = (*stamp, value)
    names = sorted(held, key=lambda name: (name != SENDER_ID, name))[:MOST_LABELS]
    report.labels = {name: held[name] for name in names}


def _conclude(report: Report, fields: dict[str, Any], run: Run) -> None:
    """Adds to `fields` all that follows from the report."""
    end, start = report.end, report.start
    state, reason, finished_at = "queued", None, None
    if end is not None:
        state, finished_at = "failed" if end.step == "discarded" else end.step, end.time
        reason = end.reason if state == "failed" else None
    else:
        fields["error"] = report.retry_error
        if start is not None and _is_running(report, start):
            state = "running"
            if report.unreported is not None and report.unreported[1] == start.key:
                state, finished_at = "canceled", report.unreported[0]
                message = (
                    f"worker {start.worker} ended the task and reported no outcome: "
                    "it raised Ignore, or its last event was lost"
                )
                fields["error"] = Error("NoOutcome", message)
            elif report.lost is not None and report.lost[1] == start.key:
                state, reason, finished_at = "failed", "worker_lost", report.lost[0]
                message = f"worker {start.worker} died or restarted, and reported no outcome"
                fields["error"] = Error("WorkerLost", message)
        elif report.retry is not None or report.known_retries:
            state = "retrying"
    under_way = state in ("running", "succeeded", "failed") or (state == "canceled" and not end)
    ended = max(len(report.retries), report.known_retries)
    fields["attempt"] = max(len(report.starts), ended + under_way)
    fields["state"], fields["reason"], fields["finished_at"] = state, reason, finished_at
    fields["started_at"] = report.first_start
    if report.labels:
        fields["labels"] = _fitting(report.labels)
    # What backfill found stays, unless the run turns out to have been elsewhere.
    if run.runtime and "runtime" in fields and fields["runtime"].locator == run.runtime.locator:
        del fields["runtime"]
    if len(report.sources) > 1:
        report.sources = dict(sorted(report.sources.items()))


def _is_running(report: Report, start: Start) -> bool:
    if report.retry is None:
        return True
    lead, surplus = start.time - report.retry[0], len(report.starts) - len(report.retries)
    # Celery sends a retry's message before its event, so the next attempt may start first.
    if start.dated and (abs(lead) >= SECOND or surplus == 0):
        return lead > 0
    return surplus > 0


def _fitting(labels: dict[str, tuple[int, str, str]]) -> dict[str, str]:
    kept, room = {}, limits.LABELS_BYTES - 1
    for name, (_, _, value) in labels.items():
        if (size := len(_encode((name, value))) - 1) <= room:
            kept[name] = value
            room -= size
    return kept
