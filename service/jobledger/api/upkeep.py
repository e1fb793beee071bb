"""Routes that prune the store and backfill runtimes."""

from fastapi import Response
from pydantic import ConfigDict, Field

from jobledger.api.routing import WITH_BODY, ApiRequest, Input, answer, routes
from jobledger.ledger.core import rights
from jobledger.ledger.upkeep import backfill, prune
from jobledger.model import limits

group = routes("upkeep")

# With the batch that is then under way, a call still ends before most proxies give up.
BUDGET_SECONDS = 15


class PruneRequest(Input):
    model_config = ConfigDict(
        strict=True, json_schema_extra={"examples": [{"dry_run": True, "event_days": 30}]}
    )

    dry_run: bool = False
    """Count, and delete nothing."""
    event_days: float | None = Field(None, gt=0)
    """Instead of `event_retention_days`, for this pass."""
    run_days: float | None = Field(None, gt=0)
    """Delete every executed run that finished this long ago, whatever its job's retention."""
    cutoff: str | None = None
    """The `cutoff` of a dry run, so as to leave what has grown old enough since. With other days
    or settings than that one had, the answer is 409 `windows_changed`."""


class BackfillRequest(Input):
    model_config = ConfigDict(strict=True, json_schema_extra={"examples": [{"limit": 50}]})

    dry_run: bool = False
    """Read the source, and store nothing."""
    limit: int = Field(backfill.DEFAULT_LIMIT, ge=1, le=limits.BATCH_ITEMS)
    """The most runs to examine."""
    run_id: str | None = None
    """Examine only this run, even if it is `unavailable`."""


@group.add("POST", "/v1/prune", "admin", prune.Pruned, problems=(*WITH_BODY, 409))
async def prune_store(request: ApiRequest, body: PruneRequest | None = None) -> Response:
    """Deletes what has expired or left its retention window, for about 15 seconds at most."""
    rights.require_all(request.caller, "admin", "a prune")
    asked = (body or PruneRequest()).model_dump()
    by = request.caller.signature
    return answer(await prune.prune(request.ledger, seconds=BUDGET_SECONDS, by=by, **asked))


@group.add("POST", "/v1/backfill", "admin", backfill.Backfilled, problems=(*WITH_BODY, 404, 409))
async def backfill_runtimes(request: ApiRequest, body: BackfillRequest | None = None) -> Response:
    """Reads the container times that finished runs lack, the most recently finished first."""
    rights.require_all(request.caller, "admin", "a backfill")
    asked = (body or BackfillRequest()).model_dump()
    return answer(await backfill.backfill(request.ledger, seconds=BUDGET_SECONDS, **asked))
