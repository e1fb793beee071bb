"""Routes for runs that are executed elsewhere."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from fastapi import Header, Query, Response
from pydantic import AfterValidator, ConfigDict, Field, SkipValidation, ValidationError

from jobledger.api import problems
from jobledger.api.queries import Timed, storable_time
from jobledger.api.routing import WITH_BODY, ApiRequest, Input, RunId, answer, routes
from jobledger.ledger.core import views
from jobledger.ledger.reported import events, heartbeats, ingest, reported_logs
from jobledger.ledger.runs.submit import check_labels
from jobledger.model import limits
from jobledger.model.reported import run_events
from jobledger.model.reported.facts import ParsedEvent
from jobledger.model.times import from_datetime

group = routes("events")


Moment = Annotated[datetime, AfterValidator(storable_time)]


class RunEvent(Input):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"type": "run.started", "run_id": "backup-17", "job": "backup"}]
        }
    )

    type: str = Field(min_length=1)
    """run.queued, run.started, run.retrying, run.succeeded, run.failed and run.canceled build the
    run. Any other type is only kept, and shown in its timeline."""
    run_id: str = Field(min_length=1)
    id: str | None = Field(None, min_length=1)
    """Unique among all events. A second event with this id is a duplicate."""
    job: str | None = None
    worker: str | None = None
    timestamp: Moment | None = None
    """RFC 3339, or seconds since 1970. A time without a zone is in UTC."""
    labels: dict[str, str] | None = None
    data: dict[str, Any] | None = None
    """The run takes `params`, `result`, `error`, `parent_id` and `kubernetes` from here."""


class EventBatch(Input):
    # Each is validated by itself, so that a bad one fails alone.
    events: Annotated[list[SkipValidation[RunEvent]], Field(max_length=limits.BATCH_ITEMS)]


class CeleryEventBatch(Input):
    events: Annotated[list[SkipValidation[dict[str, Any]]], Field(max_length=limits.BATCH_ITEMS)]


class EventQuery(Timed):
    run_id: str | None = None
    """The run's id, or its sender's."""
    worker: str | None = None
    type: str | None = None


class ReportedLine(Input):
    message: str
    level: str = "INFO"
    time: Moment | None = None


class ReportedLines(Input):
    lines: Annotated[list[ReportedLine], Field(max_length=limits.BATCH_ITEMS)]


@dataclass(slots=True)
class EventPage(views.View):
    items: list[events.Event]
    next_cursor: str | None


@dataclass(slots=True)
class LinesAccepted(views.View):
    accepted: int


@dataclass(slots=True)
class Lease(views.View):
    lease_seconds: float
    """Send the next heartbeat within a third of this."""


@group.add("POST", "/v1/events", "report", ingest.Ingested, problems=WITH_BODY)
async def report_events(request: ApiRequest, body: EventBatch) -> Response:
    """Stores events and updates their runs. A bad event is rejected alone."""
    return answer(
        await ingest.ingest(request.ledger, body.events, read_event, caller=request.caller)
    )


@group.add("POST", "/v1/events/celery", "report", ingest.Ingested, problems=WITH_BODY)
async def report_celery_events(request: ApiRequest, body: CeleryEventBatch) -> Response:
    """Stores events in the form in which Celery emits them, and updates their runs."""
    return answer(await ingest.ingest_celery(request.ledger, body.events, caller=request.caller))


@group.add("GET", "/v1/events", "read", EventPage)
async def list_events(request: ApiRequest, query: Annotated[EventQuery, Query()]) -> Response:
    """Events, newest first. A page may be short, or empty, and still have a `next_cursor`."""
    page = await events.list_events(
        request.ledger, request.caller, query.run_id, query.worker, query.type, query.page_request()
    )
    return answer(EventPage(page.items, page.next_cursor))


@group.add("POST", "/v1/runs/{id}/logs", "report", LinesAccepted, problems=(*WITH_BODY, 404, 409))
async def append_logs(
    request: ApiRequest,
    id: RunId,
    body: ReportedLines,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> Response:
    """Adds lines to a reported run's log, which keeps the newest.

    A request with the same `Idempotency-Key` as the one before it adds nothing.
    """
    lines = [
        reported_logs.Line(it.message, it.level, from_datetime(it.time) if it.time else None)
        for it in body.lines
    ]
    await reported_logs.append(request.ledger, request.caller, id, lines, idempotency_key)
    return answer(LinesAccepted(len(lines)))


@group.add("POST", "/v1/runs/{id}/heartbeat", "report", Lease, problems=(404, 409))
async def send_heartbeat(request: ApiRequest, id: RunId) -> Response:
    """Says that a reported run still runs. When heartbeats stop, it ends as `worker_lost`."""
    return answer(Lease(await heartbeats.beat(request.ledger, request.caller, id)))


def read_event(item: object, received_at: int) -> ParsedEvent:
    try:
        it = RunEvent.model_validate(item)
    except ValidationError as error:
        raise problems.invalid_request(error.errors()) from None
    check_labels(it.labels or {})
    return run_events.read(
        it.type,
        it.run_id,
        received_at,
        id=it.id,
        job=it.job,
        worker=it.worker,
        timestamp=from_datetime(it.timestamp) if it.timestamp else None,
        labels=it.labels,
        data=it.data,
    )
