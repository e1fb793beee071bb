"""jobledger's own dialect: the events that any system may send, and those that the service adds."""

from typing import Any, Final

from jobledger.model import limits, text
from jobledger.model.ids import foreign_id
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
from jobledger.model.run import Error, Run, Runtime

# The source of events that no sender can make.
SERVICE: Final = "jobledger"
LOST: Final = "run.worker_lost"
UNREPORTED: Final = "run.unreported"
MISSED: Final = "run.missed"
UNSENT: Final = "run.unsent"
OVERDUE: Final = "run.overdue"

STEPS: Final[dict[str, Step]] = {
    "run.queued": "queued",
    "run.started": "started",
    "run.retrying": "retrying",
    "run.succeeded": "succeeded",
    "run.failed": "failed",
    "run.canceled": "canceled",
}


def read(
    type: str,
    run_id: str,
    received_at: int,
    *,
    id: str | None = None,
    job: str | None = None,
    worker: str | None = None,
    timestamp: int | None = None,
    labels: dict[str, str] | None = None,
    data: dict[str, Any] | None = None,
    source: str = "api",
) -> ParsedEvent:
    """Raises Invalid."""
    type, own_id = text.name(type), foreign_id(run_id)
    worker = text.name(worker) if worker else None
    data = data or {}
    encoded = check_size(
        text.lenient_json(_cut(data) if type in STEPS else data, limits.BODY_BYTES)
    )
    event = Event(
        dedupe_key(id, type, own_id, worker, timestamp),
        event_time(timestamp, received_at),
        type,
        received_at,
        source=source,
        id=None if id is None else text.storable(id, limits.KEY_BYTES),
        timestamp=timestamp,
        run_id=own_id,
        job=text.name(job) if job else None,
        worker=worker,
        labels=(labels or {}) | sender_labels(run_id),
        data=encoded,
    )
    data = text.parse_json(encoded)
    return ParsedEvent(event, data, fact_of(event, data))


def own(
    type: str, run: Run, now: int, by: str, detail: str, start: str | None = None
) -> ParsedEvent:
    """An event of the service's own. Replicas that note the same thing make the same event."""
    id = text.digest(type, run.id, str(run.created_at), start or "")
    data = {"by": by, "detail": detail} | ({} if start is None else {"start": start})
    return read(type, run.id, now, id=id, timestamp=now, data=data, source=SERVICE)


def fact_of(event: Event, data: dict[str, Any]) -> Fact | None:
    if event.source == SERVICE and event.type in (LOST, UNREPORTED):
        return Fact("lost" if event.type == LOST else "canceled", {}, start=data["start"])
    if event.source == SERVICE and event.type in (MISSED, OVERDUE, UNSENT):
        reason, named = event.type.removeprefix("run."), (event.job, data.get("parent_id"))
        known = {name: it for name, it in zip(("job", "parent_id"), named, strict=True) if it}
        error = Error(reason.title(), data["detail"])
        return Fact("failed", known, event.labels, error=error, reason=reason, presumed=True)
    if (step := STEPS.get(event.type)) is None:
        return None
    fields: dict[str, Any] = {"job": event.job, "worker": event.worker}
    if event.source == SERVICE:
        fields["canceled_by"] = data["by"]
    if data.get("params") is not None:
        fields["params"] = text.exact_json(data["params"])
    if (parent := data.get("parent_id")) is not None:
        fields["parent_id"] = foreign_id(_string(parent, "parent_id"))
    if (pods := data.get("kubernetes")) is not None:
        fields["runtime"] = _runtime(pods)
    fact = Fact(step, {name: it for name, it in fields.items() if it is not None}, event.labels)
    fact.heartbeats = step == "started" and data.get("heartbeats") is True
    if step != "queued" and step != "started":
        fact.result = text.exact_json(data.get("result"))
        fact.error = None if step == "succeeded" else _error(data.get("error"))
    return fact


def _cut(data: dict[str, Any]) -> dict[str, Any]:
    """What a job produced is cut, so that its outcome always lands. Parameters are refused."""
    data = dict(data)
    if (params := data.get("params")) is not None:
        size = len(text.lenient_json(params, limits.BODY_BYTES))
        if size > limits.PARAMS_BYTES:
            raise bad_event(f"data.params: take {size} bytes; the limit is {limits.PARAMS_BYTES}")
    if "result" in data:
        data["result"] = text.parse_json(text.lenient_json(data["result"], limits.RESULT_BYTES))
    if isinstance(error := data.get("error"), str):
        data["error"] = text.storable(error, limits.ERROR_BYTES)
    elif isinstance(error, dict):
        data["error"] = {
            name: text.storable(it, limits.ERROR_BYTES, keep_end=name == "traceback")
            if isinstance(it, str)
            else it
            for name, it in error.items()
        }
    return data


def _error(sent: object) -> Error | None:
    if sent is None:
        return None
    if not isinstance(sent, dict):
        return error_of("Error", str(sent), None)
    kind, message, traceback = sent.get("type"), sent.get("message"), sent.get("traceback")
    return error_of(
        str(kind or "Error"),
        "" if message is None else str(message),
        None if traceback is None else str(traceback),
    )


def _runtime(sent: object) -> Runtime:
    if not isinstance(sent, dict):
        raise bad_event("data.kubernetes: should be an object with a namespace and a selector")
    locator = {}
    for name in ("namespace", "pod" if "pod" in sent and "selector" not in sent else "selector"):
        locator[name] = value = _string(sent.get(name), f"kubernetes.{name}")
        if text.storable(value, limits.LABELS_BYTES) != value:
            raise bad_event(f"data.kubernetes.{name}: is too long, or holds NUL")
    return Runtime("kubernetes", locator)


def _string(value: object, place: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise bad_event(f"data.{place}: should be a string that is not empty")
    return value
