"""Routes that approve and reject a run."""

from fastapi import Response
from pydantic import Field

from jobledger.api.routing import WITH_BODY, ApiRequest, Input, RunId, answer, routes
from jobledger.ledger.core import views
from jobledger.ledger.runs import approve
from jobledger.model import limits

group = routes("runs")


class RejectRequest(Input):
    reason: str | None = Field(None, max_length=limits.DETAIL_BYTES)
    """Why. The run's timeline keeps it."""


class ApproveRequest(RejectRequest):
    digest: str = Field(max_length=limits.NAME_BYTES)
    """The run's `approval.digest`, as it was when you reviewed the run."""


@group.add("POST", "/v1/runs/{id}/approve", "read", views.Run, problems=(*WITH_BODY, 404, 409))
async def approve_run(request: ApiRequest, id: RunId, body: ApproveRequest) -> Response:
    """Lets a run start. The caller needs `approves` for its job, and must not have asked for it."""
    run = await approve.approve(request.ledger, id, request.caller, body.digest, body.reason)
    return answer(await request.show(run))


@group.add("POST", "/v1/runs/{id}/reject", "read", views.Run, problems=(*WITH_BODY, 404, 409))
async def reject_run(request: ApiRequest, id: RunId, body: RejectRequest | None = None) -> Response:
    """Cancels a run that waits for approval, and releases its guard. It needs `approves`."""
    run = await approve.reject(request.ledger, id, request.caller, body.reason if body else None)
    return answer(await request.show(run))
