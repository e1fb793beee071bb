"""Routes that sum up runs: the overview, trends and error groups."""

from datetime import datetime
from typing import Annotated

from fastapi import Query, Response

from jobledger.api.routing import ApiRequest, Input, answer, routes
from jobledger.ledger.insight import overview, trends
from jobledger.model.times import from_datetime
from jobledger.model.trends.rollups import Step

group = routes("trends")


class SpanQuery(Input):
    job: str | None = None
    since: datetime | None = None
    """By when the runs ended. A time without a zone is in UTC."""
    until: datetime | None = None
    """Inclusive. Now by default."""

    def bounds(self) -> tuple[int | None, int | None]:
        since, until = (from_datetime(it) if it else None for it in (self.since, self.until))
        return since, until


class TrendQuery(SpanQuery):
    step: Step | None = None
    """By default, one that suits the span."""


@group.add("GET", "/v1/overview", "read", overview.Overview)
async def get_overview(request: ApiRequest) -> Response:
    """What is failing, what is slower than last week, what waits, and what nobody serves."""
    return answer(await overview.overview(request.ledger, request.caller))


@group.add("GET", "/v1/errors", "read", trends.ErrorGroups, problems=(409,))
async def list_errors(request: ApiRequest, query: Annotated[SpanQuery, Query()]) -> Response:
    """Failed runs by cause, largest group first. Without `since`, those of the last day."""
    return answer(
        await trends.error_groups(request.ledger, request.caller, query.job, *query.bounds())
    )


@group.add("GET", "/v1/trends", "read", trends.Trend, problems=(409,))
async def get_trend(request: ApiRequest, query: Annotated[TrendQuery, Query()]) -> Response:
    """Outcomes, durations and waits over time. Without `since`: an hour, a day or 30 days."""
    return answer(
        await trends.trend(request.ledger, request.caller, query.job, *query.bounds(), query.step)
    )
