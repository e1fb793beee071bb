"""Routes that send Celery tasks and show their families."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from fastapi import Response
from pydantic import BeforeValidator, ConfigDict, Field

from jobledger.api.queries import IdempotencyKey, Wait
from jobledger.api.routing import WITH_BODY, ApiRequest, Input, RunId, answer, routes
from jobledger.api.submitting import Moment, accepted
from jobledger.config.celery_tasks import Name, Seconds, SendOptions, TaskCall, TaskPriority
from jobledger.ledger.core import views
from jobledger.ledger.reported import celery_family
from jobledger.ledger.runs import send_task as sending
from jobledger.model.reported.celery_sends import DEFAULT_QUEUE
from jobledger.model.times import from_datetime

group = routes("runs")


def _as_text(value: object) -> object:
    """Keeps a number of seconds that is out of range from being read as a time since 1970."""
    if not isinstance(value, str):
        raise ValueError("a time is text, such as 2030-01-31T09:00:00Z")
    return value


class TaskRequest(Input):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"task": "shop.add", "args": [1, 2]}]}
    )

    task: Name
    """A name that the setting `celery_send` allows."""
    args: list[Any] = Field([])
    kwargs: dict[str, Any] = Field({})
    queue: Name = DEFAULT_QUEUE
    """The app's own routes do not apply."""
    countdown: Seconds | None = None
    """Do not start for this many seconds."""
    eta: Moment | None = None
    """Do not start before this time."""
    expires: Seconds | Annotated[Moment, BeforeValidator(_as_text)] | None = None
    """Seconds from now, or a time, after which a worker cancels the task instead of starting it."""
    priority: TaskPriority | None = None
    """As the broker reads it: on Redis 0 is the highest, and on RabbitMQ the lowest."""
    labels: dict[str, str] = Field({})


@dataclass(slots=True)
class SendableTasks(views.View):
    items: list[str]
    """Names and shell-style patterns: the setting `celery_send`, within the caller's jobs."""


@group.add("GET", "/v1/celery/tasks", "read", SendableTasks)
async def list_sendable(request: ApiRequest) -> Response:
    """Which Celery tasks the caller may send."""
    return answer(SendableTasks(sending.sendable(request.ledger, request.caller)))


@group.add(
    "POST",
    "/v1/celery/tasks",
    "run",
    views.Run,
    status=202,
    problems=(*WITH_BODY, 409),
    also={200: {"model": views.Run, "description": "The task finished within `wait`."}},
)
async def send_task(
    request: ApiRequest, body: TaskRequest, wait: Wait = 0, key: IdempotencyKey = None
) -> Response:
    """Stores a Celery task's run and answers with it. Its message is published at most once."""
    seconds, time = (
        (None, body.expires) if isinstance(body.expires, datetime) else (body.expires, None)
    )
    options = SendOptions(
        queue=body.queue, countdown=body.countdown, expires=seconds, priority=body.priority
    )
    run = await sending.send_task(
        *(request.ledger, request.caller, TaskCall(body.task, body.args, body.kwargs, options)),
        eta=from_datetime(body.eta) if body.eta else None,
        expires_at=from_datetime(time) if time else None,
        labels=body.labels,
        idempotency_key=key,
    )
    return answer(*await accepted(request, run, wait))


@group.add("GET", "/v1/runs/{id}/family", "read", celery_family.Family, problems=(404, 409))
async def get_family(request: ApiRequest, id: RunId) -> Response:
    """The Celery tasks in this one's chain, group or chord, and those that they sent."""
    return answer(await celery_family.family(request.ledger, request.caller, id))
