"""Routes that describe one worker, and give it commands."""

from fastapi import Response
from pydantic import Field

from jobledger.api.routing import WITH_BODY, ApiRequest, Input, answer, routes
from jobledger.ledger.insight.worker_detail import WorkerDetail, describe_worker
from jobledger.ledger.reported import worker_control
from jobledger.model import limits

group = routes("workers")

_MOST_PROCESSES = 1000


class WorkerCommand(Input):
    """A command, with the arguments that it takes."""

    command: str = Field(max_length=limits.NAME_BYTES)
    """For jobledger's workers: drain. For Celery's: shutdown, grow, shrink, autoscale,
    restart_pool, add_queue, remove_queue, rate_limit or time_limit."""
    by: int | None = Field(None, ge=1, le=_MOST_PROCESSES)
    """For grow and shrink: how many processes. The default is 1."""
    min: int | None = Field(None, ge=0, le=_MOST_PROCESSES)
    """For autoscale, with `max`."""
    max: int | None = Field(None, ge=1, le=_MOST_PROCESSES)
    queue: str | None = Field(None, max_length=limits.NAME_BYTES)
    """For add_queue and remove_queue."""
    task: str | None = Field(None, max_length=limits.NAME_BYTES)
    """For rate_limit and time_limit."""
    rate: str | None = Field(None, max_length=limits.NAME_BYTES)
    """For rate_limit: such as 10/s, 100/m or 5/h. 0 lifts the limit."""
    soft_seconds: float | None = Field(None, gt=0, le=1e8)
    """For time_limit, which lifts a limit that is left out."""
    hard_seconds: float | None = Field(None, gt=0, le=1e8)
    reason: str | None = Field(None, max_length=limits.DETAIL_BYTES)
    """Why, for the audit list."""


@group.add("GET", "/v1/workers/{name:path}", "read", WorkerDetail, problems=(404,))
async def get_worker(request: ApiRequest, name: str) -> Response:
    """One worker. A Celery worker is asked for its tasks and statistics, for up to 3 seconds."""
    return answer(await describe_worker(request.ledger, request.caller, name))


@group.add(
    "POST",
    "/v1/workers/{name:path}/control",
    "admin",
    worker_control.Commanded,
    problems=(*WITH_BODY, 404, 409),
)
async def control_worker(request: ApiRequest, name: str, body: WorkerCommand) -> Response:
    """Gives a worker a command, which lasts until the worker restarts."""
    given = body.model_dump(exclude={"command", "reason"}, exclude_none=True)
    return answer(
        await worker_control.control_worker(
            request.ledger, request.caller, name, body.command, given, body.reason
        )
    )
