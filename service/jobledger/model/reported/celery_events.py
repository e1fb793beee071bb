"""Reads events as Celery emits them."""

import re
from datetime import datetime
from typing import Any, Final

from msgspec import Raw, json

from jobledger.model import limits, text
from jobledger.model.ids import foreign_id
from jobledger.model.reported import celery_calls
from jobledger.model.reported.events import Event, dedupe_key, event_time
from jobledger.model.reported.facts import (
    Fact,
    ParsedEvent,
    Step,
    bad_event,
    check_size,
    error_of,
    sender_labels,
)
from jobledger.model.run import Error
from jobledger.model.times import MAX_TIME, SECOND, from_datetime

SOURCE: Final = "celery"
# The queue of a task whose events name none.
UNKNOWN_QUEUE: Final = "(unknown)"

STEPS: Final[dict[str, Step]] = {
    "task-sent": "queued",
    "task-received": "queued",
    # Not Celery's: it stands for log lines that came before any event of their task.
    "task-logged": "queued",
    "task-started": "started",
    "task-retried": "retrying",
    "task-succeeded": "succeeded",
    "task-failed": "failed",
    "task-revoked": "canceled",
    "task-rejected": "discarded",
}
_REASONS: Final = {
    "SoftTimeLimitExceeded": "soft_time_limit",
    "TimeLimitExceeded": "hard_time_limit",
    "WorkerLostError": "worker_lost",
}
_CUTS: Final = {
    "args": limits.PARAMS_BYTES // 2 - limits.KIB,
    "kwargs": limits.PARAMS_BYTES // 2 - limits.KIB,
    "result": limits.RESULT_BYTES,
}
_CALL = re.compile(r"([\w.]+)\((.*)\)", re.DOTALL)
_ESCAPE = r"""\\(?:[\\'"nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})"""
_ONE_STRING = re.compile(rf"""'((?:[^'\\]|{_ESCAPE})*+)',?|"((?:[^"\\]|{_ESCAPE})*+)",?""")
_encode = json.Encoder().encode


def is_own(sent: object) -> bool:
    """Whether it is about the messages of the `celery` engine, whose runs are on record already."""
    if not isinstance(sent, dict):
        return False
    task, worker = sent.get("uuid"), sent.get("hostname")
    return (isinstance(task, str) and task.startswith("jobledger-attempt-")) or (
        isinstance(worker, str) and is_own_worker(worker)
    )


def is_own_worker(hostname: str) -> bool:
    return hostname.startswith("jobledger@")


def read(sent: object, received_at: int) -> ParsedEvent:
    """Raises Invalid. `utcoffset` plays no part, since a timestamp is epoch time already."""
    if not isinstance(sent, dict):
        raise bad_event("an event is a JSON object")
    kind, task, worker = sent.get("type"), sent.get("uuid"), sent.get("hostname")
    if not isinstance(kind, str) or not kind:
        raise bad_event("type: is required, as a string")
    if worker is not None and not isinstance(worker, str):
        raise bad_event("hostname: should be a string")
    if kind in STEPS:
        if not isinstance(task, str):
            raise bad_event(f"uuid: is required for {kind}, as a string")
    else:
        kind = text.name(kind)
        if not worker and kind in ("worker-online", "worker-heartbeat", "worker-offline"):
            raise bad_event(f"hostname: is required for {kind}")
    timestamp = _timestamp(sent.get("timestamp"))
    data, encoded = _storable(sent)
    run_id = foreign_id(task) if isinstance(task, str) else None
    worker = text.name(worker) if worker else None
    job = sent.get("name")
    event = Event(
        dedupe_key(None, kind, run_id, worker, timestamp),
        event_time(timestamp, received_at),
        kind,
        received_at,
        "heartbeats" if kind == "worker-heartbeat" else "events",
        SOURCE,
        None,
        timestamp,
        run_id,
        text.name(job) if job and run_id and isinstance(job, str) else None,
        worker,
        {} if run_id is None or run_id == task else sender_labels(str(task)),
        encoded,
    )
    return ParsedEvent(event, data, fact_of(event, data))


def fact_of(event: Event, data: dict[str, Any]) -> Fact | None:
    if (step := STEPS.get(event.type)) is None:
        return None
    fact = Fact(step, {}, event.labels, implied_queue=(0, UNKNOWN_QUEUE))
    # The monitor adds this where the worker has only one queue.
    if (queue := data.get("worker_queue")) and isinstance(queue, str):
        fact.implied_queue = (1, text.name(queue))
    # The host of `task-sent` is the client, and every worker that hears of a revoke may answer.
    if event.worker is not None and event.type not in ("task-sent", "task-revoked"):
        fact.fields["worker"] = event.worker
    if event.job is not None:
        fact.fields["job"] = event.job
    if step == "queued":
        _describe(fact, data)
        _relate(fact, data)
        if isinstance(added := data.get(celery_calls.FIELD), dict) and "params" in fact.fields:
            fact.rank = (
                celery_calls.BY_SENDER if event.type == "task-sent" else celery_calls.BY_WORKER
            )
            _describe_call(fact, added)
    elif step == "started":
        fact.pid = count(data.get("pid"))
    elif step == "succeeded":
        fact.result = Raw(_encode(data.get("result")))
    elif step == "canceled":
        if data.get("expired"):
            fact.error = Error("Expired", "the task expired before it could start")
    elif step == "discarded":
        fact.step = "retrying" if data.get("requeue") else "discarded"
        fact.error = Error("Rejected", "the worker rejected the task's message")
    else:
        fact.error = error = _error(data)
        fact.reason = _REASONS.get(error.type, "error")
        if error.type == "NotRegistered" and data.get("traceback") is None:
            # The only event of an unregistered task, and the only place with its name.
            fact.fields.setdefault("job", text.name(error.message))
    return fact


def count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None


def _describe(fact: Fact, data: dict[str, Any]) -> None:
    fields = fact.fields
    if "args" in data or "kwargs" in data:
        fields["params"] = Raw(_encode({"args": data.get("args"), "kwargs": data.get("kwargs")}))
    # A retry is sent by the task itself.
    if (parent := data.get("parent_id")) and isinstance(parent, str) and parent != data["uuid"]:
        fields["parent_id"] = foreign_id(parent)
    if (queue := data.get("queue")) and isinstance(queue, str):
        fields["queue"] = text.name(queue)
    if (eta := data.get("eta")) and (run_at := iso_time(eta)) is not None:
        fields["run_at"] = run_at
    fact.retries = count(data.get("retries")) or 0


def _relate(fact: Fact, data: dict[str, Any]) -> None:
    """Labels a task that has a family."""
    added = data.get(celery_calls.FIELD)
    named = {celery_calls.ROOT: data.get("root_id")}
    if isinstance(added, dict):
        named |= {celery_calls.GROUP: added.get("group"), celery_calls.CHORD: added.get("chord")}
    for label, id in named.items():
        if id and isinstance(id, str) and id != data["uuid"]:
            fact.labels = (fact.labels or {}) | {label: foreign_id(id)}


def _describe_call(fact: Fact, added: dict[str, Any]) -> None:
    """Puts the arguments that `install` sent in the place of Celery's reprs."""
    unfit = added.get("unfit")
    if (params := _exact_params(added.get("arguments"))) is not None:
        fact.fields["params"] = params
    elif unfit is None:
        unfit = "not_json"
    unfit = None if unfit is None else text.name(str(unfit))
    fact.call = celery_calls.Call(unfit, count(added.get("priority")))


def _exact_params(arguments: object) -> Raw | None:
    if not isinstance(arguments, str) or len(arguments) > celery_calls.ARGUMENTS_BYTES:
        return None
    try:
        args, kwargs = text.parse_json(Raw(arguments.encode()))
        call = {"args": args, "kwargs": kwargs}
        params = text.exact_json(call)
    except (ValueError, TypeError, RecursionError):
        return None
    may_be_deep = arguments.count("[") + arguments.count("{") > limits.JSON_DEPTH
    if may_be_deep and params != text.lenient_json(call, limits.PARAMS_BYTES):
        return None
    fits = (
        isinstance(args, list) and isinstance(kwargs, dict) and len(params) <= limits.PARAMS_BYTES
    )
    return params if fits else None


def _error(data: dict[str, Any]) -> Error:
    """Reads the type and the plain message from the exception's repr, which Celery sends."""
    shown, traceback = data.get("exception"), data.get("traceback")
    kind, message = "Error", "" if shown is None else str(shown)
    if call := _CALL.fullmatch(message):
        kind, message = call.groups()
        if string := _ONE_STRING.fullmatch(message):
            escaped = string[1] or string[2] or ""
            message = escaped.encode("latin-1", "backslashreplace").decode("unicode_escape")
    return error_of(kind, message, traceback if isinstance(traceback, str) else None)


def iso_time(value: Any) -> int | None:
    try:
        return from_datetime(datetime.fromisoformat(value))
    except (TypeError, ValueError):
        return None


def _timestamp(value: Any) -> int | None:
    if value is None:
        return None
    if type(value) not in (float, int) or not 0 <= value < MAX_TIME // SECOND:
        raise bad_event("timestamp: should be seconds since 1970, before the year 2255")
    # As `datetime` rounds, so that an event imported from a database has the same dedupe key.
    seconds, fraction = divmod(value, 1)
    return int(seconds) * SECOND + round(float(fraction) * SECOND)


def _storable(sent: dict[str, Any]) -> tuple[dict[str, Any], Raw]:
    try:
        encoded = _encode(sent)
        depth_at_most = encoded.count(b"[") + encoded.count(b"{")
        if len(encoded) <= limits.ERROR_BYTES and depth_at_most <= limits.JSON_DEPTH:
            return sent, Raw(encoded)
    except (ValueError, TypeError, RecursionError):
        pass
    data = dict(sent)
    for name, most in _CUTS.items():
        if name in data:
            data[name] = text.parse_json(text.lenient_json(data[name], most))
    for name in ("exception", "traceback"):
        if isinstance(value := data.get(name), str):
            data[name] = text.storable(value, limits.ERROR_BYTES, keep_end=name == "traceback")
    cleaned = check_size(text.lenient_json(data, limits.BODY_BYTES))
    return text.parse_json(cleaned), cleaned
