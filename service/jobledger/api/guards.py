"""Routes for the manifest and for guards."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query, Response
from pydantic import ConfigDict, Field

from jobledger.api.events import read_event
from jobledger.api.queries import Paged
from jobledger.api.routing import WITH_BODY, ApiRequest, Input, answer, routes
from jobledger.ledger.core import views
from jobledger.ledger.runs import guards, take_guard
from jobledger.model import limits
from jobledger.model.ids import new_id

group = routes("guards")


class TakeRequest(Input):
    """A key, and the fields of the event `run.started` for the run that uses it."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"key": "migrate-0042", "job": "migrate"}]}
    )

    key: str
    job: str = Field(min_length=1)
    run_id: str | None = Field(None, min_length=1)
    """With an id of your own, the request can be repeated after a lost answer."""
    worker: str | None = None
    labels: dict[str, str] | None = None
    data: dict[str, Any] | None = None


class ReleaseRequest(Input):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"key": "manifest:fix-1", "reason": "it ran too early"}]}
    )

    key: str
    reason: str = Field(pattern=r"\S", max_length=limits.KEY_BYTES)
    """Kept on the guard."""
    run_id: str | None = None
    """Refuse with 409 `guard_changed` unless the guard is this run's."""


class GuardQuery(Paged):
    key: str | None = None
    """Only the guard of this key."""


@dataclass(slots=True)
class Manifest(views.View):
    items: list[guards.ManifestEntry]


@dataclass(slots=True)
class GuardPage(views.View):
    items: list[views.Guard]
    next_cursor: str | None


@group.add("GET", "/v1/manifest", "read", Manifest)
async def list_manifest(request: ApiRequest) -> Response:
    """The manifest's entries, and whether each can still run."""
    return answer(Manifest(await guards.list_manifest(request.ledger, request.caller)))


@group.add("GET", "/v1/guards", "read", GuardPage)
async def list_guards(request: ApiRequest, query: Annotated[GuardQuery, Query()]) -> Response:
    """The run-once keys that were used, newest first."""
    ledger, caller = request.ledger, request.caller
    page = await guards.list_guards(ledger, caller, query.page_request(), query.key)
    items = await asyncio.gather(*(guards.show(ledger, caller, guard) for guard in page.items))
    return answer(GuardPage(items, page.next_cursor))


@group.add("POST", "/v1/guards/take", "run", views.Guard, problems=(*WITH_BODY, 409))
async def take_key(request: ApiRequest, body: TakeRequest) -> Response:
    """Takes a run-once key for work that you execute, and records its run as started.

    Report the outcome as an event of the answer's `run_id`. A used key gives 409 `already_ran`.
    """
    now = request.ledger.clock()
    run_id = body.run_id or new_id(now)
    event = {"type": "run.started", "id": f"{run_id}:run.started", "run_id": run_id}
    start = read_event(dict(body.model_dump(exclude={"key"}), **event), now)
    guard = await take_guard.take(request.ledger, body.key, start, request.caller)
    return answer(views.Guard.of(guard))


@group.add("POST", "/v1/guards/release", "admin", views.Guard, problems=(*WITH_BODY, 404, 409))
async def release_guard(request: ApiRequest, body: ReleaseRequest) -> Response:
    """Allows one more run of a run-once key, and records who and why. Its run must have ended."""
    guard = await guards.release(request.ledger, body.key, body.reason, request.caller, body.run_id)
    return answer(views.Guard.of(guard))
