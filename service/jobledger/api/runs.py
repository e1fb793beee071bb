"""Routes that read, pause, cancel and delete runs."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from fastapi import Query, Response
from pydantic import AfterValidator, Field

from jobledger.api.queries import Paged, Timed, Wait
from jobledger.api.routing import WITH_BODY, ApiRequest, Input, RunId, answer, routes
from jobledger.ledger.core import listing, views, waits
from jobledger.ledger.runs import cancel, children, delete, pause, status
from jobledger.model import limits
from jobledger.model.run import Origin, State

group = routes("runs")


def _label(text: str) -> str:
    if text.find("=") < 1:
        raise ValueError(f'"{text[:80]}" is not name=value, such as team=data')
    return text


Label = Annotated[str, AfterValidator(_label), Field(json_schema_extra={"pattern": "^[^=]+="})]


class RunFilter(Input):
    """Which runs are meant. All that is given must fit."""

    state: list[State] = Field([])
    """Repeat it for runs in any of several states."""
    job: str | None = None
    origin: Origin | None = None
    label: list[Label] = Field([])
    """`name=value`. Repeat it to ask for several."""
    parent_id: str | None = None
    """The runs that this run led to: its children, its reruns and the automations that it fired."""
    queue: str | None = None
    worker: str | None = None
    """The worker that is running it, or on which it ended."""
    waiting_for: waits.WaitKind | None = None
    q: str | None = Field(None, max_length=limits.KEY_BYTES, pattern=r"^[^\x00]*$")
    """Text in the id, job, parameters, result or error, in any letter case. Never in a secret."""
    error_group: str | None = None
    """The id of a group, as a failed run and `GET /v1/errors` give it."""
    preview: bool | None = None
    """Only previews, or only real runs."""

    def plain(self) -> listing.Filter:
        return listing.Filter(
            frozenset(self.state),
            self.job,
            self.origin,
            tuple(label.partition("=")[::2] for label in self.label),
            self.parent_id,
            self.queue,
            self.worker,
            self.waiting_for,
            self.q,
            self.error_group,
            self.preview,
        )


class RunQuery(RunFilter, Timed):
    order: listing.Order = "created"
    """Which time orders the list, and bounds it. `finished` lists only finished runs."""


class TimelineQuery(Paged):
    limit: int = Field(limits.BATCH_ITEMS, ge=1, le=limits.BATCH_ITEMS)


class CancelRequest(Input):
    children: bool = False
    """Also cancels the runs that it submitted, and theirs. It may then have finished itself."""


class PauseRequest(Input):
    reason: str | None = Field(None, max_length=limits.DETAIL_BYTES)
    """Why, for whoever comes across it."""


@dataclass(slots=True)
class RunPage(views.View):
    items: list[views.Run]
    next_cursor: str | None
    scanned: int
    """How many runs this request looked through. Add them up to see how far a search has got."""
    scanned_to: datetime | None
    """The time, in the list's order, that it has reached. Null at the end."""


@dataclass(slots=True)
class AwaitedPage(views.View):
    items: list[status.AwaitedRun]
    next_cursor: str | None


@group.add("GET", "/v1/runs", "read", RunPage)
async def list_runs(request: ApiRequest, query: Annotated[RunQuery, Query()]) -> Response:
    """Runs, newest first. A page may be short, or empty, and still have a `next_cursor`."""
    page = await listing.list_runs(
        request.ledger, request.caller, query.plain(), query.order, query.page_request()
    )
    items = [await request.show(run) for run in page.items]
    return answer(RunPage(items, page.next_cursor, page.scanned, views.moment(page.scanned_to)))


@group.add("GET", "/v1/runs/{id}", "read", views.Run, problems=(404,))
async def get_run(request: ApiRequest, id: RunId, wait: Wait = 0) -> Response:
    """A run's status, with its result or error."""
    async with request.waiting(wait):
        run = await status.read(request.ledger, request.caller, id, wait)
        return answer(await request.show(run))


@group.add("GET", "/v1/runs/{id}/timeline", "read", status.TimelinePage, problems=(404,))
async def get_timeline(
    request: ApiRequest, id: RunId, query: Annotated[TimelineQuery, Query()]
) -> Response:
    """What happened to a run and who caused it, oldest first."""
    return answer(await status.timeline(request.ledger, request.caller, id, query.page_request()))


@group.add("GET", "/v1/runs/{id}/after", "read", AwaitedPage, problems=(404,))
async def list_awaited_runs(
    request: ApiRequest, id: RunId, query: Annotated[Paged, Query()]
) -> Response:
    """The runs that this one was submitted `after`, each with its present state."""
    page = await status.awaited_runs(request.ledger, request.caller, id, query.page_request())
    return answer(AwaitedPage(page.items, page.next_cursor))


@group.add("GET", "/v1/runs/{id}/counts", "read", children.RelatedCounts, problems=(404,))
async def count_related_runs(request: ApiRequest, id: RunId) -> Response:
    """How many of a run's children, and of the runs that it waits for, are in each state."""
    return answer(await children.count_related(request.ledger, request.caller, id))


@group.add("POST", "/v1/runs/{id}/pause", "run", views.Run, problems=(*WITH_BODY, 404, 409))
async def pause_run(request: ApiRequest, id: RunId, body: PauseRequest | None = None) -> Response:
    """Holds a waiting run at once, and a running one at its next checkpoint."""
    run = await pause.pause(request.ledger, id, request.caller, body.reason if body else None)
    return answer(await request.show(run))


@group.add("POST", "/v1/runs/{id}/resume", "run", views.Run, problems=(*WITH_BODY, 404, 409))
async def resume_run(request: ApiRequest, id: RunId, body: PauseRequest | None = None) -> Response:
    """Lets a paused run go on, or withdraws the request to pause a running one."""
    run = await pause.resume(request.ledger, id, request.caller, body.reason if body else None)
    return answer(await request.show(run))


@group.add("POST", "/v1/runs/{id}/cancel", "run", views.Run, problems=(*WITH_BODY, 404, 409))
async def cancel_run(request: ApiRequest, id: RunId, body: CancelRequest | None = None) -> Response:
    """Ends a waiting run at once. A running one is signalled, and killed after a grace period."""
    family = body is not None and body.children
    run = await cancel.cancel(request.ledger, id, request.caller, children=family)
    return answer(await request.show(run))


@group.add("DELETE", "/v1/runs/{id}", "admin", None, status=204, problems=(404, 409))
async def delete_run(request: ApiRequest, id: RunId) -> Response:
    """Removes a finished run and its log. Its guard stays."""
    await delete.delete(request.ledger, id, request.caller)
    return Response(status_code=204)
