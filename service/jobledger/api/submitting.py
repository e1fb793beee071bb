"""Routes that start runs."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeGuard

from fastapi import Query, Response
from fastapi.responses import StreamingResponse
from msgspec.structs import replace
from pydantic import (
    AfterValidator,
    AwareDatetime,
    ConfigDict,
    Field,
    SkipValidation,
    ValidationError,
    field_validator,
)

from jobledger.api import problems
from jobledger.api.problems import Problem
from jobledger.api.queries import IdempotencyKey, Wait, storable_time
from jobledger.api.routing import WITH_BODY, ApiRequest, Input, RunId, answer, routes
from jobledger.ledger.core import paging, views
from jobledger.ledger.runs import status, submit
from jobledger.model import codec, limits, traces
from jobledger.model.errors import NotFound, Refusal, StoreUnavailable
from jobledger.model.run import Priority, Run
from jobledger.model.text import NULL
from jobledger.model.times import from_datetime

group = routes("runs")

_FINISHED: dict[int | str, dict[str, Any]] = {
    200: {"model": views.Run, "description": "The run finished within `wait`."}
}

Moment = Annotated[AwareDatetime, AfterValidator(storable_time)]
_Version = Annotated[
    str | None, Query(description="Refuse with 409 `entry_changed` unless this is its `version`.")
]
_TraceHeaders = tuple[str | None, str | None]


class RunRequest(Input):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"job": "checksum_folder", "params": {"path": "docs"}}]}
    )

    job: str
    params: dict[str, Any] = Field({})
    once: str | None = None
    """A key that may run only once, ever."""
    run_at: Moment | None = None
    """Do not start before this time."""
    labels: dict[str, str] = Field({})
    priority: Priority | None = None
    """The job's own by default."""
    after: Annotated[list[str], Field(fail_fast=True)] | None = None
    """The ids of up to 10,000 runs that must succeed before this one starts."""
    after_failure: Literal["cancel", "run"] = "cancel"
    """What becomes of this run if one of those fails, is canceled or is gone."""
    start_by: Moment | None = None
    """If it has not started by this time, it is canceled with the reason `expired`."""
    preview: bool = False
    """Tells the job to change nothing. It must have the option `preview`."""

    @field_validator("params", "labels", mode="before")
    @classmethod
    def _null_is_empty(cls, value: object) -> object:
        return {} if value is None else value

    def plain(self, trace: _TraceHeaders) -> submit.Request:
        return submit.Request(
            self.job,
            self.params,
            self.once,
            from_datetime(self.run_at) if self.run_at else None,
            self.labels,
            self.priority,
            self.after or (),
            self.after_failure,
            from_datetime(self.start_by) if self.start_by else None,
            *trace,
            self.preview,
        )


class RerunRequest(Input):
    from_checkpoint: bool = False
    """Go on where a failed or canceled run stopped. Release a run-once run's guard first."""


class BatchRequest(Input):
    # Each is validated by itself, so that a bad one fails alone.
    runs: Annotated[list[SkipValidation[RunRequest]], Field(max_length=limits.BATCH_ITEMS)]


@dataclass(slots=True)
class BatchOutcome(views.View):
    status: int
    """What submitting this run alone would have answered."""
    run: views.Run | None
    error: Problem | None


@dataclass(slots=True)
class BatchOutcomes(views.View):
    items: list[BatchOutcome]
    """In the order of the request."""


@group.add(
    "POST", "/v1/runs", "run", views.Run, status=202, problems=(*WITH_BODY, 409), also=_FINISHED
)
async def submit_run(
    request: ApiRequest, body: RunRequest, wait: Wait = 0, key: IdempotencyKey = None
) -> Response:
    """Stores a run and answers with it. A used `once` key gives 409 with its guard."""
    run = await submit.submit(request.ledger, body.plain(_trace(request)), request.caller, key)
    return answer(*await accepted(request, run, wait))


@group.add("POST", "/v1/runs/batch", "run", BatchOutcomes, status=202, problems=WITH_BODY)
async def submit_runs(
    request: ApiRequest, body: BatchRequest, wait: Wait = 0, key: IdempotencyKey = None
) -> Response:
    """Submits many runs, each with an outcome of its own. The batch is not atomic."""

    trace = _trace(request)

    async def one(position: int, item: object) -> Run | Problem:
        try:
            wanted = RunRequest.model_validate(item).plain(trace)
            own_key = None if key is None else f"{key}\n{position}"
            run = await submit.submit(request.ledger, wanted, request.caller, own_key)
        except ValidationError as error:
            return problems.of_refusal(problems.invalid_request(error.errors()))
        except Refusal as refusal:
            return problems.of_refusal(refusal)
        if not (run.finished or run.attempt):
            return run
        # A repeat finds runs that have started. What they left is read again as they are sent.
        return replace(run, result=NULL, error=None, checkpoint=NULL, masked_checkpoint=NULL)

    submitted = await asyncio.gather(*(one(*numbered) for numbered in enumerate(body.runs)))
    if wait:
        ids = [it.id for it in submitted if isinstance(it, Run)]
        async with request.waiting(wait):
            await status.wait_for_all(request.ledger, ids, wait)
    return StreamingResponse(_outcomes(request, submitted, wait), 202, None, "application/json")


async def _outcomes(
    request: ApiRequest, submitted: Sequence[Run | Problem], wait: float
) -> AsyncIterator[bytes]:
    """`BatchOutcomes` as JSON, a few runs at a time, since each may have a large result."""

    def is_stale(it: Run | Problem) -> TypeGuard[Run]:
        return isinstance(it, Run) and bool(wait or it.finished or it.attempt)

    async def encoded(part: Sequence[Run | Problem]) -> bytes:
        latest = await status.latest(request.ledger, [it.id for it in part if is_stale(it)])
        outcomes = []
        for it in part:
            if isinstance(it, Problem):
                outcomes.append(BatchOutcome(it.status, None, it))
            elif (it.finished or it.attempt) and it.id not in latest:
                detail = (
                    f"run {it.id} was submitted before, but could not be read: ask for it again"
                )
                unread = problems.problem(503, "store_unavailable", detail)
                unread.run_id = it.id
                outcomes.append(BatchOutcome(503, None, unread))
            else:
                run = latest.get(it.id, it)
                code = 200 if wait and run.finished else 202
                outcomes.append(BatchOutcome(code, await request.show(run), None))
        return codec.encode(outcomes)[1:-1]

    step = paging.SLICE if any(map(is_stale, submitted)) else limits.BATCH_ITEMS
    yield b'{"items":['
    for first in range(0, len(submitted), step):
        yield (b"," if first else b"") + await encoded(submitted[first : first + step])
    yield b"]}"


@group.add(
    "POST",
    "/v1/runs/{id}/rerun",
    "run",
    views.Run,
    status=202,
    problems=(*WITH_BODY, 404, 409),
    also=_FINISHED,
)
async def rerun(
    request: ApiRequest,
    id: RunId,
    body: RerunRequest | None = None,
    wait: Wait = 0,
    key: IdempotencyKey = None,
) -> Response:
    """Submits a new run with the same job, parameters and labels, anew or from its checkpoint."""
    goes_on = body is not None and body.from_checkpoint
    caller, trace = request.caller, traces.parse(*_trace(request))
    run = await submit.rerun(request.ledger, id, caller, key, from_checkpoint=goes_on, trace=trace)
    return answer(*await accepted(request, run, wait))


@group.add(
    "POST",
    "/v1/manifest/{id:path}/run",
    "run",
    views.Run,
    status=202,
    problems=(404, 409),
    also=_FINISHED,
)
async def run_manifest_entry(
    request: ApiRequest,
    id: str,
    version: _Version = None,
    wait: Wait = 0,
    key: IdempotencyKey = None,
) -> Response:
    """Runs an entry of the manifest. One that has run gives 409 with its guard."""
    trace = traces.parse(*_trace(request))
    run = await submit.run_manifest_entry(request.ledger, id, request.caller, key, trace, version)
    return answer(*await accepted(request, run, wait))


# A route of its own, since an older replica would ignore a flag and run the entry for real.
@group.add(
    "POST",
    "/v1/manifest/{id:path}/preview",
    "run",
    views.Run,
    status=202,
    problems=(404, 409),
    also=_FINISHED,
)
async def preview_entry(
    request: ApiRequest,
    id: str,
    version: _Version = None,
    wait: Wait = 0,
    key: IdempotencyKey = None,
) -> Response:
    """Runs a preview of an entry of the manifest, which spends no guard."""
    ledger, trace = request.ledger, traces.parse(*_trace(request))
    run = await submit.run_manifest_entry(
        ledger, id, request.caller, key, trace, version, preview=True
    )
    return answer(*await accepted(request, run, wait))


def _trace(request: ApiRequest) -> _TraceHeaders:
    if (parent := request.headers.get("traceparent")) is None:
        return None, None
    return parent, ",".join(request.headers.getlist("tracestate"))


async def accepted(request: ApiRequest, run: Run, wait: float) -> tuple[views.Run, int]:
    if wait:
        try:
            async with request.waiting(wait):
                run = await status.wait_for(request.ledger, run.id, wait)
        except (StoreUnavailable, NotFound):
            # The run was stored, and the caller must hear so.
            return await request.show(run), 202
    return await request.show(run), 200 if wait and run.finished else 202
