"""The route that reruns, cancels or deletes runs by filter."""

from datetime import datetime
from typing import Self

from fastapi import Response
from pydantic import AwareDatetime, field_validator, model_validator

from jobledger.api.queries import IdempotencyKey
from jobledger.api.routing import WITH_BODY, ApiRequest, Input, answer, routes
from jobledger.api.runs import RunFilter
from jobledger.config.tokens import Caller
from jobledger.ledger.core import listing, views
from jobledger.ledger.runs import bulk
from jobledger.model import limits, text

group = routes("runs")


class BulkFilter(RunFilter):
    """The filters of `GET /v1/runs`. An empty one selects every run."""

    since: datetime | None = None
    until: datetime | None = None
    order: listing.Order = "created"
    """Which time `since` and `until` bound."""

    @field_validator("job", "parent_id", "queue", "worker", "q", "error_group")
    @classmethod
    def _is_meant(cls, it: str | None) -> str | None:
        """An unset variable in a script must not widen the action to every run."""
        if it is not None and not (it and text.storable(it, limits.KEY_BYTES) == it):
            raise ValueError(f"give 1 to {limits.KEY_BYTES} bytes without NUL, or leave it out")
        return it


class BulkRequest(Input):
    action: bulk.Action
    filter: BulkFilter
    dry_run: bool = False
    """Only count."""
    as_of: AwareDatetime | None = None
    """From a count. Runs that were created, or came to the filter's state, later are left out."""
    cursor: str | None = None
    """The `next_cursor` of a count that ran out of time."""

    @model_validator(mode="after")
    def _cursor_is_for_counts(self) -> Self:
        if self.cursor and not self.dry_run:
            raise ValueError("cursor only continues a count: leave it out, or set dry_run")
        return self

    def plan(self, author: Caller) -> bulk.Plan:
        it = self.filter
        return bulk.Plan(self.action, it.plain(), author, it.order, it.since, it.until, self.as_of)


@group.add(
    "POST",
    "/v1/runs/bulk",
    "run",
    views.Run,
    status=202,
    problems=(*WITH_BODY, 409),
    also={200: {"model": bulk.BulkCount, "description": "The count of a dry run."}},
)
async def start_bulk_action(
    request: ApiRequest, body: BulkRequest, key: IdempotencyKey = None
) -> Response:
    """Reruns, cancels or deletes the runs that fit a filter, and answers with the run that does it.

    Deleting needs the scope `admin`.
    """
    plan = body.plan(request.caller)
    if body.dry_run:
        return answer(await bulk.count(request.ledger, plan, body.cursor))
    return answer(await request.show(await bulk.start(request.ledger, plan, key)), 202)
